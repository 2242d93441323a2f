/* SPDX-License-Identifier: GPL-2.0 */
/* The plan of a fabric: its switches, adapters and cables, as a topology file describes them. */
#ifndef FABRIC_TOPOLOGY_H
#define FABRIC_TOPOLOGY_H

#include "link.h"

/* Port 255 means "no route" in a forwarding table. */
#define TOPOLOGY_NODE_PORTS	254
#define TOPOLOGY_PORTS		262144
#define TOPOLOGY_LIDS		(LID_MULTICAST - 1)
#define DESCRIPTION_SIZE	64

/* These have the values that NodeInfo and PortInfo give them. */
enum node_type { NODE_ADAPTER = 1, NODE_SWITCH, NODE_ROUTER, NODE_TYPES };
enum { EXTENDED_FDR = 1, EXTENDED_EDR = 2, EXTENDED_HDR = 4, EXTENDED_NDR = 8, EXTENDED_ALL = 15 };

/* Where something is written. Its line is 0 if it is written nowhere. */
struct place {
	const char *file;
	unsigned int line;
};

/* What a cable can carry, as sets of bits. Widths and speeds are 0 until something states them. */
struct link_rate {
	u8 widths, speeds, extended_speeds;
	bool fdr10;
};

struct topology_port {
	struct topology_node *node;
	struct place place;
	u8 number;
	bool states_guid, has_alias;
	u16 lid;
	u64 guid;
	struct link_rate rate;
	/* What the port's line says of the far end */
	u8 far_number;
	char *far_name;
	u64 far_guid;
	struct topology_port *far;
	/* What the fabric makes of it. Both are zero for a port that a guest's card lacks. */
	u8 card_port;
	struct link *link;
};

struct topology_node {
	struct topology_node *next;
	struct place place, guid_place;
	const char *name;
	char description[DESCRIPTION_SIZE + 1];
	enum node_type type;
	u64 guid, system_guid;
	u32 vendor_id;
	u16 device_id;
	bool enhanced_port0;
	/* What the fabric makes of it: a guest's card, or else a device */
	unsigned int card_ports; /* 0 for a device */
	bool is_reachable;
	struct chip *chip;
	struct device *device;
	unsigned int port_count;
	struct topology_port ports[]; /* by number; only a switch uses port 0 */
};

struct topology {
	struct topology_node *first, *last;
	unsigned int port_count, lid_count;
	void *names, *guids; /* trees of tsearch(3) */
};

#define for_each_topology_node(node, topology) \
	for (struct topology_node *node = (topology)->first; node; node = node->next)

/* All but port 0 */
#define for_each_topology_port(port, node) \
	for (struct topology_port *port = (node)->ports + 1; \
	     port <= (node)->ports + (node)->port_count; port++)

/* topology.c. Whatever is wrong with a topology ends the process. */
_Noreturn __printf(2, 3) void die_at(struct place place, const char *format, ...);
const char *place_seen_from(struct place place, struct place here);
struct topology_node *topology_add(struct topology *topology, struct place place,
				   enum node_type type, const char *name, unsigned int port_count);
void topology_add_name(struct topology *topology, struct place place, const char *name,
		       struct topology_port *port);
void topology_set_guid(struct topology *topology, struct topology_node *node, struct place place,
		       u64 guid);
struct topology_port *topology_find_name(const struct topology *topology, const char *name);
struct topology_node *topology_find_guid(const struct topology *topology, u64 guid);

/* topology_check.c */
void topology_join_cables(struct topology *topology);
void topology_check_port_guids(const struct topology *topology);

/* topology_file.c */
void topology_read(struct topology *topology, const char *path);

#endif
