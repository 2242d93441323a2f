/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The parts of ipath-diag. Whatever fails says why and ends the program.
 */
#ifndef DIAG_H
#define DIAG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "mad/diag_wire.h"

enum { EXIT_USAGE = 2, EXIT_AGENT_OFF = 3 };

struct target {
	const char *device;	/* NULL and 0 leave the choice to libibumad */
	int port;
	int lid;
	int sl;
	int timeout;		/* seconds, for each page */
};

/* Records of one kind, cut to the size that this program knows. */
struct records {
	size_t size;
	size_t count;
	void *data;
};

/* query.c */
void query_open(const struct target *target);
void query_qps(struct records *qps, const uint32_t *qpns, size_t count);
void query_counters(struct records *counters);

/* print.c */
void print_qps(int lid, const struct records *qps, bool json);
void print_counters(int lid, const struct records *counters, bool json);

#endif
