/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Packets on their way in and out, and what the parts of the transport call in
 * each other.
 */
#ifndef IPATH_TRANSPORT_H
#define IPATH_TRANSPORT_H

#include <rdma/ib_hdrs.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_pack.h>

#include "ipath_verbs.h"

/* With this many WQEs unacknowledged, or posted without a break, latency is not a QP's aim. */
#define IPATH_STREAM		8

/* Besides a message's last packet, one in this many asks for an ACK. */
#define IPATH_ACK_INTERVAL	16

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

/* A packet whose lengths agree with each other. Its fields are not yet checked. */
struct ipath_packet {
	struct ipath_port *port;	/* on which it arrived */
	const struct ipath_lrh *lrh;
	const struct ib_grh *grh;
	const struct ipath_bth *bth;
	const void *extra;		/* the headers after the BTH */
	const struct ipath_opcode *op;
	const u8 *payload;
	u32 header_bytes;
	u32 length;			/* of the payload */
	u32 psn;
};

/* An RC packet that has found no eager buffer still tells that it is lost. */
static inline bool ipath_packet_lacks_payload(const struct ipath_packet *packet)
{
	return !packet->payload && packet->length;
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

/* A packet that is being built. The payload is @data if that is set, else @span. */
struct ipath_outgoing {
	struct ipath_port *port;
	struct ipath_bth *bth;
	const void *data;
	struct ipath_span span;
	bool backlog;			/* more packets are waiting behind it */
	bool request;			/* of RC: something will come back */
	bool in_place;			/* it is in an SDMA ring, and was not copied */
	bool response;			/* to a READ or an atomic */
	struct ipath_wqe *wqe;		/* that it is part of, if any */
	struct ipath_frame frame;
};

/* The names under which a QP's packets can be withdrawn from an SDMA ring. ACKs have none. */
static inline const void *ipath_requests_of(const struct ipath_qp *qp)
{
	return &qp->wqes;
}

static inline const void *ipath_responses_of(const struct ipath_qp *qp)
{
	return &qp->responses;
}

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

static inline bool ipath_wqe_is_answered(const struct ipath_wqe *wqe)
{
	return wqe->kind == IPATH_READ || wqe->kind == IPATH_ATOMIC;
}

/* The end of the run of @step packets, a power of two, that has the WQE's packet @index. */
static inline u32 ipath_wqe_run_end(const struct ipath_wqe *wqe, u32 index, u32 step)
{
	return min(wqe->packets, round_up(index + 1, step));
}

static inline bool ipath_wqe_needs_receive(const struct ipath_wqe *wqe)
{
	return wqe->kind == IPATH_SEND || wqe->opcode == IB_WR_RDMA_WRITE_WITH_IMM;
}

/* A copy of a packet, on a context's software queue. */
struct ipath_queued {
	struct list_head link;
	struct ipath_port *port;
	enum ipath_queued_kind kind;
	u32 member;			/* the one QP that it was forwarded for, or 0 */
	u32 length;
	u8 bytes[] __aligned(8);
};

typedef void ipath_rx_fn(struct ipath_rx *rx, void *argument);

/* What came of trying to send a packet. */
enum ipath_step {
	IPATH_STEPPED,		/* it has gone, or something else has been done */
	IPATH_IDLE,		/* nothing to do until something happens */
	IPATH_BLOCKED,		/* no resource; the tasklet will run when there is */
	IPATH_UNREADABLE,	/* a key does not cover the payload; see s_unreadable */
};

/* ipath_congestion.c */
void ipath_congestion_init(struct ipath_congestion *cc);
void ipath_congestion_stop(struct ipath_congestion *cc);
bool ipath_congestion_holds(struct ipath_qp *qp, const struct ipath_outgoing *out, unsigned int sl);
void ipath_congestion_notice(struct ipath_qp *qp, const struct ipath_packet *packet);
void ipath_cnp_receive(struct ipath_qp *qp, const struct ipath_packet *packet);

static inline bool ipath_packet_is_marked(const struct ipath_packet *packet)
{
	return packet->bth->qpn & cpu_to_be32(BTH_FECN | BTH_BECN);
}

/* ipath_context.c */
void ipath_rx_init(struct ipath_port *port, unsigned int index);
void ipath_rx_drain(struct ipath_rx *rx);
void ipath_rx_rewind(struct ipath_rx *rx);
struct ipath_rx *ipath_rx_of(struct ipath_port *port, u32 qpn);
void ipath_rx_call(struct ipath_rx *rx, ipath_rx_fn *function, void *argument);
struct ipath_queued *ipath_queued_alloc(struct ipath_rx *rx, enum ipath_queued_kind kind,
					const void *header, u32 header_bytes, u32 payload_bytes);
bool ipath_rx_enqueue(struct ipath_rx *rx, struct ipath_queued *queued, const struct ipath_qp *qp);
struct ipath_queued *ipath_rx_dequeue(struct ipath_rx *rx, bool forwarded);
void ipath_rx_request_flush(struct ipath_qp *qp);
void ipath_rx_cancel_flush(struct ipath_qp *qp);
void ipath_rx_flush_one(struct ipath_rx *rx);

/* ipath_mcast.c */
void ipath_mcast_receive(struct ipath_rx *rx, const struct ipath_packet *packet);

/* ipath_packet.c */
const struct ipath_opcode *ipath_opcode(u8 opcode);
bool ipath_packet_parse(struct ipath_packet *packet, struct ipath_port *port,
			const struct ipath_arrival *arrival);
bool ipath_packet_follow(struct ipath_packet *packet, const struct ipath_arrival *arrival);
void ipath_packet_begin(struct ipath_outgoing *out, const struct ipath_qp *qp,
			const struct ipath_path *path, u8 operation, u32 qpn, u32 psn);
void ipath_packet_end(struct ipath_outgoing *out, u32 length);

/* ipath_rc.c */
void ipath_rc_receive(struct ipath_qp *qp, const struct ipath_packet *packet);
enum ipath_step ipath_rc_send(struct ipath_qp *qp);

/* ipath_rc_ack.c */
u32 ipath_ack_aeth(const struct ipath_qp *qp);
void ipath_ack_owe(struct ipath_qp *qp, u32 psn, u32 aeth);
bool ipath_ack_cancel(struct ipath_qp *qp);
void ipath_acks_send(struct ipath_rx *rx);
enum ipath_step ipath_answer_send(struct ipath_qp *qp, u32 most);
void ipath_answer_again(struct ipath_qp *qp, u32 counter, u32 first, u32 end);
void ipath_answers_withdraw(struct ipath_qp *qp);

/* ipath_rc_requester.c */
enum ipath_step ipath_requester_send(struct ipath_qp *qp, u32 most);
bool ipath_requester_gathers(struct ipath_qp *qp, bool chained);
void ipath_requester_end_gathering(struct ipath_qp *qp);

/* ipath_rc_recovery.c */
void ipath_requester_receive(struct ipath_qp *qp, const struct ipath_packet *packet);
void ipath_requester_start_timer(struct ipath_qp *qp);
void ipath_requester_check_timer(struct ipath_qp *qp);

/* ipath_rc_responder.c */
void ipath_responder_receive(struct ipath_qp *qp, const struct ipath_packet *packet);

/* ipath_rq.c */
bool ipath_receive_take(struct ipath_qp *qp);
enum ipath_fault ipath_receive_write(struct ipath_qp *qp, u32 offset, const void *data, u32 length);
bool ipath_receive_complete(struct ipath_qp *qp, struct ib_wc *wc,
			    const struct ipath_packet *packet);
void ipath_receive_fail(struct ipath_qp *qp, enum ib_wc_status status, enum ipath_fault fault);
void ipath_receive_abort(struct ipath_qp *qp, enum ipath_fault fault);
bool ipath_receive_flush(struct ipath_qp *qp);

/* ipath_rq_watch.c */
void ipath_rq_watch(struct ipath_qp *qp);
void ipath_rq_unwatch(struct ipath_qp *qp);

/* ipath_ruc.c */
bool ipath_connected_admit(struct ipath_qp *qp, const struct ipath_packet *packet);
bool ipath_connected_in_sequence(const struct ipath_qp *qp, const struct ipath_packet *packet);
struct ipath_span ipath_remote_span(const struct ipath_qp *qp, const struct ib_sge *sge, u32 offset,
				    int access);
struct ib_sge ipath_reth_target(const struct ipath_packet *packet);
enum ipath_fault ipath_write_check(struct ipath_qp *qp, const struct ipath_packet *packet);
enum ipath_fault ipath_write_place(struct ipath_qp *qp, const struct ipath_packet *packet);
bool ipath_message_advance(struct ipath_qp *qp, const struct ipath_packet *packet);
void ipath_append_reth(struct ipath_outgoing *out, const struct ipath_wqe *wqe, u32 offset,
		       u32 length);
enum ipath_step ipath_message_send(struct ipath_qp *qp, struct ipath_wqe *wqe, u32 most);

/* ipath_rx.c */
bool ipath_rx_serve(struct ipath_rx *rx, unsigned int budget);
bool ipath_rx_deliver(struct ipath_rx *rx, struct ipath_qp *qp, const struct ipath_packet *packet);
void ipath_rx_drop(const struct ipath_packet *packet, enum ipath_stat counter);

/* ipath_send.c */
void ipath_send_init_port(struct ipath_port *port);
int ipath_send_init(struct ipath_qp *qp);
void ipath_send_schedule(struct ipath_qp *qp);
void ipath_send_remind(struct ipath_qp *qp, unsigned long when);
void ipath_send_run(struct ipath_qp *qp);
void ipath_send_last_ack(struct ipath_qp *qp);
void ipath_send_stop(struct ipath_qp *qp);
void ipath_send_alarm(struct ipath_qp *qp, ktime_t when);
void ipath_send_await_ticket(struct ipath_qp *qp, u64 ticket);

/* ipath_sq.c */
struct ipath_span ipath_wqe_span(struct ipath_qp *qp, const struct ipath_wqe *wqe, u32 offset,
				 int access);
void ipath_wqe_payload(struct ipath_qp *qp, struct ipath_wqe *wqe, u32 offset,
		       struct ipath_outgoing *out);
bool ipath_sq_has_work(const struct ipath_qp *qp);
enum ipath_fault ipath_sq_start(struct ipath_qp *qp, struct ipath_wqe *wqe);
void ipath_sq_fail_locally(struct ipath_qp *qp, enum ipath_fault fault);
void ipath_sq_finish(struct ipath_qp *qp, enum ib_wc_status status);

/* ipath_trap.c */
void ipath_refuse_packet(const struct ipath_qp *qp, const struct ipath_packet *packet,
			 enum ipath_stat fault);

/* ipath_tx.c */
enum ipath_step ipath_tx(struct ipath_qp *qp, struct ipath_outgoing *out);
u32 ipath_tx_again(struct ipath_qp *qp, struct ipath_outgoing *out, u32 most);
bool ipath_tx_ack(struct ipath_rx *rx, struct ipath_outgoing *out);

/* ipath_uc.c */
void ipath_uc_receive(struct ipath_qp *qp, const struct ipath_packet *packet);
enum ipath_step ipath_uc_send(struct ipath_qp *qp);

/* ipath_mad_screen.c */
enum ipath_stat ipath_mad_screen(const struct ipath_qp *qp, const struct ipath_packet *packet);

/* ipath_ud.c */
void ipath_ud_receive(struct ipath_qp *qp, const struct ipath_packet *packet);
enum ipath_step ipath_ud_send(struct ipath_qp *qp);

#endif
