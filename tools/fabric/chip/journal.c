// SPDX-License-Identifier: GPL-2.0
/* A record, with times, of those steps of bring-up whose order or spacing matters to silicon. */
#include <stdarg.h>
#include <stdio.h>

#include "chip.h"

static const struct {
	u32 offset;
	const char *name;
} watched[] = {
	{ R_CONTROL, "control" },
	{ R_HARDWARE_MASK, "fault-mask" },
	{ R_HARDWARE_CLEAR, "fault-clear" },
	{ P_LINK_CONTROL, "link" },
	{ P_LINK_OPTIONS, "mode" },
	{ P_CODING, "coding" },
	{ P_SERDES_CONTROL, "serdes-control" },
	{ P_QDR_ADAPTATION, "adaptation" },
};

void journal_note(struct chip *chip, const char *format, ...)
{
	struct journal *journal = &chip->journal;
	va_list args;

	if (journal->count == JOURNAL_ENTRIES)
		return;
	journal->entries[journal->count].time = clock_now();
	va_start(args, format);
	vsnprintf(journal->entries[journal->count++].text, JOURNAL_TEXT, format, args);
	va_end(args);
}

/* A port's register comes with its port, and at port 1's offset. */
void journal_write(struct chip *chip, const struct port *port, u32 offset, u64 value)
{
	for (size_t i = 0; i < ARRAY_SIZE(watched); i++) {
		if (watched[i].offset != offset)
			continue;
		if (port)
			journal_note(chip, "port%u %s %#llx", port->index + 1, watched[i].name,
				     value);
		else
			journal_note(chip, "chip %s %#llx", watched[i].name, value);
	}
}
