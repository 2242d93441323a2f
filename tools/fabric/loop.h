/* SPDX-License-Identifier: GPL-2.0 */
/* The event loop (loop.c) and the buffered sockets on top of it (stream.c). */
#ifndef FABRIC_LOOP_H
#define FABRIC_LOOP_H

#include <sys/epoll.h>

#include "util.h"

struct watch {
	int fd;
	void (*ready)(struct watch *watch);
};

struct timer {
	/* In the heap: its first child, its next sibling, and the pointer that leads to it */
	struct timer *child, *next, **place;
	u64 due; /* 0 while stopped */
	void (*expired)(struct timer *timer);
};

/* Work that no file descriptor announces. Every hook is optional. */
struct task {
	struct task *next;
	/* Does a bounded amount of work, and says whether there was any. */
	bool (*run)(struct task *task);
	/* Called once all tasks have run, to send what the round has gathered. */
	void (*flush)(struct task *task);
	/* Called before the loop sleeps. */
	void (*sleep)(struct task *task);
	/* Takes in what has been sent to the task so far, without waiting for the loop. */
	void (*drain)(struct task *task);
};

u64 clock_now(void);
void loop_init(void);
bool loop_watch(struct watch *watch, u32 events);
void loop_unwatch(struct watch *watch);
void loop_add_task(struct task *task);
void loop_drain(void);
void loop_settle(void);
void loop_run(void);
void loop_stop(void);
void timer_start(struct timer *timer, u64 delay);
void timer_stop(struct timer *timer);

#define STREAM_FDS	32

struct buffer {
	u8 *data;
	size_t start, end, size;
};

/* A connected socket that never blocks the loop. Its fd is -1 while it is closed. */
struct stream {
	struct watch watch;
	struct buffer in, out;
	u32 events;
	/* Descriptors that have come, each with the count of bytes that had come by then. */
	struct {
		int fd;
		u64 position;
	} fds[STREAM_FDS];
	unsigned int fd_count;
	u64 consumed;
	/* Take no further request while an answer is unsent. */
	bool lockstep;
	/* Returns how many bytes it has used; 0 waits for more. NULL discards all input. */
	size_t (*received)(struct stream *stream, u8 *data, size_t length);
	/* Optional; may free the stream. */
	void (*closed)(struct stream *stream);
};

void listen_on(const char *name, void (*accepted)(void *owner, int fd), void *owner);
void stream_open(struct stream *stream, int fd);
void stream_write(struct stream *stream, const void *data, size_t length);
__printf(2, 3) void stream_printf(struct stream *stream, const char *format, ...);
void stream_flush(struct stream *stream);
void stream_drain(struct stream *stream);
void stream_hang_up(struct stream *stream);
unsigned int stream_take_fds(struct stream *stream, size_t length, int fds[STREAM_FDS]);

static inline bool stream_is_open(const struct stream *stream)
{
	return stream->watch.fd >= 0;
}

static inline size_t stream_backlog(const struct stream *stream)
{
	return stream->out.end - stream->out.start;
}

#endif
