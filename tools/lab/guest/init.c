// SPDX-License-Identifier: GPL-2.0
/*
 * A guest's first process. It loads the modules in the initramfs, lays a tmpfs over the read-only
 * root disk, moves there, and becomes the agent. An error ends it, and so the guest. If the disk is
 * a whole installed system, it becomes that system's init instead, and its child is the agent.
 */

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent.h"

#define DEVICE_POLL_US	10000
#define DEVICE_POLLS	30000
#define MAX_FILES	(1 << 20)
#define UPPER		"upperdir=/upper/files,workdir=/upper/work"
#define SYSTEMD		"/usr/lib/systemd/systemd"

void die(const char *what)
{
	fprintf(stderr, "init: %s: %s\n", what, strerror(errno));
	exit(1);
}

static void mount_at(const char *target, const char *source, const char *type,
		     unsigned long flags, const char *options)
{
	mkdir(target, 0755);
	if (mount(source, target, type, flags, options))
		die(target);
}

/* The files' names sort in the order of their dependencies. */
static void load_modules(void)
{
	glob_t files;

	if (glob("/early/*", 0, NULL, &files))
		return;
	for (size_t i = 0; i < files.gl_pathc; i++) {
		int fd = open(files.gl_pathv[i], O_RDONLY);

		/* ENODEV is a module's word that this CPU lacks the instructions for it. */
		if (fd < 0 || (syscall(SYS_finit_module, fd, "", 0) && errno != ENODEV))
			die(files.gl_pathv[i]);
		close(fd);
		unlink(files.gl_pathv[i]);
	}
	globfree(&files);
}

static int holds(const char *path, const char *name)
{
	FILE *file = fopen(path, "r");
	char text[32];
	int found;

	if (!file)
		return 0;
	found = fscanf(file, "%31s", text) == 1 && !strcmp(text, name);
	fclose(file);
	return found;
}

/* Wait for the device whose attribute, one of those that @pattern matches, holds @name. */
static const char *find_device(const char *pattern, const char *name)
{
	static char node[64];

	for (int polls = 0; polls < DEVICE_POLLS; polls++) {
		glob_t files = {};

		node[0] = '\0';
		glob(pattern, 0, NULL, &files);
		for (size_t i = 0; i < files.gl_pathc; i++) {
			char *path = files.gl_pathv[i];

			if (!holds(path, name))
				continue;
			*strrchr(path, '/') = '\0';
			snprintf(node, sizeof(node), "/dev%s", strrchr(path, '/'));
		}
		globfree(&files);
		if (node[0] && !access(node, F_OK))
			return node;
		usleep(DEVICE_POLL_US);
	}
	errno = ENODEV;
	die(name);
}

static void make_link(const char *target, const char *name)
{
	unlink(name);
	if (symlink(target, name))
		die(name);
}

static void switch_root(bool own_modules)
{
	bool layered = !access("/lab/layer", F_OK);

	mount_at("/lower", find_device("/sys/block/*/serial", "root"), "erofs", MS_RDONLY, NULL);
	/* What the maintainer scripts of --package have changed. */
	if (layered)
		mount_at("/layer", find_device("/sys/block/*/serial", "layer"), "erofs", MS_RDONLY,
			 NULL);
	/* The disk is synchronous, since a guest can be killed or crash at any time. */
	if (access("/lab/changes", F_OK))
		mount_at("/upper", "tmpfs", "tmpfs", 0, NULL);
	else
		mount_at("/upper", find_device("/sys/block/*/serial", "changes"), "ext4",
			 MS_SYNCHRONOUS, NULL);
	mkdir("/upper/files", 0755);
	mkdir("/upper/work", 0755);
	mount_at("/new", "overlay", "overlay", 0,
		 layered ? "lowerdir=/layer:/lower," UPPER : "lowerdir=/lower," UPPER);
	if (!own_modules)
		mount_at("/new/usr/lib/modules", find_device("/sys/block/*/serial", "modules"),
			 "erofs", MS_RDONLY, NULL);
	mount_at("/new/lab", "/lab", NULL, MS_BIND, NULL);
	mount_at("/new/dev", "/dev", NULL, MS_MOVE, NULL);
	mount_at("/new/sys", "/sys", NULL, MS_MOVE, NULL);
	if (chdir("/new") || mount(".", "/", NULL, MS_MOVE, NULL) || chroot("."))
		die("switching the root");

	mount_at("/proc", "proc", "proc", 0, NULL);
	mount_at("/run", "tmpfs", "tmpfs", 0, "mode=755");
	mkdir("/run/lock", 0755);
	chmod("/run/lock", 01777);
	mount_at("/tmp", "tmpfs", "tmpfs", 0, NULL);
	mount_at("/dev/shm", "tmpfs", "tmpfs", 0, NULL);
	mount_at("/dev/pts", "devpts", "devpts", 0, NULL);
	/* A kernel may be without these two. */
	mount("debugfs", "/sys/kernel/debug", "debugfs", 0, NULL);
	mkdir("/dev/hugepages", 0755);
	mount("hugetlbfs", "/dev/hugepages", "hugetlbfs", 0, NULL);

	make_link("/proc/self/fd", "/dev/fd");
	make_link("fd/0", "/dev/stdin");
	make_link("fd/1", "/dev/stdout");
	make_link("fd/2", "/dev/stderr");
	make_link("/lab/hosts", "/etc/hosts");
	make_link("/lab/modprobe.conf", "/etc/modprobe.d/ipath-lab.conf");
}

static void start_systemd(void)
{
	pid_t agent = fork();

	if (agent < 0)
		die("fork");
	if (!agent)
		return;
	execl(SYSTEMD, SYSTEMD, NULL);
	die(SYSTEMD);
}

int main(void)
{
	bool whole_system = !access("/lab/system", F_OK);
	const char *ports = "/sys/class/virtio-ports/*/name";
	int channel;

	mount_at("/dev", "devtmpfs", "devtmpfs", 0, NULL);
	mount_at("/sys", "sysfs", "sysfs", 0, NULL);
	load_modules();
	switch_root(whole_system);

	if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY }) ||
	    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1024, MAX_FILES }))
		die("setrlimit");
	make_link(find_device(ports, "control"), "/dev/ipath-control");
	channel = open(find_device(ports, "agent"), O_RDWR | O_CLOEXEC);
	if (channel < 0)
		die("the agent's port");
	if (whole_system)
		start_systemd();
	serve(channel);
}
