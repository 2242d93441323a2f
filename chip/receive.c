// SPDX-License-Identifier: GPL-2.0
/*
 * Receive contexts. The chip writes each packet's headers to the context's
 * header queue and its payload to the next eager buffer. Whoever owns the
 * context reads them in place, and gives them back a batch at a time.
 */
#include <linux/dma-mapping.h>

#include "iba7322.h"

/* With more entries than eager buffers, a packet that finds none still leaves its headers. */
#define HEADER_ENTRIES		(2 * EAGER_MAX_ENTRIES)
#define ENTRY_DWORDS		32
#define ENTRY_BYTES		(ENTRY_DWORDS * 4)
#define FLAGS_OFFSET		IPATH_HEADER_ENTRY
#define UNPARSED_HEADER_DWORDS	9
#define SHORTEST_DELAY		2

/* After this many packets at once, the next interrupt waits for twice as many, or the delay. */
#define LOADED_PACKETS		8
#define LOADED_DELAY		375	/* in the register's units; ib_qib's longest */

#define RECEIVE_LAYOUT		(RECEIVE_10_CONTEXTS | RECEIVE_XRC_OPCODES)

/* Contexts 0 and 1 divide these among the ports that exist. */
#define FIRST_EAGER_ENTRIES	2048
/* Giving eager buffers back costs a register write, so let some gather. */
#define EAGER_RELEASE_BATCH	32

#define QP_MAP_ENTRIES		32
#define QP_MAP_PER_REGISTER	6
#define QP_MAP_BITS		5

#define PKEY_SLOTS		4
#define PKEY_FULL		BIT(15)

static_assert(FLAGS_OFFSET + sizeof(__le64) == ENTRY_BYTES);

/* Takes the next packet. It stays readable until ipath_context_release(). */
bool ipath_context_next(struct ipath_context *context, struct ipath_arrival *arrival)
{
	const u8 *entry = context->headers + context->head * ENTRY_BYTES;
	const __le64 *word = (const __le64 *)(entry + FLAGS_OFFSET);
	u32 offset, dwords, index;
	u64 flags;

	if (FIELD_GET(RHF_SEQUENCE, le64_to_cpu(READ_ONCE(*word))) != context->sequence)
		return false;
	/* Pairs with the chip, which writes the sequence after all the rest. */
	dma_rmb();
	flags = le64_to_cpu(READ_ONCE(*word));

	context->sequence = context->sequence % RHF_SEQUENCE_LAST + 1;
	context->head = (context->head + 1) % HEADER_ENTRIES;

	arrival->payload = NULL;
	index = FIELD_GET(RHF_EAGER_INDEX, flags);
	if ((flags & RHF_EAGER_USED) && index < context->eager_entries) {
		arrival->payload = context->eager[index / EAGER_CHUNK_BUFFERS] +
				   index % EAGER_CHUNK_BUFFERS * IPATH_MAX_MTU;
		context->eager_head = index;
		context->eager_unreleased++;
	}

	offset = min_t(u32, FIELD_GET(RHF_HEADER_OFFSET, flags) * 4, FLAGS_OFFSET);
	dwords = FIELD_GET(RHF_DWORDS, flags);
	arrival->header = entry + offset;
	arrival->header_room = FLAGS_OFFSET - offset;
	arrival->length = dwords ? (dwords - 1) * 4 : 0;
	arrival->overflowed = (flags & RHF_ERRORS) == RHF_NO_BUFFER;
	if (arrival->overflowed) {
		arrival->payload = NULL;
		/* The chip may have used up buffers for packets that it has dropped. */
		if (context->eager_unreleased)
			context->eager_unreleased = EAGER_RELEASE_BATCH;
	} else if ((flags & RHF_ERRORS) || FIELD_GET(RHF_TYPE, flags) != RHF_TYPE_PLAIN) {
		arrival->length = 0;
	}
	return true;
}

bool ipath_context_consumed(const struct ipath_context *context)
{
	return context->head != context->released_head;
}

/* Returns after how many packets the chip should interrupt, by how many the last one brought. */
static unsigned int moderate_interrupt(struct ipath_context *context)
{
	bool loaded = (u16)(context->head - context->armed_head) % HEADER_ENTRIES >= LOADED_PACKETS;

	if (loaded != context->moderated)
		chip_write(context->chip, REG_RECEIVE_DELAY(context->number),
			   loaded ? LOADED_DELAY : SHORTEST_DELAY);
	context->moderated = loaded;
	context->armed_head = context->head;
	return loaded ? 2 * LOADED_PACKETS : 1;
}

/* With @arm, the chip interrupts once when packets are unread. */
void ipath_context_release(struct ipath_context *context, bool arm)
{
	u64 head = context->head * ENTRY_DWORDS;

	if (arm)
		head |= FIELD_PREP(HEADER_HEAD_IRQ_AFTER, moderate_interrupt(context));
	else if (!ipath_context_consumed(context))
		return;

	/* Pairs with the chip's reading of the heads: it reuses what we have read. */
	mb();
	if (context->eager_unreleased >= EAGER_RELEASE_BATCH) {
		chip_write(context->chip, context->page + CONTEXT_EAGER_HEAD, context->eager_head);
		context->eager_unreleased = 0;
	}
	chip_write(context->chip, context->page + CONTEXT_HEADER_HEAD, head);
	/* The maker's driver always writes it twice, and once is not known to be enough. */
	chip_write(context->chip, context->page + CONTEXT_HEADER_HEAD, head);
	context->released_head = context->head;
}

/* Which of a port's contexts gets a QP's packets. Multicast goes to the first. */
unsigned int ipath_context_of_qpn(const struct ipath_chip *chip, u32 qpn)
{
	return FIELD_GET(QP_MAP_INDEX, qpn) % chip->context_count;
}

struct ipath_context *ipath_context_bind(struct ipath_chip *chip, unsigned int port,
					 unsigned int index, struct ipath_rx *rx)
{
	struct ipath_context *context = &chip->ports[port].contexts[index];

	context->rx = rx;
	return context;
}

/* For a context that the chip has stopped filling. Forgets the packets that are unread. */
void ipath_context_rewind(struct ipath_context *context)
{
	memset(context->headers, 0, HEADER_ENTRIES * ENTRY_BYTES);
	context->head = 0;
	context->released_head = 0;
	context->eager_head = 0;
	context->eager_unreleased = 0;
	context->sequence = 1;
}

static int alloc_memory(struct ipath_context *context)
{
	struct device *dev = &context->chip->pdev->dev;
	unsigned int i;

	context->headers = dmam_alloc_coherent(dev, HEADER_ENTRIES * ENTRY_BYTES,
					       &context->header_address, GFP_KERNEL);
	if (!context->headers)
		return -ENOMEM;
	ipath_context_rewind(context);

	for (i = 0; i < DIV_ROUND_UP(context->eager_entries, EAGER_CHUNK_BUFFERS); i++) {
		context->eager[i] = dmam_alloc_coherent(dev, EAGER_CHUNK_BUFFERS * IPATH_MAX_MTU,
							&context->eager_addresses[i], GFP_KERNEL);
		if (!context->eager[i])
			return -ENOMEM;
	}
	return 0;
}

static void fill_eager_table(struct ipath_context *context, u32 table)
{
	unsigned int i;

	for (i = 0; i < context->eager_entries; i++) {
		dma_addr_t address = context->eager_addresses[i / EAGER_CHUNK_BUFFERS] +
				     i % EAGER_CHUNK_BUFFERS * IPATH_MAX_MTU;

		chip_write(context->chip, table + 8 * i, address >> EAGER_ADDRESS_SHIFT | EAGER_4K);
	}
}

/* The chip tells a context's size only once it has its layout, so the first call allocates. */
static int prepare_context(struct ipath_chip *chip, struct ipath_context *context,
			   unsigned int number)
{
	unsigned int first_entry;
	u64 entries;
	int err;

	if (number < IPATH_MAX_PORTS) {
		entries = FIRST_EAGER_ENTRIES / chip->port_count;
		first_entry = number * entries;
	} else {
		entries = chip_read(chip, REG_EAGER_ENTRIES);
		first_entry = FIRST_EAGER_ENTRIES + (number - IPATH_MAX_PORTS) * entries;
	}
	context->page = chip_read(chip, REG_CONTEXT_PAGES) + number * CONTEXT_STRIDE;
	if (entries <= EAGER_RELEASE_BATCH || entries > EAGER_MAX_ENTRIES ||
	    context->page > BAR_END - CONTEXT_STRIDE)
		return dev_err_probe(&chip->pdev->dev, -ENODEV, "unknown receive layout\n");

	if (!context->headers) {
		context->chip = chip;
		context->number = number;
		context->eager_entries = entries;
		err = alloc_memory(context);
		if (err)
			return err;
	}

	chip_write(chip, REG_HEADER_QUEUE(number), context->header_address);
	chip_write(chip, REG_RECEIVE_DELAY(number), SHORTEST_DELAY);
	fill_eager_table(context, chip_read(chip, REG_EAGER_TABLE) + 8 * first_entry);
	return 0;
}

static void map_qps(struct ipath_chip_port *port)
{
	u64 map[DIV_ROUND_UP(QP_MAP_ENTRIES, QP_MAP_PER_REGISTER)] = {};
	struct ipath_chip *chip = port->chip;
	unsigned int i;

	for (i = 0; i < QP_MAP_ENTRIES; i++) {
		u32 qpn = FIELD_PREP(QP_MAP_INDEX, i);
		u64 number = port->contexts[ipath_context_of_qpn(chip, qpn)].number;

		map[i / QP_MAP_PER_REGISTER] |= number << (i % QP_MAP_PER_REGISTER * QP_MAP_BITS);
	}
	for (i = 0; i < ARRAY_SIZE(map); i++)
		chip_write(chip, port_reg(port->index, PORT_QP_MAP + 8 * i), map[i]);

	chip_write(chip, port_reg(port->index, PORT_MULTICAST_CONTEXT), port->contexts[0].number);
	chip_write(chip, port_reg(port->index, PORT_RESERVED_QPN), IPATH_RESERVED_QPN);
}

/* PORT_RECEIVE_ANY_PKEY is not known to work, so the chip gets the first keys of the table too. */
void ipath_link_admit_pkeys(struct ipath_chip *chip, unsigned int port, const u16 *pkeys,
			    unsigned int count)
{
	unsigned int i, slot, used = 0;
	u64 slots = 0;

	for (i = 0; i < count && used < PKEY_SLOTS; i++) {
		u16 key = pkeys[i] | PKEY_FULL;

		for (slot = 0; slot < used && (u16)(slots >> 16 * slot) != key; slot++)
			;
		if (slot == used && key != PKEY_FULL && key != U16_MAX)
			slots |= (u64)key << 16 * used++;
	}
	chip_write(chip, port_reg(port, PORT_PKEYS), slots);
}

int ipath_receive_prepare(struct ipath_chip *chip)
{
	unsigned int p, i;
	int err;

	ipath_receive_stop(chip);
	chip_write(chip, REG_HEADER_SPLIT, UNPARSED_HEADER_DWORDS);
	chip_write(chip, REG_HEADER_DWORDS, ENTRY_DWORDS);
	chip_write(chip, REG_HEADER_ENTRIES, HEADER_ENTRIES);

	for (p = 0; p < chip->port_count; p++) {
		for (i = 0; i < chip->context_count; i++) {
			err = prepare_context(chip, &chip->ports[p].contexts[i],
					      context_number(p, i));
			if (err)
				return err;
		}
		map_qps(&chip->ports[p]);
	}
	return 0;
}

/* Enabling a context is not known to zero its heads and tails. No packet comes yet. */
static void start_context(struct ipath_context *context)
{
	struct ipath_chip *chip = context->chip;
	u32 headers = chip_read(chip, context->page + CONTEXT_HEADER_TAIL);
	u32 eager = chip_read(chip, context->page + CONTEXT_EAGER_TAIL);

	context->head = headers / ENTRY_DWORDS % HEADER_ENTRIES;
	context->armed_head = context->head;
	context->moderated = false;
	chip_write(chip, context->page + CONTEXT_EAGER_HEAD, eager % context->eager_entries);
	ipath_context_release(context, true);
}

void ipath_receive_start(struct ipath_chip *chip)
{
	u64 receive = RECEIVE_LAYOUT;
	unsigned int p, i;

	for (p = 0; p < chip->port_count; p++) {
		/* The transport checks P_Keys, against the QP's own. */
		u64 control = PORT_RECEIVE_ON | PORT_RECEIVE_MAP | PORT_RECEIVE_ANY_PKEY;
		struct ipath_context *contexts = chip->ports[p].contexts;

		for (i = 0; i < chip->context_count; i++) {
			control |= BIT_ULL(contexts[i].number);
			receive |= RECEIVE_IRQ(contexts[i].number);
		}
		chip_write(chip, port_reg(p, PORT_RECEIVE), control);
		chip_write(chip, REG_RECEIVE, receive);
		for (i = 0; i < chip->context_count; i++)
			start_context(&contexts[i]);
	}
}

void ipath_receive_stop(struct ipath_chip *chip)
{
	unsigned int i;

	/* A one-port card has the second port's registers too. */
	for (i = 0; i < IPATH_MAX_PORTS; i++)
		chip_write(chip, port_reg(i, PORT_RECEIVE), 0);
	chip_write(chip, REG_RECEIVE, RECEIVE_LAYOUT);
	for (i = 0; i < IPATH_MAX_PORTS * IPATH_MAX_CONTEXTS; i++)
		chip_write(chip, REG_HEADER_QUEUE(i), 0);
}
