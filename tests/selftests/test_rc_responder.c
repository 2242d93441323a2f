// SPDX-License-Identifier: GPL-2.0
/* The RC responder against a scripted requester: its answers, and what it does to memory. */
#include "lib/harness.h"
#include "lib/script.h"

WIRE_ONLY(responder)

static void listen_rc(void)
{
	new_pair(IBV_QPT_RC);
	script_listen(IBV_QPS_RTS);
}

static void inject_add(int psn, uint64_t addend)
{
	struct packet p = craft(FETCH_ADD, psn, 0, 0);

	p.swap_add = addend;
	inject_packet(&p);
}

static void expect_read_data(int psn, size_t offset, uint32_t length)
{
	uint32_t count = packets_in(length, IBV_MTU_256);

	for (uint32_t i = 0; i < count; i++) {
		unsigned int operation = packet_operation(IBV_WR_RDMA_READ, i, count);
		struct packet p = script_expect(operation, psn + i);

		check_equal(p.syndrome & AETH_KIND, AETH_ACK, "the kind of AETH");
		script_check_payload(&p, offset + i * MTU, MIN(MTU, length - i * MTU));
	}
}

CASE(responder, acks_carry_the_psn_and_count_messages)
{
	struct packet first;

	listen_rc();
	post_receive(a, 0, 1000);
	inject(SEND_ONLY, 0, 0, 10);
	check_eq(expect_ack(0).msn, 1);

	/* Asked in mid-message, it answers without counting the message. */
	first = craft(WRITE_FIRST, 1, 0, MTU);
	first.dma_length = MTU + 1;
	first.ack_request = 1;
	inject_packet(&first);
	check_eq(expect_ack(1).msn, 1);
	inject(WRITE_LAST, 2, MTU, 1);
	check_eq(expect_ack(2).msn, 2);

	inject_rdma(READ_REQUEST, 3, 0, MTU + 1);
	expect_packet(READ_FIRST, 3);
	check_eq(expect_packet(READ_LAST, 4).msn, 3);
	inject_add(5, 0);
	check_eq(expect_packet(ATOMIC_ACKNOWLEDGE, 5).msn, 4);
	inject(WRITE_ONLY, 6, 0, 0);
	check_eq(expect_ack(6).msn, 5);
}

CASE(responder, gap_draws_one_sequence_nak)
{
	uint64_t naks = counter(1, "sequence_naks_sent");

	listen_rc();
	post_receive(a, 0, 1000);
	inject(SEND_FIRST, 0, 0, MTU);
	inject(SEND_MIDDLE, 2, 2 * MTU, MTU);
	expect_nak(1, NAK_SEQUENCE);
	inject(SEND_LAST, 3, 3 * MTU, 1);
	inject(WRITE_ONLY, 4, 2000, 10);
	expect_silence();

	/* A packet in sequence ends the silence. */
	inject(SEND_MIDDLE, 1, MTU, MTU);
	inject(SEND_LAST, 3, 3 * MTU, 1);
	expect_nak(2, NAK_SEQUENCE);
	inject(SEND_MIDDLE, 2, 2 * MTU, MTU);
	inject(SEND_LAST, 3, 3 * MTU, 1);
	expect_ack(3);

	check_eq(expect_receive(a, IBV_WC_SUCCESS).byte_len, 3 * MTU + 1);
	expect_bytes(a->buffer, b->buffer, 3 * MTU + 1);
	expect_poison(a->buffer + 2000, 10);
	wait_until(counter(1, "sequence_naks_sent") >= naks + 2);
}

CASE(responder, half_of_the_psns_are_duplicates)
{
	listen_rc();
	inject(WRITE_ONLY, 0, 0, 0);
	expect_ack(0);

	inject(WRITE_ONLY, 1 - 0x7fffff, 0, 10);
	check_eq(trace_next(b->qp->qp_num).syndrome & AETH_KIND, AETH_ACK);
	inject(WRITE_ONLY, 1 + 0x7fffff, 0, 10);
	expect_nak(1, NAK_SEQUENCE);
	expect_poison(a->buffer, 10);
}

CASE(responder, duplicates_are_acked_and_not_executed)
{
	uint64_t duplicates = counter(1, "duplicate_requests");

	listen_rc();
	post_receive(a, 0, 100);
	post_receive(a, 0, 100);
	inject(SEND_ONLY, 0, 0, 10);
	expect_ack(0);
	inject(WRITE_ONLY, 1, 200, 10);
	expect_ack(1);
	expect_receive(a, IBV_WC_SUCCESS);
	memset(a->buffer, POISON, 300);

	/* The answer names the latest PSN, not the duplicate's. */
	inject(SEND_ONLY, 0, 0, 10);
	check_eq(expect_ack(1).msn, 2);
	inject(WRITE_ONLY, 1, 200, 10);
	check_eq(expect_ack(1).msn, 2);
	expect_poison(a->buffer, 300);
	expect_idle(a);

	/* Nor does a duplicate disturb a message that is under way. */
	inject_rdma(WRITE_FIRST, 2, 1000, 2 * MTU + 1);
	inject(WRITE_MIDDLE, 3, 1000 + MTU, MTU);
	inject_rdma(WRITE_FIRST, 2, 1000, 2 * MTU + 1);
	inject(WRITE_LAST, 4, 1000 + 2 * MTU, 1);
	expect_ack(4);
	expect_bytes(a->buffer + 1000, b->buffer + 1000, 2 * MTU + 1);
	wait_until(counter(1, "duplicate_requests") >= duplicates + 3);
}

CASE(responder, duplicate_read_is_served_again)
{
	const uint32_t length = 3 * MTU + 9;

	listen_rc();
	random_fill(a->buffer, length, 1);
	inject_rdma(READ_REQUEST, 0, 0, length);
	HERE(expect_read_data(0, 0, length));
	inject_rdma(READ_REQUEST, 4, 0, 0);
	HERE(expect_read_data(4, 0, 0));

	/* From the start, the middle and the last packet, each time with fresh bytes. */
	for (int from = 0; from <= 3; from++) {
		note("from packet %d", from);
		random_fill(a->buffer, length, 2 + from);
		inject_rdma(READ_REQUEST, from, from * MTU, length - from * MTU);
		HERE(expect_read_data(from, from * MTU, length - from * MTU));
		inject_rdma(READ_REQUEST, 4, 0, 0);
		HERE(expect_read_data(4, 0, 0));
		/* A responder may go on to later READs by itself. */
		settle();
		trace_start();
	}

	inject(WRITE_ONLY, 5, 0, 0);
	check_eq(expect_ack(5).msn, 3);
}

CASE(responder, duplicate_atomics_return_their_saved_results)
{
	listen_rc();
	*end_word(a, 0) = 0;
	for (int psn = 0; psn < 20; psn++) {
		inject_add(psn, 1);
		check_eq(expect_packet(ATOMIC_ACKNOWLEDGE, psn).original, psn);
	}

	/* Newest first, so that a responder cannot run ahead of the script. */
	for (int psn = 19; psn >= 4; psn--) {
		struct packet p;

		inject_add(psn, 1);
		do
			p = trace_next(b->qp->qp_num);
		while (p.psn != ((b->attr.sq_psn + psn) & PSN_MASK));
		check_eq(p.opcode, RC | ATOMIC_ACKNOWLEDGE);
		check_eq(p.original, psn);
	}

	/* One whose result is long gone must not run either. */
	inject_add(0, 1);
	inject(WRITE_ONLY, 20, 96, 8);
	wait_until(*end_word(a, 96) == *end_word(b, 96));
	check_eq(*end_word(a, 0), 20);
}

CASE(responder, saved_results_survive_a_change_of_depth)
{
	int psn = 0;

	new_pair(IBV_QPT_RC);
	a->attr.max_dest_rd_atomic = 1;
	script_listen(IBV_QPS_RTS);
	end_hold_sends(a);
	*end_word(a, 0) = 0;

	for (int depth = 1; depth <= 16; depth = 3 * depth + 1) {
		for (int i = 0; i < 2 * depth + 1; i++, psn++) {
			inject_add(psn, 1);
			check_eq(expect_packet(ATOMIC_ACKNOWLEDGE, psn).original, psn);
		}
		a->attr.max_dest_rd_atomic = MIN(3 * depth + 1, 16);
		check_eq(end_modify(a, IBV_QPS_SQD, IBV_QP_MAX_DEST_RD_ATOMIC), 0);
		for (int old = psn - depth; old < psn; old++) {
			inject_add(old, 1);
			check_eq(expect_packet(ATOMIC_ACKNOWLEDGE, old).original, old);
		}
	}
	check_eq(*end_word(a, 0), psn);
}

CASE(responder, rnr_nak_carries_each_timer_code)
{
	listen_rc();
	for (unsigned int code = 0; code <= AETH_VALUE; code++) {
		a->attr.min_rnr_timer = code;
		check_eq(end_modify(a, IBV_QPS_RTS, IBV_QP_MIN_RNR_TIMER), 0);
		inject(SEND_ONLY, 0, 0, 10);
		expect_nak(0, AETH_RNR | code);
	}
}

CASE(responder, packets_behind_an_rnr_nak_are_dropped)
{
	listen_rc();
	inject(SEND_FIRST, 0, 0, MTU);
	expect_nak(0, AETH_RNR | a->attr.min_rnr_timer);
	inject(SEND_LAST, 1, MTU, 1);
	inject(WRITE_ONLY, 2, 0, 10);
	expect_silence();
	expect_poison(a->buffer, MTU + 1);

	post_receive(a, 0, 1000);
	inject(SEND_FIRST, 0, 0, MTU);
	inject(SEND_LAST, 1, MTU, 1);
	expect_ack(1);
	check_eq(expect_receive(a, IBV_WC_SUCCESS).byte_len, MTU + 1);

	/* A WRITE finds out only at its last packet, and resumes there. */
	inject_rdma(WRITE_FIRST, 2, 1000, MTU + 7);
	inject(WRITE_LAST_IMM, 3, 1000 + MTU, 7);
	expect_nak(3, AETH_RNR | a->attr.min_rnr_timer);
	post_receive(a, 0, 0);
	inject(WRITE_LAST_IMM, 3, 1000 + MTU, 7);
	expect_ack(3);
	check_eq(expect_receive(a, IBV_WC_SUCCESS).byte_len, MTU + 7);
	expect_bytes(a->buffer + 1000, b->buffer + 1000, MTU + 7);
}

/* 0 to 4, then 6 and 8 doubling in turn. */
static unsigned int credits_of(unsigned int code)
{
	return code < 2 ? code : (2 + (code & 1)) << (code / 2 - 1);
}

CASE(responder, acks_advertise_the_posted_receives)
{
	static const unsigned int counts[] = { 0, 1, 2, 3, 4, 5, 6, 7, 8, 13, 47, 48, 200 };
	unsigned int code;
	int psn = 0;

	new_pair(IBV_QPT_RC);
	a->init.cap.max_recv_wr = 200;
	script_listen(IBV_QPS_RTS);
	for_each_item(count, counts) {
		note("%u receives", *count);
		while (a->receives_posted < *count)
			post_receive(a, 0, 10);
		inject(WRITE_ONLY, psn, 0, 0);
		code = expect_ack(psn++).syndrome;
		check(credits_of(code) <= *count && *count < credits_of(code + 1));
	}

	note("on an SRQ");
	new_pair(IBV_QPT_RC);
	a->init.srq = new_srq(8, 1);
	script_listen(IBV_QPS_RTS);
	post_receive(a, 0, 10);
	inject(WRITE_ONLY, 0, 0, 0);
	check_eq(expect_ack(0).syndrome, AETH_NO_CREDITS);
}

#define NONE -1

CASE(responder, invalid_requests_are_fatal)
{
	/* An optional good packet, then the bad one. A RETH announces "total" bytes. */
	static const struct {
		int lead, operation;
		uint32_t length, total;
	} requests[] = {
		{ NONE, SEND_MIDDLE, MTU, 0 },
		{ NONE, SEND_LAST, 10, 0 },
		{ NONE, WRITE_MIDDLE, MTU, 0 },
		{ NONE, WRITE_LAST_IMM, 10, 0 },
		{ NONE, RESERVED_OPERATION, 0, 0 },
		{ NONE, SEND_FIRST, MTU - 4, 0 },
		{ NONE, SEND_ONLY, MTU + 4, 0 },
		{ NONE, WRITE_ONLY, 12, 8 },
		{ NONE, WRITE_ONLY, 8, 12 },
		{ NONE, WRITE_FIRST, MTU, 8 },
		{ SEND_FIRST, SEND_FIRST, MTU, 0 },
		{ SEND_FIRST, SEND_ONLY, 10, 0 },
		{ SEND_FIRST, SEND_MIDDLE, MTU - 4, 0 },
		{ SEND_FIRST, WRITE_LAST, 10, 0 },
		{ SEND_FIRST, READ_REQUEST, 0, 8 },
		{ WRITE_FIRST, SEND_LAST, 8, MTU + 8 },
		{ WRITE_FIRST, FETCH_ADD, 0, MTU + 8 },
		{ WRITE_FIRST, WRITE_MIDDLE, MTU, MTU + 8 },
		{ WRITE_FIRST, WRITE_LAST, 12, MTU + 8 },
		{ WRITE_FIRST, WRITE_LAST, 4, MTU + 8 },
	};

	new_pair(IBV_QPT_RC);
	for_each_item(r, requests) {
		int psn = r->lead != NONE;
		struct packet bad;

		note("request %td", r - requests);
		script_listen(IBV_QPS_RTS);
		post_receive(a, 4096, 4096);
		if (r->lead != NONE)
			inject_rdma(r->lead, 0, 0, r->lead == WRITE_FIRST ? r->total : MTU);
		bad = craft(r->operation, psn, 0, r->length);
		bad.dma_length = r->total;
		inject_packet(&bad);

		expect_nak(psn, NAK_INVALID_REQUEST);
		/* Reported once: by the receive if it was in use, else by an event. */
		if (cq_next(a->init.recv_cq).status == IBV_WC_WR_FLUSH_ERR)
			expect_event(IBV_EVENT_QP_REQ_ERR, a->qp);
		wait_until(end_state(a) == IBV_QPS_ERR);
		expect_no_event();
		expect_poison(a->buffer + r->total, 1024);
	}
}

CASE(responder, lengths_near_the_top_do_not_wrap)
{
	static const uint32_t lengths[] = { 0x7fffffff, 0x80000000, 0x80000001, 0xffffffff };

	new_pair(IBV_QPT_RC);
	for_each_item(length, lengths) {
		for (int read = 0; read <= 1; read++) {
			uint64_t syndrome;

			note("%#x bytes, read %d", *length, read);
			script_listen(IBV_QPS_RTS);
			inject_rdma(read ? READ_REQUEST : WRITE_FIRST, 0, 16, *length);
			syndrome = expect_packet(ACKNOWLEDGE, 0).syndrome;
			check(syndrome == NAK_ACCESS || syndrome == NAK_INVALID_REQUEST);
			expect_poison(a->buffer, 1024);
		}
	}
}

CASE(responder, receive_errors_have_their_naks)
{
	struct ibv_sge sge;

	listen_rc();
	post_receive(a, 0, MTU + 1);
	inject(SEND_FIRST, 0, 0, MTU);
	inject(SEND_LAST, 1, MTU, 2);
	expect_nak(1, NAK_INVALID_REQUEST);
	expect_receive(a, IBV_WC_LOC_LEN_ERR);

	script_listen(IBV_QPS_RTS);
	sge = end_sge(a, a->size - 4, 8);
	check_eq(try_receive(a, &sge, 1), 0);
	inject(SEND_ONLY, 0, 0, 8);
	expect_nak(0, NAK_OPERATIONAL);
	expect_receive(a, IBV_WC_LOC_PROT_ERR);

	/* After a fatal NAK the QP is deaf. */
	inject(WRITE_ONLY, 0, 0, 8);
	expect_silence();
	expect_poison(a->buffer, 8);
}

CASE(responder, key_is_checked_for_each_packet)
{
	struct packet first;
	struct ibv_mr *mr;

	listen_rc();
	mr = register_region(hca.pd, a->buffer, 2 * MTU, ACCESS_ALL);
	first = craft(WRITE_FIRST, 0, 0, MTU);
	first.rkey = mr->rkey;
	first.dma_length = 2 * MTU;
	first.ack_request = 1;
	inject_packet(&first);
	expect_ack(0);

	check_eq(ibv_dereg_mr(mr), 0);
	inject(WRITE_LAST, 1, MTU, MTU);
	expect_nak(1, NAK_ACCESS);
	expect_event(IBV_EVENT_QP_ACCESS_ERR, a->qp);
	expect_poison(a->buffer + MTU, MTU);
}

/* A duplicate comes with a RETH of its own, which deserves no more trust than the first. */
CASE(responder, duplicate_read_cannot_reach_further)
{
	struct packet p;
	struct ibv_mr *mr;

	listen_rc();
	memset(a->buffer, 0, 8);
	mr = register_region(hca.pd, a->buffer, 8, ACCESS_ALL);
	p = craft(READ_REQUEST, 0, 0, 0);
	p.rkey = mr->rkey;
	p.dma_length = 8;
	inject_packet(&p);
	expect_packet(READ_ONLY, 0);

	p.address += 8;
	inject_packet(&p);
	settle();
	while (trace_take(b->qp->qp_num, &p))
		check(all_bytes(p.head, sizeof(p.head), 0));
}

CASE(responder, duplicate_read_needs_the_right_to_read)
{
	struct packet p;

	listen_rc();
	inject_rdma(READ_REQUEST, 0, 0, 8);
	expect_packet(READ_ONLY, 0);

	a->attr.qp_access_flags &= ~IBV_ACCESS_REMOTE_READ;
	check_eq(end_modify(a, IBV_QPS_RTS, IBV_QP_ACCESS_FLAGS), 0);
	inject_rdma(READ_REQUEST, 0, 0, 8);

	/* Data for the duplicate would leave before the answer to this. */
	inject(WRITE_ONLY, 1, 0, 0);
	p = trace_next(b->qp->qp_num);
	check_eq(p.opcode, RC | ACKNOWLEDGE);
	expect_silence();
}

/* These take no ACK for granted, and pass over none. */
static void expect_next(unsigned int operation, int psn)
{
	struct packet p = trace_next(b->qp->qp_num);

	check_equal(p.opcode, RC | operation, "the opcode");
	check_equal(p.psn, (b->attr.sq_psn + psn) & PSN_MASK, "the PSN");
	check_equal(p.syndrome & AETH_KIND, AETH_ACK, "the kind of AETH");
}

static void queue_write_and_fetch(int psn, unsigned int operation)
{
	struct packet write = craft(WRITE_ONLY, psn, 64, 8), fetch = craft(operation, psn + 1, 0, 0);

	fetch.dma_length = 8;
	fabric_queue(far_port, &write);
	fabric_queue(far_port, &fetch);
}

/* Some Mellanox cards do not take a response for the ACK of an earlier WRITE. */
CASE(responder, ack_goes_before_the_next_response)
{
	const int rounds = 8;

	listen_rc();
	for (int i = 0; i < rounds; i++)
		queue_write_and_fetch(2 * i, i & 1 ? FETCH_ADD : READ_REQUEST);
	fabric_flush();
	for (int i = 0; i < rounds; i++) {
		HERE(expect_next(ACKNOWLEDGE, 2 * i));
		HERE(expect_next(i & 1 ? ATOMIC_ACKNOWLEDGE : READ_ONLY, 2 * i + 1));
	}

	note("repeated");
	for (int i = 0; i < rounds; i++) {
		queue_write_and_fetch(2 * i, i & 1 ? FETCH_ADD : READ_REQUEST);
		fabric_flush();
		HERE(expect_next(ACKNOWLEDGE, 2 * i));
		HERE(expect_next(i & 1 ? ATOMIC_ACKNOWLEDGE : READ_ONLY, 2 * i + 1));
	}
}

/* The first READ fills the card's ring, so that all stay unanswered. */
static void inject_reads_on_a_held_link(int count, int long_read)
{
	struct packet write = craft(WRITE_ONLY, long_read + count - 1, 8, 8);

	fabric("@:1 credits hold");
	inject_rdma(READ_REQUEST, 0, 16, long_read * MTU);
	for (int i = 0; i < count - 1; i++)
		inject_rdma(READ_REQUEST, long_read + i, 0, 0);
	inject_packet(&write);
	wait_until(*end_word(a, 8) == *end_word(b, 8) || end_state(a) == IBV_QPS_ERR);
	fabric("@:1 credits release");
}

/* A Mellanox requester rounds its depth up to a power of two. */
CASE(responder, depth_is_rounded_up)
{
	const int long_read = 300;

	new_pair(IBV_QPT_RC);
	a->size = (long_read + 1) * MTU;
	a->attr.max_dest_rd_atomic = 5;
	script_listen(IBV_QPS_RTS);
	inject_reads_on_a_held_link(8, long_read);
	check_eq(end_state(a), IBV_QPS_RTS);
	HERE(expect_read_data(0, 16, long_read * MTU));
	for (int i = 0; i < 7; i++)
		expect_packet(READ_ONLY, long_read + i);
	expect_ack(long_read + 7);

	script_listen(IBV_QPS_RTS);
	inject_reads_on_a_held_link(9, long_read);
	expect_event(IBV_EVENT_QP_REQ_ERR, a->qp);
}

CASE(responder, only_a_request_establishes_communication)
{
	watch_comm_est = true;
	new_pair(IBV_QPT_RC);
	script_listen(IBV_QPS_RTR);
	inject_ack(0);
	settle();
	expect_no_event();
	inject(WRITE_ONLY, 0, 0, 0);
	expect_event(IBV_EVENT_COMM_EST, a->qp);
}

/* With the link held, the responses pile up in the chip while later requests come in. */
CASE(responder, acks_and_naks_wait_behind_read_data)
{
	struct packet bad;

	listen_rc();
	random_fill(a->buffer, 20 * MTU, 1);
	*end_word(a, 0) = 5;
	fabric("@:1 credits hold");
	inject_rdma(READ_REQUEST, 0, 8, 20 * MTU);
	inject(WRITE_ONLY, 20, 8000, 8);
	wait_until(*end_word(a, 8000) == *end_word(b, 8000));
	fabric("@:1 credits release");
	HERE(expect_read_data(0, 8, 20 * MTU));
	expect_ack(20);

	fabric("@:1 credits hold");
	inject_rdma(READ_REQUEST, 21, 8, 20 * MTU);
	inject_add(41, 1);
	bad = craft(WRITE_ONLY, 42, 0, 8);
	bad.rkey ^= 1;
	inject_packet(&bad);
	wait_until(*end_word(a, 0) == 6);
	fabric("@:1 credits release");
	HERE(expect_read_data(21, 8, 20 * MTU));
	check_eq(expect_packet(ATOMIC_ACKNOWLEDGE, 41).original, 5);
	expect_nak(42, NAK_ACCESS);
}

TEST_HARNESS_MAIN
