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

static bool link_is_ready(const struct port *port, const struct packet *packet)
{
	return port->link.state >= (packet_lane(packet) == LANE_MANAGEMENT ? LINK_INIT : LINK_ACTIVE);
}

/* Whether the packet will be dropped, and its buffer flagged. */
bool send_is_refused(const struct port *port, const struct packet *packet)
{
	return silicon_has(FLAGGED_DROPS) && !(REG(port, P_SEND) & TX_DISCARD) &&
	       !link_is_ready(port, packet);
}

/* What the subnet manager or a cable can cause behind the driver's back is no misuse. */
static bool may_leave(struct port *port, const struct packet *packet)
{
	bool management = packet_lane(packet) == LANE_MANAGEMENT;
	u64 control = REG(port, P_LINK_CONTROL);

	if (REG(port, P_SEND) & TX_DISCARD)
		return false;
	if (!link_is_ready(port, packet)) {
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
	enum engine engine = port->chip->buffers[packet->buffer].fetched ? BY_SDMA : BY_PIO;

	/* First, so that whoever sees the packet's effect also sees its buffer free. */
	if (engine == BY_PIO && send_is_refused(port, packet))
		pio_spoil(port->chip, packet->buffer);
	else
		pio_sent(port->chip, packet->buffer);
	send_packet(port, packet, engine);
}

/* A packet that is discarded, or dropped by a link that is not up, needs none. */
bool send_has_credit(const struct port *port)
{
	return (REG(port, P_SEND) & TX_DISCARD) || port->link.state != LINK_ACTIVE ||
	       injector_has_credit(&port->injector);
}

static bool launched_data_may_go(const struct port *port)
{
	const struct packet *waiting = port->launched[LANE_DATA].head;
	u64 control = REG(port, P_SEND);

	if (!waiting || (sdma_backlog(port) && waiting->due > port->sdma.fetched))
		return false;
	if (silicon_has(STICKY_FIFO) && !(control & TX_DRAIN_LAUNCHED) &&
	    ((control & TX_DISCARD) || port->link.state != LINK_ACTIVE))
		return false;
	return send_has_credit(port);
}

static bool send_one(struct port *port)
{
	if (chip_is_frozen(port->chip) || !(REG(port, P_SEND) & (TX_DISCARD | TX_ENABLE)))
		return false;
	if (port->launched[LANE_MANAGEMENT].head)
		send_launched(port, LANE_MANAGEMENT);
	else if (launched_data_may_go(port))
		send_launched(port, LANE_DATA);
	else if (sdma_can_fetch(port))
		sdma_fetch(port);
	else
		return false;
	return true;
}

bool send_run(struct port *port)
{
	int done = 0;

	sdma_finish_halt(port);
	while (done < SEND_BUDGET && send_one(port))
		done++;
	return done;
}

/* Takes the packet of a PIO buffer that has just been filled. */
void send_launch(struct port *port, struct packet *packet)
{
	packet->due = 0;
	if (!silicon_has(PIO_OVERTAKES) && !silicon_has(DEEP_FETCH))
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
