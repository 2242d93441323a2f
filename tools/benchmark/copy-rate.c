// SPDX-License-Identifier: GPL-2.0
/* Prints how many MiB a second memcpy() moves, in pieces of 64 KiB. */

#include <stdio.h>
#include <string.h>

#include "timing.h"

#define PIECE	65536
#define BATCH	256

int main(void)
{
	static char from[PIECE], to[PIECE];
	double start, bytes = 0;

	memset(from, 1, sizeof(from));
	start = seconds();
	do {
		for (int i = 0; i < BATCH; i++) {
			memcpy(to, from, PIECE);
			/* The compiler must take the copy for used. */
			asm volatile("" : : "r"(to) : "memory");
		}
		bytes += BATCH * PIECE;
	} while (seconds() - start < 0.5);
	printf("%.1f\n", bytes / (1 << 20) / (seconds() - start));
	return 0;
}
