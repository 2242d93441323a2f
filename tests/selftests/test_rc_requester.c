// SPDX-License-Identifier: GPL-2.0
/* The RC requester against a scripted responder: what it sends upon each response. */
#include "lib/harness.h"
#include "lib/script.h"

WIRE_ONLY(requester)

static void connect_rc(void)
{
	new_pair(IBV_QPT_RC);
	script_connect();
}

/* Expects packets @from to the last of a SEND or WRITE from the start of a's buffer. */
static void expect_message(enum ibv_wr_opcode op, uint32_t length, int psn, uint32_t from)
{
	uint32_t count = packets_in(length, IBV_MTU_256);

	for (uint32_t i = from; i < count; i++) {
		struct packet p = script_expect(packet_operation(op, i, count), psn + i);

		script_check_payload(&p, i * MTU, MIN(MTU, length - i * MTU));
	}
}

static void inject_atomic_ack(int psn, uint64_t original)
{
	struct packet p = craft(ATOMIC_ACKNOWLEDGE, psn, 0, 0);

	p.original = original;
	inject_packet(&p);
}

static void expect_read_request(int psn, size_t offset, uint32_t length)
{
	struct packet p = script_expect(READ_REQUEST, psn);

	check_equal(p.address, (uintptr_t)b->buffer + offset, "the READ's address");
	check_equal(p.dma_length, length, "the READ's length");
}

static void expect_sends(int count)
{
	while (count--)
		end_expect_send(a, IBV_WC_SUCCESS);
}

static void expect_nothing_more(void)
{
	script_expect_silence();
	end_expect_idle(a);
}

CASE(requester, one_ack_covers_all_before_it)
{
	connect_rc();
	for (int i = 0; i < 4; i++) {
		post(a, IBV_WR_SEND, 2 * MTU);
		HERE(expect_message(IBV_WR_SEND, 2 * MTU, 2 * i, 0));
	}

	/* PSN 4 is only the first half of the third message. */
	inject_ack(4);
	HERE(expect_sends(2));
	HERE(expect_nothing_more());
	inject_ack(7);
	HERE(expect_sends(2));
}

CASE(requester, later_responses_imply_acks)
{
	connect_rc();
	post(a, IBV_WR_SEND, 10);
	post(a, IBV_WR_RDMA_READ, 10, 1000, 1000);
	post(a, IBV_WR_RDMA_WRITE, 10);
	post(a, IBV_WR_ATOMIC_FETCH_AND_ADD, .local = 2000);
	expect_packet(SEND_ONLY, 0);
	expect_packet(READ_REQUEST, 1);
	expect_packet(WRITE_ONLY, 2);
	expect_packet(FETCH_ADD, 3);

	inject(READ_ONLY, 1, 1000, 10);
	HERE(expect_sends(2));
	expect_bytes(a->buffer + 1000, b->buffer + 1000, 10);
	HERE(expect_nothing_more());

	inject_atomic_ack(3, 0x1122334455667788);
	HERE(expect_sends(2));
	check_eq(*end_word(a, 2000), 0x1122334455667788);
}

CASE(requester, stray_responses_are_ignored)
{
	uint8_t before[16];

	connect_rc();
	memcpy(before, a->buffer, sizeof(before));
	post(a, IBV_WR_RDMA_WRITE, 10);
	expect_packet(WRITE_ONLY, 0);

	/* For PSNs that are settled, and for ones not yet sent. */
	for (int psn = -1; psn <= 1; psn += 2) {
		inject_ack(psn);
		inject_aeth(psn * 1000, NAK_SEQUENCE);
		inject_aeth(psn * 1000, NAK_ACCESS);
		inject(READ_ONLY, psn, 0, 10);
		inject_atomic_ack(psn, 0);
	}
	inject_aeth(-1, NAK_ACCESS);
	HERE(expect_nothing_more());

	inject_ack(0);
	inject_ack(0);
	HERE(expect_sends(1));
	HERE(expect_nothing_more());
	expect_bytes(a->buffer, before, sizeof(before));
	check_eq(end_state(a), IBV_QPS_RTS);
}

CASE(requester, sequence_nak_restarts_in_mid_message)
{
	const uint32_t length = 4 * MTU + 5;
	uint64_t naks = counter(1, "sequence_naks_received");
	uint64_t retransmits = counter(1, "retransmits");

	new_pair(IBV_QPT_RC);
	/* Each NAK below follows progress, which renews the count. */
	a->attr.retry_cnt = 1;
	for (int op = IBV_WR_RDMA_WRITE; op <= IBV_WR_SEND_WITH_IMM; op++) {
		note("opcode %d", op);
		script_connect();
		post(a, IBV_WR_SEND, 10);
		post(a, op, length);
		expect_packet(SEND_ONLY, 0);
		HERE(expect_message(op, length, 1, 0));

		for (int from = 0; from <= 4; from += 2) {
			inject_aeth(1 + from, NAK_SEQUENCE);
			HERE(expect_message(op, length, 1, from));
		}
		HERE(expect_sends(1));
		expect_idle(a);
		inject_ack(5);
		HERE(expect_sends(1));
	}
	wait_until(counter(1, "sequence_naks_received") >= naks + 12);
	wait_until(counter(1, "retransmits") >= retransmits + 12);
}

CASE(requester, gap_in_read_data_asks_for_the_rest)
{
	const uint32_t length = 4 * MTU + 5;

	connect_rc();
	post(a, IBV_WR_RDMA_READ, length);
	HERE(expect_read_request(0, 0, length));

	inject(READ_FIRST, 0, 0, MTU);
	inject(READ_MIDDLE, 1, MTU, MTU);
	inject(READ_MIDDLE, 3, 3 * MTU, MTU);
	HERE(expect_read_request(2, 2 * MTU, length - 2 * MTU));

	/* The tail of the first answer must not cause a further request. */
	inject(READ_LAST, 4, 4 * MTU, 5);
	HERE(expect_nothing_more());

	inject(READ_FIRST, 2, 2 * MTU, MTU);
	inject(READ_MIDDLE, 3, 3 * MTU, MTU);
	inject(READ_LAST, 4, 4 * MTU, 5);
	check_eq(expect_send(a, IBV_WC_SUCCESS).byte_len, length);
	expect_bytes(a->buffer, b->buffer, length);
}

CASE(requester, ack_cannot_complete_a_read_or_an_atomic)
{
	connect_rc();
	post(a, IBV_WR_RDMA_READ, 10);
	post(a, IBV_WR_ATOMIC_CMP_AND_SWP, .local = 16);
	post(a, IBV_WR_SEND, 10, 100);
	expect_packet(READ_REQUEST, 0);
	expect_packet(COMPARE_SWAP, 1);
	expect_packet(SEND_ONLY, 2);

	inject_ack(2);
	expect_packet(READ_REQUEST, 0);
	expect_packet(COMPARE_SWAP, 1);
	expect_packet(SEND_ONLY, 2);
	expect_idle(a);

	inject(READ_ONLY, 0, 0, 10);
	inject_ack(2);
	expect_packet(COMPARE_SWAP, 1);
	expect_packet(SEND_ONLY, 2);
	HERE(expect_sends(1));
	expect_idle(a);

	inject_atomic_ack(1, 77);
	inject_ack(2);
	HERE(expect_sends(2));
	check_eq(*end_word(a, 16), 77);
}

CASE(requester, each_fatal_nak_has_its_status)
{
	static const struct {
		unsigned int syndrome;
		enum ibv_wc_status status;
	} naks[] = {
		{ NAK_INVALID_REQUEST, IBV_WC_REM_INV_REQ_ERR },
		{ NAK_ACCESS, IBV_WC_REM_ACCESS_ERR },
		{ NAK_OPERATIONAL, IBV_WC_REM_OP_ERR },
	};

	new_pair(IBV_QPT_RC);
	for_each_item(nak, naks) {
		note("syndrome %#x", nak->syndrome);
		script_connect();
		post_receive(a, 0, 10);
		for (int i = 0; i < 3; i++) {
			post(a, IBV_WR_RDMA_WRITE, 2 * MTU);
			HERE(expect_message(IBV_WR_RDMA_WRITE, 2 * MTU, 2 * i, 0));
		}

		inject_aeth(3, nak->syndrome);
		expect_send(a, IBV_WC_SUCCESS);
		expect_send(a, nak->status);
		expect_send(a, IBV_WC_WR_FLUSH_ERR);
		expect_receive(a, IBV_WC_WR_FLUSH_ERR);
		check_eq(end_state(a), IBV_QPS_ERR);
		HERE(expect_nothing_more());
	}
}

CASE(requester, malformed_response_fails_the_request)
{
	static const struct {
		enum ibv_wr_opcode op;
		uint32_t asked;
		unsigned int operation;
		uint32_t length;
	} responses[] = {
		{ IBV_WR_RDMA_READ, 100, READ_ONLY, 104 },
		{ IBV_WR_RDMA_READ, 100, READ_ONLY, 96 },
		{ IBV_WR_RDMA_READ, 100, READ_FIRST, MTU },
		{ IBV_WR_RDMA_READ, 2 * MTU, READ_FIRST, MTU - 4 },
		{ IBV_WR_RDMA_READ, 8, ATOMIC_ACKNOWLEDGE, 0 },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, 8, READ_ONLY, 8 },
		{ IBV_WR_RDMA_WRITE, 8, READ_ONLY, 8 },
	};

	new_pair(IBV_QPT_RC);
	for_each_item(r, responses) {
		enum ibv_wc_status status;

		note("response %td", r - responses);
		script_connect();
		memset(a->buffer, POISON, 1024);
		post(a, r->op, r->asked);
		trace_next(b->qp->qp_num);
		inject(r->operation, 0, 0, r->length);

		status = cq_next(a->init.send_cq).status;
		check(status == IBV_WC_BAD_RESP_ERR || status == IBV_WC_LOC_LEN_ERR);
		expect_poison(a->buffer + (op_fetches(r->op) ? r->asked : 0), 512);
	}
}

CASE(requester, rnr_nak_waits_as_long_as_its_code_says)
{
	connect_rc();
	post(a, IBV_WR_SEND, 10);
	expect_packet(SEND_ONLY, 0);
	for (unsigned int code = 0; code <= AETH_VALUE; code++) {
		double start = seconds();

		note("code %u", code);
		inject_aeth(0, AETH_RNR | code);
		expect_packet(SEND_ONLY, 0);
		check(seconds() - start >= rnr_delay(code));
	}
	inject_ack(0);
	HERE(expect_sends(1));
}

CASE(requester, rnr_retries_are_counted_for_each_request)
{
	new_pair(IBV_QPT_RC);
	for (int retries = 0; retries <= 6; retries += 2) {
		note("%d retries", retries);
		a->attr.rnr_retry = retries;
		script_connect();

		for (int psn = 0; psn <= 1; psn++) {
			post(a, IBV_WR_SEND, 10);
			for (int i = 0; i < retries; i++) {
				expect_packet(SEND_ONLY, psn);
				inject_aeth(psn, AETH_RNR | 1);
			}
			expect_packet(SEND_ONLY, psn);
			inject_aeth(psn, psn ? AETH_RNR | 1 : AETH_ACK | AETH_NO_CREDITS);
			expect_send(a, psn ? IBV_WC_RNR_RETRY_EXC_ERR : IBV_WC_SUCCESS);
		}
		HERE(expect_nothing_more());
	}
}

CASE(requester, sequence_nak_counts_after_an_rnr_wait)
{
	connect_rc();
	post(a, IBV_WR_SEND, 10);
	expect_packet(SEND_ONLY, 0);
	inject_aeth(0, AETH_RNR | 1);
	expect_packet(SEND_ONLY, 0);
	inject_aeth(0, NAK_SEQUENCE);
	expect_packet(SEND_ONLY, 0);
	inject_ack(0);
	HERE(expect_sends(1));
}

/* The responder ignores all but the packet that it has refused, so that one must go again. */
CASE(requester, early_repeat_after_an_rnr_wait_sends_all)
{
	new_pair(IBV_QPT_RC);
	a->attr.timeout = 20;
	script_connect();
	post(a, IBV_WR_SEND, 2 * MTU);
	HERE(expect_message(IBV_WR_SEND, 2 * MTU, 0, 0));
	inject_aeth(0, AETH_RNR | 1);
	HERE(expect_message(IBV_WR_SEND, 2 * MTU, 0, 0));
	HERE(expect_message(IBV_WR_SEND, 2 * MTU, 0, 0));
	inject_ack(1);
	HERE(expect_sends(1));
}

CASE(requester, timeouts_use_up_the_retry_count)
{
	static const uint8_t counts[] = { 0, 1, 7 };

	new_pair(IBV_QPT_RC);
	a->attr.timeout = 12;
	for_each_item(retries, counts) {
		double start;

		note("%u retries", *retries);
		a->attr.retry_cnt = *retries;
		script_listen(IBV_QPS_RTS);
		start = seconds();
		post(a, IBV_WR_RDMA_WRITE, 10);
		expect_send(a, IBV_WC_RETRY_EXC_ERR);
		check(seconds() - start >= (*retries + 1) * 4.096e-6 * (1 << a->attr.timeout));

		for (int i = 0; i <= *retries; i++)
			expect_packet(WRITE_ONLY, 0);
		expect_silence();
	}
}

/* The shortest time from a request to its repeat, in nominal timeouts. A host can only add. */
static double shortest_wait(int psn, int repeat, double shortest)
{
	double times[3];

	post(a, IBV_WR_RDMA_WRITE, 10);
	for (int i = 0; i <= repeat; i++)
		times[i] = expect_packet(WRITE_ONLY, psn).time;
	inject_ack(psn);
	HERE(expect_sends(1));
	trace_start();
	return MIN(shortest, (times[repeat] - times[repeat - 1]) /
			     (4.096e-6 * (1 << a->attr.timeout)));
}

CASE(requester, first_wait_is_nominal_and_the_next_is_longer)
{
	double start = seconds(), first = 100, second;
	int psn = 0;

	new_pair(IBV_QPT_RC);
	a->attr.timeout = 16;
	script_listen(IBV_QPS_RTS);

	second = shortest_wait(psn++, 2, 100);
	check(second > 2.5);
	/* An ACK has ended the back-off. */
	while (first > 1.5) {
		first = shortest_wait(psn++, 1, first);
		HERE(idle(start, "a repeat after the nominal time"));
	}
}

CASE(requester, all_retries_last_three_timeouts_each)
{
	new_pair(IBV_QPT_RC);
	a->attr.timeout = 13;
	for (int retries = 2; retries <= 7; retries += 5) {
		double start;

		a->attr.retry_cnt = retries;
		script_listen(IBV_QPS_RTS);
		start = seconds();
		post(a, IBV_WR_RDMA_WRITE, 10);
		expect_send(a, IBV_WC_RETRY_EXC_ERR);
		/* Each wait may begin late in a tick of 4 ms. */
		check(seconds() - start >= (retries + 1) * (3 * 4.096e-6 * (1 << 13) - 0.004));
	}
}

CASE(requester, sequence_nak_counts_as_a_retry)
{
	new_pair(IBV_QPT_RC);
	a->attr.retry_cnt = 0;
	script_connect();
	post(a, IBV_WR_RDMA_WRITE, 2 * MTU);
	HERE(expect_message(IBV_WR_RDMA_WRITE, 2 * MTU, 0, 0));
	inject_aeth(0, NAK_SEQUENCE);
	expect_send(a, IBV_WC_RETRY_EXC_ERR);
	expect_silence();
}

CASE(requester, timeout_resumes_after_the_last_ack)
{
	new_pair(IBV_QPT_RC);
	a->attr.timeout = TIMEOUT_LOSSY;
	script_listen(IBV_QPS_RTS);
	random_fill(a->buffer, 4 * MTU, 1);
	post(a, IBV_WR_RDMA_WRITE, 4 * MTU);
	HERE(expect_message(IBV_WR_RDMA_WRITE, 4 * MTU, 0, 0));

	/* On a slow host the timer may have fired before this, so look only at what follows. */
	inject_ack(1);
	for (uint64_t last = 3;;) {
		struct packet p = trace_next(b->qp->qp_num);
		uint64_t psn = (p.psn - a->attr.sq_psn) & PSN_MASK;

		if (last == 3 && psn == 2) {
			expect_payload(&p, 2 * MTU, MTU);
			break;
		}
		last = psn;
	}
	inject_ack(3);
	HERE(expect_sends(1));
}

CASE(requester, timeout_zero_never_fires)
{
	new_pair(IBV_QPT_RC);
	a->attr.timeout = 0;
	a->attr.retry_cnt = 0;
	script_connect();
	post(a, IBV_WR_SEND, 10);
	expect_packet(SEND_ONLY, 0);
	for (int i = 0; i < 5; i++)
		HERE(expect_nothing_more());
	inject_ack(0);
	HERE(expect_sends(1));
}

CASE(requester, outstanding_reads_and_atomics_are_limited)
{
	static const uint8_t limits[] = { 1, 5, 16, 255 };

	new_pair(IBV_QPT_RC);
	a->init.cap.max_send_wr = 257;
	for_each_item(limit, limits) {
		note("limit %u", *limit);
		a->attr.max_rd_atomic = *limit;
		script_connect();
		for (int i = 0; i < *limit + 2; i++) {
			post(a, i & 1 ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_RDMA_READ, 8);
			/* The others follow a request that is overdue. */
			if (!i)
				usleep(200000);
		}
		for (int i = 0; i < *limit; i++)
			expect_packet(i & 1 ? FETCH_ADD : READ_REQUEST, i);
		expect_silence();

		inject(READ_ONLY, 0, 0, 8);
		expect_packet(*limit & 1 ? FETCH_ADD : READ_REQUEST, *limit);
		expect_silence();
	}
}

CASE(requester, fence_holds_until_reads_and_atomics_are_done)
{
	connect_rc();
	post(a, IBV_WR_RDMA_READ, MTU + 1);
	post(a, IBV_WR_ATOMIC_FETCH_AND_ADD, .local = 1000);
	post(a, IBV_WR_SEND, 10, .flags = IBV_SEND_FENCE);
	expect_packet(READ_REQUEST, 0);
	expect_packet(FETCH_ADD, 2);

	inject(READ_FIRST, 0, 0, MTU);
	inject(READ_LAST, 1, MTU, 1);
	HERE(expect_sends(1));
	expect_silence();

	inject_atomic_ack(2, 0);
	struct packet p = expect_packet(SEND_ONLY, 3);

	expect_bytes(p.head, b->buffer, 10);
}

/* All messages here are one packet, and the WRITE of script_connect() was message 1. */
static void grant(int psn, unsigned int credit_code)
{
	struct packet p = craft(ACKNOWLEDGE, psn, 0, 0);

	p.syndrome = AETH_ACK | credit_code;
	p.msn = psn + 2;
	inject_packet(&p);
}

CASE(requester, credits_limit_sends)
{
	struct packet probe;
	int psn = 0;

	connect_rc();
	post(a, IBV_WR_SEND, 10);
	expect_packet(SEND_ONLY, psn);
	grant(psn, 0);
	HERE(expect_sends(1));

	/* WRITEs need none. */
	for (int i = 0; i < 3; i++) {
		post(a, IBV_WR_RDMA_WRITE, 10);
		expect_packet(WRITE_ONLY, ++psn);
	}
	grant(psn, 0);
	HERE(expect_sends(3));

	/* With none, one SEND at a time goes out to ask. */
	for (int i = 0; i < 20; i++)
		post(a, IBV_WR_SEND, 10);
	for (int i = 0; i < 2; i++) {
		check(expect_packet(SEND_ONLY, ++psn).ack_request);
		expect_silence();
		/* Code 5 stands for six credits. */
		grant(psn, i ? 5 : 0);
	}

	for (int i = 0; i < 6; i++)
		expect_packet(SEND_ONLY, ++psn);
	settle();
	psn += trace_take(b->qp->qp_num, &probe);
	expect_silence();

	grant(psn, AETH_NO_CREDITS);
	while (psn < 23)
		expect_packet(SEND_ONLY, ++psn);
	inject_ack(psn);
	HERE(expect_sends(20));
}

CASE(requester, long_message_asks_for_acks_on_the_way)
{
	int since_request = 0;

	connect_rc();
	post(a, IBV_WR_RDMA_WRITE, 60 * MTU);
	for (int psn = 0; psn < 60; psn++) {
		struct packet p = expect_packet(packet_operation(IBV_WR_RDMA_WRITE, psn, 60), psn);

		check(++since_request <= 16);
		if (p.ack_request) {
			since_request = 0;
			inject_ack(psn);
		}
	}
	HERE(expect_sends(1));
}

/* The last ones wait for company, and have neither an ACK nor its timeout to release them. */
CASE(requester, unsignaled_stream_goes_out_without_acks)
{
	const int count = 30;

	new_pair(IBV_QPT_RC);
	a->attr.timeout = 0;
	script_connect();
	for (int i = 0; i < count; i++)
		post(a, IBV_WR_RDMA_WRITE, 10, .unsignaled = true);
	for (int psn = 0; psn < count; psn++)
		expect_packet(WRITE_ONLY, psn);
	HERE(expect_nothing_more());
}

CASE(requester, drain_waits_for_the_ack_and_still_retries)
{
	connect_rc();
	post(a, IBV_WR_SEND, 2 * MTU);
	HERE(expect_message(IBV_WR_SEND, 2 * MTU, 0, 0));

	a->attr.en_sqd_async_notify = 1;
	check_eq(end_modify(a, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
	post(a, IBV_WR_SEND, 10);
	inject_aeth(1, NAK_SEQUENCE);
	expect_packet(SEND_LAST, 1);
	HERE(expect_nothing_more());
	expect_no_event();
	check(end_query(a).sq_draining);

	inject_ack(1);
	HERE(expect_sends(1));
	expect_event(IBV_EVENT_SQ_DRAINED, a->qp);
	check(!end_query(a).sq_draining);
	expect_silence();

	check_eq(end_modify(a, IBV_QPS_RTS, 0), 0);
	expect_packet(SEND_ONLY, 2);
}

CASE(requester, region_is_released_under_a_read)
{
	struct ibv_mr *mr;
	struct request r;

	connect_rc();
	memset(a->buffer, POISON, 2 * MTU);
	mr = register_region(hca.pd, a->buffer, 2 * MTU, ACCESS_ALL);
	prepare(&r, a, IBV_WR_RDMA_READ, 2 * MTU);
	r.sge.lkey = mr->lkey;
	check_eq(try_send(a, &r.wr), 0);
	expect_packet(READ_REQUEST, 0);
	inject(READ_FIRST, 0, 0, MTU);
	wait_until(first_difference(a->buffer, b->buffer, MTU) == MTU);

	check_eq(ibv_dereg_mr(mr), 0);
	inject(READ_LAST, 1, MTU, MTU);
	expect_send(a, IBV_WC_LOC_PROT_ERR);
	expect_poison(a->buffer + MTU, MTU);
}

TEST_HARNESS_MAIN
