/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the diagnostics agent and ipath-diag say to each other, after the vendor
 * MAD's header. Documentation/diagnostics.rst describes each field.
 */
#ifndef IPATH_DIAG_WIRE_H
#define IPATH_DIAG_WIRE_H

#include <linux/types.h>

#define IPATH_DIAG_CLASS	0x40
#define IPATH_DIAG_VERSION	1
#define IPATH_DIAG_OUI		{ 0x00, 0x11, 0x75 }

#define IPATH_DIAG_CLASS_INFO	0x0001
#define IPATH_DIAG_QPS		0x0010
#define IPATH_DIAG_COUNTERS	0x0011

struct ipath_diag_request {
	__be32 cursor;
	__be32 count;		/* of @qpns; 0 asks for all QPs */
	__be32 qpns[];
};

struct ipath_diag_page {
	__be16 version;
	__be16 record_size;	/* records may grow at their end */
	__be32 count;
	__be32 cursor;		/* for the next page, or 0 */
	__be32 reserved;
	__u8 records[];
};

#define IPATH_DIAG_QP_USER	0x01
#define IPATH_DIAG_QP_SRQ	0x02

struct ipath_diag_qp {
	__be32 qpn;
	__u8 type;
	__u8 state;
	__u8 port;
	__u8 flags;
	__be32 peer_qpn;
	__be16 peer_lid;
	__u8 sl;
	__u8 last_error;
	__be32 send_depth;
	__be32 send_size;
	__be32 receive_depth;
	__be32 receive_size;
	__be32 retransmits;
	__be32 timeouts;
	__be32 rnr_naks_received;
	__be32 sequence_naks_received;
	__be32 rnr_naks_sent;
	__be32 sequence_naks_sent;
	__be32 duplicate_requests;
	__be32 errors;
};

struct ipath_diag_counter {
	char name[39];
	__u8 port;
	__be64 value;
};

#endif
