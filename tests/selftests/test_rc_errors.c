// SPDX-License-Identifier: GPL-2.0
/*
 * RC errors between two real QPs: the completion and event that each side gets,
 * what is flushed, and that the memory is left alone.
 */
#include "lib/harness.h"
#include "lib/script.h"

LOOPBACK_AND_WIRE(rc_errors)

static void start_over(void)
{
	pair_reconnect(a, b);
	memset(a->buffer, POISON, a->size);
	memset(b->buffer, POISON, b->size);
}

/* The request before the bad one succeeds, and the one behind it is flushed. */
static void post_among_others(struct request *bad, enum ibv_wc_status status)
{
	const size_t spare = BUFFER_SIZE - 1024;

	random_fill(b->buffer + spare, 600, a->sends_posted);
	memset(a->buffer + spare + 1000, 0, 8);
	post(a, IBV_WR_RDMA_READ, 600, spare, spare);
	bad->wr.send_flags &= ~IBV_SEND_SIGNALED;
	check_eq(try_send(a, &bad->wr), 0);
	post(a, IBV_WR_RDMA_WRITE, 8, spare + 1000, spare + 1000, .unsignaled = true);

	expect_send(a, IBV_WC_SUCCESS);
	expect_bytes(a->buffer + spare, b->buffer + spare, 600);
	expect_send(a, status);
	expect_send(a, IBV_WC_WR_FLUSH_ERR);
	expect_poison(b->buffer + spare + 1000, 8);
	wait_until(end_state(a) == IBV_QPS_ERR);
}

static int right_for(enum ibv_wr_opcode op)
{
	if (op_is_atomic(op))
		return IBV_ACCESS_REMOTE_ATOMIC;
	return op == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
}

enum flaw {
	WRONG_KEY, KEY_ZERO, FREED_KEY, OTHER_PD, NO_RIGHT, BEFORE_START, PAST_END, WRAPS, FLAWS
};

#define REGION_START	1024
#define REGION_SIZE	1024

/* An SGE in a new region of @e that @flaw makes unfit for an access that needs @right. */
static struct ibv_sge flawed_sge(struct end *e, enum flaw flaw, uint32_t length, int right)
{
	int access = flaw != NO_RIGHT ? ACCESS_ALL :
		     right == IBV_ACCESS_LOCAL_WRITE ? IBV_ACCESS_REMOTE_READ : ACCESS_ALL & ~right;
	struct ibv_pd *pd = flaw == OTHER_PD ? ibv_alloc_pd(hca.context) : hca.pd;
	struct ibv_mr *mr = register_region(pd, e->buffer + REGION_START, REGION_SIZE, access);
	struct ibv_sge sge = {
		.addr = (uintptr_t)mr->addr,
		.length = length,
		.lkey = right & ACCESS_REMOTE ? mr->rkey : mr->lkey,
	};

	if (flaw == WRONG_KEY)
		sge.lkey ^= 1;
	else if (flaw == KEY_ZERO)
		sge.lkey = 0;
	else if (flaw == FREED_KEY)
		check_eq(ibv_dereg_mr(mr), 0);
	else if (flaw == BEFORE_START)
		sge.addr -= length == 8 ? 8 : 1;
	else if (flaw == PAST_END)
		sge.addr += length == 8 ? REGION_SIZE : REGION_SIZE - length + 1;
	else if (flaw == WRAPS)
		sge.addr = -8ull;
	return sge;
}

static void expect_responder_error(enum ibv_event_type event)
{
	expect_event(event, b->qp);
	expect_receive(b, IBV_WC_WR_FLUSH_ERR);
	check_eq(end_state(b), IBV_QPS_ERR);
	expect_no_event();
}

static const enum ibv_wr_opcode remote_opcodes[] = {
	IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP
};

CASE(rc_errors, remote_key_is_checked)
{
	struct request r;

	connected_pair(IBV_QPT_RC);
	for_each_item(op, remote_opcodes) {
		for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
			struct ibv_sge target;

			note("opcode %d, flaw %d", *op, flaw);
			start_over();
			memset(a->buffer, 0, 600);
			prepare(&r, a, *op, 600, .operand = 0x0101010101010101ull * POISON);
			target = flawed_sge(b, flaw, r.sge.length, right_for(*op));
			request_set_remote(&r, target.addr, target.lkey);
			post_receive(b, 0, 8);

			post_among_others(&r, IBV_WC_REM_ACCESS_ERR);
			expect_responder_error(IBV_EVENT_QP_ACCESS_ERR);
			expect_poison(b->buffer, 4096);
			check(all_bytes(a->buffer, 600, 0));
		}
	}
}

CASE(rc_errors, qp_access_flags_are_checked)
{
	struct request r;

	connected_pair(IBV_QPT_RC);
	for_each_item(op, remote_opcodes) {
		note("opcode %d", *op);
		b->attr.qp_access_flags = ACCESS_REMOTE & ~right_for(*op);
		start_over();
		for_each_item(other, remote_opcodes)
			if (right_for(*other) != right_for(*op))
				transfer(a, *other, 8, 4096, 4096);

		post_receive(b, 0, 8);
		prepare(&r, a, *op, 8, .operand = 1);
		memset(a->buffer, 0, 8);
		check_eq(try_send(a, &r.wr), 0);
		expect_send(a, IBV_WC_REM_INV_REQ_ERR);
		expect_responder_error(IBV_EVENT_QP_REQ_ERR);
		expect_poison(b->buffer, 8);
	}
}

/* The responder may or may not have taken a receive by the time it sees the key. */
CASE(rc_errors, write_with_immediate_and_a_bad_key)
{
	enum ibv_wc_status status;
	struct request r;

	connected_pair(IBV_QPT_RC);
	post_receive(b, 0, 8);
	prepare(&r, a, IBV_WR_RDMA_WRITE_WITH_IMM, 8);
	r.wr.wr.rdma.rkey ^= 1;
	post_among_others(&r, IBV_WC_REM_ACCESS_ERR);

	status = cq_next(b->init.recv_cq).status;
	if (status == IBV_WC_WR_FLUSH_ERR)
		expect_event(IBV_EVENT_QP_ACCESS_ERR, b->qp);
	else
		check_eq(status, IBV_WC_LOC_ACCESS_ERR);
	wait_until(end_state(b) == IBV_QPS_ERR);
}

CASE(rc_errors, misaligned_atomic)
{
	struct request r;

	connected_pair(IBV_QPT_RC);
	for (int skew = 1; skew <= 4; skew *= 2) {
		start_over();
		post_receive(b, 0, 8);
		prepare(&r, a, IBV_WR_ATOMIC_FETCH_AND_ADD, .remote = skew, .operand = 1);
		post_among_others(&r, IBV_WC_REM_INV_REQ_ERR);
		expect_responder_error(IBV_EVENT_QP_REQ_ERR);
		expect_poison(b->buffer, 16);
	}
}

CASE(rc_errors, responder_without_read_resources)
{
	new_pair(IBV_QPT_RC);
	b->attr.max_dest_rd_atomic = 0;
	pair_connect(a, b);
	transfer(a, IBV_WR_RDMA_WRITE, 8);

	post_receive(b, 0, 8);
	post(a, IBV_WR_RDMA_READ, 8);
	expect_send(a, IBV_WC_REM_INV_REQ_ERR);
	expect_receive(b, IBV_WC_WR_FLUSH_ERR);
}

static void expect_receive_error(enum ibv_wc_status status)
{
	expect_receive(b, status);
	expect_receive(b, IBV_WC_WR_FLUSH_ERR);
	wait_until(end_state(b) == IBV_QPS_ERR);
	expect_no_event();
}

CASE(rc_errors, send_longer_than_the_receive)
{
	static const uint32_t rooms[] = { 0, 100, MTU, 2 * MTU + 7 };
	struct request r;

	connected_pair(IBV_QPT_RC);
	for_each_item(room, rooms) {
		note("room for %u bytes", *room);
		start_over();
		memset(a->buffer, 0, *room + 1);
		post_receive(b, 0, *room);
		post_receive(b, 0, 4096);
		prepare(&r, a, IBV_WR_SEND, *room + 1);
		post_among_others(&r, IBV_WC_REM_INV_REQ_ERR);
		expect_receive_error(IBV_WC_LOC_LEN_ERR);
		expect_poison(b->buffer + *room, 4096);
	}
}

CASE(rc_errors, receive_key_is_checked)
{
	struct request r;

	connected_pair(IBV_QPT_RC);
	for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
		struct ibv_sge sge = flawed_sge(b, flaw, 200, IBV_ACCESS_LOCAL_WRITE);

		note("flaw %d", flaw);
		start_over();
		memset(a->buffer, 0, 200);
		check_eq(try_receive(b, &sge, 1), 0);
		post_receive(b, 0, 4096);
		prepare(&r, a, IBV_WR_SEND, 200);
		post_among_others(&r, IBV_WC_REM_OP_ERR);
		expect_receive_error(IBV_WC_LOC_PROT_ERR);
		expect_poison(b->buffer, 4096);
	}
}

CASE(rc_errors, local_key_is_checked)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD
	};
	struct request r;

	connected_pair(IBV_QPT_RC);
	for_each_item(op, opcodes) {
		for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
			/* Any region may be read locally. */
			if (flaw == NO_RIGHT && !op_fetches(*op))
				continue;
			note("opcode %d, flaw %d", *op, flaw);
			start_over();
			memset(b->buffer, 0, 200);
			prepare(&r, a, *op, 200);
			r.sge = flawed_sge(a, flaw, r.sge.length, IBV_ACCESS_LOCAL_WRITE);

			post_among_others(&r, IBV_WC_LOC_PROT_ERR);
			expect_poison(a->buffer, 4096);
			check(all_bytes(b->buffer, 200, 0));
			check_eq(end_state(b), IBV_QPS_RTS);
		}
	}
	expect_no_event();
}

CASE(rc_errors, user_region_cannot_be_invalidated)
{
	static const uint32_t sizes[] = { 10, 2 * MTU + 10 };
	struct request r;

	connected_pair(IBV_QPT_RC);
	for_each_item(size, sizes) {
		enum ibv_wc_status status;

		post_receive(b, 0, *size);
		prepare(&r, a, IBV_WR_SEND_WITH_INV, *size);
		r.wr.invalidate_rkey = b->mr->rkey;
		check_eq(try_send(a, &r.wr), 0);

		status = cq_next(a->init.send_cq).status;
		check(status >= IBV_WC_REM_INV_REQ_ERR && status <= IBV_WC_REM_OP_ERR);
		check(cq_next(b->init.recv_cq).status != IBV_WC_SUCCESS);
		start_over();
		transfer(a, IBV_WR_RDMA_WRITE, 10);
	}
}

CASE(rc_errors, rnr_retries_run_out)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM };
	struct request r;

	new_pair(IBV_QPT_RC);
	b->attr.min_rnr_timer = 16;
	pair_connect(a, b);
	for_each_item(op, opcodes) {
		for (int retries = 0; retries <= 6; retries += 3) {
			double start;

			note("opcode %d, %d retries", *op, retries);
			a->attr.rnr_retry = retries;
			start_over();
			prepare(&r, a, *op, 600);
			start = seconds();
			post_among_others(&r, IBV_WC_RNR_RETRY_EXC_ERR);
			check(seconds() - start >= retries * rnr_delay(b->attr.min_rnr_timer));
			check_eq(end_state(b), IBV_QPS_RTS);
		}
	}
}

CASE(rc_errors, seven_rnr_retries_mean_no_limit)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM };

	new_pair(IBV_QPT_RC);
	/* An RNR NAK must not use up the other count. */
	a->attr.retry_cnt = 0;
	pair_connect(a, b);
	for_each_item(op, opcodes) {
		uint64_t received = counter(1, "rnr_naks_received");
		uint64_t sent = counter(far_port, "rnr_naks_sent");

		random_fill(a->buffer, 700, *op);
		post(a, *op, 700);
		wait_until(counter(1, "rnr_naks_received") >= received + 20);
		wait_until(counter(far_port, "rnr_naks_sent") >= sent + 20);
		expect_idle(a);

		post_receive(b, 0, 700);
		expect_send(a, IBV_WC_SUCCESS);
		check_eq(expect_receive(b, IBV_WC_SUCCESS).byte_len, 700);
		expect_bytes(b->buffer, a->buffer, 700);
	}
}

CASE(rc_errors, retries_reach_a_late_peer)
{
	uint64_t timeouts = counter(1, "timeouts");
	struct work work = { IBV_WR_SEND, .length = 700 };

	new_pair(IBV_QPT_RC);
	a->attr.timeout = TIMEOUT_LOSSY;
	pair_aim(a, b);
	end_raise(a, IBV_QPS_RTS);
	end_raise(b, IBV_QPS_INIT);

	HERE(transfer_start(a, &work));
	wait_until(counter(1, "timeouts") > timeouts);
	end_raise(b, IBV_QPS_RTS);
	HERE(transfer_finish(a, &work));
}

/* The lab fails the run if the guest reports a stall meanwhile. */
CASE(rc_errors, sixty_four_busy_qps_lose_everything)
{
	struct end *ends[64], *shared = new_end(1, IBV_QPT_RC);
	int count = repeats(COUNT(ends), 12);

	end_create(shared);
	b = new_end(far_port, IBV_QPT_RC);
	if (on_wire()) {
		need_fabric();
		fabric("fault drop=1");
	}

	for (int i = 0; i < count; i++) {
		a = new_end(1, IBV_QPT_RC);
		a->init.recv_cq = shared->init.recv_cq;
		a->init.cap.max_send_wr = 4;
		a->buffer = shared->buffer;
		a->mr = shared->mr;
		/* From 16 us, far too short for any peer, to 33 ms. */
		a->attr.timeout = 2 + i % 12;
		pair_aim(a, b);
		end_raise(a, IBV_QPS_RTS);
		ends[i] = a;
	}
	for (struct end **e = ends; e < ends + count; e++)
		for (int op = IBV_WR_RDMA_WRITE_WITH_IMM; op <= IBV_WR_RDMA_READ; op++)
			post(*e, op, 2 * MTU);

	for (struct end **e = ends; e < ends + count; e++) {
		expect_send(*e, IBV_WC_RETRY_EXC_ERR);
		for (int i = 0; i < 3; i++)
			expect_send(*e, IBV_WC_WR_FLUSH_ERR);
		wait_until(end_state(*e) == IBV_QPS_ERR);
	}

	rig_restore();
	connected_pair(IBV_QPT_RC);
	transfer(a, IBV_WR_SEND, 1000);
}

TEST_HARNESS_MAIN
