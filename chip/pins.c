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
	spin_lock(&chip->pins_lock);
	chip->pin_control = 0;
	chip->pin_output = 0;
	chip_write(chip, REG_PIN_IRQ_ENABLE, 0);
	chip_write(chip, REG_PIN_CONTROL, 0);
	chip_write(chip, REG_PIN_OUTPUT, 0);
	spin_unlock(&chip->pins_lock);
}

static void change_control(struct ipath_chip *chip, u64 clear, u64 set)
{
	u64 control = (chip->pin_control & ~clear) | set;

	lockdep_assert_held(&chip->pins_lock);

	if (control != chip->pin_control)
		chip_write(chip, REG_PIN_CONTROL, control);
	chip->pin_control = control;
}

void ipath_pins_control(struct ipath_chip *chip, u64 clear, u64 set)
{
	spin_lock(&chip->pins_lock);
	change_control(chip, clear, set);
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

/* The beacon is yellow alone, which no state of the link shows. */
static void show_lights(struct ipath_chip_port *port)
{
	u64 yellow = PIN_CONTROL_YELLOW(port->index);

	change_control(port->chip, PIN_CONTROL_GREEN(port->index) | yellow,
		       port->beacon ? yellow : port->link_lights);
}

void ipath_pins_light(struct ipath_chip_port *port, bool green, bool yellow)
{
	spin_lock(&port->chip->pins_lock);
	port->link_lights = (green ? PIN_CONTROL_GREEN(port->index) : 0) |
			    (yellow ? PIN_CONTROL_YELLOW(port->index) : 0);
	show_lights(port);
	spin_unlock(&port->chip->pins_lock);

	if (green)
		port_write(port, PORT_BLINK, FIELD_PREP(BLINK_ON_TIME, BLINK_ON) |
					     FIELD_PREP(BLINK_OFF_TIME, BLINK_OFF));
}

static int set_beacon(struct led_classdev *led, enum led_brightness brightness)
{
	struct ipath_chip_port *port = container_of(led, struct ipath_chip_port, led);

	spin_lock(&port->chip->pins_lock);
	port->beacon = brightness;
	show_lights(port);
	spin_unlock(&port->chip->pins_lock);
	return 0;
}

/* It is named by the port's GUID, as the fabric's tools name the port. */
int ipath_pins_add_led(struct ipath_chip_port *port)
{
	struct device *dev = &port->chip->pdev->dev;
	struct led_classdev *led = &port->led;

	if (!IS_REACHABLE(CONFIG_LEDS_CLASS))
		return 0;

	led->name = devm_kasprintf(dev, GFP_KERNEL, "ipath-%016llx:yellow:indicator",
				   port->chip->guid + port->index);
	led->max_brightness = 1;
	led->brightness_set_blocking = set_beacon;
	led->flags = LED_CORE_SUSPENDRESUME;
	return led->name ? devm_led_classdev_register(dev, led) : -ENOMEM;
}
