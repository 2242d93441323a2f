// SPDX-License-Identifier: GPL-2.0
/*
 * ib_core offers each MAD to the driver before any registered agent. This file
 * picks out the requests for the SMA, the PMA and the CCA, fills in the headers
 * of their responses, and holds what they share.
 */
#include "mad/agent.h"

#define CLASS_VERSION	1

/* 4.096 us << 18, about a second. */
#define RESPONSE_TIME	18

/*
 * Checks an M_Key or a CC_Key. The request needs it if the key's protection level
 * is at least @protection. If no request brings the right key within a lease of a
 * violation, the protection ends, so that a lost key can be read again.
 */
bool ipath_mad_key_check(struct ipath_management_key *key, __be64 offered, u8 protection)
{
	if (key->expiring && time_after_eq(jiffies, key->expiry)) {
		key->expiring = false;
		key->protection = 0;
	}

	if (!key->value || offered == key->value) {
		key->expiring = false;
		return true;
	}
	if (key->protection < protection)
		return true;

	if (key->lease && !key->expiring) {
		key->expiring = true;
		key->expiry = jiffies + (unsigned long)key->lease * HZ;
	}
	key->violations += key->violations < U16_MAX;
	return false;
}

void ipath_class_port_info(struct ib_class_port_info *info, u8 version, __be16 capabilities)
{
	memset(info, 0, sizeof(*info));
	info->base_version = IB_MGMT_BASE_VERSION;
	info->class_version = version;
	info->capability_mask = capabilities;
	ib_set_cpi_resp_time(info, RESPONSE_TIME);
}

int ipath_mad_dispatch(const struct ipath_mad_attribute *table,
		       const struct ipath_mad_request *request)
{
	while (table->handler && table->id != request->mad->mad_hdr.attr_id)
		table++;
	if (!table->handler || (request->set && !(table->flags & IPATH_MAD_SETTABLE)))
		return IPATH_MAD_UNSUPPORTED;
	if (request->modifier && !(table->flags & IPATH_MAD_MODIFIER))
		return IPATH_MAD_BAD_VALUE;
	return table->handler(request);
}

static int mad_call_agent(struct ipath_mad_request *request)
{
	const struct ib_mad_hdr *header = &request->mad->mad_hdr;
	u8 method = header->method;
	bool repress = method == IB_MGMT_METHOD_TRAP_REPRESS;
	bool congestion = header->mgmt_class == IB_MGMT_CLASS_CONG_MGMT;
	bool subnet = header->mgmt_class == IB_MGMT_CLASS_SUBN_LID_ROUTED ||
		      header->mgmt_class == IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE;

	if (!subnet && !congestion && header->mgmt_class != IB_MGMT_CLASS_PERF_MGMT)
		return IPATH_MAD_PASS;
	if ((method & IB_MGMT_METHOD_RESP) || method == IB_MGMT_METHOD_TRAP ||
	    method == IB_MGMT_METHOD_SEND || method == IB_MGMT_METHOD_REPORT ||
	    (repress && !subnet))
		return IPATH_MAD_PASS;
	if (method != IB_MGMT_METHOD_GET && method != IB_MGMT_METHOD_SET && !repress)
		return IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD;
	if (header->class_version != (congestion ? IPATH_CC_CLASS_VERSION : CLASS_VERSION))
		return repress ? IPATH_MAD_DROP : IB_MGMT_MAD_STATUS_BAD_VERSION;

	if (subnet)
		return ipath_sma(request);
	return congestion ? ipath_cca(request) : ipath_mad_dispatch(ipath_pma_attributes, request);
}

int ipath_process_mad(struct ib_device *ibdev, int flags, u32 port_num, const struct ib_wc *wc,
		      const struct ib_grh *grh, const struct ib_mad *in, struct ib_mad *out,
		      size_t *out_size, u16 *out_pkey_index)
{
	struct ipath_mad_request request = {
		.mad = out,
		/* The attribute is at the same offset in the MADs of all three classes. */
		.data = (void *)out + offsetof(struct ib_smp, data),
		.modifier = be32_to_cpu(in->mad_hdr.attr_mod),
		.set = in->mad_hdr.method == IB_MGMT_METHOD_SET,
		.port = ipath_port(ibdev, port_num),
		.entry_port = port_num,
		.slid = wc ? wc->slid : 0,
		.ignore_mkey = flags & IB_MAD_IGNORE_MKEY,
	};
	int status;

	*out = *in;
	status = mad_call_agent(&request);
	if (status == IPATH_MAD_PASS)
		return IB_MAD_RESULT_SUCCESS;
	if (status == IPATH_MAD_DROP)
		return IB_MAD_RESULT_SUCCESS | IB_MAD_RESULT_CONSUMED;

	out->mad_hdr.method = IB_MGMT_METHOD_GET_RESP;
	out->mad_hdr.status = cpu_to_be16(status);
	if (out->mad_hdr.mgmt_class == IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE)
		out->mad_hdr.status |= IB_SMP_DIRECTION;
	return IB_MAD_RESULT_SUCCESS | IB_MAD_RESULT_REPLY;
}

static int mad_add_device(struct ib_device *ibdev)
{
	if (ibdev->ops.process_mad != ipath_process_mad)
		return -EOPNOTSUPP;
	ipath_traps_start(ibdev);
	/* Any client data tells ipath_diag_switch() that QP1 is there. */
	ib_set_client_data(ibdev, &ipath_mad_client, ibdev);
	return 0;
}

static void mad_remove_device(struct ib_device *ibdev, void *data)
{
	ipath_diag_remove(ibdev);
	ipath_traps_stop(ibdev);
}

/* A change of namespace also destroys QP0 and QP1. Only a client is told in time to unregister. */
struct ib_client ipath_mad_client = {
	.name = "ipath_mad",
	.add = mad_add_device,
	.remove = mad_remove_device,
};
