/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The ring under CQs, receive queues and SRQs, laid out as the ipathverbs
 * provider maps it. The producer owns the head and the consumer the tail; equal
 * means empty, so a ring of n entries has n + 1 slots.
 *
 * User space can write to all of a mapped ring. So the kernel works from a
 * private copy of each index that it owns, and bounds the other before use.
 * Each side is serialised by its caller.
 */
#ifndef IPATH_RING_H
#define IPATH_RING_H

#include <rdma/ib_verbs.h>

struct ipath_ring_memory {
	u32 head;
	u32 tail;
	u8 slots[];
};

struct ipath_ring {
	struct ipath_ring_memory *memory;
	struct rdma_user_mmap_entry *entry;	/* NULL for a kernel user */
	u32 slots;
	u32 stride;
	u32 head;
	u32 tail;
	u32 consumed;				/* by the kernel, ever */
	u32 moved;				/* entries that a resize has copied here */
};

int ipath_ring_create(struct ipath_ring *ring, u32 entries, u32 stride, struct ib_udata *udata);
void ipath_ring_destroy(struct ipath_ring *ring);
int ipath_ring_announce(struct ib_device *ibdev, const struct ipath_ring *ring,
			struct ib_udata *udata);
int ipath_ring_move(struct ib_device *ibdev, struct ipath_ring *ring, struct ipath_ring *other,
		    bool user_consumes);
int ipath_mmap(struct ib_ucontext *context, struct vm_area_struct *vma);
void ipath_mmap_free(struct rdma_user_mmap_entry *entry);

static inline void *ipath_ring_slot(const struct ipath_ring *ring, u32 index)
{
	return ring->memory->slots + (size_t)index * ring->stride;
}

static inline u32 ipath_ring_after(const struct ipath_ring *ring, u32 index)
{
	return index + 1 == ring->slots ? 0 : index + 1;
}

/* An index that is out of range makes the ring empty. */
static inline u32 ipath_ring_between(const struct ipath_ring *ring, u32 tail, u32 head)
{
	if (tail >= ring->slots || head >= ring->slots)
		return 0;
	return head >= tail ? head - tail : head + ring->slots - tail;
}

/* The slot to fill, or NULL if the ring is full. */
static inline void *ipath_ring_reserve(const struct ipath_ring *ring)
{
	/* Pairs with the release in ipath_ring_consume(), or the provider's. */
	u32 tail = smp_load_acquire(&ring->memory->tail);

	if (ipath_ring_after(ring, ring->head) == tail)
		return NULL;
	return ipath_ring_slot(ring, ring->head);
}

static inline void ipath_ring_produce(struct ipath_ring *ring)
{
	ring->head = ipath_ring_after(ring, ring->head);
	/* Pairs with the acquire in ipath_ring_ready(), or the provider's. */
	smp_store_release(&ring->memory->head, ring->head);
}

/* How many entries the consumer can take. */
static inline u32 ipath_ring_ready(const struct ipath_ring *ring)
{
	/* Pairs with the release in ipath_ring_produce(), or the provider's. */
	return ipath_ring_between(ring, ring->tail, smp_load_acquire(&ring->memory->head));
}

static inline void *ipath_ring_peek(const struct ipath_ring *ring)
{
	return ipath_ring_ready(ring) ? ipath_ring_slot(ring, ring->tail) : NULL;
}

static inline void ipath_ring_consume(struct ipath_ring *ring)
{
	ring->tail = ipath_ring_after(ring, ring->tail);
	ring->consumed++;
	/* Pairs with the acquire in ipath_ring_reserve(), or the provider's. */
	smp_store_release(&ring->memory->tail, ring->tail);
}

/* For somebody who is neither side; the answers are hints. */
static inline bool ipath_ring_looks_ready(const struct ipath_ring *ring)
{
	/* Unlike the mapped copy, this tail cannot be forged. The consumer may be moving it. */
	return ipath_ring_between(ring, data_race(ring->tail), READ_ONCE(ring->memory->head));
}

static inline bool ipath_ring_looks_empty(const struct ipath_ring *ring)
{
	return READ_ONCE(ring->memory->head) == READ_ONCE(ring->memory->tail);
}

#endif
