/* SPDX-License-Identifier: GPL-2.0 */
/* The nodes of the fabric, and the services that main.c starts for them. */
#ifndef FABRIC_FABRIC_H
#define FABRIC_FABRIC_H

#include "chip/chip.h"

struct fabric {
	unsigned int node_count;
	struct chip *chips[MAX_NODES][MAX_CARDS]; /* NULL where there is no card */
	bool has_switch; /* then every cable leads to it */
};

#define for_each_chip(chip, fabric)						\
	for (unsigned int slot_ = 0; slot_ < (fabric)->node_count * MAX_CARDS; slot_++)	\
		for (struct chip *chip = (fabric)->chips[slot_ / MAX_CARDS][slot_ % MAX_CARDS];	\
		     chip; chip = NULL)

/* Listens on nodeN.SUFFIX in the run folder. */
void node_listen(unsigned int node, const char *suffix, void (*accepted)(void *owner, int fd),
		 void *owner);

void vfio_user_start(struct chip *chip);
void ethernet_start(unsigned int node_count);
void control_start(struct fabric *fabric);

#endif
