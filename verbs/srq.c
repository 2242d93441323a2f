// SPDX-License-Identifier: GPL-2.0
/*
 * The verbs that make, resize and free shared receive queues.
 */
#include <linux/uaccess.h>

#include "verbs/verbs.h"

static void srq_report_limit(struct work_struct *work)
{
	struct ib_srq *ibsrq = &container_of(work, struct ipath_srq, limit_work)->ibsrq;
	struct ib_event event = {
		.device = ibsrq->device,
		.element.srq = ibsrq,
		.event = IB_EVENT_SRQ_LIMIT_REACHED,
	};

	if (ibsrq->event_handler)
		ibsrq->event_handler(&event, ibsrq->srq_context);
}

int ipath_create_srq(struct ib_srq *ibsrq, struct ib_srq_init_attr *init, struct ib_udata *udata)
{
	struct ipath_device *dev = to_ipath(ibsrq->device);
	struct ipath_srq *srq = to_ipath_srq(ibsrq);
	const struct ib_srq_attr *attr = &init->attr;
	int err;

	if (init->srq_type != IB_SRQT_BASIC)
		return ipath_refuse(&dev->ibdev, -EOPNOTSUPP, "srq_type must be BASIC");
	if (ipath_outside(&dev->ibdev, "max_wr", attr->max_wr, 1, IPATH_MAX_SRQ_WR) ||
	    ipath_over(&dev->ibdev, "max_sge", attr->max_sge, IPATH_MAX_SRQ_SGE))
		return -EINVAL;

	spin_lock_init(&srq->lock);
	INIT_WORK(&srq->limit_work, srq_report_limit);

	err = ipath_quota_take(&dev->ibdev, "SRQs", &dev->srq_count, IPATH_MAX_SRQ);
	if (err)
		return err;
	err = ipath_rq_create(&srq->rq, attr->max_wr, attr->max_sge, udata) ?:
	      ipath_ring_announce(ibsrq->device, &srq->rq.ring, udata);
	if (err)
		ipath_destroy_srq(ibsrq, NULL);
	return err;
}

int ipath_destroy_srq(struct ib_srq *ibsrq, struct ib_udata *udata)
{
	struct ipath_srq *srq = to_ipath_srq(ibsrq);
	int err = ib_no_udata_io(udata);

	if (err)
		return err;
	cancel_work_sync(&srq->limit_work);
	ipath_ring_destroy(&srq->rq.ring);
	atomic_dec(&to_ipath(ibsrq->device)->srq_count);
	return 0;
}

/* MODIFY_SRQ has no response, so the provider says where to write the new ring's mmap offset. */
static int srq_announce_ring(const struct ipath_ring *ring, struct ib_udata *udata)
{
	struct { u64 offset_address; } request;

	if (!udata)
		return 0;
	return ib_copy_validate_udata_in(udata, request, offset_address) ?:
	       put_user(rdma_user_mmap_get_offset(ring->entry),
			(u64 __user *)u64_to_user_ptr(request.offset_address));
}

static int srq_change(struct ipath_srq *srq, const struct ib_srq_attr *attr, int mask,
		      struct ipath_ring *ring)
{
	u32 entries = mask & IB_SRQ_MAX_WR ? attr->max_wr : srq->rq.ring.slots - 1;
	u32 limit = mask & IB_SRQ_LIMIT ? attr->srq_limit : srq->limit;
	int err = 0;

	if (ipath_over(srq->ibsrq.device, "srq_limit", limit, entries))
		return -EINVAL;
	if (mask & IB_SRQ_MAX_WR) {
		scoped_guard(spinlock, &srq->rq.lock)
			err = ipath_ring_move(srq->ibsrq.device, &srq->rq.ring, ring, false);
	}
	if (!err)
		srq->limit = limit;
	return err;
}

int ipath_modify_srq(struct ib_srq *ibsrq, struct ib_srq_attr *attr, enum ib_srq_attr_mask mask,
		     struct ib_udata *udata)
{
	struct ipath_srq *srq = to_ipath_srq(ibsrq);
	struct ipath_ring ring = {};
	int err = 0;

	if (mask & ~(IB_SRQ_MAX_WR | IB_SRQ_LIMIT))
		return ipath_refuse(ibsrq->device, -EOPNOTSUPP, "SRQ mask %#x has unknown bits",
				    mask);
	if (mask & IB_SRQ_MAX_WR) {
		if (ipath_outside(ibsrq->device, "max_wr", attr->max_wr, 1, IPATH_MAX_SRQ_WR))
			return -EINVAL;
		err = ipath_ring_create(&ring, attr->max_wr, ipath_rq_stride(&srq->rq), udata) ?:
		      srq_announce_ring(&ring, udata);
	}
	if (err)
		goto out;

	do {
		cond_resched();
		scoped_guard(spinlock_irqsave, &srq->lock)
			err = srq_change(srq, attr, mask, &ring);
	} while (err == -EAGAIN);
out:
	ipath_ring_destroy(&ring);
	return err;
}

int ipath_query_srq(struct ib_srq *ibsrq, struct ib_srq_attr *attr)
{
	struct ipath_srq *srq = to_ipath_srq(ibsrq);

	scoped_guard(spinlock_irqsave, &srq->lock) {
		attr->max_wr = srq->rq.ring.slots - 1;
		attr->max_sge = srq->rq.max_sge;
		attr->srq_limit = srq->limit;
	}
	return 0;
}
