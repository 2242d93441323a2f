/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The state of a port's congestion control.
 */
#ifndef IPATH_CONGESTION_H
#define IPATH_CONGESTION_H

#include <linux/hrtimer.h>
#include <linux/spinlock.h>

#include "port/turn.h"
#include "port/wire.h"

#define IPATH_CCT_BLOCK		64
#define IPATH_CCT_BLOCKS	2
#define IPATH_CC_LOG_ENTRIES	13

/* Timers and time stamps count this many nanoseconds. */
#define IPATH_CC_TICK		1024

/* How far a flow, which is a QP or a service level, has been slowed down. */
struct ipath_throttle {
	ktime_t recovered;	/* when @index last had its step down */
	ktime_t next;		/* when its next packet may go; also read without the lock */
	u16 index;
};

/* A service level as one flow. Its QPs take turns of one packet. */
struct ipath_paced_level {
	struct ipath_throttle throttle;
	struct ipath_turn_queue turns;
	struct hrtimer timer;
};

/* The next two structures are laid out as in CACongestionSetting and CongestionLog. */
struct ipath_cc_level {
	__be16 timer;
	u8 increase;
	u8 threshold;
	u8 minimum;
	u8 reserved[3];
};

struct ipath_cc_event {
	__be32 local;		/* QP number, service level and type */
	__be32 remote;
	__be16 local_lid;
	__be16 remote_lid;
	__be32 time;
};

struct ipath_congestion {
	/* For all of it, but the queues and timers. */
	spinlock_t lock;
	u16 levels_on;		/* a bit for each service level; also read without the lock */
	bool by_level;		/* likewise */
	u16 limit;
	u16 table[IPATH_CCT_BLOCKS * IPATH_CCT_BLOCK];
	struct ipath_cc_level levels[IPATH_SERVICE_LEVELS];
	struct ipath_paced_level paced[IPATH_SERVICE_LEVELS];

	u16 event_count;
	u16 event_levels;
	u8 next_event;
	struct ipath_cc_event events[IPATH_CC_LOG_ENTRIES];
};

#endif
