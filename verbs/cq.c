// SPDX-License-Identifier: GPL-2.0
/*
 * The verbs that make, resize and free completion queues.
 */
#include "verbs/verbs.h"

static int cq_make_ring(struct ib_device *ibdev, struct ipath_ring *ring, int entries,
			struct ib_udata *udata)
{
	u32 stride = udata ? sizeof(struct ib_uverbs_wc) : sizeof(struct ib_wc);
	int err;

	if (ipath_outside(ibdev, "cqe", entries, 1, IPATH_MAX_CQE))
		return -EINVAL;
	err = ipath_ring_create(ring, udata ? entries : 2 * entries, stride, udata) ?:
	      ipath_ring_announce(ibdev, ring, udata);
	if (err)
		ipath_ring_destroy(ring);
	return err;
}

/* IB_POLL_SOFTIRQ is 0, as in a CQ that ib_core does not poll. Only one that it polls has @wc. */
static bool cq_is_polled_in_softirq(const struct ib_cq *ibcq)
{
	return ibcq->poll_ctx == IB_POLL_SOFTIRQ && ibcq->wc;
}

int ipath_create_cq(struct ib_cq *ibcq, const struct ib_cq_init_attr *attr,
		    struct uverbs_attr_bundle *attrs)
{
	struct ipath_device *dev = to_ipath(ibcq->device);
	struct ipath_cq *cq = to_ipath_cq(ibcq);
	int err;

	if (attr->flags)
		return ipath_refuse(&dev->ibdev, -EOPNOTSUPP, "a CQ's flags must be 0");

	err = ipath_quota_take(&dev->ibdev, "CQs", &dev->cq_count, IPATH_MAX_CQ);
	if (err)
		return err;
	err = cq_make_ring(&dev->ibdev, &cq->ring, attr->cqe, attrs ? &attrs->driver_udata : NULL);
	if (err) {
		atomic_dec(&dev->cq_count);
		return err;
	}

	/* irq_poll would corrupt its list; see schedule_batch() of port/context.c. */
	if (IS_ENABLED(CONFIG_PREEMPT_RT) && cq_is_polled_in_softirq(ibcq))
		ibcq->poll_ctx = IB_POLL_WORKQUEUE;

	ibcq->cqe = attr->cqe;
	ipath_cq_init(cq, attr->comp_vector);
	return 0;
}

int ipath_resize_cq(struct ib_cq *ibcq, unsigned int entries, struct ib_udata *udata)
{
	struct ipath_cq *cq = to_ipath_cq(ibcq);
	struct ipath_ring ring;
	int err;

	err = cq_make_ring(ibcq->device, &ring, entries, udata);
	if (err)
		return err;

	mutex_lock(&cq->mutex);
	do {
		cond_resched();
		scoped_guard(spinlock_irqsave, &cq->lock) {
			if (!udata && ipath_over(ibcq->device, "the number of queued entries",
						 ipath_ring_ready(&cq->ring), entries))
				err = -EINVAL;
			else
				err = ipath_ring_move(ibcq->device, &cq->ring, &ring, udata);
			if (!err)
				ibcq->cqe = entries;
		}
	} while (err == -EAGAIN);
	mutex_unlock(&cq->mutex);

	ipath_ring_destroy(&ring);
	return err;
}

int ipath_destroy_cq(struct ib_cq *ibcq, struct ib_udata *udata)
{
	int err = ib_no_udata_io(udata);

	if (err)
		return err;
	ipath_pre_destroy_cq(ibcq);
	/* Where ib_core lacks pre_destroy_cq, a late handler may have queued its polling again. */
	if (!ibcq->device->ops.pre_destroy_cq && ibcq->poll_ctx > IB_POLL_SOFTIRQ &&
	    ibcq->poll_ctx <= IB_POLL_LAST_POOL_TYPE)
		cancel_work_sync(&ibcq->work);
	/* The core's softirq lets ib_free_cq() go on, and only then arms the CQ once more. */
	if (cq_is_polled_in_softirq(ibcq))
		synchronize_rcu();
	ipath_ring_destroy(&to_ipath_cq(ibcq)->ring);
	atomic_dec(&to_ipath(ibcq->device)->cq_count);
	return 0;
}
