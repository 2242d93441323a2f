// SPDX-License-Identifier: GPL-2.0
/*
 * A link's width and speed in a topology file: ibnetdiscover's "4xQDR", and ibsim's settings.
 * A link that can run at one rate can run at the lower ones too.
 */
#include <ctype.h>

#include "topology_text.h"

/* Widest first */
static const struct {
	u8 lanes, bit, set;
} widths[] = {
	{ 12, WIDTH_12X, WIDTH_ALL | WIDTH_8X | WIDTH_12X },
	{ 8, WIDTH_8X, WIDTH_ALL | WIDTH_8X },
	{ 4, WIDTH_4X, WIDTH_ALL },
	{ 2, WIDTH_2X, WIDTH_ALL | WIDTH_2X }, /* a guest's card has no 2x, and trains at 4x */
	{ 1, WIDTH_1X, WIDTH_1X },
};

static const struct {
	const char *name;
	u8 speed, extended_speed;
	bool fdr10;
} speeds[] = {
	{ "SDR", SPEED_SDR, 0, false },
	{ "DDR", SPEED_DDR, 0, false },
	{ "QDR", SPEED_QDR, 0, false },
	{ "FDR10", SPEED_QDR, 0, true },
	{ "FDR", SPEED_QDR, EXTENDED_FDR, false },
	{ "EDR", SPEED_QDR, EXTENDED_EDR, false },
	{ "HDR", SPEED_QDR, EXTENDED_HDR, false },
	{ "NDR", SPEED_QDR, EXTENDED_NDR, false },
	{ "XDR", SPEED_QDR, EXTENDED_NDR, false },
	{ "???", SPEED_QDR, 0, false }, /* newer than the ibnetdiscover that wrote it */
};

static u8 and_lower(u8 set)
{
	return set | set >> 1 | set >> 2 | set >> 3;
}

/* ibsim takes PortInfo's bits, but its examples explain 1, 4 and 12 as lanes. Only 4 differs. */
static u8 widths_of_setting(u8 value)
{
	size_t i = 0;

	while (!(widths[i].bit & (value == 4 ? WIDTH_4X : value)))
		i++;
	return widths[i].set;
}

static bool take_key(struct text *text, const char *letter, const char *word)
{
	if (!text_take_word(text, letter) && !text_take_word(text, word))
		return false;
	text_expect(text, '=');
	return true;
}

/* One of w=, s= and e=, or their long forms. */
bool rate_take_setting(struct text *text, struct link_rate *rate)
{
	if (take_key(text, "w", "width")) {
		rate->widths = widths_of_setting(text_number(text, "the width", 1, 31));
	} else if (take_key(text, "s", "speed")) {
		rate->speeds = and_lower(text_number(text, "the speed", 0, SPEED_ALL) ?: SPEED_QDR);
		rate->extended_speeds = 0;
		rate->fdr10 = false;
	} else if (take_key(text, "e", "extspeed")) {
		rate->extended_speeds = and_lower(text_number(text, "the extended speed", 0,
							      EXTENDED_ALL));
		if (rate->extended_speeds)
			rate->speeds = SPEED_ALL;
	} else {
		return false;
	}
	return true;
}

static void parse_rate(struct text *text, u64 lanes, struct link_rate *rate)
{
	size_t width = 0, speed = 0;

	while (widths[width].lanes != lanes)
		if (++width == ARRAY_SIZE(widths))
			die_at(text->place, "a link is 1x, 2x, 4x, 8x or 12x, not %llux", lanes);
	while (!text_take_word(text, speeds[speed].name))
		if (++speed == ARRAY_SIZE(speeds))
			text_unexpected(text, "SDR, DDR, QDR, FDR10, FDR, EDR, HDR, NDR or XDR");
	*rate = (struct link_rate){
		.widths = widths[width].set,
		.speeds = and_lower(speeds[speed].speed),
		.extended_speeds = and_lower(speeds[speed].extended_speed),
		.fdr10 = speeds[speed].fdr10,
	};
}

/*
 * The rate counts only where ibnetdiscover puts it: after a LID that begins the comment or
 * follows a description. Other comments are people's.
 */
void rate_from_comment(struct text *text, struct link_rate *rate)
{
	u64 lid, lanes;

	do {
		if (text_take_word(text, "lid") && text_take_decimal(text, &lid) &&
		    text_take_decimal(text, &lanes) && tolower((u8)*text->rest) == 'x') {
			text->rest++;
			parse_rate(text, lanes, rate);
			return;
		}
		text->rest = strchrnul(text->rest, '"');
	} while (text_take(text, '"'));
}
