// SPDX-License-Identifier: GPL-2.0
/*
 * The send loop of a QP, and all that can wake it: posting, its two timers, its
 * CQs, its turn and its tickets. The loop runs under tx.lock, in the tasklet or in
 * the caller of ipath_post_send(). The others only schedule the tasklet.
 */
#include "ipath_rc.h"

/* How soon to look again for what wakes nobody, such as the VL15 buffer or memory. */
#define RETRY_US	50

void ipath_send_schedule(struct ipath_qp *qp)
{
	tasklet_schedule(&qp->wakers->tasklet);
}

/* Runs the loop at @when, in jiffies, or earlier. */
void ipath_send_remind(struct ipath_qp *qp, unsigned long when)
{
	lockdep_assert_held(&qp->tx.lock);
	timer_reduce(&qp->wakers->timer, when);
}

static enum ipath_step send_step(struct ipath_qp *qp)
{
	if (qp->transport == IB_OPCODE_RC)
		return ipath_rc_send(qp);
	if (qp->transport == IB_OPCODE_UC)
		return ipath_uc_send(qp);
	return ipath_ud_send(qp);
}

static unsigned int sdma_room(struct ipath_turn_queue *turns, unsigned int *depth)
{
	struct ipath_port *port = container_of(turns, struct ipath_port, sdma_turns);

	return ipath_sdma_room(port->dev->chip, port->index, depth);
}

/* Returns whether the time slice has ended with work left. */
static bool send_slice(struct ipath_qp *qp)
{
	struct ipath_wakers *wakers = qp->wakers;
	unsigned int port;

	lockdep_assert_held(&qp->tx.lock);
	ipath_turn_begin(&wakers->way_out);
	ipath_turn_begin(&wakers->peer_turn);
	ipath_turn_begin(&wakers->pace);
	qp->tx.coalescing = false;
	qp->tx.slice = IPATH_TIME_SLICE;
	while (qp->tx.slice && send_step(qp) == IPATH_STEPPED)
		qp->tx.slice--;
	for (port = 0; qp->tx.unlaunched; port++, qp->tx.unlaunched >>= 1)
		if (qp->tx.unlaunched & 1)
			ipath_sdma_launch(qp->dev->chip, port);
	ipath_turn_end(&wakers->way_out);
	ipath_turn_end(&wakers->peer_turn);
	ipath_turn_end(&wakers->pace);
	ipath_region_release(&qp->tx.region);
	return !qp->tx.slice && (ipath_sq_has_work(qp) || ipath_responder_has_work(qp));
}

void ipath_send_run(struct ipath_qp *qp)
{
	if (qp->state < IB_QPS_RTR)
		return;

	if (send_slice(qp))
		ipath_send_schedule(qp);
	ipath_sq_complete(qp);
	if (qp->state != IB_QPS_ERR)
		return;

	/* We may have been woken for a new receive, or for room in a kernel CQ. */
	ipath_rx_request_flush(qp);
	if (qp->user && !qp->ibqp.srq)
		ipath_rq_watch(qp);
}

/*
 * A program may destroy its QP as soon as it has seen a message. If the ACK is
 * still with the send side, it is all that goes out in the reset state.
 */
void ipath_send_last_ack(struct ipath_qp *qp)
{
	send_slice(qp);
	/* The loop would not use a turn now, nor pass it on. */
	ipath_turn_leave(&qp->wakers->way_out);
	ipath_turn_leave(&qp->wakers->pace);
	ipath_peer_leave(qp);
}

static void run_tasklet(struct tasklet_struct *tasklet)
{
	struct ipath_qp *qp = container_of(tasklet, struct ipath_wakers, tasklet)->qp;

	scoped_guard(spinlock_irqsave, &qp->tx.lock) {
		if (qp->tx.timing)
			ipath_ack_timer_check(qp);
		/* Responses ask the engine for no interrupt. */
		ipath_sdma_poll(qp->dev->chip, qp->tx.response_ticket);
		ipath_send_run(qp);
	}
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

	lockdep_assert_held(&qp->tx.lock);
	if (!hrtimer_is_queued(alarm) || ktime_before(when, hrtimer_get_expires(alarm)))
		hrtimer_start(alarm, when, HRTIMER_MODE_ABS);
}

void ipath_send_soon(struct ipath_qp *qp)
{
	ipath_send_alarm(qp, ktime_add_us(ktime_get(), RETRY_US));
}

static void forget_ticket(struct ipath_qp *qp)
{
	struct ipath_wakers *wakers = qp->wakers;
	struct ipath_port *port = &qp->dev->ports[ipath_ticket_port(wakers->awaited_ticket)];

	lockdep_assert_held(&qp->tx.lock);
	if (!wakers->awaited_ticket)
		return;
	spin_lock(&port->ticket_lock);
	list_del_init(&wakers->ticket_link);
	wakers->awaited_ticket = 0;
	spin_unlock(&port->ticket_lock);
}

/* Each waiter has a packet in the ring, so the list is no longer than that. */
void ipath_send_await_ticket(struct ipath_qp *qp, u64 ticket)
{
	struct ipath_port *port = &qp->dev->ports[ipath_ticket_port(ticket)];
	struct ipath_wakers *wakers = qp->wakers, *before;

	if (ipath_ticket_port(wakers->awaited_ticket) != port->index)
		forget_ticket(qp);

	spin_lock(&port->ticket_lock);
	list_del_init(&wakers->ticket_link);
	list_for_each_entry_reverse(before, &port->ticket_waiters, ticket_link)
		if (before->awaited_ticket <= ticket)
			break;
	list_add(&wakers->ticket_link, &before->ticket_link);
	wakers->awaited_ticket = ticket;
	spin_unlock(&port->ticket_lock);

	/* The engine may have made its last progress before we were on the list. */
	if (ipath_sdma_done(qp->dev->chip, ticket))
		ipath_send_schedule(qp);
}

/* After a restart, packets that are not done may have been dropped. */
void ipath_sdma_progressed(struct ipath_device *dev, unsigned int index, bool restarted)
{
	struct ipath_port *port = &dev->ports[index];
	struct ipath_wakers *wakers, *next;
	unsigned long flags;

	spin_lock_irqsave(&port->ticket_lock, flags);
	list_for_each_entry_safe(wakers, next, &port->ticket_waiters, ticket_link) {
		if (!restarted && !ipath_sdma_done(dev->chip, wakers->awaited_ticket))
			break;
		list_del_init(&wakers->ticket_link);
		ipath_send_schedule(wakers->qp);
	}
	spin_unlock_irqrestore(&port->ticket_lock, flags);

	ipath_turns_advance(&port->sdma_turns);
}

void ipath_send_init_port(struct ipath_port *port)
{
	ipath_turns_init(&port->sdma_turns, "sdma", sdma_room);
	spin_lock_init(&port->ticket_lock);
	INIT_LIST_HEAD(&port->ticket_waiters);
}

/* The caller frees @qp->wakers. */
int ipath_send_init(struct ipath_qp *qp)
{
	struct ipath_wakers *wakers = kzalloc_obj(*wakers, GFP_KERNEL_ACCOUNT);

	if (!wakers)
		return -ENOMEM;
	wakers->qp = qp;
	wakers->way_out.qp = qp;
	wakers->peer_turn.qp = qp;
	wakers->pace.qp = qp;
	INIT_LIST_HEAD(&wakers->flush_link);
	INIT_LIST_HEAD(&wakers->ticket_link);
	INIT_LIST_HEAD(&wakers->watch_link);
	tasklet_setup(&wakers->tasklet, run_tasklet);
	timer_setup(&wakers->timer, timer_fired, 0);
	hrtimer_setup(&wakers->alarm, alarm_fired, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);

	qp->wakers = wakers;
	spin_lock_init(&qp->tx.lock);
	return 0;
}

/* In the reset state the loop asks for nothing new, so what is stopped stays so. */
void ipath_send_stop(struct ipath_qp *qp)
{
	timer_delete_sync(&qp->wakers->timer);
	hrtimer_cancel(&qp->wakers->alarm);

	spin_lock_irq(&qp->tx.lock);
	forget_ticket(qp);
	ipath_rq_unwatch(qp);
	spin_unlock_irq(&qp->tx.lock);

	ipath_cq_purge(qp->ibqp.send_cq, &qp->wakers->send_cq);
	ipath_cq_purge(qp->ibqp.recv_cq, &qp->wakers->recv_cq);

	tasklet_kill(&qp->wakers->tasklet);
}
