// SPDX-License-Identifier: GPL-2.0
/*
 * Translates the bus addresses that a driver gives the chip. Behind an IOMMU a mapping comes and
 * goes with each packet, so a file of RAM is mapped once, whole, and mappings only point into it.
 */
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "memory.h"

static const struct ram_file *find_file(struct memory *memory, int fd)
{
	struct ram_file *file = memory->files;
	struct stat status;
	void *host;

	if (fstat(fd, &status))
		return NULL;
	for (; file < memory->files + memory->file_count; file++)
		if (file->device == status.st_dev && file->inode == status.st_ino)
			return file;
	if (memory->file_count == MAX_RAM_FILES)
		return NULL;
	host = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (host == MAP_FAILED)
		return NULL;
	*file = (struct ram_file){ status.st_dev, status.st_ino, status.st_size, host };
	memory->file_count++;
	return file;
}

/* Returns where a part of a file is, or NULL unless the file holds it all. Leaves fd open. */
u8 *memory_open(struct memory *memory, int fd, u64 offset, u64 size)
{
	const struct ram_file *file = find_file(memory, fd);

	if (!file || offset > file->size || size > file->size - offset)
		return NULL;
	return file->host + offset;
}

static u64 last_address(const struct mapping *mapping)
{
	return mapping->address + mapping->size - 1;
}

/* Mappings that overlap are equal. */
static int compare(const void *left, const void *right)
{
	const struct mapping *a = left, *b = right;

	return (a->address > last_address(b)) - (b->address > last_address(a));
}

static struct mapping *overlapping(const struct memory *memory, u64 address, u64 size)
{
	struct mapping **found = tfind(&(struct mapping){ .address = address, .size = size },
				       &memory->mappings, compare);

	return found ? *found : NULL;
}

/* Fails if the mapping overlaps another, or could split a word that the chip stores. */
bool memory_map(struct memory *memory, const struct mapping *mapping)
{
	struct mapping *copy;

	if (!mapping->size || last_address(mapping) < mapping->address ||
	    (mapping->address | mapping->size | (uintptr_t)mapping->host) % 8 ||
	    overlapping(memory, mapping->address, mapping->size))
		return false;
	copy = zalloc(sizeof(*copy));
	*copy = *mapping;
	if (!tsearch(copy, &memory->mappings, compare))
		die("out of memory");
	return true;
}

/* Removes each mapping that the range touches. */
void memory_unmap(struct memory *memory, u64 address, u64 size)
{
	struct mapping *mapping;

	memory->recent = NULL;
	while (size && (mapping = overlapping(memory, address, MIN(size - 1, ~address) + 1))) {
		tdelete(mapping, &memory->mappings, compare);
		free(mapping);
	}
}

void memory_clear(struct memory *memory)
{
	tdestroy(memory->mappings, free);
	for (unsigned int i = 0; i < memory->file_count; i++)
		munmap(memory->files[i].host, memory->files[i].size);
	*memory = (struct memory){};
}

/* Returns where an address is, and shortens @length to what lies in one piece from there. */
u8 *memory_find(struct memory *memory, enum dma_access access, u64 address, u32 *length)
{
	const struct mapping *mapping = memory->recent;
	u64 offset;

	if (!mapping || address - mapping->address >= mapping->size)
		mapping = overlapping(memory, address, 1);
	memory->recent = mapping;
	if (!mapping || !(mapping->access & access))
		return NULL;
	offset = address - mapping->address;
	*length = MIN(*length, mapping->size - offset);
	return mapping->host + offset;
}
