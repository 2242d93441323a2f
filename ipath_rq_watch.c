// SPDX-License-Identifier: GPL-2.0
/*
 * Finds the receives that user space posts to QPs in the error state. Posting
 * makes no system call, so a work item has to look at the rings. It looks at all
 * the QPs that were active lately, and at a fixed number of the idle ones.
 */
#include "ipath_transport.h"

#define LOOK_INTERVAL	(HZ / 10)
#define RECENT_JIFFIES	HZ
#define IDLE_LOOKS	256

/* From the send loop of a user QP in the error state. */
void ipath_rq_watch(struct ipath_qp *qp)
{
	struct ipath_rq_watcher *watcher = &qp->dev->rq_watcher;
	struct ipath_wakers *wakers = qp->wakers;

	lockdep_assert_held(&qp->tx.lock);
	spin_lock(&watcher->lock);
	wakers->watched_since = jiffies;
	list_move_tail(&wakers->watch_link, &watcher->recent);
	spin_unlock(&watcher->lock);

	qp->tx.watched = true;
	queue_delayed_work(qp->dev->events, &watcher->work, LOOK_INTERVAL);
}

void ipath_rq_unwatch(struct ipath_qp *qp)
{
	struct ipath_rq_watcher *watcher = &qp->dev->rq_watcher;

	lockdep_assert_held(&qp->tx.lock);
	if (!qp->tx.watched)
		return;
	spin_lock(&watcher->lock);
	list_del_init(&qp->wakers->watch_link);
	spin_unlock(&watcher->lock);
}

/* Takes up to @most QPs from the head of @list, and puts each at a tail. */
static void look_at_rings(struct ipath_rq_watcher *watcher, struct list_head *list,
			  unsigned int most)
{
	LIST_HEAD(due);

	spin_lock_irq(&watcher->lock);
	list_splice_init(list, &due);
	for (; most && !list_empty(&due); most--) {
		struct ipath_wakers *wakers = list_first_entry(&due, typeof(*wakers), watch_link);
		bool recent = time_before(jiffies, wakers->watched_since + RECENT_JIFFIES);

		list_move_tail(&wakers->watch_link, recent ? &watcher->recent : &watcher->idle);
		if (ipath_ring_looks_ready(&wakers->qp->rq.ring))
			ipath_send_schedule(wakers->qp);

		spin_unlock_irq(&watcher->lock);
		cond_resched();
		spin_lock_irq(&watcher->lock);
	}
	list_splice(&due, list);
	spin_unlock_irq(&watcher->lock);
}

static void watch_rings(struct work_struct *work)
{
	struct ipath_device *dev = container_of(work, struct ipath_device, rq_watcher.work.work);
	struct ipath_rq_watcher *watcher = &dev->rq_watcher;

	look_at_rings(watcher, &watcher->idle, IDLE_LOOKS);
	look_at_rings(watcher, &watcher->recent, IPATH_MAX_QP);

	spin_lock_irq(&watcher->lock);
	if (!list_empty(&watcher->recent) || !list_empty(&watcher->idle))
		queue_delayed_work(dev->events, &watcher->work, LOOK_INTERVAL);
	spin_unlock_irq(&watcher->lock);
}

void ipath_rq_watcher_init(struct ipath_rq_watcher *watcher)
{
	spin_lock_init(&watcher->lock);
	INIT_LIST_HEAD(&watcher->recent);
	INIT_LIST_HEAD(&watcher->idle);
	INIT_DELAYED_WORK(&watcher->work, watch_rings);
}
