/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Packets on their way in and out.
 */
#ifndef IPATH_PORT_PACKET_H
#define IPATH_PORT_PACKET_H

#include <rdma/ib_hdrs.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_pack.h>

#include "ipath_verbs.h"

/* A longer READ is asked for in parts of this many packets, since no responder has a window. */
#define IPATH_READ_PART		128

#define OP_FIRST	BIT(0)
#define OP_LAST		BIT(1)
#define OP_ONLY		(OP_FIRST | OP_LAST)
#define OP_RETH		BIT(2)
#define OP_AETH		BIT(3)
#define OP_IMMEDIATE	BIT(4)
#define OP_INVALIDATE	BIT(5)

struct ipath_opcode {
	u8 kind;		/* IPATH_NOTHING if the opcode is reserved */
	u8 flags;
	u8 extra_bytes;		/* of the headers after the BTH, but for a DETH */
};

/*
 * A packet whose lengths agree with each other. Its fields are not yet checked. It may stand
 * for a run of @count: Middles that have arrived together, or a loan from a sender in loopback.
 */
struct ipath_packet {
	struct ipath_port *port;	/* on which it arrived */
	const struct ipath_lrh *lrh;
	const struct ib_grh *grh;
	const struct ipath_bth *bth;
	const void *extra;		/* the headers after the BTH */
	const struct ipath_opcode *op;
	const struct ipath_piece *payload;	/* @stored, or the run's */
	struct ipath_piece stored;
	u32 header_bytes;
	u32 length;			/* of the payload */
	u32 psn;
	u32 count;
};

static inline bool ipath_packet_is_middle(const struct ipath_packet *packet)
{
	return !packet->op->flags;
}

/* An RC packet that has found no eager buffer still tells that it is lost. */
static inline bool ipath_packet_lacks_payload(const struct ipath_packet *packet)
{
	return !packet->stored.memory && packet->length;
}

static inline bool ipath_has_its_length(const struct ipath_lrh *lrh,
					const struct ipath_arrival *arrival)
{
	return FIELD_GET(LRH_DWORDS, be16_to_cpu(lrh->dwords)) * 4 ==
	       arrival->length + IPATH_ICRC_BYTES;
}

/* For a packet without a GRH. */
static inline const struct ipath_bth *ipath_arrival_bth(const struct ipath_arrival *arrival)
{
	return (const void *)(arrival->header + sizeof(struct ipath_lrh));
}

/* Whether the LRH and BTH are @packet's but for the PSN. Those must still be readable. */
static inline bool ipath_packet_repeats(const struct ipath_packet *packet,
					const struct ipath_arrival *arrival)
{
	return !packet->grh && !(packet->op->flags & OP_INVALIDATE) &&
	       arrival->header_room >= packet->header_bytes &&
	       ipath_has_its_length(packet->lrh, arrival) &&
	       (!packet->length || arrival->payload) &&
	       get_unaligned((const u64 *)arrival->header) ==
	       get_unaligned((const u64 *)packet->lrh) &&
	       get_unaligned((const u64 *)ipath_arrival_bth(arrival)) ==
	       get_unaligned((const u64 *)packet->bth);
}

/* Makes @packet stand for an arrival that repeats it, as parsing would. */
static inline void ipath_packet_follow(struct ipath_packet *packet,
				       const struct ipath_arrival *arrival)
{
	packet->lrh = (const void *)arrival->header;
	packet->bth = ipath_arrival_bth(arrival);
	packet->extra = packet->bth + 1;
	packet->psn = be32_to_cpu(packet->bth->psn) & IPATH_PSN_MASK;
	packet->stored.memory = arrival->payload;
}

/* An immediate, or a key to invalidate, ends the headers. */
static inline __be32 ipath_packet_last_word(const struct ipath_packet *packet)
{
	return *(const __be32 *)((const u8 *)packet->lrh + packet->header_bytes - sizeof(__be32));
}

/* A GID in a GRH may have the default prefix in place of its subnet's. */
static inline bool ipath_prefix_matches(const union ib_gid *gid, __be64 prefix)
{
	return gid->global.subnet_prefix == prefix ||
	       gid->global.subnet_prefix == IPATH_DEFAULT_PREFIX;
}

/* What differs between the packets of a run, for ipath_packet_build_next(). */
struct ipath_run {
	const u8 *operations;		/* by OP_FIRST and OP_LAST */
	u32 psn;			/* of the run's first packet */
	u32 length;			/* from there to the end of the message, not the run */
	__be32 word;			/* the immediate, the IETH or the AETH */
	u8 mtu_shift;
	u8 shared_bytes;		/* of headers that all of them have */
	bool first;			/* the run begins the message */
	bool again;			/* its packets may have been sent before */
	bool solicited;
	bool ack_req;			/* in the run's last packet */
};

/*
 * A run of packets of one message, most often just one. @frame has the headers of the next
 * to go. Its payload begins at @span.offset, in @data if that is set, and else in @span.
 */
struct ipath_outgoing {
	struct ipath_port *port;
	struct ipath_bth *bth;
	struct ipath_wqe *wqe;		/* that it is part of, if any */
	const void *data;
	u8 packets;			/* in the run */
	u8 sent;			/* of those, so far */
	bool backlog;			/* more packets are waiting behind it */
	bool response;			/* to a READ or an atomic */
	struct ipath_span span;
	struct ipath_run run;
	struct ipath_frame frame;
};

/* Adds a header after those that are there. */
static inline void *ipath_append(struct ipath_outgoing *out, size_t bytes)
{
	void *header = out->frame.bytes + out->frame.header_bytes;

	out->frame.header_bytes += bytes;
	return header;
}

static inline void ipath_append_word(struct ipath_outgoing *out, __be32 word)
{
	*(__be32 *)ipath_append(out, sizeof(word)) = word;
}

static inline void ipath_append_reth(struct ipath_outgoing *out, u32 offset, u32 length)
{
	struct ib_reth *reth = ipath_append(out, sizeof(*reth));

	put_unaligned_be64(out->wqe->remote.address + offset, &reth->vaddr);
	reth->rkey = cpu_to_be32(out->wqe->remote.rkey);
	reth->length = cpu_to_be32(length);
}

static inline bool ipath_packet_is_marked(const struct ipath_packet *packet)
{
	return packet->bth->qpn & cpu_to_be32(BTH_FECN | BTH_BECN);
}

/* port/packet.c */
bool ipath_packet_parse(struct ipath_packet *packet, struct ipath_port *port,
			const struct ipath_arrival *arrival);
void ipath_packet_begin(struct ipath_outgoing *out, const struct ipath_qp *qp,
			const struct ipath_path *path, u8 operation, u32 qpn, u32 psn);
u32 ipath_packet_build_next(struct ipath_outgoing *out, unsigned int count);
void ipath_packet_set_length(struct ipath_outgoing *out, u32 length);

#endif
