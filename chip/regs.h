/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The registers of the IBA7322 that the driver uses. All are 64 bits wide. The comment on
 * each begins with its name in ib_qib, which is the chip's only documentation.
 */
#ifndef IPATH_REGS_H
#define IPATH_REGS_H

#include <linux/bitfield.h>
#include <linux/bits.h>

/* Registers come first in the BAR; the contexts' pages follow the large and VL15 buffers. */
#define BAR_SMALL_BUFFERS	0x100000
#define BAR_LARGE_BUFFERS	0x180000
#define BAR_END			0x320000

#define REG_REVISION		0x0000	/* Revision */
#define   REVISION_BOARD	GENMASK_ULL(39, 32)
#define   REVISION_SOFTWARE	GENMASK_ULL(31, 24)
#define   REVISION_MINOR	GENMASK_ULL(7, 0)
#define REG_CONTROL		0x0008	/* Control */
#define   CONTROL_RESET		BIT_ULL(0)
#define   CONTROL_FREEZE	BIT_ULL(1)	/* a hardware error sets it too */
#define   CONTROL_FETCH_EARLY	BIT_ULL(4)	/* see PORT_SDMA_FETCH_MARK */
#define REG_PAGE_SIZE		0x0010	/* PageAlign: distance between small send buffers */
#define REG_SCRATCH		0x0020	/* Scratch: spaces writes that may not follow each other */
#define REG_CONTEXT_PAGES	0x0038	/* UserRegBase: where the contexts' pages begin */

#define REG_IRQ_ENABLE		0x0068	/* IntMask */
#define REG_IRQ_STATUS		0x0070	/* IntStatus */
#define REG_IRQ_CLEAR		0x0078	/* IntClear */
#define   IRQ_RECEIVE(context)	(context)
#define   IRQ_GPIO		28
#define   IRQ_CHIP_ERROR	29
#define   IRQ_PORT_ERROR(port)	(30 + (port))
#define   IRQ_SDMA_CLEAN(port)	(56 + (port))
#define   IRQ_SDMA_DONE(port)	(62 + (port))
#define REG_IRQ_VECTORS		0x0540	/* IntRedirect0: 5 bits a source, 12 to a register */
#define REG_IRQ_SENT		0x0570	/* Int_Granted: a bit for each vector that awaits a clear */
#define REG_IRQ_NEEDLESS	0x0578	/* vec_clr_without_int: cleared with none sent */

#define REG_ERROR_ENABLE	0x0080	/* ErrMask */
#define REG_ERROR_STATUS	0x0088	/* ErrStatus */
#define REG_ERROR_CLEAR		0x0090	/* ErrClear */
#define   ERROR_SEND_BUFFER	(GENMASK_ULL(36, 35) | BIT_ULL(55))
#define   ERROR_HARDWARE	BIT_ULL(62)
#define REG_FAULT_ENABLE	0x0098	/* HwErrMask: the causes of ERROR_HARDWARE */
#define REG_FAULT_STATUS	0x00a0	/* HwErrStatus */
#define REG_FAULT_CLEAR		0x00a8	/* HwErrClear */
#define   FAULT_CUT_PACKET	BIT_ULL(12)
#define   FAULT_RECEIVE_PATH	(FAULT_CUT_PACKET | BIT_ULL(14))
#define   FAULT_SEND_PARITY	(BIT_ULL(13) | BIT_ULL(15))	/* of each port */
#define   FAULT_SDMA_READ_2	BIT_ULL(28)	/* of the second port */
#define   FAULT_SDMA_READ	(BIT_ULL(27) | FAULT_SDMA_READ_2)
#define   FAULT_POISONED	BIT_ULL(29)
#define   FAULT_READ_TIMEOUT	BIT_ULL(30)
#define   FAULT_BUS_PARITY	GENMASK_ULL(34, 31)
#define   FAULT_MEMORY		BIT_ULL(48)
#define   FAULT_TOO_HOT		BIT_ULL(53)
#define   FAULT_MEMORY_TEST	BIT_ULL(54)
#define   FAULT_BUS_CLOCK	BIT_ULL(55)
#define   FAULTS_WATCHED	(FAULT_RECEIVE_PATH | FAULT_SEND_PARITY | FAULT_SDMA_READ | \
				 FAULT_POISONED | FAULT_READ_TIMEOUT | FAULT_BUS_PARITY | \
				 FAULT_MEMORY | FAULT_TOO_HOT | FAULT_MEMORY_TEST | FAULT_BUS_CLOCK)
#define REG_DIAGNOSTICS		0x00b0	/* HwDiagCtrl: forces errors */

#define REG_GPIO_INPUT		0x00c0	/* EXTStatus */
#define   GPIO_INPUT_LEVELS	GENMASK_ULL(63, 48)
#define   GPIO_MEMORY_TESTED	GENMASK_ULL(15, 14)	/* or the board asks for no test */
#define REG_GPIO_CONTROL	0x00c8	/* EXTCtrl */
#define   GPIO_CONTROL_YELLOW(port)	BIT_ULL(2 * (port))
#define   GPIO_CONTROL_GREEN(port)	BIT_ULL(2 * (port) + 1)
#define   GPIO_CONTROL_INVERT	GENMASK_ULL(47, 32)
#define   GPIO_CONTROL_DRIVE	GENMASK_ULL(63, 48)
#define REG_GPIO_OUTPUT		0x00e0	/* GPIOOut */
#define REG_GPIO_IRQ_ENABLE	0x00e8	/* GPIOMask */
#define REG_GPIO_EDGES		0x00f0	/* GPIOStatus */
#define REG_GPIO_EDGES_CLEAR	0x00f8	/* GPIOClear */

#define REG_SERDES_SELECT	0x0460	/* ahb_access_ctrl */
#define   SELECT_PORT(port)	(5 + 2 * (port))
#define REG_SERDES_TRANSFER	0x0468	/* ahb_transaction_reg: a write starts one */
#define   TRANSFER_REGISTER	GENMASK_ULL(26, 17)
#define   TRANSFER_WRITE	BIT_ULL(27)
#define   TRANSFER_READY	BIT_ULL(31)
#define   TRANSFER_DATA		GENMASK_ULL(47, 32)

#define REG_RECEIVE		0x0100	/* RcvCtrl */
#define   RECEIVE_IRQ(context)	BIT_ULL(20 + (context))
#define   RECEIVE_10_CONTEXTS	BIT_ULL(41)
#define   RECEIVE_XRC_OPCODES	(5ULL << 44)	/* their top bits; 0 would name RC */
#define REG_HEADER_SPLIT	0x0110	/* RcvHdrSize: dwords of a header that it cannot parse */
#define REG_HEADER_ENTRIES	0x0118	/* RcvHdrCnt */
#define REG_HEADER_DWORDS	0x0120	/* RcvHdrEntSize: size of an entry */
#define REG_EAGER_TABLE		0x0138	/* RcvEgrBase: where the table begins */
#define   EAGER_ADDRESS_SHIFT	11
#define   EAGER_4K		BIT_ULL(38)
#define REG_EAGER_ENTRIES	0x0140	/* RcvEgrCnt: of each context above 1 */
#define REG_HEADER_QUEUE(context)	(0x0280 + 8 * (context))	/* RcvHdrAddr0 */
#define REG_RECEIVE_DELAY(context)	(0x0c00 + 8 * (context))	/* RcvAvailTimeOut0 */

/* In a context's page. */
#define CONTEXT_STRIDE		0x10000
#define CONTEXT_HEADER_TAIL	0x00	/* RcvHdrTail0 */
#define CONTEXT_HEADER_HEAD	0x08	/* RcvHdrHead0 */
#define   HEADER_HEAD_IRQ_AFTER	GENMASK_ULL(47, 32)
#define CONTEXT_EAGER_TAIL	0x10	/* RcvEgrIndexTail0 */
#define CONTEXT_EAGER_HEAD	0x18	/* RcvEgrIndexHead0 */

/* The flags that end a header queue entry. */
#define RHF_DWORDS		GENMASK_ULL(10, 0)
#define RHF_TYPE		GENMASK_ULL(13, 11)
#define   RHF_TYPE_PLAIN	2
#define RHF_EAGER_INDEX		GENMASK_ULL(27, 16)
#define RHF_EAGER_USED		BIT_ULL(31)
#define RHF_SEQUENCE		GENMASK_ULL(35, 32)
#define   RHF_SEQUENCE_LAST	13
#define RHF_HEADER_OFFSET	GENMASK_ULL(46, 36)
#define RHF_NO_BUFFER		BIT_ULL(57)	/* one of the errors */
#define RHF_ERRORS		GENMASK_ULL(63, 55)

#define REG_SEND		0x01c0	/* SendCtrl */
#define   SEND_REPORT		BIT_ULL(2)	/* raising it also forces a report */
#define   SEND_DISARM_BUFFER	GENMASK_ULL(23, 16)
#define   SEND_REPORT_EVERY	GENMASK_ULL(28, 24)
#define   SEND_REPORT_PAD	BIT_ULL(29)
#define   SEND_DISARM		BIT_ULL(31)
#define REG_BUFFER_BASE		0x01c8	/* SendBufBase: of the small ones, then of the large */
#define REG_BUFFER_COUNT	0x01d8	/* SendBufCnt */
#define REG_BUFFER_REPORT	0x01e0	/* SendBufAvailAddr: where it reports the busy buffers */
#define REG_BUFFER_ERRORS	0x0240	/* SendBufErr0: a bit for each buffer */
#define REG_BUFFER_CHECKS	0x04c0	/* SendCheckMask0: buffers under PORT_SEND_CHECKS */

/* The word that precedes a packet in a send buffer. */
#define PBC_DWORDS		GENMASK_ULL(10, 0)
#define PBC_DELAY		GENMASK_ULL(47, 32)
#define PBC_PORT		BIT_ULL(58)
#define PBC_VL			GENMASK_ULL(61, 59)
#define PBC_VL15		BIT_ULL(63)

/* Each port has the following, PORT_STRIDE apart. */
#define PORT_STRIDE		0x1000

#define PORT_ERROR_ENABLE	0x1080	/* ErrMask */
#define PORT_ERROR_STATUS	0x1088	/* ErrStatus */
#define PORT_ERROR_CLEAR	0x1090	/* ErrClear */
#define   PORT_ERROR_SEND	(GENMASK_ULL(38, 29) & ~BIT_ULL(35))
#define   PORT_ERROR_SDMA	GENMASK_ULL(48, 39)
#define   PORT_ERROR_HALTED	BIT_ULL(49)
#define   PORT_ERROR_LINK	BIT_ULL(58)	/* its state has changed */

#define PORT_RECEIVE		0x1100	/* RcvCtrl: bit n gives context n to the port */
#define   PORT_RECEIVE_ON	BIT_ULL(39)
#define   PORT_RECEIVE_MAP	BIT_ULL(40)
#define   PORT_RECEIVE_ANY_PKEY	BIT_ULL(41)
#define PORT_RESERVED_QPN	0x1108	/* RcvBTHQP */
#define PORT_QP_MAP		0x1110	/* RcvQPMapTableA: 5 bits an entry, 6 to a register */
#define   QP_MAP_INDEX		GENMASK(5, 1)	/* of the QP number */
#define PORT_PKEYS		0x1168	/* RcvPartitionKey: four; the default key needs none */
#define PORT_MULTICAST_CONTEXT	0x1170	/* RcvQPMulticastContext */
#define PORT_BLINK		0x1178	/* RcvPktLEDCnt */
#define   BLINK_OFF_TIME	GENMASK_ULL(31, 0)
#define   BLINK_ON_TIME		GENMASK_ULL(63, 32)

#define PORT_SEND		0x11c0	/* SendCtrl */
#define   PORT_SEND_ABORT	BIT_ULL(0)
#define   PORT_SEND_DISCARD	(PORT_SEND_ABORT | BIT_ULL(1) | BIT_ULL(14))
#define   PORT_SEND_ON		BIT_ULL(3)
#define   PORT_SEND_SDMA_CLEAN	BIT_ULL(8)
#define   PORT_SEND_SDMA_IRQ	BIT_ULL(9)
#define   PORT_SEND_SDMA_ON	BIT_ULL(11)
#define   PORT_SEND_SDMA_HALT	BIT_ULL(12)
#define   PORT_SEND_DRAIN	BIT_ULL(13)	/* discards what has been launched too */
#define   PORT_SEND_ARBITER	BIT_ULL(15)

#define PORT_SDMA_RING		0x11f8	/* SendDmaBase */
#define PORT_SDMA_LENGTH	0x1200	/* SendDmaLenGen */
#define   SDMA_CHECK_GENERATION	BIT_ULL(18)
#define PORT_SDMA_TAIL		0x1208	/* SendDmaTail */
#define PORT_SDMA_HEAD		0x1210	/* SendDmaHead */
#define   SDMA_HEAD		GENMASK_ULL(15, 0)
#define PORT_SDMA_HEAD_REPORT	0x1218	/* SendDmaHeadAddr: where the chip writes its head */
#define PORT_SDMA_BUFFERS	0x1220	/* SendDmaBufMask0: the send buffers that it may use */
#define PORT_SDMA_FETCH_MARK	0x1258	/* SendDmaPriorityThld: below it, fetches go first */
#define PORT_SEND_CHECKS	0x14a8	/* SendCheckControl: of outgoing headers */

/* The first word of a descriptor. The second holds the rest of the address. */
#define DESC_OFFSET		GENMASK_ULL(10, 0)
#define DESC_LAST		BIT_ULL(11)
#define DESC_FIRST		BIT_ULL(12)
#define DESC_REPORT		BIT_ULL(13)
#define DESC_LARGE		BIT_ULL(14)
#define DESC_IRQ		BIT_ULL(15)
#define DESC_DWORDS		GENMASK_ULL(26, 16)
#define DESC_GENERATION		GENMASK_ULL(31, 30)
#define DESC_ADDRESS		GENMASK_ULL(63, 32)

#define PORT_CREDITS(vl)	(0x1280 + 8 * (vl))	/* RxCreditVL0: space, in 64 bytes */

#define PORT_LINK_STATUS	0x1540	/* IBCStatusA */
#define   LINK_TRAINING		GENMASK_ULL(4, 0)
#define     TRAINING_DISABLED	BIT(0)		/* these are sets of its values */
#define     TRAINING_UP		BIT(1)
#define     TRAINING_IDLE	(BIT(0) | GENMASK(5, 2))
#define     TRAINING_RECOVERY	(BIT(12) | GENMASK(15, 14))
#define     TRAINING_TESTS	GENMASK(19, 17)
#define   LINK_STATE		GENMASK_ULL(7, 5)
#define     STATE_INIT		1
#define     STATE_ACTIVE	3
#define   LINK_IS_DDR		BIT_ULL(8)
#define   LINK_IS_4X		BIT_ULL(9)
#define   LINK_IS_QDR		BIT_ULL(29)
#define PORT_HEARTBEAT		0x1548	/* IBCStatusB */
#define   HEARTBEAT_TROUBLE	GENMASK_ULL(36, 32)	/* writing them clears them */
#define PORT_LINK		0x1560	/* IBCCtrlA */
#define   LINK_CREDIT_PERIOD	GENMASK_ULL(7, 0)
#define   LINK_CREDIT_MARK	GENMASK_ULL(15, 8)
#define   LINK_PHYSICAL_COMMAND	GENMASK_ULL(18, 16)
#define     LINK_DISABLE	1
#define     LINK_POLL		2
#define     LINK_SLEEP		3
#define   LINK_STATE_COMMAND	GENMASK_ULL(20, 19)
#define     LINK_DOWN		1
#define     LINK_ARM		2
#define     LINK_ACTIVATE	3
#define   LINK_MAX_DWORDS	GENMASK_ULL(31, 21)
#define   LINK_PHYSICAL_ERRORS	GENMASK_ULL(35, 32)
#define   LINK_OVERRUN_ERRORS	GENMASK_ULL(39, 36)
#define   LINK_LAST_VL		GENMASK_ULL(50, 48)
#define   LINK_FEWER_IRQS	BIT_ULL(60)
#define   LINK_ON		BIT_ULL(61)
#define   LINK_SLEEP_WHEN_DOWN	BIT_ULL(62)
#define PORT_LINK_MODE		0x1568	/* IBCCtrlB */
#define   MODE_NEGOTIATE	BIT_ULL(0)	/* as in release 1.2 of the specification */
#define   MODE_SEVERAL_SPEEDS	BIT_ULL(1)
#define   MODE_SPEEDS		GENMASK_ULL(4, 2)
#define   MODE_WIDTH		GENMASK_ULL(6, 5)	/* 0 is 1X, 1 is 4X, 3 is either */
#define   MODE_FIX_POLARITY	BIT_ULL(7)
#define   MODE_REVERSE_LANES	BIT_ULL(8)
#define   MODE_HEARTBEAT	GENMASK_ULL(17, 16)
#define   MODE_LID		GENMASK_ULL(47, 32)
#define   MODE_LID_MASK		GENMASK_ULL(63, 48)
#define PORT_LINK_TIMING	0x1570	/* IBCCtrlC */
#define   TIMING_BEFORE_TEST	GENMASK_ULL(4, 0)
#define PORT_HEARTBEAT_GUID	0x1588	/* HRTBT_GUID */
#define PORT_LINK_VLS		0x1590	/* IB_SDTEST_IF_TX */
#define   VLS_CAP		GENMASK_ULL(3, 2)
#define   VLS_NEW_CREDITS	BIT_ULL(4)
#define PORT_LINK_OFFERS	0x15b8	/* IBNCModeCtrl */
#define   OFFER_SCRAMBLING	BIT_ULL(32)

#define PORT_PCS		0x15d8	/* IBPCSConfig */
#define   PCS_RESET		GENMASK_ULL(2, 0)
#define PORT_SERDES		0x15e0	/* IBSerdesCtrl */
#define   SERDES_DETECT_LOSS	BIT_ULL(13)	/* of the signal */
#define PORT_EMPHASIS		0x1600	/* IBSD_TX_DEEMPHASIS_OVERRIDE */
#define   EMPHASIS_FROM_TABLES	BIT_ULL(30)
#define   EMPHASIS_FORCED	BIT_ULL(31)	/* to the low bits, which are as in a table */
#define PORT_ADAPTATION(speed)	(0x1640 + 16 * (speed))	/* ADAPT_DISABLE_STATIC_SDR */
#define PORT_EMPHASIS_TABLES	0xd0000	/* IBSD_DDS_MAP_TABLE: one for each speed */
#define   EMPHASIS_ENTRIES	16

#define PORT_VL_HIGH_LIMIT	0x1bc0	/* HighPriorityLimit */
#define PORT_VL_LOW_TABLE	0x1c00	/* LowPriority0 */
#define PORT_VL_HIGH_TABLE	0x1e00	/* HighPriority0 */
#define   VL_TABLE_WEIGHT	GENMASK_ULL(7, 0)
#define   VL_TABLE_VL		GENMASK_ULL(18, 16)

#define REG_OVERFLOWS(context)	(0x110e8 + 8 * (context))	/* RxP0HdrEgrOvflCnt */

#endif
