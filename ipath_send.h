/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A QP's send side: the send queue, the loop that works through it, and the way out.
 */
#ifndef IPATH_SEND_H
#define IPATH_SEND_H

#include "ipath_qp.h"

/* With this many WQEs unacknowledged, or posted without a break, latency is not a QP's aim. */
#define IPATH_STREAM		8

/* What came of one step of the send loop. */
enum ipath_step {
	IPATH_STEPPED,		/* packets have gone, or something else has been done */
	IPATH_IDLE,		/* nothing to do until something happens */
	IPATH_BLOCKED,		/* no resource; the tasklet will run when there is */
	IPATH_UNREADABLE,	/* a key does not cover the payload; see tx.key_fault */
};

/* The names under which a QP's packets can be withdrawn from an SDMA ring. ACKs have none. */
static inline const void *ipath_requests_of(const struct ipath_qp *qp)
{
	return &qp->wqes;
}

static inline const void *ipath_responses_of(const struct ipath_qp *qp)
{
	return &qp->responses;
}

static inline bool ipath_wqe_is_rd_atomic(const struct ipath_wqe *wqe)
{
	return wqe->kind == IPATH_READ || wqe->kind == IPATH_ATOMIC;
}

static inline struct ipath_span ipath_wqe_span(struct ipath_qp *qp, const struct ipath_wqe *wqe,
					       u32 offset, int access)
{
	return (struct ipath_span){
		qp->ibqp.pd, &qp->tx.region, wqe->sges, wqe->count, offset, access
	};
}

/* Whether a receive context may still read the QP's memory, for a packet in loopback. */
static inline bool ipath_qp_has_lent(const struct ipath_qp *qp)
{
	/* Pairs with the decrement in ipath_queued_free(). */
	return atomic_read_acquire(&qp->lent);
}

/* Whether so many WQEs are under way that sharing a doorbell matters more than latency. */
static inline bool ipath_sq_has_backlog(const struct ipath_qp *qp)
{
	return qp->tx.posted - qp->tx.acked >= IPATH_STREAM || qp->tx.share.crowded ||
	       (qp->tx.streak >= IPATH_STREAM && qp->tx.posted - qp->tx.sending > 1);
}

/* Whether the WQE at tx.sending exists, and may be worked on in this state. */
static inline bool ipath_sq_has_work(const struct ipath_qp *qp)
{
	if (qp->state == IB_QPS_SQD)
		return qp->tx.sending != qp->tx.started;
	return qp->state == IB_QPS_RTS && qp->tx.sending != qp->tx.posted;
}

/* ipath_egress.c */
enum ipath_step ipath_egress(struct ipath_qp *qp, struct ipath_outgoing *out);

/* ipath_send_loop.c */
void ipath_send_init_port(struct ipath_port *port);
int ipath_send_init(struct ipath_qp *qp);
void ipath_send_remind(struct ipath_qp *qp, unsigned long when);
void ipath_send_soon(struct ipath_qp *qp);
void ipath_send_run(struct ipath_qp *qp);
void ipath_send_last_ack(struct ipath_qp *qp);
void ipath_send_stop(struct ipath_qp *qp);
void ipath_send_await_ticket(struct ipath_qp *qp, u64 ticket);

/* ipath_sq.c */
enum ipath_fault ipath_sq_start(struct ipath_qp *qp, struct ipath_wqe *wqe);
enum ipath_step ipath_sq_send(struct ipath_qp *qp, struct ipath_wqe *wqe, u32 packets);
void ipath_sq_fail_locally(struct ipath_qp *qp, enum ipath_fault fault);
void ipath_sq_finish(struct ipath_qp *qp, enum ib_wc_status status);
void ipath_sq_complete(struct ipath_qp *qp);
void ipath_sq_withdraw(struct ipath_qp *qp);
void ipath_sq_fail(struct ipath_qp *qp, enum ib_wc_status status, enum ipath_fault fault);

/* ipath_uc.c, ipath_ud.c */
enum ipath_step ipath_uc_send(struct ipath_qp *qp);
enum ipath_step ipath_ud_send(struct ipath_qp *qp);

#endif
