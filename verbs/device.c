// SPDX-License-Identifier: GPL-2.0
/*
 * The device as ib_core sees it: its attributes and its ports', the verbs that
 * need no state, and the table of all the rest.
 */
#include <linux/module.h>
#include <linux/utsname.h>

#include "mad/mad.h"
#include "verbs/verbs.h"

/* The version at which the ipathverbs provider maps its rings. */
#define ABI_VERSION	2

/* 4.096 us << 12: an ACK may wait for a busy CPU. */
#define ACK_DELAY	12

static int ipath_query_device(struct ib_device *ibdev, struct ib_device_attr *attr,
			      struct ib_udata *udata)
{
	const struct ipath_device *dev = to_ipath(ibdev);

	*attr = (struct ib_device_attr){
		.sys_image_guid = READ_ONCE(dev->system_guid),
		.vendor_id = IPATH_OUI,
		.vendor_part_id = IPATH_PCI_DEVICE,
		.hw_ver = dev->info.revision,
		.device_cap_flags = IB_DEVICE_BAD_PKEY_CNTR | IB_DEVICE_BAD_QKEY_CNTR |
				    IB_DEVICE_AUTO_PATH_MIG | IB_DEVICE_CHANGE_PHY_PORT |
				    IB_DEVICE_SHUTDOWN_PORT | IB_DEVICE_PORT_ACTIVE_EVENT |
				    IB_DEVICE_SYS_IMAGE_GUID | IB_DEVICE_RC_RNR_NAK_GEN |
				    IB_DEVICE_SRQ_RESIZE | IB_DEVICE_MEM_MGT_EXTENSIONS,
		.max_mr_size = U64_MAX,
		.page_size_cap = GENMASK_ULL(31, PAGE_SHIFT),
		.max_mr = IPATH_MAX_MR,
		.max_fast_reg_page_list_len = IPATH_MAX_FAST_PAGES,
		.max_pd = IPATH_MAX_PD,
		.max_ah = IPATH_MAX_AH,
		.max_qp = IPATH_MAX_QP,
		.max_qp_wr = IPATH_MAX_QP_WR,
		.max_send_sge = IPATH_MAX_SGE,
		.max_recv_sge = IPATH_MAX_SGE,
		.max_sge_rd = IPATH_MAX_SGE,
		.max_qp_rd_atom = IPATH_MAX_DEST_RD_ATOMIC,
		.max_qp_init_rd_atom = IPATH_MAX_RD_ATOMIC,
		.max_res_rd_atom = IPATH_MAX_DEST_RD_ATOMIC * IPATH_MAX_QP,
		.atomic_cap = IB_ATOMIC_GLOB,
		.max_cq = IPATH_MAX_CQ,
		.max_cqe = IPATH_MAX_CQE,
		.max_srq = IPATH_MAX_SRQ,
		.max_srq_wr = IPATH_MAX_SRQ_WR,
		.max_srq_sge = IPATH_MAX_SRQ_SGE,
		.max_mcast_grp = IPATH_MAX_MCAST_GROUPS,
		.max_mcast_qp_attach = IPATH_MAX_GROUP_QPS,
		.max_total_mcast_qp_attach = IPATH_MAX_MCAST_MEMBERS,
		.max_pkeys = IPATH_PKEYS,
		.local_ca_ack_delay = ACK_DELAY,
	};
	return ib_no_udata_io(udata);
}

static int ipath_modify_device(struct ib_device *ibdev, int mask, struct ib_device_modify *modify)
{
	struct ipath_device *dev = to_ipath(ibdev);
	unsigned int i;

	if (mask & ~(IB_DEVICE_MODIFY_SYS_IMAGE_GUID | IB_DEVICE_MODIFY_NODE_DESC))
		return ipath_refuse(ibdev, -EOPNOTSUPP, "device mask %#x has unknown bits", mask);
	if (mask & IB_DEVICE_MODIFY_SYS_IMAGE_GUID)
		WRITE_ONCE(dev->system_guid, cpu_to_be64(modify->sys_image_guid));
	if (mask & IB_DEVICE_MODIFY_NODE_DESC)
		memcpy(ibdev->node_desc, modify->node_desc, IB_DEVICE_NODE_DESC_MAX);

	for (i = 0; i < dev->info.ports; i++) {
		struct ipath_port *port = &dev->ports[i];

		guard(mutex)(&port->mutex);
		if (mask & IB_DEVICE_MODIFY_SYS_IMAGE_GUID)
			ipath_trap_system_guid(port);
		if (mask & IB_DEVICE_MODIFY_NODE_DESC)
			ipath_trap_change(port, true);
	}
	return 0;
}

static int ipath_query_port(struct ib_device *ibdev, u32 port_num, struct ib_port_attr *attr)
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

static int ipath_modify_port(struct ib_device *ibdev, u32 port_num, int mask,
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

static int ipath_get_port_immutable(struct ib_device *ibdev, u32 port_num,
				    struct ib_port_immutable *immutable)
{
	immutable->pkey_tbl_len = IPATH_PKEYS;
	immutable->gid_tbl_len = IPATH_GUIDS;
	immutable->core_cap_flags = RDMA_CORE_PORT_IBA_IB;
	immutable->max_mad_size = IB_MGMT_MAD_SIZE;
	return 0;
}

static int ipath_query_gid(struct ib_device *ibdev, u32 port_num, int index, union ib_gid *gid)
{
	struct ipath_port *port = ipath_port(ibdev, port_num);

	if (ipath_over(ibdev, "the GID's index", index, IPATH_GUIDS - 1))
		return -EINVAL;
	gid->global.interface_id = READ_ONCE(port->guids[index]);
	/* An entry with no GUID has the prefix too: ib_core caches that of the last entry. */
	gid->global.subnet_prefix = READ_ONCE(port->gid_prefix);
	return 0;
}

static int ipath_query_pkey(struct ib_device *ibdev, u32 port_num, u16 index, u16 *pkey)
{
	if (ipath_over(ibdev, "pkey_index", index, IPATH_PKEYS - 1))
		return -EINVAL;
	*pkey = READ_ONCE(ipath_port(ibdev, port_num)->pkeys[index]);
	return 0;
}

static int ipath_alloc_ucontext(struct ib_ucontext *context, struct ib_udata *udata)
{
	return ib_no_udata_io(udata);
}

/* Also stands for disassociation: a mapped ring is plain memory, and may stay mapped. */
static void ipath_release_ucontext(struct ib_ucontext *context)
{
}

static int ipath_alloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	return ib_no_udata_io(udata) ?:
	       ipath_quota_take(pd->device, "PDs", &to_ipath(pd->device)->pd_count, IPATH_MAX_PD);
}

static int ipath_dealloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	int err = ib_no_udata_io(udata);

	if (!err)
		atomic_dec(&to_ipath(pd->device)->pd_count);
	return err;
}

static const struct ib_device_ops ipath_ops = {
	.owner = THIS_MODULE,
	/* The ipathverbs provider binds to devices with this ID. */
	.driver_id = RDMA_DRIVER_QIB,
	.uverbs_abi_ver = ABI_VERSION,
	.uverbs_robust_udata = true,

	.alloc_hw_device_stats = ipath_alloc_hw_device_stats,
	.alloc_hw_port_stats = ipath_alloc_hw_port_stats,
	.alloc_mr = ipath_alloc_mr,
	.alloc_pd = ipath_alloc_pd,
	.alloc_ucontext = ipath_alloc_ucontext,
	.attach_mcast = ipath_attach_mcast,
	.create_ah = ipath_create_ah,
	.create_cq = ipath_create_cq,
	.create_qp = ipath_create_qp,
	.create_srq = ipath_create_srq,
	.create_user_ah = ipath_create_ah,
	.dealloc_pd = ipath_dealloc_pd,
	.dealloc_ucontext = ipath_release_ucontext,
	.dereg_mr = ipath_dereg_mr,
	.destroy_ah = ipath_destroy_ah,
	.destroy_cq = ipath_destroy_cq,
	.destroy_qp = ipath_destroy_qp,
	.destroy_srq = ipath_destroy_srq,
	.detach_mcast = ipath_detach_mcast,
	.device_group = &ipath_device_group,
	.disassociate_ucontext = ipath_release_ucontext,
	.fill_res_qp_entry = ipath_fill_res_qp_entry,
	.get_dma_mr = ipath_get_dma_mr,
	.get_hw_stats = ipath_get_hw_stats,
	.get_port_immutable = ipath_get_port_immutable,
	.map_mr_sg = ipath_map_mr_sg,
	.mmap = ipath_mmap,
	.mmap_free = ipath_mmap_free,
	.modify_device = ipath_modify_device,
	.modify_port = ipath_modify_port,
	.modify_qp = ipath_modify_qp,
	.modify_srq = ipath_modify_srq,
	.poll_cq = ipath_poll_cq,
	.port_groups = ipath_port_groups,
	.post_recv = ipath_post_recv,
	.post_send = ipath_post_send,
	.post_srq_recv = ipath_post_srq_recv,
	.pre_destroy_cq = ipath_pre_destroy_cq,
	.process_mad = ipath_process_mad,
	.query_ah = ipath_query_ah,
	.query_device = ipath_query_device,
	.query_gid = ipath_query_gid,
	.query_pkey = ipath_query_pkey,
	.query_port = ipath_query_port,
	.query_qp = ipath_query_qp,
	.query_srq = ipath_query_srq,
	.reg_user_mr = ipath_reg_user_mr,
	.req_notify_cq = ipath_req_notify_cq,
	.resize_user_cq = ipath_resize_cq,

	INIT_RDMA_OBJ_SIZE(ib_ah, ipath_ah, ibah),
	INIT_RDMA_OBJ_SIZE(ib_cq, ipath_cq, ibcq),
	INIT_RDMA_OBJ_SIZE(ib_pd, ipath_pd, ibpd),
	INIT_RDMA_OBJ_SIZE(ib_qp, ipath_qp, ibqp),
	INIT_RDMA_OBJ_SIZE(ib_srq, ipath_srq, ibsrq),
	INIT_RDMA_OBJ_SIZE(ib_ucontext, ipath_ucontext, ibucontext),
};

int ipath_verbs_register(struct ipath_device *dev)
{
	struct ib_device *ibdev = &dev->ibdev;

	ibdev->dev.parent = dev->parent;
	ibdev->node_type = RDMA_NODE_IB_CA;
	ibdev->node_guid = cpu_to_be64(dev->info.guid);
	ibdev->phys_port_cnt = dev->info.ports;
	ibdev->num_comp_vectors = num_present_cpus();
	dev->system_guid = ibdev->node_guid;
	snprintf(ibdev->node_desc, sizeof(ibdev->node_desc), "%.48s %s", init_utsname()->nodename,
		 dev->info.board);

	/* The provider posts receives and polls by itself, in the mapped rings. */
	ibdev->uverbs_cmd_mask |= BIT_ULL(IB_USER_VERBS_CMD_POST_SEND) |
				  BIT_ULL(IB_USER_VERBS_CMD_REQ_NOTIFY_CQ);
	ib_set_device_ops(ibdev, &ipath_ops);

	/* A region's segments are mapped whole, and cut into packets later. */
	dma_set_max_seg_size(ibdev->dev.parent, UINT_MAX);
	dma_set_seg_boundary(ibdev->dev.parent, ULONG_MAX);

	/* With no DMA device, the addresses that upper layers give us are the kernel's. */
	return ib_register_device(ibdev, "ipath%d", NULL);
}
