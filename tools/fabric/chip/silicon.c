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
	[HELD_CLEANUP] = { "held-cleanup", HELD_CLEANUP },
	[BARE_HALT] = { "bare-halt", BARE_HALT },
	[STALE_RINGS] = { "stale-rings", STALE_RINGS },
	[STICKY_VECTORS] = { "sticky-vectors", STICKY_VECTORS },
	[IETH_IN_PAYLOAD] = { "ieth-in-payload", IETH_IN_PAYLOAD },
	[IETH_UNKNOWN] = { "ieth-unknown", IETH_IN_PAYLOAD },
};

static u64 chosen;

bool silicon_has(enum answer answer)
{
	return chosen & BIT(answer);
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
