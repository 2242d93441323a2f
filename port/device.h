/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A card as the transport sees it: its ports, their receive contexts, and the
 * tables of QPs, keys and multicast groups.
 */
#ifndef IPATH_DEVICE_H
#define IPATH_DEVICE_H

#include <linux/interrupt.h>
#include <linux/irq_poll.h>
#include <linux/rhashtable-types.h>
#include <linux/siphash.h>
#include <linux/unaligned.h>
#include <linux/xarray.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_verbs.h>

#include "chip/chip.h"
#include "port/congestion.h"
#include "port/turn.h"
#include "port/wire.h"
#include "trace/fault.h"

#define IPATH_PKEYS		128
#define IPATH_GUIDS		5

enum ipath_stat {
	IPATH_ACKS_FROM_INTERRUPT,
	IPATH_ACKS_FROM_TASKLET,
	IPATH_ACKS_HANDED_OVER,
	IPATH_PIO_PACKETS,
	IPATH_PIO_BYTES,
	IPATH_SDMA_SENT,
	IPATH_SDMA_BYTES,
	IPATH_LOOPBACK_PACKETS,
	IPATH_RETRANSMITS,
	IPATH_TIMEOUTS,
	IPATH_RNR_NAKS_SENT,
	IPATH_RNR_NAKS_RECEIVED,
	IPATH_SEQUENCE_NAKS_SENT,
	IPATH_SEQUENCE_NAKS_RECEIVED,
	IPATH_DUPLICATE_REQUESTS,
	IPATH_DROPPED_PACKETS,
	IPATH_BAD_PACKETS,
	IPATH_BAD_SOURCE,
	IPATH_BAD_VERSION,
	IPATH_PKEY_VIOLATIONS,
	IPATH_QKEY_VIOLATIONS,
	IPATH_MULTICAST_SENT,
	IPATH_MULTICAST_RECEIVED,
	IPATH_FECNS_RECEIVED,
	IPATH_BECNS_SENT,
	IPATH_BECNS_RECEIVED,
	IPATH_FORWARDED_PACKETS,
	IPATH_STATS,
	IPATH_ADMITTED,		/* from a check that names the counter of a packet's fault */
};

struct ipath_stats {
	u64 count[IPATH_STATS];
};

/* Why a packet is in a context's software queue. */
enum ipath_queued_kind {
	IPATH_QUEUED_IN_TURN,		/* loopback */
	IPATH_QUEUED_LONE,		/* loopback that is small and needs no turn, as with PIO */
	IPATH_QUEUED_ANSWER,		/* loopback from a receive context */
	IPATH_QUEUED_FORWARDED,		/* from another context, or our own multicast */
	IPATH_QUEUED_KINDS
};

/* A receive context. See port/context.c for who owns it. */
struct ipath_rx {
	atomic_t state;
	struct ipath_port *port;
	struct ipath_context *context;
	struct irq_poll poll;
	struct work_struct batch_work;	/* in its place, on PREEMPT_RT */

	/* The owner's. The pointers are NULL, or what this batch has found. */
	struct list_head acks;		/* QPs with an ACK to send at the end of the batch */
	struct ipath_qp *qp;
	struct ipath_qp *answered;	/* the last that it has tried to respond for */
	struct ipath_queued *copy;	/* the current packet, if it came by a queue */
	struct ipath_qp *migrated;	/* one that another context should own */
	struct ipath_mr *region;	/* with a reference */
	unsigned int work;		/* done in this batch */
	bool made_room;			/* for loopback */
	bool must_arm;

	/* For work that does not come from the chip. The numbers and flags are read without it. */
	spinlock_t queue_lock ____cacheline_aligned;
	struct list_head packets[2];	/* by whether they were forwarded */
	struct list_head flushes;
	struct list_head calls;
	unsigned int queued[IPATH_QUEUED_KINDS];
	bool has_packets[2];
	bool has_flushes;
	bool has_calls;

	struct ipath_turn_queue turns;
} ____cacheline_aligned;

/* An M_Key or a CC_Key. */
struct ipath_management_key {
	__be64 value;
	unsigned long expiry;
	u16 lease;			/* seconds */
	u16 violations;
	u8 protection;
	bool expiring;
};

enum ipath_trap_kind {
	IPATH_TRAP_CHANGE,
	IPATH_TRAP_SYSTEM_GUID,
	IPATH_TRAP_MKEY,
	IPATH_TRAP_PKEY,
	IPATH_TRAP_QKEY,
	IPATH_TRAP_KINDS
};

struct ipath_trap {
	__be64 tid;			/* 0 if there is nothing to send */
	struct ib_mad_notice_attr notice;
};

struct ipath_traps {
	/* For all of it. */
	spinlock_t lock;
	struct ib_mad_agent *agent;
	struct ipath_trap slots[IPATH_TRAP_KINDS];
	u32 serial;
	u8 turn;
	bool resting;			/* the interval after @last_sent is not over */
	unsigned long last_sent;
	struct delayed_work work;
};

struct ipath_port {
	struct ipath_device *dev;
	struct ipath_stats __percpu *stats;
	struct ipath_qp __rcu *management_qps[2];
	unsigned int index;		/* the port number less 1 */

	/* Written under @mutex; the data path reads them one at a time. */
	u8 state;
	u8 lmc;
	u16 lid;
	u8 rate;			/* in units of 2.5 Gb/s */
	u8 data_vls;
	enum ib_mtu mtu;
	u8 sl_to_vl[IPATH_SERVICE_LEVELS];
	u16 pkeys[IPATH_PKEYS];
	__be64 gid_prefix;
	__be64 guids[IPATH_GUIDS];

	/* For the link and all that management can set. */
	struct mutex mutex;
	bool open;			/* events may be dispatched */
	bool renamed;			/* while it was not Active */
	bool new_system_guid;		/* likewise */
	u8 commanded;			/* the physical state, which outlasts a suspend */
	struct ipath_link_status link;
	struct ipath_link_config config;
	struct ipath_vl_weight vl_weights[2][IPATH_VL_ARB_ENTRIES];	/* low, high */
	u32 capabilities;
	u16 sm_lid;
	u8 sm_sl;
	u8 subnet_timeout;
	struct ipath_management_key mkey;
	struct ipath_management_key cc_key;
	u64 pkey_violations_base;
	u64 qkey_violations_base;
	u64 counter_base[16];		/* by their bits in CounterSelect */
	u64 wide_counter_base[8];

	struct ipath_traps traps;
	struct ipath_congestion congestion;

	struct ipath_turn_queue sdma_turns;
	struct xarray peers;		/* by LID */
	/* For @ticket_waiters, the QPs that wait for a packet of theirs, oldest ticket first. */
	spinlock_t ticket_lock;
	struct list_head ticket_waiters;

	struct ipath_rx rx[IPATH_MAX_CONTEXTS];
};

struct ipath_key_table {
	struct rhashtable regions;
	/* For the rest. Lookups do without it. */
	struct mutex lock;
	siphash_key_t secret;
	u32 serial;
	u32 count;
};

struct ipath_mcast_table {
	struct rhltable members;
	/* For changes. Lookups do without it. */
	struct mutex lock;
	unsigned int group_count;
	unsigned int member_count;
};

/* User QPs in the error state. */
struct ipath_rq_watcher {
	/* For the lists. */
	spinlock_t lock;
	struct list_head recent;
	struct list_head idle;
	struct delayed_work work;
};

struct ipath_device {
	struct ib_device ibdev;
	struct device *parent;
	struct ipath_chip *chip;
	struct ipath_chip_info info;
	struct workqueue_struct *events;
	struct workqueue_struct *batches;	/* on PREEMPT_RT */
	__be64 system_guid;
	struct ipath_diag_port *diag_ports;	/* NULL while the diagnostics agent is off */

	struct xarray qps;
	/* For changes to @qps and the management QPs, and walks over them. */
	struct mutex qp_mutex;
	u32 next_qpn;

	struct ipath_key_table keys;
	struct ipath_mcast_table mcast;

	atomic_t pd_count;
	atomic_t ah_count;
	atomic_t kernel_ah_count;
	atomic_t cq_count;
	atomic_t srq_count;
	atomic_t qp_count;

	struct ipath_rq_watcher rq_watcher;

	struct ipath_port ports[IPATH_MAX_PORTS];
};

static inline struct ipath_device *to_ipath(struct ib_device *ibdev)
{
	return container_of(ibdev, struct ipath_device, ibdev);
}

static inline struct ipath_port *ipath_port(struct ib_device *ibdev, u32 port_num)
{
	return &to_ipath(ibdev)->ports[port_num - 1];
}

static inline void ipath_count_many(struct ipath_port *port, enum ipath_stat stat, u32 amount)
{
	this_cpu_add(port->stats->count[stat], amount);
}

static inline void ipath_count(struct ipath_port *port, enum ipath_stat stat)
{
	ipath_count_many(port, stat, 1);
}

static inline bool ipath_port_has_lid(const struct ipath_port *port, u16 lid)
{
	u16 base = READ_ONCE(port->lid);

	return base && !((lid ^ base) >> READ_ONCE(port->lmc));
}

static inline u8 ipath_path_bits(const struct ipath_port *port, u16 lid)
{
	return lid & (BIT(READ_ONCE(port->lmc)) - 1);
}

static inline bool ipath_congestion_on(const struct ipath_port *port, unsigned int sl)
{
	return READ_ONCE(port->congestion.levels_on) & BIT(sl);
}

#endif
