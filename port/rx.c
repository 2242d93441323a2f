// SPDX-License-Identifier: GPL-2.0
/*
 * A receive batch: takes packets from the chip and from the software queue, finds
 * their QPs, and sends the ACKs. The context's owner calls.
 */
#include <rdma/ib_sa.h>

#include "port/port.h"
#include "trace/trace.h"

#define LONGEST_RUN	16U

/* The latest packet of a batch. If a QP has admitted it, it and that QP last for the batch. */
struct last_packet {
	struct ipath_packet packet;
	struct ipath_qp *admitted_by;
	struct ipath_piece pieces[LONGEST_RUN];
};

void ipath_rx_drop(const struct ipath_packet *packet, enum ipath_stat counter)
{
	trace_ipath_packet_drop(packet->port, packet->lrh, packet->bth, counter);
	ipath_count_many(packet->port, counter, packet->count);
}

/* Drops a packet that @qp has refused, and tells the manager if a key was the reason. */
void ipath_refuse_packet(const struct ipath_qp *qp, const struct ipath_packet *packet,
			 enum ipath_stat fault)
{
	ipath_rx_drop(packet, fault);
	if (fault == IPATH_PKEY_VIOLATIONS || fault == IPATH_QKEY_VIOLATIONS)
		ipath_trap_violation(qp, packet, fault);
}

/* Returns false if the QP has left @owner meanwhile. A loan goes with its packet. */
static bool forward_to_owner(struct ipath_rx *rx, struct ipath_rx *owner, const struct ipath_qp *qp,
			     const struct ipath_packet *packet)
{
	/* A run of Middles is gathered only at its owner, so it never comes here. */
	bool lent = packet->payload != &packet->stored;
	u32 length = lent ? 0 : packet->length;
	struct ipath_queued *queued = NULL;

	if (!ipath_packet_lacks_payload(packet))
		queued = ipath_queued_alloc(owner, IPATH_QUEUED_FORWARDED, packet->lrh,
					    packet->header_bytes, length);
	if (!queued) {
		ipath_rx_drop(packet, IPATH_DROPPED_PACKETS);
		return true;
	}
	if (length)
		memcpy(queued->bytes + packet->header_bytes, packet->stored.memory, length);
	if (lent) {
		queued->count = packet->count;
		queued->loan = rx->copy->loan;
		queued->lent = rx->copy->lent;
	}
	queued->port = packet->port;
	queued->member = qp->ibqp.qp_num;
	if (!ipath_rx_enqueue(owner, queued, qp)) {
		kfree(queued);
		return false;
	}
	if (lent)
		rx->copy->loan = NULL;
	ipath_count_many(packet->port, IPATH_FORWARDED_PACKETS, packet->count);
	return true;
}

static bool takes_packets(const struct ipath_qp *qp)
{
	enum ib_qp_state state = READ_ONCE(qp->state);

	return state >= IB_QPS_RTR && state != IB_QPS_ERR;
}

static void receive_admitted(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	if (qp->transport == IB_OPCODE_RC)
		ipath_rc_receive(qp, packet);
	else
		ipath_uc_receive(qp, packet);
}

/*
 * Gives a packet to @qp if this context owns it, and otherwise to the one that
 * does. Returns true if a connection has admitted it here.
 */
bool ipath_rx_deliver(struct ipath_rx *rx, struct ipath_qp *qp, const struct ipath_packet *packet)
{
	struct ipath_rx *owner;

	/* Pairs with the release in ipath_qp_choose_owner(). */
	while ((owner = smp_load_acquire(&qp->owner)) != rx)
		if (forward_to_owner(rx, owner, qp, packet))
			return false;

	if (!takes_packets(qp)) {
		ipath_rx_drop(packet, IPATH_DROPPED_PACKETS);
	} else if (packet->bth->opcode == IB_OPCODE_CNP) {
		ipath_cnp_receive(qp, packet);
	} else if ((packet->bth->opcode & OPCODE_TRANSPORT) != qp->transport) {
		ipath_rx_drop(packet, IPATH_BAD_PACKETS);
	} else if (qp->transport == IB_OPCODE_UD) {
		ipath_ud_receive(qp, packet);
	} else if (ipath_connected_check(qp, packet)) {
		receive_admitted(qp, packet);
		return true;
	}
	return false;
}

static bool grh_is_ours(const struct ipath_packet *packet, bool multicast)
{
	const struct ib_grh *grh = packet->grh;
	const union ib_gid *gid = &grh->dgid;
	struct ipath_port *port = packet->port;
	unsigned int i;

	if (grh->next_hdr != IB_GRH_NEXT_HDR ||
	    FIELD_GET(GRH_VERSION, be32_to_cpu(grh->version_tclass_flow)) != IB_GRH_VERSION)
		return false;
	if (multicast)
		return true;

	if (!ipath_prefix_matches(gid, READ_ONCE(port->gid_prefix)))
		return false;
	for (i = 0; i < IPATH_GUIDS; i++)
		if (gid->global.interface_id == READ_ONCE(port->guids[i]))
			return gid->global.interface_id;
	return gid->global.interface_id == cpu_to_be64(IB_SA_WELL_KNOWN_GUID);
}

/* The checks that need no QP. Returns the counter of the fault, or IPATH_ADMITTED. */
static enum ipath_stat check_headers(const struct ipath_packet *packet, u32 qpn)
{
	u16 control = be16_to_cpu(packet->lrh->control), dlid = be16_to_cpu(packet->lrh->dlid);
	bool multicast = qpn == IB_MULTICAST_QPN;

	if (FIELD_GET(LRH_VERSION, control) || FIELD_GET(BTH_VERSION, packet->bth->flags))
		return IPATH_BAD_VERSION;
	if ((FIELD_GET(LRH_VL, control) == IPATH_VL_MANAGEMENT) != !qpn ||
	    (qpn && packet->lrh->slid == IB_LID_PERMISSIVE))
		return IPATH_BAD_PACKETS;

	if (multicast) {
		if (!packet->grh || !ipath_lid_is_multicast(dlid))
			return IPATH_BAD_PACKETS;
	} else if (!ipath_port_has_lid(packet->port, dlid) &&
		   (qpn || dlid != IPATH_PERMISSIVE_LID)) {
		return IPATH_BAD_PACKETS;
	}

	if (packet->grh && !grh_is_ours(packet, multicast))
		return IPATH_BAD_SOURCE;
	return IPATH_ADMITTED;
}

/* Returns the connected QP that has admitted the packet, if any. */
static struct ipath_qp *receive_packet(struct ipath_rx *rx, const struct ipath_packet *packet,
				       const struct ipath_queued *queued)
{
	u32 qpn = be32_to_cpu(packet->bth->qpn) & IPATH_QPN_MASK;
	enum ipath_stat fault = check_headers(packet, qpn);
	struct ipath_port *port = packet->port;

	trace_ipath_packet_in(port, packet->lrh, packet->bth);
	if (fault != IPATH_ADMITTED) {
		ipath_rx_drop(packet, fault);
		return NULL;
	}

	if (qpn == IB_MULTICAST_QPN) {
		if (!queued)
			ipath_count(port, IPATH_MULTICAST_RECEIVED);
		if (!queued || !queued->member) {
			ipath_mcast_receive(rx, packet);
			return NULL;
		}
		qpn = queued->member;
	}

	/* Each port has its own QP0 and QP1. */
	if (!rx->qp || rx->qp->ibqp.qp_num != qpn || qpn <= 1)
		rx->qp = ipath_qp_find(port, qpn);
	if (!rx->qp) {
		ipath_rx_drop(packet, IPATH_DROPPED_PACKETS);
		return NULL;
	}
	if (queued && queued->member && rx->port != port)
		rx->migrated = rx->qp;
	return ipath_rx_deliver(rx, rx->qp, packet) ? rx->qp : NULL;
}

/* Frees the copy. */
static void receive_copy(struct ipath_rx *rx, struct last_packet *last, struct ipath_queued *copy)
{
	const struct ipath_arrival arrival = {
		.header = copy->bytes, .header_room = copy->length, .length = copy->length,
	};
	struct ipath_packet *packet = &last->packet;

	/* This packet may move the QP to another path. */
	last->admitted_by = NULL;
	rx->copy = copy;
	rx->work += copy->count - 1;
	if (ipath_packet_parse(packet, copy->port, &arrival)) {
		if (copy->loan) {
			packet->payload = copy->loan->pieces;
			packet->length = copy->loan->bytes;
			packet->count = copy->count;
		}
		receive_packet(rx, packet, copy);
	} else {
		ipath_count(copy->port, IPATH_BAD_PACKETS);
	}
	ipath_queued_free(copy);
}

/* The chip may not know SEND with invalidate, and so split it anywhere. */
static void receive_joined(struct ipath_rx *rx, struct last_packet *last,
			   const struct ipath_arrival *arrival)
{
	u32 split = min(arrival->length, arrival->header_room), rest = arrival->length - split;
	struct ipath_queued *copy = NULL;

	last->admitted_by = NULL;
	/* This kind has no limit, and the copy joins no queue. */
	if (arrival->payload && arrival->length && rest <= IPATH_MAX_MTU)
		copy = ipath_queued_alloc(rx, IPATH_QUEUED_IN_TURN, arrival->header, split, rest);
	if (!copy) {
		ipath_count(rx->port, IPATH_BAD_PACKETS);
		return;
	}
	memcpy(copy->bytes + split, arrival->payload, rest);
	copy->port = rx->port;
	receive_copy(rx, last, copy);
}

/* Whether @packet is a Middle that its QP will take. For a response that is a guess. */
static bool begins_run(const struct ipath_qp *qp, const struct ipath_packet *packet)
{
	if (!ipath_packet_is_middle(packet))
		return false;
	if (packet->op->kind == IPATH_READ_RESPONSE)
		/* The completer checks the PSN again, under tx.lock. */
		return packet->psn == (data_race(qp->tx.unacked_psn) & IPATH_PSN_MASK);
	return packet->psn == qp->rx.psn && packet->length;
}

/*
 * Makes @packet stand for the Middles that have arrived behind it too, @most in all, and up to
 * one that asks for an ACK. It keeps the first one's PSN, and gets the last one's BTH.
 * Returns whether @arrival holds a further packet, which is no part of the run.
 */
static bool gather_run(struct ipath_rx *rx, struct ipath_packet *packet, struct ipath_piece *pieces,
		       struct ipath_arrival *arrival, unsigned int most)
{
	u32 psn = packet->psn, length = packet->length;

	packet->payload = pieces;
	*pieces = (struct ipath_piece){ packet->stored.memory, length };
	while (packet->count < most && !(be32_to_cpu(packet->bth->psn) & BTH_ACK_REQ) &&
	       ipath_context_next(rx->context, arrival)) {
		if (!ipath_packet_repeats(packet, arrival) ||
		    ipath_psn_distance(be32_to_cpu(ipath_arrival_bth(arrival)->psn), psn) !=
		    packet->count)
			return true;
		packet->bth = ipath_arrival_bth(arrival);
		trace_ipath_packet_in(packet->port, packet->lrh, packet->bth);
		pieces[packet->count].memory = arrival->payload;
		pieces[packet->count++].bytes = length;
		packet->length += length;
	}
	return false;
}

/* Headers that repeat those just admitted share their verdict. Returns how many were taken. */
static unsigned int receive_from_chip(struct ipath_rx *rx, struct last_packet *last,
				      unsigned int most)
{
	struct ipath_packet *packet = &last->packet;
	struct ipath_qp *qp = last->admitted_by;
	struct ipath_arrival arrival;
	unsigned int count = 0;

	if (!ipath_context_next(rx->context, &arrival))
		return 0;
	if (qp && takes_packets(qp) && !ipath_packet_is_marked(packet) &&
	    ipath_packet_repeats(packet, &arrival)) {
		u32 length = packet->length;
		bool another;

		ipath_packet_follow(packet, &arrival);
		trace_ipath_packet_in(packet->port, packet->lrh, packet->bth);
		another = begins_run(qp, packet) &&
			  gather_run(rx, packet, last->pieces, &arrival, min(most, LONGEST_RUN));
		receive_admitted(qp, packet);
		count = packet->count;
		packet->count = 1;
		packet->length = length;
		packet->payload = &packet->stored;
		if (!another)
			return count;
	}

	if (ipath_packet_parse(packet, rx->port, &arrival))
		last->admitted_by = receive_packet(rx, packet, NULL);
	else
		receive_joined(rx, last, &arrival);
	return count + 1;
}

/*
 * Returns whether a budget ran out. Three sources take turns. Forwarded packets have a
 * budget of their own, since one multicast can use up all of it.
 */
bool ipath_rx_serve(struct ipath_rx *rx, unsigned int budget)
{
	struct last_packet last __uninitialized;
	unsigned int done;

	last.admitted_by = NULL;
	rx->qp = NULL;
	rx->answered = NULL;
	rx->work = 0;
	do {
		done = receive_from_chip(rx, &last, budget - rx->work);
		if (READ_ONCE(rx->has_packets[false])) {
			receive_copy(rx, &last, ipath_rx_dequeue(rx, false));
			done++;
		}
		if (READ_ONCE(rx->has_flushes)) {
			ipath_rx_flush_one(rx);
			done++;
		}
		rx->work += done;
	} while (done && rx->work < budget);

	for (rx->work = 0; rx->work < budget && READ_ONCE(rx->has_packets[true]); rx->work++)
		receive_copy(rx, &last, ipath_rx_dequeue(rx, true));

	ipath_acks_send(rx);
	return done || rx->work >= budget;
}
