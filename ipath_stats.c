// SPDX-License-Identifier: GPL-2.0
/*
 * The driver's own counters, which the core shows as a port's hw_counters. They
 * are kept for each CPU, and summed when somebody asks.
 */
#include "ipath_device.h"

static const struct rdma_stat_desc names[IPATH_STATS] = {
	[IPATH_ACKS_FROM_INTERRUPT].name = "acks_from_interrupt",
	[IPATH_ACKS_FROM_TASKLET].name = "acks_from_tasklet",
	[IPATH_ACKS_HANDED_OVER].name = "acks_handed_over",
	[IPATH_PIO_PACKETS].name = "pio_packets",
	[IPATH_PIO_BYTES].name = "pio_bytes",
	[IPATH_SDMA_SENT].name = "sdma_packets",
	[IPATH_SDMA_BYTES].name = "sdma_bytes",
	[IPATH_LOOPBACK_PACKETS].name = "loopback_packets",
	[IPATH_RETRANSMITS].name = "retransmits",
	[IPATH_TIMEOUTS].name = "timeouts",
	[IPATH_RNR_NAKS_SENT].name = "rnr_naks_sent",
	[IPATH_RNR_NAKS_RECEIVED].name = "rnr_naks_received",
	[IPATH_SEQUENCE_NAKS_SENT].name = "sequence_naks_sent",
	[IPATH_SEQUENCE_NAKS_RECEIVED].name = "sequence_naks_received",
	[IPATH_DUPLICATE_REQUESTS].name = "duplicate_requests",
	[IPATH_DROPPED_PACKETS].name = "dropped_packets",
	[IPATH_BAD_PACKETS].name = "bad_packets",
	[IPATH_BAD_SOURCE].name = "bad_source",
	[IPATH_BAD_VERSION].name = "bad_version",
	[IPATH_PKEY_VIOLATIONS].name = "pkey_violations",
	[IPATH_QKEY_VIOLATIONS].name = "qkey_violations",
	[IPATH_MULTICAST_SENT].name = "multicast_sent",
	[IPATH_MULTICAST_RECEIVED].name = "multicast_received",
	[IPATH_FECNS_RECEIVED].name = "fecns_received",
	[IPATH_BECNS_SENT].name = "becns_sent",
	[IPATH_BECNS_RECEIVED].name = "becns_received",
	[IPATH_FORWARDED_PACKETS].name = "forwarded_packets",
};

const char *ipath_stat_name(enum ipath_stat stat)
{
	return names[stat].name;
}

u64 ipath_stat_sum(struct ipath_port *port, enum ipath_stat stat)
{
	unsigned int cpu;
	u64 sum = 0;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(per_cpu_ptr(port->stats, cpu)->count[stat]);
	return sum;
}

struct rdma_hw_stats *ipath_alloc_hw_port_stats(struct ib_device *ibdev, u32 port_num)
{
	return rdma_alloc_hw_stats_struct(names, IPATH_STATS, RDMA_HW_STATS_DEFAULT_LIFESPAN);
}

int ipath_get_hw_stats(struct ib_device *ibdev, struct rdma_hw_stats *stats, u32 port_num,
		       int index)
{
	unsigned int i;

	for (i = 0; i < IPATH_STATS; i++)
		stats->value[i] = ipath_stat_sum(ipath_port(ibdev, port_num), i);
	return IPATH_STATS;
}
