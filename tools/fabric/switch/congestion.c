// SPDX-License-Identifier: GPL-2.0
/*
 * Congestion in a switch: how long each output's queue is, the FECN mark on packets that leave a
 * long one, and the agent through which a manager turns marking on. Packets wait at their inputs,
 * so an output's queue is all the unicast data, at any input, that is routed to it.
 */
#include "device.h"

#define ATTRIBUTE_CLASS_INFO	0x01
#define ATTRIBUTE_INFO		0x11
#define ATTRIBUTE_SETTING	0x14
#define ATTRIBUTE_TIME		0x18

/* SwitchCongestionSetting */
#define CS_CONTROL_MAP		0
#define CS_VICTIM_MASK		4
#define CS_CREDIT_MASK		36
#define CS_THRESHOLD		68	/* in the high nibble */
#define CS_PACKET_SIZE		69
#define CS_STARVATION		70
#define CS_MARKING_RATE		74

/* Threshold 15 is one step, and 1 is fifteen: nearly all of an input's buffer. */
#define THRESHOLD_STEP		2048
#define PACKET_SIZE_UNIT	64
#define TIME_UNIT		1024

/* The packet has joined the data inbox of @in. It remembers its output in `due`. */
void congestion_enter(struct device_port *in, struct device_port *out, struct packet *packet)
{
	struct queue_stats *stats;

	in->entered++;
	packet->due = out ? out->number : 0;
	if (!out)
		return;
	stats = &out->stats;
	stats->packets++;
	stats->found += out->queued;
	in->waiting[out->number] += packet->length;
	out->queued += packet->length;
	if (out->queued > stats->peak)
		stats->peak = out->queued;
}

/* What port 0 sends has never entered. */
void congestion_leave(struct device_port *in, const struct packet *packet)
{
	if (in->number)
		in->entered--;
	if (!packet->due)
		return;
	in->waiting[packet->due] -= packet->length;
	in->device->ports[packet->due].queued -= packet->length;
}

/* The link has gone down, and its inbox with it. */
void congestion_forget(struct device_port *in)
{
	in->entered = 0;
	for (unsigned int number = 1; number <= in->device->port_count; number++) {
		in->device->ports[number].queued -= in->waiting[number];
		in->waiting[number] = 0;
	}
}

/* The packet is about to leave, and no longer counts as queued. */
void congestion_mark(struct device_port *out, struct packet *packet)
{
	const u8 *setting = out->device->congestion;
	unsigned int threshold = setting[CS_THRESHOLD] >> 4;

	if (!threshold || out->queued < (16 - threshold) * THRESHOLD_STEP || !packet->due ||
	    packet->length < setting[CS_PACKET_SIZE] * PACKET_SIZE_UNIT ||
	    !packet_bth(packet) || packet_is_management(packet))
		return;
	if (out->spared++ < get_be(setting + CS_MARKING_RATE, 2))
		return;
	out->spared = 0;
	out->stats.marked++;
	packet_set_fecn(packet);
}

/* Each bit of the control map makes one range of a Set valid. */
static void set_setting(u8 *setting, const u8 *wanted)
{
	static const u8 bounds[] = {
		CS_VICTIM_MASK, CS_CREDIT_MASK, CS_THRESHOLD, CS_STARVATION, CS_MARKING_RATE,
		CONGESTION_SETTING_SIZE,
	};

	for (unsigned int i = 0; i + 1 < ARRAY_SIZE(bounds); i++) {
		if (!(get_be(wanted + CS_CONTROL_MAP, 4) & BIT(i)))
			continue;
		memcpy(setting + bounds[i], wanted + bounds[i], bounds[i + 1] - bounds[i]);
		setting[CS_CONTROL_MAP + 3] |= BIT(i);
	}
}

u16 cca_serve(struct device *device, u8 *mad)
{
	u16 attribute = get_be(mad + MAD_ATTRIBUTE, 2);
	bool set = mad[MAD_METHOD] == METHOD_SET;
	u8 *data = mad + MAD_DATA;

	if (attribute != ATTRIBUTE_SETTING &&
	    (set || (attribute != ATTRIBUTE_CLASS_INFO && attribute != ATTRIBUTE_INFO &&
		     attribute != ATTRIBUTE_TIME)))
		return BAD_ATTRIBUTE;
	if (get_be(mad + MAD_MODIFIER, 4))
		return BAD_VALUE;
	if (set)
		set_setting(device->congestion, data);

	/* CongestionInfo stays zero: no credit starvation, and no table. */
	memset(data, 0, MAD_SIZE - MAD_DATA);
	if (attribute == ATTRIBUTE_SETTING)
		memcpy(data, device->congestion, sizeof(device->congestion));
	else if (attribute == ATTRIBUTE_CLASS_INFO)
		mad_class_info(mad, 0);
	else if (attribute == ATTRIBUTE_TIME)
		put_be(data, 4, clock_now() / TIME_UNIT);
	return 0;
}
