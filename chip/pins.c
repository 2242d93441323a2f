// SPDX-License-Identifier: GPL-2.0
/*
 * The general-purpose pins and the LEDs. They share one control register, of
 * which we keep a copy.
 */
#include "iba7322.h"

/* While packets arrive the chip blinks the green LED. It counts in 4 ns. */
#define BLINK_ON	(66600 * NSEC_PER_USEC / 4)
#define BLINK_OFF	(187500 * NSEC_PER_USEC / 4)

/* Lets every pin float, and puts the LEDs out. */
void ipath_pins_prepare(struct ipath_chip *chip)
{
	chip->pin_control = 0;
	chip->pin_output = 0;
	chip_write(chip, REG_PIN_IRQ_ENABLE, 0);
	chip_write(chip, REG_PIN_CONTROL, 0);
	chip_write(chip, REG_PIN_OUTPUT, 0);
}

void ipath_pins_control(struct ipath_chip *chip, u64 clear, u64 set)
{
	u64 control;

	spin_lock(&chip->pins_lock);
	control = (chip->pin_control & ~clear) | set;
	if (control != chip->pin_control)
		chip_write(chip, REG_PIN_CONTROL, control);
	chip->pin_control = control;
	spin_unlock(&chip->pins_lock);
}

/* The levels come first, so that a pin that floated makes no pulse. */
void ipath_pins_drive(struct ipath_chip *chip, u16 pins, u16 high)
{
	spin_lock(&chip->pins_lock);
	chip->pin_output = (chip->pin_output & ~pins) | high;
	chip_write(chip, REG_PIN_OUTPUT, chip->pin_output);
	spin_unlock(&chip->pins_lock);

	ipath_pins_control(chip, 0, FIELD_PREP(PIN_CONTROL_DRIVE, pins));
	chip_flush(chip);
}

u16 ipath_pins_read(struct ipath_chip *chip)
{
	return FIELD_GET(PINS_LEVEL, chip_read(chip, REG_PINS));
}

void ipath_pins_light(struct ipath_chip_port *port, bool green, bool yellow)
{
	u64 green_led = PIN_CONTROL_GREEN(port->index);
	u64 yellow_led = PIN_CONTROL_YELLOW(port->index);

	ipath_pins_control(port->chip, green_led | yellow_led,
			   (green ? green_led : 0) | (yellow ? yellow_led : 0));
	if (green)
		port_write(port, PORT_BLINK, FIELD_PREP(BLINK_ON_TIME, BLINK_ON) |
					     FIELD_PREP(BLINK_OFF_TIME, BLINK_OFF));
}
