// SPDX-License-Identifier: GPL-2.0
/*
 * Turns the node IDs in FUSE's requests into paths, for share.c. A node holds a name and no
 * descriptor, because 9p stops asking the host about a name for as long as a descriptor holds it.
 */

#include <err.h>
#include <limits.h>
#include <linux/fuse.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "nodes.h"

static struct node root = { .references = 1 };
static void *named;

static int compare(const void *left, const void *right)
{
	const struct node *a = left, *b = right;

	if (a->parent != b->parent)
		return (uintptr_t)a->parent < (uintptr_t)b->parent ? -1 : 1;
	return strcmp(a->name, b->name);
}

static struct node *find(struct node *parent, const char *name)
{
	struct node key = { .parent = parent, .name = (char *)name };
	struct node **found = tfind(&key, &named, compare);

	return found ? *found : NULL;
}

static void give_name(struct node *node, struct node *parent, const char *name)
{
	node->parent = parent;
	node->name = strdup(name);
	if (!node->name || !tsearch(node, &named, compare))
		errx(1, "out of memory");
	parent->references++;
}

static void take_name(struct node *node)
{
	struct node *parent = node->parent;

	if (!parent)
		return;
	tdelete(node, &named, compare);
	free(node->name);
	node->parent = NULL;
	node_forget(parent, 1);
}

/* Every ID but the root's is the node's address. */
struct node *node_from_id(uint64_t id)
{
	return id == FUSE_ROOT_ID ? &root : (struct node *)(uintptr_t)id;
}

/* Count one lookup. A name that has passed to another file gets another node. */
struct node *node_look_up(struct node *parent, const char *name, const struct stat *status)
{
	struct node *node = find(parent, name);

	if (!node || node->inode != status->st_ino || node->type != (status->st_mode & S_IFMT)) {
		node_remove(parent, name);
		node = calloc(1, sizeof(*node));
		if (!node)
			errx(1, "out of memory");
		node->inode = status->st_ino;
		node->type = status->st_mode & S_IFMT;
		give_name(node, parent, name);
	}
	node->references++;
	return node;
}

void node_forget(struct node *node, uint64_t count)
{
	node->references -= count;
	if (node->references || node == &root)
		return;
	take_name(node);
	free(node);
}

void node_remove(struct node *parent, const char *name)
{
	struct node *node = find(parent, name);

	if (node)
		take_name(node);
}

void node_rename(struct node *parent, const char *name, struct node *to, const char *new_name)
{
	struct node *node = find(parent, name);

	node_remove(to, new_name);
	if (node) {
		take_name(node);
		give_name(node, to, new_name);
	}
}

/*
 * Return the relative path of @node, or of @name in it, in a @buffer of PATH_MAX bytes. If there
 * is none, return the empty path, which every system call answers with ENOENT.
 */
const char *node_path(const struct node *node, const char *name, char *buffer)
{
	char *at = buffer + PATH_MAX - 1;

	*at = '\0';
	while (name || node != &root) {
		if (!name) {
			if (!node->parent)
				return "";
			name = node->name;
			node = node->parent;
		}
		if (strlen(name) + 2 > (size_t)(at - buffer))
			return "";
		at -= strlen(name);
		memcpy(at, name, strlen(name));
		*--at = '/';
		name = NULL;
	}
	*--at = '.';
	return at;
}
