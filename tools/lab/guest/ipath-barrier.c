// SPDX-License-Identifier: GPL-2.0
/*
 * ipath-barrier [NAME]: waits until every node has called it with that name.
 *
 * The host does the counting, in tools/lab/barrier.py, so a barrier needs no network. It runs
 * "ipath-barrier --relay" in each guest, which prints "ready", then "+ID NAME" for each caller that
 * comes and "-ID" for each that gives up. It reads the IDs of those that may go on, as u32s.
 */

#include <err.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define MAX_NAME	200
#define MAX_CALLERS	256

enum { HOST, LISTENER, CALLERS, SLOTS = CALLERS + MAX_CALLERS };

static const struct sockaddr_un address = { AF_UNIX, "/dev/ipath-barrier" };
static struct pollfd slots[SLOTS];
static uint32_t ids[SLOTS];

static void hang_up(int slot)
{
	close(slots[slot].fd);
	slots[slot].fd = -1;
}

static void admit(void)
{
	static uint32_t last_id;
	int fd = accept(slots[LISTENER].fd, NULL, NULL);

	for (int slot = CALLERS; slot < SLOTS; slot++) {
		if (slots[slot].fd < 0) {
			slots[slot].fd = fd;
			ids[slot] = ++last_id;
			return;
		}
	}
	close(fd);
}

static void hear(int slot)
{
	char name[MAX_NAME + 1] = "";

	if (read(slots[slot].fd, name, MAX_NAME) > 0) {
		dprintf(STDOUT_FILENO, "+%u %s\n", ids[slot], name);
	} else {
		dprintf(STDOUT_FILENO, "-%u\n", ids[slot]);
		hang_up(slot);
	}
}

static void let_go(void)
{
	uint32_t id;

	if (read(STDIN_FILENO, &id, sizeof(id)) != sizeof(id))
		errx(1, "the host has gone");
	for (int slot = CALLERS; slot < SLOTS; slot++) {
		if (slots[slot].fd >= 0 && ids[slot] == id) {
			send(slots[slot].fd, "", 1, MSG_NOSIGNAL);
			hang_up(slot);
		}
	}
}

static _Noreturn void relay(int listener)
{
	umask(0);
	if (bind(listener, &address, sizeof(address)) || listen(listener, MAX_CALLERS))
		err(1, "%s", address.sun_path);
	for (int slot = 0; slot < SLOTS; slot++)
		slots[slot] = (struct pollfd){ .fd = -1, .events = POLLIN };
	slots[HOST].fd = STDIN_FILENO;
	slots[LISTENER].fd = listener;
	dprintf(STDOUT_FILENO, "ready\n");

	for (;;) {
		if (poll(slots, SLOTS, -1) < 0)
			continue;
		for (int slot = CALLERS; slot < SLOTS; slot++)
			if (slots[slot].revents)
				hear(slot);
		if (slots[LISTENER].revents)
			admit();
		if (slots[HOST].revents)
			let_go();
	}
}

int main(int argc, char **argv)
{
	const char *name = argc > 1 ? argv[1] : "";
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	char answer;

	if (fd < 0)
		err(1, "socket");
	if (!strcmp(name, "--relay"))
		relay(fd);
	if (argc > 2 || name[0] == '-')
		errx(2, "usage: ipath-barrier [NAME]");
	if (strlen(name) > MAX_NAME || strchr(name, '\n'))
		errx(2, "a name is one line of at most %d bytes", MAX_NAME);
	if (connect(fd, &address, sizeof(address)))
		err(1, "%s", address.sun_path);
	if (send(fd, name, strlen(name) + 1, MSG_NOSIGNAL) < 0 || read(fd, &answer, 1) != 1)
		errx(1, "more than %d callers wait on this node, or the relay has gone", MAX_CALLERS);
	return 0;
}
