/* SPDX-License-Identifier: GPL-2.0 */
/* The files of a shared folder that the guest's kernel knows of, and their paths. */

#ifndef NODES_H
#define NODES_H

#include <stdint.h>
#include <sys/stat.h>

struct node {
	struct node *parent;	/* NULL for the root, and once the name has gone */
	char *name;
	uint64_t references;	/* the kernel's lookups, and one for each child */
	ino_t inode;
	mode_t type;
	unsigned int opens;
	int fd;			/* while it is open: reaches the file even without a name */
};

struct node *node_from_id(uint64_t id);
struct node *node_look_up(struct node *parent, const char *name, const struct stat *status);
void node_forget(struct node *node, uint64_t count);
void node_remove(struct node *parent, const char *name);
void node_rename(struct node *parent, const char *name, struct node *to, const char *new_name);
const char *node_path(const struct node *node, const char *name, char *buffer);

#endif
