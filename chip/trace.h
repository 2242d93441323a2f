/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The chip's tracepoints. Documentation/debugging.rst lists them.
 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM ipath

#if !defined(IPATH_CHIP_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define IPATH_CHIP_TRACE_H

#include <linux/tracepoint.h>

#include "iba7322.h"

#define show_link_state(state) \
	__print_symbolic(state, { 0, "Down" }, { 1, "Init" }, { 2, "Armed" }, { 3, "Active" })

TRACE_EVENT(ipath_sdma_restart,
	    TP_PROTO(const struct ipath_sdma *sdma, bool keeps_packets),
	    TP_ARGS(sdma, keeps_packets),
	    TP_STRUCT__entry(__field(u16, slot)
			     __field(u8, port)
			     __field(u32, packets)
			     __field(bool, kept)),
	    TP_fast_assign(__entry->slot = pci_dev_id(sdma->chip->pdev);
			   __entry->port = sdma->port + 1;
			   __entry->packets = sdma->queued - sdma->finished;
			   __entry->kept = keeps_packets;),
	    TP_printk("pci=%04x port=%u packets=%u kept=%d", __entry->slot, __entry->port,
		      __entry->packets, __entry->kept)
);

TRACE_EVENT(ipath_link_training,
	    TP_PROTO(const struct ipath_chip_port *port, u64 status),
	    TP_ARGS(port, status),
	    TP_STRUCT__entry(__field(u16, slot)
			     __field(u8, port)
			     __field(u8, training)
			     __field(u8, state)
			     __field(u64, status)),
	    TP_fast_assign(__entry->slot = pci_dev_id(port->chip->pdev);
			   __entry->port = port->index + 1;
			   __entry->training = FIELD_GET(LINK_TRAINING, status);
			   __entry->state = FIELD_GET(LINK_STATE, status);
			   __entry->status = status;),
	    TP_printk("pci=%04x port=%u training=%u state=%s status=%#llx", __entry->slot,
		      __entry->port, __entry->training, show_link_state(__entry->state),
		      __entry->status)
);

#endif

#undef TRACE_INCLUDE_PATH
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_PATH chip
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
