// SPDX-License-Identifier: GPL-2.0
/*
 * The nodes of a topology, in the order of their adding and by name and GUID. The parser adds
 * them, and the control commands look them up.
 */
#include <search.h>
#include <stdarg.h>
#include <stdio.h>

#include "topology.h"

/* A node's name leads to its port 0, and an alias to the port that it stands for. */
struct name {
	const char *text;
	struct place place;
	struct topology_port *port;
};

void die_at(struct place place, const char *format, ...)
{
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	die("%s: line %u: %s", place.file, place.line, text);
}

/* For the message of a fault that is @here. */
const char *place_seen_from(struct place place, struct place here)
{
	if (place.file == here.file)
		return format_string("line %u", place.line);
	return format_string("line %u of %s", place.line, place.file);
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct name *)a)->text, ((const struct name *)b)->text);
}

static int compare_guids(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(u64));
}

/* Returns the item, or an equal one that was there before. */
static void *insert(void **tree, void *item, int (*compare)(const void *a, const void *b))
{
	void **found = tsearch(item, tree, compare);

	if (!found)
		die("out of memory");
	return *found;
}

void topology_add_name(struct topology *topology, struct place place, const char *name,
		       struct topology_port *port)
{
	struct name *new = zalloc(sizeof(*new)), *old;

	*new = (struct name){ name, place, port };
	old = insert(&topology->names, new, compare_names);
	if (old != new)
		die_at(place, "the name \"%s\" is used twice, first on %s", name,
		       place_seen_from(old->place, place));
}

struct topology_port *topology_find_name(const struct topology *topology, const char *name)
{
	struct name **found = tfind(&(struct name){ .text = name }, &topology->names,
				    compare_names);

	return found ? (*found)->port : NULL;
}

void topology_set_guid(struct topology *topology, struct topology_node *node, struct place place,
		       u64 guid)
{
	struct topology_node *old;

	if (!guid || guid == ~0ULL)
		die_at(place, "%#llx cannot be a GUID", guid);
	node->guid = guid;
	node->guid_place = place;
	old = container_of(insert(&topology->guids, &node->guid, compare_guids),
			   struct topology_node, guid);
	if (old != node)
		die_at(place, "GUID 0x%016llx is used twice, first for \"%s\" on %s", guid,
		       old->name, place_seen_from(old->guid_place, place));

	node->system_guid = guid;
	for (unsigned int number = 0; number <= node->port_count; number++)
		node->ports[number].guid = node->type == NODE_SWITCH ? guid : guid + number;
}

struct topology_node *topology_find_guid(const struct topology *topology, u64 guid)
{
	u64 **found = tfind(&guid, &topology->guids, compare_guids);

	return found ? container_of(*found, struct topology_node, guid) : NULL;
}

/* The topology keeps @name. */
struct topology_node *topology_add(struct topology *topology, struct place place,
				   enum node_type type, const char *name, unsigned int port_count)
{
	struct topology_node *node;

	topology->port_count += port_count;
	if (topology->port_count > TOPOLOGY_PORTS)
		die_at(place, "a fabric may have at most %d ports", TOPOLOGY_PORTS);

	node = zalloc(sizeof(*node) + (port_count + 1) * sizeof(node->ports[0]));
	node->place = place;
	node->type = type;
	node->name = name;
	node->port_count = port_count;
	for (unsigned int number = 0; number <= port_count; number++) {
		node->ports[number].node = node;
		node->ports[number].number = number;
	}
	topology_add_name(topology, place, name, &node->ports[0]);
	*(topology->last ? &topology->last->next : &topology->first) = node;
	topology->last = node;
	return node;
}
