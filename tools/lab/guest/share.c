// SPDX-License-Identifier: GPL-2.0
/*
 * ipath-share FROM TO: shows the folder FROM at TO, through FUSE, and goes into the background.
 *
 * Since Linux 6.4, 9p allows shared writable maps only with a cache, and with a cache it does not
 * tell the host that a file is open for appending. So ipath-mount mounts FROM with no cache, and
 * this program adds the maps. It passes each read and write on as it comes, and caches nothing.
 * Debian 12's libfuse cannot ask for that (FUSE_DIRECT_IO_ALLOW_MMAP), so it speaks to the kernel.
 *
 * Each handler returns the length of its answer, or -1 with errno set.
 */

#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/fuse.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "nodes.h"

#ifndef FUSE_DIRECT_IO_ALLOW_MMAP
#define FUSE_DIRECT_IO_ALLOW_MMAP (1ULL << 36)
#endif

#define PAGE_BYTES	4096
#define MAX_TRANSFER	(1 << 20)
#define OPEN_FLAGS	(O_ACCMODE | O_APPEND | O_CREAT | O_EXCL | O_TRUNC | O_DIRECTORY)

static struct {
	struct fuse_in_header header;
	char body[MAX_TRANSFER + PAGE_BYTES];
} request;
static _Alignas(PAGE_BYTES) char answer[MAX_TRANSFER];

/* The path of a node, or of a name in it. It lasts until the end of the caller's block. */
#define PATH(node, name) node_path(node, name, (char [PATH_MAX]){})

static const char *next_string(const char *string)
{
	return string + strlen(string) + 1;
}

static ssize_t greet(const struct fuse_init_in *in)
{
	struct fuse_init_out *out = (void *)answer;

	*out = (struct fuse_init_out){
		.major = FUSE_KERNEL_VERSION,
		.minor = FUSE_KERNEL_MINOR_VERSION,
		.max_readahead = in->max_readahead,
		.flags = FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES | FUSE_MAX_PAGES | FUSE_INIT_EXT,
		.flags2 = FUSE_DIRECT_IO_ALLOW_MMAP >> 32,
		/* ipath-save relies on it that no later request overtakes the pages of a map. */
		.max_background = UINT16_MAX,
		.congestion_threshold = UINT16_MAX,
		.max_write = MAX_TRANSFER,
		.max_pages = MAX_TRANSFER / PAGE_BYTES,
	};
	return sizeof(*out);
}

static struct fuse_attr attributes(const struct stat *status)
{
	return (struct fuse_attr){
		.ino = status->st_ino, .size = status->st_size, .blocks = status->st_blocks,
		.atime = status->st_atim.tv_sec, .atimensec = status->st_atim.tv_nsec,
		.mtime = status->st_mtim.tv_sec, .mtimensec = status->st_mtim.tv_nsec,
		.ctime = status->st_ctim.tv_sec, .ctimensec = status->st_ctim.tv_nsec,
		.mode = status->st_mode, .nlink = status->st_nlink,
		.uid = status->st_uid, .gid = status->st_gid,
		.rdev = status->st_rdev, .blksize = status->st_blksize,
	};
}

static ssize_t describe_entry(struct node *parent, const char *name, const struct stat *status)
{
	struct fuse_entry_out *out = (void *)answer;

	*out = (struct fuse_entry_out){
		.nodeid = (uintptr_t)node_look_up(parent, name, status),
		.attr = attributes(status),
	};
	return sizeof(*out);
}

static ssize_t look_up(struct node *parent, const char *name)
{
	struct stat status;

	return lstat(PATH(parent, name), &status) ? -1 : describe_entry(parent, name, &status);
}

/* Give a new file to its maker, as far as the host lets us. */
static void hand_over(const struct node *parent, const char *name)
{
	const struct fuse_in_header *maker = &request.header;

	if (maker->uid)
		(void)!lchown(PATH(parent, name), maker->uid, maker->gid);
}

static ssize_t describe_new(struct node *parent, const char *name)
{
	hand_over(parent, name);
	return look_up(parent, name);
}

static ssize_t get_attributes(const struct node *node)
{
	struct fuse_attr_out *out = (void *)answer;
	struct stat status;

	if (node->opens ? fstat(node->fd, &status) : lstat(PATH(node, NULL), &status))
		return -1;
	*out = (struct fuse_attr_out){ .attr = attributes(&status) };
	return sizeof(*out);
}

static ssize_t set_attributes(const struct node *node, const struct fuse_setattr_in *in)
{
	struct timespec times[] = { { in->atime, in->atimensec }, { in->mtime, in->mtimensec } };
	const char *path = PATH(node, NULL);

	if (in->valid & (FATTR_UID | FATTR_GID) &&
	    lchown(path, in->valid & FATTR_UID ? in->uid : -1U,
		   in->valid & FATTR_GID ? in->gid : -1U))
		return -1;
	if (in->valid & FATTR_MODE && chmod(path, in->mode))
		return -1;
	if (in->valid & FATTR_SIZE) {
		/* That sets the times too. */
		if (in->valid & FATTR_FH ? ftruncate(in->fh, in->size) : truncate(path, in->size))
			return -1;
	} else if (in->valid & (FATTR_ATIME | FATTR_MTIME)) {
		if (!(in->valid & FATTR_ATIME) || in->valid & FATTR_ATIME_NOW)
			times[0].tv_nsec = in->valid & FATTR_ATIME ? UTIME_NOW : UTIME_OMIT;
		if (!(in->valid & FATTR_MTIME) || in->valid & FATTR_MTIME_NOW)
			times[1].tv_nsec = in->valid & FATTR_MTIME ? UTIME_NOW : UTIME_OMIT;
		if (utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW))
			return -1;
	}
	return get_attributes(node);
}

/* Put the answer to an open at @offset. A file's handle is its descriptor. */
static ssize_t describe_open(struct node *node, int fd, size_t offset)
{
	struct fuse_open_out *out = (void *)(answer + offset);

	if (fd < 0)
		return -1;
	if (!node->opens++)
		node->fd = dup(fd);
	*out = (struct fuse_open_out){ .fh = fd, .open_flags = FOPEN_DIRECT_IO };
	return offset + sizeof(*out);
}

static ssize_t create(struct node *parent, const struct fuse_create_in *in)
{
	const struct fuse_entry_out *entry = (void *)answer;
	const char *name = (const char *)(in + 1);
	int fd = open(PATH(parent, name), in->flags & OPEN_FLAGS, in->mode);
	struct stat status;
	size_t length;

	if (fd < 0)
		return -1;
	hand_over(parent, name);
	if (fstat(fd, &status)) {
		close(fd);
		return -1;
	}
	length = describe_entry(parent, name, &status);
	return describe_open(node_from_id(entry->nodeid), fd, length);
}

static ssize_t release(struct node *node, const struct fuse_release_in *in)
{
	if (!--node->opens)
		close(node->fd);
	return close(in->fh);
}

static ssize_t write_file(const struct fuse_write_in *in)
{
	struct fuse_write_out *out = (void *)answer;
	int fd = in->fh;
	ssize_t done;

	/* A map's page goes to its own place, even if the file was opened for appending. */
	if (in->write_flags & FUSE_WRITE_CACHE && fcntl(fd, F_GETFL) & O_APPEND) {
		char path[32];

		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		fd = open(path, O_WRONLY);
		if (fd < 0)
			return -1;
	}
	done = pwrite(fd, in + 1, in->size, in->offset);
	if (fd != (int)in->fh)
		close(fd);
	if (done < 0)
		return -1;
	/* The kernel does not send the rest of a map's pages again. */
	if (in->write_flags & FUSE_WRITE_CACHE && done < in->size) {
		errno = ENOSPC;
		return -1;
	}
	*out = (struct fuse_write_out){ .size = done };
	return sizeof(*out);
}

/* An entry is at most twice as long in FUSE's form, so all that is read fits in the answer. */
static ssize_t read_folder(const struct fuse_read_in *in)
{
	_Alignas(struct dirent64) char entries[PAGE_BYTES / 2];
	size_t used = 0;
	ssize_t length;

	if (lseek(in->fh, in->offset, SEEK_SET) < 0)
		return -1;
	length = getdents64(in->fh, entries, sizeof(entries));
	for (ssize_t at = 0; at < length; ) {
		const struct dirent64 *entry = (void *)(entries + at);
		struct fuse_dirent *out = (void *)(answer + used);

		*out = (struct fuse_dirent){
			.ino = entry->d_ino, .off = entry->d_off,
			.namelen = strlen(entry->d_name), .type = entry->d_type,
		};
		memcpy(out->name, entry->d_name, out->namelen);
		used += FUSE_DIRENT_SIZE(out);
		at += entry->d_reclen;
	}
	return length < 0 ? -1 : (ssize_t)used;
}

static ssize_t remove_entry(struct node *parent, const char *name, int flags)
{
	if (unlinkat(AT_FDCWD, PATH(parent, name), flags))
		return -1;
	node_remove(parent, name);
	return 0;
}

static ssize_t rename_entry(struct node *parent, const struct fuse_rename_in *in)
{
	const char *name = (const char *)(in + 1), *new_name = next_string(name);
	struct node *to = node_from_id(in->newdir);

	if (rename(PATH(parent, name), PATH(to, new_name)))
		return -1;
	node_rename(parent, name, to, new_name);
	return 0;
}

static ssize_t describe_disk(const struct node *node)
{
	struct fuse_statfs_out *out = (void *)answer;
	struct statfs disk;

	if (node->opens ? fstatfs(node->fd, &disk) : statfs(PATH(node, NULL), &disk))
		return -1;
	out->st = (struct fuse_kstatfs){
		.blocks = disk.f_blocks, .bfree = disk.f_bfree, .bavail = disk.f_bavail,
		.files = disk.f_files, .ffree = disk.f_ffree,
		.bsize = disk.f_bsize, .frsize = disk.f_frsize, .namelen = disk.f_namelen,
	};
	return sizeof(*out);
}

/* A request for extended attributes that offers no room asks for their length. */
static ssize_t describe_xattr(const struct fuse_getxattr_in *in, ssize_t length)
{
	struct fuse_getxattr_out *out = (void *)answer;

	if (length < 0 || in->size)
		return length;
	*out = (struct fuse_getxattr_out){ .size = length };
	return sizeof(*out);
}

static ssize_t handle(uint32_t opcode, struct node *node, const void *body)
{
	const struct fuse_getxattr_in *get = body;
	const struct fuse_setxattr_in *set = body;
	const struct fuse_mknod_in *special = body;
	const struct fuse_mkdir_in *folder = body;
	const struct fuse_link_in *other = body;
	const struct fuse_open_in *opening = body;
	const struct fuse_read_in *reading = body;
	const char *name = body;

	switch (opcode) {
	case FUSE_INIT:
		return greet(body);
	case FUSE_LOOKUP:
		return look_up(node, name);
	case FUSE_GETATTR:
		return get_attributes(node);
	case FUSE_SETATTR:
		return set_attributes(node, body);
	case FUSE_READLINK:
		return readlink(PATH(node, NULL), answer, PAGE_BYTES - 1);
	case FUSE_SYMLINK:
		return symlink(next_string(name), PATH(node, name)) ?: describe_new(node, name);
	case FUSE_MKNOD:
		name += sizeof(*special);
		return mknod(PATH(node, name), special->mode, special->rdev) ?:
		       describe_new(node, name);
	case FUSE_MKDIR:
		name += sizeof(*folder);
		return mkdir(PATH(node, name), folder->mode) ?: describe_new(node, name);
	case FUSE_LINK:
		name += sizeof(*other);
		return link(PATH(node_from_id(other->oldnodeid), NULL), PATH(node, name)) ?:
		       look_up(node, name);
	case FUSE_UNLINK:
		return remove_entry(node, name, 0);
	case FUSE_RMDIR:
		return remove_entry(node, name, AT_REMOVEDIR);
	case FUSE_RENAME:
		return rename_entry(node, body);
	case FUSE_OPEN:
	case FUSE_OPENDIR:
		name = PATH(node, NULL);
		return describe_open(node, open(name, opening->flags & OPEN_FLAGS, 0), 0);
	case FUSE_CREATE:
		return create(node, body);
	case FUSE_READ:
		return pread(reading->fh, answer, reading->size, reading->offset);
	case FUSE_READDIR:
		return read_folder(body);
	case FUSE_WRITE:
		return write_file(body);
	case FUSE_FSYNC:
		return fsync(((const struct fuse_fsync_in *)body)->fh);
	case FUSE_RELEASE:
	case FUSE_RELEASEDIR:
		return release(node, body);
	case FUSE_STATFS:
		return describe_disk(node);
	case FUSE_GETXATTR:
		name += sizeof(*get);
		/* The kernel asks for this one at every exec, and 9p takes long to say no. */
		if (!strcmp(name, "security.capability")) {
			errno = ENODATA;
			return -1;
		}
		return describe_xattr(get, lgetxattr(PATH(node, NULL), name, answer, get->size));
	case FUSE_LISTXATTR:
		return describe_xattr(get, llistxattr(PATH(node, NULL), answer, get->size));
	case FUSE_SETXATTR:
		name += FUSE_COMPAT_SETXATTR_IN_SIZE;
		return lsetxattr(PATH(node, NULL), name, next_string(name), set->size, set->flags);
	case FUSE_REMOVEXATTR:
		return lremovexattr(PATH(node, NULL), name);
	default:
		errno = ENOSYS;
		return -1;
	}
}

static void forget_batch(const struct fuse_batch_forget_in *in)
{
	const struct fuse_forget_one *each = (const void *)(in + 1);

	for (uint32_t i = 0; i < in->count; i++)
		node_forget(node_from_id(each[i].nodeid), each[i].nlookup);
}

static void serve_request(int device)
{
	struct node *node = node_from_id(request.header.nodeid);
	struct fuse_out_header header = { .unique = request.header.unique };
	struct iovec parts[] = { { &header, sizeof(header) }, { answer, 0 } };
	const void *body = request.body;
	ssize_t length;

	if (request.header.opcode == FUSE_FORGET) {
		node_forget(node, ((const struct fuse_forget_in *)body)->nlookup);
		return;
	}
	if (request.header.opcode == FUSE_BATCH_FORGET) {
		forget_batch(body);
		return;
	}
	length = handle(request.header.opcode, node, body);
	if (length < 0)
		header.error = -errno;
	else
		parts[1].iov_len = length;
	header.len = sizeof(header) + parts[1].iov_len;
	/* ENOENT: the request's sender has been killed. */
	if (writev(device, parts, 2) < 0 && errno != ENOENT)
		warn("cannot answer request %u", request.header.opcode);
}

int main(int argc, char **argv)
{
	struct rlimit files;
	char options[128];
	sigset_t all;
	int device;

	if (argc != 3)
		errx(1, "usage: ipath-share FROM TO");
	device = open("/dev/fuse", O_RDWR);
	if (device < 0)
		err(1, "/dev/fuse");
	/* Only max_read bounds a read into the kernel's own memory, as of a module. */
	snprintf(options, sizeof(options),
		 "fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other,default_permissions,max_read=%d",
		 device, S_IFDIR, MAX_TRANSFER);
	if (chdir(argv[1]) || mount("share", argv[2], "fuse", 0, options))
		err(1, "%s", argv[2]);

	/* It holds the open files of all programs, and must outlast each of them. */
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	umask(0);
	if (daemon(1, 0))
		err(1, "daemon");

	/* ENODEV: the folder has been unmounted. */
	for (;;) {
		if (read(device, &request, sizeof(request)) > 0)
			serve_request(device);
		else if (errno == ENODEV)
			return 0;
	}
}
