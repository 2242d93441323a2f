// SPDX-License-Identifier: GPL-2.0
/*
 * A device's subnet management agent: the attributes by which a subnet manager discovers and
 * programs it. A Set that holds a bad value changes nothing.
 */
#include <stdlib.h>

#include "device.h"

#define VENDOR_MELLANOX		0x0002c9
/* Mellanox's ExtendedPortInfo */
#define FDR10_SUPPORTED		7
#define FDR10_ENABLED		11
#define FDR10_ACTIVE		15

struct smp {
	struct device *device;
	struct device_port *in;
	bool set, has_mkey;
	u32 modifier;
	u8 request[SMP_DATA_SIZE];
	u8 *answer; /* zeroed */
};

static bool has_mkey(struct device_port *in, const u8 *mad)
{
	u64 mkey = get_be(end_port(in)->info + PI_MKEY, 8);

	return !mkey || mkey == get_be(mad + SMP_MKEY, 8);
}

/* Protection levels 0 and 1 let anyone read. The lease never runs out. */
bool sma_mkey_allows(struct device_port *in, const u8 *mad)
{
	u8 *info = end_port(in)->info;
	u64 violations = get_be(info + PI_MKEY_VIOLATIONS, 2);

	if (has_mkey(in, mad) || (mad[MAD_METHOD] == METHOD_GET && info[PI_PROTECT_LMC] >> 6 < 2))
		return true;
	put_be(info + PI_MKEY_VIOLATIONS, 2, MIN(violations + 1, 0xffff));
	return false;
}

/* To an adapter, 0 means the port that the SMP has come in by. */
static struct device_port *find_port(const struct smp *smp, u32 number)
{
	if (!number)
		return end_port(smp->in);
	return number <= smp->device->port_count ? &smp->device->ports[number] : NULL;
}

/* For a table: an adapter takes no number, and serves the port that the SMP has come in by. */
static struct device_port *find_table_port(const struct smp *smp, u32 number)
{
	return find_port(smp, smp->device->is_switch ? number : 0);
}

static u64 port_guid(const struct smp *smp)
{
	return smp->device->node->ports[end_port(smp->in)->number].guid;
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
	const char *description = smp->device->node->description;

	memcpy(smp->answer, description, strlen(description));
	return 0;
}

static u16 node_info(struct smp *smp)
{
	const struct topology_node *node = smp->device->node;
	u8 *info = smp->answer;

	info[0] = 1; /* base version */
	info[1] = 1; /* class version */
	info[2] = node->type;
	info[3] = node->port_count;
	put_be(info + 4, 8, node->system_guid);
	put_be(info + 12, 8, node->guid);
	put_be(info + 20, 8, port_guid(smp));
	put_be(info + 28, 2, PKEYS);
	put_be(info + 30, 2, node->device_id);
	put_be(info + 32, 4, 1); /* revision */
	info[36] = smp->in->number;
	put_be(info + 37, 3, node->vendor_id);
	return 0;
}

static u16 switch_info(struct smp *smp)
{
	u8 *info = smp->device->info;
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
	put_be(smp->answer, 8, port_guid(smp));
	return 0;
}

/* The modifier's top bit says that the manager knows extended speeds. */
static u16 port_info(struct smp *smp)
{
	struct device_port *port = find_port(smp, smp->modifier & ~BIT(31));
	u8 *info = smp->answer;
	bool valid;

	if (!port)
		return BAD_VALUE;
	valid = !smp->set || port_info_set(port, smp->request);
	port_info_get(port, info);
	if (!smp->has_mkey && info[PI_PROTECT_LMC] >> 6)
		put_be(info + PI_MKEY, 8, 0);
	info[PI_LOCAL_PORT] = smp->in->number;
	return valid ? 0 : BAD_VALUE;
}

/* opensm and the diagnostic tools ask Mellanox's devices for it. A Set changes nothing. */
static u16 mellanox_port_info(struct smp *smp)
{
	const struct topology_node *node = smp->device->node;
	struct device_port *port = find_port(smp, smp->modifier);

	if (node->vendor_id != VENDOR_MELLANOX)
		return BAD_ATTRIBUTE;
	if (!port)
		return BAD_VALUE;
	smp->answer[FDR10_SUPPORTED] = node->ports[port->number].rate.fdr10;
	smp->answer[FDR10_ENABLED] = smp->answer[FDR10_SUPPORTED];
	smp->answer[FDR10_ACTIVE] = port_runs_fdr10(port);
	return 0;
}

static u16 pkey_table(struct smp *smp)
{
	struct device_port *port = find_table_port(smp, smp->modifier >> 16);

	if (!port || (smp->modifier & 0xffff))
		return BAD_VALUE;
	return table(smp, port->pkeys, sizeof(port->pkeys));
}

static u16 sl_to_vl_table(struct smp *smp)
{
	struct device_port *in = find_table_port(smp, smp->modifier >> 8);
	struct device_port *out = find_table_port(smp, smp->modifier & 0xff);

	if (!in || !out)
		return BAD_VALUE;
	return table(smp, out->sl_to_vl[smp->device->is_switch ? in->number : 0],
		     sizeof(out->sl_to_vl[0]));
}

/* Block 1 starts the low-priority table and block 3 the high; neither has a second block. */
static u16 arbitration_table(struct smp *smp)
{
	struct device_port *port = find_table_port(smp, smp->modifier & 0xffff);
	u32 block = smp->modifier >> 16;

	if (!port || (block != 1 && block != 3))
		return BAD_VALUE;
	return table(smp, port->arbitration[block / 2], sizeof(port->arbitration[0]));
}

static void grow(struct table *stored, size_t size, u8 unwritten)
{
	if (size < 2 * stored->size)
		size = 2 * stored->size;
	stored->bytes = realloc(stored->bytes, size);
	if (!stored->bytes)
		die("out of memory");
	memset(stored->bytes + stored->size, unwritten, size - stored->size);
	stored->size = size;
}

/* Serves @length bytes, from @at in the attribute and from @offset in a forwarding table. */
static void forwarding_entries(struct smp *smp, size_t at, size_t length, struct table *stored,
			       size_t offset, u8 unwritten)
{
	if (smp->set && offset + length > stored->size)
		grow(stored, offset + length, unwritten);
	if (smp->set)
		memcpy(stored->bytes + offset, smp->request + at, length);
	if (offset < stored->size)
		memcpy(smp->answer + at, stored->bytes + offset, length);
	else
		memset(smp->answer + at, unwritten, length);
}

static u16 linear_table(struct smp *smp)
{
	if (smp->modifier >= LID_MULTICAST / SMP_DATA_SIZE)
		return BAD_VALUE;
	forwarding_entries(smp, 0, SMP_DATA_SIZE, &smp->device->linear,
			   smp->modifier * SMP_DATA_SIZE, NO_ROUTE);
	return 0;
}

/* A block holds 32 LIDs' masks for the 16 ports at one position. */
static u16 multicast_table(struct smp *smp)
{
	u32 position = smp->modifier >> 28, first = (smp->modifier & 0x1ff) * 32;
	struct device *device = smp->device;

	if (position > device->port_count / 16 || first >= MULTICAST_LIDS)
		return BAD_VALUE;
	for (int i = 0; i < 32; i++)
		forwarding_entries(smp, 2 * i, 2, &device->multicast,
				   mask_offset(device, first + i, position), 0);
	return 0;
}

static const struct attribute {
	u16 id;
	bool settable, needs_switch;
	u16 (*serve)(struct smp *smp);
} attributes[] = {
	{ 0x10, false, false, node_description },
	{ 0x11, false, false, node_info },
	{ 0x12, true, true, switch_info },
	{ 0x14, false, false, guid_info },
	{ 0x15, true, false, port_info },
	{ 0x16, true, false, pkey_table },
	{ 0x17, true, false, sl_to_vl_table },
	{ 0x18, true, false, arbitration_table },
	{ 0x19, true, true, linear_table },
	{ 0x1b, true, true, multicast_table },
	{ 0xff90, true, false, mellanox_port_info },
};

u16 sma_serve(struct device_port *in, u8 *mad)
{
	struct smp smp = {
		.device = in->device,
		.in = in,
		.set = mad[MAD_METHOD] == METHOD_SET,
		.has_mkey = has_mkey(in, mad),
		.modifier = get_be(mad + MAD_MODIFIER, 4),
		.answer = mad + MAD_DATA,
	};

	memcpy(smp.request, smp.answer, SMP_DATA_SIZE);
	memset(smp.answer, 0, SMP_DATA_SIZE);
	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++)
		if (attributes[i].id == get_be(mad + MAD_ATTRIBUTE, 2) &&
		    (attributes[i].settable || !smp.set) &&
		    (!attributes[i].needs_switch || in->device->is_switch))
			return attributes[i].serve(&smp);
	return BAD_ATTRIBUTE;
}

static void forget(struct table *stored)
{
	free(stored->bytes);
	*stored = (struct table){};
}

/* Forgets all that a subnet manager has set. */
void sma_reset(struct device *device)
{
	u8 *info = device->info;

	memset(info, 0, sizeof(device->info));
	put_be(info + SI_LINEAR_CAPACITY, 2, LID_MULTICAST);
	put_be(info + SI_MULTICAST_CAPACITY, 2, MULTICAST_LIDS);
	put_be(info + SI_PKEY_CAPACITY, 2, PKEYS);
	info[SI_ENFORCEMENT] = 0xc0; /* inbound and outbound */
	if (device->node->enhanced_port0)
		info[SI_ENFORCEMENT] |= ENHANCED_PORT0;
	forget(&device->linear);
	forget(&device->multicast);

	for_each_device_port(port, device) {
		memset(port->pkeys, 0, sizeof(port->pkeys));
		put_be(port->pkeys, 2, PKEY_FULL | PKEY_BASE);
		memset(port->arbitration, 0, sizeof(port->arbitration));
		memset(port->sl_to_vl, 0, sl_to_vl_size(device));
	}
	port_info_reset(device);
}
