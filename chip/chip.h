/* SPDX-License-Identifier: GPL-2.0 */
/*
 * All that the transport may know of the chip, and all that the chip may know
 * of the transport. Ports count from 0 here.
 */
#ifndef IPATH_CHIP_H
#define IPATH_CHIP_H

#include <linux/pci.h>
#include <linux/types.h>

#include "upcalls.h"

#define IPATH_PCI_DEVICE	0x7322

/* A read that comes during the memory test after a reset can end in a machine check. */
#define IPATH_RESET_MS		7000
#define IPATH_OUI		0x001175

#define IPATH_MAX_PORTS		2
#define IPATH_MAX_CONTEXTS	4	/* receive contexts of one port */
#define IPATH_MAX_MTU		4096
#define IPATH_MAX_HEADER	88	/* LRH, GRH, BTH and AtomicETH */
#define IPATH_HEADER_ENTRY	120	/* room for headers in a header queue's entry */
#define IPATH_MAX_PIO_PAYLOAD	256
#define IPATH_MAX_PIECES	3	/* of a payload that the chip reads in place */
#define IPATH_SDMA_PACKETS	256
/* One slot stays empty, or a full ring could look like an empty one. */
#define IPATH_SDMA_ROOM		(IPATH_SDMA_PACKETS - 1)
#define IPATH_SDMA_BURST	16	/* packets that are queued together */
#define IPATH_VL_ARB_ENTRIES	16
#define IPATH_VL_MANAGEMENT	15

/* Packets to this QP number and the next are taken for another protocol. */
#define IPATH_RESERVED_QPN	0x656b78

struct ipath_chip;
struct ipath_context;
struct ipath_device;
struct ipath_rx;

struct ipath_chip_info {
	u64 guid;
	u32 revision;
	u8 ports;
	u8 contexts;
	const char *board;
	char serial[17];
};

struct ipath_chip *ipath_chip_create(struct pci_dev *pdev, struct ipath_chip_info *info);
int ipath_chip_start(struct ipath_chip *chip, struct ipath_device *dev);
void ipath_chip_stop(struct ipath_chip *chip);
void ipath_chip_suspend(struct ipath_chip *chip);
void ipath_chip_resume(struct ipath_chip *chip);
void ipath_chip_abandon(struct ipath_chip *chip, const char *cause);
bool ipath_chip_is_lost(const struct ipath_chip *chip);
void ipath_chip_destroy(struct ipath_chip *chip);

/* The link. Values are encoded as in PortInfo. Callers serialise, and may sleep. */

#define IPATH_WIDTHS		0x3	/* 1X and 4X */
#define IPATH_SPEEDS		0x7	/* SDR, DDR and QDR */
#define IPATH_DATA_VLS		2	/* each needs receive space for a few packets */

struct ipath_link_status {
	u8 state;
	u8 physical;
	u8 width;
	u8 speed;
};

struct ipath_link_config {
	u16 lid;
	u8 lmc;
	u8 widths;
	u8 speeds;
	u8 data_vls;		/* a count */
	u8 vl_high_limit;
	u8 physical_errors;
	u8 overrun_errors;
	bool sleep_when_down;
};

struct ipath_vl_weight {
	u8 vl;
	u8 weight;
};

void ipath_link_read(struct ipath_chip *chip, unsigned int port, struct ipath_link_status *status);
void ipath_link_configure(struct ipath_chip *chip, unsigned int port,
			  const struct ipath_link_config *config);
void ipath_link_command(struct ipath_chip *chip, unsigned int port, u8 state, u8 physical);
void ipath_link_arbitrate(struct ipath_chip *chip, unsigned int port, bool high,
			  const struct ipath_vl_weight *table);

void ipath_link_admit_pkeys(struct ipath_chip *chip, unsigned int port, const u16 *pkeys,
			    unsigned int count);

enum ipath_link_counter {
	IPATH_LINK_SYMBOL_ERRORS,
	IPATH_LINK_RECOVERIES,
	IPATH_LINK_MALFORMED,
	IPATH_LINK_NOISY_COUNTERS,	/* those above also count before a link is Active */
	IPATH_LINK_DOWNED = IPATH_LINK_NOISY_COUNTERS,
	IPATH_LINK_RECEIVE_ERRORS,
	IPATH_LINK_REMOTE_ERRORS,
	IPATH_LINK_SEND_DISCARDS,
	IPATH_LINK_INTEGRITY_ERRORS,
	IPATH_LINK_OVERRUNS,
	IPATH_LINK_VL15_DROPPED,
	IPATH_LINK_SENT_DWORDS,
	IPATH_LINK_RECEIVED_DWORDS,
	IPATH_LINK_SENT_PACKETS,
	IPATH_LINK_RECEIVED_PACKETS,
	IPATH_LINK_COUNTERS,		/* those above are the performance agent's */
	IPATH_CHIP_ICRC_ERRORS = IPATH_LINK_COUNTERS,
	IPATH_CHIP_VCRC_ERRORS,
	IPATH_CHIP_LPCRC_ERRORS,
	IPATH_CHIP_LENGTH_ERRORS,
	IPATH_CHIP_FLOW_CONTROL_ERRORS,
	IPATH_CHIP_LINK_OVERFLOWS,
	IPATH_CHIP_CONTEXT_OVERFLOWS,
	IPATH_CHIP_RECEIVE_DROPS,
	IPATH_CHIP_SEND_DROPS,
	IPATH_CHIP_SEND_UNDERRUNS,
	IPATH_CHIP_CREDIT_STALLS,
	IPATH_CHIP_LINK_CHANGES,
	IPATH_CHIP_PORT_COUNTERS,	/* those below are the card's; ask its first port */
	IPATH_CHIP_INTERRUPTS = IPATH_CHIP_PORT_COUNTERS,
	IPATH_CHIP_BUS_STALLS,
	IPATH_CHIP_COUNTERS
};

u64 ipath_link_count(struct ipath_chip *chip, unsigned int port, enum ipath_link_counter counter);

/* The cable. These may sleep. */

#define IPATH_CABLE_TEXT	16
#define IPATH_LEAST_LOSS_DB	2
#define IPATH_MOST_LOSS_DB	16

/* Bytes 128 to 211 of a QSFP module. Text is padded with spaces; 0 is a number not given. */
struct ipath_cable {
	u8 reserved0[18];
	u8 metres;
	u8 technology;
	char vendor[IPATH_CABLE_TEXT];
	u8 speeds;
	u8 oui[3];
	char part[IPATH_CABLE_TEXT];
	u8 revision[2];
	u8 loss_db[2];		/* of copper, at 2.5 and 5 GHz */
	u8 reserved1[3];
	u8 checksum;		/* of all that is above */
	u8 options[4];
	char serial[IPATH_CABLE_TEXT];
};

int ipath_cable_describe(struct ipath_chip *chip, unsigned int port, struct ipath_cable *info);
u8 ipath_cable_override(struct ipath_chip *chip, unsigned int port);
void ipath_cable_set_override(struct ipath_chip *chip, unsigned int port, u8 loss_db);

/* Receiving. Only the context's current owner calls these, and needs no lock. */

struct ipath_arrival {
	const u8 *header;
	const u8 *payload;	/* NULL if the chip stored none */
	/* Bytes at @header. The chip has split the packet there, unless it is a whole entry. */
	u32 header_room;
	u32 length;		/* of the packet, without CRCs; 0 if it is damaged */
	bool overflowed;	/* there was no buffer for its payload */
};

struct ipath_context *ipath_context_bind(struct ipath_chip *chip, unsigned int port,
					 unsigned int index, struct ipath_rx *rx);
unsigned int ipath_context_of_qpn(const struct ipath_chip *chip, u32 qpn);
bool ipath_context_next(struct ipath_context *context, struct ipath_arrival *arrival);
bool ipath_context_consumed(const struct ipath_context *context);
void ipath_context_release(struct ipath_context *context, bool arm);
void ipath_context_rewind(struct ipath_context *context);

/* Sending. */

struct ipath_frame {
	u8 port;
	u8 vl;
	u8 path_rate;		/* in units of 2.5 Gb/s; 0 is the link's */
	u8 link_rate;
	u16 header_bytes;
	u16 payload_bytes;	/* without the pad */
	__le64 control;		/* the chip's; it goes out in one piece with @bytes */
	u8 bytes[IPATH_MAX_HEADER + IPATH_MAX_PIO_PAYLOAD];
};

static inline u32 ipath_frame_bytes(const struct ipath_frame *frame)
{
	return frame->header_bytes + ALIGN(frame->payload_bytes, 4);
}

/*
 * These take a frame that holds its payload and pad, and return 0 if no buffer is
 * free. The first otherwise returns a ticket for ipath_pio_is_waiting().
 */
u16 ipath_pio_send(struct ipath_chip *chip, struct ipath_frame *frame);
bool ipath_pio_send_reserved(struct ipath_context *context, struct ipath_frame *frame);
bool ipath_pio_is_waiting(struct ipath_chip *chip, unsigned int port, u16 ticket);

/* Bytes of a payload that are contiguous in memory. */
struct ipath_piece {
	const void *memory;
	u32 bytes;
	dma_addr_t address;	/* DMA_MAPPING_ERROR unless it is mapped for the card */
};

/*
 * Packets that enter an SDMA ring together. The caller sets the first four fields, begins
 * the burst, loads each packet, and ends the burst.
 */
struct ipath_burst {
	struct ipath_piece *pieces;	/* of all the payloads, or NULL; loading uses them up */
	u64 *tickets;			/* by port; set if the chip will read @pieces in place */
	const void *sender;		/* for ipath_sdma_withdraw(), or NULL */
	bool interrupt;			/* somebody will wait for the ticket without polling */

	bool in_place;
	unsigned int taken;
	unsigned int loaded;
	struct ipath_sdma *sdma;
	struct ipath_sdma_slot *slots[IPATH_SDMA_BURST];
};

/*
 * A ticket names a packet in an engine's ring. It is done once the chip has
 * finished with that packet and all before it. Ticket 0 is always done.
 */
static inline unsigned int ipath_ticket_port(u64 ticket)
{
	return ticket % IPATH_MAX_PORTS;
}

int ipath_sdma_begin(struct ipath_chip *chip, unsigned int port, struct ipath_burst *burst,
		     unsigned int packets);
void *ipath_sdma_load(struct ipath_burst *burst, struct ipath_frame *frame);
bool ipath_sdma_end(struct ipath_burst *burst, unsigned int packets, u64 *ticket);
void ipath_sdma_launch(struct ipath_chip *chip, unsigned int port);
unsigned int ipath_sdma_room(struct ipath_chip *chip, unsigned int port, unsigned int *depth);
void ipath_sdma_reap_late(struct ipath_chip *chip, unsigned int port);
bool ipath_sdma_is_stalled(struct ipath_chip *chip, unsigned int port);
bool ipath_sdma_done(struct ipath_chip *chip, u64 ticket);
bool ipath_sdma_poll(struct ipath_chip *chip, u64 ticket);
bool ipath_sdma_has_let_go(struct ipath_chip *chip, u64 ticket);
bool ipath_sdma_recall(struct ipath_chip *chip, u64 ticket);
u64 ipath_sdma_withdraw(struct ipath_chip *chip, u64 ticket, const void *sender);
bool ipath_sdma_is_dropped(struct ipath_chip *chip, u64 ticket);
void ipath_sdma_await_withdrawal(struct ipath_chip *chip, u64 ticket);
bool ipath_sdma_is_stuck(struct ipath_chip *chip, unsigned int port);
void ipath_sdma_discard(struct ipath_chip *chip, unsigned int port);

#endif
