/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the parts of RC call in each other. ipath_rc.c says which is which.
 */
#ifndef IPATH_RC_H
#define IPATH_RC_H

#include "ipath_send.h"

/* Besides a message's last packet, one in this many asks for an ACK. */
#define IPATH_ACK_INTERVAL	16

/* The end of the part of @step packets, a power of two, that has the WQE's packet @index. */
static inline u32 ipath_wqe_part_end(const struct ipath_wqe *wqe, u32 index, u32 step)
{
	return min(wqe->packets, round_up(index + 1, step));
}

static inline bool ipath_wqe_needs_receive(const struct ipath_wqe *wqe)
{
	return wqe->kind == IPATH_SEND || wqe->opcode == IB_WR_RDMA_WRITE_WITH_IMM;
}

/* A hint for the send side. The owner schedules the tasklet when it adds work. */
static inline bool ipath_responder_has_work(const struct ipath_qp *qp)
{
	return READ_ONCE(qp->tx.response) != READ_ONCE(qp->rx.responses) ||
	       atomic64_read(&qp->handed_ack) || qp->tx.final_nak;
}

/* ipath_rc.c */
enum ipath_step ipath_rc_send(struct ipath_qp *qp);

/* ipath_rc_ack.c */
u64 ipath_ack_make(u32 psn, u32 aeth);
u32 ipath_ack_aeth(const struct ipath_qp *qp);
void ipath_ack_queue(struct ipath_qp *qp, u32 psn, u32 aeth);
bool ipath_ack_cancel(struct ipath_qp *qp);
bool ipath_ack_is_due_before(const struct ipath_qp *qp, u32 psn);
enum ipath_step ipath_ack_send(struct ipath_qp *qp, u64 ack);

/* ipath_rc_completer.c */
void ipath_completer_receive(struct ipath_qp *qp, const struct ipath_packet *packet);
void ipath_ack_timer_start(struct ipath_qp *qp);
void ipath_ack_timer_check(struct ipath_qp *qp);

/* ipath_rc_requester.c */
enum ipath_step ipath_requester_send(struct ipath_qp *qp);
bool ipath_requester_coalesces(struct ipath_qp *qp, bool chained);
void ipath_requester_end_coalescing(struct ipath_qp *qp);

/* ipath_rc_responder.c */
void ipath_responder_receive(struct ipath_qp *qp, const struct ipath_packet *packet);

/* ipath_rc_response.c */
bool ipath_responder_is_idle(struct ipath_qp *qp);
enum ipath_step ipath_responder_send(struct ipath_qp *qp);
void ipath_response_publish(struct ipath_qp *qp, struct ipath_response *response);
void ipath_response_repeat(struct ipath_qp *qp, u32 counter, u32 first, u32 end);
void ipath_responses_withdraw(struct ipath_qp *qp);

#endif
