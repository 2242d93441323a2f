// SPDX-License-Identifier: GPL-2.0
/*
 * Completion queues. Entries are added from any context. Handlers are called
 * from the CQ's own tasklet and work item: never from inside a verb, and never
 * twice at once.
 *
 * Upper layers size a CQ for their signalled requests, but a flush completes the
 * others too. So a kernel CQ has as many slots again for flushes, and a flush
 * that finds those taken goes on when the CQ has been polled.
 */
#include <linux/delay.h>

#include "ipath_qp.h"
#include "trace/trace.h"

/* Entries that a purge or a poll handles in one hold of the lock. */
#define ENTRY_BATCH		64
#define NOTIFY_POLL_US		50

/* User space has its own number for IB_WC_WITH_INVALIDATE. */
#define USER_WC_WITH_INVALIDATE	BIT(3)

static void cq_store_for_user(struct ib_uverbs_wc *entry, const struct ib_wc *wc)
{
	u32 flags = wc->wc_flags & (IB_WC_GRH | IB_WC_WITH_IMM);

	if (wc->wc_flags & IB_WC_WITH_INVALIDATE)
		flags |= USER_WC_WITH_INVALIDATE;

	entry->wr_id = wc->wr_id;
	entry->status = wc->status;
	entry->opcode = wc->opcode;
	entry->vendor_err = wc->vendor_err;
	entry->byte_len = wc->byte_len;
	entry->ex.imm_data = wc->ex.imm_data;
	entry->qp_num = wc->qp->qp_num;
	entry->src_qp = wc->src_qp;
	entry->wc_flags = flags;
	entry->pkey_index = wc->pkey_index;
	entry->slid = wc->slid;
	entry->sl = wc->sl;
	entry->dlid_path_bits = wc->dlid_path_bits;
	entry->port_num = wc->port_num;
}

static bool cq_is_user(const struct ipath_cq *cq)
{
	return cq->ring.entry;
}

static void cq_schedule_notify(void *data)
{
	struct ipath_cq *cq = data;

	tasklet_schedule(&cq->notify);
}

static void cq_notify_work(struct work_struct *work)
{
	local_bh_disable();
	cq_schedule_notify(container_of(work, struct ipath_cq, call_work));
	local_bh_enable();
}

/* Has the tasklet run on the vector's CPU, or here if that is offline. */
static void cq_notify_on_vector(struct ipath_cq *cq)
{
	if (cq->cpu == smp_processor_id())
		cq_schedule_notify(cq);
	/* On PREEMPT_RT a cross-CPU call may not raise a softirq. */
	else if (IS_ENABLED(CONFIG_PREEMPT_RT))
		queue_work_on(cq->cpu, system_highpri_wq, &cq->call_work);
	else if (smp_call_function_single_async(cq->cpu, &cq->call))
		cq_schedule_notify(cq);
}

static void cq_produce(struct ipath_cq *cq, void *slot, const struct ib_wc *wc, bool solicited)
{
	trace_ipath_completion(wc);
	if (cq_is_user(cq))
		cq_store_for_user(slot, wc);
	else
		*(struct ib_wc *)slot = *wc;
	ipath_ring_produce(&cq->ring);

	if (!(cq->armed & IB_CQ_NEXT_COMP) &&
	    !(cq->armed && (solicited || wc->status != IB_WC_SUCCESS)))
		return;
	cq->armed = 0;
	if (!cq->notifications++)
		cq_notify_on_vector(cq);
}

static bool cq_is_full(const struct ipath_cq *cq)
{
	return !cq_is_user(cq) && ipath_ring_ready(&cq->ring) - cq->flushes >= cq->ibcq.cqe;
}

/* The first lost entry fails all of the CQ's QPs. A later one fails its own, restarted, QP. */
static void cq_lose_entry(struct ipath_cq *cq, const struct ib_wc *wc)
{
	struct ipath_wakers *wakers = to_ipath_qp(wc->qp)->wakers;

	if (!cq->overflowed)
		list_splice_tail_init(&cq->members, &cq->victims);
	else if (wc->status == IB_WC_WR_FLUSH_ERR)
		return;
	else if (wc->qp->send_cq == &cq->ibcq)
		list_move_tail(&wakers->send_cq.link, &cq->victims);
	else
		list_move_tail(&wakers->recv_cq.link, &cq->victims);
	cq->overflowed = true;
	queue_work(to_ipath(cq->ibcq.device)->events, &cq->error_work);
}

/* Returns false if the entry is lost. A CQ that has overflowed takes no more. */
bool ipath_cq_add(struct ib_cq *ibcq, const struct ib_wc *wc, bool solicited)
{
	struct ipath_cq *cq = to_ipath_cq(ibcq);
	void *slot;

	scoped_guard(spinlock_irqsave, &cq->lock) {
		slot = cq->overflowed || cq_is_full(cq) ? NULL : ipath_ring_reserve(&cq->ring);
		if (slot)
			cq_produce(cq, slot, wc, solicited);
		else
			cq_lose_entry(cq, wc);
	}
	return slot;
}

/*
 * For every entry whose status is IB_WC_WR_FLUSH_ERR. Returns false if it must be
 * offered again; the send loop of @member's QP then runs once there is room. A
 * kernel CQ takes flushes even after an overflow, since ib_drain_qp() waits for one.
 */
bool ipath_cq_add_flush(struct ib_cq *ibcq, const struct ib_wc *wc, struct ipath_cq_member *member)
{
	struct ipath_cq *cq = to_ipath_cq(ibcq);
	unsigned long flags;
	void *slot;

	if (member->qp->user) {
		ipath_cq_add(ibcq, wc, false);
		return true;
	}

	spin_lock_irqsave(&cq->lock, flags);
	slot = cq->flushes < ibcq->cqe ? ipath_ring_reserve(&cq->ring) : NULL;
	if (slot) {
		list_del_init(&member->wait_link);
		cq->flushes++;
		cq_produce(cq, slot, wc, false);
	} else if (list_empty(&member->wait_link)) {
		list_add_tail(&member->wait_link, &cq->waiters);
	}
	spin_unlock_irqrestore(&cq->lock, flags);
	return slot;
}

/* Calls the handler once for each notification, though the tasklet runs once for several. */
static void cq_call_handler(struct tasklet_struct *tasklet)
{
	struct ipath_cq *cq = from_tasklet(cq, tasklet, notify);
	unsigned int calls = 0;

	scoped_guard(spinlock_irqsave, &cq->lock)
		swap(calls, cq->notifications);

	for (; calls && cq->ibcq.comp_handler; calls--)
		cq->ibcq.comp_handler(&cq->ibcq, cq->ibcq.cq_context);
}

static bool cq_fail_next_victim(struct ipath_cq *cq)
{
	struct ipath_cq_member *member;

	guard(mutex)(&cq->mutex);
	spin_lock_irq(&cq->lock);
	member = list_first_entry_or_null(&cq->victims, struct ipath_cq_member, link);
	if (member)
		list_move_tail(&member->link, &cq->members);
	spin_unlock_irq(&cq->lock);

	if (member)
		ipath_qp_fail_fatally(member->qp, IPATH_FAULT_CQ_OVERFLOW);
	return member;
}

static void cq_report_overflow(struct work_struct *work)
{
	struct ipath_cq *cq = container_of(work, struct ipath_cq, error_work);
	struct ib_cq *ibcq = &cq->ibcq;
	struct ib_event event = {
		.device = ibcq->device,
		.element.cq = ibcq,
		.event = IB_EVENT_CQ_ERR,
	};

	/* Only a kernel CQ's overflow is logged, so that a program cannot fill the log. */
	if (!cq->error_reported && ibcq->res.kern_name)
		ibdev_err_ratelimited(ibcq->device, "a CQ of %s has overflowed its %d entries\n",
				      ibcq->res.kern_name, ibcq->cqe);
	if (!cq->error_reported && ibcq->event_handler)
		ibcq->event_handler(&event, ibcq->cq_context);
	cq->error_reported = true;
	while (cq_fail_next_victim(cq))
		cond_resched();
}

static void cq_consume(struct ipath_cq *cq, const struct ib_wc *entry)
{
	cq->flushes -= entry->status == IB_WC_WR_FLUSH_ERR;
	ipath_ring_consume(&cq->ring);
}

/* Wakes one QP whose flush waits for room. Polling or purging its entry wakes the next. */
static void cq_wake_waiter(struct ipath_cq *cq)
{
	struct ipath_cq_member *member;

	member = list_first_entry_or_null(&cq->waiters, struct ipath_cq_member, wait_link);
	if (member && cq->flushes < cq->ibcq.cqe) {
		list_del_init(&member->wait_link);
		ipath_send_schedule(member->qp);
	}
}

int ipath_poll_cq(struct ib_cq *ibcq, int most, struct ib_wc *wc)
{
	struct ipath_cq *cq = to_ipath_cq(ibcq);
	const struct ib_wc *entry;
	unsigned int steps = 0;
	unsigned long flags;
	int count = 0;

	spin_lock_irqsave(&cq->lock, flags);
	while (count < most) {
		entry = ipath_ring_peek(&cq->ring);
		if (!entry)
			break;
		/* A purge that is under way leaves a gap of entries without a QP. */
		if (entry->qp)
			wc[count++] = *entry;
		cq_consume(cq, entry);

		if (!(++steps % ENTRY_BATCH)) {
			spin_unlock_irqrestore(&cq->lock, flags);
			spin_lock_irqsave(&cq->lock, flags);
		}
	}
	cq_wake_waiter(cq);
	spin_unlock_irqrestore(&cq->lock, flags);
	return count;
}

/* @position counts entries as the ring's @consumed does. */
static struct ib_wc *cq_entry_at(const struct ipath_ring *ring, u32 position)
{
	return ipath_ring_slot(ring, (ring->tail + position - ring->consumed) % ring->slots);
}

static void cq_pause_purge(struct ipath_cq *cq, u32 steps) __must_hold(&cq->lock)
{
	if (steps % ENTRY_BATCH)
		return;
	spin_unlock_irq(&cq->lock);
	cond_resched();
	spin_lock_irq(&cq->lock);
}

/* Moves the entries that stay towards the head, so that the gap ends up at the tail. */
static void cq_remove_entries(struct ipath_cq *cq, const struct ib_qp *ibqp) __must_hold(&cq->lock)
{
	static const struct ib_wc gap = { .status = IB_WC_WR_FLUSH_ERR };
	struct ipath_ring *ring = &cq->ring;
	u32 from = ring->consumed + ipath_ring_ready(ring), to = from, steps = 0;
	struct ib_wc *entry;

	while ((s32)(from - ring->consumed) > 0) {
		entry = cq_entry_at(ring, --from);
		if (entry->qp == ibqp) {
			cq->flushes += entry->status != IB_WC_WR_FLUSH_ERR;
			*entry = gap;
		} else if (--to != from) {
			*cq_entry_at(ring, to) = *entry;
			*entry = gap;
		}
		cq_pause_purge(cq, ++steps);
	}
	while ((s32)(to - ring->consumed) > 0) {
		cq_consume(cq, &gap);
		cq_pause_purge(cq, ++steps);
	}
}

/*
 * Takes all that refers to a QP in the reset state out of a kernel CQ: its owner
 * may now free the QP, and whatever the entries stand for. Sleeps.
 */
void ipath_cq_purge(struct ib_cq *ibcq, struct ipath_cq_member *member)
{
	struct ipath_cq *cq = to_ipath_cq(ibcq);

	if (member->qp->user)
		return;

	guard(mutex)(&cq->mutex);
	spin_lock_irq(&cq->lock);
	list_del_init(&member->wait_link);
	cq_remove_entries(cq, &member->qp->ibqp);
	cq_wake_waiter(cq);
	spin_unlock_irq(&cq->lock);
}

void ipath_cq_join(struct ib_cq *ibcq, struct ipath_cq_member *member, struct ipath_qp *qp)
{
	struct ipath_cq *cq = to_ipath_cq(ibcq);

	member->qp = qp;
	INIT_LIST_HEAD(&member->wait_link);
	scoped_guard(spinlock_irq, &cq->lock)
		list_add_tail(&member->link, &cq->members);
}

/* For a QP in the reset state. Sleeps. */
void ipath_cq_leave(struct ib_cq *ibcq, struct ipath_cq_member *member)
{
	struct ipath_cq *cq = to_ipath_cq(ibcq);

	guard(mutex)(&cq->mutex);
	scoped_guard(spinlock_irq, &cq->lock)
		list_del(&member->link);
}

int ipath_req_notify_cq(struct ib_cq *ibcq, enum ib_cq_notify_flags flags)
{
	struct ipath_cq *cq = to_ipath_cq(ibcq);
	unsigned long irq_flags;
	bool missed;

	spin_lock_irqsave(&cq->lock, irq_flags);
	cq->armed |= flags & IB_CQ_SOLICITED_MASK;
	missed = (flags & IB_CQ_REPORT_MISSED_EVENTS) && !ipath_ring_looks_empty(&cq->ring);
	spin_unlock_irqrestore(&cq->lock, irq_flags);
	return missed;
}

static bool cq_is_notifying(struct ipath_cq *cq)
{
	bool notifying;

	scoped_guard(spinlock_irq, &cq->lock)
		notifying = cq->notifications;
	return notifying;
}

/* Sleeps until no handler runs or is scheduled, so that none restarts ib_core's polling. */
int ipath_pre_destroy_cq(struct ib_cq *ibcq)
{
	struct ipath_cq *cq = to_ipath_cq(ibcq);

	cancel_work_sync(&cq->error_work);
	/* A cross-CPU call that schedules the tasklet may still be on its way. */
	while (cq_is_notifying(cq))
		fsleep(NOTIFY_POLL_US);
	flush_work(&cq->call_work);
	tasklet_kill(&cq->notify);
	return 0;
}

void ipath_cq_init(struct ipath_cq *cq, unsigned int comp_vector)
{
	/* Kernel users count on vectors that wrap round. */
	cq->cpu = cpumask_nth(comp_vector % num_present_cpus(), cpu_present_mask);
	spin_lock_init(&cq->lock);
	mutex_init(&cq->mutex);
	INIT_LIST_HEAD(&cq->members);
	INIT_LIST_HEAD(&cq->victims);
	INIT_LIST_HEAD(&cq->waiters);
	INIT_CSD(&cq->call, cq_schedule_notify, cq);
	INIT_WORK(&cq->call_work, cq_notify_work);
	tasklet_setup(&cq->notify, cq_call_handler);
	INIT_WORK(&cq->error_work, cq_report_overflow);
}
