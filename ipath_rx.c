// SPDX-License-Identifier: GPL-2.0
/*
 * Runs a receive context: takes packets from the chip and from the software
 * queue, finds their QPs, and sends the ACKs of each batch.
 *
 * A context has one owner at a time: the interrupt handler for one batch, then
 * irq_poll for as long as there is more. Whoever finds it owned leaves RX_AGAIN
 * behind, and the owner cannot let go without having seen that.
 */
#include <linux/delay.h>
#include <rdma/ib_sa.h>

#include "ipath_transport.h"

#define RX_OWNED	BIT(0)
#define RX_AGAIN	BIT(1)
#define RX_DISARMED	BIT(2)	/* the chip has used up its interrupt */

#define BATCH		64

/* Loopback waits beyond the first. Packets that cannot wait are dropped beyond the second. */
#define QUEUE_CROWDED	128
#define QUEUE_FULL	2048

/* A copy of a packet, on a software queue. */
struct queued_packet {
	struct list_head link;
	struct ipath_port *port;
	u32 member;		/* the one QP that a multicast is for, or 0 */
	u32 header_bytes;
	u32 length;
	u8 bytes[] __aligned(8);
};

/* The latest packet of a batch. With @admitted_by, both last as long as the batch. */
struct last_packet {
	struct ipath_packet packet;
	struct ipath_qp *admitted_by;
};

struct ipath_rx *ipath_rx_of(struct ipath_port *port, u32 qpn)
{
	return &port->rx[ipath_context_of_qpn(port->dev->chip, qpn)];
}

static bool claim(struct ipath_rx *rx, int news)
{
	/* Fully ordered; pairs with the clearing of RX_AGAIN in run_batch(). */
	return !(atomic_fetch_or(RX_OWNED | RX_AGAIN | news, &rx->state) & RX_OWNED);
}

/* Fails if somebody has asked for another batch. */
static bool let_go(struct ipath_rx *rx)
{
	int state = atomic_read(&rx->state);

	/* Fully ordered; pairs with claim(), and hands the next owner our writes. */
	return !(state & RX_AGAIN) && atomic_try_cmpxchg(&rx->state, &state, state & ~RX_OWNED);
}

static void kick(struct ipath_rx *rx)
{
	if (claim(rx, 0))
		irq_poll_sched(&rx->poll);
}

static struct queued_packet *queued_alloc(struct ipath_port *port, const void *header,
					  u32 header_bytes, u32 payload_bytes)
{
	u32 length = header_bytes + ALIGN(payload_bytes, 4);
	struct queued_packet *queued;

	queued = kmalloc(struct_size(queued, bytes, length), GFP_ATOMIC | __GFP_NOWARN);
	if (!queued)
		return NULL;
	queued->port = port;
	queued->member = 0;
	queued->header_bytes = header_bytes;
	queued->length = length;
	memcpy(queued->bytes, header, header_bytes);
	return queued;
}

static void enqueue(struct ipath_rx *rx, struct queued_packet *queued)
{
	unsigned long flags;

	spin_lock_irqsave(&rx->queue_lock, flags);
	list_add_tail(&queued->link, &rx->packets);
	WRITE_ONCE(rx->packet_count, rx->packet_count + 1);
	spin_unlock_irqrestore(&rx->queue_lock, flags);
	kick(rx);
}

static struct queued_packet *dequeue(struct ipath_rx *rx)
{
	struct queued_packet *queued;
	unsigned long flags;

	if (!READ_ONCE(rx->packet_count))
		return NULL;

	spin_lock_irqsave(&rx->queue_lock, flags);
	queued = list_first_entry(&rx->packets, struct queued_packet, link);
	list_del(&queued->link);
	WRITE_ONCE(rx->packet_count, rx->packet_count - 1);
	spin_unlock_irqrestore(&rx->queue_lock, flags);
	return queued;
}

/*
 * Queues a packet as if it had arrived on the port that sends it. When that is
 * blocked, @crowded tells a long queue from a lack of memory.
 */
enum ipath_step ipath_rx_loop_back(struct ipath_outgoing *out, bool *crowded)
{
	u32 qpn = be32_to_cpu(out->bth->qpn) & IPATH_QPN_MASK;
	struct ipath_rx *rx = ipath_rx_of(out->port, qpn == IB_MULTICAST_QPN ? 0 : qpn);
	const struct ipath_frame *frame = &out->frame;
	struct queued_packet *queued;

	if (READ_ONCE(rx->packet_count) >= (crowded ? QUEUE_CROWDED : QUEUE_FULL)) {
		if (crowded)
			*crowded = true;
		return IPATH_BLOCKED;
	}

	queued = queued_alloc(out->port, frame->bytes, frame->header_bytes, frame->payload_bytes);
	if (!queued)
		return IPATH_BLOCKED;
	if (ipath_payload_copy(out, queued->bytes + frame->header_bytes, frame->payload_bytes)) {
		kfree(queued);
		return IPATH_UNREADABLE;
	}
	ipath_count(out->port, IPATH_LOOPBACK_PACKETS);
	enqueue(rx, queued);
	return IPATH_STEPPED;
}

static void forward(struct ipath_rx *owner, const struct ipath_qp *qp,
		    const struct ipath_packet *packet)
{
	struct queued_packet *queued = NULL;

	if (READ_ONCE(owner->packet_count) < QUEUE_FULL)
		queued = queued_alloc(packet->port, packet->lrh, packet->header_bytes,
				      packet->length);
	if (!queued) {
		ipath_count(packet->port, IPATH_DROPPED_PACKETS);
		return;
	}
	if (packet->length)
		memcpy(queued->bytes + packet->header_bytes, packet->payload, packet->length);
	queued->member = qp->ibqp.qp_num;
	enqueue(owner, queued);
}

static bool takes_packets(const struct ipath_qp *qp)
{
	enum ib_qp_state state = READ_ONCE(qp->state);

	return state >= IB_QPS_RTR && state != IB_QPS_ERR;
}

static void receive_admitted(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	if (qp->transport == IB_OPCODE_RC)
		ipath_rc_receive(qp, packet);
	else
		ipath_uc_receive(qp, packet);
}

/*
 * Gives a packet to @qp if this context owns it, and otherwise to the one that
 * does. Returns true if a connection has admitted it here.
 */
bool ipath_rx_deliver(struct ipath_rx *rx, struct ipath_qp *qp, const struct ipath_packet *packet)
{
	/* Pairs with the release in change() of ipath_qp_state.c. */
	struct ipath_rx *owner = smp_load_acquire(&qp->owner);

	if (owner != rx) {
		forward(owner, qp, packet);
	} else if (!takes_packets(qp)) {
		ipath_count(packet->port, IPATH_DROPPED_PACKETS);
	} else if (packet->bth->opcode == IB_OPCODE_CNP) {
		ipath_cnp_receive(qp, packet);
	} else if ((packet->bth->opcode & OPCODE_TRANSPORT) != qp->transport) {
		ipath_count(packet->port, IPATH_BAD_PACKETS);
	} else if (qp->transport == IB_OPCODE_UD) {
		ipath_ud_receive(qp, packet);
	} else if (ipath_connected_admit(qp, packet)) {
		receive_admitted(qp, packet);
		return true;
	}
	return false;
}

static bool grh_is_ours(const struct ipath_packet *packet, bool multicast)
{
	const struct ib_grh *grh = packet->grh;
	const union ib_gid *gid = &grh->dgid;
	struct ipath_port *port = packet->port;
	unsigned int i;

	if (grh->next_hdr != IB_GRH_NEXT_HDR ||
	    FIELD_GET(GRH_VERSION, be32_to_cpu(grh->version_tclass_flow)) != IB_GRH_VERSION)
		return false;
	if (multicast)
		return true;

	if (!ipath_prefix_matches(gid, READ_ONCE(port->gid_prefix)))
		return false;
	for (i = 0; i < IPATH_GUIDS; i++)
		if (gid->global.interface_id == READ_ONCE(port->guids[i]))
			return gid->global.interface_id;
	return gid->global.interface_id == cpu_to_be64(IB_SA_WELL_KNOWN_GUID);
}

/* The checks that need no QP. Returns the counter of the fault, or IPATH_STATS. */
static enum ipath_stat screen(const struct ipath_packet *packet, u32 qpn)
{
	u16 control = be16_to_cpu(packet->lrh->control), dlid = be16_to_cpu(packet->lrh->dlid);
	bool multicast = qpn == IB_MULTICAST_QPN;

	if (FIELD_GET(LRH_VERSION, control) || FIELD_GET(BTH_VERSION, packet->bth->flags))
		return IPATH_BAD_VERSION;
	if ((FIELD_GET(LRH_VL, control) == IPATH_VL_MANAGEMENT) != !qpn ||
	    (qpn && packet->lrh->slid == IB_LID_PERMISSIVE))
		return IPATH_BAD_PACKETS;

	if (multicast) {
		if (!packet->grh || !ipath_lid_is_multicast(dlid))
			return IPATH_BAD_PACKETS;
	} else if (!ipath_port_has_lid(packet->port, dlid) &&
		   (qpn || dlid != IPATH_PERMISSIVE_LID)) {
		return IPATH_BAD_PACKETS;
	}

	if (packet->grh && !grh_is_ours(packet, multicast))
		return IPATH_BAD_SOURCE;
	return IPATH_STATS;
}

/* Fills in @packet. Returns the connected QP that has admitted it, if any. */
static struct ipath_qp *receive(struct ipath_rx *rx, struct ipath_packet *packet,
				const struct ipath_arrival *arrival,
				const struct queued_packet *queued)
{
	struct ipath_port *port = queued ? queued->port : rx->port;
	enum ipath_stat fault;
	u32 qpn;

	if (!ipath_packet_parse(packet, port, arrival)) {
		ipath_count(port, IPATH_BAD_PACKETS);
		return NULL;
	}
	qpn = be32_to_cpu(packet->bth->qpn) & IPATH_QPN_MASK;
	fault = screen(packet, qpn);
	if (fault != IPATH_STATS) {
		ipath_count(port, fault);
		return NULL;
	}

	if (qpn == IB_MULTICAST_QPN) {
		if (!queued)
			ipath_count(port, IPATH_MULTICAST_RECEIVED);
		if (!queued || !queued->member) {
			ipath_mcast_receive(rx, packet);
			return NULL;
		}
		qpn = queued->member;
	}

	/* Each port has its own QP0 and QP1. */
	if (!rx->qp || rx->qp->ibqp.qp_num != qpn || qpn <= 1)
		rx->qp = ipath_qp_find(port, qpn);
	if (!rx->qp) {
		ipath_count(port, IPATH_DROPPED_PACKETS);
		return NULL;
	}
	return ipath_rx_deliver(rx, rx->qp, packet) ? rx->qp : NULL;
}

/* Headers that repeat those just admitted share their verdict. */
static bool receive_from_chip(struct ipath_rx *rx, struct last_packet *last)
{
	struct ipath_arrival arrival;

	if (!ipath_context_next(rx->context, &arrival))
		return false;
	if (last->admitted_by && takes_packets(last->admitted_by) &&
	    !ipath_packet_is_marked(&last->packet) && ipath_packet_follow(&last->packet, &arrival))
		receive_admitted(last->admitted_by, &last->packet);
	else
		last->admitted_by = receive(rx, &last->packet, &arrival, NULL);
	return true;
}

static bool receive_from_queue(struct ipath_rx *rx, struct last_packet *last)
{
	struct queued_packet *queued = dequeue(rx);
	struct ipath_arrival arrival;

	if (!queued)
		return false;
	arrival.header = queued->bytes;
	arrival.header_room = queued->header_bytes;
	arrival.payload = queued->bytes + queued->header_bytes;
	arrival.length = queued->length;
	/* This packet may move the QP to another path. */
	last->admitted_by = NULL;
	receive(rx, &last->packet, &arrival, queued);
	kfree(queued);
	return true;
}

static void add_flush(struct ipath_rx *rx, struct ipath_qp *qp)
{
	unsigned long flags;

	spin_lock_irqsave(&rx->queue_lock, flags);
	if (list_empty(&qp->flush_link))
		list_add_tail(&qp->flush_link, &rx->flushes);
	WRITE_ONCE(rx->flush_wanted, true);
	spin_unlock_irqrestore(&rx->queue_lock, flags);
}

/* Asks the owner of a QP in the error state to flush its receives. */
void ipath_rx_request_flush(struct ipath_qp *qp)
{
	lockdep_assert_held(&qp->s_lock);
	add_flush(qp->owner, qp);
	kick(qp->owner);
}

/* The owner must be paused. */
void ipath_rx_cancel_flush(struct ipath_qp *qp)
{
	lockdep_assert_held(&qp->s_lock);
	spin_lock(&qp->owner->queue_lock);
	list_del_init(&qp->flush_link);
	spin_unlock(&qp->owner->queue_lock);
}

static bool flush_one(struct ipath_rx *rx)
{
	struct ipath_qp *qp;
	unsigned long flags;

	if (!READ_ONCE(rx->flush_wanted))
		return false;

	spin_lock_irqsave(&rx->queue_lock, flags);
	qp = list_first_entry_or_null(&rx->flushes, struct ipath_qp, flush_link);
	if (qp)
		list_del_init(&qp->flush_link);
	WRITE_ONCE(rx->flush_wanted, !list_empty(&rx->flushes));
	spin_unlock_irqrestore(&rx->queue_lock, flags);

	if (qp && ipath_receive_flush(qp))
		add_flush(rx, qp);
	return qp;
}

/* Returns whether the budget ran out. The three sources take turns. */
static bool serve(struct ipath_rx *rx)
{
	struct last_packet last __uninitialized;
	bool busy, arm = false;

	last.admitted_by = NULL;
	rx->qp = NULL;
	rx->work = 0;
	do {
		unsigned int done = receive_from_chip(rx, &last);

		done += receive_from_queue(rx, &last);
		done += flush_one(rx);
		rx->work += done;
		busy = done;
	} while (busy && rx->work < BATCH);

	ipath_acks_send(rx);

	/* Giving entries back without arming may also disarm. */
	rx->must_arm |= ipath_context_consumed(rx->context);
	if (!busy)
		swap(arm, rx->must_arm);
	ipath_context_release(rx->context, arm);
	return busy;
}

static bool run_batch(struct ipath_rx *rx)
{
	struct ipath_device *dev = rx->port->dev;
	bool more = false;

	/* Fully ordered; pairs with claim(): we see the work of whoever asked. */
	if (atomic_fetch_andnot(RX_AGAIN | RX_DISARMED, &rx->state) & RX_DISARMED)
		rx->must_arm = true;

	ipath_section_enter(dev);
	/* Pairs with the release in ipath_rx_resume(), which also asks for a batch. */
	if (!smp_load_acquire(&rx->paused))
		more = serve(rx);
	ipath_section_leave(dev);
	return more;
}

void ipath_rx_interrupt(struct ipath_rx *rx)
{
	if (claim(rx, RX_DISARMED) && (run_batch(rx) || !let_go(rx)))
		irq_poll_sched(&rx->poll);
}

static int poll(struct irq_poll *iop, int budget)
{
	struct ipath_rx *rx = container_of(iop, struct ipath_rx, poll);

	if (run_batch(rx) || (atomic_read(&rx->state) & RX_AGAIN))
		return budget;

	/* While we own the context, nobody else schedules it. */
	irq_poll_complete(iop);
	if (!let_go(rx))
		irq_poll_sched(iop);
	return 0;
}

/*
 * Until ipath_rx_resume() the context touches no QP, and its packets wait. The
 * caller cannot be preempted meanwhile, so that they do not wait long.
 */
void ipath_rx_pause(struct ipath_rx *rx)
{
	mutex_lock(&rx->pause_mutex);
	local_bh_disable();
	WRITE_ONCE(rx->paused, true);
	ipath_fence(rx->port->dev);
}

void ipath_rx_resume(struct ipath_rx *rx)
{
	/* Pairs with the acquire in run_batch(). */
	smp_store_release(&rx->paused, false);
	kick(rx);
	/* The batch that we have asked for runs here, before the next pause. */
	local_bh_enable();
	mutex_unlock(&rx->pause_mutex);
}

/* For a context that the chip has stopped filling, and will start anew. */
void ipath_rx_rewind(struct ipath_rx *rx)
{
	ipath_rx_pause(rx);
	ipath_context_rewind(rx->context);
	rx->must_arm = false;
	ipath_rx_resume(rx);
}

void ipath_rx_init(struct ipath_port *port, unsigned int index)
{
	struct ipath_rx *rx = &port->rx[index];

	rx->port = port;
	mutex_init(&rx->pause_mutex);
	irq_poll_init(&rx->poll, BATCH, poll);
	INIT_LIST_HEAD(&rx->acks);
	spin_lock_init(&rx->queue_lock);
	INIT_LIST_HEAD(&rx->packets);
	INIT_LIST_HEAD(&rx->flushes);
	rx->context = ipath_context_bind(port->dev->chip, port->index, index, rx);
}

void ipath_rx_drain(struct ipath_rx *rx)
{
	while (atomic_read(&rx->state) & RX_OWNED)
		fsleep(USEC_PER_MSEC);
}
