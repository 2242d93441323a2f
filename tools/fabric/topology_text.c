// SPDX-License-Identifier: GPL-2.0
/*
 * Reads a topology file a line at a time, however an editor has saved it, and cuts the line into
 * words, numbers and quoted names. Spaces may stand between any two of those.
 */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

#include "topology_text.h"

#define BYTE_ORDER_MARK	"\xef\xbb\xbf"
#define NO_BREAK_SPACE	"\xc2\xa0"
#define MAX_BYTES	((u64)TEXT_MEBIBYTES << 20)

static void check_size(const struct text *text, u64 bytes)
{
	if (bytes > MAX_BYTES)
		die("%s: a topology may have at most %d MiB", text->place.file, TEXT_MEBIBYTES);
}

/* Keeps @path. Returns false with errno set. */
bool text_open(struct text *text, const char *path, u64 *bytes)
{
	struct stat status;

	text->file = fopen(path, "r");
	text->bytes = bytes;
	text->place = (struct place){ path, 0 };
	if (text->file && !fstat(fileno(text->file), &status))
		check_size(text, *bytes + status.st_size);
	return text->file;
}

/* A line ends with LF, CRLF or CR. At the end of the file, closes it and returns false. */
bool text_next_line(struct text *text)
{
	size_t length = 0;
	int byte;

	text->place.line++;
	while ((byte = getc_unlocked(text->file)) != EOF && byte != '\n' && byte != '\r') {
		if (!byte)
			die_at(text->place, "a NUL byte; save the file as UTF-8 text, not UTF-16");
		if (length == TEXT_LINE_SIZE)
			die_at(text->place, "the line is longer than %d bytes", TEXT_LINE_SIZE);
		text->line[length++] = byte;
		if (length >= 2 && !memcmp(text->line + length - 2, NO_BREAK_SPACE, 2))
			text->line[--length - 1] = ' ';
	}
	if (byte == '\r' && (byte = getc_unlocked(text->file)) != '\n')
		ungetc(byte, text->file);
	if (ferror(text->file))
		die_errno("cannot read %s", text->place.file);
	if (byte == EOF && !length) {
		fclose(text->file);
		return false;
	}
	*text->bytes += length + 1;
	check_size(text, *text->bytes - 1);

	text->line[length] = '\0';
	text->rest = text->line + (strncmp(text->line, BYTE_ORDER_MARK, 3) ? 0 : 3);
	return true;
}

char text_peek(struct text *text)
{
	while (isspace((u8)*text->rest))
		text->rest++;
	return *text->rest;
}

bool text_take(struct text *text, char mark)
{
	if (text_peek(text) != mark)
		return false;
	text->rest++;
	return true;
}

/* In any letter case. */
bool text_take_word(struct text *text, const char *word)
{
	size_t length = strlen(word);

	text_peek(text);
	if (strncasecmp(text->rest, word, length) || isalpha((u8)text->rest[length]))
		return false;
	text->rest += length;
	return true;
}

static bool take_digits(struct text *text, int base, u64 *value)
{
	int first = (u8)text_peek(text);
	char *end;

	if (!(base == 16 ? isxdigit(first) : isdigit(first)))
		return false;
	errno = 0;
	*value = strtoull(text->rest, &end, base);
	if (errno)
		return false;
	text->rest = end;
	return true;
}

bool text_take_decimal(struct text *text, u64 *value)
{
	return take_digits(text, 10, value);
}

void text_unexpected(struct text *text, const char *wanted)
{
	if (!text_peek(text))
		die_at(text->place, "expected %s, but the line ends", wanted);
	die_at(text->place, "expected %s, not '%.40s'", wanted, text->rest);
}

void text_expect(struct text *text, char mark)
{
	if (!text_take(text, mark))
		text_unexpected(text, format_string("'%c'", mark));
}

/* Decimal, or hexadecimal after 0x. */
u64 text_number(struct text *text, const char *what, u64 min, u64 max)
{
	bool hex = text_peek(text) == '0' && tolower((u8)text->rest[1]) == 'x';
	u64 value;

	if (!take_digits(text, hex ? 16 : 10, &value))
		text_unexpected(text, what);
	if (value < min || value > max)
		die_at(text->place, "%s must be from %llu to %llu, not %llu", what, min, max,
		       value);
	return value;
}

/* An optional GUID in parentheses, where it is hexadecimal even without 0x. Returns 0 for none. */
u64 text_guid(struct text *text)
{
	u64 guid;

	if (!text_take(text, '('))
		return 0;
	if (!take_digits(text, 16, &guid))
		text_unexpected(text, "a GUID of up to 16 hexadecimal digits");
	text_expect(text, ')');
	return guid;
}

/* The result lies in the line. */
char *text_quoted(struct text *text, const char *what)
{
	char *start, *end;

	if (!text_take(text, '"'))
		text_unexpected(text, format_string("%s in double quotes", what));
	start = text->rest;
	end = strchr(start, '"');
	if (!end)
		die_at(text->place, "%s lacks its closing quote", what);
	*end = '\0';
	text->rest = end + 1;
	return start;
}

/* Nothing but a comment may follow. Its text is what is left. */
void text_expect_end(struct text *text)
{
	if (!text_take(text, '#') && *text->rest)
		text_unexpected(text, "the end of the line, or a comment");
}
