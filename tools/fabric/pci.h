/* SPDX-License-Identifier: GPL-2.0 */
/* The chip's PCI function: configuration space, BAR 0, MSI-X, MSI and INTx. */
#ifndef FABRIC_PCI_H
#define FABRIC_PCI_H

#include "chip/chip.h"

#define CONFIG_SIZE	4096

/* In the order of VFIO's interrupt indexes. */
enum interrupt_kind { INTERRUPT_INTX, INTERRUPT_MSI, INTERRUPT_MSIX, INTERRUPT_KINDS };

struct pci_function {
	struct attachment attachment;
	struct chip *chip;
	/* Returns false if nobody listens yet. For INTx it is called while the pin is asserted. */
	bool (*signal)(struct pci_function *function, enum interrupt_kind kind,
		       unsigned int vector);
	u8 config[CONFIG_SIZE], writable[CONFIG_SIZE];
	u64 pending;
	bool wants_pin;
};

void pci_init(struct pci_function *function, struct chip *chip);
void pci_reset(struct pci_function *function);
void pci_deliver(struct pci_function *function);
u8 pci_config_read(const struct pci_function *function, u32 offset);
void pci_config_write(struct pci_function *function, u32 offset, const void *data, u32 length);
u64 pci_memory_read(struct pci_function *function, u32 offset, u32 length);
void pci_memory_write(struct pci_function *function, u32 offset, const void *data, u32 length);

#endif
