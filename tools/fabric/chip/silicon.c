// SPDX-License-Identifier: GPL-2.0
/* The open questions about the silicon, and the reading of a choice among their answers. */
#include <stdlib.h>
#include <strings.h>

#include "silicon.h"

#define SEPARATORS	", \t\r\n"
#define SEED		"seed="

/* The answers to one question follow each other, and exclude each other. */
static const struct {
	const char *name;
	enum answer first;
} answers[ANSWERS] = {
	[HEAD_IMAGE] = { "head-image", HEAD_IMAGE },
	[WILD_HEAD] = { "wild-head", WILD_HEAD },
	[CHATTY_HEAD] = { "chatty-head", CHATTY_HEAD },
	[HELD_CLEANUP] = { "held-cleanup", HELD_CLEANUP },
	[CLEANUP_HALTS] = { "cleanup-halts", CLEANUP_HALTS },
	[BARE_HALT] = { "bare-halt", BARE_HALT },
	[SLOW_HALT] = { "slow-halt", SLOW_HALT },
	[HALT_NEEDS_CREDIT] = { "halt-needs-credit", SLOW_HALT },
	[HALT_NEEDS_ENABLE] = { "halt-needs-enable", HALT_NEEDS_ENABLE },
	[HALT_ZEROES_HEAD] = { "halt-zeroes-head", HALT_ZEROES_HEAD },
	[NO_DESCRIPTOR_INTERRUPT] = { "no-descriptor-interrupt", NO_DESCRIPTOR_INTERRUPT },
	[STRICT_LARGE] = { "strict-large", STRICT_LARGE },
	[PIO_OVERTAKES] = { "pio-overtakes", PIO_OVERTAKES },
	[DEEP_FETCH] = { "deep-fetch", PIO_OVERTAKES },
	[STICKY_FIFO] = { "sticky-fifo", STICKY_FIFO },
	[FLAGGED_DROPS] = { "flagged-drops", FLAGGED_DROPS },
	[LATE_GENERATION] = { "late-generation", LATE_GENERATION },
	[DISARM_FLIPS] = { "disarm-flips", DISARM_FLIPS },
	[LAZY_REPORT] = { "lazy-report", LAZY_REPORT },
	[HIDDEN_AVAILABILITY] = { "hidden-availability", HIDDEN_AVAILABILITY },
	[STALE_RINGS] = { "stale-rings", STALE_RINGS },
	[IETH_IN_PAYLOAD] = { "ieth-in-payload", IETH_IN_PAYLOAD },
	[IETH_UNKNOWN] = { "ieth-unknown", IETH_IN_PAYLOAD },
	[HEADERS_FIRST] = { "headers-first", IETH_IN_PAYLOAD },
	[STORED_ICRC] = { "stored-icrc", STORED_ICRC },
	[SKIPPED_BUFFERS] = { "skipped-buffers", SKIPPED_BUFFERS },
	[SILENT_OVERFLOW] = { "silent-overflow", SILENT_OVERFLOW },
	[SILENT_DAMAGE] = { "silent-damage", SILENT_DAMAGE },
	[TORN_FLAGS] = { "torn-flags", TORN_FLAGS },
	[LOW_QP_MAP] = { "low-qp-map", LOW_QP_MAP },
	[CHECKED_PKEYS] = { "checked-pkeys", CHECKED_PKEYS },
	[HEAD_TWICE] = { "head-twice", HEAD_TWICE },
	[FREE_DISARMS] = { "free-disarms", FREE_DISARMS },
	[STAYS_ARMED] = { "stays-armed", FREE_DISARMS },
	[TIMER_ONLY] = { "timer-only", TIMER_ONLY },
	[SLOW_TIMERS] = { "slow-timers", SLOW_TIMERS },
	[STICKY_VECTORS] = { "sticky-vectors", STICKY_VECTORS },
	[UNGATED_VECTORS] = { "ungated-vectors", STICKY_VECTORS },
	[DOUBLE_INTERRUPTS] = { "double-interrupts", DOUBLE_INTERRUPTS },
	[DEAD_MSIX] = { "dead-msix", DOUBLE_INTERRUPTS },
	[LATCHED_ERRORS] = { "latched-errors", LATCHED_ERRORS },
	[NOISY_BITS] = { "noisy-bits", NOISY_BITS },
	[LEFT_RUNNING] = { "left-running", LEFT_RUNNING },
	[SLOW_RESET] = { "slow-reset", SLOW_RESET },
	[SLOW_SERDES] = { "slow-serdes", SLOW_SERDES },
	[SLOW_COMMANDS] = { "slow-commands", SLOW_COMMANDS },
	[DEEP_SLEEP] = { "deep-sleep", DEEP_SLEEP },
	[NOISY_TRAINING] = { "noisy-training", NOISY_TRAINING },
	[OWN_DROPS_UNCOUNTED] = { "own-drops-uncounted", OWN_DROPS_UNCOUNTED },
	[SHY_MODULE] = { "shy-module", SHY_MODULE },
	[WEDGED_MODULE] = { "wedged-module", SHY_MODULE },
	[STRETCHED_CLOCK] = { "stretched-clock", STRETCHED_CLOCK },
};

static u64 chosen;

_Static_assert(ANSWERS <= 64, "a set of answers is one word");

bool silicon_has(enum answer answer)
{
	return chosen & BIT(answer);
}

/* What a chip leaves in the undefined bits @mask. */
u64 silicon_noise(u64 mask)
{
	static u64 state = 1;

	if (!silicon_has(NOISY_BITS))
		return 0;
	state = state * 6364136223846793005ULL + 1442695040888963407ULL;
	return (state ^ state >> 32) & mask;
}

const char *silicon_name(enum answer answer)
{
	return answers[answer].name;
}

/* The set of all answers to the same question. */
static u64 rivals(enum answer answer)
{
	u64 set = 0;

	for (int other = 0; other < ANSWERS; other++)
		if (answers[other].first == answers[answer].first)
			set |= BIT(other);
	return set;
}

/* Answers the questions that @set leaves open. The usual answer is as likely as any other. */
static u64 draw(u64 set, u64 seed)
{
	unsigned short state[] = { 0x330e, seed, seed >> 16 };

	for (int answer = 0; answer < ANSWERS; answer++) {
		int count = __builtin_popcountll(rivals(answer));
		int pick = erand48(state) * (count + 1);

		if (answers[answer].first == (enum answer)answer && !(set & rivals(answer)) &&
		    pick < count)
			set |= BIT(answer + pick);
	}
	return set;
}

static bool add_answer(u64 *set, const char *word, struct cause *cause)
{
	for (int answer = 0; answer < ANSWERS; answer++) {
		u64 others = *set & rivals(answer) & ~BIT(answer);

		if (strcasecmp(word, answers[answer].name))
			continue;
		if (others)
			return refuse(cause, "%s and %s exclude each other",
				      answers[__builtin_ctzll(others)].name, answers[answer].name);
		*set |= BIT(answer);
		return true;
	}
	return refuse(cause, "'%.40s' is neither usual, random, seed=N nor the name of an answer",
		      word);
}

static bool parse(char *text, struct cause *cause)
{
	bool random = false, seeded = false;
	char *word = strtok(text, SEPARATORS);
	u64 set = 0, seed = 1;

	if (!word)
		return refuse(cause, "expected usual, random or the names of answers");
	for (; word; word = strtok(NULL, SEPARATORS)) {
		if (!strcasecmp(word, "random")) {
			random = true;
		} else if (!strncasecmp(word, SEED, strlen(SEED))) {
			seeded = parse_number(word + strlen(SEED), 0, UINT32_MAX, &seed);
			if (!seeded)
				return refuse(cause, "the seed must be from 0 to %u", UINT32_MAX);
		} else if (strcasecmp(word, "usual") && !add_answer(&set, word, cause)) {
			return false;
		}
	}
	if (seeded && !random)
		return refuse(cause, "a seed needs random");
	chosen = random ? draw(set, seed) : set;
	return true;
}

bool silicon_choose(const char *spec, struct cause *cause)
{
	char *text = strcpy(zalloc(strlen(spec) + 1), spec);
	bool done = parse(text, cause);

	free(text);
	return done;
}
