# SPDX-License-Identifier: GPL-2.0
#
# Builds the benchmark's programs that run inside guests: make O=DIR

O ?= ../../build/benchmark
CFLAGS ?= -O2 -g
override CFLAGS += -std=gnu11 -Wall -Wextra -Werror -D_GNU_SOURCE

.PHONY: all

all: $(O)/ballast $(O)/copy-rate $(O)/mad-rate $(O)/verb-times

$(O)/%: %.c objects.h timing.h Makefile
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $< -Wl,--as-needed -libverbs -libumad
