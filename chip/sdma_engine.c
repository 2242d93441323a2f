// SPDX-License-Identifier: GPL-2.0
/*
 * Starts, halts and cleans a send DMA engine, in process context. An engine is
 * restarted, and its packets discarded, when the link drops, after a fault, and
 * when it has made no progress for some seconds: completions and retries must not
 * depend on a neighbour that gives no credits. It is also restarted, keeping the
 * rest, for packets that have been withdrawn or recalled.
 */
#include <linux/delay.h>
#include <linux/dma-mapping.h>
#include <linux/iopoll.h>

#include "iba7322.h"
#include "trace.h"

#define STEP_TIMEOUT		(20 * HZ)
#define GENTLE_HALT_TIMEOUT	HZ
#define CLEANUP_MS		10
#define FETCH_MARK		8
#define SLOTS_PER_BLOCK		15	/* in 64 KiB */
#define WATCH_INTERVAL		DIV_ROUND_UP(HZ, 250)
#define STALLS_BEFORE_RESTART	(STALL_LIMIT / WATCH_INTERVAL)
#define WITHDRAWAL_POLL_US	100

static unsigned int sdma_first_buffer(const struct ipath_sdma *sdma)
{
	return SMALL_BUFFERS + sdma->port * ipath_sdma_buffers(sdma);
}

static void sdma_write(struct ipath_sdma *sdma, u32 offset, u64 value)
{
	chip_write(sdma->chip, port_reg(sdma->port, offset), value);
}

static void sdma_control(struct ipath_sdma *sdma, u64 clear, u64 set)
{
	ipath_port_send_control(&sdma->chip->ports[sdma->port], clear, set);
}

/* Waits for @step. After an error the chip makes no DMA, so the packets' pages can be released. */
static int sdma_await(struct ipath_sdma *sdma, struct completion *step, const char *complaint)
{
	struct ipath_chip *chip = sdma->chip;

	/* Pairs with the barrier in ipath_health_fail(), as @step may have been reset. */
	smp_mb();
	if (!chip_has_failed(chip) && !wait_for_completion_timeout(step, STEP_TIMEOUT))
		ipath_health_fail(chip, complaint);
	return chip_has_failed(chip) ? -EIO : 0;
}

/* Without PORT_SEND_DISCARD the send buffers keep their packets, but the halt may need credits. */
static bool sdma_halt_gently(struct ipath_sdma *sdma)
{
	sdma_control(sdma, 0, PORT_SEND_SDMA_HALT);
	chip_flush(sdma->chip);
	return wait_for_completion_timeout(&sdma->halted, GENTLE_HALT_TIMEOUT);
}

static int sdma_halt(struct ipath_sdma *sdma, bool gently)
{
	unsigned int i;
	int err = 0;

	spin_lock_irq(&sdma->lock);
	trace_ipath_sdma_restart(sdma, gently);
	WRITE_ONCE(sdma->state, SDMA_RESTARTING);
	spin_unlock_irq(&sdma->lock);

	/* A fault has halted the engine already, and completed @halted. */
	if (!gently || !sdma_halt_gently(sdma)) {
		sdma_control(sdma, PORT_SEND_ON, 0);
		sdma_control(sdma, 0, PORT_SEND_SDMA_IRQ | PORT_SEND_SDMA_HALT | PORT_SEND_DISCARD);
		sdma_control(sdma, 0, PORT_SEND_ON);
		err = sdma_await(sdma, &sdma->halted, "an SDMA engine does not halt");
	}

	/* An engine may have to stay enabled until it has halted. */
	sdma_control(sdma, PORT_SEND_SDMA_ON, 0);

	for (i = 0; i < ipath_sdma_buffers(sdma); i++)
		ipath_pio_disarm(sdma->chip, sdma_first_buffer(sdma) + i);
	/* Disarming need not reach a packet that has been launched. */
	if (!gently)
		sdma_control(sdma, PORT_SEND_ABORT, PORT_SEND_DRAIN);
	sdma_control(sdma, PORT_SEND_DISCARD | PORT_SEND_DRAIN, 0);
	chip_flush(sdma->chip);
	return err;
}

/* Drops old reports of a halt: an engine that halted by itself may report again when told to. */
static void sdma_forget_halts(struct ipath_sdma *sdma)
{
	sdma_write(sdma, PORT_ERROR_CLEAR, PORT_ERROR_HALTED);
	ipath_irq_synchronize(sdma->chip);
	reinit_completion(&sdma->halted);
	reinit_completion(&sdma->cleaned);
}

static int sdma_run(struct ipath_sdma *sdma)
{
	int err;

	sdma_write(sdma, PORT_SDMA_LENGTH, SDMA_DESCRIPTORS);
	sdma_write(sdma, PORT_SDMA_LENGTH, SDMA_DESCRIPTORS | SDMA_CHECK_GENERATION);
	sdma_write(sdma, PORT_SDMA_TAIL, 0);

	sdma_forget_halts(sdma);
	sdma_control(sdma, 0, PORT_SEND_SDMA_CLEAN);
	/* PORT_SEND_SDMA_CLEAN may have to stay set until the clean-up has ended. */
	err = sdma_await(sdma, &sdma->cleaned, "an SDMA engine does not clean up");
	/* A halt that is reported now may be the earlier one, with the clean-up still running. */
	if (!err && completion_done(&sdma->halted))
		fsleep(CLEANUP_MS * USEC_PER_MSEC);
	sdma_control(sdma, PORT_SEND_SDMA_CLEAN, 0);
	if (err)
		return err;

	sdma_control(sdma, PORT_SEND_SDMA_HALT, PORT_SEND_SDMA_ON);
	sdma_forget_halts(sdma);
	return 0;
}

static int sdma_restart(struct ipath_sdma *sdma, enum ipath_sdma_flow flow)
{
	int err = sdma_halt(sdma, false) ?: sdma_run(sdma);

	lockdep_assert_held(&sdma->mutex);
	ipath_sdma_empty(sdma, err ? SDMA_OFF : SDMA_RUNNING, flow);
	return err;
}

static void sdma_restart_if_running(struct ipath_sdma *sdma, enum ipath_sdma_flow flow)
{
	guard(mutex)(&sdma->mutex);
	if (sdma->state == SDMA_RUNNING)
		sdma_restart(sdma, flow);
}

/* Drops what the port has not sent yet, by SDMA or by PIO. */
void ipath_sdma_discard(struct ipath_chip *chip, unsigned int port)
{
	sdma_restart_if_running(&chip->ports[port].sdma, SDMA_FLOWING);
}

static void sdma_recover(struct work_struct *work)
{
	sdma_restart_if_running(container_of(work, struct ipath_sdma, recovery), SDMA_FLOWING);
}

/*
 * Reaps, and returns whether packets are left that are wanted back. With @ticket, only
 * if the chip may read one up to there in place. @due is when to halt for them.
 */
static bool sdma_has_wanted(struct ipath_sdma *sdma, u64 ticket, unsigned long *due)
{
	bool any;

	local_bh_disable();
	ipath_sdma_reap(sdma);
	local_bh_enable();

	spin_lock_irq(&sdma->lock);
	any = sdma->wanted > sdma->finished &&
	      (!ticket || ticket / IPATH_MAX_PORTS > max(sdma->finished, sdma->copied));
	/* drop_at may be that of a packet that has left, while later ones are still wanted. */
	*due = sdma->oldest_at + WITHDRAWAL_GRACE;
	if (time_before(*due, sdma->drop_at))
		*due = sdma->drop_at;
	spin_unlock_irq(&sdma->lock);
	return any;
}

static void sdma_take_back(struct ipath_sdma *sdma, u64 ticket)
{
	unsigned int before, after;
	unsigned long due;
	int err;

	guard(mutex)(&sdma->mutex);
	if (sdma->state != SDMA_RUNNING || !sdma_has_wanted(sdma, ticket, &due))
		return;

	/* The head in memory is as old as the last packet that asked for it. */
	before = ipath_sdma_read_head(sdma);
	err = sdma_halt(sdma, true);
	after = ipath_sdma_read_head(sdma);
	err = err ?: sdma_run(sdma);
	if (err)
		ipath_sdma_empty(sdma, SDMA_OFF, SDMA_FLOWING);
	else
		ipath_sdma_refill(sdma, before, after);
}

/* Sleeps until the chip reads no page of a packet up to @ticket that is wanted back. */
void ipath_sdma_await_withdrawal(struct ipath_chip *chip, u64 ticket)
{
	struct ipath_sdma *sdma = &chip->ports[ipath_ticket_port(ticket)].sdma;
	unsigned long due, limit = jiffies + WITHDRAWAL_GRACE;

	while (!ipath_sdma_done(chip, ticket) && sdma_has_wanted(sdma, ticket, &due)) {
		/* Other QPs may go on withdrawing packets, so @limit bounds the wait. */
		if (time_after_eq(jiffies, due) || time_after(jiffies, limit)) {
			sdma_take_back(sdma, ticket);
			return;
		}
		fsleep(WITHDRAWAL_POLL_US);
	}
}

void ipath_sdma_watch(struct ipath_sdma *sdma)
{
	lockdep_assert_held(&sdma->lock);
	if (!sdma->watching) {
		sdma->watching = true;
		queue_delayed_work(sdma->chip->workqueue, &sdma->watchdog, WATCH_INTERVAL);
	}
}

static void sdma_watchdog(struct work_struct *work)
{
	struct ipath_sdma *sdma = container_of(work, struct ipath_sdma, watchdog.work);
	unsigned long due;
	bool busy;

	if (sdma_has_wanted(sdma, 0, &due) && time_after_eq(jiffies, due))
		sdma_take_back(sdma, 0);

	spin_lock_irq(&sdma->lock);
	busy = sdma->finished != sdma->launched;
	sdma->stalls = busy && sdma->finished == sdma->watched ? sdma->stalls + 1 : 0;
	sdma->watched = sdma->finished;
	sdma->watching = false;
	if (busy)
		ipath_sdma_watch(sdma);
	spin_unlock_irq(&sdma->lock);

	if (sdma->stalls >= STALLS_BEFORE_RESTART)
		sdma_restart_if_running(sdma, SDMA_STALLED);
}

/* Whether the link takes no packets. Sleeps for up to a second. */
bool ipath_sdma_is_stuck(struct ipath_chip *chip, unsigned int port)
{
	u64 ticket = ipath_sdma_newest(&chip->ports[port].sdma);
	bool done;

	if (read_poll_timeout(ipath_sdma_poll, done, done, USEC_PER_MSEC, USEC_PER_SEC, false,
			      chip, ticket))
		return true;

	/* The ring may be empty only because the watchdog has emptied it. */
	return ipath_sdma_is_stalled(chip, port);
}

int ipath_sdma_start(struct ipath_sdma *sdma)
{
	DECLARE_BITMAP(buffers, ALL_BUFFERS) = {};
	unsigned int i;

	bitmap_set(buffers, sdma_first_buffer(sdma), ipath_sdma_buffers(sdma));
	for (i = 0; i < ARRAY_SIZE(buffers); i++)
		sdma_write(sdma, PORT_SDMA_BUFFERS + 8 * i, buffers[i]);
	sdma_write(sdma, PORT_SDMA_FETCH_MARK, FETCH_MARK);
	sdma_write(sdma, PORT_SDMA_RING, sdma->ring_address);
	sdma_write(sdma, PORT_SDMA_HEAD_REPORT,
		   sdma->ring_address + offsetof(struct ipath_sdma_ring, head));

	guard(mutex)(&sdma->mutex);
	sdma->watching = false;
	return sdma_restart(sdma, SDMA_FLOWING);
}

void ipath_sdma_stop(struct ipath_sdma *sdma)
{
	guard(mutex)(&sdma->mutex);
	if (sdma->state == SDMA_RUNNING) {
		sdma_halt(sdma, false);
		ipath_sdma_empty(sdma, SDMA_OFF, SDMA_FLOWING);
	}
}

int ipath_sdma_init(struct ipath_chip_port *port)
{
	struct device *dev = &port->chip->pdev->dev;
	struct ipath_sdma *sdma = &port->sdma;
	unsigned int i;

	sdma->chip = port->chip;
	sdma->port = port->index;
	spin_lock_init(&sdma->lock);
	mutex_init(&sdma->mutex);
	init_completion(&sdma->halted);
	init_completion(&sdma->cleaned);
	INIT_WORK(&sdma->recovery, sdma_recover);
	INIT_DELAYED_WORK(&sdma->watchdog, sdma_watchdog);

	sdma->ring = dmam_alloc_coherent(dev, sizeof(*sdma->ring), &sdma->ring_address, GFP_KERNEL);
	if (!sdma->ring)
		return -ENOMEM;

	for (i = 0; i < IPATH_SDMA_ROOM; i++) {
		struct ipath_sdma_slot *slot = &sdma->slots[i];

		sdma->free[sdma->free_count++] = slot;
		if (i % SLOTS_PER_BLOCK) {
			slot->buffer = slot[-1].buffer + SDMA_SLOT_BYTES;
			slot->address = slot[-1].address + SDMA_SLOT_BYTES;
			continue;
		}
		slot->buffer = dmam_alloc_coherent(dev, SLOTS_PER_BLOCK * SDMA_SLOT_BYTES,
						   &slot->address, GFP_KERNEL);
		if (!slot->buffer)
			return -ENOMEM;
	}
	return 0;
}
