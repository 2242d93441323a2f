// SPDX-License-Identifier: GPL-2.0
/*
 * A device's life: its making, for cabling.c; its power, for the control commands; and the events
 * of its links. An adapter without a guest takes each packet at once, and heeds only MADs.
 */
#include "device.h"

static void adapter_arrived(struct device_port *in)
{
	for (int lane = 0; lane < LANES; lane++) {
		struct packet *packet = queue_pop(&in->link.inbox[lane]);

		if (!packet || !port_admit(in, packet))
			continue;
		if (packet_dlid(packet) == LID_PERMISSIVE || port_has_lid(in, packet_dlid(packet)))
			mad_receive(in, packet);
		else
			packet_free(packet);
	}
}

static void link_arrived(struct link *link)
{
	struct device_port *in = container_of(link, struct device_port, link);

	if (in->device->is_switch)
		switch_arrived(in);
	else
		adapter_arrived(in);
}

static void link_changed(struct link *link, enum link_state before)
{
	struct device_port *port = container_of(link, struct device_port, link);
	bool is_down = link->state == LINK_DOWN;

	if (is_down == (before == LINK_DOWN))
		return;
	port->counters[LINKS_DOWNED] += is_down;
	if (!port->device->is_switch)
		return;
	if (is_down)
		switch_forget(port);
	mad_link_changed(port->device);
}

static const struct link_ops ops = { .changed = link_changed, .arrived = link_arrived };

/* Returns NULL unless @link is a device's. */
struct device_port *device_port_of(struct link *link)
{
	return link && link->ops == &ops ? container_of(link, struct device_port, link) : NULL;
}

static void forget_all(struct device *device)
{
	struct device_port *own = &device->ports[0];

	timer_stop(&device->trap_timer);
	if (device->is_switch)
		switch_forget(own);
	for (int lane = 0; lane < LANES; lane++)
		queue_purge(&own->link.inbox[lane]);
	for_each_device_port(port, device)
		memset(port->counters, 0, sizeof(port->counters));
	memset(device->congestion, 0, sizeof(device->congestion));
	sma_reset(device);
}

/* Without power a device loses its links, its counters and all that it has been told. */
void device_power(struct device *device, bool on)
{
	if (device->ports[1].link.powered == on)
		return;
	for (unsigned int number = 1; number <= device->port_count; number++) {
		device->ports[number].link.powered = on;
		link_restart(&device->ports[number].link, PHYS_POLLING);
	}
	if (!on)
		forget_all(device);
}

/* Its ports start with the LIDs that the topology gives them, which a subnet manager may keep. */
struct device *device_new(const struct topology_node *node)
{
	struct device *device = zalloc(sizeof(*device) +
				       (node->port_count + 1) * sizeof(device->ports[0]));

	device->node = node;
	device->is_switch = node->type == NODE_SWITCH;
	device->port_count = node->port_count;
	for_each_device_port(port, device) {
		port->device = device;
		port->number = port - device->ports;
		port->sl_to_vl = zalloc(sl_to_vl_size(device));
		link_init(&port->link, &ops);
		port->link.powered = true;
	}
	if (device->is_switch)
		switch_init(device);
	sma_reset(device);
	for_each_device_port(port, device)
		if (port == end_port(port))
			put_be(port->info + PI_LID, 2, node->ports[port->number].lid);
	return device;
}
