/* SPDX-License-Identifier: GPL-2.0 */
/* Which member of the family of chips a lab has. Documentation/silicon.rst explains the names. */
#ifndef FABRIC_CHIP_SILICON_H
#define FABRIC_CHIP_SILICON_H

#include "util.h"

/* The answers to open questions that differ from the usual chip's, a line for each question. */
enum answer {
	HEAD_IMAGE,
	WILD_HEAD,
	CHATTY_HEAD,
	HELD_CLEANUP,
	CLEANUP_HALTS,
	BARE_HALT,
	SLOW_HALT, HALT_NEEDS_CREDIT,
	HALT_NEEDS_ENABLE,
	HALT_ZEROES_HEAD,
	NO_DESCRIPTOR_INTERRUPT,
	STRICT_LARGE,
	PIO_OVERTAKES, DEEP_FETCH,
	STICKY_FIFO,
	FLAGGED_DROPS,
	LATE_GENERATION,
	DISARM_FLIPS,
	LAZY_REPORT,
	HIDDEN_AVAILABILITY,
	STALE_RINGS,
	IETH_IN_PAYLOAD, IETH_UNKNOWN, HEADERS_FIRST,
	STORED_ICRC,
	SKIPPED_BUFFERS,
	SILENT_OVERFLOW,
	SILENT_DAMAGE,
	TORN_FLAGS,
	LOW_QP_MAP,
	CHECKED_PKEYS,
	HEAD_TWICE,
	FREE_DISARMS, STAYS_ARMED,
	TIMER_ONLY,
	SLOW_TIMERS,
	STICKY_VECTORS, UNGATED_VECTORS,
	DOUBLE_INTERRUPTS, DEAD_MSIX,
	LATCHED_ERRORS,
	NOISY_BITS,
	LEFT_RUNNING,
	SLOW_RESET,
	SLOW_SERDES,
	SLOW_COMMANDS,
	DEEP_SLEEP,
	NOISY_TRAINING,
	OWN_DROPS_UNCOUNTED,
	SHY_MODULE, WEDGED_MODULE,
	STRETCHED_CLOCK,
	ANSWERS
};

bool silicon_has(enum answer answer);
u64 silicon_noise(u64 mask);
const char *silicon_name(enum answer answer);

/* Changes nothing if it returns false. */
bool silicon_choose(const char *spec, struct cause *cause);

#endif
