// SPDX-License-Identifier: GPL-2.0
/*
 * A device's management packets. It steps directed-route SMPs along their paths, hands requests to
 * the agents and addresses their answers, and tells the subnet manager when a switch's link comes
 * or goes.
 */
#include "device.h"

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
	u16 own_lid; /* a port may have several */
	u8 sl;
	u32 qpn;
};

static struct packet *wrap(const u8 *mad, const struct address *to)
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
	put_be(lrh + LRH_SLID, 2, to->own_lid);
	bth[0] = OPCODE_UD_SEND;
	put_be(bth + 2, 2, to->pkey);
	put_be(bth + 5, 3, to->qpn);
	put_be(deth, 4, smp ? 0 : GSI_QKEY);
	put_be(deth + 5, 3, !smp);
	memcpy(lrh + MAD_OFFSET, mad, MAD_SIZE);
	capture_packet(packet);
	return packet;
}

/* An adapter answers by the port that was asked, and waits for no credit. */
static void send_by_lid(struct device_port *port, const u8 *mad, const struct address *to)
{
	if (port->device->is_switch)
		switch_send(port->device, wrap(mad, to));
	else
		port_output(port, wrap(mad, to));
}

static void send_smp_by_lid(struct device_port *port, const u8 *mad, u16 lid)
{
	const struct address to = {
		.lid = lid, .own_lid = port_lid(end_port(port)), .pkey = PKEY_FULL | PKEY_BASE,
	};

	send_by_lid(port, mad, &to);
}

static void send_directed(struct device *device, const u8 *mad, unsigned int number)
{
	static const struct address neighbour = {
		.lid = LID_PERMISSIVE, .own_lid = LID_PERMISSIVE, .pkey = PKEY_FULL | PKEY_BASE,
	};

	if (number && number <= device->port_count)
		port_output(&device->ports[number], wrap(mad, &neighbour));
}

/* Makes the attribute, which is zeroed, the ClassPortInfo of the MAD's class. */
void mad_class_info(u8 *mad, u16 capabilities)
{
	u8 *data = mad + MAD_DATA;

	data[0] = mad[MAD_BASE_VERSION];
	data[1] = mad[MAD_CLASS_VERSION];
	put_be(data + 2, 2, capabilities);
	data[7] = RESPONSE_TIME;
}

/* Turns a request into its answer. Returns false if it gets none. */
static bool serve(struct device_port *in, u8 *mad)
{
	bool smp = mad[MAD_CLASS] == CLASS_SUBNET || mad[MAD_CLASS] == CLASS_DIRECTED;
	bool congestion = mad[MAD_CLASS] == CLASS_CONGESTION;
	struct device *device = in->device;
	u16 status = BAD_ATTRIBUTE;

	if (smp && !sma_mkey_allows(in, mad))
		return false;
	if (smp && mad[MAD_METHOD] == METHOD_REPRESS &&
	    get_be(mad + MAD_TID, 8) == device->trap_tid)
		timer_stop(&device->trap_timer);
	if (mad[MAD_METHOD] != METHOD_GET && mad[MAD_METHOD] != METHOD_SET)
		return false;

	if (mad[MAD_BASE_VERSION] != 1 || mad[MAD_CLASS_VERSION] != (congestion ? 2 : 1))
		status = BAD_VERSION;
	else if (smp)
		status = sma_serve(in, mad);
	else if (mad[MAD_CLASS] == CLASS_PERFORMANCE)
		status = pma_serve(in, mad);
	else if (congestion && device->is_switch)
		status = cca_serve(device, mad);
	mad[MAD_METHOD] = METHOD_ANSWER;
	put_be(mad + MAD_STATUS, 2, status);
	return true;
}

/* The hop pointer counts down. At 0 the directed part is over, and a LID leads the rest. */
static void step_back(struct device_port *in, u8 *mad)
{
	u16 origin = get_be(mad + SMP_DR_SLID, 2);
	u8 hop = --mad[SMP_HOP_POINTER];

	if (hop > mad[SMP_HOP_COUNT])
		return;
	if (hop)
		send_directed(in->device, mad, mad[SMP_RETURN_PATH + hop]);
	else if (origin != LID_PERMISSIVE)
		send_smp_by_lid(in, mad, origin);
}

/* The hop pointer counts up, from 0 if a LID has led the SMP here. Adapters pass none on. */
static void step_forward(struct device_port *in, u8 *mad)
{
	u16 destination = get_be(mad + SMP_DR_DLID, 2);
	u8 hop = mad[SMP_HOP_POINTER]++;

	if (hop > mad[SMP_HOP_COUNT])
		return;
	if (hop)
		mad[SMP_RETURN_PATH + hop] = in->number;

	if (hop < mad[SMP_HOP_COUNT]) {
		if (in->device->is_switch)
			send_directed(in->device, mad, mad[SMP_INITIAL_PATH + hop + 1]);
	} else if (destination != LID_PERMISSIVE && !port_has_lid(end_port(in), destination)) {
		if (in->device->is_switch)
			send_smp_by_lid(in, mad, destination);
	} else if (serve(in, mad)) {
		mad[MAD_STATUS] |= SMP_RETURNING;
		step_back(in, mad);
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
		.own_lid = packet_dlid(packet),
		.pkey = bth_pkey(bth),
		.sl = packet_sl(packet),
		.qpn = smp ? 0 : get_be(deth + 5, 3),
	};
	if (smp)
		return bth_qpn(bth) == 0 && packet_lane(packet) == LANE_MANAGEMENT;
	/* A device is a full member, whatever the sender is. */
	sender->pkey |= PKEY_FULL;
	return bth_qpn(bth) == 1 && packet_lane(packet) == LANE_DATA && get_be(deth, 4) == GSI_QKEY;
}

/* Takes a packet for the device's own LID or the permissive one. */
void mad_receive(struct device_port *in, struct packet *packet)
{
	struct address sender;
	u8 mad[MAD_SIZE];
	bool sound = unwrap(packet, mad, &sender);

	packet_free(packet);
	if (!sound)
		return;
	if (mad[MAD_CLASS] != CLASS_DIRECTED) {
		if (!serve(in, mad))
			return;
		if (!port_has_lid(end_port(in), sender.own_lid))
			sender.own_lid = port_lid(end_port(in));
		send_by_lid(in, mad, &sender);
	} else if (mad[SMP_HOP_COUNT] <= MAX_HOPS) {
		if (!(mad[MAD_STATUS] & SMP_RETURNING))
			step_forward(in, mad);
		else if (in->device->is_switch)
			step_back(in, mad);
	}
}

/* Repeats until the subnet manager represses it. */
static void send_trap(struct timer *timer)
{
	struct device *device = container_of(timer, struct device, trap_timer);
	const u8 *info = device->ports[0].info;
	u8 mad[MAD_SIZE] = { 1, CLASS_SUBNET, 1, METHOD_TRAP };
	u8 *notice = mad + MAD_DATA;

	put_be(mad + MAD_TID, 8, device->trap_tid);
	put_be(mad + MAD_ATTRIBUTE, 2, ATTRIBUTE_NOTICE);
	memcpy(mad + SMP_MKEY, info + PI_MKEY, 8);
	notice[0] = NOTICE_GENERIC_URGENT;
	put_be(notice + 1, 3, PRODUCER_SWITCH);
	put_be(notice + 4, 2, TRAP_LINK_STATE);
	put_be(notice + 6, 2, port_lid(device->ports)); /* the issuer */
	put_be(notice + 10, 2, port_lid(device->ports)); /* whose link it is */
	send_smp_by_lid(device->ports, mad, get_be(info + PI_SM_LID, 2));
	timer_start(timer, TRAP_INTERVAL);
}

void mad_link_changed(struct device *device)
{
	device->info[SI_LIFETIME_CHANGE] |= PORT_STATE_CHANGED;
	if (!get_be(device->ports[0].info + PI_SM_LID, 2))
		return;
	/* A new number, so that the repress of an earlier trap does not silence this one. */
	device->trap_tid++;
	timer_start(&device->trap_timer, TRAP_DELAY);
}

void mad_init(struct device *device)
{
	device->trap_timer.expired = send_trap;
}
