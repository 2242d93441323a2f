// SPDX-License-Identifier: GPL-2.0
/* User regions and their keys: where bytes land, and for how long a region is used. */
#include <pthread.h>
#include <sys/mman.h>

#include "lib/crowd.h"
#include "lib/harness.h"
#include "lib/sysctl.h"

#define PAGE		4096
#define HUGE_PAGE	(2 << 20)

LOOPBACK_AND_WIRE(regions)

static void run(enum ibv_wr_opcode op, struct ibv_sge local, uint64_t remote, uint32_t rkey,
		enum ibv_wc_status status)
{
	struct request r;

	prepare(&r, a, op, .operand = 1);
	r.sge = local;
	request_set_remote(&r, remote, rkey);
	check_eq(try_send(a, &r.wr), 0);
	expect_send(a, status);
}

/* Moves bytes in and out of a part of @mr, by its rkey and by its lkey. */
static void use_region(struct ibv_mr *mr, uint64_t iova, size_t offset, uint32_t length)
{
	struct ibv_sge inside = { iova + offset, length, mr->lkey };
	struct ibv_sge plain = end_sge(a, 0, length);
	uint8_t *bytes = (uint8_t *)mr->addr + offset;

	random_fill(a->buffer, length, offset);
	run(IBV_WR_RDMA_WRITE, plain, iova + offset, mr->rkey, IBV_WC_SUCCESS);
	expect_bytes(bytes, a->buffer, length);

	random_fill(bytes, length, offset + 1);
	run(IBV_WR_RDMA_READ, plain, iova + offset, mr->rkey, IBV_WC_SUCCESS);
	expect_bytes(a->buffer, bytes, length);

	run(IBV_WR_RDMA_WRITE, inside, (uintptr_t)b->buffer, b->mr->rkey, IBV_WC_SUCCESS);
	expect_bytes(b->buffer, bytes, length);

	random_fill(b->buffer, length, offset + 2);
	run(IBV_WR_RDMA_READ, inside, (uintptr_t)b->buffer, b->mr->rkey, IBV_WC_SUCCESS);
	expect_bytes(bytes, b->buffer, length);
}

static void connect_large_mtu(void)
{
	new_pair(IBV_QPT_RC);
	a->attr.path_mtu = IBV_MTU_4096;
	b->attr.path_mtu = IBV_MTU_4096;
	pair_connect(a, b);
}

CASE(regions, iova_unlike_the_address)
{
	static const uint64_t bases[] = { 0, 0xffffe000, 0xdead00000000, -4ull * PAGE };
	const size_t start = 1001, length = 2 * PAGE + 2000;
	uint8_t *pages = map_pages(4 * PAGE);

	connect_large_mtu();
	for_each_item(base, bases) {
		uint64_t iova = *base + start;
		struct ibv_mr *mr;

		note("iova %#" PRIx64, iova);
		mr = ibv_reg_mr_iova(hca.pd, pages + start, length, iova, ACCESS_ALL);
		check(mr);
		memset(pages, POISON, 4 * PAGE);
		use_region(mr, iova, 0, length);
		use_region(mr, iova, PAGE - start, PAGE);
		use_region(mr, iova, length - 1, 1);
		expect_poison(pages, start);
		expect_poison(pages + start + length, 4 * PAGE - start - length);

		*(uint64_t *)(pages + PAGE) = 41;
		run(IBV_WR_ATOMIC_FETCH_AND_ADD, end_sge(a, 0, 8), *base + PAGE, mr->rkey,
		    IBV_WC_SUCCESS);
		check_eq(*(uint64_t *)(pages + PAGE), 42);

		run(IBV_WR_RDMA_READ, end_sge(a, 0, 1), (uintptr_t)mr->addr, mr->rkey,
		    IBV_WC_REM_ACCESS_ERR);
		pair_reconnect(a, b);
	}
}

CASE(regions, pages_stay_after_munmap)
{
	int fd = memfd_create("pages", 0);
	uint8_t *first, *second;
	struct ibv_mr *mr;

	check(fd >= 0 && !ftruncate(fd, 2 * PAGE));
	first = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	second = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	check(first != MAP_FAILED && second != MAP_FAILED);
	connect_large_mtu();
	mr = register_region(hca.pd, first, 2 * PAGE, ACCESS_ALL);
	check(!munmap(first, 2 * PAGE));

	mr->addr = second;
	use_region(mr, (uintptr_t)first, 3, 2 * PAGE - 3);
}

CASE(regions, read_only_memory_is_a_source)
{
	uint8_t *page = map_pages(PAGE);
	struct ibv_mr *mr;

	random_fill(page, PAGE, 1);
	check(!mprotect(page, PAGE, PROT_READ));
	check(!ibv_reg_mr(hca.pd, page, PAGE, IBV_ACCESS_LOCAL_WRITE));
	mr = register_region(hca.pd, page, PAGE, 0);

	connect_large_mtu();
	run(IBV_WR_RDMA_WRITE, (struct ibv_sge){ (uintptr_t)page, PAGE, mr->lkey },
	    (uintptr_t)b->buffer, b->mr->rkey, IBV_WC_SUCCESS);
	expect_bytes(b->buffer, page, PAGE);
}

#define BURST		16
#define BURST_BYTES	(3 * PAGE)

/* Some requests succeed, at most one fails, and the rest are flushed. */
static void expect_burst_to_end(enum ibv_wc_status failure)
{
	bool failed = false;

	for (int i = 0; i < BURST; i++) {
		struct ibv_wc wc = cq_next(a->init.send_cq);

		if (failed || wc.status != IBV_WC_SUCCESS)
			check_eq(wc.status, failed ? IBV_WC_WR_FLUSH_ERR : failure);
		failed |= wc.status != IBV_WC_SUCCESS;
	}
}

CASE(regions, nothing_lands_after_deregistration)
{
	for (int round = 0; round < repeats(4, 2); round++) {
		connect_large_mtu();
		memset(a->buffer, 0, BURST_BYTES);
		for (int i = 0; i < BURST; i++)
			post(a, IBV_WR_RDMA_WRITE, BURST_BYTES);
		check_eq(ibv_dereg_mr(b->mr), 0);
		memset(b->buffer, POISON, BURST_BYTES);

		expect_burst_to_end(IBV_WC_REM_ACCESS_ERR);
		expect_poison(b->buffer, BURST_BYTES);
	}
}

static void *release_and_spoil(void *end)
{
	struct end *e = end;

	check_eq(ibv_dereg_mr(e->mr), 0);
	memset(e->buffer, 0xee, BURST_BYTES);
	return NULL;
}

/* With the link held, the chip still has descriptors that point into the region. */
CASE(regions, nothing_is_read_after_deregistration)
{
	for (int read = 0; read <= 1; read++) {
		struct end *source;
		pthread_t thread;

		note("read %d", read);
		connect_large_mtu();
		source = read ? b : a;
		end_hold_sends(a);
		a->attr.timeout = TIMEOUT_STALLED;
		check_eq(end_modify(a, IBV_QPS_SQD, IBV_QP_TIMEOUT), 0);
		for (int i = 0; i < BURST; i++)
			post(a, read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, BURST_BYTES);

		if (on_wire()) {
			need_fabric();
			fabric("@:%d credits hold", source->attr.port_num);
		}
		check_eq(end_modify(a, IBV_QPS_RTS, 0), 0);
		settle();
		check(!pthread_create(&thread, NULL, release_and_spoil, source));
		settle();
		rig_restore();
		check(!pthread_join(thread, NULL));

		expect_burst_to_end(read ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_PROT_ERR);
		expect_poison(source->peer->buffer, BURST_BYTES);
	}
}

ONE_PORT(loans)

/* In loopback the receiver reads the sender's own pages, and a crowd makes it late. */
CASE(loans, nothing_is_read_after_the_sender_has_stopped)
{
	struct crowd *crowd;

	new_pair(IBV_QPT_RC);
	crowd = crowd_connect(8, 8);
	start_crowd(crowd, 8, IBV_WR_RDMA_WRITE, BUFFER_SIZE);

	for (int round = 0; round < repeats(60, 9); round++) {
		note("round %d", round);
		connect_large_mtu();
		for (int i = 0; i < 32; i++)
			crowd_next(crowd, true);
		for (int i = 0; i < BURST; i++)
			post(a, IBV_WR_RDMA_WRITE, BURST_BYTES);
		if (round % 3)
			check_eq(end_modify(a, round % 3 == 1 ? IBV_QPS_ERR : IBV_QPS_RESET, 0), 0);
		else
			check_eq(ibv_dereg_mr(a->mr), 0);
		memset(a->buffer, 0xee, BURST_BYTES);

		for (int i = 0; i < 64; i++)
			crowd_next(crowd, true);
		expect_poison(b->buffer, BURST_BYTES);
	}
}

FIXTURE(huge)
{
	long reserved;
};

FIXTURE_VARIANT(huge)
{
	bool wire;
};

FIXTURE_VARIANT_ADD(huge, loopback) { .wire = false };
FIXTURE_VARIANT_ADD(huge, wire) { .wire = true };

FIXTURE_SETUP(huge)
{
	rig_open(variant->wire);
	self->reserved = sysctl_read("vm/nr_overcommit_hugepages");
	sysctl_write("vm/nr_overcommit_hugepages", self->reserved + 2);
}

FIXTURE_TEARDOWN_PARENT(huge)
{
	sysctl_write("vm/nr_overcommit_hugepages", self->reserved);
}

CASE(huge, region_across_two_huge_pages)
{
	const size_t start = 3 * PAGE + 5, length = 2 * HUGE_PAGE - start - 77;
	uint8_t *pages = mmap(NULL, 2 * HUGE_PAGE, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
	/* The second iova is aligned like the address for small pages only. */
	const uint64_t iovas[] = { (uintptr_t)pages + start, 7 * PAGE + 5 };

	check(pages != MAP_FAILED);
	connect_large_mtu();
	for_each_item(iova, iovas) {
		struct ibv_mr *mr;

		mr = ibv_reg_mr_iova(hca.pd, pages + start, length, *iova, ACCESS_ALL);
		check(mr);
		use_region(mr, *iova, 0, 9000);
		use_region(mr, *iova, HUGE_PAGE - start - 4001, 9000);
		use_region(mr, *iova, length - 9000, 9000);
		check(all_bytes(pages, start, 0) && all_bytes(pages + start + length, 77, 0));
	}
}

ONE_PORT(keys)

CASE(keys, bad_registrations_are_refused)
{
	uint8_t *pages = map_pages(3 * PAGE);

	check(!ibv_reg_mr(hca.pd, pages, PAGE, IBV_ACCESS_REMOTE_WRITE));
	check(!ibv_reg_mr(hca.pd, pages, PAGE, IBV_ACCESS_REMOTE_ATOMIC));
	check(!ibv_reg_mr(hca.pd, pages, SIZE_MAX, ACCESS_ALL));
	check(!ibv_reg_mr_iova(hca.pd, pages, 2 * PAGE, -1ull * PAGE, ACCESS_ALL));
	check(!munmap(pages + PAGE, PAGE));
	check(!ibv_reg_mr(hca.pd, pages, 3 * PAGE, ACCESS_ALL));
}

CASE(keys, pd_is_busy_while_it_has_a_region)
{
	struct ibv_pd *pd = ibv_alloc_pd(hca.context);
	struct ibv_mr *mr = register_region(pd, map_pages(PAGE), PAGE, ACCESS_ALL);

	check_eq(ibv_dealloc_pd(pd), EBUSY);
	check_eq(ibv_dereg_mr(mr), 0);
	check_eq(ibv_dealloc_pd(pd), 0);
}

static size_t count_distinct(const uint32_t *values, size_t count)
{
	size_t distinct = 0;

	for (size_t i = 0; i < count; i++) {
		size_t j = 0;

		while (values[j] != values[i])
			j++;
		distinct += j == i;
	}
	return distinct;
}

/* More rounds than a key's low byte has values. */
CASE(keys, freed_key_stays_away_and_the_next_is_no_easy_guess)
{
	uint32_t keys[300], steps[COUNT(keys) - 1], flips[COUNT(steps)];
	void *page = map_pages(PAGE);

	for_each_item(key, keys) {
		struct ibv_mr *mr = register_region(hca.pd, page, PAGE, ACCESS_ALL);

		*key = mr->rkey;
		check(mr->rkey && mr->lkey);
		check_eq(ibv_dereg_mr(mr), 0);
	}
	check_eq(count_distinct(keys, COUNT(keys)), COUNT(keys));

	/* A counter has a few different steps. Even 8 random bits give about 200. */
	for (size_t i = 0; i < COUNT(steps); i++) {
		steps[i] = keys[i + 1] - keys[i];
		flips[i] = keys[i + 1] ^ keys[i];
	}
	check(count_distinct(steps, COUNT(steps)) > 100);
	check(count_distinct(flips, COUNT(flips)) > 100);
}

TEST_HARNESS_MAIN
