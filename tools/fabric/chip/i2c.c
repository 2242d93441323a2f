// SPDX-License-Identifier: GPL-2.0
/* The I2C bus that a driver clocks through two GPIO pins, with the EEPROM and the QSFP modules. */
#include "chip.h"

#define MODULE_DEVICE		0xa0
#define EEPROM_DEVICE		0xa2

#define MODULE_IDENTIFIER	0
#define   QSFP_PLUS		0x0d
#define MODULE_STATUS		2
#define   FLAT_MEMORY		BIT(2)
#define MODULE_PAGE_SELECT	127

static u8 module_byte(const struct module *module, u8 address)
{
	if (address >= MODULE_PAGE)
		return module->page ? 0xff : module->cable[address - MODULE_PAGE];
	if (address == MODULE_STATUS)
		return module->paged ? 0 : FLAT_MEMORY;
	if (address == MODULE_PAGE_SELECT)
		return module->page;
	return address == MODULE_IDENTIFIER ? QSFP_PLUS : 0;
}

static u8 next_byte(struct chip *chip)
{
	struct i2c *i2c = &chip->board.i2c;
	u8 address = i2c->address++;

	return i2c->cage ? module_byte(&i2c->cage->module, address) :
			   chip->eeprom[address % EEPROM_SIZE];
}

static bool module_answers(struct module *module)
{
	bool first = !module->was_called;

	module->was_called = true;
	return module->answers && !(first && silicon_has(SHY_MODULE)) &&
	       (module->was_reset || !silicon_has(WEDGED_MODULE));
}

static bool find_device(struct chip *chip, u8 device)
{
	struct i2c *i2c = &chip->board.i2c;

	i2c->cage = NULL;
	if (device != MODULE_DEVICE)
		return device == EEPROM_DEVICE;
	for_each_port(port, chip) {
		if (!board_selects_module(port))
			continue;
		if (i2c->cage)
			misuse(chip, "both QSFP modules are selected");
		i2c->cage = port;
		journal_note(chip, "port%u module addressed", port->index + 1);
	}
	return i2c->cage && module_answers(&i2c->cage->module);
}

/* Acts on a byte from the driver, and says whether a device acknowledges it. */
static bool i2c_accept(struct chip *chip)
{
	struct i2c *i2c = &chip->board.i2c;

	switch (i2c->phase) {
	case I2C_SELECT:
		if (!find_device(chip, i2c->byte & ~1))
			break;
		i2c->phase = i2c->byte & 1 ? I2C_READ : I2C_ADDRESS;
		return true;
	case I2C_ADDRESS:
		i2c->address = i2c->byte;
		i2c->phase = I2C_WRITE;
		return true;
	default: /* all else is write-protected */
		if (!i2c->cage || !i2c->cage->module.paged || i2c->address++ != MODULE_PAGE_SELECT)
			break;
		i2c->cage->module.page = i2c->byte;
		return true;
	}
	i2c->phase = I2C_IDLE;
	return false;
}

static void i2c_clock_rose(struct i2c *i2c)
{
	if (i2c->phase != I2C_READ && i2c->bits < 8)
		i2c->byte = i2c->byte << 1 | i2c->data;
	else if (i2c->phase == I2C_READ && i2c->bits == 8 && i2c->data)
		i2c->phase = I2C_IDLE; /* not acknowledged: the driver has read enough */
	i2c->bits++;
}

static void i2c_clock_fell(struct chip *chip)
{
	struct i2c *i2c = &chip->board.i2c;

	if (i2c->bits == 8) {
		i2c->pulls_data = i2c->phase != I2C_READ && i2c_accept(chip);
		return;
	}
	if (i2c->bits == 9) {
		i2c->bits = 0;
		if (i2c->phase == I2C_READ)
			i2c->byte = next_byte(chip);
	}
	i2c->pulls_data = i2c->phase == I2C_READ && !(i2c->byte & 0x80 >> i2c->bits);
}

/* Takes the levels that the chip leaves on the two lines. */
void i2c_update(struct chip *chip, bool clock, bool data)
{
	struct i2c *i2c = &chip->board.i2c;
	bool had_clock = i2c->clock, had_data = i2c->data;

	i2c->clock = clock;
	i2c->data = data && !i2c->pulls_data;
	if (clock && had_clock && i2c->data != had_data) {
		/* Data that moves under a high clock is a start if it falls, else a stop. */
		i2c->phase = had_data ? I2C_SELECT : I2C_IDLE;
		i2c->bits = 0;
	} else if (i2c->phase != I2C_IDLE && clock && !had_clock) {
		i2c_clock_rose(i2c);
	} else if (i2c->phase != I2C_IDLE && !clock && had_clock) {
		i2c_clock_fell(chip);
		i2c->data = data && !i2c->pulls_data;
	}
}

