// SPDX-License-Identifier: GPL-2.0
/*
 * Listening unix sockets, and connections with a buffer in each direction. A peer that stops
 * reading only grows its own backlog, which each user of a stream bounds in its own way.
 */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "loop.h"

#define READ_SIZE	65536

struct listener {
	struct watch watch;
	void (*accepted)(void *owner, int fd);
	void *owner;
};

static void listener_ready(struct watch *watch)
{
	struct listener *listener = container_of(watch, struct listener, watch);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd >= 0)
		listener->accepted(listener->owner, fd);
	else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
		die_errno("cannot accept a connection");
}

/* The name is relative to the run folder, so the folder's path may be of any length. */
void listen_on(const char *name, void (*accepted)(void *owner, int fd), void *owner)
{
	struct listener *listener = zalloc(sizeof(*listener));
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	*listener = (struct listener){ { fd, listener_ready }, accepted, owner };
	snprintf(address.sun_path, sizeof(address.sun_path), "%s", name);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) || listen(fd, 64) ||
	    !loop_watch(&listener->watch, EPOLLIN))
		die_errno("cannot listen on %s", name);
}

/* Returns room for length more bytes at the buffer's end. */
static u8 *buffer_reserve(struct buffer *buffer, size_t length)
{
	size_t used = buffer->end - buffer->start;

	if (buffer->start && (!used || buffer->size - buffer->end < length)) {
		memmove(buffer->data, buffer->data + buffer->start, used);
		buffer->start = 0;
		buffer->end = used;
	}
	if (buffer->size - buffer->end < length) {
		buffer->size = 2 * (used + length);
		buffer->data = realloc(buffer->data, buffer->size);
		if (!buffer->data)
			die("out of memory");
	}
	return buffer->data + buffer->end;
}

static void buffer_free(struct buffer *buffer)
{
	free(buffer->data);
	*buffer = (struct buffer){};
}

void stream_write(struct stream *stream, const void *data, size_t length)
{
	if (!stream_is_open(stream))
		return;
	memcpy(buffer_reserve(&stream->out, length), data, length);
	stream->out.end += length;
}

void stream_printf(struct stream *stream, const char *format, ...)
{
	char text[512];
	va_list args;
	int length;

	va_start(args, format);
	length = vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	stream_write(stream, text, MIN((size_t)length, sizeof(text) - 1));
}

static bool is_paused(const struct stream *stream)
{
	return stream->lockstep && stream_backlog(stream);
}

void stream_flush(struct stream *stream)
{
	struct buffer *out = &stream->out;
	ssize_t sent;
	u32 events;

	if (!stream_backlog(stream))
		return;
	sent = send(stream->watch.fd, out->data + out->start, stream_backlog(stream), MSG_NOSIGNAL);
	if (sent >= 0)
		out->start += sent;
	else if (errno != EAGAIN && errno != EINTR)
		out->start = out->end; /* the peer has gone, which the next read finds */

	events = (is_paused(stream) ? 0 : EPOLLIN) | (stream_backlog(stream) ? EPOLLOUT : 0);
	if (events != stream->events && !loop_watch(&stream->watch, events))
		die_errno("cannot watch a socket");
	stream->events = events;
}

static void deliver_input(struct stream *stream)
{
	struct buffer *in = &stream->in;

	if (!stream->received)
		in->start = in->end;
	while (in->start < in->end && !is_paused(stream)) {
		size_t used = stream->received(stream, in->data + in->start, in->end - in->start);

		if (!used)
			break;
		in->start += used;
		stream->consumed += used;
		stream_flush(stream);
	}
}

static void stream_close(struct stream *stream)
{
	loop_unwatch(&stream->watch);
	close(stream->watch.fd);
	stream->watch.fd = -1;
	while (stream->fd_count)
		close(stream->fds[--stream->fd_count].fd);
	buffer_free(&stream->in);
	buffer_free(&stream->out);
	if (stream->closed)
		stream->closed(stream);
}

/* A read ends within the message that brought descriptors, so its end tells whose they are. */
static ssize_t read_input(struct stream *stream)
{
	struct iovec room = { buffer_reserve(&stream->in, READ_SIZE), READ_SIZE };
	union {
		struct cmsghdr header;
		u8 space[CMSG_SPACE(STREAM_FDS * sizeof(int))];
	} control;
	struct msghdr request = {
		.msg_iov = &room,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_LEN((STREAM_FDS - stream->fd_count) * sizeof(int)),
	};
	ssize_t length = recvmsg(stream->watch.fd, &request, MSG_CMSG_CLOEXEC);
	struct buffer *in = &stream->in;

	if (length <= 0)
		return length;
	in->end += length;
	if (!request.msg_controllen || control.header.cmsg_type != SCM_RIGHTS)
		return length;
	for (size_t at = CMSG_LEN(0); at < control.header.cmsg_len; at += sizeof(int)) {
		memcpy(&stream->fds[stream->fd_count].fd, control.space + at, sizeof(int));
		stream->fds[stream->fd_count++].position = stream->consumed + in->end - in->start;
	}
	return length;
}

/* Hands over the descriptors that came with the next @length bytes of input. */
unsigned int stream_take_fds(struct stream *stream, size_t length, int fds[STREAM_FDS])
{
	unsigned int count = 0;

	for (; count < stream->fd_count && stream->fds[count].position <= stream->consumed + length;
	     count++)
		fds[count] = stream->fds[count].fd;
	stream->fd_count -= count;
	memmove(stream->fds, stream->fds + count, stream->fd_count * sizeof(stream->fds[0]));
	return count;
}

static void stream_ready(struct watch *watch)
{
	struct stream *stream = container_of(watch, struct stream, watch);
	ssize_t length;

	stream_flush(stream);
	deliver_input(stream);
	if (is_paused(stream))
		return;

	length = read_input(stream);
	if (length > 0)
		deliver_input(stream);
	else if (!length || (errno != EAGAIN && errno != EINTR))
		stream_close(stream);
}

/* Delivers what the peer has sent so far, however much more it sends meanwhile. */
void stream_drain(struct stream *stream)
{
	ssize_t length;
	int waiting;

	if (!stream_is_open(stream) || ioctl(stream->watch.fd, FIONREAD, &waiting))
		return;
	for (; waiting > 0 && !is_paused(stream); waiting -= length) {
		length = read_input(stream);
		if (length <= 0)
			return;
		deliver_input(stream);
	}
}

/* The stream closes once the loop has read it to its end. */
void stream_hang_up(struct stream *stream)
{
	shutdown(stream->watch.fd, SHUT_RDWR);
}

void stream_open(struct stream *stream, int fd)
{
	stream->watch = (struct watch){ fd, stream_ready };
	stream->events = EPOLLIN;
	if (!loop_watch(&stream->watch, EPOLLIN))
		die_errno("cannot watch a socket");
}
