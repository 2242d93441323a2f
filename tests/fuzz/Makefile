# SPDX-License-Identifier: GPL-2.0
# Builds the fuzzer of the model's registers: make [O=DIR] gives DIR/fuzz-registers.

O ?= ../../build/fuzz
MODEL := ../../tools/fabric

# Where a program lies and how deep its stack is must not steer a seeded run. Clang 14's ASan also
# crashes at start in some position-independent programs.
SANITIZE := -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
	-fno-sanitize-coverage=stack-depth,trace-cmp,indirect-calls -fno-pie
FLAGS := -std=gnu11 -D_GNU_SOURCE -O1 -g1 -Wall -Wextra -Werror -I$(MODEL) $(SANITIZE)

vpath %.c $(MODEL)
parts := registers host capture crc fault link memory packet pci util \
	$(patsubst $(MODEL)/%.c,%,$(wildcard $(MODEL)/chip/*.c))

$(O)/fuzz-registers: $(parts:%=$(O)/%.o)
	clang $(SANITIZE) -no-pie -o $@ $^

$(O)/%.o: %.c $(wildcard *.h $(MODEL)/*.h $(MODEL)/chip/*.h) Makefile
	@mkdir -p $(@D)
	clang $(FLAGS) $(EXTRA) -c -o $@ $<

# The model's pool would hide a use after free, so host.c overrides it.
$(O)/packet.o: EXTRA := -include weak_pool.h
