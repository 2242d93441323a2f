// SPDX-License-Identifier: GPL-2.0
/*
 * The receiving half of the RC requester: responses, NAKs and timeouts, and the
 * retransmissions that follow. Runs under tx.lock, in the QP's receive context
 * or its tasklet.
 */
#include "ipath_rc.h"
#include "trace/trace.h"

#define RNR_RETRY_FOR_EVER	7

/* A shorter wait, in ticks, leaves no time for an early repeat. */
#define SHORTEST_WITH_REPEAT	8

/* Timeout code 0 is never. */
static unsigned long ack_timeout(const struct ipath_qp *qp)
{
	unsigned int code = ipath_qp_path(qp)->timeout;

	return code ? ipath_ack_timeout_ticks(code, qp->tx.timed_out, TICK_NSEC) : MAX_JIFFY_OFFSET;
}

/* The timer wheel can be late by an eighth, so a long wait takes several steps. */
static void await_look(struct ipath_qp *qp)
{
	long left = qp->tx.look - jiffies;

	ipath_send_remind(qp, qp->tx.look - (left > 32 ? left / 4 : 0));
}

static void restart_timer(struct ipath_qp *qp, bool queued)
{
	qp->tx.queued = queued;
	qp->tx.since = jiffies;
	qp->tx.look = qp->tx.since +
		     min_t(unsigned long, DIV_ROUND_UP(ack_timeout(qp), 4), IPATH_PEER_PATIENCE);
	ipath_send_remind(qp, qp->tx.look);
}

void ipath_ack_timer_start(struct ipath_qp *qp)
{
	bool fresh = qp->tx.timing && !time_after(jiffies, qp->tx.since) && !qp->tx.queued;

	qp->tx.timing = qp->tx.psn != qp->tx.unacked_psn;
	if (!qp->tx.timing || fresh)
		return;
	ipath_peer_begin_wait(qp);
	restart_timer(qp, false);
}

static void go_back(struct ipath_qp *qp)
{
	qp->tx.sending = qp->tx.acked;
	qp->tx.psn = qp->tx.unacked_psn;
	qp->tx.restarted = true;
	qp->tx.rnr_ended = false;
	qp->tx.timing = false;
	ipath_peer_go_back(qp, qp->tx.timed_out);
}

static void retry_requests(struct ipath_qp *qp, enum ipath_fault cause)
{
	trace_ipath_retry(qp, ipath_fault_name(cause));
	if (qp->tx.retries < qp->attr.retry_count) {
		qp->tx.retries++;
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
	if (!qp->tx.restarted || qp->tx.rnr_ended)
		retry_requests(qp, IPATH_FAULT_SEQUENCE);
}

/* The peer cannot answer what is still waiting in this card, unless it has stalled. */
static bool request_is_in_card(struct ipath_qp *qp)
{
	const struct ipath_wqe *wqe = ipath_wqe(qp, qp->tx.acked);
	unsigned int port = ipath_qp_path(qp)->port;
	struct ipath_chip *chip = qp->dev->chip;

	if (qp->tx.blocked)
		return true;
	return !ipath_sdma_is_stalled(chip, port) &&
	       (!ipath_sdma_poll(chip, wqe->ticket) ||
		ipath_pio_is_waiting(chip, port, wqe->pio_ticket));
}

/* A lone packet gets just the transmissions that its program has asked for. */
static bool may_repeat_early(const struct ipath_qp *qp, unsigned long timeout)
{
	return qp->attr.retry_count && !qp->tx.repeated && !qp->tx.timed_out &&
	       timeout >= SHORTEST_WITH_REPEAT &&
	       (qp->tx.in_burst || qp->tx.psn - qp->tx.unacked_psn > 1);
}

/*
 * No later packet shows that the end of a burst is lost, so the last goes again, and
 * uses up no retry. A responder that has reported a gap ignores all but the first.
 */
static void repeat_early(struct ipath_qp *qp)
{
	u32 last = qp->tx.psn - 1;
	const struct ipath_wqe *wqe;

	trace_ipath_retry(qp, "early_repeat");
	qp->tx.repeated = true;
	if (qp->tx.restarted) {
		go_back(qp);
		return;
	}

	qp->tx.sending -= qp->tx.sending == qp->tx.started;
	for (wqe = ipath_wqe(qp, qp->tx.sending); last - wqe->psn >= wqe->packets;)
		wqe = ipath_wqe(qp, --qp->tx.sending);
	/* A responder that is still sending would skip to the packet that is named. */
	if (wqe->kind == IPATH_READ)
		last -= min((last - wqe->psn) % IPATH_READ_PART, last - qp->tx.unacked_psn);
	qp->tx.psn = last;
}

/* A request that was found in a queue gets a whole wait from the look that finds it gone. */
void ipath_ack_timer_check(struct ipath_qp *qp)
{
	unsigned long now = jiffies, waited = now - qp->tx.since, timeout, next;
	bool queued;

	lockdep_assert_held(&qp->tx.lock);

	if (time_before(now, qp->tx.look)) {
		await_look(qp);
		return;
	}

	queued = ipath_peer_check_wait(qp) || request_is_in_card(qp);
	if (queued || qp->tx.queued) {
		restart_timer(qp, queued);
		return;
	}

	timeout = ack_timeout(qp);
	if (waited >= timeout) {
		ipath_count(ipath_qp_port(qp), IPATH_TIMEOUTS);
		qp->tx.timeouts++;
		qp->tx.timed_out = true;
		retry_requests(qp, IPATH_FAULT_TIMEOUT);
		return;
	}

	if (may_repeat_early(qp, timeout) && waited >= timeout / 4)
		repeat_early(qp);
	next = may_repeat_early(qp, timeout) ? timeout / 4 : timeout;
	if (ipath_share_may_lapse(&qp->tx.share))
		next = min(next, waited + IPATH_PEER_PATIENCE);
	qp->tx.look = qp->tx.since + next;
	await_look(qp);
}

static void progress_to(struct ipath_qp *qp, u32 psn)
{
	if (psn == qp->tx.unacked_psn)
		return;
	qp->tx.unacked_psn = psn;
	if ((s32)(qp->tx.psn - psn) < 0)
		qp->tx.psn = psn;

	qp->tx.retries = 0;
	qp->tx.rnr_retries = 0;
	qp->tx.timed_out = false;
	qp->tx.restarted = false;
	qp->tx.repeated = false;
	qp->tx.in_burst = qp->tx.psn != psn;
	qp->tx.rnr_waiting = false;
	ipath_ack_timer_start(qp);
}

static void finish_wqe(struct ipath_qp *qp, const struct ipath_wqe *wqe)
{
	if (ipath_wqe_needs_receive(wqe)) {
		qp->tx.credits_used--;
		qp->tx.credits -= !!qp->tx.credits;
	}
	ipath_sq_finish(qp, IB_WC_SUCCESS);
}

/*
 * The peer has executed all before @psn. Returns false if that includes a READ
 * or an atomic whose response we do not have.
 */
static bool acknowledge_psn(struct ipath_qp *qp, u32 psn)
{
	while (qp->tx.acked != qp->tx.started) {
		const struct ipath_wqe *wqe = ipath_wqe(qp, qp->tx.acked);
		u32 end = wqe->psn + wqe->packets;

		if (ipath_wqe_is_rd_atomic(wqe))
			break;
		if ((s32)(end - psn) > 0) {
			progress_to(qp, psn);
			break;
		}
		progress_to(qp, end);
		finish_wqe(qp, wqe);
	}
	return qp->tx.unacked_psn == psn;
}

static void take_credits(struct ipath_qp *qp, u32 aeth)
{
	unsigned int code = FIELD_GET(AETH_CODE, aeth);

	qp->tx.credits = code == AETH_NO_CREDIT_COUNT ? U32_MAX : ipath_scale(code);
}

static void receiver_not_ready(struct ipath_qp *qp, unsigned int timer)
{
	if (qp->tx.rnr_waiting)
		return;
	if (qp->attr.rnr_retry_count != RNR_RETRY_FOR_EVER &&
	    qp->tx.rnr_retries++ >= qp->attr.rnr_retry_count) {
		ipath_sq_fail(qp, IB_WC_RNR_RETRY_EXC_ERR, IPATH_FAULT_RNR);
		return;
	}

	trace_ipath_retry(qp, ipath_fault_name(IPATH_FAULT_RNR));
	/* The peer is alive, whatever was lost before. */
	qp->tx.retries = 0;
	qp->tx.timed_out = false;
	go_back(qp);
	qp->tx.rnr_waiting = true;
	qp->tx.rnr_end = ktime_add_us(ktime_get(), ipath_rnr_usecs(timer));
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
		qp->tx.rnr_naks += rnr;
		qp->tx.sequence_naks += !rnr;
		if (acknowledge_psn(qp, psn) && rnr)
			receiver_not_ready(qp, FIELD_GET(AETH_CODE, aeth));
		else
			retry_once(qp);
		return;
	}

	/* The peer has stopped, so responses that are missing will never come. */
	acknowledge_psn(qp, psn);
	while (psn - ipath_wqe(qp, qp->tx.acked)->psn >= ipath_wqe(qp, qp->tx.acked)->packets)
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
	u32 index = qp->tx.unacked_psn - wqe->psn, offset = index << qp->attr.mtu_shift;
	struct ipath_span span = ipath_wqe_span(qp, wqe, offset, IB_ACCESS_LOCAL_WRITE);
	u32 left = ipath_wqe_part_end(wqe, index, IPATH_READ_PART) - index;
	bool atomic = packet->op->kind == IPATH_ATOMIC_RESPONSE;
	enum ipath_fault fault;
	u64 result;

	if (wqe->kind != (atomic ? IPATH_ATOMIC : IPATH_READ) ||
	    (packet->op->flags & OP_LAST ? packet->count != left : packet->count >= left)) {
		ipath_sq_fail(qp, IB_WC_BAD_RESP_ERR, IPATH_FAULT_BAD_RESPONSE);
		return false;
	}

	if (!atomic &&
	    packet->length != min(wqe->length - offset, packet->count << qp->attr.mtu_shift)) {
		ipath_sq_fail(qp, IB_WC_LOC_LEN_ERR, IPATH_FAULT_BAD_RESPONSE);
		return false;
	}

	span.held = &qp->owner->region;
	if (atomic) {
		result = get_unaligned_be64(packet->extra + sizeof(__be32));
		fault = ipath_span_write(&span, &(struct ipath_piece){ &result, sizeof(result) },
					 sizeof(result));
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

	if (!acknowledge_psn(qp, psn) || ipath_packet_lacks_payload(packet)) {
		/* Our new request is queued behind the rest of the old response. */
		if (qp->tx.restarted)
			ipath_ack_timer_start(qp);
		retry_once(qp);
		return;
	}

	wqe = ipath_wqe(qp, qp->tx.acked);
	if (!place_response(qp, wqe, packet))
		return;

	psn += packet->count;
	progress_to(qp, psn);
	if (packet->op->flags & OP_LAST) {
		qp->tx.reads--;
		if (psn == wqe->psn + wqe->packets)
			finish_wqe(qp, wqe);
		/* Local WQEs behind it were waiting only for their turn. */
		acknowledge_psn(qp, psn);
		take_credits(qp, aeth);
	}
}

void ipath_completer_receive(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	u32 aeth = packet->op->flags & OP_AETH ? be32_to_cpup(packet->extra) : 0;
	u32 distance = ipath_psn_distance(packet->psn, qp->tx.unacked_psn);
	bool positive = FIELD_GET(AETH_KIND, aeth) == AETH_KIND_ACK;
	u32 psn = qp->tx.unacked_psn + distance;

	lockdep_assert_held(&qp->tx.lock);

	if (packet->op->kind == IPATH_ACK)
		trace_ipath_ack_in(qp, packet->psn, aeth);
	if (distance >= qp->tx.sent_psn - qp->tx.unacked_psn) {
		/* An ACK of the newest acknowledged packet still brings credits. */
		if (distance != IPATH_PSN_MASK || packet->op->kind != IPATH_ACK || !positive)
			return;
		take_credits(qp, aeth);
	} else if (packet->op->kind != IPATH_ACK) {
		if (positive)
			receive_response(qp, packet, psn, aeth);
	} else if (!positive) {
		receive_nak(qp, packet, psn, aeth);
	} else if (acknowledge_psn(qp, psn + 1)) {
		take_credits(qp, aeth);
	} else {
		retry_once(qp);
	}

	/* Most Middles of a response finish no WQE, and make no room that is worth using. */
	if (ipath_packet_is_middle(packet) && !qp->tx.restarted &&
	    psn % IPATH_TIME_SLICE + packet->count < IPATH_TIME_SLICE)
		return;
	ipath_peer_settle(qp);
	ipath_requester_end_coalescing(qp);
	/* Requests ask the engine for no interrupt. */
	ipath_sdma_poll(qp->dev->chip, qp->tx.ticket);
	ipath_sq_complete(qp);
	if (ipath_sq_has_work(qp))
		ipath_send_schedule(qp);
}
