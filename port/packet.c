// SPDX-License-Identifier: GPL-2.0
/*
 * The layout of a packet: what each opcode carries, how an arrival is taken
 * apart, and how the common headers are built. Callable from any context.
 */
#include "port/port.h"

#define WORD		sizeof(__be32)
#define RETH		sizeof(struct ib_reth)
#define ATOMIC_ETH	sizeof(struct ib_atomic_eth)

static const struct ipath_opcode opcodes[OPCODE_OPERATION + 1] = {
	[IB_OPCODE_SEND_FIRST] = { IPATH_SEND, OP_FIRST },
	[IB_OPCODE_SEND_MIDDLE] = { IPATH_SEND },
	[IB_OPCODE_SEND_LAST] = { IPATH_SEND, OP_LAST },
	[IB_OPCODE_SEND_LAST_WITH_IMMEDIATE] = { IPATH_SEND, OP_LAST | OP_IMMEDIATE, WORD },
	[IB_OPCODE_SEND_ONLY] = { IPATH_SEND, OP_ONLY },
	[IB_OPCODE_SEND_ONLY_WITH_IMMEDIATE] = { IPATH_SEND, OP_ONLY | OP_IMMEDIATE, WORD },
	[IB_OPCODE_RDMA_WRITE_FIRST] = { IPATH_WRITE, OP_FIRST | OP_RETH, RETH },
	[IB_OPCODE_RDMA_WRITE_MIDDLE] = { IPATH_WRITE },
	[IB_OPCODE_RDMA_WRITE_LAST] = { IPATH_WRITE, OP_LAST },
	[IB_OPCODE_RDMA_WRITE_LAST_WITH_IMMEDIATE] = { IPATH_WRITE, OP_LAST | OP_IMMEDIATE, WORD },
	[IB_OPCODE_RDMA_WRITE_ONLY] = { IPATH_WRITE, OP_ONLY | OP_RETH, RETH },
	[IB_OPCODE_RDMA_WRITE_ONLY_WITH_IMMEDIATE] = {
		IPATH_WRITE, OP_ONLY | OP_RETH | OP_IMMEDIATE, RETH + WORD
	},
	[IB_OPCODE_RDMA_READ_REQUEST] = { IPATH_READ, OP_ONLY | OP_RETH, RETH },
	[IB_OPCODE_RDMA_READ_RESPONSE_FIRST] = { IPATH_READ_RESPONSE, OP_FIRST | OP_AETH, WORD },
	[IB_OPCODE_RDMA_READ_RESPONSE_MIDDLE] = { IPATH_READ_RESPONSE },
	[IB_OPCODE_RDMA_READ_RESPONSE_LAST] = { IPATH_READ_RESPONSE, OP_LAST | OP_AETH, WORD },
	[IB_OPCODE_RDMA_READ_RESPONSE_ONLY] = { IPATH_READ_RESPONSE, OP_ONLY | OP_AETH, WORD },
	[IB_OPCODE_ACKNOWLEDGE] = { IPATH_ACK, OP_ONLY | OP_AETH, WORD },
	[IB_OPCODE_ATOMIC_ACKNOWLEDGE] = { IPATH_ATOMIC_RESPONSE, OP_ONLY | OP_AETH, 3 * WORD },
	[IB_OPCODE_COMPARE_SWAP] = { IPATH_ATOMIC, OP_ONLY, ATOMIC_ETH },
	[IB_OPCODE_FETCH_ADD] = { IPATH_ATOMIC, OP_ONLY, ATOMIC_ETH },
	[IB_OPCODE_SEND_LAST_WITH_INVALIDATE] = { IPATH_SEND, OP_LAST | OP_INVALIDATE, WORD },
	[IB_OPCODE_SEND_ONLY_WITH_INVALIDATE] = { IPATH_SEND, OP_ONLY | OP_INVALIDATE, WORD },
};

static const struct ipath_opcode *ipath_opcode(u8 opcode)
{
	static const struct ipath_opcode reserved;
	u8 operation = opcode & OPCODE_OPERATION;
	bool known;

	switch (opcode & OPCODE_TRANSPORT) {
	case IB_OPCODE_RC:
		known = true;
		break;
	case IB_OPCODE_UC:
		known = operation < IB_OPCODE_RDMA_READ_REQUEST;
		break;
	case IB_OPCODE_UD:
		known = operation == IB_OPCODE_SEND_ONLY ||
			operation == IB_OPCODE_SEND_ONLY_WITH_IMMEDIATE;
		break;
	default:
		known = false;
	}
	return known ? &opcodes[operation] : &reserved;
}

/*
 * Reads no byte beyond those that arrived. Returns false for a malformed packet, and
 * for one that the chip may have split elsewhere than after its headers.
 */
bool ipath_packet_parse(struct ipath_packet *packet, struct ipath_port *port,
			const struct ipath_arrival *arrival)
{
	const struct ipath_lrh *lrh = (const void *)arrival->header;
	u32 room = min(arrival->header_room, arrival->length);
	u32 bytes = sizeof(*lrh), pad, next;

	if (room < bytes || !ipath_has_its_length(lrh, arrival))
		return false;

	packet->grh = NULL;
	next = FIELD_GET(LRH_LNH, be16_to_cpu(lrh->control));
	if (next == LRH_NEXT_GRH) {
		packet->grh = (const void *)(arrival->header + bytes);
		bytes += sizeof(struct ib_grh);
	} else if (next != LRH_NEXT_BTH) {
		return false;
	}

	packet->bth = (const void *)(arrival->header + bytes);
	bytes += sizeof(struct ipath_bth);
	if (room < bytes)
		return false;

	packet->extra = arrival->header + bytes;
	packet->op = ipath_opcode(packet->bth->opcode);
	bytes += packet->op->extra_bytes;
	if ((packet->bth->opcode & OPCODE_TRANSPORT) == IB_OPCODE_UD)
		bytes += sizeof(struct ipath_deth);
	pad = FIELD_GET(BTH_PAD, packet->bth->flags);
	if (room < bytes || arrival->length - bytes < pad ||
	    arrival->length - bytes > IPATH_MAX_MTU)
		return false;

	packet->port = port;
	packet->lrh = lrh;
	packet->header_bytes = bytes;
	packet->psn = be32_to_cpu(packet->bth->psn) & IPATH_PSN_MASK;
	packet->count = 1;
	packet->payload = &packet->stored;
	packet->stored.memory = arrival->payload;
	packet->stored.bytes = IPATH_MAX_MTU;	/* enough for any length */
	if (!arrival->payload && room == arrival->length && !arrival->overflowed)
		packet->stored.memory = arrival->header + bytes;
	else if ((packet->op->flags & OP_INVALIDATE) && arrival->payload &&
		 arrival->header_room != bytes && arrival->header_room != IPATH_HEADER_ENTRY)
		return false;
	/* Nobody knows where the payload of a reserved opcode begins. */
	packet->length = packet->op->kind == IPATH_NOTHING ? 0 : arrival->length - bytes - pad;
	return !ipath_packet_lacks_payload(packet) ||
	       (packet->bth->opcode & OPCODE_TRANSPORT) == IB_OPCODE_RC;
}

static void build_grh(struct ib_grh *grh, const struct ipath_port *port,
		      const struct ipath_path *path)
{
	grh->version_tclass_flow = path->class_flow;
	grh->next_hdr = IB_GRH_NEXT_HDR;
	grh->hop_limit = path->hop_limit;
	grh->sgid.global.subnet_prefix = READ_ONCE(port->gid_prefix);
	grh->sgid.global.interface_id = READ_ONCE(port->guids[path->sgid_index]);
	grh->dgid = path->dgid;
}

/* Makes @out one packet, with the headers up to the BTH. @psn may include BTH_ACK_REQ. */
void ipath_packet_begin(struct ipath_outgoing *out, const struct ipath_qp *qp,
			const struct ipath_path *path, u8 operation, u32 qpn, u32 psn)
{
	struct ipath_port *port = &qp->dev->ports[path->port];
	u16 lid = READ_ONCE(port->lid), pkey = READ_ONCE(port->pkeys[path->pkey_index]);
	u8 vl = READ_ONCE(port->sl_to_vl[path->sl]), next = LRH_NEXT_BTH;
	struct ipath_lrh *lrh = (void *)out->frame.bytes;
	struct ipath_bth *bth = (void *)(lrh + 1);
	bool migrated = qp->transport != IB_OPCODE_UD &&
			READ_ONCE(qp->migration) == IB_MIG_MIGRATED;

	if (unlikely(qp->ibqp.qp_type == IB_QPT_SMI)) {
		vl = IPATH_VL_MANAGEMENT;
		pkey = IB_DEFAULT_PKEY_FULL;
	}
	if (unlikely(path->class_flow)) {
		build_grh((void *)bth, port, path);
		bth = (void *)bth + sizeof(struct ib_grh);
		next = LRH_NEXT_GRH;
	}

	lrh->control = cpu_to_be16(FIELD_PREP(LRH_VL, vl) | FIELD_PREP(LRH_SL, path->sl) | next);
	lrh->dlid = cpu_to_be16(path->dlid);
	lrh->slid = cpu_to_be16(lid ? lid | ipath_path_bits(port, path->path_bits) :
				      IPATH_PERMISSIVE_LID);
	bth->opcode = qp->transport | operation;
	bth->flags = migrated ? BTH_MIG_REQ : 0;
	bth->pkey = cpu_to_be16(pkey);
	bth->qpn = cpu_to_be32(qpn);
	bth->psn = cpu_to_be32(psn);

	out->port = port;
	out->bth = bth;
	out->wqe = NULL;
	out->data = NULL;
	out->packets = 1;
	out->sent = 0;
	out->backlog = false;
	out->response = false;
	out->frame.port = path->port;
	out->frame.vl = vl;
	out->frame.path_rate = path->rate;
	out->frame.link_rate = READ_ONCE(port->rate);
	out->frame.header_bytes = (u8 *)(bth + 1) - out->frame.bytes;
}

/*
 * Builds the headers that depend on the next packet's place in its run, and returns its
 * payload's length. The packet stands for @count of the run's, which on the wire is one.
 */
u32 ipath_packet_build_next(struct ipath_outgoing *out, unsigned int count)
{
	const struct ipath_run *run = &out->run;
	u32 left = run->length - (out->sent << run->mtu_shift);
	u32 length = min(left, count << run->mtu_shift);
	u32 psn = (run->psn + out->sent) & IPATH_PSN_MASK;
	u8 operation = run->operations[(run->first && !out->sent ? OP_FIRST : 0) |
				       (length == left ? OP_LAST : 0)];
	unsigned int flags = opcodes[operation].flags;
	struct ipath_bth *bth = out->bth;

	if (run->ack_req && out->sent + count == out->packets)
		psn |= BTH_ACK_REQ;
	bth->opcode = (bth->opcode & OPCODE_TRANSPORT) | operation;
	bth->psn = cpu_to_be32(psn);
	if (run->solicited)
		bth->flags = (bth->flags & ~BTH_SOLICITED) | (length == left ? BTH_SOLICITED : 0);

	out->frame.header_bytes = run->shared_bytes;
	if (flags & OP_RETH)
		ipath_append_reth(out, 0, left);
	if (flags & (OP_AETH | OP_IMMEDIATE | OP_INVALIDATE))
		ipath_append_word(out, run->word);
	return length;
}

/* Fills in the lengths, for a payload of @length bytes. */
void ipath_packet_set_length(struct ipath_outgoing *out, u32 length)
{
	struct ipath_lrh *lrh = (void *)out->frame.bytes;
	struct ib_grh *grh = (void *)(lrh + 1);
	u32 bytes;

	out->frame.payload_bytes = length;
	bytes = ipath_frame_bytes(&out->frame) + IPATH_ICRC_BYTES;
	lrh->dwords = cpu_to_be16(bytes / 4);
	if ((void *)out->bth != grh)
		grh->paylen = cpu_to_be16(bytes - sizeof(*lrh) - sizeof(*grh));
	out->bth->flags = u8_replace_bits(out->bth->flags, -length & 3, BTH_PAD);
}
