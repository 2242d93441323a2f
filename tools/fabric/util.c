// SPDX-License-Identifier: GPL-2.0
/* Fatal errors, allocation that cannot fail, and strict parsing of numbers. */
#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "util.h"

static _Noreturn void vdie(const char *reason, const char *format, va_list args)
{
	fputs("ipath-fabric: ", stderr);
	vfprintf(stderr, format, args);
	if (reason)
		fprintf(stderr, ": %s", reason);
	fputc('\n', stderr);
	exit(2);
}

void die(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vdie(NULL, format, args);
}

void die_errno(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vdie(strerror(errno), format, args);
}

void *zalloc(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		die("out of memory");
	return memory;
}

/* The caller owns the result. */
char *format_string(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		die("out of memory");
	va_end(args);
	return text;
}

/* Decimal, or hexadecimal after 0x; no sign, no octal and nothing after the digits. */
bool parse_number(const char *text, u64 min, u64 max, u64 *value)
{
	char *end;

	if (!text || !isdigit((u8)text[0]))
		return false;
	errno = 0;
	*value = strtoull(text, &end, tolower((u8)text[1]) == 'x' ? 16 : 10);
	return !errno && !*end && *value >= min && *value <= max;
}

bool refuse(struct cause *cause, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(cause->text, sizeof(cause->text), format, args);
	va_end(args);
	return false;
}
