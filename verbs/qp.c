// SPDX-License-Identifier: GPL-2.0
/*
 * The verbs that make and free QPs, and what "rdma resource" shows of one.
 */
#include <rdma/rdma_netlink.h>
#include <rdma/restrack.h>

#include "verbs/verbs.h"

/* Skips the chip's two reserved QP numbers. Reserving them in the xarray would make it deeper. */
static int qp_choose_number(struct ipath_device *dev, u32 *qpn)
{
	for (;;) {
		int err = xa_alloc_cyclic(&dev->qps, qpn, NULL,
					  XA_LIMIT(IPATH_FIRST_QPN, IB_MULTICAST_QPN - 1),
					  &dev->next_qpn, GFP_KERNEL);

		if (err < 0 || (*qpn & ~1) != IPATH_RESERVED_QPN)
			return err;
		xa_erase(&dev->qps, *qpn);
	}
}

static int qp_publish(struct ipath_qp *qp)
{
	struct ipath_port *port = ipath_qp_port(qp);
	struct ipath_device *dev = qp->dev;
	u32 qpn = qp->ibqp.qp_type == IB_QPT_GSI;
	int err;

	guard(mutex)(&dev->qp_mutex);
	if (ipath_qp_is_management(qp))
		err = rcu_access_pointer(port->management_qps[qpn]) ? -EBUSY : 0;
	else
		err = qp_choose_number(dev, &qpn);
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

static int qp_choose_transport(struct ipath_qp *qp, const struct ib_qp_init_attr *init)
{
	struct ib_device *ibdev = qp->ibqp.device;

	switch (init->qp_type) {
	case IB_QPT_RC:
		qp->transport = IB_OPCODE_RC;
		return 0;
	case IB_QPT_UC:
		qp->transport = IB_OPCODE_UC;
		return 0;
	case IB_QPT_SMI:
	case IB_QPT_GSI:
		if (qp->user)
			return ipath_refuse(ibdev, -EINVAL, "QP0 and QP1 are the kernel's");
		if (ipath_outside(ibdev, "port_num", init->port_num, 1, ibdev->phys_port_cnt))
			return -EINVAL;
		qp->attr.paths[0].port = init->port_num - 1;
		fallthrough;
	case IB_QPT_UD:
		qp->transport = IB_OPCODE_UD;
		return 0;
	default:
		return ipath_refuse(ibdev, -EOPNOTSUPP, "qp_type %d is not RC, UC or UD",
				    init->qp_type);
	}
}

static int qp_grant_caps(struct ipath_qp *qp, const struct ib_qp_init_attr *init)
{
	struct ib_device *ibdev = qp->ibqp.device;
	struct ib_qp_cap *cap = &qp->cap;
	u32 room;

	*cap = init->cap;
	if (init->srq) {
		cap->max_recv_wr = 0;
		cap->max_recv_sge = 0;
	}
	if (ipath_over(ibdev, "max_send_wr", cap->max_send_wr, IPATH_MAX_QP_WR) ||
	    ipath_over(ibdev, "max_recv_wr", cap->max_recv_wr, IPATH_MAX_QP_WR) ||
	    ipath_over(ibdev, "max_send_sge", cap->max_send_sge, IPATH_MAX_SGE) ||
	    ipath_over(ibdev, "max_recv_sge", cap->max_recv_sge, IPATH_MAX_SGE) ||
	    ipath_over(ibdev, "max_inline_data", cap->max_inline_data, IPATH_MAX_INLINE))
		return -EINVAL;

	/* Inline bytes take the place of the SGEs. */
	room = max_t(u32, ALIGN(cap->max_inline_data, sizeof(struct ib_sge)),
		     cap->max_send_sge * sizeof(struct ib_sge));
	cap->max_inline_data = min_t(u32, room, IPATH_MAX_INLINE);
	qp->wqe_stride = sizeof(struct ipath_wqe) + room;
	qp->wqe_mask = roundup_pow_of_two(max(cap->max_send_wr, 1U)) - 1;
	return 0;
}

static int qp_alloc_queues(struct ipath_qp *qp, struct ib_srq *srq, struct ib_udata *udata)
{
	u32 sges = srq ? to_ipath_srq(srq)->rq.max_sge : qp->cap.max_recv_sge;
	int err;

	qp->wqes = kvcalloc(qp->wqe_mask + 1, qp->wqe_stride, GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	qp->rx.receive.sges = kcalloc(sges, sizeof(struct ib_sge), GFP_KERNEL_ACCOUNT);
	if (!qp->wqes || !qp->rx.receive.sges)
		return -ENOMEM;

	err = srq ? 0 : ipath_rq_create(&qp->rq, qp->cap.max_recv_wr, sges, udata);
	return err ?: ipath_ring_announce(qp->ibqp.device, &qp->rq.ring, udata);
}

static void qp_free_queues(struct ipath_qp *qp)
{
	ipath_ring_destroy(&qp->rq.ring);
	kfree(qp->wakers);
	kfree(qp->responses);
	kfree(qp->rx.receive.sges);
	kvfree(qp->wqes);
}

int ipath_create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *init, struct ib_udata *udata)
{
	struct ipath_device *dev = to_ipath(ibqp->device);
	struct ipath_qp *qp = to_ipath_qp(ibqp);
	int err;

	if (init->create_flags || init->rwq_ind_tbl)
		return ipath_refuse(&dev->ibdev, -EOPNOTSUPP,
				    "create_flags and rwq_ind_tbl must be 0");

	qp->dev = dev;
	qp->user = udata;
	qp->signal_all = init->sq_sig_type == IB_SIGNAL_ALL_WR;
	err = qp_choose_transport(qp, init) ?: qp_grant_caps(qp, init);
	if (err)
		return err;
	if (!init->send_cq || !init->recv_cq)
		return ipath_refuse(&dev->ibdev, -EINVAL, "a QP needs a send_cq and a recv_cq");

	qp->attr.mtu_shift = ilog2(IPATH_MAX_MTU);
	mutex_init(&qp->state_mutex);
	INIT_WORK(&qp->event_work, ipath_qp_deliver_events);

	err = ipath_quota_take(&dev->ibdev, "QPs", &dev->qp_count, IPATH_MAX_QP);
	if (err)
		return err;
	err = ipath_send_init(qp) ?: qp_alloc_queues(qp, init->srq, udata) ?: qp_publish(qp);
	if (err) {
		qp_free_queues(qp);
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
	int err = ib_no_udata_io(udata);

	if (err)
		return err;
	if (ipath_mcast_attached(qp))
		return ipath_refuse(&dev->ibdev, -EBUSY, "QP %u is in a multicast group",
				    ibqp->qp_num);

	mutex_lock(&dev->qp_mutex);
	if (ipath_qp_is_management(qp))
		RCU_INIT_POINTER(ipath_qp_port(qp)->management_qps[ibqp->qp_num], NULL);
	else
		xa_erase(&dev->qps, ibqp->qp_num);
	mutex_unlock(&dev->qp_mutex);

	scoped_guard(mutex, &qp->state_mutex)
		ipath_qp_reset(qp);

	/* A context that does not own the QP may have found it too. */
	ipath_rx_synchronize(dev);
	ipath_cq_leave(ibqp->send_cq, &qp->wakers->send_cq);
	ipath_cq_leave(ibqp->recv_cq, &qp->wakers->recv_cq);
	qp_free_queues(qp);
	atomic_dec(&dev->qp_count);
	return 0;
}

/* For "rdma resource show qp -dd". Whoever knows a QP's PSNs can forge its packets. */
int ipath_fill_res_qp_entry(struct sk_buff *message, struct ib_qp *ibqp)
{
	const struct ipath_qp *qp = to_ipath_qp(ibqp);
	const struct {
		const char *name;
		u32 value;
		bool secret;
	} fields[] = {
		{ "next_psn", READ_ONCE(qp->tx.psn) & IPATH_PSN_MASK, true },
		{ "unacked_psn", READ_ONCE(qp->tx.unacked_psn) & IPATH_PSN_MASK, true },
		{ "expected_psn", READ_ONCE(qp->rx.psn), true },
		{ "retransmits", READ_ONCE(qp->tx.retransmits) },
		{ "timeouts", READ_ONCE(qp->tx.timeouts) },
		{ "rnr_naks_received", READ_ONCE(qp->tx.rnr_naks) },
		{ "rnr_naks_sent", READ_ONCE(qp->rx.rnr_naks) },
		{ "sequence_naks_received", READ_ONCE(qp->tx.sequence_naks) },
		{ "sequence_naks_sent", READ_ONCE(qp->rx.sequence_naks) },
		{ "duplicate_requests", READ_ONCE(qp->rx.duplicates) },
		{ "errors", READ_ONCE(qp->tx.errors) },
		{ "last_status", READ_ONCE(qp->tx.last_error) },
	};
	bool administrator = ns_capable_noaudit(&init_user_ns, CAP_NET_ADMIN);
	struct nlattr *table = nla_nest_start(message, RDMA_NLDEV_ATTR_DRIVER);
	int i, err = 0;

	if (!table)
		return -EMSGSIZE;
	for (i = 0; i < ARRAY_SIZE(fields) && !err; i++)
		if (administrator || !fields[i].secret)
			err = rdma_nl_put_driver_u32(message, fields[i].name, fields[i].value);
	err = err ?: rdma_nl_put_driver_string(message, "last_fault",
					       ipath_fault_name(READ_ONCE(qp->tx.fault)));
	if (err)
		nla_nest_cancel(message, table);
	else
		nla_nest_end(message, table);
	return err;
}
