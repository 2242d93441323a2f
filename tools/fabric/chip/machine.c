// SPDX-License-Identifier: GPL-2.0
/*
 * Faults of the machine rather than of the wire: overflows, a halted engine, hardware errors and
 * the freeze that follows them, a lost interrupt, and a card that leaves the bus.
 */
#include "chip.h"

/* Data packets that one overflow strikes. */
#define OVERFLOW_PACKETS	8

const char *const machine_fault_names[MACHINE_FAULTS] = {
	[MACHINE_HEADER_OVERFLOW] = "header-overflow",
	[MACHINE_EAGER_OVERFLOW] = "eager-overflow",
	[MACHINE_SDMA_HALT] = "sdma-halt",
	[MACHINE_PIO_PARITY] = "pio-parity",
	[MACHINE_FREEZE] = "freeze",
	[MACHINE_LOST_INTERRUPT] = "lost-interrupt",
	[MACHINE_MEMORY_ERROR] = "memory-error",
	[MACHINE_VANISH] = "vanish",
	[MACHINE_RETURN] = "return",
};

/* Call it when the hardware errors, their mask or their summary have changed. */
void machine_sum_errors(struct chip *chip)
{
	if (REG(chip, R_HARDWARE_STATUS) & REG(chip, R_HARDWARE_MASK))
		chip_error(chip, E_HARDWARE);
}

void machine_hardware_error(struct chip *chip, u64 cause)
{
	REG(chip, R_HARDWARE_STATUS) |= cause;
	REG(chip, R_CONTROL) |= CONTROL_FREEZE;
	machine_sum_errors(chip);
}

/* Whether a fault that waits for its occasion strikes this one. */
bool machine_strikes(struct chip *chip, enum machine_fault fault)
{
	if (!chip->pending_faults[fault])
		return false;
	chip->pending_faults[fault]--;
	chip->stats.machine_faults++;
	return true;
}

static void set_presence(struct chip *chip, bool present)
{
	if (chip->vanished != present)
		return;
	chip->vanished = !present;
	chip_reset(chip);
	chip->attachment->reset(chip->attachment);
}

void machine_cause(struct port *port, enum machine_fault fault)
{
	struct chip *chip = port->chip;

	switch (fault) {
	case MACHINE_HEADER_OVERFLOW:
	case MACHINE_EAGER_OVERFLOW:
		chip->pending_faults[fault] = OVERFLOW_PACKETS;
		return;
	case MACHINE_SDMA_HALT:
	case MACHINE_PIO_PARITY:
	case MACHINE_LOST_INTERRUPT:
		chip->pending_faults[fault] = 1;
		return;
	case MACHINE_FREEZE:
		/* The read that timed out was the engine's, which has lost its place. */
		port->sdma.faulted = true;
		machine_hardware_error(chip, HE_READ_TIMEOUT);
		break;
	case MACHINE_MEMORY_ERROR:
		machine_hardware_error(chip, HE_MEMORY);
		break;
	default:
		set_presence(chip, fault == MACHINE_RETURN);
	}
	chip->stats.machine_faults++;
}
