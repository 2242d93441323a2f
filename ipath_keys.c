// SPDX-License-Identifier: GPL-2.0
/*
 * The table of lkeys and rkeys, and every access to registered memory. Accesses
 * run in any context. A receive batch or a turn of the send loop keeps a reference
 * to the last region that it has used, since the next packet is likely to need it.
 *
 * A region's index is a serial number under a secret permutation: it returns
 * only after 2^24 others, and tells nothing about the next.
 */
#include <linux/random.h>
#include <linux/rhashtable.h>

#include "ipath_keys.h"
#include "trace/trace.h"

#define HALF_BITS	12
#define ROUNDS		8

/* Takes contiguous memory in the region's @page. Returns false to end the walk. */
typedef bool (*visit_fn)(void *state, struct ipath_mr *mr, u64 page, void *memory, u32 length);

static int compare_index(struct rhashtable_compare_arg *arg, const void *region)
{
	return *(const u32 *)arg->key != ((const struct ipath_mr *)region)->index;
}

static const struct rhashtable_params table_params = {
	.obj_cmpfn = compare_index,
	.key_offset = offsetof(struct ipath_mr, index),
	.key_len = sizeof_field(struct ipath_mr, index),
	.head_offset = offsetof(struct ipath_mr, node),
	.automatic_shrinking = true,
};

int ipath_keys_init(struct ipath_key_table *table)
{
	mutex_init(&table->lock);
	get_random_bytes(&table->secret, sizeof(table->secret));
	return rhashtable_init(&table->regions, &table_params);
}

void ipath_keys_destroy(struct ipath_key_table *table)
{
	rhashtable_destroy(&table->regions);
}

/* A Feistel network on 24 bits. */
static u32 permute_index(const siphash_key_t *secret, u32 serial)
{
	const u32 mask = BIT(HALF_BITS) - 1;
	u32 left = serial >> HALF_BITS & mask, right = serial & mask;
	unsigned int round;

	for (round = 0; round < ROUNDS; round++) {
		left ^= siphash_2u32(round, right, secret) & mask;
		swap(left, right);
	}
	return left << HALF_BITS | right;
}

int ipath_key_add(struct ipath_device *dev, struct ipath_mr *mr)
{
	struct ipath_key_table *table = &dev->keys;
	int err = -EEXIST;

	refcount_set(&mr->users, 1);
	init_completion(&mr->unused);

	guard(mutex)(&table->lock);
	if (ipath_over(&dev->ibdev, "the number of regions", table->count + 1, IPATH_MAX_MR))
		return -ENOMEM;
	while (err == -EEXIST) {
		/* Key 0 stands for none. */
		mr->index = permute_index(&table->secret, table->serial++);
		if (!mr->index)
			continue;
		mr->key = FIELD_PREP(IPATH_KEY_INDEX, mr->index) | get_random_u8();
		mr->ibmr.lkey = mr->key;
		mr->ibmr.rkey = mr->key;
		err = rhashtable_lookup_insert_fast(&table->regions, &mr->node, table_params);
	}
	if (!err)
		table->count++;
	return err;
}

/* On return neither a CPU nor the chip is using the region's memory. */
void ipath_key_remove(struct ipath_device *dev, struct ipath_mr *mr)
{
	struct ipath_key_table *table = &dev->keys;
	unsigned int i;

	mutex_lock(&table->lock);
	rhashtable_remove_fast(&table->regions, &mr->node, table_params);
	table->count--;
	mutex_unlock(&table->lock);

	if (!refcount_dec_and_test(&mr->users))
		wait_for_completion(&mr->unused);
	for (i = 0; i < dev->info.ports; i++)
		if (!ipath_sdma_recall(dev->chip, mr->tickets[i]))
			ipath_sdma_await_withdrawal(dev->chip, mr->tickets[i]);
}

static struct ipath_mr *hold_region(struct ipath_device *dev, struct ipath_mr **held, u32 index)
{
	struct ipath_mr *mr;

	ipath_region_release(held);
	rcu_read_lock();
	mr = rhashtable_lookup(&dev->keys.regions, &index, table_params);
	if (mr && refcount_inc_not_zero(&mr->users))
		*held = mr;
	rcu_read_unlock();
	return *held;
}

/* Makes the region of @key the one that is @held. */
static __always_inline enum ipath_fault find_region(const struct ib_pd *pd, struct ipath_mr **held,
						    u32 key)
{
	u32 index = FIELD_GET(IPATH_KEY_INDEX, key);

	if ((!*held || (*held)->index != index) && !hold_region(to_ipath(pd->device), held, index))
		return IPATH_FAULT_KEY_UNKNOWN;
	return (*held)->pd == pd ? IPATH_NO_FAULT : IPATH_FAULT_KEY_PD;
}

static __always_inline enum ipath_fault check_region(const struct ipath_mr *mr, u32 key, int access,
						     u64 address, u32 length)
{
	if (!mr->valid)
		return IPATH_FAULT_KEY_INVALID;
	if (mr->key != key)
		return IPATH_FAULT_KEY_UNKNOWN;
	if (access & ~mr->access)
		return IPATH_FAULT_KEY_RIGHTS;
	if (!ipath_in_bounds(mr->iova, mr->length, address, length))
		return IPATH_FAULT_KEY_BOUNDS;
	return IPATH_NO_FAULT;
}

/* The walk is inlined so that @visit is no indirect call. */
static __always_inline bool visit_region(struct ipath_mr *mr, u64 address, u32 length,
					 visit_fn visit, void *state)
{
	u64 page_size = BIT_ULL(mr->page_shift), position = address - mr->iova + mr->offset;
	u64 page = position >> mr->page_shift, within = position & (page_size - 1);

	if (mr->kind == IPATH_MR_DMA)
		return visit(state, mr, 0, (void *)(uintptr_t)address, length);

	for (; length; page++, within = 0) {
		u32 piece = min_t(u64, length, page_size - within);

		if (!visit(state, mr, page, mr->pages[page] + within, piece))
			return false;
		length -= piece;
	}
	return true;
}

/* A visit that ends the walk counts as a misaligned atomic. A loan ignores the result. */
static __always_inline enum ipath_fault walk_region(const struct ipath_span *span,
						    struct ipath_mr *mr, const struct ib_sge *piece,
						    visit_fn visit, void *state)
{
	enum ipath_fault fault = check_region(mr, piece->lkey, span->access, piece->addr,
					      piece->length);

	if (!fault && visit && !visit_region(mr, piece->addr, piece->length, visit, state))
		return IPATH_FAULT_MISALIGNED;
	return fault;
}

static noinline enum ipath_fault refuse_key(const struct ipath_span *span, const struct ib_sge *sge,
					    enum ipath_fault fault)
{
	if (fault != IPATH_FAULT_MISALIGNED)
		trace_ipath_key_fault(span->pd, sge, span->access, fault);
	return fault;
}

/* An SGE of length 0 is passed over, whatever its key. */
static __always_inline enum ipath_fault walk_span(const struct ipath_span *span, u32 length,
						  visit_fn visit, void *state)
{
	u32 skip = span->offset;
	unsigned int i;

	for (i = 0; i < span->count && length; i++) {
		const struct ib_sge *sge = &span->sges[i];
		enum ipath_fault fault;
		struct ib_sge piece;
		struct ipath_mr *mr;
		unsigned long flags;

		if (skip >= sge->length) {
			skip -= sge->length;
			continue;
		}
		piece.lkey = sge->lkey;
		piece.length = min(length, sge->length - skip);
		fault = find_region(span->pd, span->held, piece.lkey);
		if (fault || check_add_overflow(sge->addr, (u64)skip, &piece.addr))
			return refuse_key(span, sge, fault ?: IPATH_FAULT_KEY_BOUNDS);

		mr = *span->held;
		if (mr->kind == IPATH_MR_FAST) {
			read_lock_irqsave(&mr->lock, flags);
			fault = walk_region(span, mr, &piece, visit, state);
			read_unlock_irqrestore(&mr->lock, flags);
		} else {
			fault = walk_region(span, mr, &piece, visit, state);
		}
		if (fault)
			return refuse_key(span, sge, fault);
		length -= piece.length;
		skip = 0;
	}
	return length ? IPATH_FAULT_LENGTH : IPATH_NO_FAULT;
}

enum ipath_fault ipath_span_check(const struct ipath_span *span, u32 length)
{
	return walk_span(span, length, NULL, NULL);
}

static __always_inline bool read_piece(void *state, struct ipath_mr *mr, u64 page, void *memory,
				       u32 length)
{
	void **to = state;

	memcpy(*to, memory, length);
	*to += length;
	return true;
}

enum ipath_fault ipath_span_read(const struct ipath_span *span, void *to, u32 length)
{
	return walk_span(span, length, read_piece, &to);
}

/* What is left of one piece, and the pieces after it. */
struct write_source {
	const u8 *memory;
	u32 bytes;
	const struct ipath_piece *next;
};

static __always_inline bool write_piece(void *state, struct ipath_mr *mr, u64 page, void *memory,
					u32 length)
{
	struct write_source *from = state;
	u8 *to = memory;

	while (unlikely(length > from->bytes)) {
		memcpy(to, from->memory, from->bytes);
		to += from->bytes;
		length -= from->bytes;
		from->memory = from->next->memory;
		from->bytes = from->next++->bytes;
	}
	memcpy(to, from->memory, length - 1);
	/* Pairs with the read barrier of a program that polls on the last byte. */
	smp_wmb();
	WRITE_ONCE(to[length - 1], from->memory[length - 1]);
	from->memory += length;
	from->bytes -= length;
	return true;
}

/* @from has as many pieces as @length takes. */
enum ipath_fault ipath_span_write(const struct ipath_span *span, const struct ipath_piece *from,
				  u32 length)
{
	struct write_source source = { from->memory, from->bytes, from + 1 };

	return walk_span(span, length, write_piece, &source);
}

static __always_inline bool lend_piece(void *state, struct ipath_mr *mr, u64 page, void *memory,
				       u32 length)
{
	dma_addr_t address = DMA_MAPPING_ERROR;
	struct ipath_loan *loan = state;

	if (loan->count == ARRAY_SIZE(loan->pieces) ||
	    (mr->kind == IPATH_MR_DMA && !virt_addr_valid(memory)))
		return false;
	if (loan->region != mr) {
		if (loan->region || mr->recalled)
			return false;
		loan->region = mr;
		refcount_inc(&mr->users);
		/* Under its lock, so an invalidation either comes first or sees this. */
		if (mr->kind == IPATH_MR_FAST)
			atomic_inc(&mr->loans);
	}
	if (mr->bus_pages)
		address = mr->bus_base + ((dma_addr_t)mr->bus_pages[page] << PAGE_SHIFT) +
			  offset_in_page(memory);
	loan->pieces[loan->count++] = (struct ipath_piece){ memory, length, address };
	loan->bytes += length;
	return true;
}

/* Lends as many of @length bytes as can be read in place, perhaps none. */
void ipath_span_lend(const struct ipath_span *span, u32 length, struct ipath_loan *loan)
{
	loan->region = NULL;
	loan->bytes = 0;
	loan->count = 0;
	walk_span(span, length, lend_piece, loan);
}

struct atomic_request {
	bool add;
	u64 operand;
	u64 compare;
	u64 old;
};

static bool atomic_piece(void *state, struct ipath_mr *mr, u64 page, void *memory, u32 length)
{
	struct atomic_request *request = state;

	/* An aligned iova may stand for an address that is not. */
	if (length != sizeof(u64) || !IS_ALIGNED((uintptr_t)memory, sizeof(u64)))
		return false;
	if (request->add)
		request->old = atomic64_fetch_add(request->operand, memory);
	else
		request->old = atomic64_cmpxchg(memory, request->compare, request->operand);
	return true;
}

enum ipath_fault ipath_span_atomic(const struct ipath_span *span, bool add, u64 operand,
				   u64 compare, u64 *old)
{
	struct atomic_request request = { .add = add, .operand = operand, .compare = compare };
	enum ipath_fault fault = walk_span(span, sizeof(u64), atomic_piece, &request);

	*old = request.old;
	return fault;
}

static enum ipath_fault find_fast_region(const struct ib_pd *pd, struct ipath_mr **held, u32 key)
{
	return find_region(pd, held, key) ?:
	       (*held)->kind == IPATH_MR_FAST ? IPATH_NO_FAULT : IPATH_FAULT_KEY_NOT_FAST;
}

/* Makes the pages of the last ipath_map_mr_sg() reachable through @key, at @iova. */
enum ipath_fault ipath_key_register(const struct ib_pd *pd, struct ipath_mr **held, u32 key,
				    int access, u64 iova)
{
	enum ipath_fault fault = find_fast_region(pd, held, key);
	struct ipath_mr *mr = *held;
	unsigned long flags;

	if (fault)
		return fault;

	write_lock_irqsave(&mr->lock, flags);
	mr->key = key;
	mr->access = access;
	mr->iova = iova;
	mr->valid = true;
	WRITE_ONCE(mr->recalled, false);
	write_unlock_irqrestore(&mr->lock, flags);
	return IPATH_NO_FAULT;
}

/* Whether the chip reads none of the region in place. If it does, that ends soon on any link. */
static bool recall_region(const struct ipath_mr *mr)
{
	struct ipath_device *dev = to_ipath(mr->pd->device);
	/* Pairs with the release in ipath_loan_end(). */
	bool recalled = !atomic_read_acquire(&mr->loans);
	unsigned int i;

	for (i = 0; i < dev->info.ports; i++)
		recalled &= ipath_sdma_recall(dev->chip, READ_ONCE(mr->tickets[i]));
	return recalled;
}

/*
 * Returns IPATH_BUSY, and leaves the region valid, while the chip still reads it.
 *
 * Users change the key's low byte and map new pages before their invalidation
 * has run, so any key of a region that is not valid is accepted.
 */
enum ipath_fault ipath_key_invalidate(const struct ib_pd *pd, struct ipath_mr **held, u32 key)
{
	enum ipath_fault fault = find_fast_region(pd, held, key);
	struct ipath_mr *mr = *held;
	unsigned long flags;

	if (fault)
		return fault;

	write_lock_irqsave(&mr->lock, flags);
	if (mr->valid && mr->key != key)
		fault = IPATH_FAULT_KEY_UNKNOWN;
	else
		WRITE_ONCE(mr->recalled, true);
	write_unlock_irqrestore(&mr->lock, flags);
	if (fault || !recall_region(mr))
		return fault ?: IPATH_BUSY;

	write_lock_irqsave(&mr->lock, flags);
	/* Otherwise a new registration has replaced the key meanwhile. */
	if (mr->recalled)
		mr->valid = false;
	write_unlock_irqrestore(&mr->lock, flags);
	return IPATH_NO_FAULT;
}

/* Whether an invalidation that has found the region busy would do so again. */
bool ipath_key_is_read(const struct ib_pd *pd, struct ipath_mr **held, u32 key)
{
	return !find_fast_region(pd, held, key) && READ_ONCE((*held)->recalled) &&
	       !recall_region(*held);
}
