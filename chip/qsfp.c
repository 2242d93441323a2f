// SPDX-License-Identifier: GPL-2.0
/*
 * The QSFP cages. A module that is plugged in interrupts; one that is pulled
 * shows only in its link going down. Either way a work item looks at the cage,
 * and tells link training what the SerDes has to drive.
 */
#include <linux/delay.h>

#include "iba7322.h"

/* Each cage has five pins. All but the last are active low. */
#define CAGE_PINS(port, pins)	((pins) << 5 * (port)->index)
#define PIN_DESELECT		BIT(2)
#define PIN_EMPTY		BIT(3)
#define PIN_RUN			BIT(5)
#define PIN_LOW_POWER		BIT(6)
#define PINS_AT_REST		(PIN_DESELECT | PIN_RUN | PIN_LOW_POWER)

#define MODULE_DEVICE		0xa0
#define MODULE_STATUS		2
#define   STATUS_ONE_PAGE	BIT(2)
#define MODULE_PAGE		127
#define MODULE_CABLE		128

#define CONTACT_MS		20	/* until PIN_EMPTY can be believed */
#define WAKING_MS		2000	/* a module that is addressed sooner may misbehave */
#define SELECT_US		4000	/* twice what a module may take to follow PIN_DESELECT */
#define WRITE_US		40000	/* what it may take to store a byte */
#define FIRST_READ_TRIES	4	/* some modules miss the first */

static bool is_empty(struct ipath_chip_port *port)
{
	return ipath_pins_read(port->chip) & CAGE_PINS(port, PIN_EMPTY);
}

static void select_module(struct ipath_chip_port *port, bool selected)
{
	u16 pin = CAGE_PINS(port, PIN_DESELECT);

	ipath_pins_drive(port->chip, pin, selected ? 0 : pin);
	usleep_range(SELECT_US, 2 * SELECT_US);
}

static int read_selected(struct ipath_chip *chip, struct ipath_cable *cable)
{
	unsigned int tries = FIRST_READ_TRIES;
	u8 status;
	int err;

	do {
		err = ipath_i2c_read(chip, MODULE_DEVICE, MODULE_STATUS, &status, 1);
	} while (err && --tries);

	if (!err && !(status & STATUS_ONE_PAGE)) {
		err = ipath_i2c_write(chip, MODULE_DEVICE, MODULE_PAGE, 0);
		usleep_range(WRITE_US, 2 * WRITE_US);
	}
	return err ?: ipath_i2c_read(chip, MODULE_DEVICE, MODULE_CABLE, cable, sizeof(*cable));
}

/* A wrong checksum is common in cables that work, so it is only reported. */
static void describe(struct ipath_chip_port *port, const struct ipath_cable *cable)
{
	const u8 *bytes = (const u8 *)cable;
	unsigned int i;
	u8 sum = 0;

	for (i = 0; i < offsetof(struct ipath_cable, checksum); i++)
		sum += bytes[i];
	dev_info(&port->chip->pdev->dev, "port %u: cable %*pE %*pE%s\n", port->index + 1,
		 (int)sizeof(cable->vendor), cable->vendor, (int)sizeof(cable->part), cable->part,
		 sum == cable->checksum ? "" : ", with a wrong checksum");
}

static void take_module(struct ipath_chip_port *port)
{
	struct ipath_chip *chip = port->chip;
	struct ipath_tuning tuning;
	struct ipath_cable cable;
	int err;

	mutex_lock(&chip->i2c_mutex);
	select_module(port, true);
	err = read_selected(chip, &cable);
	select_module(port, false);
	mutex_unlock(&chip->i2c_mutex);

	if (err)
		dev_info(&chip->pdev->dev, "port %u: the cable does not say what it is\n",
			 port->index + 1);
	else
		describe(port, &cable);
	ipath_tuning_choose(err ? NULL : &cable, &tuning);
	ipath_training_cable(port, &tuning);
}

static void note_new_module(struct ipath_cage *cage)
{
	atomic64_set(&cage->awake_at, ktime_add_ms(ktime_get(), WAKING_MS));
}

static void cage_work(struct work_struct *work)
{
	struct ipath_chip_port *port = container_of(work, struct ipath_chip_port, cage.work.work);
	struct ipath_cage *cage = &port->cage;
	ktime_t awake_at;

	if (is_empty(port)) {
		ipath_training_cable(port, NULL);
		return;
	}

	/* A contact that has bounced need not have interrupted. Only we write @tuned. */
	if (!port->training.tuned && !atomic64_read(&cage->awake_at))
		note_new_module(cage);

	/* If the exchange fails, an interrupt has queued us again. */
	awake_at = atomic64_read(&cage->awake_at);
	if (awake_at && ipath_work_is_due(port->chip->workqueue, &cage->work, awake_at) &&
	    atomic64_cmpxchg(&cage->awake_at, awake_at, 0) == awake_at)
		take_module(port);
}

/* Any context. */
void ipath_qsfp_check(struct ipath_chip_port *port)
{
	mod_delayed_work(port->chip->workqueue, &port->cage.work, msecs_to_jiffies(CONTACT_MS));
}

/* From the interrupt handler. */
void ipath_qsfp_interrupt(struct ipath_chip *chip)
{
	u64 edges = chip_read(chip, REG_PIN_EDGES);
	unsigned int i;

	chip_write(chip, REG_PIN_EDGES_CLEAR, edges);
	for (i = 0; i < chip->port_count; i++) {
		struct ipath_chip_port *port = &chip->ports[i];

		if (edges & CAGE_PINS(port, PIN_EMPTY)) {
			note_new_module(&port->cage);
			ipath_qsfp_check(port);
		}
	}
}

void ipath_qsfp_init(struct ipath_chip_port *port)
{
	INIT_DELAYED_WORK(&port->cage.work, cage_work);
}

/* The chip notes rising edges only, so the pin is inverted. */
void ipath_qsfp_prepare(struct ipath_chip_port *port)
{
	atomic64_set(&port->cage.awake_at, 0);
	ipath_pins_drive(port->chip, CAGE_PINS(port, PINS_AT_REST), CAGE_PINS(port, PINS_AT_REST));
	ipath_pins_control(port->chip, 0,
			   FIELD_PREP(PIN_CONTROL_INVERT, CAGE_PINS(port, PIN_EMPTY)));
}

/* Modules that are there already have had power as long as the host, and are read at once. */
void ipath_qsfp_start(struct ipath_chip *chip)
{
	unsigned int i;
	u64 pins = 0;

	chip_write(chip, REG_PIN_EDGES_CLEAR, U64_MAX);
	for (i = 0; i < chip->port_count; i++) {
		struct ipath_chip_port *port = &chip->ports[i];

		pins |= CAGE_PINS(port, PIN_EMPTY);
		if (!is_empty(port))
			take_module(port);
	}
	chip_write(chip, REG_PIN_IRQ_ENABLE, pins);
}

/* Interrupts and training have stopped. */
void ipath_qsfp_stop(struct ipath_chip *chip)
{
	unsigned int i;

	chip_write(chip, REG_PIN_IRQ_ENABLE, 0);
	for (i = 0; i < chip->port_count; i++)
		cancel_delayed_work_sync(&chip->ports[i].cage.work);
}
