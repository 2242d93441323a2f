// SPDX-License-Identifier: GPL-2.0
/*
 * The SerDes registers, behind their pair of chip registers. Their true reset values are unknown,
 * so they start as noise: a driver that changes a bit too many or too few leaves a trace.
 */
#include "chip.h"

#define UNIT_REGISTERS		64
#define SLOW_POLLS		3
#define LANE_RESET		0
#define   RECEIVER_RUNS		BITS(14, 13)
#define LANE_CONTROL		4
#define   CALIBRATE		BIT(10)
#define LANE_CALIBRATION	25
#define   CALIBRATED		BIT(9)
#define   CALIBRATION_FAILED	BIT(10)

static const u8 lane_units[] = { 0, 1, 3, 4 };

static u16 *lane_of(struct port *port, unsigned int lane)
{
	return &port->serdes[lane_units[lane] * UNIT_REGISTERS];
}

bool serdes_runs(struct port *port)
{
	for (size_t lane = 0; lane < ARRAY_SIZE(lane_units); lane++)
		if (~lane_of(port, lane)[LANE_RESET] & RECEIVER_RUNS)
			return false;
	return true;
}

/* Calibration takes no time, and fails in a receiver that is in reset. */
static void calibrate(struct port *port)
{
	for (size_t lane = 0; lane < ARRAY_SIZE(lane_units); lane++) {
		u16 *regs = lane_of(port, lane);

		if (regs[LANE_CONTROL] & CALIBRATE)
			regs[LANE_CALIBRATION] = CALIBRATED |
				(port->has_bad_lane || (~regs[LANE_RESET] & RECEIVER_RUNS) ?
				 CALIBRATION_FAILED : 0);
	}
}

/* A bridge can split the read that first shows the ready bit, so its data may be stale. */
u64 serdes_poll(struct chip *chip)
{
	u64 value = REG(chip, R_SERDES_TRANSFER);

	if (!chip->serdes_polls)
		return value;
	return (value ^ SERDES_DATA) & ~(--chip->serdes_polls ? SERDES_READY : 0);
}

void serdes_transfer(struct chip *chip, u64 request)
{
	unsigned int index = FIELD(SERDES_BLOCK, REG(chip, R_SERDES_SELECT)) - SERDES_PORT_BLOCK;
	unsigned int address = FIELD(SERDES_ADDRESS, request);
	struct port *port;

	if (!(REG(chip, R_SERDES_SELECT) & SERDES_TAKEN) || index >= chip->port_count ||
	    address >= SERDES_REGISTERS) {
		misuse(chip, "SerDes transfer to register %u with %#llx selected", address,
		       REG(chip, R_SERDES_SELECT));
		return;
	}
	port = &chip->ports[index];
	chip->serdes_polls = silicon_has(SLOW_SERDES) ? SLOW_POLLS : 0;
	if (request & SERDES_WRITE) {
		port->serdes[address] = FIELD(SERDES_DATA, request);
		journal_note(chip, "port%u serdes %u.%u %#x", index + 1, address / UNIT_REGISTERS,
			     address % UNIT_REGISTERS, port->serdes[address]);
		calibrate(port);
		port_link_power(port);
	}
	REG(chip, R_SERDES_TRANSFER) = (request & ~SERDES_DATA) | SERDES_READY |
				       PLACE(SERDES_DATA, port->serdes[address]);
}

void serdes_reset(struct port *port)
{
	for (u32 i = 0; i < SERDES_REGISTERS; i++)
		port->serdes[i] = (i + 1 + port->index * SERDES_REGISTERS) * 0x9e3779b1 >> 11;
	for (size_t lane = 0; lane < ARRAY_SIZE(lane_units); lane++) {
		u16 *regs = lane_of(port, lane);

		regs[LANE_RESET] |= RECEIVER_RUNS;
		regs[LANE_CONTROL] &= ~CALIBRATE;
		regs[LANE_CALIBRATION] = 0;
	}
}
