// SPDX-License-Identifier: GPL-2.0
/*
 * PortInfo, for the subnet management agent. A switch has its addresses and its key at port 0 and
 * its links at the others; an adapter's port has both. A port supports at least 4x and QDR, and a
 * lower rate in the topology is its cable's fault.
 */
#include "device.h"

#define DEFAULT_GID_PREFIX	0xfe80000000000000ULL
#define MTU_4096		5
#define VL0_TO_7		4

#define CAN_TRAP		BIT(3)
#define CAN_MAP_SLS		BIT(6)
#define HAS_SYSTEM_GUID		BIT(11)
#define HAS_EXTENDED_SPEEDS	BIT(14)
#define HAS_CAPABILITIES_2	BIT(15)
#define HAS_2X			BIT(4)
#define HAS_HDR			BIT(5)
#define HAS_NDR			BIT(10)

#define EXTENDED_FIELD		0x1f
#define EXTENDED_OFF		30

static const struct link_rate *cable_rate(const struct device_port *port)
{
	return &port->device->node->ports[port->number].rate;
}

static bool is_end_port(struct device_port *port)
{
	return port == end_port(port);
}

/* In these fields 0 means no change, and all ones means all that is supported. */
static bool link_fields_are_valid(const struct device_port *port, const u8 *wanted)
{
	unsigned int state = wanted[PI_SPEEDS_STATE] & 0xf, phys = wanted[PI_PHYS_DEFAULT] >> 4;
	unsigned int widths = wanted[PI_WIDTHS_ENABLED], speeds = wanted[PI_SPEED_ENABLED] & 0xf;

	if (state > LINK_DOWN && (state == LINK_INIT || state > LINK_ACTIVE || phys ||
				  (state != port->link.state && state != port->link.state + 1)))
		return false;
	return phys <= PHYS_DISABLED && (wanted[PI_PHYS_DEFAULT] & 0xf) <= PHYS_POLLING &&
	       (!(widths & ~port->info[PI_WIDTHS_SUPPORTED]) || widths == 0xff) &&
	       (speeds <= SPEED_ALL || speeds == 0xf) &&
	       wanted[PI_MTU_SM_SL] >> 4 <= MTU_4096 && wanted[PI_VLS_ENFORCE] >> 4 <= VL0_TO_7;
}

static bool addresses_are_valid(const u8 *wanted)
{
	return get_be(wanted + PI_LID, 2) < LID_MULTICAST &&
	       get_be(wanted + PI_SM_LID, 2) < LID_MULTICAST;
}

static void set_bits(u8 *info, const u8 *wanted, unsigned int offset, u8 mask)
{
	info[offset] = (info[offset] & ~mask) | (wanted[offset] & mask);
}

static void set_bits_unless_zero(u8 *info, const u8 *wanted, unsigned int offset, u8 mask)
{
	if (wanted[offset] & mask)
		set_bits(info, wanted, offset, mask);
}

static void set_addresses(struct device_port *port, const u8 *wanted)
{
	u8 *info = port->info;

	memcpy(info, wanted, PI_CAPABILITIES); /* M_Key, GID prefix, LID, the manager's LID */
	memcpy(info + PI_MKEY_LEASE, wanted + PI_MKEY_LEASE, 2);
	memcpy(info + PI_MKEY_VIOLATIONS, wanted + PI_MKEY_VIOLATIONS, 2);
	set_bits(info, wanted, PI_PROTECT_LMC, 0xc0);
	if (port->number || port->device->node->enhanced_port0)
		set_bits(info, wanted, PI_PROTECT_LMC, LMC);
	set_bits(info, wanted, PI_MTU_SM_SL, 0x0f);
	set_bits(info, wanted, PI_SUBNET_TIMEOUT, 0x1f);
}

/* The link trains at what is enabled, as far as the cable can carry that. */
static void offer_rates(struct device_port *port)
{
	const struct link_rate *rate = cable_rate(port);

	port->link.widths = port->info[PI_WIDTHS_ENABLED] & (rate->widths ?: WIDTH_ALL);
	port->link.speeds = port->info[PI_SPEED_ENABLED] & (rate->speeds ?: SPEED_ALL);
}

static void set_link_fields(struct device_port *port, const u8 *wanted)
{
	unsigned int state = wanted[PI_SPEEDS_STATE] & 0xf, phys = wanted[PI_PHYS_DEFAULT] >> 4;
	struct link *link = &port->link;
	u8 *info = port->info;

	set_bits_unless_zero(info, wanted, PI_PHYS_DEFAULT, 0x0f);
	set_bits_unless_zero(info, wanted, PI_MTU_SM_SL, 0xf0);
	set_bits_unless_zero(info, wanted, PI_VLS_ENFORCE, 0xf0);
	set_bits(info, wanted, PI_HIGH_LIMIT, 0xff);
	set_bits(info, wanted, PI_ERROR_THRESHOLDS, 0xff);
	if (port->device->is_switch) {
		set_bits(info, wanted, PI_VLS_ENFORCE, ENFORCE_INBOUND | ENFORCE_OUTBOUND);
		set_bits(info, wanted, PI_STALL_LIFETIME, 0xff);
	}
	set_bits_unless_zero(info, wanted, PI_WIDTHS_ENABLED, info[PI_WIDTHS_SUPPORTED]);
	set_bits_unless_zero(info, wanted, PI_SPEED_ENABLED, SPEED_ALL);
	if ((wanted[PI_EXTENDED_ENABLED] & EXTENDED_FIELD) == EXTENDED_OFF)
		info[PI_EXTENDED_ENABLED] = 0;
	else
		set_bits_unless_zero(info, wanted, PI_EXTENDED_ENABLED, info[PI_EXTENDED_SPEEDS]);
	offer_rates(port);

	if (phys)
		link_restart(link, phys);
	else if (state == LINK_DOWN && link->partner)
		link_restart(link, info[PI_PHYS_DEFAULT] & 0xf);
	else if (state > LINK_INIT)
		link_advance(link, state);
	link_update(link);
}

/* Returns false, and changes nothing, if a value is bad. */
bool port_info_set(struct device_port *port, const u8 *wanted)
{
	if ((is_end_port(port) && !addresses_are_valid(wanted)) ||
	    (port->number && !link_fields_are_valid(port, wanted)))
		return false;
	if (is_end_port(port))
		set_addresses(port, wanted);
	if (port->number)
		set_link_fields(port, wanted);
	return true;
}

/* Speeds above QDR are only reported, for a link that has trained at QDR between two devices. */
static const struct device_port *fast_partner(struct device_port *port)
{
	return port->link.speed == SPEED_QDR ? device_port_of(port->link.partner) : NULL;
}

static u8 extended_speed(struct device_port *port)
{
	const struct device_port *far = fast_partner(port);
	u8 common = far ? port->info[PI_EXTENDED_ENABLED] & far->info[PI_EXTENDED_ENABLED] : 0;

	return common ? 1 << (31 - __builtin_clz(common)) : 0;
}

bool port_runs_fdr10(struct device_port *port)
{
	const struct device_port *far = fast_partner(port);

	return far && cable_rate(port)->fdr10 && cable_rate(far)->fdr10;
}

void port_info_get(struct device_port *port, u8 *info)
{
	const struct link *link = &port->link;

	memcpy(info, port->info, SMP_DATA_SIZE);
	info[PI_WIDTH] = link->width;
	info[PI_SPEEDS_STATE] = SPEED_ALL << 4 | link->state;
	info[PI_PHYS_DEFAULT] |= link->phys << 4;
	info[PI_SPEED_ENABLED] |= link->speed << 4;
	info[PI_EXTENDED_SPEEDS] |= extended_speed(port) << 4;
}

static void add_bits(u8 *field, unsigned int size, u64 bits)
{
	put_be(field, size, get_be(field, size) | bits);
}

/* The rates that tools heed only if the port with the LID announces them. */
static void announce_rates(struct device_port *port)
{
	const struct link_rate *rate = cable_rate(port);
	u8 *info = end_port(port)->info;
	u16 more = (rate->widths & WIDTH_2X ? HAS_2X : 0) |
		   (rate->extended_speeds & EXTENDED_HDR ? HAS_HDR : 0) |
		   (rate->extended_speeds & EXTENDED_NDR ? HAS_NDR : 0);

	add_bits(info + PI_CAPABILITIES, 4, (rate->extended_speeds ? HAS_EXTENDED_SPEEDS : 0) |
					    (more ? HAS_CAPABILITIES_2 : 0));
	add_bits(info + PI_CAPABILITIES_2, 2, more);
}

static void reset_port(struct device_port *port)
{
	const struct link_rate *rate = cable_rate(port);
	u8 *info = port->info;

	memset(info, 0, SMP_DATA_SIZE);
	info[PI_WIDTHS_SUPPORTED] = WIDTH_ALL | rate->widths;
	info[PI_WIDTHS_ENABLED] = info[PI_WIDTHS_SUPPORTED];
	info[PI_SPEED_ENABLED] = SPEED_ALL;
	info[PI_EXTENDED_SPEEDS] = rate->extended_speeds;
	info[PI_EXTENDED_ENABLED] = rate->extended_speeds;
	info[PI_PHYS_DEFAULT] = PHYS_POLLING;
	info[PI_MTU_SM_SL] = MTU_4096 << 4;
	info[PI_VL_CAPABILITY] = VL0_TO_7 << 4;
	info[PI_HIGH_ENTRIES] = ARBITRATION_ENTRIES;
	info[PI_LOW_ENTRIES] = ARBITRATION_ENTRIES;
	info[PI_MTU_CAPABILITY] = MTU_4096;
	info[PI_VLS_ENFORCE] = VL0_TO_7 << 4;
	offer_rates(port);
	if (!is_end_port(port)) {
		info[PI_STALL_LIFETIME] = HEAD_LIFETIME;
		return;
	}
	put_be(info + PI_GID_PREFIX, 8, DEFAULT_GID_PREFIX);
	put_be(info + PI_CAPABILITIES, 4,
	       CAN_MAP_SLS | HAS_SYSTEM_GUID | (port->device->is_switch ? CAN_TRAP : 0));
	info[PI_GUID_COUNT] = 1;
	info[PI_RESPONSE_TIME] = RESPONSE_TIME;
}

void port_info_reset(struct device *device)
{
	for_each_device_port(port, device) {
		reset_port(port);
		announce_rates(port);
	}
}
