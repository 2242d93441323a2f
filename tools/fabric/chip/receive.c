// SPDX-License-Identifier: GPL-2.0
/*
 * A port's receiver: it checks each packet of the link's inbox and picks its context. What the
 * first headers already show to be unwanted is dropped and counted. What shows only at the
 * packet's end, a bad CRC or length, reaches the context with an error in its RHF.
 */
#include "chip.h"

/* Packets of one lane in one round. */
#define RECEIVE_BUDGET	64

static unsigned int choose_context(const struct port *port, const u8 *bth)
{
	unsigned int entry;

	if (!bth)
		return port->index;
	if (bth_qpn(bth) == QPN_MULTICAST)
		return REG(port, P_MULTICAST_CONTEXT) & 0x1f;
	if (!(REG(port, P_RECEIVE) & RX_MAP_QPS))
		return port->index;
	entry = bth_qpn(bth) >> !silicon_has(LOW_QP_MAP) & 0x1f;
	return REG(port, P_QP_MAP + entry / 6 * 8) >> entry % 6 * 5 & 0x1f;
}

/* The default partition needs no slot. Membership is the driver's to check. */
static bool knows_pkey(const struct port *port, u16 pkey)
{
	u16 base = pkey & PKEY_BASE;

	if (((REG(port, P_RECEIVE) & RX_ANY_PKEY) && !silicon_has(CHECKED_PKEYS)) ||
	    base == PKEY_BASE)
		return true;
	for (int slot = 0; slot < 4; slot++)
		if (base && (REG(port, P_PKEYS) >> 16 * slot & PKEY_BASE) == base)
			return true;
	return false;
}

static bool reject(struct port *port, u32 counter, u64 error)
{
	REG(port, counter)++;
	if (error)
		port_error(port, error);
	return false;
}

static bool admit(struct port *port, const struct packet *packet, unsigned int context)
{
	bool data = packet_lane(packet) == LANE_DATA;
	const u8 *bth = packet_bth(packet);

	if (!(REG(port, P_RECEIVE) & RX_ENABLE) || chip_is_frozen(port->chip) ||
	    (data && port->link.state < LINK_ARMED))
		return reject(port, PC_RX_DROPPED, 0);
	if (packet_link_version(packet))
		return reject(port, PC_RX_BAD_VERSION, PE_RX_VERSION);
	if (!bth)
		return reject(port, PC_RX_MALFORMED, PE_RX_FORMAT);
	if (data && packet_vl(packet) > FIELD(LINK_LAST_VL, REG(port, P_LINK_CONTROL)))
		return reject(port, PC_RX_BAD_VL, PE_RX_VL);
	/* A key that noise has changed is a CRC error, and no violation. */
	if (data && !knows_pkey(port, bth_pkey(bth)) && !packet_icrc_is_bad(packet))
		return reject(port, PC_RX_BAD_PKEY, 0);
	if (!(REG(port, P_RECEIVE) & RX_CONTEXTS & BIT(context)))
		return reject(port, PC_RX_BAD_CONTEXT, 0);
	return true;
}

/* Returns the RHF's error bits, and counts the packet under the first of them. */
static u64 find_errors(struct port *port, const struct packet *packet)
{
	u64 vcrc = packet_vcrc_is_bad(packet) ? RHF_BAD_VCRC : 0;

	if (packet_icrc_is_bad(packet)) {
		reject(port, PC_RX_BAD_ICRC, PE_RX_ICRC | (vcrc ? PE_RX_VCRC : 0));
		return RHF_BAD_ICRC | vcrc;
	}
	if (vcrc) {
		reject(port, PC_RX_BAD_VCRC, PE_RX_VCRC);
		return vcrc;
	}
	if (packet_dwords(packet) > FIELD(LINK_MAX_DWORDS, REG(port, P_LINK_CONTROL))) {
		reject(port, PC_RX_TOO_LONG, PE_RX_TOO_LONG);
		return RHF_BAD_MTU;
	}
	if (packet_lrh_dwords(packet) != packet_dwords(packet) ||
	    packet->length < packet_header_length(packet)) {
		reject(port, PC_RX_BAD_LENGTH, PE_RX_LENGTH);
		return RHF_BAD_LENGTH;
	}
	return 0;
}

/* Returns false if the packet has to wait for room in its context. */
static bool receive(struct port *port, const struct packet *packet)
{
	unsigned int context = choose_context(port, packet_bth(packet));

	if (admit(port, packet, context)) {
		u64 errors;

		if (!strict_timing && context_must_wait(port->chip, context, packet))
			return false;
		errors = find_errors(port, packet);
		if (!errors || !silicon_has(SILENT_DAMAGE))
			context_deliver(port, context, packet, errors);
	}
	REG(port, PC_RX_PACKETS)++;
	REG(port, PC_RX_DWORDS) += packet_dwords(packet);
	port->chip->stats.packets_received++;
	return true;
}

bool receive_run(struct port *port)
{
	bool worked = false;

	for (int lane = 0; lane < LANES; lane++) {
		struct queue *inbox = &port->link.inbox[lane];

		for (int i = 0; i < RECEIVE_BUDGET && inbox->head; i++) {
			if (!receive(port, inbox->head))
				break;
			packet_free(queue_pop(inbox));
			worked = true;
		}
	}
	return worked;
}
