// SPDX-License-Identifier: GPL-2.0
/*
 * What the chip needs from its driver while a link trains, runs and drops. The
 * chip negotiates speed and width by itself. We hold the link down until the
 * SerDes suits the cable, steer the receivers, light the LEDs, and work around
 * the link controller's errata.
 */
#include "iba7322.h"
#include "trace.h"

/* Two ends can follow each other through these states for ever, unless one steps out. */
#define CHASE_STATES	(BIT(9) | BIT(10) | BIT(13) | BIT(16))
#define CHASE_MS	145
#define REST_MS		160

/* A QDR receiver may adapt for this long after its link has come up. */
#define SETTLE_MS	4000

#define STATUS_FIELDS	(LINK_TRAINING | LINK_STATE | LINK_IS_DDR | LINK_IS_QDR)

static bool link_is_in(u64 status, unsigned long states)
{
	return states & BIT(FIELD_GET(LINK_TRAINING, status));
}

static bool training_holds_down(const struct ipath_training *training)
{
	return training->wanted == LINK_DISABLE || !training->tuned || training->resting;
}

static void training_write_link(struct ipath_chip_port *port, u64 value)
{
	chip_write_control(port->chip, port_reg(port->index, PORT_LINK), value);
}

/* Resets the PCS and the link controller. That can raise a false FAULT_CUT_PACKET. */
static void training_reset_pcs(struct ipath_chip_port *port)
{
	u64 pcs = port_read(port, PORT_PCS);
	struct ipath_chip *chip = port->chip;

	guard(mutex)(&chip->health.mutex);
	chip_write(chip, REG_FAULT_ENABLE, chip->health.watched & ~FAULT_CUT_PACKET);
	training_write_link(port, port->link & ~LINK_ON);
	port_write(port, PORT_PCS, pcs | PCS_RESET);
	chip_flush(chip);
	port_write(port, PORT_PCS, pcs & ~PCS_RESET);
	training_write_link(port, port->link);
	chip_write(chip, REG_FAULT_CLEAR, FAULT_CUT_PACKET);
	chip_write(chip, REG_FAULT_ENABLE, chip->health.watched);
}

static void training_count_errors(struct ipath_chip_port *port, bool on)
{
	struct ipath_training *training = &port->training;
	unsigned int i;

	for (i = 0; on != training->counting && i < IPATH_LINK_NOISY_COUNTERS; i++)
		training->errors[i] += (on ? -1 : 1) * ipath_counter_read(port, i);
	training->counting = on;
}

/* The chip may count only the drops that the other end has caused. */
static void training_count_drop(struct ipath_chip_port *port)
{
	struct ipath_training *training = &port->training;
	u32 drops = ipath_counter_read(port, IPATH_LINK_DOWNED);

	training->own_drops += drops == training->drops_at_up;
	training->drops_at_up = drops;
}

static void training_command(struct ipath_chip_port *port, u8 state, u8 physical)
{
	if (physical || state == LINK_DOWN)
		training_count_errors(port, false);
	if (physical && training_holds_down(&port->training))
		physical = LINK_DISABLE;

	if (physical == LINK_DISABLE)
		training_reset_pcs(port);
	else if (physical || state == LINK_DOWN)
		port->link &= ~LINK_FEWER_IRQS;
	training_write_link(port, port->link | FIELD_PREP(LINK_STATE_COMMAND, state) |
				  FIELD_PREP(LINK_PHYSICAL_COMMAND, physical));
}

/* Either command may be 0. LINK_POLL and LINK_SLEEP take effect once a cable is tuned for. */
void ipath_training_command(struct ipath_chip_port *port, u8 state, u8 physical)
{
	struct ipath_training *training = &port->training;

	guard(mutex)(&training->mutex);
	if (physical)
		training->wanted = physical;
	if (!training->stopped)
		training_command(port, state, physical);
}

static void training_start_timer(struct ipath_chip_port *port, unsigned int ms)
{
	struct ipath_training *training = &port->training;

	training->due = ktime_add_ms(ktime_get(), ms);
	mod_delayed_work(port->chip->workqueue, &training->timer, msecs_to_jiffies(ms));
}

static void training_timer_work(struct work_struct *work)
{
	struct ipath_chip_port *port =
		container_of(work, struct ipath_chip_port, training.timer.work);
	struct ipath_training *training = &port->training;

	guard(mutex)(&training->mutex);
	if (training->stopped ||
	    !ipath_work_is_due(port->chip->workqueue, &training->timer, training->due))
		return;
	if (training->resting) {
		training->resting = false;
		training_command(port, LINK_DOWN, training->wanted);
	} else if (link_is_in(training->status, TRAINING_UP) && (training->status & LINK_IS_QDR)) {
		ipath_serdes_adapt(port, false);
	}
}

static void training_went_down(struct ipath_chip_port *port)
{
	training_count_drop(port);
	port_write(port, PORT_HEARTBEAT, port_read(port, PORT_HEARTBEAT) & HEARTBEAT_TROUBLE);
	ipath_serdes_detect_loss(port, true);
	ipath_serdes_adapt(port, true);
	port_write(port, PORT_EMPHASIS, EMPHASIS_FROM_TABLES);

	/* A PCS reset may undo LINK_DISABLE, so a link that is held down gets both again. */
	if (training_holds_down(&port->training))
		training_command(port, 0, LINK_DISABLE);
	else
		training_reset_pcs(port);
	ipath_qsfp_check(port);
}

/* Leaves out the errors of a link that is not Active, and adds the drops that the chip missed. */
u32 ipath_training_count(struct ipath_chip_port *port, enum ipath_link_counter counter)
{
	struct ipath_training *training = &port->training;

	guard(mutex)(&training->mutex);
	if (counter == IPATH_LINK_DOWNED)
		return ipath_counter_read(port, counter) + training->own_drops;
	return training->errors[counter] +
	       (training->counting ? ipath_counter_read(port, counter) : 0);
}

static void training_follow(struct ipath_chip_port *port, u64 before, u64 status)
{
	bool was_up = link_is_in(before, TRAINING_UP), up = link_is_in(status, TRAINING_UP);
	unsigned int state = FIELD_GET(LINK_STATE, status);

	trace_ipath_link_training(port, status);
	if (was_up && !up) {
		training_went_down(port);
	} else if (up && !was_up) {
		port->training.drops_at_up = ipath_counter_read(port, IPATH_LINK_DOWNED);
		training_start_timer(port, SETTLE_MS);
	} else if (up && state < FIELD_GET(LINK_STATE, before) && state == STATE_INIT) {
		/* The link has dropped and trained again since the last look. */
		training_count_drop(port);
		ipath_serdes_adapt(port, true);
		training_start_timer(port, SETTLE_MS);
	}

	/* The loss-of-signal detector must be off from the lane test of a QDR link onwards. */
	if ((status & LINK_IS_QDR) && link_is_in(status, TRAINING_UP | TRAINING_TESTS))
		ipath_serdes_detect_loss(port, false);
	else if (link_is_in(status, TRAINING_IDLE | TRAINING_UP))
		ipath_serdes_detect_loss(port, true);

	training_count_errors(port, up && state >= STATE_ACTIVE);
	ipath_gpio_set_leds(port, up, up && state >= STATE_ACTIVE);
}

static u64 training_update(struct ipath_chip_port *port)
{
	struct ipath_training *training = &port->training;
	u64 before = training->status, status = port_read(port, PORT_LINK_STATUS);

	lockdep_assert_held(&training->mutex);
	if (training->stopped || chip_has_failed(port->chip) || status == U64_MAX) {
		ipath_gpio_set_leds(port, false, false);
		return 0;
	}

	/* The chip says Down while it recovers from an error, but the link has not dropped. */
	if (link_is_in(status, TRAINING_RECOVERY))
		return (before & ~LINK_TRAINING) | (status & LINK_TRAINING);

	training->status = status;
	if ((status ^ before) & STATUS_FIELDS)
		training_follow(port, before, status);
	return status;
}

/* Returns PORT_LINK_STATUS, having acted on any change. A card that is gone reads as disabled. */
u64 ipath_training_status(struct ipath_chip_port *port)
{
	guard(mutex)(&port->training.mutex);
	return training_update(port);
}

static void training_watch_chase(struct ipath_chip_port *port, u64 status)
{
	struct ipath_training *training = &port->training;

	if (!link_is_in(status, CHASE_STATES)) {
		training->chasing_since = 0;
	} else if (!training->chasing_since) {
		training->chasing_since = ktime_get();
	} else if (ktime_ms_delta(ktime_get(), training->chasing_since) > CHASE_MS) {
		training->chasing_since = 0;
		training->resting = true;
		training_command(port, LINK_DOWN, LINK_DISABLE);
		chip_flush(port->chip);
		training_start_timer(port, REST_MS);
	}
}

/* Follows a link interrupt. After the first, the chip need not raise one at each training step. */
static void training_link_work(struct work_struct *work)
{
	struct ipath_chip_port *port = container_of(work, struct ipath_chip_port, link_work);
	struct ipath_training *training = &port->training;
	u64 status;

	mutex_lock(&training->mutex);
	status = training_update(port);
	if (!training->stopped && !(port->link & LINK_FEWER_IRQS)) {
		port->link |= LINK_FEWER_IRQS;
		training_write_link(port, port->link);
	}
	if (training_holds_down(training) && !link_is_in(status, TRAINING_DISABLED))
		training_command(port, 0, LINK_DISABLE);
	else
		training_watch_chase(port, status);
	mutex_unlock(&training->mutex);

	ipath_link_changed(port->chip->dev, port->index);
}

bool ipath_training_is_up(struct ipath_chip_port *port)
{
	return link_is_in(port_read(port, PORT_LINK_STATUS), TRAINING_UP | TRAINING_RECOVERY);
}

/* @tuning is NULL for an empty cage. */
void ipath_training_cable(struct ipath_chip_port *port, const struct ipath_tuning *tuning)
{
	struct ipath_training *training = &port->training;
	bool was_tuned;
	u64 status;

	guard(mutex)(&training->mutex);
	was_tuned = training->tuned;
	training->tuned = tuning;
	if (tuning)
		ipath_serdes_tune(port, tuning);
	if (training->tuned != was_tuned && !training->stopped)
		training_command(port, 0, training->wanted);

	/* A link that is up has trained on the earlier settings. */
	status = training->status;
	if (tuning && was_tuned && link_is_in(status, TRAINING_UP))
		port_write(port, PORT_EMPHASIS, EMPHASIS_FORCED |
			   tuning->emphasis[status & LINK_IS_QDR ? 2 : !!(status & LINK_IS_DDR)]);
}

void ipath_training_init(struct ipath_chip_port *port)
{
	mutex_init(&port->training.mutex);
	INIT_WORK(&port->link_work, training_link_work);
	INIT_DELAYED_WORK(&port->training.timer, training_timer_work);
}

/* Leaves the link controller in reset. */
void ipath_training_prepare(struct ipath_chip_port *port)
{
	struct ipath_training *training = &port->training;

	guard(mutex)(&training->mutex);
	training->status = 0;
	training->wanted = LINK_DISABLE;
	training->tuned = false;
	training->resting = false;
	training->stopped = false;
	training->chasing_since = 0;

	training_write_link(port, port->link);
	port_write(port, PORT_EMPHASIS, EMPHASIS_FROM_TABLES);
	training_reset_pcs(port);
}

/* After the last interrupt. The link is disabled before its reset, so the neighbour sees it go. */
void ipath_training_stop(struct ipath_chip_port *port)
{
	struct ipath_training *training = &port->training;

	cancel_work_sync(&port->link_work);
	mutex_lock(&training->mutex);
	training->stopped = true;
	ipath_gpio_set_leds(port, false, false);
	training_command(port, 0, LINK_DISABLE);
	port->link &= ~LINK_ON;
	training_reset_pcs(port);
	mutex_unlock(&training->mutex);
	cancel_delayed_work_sync(&training->timer);
}
