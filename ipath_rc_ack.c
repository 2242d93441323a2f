// SPDX-License-Identifier: GPL-2.0
/*
 * What the RC responder sends. The owner sends a QP's newest ACK or NAK at the
 * end of each batch, by PIO and without a lock. READ and atomic responses are
 * the send side's, and so is an ACK that finds no buffer or must follow them.
 * An ACK that is due when a READ or atomic arrives travels in its response's entry.
 *
 * Any other is handed over in one word. The send side empties that word only
 * if it still holds what was sent, so the newest ACK always goes out.
 */
#include "ipath_transport.h"
#include "trace/trace.h"

#define ACK_AETH	GENMASK_ULL(31, 0)
#define ACK_PSN		GENMASK_ULL(55, 32)
#define ACK_PRESENT	BIT_ULL(56)
#define ACK_BECN	BIT_ULL(57)
#define ACK_SERIAL	GENMASK_ULL(63, 58)	/* tells a repeated NAK from the first */

static u64 make_ack(u32 psn, u32 aeth)
{
	return ACK_PRESENT | FIELD_PREP(ACK_PSN, psn & IPATH_PSN_MASK) | aeth;
}

/* The ACK of a duplicate must not displace a later ACK, or the NAK of a gap. */
static bool ack_supersedes(u64 ack, u64 old)
{
	return !old || ipath_psn_compare(FIELD_GET(ACK_PSN, ack), FIELD_GET(ACK_PSN, old)) >= 0;
}

static void build_ack(struct ipath_outgoing *out, const struct ipath_qp *qp, u64 ack)
{
	ipath_packet_begin(out, qp, ipath_qp_path(qp), IB_OPCODE_ACKNOWLEDGE,
			   qp->attr.remote_qpn | (ack & ACK_BECN ? BTH_BECN : 0),
			   FIELD_GET(ACK_PSN, ack));
	ipath_append_word(out, cpu_to_be32(FIELD_GET(ACK_AETH, ack)));
	ipath_packet_end(out, 0);
}

/* The AETH of an ACK. An SRQ's receives are nobody's to promise. */
u32 ipath_ack_aeth(const struct ipath_qp *qp)
{
	unsigned int code = AETH_NO_CREDIT_COUNT;

	if (!qp->ibqp.srq)
		code = ipath_credit_code(ipath_ring_ready(&qp->rq.ring));
	return FIELD_PREP(AETH_CODE, code) | (qp->rx.msn & AETH_MSN);
}

void ipath_ack_queue(struct ipath_qp *qp, u32 psn, u32 aeth)
{
	u64 ack = make_ack(psn, aeth);

	if (!qp->rx.ack)
		list_add_tail(&qp->rx.ack_link, &qp->owner->acks);
	if (ack_supersedes(ack, qp->rx.ack))
		qp->rx.ack = ack;
}

static void dequeue_ack(struct ipath_qp *qp)
{
	if (qp->rx.ack)
		list_del(&qp->rx.ack_link);
	qp->rx.ack = 0;
}

/*
 * Cancels the ACK or NAK that has not gone yet, and returns whether there was one.
 * One that waited behind responses could grow so old that it looked new.
 */
bool ipath_ack_cancel(struct ipath_qp *qp)
{
	bool due = qp->rx.ack;

	dequeue_ack(qp);
	if (atomic64_read(&qp->handed_ack))
		due |= !!atomic64_xchg(&qp->handed_ack, 0);
	return due;
}

/* Whether an ACK is due, and none but for requests before @psn. */
static bool ack_is_due_before(const struct ipath_qp *qp, u32 psn)
{
	u64 ack = qp->rx.ack, handed = atomic64_read(&qp->handed_ack);

	if (!ack || !ack_supersedes(ack, handed))
		ack = handed;
	return ack && ipath_psn_compare(FIELD_GET(ACK_PSN, ack), psn) < 0;
}

/* Whether all that should precede an ACK has left the card's DMA ring. */
static bool way_is_clear(struct ipath_qp *qp)
{
	/* Pairs with the release in next_response(), which follows the ticket. */
	return smp_load_acquire(&qp->tx.response) == qp->rx.responses &&
	       !atomic64_read(&qp->handed_ack) &&
	       ipath_sdma_done(qp->dev->chip, READ_ONCE(qp->tx.response_ticket));
}

static void hand_over(struct ipath_qp *qp, u64 ack)
{
	s64 old = atomic64_read(&qp->handed_ack);

	ack |= FIELD_PREP(ACK_SERIAL, qp->rx.hand_overs++);
	/* Fully ordered; pairs with the acquire in ipath_responder_send(). */
	while (ack_supersedes(ack, old) && !atomic64_try_cmpxchg(&qp->handed_ack, &old, ack))
		;
	ipath_send_schedule(qp);
}

void ipath_acks_send(struct ipath_rx *rx)
{
	struct ipath_outgoing out __uninitialized;
	struct ipath_qp *qp, *next;

	list_for_each_entry_safe(qp, next, &rx->acks, rx.ack_link) {
		u64 ack = qp->rx.ack;

		if (qp->rx.congested) {
			ipath_count(ipath_qp_port(qp), IPATH_BECNS_SENT);
			ack |= ACK_BECN;
			qp->rx.congested = false;
		}
		dequeue_ack(qp);
		build_ack(&out, qp, ack);
		if (way_is_clear(qp) && ipath_tx_ack(rx, &out)) {
			trace_ipath_packet_out(out.port, (void *)out.frame.bytes, out.bth);
			trace_ipath_ack_out(qp, FIELD_GET(ACK_PSN, ack), ack);
			ipath_count(out.port, IPATH_ACKS_FROM_INTERRUPT);
		} else {
			ipath_count(out.port, IPATH_ACKS_HANDED_OVER);
			hand_over(qp, ack);
		}
	}
}

/* The owner asks for the response @counter again: from packet @first, up to byte @end. */
void ipath_response_repeat(struct ipath_qp *qp, u32 counter, u32 first, u32 end)
{
	struct ipath_response *response = ipath_response(qp, counter);
	unsigned long flags;

	spin_lock_irqsave(&qp->tx.lock, flags);
	if (ack_is_due_before(qp, response->psn))
		response->ack_first |= ipath_ack_cancel(qp);
	response->pending = true;
	response->first = first;
	response->next = first;
	response->end = end;
	if ((s32)(counter - qp->tx.response) < 0)
		WRITE_ONCE(qp->tx.response, counter);
	spin_unlock_irqrestore(&qp->tx.lock, flags);
	ipath_send_schedule(qp);
}

static void next_response(struct ipath_qp *qp, struct ipath_response *response)
{
	response->pending = false;
	response->repeated = true;
	/* Pairs with the acquires in way_is_clear() and new_response(). */
	smp_store_release(&qp->tx.response, qp->tx.response + 1);
}

/* The region has gone since the READ was accepted. */
static void lose_source(struct ipath_qp *qp, struct ipath_response *response)
{
	u32 aeth = FIELD_PREP(AETH_SYNDROME, IB_NAK_REMOTE_ACCESS_ERROR) |
		   (response->aeth & AETH_MSN);

	/* A READ that has been answered whole may be a mere duplicate, whose region may go. */
	if (response->repeated) {
		next_response(qp, response);
		return;
	}
	qp->tx.final_nak = make_ack(response->psn + response->next, aeth);
	qp->tx.last_responses = false;
	ipath_qp_event(qp, IB_EVENT_QP_ACCESS_ERR);
	ipath_qp_fail(qp, qp->tx.unreadable);
}

static u32 middles_left(const struct ipath_qp *qp, const struct ipath_response *response)
{
	return ipath_packet_count(response->end, qp->attr.mtu_shift) - 1 - response->next;
}

static enum ipath_step send_response(struct ipath_qp *qp, struct ipath_response *response, u32 most)
{
	/* By OP_FIRST and OP_LAST. */
	static const u8 read_operations[] = {
		IB_OPCODE_RDMA_READ_RESPONSE_MIDDLE, IB_OPCODE_RDMA_READ_RESPONSE_FIRST,
		IB_OPCODE_RDMA_READ_RESPONSE_LAST, IB_OPCODE_RDMA_READ_RESPONSE_ONLY,
	};
	u32 offset = response->next << qp->attr.mtu_shift;
	u32 length = min_t(u32, response->end - offset, BIT(qp->attr.mtu_shift));
	bool last = offset + length == response->end;
	unsigned int place = (response->next == response->first ? OP_FIRST : 0) |
			     (last ? OP_LAST : 0);
	struct ipath_outgoing out __uninitialized;
	enum ipath_step step;

	ipath_packet_begin(&out, qp, ipath_qp_path(qp),
			   response->atomic ? IB_OPCODE_ATOMIC_ACKNOWLEDGE : read_operations[place],
			   qp->attr.remote_qpn, (response->psn + response->next) & IPATH_PSN_MASK);
	if (place)
		ipath_append_word(&out, cpu_to_be32(response->aeth));
	if (response->atomic)
		put_unaligned_be64(response->result, ipath_append(&out, sizeof(u64)));
	out.span = ipath_remote_span(qp, &response->source, offset, IB_ACCESS_REMOTE_READ);
	out.span.held = &qp->tx.region;
	out.response = true;
	ipath_packet_end(&out, length);

	/* The request that takes this one's place can arrive before ipath_tx() returns. */
	if (last && !response->repeated) {
		WRITE_ONCE(qp->tx.responded, qp->tx.response + 1);
		/* Pairs with the dma_rmb() in ipath_context_next(), by way of the peer. */
		wmb();
	}

	step = ipath_tx(qp, &out);
	if (step == IPATH_BLOCKED)
		return step;
	if (step == IPATH_UNREADABLE)
		lose_source(qp, response);
	else if (last)
		next_response(qp, response);
	else if (place)
		response->next++;
	else
		response->next += 1 + ipath_tx_again(qp, &out,
						     min(most, middles_left(qp, response)) - 1);
	return IPATH_STEPPED;
}

static enum ipath_step tx_send_ack(struct ipath_qp *qp, u64 ack)
{
	struct ipath_outgoing out;
	enum ipath_step step;

	build_ack(&out, qp, ack);
	step = ipath_tx(qp, &out);
	if (step == IPATH_STEPPED) {
		trace_ipath_ack_out(qp, FIELD_GET(ACK_PSN, ack), ack);
		ipath_count(out.port, IPATH_ACKS_FROM_TASKLET);
	}
	return step;
}

/* Some Mellanox cards do not take a response for the ACK of the requests before it. */
static enum ipath_step send_ack_first(struct ipath_qp *qp, struct ipath_response *response)
{
	u32 aeth = (response->aeth & ~AETH_MSN) | ((response->aeth - 1) & AETH_MSN);
	enum ipath_step step = tx_send_ack(qp, make_ack(response->psn - 1, aeth));

	response->ack_first = step != IPATH_STEPPED;
	return step;
}

/* No more responses go out, and those that are still in the card are taken back. */
void ipath_responses_withdraw(struct ipath_qp *qp)
{
	lockdep_assert_held(&qp->tx.lock);
	qp->tx.last_responses = false;
	ipath_sdma_withdraw(qp->dev->chip, qp->tx.response_ticket, ipath_responses_of(qp));
}

static bool may_respond(const struct ipath_qp *qp)
{
	return qp->state == IB_QPS_ERR ? qp->tx.last_responses : qp->state != IB_QPS_RESET;
}

/* Sends @most packets, or fewer. */
enum ipath_step ipath_responder_send(struct ipath_qp *qp, u32 most)
{
	/* Pairs with hand_over(): we see the responses that must precede this ACK. */
	u64 ack = atomic64_read_acquire(&qp->handed_ack);
	enum ipath_step step;

	lockdep_assert_held(&qp->tx.lock);

	/* Pairs with the release in publish(). */
	while (may_respond(qp) && qp->tx.response != smp_load_acquire(&qp->rx.responses)) {
		struct ipath_response *response = ipath_response(qp, qp->tx.response);

		if (response->ack_first)
			return send_ack_first(qp, response);
		if (response->pending)
			return send_response(qp, response, most);
		next_response(qp, response);
	}

	if (qp->tx.final_nak) {
		step = tx_send_ack(qp, qp->tx.final_nak);
		if (step == IPATH_STEPPED)
			qp->tx.final_nak = 0;
		return step;
	}
	if (!ack)
		return IPATH_IDLE;

	step = tx_send_ack(qp, ack);
	if (step == IPATH_STEPPED)
		atomic64_cmpxchg(&qp->handed_ack, ack, 0);
	return step;
}
