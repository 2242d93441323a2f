/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What all kinds of QP share, beside sending: states and events, CQs, and receiving.
 * port/upcalls.h has the functions that a port calls too.
 */
#ifndef IPATH_QP_H
#define IPATH_QP_H

#include "port/port.h"

/* ipath_cq.c */
void ipath_cq_init(struct ipath_cq *cq, unsigned int comp_vector);
int ipath_pre_destroy_cq(struct ib_cq *ibcq);
int ipath_poll_cq(struct ib_cq *ibcq, int most, struct ib_wc *wc);
int ipath_req_notify_cq(struct ib_cq *ibcq, enum ib_cq_notify_flags flags);
bool ipath_cq_add(struct ib_cq *ibcq, const struct ib_wc *wc, bool solicited);
bool ipath_cq_add_flush(struct ib_cq *ibcq, const struct ib_wc *wc, struct ipath_cq_member *member);
void ipath_cq_join(struct ib_cq *ibcq, struct ipath_cq_member *member, struct ipath_qp *qp);
void ipath_cq_purge(struct ib_cq *ibcq, struct ipath_cq_member *member);
void ipath_cq_leave(struct ib_cq *ibcq, struct ipath_cq_member *member);

/* ipath_qp.c */
void ipath_qp_event(struct ipath_qp *qp, enum ib_event_type type);
void ipath_qp_fail_fatally(struct ipath_qp *qp, enum ipath_fault fault);
void ipath_qp_log_fault(const struct ipath_qp *qp, enum ipath_fault fault);
void ipath_qp_deliver_events(struct work_struct *work);
void ipath_qp_set_state(struct ipath_qp *qp, enum ib_qp_state state);
void ipath_qp_note_error(struct ipath_qp *qp, enum ib_wc_status status);
void ipath_qp_stop(struct ipath_qp *qp, enum ib_qp_state state, enum ipath_fault fault);
void ipath_qp_fail(struct ipath_qp *qp, enum ipath_fault fault);
void ipath_qp_migrate(struct ipath_qp *qp);

/* ipath_rq.c */
bool ipath_receive_take(struct ipath_qp *qp);
enum ipath_fault ipath_receive_write(struct ipath_qp *qp, u32 offset,
				     const struct ipath_piece *data, u32 length);
bool ipath_receive_complete(struct ipath_qp *qp, struct ib_wc *wc,
			    const struct ipath_packet *packet);
void ipath_receive_fail(struct ipath_qp *qp, enum ib_wc_status status, enum ipath_fault fault);
void ipath_receive_abort(struct ipath_qp *qp, enum ipath_fault fault);
void ipath_rq_watcher_init(struct ipath_rq_watcher *watcher);
void ipath_rq_watch(struct ipath_qp *qp);
void ipath_rq_unwatch(struct ipath_qp *qp);

/* ipath_ruc.c */
bool ipath_connected_in_sequence(const struct ipath_qp *qp, const struct ipath_packet *packet);
struct ib_sge ipath_reth_target(const struct ipath_packet *packet);
enum ipath_fault ipath_write_check(struct ipath_qp *qp, const struct ipath_packet *packet);
enum ipath_fault ipath_write_place(struct ipath_qp *qp, const struct ipath_packet *packet);
bool ipath_message_advance(struct ipath_qp *qp, const struct ipath_packet *packet);

/* The memory that a peer has named, for the QP's owner. */
static inline struct ipath_span ipath_remote_span(const struct ipath_qp *qp,
						  const struct ib_sge *sge, u32 offset, int access)
{
	return (struct ipath_span){ qp->ibqp.pd, &qp->owner->region, sge, 1, offset, access };
}

#endif
