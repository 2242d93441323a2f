// SPDX-License-Identifier: GPL-2.0
/*
 * Programmed I/O: the CPU writes a packet into a send buffer, which launches
 * with its last dword. Callable from any context.
 *
 * The chip reports two bits for each buffer to memory: busy, and a generation
 * that flips with each use. We flip our own copy as we take a buffer, so a
 * report that is older than that use never makes the buffer look free.
 *
 * Most small buffers are divided among the receive contexts, for ACKs. The
 * rest are shared. The large ones belong to the SDMA engines.
 */
#include <linux/dma-mapping.h>
#include <linux/iopoll.h>

#include "iba7322.h"

#define REPORT_BYTES	64
#define REPORT_EVERY	4
#define REPORT_WAIT_US	USEC_PER_SEC

#define SEND_RUNNING	(SEND_REPORT | SEND_REPORT_PAD | \
			 FIELD_PREP(SEND_REPORT_EVERY, REPORT_EVERY))

#define STATE_GENERATION	BIT(0)
#define STATE_BUSY		BIT(1)

static unsigned int pio_state(const struct ipath_chip *chip, unsigned int buffer)
{
	u64 word = le64_to_cpu(READ_ONCE(chip->buffer_report[buffer / 32]));

	return word >> (buffer % 32 * 2) & (STATE_GENERATION | STATE_BUSY);
}

/* Whether the chip's report shows the pool's buffer @i free of its last packet. */
static bool pio_is_free(const struct ipath_chip *chip, const struct ipath_pio_pool *pool,
			unsigned int i)
{
	return pio_state(chip, pool->first + i) == test_bit(i, pool->generation);
}

static void pio_force_report(struct ipath_chip *chip)
{
	scoped_guard(spinlock_irqsave, &chip->ctrl_lock) {
		chip_write_control(chip, REG_SEND, SEND_RUNNING & ~SEND_REPORT);
		chip_write_control(chip, REG_SEND, SEND_RUNNING);
	}
}

/* Forces a report, as the last may lag. The chip's own busy bits are not known to be readable. */
static bool pio_is_busy(struct ipath_chip *chip, const struct ipath_pio_pool *pool, unsigned int i)
{
	if (pio_is_free(chip, pool, i))
		return false;
	pio_force_report(chip);
	chip_flush(chip);
	return !pio_is_free(chip, pool, i);
}

/* Only the pool's user disarms, so no CPU is writing the buffer. An idle one is left alone. */
static void pio_disarm_if_refused(struct ipath_chip *chip, const struct ipath_pio_pool *pool,
				  unsigned int i)
{
	if (!test_bit(pool->first + i, chip->refused))
		return;
	clear_bit(pool->first + i, chip->refused);
	if (pio_is_busy(chip, pool, i)) {
		ipath_pio_disarm(chip, pool->first + i);
		pio_force_report(chip);
	}
}

/* Returns which of the pool's buffers has the frame, or -EBUSY. */
static int pio_pool_send(struct ipath_chip *chip, struct ipath_pio_pool *pool,
			 struct ipath_frame *frame)
{
	unsigned int tries;

	for (tries = 0; tries < pool->count; tries++) {
		unsigned int i = pool->next;

		pool->next = i + 1 == pool->count ? 0 : i + 1;
		if (!pio_is_free(chip, pool, i)) {
			pio_disarm_if_refused(chip, pool, i);
			continue;
		}

		__change_bit(i, pool->generation);
		chip_write_buffer(chip, pool->offset + i * chip->buffer_stride,
				  ipath_frame_seal(frame),
				  sizeof(frame->control) + ipath_frame_bytes(frame));
		return i;
	}
	return -EBUSY;
}

bool ipath_pio_send_reserved(struct ipath_context *context, struct ipath_frame *frame)
{
	return pio_pool_send(context->chip, &context->acks, frame) >= 0;
}

/* The ticket of all VL15 packets: no timer asks whether one is still in its buffer. */
#define UNTRACKED	U16_MAX

static u16 pio_note_use(struct ipath_chip *chip, unsigned int i)
{
	if (++chip->pio_ticket == UNTRACKED)
		chip->pio_ticket = 1;
	chip->uses[i] = (struct ipath_pio_use){ jiffies, chip->pio_ticket };
	return chip->pio_ticket;
}

u16 ipath_pio_send(struct ipath_chip *chip, struct ipath_frame *frame)
{
	bool management = frame->vl == IPATH_VL_MANAGEMENT;
	struct ipath_pio_pool *pool = management ? &chip->ports[frame->port].vl15 : &chip->shared;
	u16 ticket = 0;
	int i;

	scoped_guard(spinlock_irqsave, &pool->lock) {
		i = pio_pool_send(chip, pool, frame);
		if (i >= 0)
			ticket = management ? UNTRACKED : pio_note_use(chip, i);
	}

	/* A pool of one buffer does not free enough to cause a report. */
	if (!ticket && management)
		pio_force_report(chip);
	return ticket;
}

/*
 * Whether a packet is still in its send buffer, and worth waiting for. While the
 * port's SDMA ring is busy, its watchdog judges whether the link moves. This may
 * read a register.
 */
bool ipath_pio_is_waiting(struct ipath_chip *chip, unsigned int port, u16 ticket)
{
	struct ipath_pio_pool *pool = &chip->shared;
	bool waiting = false, stale = false;
	unsigned int i;

	if (!ticket)
		return false;

	scoped_guard(spinlock_irqsave, &pool->lock) {
		for (i = 0; i < SHARED_BUFFERS && !waiting; i++) {
			waiting = chip->uses[i].ticket == ticket && pio_is_busy(chip, pool, i);
			stale = time_after(jiffies, chip->uses[i].filled_at + STALL_LIMIT);
		}
	}
	return waiting && (!stale || ipath_sdma_is_busy(&chip->ports[port].sdma));
}

void ipath_pio_disarm(struct ipath_chip *chip, unsigned int buffer)
{
	scoped_guard(spinlock_irqsave, &chip->ctrl_lock)
		chip_write_control(chip, REG_SEND, SEND_RUNNING | SEND_DISARM |
				   FIELD_PREP(SEND_DISARM_BUFFER, buffer));
}

static void pio_recover_pool(struct ipath_chip *chip, struct ipath_pio_pool *pool)
{
	unsigned int i;

	scoped_guard(spinlock_irqsave, &pool->lock)
		for (i = 0; i < pool->count; i++)
			pio_disarm_if_refused(chip, pool, i);
}

/* An engine's buffer may be disarmed only while the engine is halted. */
static void pio_note_refused(struct ipath_chip *chip, unsigned int buffer)
{
	unsigned int engine = (buffer - SMALL_BUFFERS) / ipath_sdma_buffers(&chip->ports[0].sdma);

	if (buffer >= SMALL_BUFFERS && engine < chip->port_count)
		queue_work(chip->workqueue, &chip->ports[engine].sdma.recovery);
	else
		set_bit(buffer, chip->refused);
}

/* Frees buffers whose packets the chip has refused. A context frees its own as it next sends. */
void ipath_pio_recover(struct ipath_chip *chip)
{
	unsigned int word, bit, i;

	for (word = 0; word < BITS_TO_U64(ALL_BUFFERS); word++) {
		unsigned long refused = chip_read(chip, REG_BUFFER_ERRORS + 8 * word);

		if (!refused)
			continue;
		chip_write(chip, REG_BUFFER_ERRORS + 8 * word, refused);
		for_each_set_bit(bit, &refused, min(64U, ALL_BUFFERS - 64 * word))
			pio_note_refused(chip, 64 * word + bit);
	}
	pio_recover_pool(chip, &chip->shared);
	for (i = 0; i < chip->port_count; i++)
		pio_recover_pool(chip, &chip->ports[i].vl15);
}

void ipath_port_send_control(struct ipath_chip_port *port, u64 clear, u64 set)
{
	scoped_guard(spinlock_irqsave, &port->chip->ctrl_lock) {
		port->send = (port->send & ~clear) | set;
		chip_write_control(port->chip, port_reg(port->index, PORT_SEND), port->send);
	}
}

static void pio_pool_init(struct ipath_pio_pool *pool, unsigned int first, unsigned int count,
			  u32 offset)
{
	spin_lock_init(&pool->lock);
	pool->first = first;
	pool->count = count;
	pool->offset = offset;
}

static void pio_divide_buffers(struct ipath_chip *chip)
{
	unsigned int each = (SMALL_BUFFERS - SHARED_BUFFERS) /
			    (chip->port_count * chip->context_count);
	unsigned int p, i, next = SHARED_BUFFERS;

	pio_pool_init(&chip->shared, 0, SHARED_BUFFERS, BAR_SMALL_BUFFERS);
	for (p = 0; p < chip->port_count; p++) {
		struct ipath_chip_port *port = &chip->ports[p];

		/* The VL15 buffers follow the large ones, which take two pages each. */
		pio_pool_init(&port->vl15, SMALL_BUFFERS + LARGE_BUFFERS + p, 1,
			      BAR_LARGE_BUFFERS + (LARGE_BUFFERS + p) * 2 * chip->buffer_stride);
		for (i = 0; i < chip->context_count; i++, next += each)
			pio_pool_init(&port->contexts[i].acks, next, each,
				      BAR_SMALL_BUFFERS + next * chip->buffer_stride);
	}
}

int ipath_pio_init(struct ipath_chip *chip)
{
	u64 counts = chip_read(chip, REG_BUFFER_COUNT);
	u64 bases = chip_read(chip, REG_BUFFER_BASE);
	struct device *dev = &chip->pdev->dev;

	if (lower_32_bits(counts) != SMALL_BUFFERS || upper_32_bits(counts) != LARGE_BUFFERS ||
	    lower_32_bits(bases) != BAR_SMALL_BUFFERS || upper_32_bits(bases) != BAR_LARGE_BUFFERS)
		return dev_err_probe(dev, -ENODEV, "unknown send buffer layout %#llx\n", counts);
	chip->buffer_stride = chip_read(chip, REG_PAGE_SIZE);
	pio_divide_buffers(chip);

	chip->buffer_report = dmam_alloc_coherent(dev, REPORT_BYTES, &chip->buffer_report_address,
						  GFP_KERNEL);
	return chip->buffer_report ? 0 : -ENOMEM;
}

void ipath_pio_prepare(struct ipath_chip *chip)
{
	unsigned int i;

	for (i = 0; i < ALL_BUFFERS; i++)
		chip_write_control(chip, REG_SEND, SEND_DISARM | FIELD_PREP(SEND_DISARM_BUFFER, i));
	chip_write(chip, REG_BUFFER_REPORT, chip->buffer_report_address);

	/* Checks of headers are for buffers that user space writes. ib_qib leaves them on. */
	for (i = 0; i < BITS_TO_U64(ALL_BUFFERS); i++) {
		chip_write(chip, REG_BUFFER_CHECKS + 8 * i, 0);
		chip_write(chip, REG_BUFFER_ERRORS + 8 * i, U64_MAX);
	}
	bitmap_zero(chip->refused, ALL_BUFFERS);
	for (i = 0; i < chip->port_count; i++)
		port_write(&chip->ports[i], PORT_SEND_CHECKS, 0);
}

/* The chip keeps its generation bits when the driver is reloaded, so ours start from them. */
static void pio_adopt_generations(struct ipath_chip *chip, struct ipath_pio_pool *pool)
{
	unsigned int i;

	for (i = 0; i < pool->count; i++)
		__assign_bit(i, pool->generation,
			     pio_state(chip, pool->first + i) & STATE_GENERATION);
}

/* The engines' start has drained all packets, so the report cannot show every buffer busy. */
int ipath_pio_start(struct ipath_chip *chip)
{
	unsigned int p, i, state;

	memset(chip->buffer_report, 0xff, REPORT_BYTES);
	pio_force_report(chip);
	chip_flush(chip);
	if (read_poll_timeout(pio_state, state, !(state & STATE_BUSY), USEC_PER_MSEC,
			      REPORT_WAIT_US, false, chip, 0))
		return dev_err_probe(&chip->pdev->dev, -EIO, "the chip reports no free buffer\n");
	/* Once this read returns, the chip's write of the whole report has arrived. */
	chip_flush(chip);

	pio_adopt_generations(chip, &chip->shared);
	for (p = 0; p < chip->port_count; p++) {
		pio_adopt_generations(chip, &chip->ports[p].vl15);
		for (i = 0; i < chip->context_count; i++)
			pio_adopt_generations(chip, &chip->ports[p].contexts[i].acks);
	}
	return 0;
}

void ipath_pio_stop(struct ipath_chip *chip)
{
	unsigned int i;

	for (i = 0; i < chip->port_count; i++)
		ipath_port_send_control(&chip->ports[i], U64_MAX, 0);

	/* Nobody may ask a chip that has stopped what is in its buffers. */
	scoped_guard(spinlock_irq, &chip->shared.lock)
		memset(chip->uses, 0, sizeof(chip->uses));

	chip_write_control(chip, REG_SEND, 0);
}
