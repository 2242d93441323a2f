// SPDX-License-Identifier: GPL-2.0
/*
 * verb-times COUNT: creates, connects and destroys so many RC QPs, and as many regions of a page.
 * It prints the mean time of each step in microseconds, as JSON.
 */

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "objects.h"

static size_t count;

/* Prints the time since the last call. */
static void report(const char *before, const char *step)
{
	static double last;
	struct timespec time;
	double now;

	clock_gettime(CLOCK_MONOTONIC, &time);
	now = time.tv_sec * 1e6 + time.tv_nsec / 1e3;
	if (step)
		printf("%s\"%s\": %f", before, step, (now - last) / count);
	last = now;
}

int main(int argc, char **argv)
{
	struct ibv_mr **regions;
	struct objects shared;
	struct ibv_qp **qps;
	void *page;

	if (argc != 2 || !(count = parse_count(argv[1])))
		errx(2, "usage: verb-times COUNT");
	open_objects(&shared);
	qps = MUST(calloc(count, sizeof(*qps)));
	regions = MUST(calloc(count, sizeof(*regions)));
	page = MUST(aligned_alloc(getpagesize(), getpagesize()));

	report(NULL, NULL);
	for (size_t i = 0; i < count; i++)
		qps[i] = create_qp(&shared);
	report("{", "create QP");
	for (size_t i = 0; i < count; i++)
		connect_qp(&shared, qps[i]);
	report(", ", "connect QP");
	for (size_t i = 0; i < count; i++)
		MUST(!ibv_destroy_qp(qps[i]));
	report(", ", "destroy QP");
	for (size_t i = 0; i < count; i++)
		regions[i] = MUST(ibv_reg_mr(shared.pd, page, getpagesize(), IBV_ACCESS_LOCAL_WRITE));
	report(", ", "register");
	for (size_t i = 0; i < count; i++)
		MUST(!ibv_dereg_mr(regions[i]));
	report(", ", "deregister");
	puts("}");
	return 0;
}
