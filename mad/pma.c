// SPDX-License-Identifier: GPL-2.0
/*
 * The performance management agent, which also feeds a port's counters in sysfs.
 * The counters under it run freely; clearing one remembers its value as a base.
 */
#include <rdma/ib_pma.h>

#include "mad/agent.h"

#define PMA_SEL_RCV_CONSTRAINT_ERRORS	cpu_to_be16(0x0100)

struct pma_query {
	struct ipath_port *port;
	u64 *bases;		/* one for each bit of CounterSelect */
	__be16 clear;		/* the CounterSelect of a Set */
};

static u64 pma_since_clear(const struct pma_query *q, __be16 select, u64 count)
{
	u64 *base = &q->bases[__ffs(be16_to_cpu(select))];

	if (q->clear & select)
		*base = count;
	/* A difference of two counters can fall back while packets are under way. */
	return max_t(s64, count - *base, 0);
}

static u64 pma_link_count(const struct pma_query *q, enum ipath_link_counter counter)
{
	return ipath_link_count(q->port->dev->chip, q->port->index, counter);
}

/* Reads one of the link's counters for a field that saturates at @max. */
static u32 pma_read(const struct pma_query *q, __be16 select, enum ipath_link_counter counter,
		    u32 max)
{
	return min_t(u64, pma_since_clear(q, select, pma_link_count(q, counter)), max);
}

#define PMA_BE16(q, select, counter)	cpu_to_be16(pma_read(q, select, counter, U16_MAX))
#define PMA_BE32(q, select, counter)	cpu_to_be32(pma_read(q, select, counter, U32_MAX))
#define PMA_BE64(q, select, count)	cpu_to_be64(pma_since_clear(q, select, count))

static void pma_fill(const struct pma_query *q, struct ib_pma_portcounters *p)
{
	u64 bad_pkeys = ipath_stat_sum(q->port, IPATH_PKEY_VIOLATIONS);

	p->symbol_error_counter = PMA_BE16(q, IB_PMA_SEL_SYMBOL_ERROR, IPATH_LINK_SYMBOL_ERRORS);
	p->link_error_recovery_counter =
		pma_read(q, IB_PMA_SEL_LINK_ERROR_RECOVERY, IPATH_LINK_RECOVERIES, U8_MAX);
	p->link_downed_counter = pma_read(q, IB_PMA_SEL_LINK_DOWNED, IPATH_LINK_DOWNED, U8_MAX);
	p->port_rcv_errors = PMA_BE16(q, IB_PMA_SEL_PORT_RCV_ERRORS, IPATH_LINK_RECEIVE_ERRORS);
	p->port_rcv_remphys_errors =
		PMA_BE16(q, IB_PMA_SEL_PORT_RCV_REMPHYS_ERRORS, IPATH_LINK_REMOTE_ERRORS);
	p->port_xmit_discards =
		PMA_BE16(q, IB_PMA_SEL_PORT_XMIT_DISCARDS, IPATH_LINK_SEND_DISCARDS);
	p->port_rcv_constraint_errors =
		min_t(u64, pma_since_clear(q, PMA_SEL_RCV_CONSTRAINT_ERRORS, bad_pkeys), U8_MAX);
	p->link_overrun_errors = pma_read(q, IB_PMA_SEL_LOCAL_LINK_INTEGRITY_ERRORS,
					  IPATH_LINK_INTEGRITY_ERRORS, 0xf) << 4;
	p->link_overrun_errors |= pma_read(q, IB_PMA_SEL_EXCESSIVE_BUFFER_OVERRUNS,
					   IPATH_LINK_OVERRUNS, 0xf);
	p->vl15_dropped = PMA_BE16(q, IB_PMA_SEL_PORT_VL15_DROPPED, IPATH_LINK_VL15_DROPPED);
	p->port_xmit_data = PMA_BE32(q, IB_PMA_SEL_PORT_XMIT_DATA, IPATH_LINK_SENT_DWORDS);
	p->port_rcv_data = PMA_BE32(q, IB_PMA_SEL_PORT_RCV_DATA, IPATH_LINK_RECEIVED_DWORDS);
	p->port_xmit_packets = PMA_BE32(q, IB_PMA_SEL_PORT_XMIT_PACKETS, IPATH_LINK_SENT_PACKETS);
	p->port_rcv_packets = PMA_BE32(q, IB_PMA_SEL_PORT_RCV_PACKETS, IPATH_LINK_RECEIVED_PACKETS);
}

static void pma_fill_ext(const struct pma_query *q, struct ib_pma_portcounters_ext *p)
{
	u64 xmit_data = pma_link_count(q, IPATH_LINK_SENT_DWORDS);
	u64 rcv_data = pma_link_count(q, IPATH_LINK_RECEIVED_DWORDS);
	u64 xmit = pma_link_count(q, IPATH_LINK_SENT_PACKETS);
	u64 rcv = pma_link_count(q, IPATH_LINK_RECEIVED_PACKETS);
	u64 mc_xmit = ipath_stat_sum(q->port, IPATH_MULTICAST_SENT);
	u64 mc_rcv = ipath_stat_sum(q->port, IPATH_MULTICAST_RECEIVED);

	p->port_xmit_data = PMA_BE64(q, IB_PMA_SELX_PORT_XMIT_DATA, xmit_data);
	p->port_rcv_data = PMA_BE64(q, IB_PMA_SELX_PORT_RCV_DATA, rcv_data);
	p->port_xmit_packets = PMA_BE64(q, IB_PMA_SELX_PORT_XMIT_PACKETS, xmit);
	p->port_rcv_packets = PMA_BE64(q, IB_PMA_SELX_PORT_RCV_PACKETS, rcv);
	p->port_unicast_xmit_packets =
		PMA_BE64(q, IB_PMA_SELX_PORT_UNI_XMIT_PACKETS, xmit - mc_xmit);
	p->port_unicast_rcv_packets = PMA_BE64(q, IB_PMA_SELX_PORT_UNI_RCV_PACKETS, rcv - mc_rcv);
	p->port_multicast_xmit_packets = PMA_BE64(q, IB_PMA_SELX_PORT_MULTI_XMIT_PACKETS, mc_xmit);
	p->port_multicast_rcv_packets = PMA_BE64(q, IB_PMA_SELX_PORT_MULTI_RCV_PACKETS, mc_rcv);
}

/* PortCounters and PortCountersExtended begin with the same selectors. */
static int pma_port_counters(const struct ipath_mad_request *request)
{
	const size_t selectors = offsetofend(struct ib_pma_portcounters, counter_select);
	const struct ib_pma_portcounters *p = request->data;
	struct ib_device *ibdev = &request->port->dev->ibdev;
	struct pma_query q = { .clear = request->set ? p->counter_select : 0 };

	if (p->port_select > ibdev->phys_port_cnt)
		return IPATH_MAD_BAD_VALUE;
	/* perfquery asks for port 0 when it is given none. */
	q.port = ipath_port(ibdev, p->port_select ?: request->entry_port);
	memset(request->data + selectors, 0, sizeof_field(struct ib_pma_mad, data) - selectors);

	guard(mutex)(&q.port->mutex);
	if (request->mad->mad_hdr.attr_id == IB_PMA_PORT_COUNTERS) {
		q.bases = q.port->counter_base;
		pma_fill(&q, request->data);
	} else {
		q.bases = q.port->wide_counter_base;
		pma_fill_ext(&q, request->data);
	}
	return 0;
}

static int pma_class_port_info(const struct ipath_mad_request *request)
{
	memset(request->data, 0, sizeof_field(struct ib_pma_mad, data));
	ipath_class_port_info(request->data, 1, IB_PMA_CLASS_CAP_EXT_WIDTH);
	return 0;
}

const struct ipath_mad_attribute ipath_pma_attributes[] = {
	{ IB_PMA_CLASS_PORT_INFO, pma_class_port_info },
	{ IB_PMA_PORT_COUNTERS, pma_port_counters, IPATH_MAD_SETTABLE },
	{ IB_PMA_PORT_COUNTERS_EXT, pma_port_counters, IPATH_MAD_SETTABLE },
	{}
};
