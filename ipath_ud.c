// SPDX-License-Identifier: GPL-2.0
/*
 * UD, and QP0 and QP1, which are UD with other rules for keys. Receiving belongs
 * to the QP's owner; sending runs under tx.lock.
 */
#include "ipath_send.h"
#include "mad/screen.h"

/* QP1 is in all of its port's partitions. Returns the index, or -ENOENT. */
static int match_pkey(const struct ipath_qp *qp, const struct ipath_packet *packet)
{
	u16 pkey = be16_to_cpu(packet->bth->pkey);
	int i, own = ipath_qp_path(qp)->pkey_index, found = -ENOENT;

	if (qp->ibqp.qp_type == IB_QPT_SMI)
		return 0;
	if (qp->ibqp.qp_type == IB_QPT_UD)
		return ipath_pkeys_match(pkey, READ_ONCE(packet->port->pkeys[own])) ? own : found;

	/* An answer sent as a full member reaches anybody, so prefer that entry. */
	for (i = 0; i < IPATH_PKEYS; i++) {
		u16 entry = READ_ONCE(packet->port->pkeys[i]);

		if (!ipath_pkeys_match(pkey, entry))
			continue;
		if (entry & IPATH_PKEY_FULL)
			return i;
		if (found < 0)
			found = i;
	}
	return found;
}

/* Returns the counter of what is wrong with @packet, or IPATH_ADMITTED. */
static enum ipath_stat ud_check(const struct ipath_qp *qp, const struct ipath_packet *packet,
				int pkey_index)
{
	const struct ipath_deth *deth = packet->extra;

	if (packet->op->kind != IPATH_SEND || packet->port != ipath_qp_port(qp) ||
	    (qp->ibqp.qp_type != IB_QPT_UD && packet->length != sizeof(struct ib_mad)))
		return IPATH_BAD_PACKETS;
	if (pkey_index < 0)
		return IPATH_PKEY_VIOLATIONS;
	if (qp->ibqp.qp_type != IB_QPT_SMI && be32_to_cpu(deth->qkey) != qp->attr.qkey)
		return IPATH_QKEY_VIOLATIONS;
	return qp->ibqp.qp_type == IB_QPT_UD ? IPATH_ADMITTED : ipath_mad_screen(qp, packet);
}

/* To answer a MAD the core looks up its DGID, and knows none with the default prefix. */
static enum ipath_fault place_grh(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	struct ib_grh grh = *packet->grh;

	if (qp->ibqp.qp_type != IB_QPT_UD)
		grh.dgid.global.subnet_prefix = READ_ONCE(packet->port->gid_prefix);
	return ipath_receive_write(qp, 0, &(struct ipath_piece){ &grh, sizeof(grh) }, sizeof(grh));
}

/* A receive buffer always begins with room for a GRH. */
static enum ipath_fault ud_place(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	const u32 room = sizeof(struct ib_grh);
	enum ipath_fault fault = IPATH_NO_FAULT;

	if (room + packet->length > qp->rx.receive.length)
		return IPATH_FAULT_RECEIVE_SHORT;
	if (packet->grh)
		fault = place_grh(qp, packet);
	return fault ?: ipath_receive_write(qp, room, packet->payload, packet->length);
}

void ipath_ud_receive(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	const struct ipath_deth *deth = packet->extra;
	int pkey_index = match_pkey(qp, packet);
	enum ipath_stat fault = ud_check(qp, packet, pkey_index);
	u16 dlid = be16_to_cpu(packet->lrh->dlid);
	enum ipath_fault placing;
	struct ib_wc wc = {};

	if (fault == IPATH_ADMITTED && ipath_packet_is_marked(packet))
		ipath_congestion_notice(qp, packet);
	if (fault == IPATH_ADMITTED && !ipath_receive_take(qp))
		fault = IPATH_DROPPED_PACKETS;
	if (fault != IPATH_ADMITTED) {
		ipath_refuse_packet(qp, packet, fault);
		return;
	}

	placing = ud_place(qp, packet);
	/* Anybody can send a datagram that is too long, so the QP goes on. */
	if (placing == IPATH_FAULT_RECEIVE_SHORT)
		ipath_receive_fail(qp, IB_WC_LOC_LEN_ERR, placing);
	else if (placing)
		ipath_receive_abort(qp, placing);
	if (placing)
		return;

	wc.byte_len = sizeof(struct ib_grh) + packet->length;
	wc.src_qp = be32_to_cpu(deth->qpn) & IPATH_QPN_MASK;
	wc.pkey_index = pkey_index;
	wc.wc_flags = packet->grh ? IB_WC_GRH : 0;
	wc.dlid_path_bits = dlid < IPATH_MULTICAST_LID ? ipath_path_bits(packet->port, dlid) : 0;
	ipath_receive_complete(qp, &wc, packet);
}

static u32 longest_datagram(const struct ipath_qp *qp)
{
	if (qp->ibqp.qp_type != IB_QPT_UD)
		return sizeof(struct ib_mad);
	return ib_mtu_enum_to_int(READ_ONCE(ipath_qp_port(qp)->mtu));
}

/* A datagram is sent as a UC message of one packet is. */
enum ipath_step ipath_ud_send(struct ipath_qp *qp)
{
	if (ipath_sq_has_work(qp) && ipath_wqe(qp, qp->tx.sending)->length > longest_datagram(qp))
		ipath_sq_fail(qp, IB_WC_LOC_LEN_ERR, IPATH_FAULT_DATAGRAM_LONG);
	return ipath_uc_send(qp);
}
