// SPDX-License-Identifier: GPL-2.0
/*
 * The RC responder's ACKs and NAKs. The owner sends a QP's newest at the end of each
 * batch, by PIO and without a lock. One that is due when a READ or an atomic arrives
 * travels in that response's entry.
 *
 * An ACK that finds no buffer, or must follow a response, is handed to the send side in
 * one word. That side empties the word only if it still holds what was sent, so the
 * newest ACK always goes out.
 */
#include "ipath_rc.h"
#include "trace/trace.h"

#define ACK_AETH	GENMASK_ULL(31, 0)
#define ACK_PSN		GENMASK_ULL(55, 32)
#define ACK_PRESENT	BIT_ULL(56)
#define ACK_BECN	BIT_ULL(57)
#define ACK_SERIAL	GENMASK_ULL(63, 58)	/* tells a repeated NAK from the first */

u64 ipath_ack_make(u32 psn, u32 aeth)
{
	return ACK_PRESENT | FIELD_PREP(ACK_PSN, psn & IPATH_PSN_MASK) | aeth;
}

/* The ACK of a duplicate must not displace a later ACK, or the NAK of a gap. */
static bool ack_supersedes(u64 ack, u64 old)
{
	return !old || ipath_psn_compare(FIELD_GET(ACK_PSN, ack), FIELD_GET(ACK_PSN, old)) >= 0;
}

static void build_ack(struct ipath_outgoing *out, const struct ipath_qp *qp, u64 ack)
{
	ipath_packet_begin(out, qp, ipath_qp_path(qp), IB_OPCODE_ACKNOWLEDGE,
			   qp->attr.remote_qpn | (ack & ACK_BECN ? BTH_BECN : 0),
			   FIELD_GET(ACK_PSN, ack));
	ipath_append_word(out, cpu_to_be32(FIELD_GET(ACK_AETH, ack)));
	ipath_packet_set_length(out, 0);
}

/* The AETH of an ACK. An SRQ's receives are nobody's to promise. */
u32 ipath_ack_aeth(const struct ipath_qp *qp)
{
	unsigned int code = AETH_NO_CREDIT_COUNT;

	if (!qp->ibqp.srq)
		code = ipath_credit_code(ipath_ring_ready(&qp->rq.ring));
	return FIELD_PREP(AETH_CODE, code) | (qp->rx.msn & AETH_MSN);
}

void ipath_ack_queue(struct ipath_qp *qp, u32 psn, u32 aeth)
{
	u64 ack = ipath_ack_make(psn, aeth);

	if (!qp->rx.ack)
		list_add_tail(&qp->rx.ack_link, &qp->owner->acks);
	if (ack_supersedes(ack, qp->rx.ack))
		qp->rx.ack = ack;
}

static void dequeue_ack(struct ipath_qp *qp)
{
	if (qp->rx.ack)
		list_del(&qp->rx.ack_link);
	qp->rx.ack = 0;
}

/*
 * Cancels the ACK or NAK that has not gone yet, and returns whether there was one. If it
 * waited behind a stream of responses, its PSN could wrap round and look new.
 */
bool ipath_ack_cancel(struct ipath_qp *qp)
{
	bool due = qp->rx.ack;

	dequeue_ack(qp);
	if (atomic64_read(&qp->handed_ack))
		due |= !!atomic64_xchg(&qp->handed_ack, 0);
	return due;
}

/* Whether an ACK is due, and none but for requests before @psn. */
bool ipath_ack_is_due_before(const struct ipath_qp *qp, u32 psn)
{
	u64 ack = qp->rx.ack, handed = atomic64_read(&qp->handed_ack);

	if (!ack || !ack_supersedes(ack, handed))
		ack = handed;
	return ack && ipath_psn_compare(FIELD_GET(ACK_PSN, ack), psn) < 0;
}

static void hand_over(struct ipath_qp *qp, u64 ack)
{
	s64 old = atomic64_read(&qp->handed_ack);

	ack |= FIELD_PREP(ACK_SERIAL, qp->rx.hand_overs++);
	/* Fully ordered; pairs with the acquire in ipath_responder_send(). */
	while (ack_supersedes(ack, old) && !atomic64_try_cmpxchg(&qp->handed_ack, &old, ack))
		;
	ipath_send_schedule(qp);
}

void ipath_acks_send(struct ipath_rx *rx)
{
	struct ipath_outgoing out __uninitialized;
	struct ipath_qp *qp, *next;

	list_for_each_entry_safe(qp, next, &rx->acks, rx.ack_link) {
		u64 ack = qp->rx.ack;

		if (qp->rx.congested) {
			ipath_count(ipath_qp_port(qp), IPATH_BECNS_SENT);
			ack |= ACK_BECN;
			qp->rx.congested = false;
		}
		dequeue_ack(qp);
		build_ack(&out, qp, ack);
		if (ipath_responder_is_idle(qp) && ipath_egress_at_once(rx, &out)) {
			trace_ipath_packet_out(out.port, (void *)out.frame.bytes, out.bth);
			trace_ipath_ack_out(qp, FIELD_GET(ACK_PSN, ack), ack);
			ipath_count(out.port, IPATH_ACKS_FROM_INTERRUPT);
		} else {
			ipath_count(out.port, IPATH_ACKS_HANDED_OVER);
			hand_over(qp, ack);
		}
	}
}

/* For the send side. */
enum ipath_step ipath_ack_send(struct ipath_qp *qp, u64 ack)
{
	struct ipath_outgoing out __uninitialized;
	enum ipath_step step;

	build_ack(&out, qp, ack);
	step = ipath_egress(qp, &out);
	if (step == IPATH_STEPPED) {
		trace_ipath_ack_out(qp, FIELD_GET(ACK_PSN, ack), ack);
		ipath_count(out.port, IPATH_ACKS_FROM_TASKLET);
	}
	return step;
}
