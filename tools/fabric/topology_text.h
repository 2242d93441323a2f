/* SPDX-License-Identifier: GPL-2.0 */
/* A topology file as lines, words, numbers and rates, for the parser in topology_file.c. */
#ifndef FABRIC_TOPOLOGY_TEXT_H
#define FABRIC_TOPOLOGY_TEXT_H

#include <stdio.h>

#include "topology.h"

#define TEXT_LINE_SIZE	4096
#define TEXT_MEBIBYTES	64

struct text {
	FILE *file;
	u64 *bytes; /* read so far, from this file and those that it belongs with */
	struct place place;
	char *rest; /* what is still unparsed of the line */
	char line[TEXT_LINE_SIZE + 1];
};

/* topology_text.c. text_take*() go on only if they find their thing; the others insist on it. */
bool text_open(struct text *text, const char *path, u64 *bytes);
bool text_next_line(struct text *text);
char text_peek(struct text *text);
bool text_take(struct text *text, char mark);
bool text_take_word(struct text *text, const char *word);
bool text_take_decimal(struct text *text, u64 *value);
_Noreturn void text_unexpected(struct text *text, const char *wanted);
void text_expect(struct text *text, char mark);
u64 text_number(struct text *text, const char *what, u64 min, u64 max);
u64 text_guid(struct text *text);
char *text_quoted(struct text *text, const char *what);
void text_expect_end(struct text *text);

/* topology_rate.c */
bool rate_take_setting(struct text *text, struct link_rate *rate);
void rate_from_comment(struct text *text, struct link_rate *rate);

#endif
