// SPDX-License-Identifier: GPL-2.0
/*
 * The I2C bus to the EEPROM and the QSFP modules, clocked by hand on two pins.
 * They are open drain: driving one pulls it low, and it floats high. Callers
 * hold the chip's i2c_mutex.
 */
#include <linux/delay.h>

#include "iba7322.h"

#define PIN_CLOCK	BIT(0)
#define PIN_DATA	BIT(1)
#define BOTH_PINS	(PIN_CLOCK | PIN_DATA)

#define DEVICE_READ	BIT(0)

#define HALF_CYCLE_US	5
/* Twice what a module may hold the clock low for, and thrice the rest that it may ask for. */
#define STRETCH_US	1000
#define BUS_REST_US	60

struct bus {
	struct ipath_chip *chip;
	unsigned int high;
	bool stuck;
};

/* Lets the pins in @high float and pulls the others low. Returns the data line. */
static bool set_pins(struct bus *bus, unsigned int high)
{
	unsigned int waited = 0;
	u16 levels;

	bus->high = high;
	ipath_gpio_control(bus->chip, FIELD_PREP(GPIO_CONTROL_DRIVE, BOTH_PINS),
			   FIELD_PREP(GPIO_CONTROL_DRIVE, ~high & BOTH_PINS));
	do {
		levels = ipath_gpio_read(bus->chip);
		udelay(HALF_CYCLE_US);
		waited += HALF_CYCLE_US;
		bus->stuck |= waited > STRETCH_US;
	} while ((high & ~levels & PIN_CLOCK) && !bus->stuck);
	return levels & PIN_DATA;
}

static bool clock_bit(struct bus *bus, bool bit)
{
	unsigned int data = bit ? PIN_DATA : 0;
	bool seen;

	if (bus->high != data)
		set_pins(bus, data);
	seen = set_pins(bus, data | PIN_CLOCK);
	set_pins(bus, data);
	return seen;
}

/* Returns whether the byte was acknowledged. */
static bool put_byte(struct bus *bus, u8 byte)
{
	int i;

	for (i = 7; i >= 0; i--)
		clock_bit(bus, byte & BIT(i));
	return !clock_bit(bus, true);
}

static u8 get_byte(struct bus *bus, bool last)
{
	u8 byte = 0;
	int i;

	for (i = 0; i < 8; i++)
		byte = byte << 1 | clock_bit(bus, true);
	clock_bit(bus, last);
	return byte;
}

static bool call_device(struct bus *bus, u8 device)
{
	udelay(BUS_REST_US);
	set_pins(bus, BOTH_PINS);
	set_pins(bus, PIN_CLOCK);
	set_pins(bus, 0);
	return put_byte(bus, device);
}

/*
 * Nine clocks end any transfer that was cut short. The start and stop that
 * follow share one high clock, or some modules hold the data line for good.
 */
static bool i2c_begin(struct bus *bus, u8 device, u8 address)
{
	unsigned int i;

	lockdep_assert_held(&bus->chip->i2c_mutex);
	for (i = 0; i < 9; i++) {
		set_pins(bus, PIN_DATA);
		set_pins(bus, BOTH_PINS);
	}
	set_pins(bus, PIN_CLOCK);
	set_pins(bus, BOTH_PINS);

	/* A data line that stays low would pass for an acknowledgment. */
	bus->stuck |= !set_pins(bus, BOTH_PINS);
	return call_device(bus, device) && put_byte(bus, address);
}

static int i2c_end(struct bus *bus, bool answered)
{
	set_pins(bus, 0);
	set_pins(bus, PIN_CLOCK);
	set_pins(bus, BOTH_PINS);
	udelay(BUS_REST_US);
	return answered && !bus->stuck ? 0 : -EIO;
}

int ipath_i2c_read(struct ipath_chip *chip, u8 device, u8 address, void *data, unsigned int count)
{
	struct bus bus = { .chip = chip };
	bool answered = i2c_begin(&bus, device, address) && call_device(&bus, device | DEVICE_READ);
	u8 *bytes = data;
	unsigned int i;

	for (i = 0; answered && i < count; i++) {
		bytes[i] = get_byte(&bus, i == count - 1);
		cond_resched();
	}
	return i2c_end(&bus, answered);
}

int ipath_i2c_write(struct ipath_chip *chip, u8 device, u8 address, u8 byte)
{
	struct bus bus = { .chip = chip };

	return i2c_end(&bus, i2c_begin(&bus, device, address) && put_byte(&bus, byte));
}
