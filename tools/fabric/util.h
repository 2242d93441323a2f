/* SPDX-License-Identifier: GPL-2.0 */
/* Integer types, bit fields, byte order and fatal errors, for every file of the fabric. */
#ifndef FABRIC_UTIL_H
#define FABRIC_UTIL_H

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER != __LITTLE_ENDIAN
#error "registers, descriptors and vfio-user messages are read in host byte order"
#endif

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef unsigned long long u64;

#define BIT(n)		(1ULL << (n))
#define BITS(high, low)	((~0ULL >> (63 - (high))) & (~0ULL << (low)))
#define FIELD(mask, x)	(((x) & (mask)) >> __builtin_ctzll(mask))
#define PLACE(mask, x)	(((u64)(x) << __builtin_ctzll(mask)) & (mask))

#define ARRAY_SIZE(a)	(sizeof(a) / sizeof((a)[0]))
#define MIN(a, b)	((a) < (b) ? (a) : (b))
#define container_of(pointer, type, member) \
	((type *)((char *)(pointer) - offsetof(type, member)))
#define __printf(a, b)	__attribute__((format(printf, a, b)))
#define __always_unused	__attribute__((unused))

/* Times are nanoseconds of the monotonic clock. */
#define USEC		1000ULL
#define MSEC		1000000ULL
#define SEC		1000000000ULL

/* A big-endian field of up to 8 bytes, at any alignment. */
static inline u64 get_be(const u8 *field, unsigned int size)
{
	u64 value = 0;

	while (size--)
		value = value << 8 | *field++;
	return value;
}

static inline void put_be(u8 *field, unsigned int size, u64 value)
{
	for (; size--; value >>= 8)
		field[size] = value;
}

/* Both print one line and exit with status 2; die_errno() appends the system's reason. */
_Noreturn __printf(1, 2) void die(const char *format, ...);
_Noreturn __printf(1, 2) void die_errno(const char *format, ...);

void *zalloc(size_t size);
__printf(1, 2) char *format_string(const char *format, ...);
bool parse_number(const char *text, u64 min, u64 max, u64 *value);

/* Why a request was refused. refuse() fills it in and returns false. */
struct cause {
	char text[200];
};

__printf(2, 3) bool refuse(struct cause *cause, const char *format, ...);

#endif
