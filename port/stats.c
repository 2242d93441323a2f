// SPDX-License-Identifier: GPL-2.0
/*
 * The hw_counters. A port lists the driver's counters and then the chip's for that port;
 * the device lists those of the whole chip. The driver's are per CPU, and summed when read.
 */
#include "port/port.h"

/* The index in the list of one of the chip's counters. */
#define CHIP(counter)	(IPATH_STATS + (counter) - IPATH_LINK_COUNTERS)

static const struct rdma_stat_desc names[CHIP(IPATH_CHIP_COUNTERS)] = {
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
	[CHIP(IPATH_CHIP_ICRC_ERRORS)].name = "icrc_errors",
	[CHIP(IPATH_CHIP_VCRC_ERRORS)].name = "vcrc_errors",
	[CHIP(IPATH_CHIP_LPCRC_ERRORS)].name = "lpcrc_errors",
	[CHIP(IPATH_CHIP_LENGTH_ERRORS)].name = "length_errors",
	[CHIP(IPATH_CHIP_FLOW_CONTROL_ERRORS)].name = "flow_control_errors",
	[CHIP(IPATH_CHIP_LINK_OVERFLOWS)].name = "link_buffer_overflows",
	[CHIP(IPATH_CHIP_CONTEXT_OVERFLOWS)].name = "context_overflows",
	[CHIP(IPATH_CHIP_RECEIVE_DROPS)].name = "chip_receive_drops",
	[CHIP(IPATH_CHIP_SEND_DROPS)].name = "chip_send_drops",
	[CHIP(IPATH_CHIP_SEND_UNDERRUNS)].name = "send_underruns",
	[CHIP(IPATH_CHIP_CREDIT_STALLS)].name = "credit_stalls",
	[CHIP(IPATH_CHIP_LINK_CHANGES)].name = "link_status_changes",
	[CHIP(IPATH_CHIP_INTERRUPTS)].name = "interrupts",
	[CHIP(IPATH_CHIP_BUS_STALLS)].name = "bus_stalls",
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

/* @stat is an index in the list, so it may name one of the chip's counters. May sleep. */
u64 ipath_stat_read(struct ipath_port *port, unsigned int stat)
{
	if (stat < IPATH_STATS)
		return ipath_stat_sum(port, stat);
	return ipath_link_count(port->dev->chip, port->index, stat - CHIP(0));
}

struct rdma_hw_stats *ipath_alloc_hw_port_stats(struct ib_device *ibdev, u32 port_num)
{
	return rdma_alloc_hw_stats_struct(names, IPATH_PORT_STATS, RDMA_HW_STATS_DEFAULT_LIFESPAN);
}

struct rdma_hw_stats *ipath_alloc_hw_device_stats(struct ib_device *ibdev)
{
	return rdma_alloc_hw_stats_struct(names + IPATH_PORT_STATS,
					  ARRAY_SIZE(names) - IPATH_PORT_STATS,
					  RDMA_HW_STATS_DEFAULT_LIFESPAN);
}

/* Port 0 is the device. */
int ipath_get_hw_stats(struct ib_device *ibdev, struct rdma_hw_stats *stats, u32 port_num,
		       int index)
{
	struct ipath_port *port = ipath_port(ibdev, port_num ?: 1);
	int i, stat = port_num ? 0 : IPATH_PORT_STATS;

	for (i = 0; i < stats->num_counters; i++, stat++)
		if (stat < IPATH_STATS || !ipath_chip_is_lost(port->dev->chip))
			stats->value[i] = ipath_stat_read(port, stat);
	return stats->num_counters;
}
