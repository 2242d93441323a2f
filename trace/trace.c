// SPDX-License-Identifier: GPL-2.0
/*
 * The transport's tracepoints, and the names that they and the debug lines use.
 */
#define CREATE_TRACE_POINTS
#include "trace/trace.h"

const char *ipath_fault_name(enum ipath_fault fault)
{
	static const char * const names[] = {
		[IPATH_NO_FAULT] = "none",
		[IPATH_FAULT_KEY_UNKNOWN] = "key_unknown",
		[IPATH_FAULT_KEY_INVALID] = "key_invalid",
		[IPATH_FAULT_KEY_PD] = "key_pd",
		[IPATH_FAULT_KEY_RIGHTS] = "key_rights",
		[IPATH_FAULT_KEY_BOUNDS] = "key_bounds",
		[IPATH_FAULT_KEY_NOT_FAST] = "key_not_fast",
		[IPATH_FAULT_MISALIGNED] = "misaligned",
		[IPATH_FAULT_QP_RIGHTS] = "qp_rights",
		[IPATH_FAULT_OPCODE] = "opcode",
		[IPATH_FAULT_LENGTH] = "length",
		[IPATH_FAULT_RD_ATOMIC_DEPTH] = "rd_atomic_depth",
		[IPATH_FAULT_RECEIVE_SHORT] = "receive_short",
		[IPATH_FAULT_DATAGRAM_LONG] = "datagram_long",
		[IPATH_FAULT_BAD_RESPONSE] = "bad_response",
		[IPATH_FAULT_PEER_NAK] = "peer_nak",
		[IPATH_FAULT_TIMEOUT] = "timeout",
		[IPATH_FAULT_SEQUENCE] = "sequence",
		[IPATH_FAULT_RNR] = "rnr",
		[IPATH_FAULT_CQ_OVERFLOW] = "cq_overflow",
		[IPATH_FAULT_MODIFIED] = "modified",
		[IPATH_FAULT_DEVICE] = "device",
	};

	return names[fault];
}

const char *ipath_qp_state_name(enum ib_qp_state state)
{
	static const char * const names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

	return (unsigned int)state < ARRAY_SIZE(names) ? names[state] : "?";
}
