/* SPDX-License-Identifier: GPL-2.0 */
/* Which member of the family of chips a lab has. Documentation/silicon.rst explains the names. */
#ifndef FABRIC_CHIP_SILICON_H
#define FABRIC_CHIP_SILICON_H

#include "util.h"

/* The answers to open questions that differ from the usual chip's. */
enum answer {
	HEAD_IMAGE,
	HELD_CLEANUP,
	BARE_HALT,
	STALE_RINGS,
	STICKY_VECTORS,
	IETH_IN_PAYLOAD,
	IETH_UNKNOWN,
	ANSWERS
};

bool silicon_has(enum answer answer);
const char *silicon_name(enum answer answer);

/* Changes nothing if it returns false. */
bool silicon_choose(const char *spec, struct cause *cause);

#endif
