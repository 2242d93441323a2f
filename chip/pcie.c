// SPDX-License-Identifier: GPL-2.0
/*
 * The chip as a PCI Express function: its BAR, the size of its transfers, and
 * its reset. Process context.
 */
#include <linux/delay.h>
#include <linux/slab.h>

#include "iba7322.h"

/* One request then fetches a whole payload. */
#define READ_REQUEST_BYTES	4096

#define RESET_POLLS		12
#define RESET_POLL_MS		5000

/*
 * The small send buffers are write-combining. The VL15 buffers are not: the
 * chip mishandles the odd pieces that an interrupt can flush into them. The
 * mappings must not overlap, or x86 makes all of them uncached.
 */
int ipath_pcie_map(struct ipath_chip *chip)
{
	resource_size_t start = pci_resource_start(chip->pdev, 0);
	resource_size_t length = pci_resource_len(chip->pdev, 0);
	struct device *dev = &chip->pdev->dev;

	if (length < BAR_END)
		return dev_err_probe(dev, -ENODEV, "BAR 0 is missing or too small\n");
	if (!devm_request_mem_region(dev, start, length, KBUILD_MODNAME))
		return -EBUSY;

	chip->registers = devm_ioremap(dev, start, BAR_SMALL_BUFFERS);
	chip->small_buffers = devm_ioremap_wc(dev, start + BAR_SMALL_BUFFERS,
					      BAR_LARGE_BUFFERS - BAR_SMALL_BUFFERS);
	chip->upper = devm_ioremap(dev, start + BAR_LARGE_BUFFERS, BAR_END - BAR_LARGE_BUFFERS);
	return chip->registers && chip->small_buffers && chip->upper ? 0 : -ENOMEM;
}

/*
 * The payload size must agree all the way to the root, so it is the PCI core's
 * to set. The core also lowers or refuses a request size that the path cannot take.
 */
void ipath_pcie_tune(struct ipath_chip *chip)
{
	struct pci_dev *pdev = chip->pdev;

	if (!pci_is_pcie(pdev))
		return;
	chip->first_read_request = pcie_get_readrq(pdev);
	pcie_set_readrq(pdev, READ_REQUEST_BYTES);
	pcie_print_link_status(pdev);
}

void ipath_pcie_untune(struct ipath_chip *chip)
{
	if (chip->first_read_request)
		pcie_set_readrq(chip->pdev, chip->first_read_request);
}

/*
 * The reset clears the configuration space too, which may answer before the rest of
 * the chip does. Interrupts are not set up yet.
 */
int ipath_pcie_reset(struct ipath_chip *chip)
{
	u64 revision = chip_read(chip, REG_REVISION);
	struct pci_dev *pdev = chip->pdev;
	struct pci_saved_state *state __free(kfree) =
		pci_save_state(pdev) ? NULL : pci_store_saved_state(pdev);
	unsigned int polls;

	if (!state)
		return -ENOMEM;

	chip_write(chip, REG_CONTROL, CONTROL_RESET);
	for (polls = 0; polls < RESET_POLLS; polls++) {
		msleep(polls ? RESET_POLL_MS : IPATH_RESET_MS);
		if (!pci_device_is_present(pdev) || pci_load_saved_state(pdev, state))
			continue;
		pci_restore_state(pdev);
		if (chip_read(chip, REG_REVISION) == revision)
			return 0;
	}
	return dev_err_probe(&pdev->dev, -EIO, "the chip is not back from its reset\n");
}
