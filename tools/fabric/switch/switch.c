// SPDX-License-Identifier: GPL-2.0
/*
 * The switch's data path. Packets wait at their input port until each of their outputs has
 * credit, so nothing is lost to congestion. Like a cut-through switch it passes a damaged packet
 * on, and leaves the discarding to the card at the end.
 */
#include "switch.h"

/* Packets of one input and lane in one round; few, so that inputs take turns at an output. */
#define INPUT_BUDGET	4
/* What a packet may carry beside its payload. */
#define MAX_HEADERS	120

struct outputs {
	unsigned int count;
	struct switch_port *ports[SWITCH_MAX_PORTS];
};

static bool is_multicast(u16 lid)
{
	return lid >= LID_MULTICAST && lid != LID_PERMISSIVE;
}

static bool passes_partition(const struct switch_port *port, const struct packet *packet,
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
static bool is_open(const struct switch_port *port, const struct packet *packet)
{
	return port->link.state >= (packet_lane(packet) == LANE_DATA ? LINK_ARMED : LINK_INIT);
}

static void discard(struct switch_port *port, enum switch_counter counter, struct packet *packet)
{
	port->counters[counter]++;
	packet_free(packet);
}

/* Takes the packet, which is on its outgoing VL and has its credit. */
void switch_output(struct switch_port *port, struct packet *packet)
{
	u32 mtu = 128 << (port->info[PI_MTU_SM_SL] >> 4);

	if (!is_open(port, packet) || packet->length > mtu + MAX_HEADERS) {
		discard(port, TX_DISCARDS, packet);
	} else if (!passes_partition(port, packet, ENFORCE_OUTBOUND)) {
		discard(port, TX_PKEY_ERRORS, packet);
	} else {
		port->counters[TX_PACKETS]++;
		port->counters[TX_DWORDS] += packet_dwords(packet);
		port->counters[is_multicast(packet_dlid(packet)) ? TX_MULTICAST : TX_UNICAST]++;
		link_transmit(&port->link, packet);
	}
}

static void relay(struct switch_port *in, struct switch_port *out, struct packet *packet)
{
	if (packet_lane(packet) == LANE_DATA) {
		unsigned int sl = packet_sl(packet);
		unsigned int vl = out->sl_to_vl[in->number][sl / 2] >> (sl % 2 ? 0 : 4) & 0xf;

		/* The field counts VLs as 1, 2, 4, 8; mapping to VL15 means to discard. */
		if (vl >= BIT((out->info[PI_VLS_ENFORCE] >> 4) - 1)) {
			discard(in, RX_RELAY_ERRORS, packet);
			return;
		}
		packet_set_vl(packet, vl);
		congestion_mark(out, packet);
	}
	switch_output(out, packet);
}

/* A packet never leaves by the port that it came in on. */
static void route(struct switch_port *in, u16 lid, struct outputs *outputs)
{
	struct ib_switch *sw = in->sw;
	unsigned int number;

	if (lid >= LID_MULTICAST) {
		if (lid - LID_MULTICAST >= MULTICAST_LIDS)
			return;
		for (number = 1; number <= sw->port_count; number++)
			if ((sw->multicast[lid - LID_MULTICAST][number / 16] & BIT(number % 16)) &&
			    number != in->number)
				outputs->ports[outputs->count++] = &sw->ports[number];
	} else if (lid && lid <= get_be(sw->info + SI_LINEAR_TOP, 2)) {
		number = sw->linear[lid];
		if (number && number <= sw->port_count && number != in->number)
			outputs->ports[outputs->count++] = &sw->ports[number];
	}
}

static bool is_for_switch(const struct switch_port *in, u16 lid)
{
	return in->number && (lid == LID_PERMISSIVE || (lid && lid == switch_lid(in->sw)));
}

/* Counts an arrival, and frees it unless it may go on. */
static bool admit(struct switch_port *in, struct packet *packet)
{
	in->counters[RX_PACKETS]++;
	in->counters[RX_DWORDS] += packet_dwords(packet);
	in->counters[is_multicast(packet_dlid(packet)) ? RX_MULTICAST : RX_UNICAST]++;

	if (!is_open(in, packet)) {
		packet_free(packet);
	} else if (packet_link_version(packet) ||
		   packet_lrh_dwords(packet) != packet_dwords(packet)) {
		discard(in, RX_ERRORS, packet);
	} else if (packet_vcrc_is_bad(packet)) {
		in->counters[RX_ERRORS]++;
		return true;
	} else if (!passes_partition(in, packet, ENFORCE_INBOUND)) {
		discard(in, RX_PKEY_ERRORS, packet);
	} else {
		return true;
	}
	return false;
}

/* Moves the first packet of an inbox. Returns false if there is none, or it has to wait. */
static bool forward_one(struct switch_port *in, enum lane lane)
{
	struct packet *packet = in->link.inbox[lane].head;
	struct outputs outputs;
	u16 lid;

	if (!packet)
		return false;
	lid = packet_dlid(packet);
	outputs.count = 0;
	if (!is_for_switch(in, lid))
		route(in, lid, &outputs);
	for (unsigned int i = 0; lane == LANE_DATA && i < outputs.count; i++)
		if (!link_has_credit(&outputs.ports[i]->link))
			return false;

	queue_pop(&in->link.inbox[lane]);
	if (lane == LANE_DATA)
		congestion_leave(in, packet);
	if (!admit(in, packet))
		return true;
	if (is_for_switch(in, lid))
		switch_receive_mad(in, packet);
	else if (!outputs.count && is_multicast(lid))
		packet_free(packet); /* a group whose only member is the sender */
	else if (!outputs.count)
		discard(in, RX_RELAY_ERRORS, packet);
	for (unsigned int i = 0; i < outputs.count; i++)
		relay(in, outputs.ports[i], i + 1 < outputs.count ? packet_clone(packet) : packet);
	return true;
}

static bool serve_input(struct switch_port *in)
{
	bool worked = false;

	for (int lane = 0; lane < LANES; lane++)
		for (int i = 0; i < INPUT_BUDGET && forward_one(in, lane); i++)
			worked = true;
	return worked;
}

/* The input after the last one that was served goes first. */
static bool switch_run(struct task *task)
{
	struct ib_switch *sw = container_of(task, struct ib_switch, task);
	unsigned int number = sw->first_served;
	bool worked = false;

	for (unsigned int i = 0; i <= sw->port_count; i++) {
		struct switch_port *in = &sw->ports[number];

		number = number < sw->port_count ? number + 1 : 0;
		if (serve_input(in)) {
			sw->first_served = number;
			worked = true;
		}
	}
	return worked;
}

static void enter_queue(struct switch_port *in, struct packet *packet)
{
	u16 lid = packet_dlid(packet);
	struct outputs outputs;

	outputs.count = 0;
	if (lid < LID_MULTICAST && !is_for_switch(in, lid))
		route(in, lid, &outputs);
	congestion_enter(in, outputs.count ? outputs.ports[0] : NULL, packet);
}

/* An input with a backlog waits for its turn in switch_run(). */
static void link_arrived(struct link *link)
{
	struct switch_port *in = container_of(link, struct switch_port, link);
	struct queue *inbox = &link->inbox[LANE_DATA];

	if (inbox->count > in->entered)
		enter_queue(in, inbox->tail);
	if (inbox->count <= 1)
		serve_input(in);
}

static void link_changed(struct link *link, enum link_state before)
{
	struct switch_port *port = container_of(link, struct switch_port, link);

	if ((link->state == LINK_DOWN) == (before == LINK_DOWN))
		return;
	if (link->state == LINK_DOWN) {
		port->counters[LINKS_DOWNED]++;
		congestion_forget(port);
	}
	switch_port_changed(port->sw);
}

static const struct link_ops ops = { .changed = link_changed, .arrived = link_arrived };

/* Returns NULL unless @link is a switch's. */
struct switch_port *switch_port_of(struct link *link)
{
	return link && link->ops == &ops ? container_of(link, struct switch_port, link) : NULL;
}

struct ib_switch *switch_new(unsigned int port_count)
{
	struct ib_switch *sw = zalloc(sizeof(*sw));

	sw->port_count = port_count;
	for (unsigned int number = 0; number <= port_count; number++) {
		struct switch_port *port = &sw->ports[number];

		port->sw = sw;
		port->number = number;
		link_init(&port->link, &ops);
		port->link.powered = true;
	}
	sw->ports[0].link.state = LINK_ACTIVE;
	sw->ports[0].link.phys = PHYS_UP;
	memset(sw->linear, NO_ROUTE, sizeof(sw->linear));
	sma_init(sw);
	switch_mad_init(sw);
	sw->task.run = switch_run;
	loop_add_task(&sw->task);
	return sw;
}
