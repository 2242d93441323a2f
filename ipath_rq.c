// SPDX-License-Identifier: GPL-2.0
/*
 * Receive queues, and the receive WQE that a QP is filling. User space posts
 * to the ring by itself. The ipath_receive_*() functions belong to the QP's
 * owner, which is the ring's only consumer and so takes no lock.
 *
 * Posting makes no system call, so a work item has to find the receives that are posted to
 * user QPs in the error state. It looks at all that were active lately, and at some idle ones.
 */
#include "ipath_qp.h"

#define FLUSH_BATCH	8
#define LOOK_INTERVAL	(HZ / 10)
#define RECENT_JIFFIES	HZ
#define IDLE_LOOKS	256

/* Copies the next WQE out of the ring, and believes only the copy. */
static bool ipath_rq_take(struct ipath_rq *rq, struct ipath_receive *receive)
{
	const struct ipath_receive_head *head = ipath_ring_peek(&rq->ring);
	u64 length = 0;
	u32 i;

	if (!head)
		return false;
	receive->wr_id = READ_ONCE(head->wr_id);
	receive->count = min_t(u32, READ_ONCE(head->count), rq->max_sge);
	memcpy(receive->sges, head + 1, receive->count * sizeof(struct ib_sge));
	ipath_ring_consume(&rq->ring);

	for (i = 0; i < receive->count; i++)
		length += receive->sges[i].length;
	receive->length = min_t(u64, length, IPATH_MAX_MESSAGE);
	return true;
}

/* The QPs of an SRQ may have different owners, so its consumer's side has a lock. */
static bool ipath_srq_take(struct ipath_srq *srq, struct ipath_receive *receive)
{
	bool taken;

	scoped_guard(spinlock_irqsave, &srq->lock) {
		taken = ipath_rq_take(&srq->rq, receive);
		if (taken && srq->limit && ipath_ring_ready(&srq->rq.ring) < srq->limit) {
			srq->limit = 0;
			queue_work(to_ipath(srq->ibsrq.device)->events, &srq->limit_work);
		}
	}
	return taken;
}

/* Makes sure that the QP holds a WQE. One that was not completed is used again. */
bool ipath_receive_take(struct ipath_qp *qp)
{
	if (qp->rx.has_receive)
		return true;
	if (qp->ibqp.srq)
		qp->rx.has_receive = ipath_srq_take(to_ipath_srq(qp->ibqp.srq), &qp->rx.receive);
	else
		qp->rx.has_receive = ipath_rq_take(&qp->rq, &qp->rx.receive);
	return qp->rx.has_receive;
}

enum ipath_fault ipath_receive_write(struct ipath_qp *qp, u32 offset,
				     const struct ipath_piece *data, u32 length)
{
	const struct ipath_receive *receive = &qp->rx.receive;
	const struct ipath_span span = {
		.pd = qp->ibqp.srq ? qp->ibqp.srq->pd : qp->ibqp.pd,
		.held = &qp->owner->region,
		.sges = receive->sges,
		.count = receive->count,
		.offset = offset,
		.access = IB_ACCESS_LOCAL_WRITE,
	};

	if ((u64)offset + length > receive->length)
		return IPATH_FAULT_RECEIVE_SHORT;
	return ipath_span_write(&span, data, length);
}

static bool complete_receive(struct ipath_qp *qp, struct ib_wc *wc, bool solicited)
{
	wc->wr_id = qp->rx.receive.wr_id;
	wc->qp = &qp->ibqp;
	qp->rx.has_receive = false;
	return ipath_cq_add(qp->ibqp.recv_cq, wc, solicited);
}

/* Adds to @wc what the message's last packet tells. Returns false if the CQ is full. */
bool ipath_receive_complete(struct ipath_qp *qp, struct ib_wc *wc,
			    const struct ipath_packet *packet)
{
	wc->opcode = packet->op->kind == IPATH_WRITE ? IB_WC_RECV_RDMA_WITH_IMM : IB_WC_RECV;
	wc->slid = be16_to_cpu(packet->lrh->slid);
	wc->sl = FIELD_GET(LRH_SL, be16_to_cpu(packet->lrh->control));
	wc->port_num = packet->port->index + 1;

	if (packet->op->flags & OP_IMMEDIATE) {
		wc->wc_flags |= IB_WC_WITH_IMM;
		wc->ex.imm_data = ipath_packet_last_word(packet);
	} else if (packet->op->flags & OP_INVALIDATE) {
		wc->wc_flags |= IB_WC_WITH_INVALIDATE;
		wc->ex.invalidate_rkey = be32_to_cpu(ipath_packet_last_word(packet));
	}
	return complete_receive(qp, wc, packet->bth->flags & BTH_SOLICITED);
}

static struct ib_wc failed_wc(struct ipath_qp *qp, enum ib_wc_status status, enum ipath_fault fault)
{
	return (struct ib_wc){
		.wr_id = qp->rx.receive.wr_id,
		.status = status,
		.vendor_err = fault,
		.opcode = IB_WC_RECV,
		.qp = &qp->ibqp,
		.port_num = ipath_qp_path(qp)->port + 1,
	};
}

void ipath_receive_fail(struct ipath_qp *qp, enum ib_wc_status status, enum ipath_fault fault)
{
	struct ib_wc wc = failed_wc(qp, status, fault);

	complete_receive(qp, &wc, false);
}

/* The WQE's own key is at fault, and takes the QP with it. */
void ipath_receive_abort(struct ipath_qp *qp, enum ipath_fault fault)
{
	scoped_guard(spinlock_irqsave, &qp->tx.lock) {
		ipath_qp_note_error(qp, IB_WC_LOC_PROT_ERR);
		ipath_qp_fail(qp, fault);
	}
	ipath_receive_fail(qp, IB_WC_LOC_PROT_ERR, fault);
}

/* Returns false if the QP keeps its WQE until the CQ has room. */
static bool flush_receive(struct ipath_qp *qp)
{
	struct ib_wc wc = failed_wc(qp, IB_WC_WR_FLUSH_ERR, READ_ONCE(qp->tx.fault));

	qp->rx.has_receive = !ipath_cq_add_flush(qp->ibqp.recv_cq, &wc, &qp->wakers->recv_cq);
	return !qp->rx.has_receive;
}

/* Flushes a few WQEs of a QP in the error state. Returns whether to go on at once. */
bool ipath_receive_flush(struct ipath_qp *qp)
{
	unsigned int i;

	if (qp->rx.has_receive && !flush_receive(qp))
		return false;

	if (qp->ibqp.srq) {
		if (!qp->rx.last_wqe_reported)
			ipath_qp_event(qp, IB_EVENT_QP_LAST_WQE_REACHED);
		qp->rx.last_wqe_reported = true;
		return false;
	}

	/* Pairs with the barrier in ipath_post_recv(). */
	smp_mb();
	for (i = 0; i < FLUSH_BATCH; i++)
		if (!ipath_receive_take(qp) || !flush_receive(qp))
			return false;
	return true;
}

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
	scoped_guard(spinlock, &watcher->lock)
		list_del_init(&qp->wakers->watch_link);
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
