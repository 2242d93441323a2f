// SPDX-License-Identifier: GPL-2.0
/* Speaks the fabric's control protocol through the guest's serial port. */
#include <fcntl.h>
#include <stdarg.h>
#include <sys/file.h>

#include "fabric.h"

#define CONTROL_PORT	"/dev/ipath-control"
#define TRACE_PACKETS	4096
#define TRACE_BYTES	128

/* The answers to a batch wait unread while it is written, so they must fit the port's buffers. */
#define BATCH_PACKETS	96
#define SEND_COMMAND	(2 * MAX_PACKET + 64)

static char batch[BATCH_PACKETS * SEND_COMMAND];
static size_t batch_bytes, batch_packets;

static char answer[TRACE_PACKETS * (2 * TRACE_BYTES + 80)];

static struct packet traced[TRACE_PACKETS];
static size_t traced_count;

bool fabric_present(void)
{
	return !access(CONTROL_PORT, R_OK | W_OK);
}

/* A read waits for the writes before it, also for those that QEMU has had no room to send yet. */
static void flush_card(void)
{
	int fd = open("/sys/class/infiniband/ipath0/device/config", O_RDONLY | O_CLOEXEC);
	uint16_t id;

	if (fd < 0)
		return;
	if (read(fd, &id, sizeof(id)) < 0 && errno != ENODEV)
		fail("cannot read the card's ID: %m");
	close(fd);
}

/* The port admits one opener at a time, and ipath-ctl may have it. */
static int open_port(void)
{
	double start = seconds();
	int fd;

	flush_card();
	while ((fd = open(CONTROL_PORT, O_RDWR | O_CLOEXEC)) < 0 && errno == EBUSY)
		idle(start, CONTROL_PORT);
	if (fd < 0 || flock(fd, LOCK_EX))
		fail("%s: %m", CONTROL_PORT);
	return fd;
}

/* Reads up to the verdict, and returns the line that holds it. */
static char *read_answer(int fd)
{
	size_t length = 0;

	for (;;) {
		ssize_t got = read(fd, answer + length, sizeof(answer) - 1 - length);
		char *last;

		if (got <= 0)
			fail("the fabric does not answer");
		length += got;
		if (answer[length - 1] != '\n')
			continue;
		answer[length] = '\0';
		last = memrchr(answer, '\n', length - 1);
		last = last ? last + 1 : answer;
		if (!strcmp(last, "ok\n") || !strncmp(last, "error:", 6))
			return last;
	}
}

char *fabric(const char *format, ...)
{
	char command[2 * MAX_PACKET + 64], *verdict;
	int length, fd;
	va_list args;

	va_start(args, format);
	length = vsnprintf(command, sizeof(command) - 1, format, args);
	va_end(args);
	command[length++] = '\n';

	fd = open_port();
	if (write(fd, command, length) != length)
		fail("cannot write to the fabric: %m");
	verdict = read_answer(fd);
	close(fd);

	if (*verdict != 'o')
		fail("'%.*s' gave %s", MIN(length - 1, 60), command, strtok(verdict, "\n"));
	*verdict = '\0';
	return answer;
}

uint64_t fabric_counter(const char *name)
{
	size_t length = strlen(name);

	for (char *line = strtok(fabric("counters"), "\n"); line; line = strtok(NULL, "\n"))
		if (!strncmp(line, name, length) && line[length] == ' ')
			return strtoull(line + length, NULL, 10);
	fail("the fabric has no counter %s", name);
}

void fabric_hit(int port, const char *action, unsigned int opcode, unsigned int nth)
{
	fabric("@:%d hit %s %u %u", port, action, opcode, nth);
}

void fabric_await_hits(void)
{
	double start = seconds();

	while (fabric_counter("hits_pending"))
		idle(start, "a scripted fault to find its packet");
}

void fabric_flush(void)
{
	size_t wanted = batch_packets * strlen("ok\n"), length = 0;
	int fd = open_port();
	ssize_t done;

	for (size_t at = 0; at < batch_bytes; at += done) {
		done = write(fd, batch + at, batch_bytes - at);
		if (done <= 0)
			fail("cannot write to the fabric: %m");
	}
	for (; length < wanted; length += done) {
		done = read(fd, answer + length, sizeof(answer) - 1 - length);
		if (done <= 0)
			fail("the fabric does not answer");
	}
	close(fd);

	answer[length] = '\0';
	if (strspn(answer, "ok\n") != wanted)
		fail("sending gave %s", strtok(answer + strspn(answer, "ok\n"), "\n"));
	batch_bytes = 0;
	batch_packets = 0;
}

void fabric_queue_bytes(int port, const uint8_t *bytes, size_t size)
{
	static const char digits[] = "0123456789abcdef";
	char *next = mempcpy(batch + batch_bytes, "@:", 2);

	*next++ = digits[port];
	next = mempcpy(next, " send ", 6);
	for (size_t i = 0; i < size; i++) {
		*next++ = digits[bytes[i] >> 4];
		*next++ = digits[bytes[i] & 15];
	}
	*next++ = '\n';
	batch_bytes = next - batch;
	if (++batch_packets == BATCH_PACKETS)
		fabric_flush();
}

void fabric_queue(int port, const struct packet *p)
{
	uint8_t bytes[MAX_PACKET];

	fabric_queue_bytes(port, bytes, packet_build(p, bytes));
}

void fabric_send_bytes(int port, const uint8_t *bytes, size_t size)
{
	fabric_queue_bytes(port, bytes, size);
	fabric_flush();
}

void fabric_send(int port, const struct packet *p)
{
	fabric_queue(port, p);
	fabric_flush();
}

void trace_start(void)
{
	fabric("trace on");
	fabric("trace show");
	traced_count = 0;
}

static unsigned int hex_digit(char c)
{
	return c <= '9' ? c - '0' : (c | 0x20) - 'a' + 10;
}

static void parse_line(struct packet *p, const char *line)
{
	uint8_t bytes[2 * TRACE_BYTES] = {};
	char hex[2 * TRACE_BYTES + 1];
	size_t size;
	double usecs;
	int port;

	if (sscanf(line, "port=%d hex=%256s length=%zu time_us=%lf", &port, hex, &size,
		   &usecs) != 4)
		fail("cannot read the trace line '%s'", line);
	for (size_t i = 0; hex[2 * i] && hex[2 * i + 1]; i++)
		bytes[i] = hex_digit(hex[2 * i]) << 4 | hex_digit(hex[2 * i + 1]);
	packet_parse(p, bytes, size);
	p->port = port;
	p->time = usecs / 1e6;
}

static bool take_stored(uint32_t qpn, struct packet *p)
{
	for (size_t i = 0; i < traced_count; i++) {
		if (traced[i].dest_qp != qpn)
			continue;
		*p = traced[i];
		memmove(traced + i, traced + i + 1, (--traced_count - i) * sizeof(*p));
		return true;
	}
	return false;
}

bool trace_take(uint32_t qpn, struct packet *p)
{
	if (take_stored(qpn, p))
		return true;
	for (char *line = strtok(fabric("trace show"), "\n"); line; line = strtok(NULL, "\n")) {
		if (traced_count == COUNT(traced))
			fail("the trace is full");
		parse_line(&traced[traced_count++], line);
	}
	return take_stored(qpn, p);
}

struct packet trace_next(uint32_t qpn)
{
	double start = seconds();
	struct packet p;

	while (!trace_take(qpn, &p))
		idle(start, "a packet");
	return p;
}
