// SPDX-License-Identifier: GPL-2.0
/*
 * The QSFP cages. A module that is plugged in interrupts; one that is pulled
 * shows only in its link going down. Either way a work item looks at the cage,
 * and tells link training what the SerDes has to drive.
 */
#include <linux/delay.h>

#include "iba7322.h"

/* Each cage has five GPIO lines. All but the last are active low. */
#define CAGE_LINES(port, lines)	((lines) << 5 * (port)->index)
#define QSFP_DESELECT		BIT(2)
#define QSFP_EMPTY		BIT(3)
#define QSFP_RUN			BIT(5)
#define QSFP_LOW_POWER		BIT(6)
#define QSFP_AT_REST		(QSFP_DESELECT | QSFP_RUN | QSFP_LOW_POWER)

#define MODULE_DEVICE		0x50
#define MODULE_STATUS		2
#define   STATUS_ONE_PAGE	BIT(2)
#define MODULE_PAGE		127
#define MODULE_CABLE		128

#define CONTACT_MS		20	/* until QSFP_EMPTY can be believed */
#define WAKING_MS		2000	/* a module that is addressed sooner may misbehave */
#define SELECT_US		4000	/* twice what a module may take to follow QSFP_DESELECT */
#define WRITE_US		40000	/* what it may take to store a byte */
#define READ_TRIES		4	/* some modules miss the first */
#define RESET_US		20
#define MOST_RESETS		3

static bool is_empty(struct ipath_chip_port *port)
{
	return ipath_gpio_read(port->chip) & CAGE_LINES(port, QSFP_EMPTY);
}

static void select_module(struct ipath_chip_port *port, bool selected)
{
	u16 line = CAGE_LINES(port, QSFP_DESELECT);

	ipath_gpio_drive(port->chip, line, selected ? 0 : line);
	usleep_range(SELECT_US, 2 * SELECT_US);
}

static int read_once(struct ipath_chip *chip, struct ipath_cable *cable)
{
	u8 status, page = 0;
	int err;

	err = ipath_i2c_transfer(chip, MODULE_DEVICE, MODULE_STATUS, false, &status, 1);
	if (!err && !(status & STATUS_ONE_PAGE)) {
		err = ipath_i2c_transfer(chip, MODULE_DEVICE, MODULE_PAGE, true, &page, 1);
		usleep_range(WRITE_US, 2 * WRITE_US);
	}
	return err ?: ipath_i2c_transfer(chip, MODULE_DEVICE, MODULE_CABLE, false, cable,
					 sizeof(*cable));
}

static int read_module(struct ipath_chip_port *port, struct ipath_cable *cable)
{
	unsigned int tries = READ_TRIES;
	int err;

	mutex_lock(&port->chip->i2c_mutex);
	select_module(port, true);
	do {
		err = read_once(port->chip, cable);
	} while (err && --tries);
	select_module(port, false);
	mutex_unlock(&port->chip->i2c_mutex);
	return err;
}

/* A wrong checksum is common in cables that work, so it is only reported. */
static void describe_cable(struct ipath_chip_port *port, const struct ipath_cable *cable)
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

static void let_wake(struct ipath_cage *cage)
{
	atomic64_set(&cage->awake_at, ktime_add_ms(ktime_get(), WAKING_MS));
}

static void reset_module(struct ipath_chip_port *port)
{
	u16 line = CAGE_LINES(port, QSFP_RUN);

	ipath_gpio_drive(port->chip, line, 0);
	fsleep(RESET_US);
	ipath_gpio_drive(port->chip, line, line);
	port->cage.resets++;
	let_wake(&port->cage);
}

static void forget_module(struct ipath_cage *cage)
{
	cage->occupied = false;
	cage->known = false;
	cage->resets = 0;
}

static void tune_cable(struct ipath_chip_port *port)
{
	struct ipath_cage *cage = &port->cage;
	struct ipath_tuning tuning;

	lockdep_assert_held(&cage->mutex);

	ipath_tuning_choose(cage->known ? &cage->cable : NULL, cage->loss_override, &tuning);
	ipath_training_cable(port, &tuning);
	cage->occupied = true;
}

/*
 * The link does not wait for a module that is silent. A reset can drop an active cable's
 * link, so only the first is made whatever the link does.
 */
static void take_module(struct ipath_chip_port *port)
{
	struct ipath_cage *cage = &port->cage;

	cage->known = !read_module(port, &cage->cable);
	if (cage->known)
		describe_cable(port, &cage->cable);
	else if (!cage->resets)
		dev_info(&port->chip->pdev->dev, "port %u: the cable does not say what it is\n",
			 port->index + 1);

	if (!cage->known &&
	    (!cage->resets || (cage->resets < MOST_RESETS && !ipath_training_is_up(port))))
		reset_module(port);
	if (cage->known || !cage->occupied)
		tune_cable(port);
}

/* Returns whether the module is to be read now. If later, the work has been queued. */
static bool is_awake(struct ipath_chip_port *port)
{
	struct ipath_cage *cage = &port->cage;
	ktime_t awake_at = atomic64_read(&cage->awake_at);

	/* If the exchange fails, an interrupt has queued us again. */
	return awake_at && ipath_work_is_due(port->chip->workqueue, &cage->work, awake_at) &&
	       atomic64_cmpxchg(&cage->awake_at, awake_at, 0) == awake_at;
}

static void cage_work(struct work_struct *work)
{
	struct ipath_chip_port *port = container_of(work, struct ipath_chip_port, cage.work.work);
	struct ipath_cage *cage = &port->cage;

	mutex_lock(&cage->mutex);
	if (atomic_xchg(&cage->swapped, false))
		forget_module(cage);

	if (is_empty(port)) {
		forget_module(cage);
		ipath_training_cable(port, NULL);
	} else {
		/* The link has dropped, or a contact has bounced without an interrupt. */
		if (!cage->known && !atomic64_read(&cage->awake_at))
			let_wake(cage);
		while (is_awake(port))
			take_module(port);
	}
	mutex_unlock(&cage->mutex);
}

/* Returns -ENODEV for an empty cage, and -ENODATA for a module that has not said. */
int ipath_cable_describe(struct ipath_chip *chip, unsigned int port, struct ipath_cable_info *info)
{
	struct ipath_cage *cage = &chip->ports[port].cage;
	const struct ipath_cable *cable = &cage->cable;
	int err = 0;

	mutex_lock(&cage->mutex);
	if (is_empty(&chip->ports[port]))
		err = -ENODEV;
	else if (!cage->known || atomic_read(&cage->swapped))
		err = -ENODATA;

	*info = (struct ipath_cable_info){ .metres = cable->metres };
	memcpy(info->vendor, cable->vendor, sizeof(info->vendor));
	memcpy(info->part, cable->part, sizeof(info->part));
	memcpy(info->serial, cable->serial, sizeof(info->serial));
	/* An optical module has its wavelength there. */
	if (ipath_cable_is_copper(cable))
		memcpy(info->loss_db, cable->loss_db, sizeof(info->loss_db));
	mutex_unlock(&cage->mutex);
	return err;
}

u8 ipath_cable_override(struct ipath_chip *chip, unsigned int port)
{
	return READ_ONCE(chip->ports[port].cage.loss_override);
}

/* It holds for the port, whatever cable it gets. A @loss_db of 0 ends it. */
void ipath_cable_set_override(struct ipath_chip *chip, unsigned int port, u8 loss_db)
{
	struct ipath_cage *cage = &chip->ports[port].cage;

	mutex_lock(&cage->mutex);
	WRITE_ONCE(cage->loss_override, loss_db);
	if (cage->occupied && !chip_has_failed(chip))
		tune_cable(&chip->ports[port]);
	mutex_unlock(&cage->mutex);
}

/* Any context. */
void ipath_qsfp_check(struct ipath_chip_port *port)
{
	mod_delayed_work(port->chip->workqueue, &port->cage.work, msecs_to_jiffies(CONTACT_MS));
}

/* From the interrupt handler. */
void ipath_qsfp_interrupt(struct ipath_chip *chip)
{
	u64 edges = chip_read(chip, REG_GPIO_EDGES);
	unsigned int i;

	chip_write(chip, REG_GPIO_EDGES_CLEAR, edges);
	for (i = 0; i < chip->port_count; i++) {
		struct ipath_chip_port *port = &chip->ports[i];

		if (edges & CAGE_LINES(port, QSFP_EMPTY)) {
			atomic_set(&port->cage.swapped, true);
			let_wake(&port->cage);
			ipath_qsfp_check(port);
		}
	}
}

void ipath_qsfp_init(struct ipath_chip_port *port)
{
	INIT_DELAYED_WORK(&port->cage.work, cage_work);
	mutex_init(&port->cage.mutex);
}

/* The chip notes rising edges only, so QSFP_EMPTY is inverted. */
void ipath_qsfp_prepare(struct ipath_chip_port *port)
{
	atomic64_set(&port->cage.awake_at, 0);
	mutex_lock(&port->cage.mutex);
	forget_module(&port->cage);
	mutex_unlock(&port->cage.mutex);
	ipath_gpio_drive(port->chip, CAGE_LINES(port, QSFP_AT_REST),
			 CAGE_LINES(port, QSFP_AT_REST));
	ipath_gpio_control(port->chip, 0,
			   FIELD_PREP(GPIO_CONTROL_INVERT, CAGE_LINES(port, QSFP_EMPTY)));
}

/* Modules that are there already have had power as long as the host, and are read at once. */
void ipath_qsfp_start(struct ipath_chip *chip)
{
	unsigned int i;
	u64 lines = 0;

	chip_write(chip, REG_GPIO_EDGES_CLEAR, U64_MAX);
	for (i = 0; i < chip->port_count; i++) {
		struct ipath_chip_port *port = &chip->ports[i];

		lines |= CAGE_LINES(port, QSFP_EMPTY);
		mutex_lock(&port->cage.mutex);
		if (!is_empty(port))
			take_module(port);
		mutex_unlock(&port->cage.mutex);
	}
	chip_write(chip, REG_GPIO_IRQ_ENABLE, lines);
}

/* Interrupts and training have stopped. */
void ipath_qsfp_stop(struct ipath_chip *chip)
{
	unsigned int i;

	chip_write(chip, REG_GPIO_IRQ_ENABLE, 0);
	for (i = 0; i < chip->port_count; i++)
		cancel_delayed_work_sync(&chip->ports[i].cage.work);
}
