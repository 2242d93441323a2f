// SPDX-License-Identifier: GPL-2.0
/*
 * A libFuzzer target: whatever a guest does to a card, the model stays within its own memory and
 * the guest's, comes to rest, and holds nothing after a reset. Reports of misuse are expected.
 *
 * An input is a byte for the number of ports, and then steps. The card is cabled to itself.
 * seeds.py writes the same format.
 */
#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "host.h"
#include "pci.h"

#define RAM_SIZE	(16 << 20)
#define RAM_GUARD	(1 << 20)
#define CONFIG_COMMAND	0x04
#define MEMORY_AND_DMA	6
#define MAX_POSTED	56
/* More than a ring of the greatest length needs. */
#define MAX_ROUNDS	100000

enum action {
	WRITE,
	READ,
	POST,		/* a write of many bytes, which follow */
	STORE,		/* to RAM; the bytes follow */
	WRITE_CONFIG,
	READ_CONFIG,
	WAIT,		/* milliseconds */
	MACHINE_FAULT,
	HOLD,		/* bit 0 holds buffers, and bit 1 credits */
	ACTIONS
};

struct step {
	u8 action, length;
	u32 address;
	u64 value;
} __attribute__((packed));

static bool take_signal(struct pci_function *function __always_unused,
			enum interrupt_kind kind __always_unused, unsigned int vector __always_unused)
{
	return true;
}

static u8 *ram;

/* Returns how many of the @left bytes at @data the step has used. */
static size_t take(struct pci_function *pci, const struct step *step, const u8 *data, size_t left)
{
	u32 offset = step->address % BAR_SIZE, width = 1 << step->length % 4;
	size_t length = MIN(step->length, left);
	struct chip *chip = pci->chip;
	u64 value = step->value;

	switch (step->action % ACTIONS) {
	case WRITE:
		pci_memory_write(pci, offset, &value, width);
		break;
	case READ:
		pci_memory_read(pci, offset, width);
		break;
	case POST:
		length = MIN(length, MAX_POSTED) & ~3;
		if (length)
			chip_write(chip, offset, data, length);
		return length;
	case STORE:
		memcpy(ram + RAM_GUARD + MIN(step->address, RAM_SIZE - length), data, length);
		return length;
	case WRITE_CONFIG:
		pci_config_write(pci, MIN(step->address, CONFIG_SIZE - 4), &value, MIN(width, 4));
		break;
	case READ_CONFIG:
		pci_config_read(pci, step->address % CONFIG_SIZE);
		break;
	case WAIT:
		host_pass_time((u16)step->value * MSEC);
		break;
	case MACHINE_FAULT:
		machine_cause(&chip->ports[offset % chip->port_count], step->value % MACHINE_FAULTS);
		break;
	case HOLD:
		pio_hold(chip, step->value & 1);
		chip->ports[offset % chip->port_count].link.starved = step->value & 2;
		break;
	}
	return 0;
}

static void come_to_rest(struct chip *chip)
{
	for (int rounds = 0; chip->task.run(&chip->task); rounds++)
		assert(rounds < MAX_ROUNDS);
	chip->task.flush(&chip->task);
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size);
int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	struct pci_function pci = { .signal = take_signal };
	const u8 *end = data + size;
	struct chip *chip;
	struct step step;

	if (!size)
		return 0;
	ram = mmap(NULL, RAM_SIZE + 2 * RAM_GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert(ram != MAP_FAILED);
	madvise(ram, RAM_SIZE + 2 * RAM_GUARD, MADV_NOHUGEPAGE);
	assert(!mprotect(ram + RAM_GUARD, RAM_SIZE, PROT_READ | PROT_WRITE));

	chip = chip_new(0, 0, 1 + *data++ % MAX_PORTS);
	memory_map(&chip->memory,
		   &(struct mapping){ 0, RAM_SIZE, ram + RAM_GUARD, DMA_READ | DMA_WRITE });
	pci_init(&pci, chip);
	pci_config_write(&pci, CONFIG_COMMAND, &(u16){ MEMORY_AND_DMA }, 2);
	link_lay_cable(&chip->ports[0].link, &chip->ports[chip->port_count - 1].link);

	while ((size_t)(end - data) >= sizeof(step)) {
		memcpy(&step, data, sizeof(step));
		data += sizeof(step);
		data += take(&pci, &step, data, end - data);
		come_to_rest(chip);
	}

	chip_reset(chip);
	host_check_idle();
	memory_clear(&chip->memory);
	free(chip);
	munmap(ram, RAM_SIZE + 2 * RAM_GUARD);
	return 0;
}
