/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Queues of QPs that wait for their turn to send.
 */
#ifndef IPATH_TURN_H
#define IPATH_TURN_H

#include <linux/list.h>
#include <linux/spinlock.h>

/* The most packets that a QP may send before others get their turn. */
#define IPATH_TIME_SLICE	16

struct ipath_qp;
struct ipath_turn_queue;

/*
 * Returns how many packets could go now, out of the @depth that can when none is
 * under way. Whoever makes that grow calls ipath_turns_advance().
 */
typedef unsigned int ipath_room_fn(struct ipath_turn_queue *queue, unsigned int *depth);

/* In front of an SDMA ring, a loopback queue, a peer's budget or a paced service level. */
struct ipath_turn_queue {
	const char *name;
	ipath_room_fn *room;

	/* For the next three. The numbers are also read without it. */
	spinlock_t lock;
	struct list_head waiters;
	unsigned int count;
	unsigned int promised;		/* to QPs that have been called and have yet to run */
};

/* A QP's place in one queue at a time. */
struct ipath_turn {
	struct ipath_qp *qp;
	struct ipath_turn_queue *queue;

	/* Under the queue's lock. */
	struct list_head link;
	u8 granted;			/* packets; not 0 once the QP has been called */

	/* Under the QP's tx.lock. */
	u8 left;			/* packets; the sender counts them down */
	bool waiting;			/* it is in the queue, or has been called */
	bool called;			/* this run of the send loop is using @granted */
};

void ipath_turns_init(struct ipath_turn_queue *queue, const char *name, ipath_room_fn *room);
void ipath_turns_advance(struct ipath_turn_queue *queue);

unsigned int ipath_turn_renew(struct ipath_turn *turn, struct ipath_turn_queue *queue);
void ipath_turn_wait(struct ipath_turn *turn);
void ipath_turn_leave(struct ipath_turn *turn);

/* Returns how many packets may go now. With none, the QP has joined @queue. */
static inline unsigned int ipath_turn_take(struct ipath_turn *turn, struct ipath_turn_queue *queue)
{
	return turn->left && turn->queue == queue ? turn->left : ipath_turn_renew(turn, queue);
}

/* These two enclose each run of the send loop. */
static inline void ipath_turn_begin(struct ipath_turn *turn)
{
	if (!turn->waiting)
		return;
	turn->left = READ_ONCE(turn->granted);
	turn->called = turn->left;
}

static inline void ipath_turn_end(struct ipath_turn *turn)
{
	turn->left = 0;
	if (turn->called)
		ipath_turn_leave(turn);
}

#endif
