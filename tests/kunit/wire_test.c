// SPDX-License-Identifier: GPL-2.0
/*
 * The arithmetic of port/wire.h and verbs/ring.h, against the specification's
 * tables and against slower ways to the same answers.
 */
#include <kunit/test.h>

#include "../../verbs/ring.h"
#include "../../port/wire.h"

static void distance_wraps(struct kunit *test)
{
	KUNIT_EXPECT_EQ(test, ipath_psn_distance(7, 7), 0);
	KUNIT_EXPECT_EQ(test, ipath_psn_distance(2, 0xfffffe), 4);
	KUNIT_EXPECT_EQ(test, ipath_psn_distance(6, 7), 0xffffff);
	/* The requester's counters have more bits. */
	KUNIT_EXPECT_EQ(test, ipath_psn_distance(1, 0xffffffff), 2);
}

static void half_of_the_space_is_behind(struct kunit *test)
{
	static const u32 bases[] = { 0, 1, 0x7fffff, 0x800000, 0xffffff };
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(bases); i++) {
		u32 base = bases[i];

		KUNIT_EXPECT_EQ(test, ipath_psn_compare(base, base), 0);
		KUNIT_EXPECT_EQ(test, ipath_psn_compare((base + 1) & 0xffffff, base), 1);
		KUNIT_EXPECT_EQ(test, ipath_psn_compare((base - 1) & 0xffffff, base), -1);
		KUNIT_EXPECT_GT(test, ipath_psn_compare((base + 0x7fffff) & 0xffffff, base), 0);
		KUNIT_EXPECT_LT(test, ipath_psn_compare((base - 0x800000) & 0xffffff, base), 0);
	}
}

static void packets_of_a_message(struct kunit *test)
{
	unsigned int shift;

	for (shift = 8; shift <= 12; shift++) {
		u32 mtu = BIT(shift);

		KUNIT_EXPECT_EQ(test, ipath_packet_count(0, shift), 1);
		KUNIT_EXPECT_EQ(test, ipath_packet_count(mtu, shift), 1);
		KUNIT_EXPECT_EQ(test, ipath_packet_count(mtu + 1, shift), 2);
		KUNIT_EXPECT_EQ(test, ipath_packet_count(2 * mtu + 3, shift), 3);
	}
	KUNIT_EXPECT_EQ(test, ipath_packet_count(IPATH_MAX_MESSAGE, 8), 0x800000U);
}

static const u32 credit_table[] = {
	0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536,
	2048, 3072, 4096, 6144, 8192, 12288, 16384, 24576, 32768,
};

static void credit_codes_decode(struct kunit *test)
{
	unsigned int code;

	for (code = 0; code < ARRAY_SIZE(credit_table); code++)
		KUNIT_EXPECT_EQ(test, ipath_scale(code), credit_table[code]);
}

static void credits_round_down(struct kunit *test)
{
	unsigned int code = 0;
	u32 credits;

	for (credits = 0; credits < 70000; credits++) {
		if (code + 1 < ARRAY_SIZE(credit_table) && credit_table[code + 1] == credits)
			code++;
		KUNIT_ASSERT_EQ_MSG(test, ipath_credit_code(credits), code, "for %u", credits);
	}
	KUNIT_EXPECT_EQ(test, ipath_credit_code(U32_MAX), 30);
}

static void rnr_timer_table(struct kunit *test)
{
	static const u32 usecs[32] = {
		655360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1280, 1920, 2560,
		3840, 5120, 7680, 10240, 15360, 20480, 30720, 40960, 61440, 81920, 122880, 163840,
		245760, 327680, 491520,
	};
	unsigned int code;

	for (code = 0; code < ARRAY_SIZE(usecs); code++)
		KUNIT_EXPECT_EQ(test, ipath_rnr_usecs(code), usecs[code]);
}

/* A wait of n ticks lasts from n - 1 to n of them. None is shorter than two. */
static void ack_timeout_is_in_range(struct kunit *test)
{
	static const u32 ticks[] = { NSEC_PER_SEC / 100, NSEC_PER_SEC / 250, NSEC_PER_SEC / 1000 };
	unsigned int i, code;

	for (i = 0; i < ARRAY_SIZE(ticks); i++) {
		for (code = 1; code < 32; code++) {
			u64 tick = ticks[i], nominal = 4096ULL << code;
			u64 first = ipath_ack_timeout_ticks(code, false, tick) * tick;
			u64 later = ipath_ack_timeout_ticks(code, true, tick) * tick;

			KUNIT_EXPECT_GE(test, first - tick, nominal);
			KUNIT_EXPECT_LE(test, first, nominal + 2 * tick);
			KUNIT_EXPECT_GE(test, later, first);
			KUNIT_EXPECT_GT(test, later + tick, 4 * nominal);
			KUNIT_EXPECT_LE(test, later, max(4 * nominal, 2 * tick));
		}
	}
}

/* An entry has the shift in its top two bits. */
static void congestion_delay_follows_the_packet(struct kunit *test)
{
	KUNIT_EXPECT_EQ(test, ipath_cct_period(0, 1000), 0);
	KUNIT_EXPECT_EQ(test, ipath_cct_period(1, 1000), 2000);
	KUNIT_EXPECT_EQ(test, ipath_cct_period(3, 1000), 4000);
	KUNIT_EXPECT_EQ(test, ipath_cct_period(0x8001, 1000), 1250);
	KUNIT_EXPECT_EQ(test, ipath_cct_period(0x3fff, 1000), 16384000);
}

static void edges_of_a_region(struct kunit *test)
{
	KUNIT_EXPECT_TRUE(test, ipath_in_bounds(100, 50, 100, 50));
	KUNIT_EXPECT_TRUE(test, ipath_in_bounds(100, 50, 149, 1));
	KUNIT_EXPECT_FALSE(test, ipath_in_bounds(100, 50, 99, 1));
	KUNIT_EXPECT_FALSE(test, ipath_in_bounds(100, 50, 150, 1));
	KUNIT_EXPECT_FALSE(test, ipath_in_bounds(100, 50, 100, 51));
	KUNIT_EXPECT_FALSE(test, ipath_in_bounds(100, 0, 100, 1));
}

static void bounds_agree_with_wide_sums(struct kunit *test)
{
	static const u64 values[] = {
		0, 1, 2, 4096, U32_MAX, BIT_ULL(63), U64_MAX - 4096, U64_MAX - 1, U64_MAX,
	};
	const unsigned int n = ARRAY_SIZE(values);
	unsigned int i;

	for (i = 0; i < n * n * n * n; i++) {
		u64 start = values[i % n], size = values[i / n % n];
		u64 address = values[i / n / n % n], length = values[i / n / n / n];
		u64 end, limit;
		bool end_carries = check_add_overflow(address, length, &end);
		bool limit_carries = check_add_overflow(start, size, &limit);
		bool fits = end_carries == limit_carries ? end <= limit : limit_carries;

		KUNIT_ASSERT_EQ_MSG(test, ipath_in_bounds(start, size, address, length),
				    fits && address >= start, "%llx+%llx in %llx+%llx", address,
				    length, start, size);
	}
}

static void one_member_must_be_full(struct kunit *test)
{
	KUNIT_EXPECT_TRUE(test, ipath_pkeys_match(0xffff, 0xffff));
	KUNIT_EXPECT_TRUE(test, ipath_pkeys_match(0x0012, 0x8012));
	KUNIT_EXPECT_TRUE(test, ipath_pkeys_match(0x8012, 0x0012));
	KUNIT_EXPECT_FALSE(test, ipath_pkeys_match(0x0012, 0x0012));
	KUNIT_EXPECT_FALSE(test, ipath_pkeys_match(0x8012, 0x8013));
	KUNIT_EXPECT_FALSE(test, ipath_pkeys_match(0x8000, 0x8000));
}

static void ring_init(struct kunit *test, struct ipath_ring *ring, u32 entries)
{
	*ring = (struct ipath_ring){ .slots = entries + 1, .stride = sizeof(u32) };
	ring->memory = kunit_kzalloc(test, sizeof(*ring->memory) + ring->slots * ring->stride,
				     GFP_KERNEL);
	KUNIT_ASSERT_NOT_NULL(test, ring->memory);
}

static void ring_holds_exactly_its_size(struct kunit *test)
{
	u32 round, i, next = 0, expected = 0, *slot;
	struct ipath_ring ring;

	ring_init(test, &ring, 5);
	for (round = 0; round < 13; round++) {
		for (i = 0; (slot = ipath_ring_reserve(&ring)); i++) {
			*slot = next++;
			ipath_ring_produce(&ring);
		}
		KUNIT_ASSERT_EQ(test, i, 5);
		KUNIT_ASSERT_EQ(test, ipath_ring_ready(&ring), 5);
		for (; (slot = ipath_ring_peek(&ring)); ipath_ring_consume(&ring))
			KUNIT_ASSERT_EQ(test, *slot, expected++);
		KUNIT_ASSERT_EQ(test, expected, next);
	}
}

static void ring_ignores_wild_indices(struct kunit *test)
{
	struct ipath_ring ring;

	ring_init(test, &ring, 5);
	ring.memory->head = 6;
	ring.memory->tail = U32_MAX;
	KUNIT_EXPECT_NULL(test, ipath_ring_peek(&ring));
	KUNIT_EXPECT_PTR_EQ(test, ipath_ring_reserve(&ring), (void *)ring.memory->slots);
}

static struct kunit_case psn_cases[] = {
	KUNIT_CASE(distance_wraps),
	KUNIT_CASE(half_of_the_space_is_behind),
	KUNIT_CASE(packets_of_a_message),
	{}
};

static struct kunit_case credit_cases[] = {
	KUNIT_CASE(credit_codes_decode),
	KUNIT_CASE(credits_round_down),
	{}
};

static struct kunit_case timer_cases[] = {
	KUNIT_CASE(rnr_timer_table),
	KUNIT_CASE(ack_timeout_is_in_range),
	KUNIT_CASE(congestion_delay_follows_the_packet),
	{}
};

static struct kunit_case key_cases[] = {
	KUNIT_CASE(edges_of_a_region),
	KUNIT_CASE(bounds_agree_with_wide_sums),
	KUNIT_CASE(one_member_must_be_full),
	{}
};

static struct kunit_case ring_cases[] = {
	KUNIT_CASE(ring_holds_exactly_its_size),
	KUNIT_CASE(ring_ignores_wild_indices),
	{}
};

static struct kunit_suite psn_suite = { .name = "ipath_psn", .test_cases = psn_cases };
static struct kunit_suite credit_suite = { .name = "ipath_credits", .test_cases = credit_cases };
static struct kunit_suite timer_suite = { .name = "ipath_timers", .test_cases = timer_cases };
static struct kunit_suite key_suite = { .name = "ipath_keys", .test_cases = key_cases };
static struct kunit_suite ring_suite = { .name = "ipath_ring", .test_cases = ring_cases };

kunit_test_suites(&psn_suite, &credit_suite, &timer_suite, &key_suite, &ring_suite);

MODULE_DESCRIPTION("KUnit tests for ib_ipath");
MODULE_LICENSE("GPL");
