// SPDX-License-Identifier: GPL-2.0
/*
 * The RC responder's answers to READs and atomics. The owner publishes them in a ring of
 * entries. The send side sends them from there in order, and then the ACK that waits behind.
 * While the send side has none to send, the owner sends a small one itself.
 */
#include "ipath_rc.h"
#include "trace/trace.h"

/* Whether all that the send side has been given to answer has left the card's SDMA ring. */
bool ipath_responder_is_idle(struct ipath_qp *qp)
{
	/* These pair with next_response() and ipath_responder_send(), after their tickets. */
	return smp_load_acquire(&qp->tx.response) == qp->rx.responses &&
	       !atomic64_read_acquire(&qp->handed_ack) && !READ_ONCE(qp->tx.busy_key) &&
	       ipath_sdma_done(qp->dev->chip, READ_ONCE(qp->tx.response_ticket));
}

/* The owner asks for the response @counter again: from packet @first, up to byte @end. */
void ipath_response_repeat(struct ipath_qp *qp, u32 counter, u32 first, u32 end)
{
	struct ipath_response *response = ipath_response(qp, counter);
	unsigned long flags;

	spin_lock_irqsave(&qp->tx.lock, flags);
	if (ipath_ack_is_due_before(qp, response->psn))
		response->ack_first |= ipath_ack_cancel(qp);
	response->pending = true;
	response->again = true;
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
	response->sent_once = true;
	/* Pairs with the acquires in ipath_responder_is_idle() and new_response(). */
	smp_store_release(&qp->tx.response, qp->tx.response + 1);
}

/* The region has gone since the READ was accepted. */
static void lose_source(struct ipath_qp *qp, struct ipath_response *response)
{
	u32 aeth = FIELD_PREP(AETH_SYNDROME, IB_NAK_REMOTE_ACCESS_ERROR) |
		   (response->aeth & AETH_MSN);

	/* The requester may have had the whole response once, and so be done with the region. */
	if (response->sent_once) {
		next_response(qp, response);
		return;
	}
	qp->tx.final_nak = ipath_ack_make(response->psn + response->next, aeth);
	qp->tx.responds_in_error = false;
	ipath_qp_event(qp, IB_EVENT_QP_ACCESS_ERR);
	ipath_qp_fail(qp, qp->tx.key_fault);
}

/* Makes @out the run that begins with the response's next packet. */
static void build_response(struct ipath_outgoing *out, struct ipath_qp *qp,
			   const struct ipath_response *response)
{
	/* By OP_FIRST and OP_LAST. */
	static const u8 operations[] = {
		IB_OPCODE_RDMA_READ_RESPONSE_MIDDLE, IB_OPCODE_RDMA_READ_RESPONSE_FIRST,
		IB_OPCODE_RDMA_READ_RESPONSE_LAST, IB_OPCODE_RDMA_READ_RESPONSE_ONLY,
	};
	u32 offset = response->next << qp->attr.mtu_shift;

	ipath_packet_begin(out, qp, ipath_qp_path(qp), IB_OPCODE_ATOMIC_ACKNOWLEDGE,
			   qp->attr.remote_qpn, response->psn);
	out->response = true;
	if (response->atomic) {
		ipath_append_word(out, cpu_to_be32(response->aeth));
		put_unaligned_be64(response->result, ipath_append(out, sizeof(u64)));
		ipath_packet_set_length(out, 0);
		return;
	}

	out->packets = min_t(u32, ipath_packet_count(response->end - offset, qp->attr.mtu_shift),
			     IPATH_TIME_SLICE);
	out->span = (struct ipath_span){
		qp->ibqp.pd, &qp->tx.region, &response->source, 1, offset, IB_ACCESS_REMOTE_READ
	};
	out->run = (struct ipath_run){
		.operations = operations,
		.psn = response->psn + response->next,
		.length = response->end - offset,
		.word = cpu_to_be32(response->aeth),
		.mtu_shift = qp->attr.mtu_shift,
		.shared_bytes = out->frame.header_bytes,
		.first = response->next == response->first,
		.again = response->again,
	};
	ipath_packet_set_length(out, ipath_packet_build_next(out, 1));
}

/* Several requests of one batch are a stream, whose responses had better share a doorbell. */
static bool respond_at_once(struct ipath_qp *qp, const struct ipath_response *response)
{
	struct ipath_outgoing out __uninitialized;
	struct ipath_rx *rx = qp->owner;

	if (rx->answered == qp || response->ack_first || response->end > IPATH_MAX_PIO_PAYLOAD ||
	    !ipath_responder_is_idle(qp) ||
	    !ipath_sdma_done(qp->dev->chip, READ_ONCE(qp->tx.ack_ticket)))
		return false;

	rx->answered = qp;
	build_response(&out, qp, response);
	out.span.held = &rx->region;
	if (!ipath_egress_at_once(rx, &out))
		return false;
	trace_ipath_packet_out(out.port, (void *)out.frame.bytes, out.bth);
	return true;
}

/* The owner has filled the entry at rx.responses. */
void ipath_response_publish(struct ipath_qp *qp, struct ipath_response *response)
{
	bool sent = respond_at_once(qp, response);
	u32 next = qp->rx.responses + 1;

	response->pending = !sent;
	response->sent_once = sent;
	/* The send side writes these two only while it has a response to send. */
	if (sent) {
		WRITE_ONCE(qp->tx.responses_sent, next);
		WRITE_ONCE(qp->tx.response, next);
	}
	/* Pairs with the acquire in responses_left(). */
	smp_store_release(&qp->rx.responses, next);
	if (!sent)
		ipath_send_schedule(qp);
}

/* It is -1 for a moment when the owner has sent one itself. */
static s32 responses_left(const struct ipath_qp *qp)
{
	/* Pairs with the release in ipath_response_publish(). */
	u32 published = smp_load_acquire(&qp->rx.responses);

	return published - READ_ONCE(qp->tx.response);
}

static enum ipath_step send_response(struct ipath_qp *qp, struct ipath_response *response)
{
	u32 left = ipath_packet_count(response->end, qp->attr.mtu_shift) - response->next;
	struct ipath_outgoing out __uninitialized;
	enum ipath_step step;

	build_response(&out, qp, response);
	out.backlog = responses_left(qp) > 1;

	/* The request that takes this one's place can arrive before ipath_egress() returns. */
	if (out.packets == left && !response->sent_once) {
		WRITE_ONCE(qp->tx.responses_sent, qp->tx.response + 1);
		/* Pairs with the dma_rmb() in ipath_context_next(), by way of the peer. */
		wmb();
	}

	step = ipath_egress(qp, &out);
	response->next += out.sent;
	if (out.sent == left)
		next_response(qp, response);
	else if (!response->sent_once)
		WRITE_ONCE(qp->tx.responses_sent, qp->tx.response);

	if (step != IPATH_UNREADABLE)
		return step;
	lose_source(qp, response);
	return IPATH_STEPPED;
}

/* Some Mellanox cards do not take a response for the ACK of the requests before it. */
static enum ipath_step send_ack_first(struct ipath_qp *qp, struct ipath_response *response)
{
	u32 aeth = (response->aeth & ~AETH_MSN) | ((response->aeth - 1) & AETH_MSN);
	enum ipath_step step = ipath_ack_send(qp, ipath_ack_make(response->psn - 1, aeth));

	response->ack_first = step != IPATH_STEPPED;
	return step;
}

/* No more responses go out, and those that are still in the card are taken back. */
void ipath_responses_withdraw(struct ipath_qp *qp)
{
	lockdep_assert_held(&qp->tx.lock);
	qp->tx.responds_in_error = false;
	ipath_sdma_withdraw(qp->dev->chip, qp->tx.response_ticket, ipath_responses_of(qp));
}

static bool may_respond(const struct ipath_qp *qp)
{
	return qp->state == IB_QPS_ERR ? qp->tx.responds_in_error : qp->state != IB_QPS_RESET;
}

/* Sends a run of a response's packets, or else the ACK or NAK that has waited for them. */
enum ipath_step ipath_responder_send(struct ipath_qp *qp)
{
	/* Pairs with hand_over(): we see the responses that must precede this ACK. */
	u64 ack = atomic64_read_acquire(&qp->handed_ack);
	enum ipath_step step;

	lockdep_assert_held(&qp->tx.lock);

	while (may_respond(qp) && responses_left(qp) > 0) {
		struct ipath_response *response = ipath_response(qp, qp->tx.response);

		if (response->ack_first)
			return send_ack_first(qp, response);
		if (response->pending)
			return send_response(qp, response);
		next_response(qp, response);
	}

	if (qp->tx.final_nak) {
		step = ipath_ack_send(qp, qp->tx.final_nak);
		if (step == IPATH_STEPPED)
			qp->tx.final_nak = 0;
		return step;
	}
	if (!ack)
		return IPATH_IDLE;
	if (unlikely(qp->tx.busy_key) && may_respond(qp) &&
	    ipath_key_is_read(qp->ibqp.pd, &qp->tx.region, qp->tx.busy_key)) {
		ipath_send_soon(qp);
		return IPATH_IDLE;
	}
	WRITE_ONCE(qp->tx.busy_key, 0);

	step = ipath_ack_send(qp, ack);
	if (step == IPATH_STEPPED)
		atomic64_cmpxchg(&qp->handed_ack, ack, 0);
	return step;
}
