// SPDX-License-Identifier: GPL-2.0
/*
 * The receiving half of the RC requester: responses, NAKs and timeouts, and the
 * retransmissions that follow. Runs under s_lock, in the QP's receive context
 * or its tasklet.
 */
#include "ipath_transport.h"
#include "trace/trace.h"

#define RNR_RETRY_FOR_EVER	7

/* A shorter wait, in ticks, leaves no time for an early repeat. */
#define SHORTEST_WITH_REPEAT	8

/* Timeout code 0 is never. */
static unsigned long ack_timeout(const struct ipath_qp *qp)
{
	unsigned int code = ipath_qp_path(qp)->timeout;

	return code ? ipath_ack_timeout_ticks(code, qp->s_timed_out, TICK_NSEC) : MAX_JIFFY_OFFSET;
}

/* The timer wheel can be late by an eighth, so a long wait takes several steps. */
static void await_look(struct ipath_qp *qp)
{
	long left = qp->s_look - jiffies;

	ipath_send_remind(qp, qp->s_look - (left > 32 ? left / 4 : 0));
}

static void restart_timer(struct ipath_qp *qp, bool queued)
{
	qp->s_queued = queued;
	qp->s_since = jiffies;
	qp->s_look = qp->s_since +
		     min_t(unsigned long, DIV_ROUND_UP(ack_timeout(qp), 4), IPATH_PEER_PATIENCE);
	ipath_send_remind(qp, qp->s_look);
}

void ipath_requester_start_timer(struct ipath_qp *qp)
{
	bool fresh = qp->s_timing && !time_after(jiffies, qp->s_since) && !qp->s_queued;

	qp->s_timing = qp->s_psn != qp->s_unacked_psn;
	if (!qp->s_timing || fresh)
		return;
	ipath_peer_begin_wait(qp);
	restart_timer(qp, false);
}

static void go_back(struct ipath_qp *qp)
{
	qp->s_current = qp->s_acked;
	qp->s_psn = qp->s_unacked_psn;
	qp->s_restarted = true;
	qp->s_timing = false;
	ipath_peer_go_back(qp, qp->s_timed_out);
}

static void retry(struct ipath_qp *qp, enum ipath_fault cause)
{
	trace_ipath_retry(qp, ipath_fault_name(cause));
	if (qp->s_retries < qp->retry_count) {
		qp->s_retries++;
	} else if (qp->migration == IB_MIG_ARMED) {
		ipath_qp_migrate(qp);
	} else {
		ipath_sq_fail(qp, IB_WC_RETRY_EXC_ERR, cause);
		return;
	}
	go_back(qp);
}

/* All that was in flight behind a loss tells of it again; that is no new loss. */
static void retry_once(struct ipath_qp *qp)
{
	if (!qp->s_restarted)
		retry(qp, IPATH_FAULT_SEQUENCE);
}

/* The peer cannot answer what is still waiting in this card, unless it has stalled. */
static bool request_is_in_card(struct ipath_qp *qp)
{
	const struct ipath_wqe *wqe = ipath_wqe(qp, qp->s_acked);
	unsigned int port = ipath_qp_path(qp)->port;
	struct ipath_chip *chip = qp->dev->chip;

	if (qp->s_blocked)
		return true;
	return !ipath_sdma_is_stalled(chip, port) &&
	       (!ipath_sdma_poll(chip, wqe->ticket) ||
		ipath_pio_is_waiting(chip, port, wqe->pio_ticket));
}

/* A lone packet gets just the transmissions that its program has asked for. */
static bool may_repeat_early(const struct ipath_qp *qp, unsigned long timeout)
{
	return qp->retry_count && !qp->s_repeated && !qp->s_timed_out &&
	       timeout >= SHORTEST_WITH_REPEAT &&
	       (qp->s_in_burst || qp->s_psn - qp->s_unacked_psn > 1);
}

/*
 * No later packet shows that the end of a burst is lost, so the last goes again, and
 * uses up no retry. A responder that has reported a gap ignores all but the first.
 */
static void repeat_early(struct ipath_qp *qp)
{
	u32 last = qp->s_psn - 1;
	const struct ipath_wqe *wqe;

	trace_ipath_retry(qp, "early_repeat");
	qp->s_repeated = true;
	if (qp->s_restarted) {
		go_back(qp);
		return;
	}

	qp->s_current -= qp->s_current == qp->s_started;
	for (wqe = ipath_wqe(qp, qp->s_current); last - wqe->psn >= wqe->packets;)
		wqe = ipath_wqe(qp, --qp->s_current);
	/* A responder that is still sending would skip to the packet that is named. */
	if (wqe->kind == IPATH_READ)
		last -= min((last - wqe->psn) % IPATH_READ_PART, last - qp->s_unacked_psn);
	qp->s_psn = last;
}

/* A request that was found in a queue gets a whole wait from the look that finds it gone. */
void ipath_requester_check_timer(struct ipath_qp *qp)
{
	unsigned long now = jiffies, waited = now - qp->s_since, timeout, next;
	bool queued;

	lockdep_assert_held(&qp->s_lock);

	if (time_before(now, qp->s_look)) {
		await_look(qp);
		return;
	}

	queued = ipath_peer_check_wait(qp) || request_is_in_card(qp);
	if (queued || qp->s_queued) {
		restart_timer(qp, queued);
		return;
	}

	timeout = ack_timeout(qp);
	if (waited >= timeout) {
		ipath_count(ipath_qp_port(qp), IPATH_TIMEOUTS);
		qp->s_timeouts++;
		qp->s_timed_out = true;
		retry(qp, IPATH_FAULT_TIMEOUT);
		return;
	}

	if (may_repeat_early(qp, timeout) && waited >= timeout / 4)
		repeat_early(qp);
	next = may_repeat_early(qp, timeout) ? timeout / 4 : timeout;
	if (ipath_share_may_lapse(&qp->s_share))
		next = min(next, waited + IPATH_PEER_PATIENCE);
	qp->s_look = qp->s_since + next;
	await_look(qp);
}

static void progress_to(struct ipath_qp *qp, u32 psn)
{
	if (psn == qp->s_unacked_psn)
		return;
	qp->s_unacked_psn = psn;
	if ((s32)(qp->s_psn - psn) < 0)
		qp->s_psn = psn;

	qp->s_retries = 0;
	qp->s_rnr_retries = 0;
	qp->s_timed_out = false;
	qp->s_restarted = false;
	qp->s_repeated = false;
	qp->s_in_burst = qp->s_psn != psn;
	qp->s_rnr_waiting = false;
	ipath_requester_start_timer(qp);
}

static void succeed(struct ipath_qp *qp, const struct ipath_wqe *wqe)
{
	if (ipath_wqe_needs_receive(wqe)) {
		qp->s_credits_used--;
		qp->s_credits -= !!qp->s_credits;
	}
	ipath_sq_finish(qp, IB_WC_SUCCESS);
}

/*
 * The peer has executed all before @psn. Returns false if that includes a READ
 * or an atomic whose response we do not have.
 */
static bool acknowledge(struct ipath_qp *qp, u32 psn)
{
	while (qp->s_acked != qp->s_started) {
		const struct ipath_wqe *wqe = ipath_wqe(qp, qp->s_acked);
		u32 end = wqe->psn + wqe->packets;

		if (ipath_wqe_is_answered(wqe))
			break;
		if ((s32)(end - psn) > 0) {
			progress_to(qp, psn);
			break;
		}
		progress_to(qp, end);
		succeed(qp, wqe);
	}
	return qp->s_unacked_psn == psn;
}

static void take_credits(struct ipath_qp *qp, u32 aeth)
{
	unsigned int code = FIELD_GET(AETH_CODE, aeth);

	qp->s_credits = code == AETH_NO_CREDIT_COUNT ? U32_MAX : ipath_scale(code);
}

static void receiver_not_ready(struct ipath_qp *qp, unsigned int timer)
{
	if (qp->s_rnr_waiting)
		return;
	if (qp->rnr_retry_count != RNR_RETRY_FOR_EVER &&
	    qp->s_rnr_retries++ >= qp->rnr_retry_count) {
		ipath_sq_fail(qp, IB_WC_RNR_RETRY_EXC_ERR, IPATH_FAULT_RNR);
		return;
	}

	trace_ipath_retry(qp, ipath_fault_name(IPATH_FAULT_RNR));
	/* The peer is alive, whatever was lost before. */
	qp->s_retries = 0;
	qp->s_timed_out = false;
	go_back(qp);
	qp->s_rnr_waiting = true;
	qp->s_rnr_end = ktime_add_us(ktime_get(), ipath_rnr_usecs(timer));
}

static void receive_nak(struct ipath_qp *qp, const struct ipath_packet *packet, u32 psn, u32 aeth)
{
	u8 syndrome = FIELD_GET(AETH_SYNDROME, aeth);
	bool rnr = FIELD_GET(AETH_KIND, aeth) == AETH_KIND_RNR;

	if (rnr)
		ipath_count(packet->port, IPATH_RNR_NAKS_RECEIVED);
	else if (syndrome == IB_NAK_PSN_ERROR)
		ipath_count(packet->port, IPATH_SEQUENCE_NAKS_RECEIVED);
	else if (syndrome < IB_NAK_INVALID_REQUEST || syndrome > IB_NAK_REMOTE_OPERATIONAL_ERROR)
		return;

	if (rnr || syndrome == IB_NAK_PSN_ERROR) {
		qp->s_rnr_naks += rnr;
		qp->s_sequence_naks += !rnr;
		if (acknowledge(qp, psn) && rnr)
			receiver_not_ready(qp, FIELD_GET(AETH_CODE, aeth));
		else
			retry_once(qp);
		return;
	}

	/* The peer has stopped, so responses that are missing will never come. */
	acknowledge(qp, psn);
	while (psn - ipath_wqe(qp, qp->s_acked)->psn >= ipath_wqe(qp, qp->s_acked)->packets)
		ipath_sq_finish(qp, IB_WC_WR_FLUSH_ERR);

	if (syndrome == IB_NAK_INVALID_REQUEST)
		ipath_sq_fail(qp, IB_WC_REM_INV_REQ_ERR, IPATH_FAULT_PEER_NAK);
	else if (syndrome == IB_NAK_REMOTE_ACCESS_ERROR)
		ipath_sq_fail(qp, IB_WC_REM_ACCESS_ERR, IPATH_FAULT_PEER_NAK);
	else
		ipath_sq_fail(qp, IB_WC_REM_OP_ERR, IPATH_FAULT_PEER_NAK);
}

/* Any packet of a READ's response may be a First, since a restart can begin anywhere. */
static bool place_response(struct ipath_qp *qp, const struct ipath_wqe *wqe,
			   const struct ipath_packet *packet)
{
	u32 index = qp->s_unacked_psn - wqe->psn, offset = index << qp->mtu_shift;
	struct ipath_span span = ipath_wqe_span(qp, wqe, offset, IB_ACCESS_LOCAL_WRITE);
	bool atomic = packet->op->kind == IPATH_ATOMIC_RESPONSE;
	bool last = index + 1 == ipath_wqe_run_end(wqe, index, IPATH_READ_PART);
	enum ipath_fault fault;
	u64 result;

	if (wqe->kind != (atomic ? IPATH_ATOMIC : IPATH_READ) ||
	    last != !!(packet->op->flags & OP_LAST)) {
		ipath_sq_fail(qp, IB_WC_BAD_RESP_ERR, IPATH_FAULT_BAD_RESPONSE);
		return false;
	}

	if (!atomic && packet->length != min_t(u32, wqe->length - offset, BIT(qp->mtu_shift))) {
		ipath_sq_fail(qp, IB_WC_LOC_LEN_ERR, IPATH_FAULT_BAD_RESPONSE);
		return false;
	}

	span.held = &qp->owner->region;
	if (atomic) {
		result = get_unaligned_be64(packet->extra + sizeof(__be32));
		fault = ipath_span_write(&span, &result, sizeof(result));
	} else {
		fault = ipath_span_write(&span, packet->payload, packet->length);
	}
	if (fault)
		ipath_sq_fail_locally(qp, fault);
	return !fault;
}

static void receive_response(struct ipath_qp *qp, const struct ipath_packet *packet, u32 psn,
			     u32 aeth)
{
	const struct ipath_wqe *wqe;

	if (!acknowledge(qp, psn) || ipath_packet_lacks_payload(packet)) {
		/* Our new request is queued behind the rest of the old response. */
		if (qp->s_restarted)
			ipath_requester_start_timer(qp);
		retry_once(qp);
		return;
	}

	wqe = ipath_wqe(qp, qp->s_acked);
	if (!place_response(qp, wqe, packet))
		return;

	progress_to(qp, psn + 1);
	if (packet->op->flags & OP_LAST) {
		qp->s_reads--;
		if (psn + 1 == wqe->psn + wqe->packets)
			succeed(qp, wqe);
		/* Local WQEs behind it were waiting only for their turn. */
		acknowledge(qp, psn + 1);
		take_credits(qp, aeth);
	}
}

void ipath_requester_receive(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	u32 aeth = packet->op->flags & OP_AETH ? be32_to_cpup(packet->extra) : 0;
	u32 distance = ipath_psn_distance(packet->psn, qp->s_unacked_psn);
	bool positive = FIELD_GET(AETH_KIND, aeth) == AETH_KIND_ACK;
	u32 psn = qp->s_unacked_psn + distance;

	lockdep_assert_held(&qp->s_lock);

	if (packet->op->kind == IPATH_ACK)
		trace_ipath_ack_in(qp, packet->psn, aeth);
	if (distance >= qp->s_sent_psn - qp->s_unacked_psn) {
		/* An ACK of the newest acknowledged packet still brings credits. */
		if (distance != IPATH_PSN_MASK || packet->op->kind != IPATH_ACK || !positive)
			return;
		take_credits(qp, aeth);
	} else if (packet->op->kind != IPATH_ACK) {
		if (positive)
			receive_response(qp, packet, psn, aeth);
	} else if (!positive) {
		receive_nak(qp, packet, psn, aeth);
	} else if (acknowledge(qp, psn + 1)) {
		take_credits(qp, aeth);
	} else {
		retry_once(qp);
	}

	if ((packet->op->flags & OP_LAST) || !(psn % IPATH_TIME_SLICE))
		ipath_peer_settle(qp);
	ipath_requester_end_gathering(qp);
	/* Requests ask the engine for no interrupt. */
	ipath_sdma_poll(qp->dev->chip, qp->s_ticket);
	ipath_sq_complete(qp);
	if (ipath_sq_has_work(qp))
		ipath_send_schedule(qp);
}
