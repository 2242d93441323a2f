// SPDX-License-Identifier: GPL-2.0
/*
 * Chooses the way out for a run of packets: loopback, PIO or SDMA.
 * Called by the send side under tx.lock, and by a receive context for its answers.
 *
 * A send buffer launches at once and a descriptor later, so a QP that has a
 * packet in an SDMA ring keeps to that ring. A small packet with no others behind
 * it needs no turn, as long as one of the few buffers for such is free.
 */
#include "ipath_send.h"
#include "trace/trace.h"

/* Returns false if a key does not cover the payload. */
static bool copy_payload(struct ipath_outgoing *out, void *to)
{
	u32 length = out->frame.payload_bytes;

	if (length && !out->data)
		return !ipath_span_read(&out->span, to, length);
	if (length)
		memcpy(to, out->data + out->span.offset, length);
	return true;
}

static const struct ipath_lrh *lrh_of(const struct ipath_outgoing *out)
{
	return (const void *)out->frame.bytes;
}

static unsigned int sl_of(const struct ipath_outgoing *out)
{
	return FIELD_GET(LRH_SL, be16_to_cpu(lrh_of(out)->control));
}

/* Notes that the packet in the frame has gone. If fewer than @most have, builds the next. */
static __always_inline bool next_packet(struct ipath_outgoing *out, unsigned int most)
{
	trace_ipath_packet_out(out->port, lrh_of(out), out->bth);
	if (++out->sent == most)
		return false;

	out->span.offset += out->frame.payload_bytes;
	/* Between the first packet of a run and its last, only the PSN changes. */
	if (out->sent > 1 && out->sent + 1 < out->packets)
		out->bth->psn = cpu_to_be32((out->run.psn + out->sent) & IPATH_PSN_MASK);
	else
		ipath_packet_set_length(out, ipath_packet_build_next(out, 1));
	return true;
}

static enum ipath_step finish_packet(struct ipath_outgoing *out)
{
	next_packet(out, 1);
	return IPATH_STEPPED;
}

/* An SL that maps to no working VL is one that the subnet manager has closed. */
static bool link_takes(const struct ipath_outgoing *out, bool management)
{
	u8 state = READ_ONCE(out->port->state);

	if (management)
		return state >= IB_PORT_INIT;
	return state == IB_PORT_ACTIVE && out->frame.vl < READ_ONCE(out->port->data_vls);
}

static enum ipath_step retry_soon(struct ipath_qp *qp)
{
	ipath_send_soon(qp);
	return IPATH_BLOCKED;
}

static bool is_lone(const struct ipath_outgoing *out)
{
	return out->frame.payload_bytes <= IPATH_MAX_PIO_PAYLOAD && !out->backlog;
}

static struct ipath_rx *receiver_of(const struct ipath_outgoing *out)
{
	u32 qpn = be32_to_cpu(out->bth->qpn) & IPATH_QPN_MASK;

	return ipath_rx_of(out->port, qpn == IB_MULTICAST_QPN ? 0 : qpn);
}

/* Copying a few bytes is cheaper than lending them. */
static bool is_worth_lending(const struct ipath_outgoing *out)
{
	return out->frame.payload_bytes > IPATH_MAX_PIO_PAYLOAD && !out->data;
}

/* Returns how many of the run's first @most packets lie wholly in @loan. */
static unsigned int lend_packets(const struct ipath_outgoing *out, unsigned int most,
				 struct ipath_loan *loan)
{
	u32 length = min(out->run.length, most << out->run.mtu_shift);

	ipath_span_lend(&out->span, length, loan);
	return loan->bytes == length ? most : loan->bytes >> out->run.mtu_shift;
}

static void loop_packets(struct ipath_outgoing *out, struct ipath_rx *rx,
			 struct ipath_queued *queued)
{
	queued->port = out->port;
	ipath_count_many(out->port, IPATH_LOOPBACK_PACKETS, queued->count);
	ipath_rx_enqueue(rx, queued, NULL);
}

/* Queues a packet as if it had arrived on the port that sends it. */
static enum ipath_step queue_copy(struct ipath_outgoing *out, enum ipath_queued_kind kind)
{
	const struct ipath_frame *frame = &out->frame;
	struct ipath_rx *rx = receiver_of(out);
	struct ipath_queued *queued;

	queued = ipath_queued_alloc(rx, kind, frame->bytes, frame->header_bytes,
				    frame->payload_bytes);
	if (!queued)
		return IPATH_BLOCKED;
	if (!copy_payload(out, queued->bytes + frame->header_bytes)) {
		kfree(queued);
		return IPATH_UNREADABLE;
	}
	loop_packets(out, rx, queued);
	return IPATH_STEPPED;
}

/*
 * Queues up to @most packets as one, whose receiver reads the payload from our pages.
 * Returns false, and leaves @out as it was, if that cannot be done.
 */
static bool queue_loan(struct ipath_qp *qp, struct ipath_outgoing *out, unsigned int most)
{
	struct ipath_loan *loan = kmalloc_obj(*loan, GFP_ATOMIC | __GFP_NOWARN);
	struct ipath_rx *rx = receiver_of(out);
	struct ipath_queued *queued = NULL;

	if (!loan)
		return false;
	most = lend_packets(out, most, loan);
	/* An invalidation should not have to wait for a receive context. */
	if (most && loan->region->kind != IPATH_MR_FAST) {
		loan->bytes = ipath_packet_build_next(out, most);
		ipath_packet_set_length(out, 0);
		queued = ipath_queued_alloc(rx, IPATH_QUEUED_IN_TURN, out->frame.bytes,
					    out->frame.header_bytes, 0);
	}
	if (!queued) {
		ipath_packet_set_length(out, ipath_packet_build_next(out, 1));
		ipath_loan_end(loan);
		kfree(loan);
		return false;
	}

	trace_ipath_packet_out(out->port, lrh_of(out), out->bth);
	out->sent = most;
	queued->count = most;
	queued->loan = loan;
	queued->lent = &qp->lent;
	atomic_inc(&qp->lent);
	loop_packets(out, rx, queued);
	return true;
}

/*
 * Only RC lends, since only its WQEs wait for the receiver. What is sent again goes by
 * single packets, as the receiver may have had some of them.
 */
static enum ipath_step loop_back(struct ipath_qp *qp, struct ipath_outgoing *out)
{
	enum ipath_step step = is_lone(out) ? queue_copy(out, IPATH_QUEUED_LONE) : IPATH_BLOCKED;
	unsigned int most;

	if (step != IPATH_BLOCKED)
		return step == IPATH_STEPPED ? finish_packet(out) : step;

	most = ipath_turn_take(&qp->wakers->way_out, &receiver_of(out)->turns);
	if (!most)
		return IPATH_BLOCKED;
	if (qp->transport == IB_OPCODE_RC && is_worth_lending(out) &&
	    queue_loan(qp, out, out->run.again ? 1 : min3(most, out->packets, qp->tx.slice))) {
		qp->wakers->way_out.left -= out->sent;
		return IPATH_STEPPED;
	}

	qp->wakers->way_out.left--;
	step = queue_copy(out, IPATH_QUEUED_IN_TURN);
	if (step == IPATH_BLOCKED)
		return retry_soon(qp);
	return step == IPATH_STEPPED ? finish_packet(out) : step;
}

static void count_pio(struct ipath_outgoing *out)
{
	ipath_count(out->port, IPATH_PIO_PACKETS);
	ipath_count_many(out->port, IPATH_PIO_BYTES, ipath_frame_bytes(&out->frame));
}

/* PIO takes a frame that holds its payload and pad. */
static bool fill_frame(struct ipath_outgoing *out)
{
	u8 *payload = out->frame.bytes + out->frame.header_bytes;

	if (out->frame.payload_bytes % 4)
		*(u32 *)(payload + ALIGN_DOWN(out->frame.payload_bytes, 4)) = 0;
	return copy_payload(out, payload);
}

static enum ipath_step by_pio(struct ipath_outgoing *out)
{
	u16 ticket;

	if (!fill_frame(out))
		return IPATH_UNREADABLE;
	ticket = ipath_pio_send(out->port->dev->chip, &out->frame);
	if (!ticket)
		return IPATH_BLOCKED;
	if (out->wqe)
		out->wqe->pio_ticket = ticket;
	count_pio(out);
	return finish_packet(out);
}

static enum ipath_step drop_packet(struct ipath_outgoing *out)
{
	ipath_count(out->port, IPATH_DROPPED_PACKETS);
	return finish_packet(out);
}

static const void *sender_of(const struct ipath_qp *qp, const struct ipath_outgoing *out)
{
	if (out->wqe)
		return ipath_requests_of(qp);
	return out->response ? ipath_responses_of(qp) : NULL;
}

/* Fills the burst's @slots and queues them, as far as the payloads can be read. */
static enum ipath_step queue_burst(struct ipath_qp *qp, struct ipath_outgoing *out,
				   struct ipath_burst *burst, unsigned int slots)
{
	u32 bytes = 0;
	void *copy;

	do {
		copy = ipath_sdma_load(burst, &out->frame);
		if (copy && !copy_payload(out, copy))
			break;
		bytes += ipath_frame_bytes(&out->frame);
	} while (next_packet(out, slots));

	if (!ipath_sdma_end(burst, out->sent, &qp->tx.ticket)) {
		out->sent = 0;
		return IPATH_BLOCKED;
	}
	if (!out->sent)
		return IPATH_UNREADABLE;

	qp->tx.unlaunched |= BIT(out->port->index);
	if (out->wqe)
		out->wqe->ticket = qp->tx.ticket;
	else if (out->response)
		WRITE_ONCE(qp->tx.response_ticket, qp->tx.ticket);
	else	/* A later ACK may overtake this one, but no response. */
		WRITE_ONCE(qp->tx.ack_ticket, qp->tx.ticket);
	ipath_count_many(out->port, IPATH_SDMA_SENT, out->sent);
	ipath_count_many(out->port, IPATH_SDMA_BYTES, bytes);
	return IPATH_STEPPED;
}

static enum ipath_step by_sdma(struct ipath_qp *qp, struct ipath_outgoing *out, unsigned int most)
{
	struct ipath_burst burst __uninitialized;
	struct ipath_loan loan __uninitialized;
	unsigned int in_place = 0;
	enum ipath_step step;
	int slots;

	BUILD_BUG_ON(IPATH_TIME_SLICE > IPATH_SDMA_BURST);
	if (!qp->tx.unlaunched)
		ipath_sdma_reap_late(qp->dev->chip, out->port->index);
	most = min(most, ipath_turn_take(&qp->wakers->way_out, &out->port->sdma_turns));
	if (!most)
		return IPATH_BLOCKED;

	loan.region = NULL;
	if (is_worth_lending(out))
		in_place = lend_packets(out, most, &loan);
	burst.pieces = in_place ? loan.pieces : NULL;
	burst.tickets = in_place ? loan.region->tickets : NULL;
	burst.sender = sender_of(qp, out);
	/*
	 * UC and UD send only WQEs, and need the interrupt for a completion. On RC the peer's
	 * next packet reaps the ring. Where none comes, the watchdog does.
	 */
	burst.interrupt = qp->transport != IB_OPCODE_RC && (out->wqe->flags & IB_SEND_SIGNALED);

	/* A packet that has to be copied goes alone: the next may be in place again. */
	slots = ipath_sdma_begin(qp->dev->chip, out->port->index, &burst, in_place ?: 1);
	if (slots > 0)
		step = queue_burst(qp, out, &burst, slots);
	else
		step = slots == -EBUSY ? IPATH_BLOCKED : drop_packet(out);
	ipath_loan_end(&loan);

	qp->wakers->way_out.left -= out->sent;
	if (step == IPATH_BLOCKED)
		ipath_turn_wait(&qp->wakers->way_out);
	return step;
}

static enum ipath_step to_wire(struct ipath_qp *qp, struct ipath_outgoing *out)
{
	struct ipath_chip *chip = qp->dev->chip;
	unsigned int sl = sl_of(out);
	enum ipath_step step = IPATH_BLOCKED;
	bool paced;

	if (qp->ibqp.qp_type == IB_QPT_SMI) {
		step = by_pio(out);
		return step == IPATH_BLOCKED ? retry_soon(qp) : step;
	}

	/* One ticket cannot stand for two rings, so a QP that has migrated waits for the old. */
	if (ipath_ticket_port(qp->tx.ticket) != out->port->index &&
	    !ipath_sdma_has_let_go(chip, qp->tx.ticket)) {
		ipath_send_await_ticket(qp, qp->tx.ticket);
		return IPATH_BLOCKED;
	}

	paced = ipath_congestion_on(out->port, sl) && out->frame.payload_bytes &&
		qp->ibqp.qp_type != IB_QPT_GSI;
	if (paced && ipath_congestion_holds(qp, out, sl))
		return IPATH_BLOCKED;

	if (is_lone(out) && ipath_sdma_done(chip, qp->tx.ticket))
		step = by_pio(out);
	/* Congestion control has to see each packet. */
	if (step == IPATH_BLOCKED)
		step = by_sdma(qp, out, paced ? 1 : min(out->packets, qp->tx.slice));
	if (paced && step != IPATH_BLOCKED)
		qp->tx.paid = false;
	return step;
}

/* A packet that the link cannot take is lost, as it might be on the wire. */
static enum ipath_step route_packet(struct ipath_qp *qp, struct ipath_outgoing *out)
{
	bool management = qp->ibqp.qp_type == IB_QPT_SMI;
	u16 dlid = be16_to_cpu(lrh_of(out)->dlid);
	enum ipath_step step;

	lockdep_assert_held(&qp->tx.lock);

	/* Only QP0 may use VL15, or a datagram to our own LID could pass for an SMP. */
	if (ipath_port_has_lid(out->port, dlid) &&
	    (management || out->frame.vl != IPATH_VL_MANAGEMENT))
		return loop_back(qp, out);

	if (!link_takes(out, management))
		return drop_packet(out);

	step = to_wire(qp, out);

	/* A switch does not send a multicast back to where it came from. */
	if (step == IPATH_STEPPED && ipath_lid_is_multicast(dlid)) {
		ipath_count(out->port, IPATH_MULTICAST_SENT);
		if (queue_copy(out, IPATH_QUEUED_FORWARDED) != IPATH_STEPPED)
			ipath_count(out->port, IPATH_DROPPED_PACKETS);
	}
	return step;
}

/* Sends as much of the run as can go now, out of the time slice. @out->sent says how much. */
enum ipath_step ipath_egress(struct ipath_qp *qp, struct ipath_outgoing *out)
{
	enum ipath_step step = route_packet(qp, out);

	/* send_slice() takes the step's first packet off the slice. */
	if (out->sent)
		qp->tx.slice -= out->sent - 1;
	/* A fast-registered region may have become valid again meanwhile. */
	if (unlikely(step == IPATH_UNREADABLE))
		qp->tx.key_fault = ipath_span_check(&out->span, out->frame.payload_bytes) ?:
				   IPATH_FAULT_KEY_INVALID;
	return step;
}

/*
 * Sends an ACK, a CNP or a small response from a receive context, which takes no lock on
 * the way to the wire. Returns false if the packet cannot go at once.
 */
bool ipath_egress_at_once(struct ipath_rx *rx, struct ipath_outgoing *out)
{
	if (ipath_port_has_lid(out->port, be16_to_cpu(lrh_of(out)->dlid)))
		return queue_copy(out, IPATH_QUEUED_ANSWER) == IPATH_STEPPED;

	if (!link_takes(out, false) ||
	    (out->frame.payload_bytes &&
	     (ipath_congestion_on(out->port, sl_of(out)) || !fill_frame(out))) ||
	    !ipath_pio_send_reserved(rx->context, &out->frame))
		return false;
	count_pio(out);
	return true;
}
