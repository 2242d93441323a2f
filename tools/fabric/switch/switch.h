/* SPDX-License-Identifier: GPL-2.0 */
/* The switch: its tables, and what its data path and its management agents share. */
#ifndef FABRIC_SWITCH_H
#define FABRIC_SWITCH_H

#include "link.h"

#define SWITCH_MAX_PORTS	128
#define SWITCH_GUID		0x0011750000200000ULL
#define MULTICAST_LIDS		1024
#define MASK_WORDS		(SWITCH_MAX_PORTS / 16 + 1)
#define PKEYS			32
#define NO_ROUTE		0xff
#define CONGESTION_SETTING_SIZE	76

/* The common header of a MAD, and where its attribute starts */
#define MAD_SIZE		256
#define MAD_BASE_VERSION	0
#define MAD_CLASS		1
#define MAD_CLASS_VERSION	2
#define MAD_METHOD		3
#define MAD_STATUS		4
#define MAD_TID			8
#define MAD_ATTRIBUTE		16
#define MAD_MODIFIER		20
#define MAD_DATA		64
#define SMP_MKEY		24
#define SMP_DATA_SIZE		64

enum { CLASS_SUBNET = 0x01, CLASS_PERFORMANCE = 0x04, CLASS_CONGESTION = 0x21, CLASS_DIRECTED = 0x81 };
enum { METHOD_GET = 1, METHOD_SET = 2, METHOD_TRAP = 5, METHOD_REPRESS = 7, METHOD_ANSWER = 0x81 };
enum { BAD_VERSION = 0x04, BAD_ATTRIBUTE = 0x0c, BAD_VALUE = 0x1c };

/* PortInfo, which each port keeps in wire format */
#define PI_MKEY			0
#define PI_GID_PREFIX		8
#define PI_LID			16
#define PI_SM_LID		18
#define PI_CAPABILITIES		20
#define PI_MKEY_LEASE		26
#define PI_LOCAL_PORT		28
#define PI_WIDTHS_ENABLED	29
#define PI_WIDTHS_SUPPORTED	30
#define PI_WIDTH		31
#define PI_SPEEDS_STATE		32	/* supported speeds, port state */
#define PI_PHYS_DEFAULT		33	/* physical state, state after link down */
#define PI_PROTECT_LMC		34
#define PI_SPEED_ENABLED	35	/* active speed, enabled speeds */
#define PI_MTU_SM_SL		36
#define PI_VL_CAPABILITY	37
#define PI_HIGH_LIMIT		38
#define PI_HIGH_ENTRIES		39
#define PI_LOW_ENTRIES		40
#define PI_MTU_CAPABILITY	41
#define PI_STALL_LIFETIME	42
#define PI_VLS_ENFORCE		43	/* operational VLs, partition enforcement */
#define   ENFORCE_INBOUND	0x08
#define   ENFORCE_OUTBOUND	0x04
#define PI_MKEY_VIOLATIONS	44
#define PI_GUID_COUNT		50
#define PI_SUBNET_TIMEOUT	51
#define PI_RESPONSE_TIME	52
#define PI_ERROR_THRESHOLDS	53

/* SwitchInfo, likewise */
#define SI_LINEAR_CAPACITY	0
#define SI_MULTICAST_CAPACITY	4
#define SI_LINEAR_TOP		6
#define SI_DEFAULT_PORTS	8
#define SI_LIFETIME_CHANGE	11
#define   PORT_STATE_CHANGED	0x04
#define SI_PKEY_CAPACITY	14
#define SI_ENFORCEMENT		16

enum switch_counter {
	LINKS_DOWNED,
	RX_ERRORS,
	RX_RELAY_ERRORS,
	TX_DISCARDS,
	TX_PKEY_ERRORS,
	RX_PKEY_ERRORS,
	TX_DWORDS,
	RX_DWORDS,
	TX_PACKETS,
	RX_PACKETS,
	TX_UNICAST,
	RX_UNICAST,
	TX_MULTICAST,
	RX_MULTICAST,
	SWITCH_COUNTERS
};

/* Of an output's queue, since they were last reset. */
struct queue_stats {
	u64 packets, marked;
	u64 found; /* the bytes that each packet found there, summed */
	u32 peak;
};

struct switch_port {
	struct ib_switch *sw;
	unsigned int number;
	/* Port 0 has no cable; its inbox holds what the agents send. */
	struct link link;
	u64 counters[SWITCH_COUNTERS];
	/* As an input: the packets of the data inbox that are accounted for, and their bytes */
	u32 entered;
	u32 waiting[SWITCH_MAX_PORTS + 1]; /* by output port */
	/* As an output */
	u32 queued; /* bytes */
	u32 spared; /* packets since the last mark */
	struct queue_stats stats;
	/* In wire format */
	u8 info[SMP_DATA_SIZE];
	u8 pkeys[2 * PKEYS];
	u8 arbitration[2][SMP_DATA_SIZE];
	u8 sl_to_vl[SWITCH_MAX_PORTS + 1][8]; /* by input port */
};

struct ib_switch {
	unsigned int port_count; /* without port 0 */
	unsigned int first_served;
	struct task task;
	struct timer trap_timer;
	u64 trap_tid;
	u8 info[SMP_DATA_SIZE];
	u8 congestion[CONGESTION_SETTING_SIZE];
	u8 linear[LID_MULTICAST];
	u16 multicast[MULTICAST_LIDS][MASK_WORDS];
	struct switch_port ports[SWITCH_MAX_PORTS + 1];
};

static inline u16 switch_lid(const struct ib_switch *sw)
{
	return get_be(sw->ports[0].info + PI_LID, 2);
}

/* switch.c */
struct ib_switch *switch_new(unsigned int port_count);
struct switch_port *switch_port_of(struct link *link);
void switch_output(struct switch_port *port, struct packet *packet);

/* congestion.c */
void congestion_enter(struct switch_port *in, struct switch_port *out, struct packet *packet);
void congestion_leave(struct switch_port *in, const struct packet *packet);
void congestion_forget(struct switch_port *in);
void congestion_mark(struct switch_port *out, struct packet *packet);

/* mad.c */
void switch_class_info(u8 *mad, u16 capabilities);
void switch_receive_mad(struct switch_port *in, struct packet *packet);
void switch_port_changed(struct ib_switch *sw);
void switch_mad_init(struct ib_switch *sw);

/* The agents: each turns a request's attribute into the answer's. */
bool sma_mkey_allows(struct ib_switch *sw, const u8 *mad);
u16 sma_serve(struct switch_port *in, u8 *mad);
void sma_init(struct ib_switch *sw);
u16 pma_serve(struct ib_switch *sw, u8 *mad);
u16 cca_serve(struct ib_switch *sw, u8 *mad);

#endif
