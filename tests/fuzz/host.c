// SPDX-License-Identifier: GPL-2.0
/* A clock that only the input moves, and packets that the sanitizer can watch. */
#include <assert.h>
#include <stdlib.h>

#include "host.h"
#include "loop.h"

static u64 now = SEC;
static struct timer *timers; /* earliest first */
static unsigned int packets;

u64 clock_now(void)
{
	return now;
}

void timer_stop(struct timer *timer)
{
	struct timer **place = &timers;

	if (!timer->due)
		return;
	while (*place != timer)
		place = &(*place)->next;
	*place = timer->next;
	timer->due = 0;
}

void timer_start(struct timer *timer, u64 delay)
{
	struct timer **place = &timers;

	timer_stop(timer);
	timer->due = now + delay;
	while (*place && (*place)->due <= timer->due)
		place = &(*place)->next;
	timer->next = *place;
	*place = timer;
}

void host_pass_time(u64 time)
{
	now += time;
	while (timers && timers->due <= now) {
		struct timer *timer = timers;

		timer_stop(timer);
		timer->expired(timer);
	}
}

struct packet *packet_new(void)
{
	packets++;
	return zalloc(sizeof(struct packet));
}

void packet_free(struct packet *packet)
{
	packets--;
	free(packet);
}

void host_check_idle(void)
{
	assert(!packets);
	assert(!timers);
}

/* No write is posted here. */
void loop_drain(void)
{
}

/* Only the capture adds a task, and none is opened. */
void loop_add_task(struct task *task __always_unused)
{
	abort();
}
