// SPDX-License-Identifier: GPL-2.0
/*
 * The RC responder: executes requests, in the receive context that owns the QP.
 * A request that is in order takes no lock of the QP's. Only a fatal error, a repeated
 * READ or atomic, and an invalidation that must wait take tx.lock.
 */
#include "ipath_rc.h"
#include "trace/trace.h"

static void queue_nak(struct ipath_qp *qp, u8 syndrome)
{
	qp->rx.nak_sent = true;
	ipath_ack_queue(qp, qp->rx.psn,
			FIELD_PREP(AETH_SYNDROME, syndrome) | (qp->rx.msn & AETH_MSN));
}

/* Has the requester send again from rx.psn. One NAK is enough for all that is on its way. */
static void ask_again(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	ipath_count(packet->port,
		    qp->rx.nak_sent ? IPATH_DROPPED_PACKETS : IPATH_SEQUENCE_NAKS_SENT);
	WRITE_ONCE(qp->rx.sequence_naks, qp->rx.sequence_naks + !qp->rx.nak_sent);
	if (!qp->rx.nak_sent)
		queue_nak(qp, IB_NAK_PSN_ERROR);
}

static void not_ready(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	ipath_count(packet->port, IPATH_RNR_NAKS_SENT);
	WRITE_ONCE(qp->rx.rnr_naks, qp->rx.rnr_naks + 1);
	queue_nak(qp, IB_RNR_NAK | qp->attr.min_rnr_timer);
}

/* A receive WQE that is in use reports the error; without one an event does. */
static void refuse_request(struct ipath_qp *qp, u8 syndrome, enum ib_wc_status status,
			   enum ipath_fault fault)
{
	bool had_failed;

	queue_nak(qp, syndrome);

	scoped_guard(spinlock_irqsave, &qp->tx.lock) {
		ipath_qp_note_error(qp, status);
		qp->tx.responds_in_error = true;
		had_failed = qp->state == IB_QPS_ERR;
		ipath_qp_fail(qp, fault);
	}

	if (qp->rx.has_receive)
		ipath_receive_fail(qp, status, fault);
	else if (syndrome == IB_NAK_INVALID_REQUEST)
		ipath_qp_event(qp, IB_EVENT_QP_REQ_ERR);
	else if (syndrome == IB_NAK_REMOTE_ACCESS_ERROR)
		ipath_qp_event(qp, IB_EVENT_QP_ACCESS_ERR);
	else if (!had_failed)	/* the overflow of its CQ may have raised this already */
		ipath_qp_event(qp, IB_EVENT_QP_FATAL);
}

static void refuse_invalid(struct ipath_qp *qp, enum ipath_fault fault)
{
	refuse_request(qp, IB_NAK_INVALID_REQUEST, IB_WC_REM_INV_REQ_ERR, fault);
}

static void refuse_access(struct ipath_qp *qp, enum ipath_fault fault)
{
	refuse_request(qp, IB_NAK_REMOTE_ACCESS_ERROR, IB_WC_LOC_ACCESS_ERR, fault);
}

static void accept_data(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	if (!ipath_message_advance(qp, packet))
		refuse_request(qp, IB_NAK_REMOTE_OPERATIONAL_ERROR, IB_WC_GENERAL_ERR,
			       IPATH_FAULT_CQ_OVERFLOW);
	else if ((be32_to_cpu(packet->bth->psn) & BTH_ACK_REQ) || qp->rx.congested)
		ipath_ack_queue(qp, qp->rx.psn - 1, ipath_ack_aeth(qp));
}

/* The owner cannot wait for the chip. It asks for the packet again once the region is free. */
static void execute_invalidate(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	u32 key = be32_to_cpu(ipath_packet_last_word(packet));
	enum ipath_fault fault = ipath_key_invalidate(qp->ibqp.pd, &qp->owner->region, key);

	if (fault == IPATH_BUSY) {
		scoped_guard(spinlock_irqsave, &qp->tx.lock)
			WRITE_ONCE(qp->tx.busy_key, key);
		ask_again(qp, packet);
	} else if (fault) {
		refuse_invalid(qp, fault);
	} else {
		accept_data(qp, packet);
	}
}

static void execute_send(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	enum ipath_fault fault;

	if (!ipath_receive_take(qp)) {
		not_ready(qp, packet);
		return;
	}

	fault = ipath_receive_write(qp, qp->rx.offset, packet->payload, packet->length);
	if (fault == IPATH_FAULT_RECEIVE_SHORT) {
		refuse_request(qp, IB_NAK_INVALID_REQUEST, IB_WC_LOC_LEN_ERR, fault);
		return;
	}
	if (fault) {
		refuse_request(qp, IB_NAK_REMOTE_OPERATIONAL_ERROR, IB_WC_LOC_PROT_ERR, fault);
		return;
	}

	if (packet->op->flags & OP_INVALIDATE)
		execute_invalidate(qp, packet);
	else
		accept_data(qp, packet);
}

static void execute_write(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	enum ipath_fault fault = ipath_write_check(qp, packet);

	if (!fault && (packet->op->flags & OP_IMMEDIATE) && !ipath_receive_take(qp)) {
		not_ready(qp, packet);
		return;
	}

	fault = fault ?: ipath_write_place(qp, packet);
	if (fault == IPATH_FAULT_LENGTH || fault == IPATH_FAULT_QP_RIGHTS)
		refuse_invalid(qp, fault);
	else if (fault)
		refuse_access(qp, fault);
	else
		accept_data(qp, packet);
}

/* The entry to fill for a new READ or atomic, or NULL if it has been dealt with. */
static struct ipath_response *new_response(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	/* A Mellanox requester rounds its depth up to a power of two. */
	u32 most = qp->attr.max_dest_rd_atomic, depth = most ? roundup_pow_of_two(most) : 0;

	if (qp->rx.responses - READ_ONCE(qp->tx.responses_sent) >= depth) {
		refuse_invalid(qp, IPATH_FAULT_RD_ATOMIC_DEPTH);
		return NULL;
	}
	/* Pairs with the release in next_response(): the send side has left the entry. */
	if (qp->rx.responses - smp_load_acquire(&qp->tx.response) >= qp->response_slots) {
		ipath_count(packet->port, IPATH_DROPPED_PACKETS);
		return NULL;
	}
	return ipath_response(qp, qp->rx.responses);
}

static void publish_response(struct ipath_qp *qp, struct ipath_response *entry,
			     const struct ipath_response *response)
{
	qp->rx.msn++;
	*entry = *response;
	entry->psn = qp->rx.psn;
	entry->packets = ipath_packet_count(response->source.length, qp->attr.mtu_shift);
	entry->aeth = ipath_ack_aeth(qp);
	entry->end = response->source.length;
	entry->ack_first = ipath_ack_cancel(qp);
	qp->rx.psn = (qp->rx.psn + entry->packets) & IPATH_PSN_MASK;
	ipath_response_publish(qp, entry);
}

static void execute_read(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	struct ipath_response response = { .source = ipath_reth_target(packet) };
	struct ipath_span span = ipath_remote_span(qp, &response.source, 0, IB_ACCESS_REMOTE_READ);
	struct ipath_response *entry = new_response(qp, packet);
	enum ipath_fault fault;

	if (!entry)
		return;
	if (response.source.length > IPATH_MAX_MESSAGE) {
		refuse_invalid(qp, IPATH_FAULT_LENGTH);
		return;
	}
	if (!(qp->attr.access & IB_ACCESS_REMOTE_READ)) {
		refuse_invalid(qp, IPATH_FAULT_QP_RIGHTS);
		return;
	}

	fault = ipath_span_check(&span, response.source.length);
	if (fault)
		refuse_access(qp, fault);
	else
		publish_response(qp, entry, &response);
}

static void execute_atomic(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	const struct ib_atomic_eth *eth = packet->extra;
	const struct ib_sge target = {
		.addr = get_unaligned_be64(&eth->vaddr),
		.length = sizeof(u64),
		.lkey = be32_to_cpu(eth->rkey),
	};
	struct ipath_span span = ipath_remote_span(qp, &target, 0, IB_ACCESS_REMOTE_ATOMIC);
	struct ipath_response *entry = new_response(qp, packet);
	struct ipath_response response = { .atomic = true };
	enum ipath_fault fault;

	if (!entry)
		return;
	if (!IS_ALIGNED(target.addr, sizeof(u64))) {
		refuse_invalid(qp, IPATH_FAULT_MISALIGNED);
		return;
	}
	if (!(qp->attr.access & IB_ACCESS_REMOTE_ATOMIC)) {
		refuse_invalid(qp, IPATH_FAULT_QP_RIGHTS);
		return;
	}

	fault = ipath_span_atomic(&span, packet->bth->opcode == IB_OPCODE_RC_FETCH_ADD,
				  get_unaligned_be64(&eth->swap_data),
				  get_unaligned_be64(&eth->compare_data), &response.result);
	if (fault)
		refuse_access(qp, fault);
	else
		publish_response(qp, entry, &response);
}

/* A READ may be repeated from any of its packets, and for fewer bytes than were left. */
static void repeat_response(struct ipath_qp *qp, const struct ipath_packet *packet, u32 counter)
{
	const struct ipath_response *entry = ipath_response(qp, counter);
	u32 first = ipath_psn_distance(packet->psn, entry->psn);
	u32 offset = first << qp->attr.mtu_shift;
	struct ib_sge source;

	if (packet->op->kind != (entry->atomic ? IPATH_ATOMIC : IPATH_READ))
		return;
	if (entry->atomic) {
		ipath_response_repeat(qp, counter, 0, 0);
		return;
	}

	source = ipath_reth_target(packet);
	if ((qp->attr.access & IB_ACCESS_REMOTE_READ) &&
	    source.length <= entry->source.length - offset &&
	    (!source.length ||
	     (source.addr == entry->source.addr + offset && source.lkey == entry->source.lkey)))
		ipath_response_repeat(qp, counter, first, offset + source.length);
}

static void repeat_duplicate(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	const struct ipath_response *entry;
	u32 psn = qp->rx.psn - 1, counter = qp->rx.responses - 1, i;

	ipath_count(packet->port, IPATH_DUPLICATE_REQUESTS);
	WRITE_ONCE(qp->rx.duplicates, qp->rx.duplicates + 1);

	if (packet->op->kind == IPATH_SEND || packet->op->kind == IPATH_WRITE) {
		/* An ACK beyond a READ would tell the requester that its response is lost. */
		entry = ipath_response(qp, counter);
		if (entry->packets && ipath_psn_distance(entry->psn, packet->psn) <
				      ipath_psn_distance(qp->rx.psn, packet->psn))
			psn = packet->psn;
		ipath_ack_queue(qp, psn, ipath_ack_aeth(qp));
		return;
	}

	for (i = 0; i < qp->response_slots / 2 && packet->op->kind != IPATH_NOTHING; i++) {
		entry = ipath_response(qp, counter - i);
		if (ipath_psn_distance(packet->psn, entry->psn) < entry->packets) {
			repeat_response(qp, packet, counter - i);
			return;
		}
	}
}

void ipath_responder_receive(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	s32 order = ipath_psn_compare(packet->psn, qp->rx.psn);

	if (order)
		trace_ipath_wrong_psn(qp, packet->psn);
	if (order < 0) {
		repeat_duplicate(qp, packet);
		return;
	}
	if (order > 0 || ipath_packet_lacks_payload(packet)) {
		ask_again(qp, packet);
		return;
	}

	qp->rx.nak_sent = false;
	if (!ipath_connected_in_sequence(qp, packet))
		refuse_invalid(qp, IPATH_FAULT_OPCODE);
	else if (packet->op->kind == IPATH_SEND)
		execute_send(qp, packet);
	else if (packet->op->kind == IPATH_WRITE)
		execute_write(qp, packet);
	else if (packet->op->kind == IPATH_READ)
		execute_read(qp, packet);
	else
		execute_atomic(qp, packet);
}
