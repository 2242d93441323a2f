// SPDX-License-Identifier: GPL-2.0
/*
 * Allocates rings and maps them into user space. A mapping holds its pages by
 * their reference counts alone, so it may outlive the ring and the module.
 */
#include <linux/sizes.h>
#include <linux/vmalloc.h>
#include <rdma/rvt-abi.h>

#include "verbs/verbs.h"

/* The stock provider maps rdmavt's layouts. */
static_assert(offsetof(struct ipath_ring_memory, tail) == offsetof(struct rvt_cq_wc, tail));
static_assert(offsetof(struct ipath_ring_memory, slots) == offsetof(struct rvt_cq_wc, uqueue));
static_assert(offsetof(struct ipath_ring_memory, slots) == offsetof(struct rvt_rwq, wq));
static_assert(offsetof(struct ipath_receive_head, count) == offsetof(struct rvt_rwqe, num_sge));
static_assert(sizeof(struct ipath_receive_head) == offsetof(struct rvt_rwqe, sg_list));
static_assert(sizeof(struct ib_sge) == sizeof(struct rvt_wqe_sge));

/* What ipath_ring_move() copies at a call, for which interrupts are off. */
#define MOVE_BYTES	SZ_32K
#define MOVE_LAPS	4

struct ipath_mapping {
	struct rdma_user_mmap_entry entry;
	void *memory;
};

static int ring_offer_to_user(struct ipath_ring *ring, size_t size, struct ib_udata *udata)
{
	struct ipath_ucontext *context =
		rdma_udata_to_drv_context(udata, struct ipath_ucontext, ibucontext);
	struct ipath_mapping *mapping = kzalloc_obj(*mapping, GFP_KERNEL_ACCOUNT);
	int err;

	if (!mapping)
		return -ENOMEM;
	mapping->memory = ring->memory;
	err = rdma_user_mmap_entry_insert(&context->ibucontext, &mapping->entry, size);
	if (err)
		kfree(mapping);
	else
		ring->entry = &mapping->entry;
	return err;
}

/* Even a ring that fails must be destroyed. @entries is not rounded: the provider maps by it. */
int ipath_ring_create(struct ipath_ring *ring, u32 entries, u32 stride, struct ib_udata *udata)
{
	size_t size = sizeof(*ring->memory) + ((size_t)entries + 1) * stride;

	*ring = (struct ipath_ring){ .slots = entries + 1, .stride = stride };
	/* vmalloc_user() would charge no control group, and log its failures. */
	if (udata)
		ring->memory = __vmalloc(PAGE_ALIGN(size),
					 GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN);
	else
		ring->memory = kvzalloc(size, GFP_KERNEL);
	if (!ring->memory)
		return -ENOMEM;
	return udata ? ring_offer_to_user(ring, size, udata) : 0;
}

void ipath_ring_destroy(struct ipath_ring *ring)
{
	if (ring->entry)
		rdma_user_mmap_entry_remove(ring->entry);
	else
		kvfree(ring->memory);
}

/* Answers a verb that takes no driver data with the offset at which the ring can be mapped. */
int ipath_ring_announce(struct ib_device *ibdev, const struct ipath_ring *ring,
			struct ib_udata *udata)
{
	u64 offset = ring->entry ? rdma_user_mmap_get_offset(ring->entry) : 0;

	if (!udata)
		return 0;
	if (udata->outlen < sizeof(offset))
		return ipath_refuse(ibdev, -EINVAL, "the response needs %zu bytes of driver data",
				    sizeof(offset));
	return ib_is_udata_in_empty(udata) ?: ib_respond_udata(udata, offset);
}

/*
 * One step of moving the entries of @ring to @other, which was empty before the
 * first. Returns -EAGAIN until all are there, and then swaps the two rings. The
 * caller keeps both sides still during a step, and may let them work in between.
 * If the entries do not fit, or go as fast as they are copied, @ring stays as it is.
 */
int ipath_ring_move(struct ib_device *ibdev, struct ipath_ring *ring, struct ipath_ring *other,
		    bool user_consumes)
{
	u32 tail = user_consumes ? READ_ONCE(ring->memory->tail) : ring->tail;
	u32 count = user_consumes ? ipath_ring_between(ring, tail, ring->head) :
				    ipath_ring_ready(ring);
	u32 copied = ipath_ring_between(other, other->tail, other->head);
	u32 stale = min(copied, ring->consumed - other->consumed);
	u32 left = MOVE_BYTES / ring->stride;

	if (ipath_over(ibdev, "the number of queued entries", count, other->slots - 1))
		return -EINVAL;
	if (other->moved > MOVE_LAPS * ring->slots)
		return ipath_refuse(ibdev, -EBUSY, "entries come and go faster than they move");

	/* Forget the copies of what has been consumed since the last step. */
	other->tail = (other->tail + stale) % other->slots;
	other->consumed = ring->consumed;
	WRITE_ONCE(other->memory->tail, other->tail);

	for (copied -= stale; copied < count; copied++) {
		if (!left--)
			return -EAGAIN;
		memcpy(ipath_ring_slot(other, other->head),
		       ipath_ring_slot(ring, (tail + copied) % ring->slots), ring->stride);
		ipath_ring_produce(other);
		other->moved++;
	}
	swap(*ring, *other);
	return 0;
}

int ipath_rq_create(struct ipath_rq *rq, u32 entries, u32 max_sge, struct ib_udata *udata)
{
	spin_lock_init(&rq->lock);
	rq->max_sge = max_sge;
	return ipath_ring_create(&rq->ring, entries, ipath_rq_stride(rq), udata);
}

int ipath_mmap(struct ib_ucontext *context, struct vm_area_struct *vma)
{
	/* This finds no entry unless the sizes are equal. */
	struct rdma_user_mmap_entry *entry = rdma_user_mmap_entry_get(context, vma);
	unsigned long offset;
	void *memory;
	int err = 0;

	if (!entry)
		return -EINVAL;

	memory = container_of(entry, struct ipath_mapping, entry)->memory;
	vm_flags_set(vma, VM_DONTEXPAND | VM_DONTDUMP);
	for (offset = 0; !err && offset < entry->npages * PAGE_SIZE; offset += PAGE_SIZE) {
		err = vm_insert_page(vma, vma->vm_start + offset, vmalloc_to_page(memory + offset));
		cond_resched();
	}
	rdma_user_mmap_entry_put(entry);
	return err;
}

void ipath_mmap_free(struct rdma_user_mmap_entry *entry)
{
	struct ipath_mapping *mapping = container_of(entry, struct ipath_mapping, entry);

	vfree(mapping->memory);
	kfree(mapping);
}
