// SPDX-License-Identifier: GPL-2.0
/*
 * The verbs that ask about a port, or change it.
 */
#include "mad/mad.h"
#include "verbs/verbs.h"

int ipath_query_port(struct ib_device *ibdev, u32 port_num, struct ib_port_attr *attr)
{
	struct ipath_port *port = ipath_port(ibdev, port_num);

	attr->max_mtu = IB_MTU_4096;
	attr->gid_tbl_len = IPATH_GUIDS;
	attr->pkey_tbl_len = IPATH_PKEYS;
	attr->max_msg_sz = IPATH_MAX_MESSAGE;
	attr->max_vl_num = ipath_vl_code(IPATH_DATA_VLS);

	guard(mutex)(&port->mutex);
	attr->state = port->state;
	attr->phys_state = port->link.physical;
	attr->active_width = port->link.width;
	attr->active_speed = port->link.speed;
	attr->active_mtu = port->mtu;
	attr->port_cap_flags = port->capabilities;
	attr->subnet_prefix = be64_to_cpu(port->gid_prefix);
	attr->lid = port->lid;
	attr->lmc = port->lmc;
	attr->sm_lid = port->sm_lid;
	attr->sm_sl = port->sm_sl;
	attr->subnet_timeout = port->subnet_timeout;
	attr->bad_pkey_cntr = ipath_port_violations(port, IPATH_PKEY_VIOLATIONS);
	attr->qkey_viol_cntr = ipath_port_violations(port, IPATH_QKEY_VIOLATIONS);
	return 0;
}

int ipath_modify_port(struct ib_device *ibdev, u32 port_num, int mask,
		      struct ib_port_modify *modify)
{
	struct ipath_port *port = ipath_port(ibdev, port_num);
	u32 before;

	if (mask & ~(IB_PORT_SHUTDOWN | IB_PORT_RESET_QKEY_CNTR))
		return ipath_refuse(ibdev, -EOPNOTSUPP, "port mask %#x has unknown bits", mask);

	guard(mutex)(&port->mutex);
	before = port->capabilities;
	port->capabilities = (before | modify->set_port_cap_mask) & ~modify->clr_port_cap_mask;
	if (port->capabilities != before)
		ipath_trap_change(port, false);
	if (mask & IB_PORT_RESET_QKEY_CNTR)
		port->qkey_violations_base = ipath_stat_sum(port, IPATH_QKEY_VIOLATIONS);
	if (mask & IB_PORT_SHUTDOWN)
		ipath_port_command(port, IB_PORT_DOWN, IB_PORT_PHYS_STATE_DISABLED);
	return 0;
}

int ipath_get_port_immutable(struct ib_device *ibdev, u32 port_num,
			     struct ib_port_immutable *immutable)
{
	immutable->pkey_tbl_len = IPATH_PKEYS;
	immutable->gid_tbl_len = IPATH_GUIDS;
	immutable->core_cap_flags = RDMA_CORE_PORT_IBA_IB;
	immutable->max_mad_size = IB_MGMT_MAD_SIZE;
	return 0;
}

int ipath_query_gid(struct ib_device *ibdev, u32 port_num, int index, union ib_gid *gid)
{
	struct ipath_port *port = ipath_port(ibdev, port_num);

	if (ipath_over(ibdev, "the GID's index", index, IPATH_GUIDS - 1))
		return -EINVAL;
	gid->global.interface_id = READ_ONCE(port->guids[index]);
	/* An entry with no GUID has the prefix too: ib_core caches that of the last entry. */
	gid->global.subnet_prefix = READ_ONCE(port->gid_prefix);
	return 0;
}

int ipath_query_pkey(struct ib_device *ibdev, u32 port_num, u16 index, u16 *pkey)
{
	if (ipath_over(ibdev, "pkey_index", index, IPATH_PKEYS - 1))
		return -EINVAL;
	*pkey = READ_ONCE(ipath_port(ibdev, port_num)->pkeys[index]);
	return 0;
}
