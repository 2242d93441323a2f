// SPDX-License-Identifier: GPL-2.0
/*
 * The GPIO lines and the LEDs. They share one control register, of which we keep a copy.
 */
#include "iba7322.h"

/* While packets arrive the chip blinks the green LED. It counts in 4 ns. */
#define BLINK_ON	(66600 * NSEC_PER_USEC / 4)
#define BLINK_OFF	(187500 * NSEC_PER_USEC / 4)

/* Lets every GPIO line float, and puts the LEDs out. */
void ipath_gpio_prepare(struct ipath_chip *chip)
{
	guard(mutex)(&chip->gpio_mutex);
	chip->gpio_control = 0;
	chip->gpio_output = 0;
	chip_write(chip, REG_GPIO_IRQ_ENABLE, 0);
	chip_write(chip, REG_GPIO_CONTROL, 0);
	chip_write(chip, REG_GPIO_OUTPUT, 0);
}

static void gpio_change_control(struct ipath_chip *chip, u64 clear, u64 set)
{
	u64 control = (chip->gpio_control & ~clear) | set;

	lockdep_assert_held(&chip->gpio_mutex);

	if (control != chip->gpio_control)
		chip_write(chip, REG_GPIO_CONTROL, control);
	chip->gpio_control = control;
}

void ipath_gpio_control(struct ipath_chip *chip, u64 clear, u64 set)
{
	guard(mutex)(&chip->gpio_mutex);
	gpio_change_control(chip, clear, set);
}

/* Sets the levels before it drives @lines, so that a line that floated makes no pulse. */
void ipath_gpio_drive(struct ipath_chip *chip, u16 lines, u16 high)
{
	guard(mutex)(&chip->gpio_mutex);
	chip->gpio_output = (chip->gpio_output & ~lines) | high;
	chip_write(chip, REG_GPIO_OUTPUT, chip->gpio_output);
	gpio_change_control(chip, 0, FIELD_PREP(GPIO_CONTROL_DRIVE, lines));
	chip_flush(chip);
}

u16 ipath_gpio_read(struct ipath_chip *chip)
{
	return FIELD_GET(GPIO_INPUT_LEVELS, chip_read(chip, REG_GPIO_INPUT));
}

/* The beacon is yellow alone, which no state of the link shows. */
static void gpio_show_leds(struct ipath_chip_port *port)
{
	u64 yellow = GPIO_CONTROL_YELLOW(port->index);

	gpio_change_control(port->chip, GPIO_CONTROL_GREEN(port->index) | yellow,
			    port->beacon ? yellow : port->link_lights);
}

void ipath_gpio_set_leds(struct ipath_chip_port *port, bool green, bool yellow)
{
	guard(mutex)(&port->chip->gpio_mutex);
	port->link_lights = (green ? GPIO_CONTROL_GREEN(port->index) : 0) |
			    (yellow ? GPIO_CONTROL_YELLOW(port->index) : 0);
	gpio_show_leds(port);

	if (green)
		port_write(port, PORT_BLINK, FIELD_PREP(BLINK_ON_TIME, BLINK_ON) |
					     FIELD_PREP(BLINK_OFF_TIME, BLINK_OFF));
}

static int gpio_set_beacon(struct led_classdev *led, enum led_brightness brightness)
{
	struct ipath_chip_port *port = container_of(led, struct ipath_chip_port, led);

	guard(mutex)(&port->chip->gpio_mutex);
	port->beacon = brightness;
	gpio_show_leds(port);
	return 0;
}

/* The LED is named by the port's GUID, as the fabric's tools name the port. */
int ipath_gpio_add_led(struct ipath_chip_port *port)
{
	struct device *dev = &port->chip->pdev->dev;
	struct led_classdev *led = &port->led;

	if (!IS_REACHABLE(CONFIG_LEDS_CLASS))
		return 0;

	led->name = devm_kasprintf(dev, GFP_KERNEL, "ipath-%016llx:yellow:indicator",
				   port->chip->guid + port->index);
	led->max_brightness = 1;
	led->brightness_set_blocking = gpio_set_beacon;
	led->flags = LED_CORE_SUSPENDRESUME;
	return led->name ? devm_led_classdev_register(dev, led) : -ENOMEM;
}
