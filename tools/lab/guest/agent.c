// SPDX-License-Identifier: GPL-2.0
/*
 * Runs the commands that the host sends over a virtio port, any number at once, and sends their
 * output and exit status back. tools/lab/agent.py is the other end.
 */

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "agent.h"

#define MAX_JOBS	256
#define STREAMS		3
#define CHUNK		16384
/* What a pipe or a terminal can still hold when its writer exits. */
#define DRAIN_CHUNKS	64
/*
 * A job waits while the host has not taken this much of its output. The port would swallow
 * megabytes, which are lost if the run is cut short.
 */
#define WINDOW		(8 * CHUNK)

enum kind {
	MSG_READY,		/* to the host, once */
	MSG_STDOUT,		/* to the host: bytes; the kind is the stream's number */
	MSG_STDERR,
	MSG_EXIT,		/* to the host: a u32, the status as a shell gives it */
	MSG_RUN,		/* strings: the folder, variables, an empty one, the words */
	MSG_RUN_ON_TERMINAL,
	MSG_INPUT,		/* bytes; none end the input */
	MSG_SIGNAL,		/* a u32, for the job's process group */
	MSG_RESIZE,		/* a struct winsize */
	MSG_TAKEN,		/* either way, a u32: so many more of a job's bytes are passed on */
	MSG_CLOCK,		/* a struct timespec: the host's time of day */
	MSG_RELEASE,		/* nobody listens any more: kill the job, and drop its output */
};

struct header {
	uint32_t kind;
	uint32_t job;
	uint32_t length;
};

/* A job outlives its process for as long as that process's children hold its output open. */
struct job {
	uint32_t number;
	pid_t pid;
	int fd[STREAMS];
	char *input;
	size_t input_length;
	bool input_ended;
	size_t untaken;
	bool released;
};

static struct job jobs[MAX_JOBS];
static int host;

static void transfer(void *data, size_t length, bool out)
{
	for (char *at = data; length; ) {
		ssize_t done = out ? write(host, at, length) : read(host, at, length);

		if (done <= 0)
			die("the host has gone");
		at += done;
		length -= done;
	}
}

static void tell(enum kind kind, uint32_t number, const void *body, size_t length)
{
	static struct {
		struct header header;
		char body[CHUNK];
	} message;

	message.header = (struct header){ kind, number, length };
	memcpy(message.body, body, length);
	transfer(&message, sizeof(message.header) + length, true);
}

static void close_stream(struct job *job, int stream)
{
	close(job->fd[stream]);
	job->fd[stream] = -1;
}

static bool forward_output(struct job *job, int stream)
{
	char data[CHUNK];
	ssize_t length;

	if (job->fd[stream] < 0)
		return false;
	length = read(job->fd[stream], data, sizeof(data));
	if (length > 0 && !job->released) {
		tell(stream, job->number, data, length);
		job->untaken += length;
	} else if (!length || (length < 0 && errno != EAGAIN)) {
		close_stream(job, stream);
	}
	return length > 0;
}

static void forward_input(struct job *job)
{
	ssize_t done = job->input_length ? write(job->fd[0], job->input, job->input_length) : 0;

	if (done > 0) {
		job->input_length -= done;
		memmove(job->input, job->input + done, job->input_length);
		tell(MSG_TAKEN, job->number, &(uint32_t){ done }, sizeof(uint32_t));
	}
	if ((done < 0 && errno != EAGAIN) || (job->input_ended && !job->input_length))
		close_stream(job, 0);
}

static _Noreturn void execute(char *body, size_t length)
{
	char **words = calloc(length + 1, sizeof(*words));
	char *at = body + strlen(body) + 1;
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	clearenv();
	for (; *at; at += strlen(at) + 1)
		putenv(at);
	at++;
	for (int i = 0; words && at < body + length; at += strlen(at) + 1)
		words[i++] = at;
	if (!words || chdir(body)) {
		perror(body);
		_exit(126);
	}
	execvp(words[0], words);
	fprintf(stderr, "%s: %m\n", words[0]);
	_exit(errno == ENOENT ? 127 : 126);
}

static pid_t fork_with_pipes(struct job *job)
{
	int theirs[STREAMS];
	pid_t pid;

	for (int stream = 0; stream < STREAMS; stream++) {
		int ends[2];

		if (pipe2(ends, O_CLOEXEC))
			die("pipe");
		job->fd[stream] = ends[stream == 0];
		theirs[stream] = ends[stream != 0];
	}
	pid = fork();
	if (!pid)
		setsid();
	for (int stream = 0; stream < STREAMS; stream++) {
		if (!pid)
			dup2(theirs[stream], stream);
		close(theirs[stream]);
	}
	return pid;
}

static pid_t fork_with_terminal(struct job *job)
{
	pid_t pid = forkpty(&job->fd[0], NULL, NULL, NULL);

	if (pid > 0) {
		fcntl(job->fd[0], F_SETFD, FD_CLOEXEC);
		job->fd[1] = fcntl(job->fd[0], F_DUPFD_CLOEXEC, 0);
	}
	return pid;
}

static void refuse(uint32_t number, const char *cause)
{
	tell(MSG_STDERR, number, cause, strlen(cause));
	tell(MSG_EXIT, number, &(uint32_t){ 126 }, sizeof(uint32_t));
}

static void start(const struct header *header, char *body)
{
	struct job *job = jobs;

	while (job->pid || job->fd[1] >= 0 || job->fd[2] >= 0) {
		if (++job == jobs + MAX_JOBS) {
			refuse(header->job, "too many commands run, or hold their output open\n");
			return;
		}
	}
	free(job->input);
	*job = (struct job){ .number = header->job, .fd = { -1, -1, -1 } };
	job->pid = header->kind == MSG_RUN ? fork_with_pipes(job) : fork_with_terminal(job);
	if (job->pid < 0)
		die("fork");
	if (!job->pid)
		execute(body, header->length);
	for (int stream = 0; stream < STREAMS; stream++)
		fcntl(job->fd[stream], F_SETFL, O_NONBLOCK);
}

static void signal_job(const struct job *job, int signum)
{
	/* A job that has only just been forked leads no group yet. */
	if (job->pid && kill(-job->pid, signum))
		kill(job->pid, signum);
}

static void steer(struct job *job, const struct header *header, const void *body)
{
	if (header->kind == MSG_TAKEN) {
		job->untaken -= *(const uint32_t *)body;
	} else if (header->kind == MSG_RELEASE) {
		signal_job(job, SIGKILL);
		job->released = true;
		job->untaken = 0;
	} else if (header->kind == MSG_SIGNAL) {
		signal_job(job, *(const int *)body);
	} else if (header->kind == MSG_RESIZE) {
		ioctl(job->fd[1], TIOCSWINSZ, body);
	} else if (header->kind == MSG_INPUT && job->fd[0] >= 0) {
		job->input = realloc(job->input, job->input_length + header->length + 1);
		if (!job->input)
			die("input");
		memcpy(job->input + job->input_length, body, header->length);
		job->input_length += header->length;
		job->input_ended = !header->length;
		forward_input(job);
	}
}

/* The RTC has whole seconds only, which would put a new file in a shared folder in the future. */
static void advance_clock(const struct timespec *hosts)
{
	struct timespec ours;

	clock_gettime(CLOCK_REALTIME, &ours);
	if (ours.tv_sec < hosts->tv_sec ||
	    (ours.tv_sec == hosts->tv_sec && ours.tv_nsec < hosts->tv_nsec))
		clock_settime(CLOCK_REALTIME, hosts);
}

static void receive(void)
{
	struct header header;
	char *body;

	transfer(&header, sizeof(header), false);
	body = calloc(1, header.length + sizeof(struct winsize));
	if (!body)
		die("message");
	transfer(body, header.length, false);
	if (header.kind == MSG_RUN || header.kind == MSG_RUN_ON_TERMINAL)
		start(&header, body);
	else if (header.kind == MSG_CLOCK)
		advance_clock((const void *)body);
	else
		for (struct job *job = jobs; job < jobs + MAX_JOBS; job++)
			if (job->number == header.job)
				steer(job, &header, body);
	free(body);
}

/* Send what a stream holds now, however fast it is refilled. */
static void catch_up(struct job *job, int stream)
{
	int waiting;

	if (job->fd[stream] < 0 || ioctl(job->fd[stream], FIONREAD, &waiting))
		return;
	while (waiting > 0 && forward_output(job, stream))
		waiting -= CHUNK;
}

static void finish(struct job *job, int status)
{
	uint32_t code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);

	for (int stream = 1; stream < STREAMS; stream++)
		for (int i = 0; i < DRAIN_CHUNKS && forward_output(job, stream); i++)
			;
	/* The host stops the guest after its last job, and must have the others' output by then. */
	for (int i = 0; i < MAX_JOBS; i++)
		for (int stream = 1; stream < STREAMS; stream++)
			catch_up(&jobs[i], stream);
	close_stream(job, 0);
	job->pid = 0;
	tell(MSG_EXIT, job->number, &code, sizeof(code));
}

/* As the first process, the agent also inherits every orphan. */
static void reap(int signals)
{
	struct signalfd_siginfo info;
	int status;
	pid_t pid;

	if (read(signals, &info, sizeof(info)) < 0)
		die("signalfd");
	while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
		for (struct job *job = jobs; job < jobs + MAX_JOBS; job++)
			if (job->pid == pid)
				finish(job, status);
}

static void wait_and_work(int signals)
{
	struct pollfd fds[2 + MAX_JOBS * STREAMS];
	int owner[2 + MAX_JOBS * STREAMS];
	int count = 2;

	fds[0] = (struct pollfd){ .fd = host, .events = POLLIN };
	fds[1] = (struct pollfd){ .fd = signals, .events = POLLIN };
	for (int i = 0; i < MAX_JOBS * STREAMS; i++) {
		struct job *job = &jobs[i / STREAMS];
		int stream = i % STREAMS;

		if (job->fd[stream] < 0 || (stream ? job->untaken >= WINDOW : !job->input_length))
			continue;
		owner[count] = i;
		fds[count++] = (struct pollfd){ job->fd[stream], stream ? POLLIN : POLLOUT, 0 };
	}
	if (poll(fds, count, -1) < 0)
		return;

	for (int i = 2; i < count; i++) {
		struct job *job = &jobs[owner[i] / STREAMS];
		int stream = owner[i] % STREAMS;

		if (fds[i].revents && stream)
			forward_output(job, stream);
		else if (fds[i].revents)
			forward_input(job);
	}
	if (fds[1].revents)
		reap(signals);
	if (fds[0].revents)
		receive();
}

void serve(int channel)
{
	sigset_t blocked;
	int signals;

	host = channel;
	for (struct job *job = jobs; job < jobs + MAX_JOBS; job++)
		*job = (struct job){ .fd = { -1, -1, -1 } };
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGCHLD);
	signals = signalfd(-1, &blocked, SFD_CLOEXEC);
	if (signals < 0)
		die("signalfd");
	/* A job may close its input. */
	sigaddset(&blocked, SIGPIPE);
	sigprocmask(SIG_BLOCK, &blocked, NULL);

	tell(MSG_READY, 0, "", 0);
	for (;;)
		wait_and_work(signals);
}
