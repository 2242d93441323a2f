// SPDX-License-Identifier: GPL-2.0
/*
 * Cables, link training and flow control. A wire takes no time: a packet goes straight into the
 * inbox of the far end, and the room left in that inbox is the sender's credit. An end
 * with a limited rate, and with strict timing any, withholds credit for a while after each packet.
 */
#include "link.h"

/* Long enough for a driver to see Down before Init; repeated for one that is slow to look. */
#define TRAINING_TIME		(200 * MSEC)
#define TRAINING_PERIODS	10

#define CREDIT_BYTES		32768
/* Bytes a second on one lane at SDR. */
#define LANE_RATE		250000000ULL
/* VL15, delayed and hand-built packets come without credits, but not without limit. */
#define INBOX_PACKETS		2048

bool strict_timing;

static bool is_willing(const struct link *link)
{
	return link->powered && link->phys != PHYS_DISABLED;
}

/* The end whose signal this one can hear, if any. */
static struct link *audible_end(struct link *link)
{
	struct link *far = link->cable;

	if (link->loopback)
		far = link;
	else if (!far || far->loopback || far->pulled || link->pulled)
		return NULL;
	return is_willing(link) && is_willing(far) ? far : NULL;
}

static struct link *trainable_end(struct link *link)
{
	struct link *far = audible_end(link);

	if (!far || link->partner || far->partner)
		return NULL;
	if (link->sleeps_deeply && link->phys == PHYS_SLEEPING && far->phys == PHYS_SLEEPING)
		return NULL;
	return (link->speeds & far->speeds) && (link->widths & far->widths) ? far : NULL;
}

static void set_states(struct link *link, enum link_state state, enum link_phys phys)
{
	enum link_state before = link->state;

	if (state == before && phys == link->phys)
		return;
	link->state = state;
	link->phys = phys;
	link->ops->changed(link, before);
}

static void go_down(struct link *link, enum link_phys phys)
{
	link->partner = NULL;
	for (int lane = 0; lane < LANES; lane++)
		queue_purge(&link->inbox[lane]);
	set_states(link, LINK_DOWN, phys);
}

static void disconnect(struct link *link, enum link_phys phys)
{
	struct link *far = link->partner;

	go_down(link, phys);
	if (far && far != link)
		go_down(far, PHYS_POLLING);
}

static u8 highest_bit(u8 set)
{
	return 1 << (31 - __builtin_clz(set));
}

static void go_up(struct link *link, struct link *far)
{
	timer_stop(&link->training);
	link->partner = far;
	link->speed = highest_bit(link->speeds & far->speeds);
	link->width = highest_bit(link->widths & far->widths);
	set_states(link, LINK_INIT, PHYS_UP);
}

static bool is_unnoticed(struct link *link)
{
	return link->ops->unnoticed && link->ops->unnoticed(link);
}

static void training_done(struct timer *timer)
{
	struct link *link = container_of(timer, struct link, training);
	struct link *far = trainable_end(link);

	if (!far)
		return;
	if ((is_unnoticed(link) || is_unnoticed(far)) &&
	    ++link->training_periods < TRAINING_PERIODS) {
		timer_start(timer, TRAINING_TIME);
		return;
	}
	go_up(link, far);
	if (far != link)
		go_up(far, link);
}

static void update_end(struct link *link)
{
	if (link->partner && link->partner != audible_end(link))
		disconnect(link, PHYS_POLLING);

	if (!trainable_end(link)) {
		timer_stop(&link->training);
	} else if (!link->training.due) {
		link->training_periods = 0;
		timer_start(&link->training, TRAINING_TIME);
	}
}

/* Drops a link that can no longer stand, and trains one that now can. */
void link_update(struct link *link)
{
	update_end(link);
	if (link->cable)
		update_end(link->cable);
}

/* Takes the link down into the given physical state, from where it trains again if it may. */
void link_restart(struct link *link, enum link_phys phys)
{
	disconnect(link, phys);
	link_update(link);
}

/* Init to Armed, or Armed to Active. */
bool link_advance(struct link *link, enum link_state state)
{
	if (link->state == LINK_DOWN || state != link->state + 1)
		return false;
	set_states(link, state, PHYS_UP);
	return true;
}

void link_limit_rate(struct link *link, u64 rate)
{
	link->rate = rate;
	pace_reset(&link->pace);
}

/* The loop is awake now, and its next round finds the way free. */
static void pause_ended(struct timer *timer __always_unused)
{
}

void pace_pause(struct pace *pace, u64 time)
{
	pace->timer.expired = pause_ended;
	timer_start(&pace->timer, time);
}

/* The loop wakes late, so up to a millisecond, or a port's buffer, is made up for. */
void pace_charge(struct pace *pace, u32 bytes, u64 rate)
{
	u64 now = clock_now(), slack = MIN(CREDIT_BYTES * SEC / rate, MSEC);

	if (!pace->free_at)
		pace->free_at = now;
	else if (pace->free_at + slack < now)
		pace->free_at = now - slack;
	pace->free_at += bytes * SEC / rate;
	if (pace->free_at > now)
		pace_pause(pace, pace->free_at - now);
}

void pace_reset(struct pace *pace)
{
	timer_stop(&pace->timer);
	pace->free_at = 0;
}

/* A link that is down holds nothing back: what is sent on it is lost. */
bool link_has_credit(const struct link *link)
{
	const struct link *far = link->partner;

	return !far || (!link->starved && far->rate && !pace_holds(&far->pace) &&
			far->inbox[LANE_DATA].bytes < CREDIT_BYTES);
}

void link_enqueue(struct link *link, struct packet *packet)
{
	enum lane lane = packet_lane(packet);

	if (link->inbox[lane].count < INBOX_PACKETS) {
		queue_push(&link->inbox[lane], packet);
	} else {
		link->overruns[lane]++;
		packet_free(packet);
	}
}

/* Takes the packet. The caller has checked its credit. */
void link_transmit(struct link *link, struct packet *packet)
{
	static const u8 lanes[] = {
		[WIDTH_1X] = 1, [WIDTH_2X] = 2, [WIDTH_4X] = 4, [WIDTH_8X] = 8, [WIDTH_12X] = 12,
	};
	struct link *far = link->partner;
	u64 rate;

	if (!far) {
		packet_free(packet);
		return;
	}
	rate = far->rate;
	if (strict_timing)
		rate = MIN(rate, LANE_RATE * link->speed * lanes[link->width]);
	if (rate && rate != NO_RATE_LIMIT && packet_lane(packet) == LANE_DATA)
		pace_charge(&far->pace, packet->length, rate);
	link_enqueue(far, packet);
	far->ops->arrived(far);
}

static void remove_cable(struct link *link)
{
	struct link *far = link->cable;

	if (!far)
		return;
	link->cable = NULL;
	far->cable = NULL;
	link->pulled = false;
	far->pulled = false;
	link_update(link);
	link_update(far);
}

/* Takes away the cables that the two ends had. */
void link_lay_cable(struct link *a, struct link *b)
{
	remove_cable(a);
	remove_cable(b);
	a->cable = b;
	b->cable = a;
	link_update(a);
}

void link_init(struct link *link, const struct link_ops *ops)
{
	*link = (struct link){
		.ops = ops,
		.state = LINK_DOWN,
		.phys = PHYS_POLLING,
		.speed = SPEED_QDR,
		.width = WIDTH_4X,
		.speeds = SPEED_ALL,
		.widths = WIDTH_ALL,
		.training.expired = training_done,
		.rate = NO_RATE_LIMIT,
	};
}
