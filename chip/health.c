// SPDX-License-Identifier: GPL-2.0
/*
 * What to do when the card itself goes wrong. A hardware error freezes the chip.
 * If it can only have cost outgoing packets, the chip is thawed and RC sends them
 * again. Any other, and a card that has left the bus, fails the device until the
 * next probe. All in process context, but for ipath_health_alert().
 */
#include "iba7322.h"

/* Well within the retries of a QP with the usual ACK timeout. */
#define POLL_INTERVAL	(HZ / 4)

/* An error that needs more thaws than this counts as permanent, and fails the device. */
#define THAWS_A_SECOND	100

#define RECOVERABLE	(FAULT_SEND_PARITY | FAULT_SDMA_READ | FAULT_READ_TIMEOUT)

/* On return the chip makes no DMA, and nobody waits for it. */
void ipath_health_fail(struct ipath_chip *chip, const char *cause)
{
	struct ipath_health *health = &chip->health;
	unsigned int i;

	guard(mutex)(&health->mutex);
	if (health->failed)
		return;
	dev_err(&chip->pdev->dev, "the device has failed: %s\n", cause);

	chip_write(chip, REG_IRQ_ENABLE, 0);
	chip_write(chip, REG_CONTROL, CONTROL_FREEZE);
	chip_flush(chip);
	pci_clear_master(chip->pdev);

	/* Pairs with the barrier in sdma_await(): it sees this, or is woken. */
	smp_store_mb(health->failed, true);
	for (i = 0; i < chip->port_count; i++) {
		complete_all(&chip->ports[i].sdma.halted);
		complete_all(&chip->ports[i].sdma.cleaned);
	}
	queue_work(chip->workqueue, &health->report);
}

static void health_report_failure(struct work_struct *work)
{
	struct ipath_chip *chip = container_of(work, struct ipath_chip, health.report);
	unsigned int i;

	for (i = 0; i < chip->port_count; i++)
		ipath_sdma_stop(&chip->ports[i].sdma);
	ipath_device_failed(chip->dev);
}

/* A card that has reset itself answers, but is no longer a bus master. */
static bool health_check_presence(struct ipath_chip *chip)
{
	u16 command;

	pci_read_config_word(chip->pdev, PCI_COMMAND, &command);
	if (!PCI_POSSIBLE_ERROR(command) && (command & PCI_COMMAND_MASTER))
		return true;
	ipath_health_fail(chip, "the card has left the bus");
	return false;
}

/* Without the mutex, this could find the false fault of a PCS reset. */
static u64 health_read_faults(struct ipath_chip *chip)
{
	lockdep_assert_held(&chip->health.mutex);
	return chip_read(chip, REG_FAULT_STATUS) & chip->health.watched;
}

static bool health_thaw(struct ipath_chip *chip, u64 faults)
{
	if (chip->health.failed || (faults & ~RECOVERABLE) || !__ratelimit(&chip->health.thaws))
		return false;

	chip_write(chip, REG_FAULT_CLEAR, faults);
	ipath_pio_recover(chip);
	/* A worse error may have come meanwhile. */
	if (health_read_faults(chip) & ~RECOVERABLE)
		return false;
	chip_write(chip, REG_CONTROL, CONTROL_RUNNING);
	chip_write(chip, REG_FAULT_ENABLE, chip->health.watched);
	return true;
}

static void health_examine(struct work_struct *work)
{
	struct ipath_chip *chip = container_of(work, struct ipath_chip, health.examination);
	unsigned int i;
	bool thawed;
	u64 faults;

	mutex_lock(&chip->health.mutex);
	faults = health_read_faults(chip);
	thawed = health_thaw(chip, faults);
	mutex_unlock(&chip->health.mutex);

	if (!health_check_presence(chip))
		return;
	dev_err_ratelimited(&chip->pdev->dev, "hardware error %#llx\n", faults);
	if (!thawed) {
		ipath_health_fail(chip, "it cannot recover from that error");
		return;
	}

	/* The engines restart in their own work: this one must stay free to thaw the chip again. */
	for (i = 0; i < chip->port_count; i++)
		queue_work(chip->workqueue, &chip->ports[i].sdma.recovery);
}

/* From the interrupt. Masking keeps an error that will not clear from taking the CPU. */
void ipath_health_alert(struct ipath_chip *chip)
{
	chip_write(chip, REG_FAULT_ENABLE, 0);
	queue_work(chip->workqueue, &chip->health.examination);
}

static void health_poll(struct work_struct *work)
{
	struct ipath_chip *chip = container_of(work, struct ipath_chip, health.poll.work);

	if (!health_check_presence(chip))
		return;
	/* In case an interrupt was lost, the chip repeats any that is pending: INTx, then MSI-X. */
	chip_write(chip, REG_IRQ_CLEAR, 0);
	chip_write(chip, REG_IRQ_SENT, U64_MAX);
	queue_delayed_work(chip->workqueue, &chip->health.poll, POLL_INTERVAL);
}

void ipath_health_init(struct ipath_chip *chip)
{
	mutex_init(&chip->health.mutex);
	ratelimit_state_init(&chip->health.thaws, HZ, THAWS_A_SECOND);
	INIT_WORK(&chip->health.examination, health_examine);
	INIT_WORK(&chip->health.report, health_report_failure);
	INIT_DELAYED_WORK(&chip->health.poll, health_poll);
	chip->health.watched = FAULTS_WATCHED & ~(chip->port_count == 1 ? FAULT_SDMA_READ_2 : 0);
}

void ipath_health_prepare(struct ipath_chip *chip)
{
	chip_write(chip, REG_DIAGNOSTICS, 0);
	chip_write(chip, REG_FAULT_CLEAR, U64_MAX & ~FAULT_MEMORY_TEST);
	chip_write(chip, REG_FAULT_ENABLE, chip->health.watched);
	chip_write(chip, REG_CONTROL, CONTROL_RUNNING);
}

void ipath_health_start(struct ipath_chip *chip)
{
	queue_delayed_work(chip->workqueue, &chip->health.poll, POLL_INTERVAL);
}

/* The engines and the interrupts have stopped. */
void ipath_health_stop(struct ipath_chip *chip)
{
	cancel_delayed_work_sync(&chip->health.poll);
	cancel_work_sync(&chip->health.examination);
	cancel_work_sync(&chip->health.report);
}
