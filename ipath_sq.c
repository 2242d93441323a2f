// SPDX-License-Identifier: GPL-2.0
/*
 * The send queue: a WQE is posted, started, finished and completed, each in
 * order and under s_lock. User space posts by system call; the kernel posts
 * from any context.
 */
#include <linux/uaccess.h>

#include "ipath_trace.h"
#include "ipath_transport.h"

#define FOR_RC		BIT(0)
#define FOR_UC		BIT(1)
#define FOR_UD		BIT(2)

#define KNOWN_FLAGS	(IB_SEND_FENCE | IB_SEND_SIGNALED | IB_SEND_SOLICITED | IB_SEND_INLINE)

/* Completions that one hold of s_lock reports. */
#define COMPLETION_BATCH	256

static const struct request_type {
	u8 transports;
	u8 kind;
	u8 completion;
} request_types[] = {
	[IB_WR_SEND] = { FOR_RC | FOR_UC | FOR_UD, IPATH_SEND, IB_WC_SEND },
	[IB_WR_SEND_WITH_IMM] = { FOR_RC | FOR_UC | FOR_UD, IPATH_SEND, IB_WC_SEND },
	[IB_WR_SEND_WITH_INV] = { FOR_RC, IPATH_SEND, IB_WC_SEND },
	[IB_WR_RDMA_WRITE] = { FOR_RC | FOR_UC, IPATH_WRITE, IB_WC_RDMA_WRITE },
	[IB_WR_RDMA_WRITE_WITH_IMM] = { FOR_RC | FOR_UC, IPATH_WRITE, IB_WC_RDMA_WRITE },
	[IB_WR_RDMA_READ] = { FOR_RC, IPATH_READ, IB_WC_RDMA_READ },
	[IB_WR_ATOMIC_CMP_AND_SWP] = { FOR_RC, IPATH_ATOMIC, IB_WC_COMP_SWAP },
	[IB_WR_ATOMIC_FETCH_AND_ADD] = { FOR_RC, IPATH_ATOMIC, IB_WC_FETCH_ADD },
	[IB_WR_LOCAL_INV] = { FOR_RC | FOR_UC, IPATH_NOTHING, IB_WC_LOCAL_INV },
	[IB_WR_REG_MR] = { FOR_RC | FOR_UC, IPATH_NOTHING, IB_WC_REG_MR },
};

/* A work request that has passed the checks that need no lock. */
struct request {
	const struct ib_send_wr *wr;
	enum ipath_kind kind;
	u32 length;
	u8 flags;
	u8 count;
	bool drain_only;
	u8 data[IPATH_MAX_INLINE];
};

static unsigned int transport_bit(const struct ipath_qp *qp)
{
	if (qp->transport == IB_OPCODE_RC)
		return FOR_RC;
	return qp->transport == IB_OPCODE_UC ? FOR_UC : FOR_UD;
}

/* Inline SGEs hold the caller's own addresses, and no keys. */
static int copy_inline(const struct ipath_qp *qp, struct request *request)
{
	const struct ib_sge *sge = request->wr->sg_list;
	u8 *to = request->data;
	int i;

	if (ipath_over(qp->ibqp.device, "the inline length", request->length,
		       qp->cap.max_inline_data))
		return -EINVAL;

	for (i = 0; i < request->count; to += sge[i++].length) {
		if (!qp->user)
			memcpy(to, (void *)(uintptr_t)sge[i].addr, sge[i].length);
		else if (copy_from_user(to, u64_to_user_ptr(sge[i].addr), sge[i].length))
			return ipath_refuse(qp->ibqp.device, -EFAULT, "inline data is unreadable");
	}
	return 0;
}

static int examine(const struct ipath_qp *qp, const struct ib_send_wr *wr, struct request *request)
{
	struct ib_device *ibdev = qp->ibqp.device;
	u64 length = 0;
	int i;

	if ((unsigned int)wr->opcode >= ARRAY_SIZE(request_types) ||
	    !request_types[wr->opcode].transports)
		return ipath_refuse(ibdev, -EOPNOTSUPP, "opcode %d is unknown", wr->opcode);

	request->wr = wr;
	request->kind = request_types[wr->opcode].kind;
	request->flags = wr->send_flags & KNOWN_FLAGS;
	/* ib_drain_sq() posts a WRITE, whatever the type of the QP. */
	request->drain_only = !(request_types[wr->opcode].transports & transport_bit(qp));

	if (request->kind != IPATH_NOTHING &&
	    ipath_over(ibdev, "num_sge", wr->num_sge, qp->cap.max_send_sge))
		return -EINVAL;
	request->count = request->kind == IPATH_NOTHING ? 0 : wr->num_sge;

	for (i = 0; i < request->count; i++)
		length += wr->sg_list[i].length;
	if (ipath_outside(ibdev, "the length", length,
			  request->kind == IPATH_ATOMIC ? sizeof(u64) : 0, IPATH_MAX_MESSAGE))
		return -EINVAL;
	request->length = request->kind == IPATH_ATOMIC ? sizeof(u64) : length;

	/* The flag means nothing for a request that carries no data. */
	if (request->kind != IPATH_SEND && request->kind != IPATH_WRITE)
		request->flags &= ~IB_SEND_INLINE;
	return request->flags & IB_SEND_INLINE ? copy_inline(qp, request) : 0;
}

static int address_datagram(const struct ipath_qp *qp, const struct ib_ud_wr *wr,
			    struct ipath_wqe *wqe)
{
	const struct ipath_path *own = ipath_qp_path(qp);
	struct ib_device *ibdev = qp->ibqp.device;
	bool gsi = qp->ibqp.qp_type == IB_QPT_GSI;

	if (gsi && ipath_over(ibdev, "pkey_index", wr->pkey_index, IPATH_PKEYS - 1))
		return -EINVAL;
	/* The MAD layer's handles come from other PDs than its QPs'. */
	if (!wr->ah || (qp->ibqp.qp_type == IB_QPT_UD && wr->ah->pd != qp->ibqp.pd))
		return ipath_refuse(ibdev, -EINVAL, "ah is missing, or not in the QP's PD");

	wqe->ud.path = to_ipath_ah(wr->ah)->path;
	wqe->ud.path.port = own->port;
	wqe->ud.path.pkey_index = gsi ? wr->pkey_index : own->pkey_index;
	wqe->ud.qpn = ipath_lid_is_multicast(wqe->ud.path.dlid) ? IB_MULTICAST_QPN :
								  wr->remote_qpn & IPATH_QPN_MASK;
	wqe->ud.qkey = wr->remote_qkey;
	return 0;
}

static int fill_target(const struct ipath_qp *qp, const struct request *request,
		       struct ipath_wqe *wqe)
{
	const struct ib_send_wr *wr = request->wr;

	if (request->drain_only)
		return qp->state == IB_QPS_ERR ? 0 :
		       ipath_refuse(qp->ibqp.device, -EINVAL, "this QP type has no opcode %d",
				    wr->opcode);
	if (qp->transport == IB_OPCODE_UD)
		return address_datagram(qp, ud_wr(wr), wqe);

	if (request->kind == IPATH_WRITE || request->kind == IPATH_READ) {
		wqe->remote.address = rdma_wr(wr)->remote_addr;
		wqe->remote.rkey = rdma_wr(wr)->rkey;
	} else if (request->kind == IPATH_ATOMIC) {
		const struct ib_atomic_wr *atomic = atomic_wr(wr);
		bool add = wr->opcode == IB_WR_ATOMIC_FETCH_AND_ADD;

		wqe->remote.address = atomic->remote_addr;
		wqe->remote.rkey = atomic->rkey;
		wqe->remote.operand = add ? atomic->compare_add : atomic->swap;
		wqe->remote.compare = add ? 0 : atomic->compare_add;
	} else if (wr->opcode == IB_WR_REG_MR) {
		const struct ib_reg_wr *reg = reg_wr(wr);

		if (FIELD_GET(IPATH_KEY_INDEX, reg->key) != to_ipath_mr(reg->mr)->index)
			return ipath_refuse(qp->ibqp.device, -EINVAL, "key %#x is not the region's",
					    reg->key);
		wqe->region.iova = reg->mr->iova;
		wqe->region.key = reg->key;
		wqe->region.access = reg->access;
	}
	return 0;
}

static int enqueue(struct ipath_qp *qp, const struct request *request)
{
	struct ipath_wqe *wqe = ipath_wqe(qp, qp->s_posted);
	const struct ib_send_wr *wr = request->wr;
	struct ib_device *ibdev = qp->ibqp.device;
	int err;

	if (qp->state < IB_QPS_RTS)
		return ipath_refuse(ibdev, -EINVAL, "QP %u is in %s, and a send needs RTS",
				    qp->ibqp.qp_num, ipath_qp_state_name(qp->state));
	if (qp->s_posted - qp->s_completed >= qp->cap.max_send_wr)
		return ipath_refuse(ibdev, -ENOMEM, "QP %u has its max_send_wr of %u already",
				    qp->ibqp.qp_num, qp->cap.max_send_wr);
	if ((request->kind == IPATH_READ || request->kind == IPATH_ATOMIC) &&
	    !qp->max_rd_atomic && qp->state != IB_QPS_ERR)
		return ipath_refuse(ibdev, -EINVAL, "QP %u has a max_rd_atomic of 0",
				    qp->ibqp.qp_num);
	err = fill_target(qp, request, wqe);
	if (err)
		return err;

	wqe->wr_id = wr->wr_id;
	wqe->ticket = 0;
	wqe->pio_ticket = 0;
	wqe->status = IB_WC_WR_FLUSH_ERR;	/* until it is finished otherwise */
	wqe->length = request->length;
	wqe->invalidate_key = wr->ex.invalidate_rkey;	/* or the immediate */
	wqe->opcode = wr->opcode;
	wqe->kind = request->kind;
	wqe->flags = request->flags | (qp->signal_all ? IB_SEND_SIGNALED : 0);
	if (request->flags & IB_SEND_INLINE) {
		wqe->count = 0;
		memcpy(wqe->sges, request->data, request->length);
	} else {
		wqe->count = request->count;
		memcpy(wqe->sges, wr->sg_list, request->count * sizeof(*wqe->sges));
	}
	trace_ipath_post_send(qp, wqe);
	qp->s_posted++;
	return 0;
}

static bool may_wait(struct ipath_qp *qp, bool chained)
{
	return qp->transport == IB_OPCODE_RC && ipath_requester_gathers(qp, chained);
}

int ipath_post_send(struct ib_qp *ibqp, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	struct ipath_qp *qp = to_ipath_qp(ibqp);
	struct request request __uninitialized;
	bool chained = wr && wr->next;
	const struct ib_send_wr *next;
	unsigned long flags;
	int err = 0;

	for (; wr && !err; wr = next) {
		/* Once it is queued, a request may complete and be freed. */
		next = wr->next;
		err = examine(qp, wr, &request);

		/* Softirqs that we raise then run here, not in ksoftirqd. */
		if (qp->user)
			local_bh_disable();
		spin_lock_irqsave(&qp->s_lock, flags);
		if (!err)
			err = enqueue(qp, &request);
		if (err)
			*bad = wr;
		if (err || (!next && !may_wait(qp, chained)))
			ipath_send_run(qp);
		spin_unlock_irqrestore(&qp->s_lock, flags);
		if (qp->user)
			local_bh_enable();
	}
	return err;
}

/* For the send loop. */
struct ipath_span ipath_wqe_span(struct ipath_qp *qp, const struct ipath_wqe *wqe, u32 offset,
				 int access)
{
	return (struct ipath_span){
		qp->ibqp.pd, &qp->s_region, wqe->sges, wqe->count, offset, access
	};
}

/* Makes the current WQE's bytes from @offset on the payload of @out. */
void ipath_wqe_payload(struct ipath_qp *qp, struct ipath_wqe *wqe, u32 offset,
		       struct ipath_outgoing *out)
{
	if (wqe->flags & IB_SEND_INLINE)
		out->data = (const u8 *)wqe->sges + offset;
	else
		out->span = ipath_wqe_span(qp, wqe, offset, 0);
	out->wqe = wqe;
	out->backlog = qp->s_posted - qp->s_acked >= IPATH_STREAM ||
		       (qp->s_streak == IPATH_STREAM && qp->s_posted - qp->s_current > 1);
}

/* Whether the WQE at s_current exists, and may be worked on in this state. */
bool ipath_sq_has_work(const struct ipath_qp *qp)
{
	if (qp->state == IB_QPS_SQD)
		return qp->s_current != qp->s_started;
	return qp->state == IB_QPS_RTS && qp->s_current != qp->s_posted;
}

/* Gives the next WQE its PSNs, or runs it if it is local. */
enum ipath_fault ipath_sq_start(struct ipath_qp *qp, struct ipath_wqe *wqe)
{
	bool answered = ipath_wqe_is_answered(wqe);
	struct ipath_span span = ipath_wqe_span(qp, wqe, 0, answered ? IB_ACCESS_LOCAL_WRITE : 0);
	enum ipath_fault fault = IPATH_NO_FAULT;
	const struct ib_pd *pd = qp->ibqp.pd;

	wqe->packets = ipath_packet_count(wqe->length, qp->mtu_shift);
	if (wqe->opcode == IB_WR_REG_MR) {
		fault = ipath_key_register(pd, &qp->s_region, wqe->region.key, wqe->region.access,
					   wqe->region.iova);
		wqe->packets = 0;
	} else if (wqe->opcode == IB_WR_LOCAL_INV) {
		fault = ipath_key_invalidate(pd, &qp->s_region, wqe->invalidate_key);
		wqe->packets = 0;
	} else if (wqe->count && (answered || wqe->packets > 1)) {
		/* The peer should see nothing of a request that cannot succeed. */
		fault = ipath_span_check(&span, wqe->length);
	}
	if (fault)
		return fault;

	wqe->psn = qp->s_fresh_psn;
	qp->s_fresh_psn += wqe->packets;
	qp->s_started++;
	return IPATH_NO_FAULT;
}

/* Settles the fate of the oldest WQE that has none. */
void ipath_sq_finish(struct ipath_qp *qp, enum ib_wc_status status)
{
	ipath_wqe(qp, qp->s_acked)->status = status;
	if (qp->s_started == qp->s_acked)
		qp->s_started++;
	if (qp->s_current == qp->s_acked)
		qp->s_current++;
	qp->s_acked++;
}

/* Ends the oldest unfinished WQE in error. RC loses the whole QP, others the send queue. */
void ipath_sq_fail(struct ipath_qp *qp, enum ib_wc_status status, enum ipath_fault fault)
{
	ipath_qp_note_error(qp, status);
	ipath_sq_finish(qp, status);
	if (qp->transport == IB_OPCODE_RC)
		ipath_qp_fail(qp, fault);
	else
		ipath_qp_stop(qp, IB_QPS_SQE, fault);
}

/* The same, for a fault in one of the WQE's own keys. */
void ipath_sq_fail_locally(struct ipath_qp *qp, enum ipath_fault fault)
{
	bool sends = ipath_wqe(qp, qp->s_acked)->kind != IPATH_NOTHING;

	ipath_sq_fail(qp, sends ? IB_WC_LOC_PROT_ERR : IB_WC_MW_BIND_ERR, fault);
}

/* Returns false if the CQ has no room for a flush yet. */
static bool report(struct ipath_qp *qp, const struct ipath_wqe *wqe)
{
	struct ib_wc wc = {
		.wr_id = wqe->wr_id,
		.status = wqe->status,
		.vendor_err = wqe->status == IB_WC_SUCCESS ? IPATH_NO_FAULT : qp->s_fault,
		.opcode = request_types[wqe->opcode].completion,
		.byte_len = wqe->length,
		.qp = &qp->ibqp,
		.port_num = ipath_qp_path(qp)->port + 1,
	};

	if (wc.status == IB_WC_WR_FLUSH_ERR)
		return ipath_cq_add_flush(qp->ibqp.send_cq, &wc, &qp->wakers->send_cq);
	ipath_cq_add(qp->ibqp.send_cq, &wc, false);
	return true;
}

/* Takes back the requests that are still in the card, so that no link can hold up the flush. */
void ipath_sq_withdraw(struct ipath_qp *qp)
{
	u64 oldest = ipath_sdma_withdraw(qp->dev->chip, qp->s_ticket, ipath_requests_of(qp));

	lockdep_assert_held(&qp->s_lock);
	if (qp->transport != IB_OPCODE_RC)
		qp->s_withdrawn = oldest;
}

/* On UC and UD a WQE has counted as a success since it entered the ring. */
static void flush_if_withdrawn(struct ipath_qp *qp, struct ipath_wqe *wqe)
{
	qp->s_flushing |= ipath_ticket_port(wqe->ticket) == ipath_ticket_port(qp->s_withdrawn) &&
			  wqe->ticket >= qp->s_withdrawn;
	if (qp->s_flushing && wqe->status == IB_WC_SUCCESS)
		wqe->status = IB_WC_WR_FLUSH_ERR;
}

/* If the chip may still read the WQE's pages, the loop runs again when that changes. */
static bool chip_has_let_go(struct ipath_qp *qp, const struct ipath_wqe *wqe)
{
	struct ipath_chip *chip = qp->dev->chip;

	if (ipath_sdma_has_let_go(chip, wqe->ticket))
		return true;
	ipath_send_await_ticket(qp, wqe->ticket);
	return qp->state == IB_QPS_ERR && ipath_sdma_is_dropped(chip, wqe->ticket);
}

/* Reports the finished WQEs, as far as the chip has let go of their pages. */
void ipath_sq_complete(struct ipath_qp *qp)
{
	unsigned int left = COMPLETION_BATCH;

	lockdep_assert_held(&qp->s_lock);

	if (qp->state == IB_QPS_ERR || qp->state == IB_QPS_SQE) {
		qp->s_acked = qp->s_posted;
		qp->s_current = qp->s_posted;
		qp->s_started = qp->s_posted;
		qp->s_fresh_psn = qp->s_psn;
		qp->s_draining = false;
	}

	for (; qp->s_completed != qp->s_acked; qp->s_completed++) {
		struct ipath_wqe *wqe = ipath_wqe(qp, qp->s_completed);

		if (!left--) {
			ipath_send_schedule(qp);
			return;
		}
		if (!chip_has_let_go(qp, wqe))
			return;
		if (qp->s_withdrawn)
			flush_if_withdrawn(qp, wqe);
		if ((wqe->status != IB_WC_SUCCESS || (wqe->flags & IB_SEND_SIGNALED)) &&
		    !report(qp, wqe))
			return;
	}

	if (qp->s_draining && qp->s_completed == qp->s_started) {
		qp->s_draining = false;
		if (qp->s_report_drained)
			ipath_qp_event(qp, IB_EVENT_SQ_DRAINED);
	}
}
