# SPDX-License-Identifier: GPL-2.0
# Builds the chip and switch model: make [O=DIR] gives DIR/ipath-fabric.

O ?= ../../build/fabric
CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wmissing-prototypes

# Make cannot name a target whose folder has a space in it, so the shell judges what is stale.
export O

all:
	@mkdir -p "$$O"
	@if [ ! -x "$$O/ipath-fabric" ] || \
	    [ -n "$$(find Makefile *.[ch] */*.[ch] -newer "$$O/ipath-fabric")" ]; then \
		echo "  CC      $$O/ipath-fabric"; \
		$(CC) -std=gnu11 -D_GNU_SOURCE -I. -flto -flto-partition=one $(WARNINGS) $(CFLAGS) $(LDFLAGS) \
			-o "$$O/ipath-fabric.$$$$" *.c */*.c && \
		mv "$$O/ipath-fabric.$$$$" "$$O/ipath-fabric"; \
	fi

clean:
	rm -f "$$O/ipath-fabric"

.PHONY: all clean
