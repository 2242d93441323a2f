// SPDX-License-Identifier: GPL-2.0
/*
 * The target of a control command: a guest by its number, or any node of the topology by its name,
 * description or GUID, and then a port.
 */
#include <ctype.h>
#include <strings.h>

#include "control.h"
#include "switch/device.h"

/* Returns NULL once it has refused. */
static struct topology_node *find_node(struct request *request, const char *name)
{
	const struct topology *topology = &request->fabric->topology;
	const struct topology_port *named = topology_find_name(topology, name);
	struct topology_node *found = NULL;
	u64 guid;

	if (named && !named->number)
		return named->node;
	if (parse_number(name, 1, ~0ULL, &guid) && (found = topology_find_guid(topology, guid)))
		return found;
	for_each_topology_node(node, topology) {
		if (strcasecmp(name, node->name) && strcasecmp(name, node->description))
			continue;
		if (found) {
			refuse(&request->cause, "'%.64s' fits both \"%.40s\" and \"%.40s\"", name,
			       found->name, node->name);
			return NULL;
		}
		found = node;
	}
	if (!found)
		refuse(&request->cause, "there is no node '%.64s'", name);
	return found;
}

/* A node's ports are numbered through all its cards. */
static bool choose_guest(struct request *request, const char *port_text)
{
	struct chip **cards = request->fabric->chips[request->node];
	u64 port = 1, ports;

	request->chip = cards[0];
	if (!request->chip)
		return !port_text || needs_card(request);
	ports = request->chip->port_count;
	if (port_text && (!parse_number(port_text, 1, MAX_CARDS * ports, &port) ||
			  !cards[(port - 1) / ports]))
		return refuse(&request->cause, "node%u has no port '%.20s'", request->node,
			      port_text);
	request->chip = cards[(port - 1) / ports];
	request->port = &request->chip->ports[(port - 1) % ports];
	request->link = &request->port->link;
	return true;
}

/* Ports have the topology's numbers here. An adapter's default is its first with a cable. */
static bool choose_named(struct request *request, const char *name, const char *port_text)
{
	const struct topology_node *node = find_node(request, name);
	u64 number = 0;

	if (!node)
		return false;
	if (port_text && (!parse_number(port_text, 1, node->port_count, &number) ||
			  !node->ports[number].link))
		return refuse(&request->cause, "\"%.64s\" has no port '%.20s'", node->name,
			      port_text);
	if (!port_text && node->type != NODE_SWITCH)
		for (number = 1; number < node->port_count && !node->ports[number].far; number++)
			;
	request->device = node->device;
	request->link = node->ports[number].link;
	if (node->chip) {
		request->node = node->chip->node;
		request->chip = node->chip;
		request->port = container_of(request->link, struct port, link);
	}
	return true;
}

bool starts_with_target(struct request *request)
{
	request->rest += strspn(request->rest, SPACES);
	return *request->rest == '@';
}

/* @"NAME" or @"NAME":PORT, for a name that holds spaces or looks like a number. */
static bool take_quoted_target(struct request *request)
{
	char *name = request->rest + 2, *end = strchr(name, '"');

	if (!end)
		return refuse(&request->cause, "the target lacks its closing quote");
	*end = '\0';
	request->rest = end + 1;
	request->has_port = *request->rest == ':';
	return choose_named(request, name, request->has_port ? next_word(request) + 1 : NULL);
}

/* Parses the target if there is one, and else chooses port 1 of the request's node. */
bool take_target(struct request *request)
{
	const struct fabric *fabric = request->fabric;
	char *name, *port;
	u64 node;

	request->has_target = starts_with_target(request);
	if (!request->has_target)
		return choose_guest(request, NULL);
	if (request->rest[1] == '"')
		return take_quoted_target(request);

	/* A description may hold colons too. */
	name = next_word(request) + 1;
	port = strrchr(name, ':');
	if (port && (isalpha((u8)*name) || !isascii(*name)) &&
	    !parse_number(port + 1, 0, ~0ULL, &node))
		port = NULL;
	if (port)
		*port++ = '\0';
	request->has_port = port;

	if (parse_number(name, 0, fabric->node_count - 1, &node))
		request->node = node;
	else if (*name || !port)
		return choose_named(request, name, port);
	return choose_guest(request, port);
}

bool needs_node(struct request *request)
{
	return !request->device ||
	       refuse(&request->cause, "the command is for a guest, which \"%.64s\" is not",
		      request->device->node->name);
}

bool needs_card(struct request *request)
{
	return needs_node(request) &&
	       (request->chip || refuse(&request->cause, "node%u has no card", request->node));
}

bool needs_port(struct request *request)
{
	if (!request->device)
		return needs_card(request);
	return request->link || refuse(&request->cause, "name a port of the switch, as @NAME:PORT");
}
