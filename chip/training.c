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

static bool is_in(u64 status, unsigned long states)
{
	return states & BIT(FIELD_GET(LINK_TRAINING, status));
}

static bool is_held_down(const struct ipath_training *training)
{
	return training->wanted == LINK_DISABLE || !training->tuned || training->resting;
}

static void write_link(struct ipath_chip_port *port, u64 value)
{
	chip_write_control(port->chip, port_reg(port->index, PORT_LINK), value);
}

/* Resets the physical coding sublayer and the link controller, which can raise a false fault. */
static void training_reset_pcs(struct ipath_chip_port *port)
{
	u64 pcs = port_read(port, PORT_PCS);
	struct ipath_chip *chip = port->chip;

	mutex_lock(&chip->health.mutex);
	chip_write(chip, REG_FAULT_ENABLE, chip->health.watched & ~FAULT_CUT_PACKET);
	write_link(port, port->link & ~LINK_ON);
	port_write(port, PORT_PCS, pcs | PCS_RESET);
	chip_flush(chip);
	port_write(port, PORT_PCS, pcs & ~PCS_RESET);
	write_link(port, port->link);
	chip_write(chip, REG_FAULT_CLEAR, FAULT_CUT_PACKET);
	chip_write(chip, REG_FAULT_ENABLE, chip->health.watched);
	mutex_unlock(&chip->health.mutex);
}

static void count_errors(struct ipath_chip_port *port, bool on)
{
	struct ipath_training *training = &port->training;
	unsigned int i;

	for (i = 0; on != training->counting && i < IPATH_LINK_NOISY_COUNTERS; i++)
		training->errors[i] += (on ? -1 : 1) * ipath_counter_read(port, i);
	training->counting = on;
}

/* The chip may count only the drops that the other end has caused. */
static void count_drop(struct ipath_chip_port *port)
{
	struct ipath_training *training = &port->training;
	u32 drops = ipath_counter_read(port, IPATH_LINK_DOWNED);

	training->own_drops += drops == training->drops_at_up;
	training->drops_at_up = drops;
}

static void link_command(struct ipath_chip_port *port, u8 state, u8 physical)
{
	if (physical || state == LINK_DOWN)
		count_errors(port, false);
	if (physical && is_held_down(&port->training))
		physical = LINK_DISABLE;

	if (physical == LINK_DISABLE)
		training_reset_pcs(port);
	else if (physical || state == LINK_DOWN)
		port->link &= ~LINK_FEWER_IRQS;
	write_link(port, port->link | FIELD_PREP(LINK_STATE_COMMAND, state) |
			 FIELD_PREP(LINK_PHYSICAL_COMMAND, physical));
}

/* Either command may be 0. One to poll or sleep waits for a cable. */
void ipath_training_command(struct ipath_chip_port *port, u8 state, u8 physical)
{
	struct ipath_training *training = &port->training;

	mutex_lock(&training->mutex);
	if (physical)
		training->wanted = physical;
	if (!training->stopped)
		link_command(port, state, physical);
	mutex_unlock(&training->mutex);
}

static void start_timer(struct ipath_chip_port *port, unsigned int ms)
{
	struct ipath_training *training = &port->training;

	training->due = ktime_add_ms(ktime_get(), ms);
	mod_delayed_work(port->chip->workqueue, &training->timer, msecs_to_jiffies(ms));
}

static void timer_work(struct work_struct *work)
{
	struct ipath_chip_port *port =
		container_of(work, struct ipath_chip_port, training.timer.work);
	struct ipath_training *training = &port->training;

	mutex_lock(&training->mutex);
	if (!training->stopped &&
	    ipath_work_is_due(port->chip->workqueue, &training->timer, training->due)) {
		if (training->resting) {
			training->resting = false;
			link_command(port, LINK_DOWN, training->wanted);
		} else if (is_in(training->status, TRAINING_UP) &&
			   (training->status & LINK_IS_QDR)) {
			ipath_serdes_adapt(port, false);
		}
	}
	mutex_unlock(&training->mutex);
}

static void went_down(struct ipath_chip_port *port)
{
	count_drop(port);
	port_write(port, PORT_HEARTBEAT, port_read(port, PORT_HEARTBEAT) & HEARTBEAT_TROUBLE);
	ipath_serdes_detect_loss(port, true);
	ipath_serdes_adapt(port, true);
	port_write(port, PORT_EMPHASIS, EMPHASIS_FROM_TABLES);

	/* A disable may not outlast the reset, so it is repeated. */
	if (is_held_down(&port->training))
		link_command(port, 0, LINK_DISABLE);
	else
		training_reset_pcs(port);
	ipath_qsfp_check(port);
}

static void came_up(struct ipath_chip_port *port)
{
	port->training.drops_at_up = ipath_counter_read(port, IPATH_LINK_DOWNED);
	start_timer(port, SETTLE_MS);
}

/* Leaves out the errors of a link that is not Active, and adds the drops that the chip missed. */
u32 ipath_training_count(struct ipath_chip_port *port, enum ipath_link_counter counter)
{
	struct ipath_training *training = &port->training;
	u32 count;

	mutex_lock(&training->mutex);
	if (counter == IPATH_LINK_DOWNED)
		count = ipath_counter_read(port, counter) + training->own_drops;
	else
		count = training->errors[counter] +
			(training->counting ? ipath_counter_read(port, counter) : 0);
	mutex_unlock(&training->mutex);
	return count;
}

static void training_follow(struct ipath_chip_port *port, u64 before, u64 status)
{
	bool was_up = is_in(before, TRAINING_UP), up = is_in(status, TRAINING_UP);
	unsigned int state = FIELD_GET(LINK_STATE, status);

	trace_ipath_link_training(port, status);
	if (was_up && !up) {
		went_down(port);
	} else if (up && !was_up) {
		came_up(port);
	} else if (up && state < FIELD_GET(LINK_STATE, before) && state == STATE_INIT) {
		/* It has trained again before we could look. */
		count_drop(port);
		ipath_serdes_adapt(port, true);
		start_timer(port, SETTLE_MS);
	}

	/* The loss-of-signal detector must be off from the lane test of a QDR link onwards. */
	if ((status & LINK_IS_QDR) && is_in(status, TRAINING_UP | TRAINING_TESTS))
		ipath_serdes_detect_loss(port, false);
	else if (is_in(status, TRAINING_IDLE | TRAINING_UP))
		ipath_serdes_detect_loss(port, true);

	count_errors(port, up && state >= STATE_ACTIVE);
	ipath_gpio_light(port, up, up && state >= STATE_ACTIVE);
}

static u64 training_look(struct ipath_chip_port *port)
{
	struct ipath_training *training = &port->training;
	u64 before = training->status, status = port_read(port, PORT_LINK_STATUS);

	lockdep_assert_held(&training->mutex);
	if (training->stopped || chip_has_failed(port->chip) || status == U64_MAX) {
		ipath_gpio_light(port, false, false);
		return 0;
	}

	/* The chip says Down while it recovers from an error, but the link has not dropped. */
	if (is_in(status, TRAINING_RECOVERY))
		return (before & ~LINK_TRAINING) | (status & LINK_TRAINING);

	training->status = status;
	if ((status ^ before) & STATUS_FIELDS)
		training_follow(port, before, status);
	return status;
}

/* Returns PORT_LINK_STATUS, having acted on any change. A card that is gone is disabled. */
u64 ipath_training_look(struct ipath_chip_port *port)
{
	u64 status;

	mutex_lock(&port->training.mutex);
	status = training_look(port);
	mutex_unlock(&port->training.mutex);
	return status;
}

static void watch_for_chase(struct ipath_chip_port *port, u64 status)
{
	struct ipath_training *training = &port->training;

	if (!is_in(status, CHASE_STATES)) {
		training->chasing_since = 0;
	} else if (!training->chasing_since) {
		training->chasing_since = ktime_get();
	} else if (ktime_ms_delta(ktime_get(), training->chasing_since) > CHASE_MS) {
		training->chasing_since = 0;
		training->resting = true;
		link_command(port, LINK_DOWN, LINK_DISABLE);
		chip_flush(port->chip);
		start_timer(port, REST_MS);
	}
}

/* The chip has interrupted. After the first time, it need not for each step of training. */
void ipath_training_changed(struct ipath_chip_port *port)
{
	struct ipath_training *training = &port->training;
	u64 status;

	mutex_lock(&training->mutex);
	status = training_look(port);
	if (!training->stopped && !(port->link & LINK_FEWER_IRQS)) {
		port->link |= LINK_FEWER_IRQS;
		write_link(port, port->link);
	}
	if (is_held_down(training) && !is_in(status, TRAINING_DISABLED))
		link_command(port, 0, LINK_DISABLE);
	else
		watch_for_chase(port, status);
	mutex_unlock(&training->mutex);
}

bool ipath_training_is_up(struct ipath_chip_port *port)
{
	return is_in(port_read(port, PORT_LINK_STATUS), TRAINING_UP | TRAINING_RECOVERY);
}

/* @tuning is NULL for an empty cage. */
void ipath_training_cable(struct ipath_chip_port *port, const struct ipath_tuning *tuning)
{
	struct ipath_training *training = &port->training;
	bool was_tuned;
	u64 status;

	mutex_lock(&training->mutex);
	was_tuned = training->tuned;
	training->tuned = tuning;
	if (tuning)
		ipath_serdes_tune(port, tuning);
	if (training->tuned != was_tuned && !training->stopped)
		link_command(port, 0, training->wanted);

	/* A link that is up has trained on the earlier settings. */
	status = training->status;
	if (tuning && was_tuned && is_in(status, TRAINING_UP))
		port_write(port, PORT_EMPHASIS, EMPHASIS_FORCED |
			   tuning->emphasis[status & LINK_IS_QDR ? 2 : !!(status & LINK_IS_DDR)]);
	mutex_unlock(&training->mutex);
}

void ipath_training_init(struct ipath_chip_port *port)
{
	mutex_init(&port->training.mutex);
	INIT_DELAYED_WORK(&port->training.timer, timer_work);
}

/* Leaves the link controller in reset. */
void ipath_training_prepare(struct ipath_chip_port *port)
{
	struct ipath_training *training = &port->training;

	mutex_lock(&training->mutex);
	training->status = 0;
	training->wanted = LINK_DISABLE;
	training->tuned = false;
	training->resting = false;
	training->stopped = false;
	training->chasing_since = 0;

	write_link(port, port->link);
	port_write(port, PORT_EMPHASIS, EMPHASIS_FROM_TABLES);
	training_reset_pcs(port);
	mutex_unlock(&training->mutex);
}

/* Disables the link, so that the neighbour sees it go, and then holds it in reset. */
void ipath_training_stop(struct ipath_chip_port *port)
{
	struct ipath_training *training = &port->training;

	mutex_lock(&training->mutex);
	training->stopped = true;
	ipath_gpio_light(port, false, false);
	link_command(port, 0, LINK_DISABLE);
	port->link &= ~LINK_ON;
	training_reset_pcs(port);
	mutex_unlock(&training->mutex);
	cancel_delayed_work_sync(&training->timer);
}
