// SPDX-License-Identifier: GPL-2.0
/*
 * verb-times qps COUNT: creates, connects and destroys so many RC QPs.
 * verb-times regions COUNT PAGES: registers and deregisters so many regions of that size.
 * It prints the rate of each step, as JSON.
 */

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "objects.h"
#include "timing.h"

static struct objects shared;
static void **made;
static void *memory;
static size_t bytes;

static void create(size_t i)
{
	made[i] = create_qp(&shared);
}

static void connect_to_itself(size_t i)
{
	connect_qp(&shared, made[i]);
}

static void destroy(size_t i)
{
	MUST(!ibv_destroy_qp(made[i]));
}

static void register_region(size_t i)
{
	made[i] = MUST(ibv_reg_mr(shared.pd, memory, bytes, IBV_ACCESS_LOCAL_WRITE));
}

static void deregister_region(size_t i)
{
	MUST(!ibv_dereg_mr(made[i]));
}

int main(int argc, char **argv)
{
	size_t count = argc > 2 ? parse_count(argv[2]) : 0;

	if (!count || argc > 4 || strcmp(argv[1], argc == 3 ? "qps" : "regions"))
		errx(2, "usage: verb-times qps COUNT | regions COUNT PAGES");
	open_objects(&shared);
	made = MUST(calloc(count, sizeof(*made)));

	if (argc == 3) {
		report("created", count, create);
		report("connected", count, connect_to_itself);
		report("destroyed", count, destroy);
	} else {
		bytes = parse_count(argv[3]) * getpagesize();
		memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			      -1, 0);
		MUST(memory != MAP_FAILED);
		/* Whether a guest has a huge page to spare is chance. */
		madvise(memory, bytes, MADV_NOHUGEPAGE);
		memset(memory, 1, bytes);
		report("registered", count, register_region);
		report("deregistered", count, deregister_region);
	}
	end_reports();
	return 0;
}
