// SPDX-License-Identifier: GPL-2.0
/*
 * Checks work requests and puts them into their queues. User space posts its sends by
 * system call, and its receives to the ring by itself. The kernel posts from any context.
 */
#include <linux/uaccess.h>

#include "trace/trace.h"
#include "verbs/verbs.h"

#define FOR_RC		BIT(0)
#define FOR_UC		BIT(1)
#define FOR_UD		BIT(2)

#define KNOWN_FLAGS	(IB_SEND_FENCE | IB_SEND_SIGNALED | IB_SEND_SOLICITED | IB_SEND_INLINE)

#define POST_BATCH	64

static const struct request_type {
	u8 transports;
	u8 kind;
	u8 wc_opcode;
} request_types[] = {
	[IB_WR_SEND] = { FOR_RC | FOR_UC | FOR_UD, IPATH_SEND, IB_WC_SEND },
	[IB_WR_SEND_WITH_IMM] = { FOR_RC | FOR_UC | FOR_UD, IPATH_SEND, IB_WC_SEND },
	[IB_WR_SEND_WITH_INV] = { FOR_RC, IPATH_SEND, IB_WC_SEND },
	[IB_WR_RDMA_WRITE] = { FOR_RC | FOR_UC, IPATH_WRITE, IB_WC_RDMA_WRITE },
	[IB_WR_RDMA_WRITE_WITH_IMM] = { FOR_RC | FOR_UC, IPATH_WRITE, IB_WC_RDMA_WRITE },
	[IB_WR_RDMA_READ] = { FOR_RC, IPATH_READ, IB_WC_RDMA_READ },
	[IB_WR_ATOMIC_CMP_AND_SWP] = { FOR_RC, IPATH_ATOMIC, IB_WC_COMP_SWAP },
	[IB_WR_ATOMIC_FETCH_AND_ADD] = { FOR_RC, IPATH_ATOMIC, IB_WC_FETCH_ADD },
	[IB_WR_LOCAL_INV] = { FOR_RC | FOR_UC, IPATH_NOTHING, IB_WC_LOCAL_INV },
	[IB_WR_REG_MR] = { FOR_RC | FOR_UC, IPATH_NOTHING, IB_WC_REG_MR },
};

/* A work request that has passed the checks that need no lock. */
struct request {
	const struct ib_send_wr *wr;
	enum ipath_kind kind;
	u32 length;
	u8 flags;
	u8 count;
	bool drain_only;
	u8 data[IPATH_MAX_INLINE];
};

static unsigned int transport_bit(const struct ipath_qp *qp)
{
	if (qp->transport == IB_OPCODE_RC)
		return FOR_RC;
	return qp->transport == IB_OPCODE_UC ? FOR_UC : FOR_UD;
}

/* Inline SGEs hold the caller's own addresses, and no keys. */
static int post_copy_inline(const struct ipath_qp *qp, struct request *request)
{
	const struct ib_sge *sge = request->wr->sg_list;
	u8 *to = request->data;
	int i;

	if (ipath_over(qp->ibqp.device, "the inline length", request->length,
		       qp->cap.max_inline_data))
		return -EINVAL;

	for (i = 0; i < request->count; to += sge[i++].length) {
		if (!qp->user)
			memcpy(to, (void *)(uintptr_t)sge[i].addr, sge[i].length);
		else if (copy_from_user(to, u64_to_user_ptr(sge[i].addr), sge[i].length))
			return ipath_refuse(qp->ibqp.device, -EFAULT, "inline data is unreadable");
	}
	return 0;
}

static int post_check_send(const struct ipath_qp *qp, const struct ib_send_wr *wr,
			   struct request *request)
{
	struct ib_device *ibdev = qp->ibqp.device;
	u64 length = 0;
	int i;

	if ((unsigned int)wr->opcode >= ARRAY_SIZE(request_types) ||
	    !request_types[wr->opcode].transports)
		return ipath_refuse(ibdev, -EOPNOTSUPP, "opcode %d is unknown", wr->opcode);

	request->wr = wr;
	request->kind = request_types[wr->opcode].kind;
	request->flags = wr->send_flags & KNOWN_FLAGS;
	/* ib_drain_sq() posts a WRITE, whatever the type of the QP. */
	request->drain_only = !(request_types[wr->opcode].transports & transport_bit(qp));

	if (request->kind != IPATH_NOTHING &&
	    ipath_over(ibdev, "num_sge", wr->num_sge, qp->cap.max_send_sge))
		return -EINVAL;
	request->count = request->kind == IPATH_NOTHING ? 0 : wr->num_sge;

	for (i = 0; i < request->count; i++)
		length += wr->sg_list[i].length;
	if (ipath_outside(ibdev, "the length", length,
			  request->kind == IPATH_ATOMIC ? sizeof(u64) : 0, IPATH_MAX_MESSAGE))
		return -EINVAL;
	request->length = request->kind == IPATH_ATOMIC ? sizeof(u64) : length;

	/* IB_SEND_INLINE means nothing for a request that carries no data. */
	if (request->kind != IPATH_SEND && request->kind != IPATH_WRITE)
		request->flags &= ~IB_SEND_INLINE;
	return request->flags & IB_SEND_INLINE ? post_copy_inline(qp, request) : 0;
}

static int post_fill_datagram(const struct ipath_qp *qp, const struct ib_ud_wr *wr,
			      struct ipath_wqe *wqe)
{
	const struct ipath_path *own = ipath_qp_path(qp);
	struct ib_device *ibdev = qp->ibqp.device;
	bool gsi = qp->ibqp.qp_type == IB_QPT_GSI;

	if (gsi && ipath_over(ibdev, "pkey_index", wr->pkey_index, IPATH_PKEYS - 1))
		return -EINVAL;
	/* The MAD layer's handles come from other PDs than its QPs'. */
	if (!wr->ah || (qp->ibqp.qp_type == IB_QPT_UD && wr->ah->pd != qp->ibqp.pd))
		return ipath_refuse(ibdev, -EINVAL, "ah is missing, or not in the QP's PD");

	wqe->ud.path = to_ipath_ah(wr->ah)->path;
	wqe->ud.path.port = own->port;
	wqe->ud.path.pkey_index = gsi ? wr->pkey_index : own->pkey_index;
	wqe->ud.qpn = ipath_lid_is_multicast(wqe->ud.path.dlid) ? IB_MULTICAST_QPN :
								  wr->remote_qpn & IPATH_QPN_MASK;
	wqe->ud.qkey = wr->remote_qkey;
	return 0;
}

static int post_fill_target(const struct ipath_qp *qp, const struct request *request,
			    struct ipath_wqe *wqe)
{
	const struct ib_send_wr *wr = request->wr;

	if (request->drain_only)
		return qp->state == IB_QPS_ERR ? 0 :
		       ipath_refuse(qp->ibqp.device, -EINVAL, "this QP type has no opcode %d",
				    wr->opcode);
	if (qp->transport == IB_OPCODE_UD)
		return post_fill_datagram(qp, ud_wr(wr), wqe);

	if (request->kind == IPATH_WRITE || request->kind == IPATH_READ) {
		wqe->remote.address = rdma_wr(wr)->remote_addr;
		wqe->remote.rkey = rdma_wr(wr)->rkey;
	} else if (request->kind == IPATH_ATOMIC) {
		const struct ib_atomic_wr *atomic = atomic_wr(wr);
		bool add = wr->opcode == IB_WR_ATOMIC_FETCH_AND_ADD;

		wqe->remote.address = atomic->remote_addr;
		wqe->remote.rkey = atomic->rkey;
		wqe->remote.operand = add ? atomic->compare_add : atomic->swap;
		wqe->remote.compare = add ? 0 : atomic->compare_add;
	} else if (wr->opcode == IB_WR_REG_MR) {
		const struct ib_reg_wr *reg = reg_wr(wr);

		if (FIELD_GET(IPATH_KEY_INDEX, reg->key) != to_ipath_mr(reg->mr)->index)
			return ipath_refuse(qp->ibqp.device, -EINVAL, "key %#x is not the region's",
					    reg->key);
		wqe->region.iova = reg->mr->iova;
		wqe->region.key = reg->key;
		wqe->region.access = reg->access;
	}
	return 0;
}

static int post_enqueue_wqe(struct ipath_qp *qp, const struct request *request)
{
	struct ipath_wqe *wqe = ipath_wqe(qp, qp->tx.posted);
	const struct ib_send_wr *wr = request->wr;
	struct ib_device *ibdev = qp->ibqp.device;
	int err;

	if (qp->state < IB_QPS_RTS)
		return ipath_refuse(ibdev, -EINVAL, "QP %u is in %s, and a send needs RTS",
				    qp->ibqp.qp_num, ipath_qp_state_name(qp->state));
	if (qp->tx.posted - qp->tx.completed >= qp->cap.max_send_wr)
		return ipath_refuse(ibdev, -ENOMEM, "QP %u has its max_send_wr of %u already",
				    qp->ibqp.qp_num, qp->cap.max_send_wr);
	if ((request->kind == IPATH_READ || request->kind == IPATH_ATOMIC) &&
	    !qp->attr.max_rd_atomic && qp->state != IB_QPS_ERR)
		return ipath_refuse(ibdev, -EINVAL, "QP %u has a max_rd_atomic of 0",
				    qp->ibqp.qp_num);
	err = post_fill_target(qp, request, wqe);
	if (err)
		return err;

	wqe->wr_id = wr->wr_id;
	wqe->ticket = 0;
	wqe->pio_ticket = 0;
	wqe->status = IB_WC_WR_FLUSH_ERR;	/* until it is finished otherwise */
	wqe->length = request->length;
	wqe->invalidate_key = wr->ex.invalidate_rkey;	/* or the immediate */
	wqe->opcode = wr->opcode;
	wqe->kind = request->kind;
	wqe->wc_opcode = request_types[wr->opcode].wc_opcode;
	wqe->flags = request->flags | (qp->signal_all ? IB_SEND_SIGNALED : 0);
	if (request->flags & IB_SEND_INLINE) {
		wqe->count = 0;
		memcpy(wqe->sges, request->data, request->length);
	} else {
		wqe->count = request->count;
		memcpy(wqe->sges, wr->sg_list, request->count * sizeof(*wqe->sges));
	}
	trace_ipath_post_send(qp, wqe);
	qp->tx.posted++;
	return 0;
}

static bool post_coalesces(struct ipath_qp *qp, bool chained)
{
	return qp->transport == IB_OPCODE_RC && ipath_requester_coalesces(qp, chained);
}

int ipath_post_send(struct ib_qp *ibqp, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	struct ipath_qp *qp = to_ipath_qp(ibqp);
	struct request request __uninitialized;
	bool chained = wr && wr->next;
	const struct ib_send_wr *next;
	int err = 0;

	for (; wr && !err; wr = next) {
		/* Once it is queued, a request may complete and be freed. */
		next = wr->next;
		err = post_check_send(qp, wr, &request);

		/* Softirqs that we raise then run here, not in ksoftirqd. */
		if (qp->user)
			local_bh_disable();
		scoped_guard(spinlock_irqsave, &qp->tx.lock) {
			if (!err)
				err = post_enqueue_wqe(qp, &request);
			if (err)
				*bad = wr;
			if (err || (!next && !post_coalesces(qp, chained)))
				ipath_send_run(qp);
		}
		if (qp->user)
			local_bh_enable();
	}
	return err;
}

static int post_to_rq(struct ib_device *ibdev, struct ipath_rq *rq, const struct ib_recv_wr *wr,
		      const struct ib_recv_wr **bad)
{
	const struct ib_recv_wr *next;
	unsigned int posted = 0;
	unsigned long flags;
	int err = 0;

	spin_lock_irqsave(&rq->lock, flags);
	for (; wr; wr = next) {
		struct ipath_receive_head *head = ipath_ring_reserve(&rq->ring);

		if (!head)
			err = ipath_refuse(ibdev, -ENOMEM, "the receive queue has its %u already",
					   rq->ring.slots - 1);
		else if (ipath_over(ibdev, "num_sge", wr->num_sge, rq->max_sge))
			err = -EINVAL;
		if (err) {
			*bad = wr;
			break;
		}
		head->wr_id = wr->wr_id;
		head->count = wr->num_sge;
		memcpy(head + 1, wr->sg_list, wr->num_sge * sizeof(struct ib_sge));
		/* Once it is in the ring, a request may complete and be freed. */
		next = wr->next;
		ipath_ring_produce(&rq->ring);

		if (!(++posted % POST_BATCH)) {
			spin_unlock_irqrestore(&rq->lock, flags);
			spin_lock_irqsave(&rq->lock, flags);
		}
	}
	spin_unlock_irqrestore(&rq->lock, flags);
	return err;
}

int ipath_post_recv(struct ib_qp *ibqp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	struct ipath_qp *qp = to_ipath_qp(ibqp);
	const struct ib_recv_wr *each;
	int err;

	if (ibqp->srq || READ_ONCE(qp->state) == IB_QPS_RESET) {
		*bad = wr;
		return ipath_refuse(ibqp->device, -EINVAL, "QP %u has an SRQ, or is in RESET",
				    ibqp->qp_num);
	}
	for (each = wr; trace_ipath_post_recv_enabled() && each; each = each->next)
		trace_ipath_post_recv(qp, each);
	err = post_to_rq(ibqp->device, &qp->rq, wr, bad);

	/* Pairs with the barrier in ipath_receive_flush(): it sees the WQE, or we the state. */
	smp_mb();
	if (READ_ONCE(qp->state) == IB_QPS_ERR) {
		scoped_guard(spinlock_irqsave, &qp->tx.lock)
			if (qp->state == IB_QPS_ERR)
				ipath_rx_request_flush(qp);
	}
	return err;
}

int ipath_post_srq_recv(struct ib_srq *ibsrq, const struct ib_recv_wr *wr,
			const struct ib_recv_wr **bad)
{
	return post_to_rq(ibsrq->device, &to_ipath_srq(ibsrq)->rq, wr, bad);
}
