/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The state of one chip, and its register accessors. Private to chip/.
 *
 * A part is initialised once. It is prepared, started and stopped at probe and
 * removal, and again round each suspend, which may cost the chip all its state.
 */
#ifndef IPATH_IBA7322_H
#define IPATH_IBA7322_H

#include <linux/completion.h>
#include <linux/i2c.h>
#include <linux/i2c-algo-bit.h>
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/leds.h>
#include <linux/mutex.h>
#include <linux/ratelimit.h>
#include <linux/spinlock.h>
#include <linux/workqueue.h>

#include "board.h"
#include "chip.h"
#include "regs.h"

#define SMALL_BUFFERS		128
#define SMALL_BUFFER_BYTES	0x880
#define SHARED_BUFFERS		32	/* of the small ones */
#define LARGE_BUFFERS		32
#define ALL_BUFFERS		(SMALL_BUFFERS + LARGE_BUFFERS + IPATH_MAX_PORTS)

#define SDMA_DESCRIPTORS	(IPATH_SDMA_PACKETS * (1 + IPATH_MAX_PIECES))
#define SDMA_SLOT_BYTES		(128 + IPATH_MAX_MTU)

/* A packet that somebody wants back, and that has waited this long, is worth a halt. */
#define WITHDRAWAL_GRACE	(HZ / 50)
/* A port that has stood still for this long is not waited for. */
#define STALL_LIMIT		(5 * HZ)

#define EAGER_CHUNK_BUFFERS	16
#define EAGER_MAX_ENTRIES	2048

#define IRQ_SOURCES		(IPATH_MAX_PORTS * (1 + IPATH_MAX_CONTEXTS))

#define FULL_RATE		16	/* in units of 2.5 Gb/s */

#define CONTROL_RUNNING		CONTROL_FETCH_EARLY

/* Send buffers that are used in turn, by one user at a time. */
struct ipath_pio_pool {
	/* For all the rest; a context's pool has an owner instead. */
	spinlock_t lock;
	u32 offset;		/* of the first buffer, in the BAR */
	u16 first;
	u16 count;
	u16 next;
	DECLARE_BITMAP(generation, SMALL_BUFFERS);
};

struct ipath_pio_use {
	unsigned long filled_at;
	u16 ticket;
};

struct ipath_context {
	struct ipath_chip *chip;
	struct ipath_rx *rx;
	u8 *headers;
	u32 page;		/* offset of its registers */
	u16 number;
	u16 head;
	u16 released_head;
	u16 armed_head;
	u16 eager_entries;
	u16 eager_head;
	u16 eager_unreleased;
	u8 sequence;
	bool moderated;		/* its interrupts are being delayed */
	struct ipath_pio_pool acks;
	const u8 *eager[EAGER_MAX_ENTRIES / EAGER_CHUNK_BUFFERS];
	dma_addr_t eager_addresses[EAGER_MAX_ENTRIES / EAGER_CHUNK_BUFFERS];
	dma_addr_t header_address;
} ____cacheline_aligned;

/* What one packet needs. Whoever has taken a free slot fills it without a lock. */
struct ipath_sdma_slot {
	u8 *buffer;		/* for the PBC and the packet, but for @pieces */
	dma_addr_t address;
	u16 header_bytes;	/* with the PBC, as is the next */
	u16 total_bytes;
	u8 piece_count;
	u8 descriptors;		/* 0 once the packet has been dropped */
	bool withdrawn;
	bool mapped;		/* @pieces were mapped for this packet, not with their region */
	const void *sender;
	unsigned long queued_at;
	struct ipath_piece pieces[IPATH_MAX_PIECES];
};

struct ipath_sdma_ring {
	__le64 descriptors[SDMA_DESCRIPTORS][2];
	__le64 head;
};

enum ipath_sdma_state {
	SDMA_OFF,		/* packets are dropped */
	SDMA_RESTARTING,	/* packets wait */
	SDMA_RUNNING,
};

/* How well the link takes the ring's packets. */
enum ipath_sdma_flow {
	SDMA_FLOWING,
	SDMA_SLOW,		/* the ring holds only copies, so that nobody waits for it */
	SDMA_STALLED,		/* likewise, and packets that find no room are dropped */
};

struct ipath_sdma {
	struct ipath_chip *chip;
	unsigned int port;
	struct ipath_sdma_ring *ring;
	dma_addr_t ring_address;

	/* For the ring and the fields down to @slots. Some are also read without it. */
	spinlock_t lock;
	enum ipath_sdma_state state;
	enum ipath_sdma_flow flow;
	u64 queued;		/* packets, since probe */
	u64 launched;
	u64 finished;
	u64 interrupting;	/* up to the newest that asks for an interrupt */
	u64 copied;		/* up to which none is read in place */
	u64 wanted;		/* up to the newest that is withdrawn or recalled */
	u64 flowing_from;	/* once these have finished, the link has taken some */
	u64 last_late;		/* up to the newest that has finished late */
	unsigned long drop_at;	/* when to halt the engine for @wanted */
	unsigned long halted_at;
	unsigned long oldest_at;	/* when the oldest packet was queued */
	u16 head;		/* descriptors */
	u16 tail;
	u8 generation;
	bool lagging;
	bool watching;
	bool wants_interrupt;	/* a packet does that is not launched yet */
	unsigned int free_count;
	struct ipath_sdma_slot *free[IPATH_SDMA_ROOM];
	struct ipath_sdma_slot *order[IPATH_SDMA_PACKETS];	/* by packet */
	struct ipath_sdma_slot slots[IPATH_SDMA_ROOM];

	/* Serialises stopping and starting. */
	struct mutex mutex;
	struct completion halted;
	struct completion cleaned;
	struct work_struct recovery;
	struct delayed_work watchdog;
	u64 watched;		/* @finished at the watchdog's last look */
	unsigned int stalls;
};

struct ipath_chip_port {
	struct ipath_chip *chip;
	unsigned int index;
	u64 send;		/* PORT_SEND, under ctrl_lock */
	u64 link;		/* PORT_LINK, without commands; under training.mutex */
	u64 link_mode;
	u8 data_vls;
	/* These make the counters start at probe, and outlast a suspend. */
	u64 counter_offsets[IPATH_CHIP_COUNTERS];
	u64 link_lights;	/* this and @beacon are under gpio_mutex */
	bool beacon;
	struct led_classdev led;
	struct work_struct link_work;
	struct ipath_training training;
	struct ipath_cage cage;
	struct ipath_pio_pool vl15;
	struct ipath_sdma sdma;
	struct ipath_context contexts[IPATH_MAX_CONTEXTS];
};

struct ipath_health {
	/* Keeps a thaw from undoing a failure, or from unmasking a fault that is expected. */
	struct mutex mutex;
	bool failed;
	u64 watched;		/* the faults that this board can have */
	struct ratelimit_state thaws;
	struct work_struct examination;
	struct work_struct report;
	struct delayed_work poll;
};

/* A receive context or an SDMA engine, as a source of interrupts. */
struct ipath_irq_source {
	irq_handler_t handler;
	void *data;
	const char *kind;
	u8 number;
	u8 bit;
	u8 nth_cpu;
};

struct ipath_chip {
	struct pci_dev *pdev;
	struct ipath_device *dev;
	void __iomem *registers;
	void __iomem *small_buffers;
	void __iomem *upper;
	struct workqueue_struct *workqueue;
	unsigned int port_count;
	unsigned int context_count;	/* of each port */
	u32 buffer_stride;
	__le64 *buffer_report;
	dma_addr_t buffer_report_address;
	u64 guid;

	/* For REG_SEND and PORT_SEND. */
	spinlock_t ctrl_lock;
	DECLARE_BITMAP(refused, ALL_BUFFERS);	/* to be disarmed by the user of their pool */
	struct ipath_pio_pool shared;
	/* The shared buffers' latest packets, under that pool's lock. */
	struct ipath_pio_use uses[SHARED_BUFFERS];
	u16 pio_ticket;

	/* For the two copies of registers that follow. */
	struct mutex gpio_mutex;
	u64 gpio_control;
	u16 gpio_output;
	/* For the bus, and for which module listens to it. */
	struct mutex i2c_mutex;
	struct i2c_adapter i2c;
	struct i2c_algo_bit_data i2c_bits;
	/* For REG_SERDES_SELECT and REG_SERDES_TRANSFER. */
	struct mutex serdes_mutex;
	int first_read_request;

	struct ipath_health health;
	unsigned int vectors;		/* that have a handler */
	unsigned int source_count;
	u64 general_sources;		/* those that vector 0 serves */
	struct ipath_irq_source sources[IRQ_SOURCES];
	struct ipath_chip_port ports[IPATH_MAX_PORTS];
};

static inline bool chip_has_failed(const struct ipath_chip *chip)
{
	return READ_ONCE(chip->health.failed);
}

/* The first port has the even contexts, the second the odd ones. */
static inline unsigned int context_number(unsigned int port, unsigned int index)
{
	return index * IPATH_MAX_PORTS + port;
}

/* Each engine owns a share of the large send buffers. */
static inline unsigned int ipath_sdma_buffers(const struct ipath_sdma *sdma)
{
	return LARGE_BUFFERS / sdma->chip->port_count;
}

static inline void __iomem *chip_address(const struct ipath_chip *chip, u32 offset)
{
	if (offset < BAR_SMALL_BUFFERS)
		return chip->registers + offset;
	if (offset < BAR_LARGE_BUFFERS)
		return chip->small_buffers + (offset - BAR_SMALL_BUFFERS);
	return chip->upper + (offset - BAR_LARGE_BUFFERS);
}

static inline u64 chip_read(struct ipath_chip *chip, u32 offset)
{
	return readq(chip_address(chip, offset));
}

/* The chip sees earlier writes to coherent memory before it sees this one. */
static inline void chip_write(struct ipath_chip *chip, u32 offset, u64 value)
{
	writeq(value, chip_address(chip, offset));
}

/* Fills a send buffer. The chip counts dwords, so each is written once. */
static inline void chip_write_buffer(struct ipath_chip *chip, u32 offset, const void *data,
				     u32 bytes)
{
	const __le64 *words = data;
	const __le32 *halves = data;
	void __iomem *buffer = chip_address(chip, offset);
	u32 i;

	for (i = 0; i < bytes / 8; i++)
		writeq_relaxed(le64_to_cpu(words[i]), buffer + 8 * i);
	if (bytes % 8)
		writel_relaxed(le32_to_cpu(halves[2 * i]), buffer + 8 * i);
	/*
	 * Empties the CPU's write-combining buffers. Pairs with the chip, which
	 * must launch this packet before a later one, from whichever CPU or engine.
	 */
	wmb();
}

/* The chip does not take two writes to a send or link control back to back. */
static inline void chip_write_control(struct ipath_chip *chip, u32 offset, u64 value)
{
	chip_write(chip, offset, value);
	chip_write(chip, REG_SCRATCH, 0);
}

/* Returns once the chip has taken all earlier writes. */
static inline void chip_flush(struct ipath_chip *chip)
{
	chip_read(chip, REG_SCRATCH);
}

static inline u32 port_reg(unsigned int port, u32 offset)
{
	return offset + port * PORT_STRIDE;
}

static inline u64 port_read(struct ipath_chip_port *port, u32 offset)
{
	return chip_read(port->chip, port_reg(port->index, offset));
}

static inline void port_write(struct ipath_chip_port *port, u32 offset, u64 value)
{
	chip_write(port->chip, port_reg(port->index, offset), value);
}

static_assert(offsetof(struct ipath_frame, bytes) == offsetofend(struct ipath_frame, control));

/* Writes the PBC, and returns where the bytes for the chip begin. */
static inline const void *ipath_frame_seal(struct ipath_frame *frame)
{
	u32 dwords = ipath_frame_bytes(frame) / 4 + 1;
	u64 control = FIELD_PREP(PBC_DWORDS, dwords) | FIELD_PREP(PBC_PORT, frame->port);

	if (frame->vl == IPATH_VL_MANAGEMENT)
		control |= PBC_VL15;
	else
		control |= FIELD_PREP(PBC_VL, frame->vl);

	/* The delay counts the time of two dwords at 40 Gb/s, beyond what the link itself takes. */
	if (frame->path_rate && frame->path_rate < frame->link_rate)
		control |= FIELD_PREP(PBC_DELAY, DIV_ROUND_UP(dwords, 2) *
				      (DIV_ROUND_UP(FULL_RATE, frame->path_rate) -
				       FULL_RATE / frame->link_rate));
	frame->control = cpu_to_le64(control);
	return (const u8 *)frame + offsetof(struct ipath_frame, control);
}

u64 ipath_counter_read(struct ipath_chip_port *port, enum ipath_link_counter counter);
void ipath_counters_rebase(struct ipath_chip *chip, int sign);

void ipath_health_init(struct ipath_chip *chip);
void ipath_health_prepare(struct ipath_chip *chip);
void ipath_health_start(struct ipath_chip *chip);
void ipath_health_stop(struct ipath_chip *chip);
void ipath_health_alert(struct ipath_chip *chip);
void ipath_health_fail(struct ipath_chip *chip, const char *cause);

int ipath_irq_start(struct ipath_chip *chip);
void ipath_irq_synchronize(struct ipath_chip *chip);
void ipath_irq_stop(struct ipath_chip *chip);

int ipath_links_prepare(struct ipath_chip *chip);

int ipath_pcie_map(struct ipath_chip *chip);
void ipath_pcie_tune(struct ipath_chip *chip);
void ipath_pcie_untune(struct ipath_chip *chip);
int ipath_pcie_reset(struct ipath_chip *chip);

int ipath_pio_init(struct ipath_chip *chip);
void ipath_pio_prepare(struct ipath_chip *chip);
int ipath_pio_start(struct ipath_chip *chip);
void ipath_pio_stop(struct ipath_chip *chip);
void ipath_pio_disarm(struct ipath_chip *chip, unsigned int buffer);
void ipath_pio_recover(struct ipath_chip *chip);
void ipath_port_send_control(struct ipath_chip_port *port, u64 clear, u64 set);

int ipath_receive_prepare(struct ipath_chip *chip);
void ipath_receive_start(struct ipath_chip *chip);
void ipath_receive_stop(struct ipath_chip *chip);

int ipath_sdma_init(struct ipath_chip_port *port);
int ipath_sdma_start(struct ipath_sdma *sdma);
void ipath_sdma_stop(struct ipath_sdma *sdma);
u64 ipath_sdma_newest(struct ipath_sdma *sdma);
bool ipath_sdma_is_busy(struct ipath_sdma *sdma);
void ipath_sdma_watch(struct ipath_sdma *sdma);
void ipath_sdma_reap(struct ipath_sdma *sdma);
void ipath_sdma_empty(struct ipath_sdma *sdma, enum ipath_sdma_state state,
		      enum ipath_sdma_flow flow);
unsigned int ipath_sdma_read_head(struct ipath_sdma *sdma);
void ipath_sdma_refill(struct ipath_sdma *sdma, unsigned int before, unsigned int after);

#endif
