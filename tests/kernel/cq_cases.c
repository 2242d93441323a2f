// SPDX-License-Identifier: GPL-2.0
/*
 * A kernel user's CQs: flushes that outnumber the entries, what a reset leaves in
 * them, overflow, and completion vectors. The cases poll their own CQs, for UC QPs
 * that are connected to themselves.
 */
#include <linux/delay.h>
#include <linux/iopoll.h>

#include "rig.h"

#define QPS		3
#define WQES		200
#define PATIENCE_US	(60 * USEC_PER_SEC)

struct bench {
	struct rig *rig;
	struct ib_cq *cq;
	struct ib_qp *qps[QPS];
	struct completion notified;
	unsigned int cpu;
	atomic_t overflows;
};

static void notified(struct ib_cq *cq, void *context)
{
	struct bench *bench = context;

	bench->cpu = raw_smp_processor_id();
	complete(&bench->notified);
}

static void overflowed(struct ib_event *event, void *context)
{
	struct bench *bench = context;

	atomic_inc(&bench->overflows);
}

static int move(struct ib_qp *qp, enum ib_qp_state state)
{
	return ib_modify_qp(qp, &(struct ib_qp_attr){ .qp_state = state }, IB_QP_STATE);
}

static void bench_close(struct bench *bench)
{
	int i;

	for (i = 0; i < QPS; i++)
		if (!IS_ERR_OR_NULL(bench->qps[i]))
			ib_destroy_qp(bench->qps[i]);
	if (!IS_ERR(bench->cq))
		ib_destroy_cq(bench->cq);
}

static bool bench_open(struct bench *bench, struct rig *rig, int entries, int vector)
{
	struct ib_cq_init_attr attr = { .cqe = entries, .comp_vector = vector };
	struct ib_qp_init_attr init = {
		.cap = { WQES, WQES, 1, 1 },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_UC,
	};
	int i, err;

	*bench = (struct bench){ .rig = rig };
	init_completion(&bench->notified);
	bench->cq = ib_create_cq(rig->pd->device, notified, overflowed, bench, &attr);
	err = PTR_ERR_OR_ZERO(bench->cq);
	init.send_cq = bench->cq;
	init.recv_cq = bench->cq;
	for (i = 0; i < QPS && !err; i++) {
		bench->qps[i] = ib_create_qp(rig->pd, &init);
		err = PTR_ERR_OR_ZERO(bench->qps[i]) ?:
		      rig_connect(bench->qps[i], 1, bench->qps[i], 1);
	}
	if (!EXPECT(rig, !err))
		bench_close(bench);
	return !err;
}

static void post_write(struct bench *bench, int qp, u64 id)
{
	struct ib_rdma_wr wr = {
		.wr = { .wr_id = id, .opcode = IB_WR_RDMA_WRITE, .send_flags = IB_SEND_SIGNALED },
	};

	EXPECT(bench->rig, !ib_post_send(bench->qps[qp], &wr.wr, NULL));
}

static u32 next_psn(struct ib_qp *qp)
{
	struct ib_qp_init_attr init;
	struct ib_qp_attr attr = {};

	ib_query_qp(qp, &attr, IB_QP_SQ_PSN, &init);
	return attr.sq_psn;
}

/* An empty WRITE completes as it is sent, but it may have to wait for its turn. */
static void complete_write(struct bench *bench, int qp, u64 id)
{
	u32 psn, before = next_psn(bench->qps[qp]);

	post_write(bench, qp, id);
	EXPECT(bench->rig, !read_poll_timeout(next_psn, psn, psn != before, 100, PATIENCE_US, false,
					      bench->qps[qp]));
}

/* Fills both queues, and moves the QP to the error state. Receives have the odd ids. */
static void fill_and_fail(struct bench *bench, int qp)
{
	int i;

	EXPECT(bench->rig, !move(bench->qps[qp], IB_QPS_SQD));
	for (i = 0; i < WQES; i++) {
		struct ib_recv_wr wr = { .wr_id = 2 * i + 1 };

		post_write(bench, qp, 2 * i);
		EXPECT(bench->rig, !ib_post_recv(bench->qps[qp], &wr, NULL));
	}
	EXPECT(bench->rig, !move(bench->qps[qp], IB_QPS_ERR));
}

static bool take(struct bench *bench, struct ib_wc *wc)
{
	int count;

	return EXPECT(bench->rig, !read_poll_timeout(ib_poll_cq, count, count, 100, PATIENCE_US,
						     false, bench->cq, 1, wc));
}

static bool is_empty(struct bench *bench)
{
	struct ib_wc wc;

	msleep(20);
	return !ib_poll_cq(bench->cq, 1, &wc);
}

/* The QP that is sound can still use every entry that the CQ was made with. */
static void flush_waits_for_room(struct rig *rig)
{
	const int entries = 8;
	u64 next[QPS][2] = { { 0, 1 }, { 0, 1 }, { 0 } };
	struct bench bench;
	struct ib_wc wc;
	int i, qp;

	if (!bench_open(&bench, rig, entries, 0))
		return;
	fill_and_fail(&bench, 0);
	fill_and_fail(&bench, 1);
	msleep(20);
	for (i = 0; i < entries; i++)
		post_write(&bench, 2, 2 * i);

	for (i = 0; i < 4 * WQES + entries && take(&bench, &wc); i++) {
		for (qp = 0; qp < QPS - 1 && wc.qp != bench.qps[qp]; qp++)
			;
		if (!EXPECT(rig, wc.wr_id == next[qp][wc.wr_id & 1] &&
			    wc.status == (qp == 2 ? IB_WC_SUCCESS : IB_WC_WR_FLUSH_ERR)))
			break;
		next[qp][wc.wr_id & 1] += 2;
	}
	EXPECT(rig, is_empty(&bench) && !atomic_read(&bench.overflows));
	bench_close(&bench);
}

static void flush_goes_on_behind_a_destroyed_qp(struct rig *rig)
{
	struct bench bench;
	struct ib_wc wc;
	int i;

	if (!bench_open(&bench, rig, 1, 0))
		return;
	for (i = 0; i < QPS; i++)
		fill_and_fail(&bench, i);
	msleep(20);
	for (i = 0; i < QPS - 1; i++) {
		ib_destroy_qp(bench.qps[i]);
		bench.qps[i] = NULL;
	}
	for (i = 0; i < 2 * WQES && take(&bench, &wc); i++)
		if (!EXPECT(rig, wc.qp == bench.qps[QPS - 1]))
			break;
	bench_close(&bench);
}

static void reset_and_destruction_leave_no_entry(struct rig *rig)
{
	struct bench bench;
	struct ib_wc wc;
	int i;

	if (!bench_open(&bench, rig, QPS * WQES, 0))
		return;
	/* The ring wraps at some point of the rounds. */
	for (int round = 0; round < 3; round++) {
		for (i = 0; i < QPS * WQES; i++)
			complete_write(&bench, i % QPS, i);
		EXPECT(rig, !move(bench.qps[0], IB_QPS_RESET));
		if (round == 2) {
			ib_destroy_qp(bench.qps[2]);
			bench.qps[2] = NULL;
		} else {
			EXPECT(rig, !move(bench.qps[2], IB_QPS_RESET));
			EXPECT(rig, !rig_connect(bench.qps[2], 1, bench.qps[2], 1));
		}
		EXPECT(rig, !rig_connect(bench.qps[0], 1, bench.qps[0], 1));

		/* Their room is free again, without a poll. */
		for (i = 0; i < WQES; i++)
			post_write(&bench, 0, i);
		for (i = 0; i < 2 * WQES && take(&bench, &wc); i++)
			if (!EXPECT(rig, wc.qp == bench.qps[i < WQES] &&
				    wc.wr_id == (i < WQES ? QPS * i + 1 : i - WQES)))
				break;
		if (!EXPECT(rig, is_empty(&bench)))
			break;
	}
	bench_close(&bench);
}

/* Whoever loads the module looks for the line in the log. */
static void overflow_is_reported(struct rig *rig)
{
	struct bench bench;
	int i, count;

	if (!bench_open(&bench, rig, 7, 0))
		return;
	for (i = 0; i <= 7; i++)
		post_write(&bench, 0, i);
	EXPECT(rig, !read_poll_timeout(atomic_read, count, count, 1000, PATIENCE_US, false,
				       &bench.overflows));
	bench_close(&bench);
}

static void handlers_run_on_their_vectors_cpus(struct rig *rig)
{
	struct bench bench;
	unsigned int vector;

	EXPECT(rig, rig->pd->device->num_comp_vectors == num_online_cpus());
	for (vector = 0; vector < num_online_cpus(); vector++) {
		if (!bench_open(&bench, rig, 1, vector))
			return;
		ib_req_notify_cq(bench.cq, IB_CQ_NEXT_COMP);
		post_write(&bench, 0, 0);
		EXPECT(rig, wait_for_completion_timeout(&bench.notified,
							usecs_to_jiffies(PATIENCE_US)));
		EXPECT(rig, bench.cpu == vector);
		bench_close(&bench);
	}
}

const struct test_case cq_cases[] = {
	{ "flush_waits_for_room", flush_waits_for_room, IB_QPT_UC },
	{ "flush_goes_on_behind_a_destroyed_qp", flush_goes_on_behind_a_destroyed_qp, IB_QPT_UC },
	{ "reset_and_destruction_leave_no_entry", reset_and_destruction_leave_no_entry, IB_QPT_UC },
	{ "overflow_is_reported", overflow_is_reported, IB_QPT_UC },
	{ "handlers_run_on_their_vectors_cpus", handlers_run_on_their_vectors_cpus, IB_QPT_UC },
	{}
};
