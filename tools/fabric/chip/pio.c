// SPDX-License-Identifier: GPL-2.0
/*
 * The send buffers that a driver fills by programmed I/O, and their availability bitmap.
 *
 * A buffer turns busy, and flips its generation, at the first write. It launches when as many
 * bytes as its PBC names have come; bytes, because QEMU splits unaligned stores. It is free again
 * when the packet has left the port, or when it is disarmed.
 */
#include "chip.h"

#define GENERATION_BIT(number)	BIT((number) % 32 * 2)
#define BUSY_BIT(number)	BIT((number) % 32 * 2 + 1)
#define AVAILABILITY_OF(number)	(AVAILABILITY + (number) / 32 * 8)

void pio_publish(struct chip *chip)
{
	if ((REG(chip, R_SEND) & SEND_PUBLISH) && !chip_is_frozen(chip))
		chip_dma_store(chip, REG(chip, R_AVAILABILITY_ADDRESS), &REG(chip, AVAILABILITY),
			       AVAILABILITY_WORDS, "buffer availability");
}

/*
 * A driver enables the interrupt after it has found no buffer, and one may come free in between.
 * So a release while the interrupt is off is remembered, and announced when it is turned on.
 */
static void announce_release(struct chip *chip)
{
	if (chip->release_unannounced && (REG(chip, R_SEND) & SEND_FREE_INTERRUPT)) {
		chip->release_unannounced = false;
		interrupt_raise(chip, INT_BUFFER_FREE);
	}
}

static void forget(struct send_buffer *buffer)
{
	if (buffer->packet)
		packet_free(buffer->packet);
	*buffer = (struct send_buffer){ .state = BUFFER_FREE };
}

static void release(struct chip *chip, unsigned int number)
{
	if (silicon_has(LATE_GENERATION) && !chip->buffers[number].fetched)
		REG(chip, AVAILABILITY_OF(number)) ^= GENERATION_BIT(number);
	forget(&chip->buffers[number]);
	REG(chip, AVAILABILITY_OF(number)) &= ~BUSY_BIT(number);
	if (!silicon_has(LAZY_REPORT) || number >= FIRST_VL15_BUFFER ||
	    ++chip->releases >= FIELD(SEND_THRESHOLD, REG(chip, R_SEND))) {
		chip->releases = 0;
		pio_publish(chip);
	}
	chip->release_unannounced = true;
	announce_release(chip);
}

/* The buffer's packet has left the port, or has been dropped there. */
void pio_sent(struct chip *chip, unsigned int number)
{
	if (chip->holds_buffers && number < FIRST_VL15_BUFFER && !chip->buffers[number].fetched)
		chip->buffers[number].state = BUFFER_HELD;
	else
		release(chip, number);
}

void pio_hold(struct chip *chip, bool hold)
{
	chip->holds_buffers = hold;
	for (unsigned int number = 0; !hold && number < SEND_BUFFERS; number++)
		if (chip->buffers[number].state == BUFFER_HELD)
			release(chip, number);
}

static void disarm(struct chip *chip, unsigned int number)
{
	if (number >= SEND_BUFFERS) {
		misuse(chip, "disarm of send buffer %u, which does not exist", number);
		return;
	}
	if (chip->buffers[number].state == BUFFER_QUEUED) {
		if (silicon_has(STICKY_FIFO))
			return;
		for_each_port(port, chip)
			send_cancel(port, number);
	}
	if (chip->buffers[number].state != BUFFER_FREE)
		release(chip, number);
	else if (silicon_has(DISARM_FLIPS))
		REG(chip, AVAILABILITY_OF(number)) ^= GENERATION_BIT(number);
}

void pio_control(struct chip *chip, u64 value)
{
	u64 raised = value & ~REG(chip, R_SEND);

	REG(chip, R_SEND) = value & ~SEND_DISARM;
	if (value & SEND_DISARM)
		disarm(chip, FIELD(SEND_DISARM_BUFFER, value));
	if (raised & SEND_PUBLISH)
		pio_publish(chip);
	announce_release(chip);
}

void pio_spoil(struct chip *chip, unsigned int number)
{
	chip->buffers[number].state = BUFFER_SPOILT;
	REG(chip, R_BUFFER_ERRORS + number / 64 * 8) |= BIT(number % 64);
}

static u32 buffer_size(unsigned int number)
{
	return number < SMALL_BUFFERS ? SMALL_BUFFER_SIZE : LARGE_BUFFER_SIZE;
}

/* Bytes with the PBC, which takes the place of the ICRC and one more dword in the count. */
static u32 expected_bytes(const struct send_buffer *buffer)
{
	return FIELD(PBC_DWORDS, buffer->pbc) * 4 + PBC_SIZE - ICRC_SIZE;
}

static struct port *port_of(struct chip *chip, const struct send_buffer *buffer)
{
	return &chip->ports[FIELD(PBC_PORT, buffer->pbc)];
}

static bool check_pbc(struct chip *chip, unsigned int number)
{
	struct send_buffer *buffer = &chip->buffers[number];
	struct port *port = port_of(chip, buffer);
	bool vl15 = buffer->pbc & PBC_VL15;

	if (FIELD(PBC_PORT, buffer->pbc) >= chip->port_count) {
		misuse(chip, "send buffer %u names port 2 of a one-port card", number);
		chip_error(chip, E_WRONG_PORT);
	} else if (vl15 && number != FIRST_VL15_BUFFER + port->index) {
		misuse(chip, "VL15 packet for port %u in send buffer %u", port->index + 1, number);
		chip_error(chip, E_VL15_BY_PIO);
	} else if (!vl15 && number >= FIRST_VL15_BUFFER) {
		misuse(chip, "data packet in VL15 buffer %u", number);
		port_error(port, PE_VL15_BUFFER);
	} else if (expected_bytes(buffer) > buffer_size(number)) {
		misuse(chip, "bad length: PBC names %u bytes in send buffer %u, which holds %u",
		       expected_bytes(buffer), number, buffer_size(number));
		port_error(port, PE_TX_TOO_LONG);
	} else {
		return true;
	}
	return false;
}

static void make_busy(struct chip *chip, unsigned int number)
{
	REG(chip, AVAILABILITY_OF(number)) |= BUSY_BIT(number);
	if (!silicon_has(LATE_GENERATION))
		REG(chip, AVAILABILITY_OF(number)) ^= GENERATION_BIT(number);
}

/* Every third data buffer was being written. */
void pio_leave_dirty(struct chip *chip)
{
	for (unsigned int number = 1; number < FIRST_VL15_BUFFER; number += 3) {
		if (chip->buffers[number].state == BUFFER_FREE) {
			make_busy(chip, number);
			chip->buffers[number].state = BUFFER_SPOILT;
		}
	}
}

static bool claim(struct chip *chip, unsigned int number)
{
	struct send_buffer *buffer = &chip->buffers[number];

	make_busy(chip, number);
	buffer->state = BUFFER_FILLING;
	buffer->packet = packet_new();
	for_each_port(port, chip) {
		if (sdma_owns_buffer(port, number)) {
			misuse(chip, "write to send buffer %u, which belongs to SDMA", number);
			port_error(port, PE_TX_BUFFER);
			return false;
		}
	}
	return true;
}

static bool launch(struct chip *chip, unsigned int number)
{
	struct send_buffer *buffer = &chip->buffers[number];
	struct packet *packet = buffer->packet;

	packet->length = buffer->written - PBC_SIZE;
	packet->buffer = number;
	if (!send_check(port_of(chip, buffer), buffer->pbc, packet))
		return false;
	if (number < FIRST_VL15_BUFFER && machine_strikes(chip, MACHINE_PIO_PARITY)) {
		machine_hardware_error(chip, HE_SEND_PARITY(port_of(chip, buffer)->index));
		return false;
	}
	buffer->packet = NULL;
	buffer->state = BUFFER_QUEUED;
	send_launch(port_of(chip, buffer), packet);
	return true;
}

/* Returns false if the write spoils the buffer. The packet's dwords may come in any order. */
static bool fill(struct chip *chip, unsigned int number, u32 offset, const u8 *data, u32 length)
{
	struct send_buffer *buffer = &chip->buffers[number];

	if (buffer->written < PBC_SIZE) {
		u32 part = MIN(length, PBC_SIZE - buffer->written);

		if (offset != buffer->written) {
			misuse(chip, "write at %#x of send buffer %u before its PBC", offset,
			       number);
			chip_error(chip, E_BUSY_BUFFER);
			return false;
		}
		memcpy((u8 *)&buffer->pbc + offset, data, part);
		buffer->written += part;
		if (buffer->written < PBC_SIZE)
			return true;
		/* A PBC of 0 is how a driver times its writes without sending anything. */
		if (!buffer->pbc) {
			buffer->state = BUFFER_SPOILT;
			return true;
		}
		if (!check_pbc(chip, number))
			return false;
		offset += part;
		data += part;
		length -= part;
	}

	if (offset < PBC_SIZE) {
		misuse(chip, "write to busy send buffer %u: a second PBC", number);
		chip_error(chip, E_BUSY_BUFFER);
		return false;
	}
	if (offset + length > expected_bytes(buffer) ||
	    buffer->written + length > expected_bytes(buffer)) {
		misuse(chip, "bad length: write beyond the %u bytes named in send buffer %u",
		       expected_bytes(buffer), number);
		port_error(port_of(chip, buffer), PE_TX_LENGTH);
		return false;
	}
	memcpy(buffer->packet->data + offset - PBC_SIZE, data, length);
	buffer->written += length;
	return buffer->written < expected_bytes(buffer) || launch(chip, number);
}

void pio_write(struct chip *chip, u32 address, const u8 *data, u32 length)
{
	unsigned int number;
	u32 offset;

	if (address < LARGE_BUFFER_BASE) {
		number = (address - SMALL_BUFFER_BASE) / SMALL_BUFFER_STRIDE;
		offset = address % SMALL_BUFFER_STRIDE;
	} else {
		number = SMALL_BUFFERS + (address - LARGE_BUFFER_BASE) / LARGE_BUFFER_STRIDE;
		offset = address % LARGE_BUFFER_STRIDE;
	}
	if (number >= SEND_BUFFERS || offset + length > buffer_size(number)) {
		misuse(chip, "write of %u bytes at %#x, outside any send buffer", length, address);
		chip_error(chip, E_BAD_ADDRESS);
		return;
	}

	switch (chip->buffers[number].state) {
	case BUFFER_FREE:
		if (!claim(chip, number) || !fill(chip, number, offset, data, length))
			pio_spoil(chip, number);
		break;
	case BUFFER_FILLING:
		if (!fill(chip, number, offset, data, length))
			pio_spoil(chip, number);
		break;
	case BUFFER_QUEUED:
	case BUFFER_HELD:
		misuse(chip, "write to busy send buffer %u", number);
		chip_error(chip, E_BUSY_BUFFER);
		break;
	case BUFFER_SPOILT:
		break;
	}
}

void pio_reset(struct chip *chip)
{
	chip->release_unannounced = false;
	for (unsigned int number = 0; number < SEND_BUFFERS; number++)
		forget(&chip->buffers[number]);
	for_each_port(port, chip)
		for (int lane = 0; lane < LANES; lane++)
			queue_purge(&port->launched[lane]);
}
