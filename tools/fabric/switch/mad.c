// SPDX-License-Identifier: GPL-2.0
/*
 * The switch's port 0. It steps directed-route SMPs along their paths, hands requests to the
 * agents and addresses their answers, and tells the subnet manager when a link comes or goes.
 */
#include "switch.h"

#define SMP_RETURNING		0x80 /* in the status's first byte */
#define SMP_HOP_POINTER		6
#define SMP_HOP_COUNT		7
#define SMP_DR_SLID		32
#define SMP_DR_DLID		34
#define SMP_INITIAL_PATH	128
#define SMP_RETURN_PATH		192
#define MAX_HOPS		63

#define MAD_OFFSET		(LRH_SIZE + BTH_SIZE + DETH_SIZE)
#define GSI_QKEY		0x80010000
#define RESPONSE_TIME		18

#define ATTRIBUTE_NOTICE	0x0002
#define NOTICE_GENERIC_URGENT	0x81
#define PRODUCER_SWITCH		2
#define TRAP_LINK_STATE		128
/* The first trap waits a moment, so that links that change together cause one sweep. */
#define TRAP_DELAY		(10 * MSEC)
#define TRAP_INTERVAL		SEC

/* Where a MAD of ours goes. */
struct address {
	u16 lid, pkey;
	u8 sl;
	u32 qpn;
};

static struct packet *wrap(const u8 *mad, u16 slid, const struct address *to)
{
	bool smp = mad[MAD_CLASS] == CLASS_SUBNET || mad[MAD_CLASS] == CLASS_DIRECTED;
	struct packet *packet = packet_new();
	u8 *lrh = packet->data, *bth = lrh + LRH_SIZE, *deth = bth + BTH_SIZE;

	packet->length = MAD_OFFSET + MAD_SIZE;
	memset(lrh, 0, MAD_OFFSET);
	lrh[0] = smp ? VL_MANAGEMENT << 4 : 0;
	lrh[1] = to->sl << 4 | NEXT_BTH;
	put_be(lrh + LRH_DLID, 2, to->lid);
	put_be(lrh + 4, 2, packet_dwords(packet));
	put_be(lrh + LRH_SLID, 2, slid);
	bth[0] = OPCODE_UD_SEND;
	put_be(bth + 2, 2, to->pkey);
	put_be(bth + 5, 3, to->qpn);
	put_be(deth, 4, smp ? 0 : GSI_QKEY);
	put_be(deth + 5, 3, !smp);
	memcpy(lrh + MAD_OFFSET, mad, MAD_SIZE);
	capture_packet(packet);
	return packet;
}

static void send_by_lid(struct ib_switch *sw, const u8 *mad, const struct address *to)
{
	link_enqueue(&sw->ports[0].link, wrap(mad, switch_lid(sw), to));
}

static void send_smp_by_lid(struct ib_switch *sw, const u8 *mad, u16 lid)
{
	send_by_lid(sw, mad, &(struct address){ .lid = lid, .pkey = PKEY_FULL | PKEY_BASE });
}

static void send_directed(struct ib_switch *sw, const u8 *mad, unsigned int number)
{
	const struct address neighbour = { .lid = LID_PERMISSIVE, .pkey = PKEY_FULL | PKEY_BASE };

	if (number && number <= sw->port_count)
		switch_output(&sw->ports[number], wrap(mad, LID_PERMISSIVE, &neighbour));
}

/* Makes the attribute, which is zeroed, the ClassPortInfo of the MAD's class. */
void switch_class_info(u8 *mad, u16 capabilities)
{
	u8 *data = mad + MAD_DATA;

	data[0] = mad[MAD_BASE_VERSION];
	data[1] = mad[MAD_CLASS_VERSION];
	put_be(data + 2, 2, capabilities);
	data[7] = RESPONSE_TIME;
}

/* Turns a request into its answer. Returns false if it gets none. */
static bool serve(struct switch_port *in, u8 *mad)
{
	bool smp = mad[MAD_CLASS] == CLASS_SUBNET || mad[MAD_CLASS] == CLASS_DIRECTED;
	bool congestion = mad[MAD_CLASS] == CLASS_CONGESTION;
	struct ib_switch *sw = in->sw;
	u16 status = BAD_ATTRIBUTE;

	if (smp && !sma_mkey_allows(sw, mad))
		return false;
	if (smp && mad[MAD_METHOD] == METHOD_REPRESS && get_be(mad + MAD_TID, 8) == sw->trap_tid)
		timer_stop(&sw->trap_timer);
	if (mad[MAD_METHOD] != METHOD_GET && mad[MAD_METHOD] != METHOD_SET)
		return false;

	if (mad[MAD_BASE_VERSION] != 1 || mad[MAD_CLASS_VERSION] != (congestion ? 2 : 1))
		status = BAD_VERSION;
	else if (smp)
		status = sma_serve(in, mad);
	else if (mad[MAD_CLASS] == CLASS_PERFORMANCE)
		status = pma_serve(sw, mad);
	else if (congestion)
		status = cca_serve(sw, mad);
	mad[MAD_METHOD] = METHOD_ANSWER;
	put_be(mad + MAD_STATUS, 2, status);
	return true;
}

/* The hop pointer counts down. At 0 the directed part is over, and a LID leads the rest. */
static void step_back(struct ib_switch *sw, u8 *mad)
{
	u16 origin = get_be(mad + SMP_DR_SLID, 2);
	u8 hop = --mad[SMP_HOP_POINTER];

	if (hop > mad[SMP_HOP_COUNT])
		return;
	if (hop)
		send_directed(sw, mad, mad[SMP_RETURN_PATH + hop]);
	else if (origin != LID_PERMISSIVE)
		send_smp_by_lid(sw, mad, origin);
}

/* The hop pointer counts up, from 0 if a LID has led the SMP here. */
static void step_forward(struct switch_port *in, u8 *mad)
{
	u16 destination = get_be(mad + SMP_DR_DLID, 2);
	u8 hop = mad[SMP_HOP_POINTER]++;

	if (hop > mad[SMP_HOP_COUNT])
		return;
	if (hop)
		mad[SMP_RETURN_PATH + hop] = in->number;

	if (hop < mad[SMP_HOP_COUNT]) {
		send_directed(in->sw, mad, mad[SMP_INITIAL_PATH + hop + 1]);
	} else if (destination != LID_PERMISSIVE && destination != switch_lid(in->sw)) {
		send_smp_by_lid(in->sw, mad, destination);
	} else if (serve(in, mad)) {
		mad[MAD_STATUS] |= SMP_RETURNING;
		step_back(in->sw, mad);
	}
}

/* Copies the MAD out of a packet that holds a sound one, on the QP and VL of its class. */
static bool unwrap(const struct packet *packet, u8 *mad, struct address *sender)
{
	const u8 *bth = packet_bth(packet), *deth;
	bool smp;

	if (!bth || bth[0] != OPCODE_UD_SEND || packet_vcrc_is_bad(packet) ||
	    packet->length != packet_header_length(packet) + MAD_SIZE)
		return false;
	deth = bth + BTH_SIZE;
	memcpy(mad, deth + DETH_SIZE, MAD_SIZE);
	smp = mad[MAD_CLASS] == CLASS_SUBNET || mad[MAD_CLASS] == CLASS_DIRECTED;
	*sender = (struct address){
		.lid = get_be(packet->data + LRH_SLID, 2),
		.pkey = bth_pkey(bth),
		.sl = packet_sl(packet),
		.qpn = smp ? 0 : get_be(deth + 5, 3),
	};
	if (smp)
		return bth_qpn(bth) == 0 && packet_lane(packet) == LANE_MANAGEMENT;
	/* Port 0 is a full member, whatever the sender is. */
	sender->pkey |= PKEY_FULL;
	return bth_qpn(bth) == 1 && packet_lane(packet) == LANE_DATA && get_be(deth, 4) == GSI_QKEY;
}

/* Takes a packet for the switch's own LID or the permissive one. */
void switch_receive_mad(struct switch_port *in, struct packet *packet)
{
	struct address sender;
	u8 mad[MAD_SIZE];
	bool sound = unwrap(packet, mad, &sender);

	packet_free(packet);
	if (!sound)
		return;
	if (mad[MAD_CLASS] != CLASS_DIRECTED) {
		if (serve(in, mad))
			send_by_lid(in->sw, mad, &sender);
	} else if (mad[SMP_HOP_COUNT] <= MAX_HOPS) {
		if (mad[MAD_STATUS] & SMP_RETURNING)
			step_back(in->sw, mad);
		else
			step_forward(in, mad);
	}
}

/* Repeats until the subnet manager represses it. */
static void send_trap(struct timer *timer)
{
	struct ib_switch *sw = container_of(timer, struct ib_switch, trap_timer);
	const u8 *info = sw->ports[0].info;
	u8 mad[MAD_SIZE] = { 1, CLASS_SUBNET, 1, METHOD_TRAP };
	u8 *notice = mad + MAD_DATA;

	put_be(mad + MAD_TID, 8, sw->trap_tid);
	put_be(mad + MAD_ATTRIBUTE, 2, ATTRIBUTE_NOTICE);
	memcpy(mad + SMP_MKEY, info + PI_MKEY, 8);
	notice[0] = NOTICE_GENERIC_URGENT;
	put_be(notice + 1, 3, PRODUCER_SWITCH);
	put_be(notice + 4, 2, TRAP_LINK_STATE);
	put_be(notice + 6, 2, switch_lid(sw)); /* the issuer */
	put_be(notice + 10, 2, switch_lid(sw)); /* whose link it is */
	send_smp_by_lid(sw, mad, get_be(info + PI_SM_LID, 2));
	timer_start(timer, TRAP_INTERVAL);
}

void switch_port_changed(struct ib_switch *sw)
{
	sw->info[SI_LIFETIME_CHANGE] |= PORT_STATE_CHANGED;
	if (!get_be(sw->ports[0].info + PI_SM_LID, 2))
		return;
	/* A new number, so that the repress of an earlier trap does not silence this one. */
	sw->trap_tid++;
	timer_start(&sw->trap_timer, TRAP_DELAY);
}

void switch_mad_init(struct ib_switch *sw)
{
	sw->trap_timer.expired = send_trap;
}
