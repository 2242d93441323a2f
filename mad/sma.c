// SPDX-License-Identifier: GPL-2.0
/*
 * The subnet management agent: the M_Key, and every attribute but PortInfo.
 * A Set is checked whole before it changes anything, and its response is that
 * of a Get. The handlers run under the mutex of the request's port.
 */
#include "mad/agent.h"

#define MKEY_HIDES_ALL		2	/* the protection level from which a Get needs the M_Key */

#define PKEY_BLOCK		(IB_SMP_DATA_SIZE / sizeof(__be16))

#define VL_ARB_BLOCK		GENMASK(31, 16)
#define   VL_ARB_LOW		1
#define   VL_ARB_HIGH		3

/* Returns whether @smp->port lets the request through. */
static bool sma_check_mkey(struct ipath_mad_request *smp)
{
	const struct ib_smp *mad = (const void *)smp->mad;
	u8 protection = mad->method == IB_MGMT_METHOD_GET ? MKEY_HIDES_ALL : 0;
	struct ipath_port *port = smp->port;

	lockdep_assert_held(&port->mutex);
	smp->knows_mkey = smp->ignore_mkey || !port->mkey.value || mad->mkey == port->mkey.value;
	if (smp->ignore_mkey || ipath_mad_key_check(&port->mkey, mad->mkey, protection))
		return true;
	/* The trap omits an M_Key that the entry port accepted: it is another subnet's secret. */
	ipath_trap_mkey(port, mad, smp->slid, port->index + 1 == smp->entry_port ? mad->mkey : 0);
	return false;
}

static int sma_node_description(const struct ipath_mad_request *smp)
{
	memcpy(smp->data, smp->port->dev->ibdev.node_desc, IB_DEVICE_NODE_DESC_MAX);
	return 0;
}

static int sma_node_info(const struct ipath_mad_request *smp)
{
	const struct ipath_device *dev = smp->port->dev;
	struct ib_node_info *info = smp->data;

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
static int sma_guid_info(const struct ipath_mad_request *smp)
{
	struct ipath_port *port = smp->port;
	__be64 *guids = smp->data;
	bool changed = false;
	unsigned int i;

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

static int sma_pkey_table(const struct ipath_mad_request *smp)
{
	/* The modifier's upper half names a port, on a switch only. */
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
		/* A receive batch may still be reusing a P_Key check against the old table. */
		ipath_rx_synchronize(port->dev);
		ipath_port_event(port, IB_EVENT_PKEY_CHANGE);
	}

	for (i = 0; i < PKEY_BLOCK; i++)
		pkeys[i] = cpu_to_be16(table[i]);
	return 0;
}

static int sma_sl_to_vl_table(const struct ipath_mad_request *smp)
{
	u8 *vls = smp->port->sl_to_vl, *pairs = smp->data;
	unsigned int sl;

	for (sl = 0; sl < IPATH_SERVICE_LEVELS; sl += 2) {
		if (smp->set) {
			WRITE_ONCE(vls[sl], pairs[sl / 2] >> 4);
			WRITE_ONCE(vls[sl + 1], pairs[sl / 2] & 0xf);
		}
		pairs[sl / 2] = vls[sl] << 4 | vls[sl + 1];
	}
	return 0;
}

static int sma_vl_arbitration_table(const struct ipath_mad_request *smp)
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
static int sma_sm_info(const struct ipath_mad_request *smp)
{
	if (smp->port->capabilities & IB_PORT_SM_DISABLED)
		return IPATH_MAD_DROP;
	return smp->port->capabilities & IB_PORT_SM ? IPATH_MAD_PASS : IPATH_MAD_UNSUPPORTED;
}

#define SMA_ANY_REQUEST		(IPATH_MAD_SETTABLE | IPATH_MAD_MODIFIER)

static const struct ipath_mad_attribute sma_attributes[] = {
	{ IB_SMP_ATTR_NODE_DESC, sma_node_description },
	{ IB_SMP_ATTR_NODE_INFO, sma_node_info },
	{ IB_SMP_ATTR_GUID_INFO, sma_guid_info, IPATH_MAD_SETTABLE },
	{ IB_SMP_ATTR_PORT_INFO, ipath_sma_port_info, SMA_ANY_REQUEST },
	{ IB_SMP_ATTR_PKEY_TABLE, sma_pkey_table, SMA_ANY_REQUEST },
	{ IB_SMP_ATTR_SL_TO_VL_TABLE, sma_sl_to_vl_table, SMA_ANY_REQUEST },
	{ IB_SMP_ATTR_VL_ARB_TABLE, sma_vl_arbitration_table, SMA_ANY_REQUEST },
	{ IB_SMP_ATTR_SM_INFO, sma_sm_info, SMA_ANY_REQUEST },
	{}
};

int ipath_sma(struct ipath_mad_request *smp)
{
	const struct ib_mad_hdr *header = &smp->mad->mad_hdr;
	bool repress = header->method == IB_MGMT_METHOD_TRAP_REPRESS;
	/* PortInfo can be about another port, whose M_Key then counts as well. */
	u32 other = header->attr_id == IB_SMP_ATTR_PORT_INFO ? smp->modifier & ~BIT(31) : 0;

	if (!repress && other && other != smp->entry_port) {
		guard(mutex)(&smp->port->mutex);
		if (!sma_check_mkey(smp))
			return IPATH_MAD_DROP;
		if (other > smp->port->dev->info.ports)
			return IPATH_MAD_BAD_VALUE;
		smp->port = &smp->port->dev->ports[other - 1];
	}

	guard(mutex)(&smp->port->mutex);
	if (!sma_check_mkey(smp))
		return IPATH_MAD_DROP;
	if (repress) {
		ipath_trap_repress(smp->port, header->tid);
		return IPATH_MAD_DROP;
	}
	if (!smp->set)
		memset(smp->data, 0, IB_SMP_DATA_SIZE);
	return ipath_mad_dispatch(sma_attributes, smp);
}
