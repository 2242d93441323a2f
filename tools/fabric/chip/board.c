// SPDX-License-Identifier: GPL-2.0
/* What surrounds the chip on the card: GPIO pins, the QSFP cages and what the EEPROM holds. */
#include <stdio.h>

#include "chip.h"

#define PIN_CLOCK		BIT(0)
#define PIN_DATA		BIT(1)
#define PIN_DESELECT(port)	BIT(2 + 5 * (port))
#define PIN_CAGE_EMPTY(port)	BIT(3 + 5 * (port))
#define PIN_MODULE_RUNS(port)	BIT(5 + 5 * (port))

#define EEPROM_VERSION		0
#define EEPROM_CHECKSUM		1
#define EEPROM_LENGTH		2
#define EEPROM_GUID		3
#define EEPROM_GUID_COUNT	11
#define EEPROM_SERIAL		12
#define EEPROM_COMMENT		46
#define FIRST_GUID		0x0011750000100000ULL

#define REVISION		0x02010602 /* software 2, architecture 1, chip 6.2 */
/* A module with pages starts on one that does not describe its cable. */
#define FIRST_MODULE_PAGE	3
/* A slow module lets the clock rise only when a driver has seen it low this often. */
#define STRETCH_READS		2

bool board_selects_module(const struct port *port)
{
	u16 pins = port->chip->board.pins;

	return !(pins & (PIN_CAGE_EMPTY(port->index) | PIN_DESELECT(port->index))) &&
	       (pins & PIN_MODULE_RUNS(port->index));
}

void board_update_pins(struct chip *chip)
{
	u16 driven = FIELD(PINS_DRIVE, REG(chip, R_PIN_CONTROL));
	struct board *board = &chip->board;
	u16 pins = 0xffff, seen;

	for_each_port(port, chip)
		if (!port->module.absent)
			pins &= ~PIN_CAGE_EMPTY(port->index);
	pins = (pins & ~driven) | (REG(chip, R_GPIO_OUT) & driven);
	for_each_port(port, chip) {
		if (board->pins & ~pins & PIN_DESELECT(port->index)) {
			journal_note(chip, "port%u module selected", port->index + 1);
			port->module.was_called = false;
		}
		if (board->pins & ~pins & PIN_MODULE_RUNS(port->index)) {
			journal_note(chip, "port%u module reset", port->index + 1);
			port->module.was_reset = true;
		}
	}
	if (!(pins & PIN_CLOCK) && board->i2c.cage && silicon_has(STRETCHED_CLOCK))
		board->i2c.stretch = STRETCH_READS;
	if (board->i2c.stretch)
		pins &= ~PIN_CLOCK;
	i2c_update(chip, pins & PIN_CLOCK, pins & PIN_DATA);
	if (!board->i2c.data)
		pins &= ~PIN_DATA;
	board->pins = pins;

	seen = pins ^ FIELD(PINS_INVERT, REG(chip, R_PIN_CONTROL));
	REG(chip, R_GPIO_STATUS) |= seen & ~board->edges_seen;
	board->edges_seen = seen;
}

u64 board_read_pins(struct chip *chip)
{
	u64 status = PINS_MEMORY_TESTED | PLACE(PINS_LEVEL, chip->board.pins);

	if (chip->board.i2c.stretch && !--chip->board.i2c.stretch)
		board_update_pins(chip);
	return status;
}

/* The old module comes out before the new one goes in. */
void board_swap_module(struct port *port, const struct module *module)
{
	port->module.absent = true;
	board_update_pins(port->chip);
	port_link_power(port);

	port->module = *module;
	port->module.page = module->paged ? FIRST_MODULE_PAGE : 0;
	journal_note(port->chip, "port%u module %s", port->index + 1,
		     module->absent ? "removed" : "inserted");
	board_update_pins(port->chip);
	port_link_power(port);
	port->chip->interrupts_changed = true;
}

void board_reset(struct chip *chip)
{
	chip->board = (struct board){ .edges_seen = 0xffff, .i2c.clock = true, .i2c.data = true };
	board_update_pins(chip);
}

/* Makes the card as it left the factory. */
void board_build(struct chip *chip)
{
	u8 *eeprom = chip->eeprom;
	u8 sum = 0;

	chip->revision = REVISION | PLACE(REVISION_BOARD, chip->port_count);
	for_each_port(port, chip)
		port->has_bad_lane = false;

	memset(eeprom, 0, EEPROM_SIZE);
	eeprom[EEPROM_VERSION] = 2;
	eeprom[EEPROM_LENGTH] = EEPROM_SIZE;
	put_be(eeprom + EEPROM_GUID, 8,
	       chip->guid ?: FIRST_GUID + (chip->node << 8) + (chip->card << 4));
	eeprom[EEPROM_GUID_COUNT] = 1;
	snprintf((char *)eeprom + EEPROM_SERIAL, 12, "MODEL%02u%02u", chip->card % 100,
		 chip->node % 100);
	strcpy((char *)eeprom + EEPROM_COMMENT, "Tested successfully");
	for (int i = 0; i < EEPROM_SIZE; i++)
		sum += eeprom[i];
	eeprom[EEPROM_CHECKSUM] = ~sum;
}
