/* SPDX-License-Identifier: GPL-2.0 */
/* The model of one IBA7322, and what its parts and its attachment call in each other. */
#ifndef FABRIC_CHIP_H
#define FABRIC_CHIP_H

#include "regs.h"
#include "silicon.h"
#include "fault.h"
#include "memory.h"

#define MAX_NODES	64
#define MAX_CARDS	4
#define MAX_PORTS	2
#define EEPROM_SIZE	128
#define MODULE_PAGE	128
#define SERDES_REGISTERS (6 * 64)
#define JOURNAL_ENTRIES	4096
#define JOURNAL_TEXT	56

/* What the chip asks of its PCI function. */
struct attachment {
	void (*interrupt)(struct attachment *attachment, unsigned int vector);
	/* The driver has reset the chip, or the card has vanished or come back. */
	void (*reset)(struct attachment *attachment);
	/* Whether any enabled interrupt source is pending now. */
	void (*set_line)(struct attachment *attachment, bool pending);
};

enum machine_fault {
	MACHINE_HEADER_OVERFLOW,
	MACHINE_EAGER_OVERFLOW,
	MACHINE_SDMA_HALT,
	MACHINE_PIO_PARITY,
	MACHINE_FREEZE,
	MACHINE_LOST_INTERRUPT,
	MACHINE_MEMORY_ERROR,
	MACHINE_VANISH,
	MACHINE_RETURN,
	MACHINE_FAULTS
};

enum buffer_state {
	BUFFER_FREE,
	BUFFER_FILLING,
	BUFFER_QUEUED, /* launched, and waiting for the link */
	BUFFER_HELD, /* sent, but kept busy by `buffers hold` */
	BUFFER_SPOILT, /* ignores writes until it is disarmed */
};

struct send_buffer {
	enum buffer_state state;
	u32 written; /* bytes, with the PBC */
	u64 pbc;
	bool fetched; /* an SDMA engine has filled it */
	struct packet *packet; /* while filling */
};

struct sdma {
	u32 head, generation;
	bool checks_generation, faulted;
	bool reported; /* the halted error was raised for this fault; a freeze raises none */
	u64 fetched; /* descriptors, ever */
	u32 progress; /* descriptors since the last progress interrupt */
	/* The packet being gathered */
	struct packet *packet;
	u64 pbc;
	u32 gathered; /* bytes, with the PBC */
	bool large;
	bool finishing; /* it has been told to halt, and first wants credit for its packet */
	struct timer cleaning, halting, idling;
	struct pace pace;
};

/* What is in a QSFP cage. */
struct module {
	bool absent, answers, paged;
	bool was_reset, was_called; /* since it had power, and since it was selected */
	u8 page;
	u8 cable[MODULE_PAGE]; /* the upper half of page 0 */
};

enum training_mood { TRAINING_STEADY, TRAINING_RECOVERING, TRAINING_CHASING };

struct port {
	struct chip *chip;
	unsigned int index; /* from 0 */
	u64 *regs; /* shifted so that port 1's offsets reach this port's registers */
	struct link link;
	struct injector injector;
	struct queue launched[LANES]; /* PIO packets */
	struct sdma sdma;
	struct module module;
	u16 serdes[SERDES_REGISTERS];
	bool has_bad_lane;
	enum training_mood mood;
	struct timer chase;
	bool dropping_link; /* by its own command */
	enum link_state commanded;
	struct timer obeying;
};

/* A header queue, which counts dwords, or an eager ring, which counts entries. */
struct ring {
	u32 head, tail;
	struct timer patience; /* runs while the ring is full and a packet waits */
	bool overflowing; /* patience has run out, and the driver has freed nothing since */
};

struct context {
	struct chip *chip;
	bool enabled;
	unsigned int sequence;
	u32 interrupt_count; /* of unread packets at which it interrupts; 0 unless it is armed */
	struct timer delay; /* runs while fewer are unread */
	bool head_written; /* since it was enabled */
	u64 first_head_write; /* of a pair */
	struct ring headers, eager;
};

struct i2c {
	enum { I2C_IDLE, I2C_SELECT, I2C_ADDRESS, I2C_WRITE, I2C_READ } phase;
	bool clock, data; /* the lines, as last seen */
	bool pulls_data;
	unsigned int stretch; /* reads of the pins for which a module holds the clock low */
	unsigned int bits; /* clock pulses so far in this byte; the ninth acknowledges */
	u8 byte, address;
	struct port *cage; /* of the module that is addressed; NULL for the EEPROM */
};

struct board {
	u16 pins, edges_seen;
	struct i2c i2c;
};

struct journal {
	u32 count;
	struct {
		u64 time;
		char text[JOURNAL_TEXT];
	} entries[JOURNAL_ENTRIES];
};

/* What the `counters` command shows. A reset does not clear them. */
struct chip_stats {
	u64 register_reads, register_writes, interrupts;
	u64 packets_sent, packets_received;
	u64 pio_packets, pio_bytes, sdma_packets, sdma_bytes;
	u64 rate_delay;
	u64 header_overflows, eager_overflows, machine_faults;
};

struct chip {
	unsigned int node, card, port_count, vector_count;
	u64 revision;
	u64 guid; /* 0 for the one that follows from the card's place */
	struct task task;
	struct attachment *attachment;
	struct memory memory;
	bool attached, bus_master, vanished;
	u32 pending_faults[MACHINE_FAULTS]; /* how often each has yet to strike */
	bool holds_buffers, release_unannounced;
	unsigned int releases; /* since the availability was last copied */
	unsigned int serdes_polls; /* until the transfer is over */
	u64 deaf_until; /* after a reset */
	bool interrupts_changed;
	u32 echoes; /* vectors whose message comes a second time */
	struct timer echo;
	u64 levels; /* the interrupt status bits that follow a standing cause */
	struct chip_stats stats;
	struct port ports[MAX_PORTS];
	struct send_buffer buffers[SEND_BUFFERS];
	struct context contexts[CONTEXTS];
	struct board board;
	u8 eeprom[EEPROM_SIZE];
	u64 regs[EMPHASIS_TABLES_END / 8];
	struct trace trace;
	struct journal journal;
};

/* A register of a chip or of a port, as an lvalue. */
#define REG(unit, offset)	((unit)->regs[(offset) / 8])

#define for_each_port(port, chip) \
	for (struct port *port = (chip)->ports; port < (chip)->ports + (chip)->port_count; port++)

static inline bool chip_is_frozen(const struct chip *chip)
{
	return REG(chip, R_CONTROL) & CONTROL_FREEZE;
}

/* chip.c */
struct chip *chip_new(unsigned int node, unsigned int card, unsigned int port_count);
void chip_reset(struct chip *chip);
u64 chip_read(struct chip *chip, u32 offset, u32 length);
void chip_write(struct chip *chip, u32 offset, const void *data, u32 length);
__printf(2, 3) void misuse(const struct chip *chip, const char *format, ...);
bool chip_dma_read(struct chip *chip, u64 address, void *data, u32 length, const char *what);
bool chip_dma_write(struct chip *chip, u64 address, const void *data, u32 length, const char *what);
bool chip_dma_reaches(struct chip *chip, enum dma_access access, u64 address, u32 length,
		      const char *what);
void chip_dma_store(struct chip *chip, u64 address, const u64 *words, u32 count, const char *what);

/* interrupt.c */
void interrupt_raise(struct chip *chip, u64 bits);
void interrupt_clear(struct chip *chip, u64 bits);
u64 interrupt_status(struct chip *chip);
void interrupt_flush(struct chip *chip);
void interrupt_reset(struct chip *chip);
u64 interrupt_delay(u64 ticks);
void chip_error(struct chip *chip, u64 errors);
void port_error(struct port *port, u64 errors);

/* machine.c */
extern const char *const machine_fault_names[MACHINE_FAULTS];

void machine_cause(struct port *port, enum machine_fault fault);
bool machine_strikes(struct chip *chip, enum machine_fault fault);
void machine_hardware_error(struct chip *chip, u64 cause);
void machine_sum_errors(struct chip *chip);

/* board.c */
void board_build(struct chip *chip);
void board_reset(struct chip *chip);
void board_update_pins(struct chip *chip);
void board_swap_module(struct port *port, const struct module *module);
u64 board_read_pins(struct chip *chip);
bool board_selects_module(const struct port *port);

/* i2c.c */
void i2c_update(struct chip *chip, bool clock, bool data);

/* serdes.c */
void serdes_transfer(struct chip *chip, u64 request);
u64 serdes_poll(struct chip *chip);
bool serdes_runs(struct port *port);
void serdes_reset(struct port *port);

/* journal.c */
__printf(2, 3) void journal_note(struct chip *chip, const char *format, ...);
void journal_write(struct chip *chip, const struct port *port, u32 offset, u64 value);

/* link.c */
void port_link_init(struct port *port);
void port_link_control(struct port *port, u64 value);
void port_link_options(struct port *port);
void port_link_power(struct port *port);
void port_link_disturb(struct port *port, enum training_mood mood);
u64 port_link_status(const struct port *port);

/* pio.c */
void pio_write(struct chip *chip, u32 offset, const u8 *data, u32 length);
void pio_control(struct chip *chip, u64 value);
void pio_sent(struct chip *chip, unsigned int number);
void pio_spoil(struct chip *chip, unsigned int number);
void pio_leave_dirty(struct chip *chip);
void pio_publish(struct chip *chip);
void pio_hold(struct chip *chip, bool hold);
void pio_reset(struct chip *chip);

/* sdma.c */
void sdma_control(struct port *port, u64 before, u64 value);
void sdma_set_ring(struct port *port, u64 value);
void sdma_set_tail(struct port *port, u64 value);
u64 sdma_status(const struct port *port);
u32 sdma_backlog(const struct port *port);
bool sdma_owns_buffer(const struct port *port, unsigned int number);
bool sdma_can_fetch(const struct port *port);
void sdma_fetch(struct port *port);
void sdma_finish_halt(struct port *port);
u64 sdma_head(const struct port *port);
void sdma_reset(struct port *port);

/* send.c */
enum engine { BY_PIO, BY_SDMA };

bool send_check(struct port *port, u64 pbc, const struct packet *packet);
bool send_is_refused(const struct port *port, const struct packet *packet);
bool send_has_credit(const struct port *port);
void send_launch(struct port *port, struct packet *packet);
void send_cancel(struct port *port, unsigned int buffer);
void send_packet(struct port *port, struct packet *packet, enum engine engine);
void send_control(struct port *port, u64 value);
bool send_run(struct port *port);

/* context.c */
void contexts_update(struct chip *chip);
void contexts_reset(struct chip *chip);
u32 context_eager_count(const struct chip *chip, unsigned int number);
bool context_read(struct chip *chip, unsigned int number, u32 offset, u64 *value);
bool context_write(struct chip *chip, unsigned int number, u32 offset, u64 value);
bool context_must_wait(struct chip *chip, unsigned int number, const struct packet *packet);
void context_deliver(struct port *port, unsigned int number, const struct packet *packet,
		     u64 errors);

/* receive.c */
bool receive_run(struct port *port);

#endif
