// SPDX-License-Identifier: GPL-2.0
/*
 * The send loop of a QP, and all that can wake it: posting, its two timers, its
 * CQs and the SDMA engines. The loop runs under s_lock, in the tasklet or in the
 * caller of ipath_post_send(). The others only schedule the tasklet.
 */
#include "ipath_transport.h"

/* How often a QP in the error state looks for receives that user space has posted. */
#define FLUSH_INTERVAL	(HZ / 10)

void ipath_send_schedule(struct ipath_qp *qp)
{
	tasklet_schedule(&qp->wakers->tasklet);
}

/* Runs the loop at @when, in jiffies, or earlier. */
void ipath_send_remind(struct ipath_qp *qp, unsigned long when)
{
	lockdep_assert_held(&qp->s_lock);
	timer_reduce(&qp->wakers->timer, when);
}

static enum ipath_step step(struct ipath_qp *qp)
{
	if (qp->transport == IB_OPCODE_RC)
		return ipath_rc_send(qp);
	if (qp->transport == IB_OPCODE_UC)
		return ipath_uc_send(qp);
	return ipath_ud_send(qp);
}

static void watch_receives(struct ipath_qp *qp)
{
	/* A kernel CQ may have woken us for a flush that had to wait. */
	if (!qp->user)
		ipath_rx_request_flush(qp);
	if (!qp->user || qp->ibqp.srq)
		return;
	if (!ipath_ring_looks_empty(&qp->rq.ring))
		ipath_rx_request_flush(qp);
	ipath_send_remind(qp, jiffies + FLUSH_INTERVAL);
}

/* Returns whether the time slice ran out. */
static bool send_slice(struct ipath_qp *qp)
{
	unsigned int port;

	lockdep_assert_held(&qp->s_lock);
	ipath_section_enter(qp->dev);
	qp->s_gathering = false;
	qp->s_turn = IPATH_TIME_SLICE;
	while (qp->s_turn && step(qp) == IPATH_STEPPED)
		qp->s_turn--;
	for (port = 0; qp->s_unlaunched; port++, qp->s_unlaunched >>= 1)
		if (qp->s_unlaunched & 1)
			ipath_sdma_launch(qp->dev->chip, port);
	ipath_section_leave(qp->dev);
	return !qp->s_turn;
}

void ipath_send_run(struct ipath_qp *qp)
{
	if (qp->state < IB_QPS_RTR)
		return;

	if (send_slice(qp))
		ipath_send_schedule(qp);
	ipath_sq_complete(qp);
	if (qp->state == IB_QPS_ERR)
		watch_receives(qp);
}

/*
 * A program may destroy its QP as soon as it has seen a message. If the ACK is
 * still with the send side, it is all that goes out in the reset state.
 */
void ipath_send_last_ack(struct ipath_qp *qp)
{
	send_slice(qp);
}

static void run_tasklet(struct tasklet_struct *tasklet)
{
	struct ipath_qp *qp = container_of(tasklet, struct ipath_wakers, tasklet)->qp;
	unsigned long flags;

	spin_lock_irqsave(&qp->s_lock, flags);
	if (qp->s_timing)
		ipath_requester_check_timer(qp);
	ipath_send_run(qp);
	spin_unlock_irqrestore(&qp->s_lock, flags);
}

static void timer_fired(struct timer_list *timer)
{
	ipath_send_schedule(container_of(timer, struct ipath_wakers, timer)->qp);
}

static enum hrtimer_restart alarm_fired(struct hrtimer *alarm)
{
	ipath_send_schedule(container_of(alarm, struct ipath_wakers, alarm)->qp);
	return HRTIMER_NORESTART;
}

/* Runs the loop at @when, or earlier. Each run sets the alarm for all that it still waits for. */
void ipath_send_alarm(struct ipath_qp *qp, ktime_t when)
{
	struct hrtimer *alarm = &qp->wakers->alarm;

	lockdep_assert_held(&qp->s_lock);
	if (!hrtimer_is_queued(alarm) || ktime_before(when, hrtimer_get_expires(alarm)))
		hrtimer_start(alarm, when, HRTIMER_MODE_ABS);
}

void ipath_send_await_room(struct ipath_qp *qp, struct ipath_port *port)
{
	struct ipath_device *dev = qp->dev;

	lockdep_assert_held(&qp->s_lock);
	spin_lock(&dev->wait_lock);
	if (list_empty(&qp->room_link) || qp->room_port != port->index)
		list_move_tail(&qp->room_link, &port->room_waiters);
	qp->room_port = port->index;
	spin_unlock(&dev->wait_lock);

	/* The engine may have made its last progress before we were on the list. */
	if (ipath_sdma_has_room(dev->chip, port->index))
		ipath_send_schedule(qp);
}

void ipath_send_await_ticket(struct ipath_qp *qp, u64 ticket)
{
	struct ipath_device *dev = qp->dev;

	lockdep_assert_held(&qp->s_lock);
	spin_lock(&dev->wait_lock);
	list_move_tail(&qp->ticket_link, &dev->ports[ipath_ticket_port(ticket)].ticket_waiters);
	spin_unlock(&dev->wait_lock);

	/* As above. */
	if (ipath_sdma_done(dev->chip, ticket))
		ipath_send_schedule(qp);
}

/*
 * Wakes as many of those who wait for room as can use it, oldest first. They may
 * use none, so the last progress, which empties the ring, wakes them all.
 */
void ipath_sdma_progressed(struct ipath_device *dev, unsigned int index, unsigned int room)
{
	unsigned int turns = room == IPATH_SDMA_ROOM ? UINT_MAX : room;
	struct ipath_port *port = &dev->ports[index];
	struct ipath_qp *qp, *next;
	unsigned long flags;

	spin_lock_irqsave(&dev->wait_lock, flags);
	list_for_each_entry_safe(qp, next, &port->room_waiters, room_link) {
		if (!turns--)
			break;
		list_del_init(&qp->room_link);
		ipath_send_schedule(qp);
	}
	list_for_each_entry_safe(qp, next, &port->ticket_waiters, ticket_link) {
		list_del_init(&qp->ticket_link);
		ipath_send_schedule(qp);
	}
	spin_unlock_irqrestore(&dev->wait_lock, flags);
}

static void init_waiter(struct ipath_cq_waiter *waiter, struct ipath_qp *qp)
{
	INIT_LIST_HEAD(&waiter->link);
	waiter->qp = qp;
}

/* The caller frees @qp->wakers. */
int ipath_send_init(struct ipath_qp *qp)
{
	struct ipath_wakers *wakers = kzalloc_obj(*wakers, GFP_KERNEL_ACCOUNT);

	if (!wakers)
		return -ENOMEM;
	wakers->qp = qp;
	init_waiter(&wakers->send_cq, qp);
	init_waiter(&wakers->recv_cq, qp);
	tasklet_setup(&wakers->tasklet, run_tasklet);
	timer_setup(&wakers->timer, timer_fired, 0);
	hrtimer_setup(&wakers->alarm, alarm_fired, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);

	qp->wakers = wakers;
	spin_lock_init(&qp->s_lock);
	INIT_LIST_HEAD(&qp->room_link);
	INIT_LIST_HEAD(&qp->ticket_link);
	return 0;
}

/* In the reset state the loop asks for nothing new, so what is stopped stays so. */
void ipath_send_stop(struct ipath_qp *qp)
{
	struct ipath_device *dev = qp->dev;

	timer_delete_sync(&qp->wakers->timer);
	hrtimer_cancel(&qp->wakers->alarm);

	spin_lock_irq(&dev->wait_lock);
	list_del_init(&qp->room_link);
	list_del_init(&qp->ticket_link);
	spin_unlock_irq(&dev->wait_lock);

	ipath_cq_purge(qp->ibqp.send_cq, &qp->wakers->send_cq);
	ipath_cq_purge(qp->ibqp.recv_cq, &qp->wakers->recv_cq);

	tasklet_kill(&qp->wakers->tasklet);
}
