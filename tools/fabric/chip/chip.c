// SPDX-License-Identifier: GPL-2.0
/*
 * The chip as its attachment sees it: reset, the decoding of BAR 0, DMA, and reports of misuse.
 * A register that no engine claims is plain storage.
 */
#include <stdarg.h>
#include <stdio.h>

#include "chip.h"

#define ALL_FEATURES		0x3f
#define PAIR(low, high)		((u64)(high) << 32 | (low))
/* A broken driver can repeat itself without end; after this many lines, one a second. */
#define MISUSE_BURST		20
#define SLOW_RESET_TIME		(9 * SEC)

static const struct reset_value {
	u32 offset;
	bool fixed;
	u64 value;
} reset_values[] = {
	{ R_REVISION, true, 0 },
	{ R_PAGE_ALIGN, true, 0x1000 },
	{ R_CONTEXT_COUNT, true, CONTEXTS },
	{ R_COUNTER_BASE, true, COUNTERS },
	{ R_AVAILABILITY_BASE, true, AVAILABILITY },
	{ R_CONTEXT_BASE, true, CONTEXT_PAGES },
	{ R_ERROR_STATUS, true, E_WAS_RESET },
	{ R_HARDWARE_STATUS, true, 0 },
	{ R_GPIO_STATUS, true, 0 },
	{ R_TID_BASE, true, TID_TABLE },
	{ R_TID_COUNT, true, TIDS_PER_CONTEXT },
	{ R_EAGER_BASE, true, EAGER_TABLE },
	{ R_FEATURES, true, ALL_FEATURES },
	{ R_ACTIVE_FEATURES, true, ALL_FEATURES },
	{ R_BUFFER_BASES, true, PAIR(SMALL_BUFFER_BASE, LARGE_BUFFER_BASE) },
	{ R_BUFFER_SIZES, true, PAIR(SMALL_BUFFER_SIZE, LARGE_BUFFER_SIZE) },
	{ R_BUFFER_COUNTS, true, PAIR(SMALL_BUFFERS, LARGE_BUFFERS) },
	{ R_SERDES_TRANSFER, false, SERDES_READY },
	{ P_COUNTER_BASE, true, PORT_COUNTERS },
	{ P_COUNTER_BASE + PORT_STRIDE, true, PORT_COUNTERS + PORT_STRIDE },
	{ P_LINK_OPTIONS, false, 0x305ff },
	{ P_LINK_OPTIONS + PORT_STRIDE, false, 0x305ff },
	{ P_LINK_TIMING, false, 0x301 },
	{ P_LINK_TIMING + PORT_STRIDE, false, 0x301 },
	{ P_CODING, false, CODING_RESET },
	{ P_CODING + PORT_STRIDE, false, CODING_RESET },
	{ P_SERDES_CONTROL, false, 0xffa00f },
	{ P_SERDES_CONTROL + PORT_STRIDE, false, 0xffa00f },
};

void misuse(const struct chip *chip, const char *format, ...)
{
	static u64 lines, last;
	u64 now = clock_now();
	char what[200];
	va_list args;

	if (++lines > MISUSE_BURST && now - last < SEC)
		return;
	last = now;
	va_start(args, format);
	vsnprintf(what, sizeof(what), format, args);
	va_end(args);
	if (chip->card)
		fprintf(stderr, "misuse: node%u: card %u: %s\n", chip->node, chip->card, what);
	else
		fprintf(stderr, "misuse: node%u: %s\n", chip->node, what);
}

/* Reports why, if the chip cannot reach all of the range. */
bool chip_dma_reaches(struct chip *chip, enum dma_access access, u64 address, u32 length,
		      const char *what)
{
	if (!chip->bus_master) {
		misuse(chip, "DMA with bus mastering off: %s", what);
		return false;
	}
	for (u32 done = 0, part; done < length; done += part) {
		part = length - done;
		/* The first page is RAM, but no kernel hands it out: an address was left unset. */
		if (address < 0x1000 || !memory_find(&chip->memory, access, address + done, &part)) {
			misuse(chip, "DMA outside RAM that is mapped for %s: %s at %#llx, %u bytes",
			       access == DMA_READ ? "reading" : "writing", what, address, length);
			return false;
		}
	}
	return true;
}

static bool transfer(struct chip *chip, enum dma_access access, u64 address, u8 *data, u32 length,
		     const char *what)
{
	if (!chip_dma_reaches(chip, access, address, length, what))
		return false;
	for (u32 done = 0, part; done < length; done += part) {
		u8 *host;

		part = length - done;
		host = memory_find(&chip->memory, access, address + done, &part);
		if (access == DMA_READ)
			memcpy(data + done, host, part);
		else
			memcpy(host, data + done, part);
	}
	return true;
}

bool chip_dma_read(struct chip *chip, u64 address, void *data, u32 length, const char *what)
{
	return transfer(chip, DMA_READ, address, data, length, what);
}

bool chip_dma_write(struct chip *chip, u64 address, const void *data, u32 length, const char *what)
{
	return transfer(chip, DMA_WRITE, address, (u8 *)data, length, what);
}

/* Stores words that the driver polls, each in one piece. */
void chip_dma_store(struct chip *chip, u64 address, const u64 *words, u32 count, const char *what)
{
	if (address % 8) {
		misuse(chip, "%s at %#llx is not aligned to 8 bytes", what, address);
		return;
	}
	if (!chip_dma_reaches(chip, DMA_WRITE, address, 8 * count, what))
		return;
	for (u32 i = 0, length = 8; i < count; i++) {
		u64 *host = (u64 *)memory_find(&chip->memory, DMA_WRITE, address + 8 * i, &length);

		/* Pairs with the driver's read barrier after it has seen a word change. */
		__atomic_store_n(host, words[i], __ATOMIC_RELEASE);
	}
}

void chip_reset(struct chip *chip)
{
	memset(chip->regs, 0, sizeof(chip->regs));
	memset(chip->pending_faults, 0, sizeof(chip->pending_faults));
	chip->serdes_polls = 0;
	interrupt_reset(chip);
	pio_reset(chip);
	contexts_reset(chip);
	for_each_port(port, chip) {
		sdma_reset(port);
		serdes_reset(port);
		timer_stop(&port->obeying);
		port_link_disturb(port, TRAINING_STEADY);
		port_link_control(port, 0);
		link_restart(&port->link, PHYS_POLLING);
	}

	/* Taking the links down has left errors and counts behind. */
	memset(chip->regs, 0, EAGER_TABLE);
	for (size_t i = 0; i < ARRAY_SIZE(reset_values); i++)
		REG(chip, reset_values[i].offset) = reset_values[i].value;
	for_each_port(port, chip) {
		memset(port->link.overruns, 0, sizeof(port->link.overruns));
		port_link_options(port);
	}
	board_reset(chip);
}

static bool within(u32 offset, u32 start, u32 end)
{
	return offset >= start && offset < end;
}

static bool is_register(u32 offset)
{
	return offset < AVAILABILITY + 8 * AVAILABILITY_WORDS ||
	       within(offset, COUNTERS, EAGER_TABLE_END) ||
	       within(offset, TID_TABLE, TID_TABLE_END) ||
	       within(offset, EMPHASIS_TABLES, EMPHASIS_TABLES_END);
}

/* The port that a register or counter belongs to, if the card has that port. */
static struct port *port_at(struct chip *chip, u32 offset)
{
	u32 index = (offset - (offset >= COUNTERS ? PORT_COUNTERS : PORT_REGISTERS)) / PORT_STRIDE;

	return index < chip->port_count ? &chip->ports[index] : NULL;
}

static u64 read_port(struct port *port, u32 offset)
{
	switch (offset) {
	case P_SDMA_HEAD:
		return sdma_head(port);
	case P_SDMA_STATUS:
		return sdma_status(port);
	case P_LINK_STATUS:
		return port_link_status(port);
	case PC_RX_OVERRUNS:
		return port->link.overruns[LANE_DATA];
	case PC_RX_VL15_DROPPED:
		return port->link.overruns[LANE_MANAGEMENT];
	case PC_RX_BAD_LENGTH ... PC_RX_MALFORMED:
	case PC_LINK_DOWNED ... PC_RX_BAD_VL:
		return REG(port, offset) | silicon_noise(BITS(63, 32));
	default:
		return REG(port, offset);
	}
}

static bool read_word(struct chip *chip, u32 offset, u64 *value)
{
	struct port *port = port_at(chip, offset);

	if (offset >= CONTEXT_PAGES)
		return context_read(chip, (offset - CONTEXT_PAGES) / CONTEXT_STRIDE,
				    offset % CONTEXT_STRIDE, value);
	if (!is_register(offset))
		return false;

	if (port)
		*value = read_port(port, offset - port->index * PORT_STRIDE);
	else if (offset == R_REVISION)
		*value = chip->revision;
	else if (offset == R_INT_STATUS)
		*value = interrupt_status(chip);
	else if (offset == R_PIN_STATUS)
		*value = board_read_pins(chip);
	else if (offset == R_SERDES_TRANSFER)
		*value = serdes_poll(chip);
	else if (within(offset, AVAILABILITY, COUNTERS) && silicon_has(HIDDEN_AVAILABILITY))
		*value = 0xaaaaaaaaaaaaaaaa;
	else if (offset == R_EAGER_COUNT)
		*value = context_eager_count(chip, 2);
	else
		*value = REG(chip, offset);
	return true;
}

static void write_port(struct port *port, u32 offset, u64 value)
{
	journal_write(port->chip, port, offset, value);
	switch (offset) {
	case P_COUNTER_BASE:
	case P_ERROR_STATUS:
	case P_LINK_HEARTBEAT:
		break;
	case P_ERROR_CLEAR:
		REG(port, P_ERROR_STATUS) &= ~value;
		break;
	case P_RECEIVE:
		REG(port, offset) = value;
		contexts_update(port->chip);
		break;
	case P_SEND:
		send_control(port, value);
		break;
	case P_SDMA_PROGRESS:
		REG(port, offset) = value & 0xffff;
		port->sdma.progress = 0;
		break;
	case P_SDMA_RING:
		sdma_set_ring(port, value);
		break;
	case P_SDMA_TAIL:
		sdma_set_tail(port, value);
		break;
	case P_LINK_CONTROL:
		port_link_control(port, value);
		break;
	case P_CODING:
		REG(port, offset) = value;
		port_link_power(port);
		break;
	case P_LINK_OPTIONS:
		REG(port, offset) = value;
		port_link_options(port);
		break;
	default:
		REG(port, offset) = value;
	}
}

static bool is_read_only(const struct chip *chip, u32 offset)
{
	if (offset >= EAGER_TABLE)
		return false;
	if (offset >= COUNTERS)
		return !(REG(chip, R_DIAGNOSTICS) & DIAG_WRITE_COUNTERS);
	for (size_t i = 0; i < ARRAY_SIZE(reset_values); i++)
		if (reset_values[i].offset == offset)
			return reset_values[i].fixed;
	return offset >= AVAILABILITY;
}

static void write_control(struct chip *chip, u64 value)
{
	bool was_frozen = chip_is_frozen(chip);

	REG(chip, R_CONTROL) = value;
	if (value & CONTROL_RESET) {
		chip_reset(chip);
		chip->attachment->reset(chip->attachment);
		if (silicon_has(SLOW_RESET))
			chip->deaf_until = clock_now() + SLOW_RESET_TIME;
	} else if (was_frozen) {
		pio_publish(chip);
	}
}

static void write_chip(struct chip *chip, u32 offset, u64 value)
{
	journal_write(chip, NULL, offset, value);
	switch (offset) {
	case R_CONTROL:
		write_control(chip, value);
		break;
	case R_INT_STATUS:
		break;
	case R_INT_CLEAR:
		interrupt_clear(chip, value);
		break;
	case R_ERROR_CLEAR:
		REG(chip, R_ERROR_STATUS) &= ~value;
		machine_sum_errors(chip);
		break;
	case R_HARDWARE_MASK:
		REG(chip, offset) = value;
		machine_sum_errors(chip);
		break;
	case R_HARDWARE_CLEAR:
		REG(chip, R_HARDWARE_STATUS) &= ~value;
		break;
	case R_GPIO_CLEAR:
		REG(chip, R_GPIO_STATUS) &= ~value;
		break;
	case R_INT_GRANTED:
	case R_BUFFER_ERRORS ... R_BUFFER_ERRORS + 16:
		REG(chip, offset) &= ~value;
		break;
	case R_PIN_CONTROL:
	case R_GPIO_OUT:
		REG(chip, offset) = value;
		board_update_pins(chip);
		break;
	case R_RECEIVE:
		REG(chip, offset) = value;
		contexts_update(chip);
		break;
	case R_SEND:
		pio_control(chip, value);
		break;
	case R_SERDES_TRANSFER:
		serdes_transfer(chip, value);
		break;
	default:
		if (!is_read_only(chip, offset))
			REG(chip, offset) = value;
	}
}

static bool write_word(struct chip *chip, u32 offset, u64 value)
{
	struct port *port = port_at(chip, offset);

	if (offset >= CONTEXT_PAGES)
		return context_write(chip, (offset - CONTEXT_PAGES) / CONTEXT_STRIDE,
				     offset % CONTEXT_STRIDE, value);
	if (!is_register(offset))
		return false;

	if (port && offset < COUNTERS)
		write_port(port, offset - port->index * PORT_STRIDE, value);
	else
		write_chip(chip, offset, value);
	chip->interrupts_changed = true;
	return true;
}

static bool is_word_or_half(u32 offset, u32 length)
{
	return (length == 4 || length == 8) && !(offset & (length - 1));
}

static void bad_access(struct chip *chip, const char *kind, u32 offset, u32 length)
{
	misuse(chip, "%s of %u bytes at %#x, which is no register", kind, length, offset);
	chip_error(chip, E_BAD_ADDRESS);
}

static bool is_deaf(struct chip *chip)
{
	if (chip->deaf_until && clock_now() >= chip->deaf_until)
		chip->deaf_until = 0;
	return chip->vanished || chip->deaf_until;
}

/* As a kernel that crashed might have left the chip, for a driver that begins to probe. */
static void leave_running(struct chip *chip)
{
	pio_leave_dirty(chip);
	REG(chip, R_INT_STATUS) = ~0ULL;
	REG(chip, R_INT_GRANTED) = ~0U;
	REG(chip, R_ERROR_STATUS) |= E_EAGER_FULL | E_HEADERS_FULL | E_BUSY_BUFFER;
	for_each_port(port, chip) {
		REG(port, P_ERROR_STATUS) |= PE_TX_DROPPED_DATA | PE_SDMA_HALTED | PE_LINK_CHANGED;
		REG(port, PC_SYMBOL_ERRORS) += 1000;
		REG(port, PC_RX_BAD_ICRC) += 1000;
		port->sdma.head = 77;
		port->sdma.generation = 3;
		REG(port, P_SDMA_TAIL) = 99;
	}
}

u64 chip_read(struct chip *chip, u32 offset, u32 length)
{
	u64 value;

	chip->stats.register_reads++;
	if (is_deaf(chip))
		return ~0ULL;
	if (offset == R_REVISION && !REG(chip, R_INT_MASK) && silicon_has(LEFT_RUNNING))
		leave_running(chip);
	if (!is_word_or_half(offset, length) || !read_word(chip, offset & ~7, &value)) {
		bad_access(chip, "read", offset, length);
		return ~0ULL;
	}
	return length == 8 ? value : (u32)(value >> offset % 8 * 8);
}

void chip_write(struct chip *chip, u32 offset, const void *data, u32 length)
{
	u64 value = 0;

	chip->stats.register_writes += (length + 7) / 8;
	if (is_deaf(chip))
		return;
	if (within(offset, SMALL_BUFFER_BASE, CONTEXT_PAGES)) {
		pio_write(chip, offset, data, length);
		return;
	}
	if (is_word_or_half(offset, length)) {
		/* Writing half a register leaves the other half as it reads. */
		if (length == 4)
			read_word(chip, offset & ~7, &value);
		memcpy((u8 *)&value + offset % 8, data, length);
		if (write_word(chip, offset & ~7, value))
			return;
	}
	bad_access(chip, "write", offset, length);
}

static bool chip_run(struct task *task)
{
	struct chip *chip = container_of(task, struct chip, task);
	bool worked = false;

	for_each_port(port, chip) {
		worked |= receive_run(port);
		worked |= send_run(port);
	}
	return worked;
}

static void chip_flush(struct task *task)
{
	interrupt_flush(container_of(task, struct chip, task));
}

/* The caller gives the chip an attachment, and then adds its task to the loop. */
struct chip *chip_new(unsigned int node, unsigned int card, unsigned int port_count)
{
	struct chip *chip = zalloc(sizeof(*chip));

	chip->node = node;
	chip->card = card;
	chip->vector_count = VECTORS;
	chip->port_count = port_count;
	chip->task = (struct task){ .run = chip_run, .flush = chip_flush };
	for_each_port(port, chip) {
		port->chip = chip;
		port->index = port - chip->ports;
		port->regs = &REG(chip, port->index * PORT_STRIDE);
		port_link_init(port);
		injector_init(&port->injector, &port->link,
			      (card * MAX_NODES + node) * MAX_PORTS + port->index);
	}
	board_build(chip);
	chip_reset(chip);
	return chip;
}
