/* SPDX-License-Identifier: GPL-2.0 */
/* Times the calls of one step after another, and prints their rates as one JSON object. */
#ifndef BENCHMARK_TIMING_H
#define BENCHMARK_TIMING_H

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "objects.h"

static inline double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static inline int compare_times(const void *first, const void *second)
{
	double a = *(const double *)first, b = *(const double *)second;

	return (a > b) - (a < b);
}

/*
 * The rate is that of the median call. A mean would be mostly the emulator's translating the code
 * for the first call, and the host's other work.
 */
static inline void report(const char *name, size_t count, void (*step)(size_t index))
{
	double *times = MUST(calloc(count, sizeof(*times)));
	static const char *before = "{";

	for (size_t i = 0; i < count; i++) {
		double start = seconds();

		step(i);
		times[i] = seconds() - start;
	}
	qsort(times, count, sizeof(*times), compare_times);
	printf("%s\"%s/s\": %f", before, name, 1 / times[count / 2]);
	before = ", ";
	free(times);
}

static inline void end_reports(void)
{
	puts("}");
}

#endif
