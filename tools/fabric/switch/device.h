/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A device is a node of the topology that the model plays itself: a switch, or an adapter or
 * router without a guest. This is what their data paths and their management agents share.
 */
#ifndef FABRIC_DEVICE_H
#define FABRIC_DEVICE_H

#include "topology.h"

#define MULTICAST_LIDS		1024
#define PKEYS			32
#define ARBITRATION_ENTRIES	8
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
#define RESPONSE_TIME		18 /* 4.096 us << 18 is about a second */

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
#define   LMC			0x07
#define PI_SPEED_ENABLED	35	/* active speed, enabled speeds */
#define PI_MTU_SM_SL		36
#define PI_VL_CAPABILITY	37
#define PI_HIGH_LIMIT		38
#define PI_HIGH_ENTRIES		39
#define PI_LOW_ENTRIES		40
#define PI_MTU_CAPABILITY	41
#define PI_STALL_LIFETIME	42
#define   HEAD_LIFETIME		0x1f
#define   LONGEST_LIFETIME	19	/* any more means for ever */
#define PI_VLS_ENFORCE		43	/* operational VLs, partition enforcement */
#define   ENFORCE_INBOUND	0x08
#define   ENFORCE_OUTBOUND	0x04
#define PI_MKEY_VIOLATIONS	44
#define PI_GUID_COUNT		50
#define PI_SUBNET_TIMEOUT	51
#define PI_RESPONSE_TIME	52
#define PI_ERROR_THRESHOLDS	53
#define PI_CAPABILITIES_2	60
#define PI_EXTENDED_SPEEDS	62	/* active, supported */
#define PI_EXTENDED_ENABLED	63

/* SwitchInfo, likewise */
#define SI_LINEAR_CAPACITY	0
#define SI_MULTICAST_CAPACITY	4
#define SI_LINEAR_TOP		6
#define SI_DEFAULT_PORTS	8
#define SI_LIFETIME_CHANGE	11
#define   PORT_STATE_CHANGED	0x04
#define SI_PKEY_CAPACITY	14
#define SI_ENFORCEMENT		16
#define   ENHANCED_PORT0	0x08

enum port_counter {
	SYMBOL_ERRORS,
	LINK_RECOVERIES,
	LINKS_DOWNED,
	RX_ERRORS,
	RX_REMOTE_ERRORS,
	RX_RELAY_ERRORS,
	TX_DISCARDS,
	TX_PKEY_ERRORS,
	RX_PKEY_ERRORS,
	INTEGRITY_ERRORS,
	BUFFER_OVERRUNS,
	VL15_DROPPED,
	ERROR_COUNTER_KINDS,
	TX_DWORDS = ERROR_COUNTER_KINDS,
	RX_DWORDS,
	TX_PACKETS,
	RX_PACKETS,
	TX_UNICAST,
	RX_UNICAST,
	TX_MULTICAST,
	RX_MULTICAST,
	PORT_COUNTER_KINDS
};

/* Of an output's queue, since they were last reset. */
struct queue_stats {
	u64 packets, marked;
	u64 found; /* the bytes that each packet found there, summed */
	u32 peak;
};

struct device_port {
	struct device *device;
	unsigned int number;
	/* A switch's port 0 has no cable; its inbox holds what the agents send. */
	struct link link;
	u64 counters[PORT_COUNTER_KINDS];
	/* As a switch's input: the packets of the data inbox that are accounted for */
	u32 entered;
	u32 *waiting; /* their bytes, by output port */
	struct timer lifetime; /* runs while the first of them waits for another switch */
	struct device_port *awaited; /* the output that leads there */
	/* As a switch's output */
	u32 queued; /* bytes */
	u32 spared; /* packets since the last mark */
	struct queue_stats stats;
	/* In wire format */
	u8 info[SMP_DATA_SIZE];
	u8 pkeys[2 * PKEYS];
	u8 arbitration[2][2 * ARBITRATION_ENTRIES];
	u8 (*sl_to_vl)[8]; /* by input port; an adapter's has only the first */
};

/* A forwarding table in wire format, as far as the subnet manager has written it. */
struct table {
	u8 *bytes;
	size_t size;
};

struct device {
	const struct topology_node *node;
	bool is_switch;
	unsigned int port_count; /* without port 0 */
	/* The rest is a switch's, but for the ports. */
	bool is_busy; /* it is on the list of those where packets wait */
	struct device *next_busy;
	unsigned int first_served;
	struct timer trap_timer;
	u64 trap_tid;
	u8 info[SMP_DATA_SIZE];
	u8 congestion[CONGESTION_SETTING_SIZE];
	struct table linear, multicast;
	struct device_port ports[];
};

#define for_each_device_port(port, device) \
	for (struct device_port *port = (device)->ports; \
	     port <= (device)->ports + (device)->port_count; port++)

/* The port that has the LID and the M_Key, for a packet that has come in by @port. */
static inline struct device_port *end_port(struct device_port *port)
{
	return port->device->is_switch ? port->device->ports : port;
}

static inline u16 port_lid(const struct device_port *port)
{
	return get_be(port->info + PI_LID, 2);
}

static inline bool port_has_lid(const struct device_port *port, u16 lid)
{
	return lid && !((lid ^ port_lid(port)) >> (port->info[PI_PROTECT_LMC] & LMC));
}

static inline bool is_multicast(u16 lid)
{
	return lid >= LID_MULTICAST && lid != LID_PERMISSIVE;
}

/* Of one port's tables. */
static inline size_t sl_to_vl_size(const struct device *device)
{
	return 8 * (device->is_switch ? device->port_count + 1 : 1);
}

/* Where a multicast table has a group's mask for the 16 ports at one position. */
static inline size_t mask_offset(const struct device *device, unsigned int group,
				 unsigned int position)
{
	return 2 * (group * (device->port_count / 16 + 1) + position);
}

/* device.c */
struct device *device_new(const struct topology_node *node);
struct device_port *device_port_of(struct link *link);
void device_power(struct device *device, bool on);

/* port.c */
void port_discard(struct device_port *port, enum port_counter counter, struct packet *packet);
bool port_admit(struct device_port *port, struct packet *packet);
void port_output(struct device_port *port, struct packet *packet);

/* switch.c */
void switch_init(struct device *device);
void switch_arrived(struct device_port *in);
void switch_send(struct device *device, struct packet *packet);
void switch_forget(struct device_port *in);

/* congestion.c */
void congestion_enter(struct device_port *in, struct device_port *out, struct packet *packet);
void congestion_leave(struct device_port *in, const struct packet *packet);
void congestion_forget(struct device_port *in);
void congestion_mark(struct device_port *out, struct packet *packet);

/* mad.c */
void mad_class_info(u8 *mad, u16 capabilities);
void mad_receive(struct device_port *in, struct packet *packet);
void mad_link_changed(struct device *device);
void mad_init(struct device *device);

/* The agents: each turns a request's attribute into the answer's. */
bool sma_mkey_allows(struct device_port *in, const u8 *mad);
u16 sma_serve(struct device_port *in, u8 *mad);
void sma_reset(struct device *device);
u16 pma_serve(struct device_port *in, u8 *mad);
u16 cca_serve(struct device *device, u8 *mad);

/* port_info.c */
bool port_info_set(struct device_port *port, const u8 *wanted);
void port_info_get(struct device_port *port, u8 *info);
bool port_runs_fdr10(struct device_port *port);
void port_info_reset(struct device *device);

#endif
