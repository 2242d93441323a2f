// SPDX-License-Identifier: GPL-2.0
/*
 * The core shows us each management datagram before anybody else. This file
 * picks out the requests for our agents, dresses their answers, and holds what
 * the agents share.
 */
#include "mad/diag.h"
#include "mad/mad.h"

#define CLASS_VERSION	1

/* 4.096 us << 18, about a second. */
#define RESPONSE_TIME	18

/*
 * Whether a request may proceed. It needs the key if the key's protection level
 * is at least @protection. If the key's owner stays silent for a lease after a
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
	info->base_version = IB_MGMT_BASE_VERSION;
	info->class_version = version;
	info->capability_mask = capabilities;
	ib_set_cpi_resp_time(info, RESPONSE_TIME);
}

static int ask_agent(struct ipath_port *port, struct ib_mad *mad, u16 slid, int flags)
{
	const struct ib_mad_hdr *header = &mad->mad_hdr;
	bool congestion = header->mgmt_class == IB_MGMT_CLASS_CONG_MGMT;
	bool subnet = header->mgmt_class == IB_MGMT_CLASS_SUBN_LID_ROUTED ||
		      header->mgmt_class == IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE;

	if (!subnet && !congestion && header->mgmt_class != IB_MGMT_CLASS_PERF_MGMT)
		return IPATH_MAD_PASS;

	switch (header->method) {
	case IB_MGMT_METHOD_GET:
	case IB_MGMT_METHOD_SET:
		break;
	case IB_MGMT_METHOD_TRAP_REPRESS:
		if (subnet)
			break;
		fallthrough;
	case IB_MGMT_METHOD_TRAP:
	case IB_MGMT_METHOD_SEND:
	case IB_MGMT_METHOD_REPORT:
		return IPATH_MAD_PASS;
	default:
		return header->method & IB_MGMT_METHOD_RESP ? IPATH_MAD_PASS :
							      IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD;
	}

	if (header->class_version != (congestion ? IPATH_CC_CLASS_VERSION : CLASS_VERSION))
		return header->method == IB_MGMT_METHOD_TRAP_REPRESS ?
		       IPATH_MAD_DROP : IB_MGMT_MAD_STATUS_BAD_VERSION;
	if (subnet)
		return ipath_sma(port, (struct ib_smp *)mad, slid, flags & IB_MAD_IGNORE_MKEY);
	return congestion ? ipath_cca(port, mad) : ipath_pma(port, mad);
}

int ipath_process_mad(struct ib_device *ibdev, int flags, u32 port_num, const struct ib_wc *wc,
		      const struct ib_grh *grh, const struct ib_mad *in, struct ib_mad *out,
		      size_t *out_size, u16 *out_pkey_index)
{
	int status;

	*out = *in;
	status = ask_agent(ipath_port(ibdev, port_num), out, wc ? wc->slid : 0, flags);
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
	ipath_diag_add(ibdev);
	return 0;
}

static void mad_remove_device(struct ib_device *ibdev, void *data)
{
	ipath_diag_remove(ibdev, data);
	ipath_traps_stop(ibdev);
}

/* QP0 and QP1 also go when a device changes its namespace, and a client leaves before them. */
struct ib_client ipath_mad_client = {
	.name = "ipath_mad",
	.add = mad_add_device,
	.remove = mad_remove_device,
};
