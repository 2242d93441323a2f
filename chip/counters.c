// SPDX-License-Identifier: GPL-2.0
/*
 * A port's traffic and error counters, as the performance agent wants them.
 * They run freely and are never cleared; some are sums of several registers.
 */
#include "iba7322.h"

#define MAX_TERMS	8

/* Offsets from PORT_COUNTERS; 0 ends a list. */
static const u16 terms[IPATH_LINK_COUNTERS][MAX_TERMS] = {
	[IPATH_LINK_SYMBOL_ERRORS] = { 0x188 },
	[IPATH_LINK_RECOVERIES] = { 0x198 },
	[IPATH_LINK_DOWNED] = { 0x180 },
	[IPATH_LINK_RECEIVE_ERRORS] = {
		0x080, 0x088,	/* wrong length, impossible length */
		0x090, 0x098,	/* ICRC, VCRC */
		0x0b0, 0x0c8,	/* malformed, no room */
		0x1b8, 0x1d0,	/* bad VL, other physical errors */
	},
	[IPATH_LINK_REMOTE_ERRORS] = { 0x0b8 },
	[IPATH_LINK_SEND_DISCARDS] = { 0x018, 0x058 },	/* bad VL, link down */
	[IPATH_LINK_INTEGRITY_ERRORS] = { 0x1b0 },
	[IPATH_LINK_OVERRUNS] = { 0x1a8 },
	[IPATH_LINK_VL15_DROPPED] = { 0x1c8 },
	[IPATH_LINK_SENT_DWORDS] = { 0x030 },
	[IPATH_LINK_RECEIVED_DWORDS] = { 0x078 },
	[IPATH_LINK_SENT_PACKETS] = { 0x020 },
	[IPATH_LINK_RECEIVED_PACKETS] = { 0x068 },
};

static u64 read_terms(struct ipath_chip_port *port, enum ipath_link_counter counter)
{
	/* Error counters have 32 bits. */
	u64 mask = counter >= IPATH_LINK_SENT_DWORDS ? U64_MAX : U32_MAX;
	unsigned int i;
	u64 sum = 0;

	for (i = 0; i < MAX_TERMS && terms[counter][i]; i++)
		sum += port_read(port, PORT_COUNTERS + terms[counter][i]) & mask;
	return sum;
}

u64 ipath_counter_read(struct ipath_chip_port *port, enum ipath_link_counter counter)
{
	return read_terms(port, counter) + port->counter_offsets[counter];
}

/* Until ipath_counters_restore(), the offsets are the totals. */
void ipath_counters_save(struct ipath_chip_port *port)
{
	unsigned int i;

	for (i = 0; i < IPATH_LINK_COUNTERS; i++)
		port->counter_offsets[i] += read_terms(port, i);
}

void ipath_counters_restore(struct ipath_chip_port *port)
{
	unsigned int i;

	for (i = 0; i < IPATH_LINK_COUNTERS; i++)
		port->counter_offsets[i] -= read_terms(port, i);
}

u64 ipath_link_count(struct ipath_chip *chip, unsigned int port, enum ipath_link_counter counter)
{
	if (counter < IPATH_LINK_NOISY_COUNTERS)
		return ipath_training_count(&chip->ports[port], counter);
	return ipath_counter_read(&chip->ports[port], counter);
}
