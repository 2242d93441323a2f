// SPDX-License-Identifier: GPL-2.0
/*
 * ipath-ctl WORDS...: gives the fabric one command from inside a guest and prints the answer.
 * Documentation/model.rst lists the commands.
 */

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define PORT	"/dev/ipath-control"
#define RETRY_US 2000

/* A virtio port can be open only once, which keeps callers apart. */
static FILE *open_port(void)
{
	FILE *port;

	while (!(port = fopen(PORT, "r+"))) {
		if (errno != EBUSY)
			err(1, PORT);
		usleep(RETRY_US);
	}
	return port;
}

/* A read waits for the writes before it, also for those that QEMU has had no room to send yet. */
static void flush_cards(void)
{
	glob_t files;
	char id[2];

	if (glob("/sys/class/infiniband/*/device/config", 0, NULL, &files))
		return;
	for (size_t i = 0; i < files.gl_pathc; i++) {
		int fd = open(files.gl_pathv[i], O_RDONLY);

		/* A card may be on its way out. */
		if (fd >= 0 && read(fd, id, sizeof(id)) < 0 && errno != ENODEV)
			err(1, "%s", files.gl_pathv[i]);
		close(fd);
	}
	globfree(&files);
}

int main(int argc, char **argv)
{
	size_t capacity = 0, length = 0;
	char *line = NULL, *answer = NULL;
	FILE *port, *kept;
	sigset_t all, old;

	if (argc < 2)
		errx(1, "usage: ipath-ctl [@NODE[:PORT]] COMMAND...");
	for (int i = 1; i < argc; i++)
		if (strchr(argv[i], '\n'))
			errx(1, "a command is one line");
	kept = open_memstream(&answer, &length);
	if (!kept)
		err(1, "open_memstream");
	flush_cards();
	port = open_port();

	/* An answer that was left unread would go to the next caller. */
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &old);
	for (int i = 1; i < argc; i++)
		fprintf(port, "%s%c", argv[i], i + 1 < argc ? ' ' : '\n');
	if (fflush(port))
		err(1, PORT);
	for (;;) {
		if (getline(&line, &capacity, port) < 0)
			errx(1, "the fabric has gone");
		if (!strcmp(line, "ok\n") || !strncmp(line, "error: ", 7))
			break;
		fputs(line, kept);
	}
	fclose(port);
	sigprocmask(SIG_SETMASK, &old, NULL);

	fclose(kept);
	fputs(answer, stdout);
	if (line[0] == 'e')
		errx(1, "%s", strtok(line + 7, "\n"));
	return 0;
}
