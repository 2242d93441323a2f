// SPDX-License-Identifier: GPL-2.0
/*
 * Address vectors, in the form from which headers are built, and the address
 * handles that hold one. The verbs here may be called in any context.
 */
#include "verbs/verbs.h"

/* The core has checked the port and the source GID. */
int ipath_path_check(struct ib_device *ibdev, const struct rdma_ah_attr *attr)
{
	const struct ib_global_route *grh = rdma_ah_read_grh(attr);

	if (attr->type != RDMA_AH_ATTR_TYPE_IB)
		return ipath_refuse(ibdev, -EINVAL, "the address is not InfiniBand's");
	if (ipath_over(ibdev, "sl", rdma_ah_get_sl(attr), IPATH_SERVICE_LEVELS - 1))
		return -EINVAL;
	if ((rdma_ah_get_ah_flags(attr) & IB_AH_GRH) &&
	    (ipath_over(ibdev, "sgid_index", grh->sgid_index, IPATH_GUIDS - 1) ||
	     ipath_over(ibdev, "flow_label", grh->flow_label, FIELD_MAX(GRH_FLOW))))
		return -EINVAL;
	return 0;
}

/* Does not set the path's port, P_Key index and timeout, which come from other attributes. */
void ipath_path_set(struct ipath_path *path, const struct rdma_ah_attr *attr)
{
	const struct ib_global_route *grh = rdma_ah_read_grh(attr);
	int rate = ib_rate_to_mult(rdma_ah_get_static_rate(attr));

	path->dlid = rdma_ah_get_dlid(attr);
	path->sl = rdma_ah_get_sl(attr);
	path->path_bits = rdma_ah_get_path_bits(attr);
	path->static_rate = rdma_ah_get_static_rate(attr);
	path->rate = clamp(rate, 0, U8_MAX);

	path->class_flow = 0;
	if (!(rdma_ah_get_ah_flags(attr) & IB_AH_GRH))
		return;
	path->class_flow = cpu_to_be32(FIELD_PREP(GRH_VERSION, IB_GRH_VERSION) |
				       FIELD_PREP(GRH_CLASS, grh->traffic_class) |
				       FIELD_PREP(GRH_FLOW, grh->flow_label));
	path->dgid = grh->dgid;
	path->sgid_index = grh->sgid_index;
	path->hop_limit = grh->hop_limit;
}

void ipath_path_get(const struct ipath_path *path, struct rdma_ah_attr *attr)
{
	u32 class_flow = be32_to_cpu(path->class_flow);
	union ib_gid dgid = path->dgid;

	*attr = (struct rdma_ah_attr){ .type = RDMA_AH_ATTR_TYPE_IB };
	rdma_ah_set_port_num(attr, path->port + 1);
	rdma_ah_set_dlid(attr, path->dlid);
	rdma_ah_set_sl(attr, path->sl);
	rdma_ah_set_path_bits(attr, path->path_bits);
	rdma_ah_set_static_rate(attr, path->static_rate);
	if (class_flow)
		rdma_ah_set_grh(attr, &dgid, FIELD_GET(GRH_FLOW, class_flow), path->sgid_index,
				path->hop_limit, FIELD_GET(GRH_CLASS, class_flow));
}

/* Kernel AHs are outside the users' quota: without an AH, ib_core cannot respond to a MAD. */
int ipath_create_ah(struct ib_ah *ibah, struct rdma_ah_init_attr *init, struct ib_udata *udata)
{
	struct ipath_device *dev = to_ipath(ibah->device);
	struct ipath_ah *ah = to_ipath_ah(ibah);
	int err;

	ah->count = udata ? &dev->ah_count : &dev->kernel_ah_count;
	err = ib_no_udata_io(udata) ?: ipath_path_check(ibah->device, init->ah_attr) ?:
	      ipath_quota_take(ibah->device, "AHs", ah->count, udata ? IPATH_MAX_AH : INT_MAX);
	if (err)
		return err;
	ipath_path_set(&ah->path, init->ah_attr);
	ah->path.port = rdma_ah_get_port_num(init->ah_attr) - 1;
	return 0;
}

int ipath_query_ah(struct ib_ah *ibah, struct rdma_ah_attr *attr)
{
	ipath_path_get(&to_ipath_ah(ibah)->path, attr);
	return 0;
}

/* A WQE holds a copy of the path, so nothing refers to the handle. */
int ipath_destroy_ah(struct ib_ah *ibah, u32 flags)
{
	atomic_dec(to_ipath_ah(ibah)->count);
	return 0;
}
