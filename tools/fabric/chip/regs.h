/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The IBA7322's BAR 0, as far as the model gives it meaning. The driver has a header of its own,
 * so that a mistake in one cannot hide the same mistake in the other.
 */
#ifndef FABRIC_CHIP_REGS_H
#define FABRIC_CHIP_REGS_H

/* Regions */
#define BAR_SIZE		0x400000
#define PORT_STRIDE		0x1000	/* from a register or counter of port 1 to port 2's */
#define PORT_REGISTERS		0x1000
#define AVAILABILITY		0x3000
#define MSIX_TABLE		0x8000
#define MSIX_PENDING		0x9000
#define COUNTERS		0x11000
#define PORT_COUNTERS		0x12000
#define EAGER_TABLE		0x14000
#define EAGER_TABLE_END		0x38000
#define TID_TABLE		0x50000
#define TID_TABLE_END		0x62000
#define EMPHASIS_TABLES		0xd0000
#define EMPHASIS_TABLES_END	0xd2000
#define SMALL_BUFFER_BASE	0x100000
#define LARGE_BUFFER_BASE	0x180000
#define CONTEXT_PAGES		0x200000
#define CONTEXT_STRIDE		0x10000

#define VECTORS			32
#define CONTEXTS		18
#define TIDS_PER_CONTEXT	512
#define SHARED_EAGER_ENTRIES	2048	/* of contexts 0 and 1 */
#define SMALL_BUFFERS		128
#define LARGE_BUFFERS		32
#define FIRST_VL15_BUFFER	(SMALL_BUFFERS + LARGE_BUFFERS)
#define SEND_BUFFERS		(FIRST_VL15_BUFFER + 2)
#define SMALL_BUFFER_SIZE	0x880
#define SMALL_BUFFER_STRIDE	0x1000
#define LARGE_BUFFER_SIZE	0x1080
#define LARGE_BUFFER_STRIDE	0x2000
#define AVAILABILITY_WORDS	6

/* Chip registers */
#define R_REVISION		0x000
#define   REVISION_BOARD	BITS(39, 32)
#define R_CONTROL		0x008
#define   CONTROL_RESET		BIT(0)
#define   CONTROL_FREEZE	BIT(1)
#define R_PAGE_ALIGN		0x010
#define R_CONTEXT_COUNT		0x018
#define R_COUNTER_BASE		0x028
#define R_AVAILABILITY_BASE	0x030
#define R_CONTEXT_BASE		0x038
#define R_INT_MASK		0x068
#define R_INT_STATUS		0x070
#define R_INT_CLEAR		0x078
#define   INT_RECEIVE(context)	BIT(context)
#define   INT_BUFFER_FREE	BIT(23)
#define   INT_GPIO		BIT(28)
#define   INT_CHIP_ERROR	BIT(29)
#define   INT_PORT_ERROR(port)	BIT(30 + (port))
#define   INT_CLEANED(port)	BIT(56 + (port))
#define   INT_IDLE(port)	BIT(58 + (port))
#define   INT_PROGRESS(port)	BIT(60 + (port))
#define   INT_DESCRIPTOR(port)	BIT(62 + (port))
#define R_ERROR_MASK		0x080
#define R_ERROR_STATUS		0x088
#define R_ERROR_CLEAR		0x090
#define   E_EAGER_FULL		BIT(12)
#define   E_HEADERS_FULL	BIT(13)
#define   E_WRONG_PORT		BIT(26)
#define   E_BUSY_BUFFER		BIT(35)
#define   E_VL_MISMATCH		BIT(36)
#define   E_VL15_BY_PIO		BIT(55)
#define   E_VL15_BY_SDMA	BIT(56)
#define   E_BAD_ADDRESS		BIT(61)
#define   E_HARDWARE		BIT(62)
#define   E_WAS_RESET		BIT(63)
#define R_HARDWARE_MASK		0x098
#define R_HARDWARE_STATUS	0x0a0
#define R_HARDWARE_CLEAR	0x0a8
#define   HE_SEND_PARITY(port)	BIT(13 + 2 * (port))
#define   HE_READ_TIMEOUT	BIT(30)
#define   HE_MEMORY		BIT(48)
#define R_DIAGNOSTICS		0x0b0
#define   DIAG_WRITE_COUNTERS	BIT(61)
#define R_PIN_STATUS		0x0c0
#define   PINS_MEMORY_TESTED	BIT(14)
#define   PINS_LEVEL		BITS(63, 48)
#define R_PIN_CONTROL		0x0c8
#define   PINS_INVERT		BITS(47, 32)
#define   PINS_DRIVE		BITS(63, 48)
#define R_GPIO_OUT		0x0e0
#define R_GPIO_MASK		0x0e8
#define R_GPIO_STATUS		0x0f0
#define R_GPIO_CLEAR		0x0f8
#define R_RECEIVE		0x100
#define   RECEIVE_INTERRUPT(n)	BIT(20 + (n))
#define   RECEIVE_LAYOUT	BITS(42, 41)
#define R_HEADER_SPLIT		0x110
#define R_HEADER_COUNT		0x118
#define R_HEADER_DWORDS		0x120
#define R_TID_BASE		0x128
#define R_TID_COUNT		0x130
#define R_EAGER_BASE		0x138
#define R_EAGER_COUNT		0x140
#define R_FEATURES		0x190
#define R_ACTIVE_FEATURES	0x198
#define R_SEND			0x1c0
#define   SEND_FREE_INTERRUPT	BIT(1)
#define   SEND_PUBLISH		BIT(2)
#define   SEND_DISARM_BUFFER	BITS(23, 16)
#define   SEND_THRESHOLD	BITS(28, 24)
#define   SEND_DISARM		BIT(31)
#define R_BUFFER_BASES		0x1c8
#define R_BUFFER_SIZES		0x1d0
#define R_BUFFER_COUNTS		0x1d8
#define R_AVAILABILITY_ADDRESS	0x1e0
#define R_BUFFER_ERRORS		0x240	/* three words, a bit a buffer */
#define R_HEADER_ADDRESS(n)	(0x280 + 8 * (n))
#define R_SERDES_SELECT		0x460
#define   SERDES_TAKEN		BIT(0)
#define   SERDES_BLOCK		BITS(2, 1)
#define   SERDES_PORT_BLOCK	2	/* port 1's */
#define R_SERDES_TRANSFER	0x468
#define   SERDES_ADDRESS	BITS(26, 17)
#define   SERDES_WRITE		BIT(27)
#define   SERDES_READY		BIT(31)
#define   SERDES_DATA		BITS(63, 32)
#define R_VECTOR_MAP		0x540	/* six words, twelve status bits each */
#define R_INT_GRANTED		0x570
#define R_RECEIVE_DELAY(n)	(0xc00 + 8 * (n))
#define   DELAY_TICKS		BITS(15, 0)

/* Port registers, at port 1's offsets */
#define P_COUNTER_BASE		0x1028
#define P_ERROR_MASK		0x1080
#define P_ERROR_STATUS		0x1088
#define P_ERROR_CLEAR		0x1090
#define   PE_RX_FORMAT		BIT(0)
#define   PE_RX_VCRC		BIT(1)
#define   PE_RX_ICRC		BIT(2)
#define   PE_RX_TOO_LONG	BIT(4)
#define   PE_RX_LENGTH		BIT(6)
#define   PE_RX_VL		BIT(8)
#define   PE_RX_VERSION		BIT(11)
#define   PE_RX_BAD_EAGER	BIT(14)
#define   PE_RX_HEADER_LENGTH	BIT(15)
#define   PE_TX_TOO_SHORT	BIT(29)
#define   PE_TX_TOO_LONG	BIT(30)
#define   PE_TX_LENGTH		BIT(32)
#define   PE_TX_DROPPED_SMP	BIT(33)
#define   PE_TX_DROPPED_DATA	BIT(34)
#define   PE_TX_VL		BIT(37)
#define   PE_TX_BUFFER		BIT(38)
#define   PE_SDMA_GENERATION	BIT(39)
#define   PE_SDMA_OVERRUN	BIT(40)
#define   PE_SDMA_TAIL		BIT(41)
#define   PE_SDMA_ADDRESS	BIT(42)
#define   PE_SDMA_FIRST		BIT(43)
#define   PE_SDMA_EMPTY		BIT(45)
#define   PE_SDMA_GAP		BIT(46)
#define   PE_SDMA_ALIGNMENT	BIT(48)
#define   PE_SDMA_HALTED	BIT(49)
#define   PE_VL15_BUFFER	BIT(54)
#define   PE_LINK_CHANGED	BIT(58)
#define P_RECEIVE		0x1100
#define   RX_CONTEXTS		BITS(17, 0)
#define   RX_ENABLE		BIT(39)
#define   RX_MAP_QPS		BIT(40)
#define   RX_ANY_PKEY		BIT(41)
#define P_QP_MAP		0x1110	/* six words, six entries each */
#define P_PKEYS			0x1168
#define P_MULTICAST_CONTEXT	0x1170
#define P_SDMA_IDLE_DELAY	0x1188
#define P_SDMA_PROGRESS		0x1190
#define P_SEND			0x11c0
#define   TX_DISCARD		(BIT(1) | BIT(13) | BIT(14))
#define   TX_DRAIN_LAUNCHED	BIT(13)
#define   TX_ENABLE		BIT(3)
#define   TX_SDMA_CLEAN		BIT(8)
#define   TX_SDMA_INTERRUPTS	BIT(9)
#define   TX_SDMA_ENABLE	BIT(11)
#define   TX_SDMA_HALT		BIT(12)
#define P_SDMA_BASE		0x11f8
#define P_SDMA_RING		0x1200
#define   RING_LENGTH		BITS(15, 0)
#define   RING_GENERATION	BITS(17, 16)
#define   RING_CHECK		BIT(18)
#define P_SDMA_TAIL		0x1208
#define P_SDMA_HEAD		0x1210
#define P_SDMA_HEAD_ADDRESS	0x1218
#define P_SDMA_BUFFERS		0x1220	/* three words, a bit a buffer */
#define P_SDMA_STATUS		0x1238
#define   SDMA_EMPTY		(BIT(25) | BIT(30))
#define   SDMA_HALTED		BIT(61)
#define P_LINK_STATUS		0x1540
#define   STATUS_TRAINING	BITS(4, 0)
#define   STATUS_STATE		BITS(7, 5)
#define   STATUS_DDR		BIT(8)
#define   STATUS_4X		BIT(9)
#define   STATUS_QDR		BIT(29)
#define P_LINK_HEARTBEAT	0x1548
#define P_LINK_CONTROL		0x1560
#define   LINK_PHYS_COMMAND	BITS(18, 16)
#define   LINK_STATE_COMMAND	BITS(20, 19)
#define   LINK_MAX_DWORDS	BITS(31, 21)
#define   LINK_LAST_VL		BITS(50, 48)
#define   LINK_ENABLE		BIT(61)
#define   LINK_LOOPBACK		BIT(63)
#define P_LINK_OPTIONS		0x1568
#define   OPTIONS_SPEEDS	BITS(4, 2)
#define   OPTIONS_WIDTHS	BITS(6, 5)
#define P_LINK_TIMING		0x1570
#define P_CODING		0x15d8
#define   CODING_RESET		BITS(2, 0)
#define P_SERDES_CONTROL	0x15e0
#define P_QDR_ADAPTATION	0x1660

/* Counters */
#define C_INTERRUPTS		0x11000
#define C_OVERFLOWS(context)	(0x110e8 + 8 * (context))
#define PC_DESCRIPTORS		0x12010
#define PC_TX_BAD_VL		0x12018
#define PC_TX_PACKETS		0x12020
#define PC_TX_DWORDS		0x12030
#define PC_TX_TOO_LONG		0x12040
#define PC_TX_DROPPED		0x12058
#define PC_RX_DROPPED		0x12060
#define PC_RX_PACKETS		0x12068
#define PC_RX_DWORDS		0x12078
#define PC_RX_BAD_LENGTH	0x12080
#define PC_RX_TOO_LONG		0x12088
#define PC_RX_BAD_ICRC		0x12090
#define PC_RX_BAD_VCRC		0x12098
#define PC_RX_BAD_VERSION	0x120a8
#define PC_RX_MALFORMED		0x120b0
#define PC_RX_MARKED_BAD	0x120b8
#define PC_RX_OVERRUNS		0x120c8
#define PC_RX_BAD_PKEY		0x120e0
#define PC_LINK_DOWNED		0x12180
#define PC_SYMBOL_ERRORS	0x12188
#define PC_LINK_CHANGES		0x12190
#define PC_LINK_RECOVERIES	0x12198
#define PC_EXCESS_OVERRUNS	0x121a8
#define PC_LINK_INTEGRITY	0x121b0
#define PC_RX_BAD_VL		0x121b8
#define PC_RX_VL15_DROPPED	0x121c8
#define PC_RX_BAD_CONTEXT	0x121d8

/* A context's page */
#define U_HEADER_TAIL		0x00
#define U_HEADER_HEAD		0x08
#define   HEAD_POSITION		BITS(31, 0)
#define   HEAD_ARM		BITS(47, 32)
#define U_EAGER_TAIL		0x10
#define U_EAGER_HEAD		0x18
#define U_FLOW_TABLE		0x1000
#define U_FLOW_TABLE_END	0x1100

/* The control word that leads each packet to be sent */
#define PBC_SIZE		8
#define PBC_DWORDS		BITS(10, 0)
#define PBC_DELAY		BITS(47, 32)
#define PBC_PORT		BIT(58)
#define PBC_VL			BITS(61, 59)
#define PBC_VL15		BIT(63)

/* An SDMA descriptor's first word; the second holds address bits 47:32 */
#define DESCRIPTOR_SIZE		16
#define D_OFFSET		BITS(10, 0)
#define D_LAST			BIT(11)
#define D_FIRST			BIT(12)
#define D_WRITE_HEAD		BIT(13)
#define D_LARGE			BIT(14)
#define D_INTERRUPT		BIT(15)
#define D_DWORDS		BITS(26, 16)
#define D_GENERATION		BITS(31, 30)
#define D_ADDRESS		BITS(63, 32)

/* An eager table entry */
#define EAGER_ADDRESS		BITS(36, 0)	/* in units of 2 KiB */
#define EAGER_SIZE		BITS(39, 37)	/* 1 KiB << this; 0 is invalid */

/* The flags that end a header queue entry */
#define RHF_SIZE		8
#define RHF_DWORDS		BITS(10, 0)
#define RHF_TYPE		BITS(13, 11)
#define   TYPE_PLAIN		2
#define   TYPE_ERROR		3
#define RHF_EAGER_INDEX		BITS(27, 16)
#define RHF_EAGER_USED		BIT(31)
#define RHF_SEQUENCE		BITS(35, 32)
#define   LAST_SEQUENCE		13
#define RHF_OFFSET		BITS(46, 36)
#define RHF_BAD_TID		BIT(57)
#define RHF_BAD_HEADER		BIT(58)
#define RHF_BAD_MTU		BIT(59)
#define RHF_BAD_LENGTH		BIT(60)
#define RHF_BAD_VCRC		BIT(62)
#define RHF_BAD_ICRC		BIT(63)
#define RHF_ERRORS		BITS(63, 55)
#define RHF_UNDEFINED		(BITS(15, 14) | BITS(30, 28) | BITS(54, 47))

#endif
