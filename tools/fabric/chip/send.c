// SPDX-License-Identifier: GPL-2.0
/*
 * A port's transmitter, where PIO and SDMA meet. VL15 goes first and needs no credit. Data leaves
 * in the order of its launch: a PIO packet waits for the descriptors that were in the ring before
 * it, and no later descriptor passes it. Without credit, buffers stay busy and the head stands.
 */
#include "chip.h"

/* PIO packets and SDMA descriptors of one port in one round. */
#define SEND_BUDGET	64
/* A MAD with its headers and ICRC; no link works with a lower limit. */
#define MAD_DWORDS	72

/* What makes a launched packet the driver's mistake, whatever the state of the link. */
bool send_check(struct port *port, u64 pbc, const struct packet *packet)
{
	unsigned int vl = pbc & PBC_VL15 ? VL_MANAGEMENT : FIELD(PBC_VL, pbc);
	struct chip *chip = port->chip;

	if (packet->length < LRH_SIZE + BTH_SIZE) {
		misuse(chip, "bad length: a packet of %u bytes", packet->length);
		port_error(port, PE_TX_TOO_SHORT);
	} else if (packet_lrh_dwords(packet) != packet_dwords(packet)) {
		misuse(chip, "bad length: the LRH names %u dwords, the PBC %u",
		       packet_lrh_dwords(packet), packet_dwords(packet));
		port_error(port, PE_TX_LENGTH);
	} else if (packet_vl(packet) != vl) {
		misuse(chip, "the LRH names VL%u, the PBC VL%u", packet_vl(packet), vl);
		chip_error(chip, E_VL_MISMATCH);
	} else {
		chip->stats.rate_delay += FIELD(PBC_DELAY, pbc);
		return true;
	}
	return false;
}

/* What the subnet manager or a cable can cause behind the driver's back is no misuse. */
static bool may_leave(struct port *port, const struct packet *packet)
{
	bool management = packet_lane(packet) == LANE_MANAGEMENT;
	u64 control = REG(port, P_LINK_CONTROL);

	if (REG(port, P_SEND) & TX_DISCARD)
		return false;
	if (port->link.state < (management ? LINK_INIT : LINK_ACTIVE)) {
		port_error(port, management ? PE_TX_DROPPED_SMP : PE_TX_DROPPED_DATA);
	} else if (packet_dwords(packet) > FIELD(LINK_MAX_DWORDS, control)) {
		if (FIELD(LINK_MAX_DWORDS, control) < MAD_DWORDS)
			misuse(port->chip, "port %u sends with no longest packet set",
			       port->index + 1);
		REG(port, PC_TX_TOO_LONG)++;
		port_error(port, PE_TX_TOO_LONG);
	} else if (!management && packet_vl(packet) > FIELD(LINK_LAST_VL, control)) {
		REG(port, PC_TX_BAD_VL)++;
		port_error(port, PE_TX_VL);
	} else {
		return true;
	}
	return false;
}

/* Takes a packet whose turn has come. */
void send_packet(struct port *port, struct packet *packet, enum engine engine)
{
	struct chip_stats *stats = &port->chip->stats;

	if (!may_leave(port, packet)) {
		REG(port, PC_TX_DROPPED)++;
		packet_free(packet);
		return;
	}
	REG(port, PC_TX_PACKETS)++;
	REG(port, PC_TX_DWORDS) += packet_dwords(packet);
	stats->packets_sent++;
	if (engine == BY_PIO) {
		stats->pio_packets++;
		stats->pio_bytes += packet->length;
	} else {
		stats->sdma_packets++;
		stats->sdma_bytes += packet->length;
	}
	trace_packet(&port->chip->trace, port->index + 1, packet);
	injector_send(&port->injector, packet);
}

static void send_launched(struct port *port, enum lane lane)
{
	struct packet *packet = queue_pop(&port->launched[lane]);

	/* First, so that whoever sees the packet's effect also sees its buffer free. */
	pio_sent(port->chip, packet->buffer);
	send_packet(port, packet, BY_PIO);
}

static bool send_one(struct port *port)
{
	const struct packet *waiting = port->launched[LANE_DATA].head;
	bool discards = REG(port, P_SEND) & TX_DISCARD;
	bool descriptors = sdma_backlog(port);

	if (chip_is_frozen(port->chip) || (!discards && !(REG(port, P_SEND) & TX_ENABLE)))
		return false;
	if (port->launched[LANE_MANAGEMENT].head) {
		send_launched(port, LANE_MANAGEMENT);
		return true;
	}
	if (!waiting && !descriptors)
		return false;
	if (!discards && port->link.state == LINK_ACTIVE && !injector_has_credit(&port->injector))
		return false;

	if (waiting && (!descriptors || waiting->due <= port->sdma.fetched))
		send_launched(port, LANE_DATA);
	else
		sdma_fetch(port);
	return true;
}

bool send_run(struct port *port)
{
	int done = 0;

	while (done < SEND_BUDGET && send_one(port))
		done++;
	return done;
}

/* Takes the packet of a PIO buffer that has just been filled. */
void send_launch(struct port *port, struct packet *packet)
{
	packet->due = port->sdma.fetched + sdma_backlog(port);
	queue_push(&port->launched[packet_lane(packet)], packet);
	send_run(port);
}

/* Forgets the packet of a disarmed buffer, if it waits at this port. */
void send_cancel(struct port *port, unsigned int buffer)
{
	struct queue *queue = &port->launched[buffer < FIRST_VL15_BUFFER ? LANE_DATA :
								       LANE_MANAGEMENT];

	for (u32 left = queue->count; left; left--) {
		struct packet *packet = queue_pop(queue);

		if (packet->buffer == buffer)
			packet_free(packet);
		else
			queue_push(queue, packet);
	}
}

void send_control(struct port *port, u64 value)
{
	u64 before = REG(port, P_SEND);

	REG(port, P_SEND) = value & ~TX_SDMA_CLEAN;
	sdma_control(port, before, value);
	/* The descriptors that PIO packets were waiting for may never run now. */
	if (!sdma_backlog(port))
		for (struct packet *p = port->launched[LANE_DATA].head; p; p = p->next)
			p->due = 0;
	/* Drivers pulse the discard bits, so this cannot wait for the next round. */
	while ((value & TX_DISCARD) && send_one(port))
		;
}
