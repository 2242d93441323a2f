// SPDX-License-Identifier: GPL-2.0
/*
 * What it costs to stop, free or abandon many objects, on a link that may not move.
 * Where only time shows that, the limits are several times what is needed.
 */
#include "lib/crowd.h"
#include "lib/harness.h"

/* The longest that a port stands still before its packets are discarded, with some to spare. */
#define ONE_STALL	20

LOOPBACK_AND_WIRE(exits)
WIRE_ONLY(stuck)
ONE_PORT(errors)

/* Its regions are newer than its QPs, so they are freed first, while those go on sending. */
static void send_from_many_regions(int count)
{
	struct crowd *crowd;

	new_pair(IBV_QPT_RC);
	a->attr.path_mtu = IBV_MTU_1024;
	crowd = crowd_connect(count, 8);
	for (int i = 0; i < count; i++)
		crowd->senders[i].mr = register_region(hca.pd, a->buffer, a->size, 0);
	start_crowd(crowd, 8, IBV_WR_RDMA_WRITE, a->size);
}

static void expect_quick_exit(void)
{
	double spent = kill_user(start_user(send_from_many_regions, 2000));

	printf("# exit: %.0f ms\n", spent * 1e3);
	check(spent < ONE_STALL);
	fabric("restore");
	connected_pair(IBV_QPT_RC);
	transfer(a, IBV_WR_RDMA_WRITE, 8192);
}

CASE(stuck, sender_dies_without_credits)
{
	fabric("@:1 credits hold");
	expect_quick_exit();
}

CASE(stuck, sender_dies_on_a_slow_link)
{
	fabric("@:2 rate 8000");
	expect_quick_exit();
}

CASE(stuck, unused_regions_wait_for_nobody)
{
	double start;

	fabric("@:1 credits hold");
	start_user(send_from_many_regions, 4);
	start = seconds();
	for (int i = 0; i < 100; i++)
		check_eq(ibv_dereg_mr(register_region(hca.pd, &start, sizeof(start), 0)), 0);
	printf("# regions: %.0f us each\n", (seconds() - start) * 1e4);
	check(seconds() - start < 4);
}

/* Only a few of them fit in the ring at once, and each has seven retries. */
CASE(stuck, all_senders_fail_after_one_stall)
{
	struct crowd *crowd;
	double start;

	new_pair(IBV_QPT_RC);
	a->attr.path_mtu = IBV_MTU_1024;
	a->attr.timeout = 12;
	crowd = crowd_connect(200, 1);
	fabric("@:1 credits hold");
	start = seconds();
	start_crowd(crowd, 1, IBV_WR_RDMA_WRITE, a->size);
	for (int i = 0; i < crowd->count; i++) {
		check_eq(cq_next(crowd->cq).status, IBV_WC_RETRY_EXC_ERR);
		check(seconds() - start < 2 * ONE_STALL);
	}

	/* Once the link moves again, a short wait loses nothing. */
	fabric("@:1 credits release");
	new_pair(IBV_QPT_RC);
	a->attr.path_mtu = IBV_MTU_512;
	b->attr.path_mtu = IBV_MTU_512;
	pair_connect(a, b);
	transfer(a, IBV_WR_RDMA_WRITE, 24 * 512);
	new_pair(IBV_QPT_RC);
	crowd = crowd_connect(100, 1);
	fabric("@:1 credits hold");
	start_crowd(crowd, 1, IBV_WR_RDMA_WRITE, 2048);
	fabric("@:1 credits release");
	while (crowd->total < crowd->count)
		crowd_next(crowd, false);
}

static void retry_for_ever(int pairs)
{
	uint64_t naks = counter(1, "rnr_naks_received");

	new_pair(IBV_QPT_RC);
	b->attr.min_rnr_timer = 1;
	start_crowd(crowd_connect(pairs, 1), 1, IBV_WR_SEND, 8);
	settle();
	wait_until(counter(1, "rnr_naks_received") > naks + 2 * pairs);
}

/*
 * If each QP waited for a round of the others, a pair's retries would grow with the number of
 * pairs. They are the clock here: seconds depend on whether the host runs both CPUs at once.
 */
CASE(exits, in_rnr_retry)
{
	int pairs = 1024;
	pid_t user = start_user(retry_for_ever, pairs);
	uint64_t before = counter(1, "rnr_naks_received");
	double spent = kill_user(user);
	int rounds = (counter(1, "rnr_naks_received") - before) / pairs;

	printf("# exit: %.0f ms, %d retries of each pair\n", spent * 1e3, rounds);
	check(rounds < pairs / (on_wire() ? 10 : 4));
	check(spent < ONE_STALL);
}

static struct end *failed_qp(struct ibv_cq *cq)
{
	struct end *e = new_end(1, IBV_QPT_RC);

	e->buffer = a->buffer;
	e->mr = a->mr;
	e->peer = a;
	e->init.send_cq = cq;
	e->init.recv_cq = cq;
	e->init.cap.max_send_wr = 2;
	e->init.cap.max_recv_wr = 2;
	end_create(e);
	end_raise(e, IBV_QPS_INIT);
	check_eq(end_modify(e, IBV_QPS_ERR, 0), 0);
	return e;
}

/* An event that follows all the overflows has to wait for as long as they take. */
static double overflow_cqs(int count)
{
	struct end **ends = map_pages(count * sizeof(*ends));
	double start;

	connected_pair(IBV_QPT_RC);
	for (int i = 0; i < count; i++) {
		struct ibv_cq *cq = ibv_create_cq(hca.context, 1, NULL, NULL, 0);

		check(cq);
		ends[i] = failed_qp(cq);
	}

	start = seconds();
	for (int i = 0; i < 2 * count; i++)
		post(ends[i / 2], IBV_WR_RDMA_WRITE, 0);
	a->attr.en_sqd_async_notify = 1;
	check_eq(end_modify(a, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
	for (int i = 0; i <= count; i++) {
		struct ibv_async_event event = event_next();

		check(event.event_type == IBV_EVENT_CQ_ERR || event.element.qp == a->qp);
	}
	return seconds() - start;
}

/* Eight times the CQs may take three times as long each, and a moment more. */
CASE(errors, cqs_overflow)
{
	double small = overflow_cqs(500), large = overflow_cqs(4000);

	printf("# overflows: 500 take %.0f ms, 4000 take %.0f ms\n", small * 1e3, large * 1e3);
	check(large < 3 * 8 * small + 1.5);
}

static void expect_flush(struct end *e)
{
	post_receive(e, 0, 8);
	expect_receive(e, IBV_WC_WR_FLUSH_ERR);
}

/* Whoever runs this counts what the driver does between the checkpoints. */
CASE(errors, idle_qps_are_still_flushed)
{
	int count = 32000;
	struct end *first;
	double start;

	connected_pair(IBV_QPT_RC);
	first = failed_qp(a->init.send_cq);
	for (int i = 1; i < count; i++)
		failed_qp(a->init.send_cq);
	sleep(2);
	checkpoint();
	sleep(2);
	checkpoint();

	/* One that has only just failed does not queue behind them. */
	start = seconds();
	for (int i = 0; i < 5; i++)
		expect_flush(failed_qp(a->init.send_cq));
	check(seconds() - start < 8);
	expect_flush(first);
}

TEST_HARNESS_MAIN
