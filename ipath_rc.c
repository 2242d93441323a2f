// SPDX-License-Identifier: GPL-2.0
/*
 * An RC QP is a requester and a responder that share a connection. This file
 * divides packets, and turns to send, between them.
 *
 *                receives in               sends in
 *   requester    ipath_rc_completer.c      ipath_rc_requester.c
 *   responder    ipath_rc_responder.c      ipath_rc_ack.c
 */
#include "ipath_transport.h"

/* The packet has been admitted. */
void ipath_rc_receive(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	unsigned long flags;

	if (packet->op->kind < IPATH_READ_RESPONSE) {
		ipath_responder_receive(qp, packet);
		return;
	}

	/* A response is the send side's business. */
	spin_lock_irqsave(&qp->tx.lock, flags);
	if (qp->state == IB_QPS_RTS || qp->state == IB_QPS_SQD)
		ipath_completer_receive(qp, packet);
	spin_unlock_irqrestore(&qp->tx.lock, flags);
}

static enum ipath_step send_request(struct ipath_qp *qp, u32 most)
{
	enum ipath_step step = ipath_requester_send(qp, most);

	if (step == IPATH_STEPPED)
		qp->tx.responded_last = false;
	return step;
}

/*
 * While both sides have work each sends one packet, so that neither starves the
 * other. One that must wait does not hold the other up: that one may need no
 * turn, and the ACK timer needs a fresh tx.blocked.
 */
enum ipath_step ipath_rc_send(struct ipath_qp *qp)
{
	enum ipath_step answer, step;

	/* A turn may be one packet long, so the sides also alternate in asking first. */
	if (qp->tx.blocked && qp->tx.responded_last && send_request(qp, 1) == IPATH_STEPPED)
		return IPATH_STEPPED;

	answer = ipath_responder_send(qp, ipath_sq_has_work(qp) ? 1 : qp->tx.turn);
	if (answer == IPATH_STEPPED)
		qp->tx.responded_last = true;
	step = send_request(qp, answer == IPATH_IDLE ? qp->tx.turn : 1);
	return answer == IPATH_STEPPED || step == IPATH_IDLE ? answer : step;
}
