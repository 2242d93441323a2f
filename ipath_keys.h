/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Memory regions, and access to them by key.
 */
#ifndef IPATH_KEYS_H
#define IPATH_KEYS_H

#include "port/device.h"

#define IPATH_MAX_MR		BIT(20)
#define IPATH_MAX_FAST_PAGES	1024

/* The low byte of a key is its owner's to change. */
#define IPATH_KEY_INDEX		GENMASK(31, 8)

enum ipath_mr_kind {
	IPATH_MR_DMA,		/* an address is a kernel address */
	IPATH_MR_USER,
	IPATH_MR_FAST,
};

struct ipath_mr {
	struct ib_mr ibmr;
	struct rhash_head node;
	u32 index;
	enum ipath_mr_kind kind;
	const struct ib_pd *pd;
	/* The table's reference, and one for each batch or turn that is using the region. */
	refcount_t users;
	struct completion unused;
	/* The newest packet that each port reads from here in place; set under that ring's lock. */
	u64 tickets[IPATH_MAX_PORTS];
	atomic_t loans;		/* of a fast region, that have not ended */

	/* For the rest of a fast region. Other regions never change. */
	rwlock_t lock;
	bool valid;
	bool recalled;		/* an invalidation has begun, so nothing more is lent */
	u8 page_shift;
	u32 key;
	int access;
	u32 offset;		/* of the first byte in the first page */
	u64 iova;
	u64 length;
	void **pages;
	u32 *bus_pages;		/* their DMA addresses, in pages from @bus_base; or NULL */
	dma_addr_t bus_base;
	unsigned long page_count;

	u32 max_pages;
	struct ib_umem *umem;
	struct rcu_head rcu;
};

static inline struct ipath_mr *to_ipath_mr(struct ib_mr *ibmr)
{
	return container_of(ibmr, struct ipath_mr, ibmr);
}

/*
 * Memory that a work request or a packet names: the bytes of @sges from @offset
 * on. Its keys are checked anew at each use.
 */
struct ipath_span {
	const struct ib_pd *pd;
	struct ipath_mr **held;	/* the one region to which this batch or turn has a reference */
	const struct ib_sge *sges;
	unsigned int count;
	u32 offset;
	int access;		/* the rights that the regions must grant */
};

/*
 * The payloads of a run of packets, which are to be read where they lie in one region.
 * Deregistration and invalidation wait until the loan has ended.
 */
struct ipath_loan {
	struct ipath_mr *region;
	u32 bytes;
	unsigned int count;
	struct ipath_piece pieces[IPATH_SDMA_BURST + IPATH_MAX_PIECES];
};

/* At the end of a batch or a turn. */
static inline void ipath_region_release(struct ipath_mr **held)
{
	struct ipath_mr *mr = *held;

	if (!mr)
		return;
	*held = NULL;
	if (refcount_dec_and_test(&mr->users))
		complete(&mr->unused);
}

static inline void ipath_loan_end(struct ipath_loan *loan)
{
	/* Pairs with the acquire in recall_region(), which then sees the tickets. */
	if (loan->region && loan->region->kind == IPATH_MR_FAST)
		atomic_dec_return_release(&loan->region->loans);
	ipath_region_release(&loan->region);
}

int ipath_keys_init(struct ipath_key_table *table);
void ipath_keys_destroy(struct ipath_key_table *table);
int ipath_key_add(struct ipath_device *dev, struct ipath_mr *mr);
void ipath_key_remove(struct ipath_device *dev, struct ipath_mr *mr);
enum ipath_fault ipath_span_check(const struct ipath_span *span, u32 length);
enum ipath_fault ipath_span_read(const struct ipath_span *span, void *to, u32 length);
enum ipath_fault ipath_span_write(const struct ipath_span *span, const struct ipath_piece *from,
				  u32 length);
void ipath_span_lend(const struct ipath_span *span, u32 length, struct ipath_loan *loan);
enum ipath_fault ipath_span_atomic(const struct ipath_span *span, bool add, u64 operand,
				   u64 compare, u64 *old);
enum ipath_fault ipath_key_register(const struct ib_pd *pd, struct ipath_mr **held, u32 key,
				    int access, u64 iova);
enum ipath_fault ipath_key_invalidate(const struct ib_pd *pd, struct ipath_mr **held, u32 key);
bool ipath_key_is_read(const struct ib_pd *pd, struct ipath_mr **held, u32 key);

#endif
