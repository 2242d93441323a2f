// SPDX-License-Identifier: GPL-2.0
/*
 * Congestion control on the data path. A switch marks a packet with FECN; the
 * receiver returns BECN; the sender moves up its table of delays, and a step
 * down again for each period of the timer. Marks are only counted, and no lock
 * is taken, until a manager has turned a service level on.
 *
 * The steps down are worked out from the clock when a flow is next looked at.
 */
#include "port/port.h"

#define CNP_PAYLOAD	16

/* A flow may make up for a timer that was this late. */
#define SLACK_NS	(100 * NSEC_PER_USEC)

static struct ipath_throttle *cc_throttle(struct ipath_qp *qp, struct ipath_congestion *cc,
					  unsigned int sl, ktime_t now)
{
	struct ipath_throttle *throttle = cc->by_level ? &cc->paced[sl].throttle : &qp->tx.throttle;
	const struct ipath_cc_level *level = &cc->levels[sl];
	u32 period = be16_to_cpu(level->timer) * IPATH_CC_TICK;
	u64 steps = period ? div_u64(ktime_sub(now, throttle->recovered), period) : 0;

	lockdep_assert_held(&qp->tx.lock);
	lockdep_assert_held(&cc->lock);

	/* Another CPU may have read the clock later and taken the lock first. */
	if (ktime_before(now, throttle->recovered))
		steps = 0;
	throttle->recovered = ktime_add_ns(throttle->recovered, steps * period);
	throttle->index -= min_t(u64, steps, throttle->index);
	throttle->index = min(max_t(u16, throttle->index, level->minimum), cc->limit);
	return throttle;
}

static unsigned int cc_paced_room(struct ipath_turn_queue *turns, unsigned int *depth)
{
	struct ipath_paced_level *level = container_of(turns, struct ipath_paced_level, turns);
	ktime_t next = READ_ONCE(level->throttle.next);

	*depth = 1;
	if (!ktime_before(ktime_get(), next))
		return 1;
	hrtimer_start(&level->timer, next, HRTIMER_MODE_ABS);
	return 0;
}

static enum hrtimer_restart cc_resume(struct hrtimer *timer)
{
	ipath_turns_advance(&container_of(timer, struct ipath_paced_level, timer)->turns);
	return HRTIMER_NORESTART;
}

void ipath_congestion_init(struct ipath_congestion *cc)
{
	unsigned int sl;

	spin_lock_init(&cc->lock);
	for (sl = 0; sl < IPATH_SERVICE_LEVELS; sl++) {
		ipath_turns_init(&cc->paced[sl].turns, "congestion", cc_paced_room);
		hrtimer_setup(&cc->paced[sl].timer, cc_resume, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
	}
}

void ipath_congestion_stop(struct ipath_congestion *cc)
{
	unsigned int sl;

	for (sl = 0; sl < IPATH_SERVICE_LEVELS; sl++)
		hrtimer_cancel(&cc->paced[sl].timer);
}

/* Starts the pause that follows a packet. */
static void cc_start_pause(struct ipath_qp *qp, const struct ipath_outgoing *out, unsigned int sl)
{
	/* A byte takes 4 ns at 2.5 Gb/s. */
	u64 packet_ns = 4 * ipath_frame_bytes(&out->frame) / READ_ONCE(out->port->rate);
	struct ipath_congestion *cc = &out->port->congestion;
	struct ipath_throttle *throttle;
	ktime_t now = ktime_get();

	spin_lock(&cc->lock);
	throttle = cc_throttle(qp, cc, sl, now);
	WRITE_ONCE(throttle->next,
		   ktime_add_ns(max(throttle->next, ktime_sub_ns(now, SLACK_NS)),
				ipath_cct_period(cc->table[throttle->index], packet_ns)));
	spin_unlock(&cc->lock);
}

/*
 * Returns whether the packet must wait. If so, the QP's tasklet will run. The caller
 * clears tx.paid once the packet has gone, so one that finds no room pays only once.
 */
bool ipath_congestion_holds(struct ipath_qp *qp, const struct ipath_outgoing *out, unsigned int sl)
{
	struct ipath_congestion *cc = &out->port->congestion;

	if (qp->tx.paid)
		return false;

	if (READ_ONCE(cc->by_level)) {
		if (!ipath_turn_take(&qp->wakers->pace, &cc->paced[sl].turns))
			return true;
		qp->wakers->pace.left--;
	} else if (ktime_before(ktime_get(), qp->tx.throttle.next)) {
		ipath_send_alarm(qp, qp->tx.throttle.next);
		return true;
	}
	cc_start_pause(qp, out, sl);
	qp->tx.paid = true;
	return false;
}

static void cc_log_event(struct ipath_congestion *cc, const struct ipath_qp *qp,
			 const struct ipath_packet *packet, unsigned int sl, ktime_t now)
{
	u32 type = FIELD_GET(OPCODE_TRANSPORT, qp->transport);

	cc->events[cc->next_event] = (struct ipath_cc_event){
		.local = cpu_to_be32(qp->ibqp.qp_num << 8 | sl << 4 | type),
		.remote = cpu_to_be32(qp->attr.remote_qpn << 8),
		.local_lid = packet->lrh->dlid,
		.remote_lid = packet->lrh->slid,
		.time = cpu_to_be32(div_u64(now, IPATH_CC_TICK)),
	};
	cc->next_event = (cc->next_event + 1) % IPATH_CC_LOG_ENTRIES;
	cc->event_count += cc->event_count < U16_MAX;
	cc->event_levels |= BIT(sl);
}

static void cc_slow_down(struct ipath_qp *qp, const struct ipath_packet *packet, unsigned int sl)
{
	struct ipath_congestion *cc = &packet->port->congestion;
	const struct ipath_cc_level *level = &cc->levels[sl];
	struct ipath_throttle *throttle;
	ktime_t now = ktime_get();
	unsigned long flags;
	u16 before;

	spin_lock_irqsave(&qp->tx.lock, flags);
	spin_lock(&cc->lock);
	throttle = cc_throttle(qp, cc, sl, now);
	before = throttle->index;
	throttle->index = min_t(u16, before + level->increase, cc->limit);
	if (before < level->threshold && throttle->index >= level->threshold)
		cc_log_event(cc, qp, packet, sl, now);
	spin_unlock(&cc->lock);
	spin_unlock_irqrestore(&qp->tx.lock, flags);
}

/* A CNP that finds no send buffer is dropped: the next packet with FECN causes another. */
static void cc_send_cnp(struct ipath_qp *qp, const struct ipath_packet *packet, unsigned int sl)
{
	struct ipath_path path = *ipath_qp_path(qp);
	u32 qpn = qp->attr.remote_qpn;
	struct ipath_outgoing out;

	if (qp->transport == IB_OPCODE_UD) {
		path.dlid = be16_to_cpu(packet->lrh->slid);
		path.path_bits = be16_to_cpu(packet->lrh->dlid);
		path.sl = sl;
		qpn = be32_to_cpu(((const struct ipath_deth *)packet->extra)->qpn) & IPATH_QPN_MASK;
		if (path.dlid >= IPATH_MULTICAST_LID || qpn == IB_MULTICAST_QPN)
			return;
	}

	ipath_packet_begin(&out, qp, &path, 0, qpn | BTH_BECN, 0);
	out.bth->opcode = IB_OPCODE_CNP;
	memset(ipath_append(&out, CNP_PAYLOAD), 0, CNP_PAYLOAD);
	ipath_packet_set_length(&out, 0);
	if (ipath_egress_at_once(qp->owner, &out))
		ipath_count(packet->port, IPATH_BECNS_SENT);
}

/* Acts on FECN or BECN in a packet from the QP's peer. The QP's owner calls. */
void ipath_congestion_notice(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	unsigned int sl = FIELD_GET(LRH_SL, be16_to_cpu(packet->lrh->control));
	u32 marks = be32_to_cpu(packet->bth->qpn);
	enum ipath_kind kind = packet->op->kind;

	if (marks & BTH_FECN)
		ipath_count(packet->port, IPATH_FECNS_RECEIVED);
	if (marks & BTH_BECN)
		ipath_count(packet->port, IPATH_BECNS_RECEIVED);

	/* A peer without congestion control may take a CNP for something else. */
	if (!ipath_congestion_on(packet->port, sl) || qp->ibqp.qp_num <= 1 ||
	    be16_to_cpu(packet->lrh->dlid) >= IPATH_MULTICAST_LID)
		return;

	if (marks & BTH_BECN)
		cc_slow_down(qp, packet, sl);
	if (!(marks & BTH_FECN) || kind == IPATH_NOTHING || kind == IPATH_ACK)
		return;
	if (qp->transport == IB_OPCODE_RC && (kind == IPATH_SEND || kind == IPATH_WRITE))
		qp->rx.congested = true;
	else
		cc_send_cnp(qp, packet, sl);
}

/* A CNP carries no Q_Key and no PSN: the partition and the source are all there is to check. */
void ipath_cnp_receive(struct ipath_qp *qp, const struct ipath_packet *packet)
{
	const struct ipath_path *path = ipath_qp_path(qp);
	struct ipath_port *port = packet->port;

	if (port->index != path->port ||
	    (qp->transport != IB_OPCODE_UD && be16_to_cpu(packet->lrh->slid) != path->dlid))
		ipath_count(port, IPATH_BAD_SOURCE);
	else if (!ipath_pkeys_match(be16_to_cpu(packet->bth->pkey),
				    READ_ONCE(port->pkeys[path->pkey_index])))
		ipath_refuse_packet(qp, packet, IPATH_PKEY_VIOLATIONS);
	else
		ipath_congestion_notice(qp, packet);
}
