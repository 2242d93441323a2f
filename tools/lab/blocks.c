// SPDX-License-Identifier: GPL-2.0
/*
 * A plugin for QEMU's emulator, for a guest with one CPU. For each translated block of kernel code
 * it counts the runs and the bytes stored, in a file that profile.py reads while the guest runs.
 * Its one argument is counts=PATH.
 */

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* QEMU's plugin interface, of which Debian ships no header. */
struct qemu_plugin_tb;
struct qemu_plugin_insn;
enum { USES_NO_REGISTERS = 0, LOADS_AND_STORES = 3 };

#if QEMU_VERSION >= 1101
#define INTERFACE_VERSION	7
#define TRANSLATION		struct qemu_plugin_tb *tb, void *data __attribute__((unused))
#else
#define INTERFACE_VERSION	2
#define TRANSLATION		uint64_t id __attribute__((unused)), struct qemu_plugin_tb *tb
#endif

/* Version 2 does not look at @data. */
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*call)(TRANSLATION), void *data);
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *tb,
					  void (*call)(unsigned int, void *), int flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(struct qemu_plugin_insn *insn,
				      void (*call)(unsigned int, uint32_t, uint64_t, void *),
				      int flags, int accesses, void *data);
uint64_t qemu_plugin_tb_vaddr(const struct qemu_plugin_tb *tb);
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *tb);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *tb, size_t index);
unsigned int qemu_plugin_mem_size_shift(uint32_t access);
bool qemu_plugin_mem_is_store(uint32_t access);

int qemu_plugin_version = INTERFACE_VERSION;

#define MAX_BLOCKS	(1 << 22)
#define BUCKET_BITS	20

struct block {
	uint64_t address;
	uint32_t instructions;
	uint32_t next;		/* in its bucket */
	uint64_t runs;
	uint64_t bytes_stored;
};

/* The blocks count from 1. The address of entry 0 tells how many there are. */
static struct block *blocks;
static uint32_t buckets[1 << BUCKET_BITS];

static void ran(unsigned int cpu __attribute__((unused)), void *block)
{
	((struct block *)block)->runs++;
}

static void accessed(unsigned int cpu __attribute__((unused)), uint32_t access,
		     uint64_t address __attribute__((unused)), void *block)
{
	if (qemu_plugin_mem_is_store(access))
		((struct block *)block)->bytes_stored += 1 << qemu_plugin_mem_size_shift(access);
}

/* QEMU translates the same code many times over. */
static struct block *find(uint64_t address, uint32_t instructions)
{
	uint32_t *bucket = &buckets[address * 0x9e3779b97f4a7c15 >> (64 - BUCKET_BITS)], i;

	for (i = *bucket; i; i = blocks[i].next)
		if (blocks[i].address == address && blocks[i].instructions == instructions)
			return &blocks[i];

	i = blocks->address + 1;
	if (i == MAX_BLOCKS) {
		fputs("the profile has no room for more blocks\n", stderr);
		_exit(1);
	}
	blocks[i] = (struct block){ .address = address, .instructions = instructions,
				    .next = *bucket };
	*bucket = i;
	/* Pairs with profile.py, which reads the count before the blocks. */
	__atomic_store_n(&blocks->address, i, __ATOMIC_RELEASE);
	return &blocks[i];
}

static void translated(TRANSLATION)
{
	uint64_t address = qemu_plugin_tb_vaddr(tb);
	struct block *block;

	if ((int64_t)address >= 0)
		return;
	block = find(address, qemu_plugin_tb_n_insns(tb));
	qemu_plugin_register_vcpu_tb_exec_cb(tb, ran, USES_NO_REGISTERS, block);
	for (size_t i = 0; i < block->instructions; i++)
		qemu_plugin_register_vcpu_mem_cb(qemu_plugin_tb_get_insn(tb, i), accessed,
						 USES_NO_REGISTERS, LOADS_AND_STORES, block);
}

int qemu_plugin_install(uint64_t id, const void *info __attribute__((unused)), int argc,
			char **argv)
{
	const size_t size = MAX_BLOCKS * sizeof(*blocks);
	int fd;

	if (argc != 1 || strncmp(argv[0], "counts=", 7))
		return -1;
	fd = open(argv[0] + 7, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (fd < 0 || ftruncate(fd, size))
		return -1;
	blocks = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
	if (blocks == MAP_FAILED)
		return -1;
	qemu_plugin_register_vcpu_tb_trans_cb(id, translated, NULL);
	return 0;
}
