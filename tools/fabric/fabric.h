/* SPDX-License-Identifier: GPL-2.0 */
/* The nodes of the fabric, and the services that main.c starts for them. */
#ifndef FABRIC_FABRIC_H
#define FABRIC_FABRIC_H

#include "chip/chip.h"
#include "topology.h"

/* The nodes, as the command line asks for them. */
struct guests {
	unsigned int count, cards, ports;
	bool has_cards[MAX_NODES];
};

struct fabric {
	unsigned int node_count;
	struct chip *chips[MAX_NODES][MAX_CARDS]; /* NULL where there is no card */
	struct topology topology; /* empty if there are only cards */
};

#define for_each_chip(chip, fabric)						\
	for (unsigned int slot_ = 0; slot_ < (fabric)->node_count * MAX_CARDS; slot_++)	\
		for (struct chip *chip = (fabric)->chips[slot_ / MAX_CARDS][slot_ % MAX_CARDS];	\
		     chip; chip = NULL)

/* Listens on nodeN.SUFFIX in the run folder. */
void node_listen(unsigned int node, const char *suffix, void (*accepted)(void *owner, int fd),
		 void *owner);

/* cabling.c */
void cable_directly(struct fabric *fabric, const struct guests *guests);
void cable_to_switch(struct fabric *fabric, const struct guests *guests);
void seat_guests(struct topology *topology, const char *path, const struct guests *guests);
void cable_by_topology(struct fabric *fabric, const struct guests *guests);

void vfio_user_start(struct chip *chip);
void ethernet_start(unsigned int node_count);
void control_start(struct fabric *fabric);

#endif
