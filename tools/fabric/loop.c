// SPDX-License-Identifier: GPL-2.0
/*
 * The fabric's only thread. A round runs every task once and then the timers that are due.
 * While rounds find work, sockets are looked at every few microseconds; when they find none, the
 * loop sleeps until a socket or a timer wakes it. It must not poll first: a guest's write wakes it
 * on that guest's core, where polling would hold up the next write.
 */
#include <errno.h>
#include <sys/timerfd.h>
#include <time.h>

#include "loop.h"

#define SOCKET_INTERVAL	(25 * USEC)
/* Enough rounds to work off a full SDMA ring. */
#define SETTLE_ROUNDS	256

static int epoll_fd;
static struct task *tasks;
/* A pairing heap with the earliest at its root: every link of a large fabric trains at once. */
static struct timer *timers;
static struct watch alarm_watch;
static u64 alarm_due;
static bool stopped;

u64 clock_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SEC + now.tv_nsec;
}

/* Starts watching, or changes the events. A callback may unwatch no watch but its own. */
bool loop_watch(struct watch *watch, u32 events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	return !epoll_ctl(epoll_fd, EPOLL_CTL_MOD, watch->fd, &event) ||
	       !epoll_ctl(epoll_fd, EPOLL_CTL_ADD, watch->fd, &event);
}

void loop_unwatch(struct watch *watch)
{
	epoll_ctl(epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

/* Tasks run in the order of their adding. */
void loop_add_task(struct task *task)
{
	struct task **last = &tasks;

	while (*last)
		last = &(*last)->next;
	*last = task;
}

static void put_timer(struct timer **place, struct timer *timer)
{
	*place = timer;
	if (timer)
		timer->place = place;
}

/* Makes one heap of two, and returns its root, whose `next` and `place` are the caller's to set. */
static struct timer *meld(struct timer *a, struct timer *b)
{
	if (!a || !b)
		return a ?: b;
	if (b->due < a->due)
		return meld(b, a);
	put_timer(&b->next, a->child);
	put_timer(&a->child, b);
	return a;
}

/* In pairs first, which is what keeps the heap's cost logarithmic. */
static struct timer *meld_siblings(struct timer *first)
{
	struct timer *pairs = NULL, *root = NULL;

	while (first) {
		struct timer *rest = first->next ? first->next->next : NULL;
		struct timer *pair = meld(first, first->next);

		pair->next = pairs;
		pairs = pair;
		first = rest;
	}
	while (pairs) {
		struct timer *rest = pairs->next;

		root = meld(root, pairs);
		pairs = rest;
	}
	return root;
}

static void add_timers(struct timer *heap)
{
	put_timer(&timers, meld(timers, heap));
	if (timers)
		timers->next = NULL;
}

void timer_stop(struct timer *timer)
{
	if (!timer->due)
		return;
	put_timer(timer->place, timer->next);
	add_timers(meld_siblings(timer->child));
	timer->due = 0;
}

void timer_start(struct timer *timer, u64 delay)
{
	timer_stop(timer);
	timer->due = clock_now() + delay;
	timer->child = NULL;
	add_timers(timer);
}

static bool run_timers(u64 now)
{
	bool any = false;

	while (timers && timers->due <= now) {
		struct timer *timer = timers;

		timer_stop(timer);
		timer->expired(timer);
		any = true;
	}
	return any;
}

/* An alarm that is too early costs one round, which is cheaper than moving it each time. */
static void set_alarm(void)
{
	struct itimerspec when = {};

	if (!timers || (alarm_due && alarm_due <= timers->due))
		return;
	alarm_due = timers->due;
	when.it_value.tv_sec = alarm_due / SEC;
	when.it_value.tv_nsec = alarm_due % SEC;
	if (timerfd_settime(alarm_watch.fd, TFD_TIMER_ABSTIME, &when, NULL))
		die_errno("cannot set a timer");
}

static void alarm_rang(struct watch *watch)
{
	const struct itimerspec never = {};

	timerfd_settime(watch->fd, 0, &never, NULL);
	alarm_due = 0;
}

static bool run_tasks(void)
{
	bool worked = false;
	struct task *task;

	for (task = tasks; task; task = task->next)
		if (task->run)
			worked |= task->run(task);
	for (task = tasks; task; task = task->next)
		if (task->flush)
			task->flush(task);
	return worked;
}

/* Takes in what was posted before the call. Not for a task, nor for the handler of a posting. */
void loop_drain(void)
{
	for (struct task *task = tasks; task; task = task->next)
		if (task->drain)
			task->drain(task);
}

/* Finishes the work that was posted before the call, even if the guests keep posting more. */
void loop_settle(void)
{
	loop_drain();
	for (int round = 0; round < SETTLE_ROUNDS && run_tasks(); round++)
		;
}

static void prepare_sleep(void)
{
	for (struct task *task = tasks; task; task = task->next)
		if (task->sleep)
			task->sleep(task);
	set_alarm();
}

static void serve_sockets(bool idle)
{
	struct epoll_event events[32];
	int count;

	if (idle)
		prepare_sleep();
	count = epoll_wait(epoll_fd, events, ARRAY_SIZE(events), idle ? -1 : 0);
	if (count < 0 && errno != EINTR)
		die_errno("cannot wait for events");
	for (int i = 0; i < count; i++) {
		struct watch *watch = events[i].data.ptr;

		watch->ready(watch);
	}
}

void loop_run(void)
{
	u64 served = 0;

	while (!stopped) {
		bool busy = run_tasks();
		u64 now = clock_now();

		busy |= run_timers(now);
		if (busy && now - served < SOCKET_INTERVAL)
			continue;
		serve_sockets(!busy);
		served = clock_now();
	}
}

void loop_stop(void)
{
	stopped = true;
}

void loop_init(void)
{
	epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	alarm_watch.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	alarm_watch.ready = alarm_rang;
	if (epoll_fd < 0 || alarm_watch.fd < 0 || !loop_watch(&alarm_watch, EPOLLIN))
		die_errno("cannot set up the event loop");
}
