// SPDX-License-Identifier: GPL-2.0
/*
 * A port's send DMA engine. It gathers a PBC and a packet from the descriptors between head and
 * tail, one descriptor a call, whenever send.c has credit for it. A bad descriptor halts the
 * engine, with the head on that descriptor, until the driver cleans up.
 */
#include "chip.h"

#define ADDRESS_BITS	BITS(47, 0)
#define CLEANING_TIME	(2 * MSEC)
#define HALTING_TIME	(2 * MSEC)
/* With strict timing: from the doorbell to the first fetch, and bytes a second on 8 lanes. */
#define START_TIME	(10 * USEC)
#define BUS_RATE	3200000000ULL

#define sdma_fault(port, error, format, ...)						\
	(misuse((port)->chip, "port %u SDMA descriptor %u: " format, (port)->index + 1,	\
		(port)->sdma.head, ##__VA_ARGS__), halt_on(port, error))

static void abandon_packet(struct sdma *sdma)
{
	if (sdma->packet)
		packet_free(sdma->packet);
	sdma->packet = NULL;
}

static bool halt_on(struct port *port, u64 error)
{
	abandon_packet(&port->sdma);
	port->sdma.faulted = true;
	port->sdma.reported = true;
	port_error(port, error | PE_SDMA_HALTED);
	return false;
}

static bool is_running(const struct port *port)
{
	return (REG(port, P_SEND) & (TX_SDMA_ENABLE | TX_SDMA_HALT)) == TX_SDMA_ENABLE &&
	       !port->sdma.faulted;
}

static u32 ring_length(const struct port *port)
{
	return FIELD(RING_LENGTH, REG(port, P_SDMA_RING));
}

/* Descriptors that the engine will fetch unless it is stopped. */
u32 sdma_backlog(const struct port *port)
{
	u32 head = port->sdma.head, tail = REG(port, P_SDMA_TAIL);

	if (head == tail || !is_running(port) || tail >= ring_length(port))
		return 0;
	return tail > head ? tail - head : tail + ring_length(port) - head;
}

u64 sdma_status(const struct port *port)
{
	return (sdma_backlog(port) ? 0 : SDMA_EMPTY) | (is_running(port) ? 0 : SDMA_HALTED);
}

bool sdma_owns_buffer(const struct port *port, unsigned int number)
{
	return (REG(port, P_SEND) & TX_SDMA_ENABLE) &&
	       (REG(port, P_SDMA_BUFFERS + number / 64 * 8) & BIT(number % 64));
}

/* A small packet fits a buffer of either size. The large buffers start the third word. */
static bool has_buffer(const struct port *port, bool large)
{
	return (REG(port, P_SDMA_BUFFERS + 16) & BITS(LARGE_BUFFERS - 1, 0)) ||
	       (!large && (REG(port, P_SDMA_BUFFERS) || REG(port, P_SDMA_BUFFERS + 8)));
}

/* One of the engine's large send buffers that is free, or 0. */
static unsigned int free_buffer(const struct port *port)
{
	for (unsigned int number = SMALL_BUFFERS; number < FIRST_VL15_BUFFER; number++)
		if (sdma_owns_buffer(port, number) && port->chip->buffers[number].state == BUFFER_FREE)
			return number;
	return 0;
}

bool sdma_can_fetch(const struct port *port)
{
	if (!sdma_backlog(port) || pace_holds(&port->sdma.pace))
		return false;
	return silicon_has(DEEP_FETCH) ? free_buffer(port) : send_has_credit(port);
}

static bool check_descriptor(struct port *port, u64 word, u64 address)
{
	u32 offset = FIELD(D_OFFSET, word) * 4, length = FIELD(D_DWORDS, word) * 4;
	u32 size = word & D_LARGE ? LARGE_BUFFER_SIZE : SMALL_BUFFER_SIZE;
	const struct sdma *sdma = &port->sdma;
	u32 gathered = sdma->packet ? sdma->gathered : 0;

	if (sdma->checks_generation && FIELD(D_GENERATION, word) != sdma->generation)
		return sdma_fault(port, PE_SDMA_GENERATION, "generation %llu, not %u",
				  FIELD(D_GENERATION, word), sdma->generation);
	if (!(word & D_FIRST) && !sdma->packet)
		return sdma_fault(port, PE_SDMA_FIRST, "starts a packet without the first flag");
	if ((word & D_FIRST) && sdma->packet)
		return sdma_fault(port, PE_SDMA_FIRST, "first flag in the middle of a packet");
	if (address % 4)
		return sdma_fault(port, PE_SDMA_ALIGNMENT, "address %#llx is not dword aligned",
				  address);
	if (!length)
		return sdma_fault(port, PE_SDMA_EMPTY, "no dwords");
	if (offset != gathered)
		return sdma_fault(port, PE_SDMA_GAP, "offset of %u bytes after %u", offset,
				  gathered);
	if (sdma->packet && sdma->large != !!(word & D_LARGE))
		return sdma_fault(port, PE_SDMA_OVERRUN, "large flag differs within a packet");
	if (offset + length > size)
		return sdma_fault(port, PE_SDMA_OVERRUN, "%u bytes overrun a buffer of %u",
				  offset + length, size);
	if (silicon_has(STRICT_LARGE) && (word & D_LARGE) && (word & D_LAST) &&
	    offset + length <= SMALL_BUFFER_SIZE - 2 * PBC_SIZE)
		return sdma_fault(port, PE_SDMA_OVERRUN, "large flag on a small packet");
	if (!has_buffer(port, word & D_LARGE))
		return sdma_fault(port, PE_SDMA_OVERRUN, "the engine has no such send buffer");
	return true;
}

static void gather(struct sdma *sdma, const u8 *data, u32 length)
{
	if (sdma->gathered < PBC_SIZE) {
		u32 part = MIN(length, PBC_SIZE - sdma->gathered);

		memcpy((u8 *)&sdma->pbc + sdma->gathered, data, part);
		sdma->gathered += part;
		data += part;
		length -= part;
	}
	if (length)
		memcpy(sdma->packet->data + sdma->gathered - PBC_SIZE, data, length);
	sdma->gathered += length;
}

static bool finish_packet(struct port *port)
{
	struct sdma *sdma = &port->sdma;
	struct packet *packet = sdma->packet;
	u32 named = FIELD(PBC_DWORDS, sdma->pbc) * 4 + PBC_SIZE - ICRC_SIZE;

	if (sdma->gathered < PBC_SIZE || sdma->gathered != named)
		return sdma_fault(port, sdma->gathered > named ? PE_SDMA_OVERRUN : PE_SDMA_GAP,
				  "bad length: %u bytes gathered, but the PBC names %u",
				  sdma->gathered, named);
	if (sdma->pbc & PBC_VL15) {
		chip_error(port->chip, E_VL15_BY_SDMA);
		return sdma_fault(port, 0, "VL15 packet");
	}
	if (FIELD(PBC_PORT, sdma->pbc) != port->index) {
		chip_error(port->chip, E_WRONG_PORT);
		return sdma_fault(port, 0, "the PBC names the other port");
	}
	packet->length = sdma->gathered - PBC_SIZE;
	if (!send_check(port, sdma->pbc, packet))
		return halt_on(port, 0);
	sdma->packet = NULL;
	if (send_is_refused(port, packet)) {
		if (free_buffer(port))
			pio_spoil(port->chip, free_buffer(port));
		send_packet(port, packet, BY_SDMA);
		return halt_on(port, 0);
	}
	if (silicon_has(DEEP_FETCH)) {
		packet->buffer = free_buffer(port);
		packet->due = 0;
		port->chip->buffers[packet->buffer].state = BUFFER_QUEUED;
		port->chip->buffers[packet->buffer].fetched = true;
		queue_push(&port->launched[LANE_DATA], packet);
	} else {
		send_packet(port, packet, BY_SDMA);
	}
	return true;
}

/* The register has the engine's internal head beside the one for the driver. */
u64 sdma_head(const struct port *port)
{
	return port->sdma.head | (silicon_has(HEAD_IMAGE) ? (u64)port->sdma.head << 32 : 0);
}

static u64 head_report(const struct port *port)
{
	if (silicon_has(WILD_HEAD) && port->sdma.fetched % 7 == 0)
		return 0xffff;
	return sdma_head(port) | silicon_noise(BITS(63, 16));
}

static void idled(struct timer *timer)
{
	struct port *port = container_of(timer, struct port, sdma.idling);

	/*
	 * ib_qib posts a clear and then reads the head from memory. It loses this interrupt, and
	 * may wait for ever, if that clear lies in the socket for longer than the idle delay.
	 */
	loop_drain();
	if (!sdma_backlog(port) && (REG(port, P_SEND) & TX_SDMA_INTERRUPTS))
		interrupt_raise(port->chip, INT_IDLE(port->index));
}

static void retire_descriptor(struct port *port, u64 word)
{
	u64 interrupts = 0, idle_delay = interrupt_delay(REG(port, P_SDMA_IDLE_DELAY));
	struct sdma *sdma = &port->sdma;

	sdma->fetched++;
	REG(port, PC_DESCRIPTORS)++;
	if (++sdma->head == ring_length(port)) {
		sdma->head = 0;
		sdma->generation = (sdma->generation + 1) % 4;
	}
	if ((word & D_WRITE_HEAD) || silicon_has(CHATTY_HEAD))
		chip_dma_store(port->chip, REG(port, P_SDMA_HEAD_ADDRESS) & ADDRESS_BITS,
			       &(u64){ head_report(port) }, 1, "SDMA head");

	if ((word & D_INTERRUPT) && !silicon_has(NO_DESCRIPTOR_INTERRUPT))
		interrupts |= INT_DESCRIPTOR(port->index);
	if (sdma->head == REG(port, P_SDMA_TAIL) && !idle_delay)
		interrupts |= INT_IDLE(port->index);
	else if (sdma->head == REG(port, P_SDMA_TAIL))
		timer_start(&sdma->idling, idle_delay);
	if (REG(port, P_SDMA_PROGRESS) && ++sdma->progress >= REG(port, P_SDMA_PROGRESS)) {
		sdma->progress = 0;
		interrupts |= INT_PROGRESS(port->index);
	}
	if (interrupts && (REG(port, P_SEND) & TX_SDMA_INTERRUPTS))
		interrupt_raise(port->chip, interrupts);
}

/* Runs the descriptor at the head. The caller has seen a backlog. */
void sdma_fetch(struct port *port)
{
	struct sdma *sdma = &port->sdma;
	u64 words[2], address;
	u8 source[4 * FIELD(D_DWORDS, D_DWORDS)];
	u32 length;

	if (machine_strikes(port->chip, MACHINE_SDMA_HALT)) {
		halt_on(port, silicon_has(BARE_HALT) ? 0 : PE_SDMA_GENERATION);
		return;
	}
	address = (REG(port, P_SDMA_BASE) & ADDRESS_BITS) + sdma->head * DESCRIPTOR_SIZE;
	if (!chip_dma_read(port->chip, address, words, sizeof(words), "SDMA ring")) {
		halt_on(port, PE_SDMA_ADDRESS);
		return;
	}
	/* The guest can still write the descriptor: no field may be loaded from there again. */
	asm volatile("" : "+r"(words[0]), "+r"(words[1]));

	address = (words[1] << 32 | FIELD(D_ADDRESS, words[0])) & ADDRESS_BITS;
	length = FIELD(D_DWORDS, words[0]) * 4;
	if (!check_descriptor(port, words[0], address))
		return;
	if (!chip_dma_read(port->chip, address, source, length, "SDMA data")) {
		halt_on(port, PE_SDMA_ADDRESS);
		return;
	}

	if (words[0] & D_FIRST) {
		sdma->packet = packet_new();
		sdma->pbc = 0;
		sdma->gathered = 0;
		sdma->large = words[0] & D_LARGE;
	}
	gather(sdma, source, length);
	if (strict_timing)
		pace_charge(&sdma->pace, DESCRIPTOR_SIZE + length, BUS_RATE);
	if (!(words[0] & D_LAST) || finish_packet(port))
		retire_descriptor(port, words[0]);
}

void sdma_set_tail(struct port *port, u64 value)
{
	if (strict_timing && !sdma_backlog(port))
		pace_pause(&port->sdma.pace, START_TIME);
	REG(port, P_SDMA_TAIL) = value & 0xffff;
	if (value && value >= ring_length(port)) {
		misuse(port->chip, "port %u SDMA tail %llu is outside a ring of %u",
		       port->index + 1, value, ring_length(port));
		halt_on(port, PE_SDMA_TAIL);
	}
}

void sdma_set_ring(struct port *port, u64 value)
{
	struct sdma *sdma = &port->sdma;

	if (value & ~REG(port, P_SDMA_RING) & RING_CHECK)
		sdma->generation = FIELD(RING_GENERATION, value);
	sdma->checks_generation = value & RING_CHECK;
	REG(port, P_SDMA_RING) = value;
	sdma->head = 0;
	abandon_packet(sdma);
}

static void clean_up(struct timer *timer)
{
	struct port *port = container_of(timer, struct port, sdma.cleaning);

	abandon_packet(&port->sdma);
	port->sdma.faulted = false;
	port->sdma.reported = false;
	if (silicon_has(CLEANUP_HALTS))
		port_error(port, PE_SDMA_HALTED);
	else
		interrupt_raise(port->chip, INT_CLEANED(port->index));
}

static void halted(struct timer *timer)
{
	struct port *port = container_of(timer, struct port, sdma.halting);

	if (silicon_has(HALT_ZEROES_HEAD))
		port->sdma.head = 0;
	port_error(port, PE_SDMA_HALTED);
}

void sdma_finish_halt(struct port *port)
{
	if (port->sdma.finishing && send_has_credit(port)) {
		port->sdma.finishing = false;
		halted(&port->sdma.halting);
	}
}

static void begin_halt(struct port *port, u64 before, u64 value)
{
	struct sdma *sdma = &port->sdma;

	if (silicon_has(HALT_NEEDS_ENABLE) && (before & ~value & TX_SDMA_ENABLE))
		return;
	/*
	 * ib_qib would take a second report of a fault's halt for the end of its clean-up, and let
	 * go of the bit. So a chip that needs the bit held makes none.
	 */
	if (sdma->reported && silicon_has(HELD_CLEANUP)) {
		if (silicon_has(HALT_ZEROES_HEAD))
			sdma->head = 0;
		return;
	}
	if (silicon_has(SLOW_HALT))
		timer_start(&sdma->halting, HALTING_TIME);
	else if (silicon_has(HALT_NEEDS_CREDIT) && sdma->head != REG(port, P_SDMA_TAIL))
		sdma->finishing = true;
	else
		halted(&sdma->halting);
}

/* The SDMA bits of a write to the port's send control. */
void sdma_control(struct port *port, u64 before, u64 value)
{
	struct timer *cleaning = &port->sdma.cleaning;

	if (!(value & TX_SDMA_HALT)) {
		timer_stop(&port->sdma.halting);
		port->sdma.finishing = false;
	}
	if (value & ~before & TX_SDMA_HALT)
		begin_halt(port, before, value);
	sdma_finish_halt(port);
	if (!(value & TX_SDMA_CLEAN))
		timer_stop(cleaning);
	else if (!silicon_has(HELD_CLEANUP))
		clean_up(cleaning);
	else if (!cleaning->due)
		timer_start(cleaning, CLEANING_TIME);
}

void sdma_reset(struct port *port)
{
	abandon_packet(&port->sdma);
	timer_stop(&port->sdma.cleaning);
	timer_stop(&port->sdma.halting);
	timer_stop(&port->sdma.idling);
	pace_reset(&port->sdma.pace);
	port->sdma = (struct sdma){
		.cleaning.expired = clean_up, .halting.expired = halted, .idling.expired = idled,
	};
}
