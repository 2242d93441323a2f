// SPDX-License-Identifier: GPL-2.0
/*
 * Modifies, resets and queries a QP. The verb has the QP's owner make the change, between
 * two batches and under tx.lock, so that neither side is running.
 */
#include <linux/wait_bit.h>

#include "trace/trace.h"
#include "verbs/verbs.h"

#define MAX_TIMER_CODE	31
#define MAX_RETRIES	7

/* So every value of max_rd_atomic is in range. */
static_assert(IPATH_MAX_RD_ATOMIC == U8_MAX);

/* What a verb hands to the QP's owner. */
struct qp_change {
	struct ipath_qp *qp;
	void (*apply)(struct ipath_qp *qp, struct qp_change *request);
	const struct ib_qp_attr *attr;
	int mask;
	struct ipath_response *ring;	/* to move the responses to, and then the old one */
	unsigned int slots;

	/* The answer. */
	bool applied;
	bool allowed;
	enum ib_qp_state next;
	u64 ticket;
};

static void apply_change(struct ipath_rx *rx, void *argument)
{
	struct qp_change *request = argument;
	struct ipath_qp *qp = request->qp;

	scoped_guard(spinlock_irqsave, &qp->tx.lock) {
		/* A QP that has migrated may have a new owner by now. */
		request->applied = qp->owner == rx;
		if (request->applied)
			request->apply(qp, request);
		request->ticket = qp->tx.ticket;
	}
}

static void make_change(struct qp_change *request)
{
	lockdep_assert_held(&request->qp->state_mutex);
	while (!request->applied)
		ipath_rx_call(READ_ONCE(request->qp->owner), apply_change, request);
}

static void clear_connection(struct ipath_qp *qp)
{
	struct ipath_ring *ring = &qp->rq.ring;

	memset(&qp->rx.connection, 0, sizeof(qp->rx.connection));
	memset(&qp->tx.connection, 0, sizeof(qp->tx.connection));
	if (qp->responses)
		memset(qp->responses, 0, qp->response_slots * sizeof(*qp->responses));
	atomic64_set(&qp->handed_ack, 0);
	WRITE_ONCE(qp->migration, IB_MIG_MIGRATED);
	qp->has_alternate = false;

	if (qp->ibqp.srq)
		return;
	spin_lock(&qp->rq.lock);
	ring->head = 0;
	ring->tail = 0;
	WRITE_ONCE(ring->memory->head, 0);
	WRITE_ONCE(ring->memory->tail, 0);
	spin_unlock(&qp->rq.lock);
}

static void enter_reset(struct ipath_qp *qp, struct qp_change *unused)
{
	ipath_qp_set_state(qp, IB_QPS_RESET);
	qp->tx.timing = false;
	ipath_rx_cancel_flush(qp);
	ipath_sq_withdraw(qp);
	ipath_responses_withdraw(qp);
	ipath_send_last_ack(qp);
}

/* Sleeps until neither the chip nor a receive context reads the memory of a QP that has stopped. */
static void await_readers(struct ipath_qp *qp, u64 ticket)
{
	ipath_sdma_await_withdrawal(qp->dev->chip, ticket);
	wait_var_event(&qp->lent, !ipath_qp_has_lent(qp));
}

/*
 * On return nothing runs for the QP, its events have been delivered, the chip reads
 * none of its memory, and no kernel CQ has an entry of it.
 */
void ipath_qp_reset(struct ipath_qp *qp)
{
	struct qp_change request = { .qp = qp, .apply = enter_reset };

	make_change(&request);
	await_readers(qp, request.ticket);
	ipath_send_stop(qp);
	flush_work(&qp->event_work);

	/* In the reset state the owner touches nothing. */
	scoped_guard(spinlock_irq, &qp->tx.lock)
		clear_connection(qp);
}

static bool bad_path(struct ib_device *ibdev, const struct rdma_ah_attr *attr)
{
	return ipath_path_check(ibdev, attr) ||
	       ipath_over(ibdev, "dlid", rdma_ah_get_dlid(attr), IPATH_MULTICAST_LID - 1);
}

static bool bad_alternate(struct ib_device *ibdev, const struct ib_qp_attr *attr)
{
	return ipath_outside(ibdev, "alt_port_num", attr->alt_port_num, 1, ibdev->phys_port_cnt) ||
	       ipath_over(ibdev, "alt_pkey_index", attr->alt_pkey_index, IPATH_PKEYS - 1) ||
	       ipath_over(ibdev, "alt_timeout", attr->alt_timeout, MAX_TIMER_CODE) ||
	       bad_path(ibdev, &attr->alt_ah_attr);
}

static bool bad_values(struct ib_device *ibdev, const struct ib_qp_attr *attr, int mask)
{
	return ((mask & IB_QP_STATE) &&
		ipath_over(ibdev, "qp_state", attr->qp_state, IB_QPS_ERR)) ||
	       ((mask & IB_QP_PORT) &&
		ipath_outside(ibdev, "port_num", attr->port_num, 1, ibdev->phys_port_cnt)) ||
	       ((mask & IB_QP_PKEY_INDEX) &&
		ipath_over(ibdev, "pkey_index", attr->pkey_index, IPATH_PKEYS - 1)) ||
	       ((mask & IB_QP_PATH_MTU) &&
		ipath_outside(ibdev, "path_mtu", attr->path_mtu, IB_MTU_256, IB_MTU_4096)) ||
	       ((mask & IB_QP_DEST_QPN) &&
		ipath_over(ibdev, "dest_qp_num", attr->dest_qp_num, IPATH_QPN_MASK)) ||
	       ((mask & IB_QP_TIMEOUT) &&
		ipath_over(ibdev, "timeout", attr->timeout, MAX_TIMER_CODE)) ||
	       ((mask & IB_QP_MIN_RNR_TIMER) &&
		ipath_over(ibdev, "min_rnr_timer", attr->min_rnr_timer, MAX_TIMER_CODE)) ||
	       ((mask & IB_QP_RETRY_CNT) &&
		ipath_over(ibdev, "retry_cnt", attr->retry_cnt, MAX_RETRIES)) ||
	       ((mask & IB_QP_RNR_RETRY) &&
		ipath_over(ibdev, "rnr_retry", attr->rnr_retry, MAX_RETRIES)) ||
	       ((mask & IB_QP_MAX_DEST_RD_ATOMIC) &&
		ipath_over(ibdev, "max_dest_rd_atomic", attr->max_dest_rd_atomic,
			   IPATH_MAX_DEST_RD_ATOMIC)) ||
	       ((mask & IB_QP_PATH_MIG_STATE) &&
		ipath_over(ibdev, "path_mig_state", attr->path_mig_state, IB_MIG_ARMED)) ||
	       ((mask & IB_QP_AV) && bad_path(ibdev, &attr->ah_attr)) ||
	       ((mask & IB_QP_ALT_PATH) && bad_alternate(ibdev, attr));
}

/* Returns why the QP cannot make this transition, or NULL. */
static const char *check_transition(const struct ipath_qp *qp, const struct ib_qp_attr *attr,
				    int mask, enum ib_qp_state next)
{
	if ((mask & IB_QP_CUR_STATE) && attr->cur_qp_state != qp->state)
		return "cur_qp_state is not its state";
	if (!ib_modify_qp_is_ok(qp->state, next, qp->ibqp.qp_type, mask))
		return "no such transition, or attr_mask lacks or adds an attribute";
	/* Requests in flight depend on the attributes that SQD lets change. */
	if (qp->tx.draining && next == IB_QPS_SQD)
		return "its send queue has not drained";
	if ((mask & IB_QP_PATH_MIG_STATE) && attr->path_mig_state != IB_MIG_MIGRATED &&
	    !qp->has_alternate && !(mask & IB_QP_ALT_PATH))
		return "path_mig_state needs an alternate path";
	return NULL;
}

static void change_paths(struct ipath_qp *qp, const struct ib_qp_attr *attr, int mask)
{
	struct ipath_path *primary = &qp->attr.paths[qp->primary];
	struct ipath_path *alternate = &qp->attr.paths[!qp->primary];

	if (mask & IB_QP_PORT)
		WRITE_ONCE(primary->port, attr->port_num - 1);
	if (mask & IB_QP_PKEY_INDEX)
		primary->pkey_index = attr->pkey_index;
	if (mask & IB_QP_AV)
		ipath_path_set(primary, &attr->ah_attr);
	if (mask & IB_QP_TIMEOUT)
		primary->timeout = attr->timeout;

	if (mask & IB_QP_ALT_PATH) {
		ipath_path_set(alternate, &attr->alt_ah_attr);
		alternate->port = attr->alt_port_num - 1;
		alternate->pkey_index = attr->alt_pkey_index;
		alternate->timeout = attr->alt_timeout;
		qp->has_alternate = true;
	}

	if (!(mask & IB_QP_PATH_MIG_STATE))
		return;
	if (attr->path_mig_state != IB_MIG_MIGRATED)
		WRITE_ONCE(qp->migration, attr->path_mig_state);
	else if (qp->migration != IB_MIG_MIGRATED)
		ipath_qp_migrate(qp);
}

static void change_values(struct ipath_qp *qp, const struct ib_qp_attr *attr, int mask)
{
	if (mask & IB_QP_ACCESS_FLAGS)
		qp->attr.access = attr->qp_access_flags;
	if (mask & IB_QP_QKEY)
		qp->attr.qkey = attr->qkey;
	/* ib_qib lowers the MTU to its link's too, and the two ends must agree. */
	if (mask & IB_QP_PATH_MTU)
		qp->attr.mtu_shift =
			ilog2(min(ib_mtu_enum_to_int(attr->path_mtu),
				  ib_mtu_enum_to_int(READ_ONCE(ipath_qp_port(qp)->mtu))));
	if (mask & IB_QP_DEST_QPN)
		qp->attr.remote_qpn = attr->dest_qp_num;
	if (mask & IB_QP_MIN_RNR_TIMER)
		qp->attr.min_rnr_timer = attr->min_rnr_timer;
	if (mask & IB_QP_RETRY_CNT)
		qp->attr.retry_count = attr->retry_cnt;
	if (mask & IB_QP_RNR_RETRY)
		qp->attr.rnr_retry_count = attr->rnr_retry;
	if (mask & IB_QP_MAX_QP_RD_ATOMIC)
		qp->attr.max_rd_atomic = attr->max_rd_atomic;
	if (mask & IB_QP_MAX_DEST_RD_ATOMIC)
		qp->attr.max_dest_rd_atomic = attr->max_dest_rd_atomic;
	if (mask & IB_QP_RQ_PSN)
		qp->rx.psn = attr->rq_psn & IPATH_PSN_MASK;
	if (mask & IB_QP_SQ_PSN) {
		qp->tx.psn = attr->sq_psn & IPATH_PSN_MASK;
		qp->tx.fresh_psn = qp->tx.psn;
		qp->tx.sent_psn = qp->tx.psn;
		qp->tx.unacked_psn = qp->tx.psn;
		qp->tx.share.end_psn = qp->tx.psn;
	}
}

static void apply_attributes(struct ipath_qp *qp, const struct ib_qp_attr *attr, int mask,
			     enum ib_qp_state next)
{
	if (next == IB_QPS_ERR) {
		ipath_responses_withdraw(qp);
		ipath_qp_fail(qp, IPATH_FAULT_MODIFIED);
		return;
	}

	change_paths(qp, attr, mask);
	change_values(qp, attr, mask);

	qp->tx.draining = next == IB_QPS_SQD && qp->state == IB_QPS_RTS;
	qp->tx.report_drained = (mask & IB_QP_EN_SQD_ASYNC_NOTIFY) && attr->en_sqd_async_notify;
	ipath_qp_set_state(qp, next);
	if (qp->tx.draining || qp->tx.posted != qp->tx.completed)
		ipath_send_schedule(qp);
	ipath_qp_choose_owner(qp);
}

/*
 * The ring has room for a full set of new READs behind a full set that is being
 * repeated. Returns 0 if it need not grow.
 */
static unsigned int slots_wanted(const struct ipath_qp *qp, const struct ib_qp_attr *attr, int mask)
{
	unsigned int slots;

	if (!(mask & IB_QP_MAX_DEST_RD_ATOMIC))
		return 0;
	slots = 2 * roundup_pow_of_two(attr->max_dest_rd_atomic ?: 1);
	return slots > qp->response_slots ? slots : 0;
}

/* Moves the responses to a larger ring, and returns the old one. */
static struct ipath_response *move_responses(struct ipath_qp *qp, struct ipath_response *ring,
					     unsigned int slots)
{
	u32 counter;

	for (counter = qp->rx.responses - qp->response_slots; counter != qp->rx.responses;
	     counter++)
		ring[counter & (slots - 1)] = *ipath_response(qp, counter);
	swap(qp->responses, ring);
	qp->response_slots = slots;
	return ring;
}

static void modify_as_owner(struct ipath_qp *qp, struct qp_change *request)
{
	const struct ib_qp_attr *attr = request->attr;
	const char *why;

	request->next = request->mask & IB_QP_STATE ? attr->qp_state : qp->state;
	why = check_transition(qp, attr, request->mask, request->next);
	request->allowed = !why;
	if (why) {
		ibdev_dbg(qp->ibqp.device, "QP %u, from %s to %s with attr_mask %#x: %s\n",
			  qp->ibqp.qp_num, ipath_qp_state_name(qp->state),
			  ipath_qp_state_name(request->next), request->mask, why);
		return;
	}
	if (request->slots)
		request->ring = move_responses(qp, request->ring, request->slots);
	if (request->next != IB_QPS_RESET)
		apply_attributes(qp, attr, request->mask, request->next);
}

int ipath_modify_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask, struct ib_udata *udata)
{
	struct ipath_qp *qp = to_ipath_qp(ibqp);
	struct qp_change request = {
		.qp = qp, .apply = modify_as_owner, .attr = attr, .mask = mask
	};
	int err = ib_no_udata_io(udata);

	if (err)
		return err;
	if (mask & ~IB_QP_ATTR_STANDARD_BITS)
		return ipath_refuse(ibqp->device, -EOPNOTSUPP, "attr_mask %#x has unknown bits",
				    mask);
	if (bad_values(ibqp->device, attr, mask))
		return -EINVAL;

	guard(mutex)(&qp->state_mutex);
	request.slots = slots_wanted(qp, attr, mask);
	if (request.slots) {
		request.ring = kcalloc(request.slots, sizeof(*request.ring), GFP_KERNEL_ACCOUNT);
		if (!request.ring)
			return -ENOMEM;
	}

	make_change(&request);
	kfree(request.ring);

	if (request.allowed && request.next == IB_QPS_RESET)
		ipath_qp_reset(qp);
	if (request.allowed && request.next == IB_QPS_ERR)
		await_readers(qp, request.ticket);
	return request.allowed ? 0 : -EINVAL;
}

static void fill_qp_attr(const struct ipath_qp *qp, struct ib_qp_attr *attr)
{
	const struct ipath_path *primary = &qp->attr.paths[qp->primary];
	const struct ipath_path *alternate = &qp->attr.paths[!qp->primary];

	*attr = (struct ib_qp_attr){
		.qp_state = qp->state,
		.cur_qp_state = qp->state,
		.path_mtu = ib_mtu_int_to_enum(BIT(qp->attr.mtu_shift)),
		.path_mig_state = qp->migration,
		.qkey = qp->attr.qkey,
		/* The owner's. A PSN that is on the move is stale in any case. */
		.rq_psn = data_race(qp->rx.psn),
		.sq_psn = qp->tx.psn & IPATH_PSN_MASK,
		.dest_qp_num = qp->attr.remote_qpn,
		.qp_access_flags = qp->attr.access,
		.cap = qp->cap,
		.pkey_index = primary->pkey_index,
		.en_sqd_async_notify = qp->tx.report_drained,
		.sq_draining = qp->tx.draining,
		.max_rd_atomic = qp->attr.max_rd_atomic,
		.max_dest_rd_atomic = qp->attr.max_dest_rd_atomic,
		.min_rnr_timer = qp->attr.min_rnr_timer,
		.port_num = primary->port + 1,
		.timeout = primary->timeout,
		.retry_cnt = qp->attr.retry_count,
		.rnr_retry = qp->attr.rnr_retry_count,
	};
	ipath_path_get(primary, &attr->ah_attr);

	if (!qp->has_alternate)
		return;
	ipath_path_get(alternate, &attr->alt_ah_attr);
	attr->alt_pkey_index = alternate->pkey_index;
	attr->alt_port_num = alternate->port + 1;
	attr->alt_timeout = alternate->timeout;
}

int ipath_query_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		   struct ib_qp_init_attr *init)
{
	struct ipath_qp *qp = to_ipath_qp(ibqp);

	scoped_guard(spinlock_irq, &qp->tx.lock)
		fill_qp_attr(qp, attr);

	*init = (struct ib_qp_init_attr){
		.event_handler = ibqp->event_handler,
		.qp_context = ibqp->qp_context,
		.send_cq = ibqp->send_cq,
		.recv_cq = ibqp->recv_cq,
		.srq = ibqp->srq,
		.cap = qp->cap,
		.sq_sig_type = qp->signal_all ? IB_SIGNAL_ALL_WR : IB_SIGNAL_REQ_WR,
		.qp_type = ibqp->qp_type,
		.port_num = attr->port_num,
	};
	return 0;
}
