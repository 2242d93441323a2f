// SPDX-License-Identifier: GPL-2.0
/*
 * UC. Nothing is acknowledged: a message that loses a packet, or that cannot be
 * placed, is dropped alone and in silence. The receive WQE that it held serves
 * the next one.
 */
#include "ipath_send.h"

static void uc_drop_message(struct ipath_qp *qp)
{
	qp->rx.kind = IPATH_NOTHING;
	qp->rx.offset = 0;
}

/* A message that finds no receive is no fault of the QP's. */
static bool uc_place(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	bool send = packet->op->kind == IPATH_SEND;
	enum ipath_fault fault = send ? IPATH_NO_FAULT : ipath_write_check(qp, packet);

	if (!fault && (send || (packet->op->flags & OP_IMMEDIATE)) && !ipath_receive_take(qp))
		return false;

	if (send)
		fault = ipath_receive_write(qp, qp->rx.offset, packet->payload, packet->length);
	else if (!fault)
		fault = ipath_write_place(qp, packet);

	if (send && fault && fault != IPATH_FAULT_RECEIVE_SHORT)
		ipath_receive_abort(qp, fault);
	else if (fault)
		ipath_qp_log_fault(qp, fault);
	return !fault;
}

/* The packet has come from the QP's peer. */
void ipath_uc_receive(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	/* A First or an Only is taken whatever its PSN. */
	if (packet->psn != qp->rx.psn || (packet->op->flags & OP_FIRST))
		uc_drop_message(qp);

	if (ipath_connected_in_sequence(qp, packet) && uc_place(qp, packet) &&
	    ipath_message_advance(qp, packet))
		return;

	ipath_rx_drop(packet, IPATH_DROPPED_PACKETS);
	uc_drop_message(qp);
}

enum ipath_step ipath_uc_send(struct ipath_qp *qp)
{
	struct ipath_wqe *wqe = ipath_wqe(qp, qp->tx.sending);
	enum ipath_fault fault = IPATH_NO_FAULT;

	if (!ipath_sq_has_work(qp))
		return IPATH_IDLE;
	if (qp->tx.sending == qp->tx.started)
		fault = ipath_sq_start(qp, wqe);
	if (fault == IPATH_BUSY)
		return IPATH_IDLE;

	if (!fault && wqe->packets) {
		u32 left = wqe->psn + wqe->packets - qp->tx.psn;
		enum ipath_step step = ipath_sq_send(qp, wqe, min_t(u32, left, IPATH_TIME_SLICE));

		if (step == IPATH_BLOCKED)
			return step;
		if (step == IPATH_UNREADABLE)
			fault = qp->tx.key_fault;
	}

	if (fault)
		ipath_sq_fail_locally(qp, fault);
	else if (qp->tx.psn == wqe->psn + wqe->packets)
		ipath_sq_finish(qp, IB_WC_SUCCESS);
	return IPATH_STEPPED;
}
