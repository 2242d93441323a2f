// SPDX-License-Identifier: GPL-2.0
/*
 * The table of QPs, their creation and destruction, and their asynchronous
 * events. A QP that is found in the table lives until the receive batch ends.
 */
#include "ipath_transport.h"

#define FIRST_QPN	2

void ipath_qps_init(struct ipath_device *dev)
{
	mutex_init(&dev->qp_mutex);
	xa_init_flags(&dev->qps, XA_FLAGS_ALLOC);
}

struct ipath_qp *ipath_qp_find(struct ipath_port *port, u32 qpn)
{
	if (qpn < FIRST_QPN)
		return rcu_dereference(port->management_qps[qpn]);
	return xa_load(&port->dev->qps, qpn);
}

/* Any context. Events keep their order, and merge with one of their type that is still waiting. */
void ipath_qp_event(struct ipath_qp *qp, enum ib_event_type type)
{
	s64 events = atomic64_read(&qp->events);
	unsigned int shift;

	/* A QP has eight types of event, and none is 0. */
	do {
		for (shift = 0; (u8)(events >> shift); shift += BITS_PER_BYTE)
			if ((u8)(events >> shift) == type)
				return;
	} while (!atomic64_try_cmpxchg(&qp->events, &events, events | (u64)type << shift));
	queue_work(qp->dev->events, &qp->event_work);
}

static void deliver_events(struct work_struct *work)
{
	struct ipath_qp *qp = container_of(work, struct ipath_qp, event_work);
	struct ib_event event = { .device = qp->ibqp.device, .element.qp = &qp->ibqp };
	u64 events = atomic64_xchg(&qp->events, 0);

	for (; events && qp->ibqp.event_handler; events >>= BITS_PER_BYTE) {
		event.event = (u8)events;
		qp->ibqp.event_handler(&event, qp->ibqp.qp_context);
	}
}

void ipath_qp_fail_fatally(struct ipath_qp *qp)
{
	spin_lock_irq(&qp->s_lock);
	if (qp->state != IB_QPS_RESET && qp->state != IB_QPS_ERR) {
		ipath_qp_event(qp, IB_EVENT_QP_FATAL);
		ipath_qp_fail(qp);
	}
	spin_unlock_irq(&qp->s_lock);
}

/* The management QPs stay, so that the node can still be asked from within. */
void ipath_qps_fail(struct ipath_device *dev)
{
	struct ipath_qp *qp;
	unsigned long qpn;

	mutex_lock(&dev->qp_mutex);
	xa_for_each(&dev->qps, qpn, qp) {
		ipath_qp_fail_fatally(qp);
		cond_resched();
	}
	mutex_unlock(&dev->qp_mutex);
}

/* Entries that kept the reserved numbers taken would make each lookup go through four levels. */
static int choose_number(struct ipath_device *dev, u32 *qpn)
{
	for (;;) {
		int err = xa_alloc_cyclic(&dev->qps, qpn, NULL,
					  XA_LIMIT(FIRST_QPN, IB_MULTICAST_QPN - 1), &dev->next_qpn,
					  GFP_KERNEL);

		if (err < 0 || (*qpn & ~1) != IPATH_RESERVED_QPN)
			return err;
		xa_erase(&dev->qps, *qpn);
	}
}

static int publish(struct ipath_qp *qp)
{
	struct ipath_port *port = ipath_qp_port(qp);
	struct ipath_device *dev = qp->dev;
	u32 qpn = qp->ibqp.qp_type == IB_QPT_GSI;
	int err;

	lockdep_assert_held(&dev->qp_mutex);
	if (ipath_qp_is_management(qp))
		err = rcu_access_pointer(port->management_qps[qpn]) ? -EBUSY : 0;
	else
		err = choose_number(dev, &qpn);
	if (err < 0)
		return err;

	qp->ibqp.qp_num = qpn;
	qp->owner = ipath_rx_of(port, qpn);
	if (ipath_qp_is_management(qp))
		rcu_assign_pointer(port->management_qps[qpn], qp);
	else
		xa_store(&dev->qps, qpn, qp, GFP_KERNEL);	/* allocates nothing */
	return 0;
}

static int choose_transport(struct ipath_qp *qp, const struct ib_qp_init_attr *init)
{
	switch (init->qp_type) {
	case IB_QPT_RC:
		qp->transport = IB_OPCODE_RC;
		return 0;
	case IB_QPT_UC:
		qp->transport = IB_OPCODE_UC;
		return 0;
	case IB_QPT_SMI:
	case IB_QPT_GSI:
		if (qp->user || !rdma_is_port_valid(qp->ibqp.device, init->port_num))
			return -EINVAL;
		qp->paths[0].port = init->port_num - 1;
		fallthrough;
	case IB_QPT_UD:
		qp->transport = IB_OPCODE_UD;
		return 0;
	default:
		return -EOPNOTSUPP;
	}
}

static int grant(struct ipath_qp *qp, const struct ib_qp_init_attr *init)
{
	struct ib_qp_cap *cap = &qp->cap;
	u32 room;

	*cap = init->cap;
	if (init->srq) {
		cap->max_recv_wr = 0;
		cap->max_recv_sge = 0;
	}
	if (cap->max_send_wr > IPATH_MAX_QP_WR || cap->max_recv_wr > IPATH_MAX_QP_WR ||
	    cap->max_send_sge > IPATH_MAX_SGE || cap->max_recv_sge > IPATH_MAX_SGE ||
	    cap->max_inline_data > IPATH_MAX_INLINE)
		return -EINVAL;

	/* Inline bytes take the place of the SGEs. */
	room = max_t(u32, ALIGN(cap->max_inline_data, sizeof(struct ib_sge)),
		     cap->max_send_sge * sizeof(struct ib_sge));
	cap->max_inline_data = min_t(u32, room, IPATH_MAX_INLINE);
	qp->wqe_stride = sizeof(struct ipath_wqe) + room;
	qp->wqe_mask = roundup_pow_of_two(max(cap->max_send_wr, 1U)) - 1;
	return 0;
}

static int alloc_queues(struct ipath_qp *qp, struct ib_srq *srq, struct ib_udata *udata)
{
	u32 sges = srq ? to_ipath_srq(srq)->rq.max_sge : qp->cap.max_recv_sge;
	int err;

	qp->wqes = kvcalloc(qp->wqe_mask + 1, qp->wqe_stride, GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	qp->r_receive.sges = kcalloc(sges, sizeof(struct ib_sge), GFP_KERNEL_ACCOUNT);
	if (!qp->wqes || !qp->r_receive.sges)
		return -ENOMEM;

	err = srq ? 0 : ipath_rq_create(&qp->rq, qp->cap.max_recv_wr, sges, udata);
	return err ?: ipath_ring_announce(&qp->rq.ring, udata);
}

static void free_queues(struct ipath_qp *qp)
{
	ipath_ring_destroy(&qp->rq.ring);
	kfree(qp->wakers);
	kfree(qp->responses);
	kfree(qp->r_receive.sges);
	kvfree(qp->wqes);
}

int ipath_create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *init, struct ib_udata *udata)
{
	struct ipath_device *dev = to_ipath(ibqp->device);
	struct ipath_qp *qp = to_ipath_qp(ibqp);
	int err;

	if (init->create_flags || init->rwq_ind_tbl)
		return -EOPNOTSUPP;

	qp->dev = dev;
	qp->user = udata;
	qp->signal_all = init->sq_sig_type == IB_SIGNAL_ALL_WR;
	err = choose_transport(qp, init) ?: grant(qp, init);
	if (err)
		return err;
	if (!init->send_cq || !init->recv_cq)
		return -EINVAL;

	qp->mtu_shift = ilog2(IPATH_MAX_MTU);
	mutex_init(&qp->state_mutex);
	INIT_LIST_HEAD(&qp->flush_link);
	INIT_WORK(&qp->event_work, deliver_events);

	err = ipath_admit(&dev->qp_count, IPATH_MAX_QP);
	if (err)
		return err;
	err = ipath_send_init(qp) ?: alloc_queues(qp, init->srq, udata);
	if (!err) {
		mutex_lock(&dev->qp_mutex);
		err = publish(qp);
		mutex_unlock(&dev->qp_mutex);
	}
	if (err) {
		free_queues(qp);
		atomic_dec(&dev->qp_count);
		return err;
	}

	ipath_cq_join(init->send_cq, &qp->wakers->send_cq, qp);
	ipath_cq_join(init->recv_cq, &qp->wakers->recv_cq, qp);
	init->cap = qp->cap;
	return 0;
}

int ipath_destroy_qp(struct ib_qp *ibqp, struct ib_udata *udata)
{
	struct ipath_qp *qp = to_ipath_qp(ibqp);
	struct ipath_device *dev = qp->dev;

	if (ipath_mcast_attached(qp))
		return -EBUSY;

	mutex_lock(&dev->qp_mutex);
	if (ipath_qp_is_management(qp))
		RCU_INIT_POINTER(ipath_qp_port(qp)->management_qps[ibqp->qp_num], NULL);
	else
		xa_erase(&dev->qps, ibqp->qp_num);
	mutex_unlock(&dev->qp_mutex);

	mutex_lock(&qp->state_mutex);
	ipath_qp_reset(qp);
	mutex_unlock(&qp->state_mutex);

	/* A context that does not own the QP may have found it too. */
	ipath_rx_synchronize(dev);
	ipath_cq_leave(ibqp->send_cq, &qp->wakers->send_cq);
	ipath_cq_leave(ibqp->recv_cq, &qp->wakers->recv_cq);
	free_queues(qp);
	atomic_dec(&dev->qp_count);
	return 0;
}
