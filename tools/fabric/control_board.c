// SPDX-License-Identifier: GPL-2.0
/* The control commands that change a card's hardware, and show how a driver has set it up. */
#include <stdio.h>

#include "control.h"

static bool last_number(struct request *request, u64 min, u64 max, u64 *value)
{
	if (!parse_number(next_word(request), min, max, value))
		return refuse(&request->cause, "expected a number from %llu to %llu", min, max);
	return at_end(request);
}

/* Parses one to @size bytes in hexadecimal, over the start of @bytes. */
static bool last_bytes(struct request *request, const char *word, u8 *bytes, size_t size)
{
	size_t digits = word ? strlen(word) : 0;

	if (!digits || digits % 2 || digits > 2 * size ||
	    strspn(word, "0123456789abcdefABCDEF") != digits)
		return refuse(&request->cause, "expected 1 to %zu bytes in hexadecimal", size);
	if (!at_end(request))
		return false;
	for (size_t i = 0; i < digits / 2; i++)
		sscanf(word + 2 * i, "%2hhx", &bytes[i]);
	return true;
}

bool do_board(struct request *request)
{
	enum { REVISION, VECTOR_COUNT, BAD_LANE, EEPROM, MEND };
	static const char *const parts[] = { "revision", "vectors", "bad-lane", "eeprom", "mend" };
	struct chip *chip = request->chip;
	u64 value = 0;

	switch (find_word(next_word(request), parts, ARRAY_SIZE(parts))) {
	case REVISION:
		if (!last_number(request, 0, ~0ULL, &value))
			return false;
		chip->revision = value;
		break;
	case VECTOR_COUNT:
		if (!last_number(request, 0, VECTORS, &value))
			return false;
		if (chip->attached)
			return refuse(&request->cause,
				      "QEMU has read the number of vectors; start with --vectors");
		chip->vector_count = value;
		break;
	case BAD_LANE:
		if (!at_end(request))
			return false;
		request->port->has_bad_lane = true;
		break;
	case EEPROM:
		return last_bytes(request, next_word(request), chip->eeprom, EEPROM_SIZE);
	case MEND:
		if (!at_end(request))
			return false;
		board_build(chip);
		break;
	default:
		return refuse(&request->cause,
			      "expected revision, vectors, bad-lane, eeprom or mend");
	}
	return true;
}

bool do_module(struct request *request)
{
	enum { REMOVE, SILENT, FLAT, PAGED };
	static const char *const kinds[] = { "remove", "silent", "flat", "paged" };
	int kind = find_word(next_word(request), kinds, ARRAY_SIZE(kinds));
	struct module module = { .absent = kind == REMOVE, .answers = kind >= FLAT,
				 .paged = kind == PAGED };

	if (kind < 0)
		return refuse(&request->cause, "expected remove, silent, flat or paged");
	if (module.answers ? !last_bytes(request, next_word(request), module.cable, MODULE_PAGE) :
			     !at_end(request))
		return false;
	board_swap_module(request->port, &module);
	return true;
}

bool do_training(struct request *request)
{
	static const char *const moods[] = {
		[TRAINING_STEADY] = "steady", [TRAINING_RECOVERING] = "recover",
		[TRAINING_CHASING] = "chase",
	};
	int mood = find_word(next_word(request), moods, ARRAY_SIZE(moods));

	if (mood < 0)
		return refuse(&request->cause, "expected steady, recover or chase");
	if (!at_end(request))
		return false;
	if (mood == TRAINING_RECOVERING && !request->port->link.partner)
		return refuse(&request->cause, "the link is down");
	port_link_disturb(request->port, mood);
	return true;
}

static void show_range(struct request *request, u32 start, u32 end)
{
	for (u32 offset = start; offset < end; offset += 8)
		if (REG(request->chip, offset))
			stream_printf(request->answer, "%#x %#llx\n", offset,
				      REG(request->chip, offset));
}

bool do_registers(struct request *request)
{
	if (!at_end(request))
		return false;
	show_range(request, R_CONTROL, AVAILABILITY);
	show_range(request, EMPHASIS_TABLES, EMPHASIS_TABLES_END);
	for_each_port(port, request->chip)
		for (unsigned int i = 0; i < SERDES_REGISTERS; i++)
			stream_printf(request->answer, "serdes%u.%u.%u %#x\n", port->index + 1,
				      i / 64, i % 64, port->serdes[i]);
	return true;
}

bool do_journal(struct request *request)
{
	struct journal *journal = &request->chip->journal;

	if (!at_end(request))
		return false;
	for (u32 i = 0; i < journal->count; i++)
		stream_printf(request->answer, "%llu %s\n", journal->entries[i].time / USEC,
			      journal->entries[i].text);
	journal->count = 0;
	return true;
}
