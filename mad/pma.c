// SPDX-License-Identifier: GPL-2.0
/*
 * The performance agent, which also feeds a port's counters in sysfs. The
 * counters under it run freely; clearing one remembers its value.
 */
#include <rdma/ib_pma.h>

#include "mad/mad.h"

/* Where a counter lies in an attribute, and which bit of the select mask clears it. */
struct field {
	u8 counter;
	u8 select;
	u16 first_bit;
	u8 bits;
};

static const struct field narrow_fields[] = {
	{ IPATH_LINK_SYMBOL_ERRORS, 0, 32, 16 },
	{ IPATH_LINK_RECOVERIES, 1, 48, 8 },
	{ IPATH_LINK_DOWNED, 2, 56, 8 },
	{ IPATH_LINK_RECEIVE_ERRORS, 3, 64, 16 },
	{ IPATH_LINK_REMOTE_ERRORS, 4, 80, 16 },
	{ IPATH_LINK_SEND_DISCARDS, 6, 112, 16 },
	{ IPATH_PMA_CONSTRAINT_ERRORS, 8, 136, 8 },
	{ IPATH_LINK_INTEGRITY_ERRORS, 9, 152, 4 },
	{ IPATH_LINK_OVERRUNS, 10, 156, 4 },
	{ IPATH_LINK_VL15_DROPPED, 11, 176, 16 },
	{ IPATH_LINK_SENT_DWORDS, 12, 192, 32 },
	{ IPATH_LINK_RECEIVED_DWORDS, 13, 224, 32 },
	{ IPATH_LINK_SENT_PACKETS, 14, 256, 32 },
	{ IPATH_LINK_RECEIVED_PACKETS, 15, 288, 32 },
	{}
};

static const struct field wide_fields[] = {
	{ IPATH_LINK_SENT_DWORDS, 0, 64, 64 },
	{ IPATH_LINK_RECEIVED_DWORDS, 1, 128, 64 },
	{ IPATH_LINK_SENT_PACKETS, 2, 192, 64 },
	{ IPATH_LINK_RECEIVED_PACKETS, 3, 256, 64 },
	{ IPATH_PMA_UNICAST_SENT, 4, 320, 64 },
	{ IPATH_PMA_UNICAST_RECEIVED, 5, 384, 64 },
	{ IPATH_PMA_MULTICAST_SENT, 6, 448, 64 },
	{ IPATH_PMA_MULTICAST_RECEIVED, 7, 512, 64 },
	{}
};

/* Both attributes begin so. */
struct selection {
	u8 reserved;
	u8 port;
	__be16 counters;
};

static u64 pma_count(struct ipath_port *port, unsigned int counter)
{
	struct ipath_chip *chip = port->dev->chip;

	switch (counter) {
	case IPATH_PMA_CONSTRAINT_ERRORS:
		return ipath_stat_sum(port, IPATH_PKEY_VIOLATIONS);
	case IPATH_PMA_MULTICAST_SENT:
		return ipath_stat_sum(port, IPATH_MULTICAST_SENT);
	case IPATH_PMA_MULTICAST_RECEIVED:
		return ipath_stat_sum(port, IPATH_MULTICAST_RECEIVED);
	case IPATH_PMA_UNICAST_SENT:
		return ipath_link_count(chip, port->index, IPATH_LINK_SENT_PACKETS) -
		       ipath_stat_sum(port, IPATH_MULTICAST_SENT);
	case IPATH_PMA_UNICAST_RECEIVED:
		return ipath_link_count(chip, port->index, IPATH_LINK_RECEIVED_PACKETS) -
		       ipath_stat_sum(port, IPATH_MULTICAST_RECEIVED);
	default:
		return ipath_link_count(chip, port->index, counter);
	}
}

/* Stores @value, saturated, most significant bit first. */
static void pma_store(u8 *data, const struct field *field, u64 value)
{
	unsigned int i, bit = field->first_bit + field->bits - 1;

	value = min(value, GENMASK_ULL(field->bits - 1, 0));
	for (i = 0; i < field->bits; i++, bit--, value >>= 1)
		data[bit / 8] |= (value & 1) << (7 - bit % 8);
}

static int port_counters(struct ipath_port *port, struct ib_pma_mad *mad, bool wide)
{
	struct selection selection = *(struct selection *)mad->data;
	u16 clear = mad->mad_hdr.method == IB_MGMT_METHOD_SET ? be16_to_cpu(selection.counters) : 0;
	const struct field *field;
	struct ib_device *ibdev = &port->dev->ibdev;
	u64 *base;

	if (mad->mad_hdr.attr_mod || selection.port > ibdev->phys_port_cnt)
		return IPATH_MAD_BAD_VALUE;
	/* perfquery asks for port 0 when it is given none. */
	if (selection.port)
		port = ipath_port(ibdev, selection.port);
	base = wide ? port->wide_counter_base : port->counter_base;
	memset(mad->data + sizeof(selection), 0, sizeof(mad->data) - sizeof(selection));

	mutex_lock(&port->mutex);
	for (field = wide ? wide_fields : narrow_fields; field->bits; field++) {
		u64 value = pma_count(port, field->counter);

		if (clear & BIT(field->select))
			base[field->counter] = value;
		/* A difference of two counters can fall back while packets are under way. */
		pma_store(mad->data, field, max_t(s64, value - base[field->counter], 0));
	}
	mutex_unlock(&port->mutex);
	return 0;
}

static int class_port_info(struct ib_pma_mad *mad)
{
	if (mad->mad_hdr.method == IB_MGMT_METHOD_SET)
		return IPATH_MAD_UNSUPPORTED;
	if (mad->mad_hdr.attr_mod)
		return IPATH_MAD_BAD_VALUE;

	memset(mad->data, 0, sizeof(mad->data));
	ipath_class_port_info((void *)mad->data, 1, IB_PMA_CLASS_CAP_EXT_WIDTH);
	return 0;
}

int ipath_pma(struct ipath_port *port, struct ib_mad *mad)
{
	switch (mad->mad_hdr.attr_id) {
	case IB_PMA_CLASS_PORT_INFO:
		return class_port_info((struct ib_pma_mad *)mad);
	case IB_PMA_PORT_COUNTERS:
		return port_counters(port, (struct ib_pma_mad *)mad, false);
	case IB_PMA_PORT_COUNTERS_EXT:
		return port_counters(port, (struct ib_pma_mad *)mad, true);
	default:
		return IPATH_MAD_UNSUPPORTED;
	}
}
