// SPDX-License-Identifier: GPL-2.0
/*
 * Finds out what chip this is, and starts and stops its engines in order.
 * Process context. Memory and mappings are device-managed.
 */
#include <linux/delay.h>
#include <linux/dma-mapping.h>

#include "iba7322.h"

#define CREATE_TRACE_POINTS
#include "trace.h"

#define SOFTWARE_REVISION	2
/* The first silicon recovers from link errors only with a patch that we do not have. */
#define FLAWED_REVISION		1

/* The narrowest address register is the header queue's. Descriptors reach further. */
#define COHERENT_BITS		40
#define DESCRIPTOR_BITS		48

/* The boards with QSFP cages, by board ID. Others need settings for each backplane slot. */
static const struct {
	const char *name;
	u8 ports;
} boards[] = {
	[1] = { "QLE7340", 1 },
	[2] = { "QLE7342", 2 },
	[8] = { "QME7362", 2 },
	[9] = { "FLR-QSFP", 2 },
	[15] = { "QLE7342-TEST", 2 },
};

static void chip_disable_pci(void *pdev)
{
	pci_disable_device(pdev);
}

static int chip_attach_pci(struct ipath_chip *chip)
{
	struct pci_dev *pdev = chip->pdev;
	int err;

	/* pcim_enable_device() would also take over the vectors, which a suspend must free. */
	err = pci_enable_device(pdev) ?:
	      devm_add_action_or_reset(&pdev->dev, chip_disable_pci, pdev) ?:
	      dma_set_mask(&pdev->dev, DMA_BIT_MASK(DESCRIPTOR_BITS)) ?:
	      dma_set_coherent_mask(&pdev->dev, DMA_BIT_MASK(COHERENT_BITS));
	if (err)
		return err;

	/* A kernel that crashed may have left the engines running. */
	pci_clear_master(pdev);

	return ipath_pcie_map(chip);
}

static int chip_identify(struct ipath_chip *chip, struct ipath_chip_info *info)
{
	u64 revision = chip_read(chip, REG_REVISION);
	unsigned int board = FIELD_GET(REVISION_BOARD, revision);
	struct device *dev = &chip->pdev->dev;

	if (FIELD_GET(REVISION_SOFTWARE, revision) != SOFTWARE_REVISION ||
	    board >= ARRAY_SIZE(boards) || !boards[board].name)
		return dev_err_probe(dev, -ENODEV, "unknown board or revision %#llx\n", revision);

	if (FIELD_GET(REVISION_MINOR, revision) == FLAWED_REVISION)
		return dev_err_probe(dev, -ENODEV, "chip revision 1 is not supported\n");

	chip->port_count = boards[board].ports;
	chip->context_count = min_t(unsigned int, num_online_cpus(), IPATH_MAX_CONTEXTS);

	info->board = boards[board].name;
	info->revision = FIELD_GET(REVISION_MINOR, revision);
	info->ports = chip->port_count;
	info->contexts = chip->context_count;
	return 0;
}

/*
 * Checks that the chip is sound, and turns off its interrupts, GPIO lines and LEDs.
 * A reset takes many seconds, so it is kept for a chip that an error has left frozen.
 */
static int chip_quiesce(struct ipath_chip *chip)
{
	struct device *dev = &chip->pdev->dev;
	int err;

	if (chip_read(chip, REG_CONTROL) & CONTROL_FREEZE) {
		dev_info(dev, "the chip is frozen; resetting it\n");
		err = ipath_pcie_reset(chip);
		if (err)
			return err;
	}
	if (!(chip_read(chip, REG_GPIO_INPUT) & GPIO_MEMORY_TESTED) ||
	    (chip_read(chip, REG_FAULT_STATUS) & FAULT_MEMORY_TEST))
		return dev_err_probe(dev, -EIO, "the chip has not passed its memory test\n");

	chip_write(chip, REG_IRQ_ENABLE, 0);
	ipath_gpio_prepare(chip);
	return 0;
}

static int chip_init_parts(struct ipath_chip *chip)
{
	unsigned int i;
	int err;

	ipath_health_init(chip);
	for (i = 0; i < chip->port_count; i++) {
		struct ipath_chip_port *port = &chip->ports[i];

		port->chip = chip;
		port->index = i;
		ipath_training_init(port);
		ipath_qsfp_init(port);
		err = ipath_sdma_init(port) ?: ipath_gpio_add_led(port);
		if (err)
			return err;
	}
	ipath_counters_rebase(chip, -1);
	return ipath_pio_init(chip);
}

static int chip_prepare(struct ipath_chip *chip)
{
	unsigned int i;
	int err;

	/* Clears any old halt request: an SDMA engine reports a halt only when that bit rises. */
	for (i = 0; i < chip->port_count; i++)
		ipath_port_send_control(&chip->ports[i], U64_MAX, 0);

	err = ipath_receive_prepare(chip);
	if (err)
		return err;
	ipath_pio_prepare(chip);
	ipath_health_prepare(chip);
	return ipath_links_prepare(chip);
}

/* Leaves the chip quiet: no link, no interrupt and no DMA. */
struct ipath_chip *ipath_chip_create(struct pci_dev *pdev, struct ipath_chip_info *info)
{
	struct ipath_chip *chip;
	int err;

	chip = devm_kzalloc(&pdev->dev, sizeof(*chip), GFP_KERNEL);
	if (!chip)
		return ERR_PTR(-ENOMEM);
	chip->pdev = pdev;
	spin_lock_init(&chip->ctrl_lock);
	mutex_init(&chip->gpio_mutex);
	mutex_init(&chip->serdes_mutex);
	ipath_i2c_init(chip);

	/* Storage may be waiting for an engine to recover. */
	chip->workqueue = alloc_workqueue("ipath_chip", WQ_MEM_RECLAIM | WQ_UNBOUND, 0);
	if (!chip->workqueue)
		return ERR_PTR(-ENOMEM);

	err = chip_attach_pci(chip) ?: chip_identify(chip, info) ?: chip_quiesce(chip) ?:
	      ipath_eeprom_read(chip, info) ?: chip_init_parts(chip) ?: chip_prepare(chip);
	if (err) {
		ipath_chip_destroy(chip);
		return ERR_PTR(err);
	}
	ipath_pcie_tune(chip);
	return chip;
}

void ipath_chip_destroy(struct ipath_chip *chip)
{
	ipath_pcie_untune(chip);
	destroy_workqueue(chip->workqueue);
}

/* Every context must be bound. The links stay down until they are commanded. */
int ipath_chip_start(struct ipath_chip *chip, struct ipath_device *dev)
{
	unsigned int i;
	int err;

	chip->dev = dev;
	pci_set_master(chip->pdev);
	err = ipath_irq_start(chip);
	if (!err)
		ipath_health_start(chip);
	for (i = 0; i < chip->port_count && !err; i++)
		err = ipath_sdma_start(&chip->ports[i].sdma);
	err = err ?: ipath_pio_start(chip);
	if (err) {
		ipath_chip_stop(chip);
		return err;
	}

	ipath_receive_start(chip);
	/* A module that has not answered is read again. */
	for (i = 0; i < chip->port_count; i++)
		ipath_qsfp_check(&chip->ports[i]);
	return 0;
}

/* On return the chip makes no DMA and calls nothing in the transport. It may be repeated. */
void ipath_chip_stop(struct ipath_chip *chip)
{
	unsigned int i;

	for (i = 0; i < chip->port_count; i++)
		ipath_sdma_stop(&chip->ports[i].sdma);
	ipath_irq_stop(chip);
	ipath_health_stop(chip);
	for (i = 0; i < chip->port_count; i++)
		ipath_training_stop(&chip->ports[i]);
	ipath_qsfp_stop(chip);

	for (i = 0; i < chip->port_count; i++) {
		cancel_work_sync(&chip->ports[i].sdma.recovery);
		cancel_delayed_work_sync(&chip->ports[i].sdma.watchdog);
	}
	ipath_receive_stop(chip);
	ipath_pio_stop(chip);
	chip_flush(chip);
	pci_clear_master(chip->pdev);
}

/* As ipath_chip_stop(). Each context must be rewound before the chip resumes. */
void ipath_chip_suspend(struct ipath_chip *chip)
{
	ipath_chip_stop(chip);
	if (!chip_has_failed(chip))
		ipath_counters_rebase(chip, 1);
}

static int chip_wake(struct ipath_chip *chip)
{
	int err;

	/* Nothing tells whether the chip has lost power, and so is testing its memory. */
	msleep(IPATH_RESET_MS);
	if (!pci_device_is_present(chip->pdev))
		return -ENODEV;
	pci_clear_master(chip->pdev);
	err = chip_quiesce(chip);
	if (err)
		return err;

	ipath_counters_rebase(chip, -1);
	return chip_prepare(chip) ?: ipath_chip_start(chip, chip->dev);
}

/* Leaves the chip as ipath_chip_start() does, or else failed. One that had failed stays so. */
void ipath_chip_resume(struct ipath_chip *chip)
{
	if (!chip_has_failed(chip) && chip_wake(chip))
		ipath_chip_abandon(chip, "it is not back from its suspend");
}

/* For a card that cannot be reached: stopping it will wait for nothing. */
void ipath_chip_abandon(struct ipath_chip *chip, const char *cause)
{
	ipath_health_fail(chip, cause);
	flush_work(&chip->health.report);
}

/* The registers of a chip that is lost may read as anything. */
bool ipath_chip_is_lost(const struct ipath_chip *chip)
{
	return chip_has_failed(chip);
}
