// SPDX-License-Identifier: GPL-2.0
/*
 * The sending half of the RC requester: decides whether the next packet may go,
 * and builds it. Runs in the send loop. A retransmission is no special case:
 * ipath_rc_completer.c sets s_current and s_psn back, and sending goes on.
 */
#include "ipath_transport.h"

/* Unacknowledged data packets, and WQEs: what one loss can repeat, and one ACK finish. */
#define WINDOW		512

/* WQEs and SGEs that an invalidation looks through. */
#define KEY_SEARCH	256

/* An earlier WQE that may be sent again still needs its keys. Too many count as a yes. */
static bool key_in_use(const struct ipath_qp *qp, u32 key)
{
	u32 counter, i, steps = 0;

	for (counter = qp->s_acked; counter != qp->s_current; counter++) {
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
	return !qp->s_reads || qp->s_reads < qp->max_rd_atomic;
}

/* Whatever holds a WQE back here is lifted by a response. */
static bool may_start(const struct ipath_qp *qp, const struct ipath_wqe *wqe)
{
	if (qp->s_started - qp->s_acked >= WINDOW || ((wqe->flags & IB_SEND_FENCE) && qp->s_reads))
		return false;
	if (ipath_wqe_is_answered(wqe))
		return may_read(qp);
	if (wqe->opcode == IB_WR_LOCAL_INV)
		return wqe->flags & IB_SEND_FENCE ? qp->s_acked == qp->s_current :
						    !key_in_use(qp, wqe->invalidate_key);
	/* Without credits one message still goes, and its ACK brings new ones. */
	return !ipath_wqe_needs_receive(wqe) || !qp->s_credits_used ||
	       qp->s_credits_used < qp->s_credits;
}

/* Completions keep their order, so a local error waits for all before it. */
static enum ipath_step fail_in_turn(struct ipath_qp *qp, enum ipath_fault fault)
{
	if (qp->s_current == qp->s_acked)
		ipath_sq_fail_locally(qp, fault);
	return IPATH_IDLE;
}

/* A READ takes a PSN for each packet of its response, and asks for the rest of its part. */
static enum ipath_step send_question(struct ipath_qp *qp, struct ipath_wqe *wqe, u32 packets)
{
	u32 offset = (qp->s_psn - wqe->psn) << qp->mtu_shift;
	u8 operation = IB_OPCODE_RDMA_READ_REQUEST;
	struct ipath_outgoing out __uninitialized;
	enum ipath_step step;

	if (wqe->kind == IPATH_ATOMIC)
		operation = wqe->opcode == IB_WR_ATOMIC_FETCH_AND_ADD ? IB_OPCODE_FETCH_ADD :
									IB_OPCODE_COMPARE_SWAP;
	ipath_packet_begin(&out, qp, ipath_qp_path(qp), operation, qp->remote_qpn,
			   (qp->s_psn & IPATH_PSN_MASK) | BTH_WANTS_ACK);

	if (wqe->kind == IPATH_ATOMIC) {
		struct ib_atomic_eth *eth = ipath_append(&out, sizeof(*eth));

		put_unaligned_be64(wqe->remote.address, &eth->vaddr);
		eth->rkey = cpu_to_be32(wqe->remote.rkey);
		put_unaligned_be64(wqe->remote.operand, &eth->swap_data);
		put_unaligned_be64(wqe->remote.compare, &eth->compare_data);
	} else {
		ipath_append_reth(&out, wqe, offset,
				  min(wqe->length - offset, packets << qp->mtu_shift));
	}

	out.request = true;
	out.wqe = wqe;
	ipath_packet_end(&out, 0);
	step = ipath_tx(qp, &out);
	if (step == IPATH_STEPPED)
		qp->s_psn += packets;
	return step;
}

/*
 * A small request that is alone needs no turn. Nor does the first run after a timeout, so
 * that a crowd of QPs uses up its retries in the time that one does.
 */
static bool is_admitted(struct ipath_qp *qp, const struct ipath_wqe *wqe, u32 packets)
{
	return (s32)(qp->s_psn - qp->s_share.end_psn) < 0 ||
	       ipath_peer_admit(qp, packets,
				qp->s_psn == qp->s_unacked_psn &&
				(wqe->length <= IPATH_MAX_PIO_PAYLOAD || qp->s_timed_out));
}

/* Waiting for the peer is not IPATH_BLOCKED: the ACK timer runs for what has gone. */
static enum ipath_step send_packets(struct ipath_qp *qp, struct ipath_wqe *wqe, u32 most)
{
	u32 in_flight = qp->s_psn - qp->s_unacked_psn, index = qp->s_psn - wqe->psn;
	bool answered = ipath_wqe_is_answered(wqe);
	bool new_part = answered && index && qp->s_psn == qp->s_sent_psn;
	u32 run = ipath_wqe_run_end(wqe, index, answered ? IPATH_READ_PART : IPATH_ACK_INTERVAL) -
		  index;
	enum ipath_step step;

	if (in_flight >= WINDOW || (new_part && !may_read(qp)) || !is_admitted(qp, wqe, run))
		return IPATH_IDLE;
	if (!answered)
		return ipath_message_send(qp, wqe, min3(most, run, WINDOW - in_flight));

	step = send_question(qp, wqe, run);
	qp->s_reads += new_part && step == IPATH_STEPPED;
	return step;
}

static bool waiting_for_receiver(struct ipath_qp *qp)
{
	if (qp->s_rnr_waiting && ktime_before(ktime_get(), qp->s_rnr_end))
		ipath_send_alarm(qp, qp->s_rnr_end);
	else
		qp->s_rnr_waiting = false;
	return qp->s_rnr_waiting;
}

/* Sends @most packets, or fewer. Those that are sent again go one at a time. */
enum ipath_step ipath_requester_send(struct ipath_qp *qp, u32 most)
{
	struct ipath_wqe *wqe = ipath_wqe(qp, qp->s_current);
	bool again = qp->s_psn != qp->s_sent_psn;
	enum ipath_fault fault;
	enum ipath_step step;

	qp->s_blocked = false;
	if (!ipath_sq_has_work(qp) || waiting_for_receiver(qp))
		return IPATH_IDLE;

	if (qp->s_current == qp->s_started) {
		if (!may_start(qp, wqe))
			return IPATH_IDLE;
		fault = ipath_sq_start(qp, wqe);
		if (fault)
			return fail_in_turn(qp, fault);
		qp->s_reads += ipath_wqe_is_answered(wqe);
		qp->s_credits_used += ipath_wqe_needs_receive(wqe);
	}

	if (!wqe->packets) {
		if (qp->s_current == qp->s_acked)
			ipath_sq_finish(qp, IB_WC_SUCCESS);
		else
			qp->s_current++;
		return IPATH_STEPPED;
	}

	step = send_packets(qp, wqe, again ? 1 : most);
	qp->s_blocked = step == IPATH_BLOCKED;
	if (step == IPATH_UNREADABLE)
		return fail_in_turn(qp, qp->s_unreadable);
	if (step != IPATH_STEPPED)
		return step;

	qp->s_retransmits += again;
	if (again)
		ipath_count(ipath_qp_port(qp), IPATH_RETRANSMITS);
	else
		qp->s_sent_psn = qp->s_psn;
	if (qp->s_psn == wqe->psn + wqe->packets)
		qp->s_current++;
	if (!qp->s_timing)
		ipath_requester_start_timer(qp);
	return IPATH_STEPPED;
}

/*
 * Whether the WQE that has just been posted should wait for others, so that
 * they share a doorbell, an interrupt and an ACK. That is for small ones in a
 * stream, whose completions nobody awaits. They go when they fill a time slice,
 * with the next ACK or signalled WQE, and at the latest with the clock's tick.
 * A program that chains its WQEs has made its own batch.
 */
bool ipath_requester_gathers(struct ipath_qp *qp, bool chained)
{
	const struct ipath_wqe *wqe = ipath_wqe(qp, qp->s_posted - 1);

	if (qp->s_sent_psn == qp->s_unacked_psn)
		qp->s_streak = 0;
	else if (qp->s_streak < IPATH_STREAM)
		qp->s_streak++;

	if (qp->s_streak < IPATH_STREAM || chained || qp->state != IB_QPS_RTS ||
	    (wqe->flags & (IB_SEND_SIGNALED | IB_SEND_SOLICITED)) ||
	    (wqe->kind != IPATH_SEND && wqe->kind != IPATH_WRITE) ||
	    wqe->length > IPATH_MAX_PIO_PAYLOAD || qp->s_posted - qp->s_current >= IPATH_TIME_SLICE)
		return false;

	if (!qp->s_gathering)
		ipath_send_remind(qp, jiffies);
	qp->s_gathering = true;
	return true;
}

/* A response has come. If just one WQE has waited for it, this is no stream after all. */
void ipath_requester_end_gathering(struct ipath_qp *qp)
{
	if (qp->s_gathering && qp->s_posted - qp->s_current == 1)
		qp->s_streak = 0;
	qp->s_gathering = false;
}
