// SPDX-License-Identifier: GPL-2.0
/*
 * What can be judged only once a whole topology has been read: that both ends of each cable name
 * each other, and that no two ports have one GUID.
 */
#include <stdlib.h>

#include "topology.h"

static struct topology_port *find_far_end(const struct topology *topology,
					  const struct topology_port *port)
{
	struct topology_port *named = topology_find_name(topology, port->far_name);

	if (!named)
		die_at(port->place, "there is no node \"%s\"", port->far_name);
	if (named->number)
		return named;
	if (port->far_number > named->node->port_count)
		die_at(port->place, "\"%s\" has no port %u; %s gives it %u", port->far_name,
		       port->far_number, place_seen_from(named->node->place, port->place),
		       named->node->port_count);
	return &named->node->ports[port->far_number];
}

static void check_far_end(const struct topology_port *port)
{
	const struct topology_port *far = port->far;
	const char *name = far->node->name;

	if (far == port)
		die_at(port->place, "the port is cabled to itself");
	if (!far->far)
		die_at(port->place,
		       "the link's ends disagree: \"%s\", on %s, lists no cable at its port %u",
		       name, place_seen_from(far->node->place, port->place), far->number);
	if (far->far != port)
		die_at(port->place,
		       "the link's ends disagree: %s cables \"%s\"[%u] to \"%s\"[%u], "
		       "not to \"%s\"[%u]",
		       place_seen_from(far->place, port->place), name, far->number,
		       far->far->node->name, far->far->number, port->node->name, port->number);
	if (port->far_guid && far->states_guid && port->far_guid != far->guid)
		die_at(port->place,
		       "the link's ends disagree: %s gives \"%s\"[%u] the GUID 0x%016llx, "
		       "not 0x%016llx",
		       place_seen_from(far->place, port->place), name, far->number, far->guid,
		       port->far_guid);
}

/* Whatever only one end's line states holds for both. */
static void share_facts(const struct topology_port *port)
{
	struct topology_port *far = port->far;
	u8 widths = far->rate.widths ?: port->rate.widths;

	if (!far->rate.speeds)
		far->rate = port->rate;
	far->rate.widths = widths;
	if (port->far_guid && far->node->type != NODE_SWITCH) {
		far->guid = port->far_guid;
		far->states_guid = true;
	}
}

static bool needs_lid(const struct topology_port *port)
{
	return port->node->type == NODE_SWITCH ? !port->number : !!port->far;
}

void topology_join_cables(struct topology *topology)
{
	for_each_topology_node(node, topology) {
		for_each_topology_port(port, node) {
			if (!port->far_name)
				continue;
			port->far = find_far_end(topology, port);
			/* A port with an alias takes whatever cable comes to it. */
			if (port->far->has_alias && !port->far->far)
				port->far->far = port;
		}
	}
	for_each_topology_node(node, topology) {
		for_each_topology_port(port, node) {
			if (!port->far)
				continue;
			check_far_end(port);
			share_facts(port);
		}
		for (unsigned int number = 0; number <= node->port_count; number++)
			topology->lid_count += needs_lid(&node->ports[number]);
		if (topology->lid_count > TOPOLOGY_LIDS)
			die_at(node->place, "a subnet has only %d LIDs", TOPOLOGY_LIDS);
	}
}

static int compare_ports(const void *left, const void *right)
{
	const struct topology_port *a = *(void *const *)left, *b = *(void *const *)right;

	if (a->guid != b->guid)
		return a->guid < b->guid ? -1 : 1;
	return (a->place.line > b->place.line) - (a->place.line < b->place.line);
}

static _Noreturn void die_of_twins(const struct topology_port *port, const char *name,
				   struct place other, bool is_guest)
{
	die_at(port->place, "GUID 0x%016llx is used twice, also for \"%s\" on %s%s", port->guid,
	       name, place_seen_from(other, port->place),
	       is_guest ? "; a guest's ports count up from the GUID of its adapter" : "");
}

void topology_check_port_guids(const struct topology *topology)
{
	const struct topology_port **ports = zalloc((topology->lid_count + 1) * sizeof(*ports));
	unsigned int count = 0;

	for_each_topology_node(node, topology) {
		for (unsigned int number = 0; number <= node->port_count; number++) {
			const struct topology_port *port = &node->ports[number];
			const struct topology_node *owner;

			if (!needs_lid(port))
				continue;
			ports[count++] = port;
			owner = port->states_guid ? topology_find_guid(topology, port->guid) : NULL;
			if (owner && owner != node)
				die_of_twins(port, owner->name, owner->guid_place, false);
		}
	}
	qsort(ports, count, sizeof(*ports), compare_ports);
	for (unsigned int i = 1; i < count; i++)
		if (ports[i]->guid == ports[i - 1]->guid)
			die_of_twins(ports[i], ports[i - 1]->node->name, ports[i - 1]->place,
				     ports[i]->card_port || ports[i - 1]->card_port);
	free(ports);
}
