/* SPDX-License-Identifier: GPL-2.0 */
/* A control command as its handler sees it. A handler returns false once it has refused. */
#ifndef FABRIC_CONTROL_H
#define FABRIC_CONTROL_H

#include "fabric.h"

#define SPACES	" \t\r"

struct request {
	struct fabric *fabric;
	struct stream *answer;
	char *rest; /* what is still unparsed */
	bool has_target, has_port;
	/* The target is a node, which may lack a card, or else a device. */
	unsigned int node;
	struct chip *chip;
	struct port *port;
	struct device *device;
	struct link *link; /* the port's; NULL for a whole switch, or a node without a card */
	struct cause cause;
};

/* control.c */
char *next_word(struct request *request);
bool at_end(struct request *request);
int find_word(const char *word, const char *const *choices, int count);
bool either(struct request *request, const char *yes, const char *no, bool *value);

/* control_target.c */
bool starts_with_target(struct request *request);
bool take_target(struct request *request);
bool needs_node(struct request *request);
bool needs_card(struct request *request);
bool needs_port(struct request *request);

/* control_link.c */
bool do_cable(struct request *request);
bool do_credits(struct request *request);
bool do_errors(struct request *request);
bool do_power(struct request *request);
bool do_queue(struct request *request);
bool do_rate(struct request *request);
void restore_link(struct link *link);

/* control_board.c */
bool do_board(struct request *request);
bool do_journal(struct request *request);
bool do_module(struct request *request);
bool do_registers(struct request *request);
bool do_training(struct request *request);

#endif
