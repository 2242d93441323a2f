// SPDX-License-Identifier: GPL-2.0
/*
 * Builds the cards and lays the cables, for main.c: between the cards, to the lab's own switch,
 * or as a topology says, whose first adapters the cards then are.
 */
#include <stdlib.h>

#include "fabric.h"
#include "switch/device.h"

#define SWITCH_PORTS		128
#define SWITCH_GUID		0x0011750000200000ULL
#define SWITCH_VENDOR_ID	0x001175
#define SWITCH_DEVICE_ID	0x0001

static struct chip *add_card(struct fabric *fabric, unsigned int node, unsigned int card,
			     unsigned int ports)
{
	struct chip *chip = chip_new(node, card, ports);

	fabric->chips[node][card] = chip;
	vfio_user_start(chip);
	return chip;
}

static void add_cards(struct fabric *fabric, const struct guests *guests)
{
	for (unsigned int node = 0; node < guests->count; node++)
		for (unsigned int card = 0; guests->has_cards[node] && card < guests->cards; card++)
			add_card(fabric, node, card, guests->ports);
}

/* Two cards port to port; one card from its first port to its last. */
void cable_directly(struct fabric *fabric, const struct guests *guests)
{
	struct chip *cards[MAX_NODES * MAX_CARDS];
	unsigned int count = 0;

	add_cards(fabric, guests);
	for_each_chip(chip, fabric)
		cards[count++] = chip;
	if (count > 2)
		die("more than two cards need --switch");
	if (count == 1)
		link_lay_cable(&cards[0]->ports[0].link, &cards[0]->ports[guests->ports - 1].link);
	for (unsigned int i = 0; count == 2 && i < guests->ports; i++)
		link_lay_cable(&cards[0]->ports[i].link, &cards[1]->ports[i].link);
}

static void add_device(struct topology_node *node)
{
	node->device = device_new(node);
	for_each_topology_port(port, node)
		port->link = &node->device->ports[port->number].link;
}

void cable_to_switch(struct fabric *fabric, const struct guests *guests)
{
	unsigned int count = guests->count * guests->cards * guests->ports;
	struct topology_node *node;

	if (count > SWITCH_PORTS)
		die("the switch has %d ports, not %u", SWITCH_PORTS, count);
	add_cards(fabric, guests);
	node = topology_add(&fabric->topology, (struct place){}, NODE_SWITCH, "switch", count);
	topology_set_guid(&fabric->topology, node, node->place, SWITCH_GUID);
	strcpy(node->description, "ipath-lab switch");
	node->vendor_id = SWITCH_VENDOR_ID;
	node->device_id = SWITCH_DEVICE_ID;
	add_device(node);

	for_each_chip(chip, fabric) {
		unsigned int first = (chip->node * guests->cards + chip->card) * guests->ports + 1;

		for_each_port(port, chip)
			link_lay_cable(&port->link, node->ports[first + port->index].link);
	}
}

/*
 * A card's ports have the adapter's numbers where it has enough of them, and else take the cables
 * in their order. A guest's only card grows a port for a second cable; several must be alike.
 */
static void seat_card(struct topology_node *node, unsigned int guest, const struct guests *guests)
{
	unsigned int cables = 0, highest = 0, index = 0;

	for_each_topology_port(port, node) {
		cables += !!port->far;
		highest = port->far ? port->number : highest;
	}
	if (!cables || cables > MAX_PORTS)
		die_at(node->place, "\"%s\" has %u cables, but as a card of node%u it needs 1 or 2",
		       node->name, cables, guest);
	if (cables > guests->ports && guests->cards > 1)
		die_at(node->place,
		       "\"%s\" has two cables, so as a card of node%u it needs --ports 2",
		       node->name, guest);

	node->card_ports = cables > guests->ports ? cables : guests->ports;
	for_each_topology_port(port, node) {
		if (index == node->card_ports || (!port->far && highest > node->card_ports))
			continue;
		port->guid = node->guid + index;
		port->states_guid = false;
		port->card_port = ++index;
	}
}

/* Marks the switches that can be reached through a port. */
static void explore(const struct topology *topology, const struct topology_port *start)
{
	struct topology_node **found = zalloc(topology->lid_count * sizeof(*found));
	unsigned int count = 0;

	if (start->far->node->type == NODE_SWITCH) {
		found[count++] = start->far->node;
		start->far->node->is_reachable = true;
	}
	while (count) {
		struct topology_node *node = found[--count];

		for_each_topology_port(port, node) {
			struct topology_node *far = port->far ? port->far->node : NULL;

			if (far && far->type == NODE_SWITCH && !far->is_reachable) {
				far->is_reachable = true;
				found[count++] = far;
			}
		}
	}
	free(found);
}

/* The lab runs one subnet manager, on the first port, and waits for every port of every guest. */
static void check_one_subnet(const struct topology *topology)
{
	const struct topology_port *first = NULL;

	for_each_topology_node(node, topology) {
		for_each_topology_port(port, node) {
			if (!node->card_ports || !port->far)
				continue;
			if (!first) {
				first = port;
				explore(topology, first);
			} else if (port->far != first && !port->far->node->is_reachable) {
				die_at(port->place,
				       "\"%s\"[%u] is a guest's, but no path leads to it from "
				       "\"%s\"[%u], the first guest's",
				       node->name, port->number, first->node->name, first->number);
			}
		}
	}
}

/* Makes the first adapters the guests' cards, if they can be. */
void seat_guests(struct topology *topology, const char *path, const struct guests *guests)
{
	unsigned int wanted = guests->count * guests->cards, seated = 0;

	for (unsigned int guest = 0; guest < guests->count; guest++)
		if (!guests->has_cards[guest])
			die("with --topology, every node is pci");
	for_each_topology_node(node, topology)
		if (node->type == NODE_ADAPTER && seated < wanted)
			seat_card(node, seated++ / guests->cards, guests);
	if (seated < wanted)
		die("%s: the guests' cards need %u adapter%s, and it has %u", path, wanted,
		    wanted == 1 ? "" : "s", seated);
	topology_check_port_guids(topology);
	check_one_subnet(topology);
}

static void add_seated_card(struct fabric *fabric, struct topology_node *node, unsigned int guest,
			    unsigned int card)
{
	node->chip = add_card(fabric, guest, card, node->card_ports);
	node->chip->guid = node->guid;
	board_build(node->chip);
	for_each_topology_port(port, node)
		if (port->card_port)
			port->link = &node->chip->ports[port->card_port - 1].link;
}

/* The cards come first, so that in each round of the loop the switches run after them. */
void cable_by_topology(struct fabric *fabric, const struct guests *guests)
{
	unsigned int seat = 0;

	for_each_topology_node(node, &fabric->topology) {
		if (node->card_ports) {
			add_seated_card(fabric, node, seat / guests->cards, seat % guests->cards);
			seat++;
		}
	}
	for_each_topology_node(node, &fabric->topology)
		if (!node->card_ports)
			add_device(node);
	for_each_topology_node(node, &fabric->topology)
		for_each_topology_port(port, node)
			if (port->far && !port->link->cable)
				link_lay_cable(port->link, port->far->link);
}
