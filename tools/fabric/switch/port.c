// SPDX-License-Identifier: GPL-2.0
/* What any port of a device checks and counts as a packet comes in or goes out. */
#include "device.h"

/* What a packet may carry beside its payload. */
#define MAX_HEADERS	120

static bool passes_partition(const struct device_port *port, const struct packet *packet,
			     u8 direction)
{
	const u8 *bth = packet_bth(packet);

	if (!(port->info[PI_VLS_ENFORCE] & direction) || !bth ||
	    packet_lane(packet) == LANE_MANAGEMENT)
		return true;
	for (int i = 0; i < PKEYS; i++) {
		u16 entry = get_be(port->pkeys + 2 * i, 2), pkey = bth_pkey(bth);

		if (!(entry & PKEY_BASE) || ((entry ^ pkey) & PKEY_BASE))
			continue;
		/* A limited member may not send as a full one. */
		if (direction == ENFORCE_OUTBOUND || (entry & PKEY_FULL) || !(pkey & PKEY_FULL))
			return true;
	}
	return false;
}

/* A port carries data from Armed, since its neighbour may be told to go Active first. */
static bool is_open(const struct device_port *port, const struct packet *packet)
{
	return port->link.state >= (packet_lane(packet) == LANE_DATA ? LINK_ARMED : LINK_INIT);
}

void port_discard(struct device_port *port, enum port_counter counter, struct packet *packet)
{
	port->counters[counter]++;
	packet_free(packet);
}

/* Takes the packet, which is on its outgoing VL and has its credit. */
void port_output(struct device_port *port, struct packet *packet)
{
	u32 mtu = 128 << (port->info[PI_MTU_SM_SL] >> 4);

	if (!is_open(port, packet) || packet->length > mtu + MAX_HEADERS) {
		port_discard(port, TX_DISCARDS, packet);
	} else if (!passes_partition(port, packet, ENFORCE_OUTBOUND)) {
		port_discard(port, TX_PKEY_ERRORS, packet);
	} else {
		port->counters[TX_PACKETS]++;
		port->counters[TX_DWORDS] += packet_dwords(packet);
		port->counters[is_multicast(packet_dlid(packet)) ? TX_MULTICAST : TX_UNICAST]++;
		link_transmit(&port->link, packet);
	}
}

/* Counts an arrival, and frees it unless it may go on. */
bool port_admit(struct device_port *port, struct packet *packet)
{
	port->counters[RX_PACKETS]++;
	port->counters[RX_DWORDS] += packet_dwords(packet);
	port->counters[is_multicast(packet_dlid(packet)) ? RX_MULTICAST : RX_UNICAST]++;

	if (!is_open(port, packet)) {
		packet_free(packet);
	} else if (packet_link_version(packet) ||
		   packet_lrh_dwords(packet) != packet_dwords(packet)) {
		port_discard(port, RX_ERRORS, packet);
	} else if (packet_vcrc_is_bad(packet)) {
		port->counters[RX_ERRORS]++;
		return true;
	} else if (!passes_partition(port, packet, ENFORCE_INBOUND)) {
		port_discard(port, RX_PKEY_ERRORS, packet);
	} else {
		return true;
	}
	return false;
}
