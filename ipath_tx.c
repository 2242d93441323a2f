// SPDX-License-Identifier: GPL-2.0
/*
 * Chooses the way out for a packet that has been built: loopback, PIO or SDMA.
 * Called by the send side under tx.lock, and by a receive context for its ACKs.
 *
 * A send buffer launches at once and a descriptor later, so a QP that has a
 * packet in an SDMA ring keeps to that ring. A small packet with no others behind
 * it needs no turn, as long as one of the few buffers for such is free.
 */
#include "ipath_transport.h"
#include "trace/trace.h"

/* How soon to look again for the VL15 buffer, or for memory. */
#define RETRY_US	50

static int copy_payload(const void *source, void *to, u32 length)
{
	const struct ipath_outgoing *out = source;

	if (!out->data)
		return ipath_span_read(&out->span, to, length);
	memcpy(to, out->data, length);
	return 0;
}

static const struct ipath_lrh *lrh_of(const struct ipath_outgoing *out)
{
	return (const void *)out->frame.bytes;
}

static unsigned int sl_of(const struct ipath_outgoing *out)
{
	return FIELD_GET(LRH_SL, be16_to_cpu(lrh_of(out)->control));
}

/* A service level that maps to no working lane is one that the manager has closed. */
static bool link_takes(const struct ipath_outgoing *out, bool management)
{
	u8 state = READ_ONCE(out->port->state);

	if (management)
		return state >= IB_PORT_INIT;
	return state == IB_PORT_ACTIVE && out->frame.vl < READ_ONCE(out->port->data_vls);
}

static enum ipath_step retry_soon(struct ipath_qp *qp)
{
	ipath_send_alarm(qp, ktime_add_us(ktime_get(), RETRY_US));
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
	if (copy_payload(out, queued->bytes + frame->header_bytes, frame->payload_bytes)) {
		kfree(queued);
		return IPATH_UNREADABLE;
	}
	queued->port = out->port;
	ipath_count(out->port, IPATH_LOOPBACK_PACKETS);
	ipath_rx_enqueue(rx, queued, NULL);
	return IPATH_STEPPED;
}

static enum ipath_step loop_back(struct ipath_qp *qp, struct ipath_outgoing *out)
{
	enum ipath_step step = is_lone(out) ? queue_copy(out, IPATH_QUEUED_LONE) : IPATH_BLOCKED;

	if (step != IPATH_BLOCKED || !ipath_turn_take(&qp->tx.way_out, &receiver_of(out)->turns))
		return step;

	qp->tx.way_out.left--;
	step = queue_copy(out, IPATH_QUEUED_IN_TURN);
	return step == IPATH_BLOCKED ? retry_soon(qp) : step;
}

static void count_pio(struct ipath_outgoing *out)
{
	ipath_count(out->port, IPATH_PIO_PACKETS);
	ipath_count_many(out->port, IPATH_PIO_BYTES, ipath_frame_bytes(&out->frame));
}

static enum ipath_step by_pio(struct ipath_outgoing *out)
{
	struct ipath_frame *frame = &out->frame;
	u8 *payload = frame->bytes + frame->header_bytes;
	u16 ticket;

	if (copy_payload(out, payload, frame->payload_bytes))
		return IPATH_UNREADABLE;
	memset(payload + frame->payload_bytes, 0, -frame->payload_bytes & 3);

	ticket = ipath_pio_send(out->port->dev->chip, frame);
	if (!ticket)
		return IPATH_BLOCKED;
	if (out->wqe)
		out->wqe->pio_ticket = ticket;
	count_pio(out);
	return IPATH_STEPPED;
}

/*
 * The response to a request reaps the ring, and saves the engine's interrupt.
 * Where none comes, as for a QP that is being reset, the watchdog does.
 */
static enum ipath_notice notice_for(const struct ipath_outgoing *out)
{
	if (!out->request)
		return IPATH_NOTICE_INTERRUPT;
	return out->bth->psn & cpu_to_be32(BTH_ACK_REQ) ? IPATH_NOTICE_REPORT : IPATH_NOTICE_NONE;
}

static const void *sender_of(const struct ipath_qp *qp, const struct ipath_outgoing *out)
{
	if (out->wqe)
		return ipath_requests_of(qp);
	return out->response ? ipath_responses_of(qp) : NULL;
}

/* A later ACK may overtake an earlier one, so nobody keeps the ticket of an ACK. */
static void note_queued(struct ipath_qp *qp, struct ipath_outgoing *out, u32 packets)
{
	qp->tx.way_out.left -= packets;
	qp->tx.unlaunched |= BIT(out->port->index);
	if (out->wqe)
		out->wqe->ticket = qp->tx.ticket;
	else if (out->response)
		WRITE_ONCE(qp->tx.response_ticket, qp->tx.ticket);
	ipath_count_many(out->port, IPATH_SDMA_SENT, packets);
	ipath_count_many(out->port, IPATH_SDMA_BYTES, packets * ipath_frame_bytes(&out->frame));
}

static enum ipath_step by_sdma(struct ipath_qp *qp, struct ipath_outgoing *out)
{
	struct kvec fragments[IPATH_MAX_FRAGMENTS] __uninitialized;
	struct ipath_gather gather = {
		.packets = 1,
		.copy = copy_payload,
		.source = out,
		.notice = notice_for(out),
		.sender = sender_of(qp, out),
	};

	if (!ipath_turn_take(&qp->tx.way_out, &out->port->sdma_turns))
		return IPATH_BLOCKED;

	/* Copying a few bytes is cheaper than mapping them. */
	if (!out->data && out->frame.payload_bytes > IPATH_MAX_PIO_PAYLOAD)
		ipath_span_gather(&out->span, out->frame.payload_bytes, &gather, fragments,
				  ARRAY_SIZE(fragments));

	switch (ipath_sdma_queue(qp->dev->chip, &out->frame, &gather, &qp->tx.ticket)) {
	case 1:
		break;
	case -EBUSY:
		ipath_turn_wait(&qp->tx.way_out);
		return IPATH_BLOCKED;
	case -EACCES:
		return IPATH_UNREADABLE;
	default:
		ipath_count(out->port, IPATH_DROPPED_PACKETS);
		qp->tx.way_out.left--;
		return IPATH_STEPPED;
	}

	out->in_place = gather.fragments;
	note_queued(qp, out, 1);
	return IPATH_STEPPED;
}

static enum ipath_step by_either(struct ipath_qp *qp, struct ipath_outgoing *out)
{
	if (is_lone(out) && ipath_sdma_done(qp->dev->chip, qp->tx.ticket)) {
		enum ipath_step step = by_pio(out);

		if (step != IPATH_BLOCKED)
			return step;
	}
	return by_sdma(qp, out);
}

static enum ipath_step to_wire(struct ipath_qp *qp, struct ipath_outgoing *out)
{
	struct ipath_chip *chip = qp->dev->chip;
	unsigned int sl = sl_of(out);
	enum ipath_step step;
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

	step = by_either(qp, out);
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

	if (!link_takes(out, management)) {
		ipath_count(out->port, IPATH_DROPPED_PACKETS);
		return IPATH_STEPPED;
	}

	step = to_wire(qp, out);

	/* A switch does not send a multicast back to where it came from. */
	if (step == IPATH_STEPPED && ipath_lid_is_multicast(dlid)) {
		ipath_count(out->port, IPATH_MULTICAST_SENT);
		if (queue_copy(out, IPATH_QUEUED_FORWARDED) != IPATH_STEPPED)
			ipath_count(out->port, IPATH_DROPPED_PACKETS);
	}
	return step;
}

enum ipath_step ipath_tx(struct ipath_qp *qp, struct ipath_outgoing *out)
{
	enum ipath_step step = route_packet(qp, out);

	if (step == IPATH_STEPPED)
		trace_ipath_packet_out(out->port, lrh_of(out), out->bth);
	/* A fast-registered region may have become valid again meanwhile. */
	if (unlikely(step == IPATH_UNREADABLE))
		qp->tx.unreadable = ipath_span_check(&out->span, out->frame.payload_bytes) ?:
				   IPATH_FAULT_KEY_INVALID;
	return step;
}

/* Queues Middles behind @out with one walk of the keys, and returns how many. */
static u32 repeat_in_place(struct ipath_qp *qp, struct ipath_outgoing *out, u32 most)
{
	u32 i, psn = be32_to_cpu(out->bth->psn), bytes = out->frame.payload_bytes;
	struct kvec fragments[IPATH_TIME_SLICE + IPATH_MAX_FRAGMENTS] __uninitialized;
	__be32 psns[IPATH_TIME_SLICE] __uninitialized;
	struct ipath_span span = out->span;
	struct ipath_gather gather = {
		.packets = min_t(u32, most, qp->tx.way_out.left),
		.last_words = psns,
		.notice = out->request ? IPATH_NOTICE_NONE : IPATH_NOTICE_INTERRUPT,
		.sender = sender_of(qp, out),
	};
	int sent;

	BUILD_BUG_ON(IPATH_TIME_SLICE > IPATH_SDMA_BURST);
	span.offset += bytes;
	if (!gather.packets || !ipath_span_gather(&span, gather.packets * bytes, &gather, fragments,
						  ARRAY_SIZE(fragments)))
		return 0;

	for (i = 0; i < gather.packets; i++)
		psns[i] = cpu_to_be32(++psn & IPATH_PSN_MASK);
	sent = ipath_sdma_queue(qp->dev->chip, &out->frame, &gather, &qp->tx.ticket);
	if (sent <= 0)
		return 0;
	for (i = 0; trace_ipath_packet_out_enabled() && i < sent; i++) {
		out->bth->psn = psns[i];
		trace_ipath_packet_out(out->port, lrh_of(out), out->bth);
	}
	out->bth->psn = psns[sent - 1];
	out->span.offset += sent * bytes;
	note_queued(qp, out, sent);
	return sent;
}

/*
 * @out is a Middle that has gone. Sends up to @most more with the same headers,
 * out of the time slice, and returns how many. Whatever stops them will stop
 * the next step of the loop too, which deals with it.
 */
u32 ipath_tx_again(struct ipath_qp *qp, struct ipath_outgoing *out, u32 most)
{
	u32 sent = 0;

	/* Congestion control has to see each packet. */
	if (most && out->in_place && !ipath_congestion_on(out->port, sl_of(out)))
		sent = repeat_in_place(qp, out, most);

	for (; sent < most && !out->data; sent++) {
		out->bth->psn = cpu_to_be32((be32_to_cpu(out->bth->psn) + 1) & IPATH_PSN_MASK);
		out->span.offset += out->frame.payload_bytes;
		if (ipath_tx(qp, out) != IPATH_STEPPED)
			break;
	}
	qp->tx.turn -= sent;
	return sent;
}

/* Takes no lock on the way to the wire. Returns false if the ACK must wait. */
bool ipath_tx_ack(struct ipath_rx *rx, struct ipath_outgoing *out)
{
	if (ipath_port_has_lid(out->port, be16_to_cpu(lrh_of(out)->dlid)))
		return queue_copy(out, IPATH_QUEUED_ACK) == IPATH_STEPPED;

	if (!link_takes(out, false) || !ipath_pio_send_reserved(rx->context, &out->frame))
		return false;
	count_pio(out);
	return true;
}
