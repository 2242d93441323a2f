// SPDX-License-Identifier: GPL-2.0
/*
 * The sending half of the RC requester: decides whether the next packet may go,
 * and builds it. Runs in the send loop. A retransmission is no special case:
 * ipath_rc_completer.c sets tx.sending and tx.psn back, and sending goes on.
 */
#include "ipath_rc.h"

/* Unacknowledged data packets, and WQEs: what one loss can repeat, and one ACK finish. */
#define WINDOW		512

/* WQEs and SGEs that an invalidation looks through. */
#define KEY_SEARCH	256

#define LONGEST_STREAK	(4 * IPATH_STREAM)

/* Whether an unacknowledged WQE needs @key, to be sent again. With too many to search, yes. */
static bool key_in_use(const struct ipath_qp *qp, u32 key)
{
	u32 counter, i, steps = 0;

	for (counter = qp->tx.acked; counter != qp->tx.sending; counter++) {
		const struct ipath_wqe *wqe = ipath_wqe(qp, counter);

		steps += 1 + wqe->count;
		if (steps > KEY_SEARCH)
			return true;
		for (i = 0; i < wqe->count; i++)
			if (!((wqe->sges[i].lkey ^ key) & IPATH_KEY_INDEX))
				return true;
	}
	return false;
}

static bool may_read(const struct ipath_qp *qp)
{
	return !qp->tx.reads || qp->tx.reads < qp->attr.max_rd_atomic;
}

/* A WQE that may not start waits for an ACK or a response, which runs the send loop. */
static bool may_start(const struct ipath_qp *qp, const struct ipath_wqe *wqe)
{
	if (qp->tx.started - qp->tx.acked >= WINDOW ||
	    ((wqe->flags & IB_SEND_FENCE) && qp->tx.reads))
		return false;
	if (ipath_wqe_is_rd_atomic(wqe))
		return may_read(qp);
	if (wqe->opcode == IB_WR_LOCAL_INV)
		return wqe->flags & IB_SEND_FENCE ? qp->tx.acked == qp->tx.sending :
						    !key_in_use(qp, wqe->invalidate_key);
	/* Without credits one message still goes, and its ACK brings new ones. */
	return !ipath_wqe_needs_receive(wqe) || !qp->tx.credits_used ||
	       qp->tx.credits_used < qp->tx.credits;
}

/* Completions keep their order, so a local error waits for all before it. */
static enum ipath_step fail_in_turn(struct ipath_qp *qp, enum ipath_fault fault)
{
	if (qp->tx.sending == qp->tx.acked)
		ipath_sq_fail_locally(qp, fault);
	return IPATH_IDLE;
}

/* A READ takes a PSN for each packet of its response, and asks for the rest of its part. */
static enum ipath_step send_rd_atomic(struct ipath_qp *qp, struct ipath_wqe *wqe, u32 packets)
{
	u32 offset = (qp->tx.psn - wqe->psn) << qp->attr.mtu_shift;
	u8 operation = IB_OPCODE_RDMA_READ_REQUEST;
	struct ipath_outgoing out __uninitialized;
	enum ipath_step step;

	if (wqe->kind == IPATH_ATOMIC)
		operation = wqe->opcode == IB_WR_ATOMIC_FETCH_AND_ADD ? IB_OPCODE_FETCH_ADD :
									IB_OPCODE_COMPARE_SWAP;
	ipath_packet_begin(&out, qp, ipath_qp_path(qp), operation, qp->attr.remote_qpn,
			   (qp->tx.psn & IPATH_PSN_MASK) | BTH_ACK_REQ);
	out.wqe = wqe;
	out.backlog = ipath_sq_has_backlog(qp);

	if (wqe->kind == IPATH_ATOMIC) {
		struct ib_atomic_eth *eth = ipath_append(&out, sizeof(*eth));

		put_unaligned_be64(wqe->remote.address, &eth->vaddr);
		eth->rkey = cpu_to_be32(wqe->remote.rkey);
		put_unaligned_be64(wqe->remote.operand, &eth->swap_data);
		put_unaligned_be64(wqe->remote.compare, &eth->compare_data);
	} else {
		ipath_append_reth(&out, offset,
				  min(wqe->length - offset, packets << qp->attr.mtu_shift));
	}

	ipath_packet_set_length(&out, 0);
	step = ipath_egress(qp, &out);
	if (step == IPATH_STEPPED)
		qp->tx.psn += packets;
	return step;
}

/*
 * A small request that is alone needs no turn. Nor does the first run after a timeout, so
 * that a crowd of QPs uses up its retries in the time that one does.
 */
static bool is_admitted(struct ipath_qp *qp, const struct ipath_wqe *wqe, u32 packets)
{
	return (s32)(qp->tx.psn - qp->tx.share.end_psn) < 0 ||
	       ipath_peer_admit(qp, packets,
				qp->tx.psn == qp->tx.unacked_psn &&
				(wqe->length <= IPATH_MAX_PIO_PAYLOAD || qp->tx.timed_out));
}

/* Waiting for the peer is not IPATH_BLOCKED: the ACK timer runs for what has gone. */
static enum ipath_step send_packets(struct ipath_qp *qp, struct ipath_wqe *wqe)
{
	u32 in_flight = qp->tx.psn - qp->tx.unacked_psn, index = qp->tx.psn - wqe->psn;
	bool rd_atomic = ipath_wqe_is_rd_atomic(wqe);
	bool new_part = rd_atomic && index && qp->tx.psn == qp->tx.sent_psn;
	u32 run = ipath_wqe_part_end(wqe, index, rd_atomic ? IPATH_READ_PART : IPATH_ACK_INTERVAL) -
		  index;
	enum ipath_step step;

	if (in_flight >= WINDOW || (new_part && !may_read(qp)) || !is_admitted(qp, wqe, run))
		return IPATH_IDLE;
	if (!rd_atomic)
		return ipath_sq_send(qp, wqe, run);

	step = send_rd_atomic(qp, wqe, run);
	qp->tx.reads += new_part && step == IPATH_STEPPED;
	return step;
}

static bool waiting_for_receiver(struct ipath_qp *qp)
{
	if (!qp->tx.rnr_waiting)
		return false;
	if (ktime_before(ktime_get(), qp->tx.rnr_end)) {
		ipath_send_alarm(qp, qp->tx.rnr_end);
		return true;
	}
	qp->tx.rnr_waiting = false;
	qp->tx.rnr_ended = true;
	return false;
}

/* Counts the packets from @psn up to tx.psn that had been sent before. */
static void note_sent(struct ipath_qp *qp, const struct ipath_wqe *wqe, u32 psn)
{
	u32 again = min(qp->tx.sent_psn - psn, qp->tx.psn - psn);

	if (again < qp->tx.psn - psn)
		qp->tx.sent_psn = qp->tx.psn;
	if (!again)
		return;
	if (ipath_wqe_is_rd_atomic(wqe))
		again = 1;
	qp->tx.retransmits += again;
	ipath_count_many(ipath_qp_port(qp), IPATH_RETRANSMITS, again);
}

/* Sends a run of packets, or runs a local WQE. */
enum ipath_step ipath_requester_send(struct ipath_qp *qp)
{
	struct ipath_wqe *wqe = ipath_wqe(qp, qp->tx.sending);
	u32 psn = qp->tx.psn;
	enum ipath_fault fault;
	enum ipath_step step;

	qp->tx.blocked = false;
	if (!ipath_sq_has_work(qp) || waiting_for_receiver(qp))
		return IPATH_IDLE;

	if (qp->tx.sending == qp->tx.started) {
		if (!may_start(qp, wqe))
			return IPATH_IDLE;
		fault = ipath_sq_start(qp, wqe);
		if (fault)
			return fault == IPATH_BUSY ? IPATH_IDLE : fail_in_turn(qp, fault);
		qp->tx.reads += ipath_wqe_is_rd_atomic(wqe);
		qp->tx.credits_used += ipath_wqe_needs_receive(wqe);
	}

	if (!wqe->packets) {
		if (qp->tx.sending == qp->tx.acked)
			ipath_sq_finish(qp, IB_WC_SUCCESS);
		else
			qp->tx.sending++;
		return IPATH_STEPPED;
	}

	step = send_packets(qp, wqe);
	qp->tx.blocked = step == IPATH_BLOCKED;
	if (step == IPATH_UNREADABLE)
		return fail_in_turn(qp, qp->tx.key_fault);
	if (step != IPATH_STEPPED)
		return step;

	note_sent(qp, wqe, psn);
	if (qp->tx.psn == wqe->psn + wqe->packets)
		qp->tx.sending++;
	if (!qp->tx.timing)
		ipath_ack_timer_start(qp);
	return IPATH_STEPPED;
}

/* A long stream outlasts a few gaps. */
static void note_gap_in_stream(struct ipath_qp *qp)
{
	qp->tx.streak -= qp->tx.streak < IPATH_STREAM ? qp->tx.streak : IPATH_STREAM / 2;
}

/*
 * Whether the WQE that has just been posted should wait for others, so that
 * they share a doorbell, an interrupt and an ACK. That is for those of one packet
 * in a stream, whose completions nobody awaits. They go when they fill a time slice,
 * with the next ACK or signalled WQE, and at the latest with the clock's tick.
 * A program that chains its WQEs has made its own batch.
 */
bool ipath_requester_coalesces(struct ipath_qp *qp, bool chained)
{
	const struct ipath_wqe *wqe = ipath_wqe(qp, qp->tx.posted - 1);

	if (qp->tx.sent_psn == qp->tx.unacked_psn)
		note_gap_in_stream(qp);
	else if (qp->tx.streak < LONGEST_STREAK)
		qp->tx.streak++;

	if (qp->tx.streak < IPATH_STREAM || chained || qp->state != IB_QPS_RTS ||
	    (wqe->flags & (IB_SEND_SIGNALED | IB_SEND_SOLICITED)) ||
	    (wqe->kind != IPATH_SEND && wqe->kind != IPATH_WRITE) ||
	    wqe->length > BIT(qp->attr.mtu_shift) ||
	    qp->tx.posted - qp->tx.sending >= IPATH_TIME_SLICE)
		return false;

	if (!qp->tx.coalescing)
		ipath_send_remind(qp, jiffies);
	qp->tx.coalescing = true;
	return true;
}

/* A response has come. If just one WQE has waited for it, waiting has gained nothing. */
void ipath_requester_end_coalescing(struct ipath_qp *qp)
{
	if (qp->tx.coalescing && qp->tx.posted - qp->tx.sending == 1)
		note_gap_in_stream(qp);
	qp->tx.coalescing = false;
}
