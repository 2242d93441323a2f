// SPDX-License-Identifier: GPL-2.0
/* READs and atomics between two real QPs: results, depth, fences and exact sums. */
#include <pthread.h>

#include "lib/harness.h"

LOOPBACK_AND_WIRE(atomics)

static uint64_t run_atomic(enum ibv_wr_opcode op, uint64_t operand, uint64_t swap)
{
	post(a, op, .local = 16, .remote = 4088, .operand = operand, .swap = swap);
	check_eq(expect_send(a, IBV_WC_SUCCESS).byte_len, 8);
	return *end_word(a, 16);
}

CASE(atomics, results)
{
	const uint64_t start = 0x00000001ffffffff, other = 0x8899aabbccddeeff;
	uint64_t *word;

	connected_pair(IBV_QPT_RC);
	word = end_word(b, 4088);
	*word = start;

	check_eq(run_atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0), start);
	check_eq(*word, start + 1);
	check_eq(run_atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, -1, 0), start + 1);
	check_eq(*word, start);

	/* A miss in either half alone. */
	check_eq(run_atomic(IBV_WR_ATOMIC_CMP_AND_SWP, start ^ 1, other), start);
	check_eq(run_atomic(IBV_WR_ATOMIC_CMP_AND_SWP, start ^ 1ull << 63, other), start);
	check_eq(*word, start);
	check_eq(run_atomic(IBV_WR_ATOMIC_CMP_AND_SWP, start, other), start);
	check_eq(*word, other);

	expect_poison(word - 1, 8);
	expect_poison(word + 1, 8);
	expect_idle(b);
}

CASE(atomics, longer_buffer_takes_eight_bytes)
{
	struct request r;

	connected_pair(IBV_QPT_RC);
	*end_word(b, 0) = 41;
	prepare(&r, a, IBV_WR_ATOMIC_FETCH_AND_ADD, .operand = 1);
	r.sge.length = 7;
	check_eq(try_send(a, &r.wr), EINVAL);
	r.sge.length = 64;
	check_eq(try_send(a, &r.wr), 0);
	check_eq(expect_send(a, IBV_WC_SUCCESS).byte_len, 8);
	check_eq(*end_word(a, 0), 41);
	check_eq(*end_word(b, 0), 42);
	expect_poison(a->buffer + 8, 56);
}

/* With no retries, a requester that overruns the responder cannot get away with it. */
CASE(atomics, full_depth_in_both_directions)
{
	static const uint8_t depths[] = { 1, 3, 16 };
	const size_t slot = 300, results = 4096;

	check(hca.attr.max_qp_rd_atom >= 16 && hca.attr.max_qp_init_rd_atom >= 16);
	for_each_item(depth, depths) {
		note("depth %u", *depth);
		new_pair(IBV_QPT_RC);
		struct end *ends[] = { a, b };

		for_each_item(e, ends) {
			(*e)->size = results + QUEUE_DEPTH * 304;
			(*e)->attr.max_rd_atomic = *depth;
			(*e)->attr.max_dest_rd_atomic = *depth;
			(*e)->attr.retry_cnt = 0;
		}
		pair_connect(a, b);
		for_each_item(e, ends) {
			random_fill((*e)->buffer, results, (*e)->qp->qp_num);
			*end_word(*e, 0) = 0;
		}

		for (int i = 0; i < QUEUE_DEPTH; i++)
			for_each_item(e, ends)
				post(*e, i & 1 ? IBV_WR_RDMA_READ : IBV_WR_ATOMIC_FETCH_AND_ADD,
				     slot, results + i * 304, i & 1 ? 8 + i : 0, .operand = 1);

		for (int i = 0; i < QUEUE_DEPTH; i++) {
			for_each_item(e, ends) {
				uint64_t *result = end_word(*e, results + i * 304);

				expect_send(*e, IBV_WC_SUCCESS);
				if (i & 1)
					expect_bytes(result, (*e)->peer->buffer + 8 + i, slot);
				else
					check_eq(*result, i / 2);
			}
		}
	}
}

CASE(atomics, fence_waits_for_earlier_reads)
{
	const uint32_t length = 4000;
	uint8_t first[4000];

	connected_pair(IBV_QPT_RC);
	for (int round = 0; round < repeats(5, 2); round++) {
		random_fill(first, length, round);
		memcpy(b->buffer, first, length);
		memset(a->buffer + length, round, length);

		/* Overwrite what is being read, and pass on what has been read. */
		post_receive(b, 2 * length, length);
		post(a, IBV_WR_RDMA_READ, length);
		post(a, IBV_WR_RDMA_WRITE, length, .local = length, .flags = IBV_SEND_FENCE);
		post(a, IBV_WR_SEND, length);
		for (int i = 0; i < 3; i++)
			expect_send(a, IBV_WC_SUCCESS);
		expect_receive(b, IBV_WC_SUCCESS);

		expect_bytes(b->buffer + 2 * length, first, length);
		check(all_bytes(b->buffer, length, round));
	}
}

#define ADDERS	4
#define BATCH	10
#define WINDOW	(2 * BATCH)

static uint64_t *sum;
static unsigned int adds_each, remote_adds;

/* Keeps pace with the QPs, so that they contend from start to end. */
static void *add_locally(void *unused)
{
	for (unsigned int i = 0; i < adds_each; i++) {
		while (i > __atomic_load_n(&remote_adds, __ATOMIC_RELAXED) / ADDERS + 100)
			usleep(20000);
		__atomic_fetch_add(sum, 1, __ATOMIC_RELAXED);
	}
	return unused;
}

/* One system call and one completion for a whole batch: both are slow under KASAN. */
static void post_adds(struct end *e)
{
	struct request r[BATCH];
	struct ibv_send_wr *bad;

	for (int i = 0; i < BATCH; i++) {
		prepare(&r[i], e, IBV_WR_ATOMIC_FETCH_AND_ADD, .operand = 1,
			.local = e->sends_posted % WINDOW * 8, .unsignaled = i < BATCH - 1);
		r[i].wr.wr_id = ++e->sends_posted;
		r[i].wr.next = i < BATCH - 1 ? &r[i + 1].wr : NULL;
	}
	check_eq(ibv_post_send(e->qp, &r[0].wr, &bad), 0);
}

/* Collects the results that are in, tops the window up, and says whether anything moved. */
static bool drive_adder(struct end *e, uint64_t *least)
{
	uint64_t before = e->sends_done + e->sends_posted;
	struct ibv_wc wc;

	while (ibv_poll_cq(e->init.send_cq, 1, &wc) > 0) {
		check_eq(wc.status, IBV_WC_SUCCESS);
		check_eq(wc.wr_id, e->sends_done + BATCH);
		for (; e->sends_done < wc.wr_id; e->sends_done++) {
			uint64_t seen = *end_word(e, e->sends_done % WINDOW * 8);

			check(seen >= *least);
			*least = seen + 1;
		}
		__atomic_fetch_add(&remote_adds, BATCH, __ATOMIC_RELAXED);
	}
	while (e->sends_posted + BATCH <= MIN(adds_each, e->sends_done + WINDOW))
		post_adds(e);
	return e->sends_done + e->sends_posted != before;
}

CASE(atomics, four_qps_and_a_thread_make_an_exact_sum)
{
	uint64_t least[ADDERS] = {}, dropped = 0, duplicated = 0;
	struct end *adders[ADDERS];
	pthread_t thread;

	for (int i = 0; i < ADDERS; i++) {
		new_pair(IBV_QPT_RC);
		a->attr.timeout = TIMEOUT_LOSSY;
		b->buffer = (uint8_t *)sum;
		pair_connect(a, b);
		sum = end_word(b, 0);
		adders[i] = a;
	}
	*sum = 0;
	/* Loopback has no faults to wait for. */
	adds_each = on_wire() ? repeats(10000, 500) : repeats(1000, 50);
	if (on_wire()) {
		need_fabric();
		dropped = fabric_counter("faults_dropped");
		duplicated = fabric_counter("faults_duplicated");
		fabric("fault drop=0.003,duplicate=0.01,seed=4");
	}

	check(!pthread_create(&thread, NULL, add_locally, NULL));
	for (double start = seconds(); remote_adds < ADDERS * adds_each;) {
		bool moved = false;

		for (int i = 0; i < ADDERS; i++)
			moved |= drive_adder(adders[i], &least[i]);
		if (moved)
			start = seconds();
		else
			HERE(idle(start, "an atomic to complete"));
	}
	check(!pthread_join(thread, NULL));

	check_eq(*sum, (ADDERS + 1) * adds_each);
	if (on_wire()) {
		check(fabric_counter("faults_dropped") > dropped);
		check(fabric_counter("faults_duplicated") > duplicated);
	}
}

TEST_HARNESS_MAIN
