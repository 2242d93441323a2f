// SPDX-License-Identifier: GPL-2.0
/*
 * The chip's traffic and error counters. They run freely and are never cleared;
 * some of ours are sums of several registers.
 */
#include "iba7322.h"

#define MAX_TERMS	9

#define WIDE		(BIT(IPATH_LINK_SENT_DWORDS) | BIT(IPATH_LINK_RECEIVED_DWORDS) | \
			 BIT(IPATH_LINK_SENT_PACKETS) | BIT(IPATH_LINK_RECEIVED_PACKETS) | \
			 BIT(IPATH_CHIP_CREDIT_STALLS) | BIT(IPATH_CHIP_INTERRUPTS) | \
			 BIT(IPATH_CHIP_BUS_STALLS))

/* The first port's registers; 0 ends a list. */
static const u32 terms[IPATH_CHIP_COUNTERS][MAX_TERMS] = {
	[IPATH_LINK_SYMBOL_ERRORS] = { 0x12188 },
	[IPATH_LINK_RECOVERIES] = { 0x12198 },
	[IPATH_LINK_MALFORMED] = { 0x120b0 },
	[IPATH_LINK_DOWNED] = { 0x12180 },
	[IPATH_LINK_RECEIVE_ERRORS] = {
		0x12080, 0x12088,		/* wrong length, impossible length */
		0x12090, 0x12098, 0x120c0,	/* ICRC, VCRC, a link packet's CRC */
		0x120a8, 0x120c8,		/* unknown version, no room */
		0x121b8, 0x121d0,		/* bad VL, other physical errors */
	},
	[IPATH_LINK_REMOTE_ERRORS] = { 0x120b8 },
	[IPATH_LINK_SEND_DISCARDS] = { 0x12018, 0x12058 },	/* bad VL, link down */
	[IPATH_LINK_INTEGRITY_ERRORS] = { 0x121b0 },
	[IPATH_LINK_OVERRUNS] = { 0x121a8 },
	[IPATH_LINK_VL15_DROPPED] = { 0x121c8 },
	[IPATH_LINK_SENT_DWORDS] = { 0x12030 },
	[IPATH_LINK_RECEIVED_DWORDS] = { 0x12078 },
	[IPATH_LINK_SENT_PACKETS] = { 0x12020 },
	[IPATH_LINK_RECEIVED_PACKETS] = { 0x12068 },
	[IPATH_CHIP_ICRC_ERRORS] = { 0x12090 },
	[IPATH_CHIP_VCRC_ERRORS] = { 0x12098 },
	[IPATH_CHIP_LPCRC_ERRORS] = { 0x120c0 },
	[IPATH_CHIP_LENGTH_ERRORS] = { 0x12080, 0x12088 },
	[IPATH_CHIP_FLOW_CONTROL_ERRORS] = { 0x120a0 },
	[IPATH_CHIP_LINK_OVERFLOWS] = { 0x120c8 },
	[IPATH_CHIP_RECEIVE_DROPS] = { 0x12060 },
	[IPATH_CHIP_SEND_DROPS] = { 0x12058 },
	[IPATH_CHIP_SEND_UNDERRUNS] = { 0x12048 },
	[IPATH_CHIP_CREDIT_STALLS] = { 0x12050 },
	[IPATH_CHIP_LINK_CHANGES] = { 0x12190 },
	[IPATH_CHIP_INTERRUPTS] = { 0x11000 },
	[IPATH_CHIP_BUS_STALLS] = { 0x11008 },
};

static u64 counter_sum(struct ipath_chip_port *port, enum ipath_link_counter counter)
{
	unsigned int i;
	u64 sum = 0;

	for (i = 0; i < MAX_TERMS && terms[counter][i]; i++)
		sum += port_read(port, terms[counter][i]);
	for (i = 0; counter == IPATH_CHIP_CONTEXT_OVERFLOWS && i < port->chip->context_count; i++)
		sum += chip_read(port->chip, REG_OVERFLOWS(context_number(port->index, i)));
	return sum;
}

/* The upper 32 bits of a register are undefined unless its counter is WIDE. */
u64 ipath_counter_read(struct ipath_chip_port *port, enum ipath_link_counter counter)
{
	u64 count = counter_sum(port, counter) + port->counter_offsets[counter];

	return WIDE & BIT(counter) ? count : lower_32_bits(count);
}

/*
 * Adds the registers' present values to the offsets before a suspend (@sign is 1),
 * and subtracts them at probe and resume (-1), so that counting goes on from there.
 */
void ipath_counters_rebase(struct ipath_chip *chip, int sign)
{
	unsigned int p, i;

	for (p = 0; p < chip->port_count; p++)
		for (i = 0; i < (p ? IPATH_CHIP_PORT_COUNTERS : IPATH_CHIP_COUNTERS); i++)
			chip->ports[p].counter_offsets[i] += sign * counter_sum(&chip->ports[p], i);
}

u64 ipath_link_count(struct ipath_chip *chip, unsigned int index, enum ipath_link_counter counter)
{
	struct ipath_chip_port *port = &chip->ports[index];

	if (counter <= IPATH_LINK_DOWNED)
		return ipath_training_count(port, counter);
	if (counter == IPATH_LINK_RECEIVE_ERRORS)
		return ipath_counter_read(port, counter) +
		       ipath_training_count(port, IPATH_LINK_MALFORMED);
	return ipath_counter_read(port, counter);
}
