// SPDX-License-Identifier: GPL-2.0
/*
 * What RC and UC share as they receive: the checks on a packet of a connection, the
 * placing of WRITEs, and the end of a message. The QP's owner calls.
 */
#include "ipath_qp.h"

/* Returns the counter of what is wrong with @packet on @path, or IPATH_ADMITTED. */
static enum ipath_stat check_path(const struct ipath_path *path, const struct ipath_packet *packet)
{
	const struct ipath_port *port = packet->port;
	const struct ib_grh *grh = packet->grh;

	if (port->index != path->port || be16_to_cpu(packet->lrh->slid) != path->dlid ||
	    !grh != !path->class_flow)
		return IPATH_BAD_SOURCE;
	if (grh && (grh->sgid.global.interface_id != path->dgid.global.interface_id ||
		    !ipath_prefix_matches(&grh->sgid, path->dgid.global.subnet_prefix) ||
		    grh->dgid.global.interface_id != READ_ONCE(port->guids[path->sgid_index])))
		return IPATH_BAD_SOURCE;
	if (!ipath_pkeys_match(be16_to_cpu(packet->bth->pkey),
			       READ_ONCE(port->pkeys[path->pkey_index])))
		return IPATH_PKEY_VIOLATIONS;
	return IPATH_ADMITTED;
}

/* The packet may change the migration state, which the send side can change too. */
static enum ipath_stat check_migration(struct ipath_qp *qp, const struct ipath_packet *packet,
				       bool requested)
{
	enum ipath_stat fault;
	unsigned long flags;

	spin_lock_irqsave(&qp->tx.lock, flags);
	if (requested && qp->migration == IB_MIG_ARMED) {
		fault = check_path(&qp->attr.paths[!qp->primary], packet);
		if (fault == IPATH_ADMITTED)
			ipath_qp_migrate(qp);
		else
			ipath_qp_event(qp, IB_EVENT_PATH_MIG_ERR);
	} else {
		fault = check_path(ipath_qp_path(qp), packet);
		if (fault == IPATH_ADMITTED && !requested && qp->migration == IB_MIG_REARM)
			WRITE_ONCE(qp->migration, IB_MIG_ARMED);
	}
	spin_unlock_irqrestore(&qp->tx.lock, flags);
	return fault;
}

/* Whether the packet comes from the QP's peer. */
bool ipath_connected_check(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	bool requested = packet->bth->flags & BTH_MIG_REQ;
	enum ipath_stat fault;

	if (READ_ONCE(qp->migration) == (requested ? IB_MIG_ARMED : IB_MIG_REARM))
		fault = check_migration(qp, packet, requested);
	else
		fault = check_path(ipath_qp_path(qp), packet);
	if (fault != IPATH_ADMITTED) {
		ipath_refuse_packet(qp, packet, fault);
		return false;
	}
	if (ipath_packet_is_marked(packet))
		ipath_congestion_notice(qp, packet);

	if (!qp->rx.established && packet->op->kind < IPATH_READ_RESPONSE) {
		qp->rx.established = true;
		if (READ_ONCE(qp->state) == IB_QPS_RTR)
			ipath_qp_event(qp, IB_EVENT_COMM_EST);
	}
	return true;
}

/* Whether a request can follow the one before it, and has a length that fits its place. */
bool ipath_connected_in_sequence(const struct ipath_qp *qp, const struct ipath_packet *packet)
{
	const struct ipath_opcode *op = packet->op;
	u32 full = packet->count << qp->attr.mtu_shift;

	if (op->kind == IPATH_NOTHING ||
	    qp->rx.kind != (op->flags & OP_FIRST ? IPATH_NOTHING : op->kind))
		return false;
	if (op->kind == IPATH_READ || op->kind == IPATH_ATOMIC)
		return !packet->length;
	if (!(op->flags & OP_LAST))
		return packet->length == full;
	return ipath_packet_count(packet->length, qp->attr.mtu_shift) == packet->count &&
	       (packet->length || (op->flags & OP_FIRST));
}

struct ib_sge ipath_reth_target(const struct ipath_packet *packet)
{
	const struct ib_reth *reth = packet->extra;

	return (struct ib_sge){
		.addr = get_unaligned_be64(&reth->vaddr),
		.length = be32_to_cpu(reth->length),
		.lkey = be32_to_cpu(reth->rkey),
	};
}

enum ipath_fault ipath_write_check(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	unsigned int flags = packet->op->flags;
	struct ipath_span span;
	u32 left;

	if (flags & OP_FIRST)
		qp->rx.target = ipath_reth_target(packet);
	left = qp->rx.target.length - qp->rx.offset;
	if (left > IPATH_MAX_MESSAGE ||
	    (flags & OP_LAST ? packet->length != left : packet->length >= left))
		return IPATH_FAULT_LENGTH;
	if (!(qp->attr.access & IB_ACCESS_REMOTE_WRITE))
		return IPATH_FAULT_QP_RIGHTS;

	/* Placing checks the key too, which is enough if nothing else depends on it. */
	if (!(flags & OP_FIRST) || flags == (OP_ONLY | OP_RETH))
		return IPATH_NO_FAULT;
	span = ipath_remote_span(qp, &qp->rx.target, 0, IB_ACCESS_REMOTE_WRITE);
	return ipath_span_check(&span, left);
}

enum ipath_fault ipath_write_place(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	struct ipath_span span = ipath_remote_span(qp, &qp->rx.target, qp->rx.offset,
						   IB_ACCESS_REMOTE_WRITE);

	return ipath_span_write(&span, packet->payload, packet->length);
}

/* Accounts for a SEND or WRITE packet that is placed. Returns false if the CQ is full. */
bool ipath_message_advance(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	const struct ipath_opcode *op = packet->op;
	u32 length = qp->rx.offset + packet->length;
	bool last = op->flags & OP_LAST;

	if (last && (op->kind == IPATH_SEND || (op->flags & OP_IMMEDIATE))) {
		struct ib_wc wc = { .byte_len = length, .src_qp = qp->attr.remote_qpn };

		if (!ipath_receive_complete(qp, &wc, packet))
			return false;
	}
	qp->rx.psn = (packet->psn + packet->count) & IPATH_PSN_MASK;
	qp->rx.kind = last ? IPATH_NOTHING : op->kind;
	qp->rx.offset = last ? 0 : length;
	qp->rx.msn += last;
	return true;
}
