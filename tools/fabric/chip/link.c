// SPDX-License-Identifier: GPL-2.0
/* A port's link registers: commands from the driver go to the link, and its state comes back. */
#include "chip.h"

enum { COMMAND_DISABLE = 1, COMMAND_POLL, COMMAND_SLEEP };
enum { COMMAND_DOWN = 1, COMMAND_ARM, COMMAND_ACTIVATE };

/* The training states that only a disturbance shows. */
#define STATE_CONFIGURING	9
#define STATE_RETRAINING	12

#define CHASE_STEP		(20 * MSEC)
#define SLOW_COMMAND_TIME	MSEC

static bool is_chasing(const struct port *port)
{
	return port->mood == TRAINING_CHASING;
}

u64 port_link_status(const struct port *port)
{
	static const u8 training[] = {
		[PHYS_DISABLED] = 0, [PHYS_UP] = 1, [PHYS_POLLING] = 2, [PHYS_SLEEPING] = 4,
	};
	const struct link *link = &port->link;
	u64 states = PLACE(STATUS_TRAINING, training[link->phys]) |
		     PLACE(STATUS_STATE, link->state - LINK_DOWN);

	if (port->mood == TRAINING_RECOVERING)
		states = STATE_RETRAINING;
	else if (is_chasing(port))
		states = STATE_CONFIGURING + REG(port, PC_LINK_CHANGES) % 2;
	return states |
	       (link->speed == SPEED_DDR ? STATUS_DDR : 0) |
	       (link->speed == SPEED_QDR ? STATUS_QDR : 0) |
	       (link->width == WIDTH_4X ? STATUS_4X : 0);
}

/* Call it when any of these conditions has changed. */
void port_link_power(struct port *port)
{
	port->link.powered = (REG(port, P_LINK_CONTROL) & LINK_ENABLE) &&
			     !(REG(port, P_CODING) & CODING_RESET) && serdes_runs(port) &&
			     !port->module.absent && !is_chasing(port);
	link_update(&port->link);
}

static void announce_change(struct port *port)
{
	REG(port, PC_LINK_CHANGES)++;
	port_error(port, PE_LINK_CHANGED);
}

static void chase_step(struct timer *timer)
{
	struct port *port = container_of(timer, struct port, chase);

	REG(port, PC_SYMBOL_ERRORS)++;
	announce_change(port);
	timer_start(timer, CHASE_STEP);
}

/* A recovery lasts until it is called off or the link drops; a chase, until a disable too. */
void port_link_disturb(struct port *port, enum training_mood mood)
{
	if (mood == port->mood)
		return;
	port->mood = mood;
	if (mood == TRAINING_RECOVERING)
		REG(port, PC_LINK_RECOVERIES)++;
	timer_stop(&port->chase);
	if (is_chasing(port)) {
		journal_note(port->chip, "port%u chase begins", port->index + 1);
		timer_start(&port->chase, CHASE_STEP);
	}
	port_link_power(port);
	announce_change(port);
}

static void obey(struct timer *timer)
{
	struct port *port = container_of(timer, struct port, obeying);

	link_advance(&port->link, port->commanded);
}

static void advance(struct port *port, enum link_state state)
{
	port->commanded = state;
	if (silicon_has(SLOW_COMMANDS))
		timer_start(&port->obeying, SLOW_COMMAND_TIME);
	else
		obey(&port->obeying);
}

void port_link_control(struct port *port, u64 value)
{
	struct link *link = &port->link;

	REG(port, P_LINK_CONTROL) = value & ~(LINK_PHYS_COMMAND | LINK_STATE_COMMAND);
	link->loopback = value & LINK_LOOPBACK;
	link->sleeps_deeply = silicon_has(DEEP_SLEEP);
	port->dropping_link = true;
	port_link_power(port);

	switch (FIELD(LINK_PHYS_COMMAND, value)) {
	case COMMAND_DISABLE:
		link_restart(link, PHYS_DISABLED);
		port_link_disturb(port, TRAINING_STEADY);
		break;
	case COMMAND_POLL:
		link_restart(link, PHYS_POLLING);
		break;
	case COMMAND_SLEEP:
		link_restart(link, PHYS_SLEEPING);
		break;
	}

	/* A command that comes in the wrong state is ignored: the link may have just dropped. */
	switch (FIELD(LINK_STATE_COMMAND, value)) {
	case COMMAND_DOWN:
		if (link->partner)
			link_restart(link, PHYS_POLLING);
		break;
	case COMMAND_ARM:
		advance(port, LINK_ARMED);
		break;
	case COMMAND_ACTIVATE:
		advance(port, LINK_ACTIVE);
		break;
	}
	port->dropping_link = false;
}

/* The speeds and widths apply from the next training. */
void port_link_options(struct port *port)
{
	static const u8 widths[] = { WIDTH_1X, WIDTH_4X, WIDTH_ALL, WIDTH_ALL };
	u64 options = REG(port, P_LINK_OPTIONS);

	port->link.speeds = FIELD(OPTIONS_SPEEDS, options);
	port->link.widths = widths[FIELD(OPTIONS_WIDTHS, options)];
	link_update(&port->link);
}

static void link_changed(struct link *link, enum link_state before)
{
	struct port *port = container_of(link, struct port, link);

	if (link->state == LINK_DOWN && before != LINK_DOWN &&
	    !(port->dropping_link && silicon_has(OWN_DROPS_UNCOUNTED)))
		REG(port, PC_LINK_DOWNED)++;
	if (silicon_has(NOISY_TRAINING) && link->state == LINK_ARMED)
		REG(port, PC_SYMBOL_ERRORS) += 5;
	if (silicon_has(NOISY_TRAINING) && link->state == LINK_DOWN && port->dropping_link)
		REG(port, PC_RX_MALFORMED)++;
	if (link->state == LINK_DOWN && port->mood == TRAINING_RECOVERING)
		port->mood = TRAINING_STEADY;
	if (link->state != before)
		journal_note(port->chip, "port%u state %u", port->index + 1, link->state);
	announce_change(port);
}

static void link_arrived(struct link *link)
{
	receive_run(container_of(link, struct port, link));
}

static bool link_unnoticed(struct link *link)
{
	struct port *port = container_of(link, struct port, link);

	return REG(port, P_ERROR_STATUS) & REG(port, P_ERROR_MASK) & PE_LINK_CHANGED;
}

void port_link_init(struct port *port)
{
	static const struct link_ops ops = { link_changed, link_arrived, link_unnoticed };

	link_init(&port->link, &ops);
	port->chase.expired = chase_step;
	port->obeying.expired = obey;
}
