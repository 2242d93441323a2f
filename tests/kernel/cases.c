// SPDX-License-Identifier: GPL-2.0
/*
 * Fast registration, invalidation, DMA regions and draining: what the stock
 * provider gives user space no way to ask for.
 */
#include <linux/delay.h>
#include <linux/scatterlist.h>

#include "rig.h"

#define IOVA	0x123400000000ULL
#define RIGHTS	(IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_READ)

struct piece {
	u32 offset;		/* in @b's buffer */
	u32 length;
};

static const struct piece one_page[] = { { 0, SZ_4K } };

/* Registers pieces of @b's buffer under a new key, at IOVA plus the first one's offset. */
static int fast_register(struct rig *rig, const struct piece *pieces, int count, u32 page_size,
			 int access)
{
	struct ib_reg_wr wr = { .wr.opcode = IB_WR_REG_MR, .mr = rig->mr, .access = access };
	struct scatterlist sg[3];
	int i;

	sg_init_table(sg, count);
	for (i = 0; i < count; i++)
		sg_set_buf(&sg[i], rig->b.buffer + pieces[i].offset, pieces[i].length);
	if (ib_dma_map_sg(rig->pd->device, sg, count, DMA_BIDIRECTIONAL) != count ||
	    ib_map_mr_sg(rig->mr, sg, count, NULL, page_size) != count)
		return -EINVAL;

	rig->mr->iova = IOVA + pieces[0].offset % page_size;
	ib_update_fast_reg_key(rig->mr, ib_inc_rkey(rig->mr->rkey));
	wr.key = rig->mr->rkey;
	return rig_run(&rig->b, &wr.wr);
}

static int transfer(struct rig *rig, enum ib_wr_opcode opcode, u32 rkey, u32 offset, u32 length)
{
	struct ib_sge sge = rig_sge(rig, rig->a.buffer, length);
	struct ib_rdma_wr wr = {
		.wr = { .opcode = opcode, .sg_list = &sge, .num_sge = 1 },
		.remote_addr = rig->mr->iova + offset,
		.rkey = rkey,
	};

	return rig_run(&rig->a, &wr.wr);
}

static int write_bytes(struct rig *rig, u32 length)
{
	return transfer(rig, IB_WR_RDMA_WRITE, rig->mr->rkey, 0, length);
}

static int invalidate(struct end *end, u32 key)
{
	struct ib_send_wr wr = { .opcode = IB_WR_LOCAL_INV, .ex.invalidate_rkey = key };

	return rig_run(end, &wr);
}

static int post_message(struct rig *rig, enum ib_wr_opcode opcode, u32 length, int flags)
{
	struct ib_sge sge = rig_sge(rig, rig->a.buffer, length);
	struct ib_send_wr wr = {
		.opcode = opcode,
		.sg_list = &sge,
		.num_sge = 1,
		.send_flags = flags,
		.ex.invalidate_rkey = rig->mr->rkey,
	};

	if (flags & IB_SEND_INLINE)
		sge.lkey = 0;
	return rig_post(&rig->a, &wr);
}

static bool untouched(const struct rig *rig)
{
	return !memchr_inv(rig->b.buffer, 0, BUFFER_BYTES);
}

/* Writes the whole region, reads it back, and finds each byte in its piece and no other. */
static void round_trip(struct rig *rig, const struct piece *pieces, int count, u32 page_size)
{
	u32 i, length, done = 0;

	if (!EXPECT(rig, !fast_register(rig, pieces, count, page_size, RIGHTS)))
		return;
	length = rig->mr->length;
	EXPECT(rig, !write_bytes(rig, length));
	memset(rig->a.buffer, 0, length);
	EXPECT(rig, !transfer(rig, IB_WR_RDMA_READ, rig->mr->rkey, 0, length));
	for (i = 0; i < length && rig->a.buffer[i] == i % 251 + 1; i++)
		;
	EXPECT(rig, i == length);

	for (i = 0; i < count; done += pieces[i++].length) {
		u8 *place = rig->b.buffer + pieces[i].offset;

		EXPECT(rig, !memcmp(place, rig->a.buffer + done, pieces[i].length));
		memset(place, 0, pieces[i].length);
	}
	EXPECT(rig, done == length && untouched(rig));
	EXPECT(rig, transfer(rig, IB_WR_RDMA_WRITE, rig->mr->rkey, length, 1) ==
	       IB_WC_REM_ACCESS_ERR);
}

static void first_page_offset(struct rig *rig)
{
	static const struct piece pieces[] = {
		{ 5 * SZ_4K + 101, SZ_4K - 101 }, { SZ_4K, 2 * SZ_4K }, { 9 * SZ_4K, 777 },
	};

	round_trip(rig, pieces, ARRAY_SIZE(pieces), SZ_4K);
}

static void large_pages(struct rig *rig)
{
	static const struct piece pieces[] = {
		{ 2 * SZ_16K + 5003, SZ_16K - 5003 }, { 0, SZ_16K }, { 3 * SZ_16K, 9001 },
	};

	round_trip(rig, pieces, ARRAY_SIZE(pieces), SZ_16K);
}

static void key_before_registration(struct rig *rig)
{
	EXPECT(rig, write_bytes(rig, 8) == IB_WC_REM_ACCESS_ERR);
}

static void rights_of_the_registration(struct rig *rig)
{
	EXPECT(rig, !fast_register(rig, one_page, 1, SZ_4K, IB_ACCESS_REMOTE_READ));
	EXPECT(rig, write_bytes(rig, 8) == IB_WC_REM_ACCESS_ERR);
	EXPECT(rig, untouched(rig));
}

static void local_invalidate(struct rig *rig)
{
	EXPECT(rig, !fast_register(rig, one_page, 1, SZ_4K, RIGHTS));
	EXPECT(rig, !invalidate(&rig->b, rig->mr->rkey));
	EXPECT(rig, rig->b.sends.last.opcode == IB_WC_LOCAL_INV);
	EXPECT(rig, write_bytes(rig, 8) == IB_WC_REM_ACCESS_ERR);
	EXPECT(rig, untouched(rig));
}

static void old_key_after_reuse(struct rig *rig)
{
	u32 old;

	EXPECT(rig, !fast_register(rig, one_page, 1, SZ_4K, RIGHTS));
	old = rig->mr->rkey;
	EXPECT(rig, !invalidate(&rig->b, old));
	EXPECT(rig, !fast_register(rig, one_page, 1, SZ_4K, RIGHTS));
	EXPECT(rig, !write_bytes(rig, 8));
	EXPECT(rig, transfer(rig, IB_WR_RDMA_WRITE, old, 0, 8) == IB_WC_REM_ACCESS_ERR);
}

static void dma_region_stays_valid(struct rig *rig)
{
	EXPECT(rig, invalidate(&rig->b, rig->pd->local_dma_lkey) == IB_WC_MW_BIND_ERR);
}

/* The SEND meets an RNR NAK first, and must still have its key when it goes again. */
static void invalidate_behind_its_user(struct rig *rig)
{
	struct ib_send_wr inv = { .opcode = IB_WR_LOCAL_INV };
	struct ib_sge sge = { .addr = IOVA, .length = SZ_4K };
	struct ib_send_wr send = { .opcode = IB_WR_SEND, .sg_list = &sge, .num_sge = 1 };

	EXPECT(rig, !fast_register(rig, one_page, 1, SZ_4K, 0));
	sge.lkey = rig->mr->lkey;
	inv.ex.invalidate_rkey = rig->mr->lkey;
	EXPECT(rig, !rig_post(&rig->b, &send) && !rig_post(&rig->b, &inv));
	msleep(50);
	EXPECT(rig, !rig_post_receive(rig, &rig->a, SZ_4K));
	EXPECT(rig, !rig_await(&rig->b.sends) && !rig_await(&rig->b.sends));
	EXPECT(rig, !rig_await(&rig->a.receives) && !memchr_inv(rig->a.buffer, 0, SZ_4K));
	EXPECT(rig, rig_run(&rig->b, &send) == IB_WC_LOC_PROT_ERR);
}

static void fenced_invalidate(struct rig *rig)
{
	struct ib_send_wr inv = { .opcode = IB_WR_LOCAL_INV, .send_flags = IB_SEND_FENCE };
	struct ib_send_wr send = { .opcode = IB_WR_SEND };

	EXPECT(rig, !fast_register(rig, one_page, 1, SZ_4K, RIGHTS));
	inv.ex.invalidate_rkey = rig->mr->rkey;
	EXPECT(rig, !rig_post(&rig->b, &send) && !rig_post(&rig->b, &inv));
	EXPECT(rig, !write_bytes(rig, 8));
	EXPECT(rig, !rig_post_receive(rig, &rig->a, 0));
	EXPECT(rig, !rig_await(&rig->b.sends) && !rig_await(&rig->b.sends));
	EXPECT(rig, write_bytes(rig, 8) == IB_WC_REM_ACCESS_ERR);
}

/* One entry has more pages than the region; its user registers the rest in another. */
static void partial_mapping(struct rig *rig)
{
	struct ib_reg_wr wr = { .wr.opcode = IB_WR_REG_MR, .mr = rig->mr, .access = RIGHTS };
	unsigned int offset = 0;
	struct scatterlist sg;

	sg_init_one(&sg, rig->b.buffer, BUFFER_BYTES);
	EXPECT(rig, ib_dma_map_sg(rig->pd->device, &sg, 1, DMA_BIDIRECTIONAL) == 1);
	EXPECT(rig, !ib_map_mr_sg(rig->mr, &sg, 1, &offset, SZ_4K));
	if (!EXPECT(rig, offset && offset < BUFFER_BYTES && rig->mr->length == offset))
		return;
	wr.key = rig->mr->rkey;
	EXPECT(rig, !rig_run(&rig->b, &wr.wr) && !write_bytes(rig, offset));
	EXPECT(rig, !memcmp(rig->a.buffer, rig->b.buffer, offset));
}

static void send_with_invalidate(struct rig *rig)
{
	static const u32 lengths[] = { 0, 100, 5000 };
	const struct ib_wc *wc = &rig->b.receives.last;
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(lengths); i++) {
		EXPECT(rig, !fast_register(rig, one_page, 1, SZ_4K, RIGHTS));
		EXPECT(rig, !rig_post_receive(rig, &rig->b, BUFFER_BYTES));
		EXPECT(rig, !post_message(rig, IB_WR_SEND_WITH_INV, lengths[i], 0));
		EXPECT(rig, !rig_await(&rig->a.sends) && !rig_await(&rig->b.receives));
		EXPECT(rig, wc->wc_flags == IB_WC_WITH_INVALIDATE && wc->byte_len == lengths[i]);
		EXPECT(rig, wc->ex.invalidate_rkey == rig->mr->rkey);
		EXPECT(rig, !memcmp(rig->a.buffer, rig->b.buffer, lengths[i]));
	}
	EXPECT(rig, write_bytes(rig, 8) == IB_WC_REM_ACCESS_ERR);
}

#define READS		4
#define READ_BYTES	SZ_32K
#define SPOILT		0xff

static void await_first_byte(struct rig *rig)
{
	unsigned int i;

	for (i = 0; i < 60000 && READ_ONCE(rig->a.buffer[0]); i++)
		fsleep(USEC_PER_MSEC);
}

/* Returns once @b has begun to answer READs of a region. On a slow link the rest is in its card. */
static void start_reads(struct rig *rig)
{
	static const struct piece whole[] = { { 0, READ_BYTES } };
	struct ib_sge sge = rig_sge(rig, rig->a.buffer, READ_BYTES);
	struct ib_rdma_wr wr = {
		.wr = { .opcode = IB_WR_RDMA_READ, .sg_list = &sge, .num_sge = 1 },
		.remote_addr = IOVA,
	};
	unsigned int i;

	EXPECT(rig, !fast_register(rig, whole, 1, SZ_4K, RIGHTS));
	wr.rkey = rig->mr->rkey;
	for (i = 0; i < READS; i++)
		EXPECT(rig, !rig_post(&rig->a, &wr.wr));
	await_first_byte(rig);
}

/* The READs may fail, but must not bring what the memory holds after the invalidation. */
static void spoil_and_finish_reads(struct rig *rig)
{
	unsigned int i;

	memset(rig->b.buffer, SPOILT, READ_BYTES);
	for (i = 0; i < READS; i++)
		EXPECT(rig, rig_await(&rig->a.sends) >= 0);
	EXPECT(rig, !rig->a.buffer[0] && !memchr(rig->a.buffer, SPOILT, READ_BYTES));
}

static void local_invalidate_during_reads(struct rig *rig)
{
	start_reads(rig);
	EXPECT(rig, !invalidate(&rig->b, rig->mr->rkey));
	spoil_and_finish_reads(rig);
}

static void remote_invalidate_during_reads(struct rig *rig)
{
	EXPECT(rig, !rig_post_receive(rig, &rig->b, 0));
	start_reads(rig);
	EXPECT(rig, !post_message(rig, IB_WR_SEND_WITH_INV, 0, 0));
	/* It is flushed if a READ has found its region gone. */
	EXPECT(rig, rig_await(&rig->b.receives) >= 0);
	spoil_and_finish_reads(rig);
	EXPECT(rig, rig_await(&rig->a.sends) >= 0);
}

/* No response of @b's holds its NAK back here, so it has to wait for the region itself. */
static void remote_invalidate_during_a_send(struct rig *rig)
{
	static const struct piece whole[] = { { 0, READ_BYTES } };
	struct ib_sge sge = { .addr = IOVA, .length = READ_BYTES };
	struct ib_send_wr send = { .opcode = IB_WR_SEND, .sg_list = &sge, .num_sge = 1 };

	EXPECT(rig, !fast_register(rig, whole, 1, SZ_4K, RIGHTS));
	sge.lkey = rig->mr->lkey;
	EXPECT(rig, !rig_post_receive(rig, &rig->a, READ_BYTES));
	EXPECT(rig, !rig_post_receive(rig, &rig->b, 0) && !rig_post(&rig->b, &send));
	await_first_byte(rig);
	EXPECT(rig, !post_message(rig, IB_WR_SEND_WITH_INV, 0, 0));
	EXPECT(rig, rig_await(&rig->b.receives) >= 0);
	memset(rig->b.buffer, SPOILT, READ_BYTES);
	EXPECT(rig, rig_await(&rig->b.sends) >= 0 && rig_await(&rig->a.sends) >= 0);
	EXPECT(rig, !rig->a.buffer[0] && !memchr(rig->a.buffer, SPOILT, READ_BYTES));
}

static void dma_region_and_inline(struct rig *rig)
{
	EXPECT(rig, !rig_post_receive(rig, &rig->b, BUFFER_BYTES));
	EXPECT(rig, !post_message(rig, IB_WR_SEND, 256, IB_SEND_INLINE));
	EXPECT(rig, !rig_await(&rig->a.sends) && !rig_await(&rig->b.receives));
	EXPECT(rig, !memcmp(rig->a.buffer, rig->b.buffer, 256) && !rig->b.buffer[256]);

	EXPECT(rig, !rig_post_receive(rig, &rig->b, BUFFER_BYTES));
	EXPECT(rig, !post_message(rig, IB_WR_SEND, BUFFER_BYTES, 0));
	EXPECT(rig, !rig_await(&rig->a.sends) && !rig_await(&rig->b.receives));
	EXPECT(rig, !memcmp(rig->a.buffer, rig->b.buffer, BUFFER_BYTES));
}

static void uc_registration(struct rig *rig)
{
	struct ib_sge sge = rig_sge(rig, rig->a.buffer, SZ_4K);
	struct ib_rdma_wr wr = {
		.wr = { .opcode = IB_WR_RDMA_WRITE_WITH_IMM, .sg_list = &sge, .num_sge = 1 },
		.remote_addr = IOVA,
	};

	EXPECT(rig, !fast_register(rig, one_page, 1, SZ_4K, RIGHTS));
	wr.rkey = rig->mr->rkey;
	EXPECT(rig, !rig_post_receive(rig, &rig->b, 0));
	EXPECT(rig, !rig_run(&rig->a, &wr.wr) && !rig_await(&rig->b.receives));
	EXPECT(rig, !memcmp(rig->a.buffer, rig->b.buffer, SZ_4K));
	EXPECT(rig, !invalidate(&rig->b, wr.rkey));
}

/* The peer has no receives, so the sends go round and round. */
static void drain_busy(struct rig *rig)
{
	unsigned int i;

	for (i = 0; i < DEPTH - 1; i++) {
		EXPECT(rig, !post_message(rig, IB_WR_SEND, BUFFER_BYTES, 0));
		EXPECT(rig, !rig_post_receive(rig, &rig->a, BUFFER_BYTES));
	}
	ib_drain_qp(rig->a.qp);
	EXPECT(rig, atomic_read(&rig->a.sends.flushed) == DEPTH - 1);
	EXPECT(rig, atomic_read(&rig->a.receives.flushed) == DEPTH - 1);
}

static void drain_datagrams(struct rig *rig)
{
	EXPECT(rig, !rig_post_receive(rig, &rig->a, SZ_4K));
	ib_drain_qp(rig->a.qp);
	EXPECT(rig, atomic_read(&rig->a.receives.flushed) == 1);
}

static void drain_on_an_srq(struct rig *rig)
{
	unsigned int i;

	for (i = 0; i < DEPTH - 1; i++) {
		EXPECT(rig, !rig_post_receive(rig, &rig->b, BUFFER_BYTES));
		EXPECT(rig, !post_message(rig, IB_WR_SEND, BUFFER_BYTES, 0));
	}
	EXPECT(rig, !rig_await(&rig->a.sends));
	ib_drain_qp(rig->b.qp);

	for (i = 0; i < 6000 && !atomic_read(&rig->b.last_wqe_events); i++)
		fsleep(10 * USEC_PER_MSEC);
	ib_drain_sq(rig->b.qp);
	msleep(50);
	EXPECT(rig, atomic_read(&rig->b.last_wqe_events) == 1);
	/* Only a receive that the QP had begun to fill is taken from the others. */
	EXPECT(rig, atomic_read(&rig->b.receives.flushed) <= 1);
}

static struct slow_poller {
	irq_poll_fn *poll;
	bool let_go;
	bool returned;
} slow;

/* The core's poller, on a CPU that stalls once the poller has let go of the CQ. */
static int poll_slowly(struct irq_poll *iop, int budget)
{
	int done = slow.poll(iop, budget);

	WRITE_ONCE(slow.let_go, true);
	mdelay(300);
	WRITE_ONCE(slow.returned, true);
	return done;
}

static struct ib_cq *polled_cq;

static void start_poller(struct work_struct *work)
{
	local_bh_disable();
	irq_poll_sched(&polled_cq->iop);
	local_bh_enable();
}

static DECLARE_WORK(poller_start, start_poller);

static long free_while_polled(void *data)
{
	struct rig *rig = data;

	slow = (struct slow_poller){ .poll = polled_cq->iop.poll };
	polled_cq->iop.poll = poll_slowly;
	schedule_work_on(cpumask_last(cpu_online_mask), &poller_start);
	while (!READ_ONCE(slow.let_go))
		fsleep(USEC_PER_MSEC);
	ib_free_cq(polled_cq);
	EXPECT(rig, READ_ONCE(slow.returned));
	flush_work(&poller_start);
	return 0;
}

/* It takes two CPUs to fail. */
static void cq_outlives_its_poller(struct rig *rig)
{
	polled_cq = ib_alloc_cq(rig->pd->device, NULL, 1, 0, IB_POLL_SOFTIRQ);
	if (!EXPECT(rig, !IS_ERR(polled_cq)))
		return;
	if (IS_ENABLED(CONFIG_PREEMPT_RT)) {
		/* There that softirq is not safe to use at all. */
		EXPECT(rig, polled_cq->poll_ctx != IB_POLL_SOFTIRQ);
		ib_free_cq(polled_cq);
	} else {
		work_on_cpu(cpumask_first(cpu_online_mask), free_while_polled, rig);
	}
}

#ifdef CONFIG_FAILSLAB
/* The caller has told failslab to fail allocations that may sleep too. */
static void region_without_memory(struct rig *rig)
{
	unsigned int nth, left = 0, refusals = 0;

	for (nth = 1; !left; nth++) {
		struct ib_mr *mr;

		WRITE_ONCE(current->fail_nth, nth);
		mr = ib_alloc_mr(rig->pd, IB_MR_TYPE_MEM_REG, 16);
		left = xchg(&current->fail_nth, 0);
		if (!IS_ERR(mr))
			ib_dereg_mr(mr);
		else if (EXPECT(rig, PTR_ERR(mr) == -ENOMEM))
			refusals++;
	}
	EXPECT(rig, refusals);
}
#endif

const struct test_case test_cases[] = {
	{ "first_page_offset", first_page_offset, IB_QPT_RC },
	{ "large_pages", large_pages, IB_QPT_RC },
	{ "key_before_registration", key_before_registration, IB_QPT_RC },
	{ "rights_of_the_registration", rights_of_the_registration, IB_QPT_RC },
	{ "local_invalidate", local_invalidate, IB_QPT_RC },
	{ "old_key_after_reuse", old_key_after_reuse, IB_QPT_RC },
	{ "dma_region_stays_valid", dma_region_stays_valid, IB_QPT_RC },
	{ "invalidate_behind_its_user", invalidate_behind_its_user, IB_QPT_RC },
	{ "fenced_invalidate", fenced_invalidate, IB_QPT_RC },
	{ "partial_mapping", partial_mapping, IB_QPT_RC },
	{ "send_with_invalidate", send_with_invalidate, IB_QPT_RC },
	{ "local_invalidate_during_reads", local_invalidate_during_reads, IB_QPT_RC },
	{ "remote_invalidate_during_reads", remote_invalidate_during_reads, IB_QPT_RC },
	{ "remote_invalidate_during_a_send", remote_invalidate_during_a_send, IB_QPT_RC },
	{ "dma_region_and_inline", dma_region_and_inline, IB_QPT_RC },
	{ "uc_registration", uc_registration, IB_QPT_UC },
	{ "drain_busy", drain_busy, IB_QPT_RC },
	{ "drain_datagrams", drain_datagrams, IB_QPT_UD },
	{ "drain_on_an_srq", drain_on_an_srq, IB_QPT_RC, true },
	{ "cq_outlives_its_poller", cq_outlives_its_poller, IB_QPT_RC },
#ifdef CONFIG_FAILSLAB
	{ "region_without_memory", region_without_memory, IB_QPT_RC },
#endif
	{}
};
