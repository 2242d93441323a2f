// SPDX-License-Identifier: GPL-2.0
/*
 * The RMPP engine's state machines. Status codes, times and limits are written
 * out as numbers, so that a wrong constant shows.
 */
#include <kunit/test.h>
#include <linux/module.h>
#include <linux/prandom.h>

#include "rmpp_rig.h"

static void short_answers_to_plain_requests_are_plain(struct kunit *test)
{
	struct rig *rig = test->priv;

	for (rig->answer_length = BYTES; rig->answer_length <= BYTES; rig->answer_length -= 72) {
		rig->answer_status = rig->answer_length ? 0 : 0x1c;
		put_plain(rig);
		check_data(rig, take(rig, 0), 0);
		expect_request(rig, BYTES);
		expect_idle(rig);
	}
}

static const u32 lengths[] = { 0, 1, 215, 216, 217, 431, 432, 433, 7000, 65448, 65535, 65536 };

static void double_sided_lengths_and_padding_are_exact(struct kunit *test)
{
	struct rig *rig = test->priv;
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(lengths); i++, rig->tid++) {
		u32 length = lengths[ARRAY_SIZE(lengths) - 1 - i], count = segments_of(length);

		rig->answer_length = lengths[i];
		put_request(rig, length);
		expect_request(rig, length);
		skip_to_last(rig);
		expect_ack_of(rig, count, count + 32);

		count = segments_of(lengths[i]);
		put_ack(rig, 0, U32_MAX);
		expect_segments(rig, 1, count);
		put_ack(rig, count, U32_MAX);
		KUNIT_EXPECT_EQ(test, rig->engine.memory, 0);
	}
}

static void a_request_need_not_tell_its_length_first(struct kunit *test)
{
	struct rig *rig = test->priv;

	put(rig, DATA, ACTIVE | FIRST, 1, 0);
	expect_ack_of(rig, 1, 33);
	put_segment(rig, 3, 500);
	put_segment(rig, 2, 500);
	expect_ack_of(rig, 3, 35);
	expect_request(rig, 500);
}

static void a_refused_request_has_its_status_in_the_segment(struct kunit *test)
{
	struct rig *rig = test->priv;

	rig->answer_status = 0x1c;
	put_request(rig, 8);
	expect_ack_of(rig, 1, 33);
	put_ack(rig, 0, 0);
	expect_segments(rig, 1, 1);
}

static void the_sender_keeps_to_the_window(struct kunit *test)
{
	struct rig *rig = sending(test);

	put_ack(rig, 1, 4);
	expect_segments(rig, 2, 4);
	put_ack(rig, 2, 4);
	expect_silence(rig);
	put_ack(rig, 2, 6);
	expect_segments(rig, 5, 6);
	put_ack(rig, 6, 6);
	expect_silence(rig);
	put_ack(rig, 6, 100);
	expect_segments(rig, 7, 10);
}

static void old_acks_and_repeated_requests_change_nothing(struct kunit *test)
{
	struct rig *rig = sending(test);

	put_ack(rig, 1, 5);
	put_ack(rig, 3, 6);
	expect_segments(rig, 2, 6);
	put_ack(rig, 3, 6);
	put_ack(rig, 1, 5);
	put_ack(rig, 2, 9);
	put_ack(rig, 4, 5);
	put_plain(rig);
	put_segment(rig, 1, 8);
	expect_silence(rig);
	expect_request(rig, BYTES);
	pass(rig, 2000);
	expect_segments(rig, 4, 6);
}

static void the_receiver_slides_its_window(struct kunit *test)
{
	struct rig *rig = test->priv;
	u32 i;

	for (i = 1; i < 100; i++) {
		put_segment(rig, i, 100 * BYTES);
		if (i % 16 == 1)
			expect_ack_of(rig, i, i + 32);
		expect_silence(rig);
	}
}

static void segments_beyond_the_window_are_dropped(struct kunit *test)
{
	struct rig *rig = test->priv;
	u32 i;

	put_segment(rig, 1, 34 * BYTES);
	put_segment(rig, 34, 34 * BYTES);
	put(rig, DATA, ACTIVE, U32_MAX, 0);
	for (i = 2; i <= 33; i++)
		put_segment(rig, i, 34 * BYTES);
	KUNIT_EXPECT_EQ(test, rig->requests, 0);
	put_segment(rig, 34, 34 * BYTES);
	expect_request(rig, 34 * BYTES);
}

static void segments_may_come_twice_and_in_any_order(struct kunit *test)
{
	struct rig *rig = receiving(test);
	u32 i;

	for (i = 10; i > 2; i--) {
		put_segment(rig, i, 10 * BYTES);
		deliver(rig, build(rig, DATA, ACTIVE, i, 0));
	}
	expect_silence(rig);
	put_segment(rig, 1, 10 * BYTES);
	expect_ack_of(rig, 1, 33);
	put_segment(rig, 2, 10 * BYTES);
	expect_ack_of(rig, 10, 42);
	put_segment(rig, 5, 10 * BYTES);
	expect_ack_of(rig, 10, 42);
	expect_request(rig, 10 * BYTES);
}

static void transfers_differ_by_tid_lid_and_qp(struct kunit *test)
{
	struct rig *rig = receiving(test);

	rig->tid++;
	receiving(test);
	rig->peer.lid++;
	receiving(test);
	rig->peer.qpn++;
	receiving(test);
	KUNIT_EXPECT_EQ(test, rig->engine.count, 4);
}

static void transfers_differ_by_method_and_class_version(struct kunit *test)
{
	struct rig *rig = receiving(test);
	struct ib_vendor_mad mad = build(rig, DATA, ACTIVE | FIRST, 1, 1000);

	mad.mad_hdr.class_version++;
	deliver(rig, mad);
	mad.mad_hdr.method = IB_MGMT_METHOD_SET;
	deliver(rig, mad);
	KUNIT_EXPECT_EQ(test, rig->engine.count, 3);
}

/* Sends all of an answer, whose last ACK is lost. */
static void answer_to_a_silent_peer(struct rig *rig, u32 length)
{
	rig->tid++;
	rig->answer_length = length;
	put_plain(rig);
	put_ack(rig, 1, segments_of(length));
	skip_to_last(rig);
	check_segment(rig, take(rig, DATA), segments_of(length));
}

static void answers_without_their_last_ack_give_way(struct kunit *test)
{
	struct rig *rig = test->priv;
	u32 i;

	/* First the memory runs out, and then the transfers. */
	for (i = 0; i < 16; i++)
		answer_to_a_silent_peer(rig, SZ_64K);
	pass(rig, 2000);
	for (i = 0; i < 17; i++)
		answer_to_a_silent_peer(rig, 1000);
	answer_to_a_silent_peer(rig, 1000);
}

static void strays_get_no_answer(struct kunit *test)
{
	struct rig *rig = test->priv;

	put_segment(rig, 2, 1000);
	put_ack(rig, 5, 9);
	put_status(rig, STOP, 1);
	put_status(rig, ABORT, 127);
	expect_idle(rig);
}

static void stop_and_abort_end_a_transfer(struct kunit *test)
{
	struct rig *rig = sending(test);
	u8 status;

	put_status(rig, STOP, 1);
	expect_idle(rig);
	for (status = 118; status <= 127; status++) {
		put_status(sending(test), ABORT, status);
		expect_idle(rig);
		put_status(receiving(test), ABORT, status);
		expect_idle(rig);
	}
}

static void status_1_for_too_many_bytes(struct kunit *test)
{
	struct rig *rig = test->priv;
	u32 i;

	put_segment(rig, 1, 65537);
	expect_refusal(rig, STOP, 1);
	put(rig, DATA, ACTIVE | FIRST, 1, U32_MAX);
	expect_refusal(rig, STOP, 1);

	put(rig, DATA, ACTIVE | FIRST, 1, 0);
	for (i = 2; i <= 303; i++)
		put(rig, DATA, ACTIVE, i, 0);
	skip(rig);
	put_segment(rig, 304, 65537);
	expect_refusal(rig, STOP, 1);
	expect_idle(rig);
}

static void status_1_for_too_many_transfers(struct kunit *test)
{
	struct rig *rig = finished(test);
	u32 i;

	/* The one that lingers does not count. */
	for (i = 0; i < 32; i++) {
		rig->tid++;
		receiving(test);
	}
	rig->tid++;
	put_segment(rig, 1, 8);
	expect_refusal(rig, STOP, 1);

	rig->answer_length = 1000;
	put_plain(rig);
	KUNIT_EXPECT_EQ(test, be16_to_cpu(take(rig, 0)->mad_hdr.status), 1);
	rig->answer_length = 8;
	put_plain(rig);
	check_data(rig, take(rig, 0), 0);
}

static void status_1_for_too_much_memory(struct kunit *test)
{
	struct rig *rig = test->priv;
	u32 i;

	for (i = 0; i < 16; i++, rig->tid++) {
		put_segment(rig, 1, i ? 65536 : 65528);
		expect_ack_of(rig, 1, 33);
	}
	put_segment(rig, 1, 9);
	expect_refusal(rig, STOP, 1);
	KUNIT_EXPECT_EQ(test, rig->requests, 0);

	rig->answer_length = 9;
	put_segment(rig, 1, 8);
	expect_refusal(rig, STOP, 1);
	expect_request(rig, 8);
	finished(test);
}

static void status_118_after_40_s_of_receiving(struct kunit *test)
{
	struct rig *rig = receiving(test);

	KUNIT_EXPECT_EQ(test, pass(rig, 39999), 1);
	put_segment(rig, 2, 10 * BYTES);
	expect_silence(rig);
	pass(rig, 1);
	expect_abort(rig, 118);
}

static void status_118_after_40_s_of_sending(struct kunit *test)
{
	struct rig *rig = sending(test);
	u32 i;

	for (i = 1; i <= 3; i++) {
		pass(rig, 13333);
		put_ack(rig, i, i + 1);
	}
	skip(rig);
	KUNIT_EXPECT_EQ(test, pass(rig, 0), 1);
	pass(rig, 1);
	expect_abort(rig, 118);
}

static void status_119_for_lengths_that_disagree(struct kunit *test)
{
	static const struct { u8 flags; u32 segment, payload; } later[] = {
		{ LAST, 9, 220 }, { LAST, 11, 220 }, { LAST, 10, 219 }, { LAST, 10, 221 },
		{ LAST, 10, 0 }, { 0, 10, 0 }, { 0, 11, 0 },
	}, first[] = {
		{ LAST, 1, 0 }, { LAST, 1, 3 }, { LAST, 1, 221 }, { LAST, 1, 440 },
		{ 0, 1, 220 }, { 0, 1, 223 },
	};
	struct rig *rig = test->priv;
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(later); i++) {
		put(receiving(test), DATA, ACTIVE | later[i].flags, later[i].segment,
		    later[i].payload);
		expect_abort(rig, 119);
	}
	for (i = 0; i < ARRAY_SIZE(first); i++) {
		put(rig, DATA, ACTIVE | FIRST | first[i].flags, 1, first[i].payload);
		expect_abort(rig, 119);
	}

	put(rig, DATA, ACTIVE | FIRST, 1, 0);
	put(rig, DATA, ACTIVE, 4, 0);
	skip(rig);
	put(rig, DATA, ACTIVE | LAST, 3, 100);
	expect_abort(rig, 119);
}

static void status_120_for_a_wrong_first_flag(struct kunit *test)
{
	struct rig *rig = test->priv;

	put(rig, DATA, ACTIVE, 1, 1000);
	expect_abort(rig, 120);
	put(receiving(test), DATA, ACTIVE | FIRST, 2, 0);
	expect_abort(rig, 120);
	put(receiving(test), DATA, ACTIVE, 0, 0);
	expect_abort(rig, 120);
}

static void status_121_for_an_unknown_type(struct kunit *test)
{
	put(test->priv, 0, ACTIVE, 1, 1);
	expect_abort(test->priv, 121);
	put(sending(test), 5, ACTIVE, 1, 1);
	expect_abort(test->priv, 121);
}

static void status_122_for_a_window_behind_its_ack(struct kunit *test)
{
	put_ack(sending(test), 1, 0);
	expect_abort(test->priv, 122);
}

static void status_123_for_an_ack_of_what_was_not_sent(struct kunit *test)
{
	struct rig *rig = sending(test);

	put_ack(rig, 2, 5);
	expect_abort(rig, 123);
	put_request(rig, 8);
	skip(rig);
	put_ack(rig, 1, 1);
	expect_abort(rig, 123);
}

static void status_124_for_a_status_that_does_not_fit(struct kunit *test)
{
	static const u8 wrong[][2] = {
		{ DATA, 1 }, { ACK, 118 }, { STOP, 0 }, { STOP, 118 }, { ABORT, 1 }, { ABORT, 117 },
		{ ABORT, 128 },
	};
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(wrong); i++) {
		put_status(sending(test), wrong[i][0], wrong[i][1]);
		expect_abort(test->priv, 124);
	}
}

static void status_125_for_another_version(struct kunit *test)
{
	struct rig *rig = sending(test);
	struct ib_vendor_mad mad = build(rig, ACK, ACTIVE, 1, 5);

	mad.rmpp_hdr.rmpp_version = 2;
	deliver(rig, mad);
	expect_abort(rig, 125);
}

static void status_126_after_7_retries_2_s_apart(struct kunit *test)
{
	struct rig *rig = sending(test);
	u32 i;

	for (i = 0; i < 7; i++) {
		KUNIT_EXPECT_EQ(test, pass(rig, 1999), 1);
		expect_silence(rig);
		pass(rig, 1);
		expect_segments(rig, 1, 1);
	}
	pass(rig, 2000);
	expect_abort(rig, 126);
}

static void status_126_if_the_peer_never_turns(struct kunit *test)
{
	struct rig *rig = test->priv;
	u32 i;

	put_request(rig, 8);
	for (i = 0; i <= 7; i++) {
		expect_ack_of(rig, 1, 33);
		pass(rig, 2000);
	}
	expect_abort(rig, 126);
}

static void status_127_when_the_engine_stops(struct kunit *test)
{
	struct rig *rig = finished(test);

	rig->peer.lid++;
	sending(test);
	rig->peer.lid++;
	receiving(test);
	ipath_rmpp_destroy(&rig->engine);
	KUNIT_EXPECT_EQ(test, take(rig, ABORT)->rmpp_hdr.rmpp_status, 127);
	expect_abort(rig, 127);
}

static void progress_renews_the_retries(struct kunit *test)
{
	struct rig *rig = sending(test);
	u32 i;

	for (i = 0; i < 7; i++)
		pass(rig, 2000);
	put_ack(rig, 1, 3);
	skip(rig);
	for (i = 0; i < 7; i++) {
		pass(rig, 2000);
		expect_segments(rig, 2, 3);
		put_ack(rig, 1, 3);
	}
	pass(rig, 2000);
	expect_abort(rig, 126);
}

static void a_probe_after_200_ms_finds_the_gap(struct kunit *test)
{
	struct rig *rig = sending(test);

	put_ack(rig, 1, 8);
	expect_segments(rig, 2, 8);
	KUNIT_EXPECT_EQ(test, pass(rig, 199), 1);
	expect_silence(rig);
	pass(rig, 1);
	expect_segments(rig, 1, 1);
	put_ack(rig, 4, 8);
	expect_segments(rig, 5, 8);
	put_ack(rig, 4, 8);
	expect_silence(rig);
}

static void a_shut_window_is_asked_to_open(struct kunit *test)
{
	struct rig *rig = sending(test);

	put_ack(rig, 1, 1);
	pass(rig, 200);
	expect_segments(rig, 1, 1);
	put_ack(rig, 1, 2);
	expect_segments(rig, 2, 2);
}

static void a_finished_transfer_is_acknowledged_for_10_s(struct kunit *test)
{
	struct rig *rig = finished(test);

	KUNIT_EXPECT_EQ(test, pass(rig, 9999), 1);
	put_ack(rig, 1, 1);
	put_request(rig, 8);
	expect_ack_of(rig, 1, 33);
	KUNIT_EXPECT_EQ(test, rig->requests, 0);
	pass(rig, 1);
	expect_idle(rig);
	finished(test);
}

/* The peer acknowledges as ib_core does: a full window, the end, or an old segment. */
static void a_lossy_wire_needs_no_ack_of_a_gap(struct kunit *test)
{
	DECLARE_BITMAP(present, 305) = {};
	struct rig *rig = test->priv;
	u32 got = 0, acked = 0, window = 1;
	u64 start = rig->now;
	struct rnd_state random;

	prandom_seed_state(&random, 5);
	rig->answer_length = 65536;
	put_plain(rig);
	while (rig->engine.memory) {
		const struct ib_vendor_mad *mad;
		u32 segment;

		if (rig->taken == rig->sent) {
			pass(rig, pass(rig, 0));
			continue;
		}
		mad = take(rig, DATA);
		segment = be32_to_cpu(mad->rmpp_hdr.seg_num);
		KUNIT_ASSERT_LE(test, segment, min(window, 304U));
		check_segment(rig, mad, segment);
		if (prandom_u32_state(&random) % 10 == 0)
			continue;

		__set_bit(segment - 1, present);
		got = find_first_zero_bit(present, 305);
		if (got == window)
			window += 64;
		else if (got != 304 && segment > acked)
			continue;
		acked = got;
		if (prandom_u32_state(&random) % 10)
			put_ack(rig, acked, window);
	}
	KUNIT_EXPECT_EQ(test, got, 304);
	KUNIT_EXPECT_LT(test, rig->now - start, 10000);
}

static void random_mads_keep_to_the_limits(struct kunit *test)
{
	static const u32 words[] = { 0, 1, 2, 3, 4, 5, 33, 220, 224, 440, 660, 66752, U32_MAX };
	struct rig *rig = test->priv;
	struct rnd_state random;
	u32 i, most = 0;

	prandom_seed_state(&random, 1);
	for (i = 0; i < 20000; i++) {
		u32 bits = prandom_u32_state(&random), segment = bits >> 16 & 3;
		u8 flags = ACTIVE | (segment == 1 ? FIRST : 0) | (bits & LAST);

		rig->tid = bits >> 26;
		rig->answer_length = bits >> 8 & 0x3ff;
		deliver(rig, build(rig, bits & 2 ? DATA : ACK, bits & 0xf0 ? flags : bits >> 20 & 7,
				   segment, words[prandom_u32_state(&random) % ARRAY_SIZE(words)]));
		pass(rig, bits & 1 ? 20 : 0);
		KUNIT_ASSERT_LE(test, rig->engine.count, 32);
		KUNIT_ASSERT_LE(test, rig->engine.memory, SZ_1M);
		most = max(most, rig->engine.count);
		cond_resched();
	}
	KUNIT_EXPECT_GT(test, most, 8);
	pass(rig, 40000);
	skip(rig);
	expect_idle(rig);
}

static int rig_init(struct kunit *test)
{
	struct rig *rig = kvzalloc(sizeof(*rig), GFP_KERNEL);

	if (!rig)
		return -ENOMEM;
	test->priv = rig;
	rig->test = test;
	rig->tid = 0x0123456789abcdefULL;
	rig->now = 5000000000ULL;
	return ipath_rmpp_init(&rig->engine, &ops);
}

static void rig_exit(struct kunit *test)
{
	struct rig *rig = test->priv;

	if (!rig)
		return;
	ipath_rmpp_destroy(&rig->engine);
	KUNIT_EXPECT_EQ(test, rig->engine.memory, 0);
	kvfree(rig);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(short_answers_to_plain_requests_are_plain),
	KUNIT_CASE(double_sided_lengths_and_padding_are_exact),
	KUNIT_CASE(a_request_need_not_tell_its_length_first),
	KUNIT_CASE(a_refused_request_has_its_status_in_the_segment),
	KUNIT_CASE(the_sender_keeps_to_the_window),
	KUNIT_CASE(old_acks_and_repeated_requests_change_nothing),
	KUNIT_CASE(the_receiver_slides_its_window),
	KUNIT_CASE(segments_beyond_the_window_are_dropped),
	KUNIT_CASE(segments_may_come_twice_and_in_any_order),
	KUNIT_CASE(transfers_differ_by_tid_lid_and_qp),
	KUNIT_CASE(transfers_differ_by_method_and_class_version),
	KUNIT_CASE(answers_without_their_last_ack_give_way),
	KUNIT_CASE(strays_get_no_answer),
	KUNIT_CASE(stop_and_abort_end_a_transfer),
	KUNIT_CASE(status_1_for_too_many_bytes),
	KUNIT_CASE(status_1_for_too_many_transfers),
	KUNIT_CASE(status_1_for_too_much_memory),
	KUNIT_CASE(status_118_after_40_s_of_receiving),
	KUNIT_CASE(status_118_after_40_s_of_sending),
	KUNIT_CASE(status_119_for_lengths_that_disagree),
	KUNIT_CASE(status_120_for_a_wrong_first_flag),
	KUNIT_CASE(status_121_for_an_unknown_type),
	KUNIT_CASE(status_122_for_a_window_behind_its_ack),
	KUNIT_CASE(status_123_for_an_ack_of_what_was_not_sent),
	KUNIT_CASE(status_124_for_a_status_that_does_not_fit),
	KUNIT_CASE(status_125_for_another_version),
	KUNIT_CASE(status_126_after_7_retries_2_s_apart),
	KUNIT_CASE(status_126_if_the_peer_never_turns),
	KUNIT_CASE(status_127_when_the_engine_stops),
	KUNIT_CASE(progress_renews_the_retries),
	KUNIT_CASE(a_probe_after_200_ms_finds_the_gap),
	KUNIT_CASE(a_shut_window_is_asked_to_open),
	KUNIT_CASE(a_finished_transfer_is_acknowledged_for_10_s),
	KUNIT_CASE(a_lossy_wire_needs_no_ack_of_a_gap),
	KUNIT_CASE(random_mads_keep_to_the_limits),
	{}
};

static struct kunit_suite suite = {
	.name = "ipath_rmpp",
	.init = rig_init,
	.exit = rig_exit,
	.test_cases = cases,
};

kunit_test_suite(suite);

MODULE_DESCRIPTION("KUnit tests of ib_ipath's RMPP engine");
MODULE_LICENSE("GPL");
