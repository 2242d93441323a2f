// SPDX-License-Identifier: GPL-2.0
/*
 * The send queue: a WQE that has been posted is started, sent, finished and completed,
 * each in order and under tx.lock.
 */
#include "ipath_send.h"

/* Completions that one hold of tx.lock reports. */
#define COMPLETION_BATCH	256

/* By the WQE's opcode, and then by OP_FIRST and OP_LAST. */
static const u8 operations[][4] = {
	[IB_WR_SEND] = {
		IB_OPCODE_SEND_MIDDLE, IB_OPCODE_SEND_FIRST,
		IB_OPCODE_SEND_LAST, IB_OPCODE_SEND_ONLY
	},
	[IB_WR_SEND_WITH_IMM] = {
		IB_OPCODE_SEND_MIDDLE, IB_OPCODE_SEND_FIRST,
		IB_OPCODE_SEND_LAST_WITH_IMMEDIATE, IB_OPCODE_SEND_ONLY_WITH_IMMEDIATE
	},
	[IB_WR_SEND_WITH_INV] = {
		IB_OPCODE_SEND_MIDDLE, IB_OPCODE_SEND_FIRST,
		IB_OPCODE_SEND_LAST_WITH_INVALIDATE, IB_OPCODE_SEND_ONLY_WITH_INVALIDATE
	},
	[IB_WR_RDMA_WRITE] = {
		IB_OPCODE_RDMA_WRITE_MIDDLE, IB_OPCODE_RDMA_WRITE_FIRST,
		IB_OPCODE_RDMA_WRITE_LAST, IB_OPCODE_RDMA_WRITE_ONLY
	},
	[IB_WR_RDMA_WRITE_WITH_IMM] = {
		IB_OPCODE_RDMA_WRITE_MIDDLE, IB_OPCODE_RDMA_WRITE_FIRST,
		IB_OPCODE_RDMA_WRITE_LAST_WITH_IMMEDIATE, IB_OPCODE_RDMA_WRITE_ONLY_WITH_IMMEDIATE
	},
};

/* Gives the next WQE its PSNs, or runs it if it is local. After IPATH_BUSY the loop runs again. */
enum ipath_fault ipath_sq_start(struct ipath_qp *qp, struct ipath_wqe *wqe)
{
	bool rd_atomic = ipath_wqe_is_rd_atomic(wqe);
	struct ipath_span span = ipath_wqe_span(qp, wqe, 0, rd_atomic ? IB_ACCESS_LOCAL_WRITE : 0);
	enum ipath_fault fault = IPATH_NO_FAULT;
	const struct ib_pd *pd = qp->ibqp.pd;

	wqe->packets = ipath_packet_count(wqe->length, qp->attr.mtu_shift);
	if (wqe->opcode == IB_WR_REG_MR) {
		fault = ipath_key_register(pd, &qp->tx.region, wqe->region.key, wqe->region.access,
					   wqe->region.iova);
		wqe->packets = 0;
	} else if (wqe->opcode == IB_WR_LOCAL_INV) {
		fault = ipath_key_invalidate(pd, &qp->tx.region, wqe->invalidate_key);
		if (fault == IPATH_BUSY)
			ipath_send_soon(qp);
		wqe->packets = 0;
	} else if (wqe->count && (rd_atomic || wqe->packets > 1)) {
		/* The peer should see nothing of a request that cannot succeed. */
		fault = ipath_span_check(&span, wqe->length);
	}
	if (fault)
		return fault;

	wqe->psn = qp->tx.fresh_psn;
	qp->tx.fresh_psn += wqe->packets;
	qp->tx.started++;
	return IPATH_NO_FAULT;
}

static void begin_datagram(struct ipath_outgoing *out, const struct ipath_qp *qp,
			   const struct ipath_wqe *wqe)
{
	struct ipath_deth *deth;

	ipath_packet_begin(out, qp, &wqe->ud.path, 0, wqe->ud.qpn, 0);
	deth = ipath_append(out, sizeof(*deth));
	deth->qkey = cpu_to_be32(wqe->ud.qkey & QKEY_USE_OWN ? qp->attr.qkey : wqe->ud.qkey);
	deth->qpn = cpu_to_be32(qp->ibqp.qp_num);
}

/*
 * Sends a SEND or a WRITE from tx.psn on: @packets, or as many of them as can go now.
 * On RC the last of those @packets asks for an ACK.
 */
enum ipath_step ipath_sq_send(struct ipath_qp *qp, struct ipath_wqe *wqe, u32 packets)
{
	u32 offset = (qp->tx.psn - wqe->psn) << qp->attr.mtu_shift;
	struct ipath_outgoing out __uninitialized;
	enum ipath_step step;

	if (qp->transport == IB_OPCODE_UD)
		begin_datagram(&out, qp, wqe);
	else
		ipath_packet_begin(&out, qp, ipath_qp_path(qp), 0, qp->attr.remote_qpn, 0);

	out.wqe = wqe;
	out.packets = packets;
	out.backlog = ipath_sq_has_backlog(qp);
	out.span = ipath_wqe_span(qp, wqe, offset, 0);
	if (wqe->flags & IB_SEND_INLINE)
		out.data = wqe->sges;
	out.run = (struct ipath_run){
		.operations = operations[wqe->opcode],
		.psn = qp->tx.psn,
		.length = wqe->length - offset,
		.word = wqe->opcode == IB_WR_SEND_WITH_INV ? cpu_to_be32(wqe->invalidate_key) :
							     wqe->immediate,
		.mtu_shift = qp->attr.mtu_shift,
		.shared_bytes = out.frame.header_bytes,
		.first = !offset,
		.again = qp->tx.psn != qp->tx.sent_psn,
		.solicited = (wqe->flags & IB_SEND_SOLICITED) && wqe->opcode != IB_WR_RDMA_WRITE,
		.ack_req = qp->transport == IB_OPCODE_RC,
	};
	ipath_packet_set_length(&out, ipath_packet_build_next(&out, 1));

	step = ipath_egress(qp, &out);
	qp->tx.psn += out.sent;
	return step;
}

/* Gives the oldest unfinished WQE its status. It completes once the chip has let go of it. */
void ipath_sq_finish(struct ipath_qp *qp, enum ib_wc_status status)
{
	ipath_wqe(qp, qp->tx.acked)->status = status;
	if (qp->tx.started == qp->tx.acked)
		qp->tx.started++;
	if (qp->tx.sending == qp->tx.acked)
		qp->tx.sending++;
	qp->tx.acked++;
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
	bool sends = ipath_wqe(qp, qp->tx.acked)->kind != IPATH_NOTHING;

	ipath_sq_fail(qp, sends ? IB_WC_LOC_PROT_ERR : IB_WC_MW_BIND_ERR, fault);
}

/* Returns false if the CQ has no room for a flush yet. */
static bool report_wqe(struct ipath_qp *qp, const struct ipath_wqe *wqe)
{
	struct ib_wc wc = {
		.wr_id = wqe->wr_id,
		.status = wqe->status,
		.vendor_err = wqe->status == IB_WC_SUCCESS ? IPATH_NO_FAULT : qp->tx.fault,
		.opcode = wqe->wc_opcode,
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
	u64 oldest = ipath_sdma_withdraw(qp->dev->chip, qp->tx.ticket, ipath_requests_of(qp));

	lockdep_assert_held(&qp->tx.lock);
	if (qp->transport != IB_OPCODE_RC)
		qp->tx.withdrawn = oldest;
}

/* On UC and UD a WQE has counted as a success since it entered the ring. */
static void flush_if_withdrawn(struct ipath_qp *qp, struct ipath_wqe *wqe)
{
	qp->tx.flushing |= ipath_ticket_port(wqe->ticket) == ipath_ticket_port(qp->tx.withdrawn) &&
			  wqe->ticket >= qp->tx.withdrawn;
	if (qp->tx.flushing && wqe->status == IB_WC_SUCCESS)
		wqe->status = IB_WC_WR_FLUSH_ERR;
}

/* Whether nobody reads the WQE's pages any more. If not, the loop runs again. */
static bool may_complete(struct ipath_qp *qp, const struct ipath_wqe *wqe)
{
	struct ipath_chip *chip = qp->dev->chip;

	/* Once a WQE is acknowledged its loans are duplicates, whose payload nobody reads. */
	if (unlikely(wqe->status != IB_WC_SUCCESS && ipath_qp_has_lent(qp))) {
		ipath_send_soon(qp);
		return false;
	}
	if (!wqe->ticket || ipath_sdma_has_let_go(chip, wqe->ticket))
		return true;
	ipath_send_await_ticket(qp, wqe->ticket);
	return qp->state == IB_QPS_ERR && ipath_sdma_is_dropped(chip, wqe->ticket);
}

/* Reports the finished WQEs, as far as the chip has let go of their pages. */
void ipath_sq_complete(struct ipath_qp *qp)
{
	unsigned int left = COMPLETION_BATCH;

	lockdep_assert_held(&qp->tx.lock);

	if (qp->state == IB_QPS_ERR || qp->state == IB_QPS_SQE) {
		qp->tx.acked = qp->tx.posted;
		qp->tx.sending = qp->tx.posted;
		qp->tx.started = qp->tx.posted;
		qp->tx.fresh_psn = qp->tx.psn;
		qp->tx.draining = false;
	}

	for (; qp->tx.completed != qp->tx.acked; qp->tx.completed++) {
		struct ipath_wqe *wqe = ipath_wqe(qp, qp->tx.completed);

		if (!left--) {
			ipath_send_schedule(qp);
			return;
		}
		if (!may_complete(qp, wqe))
			return;
		if (qp->tx.withdrawn)
			flush_if_withdrawn(qp, wqe);
		if ((wqe->status != IB_WC_SUCCESS || (wqe->flags & IB_SEND_SIGNALED)) &&
		    !report_wqe(qp, wqe))
			return;
	}

	if (qp->tx.draining && qp->tx.completed == qp->tx.started) {
		qp->tx.draining = false;
		if (qp->tx.report_drained)
			ipath_qp_event(qp, IB_EVENT_SQ_DRAINED);
	}
}
