// SPDX-License-Identifier: GPL-2.0
/*
 * Decides which QP sends next where there is not room for all. The send loop
 * asks under tx.lock; whoever makes room advances the queue, in any context.
 *
 * While nobody waits, a QP takes what room there is, without a lock. Otherwise it
 * joins the queue. The first waiter is called when there is room for its whole
 * turn, which is promised to it until its tasklet has run. Each turn that ends
 * advances the queue, so one that was not used is passed on.
 */
#include "port/port.h"
#include "trace/trace.h"

/* Waiters that one hold of the lock calls. */
#define MOST_CALLS	16

void ipath_turns_init(struct ipath_turn_queue *queue, const char *name, ipath_room_fn *room)
{
	queue->name = name;
	queue->room = room;
	spin_lock_init(&queue->lock);
	INIT_LIST_HEAD(&queue->waiters);
}

static unsigned int turn_spare_room(struct ipath_turn_queue *queue, unsigned int *depth)
{
	unsigned int room = queue->room(queue, depth), promised = READ_ONCE(queue->promised);

	return room - min(room, promised);
}

/* Packets in a turn, at least 1. All turns add up to some 4,000 at a depth of 255, 256 at 64. */
static unsigned int turn_share(unsigned int depth, unsigned int waiters)
{
	unsigned int share = DIV_ROUND_UP(depth * depth, IPATH_TIME_SLICE * waiters);

	return min_t(unsigned int, share, IPATH_TIME_SLICE);
}

static void turn_call_waiters(struct ipath_turn_queue *queue)
{
	unsigned int calls;

	lockdep_assert_held(&queue->lock);
	for (calls = 0; queue->count && calls < MOST_CALLS; calls++) {
		unsigned int depth, room = turn_spare_room(queue, &depth);
		unsigned int share = turn_share(depth, queue->count);
		struct ipath_turn *turn;

		if (room < share)
			return;
		turn = list_first_entry(&queue->waiters, struct ipath_turn, link);
		list_del(&turn->link);
		WRITE_ONCE(queue->promised, queue->promised + share);
		WRITE_ONCE(queue->count, queue->count - 1);
		WRITE_ONCE(turn->granted, share);
		ipath_send_schedule(turn->qp);
	}
}

void ipath_turns_advance(struct ipath_turn_queue *queue)
{
	/* Pairs with the barrier in ipath_turn_wait(): it sees the room, or we the waiter. */
	smp_mb();
	if (!READ_ONCE(queue->count))
		return;

	scoped_guard(spinlock_irqsave, &queue->lock)
		turn_call_waiters(queue);
}

static void turn_give_up_place(struct ipath_turn *turn)
{
	struct ipath_turn_queue *queue = turn->queue;

	lockdep_assert_held(&queue->lock);
	if (turn->granted) {
		WRITE_ONCE(queue->promised, queue->promised - turn->granted);
	} else {
		list_del(&turn->link);
		WRITE_ONCE(queue->count, queue->count - 1);
	}
	WRITE_ONCE(turn->granted, 0);
	turn->waiting = false;
	turn->called = false;
}

/* Ends the turn. The QP's tasklet runs when the next one has come. */
void ipath_turn_wait(struct ipath_turn *turn)
{
	struct ipath_turn_queue *queue = turn->queue;

	lockdep_assert_held(&turn->qp->tx.lock);
	turn->left = 0;
	if (turn->waiting && !turn->called)
		return;

	spin_lock(&queue->lock);
	if (turn->called)
		turn_give_up_place(turn);
	if (ipath_qp_is_management(turn->qp))
		list_add(&turn->link, &queue->waiters);
	else
		list_add_tail(&turn->link, &queue->waiters);
	WRITE_ONCE(queue->count, queue->count + 1);
	turn->waiting = true;
	trace_ipath_turn_wait(turn->qp, queue);

	/* Pairs with the barrier in ipath_turns_advance(). */
	smp_mb();
	turn_call_waiters(queue);
	spin_unlock(&queue->lock);
}

/* On return the queue schedules the QP's tasklet no more. */
void ipath_turn_leave(struct ipath_turn *turn)
{
	struct ipath_turn_queue *queue = turn->queue;

	lockdep_assert_held(&turn->qp->tx.lock);
	turn->left = 0;
	if (!turn->waiting)
		return;

	spin_lock(&queue->lock);
	turn_give_up_place(turn);
	turn_call_waiters(queue);
	spin_unlock(&queue->lock);
}

/* ipath_turn_take() for a QP that has no packets left of a turn in @queue. */
unsigned int ipath_turn_renew(struct ipath_turn *turn, struct ipath_turn_queue *queue)
{
	unsigned int depth;

	if (turn->queue != queue) {
		ipath_turn_leave(turn);
		turn->queue = queue;
	}
	/* The last ACK of a QP that is being reset cannot wait. */
	if (turn->qp->state == IB_QPS_RESET)
		turn->left = 1;
	if (!turn->left && !READ_ONCE(queue->count))
		turn->left = min_t(unsigned int, turn_spare_room(queue, &depth), IPATH_TIME_SLICE);
	if (!turn->left)
		ipath_turn_wait(turn);
	return turn->left;
}
