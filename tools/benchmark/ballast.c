// SPDX-License-Identifier: GPL-2.0
/*
 * ballast QPS REGIONS PAGES: makes connected RC QPs that stay idle, and regions of so many pages
 * each. It prints how many bytes of kernel memory they have taken, and keeps them until its input
 * ends.
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "objects.h"

static long kernel_bytes(void)
{
	FILE *file = MUST(fopen("/proc/meminfo", "r"));
	long sum = 0, kib;
	char name[64];

	while (fscanf(file, "%63s %ld%*[^\n]", name, &kib) == 2)
		if (!strcmp(name, "Slab:") || !strcmp(name, "VmallocUsed:") ||
		    !strcmp(name, "Percpu:"))
			sum += kib << 10;
	fclose(file);
	return sum;
}

int main(int argc, char **argv)
{
	size_t qps, regions, bytes;
	struct objects shared;
	void *memory;
	long before;

	if (argc != 4)
		errx(2, "usage: ballast QPS REGIONS PAGES");
	qps = parse_count(argv[1]);
	regions = parse_count(argv[2]);
	bytes = parse_count(argv[3]) * getpagesize();

	open_objects(&shared);
	memory = mmap(NULL, bytes ?: 1, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	MUST(memory != MAP_FAILED);

	before = kernel_bytes();
	while (qps--)
		connect_qp(&shared, create_qp(&shared));
	while (regions--)
		MUST(ibv_reg_mr(shared.pd, memory, bytes,
				IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	printf("%ld\n", kernel_bytes() - before);
	fflush(stdout);

	while (getchar() != EOF)
		;
	return 0;
}
