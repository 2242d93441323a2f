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
#define QSFP_RUN		BIT(5)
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

static bool qsfp_is_empty(struct ipath_chip_port *port)
{
	return ipath_gpio_read(port->chip) & CAGE_LINES(port, QSFP_EMPTY);
}

static void qsfp_select(struct ipath_chip_port *port, bool selected)
{
	u16 line = CAGE_LINES(port, QSFP_DESELECT);

	ipath_gpio_drive(port->chip, line, selected ? 0 : line);
	usleep_range(SELECT_US, 2 * SELECT_US);
}

static int qsfp_read_once(struct ipath_chip *chip, struct ipath_cable *cable)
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

static int qsfp_read(struct ipath_chip_port *port, struct ipath_cable *cable)
{
	unsigned int tries = READ_TRIES;
	int err;

	guard(mutex)(&port->chip->i2c_mutex);
	qsfp_select(port, true);
	do {
		err = qsfp_read_once(port->chip, cable);
	} while (err && --tries);
	qsfp_select(port, false);
	return err;
}

/* A wrong checksum is common in cables that work, so it is only reported. */
static void qsfp_log_cable(struct ipath_chip_port *port, const struct ipath_cable *cable)
{
	u8 sum = ipath_byte_sum(cable, offsetof(struct ipath_cable, checksum));

	dev_info(&port->chip->pdev->dev, "port %u: cable %*pE %*pE%s\n", port->index + 1,
		 (int)sizeof(cable->vendor), cable->vendor, (int)sizeof(cable->part), cable->part,
		 sum == cable->checksum ? "" : ", with a wrong checksum");
}

static void qsfp_defer_read(struct ipath_cage *cage)
{
	atomic64_set(&cage->awake_at, ktime_add_ms(ktime_get(), WAKING_MS));
}

static void qsfp_reset(struct ipath_chip_port *port)
{
	u16 line = CAGE_LINES(port, QSFP_RUN);

	ipath_gpio_drive(port->chip, line, 0);
	fsleep(RESET_US);
	ipath_gpio_drive(port->chip, line, line);
	port->cage.resets++;
	qsfp_defer_read(&port->cage);
}

static void qsfp_forget(struct ipath_cage *cage)
{
	cage->occupied = false;
	cage->known = false;
	cage->resets = 0;
}

static void qsfp_tune(struct ipath_chip_port *port)
{
	struct ipath_cage *cage = &port->cage;
	struct ipath_tuning tuning;

	lockdep_assert_held(&cage->mutex);

	ipath_tuning_choose(cage->known ? &cage->cable : NULL, cage->loss_override, &tuning);
	ipath_training_cable(port, &tuning);
	cage->occupied = true;
}

/*
 * Reads a module and tunes the SerDes for it. A module that does not answer gets default
 * settings and a reset. Further resets need the link to be down, since they can drop it.
 */
static void qsfp_identify(struct ipath_chip_port *port)
{
	struct ipath_cage *cage = &port->cage;

	cage->known = !qsfp_read(port, &cage->cable);
	if (cage->known)
		qsfp_log_cable(port, &cage->cable);
	else if (!cage->resets)
		dev_info(&port->chip->pdev->dev, "port %u: the cable does not say what it is\n",
			 port->index + 1);

	if (!cage->known &&
	    (!cage->resets || (cage->resets < MOST_RESETS && !ipath_training_is_up(port))))
		qsfp_reset(port);
	if (cage->known || !cage->occupied)
		qsfp_tune(port);
}

/* Returns whether the module is to be read now. If later, the work has been queued. */
static bool qsfp_read_is_due(struct ipath_chip_port *port)
{
	struct ipath_cage *cage = &port->cage;
	ktime_t awake_at = atomic64_read(&cage->awake_at);

	/* If the exchange fails, an interrupt has queued us again. */
	return awake_at && ipath_work_is_due(port->chip->workqueue, &cage->work, awake_at) &&
	       atomic64_cmpxchg(&cage->awake_at, awake_at, 0) == awake_at;
}

static void qsfp_work(struct work_struct *work)
{
	struct ipath_chip_port *port = container_of(work, struct ipath_chip_port, cage.work.work);
	struct ipath_cage *cage = &port->cage;

	guard(mutex)(&cage->mutex);
	if (atomic_xchg(&cage->swapped, false))
		qsfp_forget(cage);

	if (qsfp_is_empty(port)) {
		qsfp_forget(cage);
		ipath_training_cable(port, NULL);
	} else {
		/* The link has dropped, or a contact has bounced without an interrupt. */
		if (!cage->known && !atomic64_read(&cage->awake_at))
			qsfp_defer_read(cage);
		while (qsfp_read_is_due(port))
			qsfp_identify(port);
	}
}

/* Returns -ENODEV for an empty cage, and -ENODATA for a module that has not been read. */
int ipath_cable_describe(struct ipath_chip *chip, unsigned int port, struct ipath_cable *info)
{
	struct ipath_cage *cage = &chip->ports[port].cage;

	guard(mutex)(&cage->mutex);
	if (qsfp_is_empty(&chip->ports[port]))
		return -ENODEV;
	if (!cage->known || atomic_read(&cage->swapped))
		return -ENODATA;

	*info = cage->cable;
	/* An optical module has its wavelength in those bytes. */
	if (!ipath_cable_is_copper(info))
		memset(info->loss_db, 0, sizeof(info->loss_db));
	return 0;
}

u8 ipath_cable_override(struct ipath_chip *chip, unsigned int port)
{
	return READ_ONCE(chip->ports[port].cage.loss_override);
}

/* The override holds for the port, whatever cable it gets. A @loss_db of 0 ends it. */
void ipath_cable_set_override(struct ipath_chip *chip, unsigned int port, u8 loss_db)
{
	struct ipath_cage *cage = &chip->ports[port].cage;

	guard(mutex)(&cage->mutex);
	WRITE_ONCE(cage->loss_override, loss_db);
	if (cage->occupied && !chip_has_failed(chip))
		qsfp_tune(&chip->ports[port]);
}

/* Has the cage's work look for a module that has come or gone. Any context. */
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
			qsfp_defer_read(&port->cage);
			ipath_qsfp_check(port);
		}
	}
}

void ipath_qsfp_init(struct ipath_chip_port *port)
{
	INIT_DELAYED_WORK(&port->cage.work, qsfp_work);
	mutex_init(&port->cage.mutex);
}

/* The chip notes rising edges only, so QSFP_EMPTY is inverted. */
void ipath_qsfp_prepare(struct ipath_chip_port *port)
{
	atomic64_set(&port->cage.awake_at, 0);
	scoped_guard(mutex, &port->cage.mutex)
		qsfp_forget(&port->cage);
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
		guard(mutex)(&port->cage.mutex);
		if (!qsfp_is_empty(port))
			qsfp_identify(port);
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
