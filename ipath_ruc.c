// SPDX-License-Identifier: GPL-2.0
/*
 * What RC and UC share: the checks on a packet of a connection, the placing of
 * WRITEs, and the cutting of SENDs and WRITEs into packets. The receiving half
 * belongs to the QP's owner, the sending half runs under tx.lock.
 */
#include "ipath_transport.h"

/* Returns the counter of what is wrong with @packet on @path, or IPATH_STATS. */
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
	return IPATH_STATS;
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
		if (fault == IPATH_STATS)
			ipath_qp_migrate(qp);
		else
			ipath_qp_event(qp, IB_EVENT_PATH_MIG_ERR);
	} else {
		fault = check_path(ipath_qp_path(qp), packet);
		if (fault == IPATH_STATS && !requested && qp->migration == IB_MIG_REARM)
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
	if (fault != IPATH_STATS) {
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
	u32 mtu = BIT(qp->attr.mtu_shift);

	if (op->kind == IPATH_NOTHING ||
	    qp->rx.kind != (op->flags & OP_FIRST ? IPATH_NOTHING : op->kind))
		return false;
	if (op->kind == IPATH_READ || op->kind == IPATH_ATOMIC)
		return !packet->length;
	if (!(op->flags & OP_LAST))
		return packet->length == mtu;
	return packet->length <= mtu && (packet->length || (op->flags & OP_FIRST));
}

/* For the owner. */
struct ipath_span ipath_remote_span(const struct ipath_qp *qp, const struct ib_sge *sge, u32 offset,
				    int access)
{
	return (struct ipath_span){ qp->ibqp.pd, &qp->owner->region, sge, 1, offset, access };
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
	qp->rx.psn = (packet->psn + 1) & IPATH_PSN_MASK;
	qp->rx.kind = last ? IPATH_NOTHING : op->kind;
	qp->rx.offset = last ? 0 : length;
	qp->rx.msn += last;
	return true;
}

void ipath_append_reth(struct ipath_outgoing *out, const struct ipath_wqe *wqe, u32 offset,
		       u32 length)
{
	struct ib_reth *reth = ipath_append(out, sizeof(*reth));

	put_unaligned_be64(wqe->remote.address + offset, &reth->vaddr);
	reth->rkey = cpu_to_be32(wqe->remote.rkey);
	reth->length = cpu_to_be32(length);
}

/* Sends packet tx.psn of a SEND or a WRITE, and Middles behind a Middle, up to @most in all. */
enum ipath_step ipath_message_send(struct ipath_qp *qp, struct ipath_wqe *wqe, u32 most)
{
	/* By OP_FIRST and OP_LAST. */
	static const u8 operations[][4] = {
		[IB_WR_SEND] = {
			IB_OPCODE_SEND_MIDDLE, IB_OPCODE_SEND_FIRST,
			IB_OPCODE_SEND_LAST, IB_OPCODE_SEND_ONLY
		},
		[IB_WR_SEND_WITH_IMM] = {
			IB_OPCODE_SEND_MIDDLE, IB_OPCODE_SEND_FIRST,
			IB_OPCODE_SEND_LAST_WITH_IMMEDIATE, IB_OPCODE_SEND_ONLY_WITH_IMMEDIATE
		},
		[IB_WR_SEND_WITH_INV] = {
			IB_OPCODE_SEND_MIDDLE, IB_OPCODE_SEND_FIRST,
			IB_OPCODE_SEND_LAST_WITH_INVALIDATE, IB_OPCODE_SEND_ONLY_WITH_INVALIDATE
		},
		[IB_WR_RDMA_WRITE] = {
			IB_OPCODE_RDMA_WRITE_MIDDLE, IB_OPCODE_RDMA_WRITE_FIRST,
			IB_OPCODE_RDMA_WRITE_LAST, IB_OPCODE_RDMA_WRITE_ONLY
		},
		[IB_WR_RDMA_WRITE_WITH_IMM] = {
			IB_OPCODE_RDMA_WRITE_MIDDLE, IB_OPCODE_RDMA_WRITE_FIRST,
			IB_OPCODE_RDMA_WRITE_LAST_WITH_IMMEDIATE,
			IB_OPCODE_RDMA_WRITE_ONLY_WITH_IMMEDIATE
		},
	};
	u32 index = qp->tx.psn - wqe->psn, offset = index << qp->attr.mtu_shift;
	u32 psn = qp->tx.psn & IPATH_PSN_MASK;
	bool last = index + 1 == wqe->packets;
	u8 operation = operations[wqe->opcode][(index ? 0 : OP_FIRST) | (last ? OP_LAST : 0)];
	unsigned int flags = ipath_opcode(operation)->flags;
	struct ipath_outgoing out __uninitialized;
	enum ipath_step step;

	if (qp->transport == IB_OPCODE_RC && (last || !((index + 1) % IPATH_ACK_INTERVAL)))
		psn |= BTH_ACK_REQ;
	ipath_packet_begin(&out, qp, ipath_qp_path(qp), operation, qp->attr.remote_qpn, psn);

	if (flags & OP_RETH)
		ipath_append_reth(&out, wqe, 0, wqe->length);
	if (flags & OP_IMMEDIATE)
		ipath_append_word(&out, wqe->immediate);
	if (flags & OP_INVALIDATE)
		ipath_append_word(&out, cpu_to_be32(wqe->invalidate_key));
	if (last && (wqe->flags & IB_SEND_SOLICITED) && wqe->opcode != IB_WR_RDMA_WRITE)
		out.bth->flags |= BTH_SOLICITED;

	out.request = qp->transport == IB_OPCODE_RC;
	ipath_wqe_payload(qp, wqe, offset, &out);
	ipath_packet_end(&out, last ? wqe->length - offset : BIT(qp->attr.mtu_shift));
	step = ipath_tx(qp, &out);
	if (step != IPATH_STEPPED)
		return step;

	qp->tx.psn++;
	if (index && !last) {
		/* Up to the next packet that is the last, or may ask for an ACK. */
		u32 end = ipath_wqe_run_end(wqe, index + 1, IPATH_ACK_INTERVAL) - 1;

		qp->tx.psn += ipath_tx_again(qp, &out, min(most, end - index) - 1);
	}
	return step;
}
