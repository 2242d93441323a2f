/* SPDX-License-Identifier: GPL-2.0 */
/* Many connections like the one from "a" to "b". They share its buffers, and a CQ at each end. */
#ifndef SELFTESTS_CROWD_H
#define SELFTESTS_CROWD_H

#include "rig.h"

struct crowd {
	int count;
	struct end *senders, *receivers;
	struct ibv_cq *cq;		/* the senders', with room for QUEUE_DEPTH more */
	struct work work;
	int *done;			/* by each sender */
	int total;
};

/* After new_pair(), and any changes to its ends. Each sender can have @depth requests. */
struct crowd *crowd_connect(int count, int depth);

/* Has each sender post @depth requests. */
void crowd_start(struct crowd *crowd, const struct work *work, int depth);

#define start_crowd(crowd, depth, ...) \
	HERE(crowd_start(crowd, &(struct work){ .opcode = __VA_ARGS__ }, depth))

/*
 * Takes the next completion, which must be a success. One of the crowd's is counted,
 * and with @again replaced. Returns false for that of another QP on the CQ.
 */
bool crowd_next(struct crowd *crowd, bool again);

/* Keeps the senders busy until they have done @each requests on average; none may lag by half. */
void crowd_expect_fair_shares(struct crowd *crowd, int each);

/* With CHECKPOINTS=1 in the environment, says so and waits for a line of input. */
void checkpoint(void);

/* Runs @body in a process with its own context, and returns once that has returned. */
pid_t start_user(void (*body)(int argument), int argument);

/* Returns how many seconds the process takes to go. */
double kill_user(pid_t pid);

#endif
