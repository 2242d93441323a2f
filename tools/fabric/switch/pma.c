// SPDX-License-Identifier: GPL-2.0
/*
 * A device's performance management agent. PortCounters and PortCountersExtended are two views
 * of the same 64-bit counters; the narrow fields stick at their highest value.
 */
#include "device.h"

#define ATTRIBUTE_CLASS_INFO	0x01
#define ATTRIBUTE_COUNTERS	0x12
#define ATTRIBUTE_EXTENDED	0x1d

#define PORT_SELECT		1
#define COUNTER_SELECT		2
#define ALL_PORTS		0xff
/* All-port select, extended counters */
#define CAPABILITIES		(BIT(8) | BIT(9))

/* A list of these ends with 0 bits. */
struct counter_field {
	enum port_counter counter;
	u16 first_bit;
	u8 bits, select_bit;
};

static const struct counter_field basic_fields[] = {
	{ SYMBOL_ERRORS, 32, 16, 0 },
	{ LINK_RECOVERIES, 48, 8, 1 },
	{ LINKS_DOWNED, 56, 8, 2 },
	{ RX_ERRORS, 64, 16, 3 },
	{ RX_REMOTE_ERRORS, 80, 16, 4 },
	{ RX_RELAY_ERRORS, 96, 16, 5 },
	{ TX_DISCARDS, 112, 16, 6 },
	{ TX_PKEY_ERRORS, 128, 8, 7 },
	{ RX_PKEY_ERRORS, 136, 8, 8 },
	{ INTEGRITY_ERRORS, 152, 4, 9 },
	{ BUFFER_OVERRUNS, 156, 4, 10 },
	{ VL15_DROPPED, 176, 16, 11 },
	{ TX_DWORDS, 192, 32, 12 },
	{ RX_DWORDS, 224, 32, 13 },
	{ TX_PACKETS, 256, 32, 14 },
	{ RX_PACKETS, 288, 32, 15 },
	{},
};

static const struct counter_field extended_fields[] = {
	{ TX_DWORDS, 64, 64, 0 },
	{ RX_DWORDS, 128, 64, 1 },
	{ TX_PACKETS, 192, 64, 2 },
	{ RX_PACKETS, 256, 64, 3 },
	{ TX_UNICAST, 320, 64, 4 },
	{ RX_UNICAST, 384, 64, 5 },
	{ TX_MULTICAST, 448, 64, 6 },
	{ RX_MULTICAST, 512, 64, 7 },
	{},
};

/* A field is whole bytes, or half of one. */
static void store(u8 *data, const struct counter_field *field, u64 value)
{
	value = MIN(value, BITS(field->bits - 1, 0));
	if (field->bits < 8)
		data[field->first_bit / 8] |= value << (field->first_bit % 8 ? 0 : 4);
	else
		put_be(data + field->first_bit / 8, field->bits / 8, value);
}

/* A Set clears the selected counters, and both methods return what is left. */
static u16 serve_counters(struct device_port *in, u8 *mad, const struct counter_field *field)
{
	struct device *device = in->device;
	u8 *data = mad + MAD_DATA;
	unsigned int first = data[PORT_SELECT], last = first;
	u16 clear = mad[MAD_METHOD] == METHOD_SET ? get_be(data + COUNTER_SELECT, 2) : 0;

	if (first == ALL_PORTS) {
		first = 1;
		last = device->port_count;
	} else if (!first) {
		first = end_port(in)->number;
		last = first;
	}
	if (last > device->port_count)
		return BAD_VALUE;

	memset(data + 4, 0, MAD_SIZE - MAD_DATA - 4);
	for (; field->bits; field++) {
		u64 sum = 0;

		for (unsigned int number = first; number <= last; number++) {
			u64 *counter = &device->ports[number].counters[field->counter];

			if (clear & BIT(field->select_bit))
				*counter = 0;
			sum += *counter;
		}
		store(data, field, sum);
	}
	return 0;
}

static u16 serve_class_info(u8 *mad)
{
	if (mad[MAD_METHOD] != METHOD_GET)
		return BAD_ATTRIBUTE;
	memset(mad + MAD_DATA, 0, MAD_SIZE - MAD_DATA);
	mad_class_info(mad, CAPABILITIES);
	return 0;
}

u16 pma_serve(struct device_port *in, u8 *mad)
{
	switch (get_be(mad + MAD_ATTRIBUTE, 2)) {
	case ATTRIBUTE_CLASS_INFO:
		return serve_class_info(mad);
	case ATTRIBUTE_COUNTERS:
		return serve_counters(in, mad, basic_fields);
	case ATTRIBUTE_EXTENDED:
		return serve_counters(in, mad, extended_fields);
	default:
		return BAD_ATTRIBUTE;
	}
}
