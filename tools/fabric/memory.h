/* SPDX-License-Identifier: GPL-2.0 */
/* What a card can reach by DMA: a guest's RAM, or the pages of it that an IOMMU has mapped. */
#ifndef FABRIC_MEMORY_H
#define FABRIC_MEMORY_H

#include <sys/types.h>

#include "util.h"

#define MAX_RAM_FILES	8

enum dma_access { DMA_READ = 1, DMA_WRITE = 2 };

struct mapping {
	u64 address, size;
	u8 *host;
	unsigned int access;
};

struct memory {
	void *mappings; /* a tree of tsearch() */
	const struct mapping *recent;
	unsigned int file_count;
	struct ram_file {
		dev_t device;
		ino_t inode;
		u64 size;
		u8 *host;
	} files[MAX_RAM_FILES];
};

u8 *memory_open(struct memory *memory, int fd, u64 offset, u64 size);
bool memory_map(struct memory *memory, const struct mapping *mapping);
void memory_unmap(struct memory *memory, u64 address, u64 size);
void memory_clear(struct memory *memory);
u8 *memory_find(struct memory *memory, enum dma_access access, u64 address, u32 *length);

#endif
