// SPDX-License-Identifier: GPL-2.0
/*
 * The chip as a PCI Express endpoint. QEMU decodes the BAR's address, and keeps the MSI-X table
 * and its masks, so accesses arrive as offsets and interrupts leave as vector numbers.
 */
#include <linux/pci_regs.h>

#include "pci.h"

#define CAP_POWER	0x40
#define CAP_MSI		0x50
#define CAP_EXPRESS	0x70
#define CAP_MSIX	0xb0
#define CAP_ERRORS	0x100
#define CHIP_ID		0x73221077
#define CLASS_INFINIBAND 0x0c0600
/* The errors of PCI Express 2.0, and those of them that start as fatal. */
#define UNCORRECTABLE	0x001ff030
#define FATAL		0x00062030
#define CORRECTABLE	0x000031c1
#define GEN2_X8		(PCI_EXP_LNKSTA_CLS_5_0GB | PCI_EXP_LNKSTA_NLW_X8)

static const struct config_field {
	u16 offset, length;
	u32 value, writable;
} config_fields[] = {
	{ PCI_VENDOR_ID, 4, CHIP_ID, 0 },
	{ PCI_COMMAND, 2, 0, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_PARITY |
			     PCI_COMMAND_SERR | PCI_COMMAND_INTX_DISABLE },
	{ PCI_STATUS, 2, PCI_STATUS_CAP_LIST, 0 },
	{ PCI_CLASS_REVISION, 4, CLASS_INFINIBAND << 8 | 2, 0 },
	{ PCI_CACHE_LINE_SIZE, 1, 0, 0xff },
	{ PCI_BASE_ADDRESS_0, 4, PCI_BASE_ADDRESS_MEM_TYPE_64, ~(BAR_SIZE - 1U) },
	{ PCI_BASE_ADDRESS_1, 4, 0, ~0U },
	{ PCI_SUBSYSTEM_VENDOR_ID, 4, CHIP_ID, 0 },
	{ PCI_CAPABILITY_LIST, 1, CAP_POWER, 0 },
	{ PCI_INTERRUPT_LINE, 1, 0, 0xff },
	{ PCI_INTERRUPT_PIN, 1, 1, 0 },

	{ CAP_POWER, 2, CAP_MSI << 8 | PCI_CAP_ID_PM, 0 },
	{ CAP_POWER + PCI_PM_PMC, 2, 3, 0 },
	{ CAP_POWER + PCI_PM_CTRL, 2, PCI_PM_CTRL_NO_SOFT_RESET, PCI_PM_CTRL_STATE_MASK },

	{ CAP_MSI, 2, CAP_EXPRESS << 8 | PCI_CAP_ID_MSI, 0 },
	{ CAP_MSI + PCI_MSI_FLAGS, 2, PCI_MSI_FLAGS_64BIT, PCI_MSI_FLAGS_ENABLE },
	{ CAP_MSI + PCI_MSI_ADDRESS_LO, 4, 0, ~3U },
	{ CAP_MSI + PCI_MSI_ADDRESS_HI, 4, 0, ~0U },
	{ CAP_MSI + PCI_MSI_DATA_64, 2, 0, 0xffff },

	{ CAP_EXPRESS, 2, CAP_MSIX << 8 | PCI_CAP_ID_EXP, 0 },
	{ CAP_EXPRESS + PCI_EXP_FLAGS, 2, 2, 0 },
	{ CAP_EXPRESS + PCI_EXP_DEVCAP, 4, PCI_EXP_DEVCAP_RBER | 1, 0 },
	{ CAP_EXPRESS + PCI_EXP_DEVCTL, 2, PCI_EXP_DEVCTL_READRQ_512B, 0x7fff },
	{ CAP_EXPRESS + PCI_EXP_LNKCAP, 4, GEN2_X8, 0 },
	{ CAP_EXPRESS + PCI_EXP_LNKCTL, 2, 0, 0x00cb },
	{ CAP_EXPRESS + PCI_EXP_LNKSTA, 2, GEN2_X8, 0 },

	{ CAP_MSIX, 2, PCI_CAP_ID_MSIX, 0 },
	{ CAP_MSIX + PCI_MSIX_FLAGS, 2, 0, PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL },
	{ CAP_MSIX + PCI_MSIX_TABLE, 4, MSIX_TABLE, 0 },
	{ CAP_MSIX + PCI_MSIX_PBA, 4, MSIX_PENDING, 0 },

	{ CAP_ERRORS, 4, 1 << 16 | PCI_EXT_CAP_ID_ERR, 0 },
	{ CAP_ERRORS + PCI_ERR_UNCOR_MASK, 4, 0, UNCORRECTABLE },
	{ CAP_ERRORS + PCI_ERR_UNCOR_SEVER, 4, FATAL, UNCORRECTABLE },
	{ CAP_ERRORS + PCI_ERR_COR_MASK, 4, PCI_ERR_COR_ADV_NFAT, CORRECTABLE },
};

u8 pci_config_read(const struct pci_function *function, u32 offset)
{
	unsigned int vectors = function->chip->vector_count;

	if (function->chip->vanished)
		return 0xff;
	if (offset == CAP_EXPRESS + PCI_CAP_LIST_NEXT && !vectors)
		return 0;
	if (offset == CAP_MSIX + PCI_MSIX_FLAGS && vectors)
		return vectors - 1;
	return function->config[offset];
}

static u16 config_word(const struct pci_function *function, u32 offset)
{
	return function->config[offset] | function->config[offset + 1] << 8;
}

/* Signals what is pending, by the kind of interrupt that is enabled. */
void pci_deliver(struct pci_function *function)
{
	u16 msix = config_word(function, CAP_MSIX + PCI_MSIX_FLAGS);
	bool may_write = function->chip->bus_master;

	if (msix & PCI_MSIX_FLAGS_ENABLE) {
		if (!may_write || (msix & PCI_MSIX_FLAGS_MASKALL))
			return;
		for (u64 left = function->pending; left; left &= left - 1)
			if (function->signal(function, INTERRUPT_MSIX, __builtin_ctzll(left)))
				function->pending &= ~(left & -left);
	} else if (config_word(function, CAP_MSI + PCI_MSI_FLAGS) & PCI_MSI_FLAGS_ENABLE) {
		if (may_write && function->pending && function->signal(function, INTERRUPT_MSI, 0))
			function->pending = 0;
	} else if (function->wants_pin &&
		   !(config_word(function, PCI_COMMAND) & PCI_COMMAND_INTX_DISABLE)) {
		function->signal(function, INTERRUPT_INTX, 0);
	}
}

static void interrupt(struct attachment *attachment, unsigned int vector)
{
	struct pci_function *function = container_of(attachment, struct pci_function, attachment);

	function->pending |= BIT(vector);
	pci_deliver(function);
}

static void set_line(struct attachment *attachment, bool pending)
{
	struct pci_function *function = container_of(attachment, struct pci_function, attachment);

	function->wants_pin = pending;
	function->config[PCI_STATUS] = PCI_STATUS_CAP_LIST | (pending ? PCI_STATUS_INTERRUPT : 0);
	pci_deliver(function);
}

/* The range must lie in configuration space. */
void pci_config_write(struct pci_function *function, u32 offset, const void *data, u32 length)
{
	if (function->chip->vanished)
		return;
	for (const u8 *byte = data; length--; offset++, byte++)
		function->config[offset] ^= (function->config[offset] ^ *byte) &
					    function->writable[offset];
	function->chip->bus_master = function->config[PCI_COMMAND] & PCI_COMMAND_MASTER;
	pci_deliver(function);
}

/* Otherwise, as after a reset, an access ends on the bus and never reaches the chip. */
static bool decodes(const struct pci_function *function)
{
	return function->config[PCI_COMMAND] & PCI_COMMAND_MEMORY;
}

u64 pci_memory_read(struct pci_function *function, u32 offset, u32 length)
{
	if (!decodes(function))
		return ~0ULL;
	if (offset >= MSIX_PENDING && offset + length <= MSIX_PENDING + 8)
		return function->pending >> 8 * (offset - MSIX_PENDING);
	return chip_read(function->chip, offset, length);
}

void pci_memory_write(struct pci_function *function, u32 offset, const void *data, u32 length)
{
	if (decodes(function))
		chip_write(function->chip, offset, data, length);
}

/* Resets the function alone; the chip behind it has chip_reset(). */
void pci_reset(struct pci_function *function)
{
	for (size_t i = 0; i < ARRAY_SIZE(config_fields); i++) {
		const struct config_field *field = &config_fields[i];

		memcpy(function->config + field->offset, &field->value, field->length);
		memcpy(function->writable + field->offset, &field->writable, field->length);
	}
	function->pending = 0;
	function->wants_pin = false;
	function->chip->bus_master = false;
}

static void chip_was_reset(struct attachment *attachment)
{
	struct pci_function *function = container_of(attachment, struct pci_function, attachment);
	u8 power = function->config[CAP_POWER + PCI_PM_CTRL];

	pci_reset(function);
	/* QEMU keeps a copy of the power state, and hides the BAR until the guest has written D0. */
	function->config[CAP_POWER + PCI_PM_CTRL] = power;
}

void pci_init(struct pci_function *function, struct chip *chip)
{
	function->attachment = (struct attachment){ interrupt, chip_was_reset, set_line };
	function->chip = chip;
	chip->attachment = &function->attachment;
	pci_reset(function);
}
