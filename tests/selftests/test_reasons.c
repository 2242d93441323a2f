// SPDX-License-Identifier: GPL-2.0
/*
 * Each mistake has its vendor_err, on the side that finds it. tests/suites/test_reasons.py
 * runs some of these cases again, and reads the trace and the debug lines.
 */
#include "lib/harness.h"
#include "lib/script.h"

/* As Documentation/debugging.rst numbers them. */
enum {
	KEY_UNKNOWN = 1, KEY_PD = 3, KEY_RIGHTS, KEY_BOUNDS, MISALIGNED = 7, QP_RIGHTS,
	RECEIVE_SHORT = 12, PEER_NAK = 15, TIMEOUT, RNR = 18, MODIFIED = 20,
};

WIRE_ONLY(reasons)

static void expect_remote_fault(enum ibv_wr_opcode op, const void *target, uint32_t rkey,
				enum ibv_wc_status status, unsigned int fault)
{
	struct request r;

	post_receive(b, 0, 8);
	prepare(&r, a, op, 8);
	request_set_remote(&r, (uintptr_t)target, rkey);
	check_eq(try_send(a, &r.wr), 0);
	check_eq(end_expect_send(a, status).vendor_err, PEER_NAK);
	check_eq(end_expect_receive(b, IBV_WC_WR_FLUSH_ERR).vendor_err, fault);
}

CASE(reasons, wrong_rkey)
{
	connected_pair(IBV_QPT_RC);
	expect_remote_fault(IBV_WR_RDMA_WRITE, b->buffer, b->mr->rkey ^ 1, IBV_WC_REM_ACCESS_ERR,
			    KEY_UNKNOWN);
}

CASE(reasons, overrun)
{
	connected_pair(IBV_QPT_RC);
	expect_remote_fault(IBV_WR_RDMA_READ, b->buffer + b->size - 7, b->mr->rkey,
			    IBV_WC_REM_ACCESS_ERR, KEY_BOUNDS);
}

CASE(reasons, missing_right)
{
	connected_pair(IBV_QPT_RC);
	expect_remote_fault(IBV_WR_RDMA_WRITE, b->buffer,
			    register_region(b->pd, b->buffer, 8, IBV_ACCESS_REMOTE_READ)->rkey,
			    IBV_WC_REM_ACCESS_ERR, KEY_RIGHTS);
}

CASE(reasons, other_remote_faults)
{
	connected_pair(IBV_QPT_RC);
	expect_remote_fault(IBV_WR_RDMA_WRITE, b->buffer,
			    register_region(ibv_alloc_pd(hca.context), b->buffer, 8, ACCESS_ALL)->rkey,
			    IBV_WC_REM_ACCESS_ERR, KEY_PD);
	pair_reconnect(a, b);
	expect_remote_fault(IBV_WR_ATOMIC_FETCH_AND_ADD, b->buffer + 4, b->mr->rkey,
			    IBV_WC_REM_INV_REQ_ERR, MISALIGNED);
	b->attr.qp_access_flags = 0;
	pair_reconnect(a, b);
	expect_remote_fault(IBV_WR_RDMA_READ, b->buffer, b->mr->rkey, IBV_WC_REM_INV_REQ_ERR,
			    QP_RIGHTS);

	pair_reconnect(a, b);
	post_receive(b, 0, 8);
	post(a, IBV_WR_SEND, 9);
	check_eq(end_expect_receive(b, IBV_WC_LOC_LEN_ERR).vendor_err, RECEIVE_SHORT);
}

/* One packet is checked as it is copied, and several before the first goes. */
CASE(reasons, local_faults)
{
	for_each_type(type) {
		for (uint32_t length = 8; length <= (type == IBV_QPT_UD ? 8 : 800); length *= 100) {
			struct request r;

			connected_pair(type);
			prepare(&r, a, IBV_WR_SEND, length, a->size - length + 1);
			check_eq(try_send(a, &r.wr), 0);
			post(a, IBV_WR_SEND, 8);
			check_eq(end_expect_send(a, IBV_WC_LOC_PROT_ERR).vendor_err, KEY_BOUNDS);
			check_eq(end_expect_send(a, IBV_WC_WR_FLUSH_ERR).vendor_err, KEY_BOUNDS);
		}
	}
}

CASE(reasons, no_receive_and_a_flush_on_request)
{
	new_pair(IBV_QPT_RC);
	a->attr.rnr_retry = 0;
	pair_connect(a, b);
	post(a, IBV_WR_SEND, 8);
	check_eq(end_expect_send(a, IBV_WC_RNR_RETRY_EXC_ERR).vendor_err, RNR);

	post_receive(b, 0, 8);
	check_eq(end_modify(b, IBV_QPS_ERR, 0), 0);
	check_eq(end_expect_receive(b, IBV_WC_WR_FLUSH_ERR).vendor_err, MODIFIED);
}

/* The responder reports the gap with a NAK, which is of no packet that has been sent. */
CASE(reasons, wrong_psn)
{
	uint64_t naks = counter(far_port, "sequence_naks_sent");

	new_pair(IBV_QPT_RC);
	a->attr.timeout = 14;
	a->attr.retry_cnt = 0;
	pair_aim(a, b);
	a->attr.sq_psn = 1007;
	b->attr.rq_psn = 1000;
	end_raise(b, IBV_QPS_RTS);
	end_raise(a, IBV_QPS_RTS);
	post(a, IBV_WR_RDMA_WRITE, 8);
	check_eq(end_expect_send(a, IBV_WC_RETRY_EXC_ERR).vendor_err, TIMEOUT);
	wait_until(counter(far_port, "sequence_naks_sent") > naks);
}

CASE(reasons, wrong_pkey)
{
	uint64_t violations = counter(1, "pkey_violations");
	struct packet p;

	new_pair(IBV_QPT_RC);
	script_listen(IBV_QPS_RTS);
	p = craft(WRITE_ONLY, 0, 0, 8);
	p.pkey = 0x8123;
	inject_packet(&p);
	wait_until(counter(1, "pkey_violations") > violations);
}

CASE(reasons, refused_modify)
{
	new_pair(IBV_QPT_RC);
	pair_aim(a, b);
	check_eq(end_modify(a, IBV_QPS_RTS, 0), EINVAL);
	end_raise(a, IBV_QPS_RTS);
	a->attr.min_rnr_timer = 32;
	check_eq(end_modify(a, IBV_QPS_RTS, IBV_QP_MIN_RNR_TIMER), EINVAL);
}

CASE(reasons, refused_region)
{
	check(!ibv_reg_mr(hca.pd, (void *)4096, 100, 0));
}

CASE(reasons, refused_resize)
{
	connected_pair(IBV_QPT_RC);
	for (int i = 0; i < 3; i++) {
		post_receive(b, 0, 8);
		post(a, IBV_WR_SEND, 8);
		expect_send(a, IBV_WC_SUCCESS);
	}
	check_eq(ibv_resize_cq(b->init.recv_cq, 2), EINVAL);
}

TEST_HARNESS_MAIN
