// SPDX-License-Identifier: GPL-2.0
/*
 * A switch's data path. Packets wait at their input port until each of their outputs has
 * credit, so nothing is lost to congestion. Like a cut-through switch it passes a damaged packet
 * on, and leaves the discarding to the card at the end.
 */
#include "device.h"

/* Packets of one input and lane in one round; few, so that inputs take turns at an output. */
#define INPUT_BUDGET	4
/*
 * So many switches pass a packet and its copies on at once, which is across a tree of four levels
 * and back. The next waits for its turn in the loop, so tables with a circle cannot hold that up.
 */
#define MAX_PASSES	16
#define LIFETIME_UNIT	4096

struct outputs {
	unsigned int count;
	struct device_port *ports[TOPOLOGY_NODE_PORTS];
};

/* The switches in which packets wait. The others cost the loop nothing. */
static struct device *busy;

static void relay(struct device_port *in, struct device_port *out, struct packet *packet)
{
	if (packet_lane(packet) == LANE_DATA) {
		unsigned int sl = packet_sl(packet);
		unsigned int vl = out->sl_to_vl[in->number][sl / 2] >> (sl % 2 ? 0 : 4) & 0xf;

		/* The field counts VLs as 1, 2, 4, 8; mapping to VL15 means to discard. */
		if (vl >= BIT((out->info[PI_VLS_ENFORCE] >> 4) - 1)) {
			port_discard(in, RX_RELAY_ERRORS, packet);
			return;
		}
		packet_set_vl(packet, vl);
		congestion_mark(out, packet);
	}
	port_output(out, packet);
}

static void add_output(struct device_port *in, unsigned int number, struct outputs *outputs)
{
	/* A packet never leaves by the port that it came in on. */
	if (number && number <= in->device->port_count && number != in->number)
		outputs->ports[outputs->count++] = &in->device->ports[number];
}

static void route(struct device_port *in, u16 lid, struct outputs *outputs)
{
	const struct device *device = in->device;

	if (lid < LID_MULTICAST) {
		if (lid && lid <= get_be(device->info + SI_LINEAR_TOP, 2) &&
		    lid < device->linear.size)
			add_output(in, device->linear.bytes[lid], outputs);
		return;
	}
	for (unsigned int number = 1; number <= device->port_count; number++) {
		size_t offset = mask_offset(device, lid - LID_MULTICAST, number / 16);

		if (offset < device->multicast.size &&
		    (get_be(device->multicast.bytes + offset, 2) & BIT(number % 16)))
			add_output(in, number, outputs);
	}
}

static bool is_for_switch(const struct device_port *in, u16 lid)
{
	return in->number && (lid == LID_PERMISSIVE || port_has_lid(in->device->ports, lid));
}

static struct packet *take_first(struct device_port *in, enum lane lane)
{
	struct packet *packet = queue_pop(&in->link.inbox[lane]);

	if (lane == LANE_DATA) {
		timer_stop(&in->lifetime);
		congestion_leave(in, packet);
	}
	return packet;
}

/*
 * Switches can wait for each other's credits in a circle, which only a loss breaks. An adapter is
 * waited for without limit, since a guest may be slow through no fault of its own.
 */
static void start_lifetime(struct device_port *in, struct device_port *out)
{
	unsigned int lifetime = out->info[PI_STALL_LIFETIME] & HEAD_LIFETIME;
	const struct device_port *far;

	if (in->lifetime.due || lifetime > LONGEST_LIFETIME)
		return;
	far = device_port_of(out->link.partner);
	if (far && far->device->is_switch) {
		in->awaited = out;
		timer_start(&in->lifetime, (u64)LIFETIME_UNIT << lifetime);
	}
}

static void lifetime_over(struct timer *timer)
{
	struct device_port *in = container_of(timer, struct device_port, lifetime);
	struct packet *packet;

	if (link_has_credit(&in->awaited->link))
		return;
	packet = take_first(in, LANE_DATA);
	if (port_admit(in, packet))
		port_discard(in->awaited, TX_DISCARDS, packet);
}

/* Moves the first packet of an inbox. Returns false if there is none, or it has to wait. */
static bool forward_one(struct device_port *in, enum lane lane)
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
	for (unsigned int i = 0; lane == LANE_DATA && i < outputs.count; i++) {
		if (!link_has_credit(&outputs.ports[i]->link)) {
			start_lifetime(in, outputs.ports[i]);
			return false;
		}
	}

	take_first(in, lane);
	if (!port_admit(in, packet))
		return true;
	if (is_for_switch(in, lid))
		mad_receive(in, packet);
	else if (!outputs.count && is_multicast(lid))
		packet_free(packet); /* a group whose only member is the sender */
	else if (!outputs.count)
		port_discard(in, RX_RELAY_ERRORS, packet);
	for (unsigned int i = 0; i < outputs.count; i++)
		relay(in, outputs.ports[i], i + 1 < outputs.count ? packet_clone(packet) : packet);
	return true;
}

static bool serve_input(struct device_port *in)
{
	bool worked = false;

	for (int lane = 0; lane < LANES; lane++)
		for (int i = 0; i < INPUT_BUDGET && forward_one(in, lane); i++)
			worked = true;
	return worked;
}

static void note_backlog(struct device_port *in)
{
	struct device *device = in->device;

	if (device->is_busy ||
	    (!in->link.inbox[LANE_MANAGEMENT].head && !in->link.inbox[LANE_DATA].head))
		return;
	device->is_busy = true;
	device->next_busy = busy;
	busy = device;
}

/* The input after the last one that was served goes first. */
static bool serve_switch(struct device *device)
{
	unsigned int number = device->first_served;
	bool worked = false;

	for (unsigned int i = 0; i <= device->port_count; i++) {
		struct device_port *in = &device->ports[number];

		number = number < device->port_count ? number + 1 : 0;
		if (serve_input(in)) {
			device->first_served = number;
			worked = true;
		}
		note_backlog(in);
	}
	return worked;
}

static bool run_switches(struct task *task __always_unused)
{
	struct device *next = busy;
	bool worked = false;

	busy = NULL;
	while (next) {
		struct device *device = next;

		next = device->next_busy;
		device->is_busy = false;
		worked |= serve_switch(device);
	}
	return worked;
}

static void enter_queue(struct device_port *in, struct packet *packet)
{
	u16 lid = packet_dlid(packet);
	struct outputs outputs;

	outputs.count = 0;
	if (lid < LID_MULTICAST && !is_for_switch(in, lid))
		route(in, lid, &outputs);
	congestion_enter(in, outputs.count ? outputs.ports[0] : NULL, packet);
}

/* An input with a backlog waits for its turn in run_switches(). */
void switch_arrived(struct device_port *in)
{
	struct queue *inbox = &in->link.inbox[LANE_DATA];
	static unsigned int depth, passes;

	if (inbox->count > in->entered)
		enter_queue(in, inbox->tail);
	if (!depth)
		passes = 0;
	if (inbox->count <= 1 && passes < MAX_PASSES) {
		passes++;
		depth++;
		serve_input(in);
		depth--;
	}
	note_backlog(in);
}

/* Takes a packet from the switch's own agents, and routes it by its LID. */
void switch_send(struct device *device, struct packet *packet)
{
	link_enqueue(&device->ports[0].link, packet);
	note_backlog(&device->ports[0]);
}

/* The input has lost its packets. */
void switch_forget(struct device_port *in)
{
	timer_stop(&in->lifetime);
	congestion_forget(in);
}

void switch_init(struct device *device)
{
	static struct task task;

	if (!task.run) {
		task.run = run_switches;
		loop_add_task(&task);
	}
	for_each_device_port(port, device) {
		port->waiting = zalloc((device->port_count + 1) * sizeof(*port->waiting));
		port->lifetime.expired = lifetime_over;
	}
	device->ports[0].link.state = LINK_ACTIVE;
	device->ports[0].link.phys = PHYS_UP;
	mad_init(device);
}
