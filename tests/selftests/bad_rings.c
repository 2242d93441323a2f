// SPDX-License-Identifier: GPL-2.0
/* What a user can do with mapped rings: write to them, read them, map them and resize them. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "lib/harness.h"
#include "lib/rings.h"
#include "lib/sysctl.h"

#define PAGE		4096
#define DEPTH		8
#define SGES		2
#define STRIDE(sges)	(sizeof(struct receive_slot) + (sges) * sizeof(struct ibv_sge))
#define MOST_SGES	32

/* Of b's buffer, only this part is registered in its PD. */
#define OWN_START	(PAGE + 100)
#define OWN_BYTES	3000
#define FAULT_MODIFIED	20	/* a vendor_err of Documentation/debugging.rst */

#define below(bound)	random_below(&seed, bound)
#define pick(...)	random_pick(&seed, __VA_ARGS__)

static uint64_t seed;
static atomic_bool stop;
static atomic_uint progress;

static struct mapping rings[16];
static int ring_count;

static void *map_at(off_t offset, size_t length)
{
	return mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, hca.context->cmd_fd, offset);
}

static pthread_t start_thread(void *(*run)(void *), void *argument)
{
	pthread_t thread;

	stop = false;
	progress = 0;
	check_eq(pthread_create(&thread, NULL, run, argument), 0);
	wait_until(progress);
	return thread;
}

static void stop_thread(pthread_t thread)
{
	stop = true;
	check_eq(pthread_join(thread, NULL), 0);
}

struct scribbler {
	volatile struct ring *cq, *rq;
	uint32_t own_key, foreign_key;
};

static uint32_t wild_index(void)
{
	return pick(DEPTH, DEPTH + 1, DEPTH + 2, 1u << 31, ~0u, below(~0u));
}

/* Mostly sound, or the first message would end the QP. */
static void scribble_on_receive(const struct scribbler *s, volatile struct receive_slot *slot)
{
	volatile struct ibv_sge *sge = &slot->sges[below(SGES)];
	uint64_t start = (uintptr_t)b->buffer + OWN_START;

	slot->count = pick(SGES, SGES, SGES, SGES + 1, MOST_SGES + 1, 255);
	if (below(8)) {
		*sge = (struct ibv_sge){ start + below(OWN_BYTES - 1000), 1000, s->own_key };
		return;
	}
	sge->addr = pick(start - 1, start + OWN_BYTES - 1, 0, -8, 0xffff888000100000);
	sge->length = pick(0, 1, 1000, 1u << 31, ~0u);
	sge->lkey = pick(s->own_key, s->own_key, s->foreign_key, 0);
}

static void *scribble(void *argument)
{
	const struct scribbler *s = argument;

	for (; !stop; progress++) {
		for (int i = 0; i <= DEPTH; i++)
			scribble_on_receive(s, (void *)(s->rq->slots + i * STRIDE(SGES)));
		s->rq->head = below(8) ? below(DEPTH + 1) : wild_index();
		s->rq->tail = wild_index();
		s->cq->head = wild_index();
		s->cq->tail = below(16) ? wild_index() : below(DEPTH + 1);
		s->cq->slots[below(DEPTH * CQE_BYTES)] = below(256);
	}
	return NULL;
}

/* A mapping of our own outlives the provider's, and the ring. */
static struct ring *map_newest(void)
{
	struct ring *ring;

	ring_count = mapped_rings(rings, COUNT(rings));
	ring = map_at(rings[ring_count - 1].offset, PAGE);
	check(ring != MAP_FAILED);
	return ring;
}

static void connect_victim(struct scribbler *s, enum ibv_qp_type type, bool shared)
{
	new_pair(type);
	/* However its sends end, they must end soon. */
	a->attr.timeout = 12;
	a->attr.retry_cnt = 1;
	a->attr.rnr_retry = 3;
	b->attr.min_rnr_timer = 1;
	end_create(a);
	memset(a->buffer, 0, a->size);

	b->init.send_cq = a->init.send_cq;
	b->init.cap = (struct ibv_qp_cap){ .max_recv_wr = DEPTH, .max_recv_sge = SGES };
	b->init.recv_cq = ibv_create_cq(hca.context, DEPTH, NULL, NULL, 0);
	check(b->init.recv_cq);
	s->cq = map_newest();
	b->init.srq = shared ? new_srq(DEPTH, SGES) : NULL;
	b->buffer = memset(map_pages(b->size), POISON, b->size);
	b->mr = register_region(hca.pd, b->buffer + OWN_START, OWN_BYTES, IBV_ACCESS_LOCAL_WRITE);
	s->own_key = b->mr->lkey;
	pair_connect(a, b);
	s->rq = map_newest();
}

/* Returns whether any message has landed. */
static bool scribbled_round(enum ibv_qp_type type, bool shared, struct ibv_pd *foreign)
{
	struct ibv_srq_attr resized = { .max_wr = 1 + below(2 * DEPTH) };
	struct scribbler s;
	struct ibv_mr *mr;
	pthread_t thread;
	bool landed;

	connect_victim(&s, type, shared);
	mr = register_region(foreign, b->buffer, b->size, ACCESS_ALL);
	s.foreign_key = mr->lkey;

	thread = start_thread(scribble, &s);
	for (int i = 0; i < 2 * DEPTH; i++)
		post(a, IBV_WR_SEND, 600);
	for (int i = 0; i < 2 * DEPTH; i++)
		cq_next(a->init.send_cq);
	/* Either may find that the ring holds too much. */
	ibv_resize_cq(b->init.recv_cq, resized.max_wr);
	if (shared)
		ibv_modify_srq(b->init.srq, &resized, IBV_SRQ_MAX_WR);
	check_eq(end_modify(b, IBV_QPS_ERR, 0), 0);
	check_eq(ibv_destroy_qp(b->qp), 0);
	check_eq(ibv_destroy_cq(b->init.recv_cq), 0);
	check(!shared || !ibv_destroy_srq(b->init.srq));
	stop_thread(thread);

	expect_poison(b->buffer, OWN_START);
	expect_poison(b->buffer + OWN_START + OWN_BYTES, b->size - OWN_START - OWN_BYTES);
	landed = !all_bytes(b->buffer + OWN_START, OWN_BYTES, POISON);

	check(!ibv_dereg_mr(mr) && !ibv_dereg_mr(b->mr));
	end_destroy(a);
	munmap(b->buffer, b->size);
	munmap((void *)s.cq, PAGE);
	munmap((void *)s.rq, PAGE);
	return landed;
}

FIXTURE(rings) {};
FIXTURE_SETUP(rings) { rig_open(true); }
FIXTURE_TEARDOWN(rings) {}

LONG_CASE(rings, scribbling_while_the_kernel_reads)
{
	struct ibv_pd *foreign = ibv_alloc_pd(hca.context);
	int rounds = setting("ROUNDS", 6), landed = 0;

	check(foreign);
	seed = setting("SEED", 1);
	/* How the threads meet is chance, so go on until enough rounds have got through. */
	for (int round = 0; round < rounds || landed < rounds / 2; round++) {
		note("round %d", round);
		check(round < 50 * rounds);
		landed += scribbled_round(IBV_QPT_RC + round % 3, round & 1, foreign);
	}
	connected_pair(IBV_QPT_RC);
	transfer(a, IBV_WR_SEND, 600);
}

static void check_completions(const struct mapping *cq)
{
	const uint8_t *end = cq->ring->slots + cq->ring->head * CQE_BYTES;

	check(cq->ring->head);
	for (const uint8_t *slot = cq->ring->slots; slot < end; slot += CQE_BYTES) {
		struct ibv_wc wc;

		memcpy(&wc, slot, CQE_BYTES);
		check(wc.wr_id <= QUEUE_DEPTH && wc.byte_len <= BUFFER_SIZE);
		check_eq(wc.vendor_err, wc.status == IBV_WC_SUCCESS ? 0 : FAULT_MODIFIED);
		check(!wc.imm_data || (wc.wc_flags & IBV_WC_WITH_IMM));
		check(!wc.src_qp || wc.src_qp == a->qp->qp_num);
		check(!wc.slid || wc.slid == end_address(a)->lid);
		check(!wc.pkey_index && !wc.sl && !wc.dlid_path_bits && !slot[CQE_BYTES - 1]);
	}
	check(all_bytes(end, (uint8_t *)cq->ring + cq->length - end, 0));
}

CASE(rings, hold_no_byte_of_the_kernel)
{
	for_each_type(type) {
		connected_pair(type);
		/* Each end has a send CQ, a receive CQ and a receive queue. */
		check_eq(mapped_rings(rings, COUNT(rings)), 6);
		for (int i = 0; i < 6; i++)
			check(all_bytes(rings[i].ring, rings[i].length, 0));

		for_each_opcode(op, type)
			transfer(a, op, 100);
		post_receive(b, 0, 100);
		check_eq(end_modify(b, IBV_QPS_ERR, 0), 0);
		expect_receive(b, IBV_WC_WR_FLUSH_ERR);
		check_completions(&rings[0]);
		check_completions(&rings[4]);
		end_destroy(a);
		end_destroy(b);
	}
}

CASE(rings, map_only_as_they_were_offered)
{
	struct ibv_cq *cq = ibv_create_cq(hca.context, DEPTH, NULL, NULL, 0);
	struct ring *ring = map_newest();
	off_t offset = rings[0].offset;
	struct hca other;

	check(map_at(offset, 2 * PAGE) == MAP_FAILED);
	check(map_at(offset + PAGE, PAGE) == MAP_FAILED);
	check(mremap(ring, PAGE, 2 * PAGE, MREMAP_MAYMOVE) == MAP_FAILED);

	hca_open(&other, hca.context->device);
	check(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, other.context->cmd_fd, offset) == MAP_FAILED);

	/* The page is ours until we unmap it, and the next ring gets another. */
	check_eq(ibv_destroy_cq(cq), 0);
	check(map_at(offset, PAGE) == MAP_FAILED);
	memset(ring, POISON, PAGE);
	connected_pair(IBV_QPT_RC);
	transfer(a, IBV_WR_SEND, 100);
	expect_poison(ring, PAGE);
}

#define LARGE	4000

static void connect_to_large_srq(void)
{
	new_pair(IBV_QPT_UC);
	b->init.srq = new_srq(LARGE, MOST_SGES);
	pair_connect(a, b);
	for (int i = 0; i < LARGE; i++)
		post_receive(b, 0, 1);
}

static void *consume(void *unused)
{
	for (; !stop && progress < LARGE / 2; progress++) {
		post(a, IBV_WR_SEND, 1);
		expect_send(a, IBV_WC_SUCCESS);
		expect_receive(b, IBV_WC_SUCCESS);
	}
	return unused;
}

CASE(rings, large_srq_keeps_its_order_when_resized_in_use)
{
	struct ibv_srq_attr attr = { .max_wr = LARGE };
	const struct ring *ring = NULL;
	pthread_t thread;
	uint32_t index;

	connect_to_large_srq();
	thread = start_thread(consume, NULL);
	for (int i = 0; i < 3; i++)
		check_eq(ibv_modify_srq(b->init.srq, &attr, IBV_SRQ_MAX_WR), 0);
	stop_thread(thread);

	for (int i = mapped_rings(rings, COUNT(rings)); i--;)
		if (rings[i].length > LARGE * STRIDE(MOST_SGES))
			ring = rings[i].ring;
	check(ring);
	for (index = ring->tail; index != ring->head; index = (index + 1) % (LARGE + 1))
		check_eq(*(uint64_t *)(ring->slots + index * STRIDE(MOST_SGES)), ++b->receives_done);
	check_eq(b->receives_done, LARGE);
}

static void *shake_indices(void *argument)
{
	volatile struct ring *ring = argument;

	for (; !stop; progress++) {
		ring->head = pick(below(LARGE + 1), below(~0u));
		ring->tail = pick(below(LARGE + 1), below(~0u));
	}
	return NULL;
}

/* Each resize takes many steps, and may find that the ring holds too much. */
CASE(rings, scribbling_between_the_steps_of_a_resize)
{
	seed = setting("SEED", 1);
	for (int round = 0; round < 6; round++) {
		struct ibv_srq_attr attr = { .max_wr = LARGE - round / 2 * 1000 };
		struct ibv_cq *cq = NULL;
		struct ibv_srq *srq = NULL;
		struct mapping *newest;
		pthread_t thread;
		void *ring;
		int err;

		if (round & 1)
			srq = new_srq(LARGE, MOST_SGES);
		else
			cq = ibv_create_cq(hca.context, LARGE, NULL, NULL, 0);
		newest = &rings[mapped_rings(rings, COUNT(rings)) - 1];
		ring = map_at(newest->offset, newest->length);
		check(ring != MAP_FAILED);

		thread = start_thread(shake_indices, ring);
		err = srq ? ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR) :
			    ibv_resize_cq(cq, attr.max_wr);
		stop_thread(thread);
		check(!err || err == EINVAL);
		munmap(ring, newest->length);
		check_eq(srq ? ibv_destroy_srq(srq) : ibv_destroy_cq(cq), 0);
	}
	connected_pair(IBV_QPT_RC);
	transfer(a, IBV_WR_SEND, 600);
}

/* The lock keeps interrupts off, so the more often it is taken the shorter they are. */
static void check_acquisitions(unsigned long cq_least, unsigned long srq_least)
{
	FILE *file = fopen("/proc/lock_stat", "r");
	unsigned long count, cq = 0, srq = 0;
	char line[512], name[64];

	check(file);
	while ((cq < cq_least || srq < srq_least) && fgets(line, sizeof(line), file)) {
		if (!strstr(line, "q->lock") ||
		    sscanf(line, " %63[^:]: %*s %*s %*s %*s %*s %*s %*s %lu", name, &count) != 2)
			continue;
		cq += strncmp(name, "&cq->lock", 9) ? 0 : count;
		srq += strncmp(name, "&srq->lock", 10) ? 0 : count;
	}
	fclose(file);
	note("taken %lu and %lu times", cq, srq);
	check(cq >= cq_least && srq >= srq_least);
}

CASE(rings, resizing_copies_a_little_at_a_time)
{
	const int entries = 50000, most = 65536;
	struct ibv_srq_attr attr = { .max_wr = LARGE };
	struct ibv_cq *cq = ibv_create_cq(hca.context, entries, NULL, NULL, 0);

	/* With its tail just ahead of its head, a ring is full. */
	check_eq(mapped_rings(rings, COUNT(rings)), 1);
	rings[0].ring->tail = 1;
	for (int i = 1; i <= entries; i++)
		*(uint64_t *)(rings[0].ring->slots + i * CQE_BYTES) = i;
	connect_to_large_srq();

	sysctl_write("/proc/lock_stat", 0);
	sysctl_write("kernel/lock_stat", 1);
	check_eq(ibv_resize_cq(cq, entries), 0);
	check_eq(ibv_modify_srq(b->init.srq, &attr, IBV_SRQ_MAX_WR), 0);
	sysctl_write("kernel/lock_stat", 0);

	check_acquisitions(entries * CQE_BYTES / most, LARGE * STRIDE(MOST_SGES) / most);
	for (int i = 1; i <= entries; i++)
		check_eq(cq_next(cq).wr_id, i);
	check(cq_empty(cq));
}

TEST_HARNESS_MAIN
