// SPDX-License-Identifier: GPL-2.0
/*
 * Who runs a receive context, and the work that reaches it from software: copies
 * of packets, flushes, and calls that must not overlap a batch.
 *
 * Whoever sets RX_OWNED owns the context, for one batch or one call. Whoever has
 * work for it sets RX_AGAIN, and an owner that finds that bit as it lets go
 * schedules irq_poll. So nobody waits for the context, except asleep.
 */
#include <linux/delay.h>
#include <linux/wait_bit.h>

#include "port/port.h"

#define RX_OWNED	BIT(0)
#define RX_AGAIN	BIT(1)
#define RX_DISARMED	BIT(2)	/* the chip has used up its interrupt */

/* Packets and flushes in a batch. The first is enough for a few lone messages and their ACKs. */
#define INTERRUPT_BATCH	8
#define POLL_BATCH	64
#define CALLS_A_BATCH	4

/* Each kind has its own room, so that a flood of one holds up no other. */
static const unsigned int queue_limits[IPATH_QUEUED_KINDS] = {
	[IPATH_QUEUED_IN_TURN] = 128,
	[IPATH_QUEUED_LONE] = 32,
	[IPATH_QUEUED_ANSWER] = 2048,
	[IPATH_QUEUED_FORWARDED] = 2048,
};

struct rx_call {
	struct list_head link;
	ipath_rx_fn *function;
	void *argument;
	struct completion done;
};

struct ipath_rx *ipath_rx_of(struct ipath_port *port, u32 qpn)
{
	return &port->rx[ipath_context_of_qpn(port->dev->chip, qpn)];
}

/*
 * On PREEMPT_RT a softirq can run in any user's task, and be preempted there. Another
 * task can then enter it too, which irq_poll does not survive.
 */
static void schedule_batch(struct ipath_rx *rx)
{
	if (IS_ENABLED(CONFIG_PREEMPT_RT))
		queue_work(rx->port->dev->batches, &rx->batch_work);
	else
		irq_poll_sched(&rx->poll);
}

/* These three are fully ordered. Each pairs with the others, and with the start of a batch. */
static bool claim_context(struct ipath_rx *rx, int more_bits)
{
	return !(atomic_fetch_or(RX_OWNED | more_bits, &rx->state) & RX_OWNED);
}

static void let_go(struct ipath_rx *rx)
{
	if (atomic_fetch_andnot(RX_OWNED, &rx->state) & RX_AGAIN)
		schedule_batch(rx);
}

static void kick_context(struct ipath_rx *rx)
{
	if (!(atomic_fetch_or(RX_AGAIN, &rx->state) & (RX_OWNED | RX_AGAIN)))
		schedule_batch(rx);
}

static unsigned int queue_room(struct ipath_rx *rx, enum ipath_queued_kind kind)
{
	return queue_limits[kind] - min(queue_limits[kind], READ_ONCE(rx->queued[kind]));
}

static unsigned int loopback_room(struct ipath_turn_queue *turns, unsigned int *depth)
{
	*depth = queue_limits[IPATH_QUEUED_IN_TURN];
	return queue_room(container_of(turns, struct ipath_rx, turns), IPATH_QUEUED_IN_TURN);
}

/* Returns a packet that lacks only its payload, or NULL if there is no room for it. */
struct ipath_queued *ipath_queued_alloc(struct ipath_rx *rx, enum ipath_queued_kind kind,
					const void *header, u32 header_bytes, u32 payload_bytes)
{
	u32 length = header_bytes + ALIGN(payload_bytes, 4);
	struct ipath_queued *queued;

	/* A turn is a promise of room. */
	if (kind != IPATH_QUEUED_IN_TURN && !queue_room(rx, kind))
		return NULL;
	queued = kmalloc(struct_size(queued, bytes, length), GFP_ATOMIC | __GFP_NOWARN);
	if (!queued)
		return NULL;
	queued->kind = kind;
	queued->member = 0;
	queued->count = 1;
	queued->loan = NULL;
	queued->length = length;
	memcpy(queued->bytes, header, header_bytes);
	return queued;
}

void ipath_queued_free(struct ipath_queued *queued)
{
	if (queued->loan) {
		ipath_loan_end(queued->loan);
		kfree(queued->loan);
		/* Fully ordered; pairs with the acquire in ipath_qp_has_lent(). */
		if (atomic_dec_and_test(queued->lent))
			wake_up_var(queued->lent);
	}
	kfree(queued);
}

/* With @qp, this fails if @rx is no longer that QP's owner. */
bool ipath_rx_enqueue(struct ipath_rx *rx, struct ipath_queued *queued, const struct ipath_qp *qp)
{
	bool wanted, forwarded = queued->kind == IPATH_QUEUED_FORWARDED;
	unsigned long flags;

	spin_lock_irqsave(&rx->queue_lock, flags);
	wanted = !qp || READ_ONCE(qp->owner) == rx;
	if (wanted) {
		list_add_tail(&queued->link, &rx->packets[forwarded]);
		WRITE_ONCE(rx->queued[queued->kind], rx->queued[queued->kind] + queued->count);
		WRITE_ONCE(rx->has_packets[forwarded], true);
	}
	spin_unlock_irqrestore(&rx->queue_lock, flags);
	if (wanted)
		kick_context(rx);
	return wanted;
}

/* The owner has seen that there is one. */
struct ipath_queued *ipath_rx_dequeue(struct ipath_rx *rx, bool forwarded)
{
	struct ipath_queued *queued;

	scoped_guard(spinlock_irqsave, &rx->queue_lock) {
		queued = list_first_entry(&rx->packets[forwarded], struct ipath_queued, link);
		list_del(&queued->link);
		WRITE_ONCE(rx->queued[queued->kind], rx->queued[queued->kind] - queued->count);
		WRITE_ONCE(rx->has_packets[forwarded], !list_empty(&rx->packets[forwarded]));
	}

	rx->made_room |= queued->kind == IPATH_QUEUED_IN_TURN;
	return queued;
}

static void add_flush(struct ipath_rx *rx, struct ipath_qp *qp)
{
	scoped_guard(spinlock_irqsave, &rx->queue_lock) {
		if (list_empty(&qp->wakers->flush_link))
			list_add_tail(&qp->wakers->flush_link, &rx->flushes);
		WRITE_ONCE(rx->has_flushes, true);
	}
}

/* Asks the owner of a QP in the error state to flush its receives. */
void ipath_rx_request_flush(struct ipath_qp *qp)
{
	lockdep_assert_held(&qp->tx.lock);
	add_flush(qp->owner, qp);
	kick_context(qp->owner);
}

/* Only in a call to the QP's owner. */
void ipath_rx_cancel_flush(struct ipath_qp *qp)
{
	lockdep_assert_held(&qp->tx.lock);
	scoped_guard(spinlock, &qp->owner->queue_lock)
		list_del_init(&qp->wakers->flush_link);
}

void ipath_rx_flush_one(struct ipath_rx *rx)
{
	struct ipath_wakers *first;

	scoped_guard(spinlock_irqsave, &rx->queue_lock) {
		first = list_first_entry_or_null(&rx->flushes, struct ipath_wakers, flush_link);
		if (first)
			list_del_init(&first->flush_link);
		WRITE_ONCE(rx->has_flushes, !list_empty(&rx->flushes));
	}

	if (first && ipath_receive_flush(first->qp))
		add_flush(rx, first->qp);
}

/*
 * Gives a QP that has migrated to the context at which its packets now arrive.
 * They must not overtake those that were forwarded here, so it may stay for now.
 */
static void hand_on(struct ipath_rx *rx, struct ipath_qp *qp)
{
	unsigned long flags;

	spin_lock_irqsave(&qp->tx.lock, flags);
	spin_lock(&rx->queue_lock);
	if (qp->owner == rx && qp->state != IB_QPS_ERR && !rx->queued[IPATH_QUEUED_FORWARDED])
		ipath_qp_choose_owner(qp);
	spin_unlock(&rx->queue_lock);
	spin_unlock_irqrestore(&qp->tx.lock, flags);
}

/* Returns whether any are left. */
static bool run_calls(struct ipath_rx *rx)
{
	struct rx_call *call;
	unsigned int i;

	for (i = 0; i < CALLS_A_BATCH && READ_ONCE(rx->has_calls); i++) {
		scoped_guard(spinlock_irqsave, &rx->queue_lock) {
			call = list_first_entry(&rx->calls, struct rx_call, link);
			list_del(&call->link);
			WRITE_ONCE(rx->has_calls, !list_empty(&rx->calls));
		}

		if (call->function)
			call->function(rx, call->argument);
		complete(&call->done);
	}
	return READ_ONCE(rx->has_calls);
}

static void release_entries(struct ipath_rx *rx, bool busy)
{
	bool arm = false;

	/* Giving entries back without arming may also disarm. */
	rx->must_arm |= ipath_context_consumed(rx->context);
	if (!busy)
		swap(arm, rx->must_arm);
	ipath_context_release(rx->context, arm);
}

static void run_batch(struct ipath_rx *rx, unsigned int budget)
{
	bool busy;

	/* Fully ordered; pairs with claim_context() and kick_context(), whose work we then see. */
	if (atomic_fetch_andnot(RX_AGAIN | RX_DISARMED, &rx->state) & RX_DISARMED)
		rx->must_arm = true;

	rcu_read_lock();
	busy = ipath_rx_serve(rx, budget);
	rcu_read_unlock();
	ipath_region_release(&rx->region);
	if (rx->migrated)
		hand_on(rx, rx->migrated);
	rx->migrated = NULL;

	/* The interrupt saves a register write by leaving this to the poll that follows. */
	if (!busy || budget == POLL_BATCH)
		release_entries(rx, busy);
	if (rx->made_room)
		ipath_turns_advance(&rx->turns);
	rx->made_room = false;

	if (run_calls(rx) || busy)
		atomic_or(RX_AGAIN, &rx->state);
	let_go(rx);
}

void ipath_rx_interrupt(struct ipath_rx *rx)
{
	if (claim_context(rx, RX_AGAIN | RX_DISARMED))
		run_batch(rx, INTERRUPT_BATCH);
}

static void poll_in_work(struct work_struct *work)
{
	struct ipath_rx *rx = container_of(work, struct ipath_rx, batch_work);

	local_bh_disable();
	if (claim_context(rx, RX_AGAIN))
		run_batch(rx, POLL_BATCH);
	local_bh_enable();
}

static int poll_context(struct irq_poll *iop, int budget)
{
	struct ipath_rx *rx = container_of(iop, struct ipath_rx, poll);

	/* First, so that whoever lets go of the context from now on can schedule it anew. */
	irq_poll_complete(iop);
	if (claim_context(rx, RX_AGAIN))
		run_batch(rx, POLL_BATCH);
	/* All of the budget would say that the poll has not been completed. */
	return budget - 1;
}

static void hand_to_owner(struct ipath_rx *rx, ipath_rx_fn *function, void *argument)
{
	struct rx_call call = { .function = function, .argument = argument };

	init_completion(&call.done);
	spin_lock_irq(&rx->queue_lock);
	list_add_tail(&call.link, &rx->calls);
	WRITE_ONCE(rx->has_calls, true);
	kick_context(rx);
	spin_unlock_irq(&rx->queue_lock);
	wait_for_completion(&call.done);
}

/* A task may own a context only while it cannot be preempted, which on PREEMPT_RT is never. */
static bool call_as_owner(struct ipath_rx *rx, ipath_rx_fn *function, void *argument)
{
	bool owned;

	if (IS_ENABLED(CONFIG_PREEMPT_RT))
		return false;

	local_irq_disable();
	owned = claim_context(rx, 0);
	if (owned) {
		function(rx, argument);
		let_go(rx);
	}
	local_irq_enable();
	return owned;
}

/* Runs @function as the context's owner, between two batches. May sleep. */
void ipath_rx_call(struct ipath_rx *rx, ipath_rx_fn *function, void *argument)
{
	if (!call_as_owner(rx, function, argument))
		hand_to_owner(rx, function, argument);
}

/* Sleeps until the batches that are running have ended. Later ones see the caller's writes. */
void ipath_rx_synchronize(struct ipath_device *dev)
{
	unsigned int p, i;

	/* Pairs with claim_context(): the next owner sees our writes, or we see that owner. */
	smp_mb();
	for (p = 0; p < dev->info.ports; p++) {
		for (i = 0; i < dev->info.contexts; i++) {
			struct ipath_rx *rx = &dev->ports[p].rx[i];

			/* Pairs with let_go(): the last batch's accesses are over. */
			if (atomic_read_acquire(&rx->state) & RX_OWNED)
				hand_to_owner(rx, NULL, NULL);
		}
	}
}

static void rewind_context(struct ipath_rx *rx, void *unused)
{
	ipath_context_rewind(rx->context);
	rx->must_arm = false;
}

/* For a context that the chip has stopped filling, and will start anew. */
void ipath_rx_rewind(struct ipath_rx *rx)
{
	hand_to_owner(rx, rewind_context, NULL);
}

void ipath_rx_init(struct ipath_port *port, unsigned int index)
{
	struct ipath_rx *rx = &port->rx[index];

	rx->port = port;
	irq_poll_init(&rx->poll, POLL_BATCH, poll_context);
	INIT_WORK(&rx->batch_work, poll_in_work);
	INIT_LIST_HEAD(&rx->acks);
	spin_lock_init(&rx->queue_lock);
	INIT_LIST_HEAD(&rx->packets[false]);
	INIT_LIST_HEAD(&rx->packets[true]);
	INIT_LIST_HEAD(&rx->flushes);
	INIT_LIST_HEAD(&rx->calls);
	ipath_turns_init(&rx->turns, "loopback", loopback_room);
	rx->context = ipath_context_bind(port->dev->chip, port->index, index, rx);
}

/* Once nothing brings new work. The softirq may still be running, until a grace period ends. */
void ipath_rx_drain(struct ipath_rx *rx)
{
	while (atomic_read(&rx->state) & (RX_OWNED | RX_AGAIN))
		fsleep(USEC_PER_MSEC);
	irq_poll_disable(&rx->poll);
	flush_work(&rx->batch_work);
}
