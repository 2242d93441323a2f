// SPDX-License-Identifier: GPL-2.0
/*
 * Drops, before ib_core sees them, the MADs with which a peer could fill the
 * kernel's log or its memory. Runs in the receive context of QP0 or QP1.
 */
#include "mad/agent.h"
#include "mad/screen.h"

/* ib_core accepts these directed routes, and then fails to send along them. */
static bool smp_has_bad_route(const struct ib_smp *smp)
{
	if (smp->mgmt_class != IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE)
		return false;
	if (smp->status & IB_SMP_DIRECTION)
		return smp->hop_ptr > 1;
	if (smp->dr_dlid != IB_LID_PERMISSIVE)
		return false;
	return smp->hop_ptr != smp->hop_cnt || (!smp->hop_cnt && smp->dr_slid != IB_LID_PERMISSIVE);
}

/* Returns the counter of what is wrong with @packet, or IPATH_ADMITTED. */
enum ipath_stat ipath_mad_screen(const struct ipath_qp *qp, const struct ipath_packet *packet)
{
	const struct ib_vendor_mad *mad = packet->payload->memory;

	/* Only a directed route can do without LIDs. */
	if (mad->mad_hdr.mgmt_class != IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE &&
	    (packet->lrh->dlid == IB_LID_PERMISSIVE || packet->lrh->slid == IB_LID_PERMISSIVE))
		return IPATH_BAD_PACKETS;
	/* ib_core would log an error for each such MAD. */
	if (mad->mad_hdr.base_version != IB_MGMT_BASE_VERSION ||
	    smp_has_bad_route((const void *)mad))
		return IPATH_BAD_PACKETS;
	/* While the link is stalled, ib_core queues responses without limit, each with an AH. */
	if (qp->ibqp.qp_type == IB_QPT_GSI && !(mad->mad_hdr.method & IB_MGMT_METHOD_RESP) &&
	    atomic_read(&qp->dev->kernel_ah_count) >= IPATH_MAX_AH)
		return IPATH_DROPPED_PACKETS;
	if (!ipath_diag_is_request(mad))
		return IPATH_ADMITTED;
	/* Diagnostics need full membership, and the agent's completion lacks the packet's P_Key. */
	if (packet->bth->pkey != cpu_to_be16(IB_DEFAULT_PKEY_FULL))
		return IPATH_DROPPED_PACKETS;
	/* With no agent, ib_core would echo an RMPP ACK, and the peer acknowledge the echo. */
	if (!READ_ONCE(packet->port->dev->diag_ports) &&
	    (mad->rmpp_hdr.rmpp_rtime_flags & IB_MGMT_RMPP_FLAG_ACTIVE) &&
	    mad->rmpp_hdr.rmpp_type != IB_MGMT_RMPP_TYPE_DATA)
		return IPATH_DROPPED_PACKETS;
	return IPATH_ADMITTED;
}
