// SPDX-License-Identifier: GPL-2.0
/*
 * Receive contexts: a header queue and a ring of eager buffers in the guest's RAM, and an
 * interrupt that the driver arms for one shot.
 *
 * The host may take a vCPU off its core at any time, so a full ring does not mean that the driver
 * is slow. Unless timing is strict, a packet therefore waits in the port's receive buffer, using up
 * the sender's credits, until the ring has stood still for PATIENCE. From then until the driver
 * frees an entry, the ring overflows at once, as it does on silicon.
 */
#include "chip.h"

#define PATIENCE		(200 * MSEC)
#define MIN_ENTRY_DWORDS	4
#define MAX_ENTRY_DWORDS	2048
#define MAX_HEADER_ENTRIES	BIT(20)
#define SPLIT_DWORDS		BITS(6, 0)

#define SEND_LAST_INVALIDATE	0x16
#define SEND_ONLY_INVALIDATE	0x17
#define IETH_SIZE		4

static u32 entry_dwords(const struct chip *chip)
{
	return REG(chip, R_HEADER_DWORDS);
}

static u32 queue_dwords(const struct chip *chip)
{
	return REG(chip, R_HEADER_COUNT) * entry_dwords(chip);
}

static bool check_geometry(const struct chip *chip)
{
	u64 dwords = REG(chip, R_HEADER_DWORDS), count = REG(chip, R_HEADER_COUNT);

	if (dwords >= MIN_ENTRY_DWORDS && dwords <= MAX_ENTRY_DWORDS && !(dwords % 2) &&
	    count >= 2 && count <= MAX_HEADER_ENTRIES)
		return true;
	misuse(chip, "header queues of %llu entries of %llu dwords", count, dwords);
	return false;
}

/* 0 for a context that the chosen layout, or a one-port card, does not have. */
u32 context_eager_count(const struct chip *chip, unsigned int number)
{
	unsigned int layout = MIN(FIELD(RECEIVE_LAYOUT, REG(chip, R_RECEIVE)), 2);

	if (number < MAX_PORTS)
		return number < chip->port_count ? SHARED_EAGER_ENTRIES / chip->port_count : 0;
	return number - MAX_PORTS < 4U << layout ? 4096 >> layout : 0;
}

static u64 eager_entry(const struct chip *chip, unsigned int number, u32 index)
{
	u32 count = context_eager_count(chip, number);
	u32 first = number < MAX_PORTS ? number * count :
					 SHARED_EAGER_ENTRIES + (number - MAX_PORTS) * count;

	return index < count ? REG(chip, EAGER_TABLE + 8 * (first + index)) : 0;
}

static void patience_expired(struct timer *timer)
{
	container_of(timer, struct ring, patience)->overflowing = true;
}

static void ring_reset(struct ring *ring)
{
	timer_stop(&ring->patience);
	*ring = (struct ring){ .patience.expired = patience_expired };
}

static u32 ring_next(const struct ring *ring, u32 step, u32 size)
{
	return ring->tail + step < size ? ring->tail + step : 0;
}

static bool ring_is_full(const struct ring *ring, u32 step, u32 size)
{
	return ring_next(ring, step, size) == ring->head;
}

static bool ring_wait(struct ring *ring)
{
	if (!ring->overflowing && !ring->patience.due)
		timer_start(&ring->patience, PATIENCE);
	return !ring->overflowing;
}

static void ring_set_head(struct ring *ring, u32 head)
{
	if (head == ring->head)
		return;
	ring->head = head;
	ring->overflowing = false;
	timer_stop(&ring->patience);
}

static void disarm(struct context *context)
{
	context->interrupt_count = 0;
	timer_stop(&context->delay);
}

static void fire(struct timer *timer)
{
	struct context *context = container_of(timer, struct context, delay);

	timer_stop(timer);
	if (!silicon_has(STAYS_ARMED))
		disarm(context);
	interrupt_raise(context->chip, INT_RECEIVE(context - context->chip->contexts));
}

static void context_reset(struct chip *chip, unsigned int number, bool enabled)
{
	struct context *context = &chip->contexts[number];

	disarm(context);
	context->chip = chip;
	context->delay.expired = fire;
	context->enabled = enabled;
	context->sequence = 1;
	context->head_written = false;
	ring_reset(&context->headers);
	ring_reset(&context->eager);
}

void contexts_reset(struct chip *chip)
{
	for (unsigned int number = 0; number < CONTEXTS; number++)
		context_reset(chip, number, false);
}

/* An armed context interrupts when enough packets are unread, or one has been for long enough. */
static void fire_if_due(struct chip *chip, unsigned int number)
{
	u64 delay = interrupt_delay(REG(chip, R_RECEIVE_DELAY(number)));
	struct context *context = &chip->contexts[number];
	const struct ring *ring = &context->headers;
	u32 unread = ring->tail - ring->head + (ring->tail < ring->head ? queue_dwords(chip) : 0);

	if (!context->interrupt_count || !unread ||
	    !(REG(chip, R_RECEIVE) & RECEIVE_INTERRUPT(number)))
		timer_stop(&context->delay);
	else if (unread >= context->interrupt_count * entry_dwords(chip) && !silicon_has(TIMER_ONLY))
		fire(&context->delay);
	else if (delay && !context->delay.due)
		timer_start(&context->delay, delay);
}

/* As an earlier driver might have: near the ends, with the eager ring all but full. */
static void leave_rings_stale(struct chip *chip, unsigned int number)
{
	struct context *context = &chip->contexts[number];
	u32 eager = context_eager_count(chip, number);

	if (!eager || !check_geometry(chip))
		return;
	context->headers.tail = queue_dwords(chip) - entry_dwords(chip);
	context->headers.head = context->headers.tail;
	context->eager.tail = eager - 3;
	context->eager.head = 2;
}

/* After a write to a receive control. A context runs while either port has it. */
void contexts_update(struct chip *chip)
{
	u64 wanted = 0;

	for_each_port(port, chip)
		wanted |= REG(port, P_RECEIVE) & RX_CONTEXTS;

	for (unsigned int number = 0; number < CONTEXTS; number++) {
		struct context *context = &chip->contexts[number];
		bool enable = wanted & BIT(number);

		if (enable && !context->enabled) {
			if (!context_eager_count(chip, number))
				misuse(chip, "context %u is enabled, but has no eager entries",
				       number);
			context_reset(chip, number, true);
			if (silicon_has(STALE_RINGS))
				leave_rings_stale(chip, number);
		}
		context->enabled = enable;
		if (!enable)
			disarm(context);
		fire_if_due(chip, number);
	}
}

static bool is_flow_table(u32 offset)
{
	return offset >= U_FLOW_TABLE && offset < U_FLOW_TABLE_END;
}

/* Both return false if there is no such register. */
bool context_read(struct chip *chip, unsigned int number, u32 offset, u64 *value)
{
	if (number >= CONTEXTS)
		return false;

	switch (offset) {
	case U_HEADER_TAIL:
		*value = chip->contexts[number].headers.tail | silicon_noise(BITS(63, 32));
		return true;
	case U_HEADER_HEAD:
		*value = chip->contexts[number].headers.head;
		return true;
	case U_EAGER_TAIL:
		*value = chip->contexts[number].eager.tail | silicon_noise(BITS(63, 32));
		return true;
	case U_EAGER_HEAD:
		*value = chip->contexts[number].eager.head;
		return true;
	default:
		*value = 0;
		return is_flow_table(offset);
	}
}

bool context_write(struct chip *chip, unsigned int number, u32 offset, u64 value)
{
	u32 head = FIELD(HEAD_POSITION, value);
	struct context *context;

	if (number >= CONTEXTS || (offset > U_EAGER_HEAD && !is_flow_table(offset)))
		return false;
	context = &chip->contexts[number];
	if (!context->enabled)
		return true;

	if (offset == U_HEADER_HEAD) {
		if (head >= queue_dwords(chip) || head % entry_dwords(chip)) {
			misuse(chip, "context %u: header head %u is at no entry", number, head);
			return true;
		}
		if (silicon_has(HEAD_TWICE) && context->head_written &&
		    value != context->first_head_write) {
			context->first_head_write = value;
			return true;
		}
		context->first_head_write = ~0ULL;
		context->head_written = true;
		ring_set_head(&context->headers, head);
		if ((value & HEAD_ARM) || silicon_has(FREE_DISARMS))
			context->interrupt_count = FIELD(HEAD_ARM, value);
		fire_if_due(chip, number);
	} else if (offset == U_EAGER_HEAD) {
		if (head >= context_eager_count(chip, number)) {
			misuse(chip, "context %u: eager head %u is at no entry", number, head);
			return true;
		}
		ring_set_head(&context->eager, head);
	}
	return true;
}

static bool headers_are_full(const struct chip *chip, unsigned int number)
{
	return ring_is_full(&chip->contexts[number].headers, entry_dwords(chip),
			    queue_dwords(chip));
}

static bool eager_is_full(const struct chip *chip, unsigned int number)
{
	return ring_is_full(&chip->contexts[number].eager, 1, context_eager_count(chip, number));
}

/* The bytes that go to the header queue. */
static u32 split_of(const struct chip *chip, const struct packet *packet)
{
	const u8 *bth = packet_bth(packet);
	u32 split = packet_header_length(packet);

	if (bth && (bth[0] == SEND_LAST_INVALIDATE || bth[0] == SEND_ONLY_INVALIDATE)) {
		if (silicon_has(IETH_IN_PAYLOAD))
			split -= IETH_SIZE;
		if (silicon_has(IETH_UNKNOWN))
			split = 4 * FIELD(SPLIT_DWORDS, REG(chip, R_HEADER_SPLIT));
	}
	return MIN(split, packet->length);
}

static bool takes_buffer(const struct chip *chip, const struct packet *packet)
{
	return packet->length > split_of(chip, packet) || silicon_has(STORED_ICRC);
}

bool context_must_wait(struct chip *chip, unsigned int number, const struct packet *packet)
{
	struct context *context = &chip->contexts[number];

	if (headers_are_full(chip, number))
		return ring_wait(&context->headers);
	if (eager_is_full(chip, number) && takes_buffer(chip, packet))
		return ring_wait(&context->eager);
	return false;
}

/* Management is spared, so that the node stays in its subnet. */
static bool made_to_overflow(struct chip *chip, const struct packet *packet,
			     enum machine_fault fault)
{
	const u8 *bth = packet_bth(packet);

	return bth && bth_qpn(bth) > 1 && machine_strikes(chip, fault);
}

/* Returns the RHF bits that say where the payload went, or why it did not. */
static u64 store_payload(struct port *port, unsigned int number, const struct packet *packet,
			 u32 header)
{
	u32 length = packet->length - header;
	struct chip *chip = port->chip;
	struct ring *ring = &chip->contexts[number].eager;
	u64 entry = eager_entry(chip, number, ring->tail);
	u32 index = ring->tail;

	if (eager_is_full(chip, number) || made_to_overflow(chip, packet, MACHINE_EAGER_OVERFLOW)) {
		chip->stats.eager_overflows++;
		REG(chip, C_OVERFLOWS(number))++;
		chip_error(chip, E_EAGER_FULL);
		return RHF_BAD_TID;
	}
	if (!(entry & EAGER_SIZE)) {
		misuse(chip, "context %u: eager entry %u is invalid", number, index);
		port_error(port, PE_RX_BAD_EAGER);
		return RHF_BAD_TID;
	}
	if (length > 1024U << FIELD(EAGER_SIZE, entry)) {
		REG(port, PC_RX_TOO_LONG)++;
		return RHF_BAD_MTU;
	}
	if (silicon_has(STORED_ICRC))
		length = MIN(length + ICRC_SIZE, 1024U << FIELD(EAGER_SIZE, entry));
	if (!chip_dma_write(chip, FIELD(EAGER_ADDRESS, entry) << 11, packet->data + header, length,
			    "eager buffer"))
		return RHF_BAD_TID;

	ring->tail = ring_next(ring, 1, context_eager_count(chip, number));
	if (silicon_has(SKIPPED_BUFFERS) && index % 5 == 3 && !eager_is_full(chip, number))
		ring->tail = ring_next(ring, 1, context_eager_count(chip, number));
	return RHF_EAGER_USED | PLACE(RHF_EAGER_INDEX, index);
}

/* Writes the payload, the headers and last the RHF, which carries the errors found so far. */
void context_deliver(struct port *port, unsigned int number, const struct packet *packet,
		     u64 errors)
{
	struct chip *chip = port->chip;
	u32 header = split_of(chip, packet);
	struct context *context = &chip->contexts[number];
	u64 address = REG(chip, R_HEADER_ADDRESS(number)) + context->headers.tail * 4ULL;
	u32 room = entry_dwords(chip) * 4 - RHF_SIZE;
	u64 rhf = errors;
	u32 offset;

	if (!check_geometry(chip))
		return;
	if (headers_are_full(chip, number) ||
	    made_to_overflow(chip, packet, MACHINE_HEADER_OVERFLOW)) {
		chip->stats.header_overflows++;
		REG(chip, C_OVERFLOWS(number))++;
		chip_error(chip, E_HEADERS_FULL);
		return;
	}
	if (!chip_dma_reaches(chip, DMA_WRITE, address, room + RHF_SIZE, "header queue"))
		return;

	if (header > room) {
		header = room;
		rhf |= RHF_BAD_HEADER;
		port_error(port, PE_RX_HEADER_LENGTH);
	} else if (takes_buffer(chip, packet) && !(errors & RHF_BAD_MTU)) {
		rhf |= store_payload(port, number, packet, header);
	}
	if ((rhf & RHF_BAD_TID) && silicon_has(SILENT_OVERFLOW))
		return;
	offset = silicon_has(HEADERS_FIRST) ? 0 : room - header;
	chip_dma_write(chip, address + offset, packet->data, header, "header queue");
	rhf |= PLACE(RHF_DWORDS, packet_dwords(packet)) |
	       PLACE(RHF_TYPE, rhf & RHF_ERRORS ? TYPE_ERROR : TYPE_PLAIN) |
	       PLACE(RHF_SEQUENCE, context->sequence) | PLACE(RHF_OFFSET, offset / 4) |
	       silicon_noise(RHF_UNDEFINED | (rhf & RHF_EAGER_USED ? 0 : RHF_EAGER_INDEX));
	if (silicon_has(TORN_FLAGS))
		chip_dma_write(chip, address + room, &rhf, RHF_SIZE / 2, "header queue");
	chip_dma_store(chip, address + room, &rhf, 1, "header queue");

	context->sequence = context->sequence % LAST_SEQUENCE + 1;
	context->headers.tail = ring_next(&context->headers, entry_dwords(chip),
					  queue_dwords(chip));
	fire_if_due(chip, number);
}
