/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Why a work request has failed, and why a verb is refused.
 */
#ifndef IPATH_FAULT_H
#define IPATH_FAULT_H

#include <rdma/ib_verbs.h>

/* A completion's vendor_err. Documentation/debugging.rst gives these numbers, so only add. */
enum ipath_fault {
	IPATH_NO_FAULT,
	IPATH_FAULT_KEY_UNKNOWN,
	IPATH_FAULT_KEY_INVALID,
	IPATH_FAULT_KEY_PD,
	IPATH_FAULT_KEY_RIGHTS,
	IPATH_FAULT_KEY_BOUNDS,
	IPATH_FAULT_KEY_NOT_FAST,
	IPATH_FAULT_MISALIGNED,
	IPATH_FAULT_QP_RIGHTS,
	IPATH_FAULT_OPCODE,
	IPATH_FAULT_LENGTH,
	IPATH_FAULT_RD_ATOMIC_DEPTH,
	IPATH_FAULT_RECEIVE_SHORT,
	IPATH_FAULT_DATAGRAM_LONG,
	IPATH_FAULT_BAD_RESPONSE,
	IPATH_FAULT_PEER_NAK,
	IPATH_FAULT_TIMEOUT,
	IPATH_FAULT_SEQUENCE,
	IPATH_FAULT_RNR,
	IPATH_FAULT_CQ_OVERFLOW,
	IPATH_FAULT_MODIFIED,
	IPATH_FAULT_DEVICE,
	IPATH_BUSY = 255,	/* no fault, and never reported: try again soon */
};

const char *ipath_fault_name(enum ipath_fault fault);

/* Stands for the error @err, and gives the reason in a line of dynamic debug. */
#define ipath_refuse(ibdev, err, format, ...) \
	({ ibdev_dbg(ibdev, format "\n", ##__VA_ARGS__); (err); })

static inline bool ipath_outside(struct ib_device *ibdev, const char *field, s64 value, s64 least,
				 s64 most)
{
	return unlikely(value < least || value > most) &&
	       ipath_refuse(ibdev, true, "%s is %lld, and must be from %lld to %lld", field, value,
			    least, most);
}

static inline bool ipath_over(struct ib_device *ibdev, const char *field, s64 value, s64 most)
{
	return ipath_outside(ibdev, field, value, 0, most);
}

const char *ipath_qp_state_name(enum ib_qp_state state);

#endif
