// SPDX-License-Identifier: GPL-2.0
/*
 * The subnet management agent: the M_Key, and every attribute but PortInfo.
 * A Set is checked whole before it changes anything, and answers as a Get.
 */
#include "mad/mad.h"

#define MKEY_HIDES_ALL		2	/* the level from which a Get needs the key */

#define PKEY_BLOCK		(IB_SMP_DATA_SIZE / sizeof(__be16))

#define VL_ARB_BLOCK		GENMASK(31, 16)
#define   VL_ARB_LOW		1
#define   VL_ARB_HIGH		3

/* Returns whether the port lets the request through. */
static bool check_mkey(const struct ib_smp *mad, struct ipath_smp *smp)
{
	struct ipath_port *port = smp->port;
	u8 protection = mad->method == IB_MGMT_METHOD_GET ? MKEY_HIDES_ALL : 0;

	lockdep_assert_held(&port->mutex);
	smp->knows_mkey = smp->ignore_mkey || !port->mkey.value || mad->mkey == port->mkey.value;
	if (smp->ignore_mkey || ipath_mad_key_check(&port->mkey, mad->mkey, protection))
		return true;
	/* A key that the other port has accepted may be another subnet's secret. */
	ipath_trap_mkey(port, mad, smp->slid, port->index + 1 == smp->entry_port ? mad->mkey : 0);
	return false;
}

static int node_description(const struct ipath_smp *smp)
{
	if (smp->set)
		return IPATH_MAD_UNSUPPORTED;
	if (smp->modifier)
		return IPATH_MAD_BAD_VALUE;
	memcpy(smp->data, smp->port->dev->ibdev.node_desc, IB_DEVICE_NODE_DESC_MAX);
	return 0;
}

static int node_info(const struct ipath_smp *smp)
{
	const struct ipath_device *dev = smp->port->dev;
	struct ib_node_info *info = smp->data;

	if (smp->set)
		return IPATH_MAD_UNSUPPORTED;
	if (smp->modifier)
		return IPATH_MAD_BAD_VALUE;

	info->base_version = IB_MGMT_BASE_VERSION;
	info->class_version = 1;
	info->node_type = RDMA_NODE_IB_CA;
	info->num_ports = dev->info.ports;
	info->sys_guid = READ_ONCE(dev->system_guid);
	info->node_guid = dev->ibdev.node_guid;
	info->port_guid = smp->port->guids[0];
	info->partition_cap = cpu_to_be16(IPATH_PKEYS);
	info->device_id = cpu_to_be16(IPATH_PCI_DEVICE);
	info->revision = cpu_to_be32(dev->info.revision);
	info->local_port_num = smp->entry_port;
	put_unaligned_be24(IPATH_OUI, info->vendor_id);
	return 0;
}

/* The first GUID is the port's own, and cannot be set. */
static int guid_info(const struct ipath_smp *smp)
{
	struct ipath_port *port = smp->port;
	__be64 *guids = smp->data;
	bool changed = false;
	unsigned int i;

	if (smp->modifier)
		return IPATH_MAD_BAD_VALUE;

	for (i = 1; smp->set && i < IPATH_GUIDS; i++) {
		changed |= port->guids[i] != guids[i];
		WRITE_ONCE(port->guids[i], guids[i]);
	}
	if (changed)
		ipath_port_event(port, IB_EVENT_GID_CHANGE);

	memset(guids, 0, IB_SMP_DATA_SIZE);
	memcpy(guids, port->guids, sizeof(port->guids));
	return 0;
}

static int pkey_table(const struct ipath_smp *smp)
{
	/* The upper half names a port, on a switch only. */
	unsigned int i, block = lower_16_bits(smp->modifier);
	struct ipath_port *port = smp->port;
	__be16 *pkeys = smp->data;
	bool changed = false;
	u16 *table;

	if (block >= IPATH_PKEYS / PKEY_BLOCK)
		return IPATH_MAD_BAD_VALUE;
	table = &port->pkeys[block * PKEY_BLOCK];

	for (i = 0; smp->set && i < PKEY_BLOCK; i++) {
		changed |= table[i] != be16_to_cpu(pkeys[i]);
		WRITE_ONCE(table[i], be16_to_cpu(pkeys[i]));
	}
	if (changed) {
		ipath_link_admit_pkeys(port->dev->chip, port->index, port->pkeys, IPATH_PKEYS);
		/* A receive batch may still go by its verdict on an earlier packet. */
		ipath_rx_synchronize(port->dev);
		ipath_port_event(port, IB_EVENT_PKEY_CHANGE);
	}

	for (i = 0; i < PKEY_BLOCK; i++)
		pkeys[i] = cpu_to_be16(table[i]);
	return 0;
}

static int sl_to_vl_table(const struct ipath_smp *smp)
{
	u8 *lanes = smp->port->sl_to_vl, *pairs = smp->data;
	unsigned int sl;

	for (sl = 0; sl < IPATH_SERVICE_LEVELS; sl += 2) {
		if (smp->set) {
			WRITE_ONCE(lanes[sl], pairs[sl / 2] >> 4);
			WRITE_ONCE(lanes[sl + 1], pairs[sl / 2] & 0xf);
		}
		pairs[sl / 2] = lanes[sl] << 4 | lanes[sl + 1];
	}
	return 0;
}

static int vl_arbitration_table(const struct ipath_smp *smp)
{
	unsigned int i, block = FIELD_GET(VL_ARB_BLOCK, smp->modifier);
	struct ipath_vl_weight *table = smp->port->vl_weights[block == VL_ARB_HIGH];
	struct ib_vl_weight_elem *entries = smp->data;

	if (block != VL_ARB_LOW && block != VL_ARB_HIGH)
		return IPATH_MAD_BAD_VALUE;

	if (smp->set) {
		for (i = 0; i < IPATH_VL_ARB_ENTRIES; i++) {
			table[i].vl = entries[i].vl & 0xf;
			table[i].weight = entries[i].weight;
		}
		ipath_link_arbitrate(smp->port->dev->chip, smp->port->index, block == VL_ARB_HIGH,
				     table);
	}

	memset(entries, 0, IB_SMP_DATA_SIZE);
	for (i = 0; i < IPATH_VL_ARB_ENTRIES; i++)
		entries[i] = (struct ib_vl_weight_elem){ table[i].vl, table[i].weight };
	return 0;
}

/* SMInfo belongs to a subnet manager, if one runs here. */
static int sm_info(const struct ipath_smp *smp)
{
	if (smp->port->capabilities & IB_PORT_SM_DISABLED)
		return IPATH_MAD_DROP;
	return smp->port->capabilities & IB_PORT_SM ? IPATH_MAD_PASS : IPATH_MAD_UNSUPPORTED;
}

static int sma_answer(__be16 attribute, const struct ipath_smp *smp)
{
	if (!smp->set)
		memset(smp->data, 0, IB_SMP_DATA_SIZE);

	switch (attribute) {
	case IB_SMP_ATTR_NODE_DESC:
		return node_description(smp);
	case IB_SMP_ATTR_NODE_INFO:
		return node_info(smp);
	case IB_SMP_ATTR_GUID_INFO:
		return guid_info(smp);
	case IB_SMP_ATTR_PORT_INFO:
		return ipath_sma_port_info(smp);
	case IB_SMP_ATTR_PKEY_TABLE:
		return pkey_table(smp);
	case IB_SMP_ATTR_SL_TO_VL_TABLE:
		return sl_to_vl_table(smp);
	case IB_SMP_ATTR_VL_ARB_TABLE:
		return vl_arbitration_table(smp);
	case IB_SMP_ATTR_SM_INFO:
		return sm_info(smp);
	default:
		return IPATH_MAD_UNSUPPORTED;
	}
}

int ipath_sma(struct ipath_port *port, struct ib_smp *mad, u16 slid, bool ignore_mkey)
{
	struct ipath_smp smp = {
		.port = port,
		.entry_port = port->index + 1,
		.set = mad->method == IB_MGMT_METHOD_SET,
		.ignore_mkey = ignore_mkey,
		.slid = slid,
		.modifier = be32_to_cpu(mad->attr_mod),
		.data = mad->data,
	};
	/* PortInfo can be about another port, whose M_Key then counts as well. */
	u32 other = mad->attr_id == IB_SMP_ATTR_PORT_INFO ? smp.modifier & ~BIT(31) : 0;
	int status = IPATH_MAD_DROP;
	bool admitted;

	if (mad->method != IB_MGMT_METHOD_TRAP_REPRESS && other && other != smp.entry_port) {
		mutex_lock(&port->mutex);
		admitted = check_mkey(mad, &smp);
		mutex_unlock(&port->mutex);
		if (!admitted)
			return IPATH_MAD_DROP;
		if (other > port->dev->info.ports)
			return IPATH_MAD_BAD_VALUE;
		smp.port = &port->dev->ports[other - 1];
	}

	mutex_lock(&smp.port->mutex);
	admitted = check_mkey(mad, &smp);
	if (admitted && mad->method == IB_MGMT_METHOD_TRAP_REPRESS)
		ipath_trap_repress(port, mad->tid);
	else if (admitted)
		status = sma_answer(mad->attr_id, &smp);
	mutex_unlock(&smp.port->mutex);
	return status;
}
