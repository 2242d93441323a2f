/* SPDX-License-Identifier: GPL-2.0 */
/*
 * InfiniBand as it is on the wire: header fields, and the arithmetic of
 * sequence numbers, credits and timers. Nothing here needs a device.
 */
#ifndef IPATH_WIRE_H
#define IPATH_WIRE_H

#include <linux/bitfield.h>
#include <linux/bitops.h>
#include <linux/math64.h>
#include <linux/minmax.h>
#include <linux/types.h>

struct ipath_lrh {
	__be16 control;
	__be16 dlid;
	__be16 dwords;		/* with the ICRC */
	__be16 slid;
};

#define LRH_VL			GENMASK(15, 12)
#define LRH_VERSION		GENMASK(11, 8)
#define LRH_SL			GENMASK(7, 4)
#define LRH_LNH		GENMASK(1, 0)
#define   LRH_NEXT_BTH		2
#define   LRH_NEXT_GRH		3
#define LRH_DWORDS		GENMASK(10, 0)

#define GRH_VERSION		GENMASK(31, 28)
#define GRH_CLASS		GENMASK(27, 20)
#define GRH_FLOW		GENMASK(19, 0)

struct ipath_bth {
	u8 opcode;
	u8 flags;
	__be16 pkey;
	__be32 qpn;
	__be32 psn;
};

#define BTH_SOLICITED		BIT(7)
#define BTH_MIG_REQ		BIT(6)
#define BTH_PAD			GENMASK(5, 4)
#define BTH_VERSION		GENMASK(3, 0)
#define BTH_FECN		BIT(31)	/* beside the QP number */
#define BTH_BECN		BIT(30)
#define BTH_ACK_REQ		BIT(31)	/* beside the PSN */
#define OPCODE_TRANSPORT	GENMASK(7, 5)
#define OPCODE_OPERATION	GENMASK(4, 0)

struct ipath_deth {
	__be32 qkey;
	__be32 qpn;
};

#define QKEY_USE_OWN		BIT(31)

#define AETH_SYNDROME		GENMASK(31, 24)
#define AETH_KIND		GENMASK(31, 29)
#define   AETH_KIND_ACK		0
#define   AETH_KIND_RNR		1
#define AETH_CODE		GENMASK(28, 24)
#define   AETH_NO_CREDIT_COUNT	31
#define AETH_MSN		GENMASK(23, 0)

#define CCT_SHIFT		GENMASK(15, 14)
#define CCT_MULTIPLIER		GENMASK(13, 0)

#define IPATH_SERVICE_LEVELS	16
#define IPATH_ICRC_BYTES	4
#define IPATH_QPN_MASK		0xffffffU
#define IPATH_PSN_MASK		0xffffffU
#define IPATH_MAX_MESSAGE	0x80000000U
#define IPATH_PERMISSIVE_LID	0xffffU
#define IPATH_MULTICAST_LID	0xc000U
#define IPATH_PKEY_FULL		BIT(15)
#define IPATH_DEFAULT_PREFIX	cpu_to_be64(0xfe80000000000000ULL)

static inline bool ipath_lid_is_multicast(u16 lid)
{
	return lid >= IPATH_MULTICAST_LID && lid != IPATH_PERMISSIVE_LID;
}

/* How many steps forward lead from @from to @to. */
static inline u32 ipath_psn_distance(u32 to, u32 from)
{
	return (to - from) & IPATH_PSN_MASK;
}

/* Negative if @psn is a duplicate, seen from @expected; positive if it is early. */
static inline s32 ipath_psn_compare(u32 psn, u32 expected)
{
	return sign_extend32(psn - expected, 23);
}

/* An empty message is one packet. */
static inline u32 ipath_packet_count(u32 length, unsigned int mtu_shift)
{
	return length ? ((length - 1) >> mtu_shift) + 1 : 1;
}

/* Credits and RNR timers share a scale: 0, 1, 2, 3, 4, 6, 8, 12, 16, 24... */
static inline u32 ipath_scale(unsigned int code)
{
	return code < 2 ? code : (2U + (code & 1)) << (code / 2 - 1);
}

/* The largest AETH credit code that promises no more than @credits. */
static inline unsigned int ipath_credit_code(u32 credits)
{
	unsigned int top;

	if (credits < 2)
		return credits;
	top = fls(credits) - 1;
	return min(2 * top + (credits >> (top - 1) & 1), AETH_NO_CREDIT_COUNT - 1U);
}

/* The wait that an RNR NAK asks for. Code 0 is the longest. */
static inline u32 ipath_rnr_usecs(unsigned int code)
{
	return 10 * ipath_scale(code ?: 32);
}

/*
 * How many ticks of @tick_nsecs to wait for an ACK. The nominal time is 4.096 us <<
 * @code, and a timer may take up to four times that. The first wait is the nominal
 * time, so that a lost packet costs little; those @again after it are the longest
 * allowed, for a responder whose CPU is busy. A wait begins at any point of a tick.
 */
static inline u64 ipath_ack_timeout_ticks(unsigned int code, bool again, u32 tick_nsecs)
{
	u64 nominal = 4096ULL << code, shortest = div_u64(nominal, tick_nsecs) + 2;

	return again ? max(div_u64(4 * nominal, tick_nsecs), shortest) : shortest;
}

/*
 * From the start of one packet of a flow to the start of the next, under an entry
 * of the congestion control table. The entry gives the gap after the packet; with
 * no gap the link sets the pace.
 */
static inline u64 ipath_cct_period(u16 entry, u64 packet_time)
{
	u64 gap = packet_time * FIELD_GET(CCT_MULTIPLIER, entry) >> FIELD_GET(CCT_SHIFT, entry);

	return gap ? packet_time + gap : 0;
}

/* The partitions must be the same and valid, and one member must be full. */
static inline bool ipath_pkeys_match(u16 a, u16 b)
{
	return !((a ^ b) & ~IPATH_PKEY_FULL) && (a & ~IPATH_PKEY_FULL) &&
	       ((a | b) & IPATH_PKEY_FULL);
}

/* Whether @length bytes at @address lie in a region. No sum can overflow. */
static inline bool ipath_in_bounds(u64 start, u64 size, u64 address, u64 length)
{
	return address >= start && length <= size && address - start <= size - length;
}

#endif
