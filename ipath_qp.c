// SPDX-License-Identifier: GPL-2.0
/*
 * The table of QPs, their asynchronous events, and the changes of state that a QP makes
 * by itself. A QP that is found in the table lives until the receive batch ends.
 */
#include "ipath_send.h"
#include "trace/trace.h"

struct ipath_qp *ipath_qp_find(struct ipath_port *port, u32 qpn)
{
	if (qpn < IPATH_FIRST_QPN)
		return rcu_dereference(port->management_qps[qpn]);
	return xa_load(&port->dev->qps, qpn);
}

/* Any context. Events keep their order, and merge with one of their type that is still waiting. */
void ipath_qp_event(struct ipath_qp *qp, enum ib_event_type type)
{
	s64 events = atomic64_read(&qp->events);
	unsigned int shift;

	/* A QP has eight types of event, and none is 0. */
	do {
		for (shift = 0; (u8)(events >> shift); shift += BITS_PER_BYTE)
			if ((u8)(events >> shift) == type)
				return;
	} while (!atomic64_try_cmpxchg(&qp->events, &events, events | (u64)type << shift));
	queue_work(qp->dev->events, &qp->event_work);
}

void ipath_qp_deliver_events(struct work_struct *work)
{
	struct ipath_qp *qp = container_of(work, struct ipath_qp, event_work);
	struct ib_event event = { .device = qp->ibqp.device, .element.qp = &qp->ibqp };
	u64 events = atomic64_xchg(&qp->events, 0);

	for (; events && qp->ibqp.event_handler; events >>= BITS_PER_BYTE) {
		event.event = (u8)events;
		qp->ibqp.event_handler(&event, qp->ibqp.qp_context);
	}
}

/* Puts a fault that @qp has found into the trace and the debug log. Any context. */
void ipath_qp_log_fault(const struct ipath_qp *qp, enum ipath_fault fault)
{
	trace_ipath_qp_fault(qp, fault);
	ibdev_dbg_ratelimited(qp->ibqp.device, "QP %u: fault %s\n", qp->ibqp.qp_num,
			      ipath_fault_name(fault));
}

void ipath_qp_set_state(struct ipath_qp *qp, enum ib_qp_state state)
{
	trace_ipath_qp_state(qp, state);
	WRITE_ONCE(qp->state, state);
}

/* Counts a failure of either side, for diagnostics. */
void ipath_qp_note_error(struct ipath_qp *qp, enum ib_wc_status status)
{
	qp->tx.errors++;
	qp->tx.last_error = status;
}

/* Enters SQE or ERR. The completions that follow have @fault as their vendor_err. */
void ipath_qp_stop(struct ipath_qp *qp, enum ib_qp_state state, enum ipath_fault fault)
{
	lockdep_assert_held(&qp->tx.lock);

	ipath_qp_log_fault(qp, fault);
	WRITE_ONCE(qp->tx.fault, fault);
	ipath_qp_set_state(qp, state);
}

/* Enters the error state, from any context. Each side of the QP then flushes its own queue. */
void ipath_qp_fail(struct ipath_qp *qp, enum ipath_fault fault)
{
	if (qp->state == IB_QPS_ERR)
		return;
	ipath_qp_stop(qp, IB_QPS_ERR, fault);
	qp->tx.timing = false;
	ipath_peer_leave(qp);
	ipath_sq_withdraw(qp);
	ipath_rx_request_flush(qp);
	ipath_send_schedule(qp);
}

void ipath_qp_fail_fatally(struct ipath_qp *qp, enum ipath_fault fault)
{
	spin_lock_irq(&qp->tx.lock);
	if (qp->state != IB_QPS_RESET && qp->state != IB_QPS_ERR) {
		ipath_qp_event(qp, IB_EVENT_QP_FATAL);
		ipath_qp_fail(qp, fault);
	}
	spin_unlock_irq(&qp->tx.lock);
}

/* Fails all QPs but QP0 and QP1, so that local tools can still query the node. */
void ipath_qps_fail(struct ipath_device *dev)
{
	struct ipath_qp *qp;
	unsigned long qpn;

	guard(mutex)(&dev->qp_mutex);
	xa_for_each(&dev->qps, qpn, qp) {
		ipath_qp_fail_fatally(qp, IPATH_FAULT_DEVICE);
		cond_resched();
	}
}

/* Any context. Packets from another port are forwarded to the owner, until it hands the QP on. */
void ipath_qp_migrate(struct ipath_qp *qp)
{
	lockdep_assert_held(&qp->tx.lock);
	WRITE_ONCE(qp->primary, !qp->primary);
	WRITE_ONCE(qp->migration, IB_MIG_MIGRATED);
	qp->has_alternate = false;
	qp->tx.retries = 0;
	qp->tx.timed_out = false;
	ipath_qp_event(qp, IB_EVENT_PATH_MIG);
}

/* The QP's owner calls this between batches, and must then leave the receive side alone. */
void ipath_qp_choose_owner(struct ipath_qp *qp)
{
	lockdep_assert_held(&qp->tx.lock);
	/* Pairs with the acquire in ipath_rx_deliver(). */
	smp_store_release(&qp->owner, ipath_rx_of(ipath_qp_port(qp), qp->ibqp.qp_num));
}
