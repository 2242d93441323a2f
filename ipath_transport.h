/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the parts of the transport call in each other, and offer to the verbs.
 * port/upcalls.h has the functions that a port calls too.
 */
#ifndef IPATH_TRANSPORT_H
#define IPATH_TRANSPORT_H

#include "ipath_upcalls.h"
#include "port/port.h"

/* With this many WQEs unacknowledged, or posted without a break, latency is not a QP's aim. */
#define IPATH_STREAM		8

/* The names under which a QP's packets can be withdrawn from an SDMA ring. ACKs have none. */
static inline const void *ipath_requests_of(const struct ipath_qp *qp)
{
	return &qp->wqes;
}

static inline const void *ipath_responses_of(const struct ipath_qp *qp)
{
	return &qp->responses;
}

static inline bool ipath_wqe_is_rd_atomic(const struct ipath_wqe *wqe)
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

/* What came of trying to send a packet. */
enum ipath_step {
	IPATH_STEPPED,		/* it has gone, or something else has been done */
	IPATH_IDLE,		/* nothing to do until something happens */
	IPATH_BLOCKED,		/* no resource; the tasklet will run when there is */
	IPATH_UNREADABLE,	/* a key does not cover the payload; see tx.unreadable */
};

/* ipath_cq.c */
void ipath_cq_init(struct ipath_cq *cq, unsigned int comp_vector);
void ipath_cq_stop(struct ipath_cq *cq);
int ipath_poll_cq(struct ib_cq *ibcq, int most, struct ib_wc *wc);
int ipath_req_notify_cq(struct ib_cq *ibcq, enum ib_cq_notify_flags flags);
bool ipath_cq_add(struct ib_cq *ibcq, const struct ib_wc *wc, bool solicited);
bool ipath_cq_add_flush(struct ib_cq *ibcq, const struct ib_wc *wc, struct ipath_cq_member *member);
void ipath_cq_join(struct ib_cq *ibcq, struct ipath_cq_member *member, struct ipath_qp *qp);
void ipath_cq_purge(struct ib_cq *ibcq, struct ipath_cq_member *member);
void ipath_cq_leave(struct ib_cq *ibcq, struct ipath_cq_member *member);

/* ipath_qp.c */
void ipath_qps_init(struct ipath_device *dev);
void ipath_qp_event(struct ipath_qp *qp, enum ib_event_type type);
void ipath_qp_fail_fatally(struct ipath_qp *qp, enum ipath_fault fault);
void ipath_qp_log_fault(const struct ipath_qp *qp, enum ipath_fault fault);
void ipath_qp_deliver_events(struct work_struct *work);
void ipath_qp_set_state(struct ipath_qp *qp, enum ib_qp_state state);
void ipath_qp_note_error(struct ipath_qp *qp, enum ib_wc_status status);
void ipath_qp_stop(struct ipath_qp *qp, enum ib_qp_state state, enum ipath_fault fault);
void ipath_qp_fail(struct ipath_qp *qp, enum ipath_fault fault);
void ipath_qp_migrate(struct ipath_qp *qp);

/* ipath_rc.c */
enum ipath_step ipath_rc_send(struct ipath_qp *qp);

/* ipath_rc_ack.c */
u32 ipath_ack_aeth(const struct ipath_qp *qp);
void ipath_ack_queue(struct ipath_qp *qp, u32 psn, u32 aeth);
bool ipath_ack_cancel(struct ipath_qp *qp);
enum ipath_step ipath_responder_send(struct ipath_qp *qp, u32 most);
void ipath_response_repeat(struct ipath_qp *qp, u32 counter, u32 first, u32 end);
void ipath_responses_withdraw(struct ipath_qp *qp);

/* ipath_rc_requester.c */
enum ipath_step ipath_requester_send(struct ipath_qp *qp, u32 most);
bool ipath_requester_coalesces(struct ipath_qp *qp, bool chained);
void ipath_requester_end_coalescing(struct ipath_qp *qp);

/* ipath_rc_completer.c */
void ipath_completer_receive(struct ipath_qp *qp, const struct ipath_packet *packet);
void ipath_ack_timer_start(struct ipath_qp *qp);
void ipath_ack_timer_check(struct ipath_qp *qp);

/* ipath_rc_responder.c */
void ipath_responder_receive(struct ipath_qp *qp, const struct ipath_packet *packet);

/* ipath_rq.c */
bool ipath_receive_take(struct ipath_qp *qp);
enum ipath_fault ipath_receive_write(struct ipath_qp *qp, u32 offset, const void *data, u32 length);
bool ipath_receive_complete(struct ipath_qp *qp, struct ib_wc *wc,
			    const struct ipath_packet *packet);
void ipath_receive_fail(struct ipath_qp *qp, enum ib_wc_status status, enum ipath_fault fault);
void ipath_receive_abort(struct ipath_qp *qp, enum ipath_fault fault);

/* ipath_rq_watch.c */
void ipath_rq_watcher_init(struct ipath_rq_watcher *watcher);
void ipath_rq_watch(struct ipath_qp *qp);
void ipath_rq_unwatch(struct ipath_qp *qp);

/* ipath_ruc.c */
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

/* ipath_send.c */
void ipath_send_init_port(struct ipath_port *port);
int ipath_send_init(struct ipath_qp *qp);
void ipath_send_remind(struct ipath_qp *qp, unsigned long when);
void ipath_send_run(struct ipath_qp *qp);
void ipath_send_last_ack(struct ipath_qp *qp);
void ipath_send_stop(struct ipath_qp *qp);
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
void ipath_sq_complete(struct ipath_qp *qp);
void ipath_sq_withdraw(struct ipath_qp *qp);
void ipath_sq_fail(struct ipath_qp *qp, enum ib_wc_status status, enum ipath_fault fault);

/* ipath_tx.c */
enum ipath_step ipath_tx(struct ipath_qp *qp, struct ipath_outgoing *out);
u32 ipath_tx_again(struct ipath_qp *qp, struct ipath_outgoing *out, u32 most);

/* ipath_uc.c */
enum ipath_step ipath_uc_send(struct ipath_qp *qp);

/* ipath_ud.c */
enum ipath_step ipath_ud_send(struct ipath_qp *qp);

#endif
