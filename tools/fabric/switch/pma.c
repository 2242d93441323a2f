// SPDX-License-Identifier: GPL-2.0
/*
 * The switch's performance management agent. PortCounters and PortCountersExtended are two views
 * of the same 64-bit counters; the narrow fields stick at their highest value.
 */
#include "switch.h"

#define ATTRIBUTE_CLASS_INFO	0x01
#define ATTRIBUTE_COUNTERS	0x12
#define ATTRIBUTE_EXTENDED	0x1d

#define PORT_SELECT		1
#define COUNTER_SELECT		2
#define ALL_PORTS		0xff
/* All-port select, extended counters */
#define CAPABILITIES		(BIT(8) | BIT(9))

/* A list of these ends with size 0. */
struct counter_field {
	enum switch_counter counter;
	u8 offset, size, select_bit;
};

static const struct counter_field basic_fields[] = {
	{ LINKS_DOWNED, 7, 1, 2 },
	{ RX_ERRORS, 8, 2, 3 },
	{ RX_RELAY_ERRORS, 12, 2, 5 },
	{ TX_DISCARDS, 14, 2, 6 },
	{ TX_PKEY_ERRORS, 16, 1, 7 },
	{ RX_PKEY_ERRORS, 17, 1, 8 },
	{ TX_DWORDS, 24, 4, 12 },
	{ RX_DWORDS, 28, 4, 13 },
	{ TX_PACKETS, 32, 4, 14 },
	{ RX_PACKETS, 36, 4, 15 },
	{},
};

static const struct counter_field extended_fields[] = {
	{ TX_DWORDS, 8, 8, 0 },
	{ RX_DWORDS, 16, 8, 1 },
	{ TX_PACKETS, 24, 8, 2 },
	{ RX_PACKETS, 32, 8, 3 },
	{ TX_UNICAST, 40, 8, 4 },
	{ RX_UNICAST, 48, 8, 5 },
	{ TX_MULTICAST, 56, 8, 6 },
	{ RX_MULTICAST, 64, 8, 7 },
	{},
};

/* A Set clears the selected counters, and both methods return what is left. */
static u16 serve_counters(struct ib_switch *sw, u8 *mad, const struct counter_field *field)
{
	u8 *data = mad + MAD_DATA;
	unsigned int first = data[PORT_SELECT], last = first;
	u16 clear = mad[MAD_METHOD] == METHOD_SET ? get_be(data + COUNTER_SELECT, 2) : 0;

	if (first == ALL_PORTS) {
		first = 1;
		last = sw->port_count;
	}
	if (last > sw->port_count)
		return BAD_VALUE;

	memset(data + 4, 0, MAD_SIZE - MAD_DATA - 4);
	for (; field->size; field++) {
		u64 sum = 0;

		for (unsigned int number = first; number <= last; number++) {
			u64 *counter = &sw->ports[number].counters[field->counter];

			if (clear & BIT(field->select_bit))
				*counter = 0;
			sum += *counter;
		}
		put_be(data + field->offset, field->size, MIN(sum, BITS(8 * field->size - 1, 0)));
	}
	return 0;
}

static u16 serve_class_info(u8 *mad)
{
	if (mad[MAD_METHOD] != METHOD_GET)
		return BAD_ATTRIBUTE;
	memset(mad + MAD_DATA, 0, MAD_SIZE - MAD_DATA);
	switch_class_info(mad, CAPABILITIES);
	return 0;
}

u16 pma_serve(struct ib_switch *sw, u8 *mad)
{
	switch (get_be(mad + MAD_ATTRIBUTE, 2)) {
	case ATTRIBUTE_CLASS_INFO:
		return serve_class_info(mad);
	case ATTRIBUTE_COUNTERS:
		return serve_counters(sw, mad, basic_fields);
	case ATTRIBUTE_EXTENDED:
		return serve_counters(sw, mad, extended_fields);
	default:
		return BAD_ATTRIBUTE;
	}
}
