// SPDX-License-Identifier: GPL-2.0
/*
 * The switch's subnet management agent: the attributes by which a subnet manager discovers and
 * programs it. A Set that holds a bad value changes nothing.
 */
#include "switch.h"

#define NODE_SWITCH		2
#define VENDOR_ID		0x001175
#define DEVICE_ID		0x0001
#define DEFAULT_GID_PREFIX	0xfe80000000000000ULL
/* Traps, SL mapping, system image GUID */
#define CAPABILITIES		(BIT(3) | BIT(6) | BIT(11))
#define MTU_4096		5
#define VL0_TO_7		4
#define ARBITRATION_ENTRIES	8
#define RESPONSE_TIME		18 /* 4.096 us << 18 is about a second */

struct smp {
	struct ib_switch *sw;
	struct switch_port *in;
	bool set, has_mkey;
	u32 modifier;
	u8 request[SMP_DATA_SIZE];
	u8 *answer; /* zeroed */
};

static bool has_mkey(const struct ib_switch *sw, const u8 *mad)
{
	u64 mkey = get_be(sw->ports[0].info + PI_MKEY, 8);

	return !mkey || mkey == get_be(mad + SMP_MKEY, 8);
}

/* Protection levels 0 and 1 let anyone read. The lease never runs out. */
bool sma_mkey_allows(struct ib_switch *sw, const u8 *mad)
{
	u8 *info = sw->ports[0].info;
	u64 violations = get_be(info + PI_MKEY_VIOLATIONS, 2);

	if (has_mkey(sw, mad) || (mad[MAD_METHOD] == METHOD_GET && info[PI_PROTECT_LMC] >> 6 < 2))
		return true;
	put_be(info + PI_MKEY_VIOLATIONS, 2, MIN(violations + 1, 0xffff));
	return false;
}

static struct switch_port *find_port(const struct smp *smp, u32 number)
{
	return number <= smp->sw->port_count ? &smp->sw->ports[number] : NULL;
}

/* An attribute that is only stored. */
static u16 table(struct smp *smp, u8 *stored, size_t length)
{
	if (smp->set)
		memcpy(stored, smp->request, length);
	memcpy(smp->answer, stored, length);
	return 0;
}

static u16 node_description(struct smp *smp)
{
	strcpy((char *)smp->answer, "ipath-lab switch");
	return 0;
}

static u16 node_info(struct smp *smp)
{
	u8 *info = smp->answer;

	info[0] = 1; /* base version */
	info[1] = 1; /* class version */
	info[2] = NODE_SWITCH;
	info[3] = smp->sw->port_count;
	put_be(info + 4, 8, SWITCH_GUID); /* system image */
	put_be(info + 12, 8, SWITCH_GUID); /* node */
	put_be(info + 20, 8, SWITCH_GUID); /* port */
	put_be(info + 28, 2, PKEYS);
	put_be(info + 30, 2, DEVICE_ID);
	put_be(info + 32, 4, 1); /* revision */
	info[36] = smp->in->number;
	put_be(info + 37, 3, VENDOR_ID);
	return 0;
}

static u16 switch_info(struct smp *smp)
{
	u8 *info = smp->sw->info;
	const u8 *wanted = smp->request;
	u16 status = 0;

	if (smp->set && get_be(wanted + SI_LINEAR_TOP, 2) >= LID_MULTICAST) {
		status = BAD_VALUE;
	} else if (smp->set) {
		/* Writing 1 clears the change bit. */
		u8 changed = info[SI_LIFETIME_CHANGE] & ~wanted[SI_LIFETIME_CHANGE];

		memcpy(info + SI_LINEAR_TOP, wanted + SI_LINEAR_TOP, 2);
		memcpy(info + SI_DEFAULT_PORTS, wanted + SI_DEFAULT_PORTS, 3);
		info[SI_LIFETIME_CHANGE] = (wanted[SI_LIFETIME_CHANGE] & 0xf8) |
					   (changed & PORT_STATE_CHANGED);
	}
	memcpy(smp->answer, info, SMP_DATA_SIZE);
	return status;
}

static u16 guid_info(struct smp *smp)
{
	if (smp->modifier)
		return BAD_VALUE;
	put_be(smp->answer, 8, SWITCH_GUID);
	return 0;
}

/* In these fields 0 means no change, and all ones means all that is supported. */
static bool port_info_is_valid(const struct switch_port *port, const u8 *wanted)
{
	unsigned int state = wanted[PI_SPEEDS_STATE] & 0xf, phys = wanted[PI_PHYS_DEFAULT] >> 4;
	unsigned int widths = wanted[PI_WIDTHS_ENABLED], speeds = wanted[PI_SPEED_ENABLED] & 0xf;

	if (!port->number)
		return get_be(wanted + PI_LID, 2) < LID_MULTICAST &&
		       get_be(wanted + PI_SM_LID, 2) < LID_MULTICAST;
	if (state > LINK_DOWN && (state == LINK_INIT || state > LINK_ACTIVE || phys ||
				  (state != port->link.state && state != port->link.state + 1)))
		return false;
	return phys <= PHYS_DISABLED && (wanted[PI_PHYS_DEFAULT] & 0xf) <= PHYS_POLLING &&
	       (widths <= WIDTH_ALL || widths == 0xff) && (speeds <= SPEED_ALL || speeds == 0xf) &&
	       wanted[PI_MTU_SM_SL] >> 4 <= MTU_4096 && wanted[PI_VLS_ENFORCE] >> 4 <= VL0_TO_7;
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

static void set_management_port(u8 *info, const u8 *wanted)
{
	memcpy(info, wanted, PI_CAPABILITIES); /* M_Key, GID prefix, LID, the manager's LID */
	memcpy(info + PI_MKEY_LEASE, wanted + PI_MKEY_LEASE, 2);
	memcpy(info + PI_MKEY_VIOLATIONS, wanted + PI_MKEY_VIOLATIONS, 2);
	set_bits(info, wanted, PI_PROTECT_LMC, 0xc0);
	set_bits(info, wanted, PI_MTU_SM_SL, 0x0f);
	set_bits(info, wanted, PI_SUBNET_TIMEOUT, 0x1f);
}

static void set_external_port(struct switch_port *port, const u8 *wanted)
{
	unsigned int state = wanted[PI_SPEEDS_STATE] & 0xf, phys = wanted[PI_PHYS_DEFAULT] >> 4;
	struct link *link = &port->link;
	u8 *info = port->info;

	set_bits_unless_zero(info, wanted, PI_PHYS_DEFAULT, 0x0f);
	set_bits_unless_zero(info, wanted, PI_MTU_SM_SL, 0xf0);
	set_bits_unless_zero(info, wanted, PI_VLS_ENFORCE, 0xf0);
	set_bits(info, wanted, PI_VLS_ENFORCE, ENFORCE_INBOUND | ENFORCE_OUTBOUND);
	set_bits(info, wanted, PI_HIGH_LIMIT, 0xff);
	set_bits(info, wanted, PI_STALL_LIFETIME, 0xff);
	set_bits(info, wanted, PI_ERROR_THRESHOLDS, 0xff);
	link->widths = (wanted[PI_WIDTHS_ENABLED] & WIDTH_ALL) ?: link->widths;
	link->speeds = (wanted[PI_SPEED_ENABLED] & SPEED_ALL) ?: link->speeds;

	if (phys)
		link_restart(link, phys);
	else if (state == LINK_DOWN && link->partner)
		link_restart(link, info[PI_PHYS_DEFAULT] & 0xf);
	else if (state > LINK_INIT)
		link_advance(link, state);
	link_update(link);
}

static u16 port_info(struct smp *smp)
{
	/* The top bit says that the manager knows extended speeds. */
	struct switch_port *port = find_port(smp, smp->modifier & ~BIT(31));
	const struct link *link;
	u8 *info = smp->answer;
	u16 status = 0;

	if (!port)
		return BAD_VALUE;
	if (smp->set && !port_info_is_valid(port, smp->request))
		status = BAD_VALUE;
	else if (smp->set && port->number)
		set_external_port(port, smp->request);
	else if (smp->set)
		set_management_port(port->info, smp->request);

	link = &port->link;
	memcpy(info, port->info, SMP_DATA_SIZE);
	if (!smp->has_mkey && info[PI_PROTECT_LMC] >> 6)
		put_be(info + PI_MKEY, 8, 0);
	info[PI_LOCAL_PORT] = smp->in->number;
	info[PI_WIDTHS_ENABLED] = link->widths;
	info[PI_WIDTHS_SUPPORTED] = WIDTH_ALL;
	info[PI_WIDTH] = link->width;
	info[PI_SPEEDS_STATE] = SPEED_ALL << 4 | link->state;
	info[PI_PHYS_DEFAULT] |= link->phys << 4;
	info[PI_SPEED_ENABLED] = link->speed << 4 | link->speeds;
	return status;
}

static u16 pkey_table(struct smp *smp)
{
	struct switch_port *port = find_port(smp, smp->modifier >> 16);

	if (!port || (smp->modifier & 0xffff))
		return BAD_VALUE;
	return table(smp, port->pkeys, sizeof(port->pkeys));
}

static u16 sl_to_vl_table(struct smp *smp)
{
	struct switch_port *in = find_port(smp, smp->modifier >> 8);
	struct switch_port *out = find_port(smp, smp->modifier & 0xff);

	if (!in || !out)
		return BAD_VALUE;
	return table(smp, out->sl_to_vl[in->number], sizeof(out->sl_to_vl[0]));
}

/* Block 1 starts the low-priority table and block 3 the high; neither has a second block. */
static u16 arbitration_table(struct smp *smp)
{
	struct switch_port *port = find_port(smp, smp->modifier & 0xffff);
	u32 block = smp->modifier >> 16;

	if (!port || (block != 1 && block != 3))
		return BAD_VALUE;
	return table(smp, port->arbitration[block / 2], 2 * ARBITRATION_ENTRIES);
}

static u16 linear_table(struct smp *smp)
{
	if (smp->modifier >= LID_MULTICAST / SMP_DATA_SIZE)
		return BAD_VALUE;
	return table(smp, smp->sw->linear + smp->modifier * SMP_DATA_SIZE, SMP_DATA_SIZE);
}

/* A block holds 32 LIDs' masks for the 16 ports at one position. */
static u16 multicast_table(struct smp *smp)
{
	u32 position = smp->modifier >> 28, first = (smp->modifier & 0x1ff) * 32;

	if (position > smp->sw->port_count / 16 || first >= MULTICAST_LIDS)
		return BAD_VALUE;
	for (int i = 0; i < 32; i++) {
		u16 *mask = &smp->sw->multicast[first + i][position];

		if (smp->set)
			*mask = get_be(smp->request + 2 * i, 2);
		put_be(smp->answer + 2 * i, 2, *mask);
	}
	return 0;
}

static const struct attribute {
	u16 id;
	bool settable;
	u16 (*serve)(struct smp *smp);
} attributes[] = {
	{ 0x10, false, node_description },
	{ 0x11, false, node_info },
	{ 0x12, true, switch_info },
	{ 0x14, false, guid_info },
	{ 0x15, true, port_info },
	{ 0x16, true, pkey_table },
	{ 0x17, true, sl_to_vl_table },
	{ 0x18, true, arbitration_table },
	{ 0x19, true, linear_table },
	{ 0x1b, true, multicast_table },
};

u16 sma_serve(struct switch_port *in, u8 *mad)
{
	struct smp smp = {
		.sw = in->sw,
		.in = in,
		.set = mad[MAD_METHOD] == METHOD_SET,
		.has_mkey = has_mkey(in->sw, mad),
		.modifier = get_be(mad + MAD_MODIFIER, 4),
		.answer = mad + MAD_DATA,
	};

	memcpy(smp.request, smp.answer, SMP_DATA_SIZE);
	memset(smp.answer, 0, SMP_DATA_SIZE);
	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++)
		if (attributes[i].id == get_be(mad + MAD_ATTRIBUTE, 2) &&
		    (attributes[i].settable || !smp.set))
			return attributes[i].serve(&smp);
	return BAD_ATTRIBUTE;
}

static void init_port(struct switch_port *port)
{
	u8 *info = port->info;

	info[PI_PHYS_DEFAULT] = PHYS_POLLING;
	info[PI_MTU_SM_SL] = MTU_4096 << 4;
	info[PI_VL_CAPABILITY] = VL0_TO_7 << 4;
	info[PI_HIGH_ENTRIES] = ARBITRATION_ENTRIES;
	info[PI_LOW_ENTRIES] = ARBITRATION_ENTRIES;
	info[PI_MTU_CAPABILITY] = MTU_4096;
	info[PI_VLS_ENFORCE] = VL0_TO_7 << 4;
	put_be(port->pkeys, 2, PKEY_FULL | PKEY_BASE);
}

void sma_init(struct ib_switch *sw)
{
	u8 *info = sw->ports[0].info;

	put_be(sw->info + SI_LINEAR_CAPACITY, 2, LID_MULTICAST);
	put_be(sw->info + SI_MULTICAST_CAPACITY, 2, MULTICAST_LIDS);
	put_be(sw->info + SI_PKEY_CAPACITY, 2, PKEYS);
	sw->info[SI_ENFORCEMENT] = 0xc0; /* inbound and outbound */

	for (unsigned int number = 0; number <= sw->port_count; number++)
		init_port(&sw->ports[number]);
	put_be(info + PI_GID_PREFIX, 8, DEFAULT_GID_PREFIX);
	put_be(info + PI_CAPABILITIES, 4, CAPABILITIES);
	info[PI_GUID_COUNT] = 1;
	info[PI_RESPONSE_TIME] = RESPONSE_TIME;
}
