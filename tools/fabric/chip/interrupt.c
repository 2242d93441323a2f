// SPDX-License-Identifier: GPL-2.0
/*
 * Interrupt and error status. Events latch a status bit; errors and GPIO hold theirs for as long
 * as an unmasked cause stands. Messages leave once a round of the loop, one a vector, and a vector
 * stays silent from then until the driver clears one of its bits.
 */
#include "chip.h"

#define ECHO_TIME	(200 * USEC)

/* The unit of the delays is not known. The chip's clock is the likeliest. */
u64 interrupt_delay(u64 ticks)
{
	return FIELD(DELAY_TICKS, ticks) * (silicon_has(SLOW_TIMERS) ? USEC : 4);
}

/* The set of vectors that these status bits are routed to. */
static u32 vectors_of(const struct chip *chip, u64 bits)
{
	u32 vectors = 0;

	for (; bits; bits &= bits - 1) {
		unsigned int bit = __builtin_ctzll(bits);

		vectors |= BIT(REG(chip, R_VECTOR_MAP + bit / 12 * 8) >> bit % 12 * 5 & 0x1f);
	}
	return vectors;
}

void interrupt_raise(struct chip *chip, u64 bits)
{
	if (silicon_has(UNGATED_VECTORS))
		REG(chip, R_INT_GRANTED) &= ~vectors_of(chip, bits);
	REG(chip, R_INT_STATUS) |= bits;
	chip->interrupts_changed = true;
}

void interrupt_clear(struct chip *chip, u64 bits)
{
	REG(chip, R_INT_STATUS) &= ~bits;
	REG(chip, R_INT_GRANTED) &= ~vectors_of(chip, bits);
	if (!bits && !silicon_has(STICKY_VECTORS))
		REG(chip, R_INT_GRANTED) = 0;
}

void chip_error(struct chip *chip, u64 errors)
{
	REG(chip, R_ERROR_STATUS) |= errors;
	chip->interrupts_changed = true;
}

void port_error(struct port *port, u64 errors)
{
	REG(port, P_ERROR_STATUS) |= errors;
	port->chip->interrupts_changed = true;
}

u64 interrupt_status(struct chip *chip)
{
	u64 levels = 0;

	if (REG(chip, R_GPIO_STATUS) & REG(chip, R_GPIO_MASK))
		levels |= INT_GPIO;
	if (REG(chip, R_ERROR_STATUS) & REG(chip, R_ERROR_MASK))
		levels |= INT_CHIP_ERROR;
	for_each_port(port, chip)
		if (REG(port, P_ERROR_STATUS) & REG(port, P_ERROR_MASK))
			levels |= INT_PORT_ERROR(port->index);

	if (silicon_has(LATCHED_ERRORS))
		REG(chip, R_INT_STATUS) |= levels;
	/* A cause that goes away counts as cleared: its handler may find nothing to clear. */
	REG(chip, R_INT_GRANTED) &= ~vectors_of(chip, chip->levels & ~levels);
	chip->levels = levels;
	return REG(chip, R_INT_STATUS) | levels;
}

static void send_echoes(struct timer *timer)
{
	struct chip *chip = container_of(timer, struct chip, echo);

	for (; chip->echoes; chip->echoes &= chip->echoes - 1)
		chip->attachment->interrupt(chip->attachment, __builtin_ctz(chip->echoes));
}

void interrupt_reset(struct chip *chip)
{
	timer_stop(&chip->echo);
	chip->echo.expired = send_echoes;
	chip->echoes = 0;
}

void interrupt_flush(struct chip *chip)
{
	u64 pending;
	u32 vectors;

	if (!chip->interrupts_changed)
		return;
	pending = interrupt_status(chip) & REG(chip, R_INT_MASK);
	chip->attachment->set_line(chip->attachment, pending);
	if (!chip->bus_master)
		return;
	chip->interrupts_changed = false;

	vectors = vectors_of(chip, pending);
	vectors &= ~REG(chip, R_INT_GRANTED);
	REG(chip, R_INT_GRANTED) |= vectors;
	if (vectors && silicon_has(DOUBLE_INTERRUPTS)) {
		chip->echoes |= vectors;
		timer_start(&chip->echo, ECHO_TIME);
	}
	for (; vectors; vectors &= vectors - 1) {
		if (machine_strikes(chip, MACHINE_LOST_INTERRUPT) || silicon_has(DEAD_MSIX))
			continue;
		chip->stats.interrupts++;
		REG(chip, C_INTERRUPTS)++;
		chip->attachment->interrupt(chip->attachment, __builtin_ctz(vectors));
	}
}
