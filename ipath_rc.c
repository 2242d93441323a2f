// SPDX-License-Identifier: GPL-2.0
/*
 * An RC QP is a requester and a responder that share a connection. This file
 * divides packets, and turns to send, between them.
 *
 *                receives in               sends in
 *   requester    ipath_rc_completer.c      ipath_rc_requester.c
 *   responder    ipath_rc_responder.c      ipath_rc_ack.c, ipath_rc_response.c
 */
#include "ipath_rc.h"

/* The packet has come from the QP's peer. */
void ipath_rc_receive(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	if (packet->op->kind < IPATH_READ_RESPONSE) {
		ipath_responder_receive(qp, packet);
		return;
	}

	/* A response is the send side's business. */
	scoped_guard(spinlock_irqsave, &qp->tx.lock)
		if (qp->state == IB_QPS_RTS || qp->state == IB_QPS_SQD)
			ipath_completer_receive(qp, packet);
}

/*
 * The side that did not send last is asked first, so that neither starves the other. If one
 * must wait the other is still asked, since its packet may need no turn.
 */
enum ipath_step ipath_rc_send(struct ipath_qp *qp)
{
	bool responds = ipath_responder_has_work(qp), requester_first = qp->tx.requesters_turn;

	qp->tx.requesters_turn = false;
	if (!responds)
		return ipath_requester_send(qp);
	if (requester_first && ipath_requester_send(qp) == IPATH_STEPPED)
		return IPATH_STEPPED;
	if (ipath_responder_send(qp) == IPATH_STEPPED) {
		qp->tx.requesters_turn = true;
		return IPATH_STEPPED;
	}
	qp->tx.requesters_turn = requester_first;
	return requester_first ? IPATH_IDLE : ipath_requester_send(qp);
}
