// SPDX-License-Identifier: GPL-2.0
/*
 * One user sends all that it can, and the others still get their turns. Where order
 * matters the QPs share a CQ, which records it whatever the host does meanwhile.
 */
#include <pthread.h>

#include "lib/crowd.h"
#include "lib/harness.h"
#include "lib/script.h"

#define KIB		1024
#define TURN		(64 * KIB)	/* 16 packets */
#define STREAMS		24
#define PROBES		7	/* more would make the reader a stream itself */

/* What the request and the response find queued: 16 turns, and one that has begun for each. */
#define QUEUED_TURNS	18

LOOPBACK_AND_WIRE(turns)
WIRE_ONLY(link)

static void new_bulk_pair(enum ibv_qp_type type, int timeout)
{
	new_pair(type);
	a->size = TURN;
	b->size = TURN;
	a->attr.path_mtu = IBV_MTU_4096;
	b->attr.path_mtu = IBV_MTU_4096;
	a->attr.timeout = timeout;
}

/*
 * Counts the completions of @crowd between READs whose responses leave by its port.
 * Each READ is fenced, so it starts the moment the one before has completed.
 */
static void count_waits(struct crowd *crowd, uint32_t length, int waits[PROBES - 1])
{
	int before = 0;

	new_bulk_pair(IBV_QPT_RC, TIMEOUT_LOSSY);
	b->attr.timeout = TIMEOUT_LOSSY;
	b->init.send_cq = crowd->cq;
	pair_connect(a, b);
	end_hold_sends(b);
	for (int i = 0; i < PROBES; i++)
		post(b, IBV_WR_RDMA_READ, length, .flags = IBV_SEND_FENCE);
	check_eq(end_modify(b, IBV_QPS_RTS, 0), 0);

	for (int i = 0; i < PROBES; i++) {
		for (double start = seconds(); crowd_next(crowd, true);)
			check(seconds() - start < PATIENCE);
		if (i)
			waits[i - 1] = crowd->total - before;
		before = crowd->total;
	}
}

static int compare_waits(const void *x, const void *y)
{
	return *(const int *)x - *(const int *)y;
}

/*
 * Each CPU has its own queue, and the CQ counts them all. The host decides how fast each
 * goes, so with several CPUs this can only tell a turn from starvation.
 */
static void expect_short_waits(struct crowd *crowd, uint32_t length)
{
	int waits[4 * (PROBES - 1)], usual, longest;

	for (size_t i = 0; i < COUNT(waits); i += PROBES - 1)
		count_waits(crowd, length, waits + i);
	qsort(waits, COUNT(waits), sizeof(*waits), compare_waits);
	usual = waits[COUNT(waits) / 2];
	longest = waits[COUNT(waits) - 1];
	printf("# waits: %d messages, at most %d, for a READ of %u bytes\n", usual, longest, length);
	if (sysconf(_SC_NPROCESSORS_ONLN) == 1)
		check(longest <= STREAMS + QUEUED_TURNS);
	check(usual <= 10 * (STREAMS + QUEUED_TURNS));
}

/* The link must be slower than the receiver, whose queue knows no turns. */
CASE(turns, read_waits_one_round_of_streams)
{
	struct crowd *streams;

	if (on_wire())
		fabric("@:2 rate 20000000");
	new_bulk_pair(IBV_QPT_RC, TIMEOUT_NEVER);
	streams = crowd_connect(STREAMS, 1024);
	for (int i = 0; i < STREAMS; i++)
		end_hold_sends(&streams->senders[i]);
	start_crowd(streams, 1024, IBV_WR_RDMA_WRITE, TURN);
	for (int i = 0; i < STREAMS; i++)
		check_eq(end_modify(&streams->senders[i], IBV_QPS_RTS, 0), 0);

	expect_short_waits(streams, 8);
	expect_short_waits(streams, 4 * KIB);
	check(streams->total);
}

CASE(link, readers_share_a_slow_link)
{
	struct crowd *readers;

	new_bulk_pair(IBV_QPT_RC, 14);
	readers = crowd_connect(256, 4);
	fabric("@:1 rate 10000000");
	start_crowd(readers, 4, IBV_WR_RDMA_READ, TURN);
	crowd_expect_fair_shares(readers, 5);
}

static double seconds_a_write(int count)
{
	struct crowd *crowd;
	double start, spent;

	new_bulk_pair(IBV_QPT_RC, TIMEOUT_LOSSY);
	crowd = crowd_connect(count, 1);
	checkpoint();
	start = seconds();
	/* So that all of them have to wait, however fast the host is. */
	fabric("@:2 rate 100000");
	start_crowd(crowd, 1, IBV_WR_RDMA_WRITE, 4 * KIB);
	fabric("@:2 rate off");
	while (crowd->total < count)
		crowd_next(crowd, false);
	spent = seconds() - start;
	checkpoint();
	return spent / count;
}

CASE(link, write_costs_the_same_among_many)
{
	const int many = 24576;
	double few = seconds_a_write(many / 16), crowded = seconds_a_write(many);

	printf("# WRITEs: %d QPs %.0f us each, %d QPs %.0f us\n", many / 16, few * 1e6, many,
	       crowded * 1e6);
	check(crowded < 8 * few);
}

/* A bystander's small and large messages get through. */
static void expect_service(void (*meanwhile)(void *argument), void *argument)
{
	new_bulk_pair(IBV_QPT_RC, TIMEOUT_LOSSY);
	pair_connect(a, b);
	for (int i = 0; i < 20; i++) {
		if (meanwhile)
			meanwhile(argument);
		transfer(a, IBV_WR_SEND, 8);
		transfer(a, IBV_WR_RDMA_READ, TURN / 2);
	}
}

static void top_up(void *crowd)
{
	for (int i = 0; i < 64; i++)
		crowd_next(crowd, true);
}

CASE(turns, multicast_flood)
{
	static const struct address group = { { .raw = { 0xff, 0x12, 0x77, [15] = 3 } }, 0xd124 };
	struct crowd *flood;

	new_bulk_pair(IBV_QPT_UD, 0);
	flood = crowd_connect(hca.attr.max_mcast_qp_attach, 16);
	for (int i = 0; i < flood->count; i++) {
		struct ibv_ah_attr path = path_to(&hca, 1, &group, true);

		check_eq(ibv_attach_mcast(flood->receivers[i].qp, &group.gid, group.lid), 0);
		flood->senders[i].ah = ibv_create_ah(hca.pd, &path);
		check(flood->senders[i].ah);
	}
	start_crowd(flood, 16, IBV_WR_SEND, KIB);
	expect_service(top_up, flood);
}

CASE(turns, rnr_storm)
{
	struct crowd *storm;
	uint64_t naks = counter(1, "rnr_naks_received");

	new_pair(IBV_QPT_RC);
	b->attr.min_rnr_timer = 1;
	storm = crowd_connect(512, 1);
	start_crowd(storm, 1, IBV_WR_SEND, 8);
	expect_service(NULL, NULL);
	wait_until(counter(1, "rnr_naks_received") > naks + 2 * storm->count);
}

CASE(turns, silent_peers)
{
	struct crowd *unheard;

	new_bulk_pair(IBV_QPT_RC, TIMEOUT_NEVER);
	unheard = crowd_connect(64, 4);
	for (int i = 0; i < unheard->count; i++)
		check_eq(end_modify(&unheard->receivers[i], IBV_QPS_RESET, 0), 0);
	start_crowd(unheard, 4, IBV_WR_RDMA_WRITE, TURN);
	expect_service(NULL, NULL);
}

/* Each always has a request in flight, and they outnumber the packets of a peer's budget. */
CASE(link, small_requests_leave_room_for_large)
{
	struct crowd *small;
	double start;

	new_pair(IBV_QPT_RC);
	small = crowd_connect(512, 4);
	new_bulk_pair(IBV_QPT_RC, TIMEOUT_NEVER);
	a->init.send_cq = small->cq;
	pair_connect(a, b);
	fabric("@:2 rate 200000");
	start_crowd(small, 4, IBV_WR_RDMA_WRITE, 64);

	post(a, IBV_WR_RDMA_WRITE, 4 * KIB);
	for (start = seconds(); crowd_next(small, true);)
		check(seconds() - start < PATIENCE);
}

/* Admitted three at a time, and each time waited for in vain, they would take 27 s. */
CASE(link, crowd_of_silent_readers_passes_quickly)
{
	struct crowd *unheard;
	double start;

	new_pair(IBV_QPT_RC);
	a->size = b->size = 128 * MTU;
	unheard = crowd_connect(2048, 1);
	for (int i = 0; i < unheard->count; i++)
		check_eq(end_modify(&unheard->receivers[i], IBV_QPS_RESET, 0), 0);
	connected_pair(IBV_QPT_RC);
	start_crowd(unheard, 1, IBV_WR_RDMA_READ, 128 * MTU);

	start = seconds();
	transfer(a, IBV_WR_RDMA_WRITE, 4 * KIB);
	printf("# waited: %.0f ms behind silent readers\n", (seconds() - start) * 1e3);
	check(seconds() - start < 15);
}

/* A window for each QP would let all 4,096 packets go. */
CASE(link, flight_to_one_peer_is_bounded)
{
	uint64_t sent = fabric_counter("packets_sent");
	struct crowd *unheard;

	new_bulk_pair(IBV_QPT_RC, TIMEOUT_NEVER);
	unheard = crowd_connect(32, 8);
	for (int i = 0; i < unheard->count; i++)
		check_eq(end_modify(&unheard->receivers[i], IBV_QPS_RESET, 0), 0);
	start_crowd(unheard, 8, IBV_WR_RDMA_WRITE, TURN);

	/* This waits its turn, so the crowd has had its own. */
	new_bulk_pair(IBV_QPT_RC, TIMEOUT_NEVER);
	pair_connect(a, b);
	transfer(a, IBV_WR_RDMA_WRITE, TURN / 2);
	settle();
	check(fabric_counter("packets_sent") - sent < 2048);
}

/* One of the SRQ's QPs has taken a receive for a message that never ends. */
CASE(link, shared_srq_and_cq)
{
	enum { SENDERS = 16, EACH = 12, RECEIVES = SENDERS * (EACH + 4) + 1 };
	struct ibv_cq *cq = ibv_create_cq(hca.context, RECEIVES, NULL, NULL, 0);
	struct ibv_srq *srq = new_srq(RECEIVES, 1);
	struct crowd *senders;

	check(cq);
	new_pair(IBV_QPT_RC);
	a->size = TURN;
	a->init.srq = srq;
	a->init.recv_cq = cq;
	script_listen(IBV_QPS_RTS);
	for (int i = 0; i < RECEIVES; i++)
		post_receive(a, 0, TURN);
	inject(SEND_FIRST, 0, 0, MTU);

	new_bulk_pair(IBV_QPT_RC, TIMEOUT_NEVER);
	b->init.srq = srq;
	b->init.recv_cq = cq;
	senders = crowd_connect(SENDERS, 4);
	fabric("@:2 rate 20000000");
	start_crowd(senders, 4, IBV_WR_SEND, TURN);
	crowd_expect_fair_shares(senders, EACH);
}

static bool stop_modifying;

static void *modify_for_ever(void *end)
{
	struct end *e = end;

	while (!__atomic_load_n(&stop_modifying, __ATOMIC_RELAXED)) {
		end_reset(e);
		end_raise(e, IBV_QPS_RTS);
		check_eq(end_modify(e, IBV_QPS_ERR, 0), 0);
	}
	return NULL;
}

/* The streams never time out, so a packet that a context lost would hang them. */
CASE(turns, flood_of_modifies)
{
	uint64_t repeated = counter(1, "retransmits");
	struct crowd *streams;
	pthread_t threads[4];

	for_each_item(thread, threads) {
		new_pair(IBV_QPT_RC);
		pair_aim(a, b);
		check_eq(pthread_create(thread, NULL, modify_for_ever, b), 0);
	}
	new_bulk_pair(IBV_QPT_RC, TIMEOUT_NEVER);
	streams = crowd_connect(4, 2);
	start_crowd(streams, 2, IBV_WR_RDMA_WRITE, TURN);
	while (streams->total < 400)
		crowd_next(streams, true);

	__atomic_store_n(&stop_modifying, true, __ATOMIC_RELAXED);
	for_each_item(thread, threads)
		check_eq(pthread_join(*thread, NULL), 0);
	check_eq(counter(1, "retransmits"), repeated);
}

/* Each is a Get of PortCounters, which port 1 answers. */
static void send_mads(void *unused __attribute__((unused)))
{
	static const uint8_t mad[256] = { 1, 4, 1, 1, [17] = 0x12, [65] = 1 };
	const struct packet p = {
		.dlid = hca.port[1].address.lid, .slid = hca.port[2].address.lid,
		.opcode = UD | SEND_ONLY, .pkey = 0xffff, .dest_qp = 1, .source_qp = 0x123456,
		.qkey = 0x80010000, .payload = mad, .length = sizeof(mad),
	};

	for (int i = 0; i < 192; i++)
		fabric_queue(2, &p);
}

CASE(link, flood_of_mads)
{
	uint64_t dropped = counter(2, "dropped_packets");

	expect_service(send_mads, NULL);
	wait_until(counter(2, "dropped_packets") > dropped + 192);
}

/* The responder has run out of send buffers, so its last ACK is waiting behind a crowd. */
CASE(link, last_ack_does_not_wait_for_a_turn)
{
	struct end *far;

	new_bulk_pair(IBV_QPT_RC, TIMEOUT_NEVER);
	far = b;
	b = a;
	a = far;
	a->attr.timeout = TIMEOUT_NEVER;
	fabric("@:2 credits hold");
	start_crowd(crowd_connect(STREAMS, 1), 1, IBV_WR_RDMA_WRITE, TURN / 2);

	connected_pair(IBV_QPT_RC);
	*end_word(a, 0) = 1;
	for (int i = 0; i < QUEUE_DEPTH; i++) {
		post(a, IBV_WR_RDMA_WRITE, 8, 0, 8 * i);
		wait_until(__atomic_load_n(end_word(b, 8 * i), __ATOMIC_RELAXED) == 1);
	}
	check_eq(ibv_destroy_qp(b->qp), 0);
	fabric("@:2 credits release");
	for (int i = 0; i < QUEUE_DEPTH; i++)
		expect_send(a, IBV_WC_SUCCESS);
}

/* Port 1's packets take all the shared send buffers, and all of its ring. */
CASE(link, other_port_is_not_held_up)
{
	struct end *sender = new_end(2, IBV_QPT_UC), *receiver = new_end(1, IBV_QPT_UC);
	struct crowd *stuck;

	pair_connect(sender, receiver);
	new_pair(IBV_QPT_UD);
	stuck = crowd_connect(64, 8);
	fabric("@:1 credits hold");
	start_crowd(stuck, 8, IBV_WR_SEND, 8);
	for (int i = 0; i < 100; i++)
		transfer(sender, IBV_WR_SEND, i % 2 ? 8 : 4 * KIB);
}

TEST_HARNESS_MAIN
