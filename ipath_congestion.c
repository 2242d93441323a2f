// SPDX-License-Identifier: GPL-2.0
/*
 * Congestion control on the data path. A switch marks a packet with FECN; the
 * receiver returns BECN; the sender moves up its table of delays, and a step
 * down again for each period of the timer. Marks are only counted, and no lock
 * is taken, until a manager has turned a service level on.
 *
 * The steps down are worked out from the clock when a flow is next looked at.
 */
#include "ipath_transport.h"

#define CNP_PAYLOAD	16

/* A flow may make up for a timer that was this late. */
#define SLACK_NS	(100 * NSEC_PER_USEC)
/* No departure is booked further ahead, so QPs that leave, or an old table, cost a flow little. */
#define HORIZON_NS	(100 * NSEC_PER_MSEC)

static struct ipath_throttle *throttle_of(struct ipath_qp *qp, struct ipath_congestion *cc,
					  unsigned int sl, ktime_t now)
{
	struct ipath_throttle *throttle = cc->by_level ? &cc->throttles[sl] : &qp->s_throttle;
	const struct ipath_cc_level *level = &cc->levels[sl];
	u32 period = be16_to_cpu(level->timer) * IPATH_CC_TICK;
	u64 steps = period ? div_u64(ktime_sub(now, throttle->recovered), period) : 0;

	lockdep_assert_held(&qp->s_lock);
	lockdep_assert_held(&cc->lock);

	/* Another CPU may have read the clock later and taken the lock first. */
	if (ktime_before(now, throttle->recovered))
		steps = 0;
	throttle->recovered = ktime_add_ns(throttle->recovered, steps * period);
	throttle->index -= min_t(u64, steps, throttle->index);
	throttle->index = min(max_t(u16, throttle->index, level->minimum), cc->limit);
	return throttle;
}

/* Returns the packet's departure and charges its flow, or else returns when to ask again. */
static ktime_t book(struct ipath_qp *qp, const struct ipath_outgoing *out, unsigned int sl,
		    ktime_t now)
{
	/* A byte takes 4 ns at 2.5 Gb/s. */
	u64 packet_ns = 4 * ipath_frame_bytes(&out->frame) / READ_ONCE(out->port->rate);
	struct ipath_congestion *cc = &out->port->congestion;
	struct ipath_throttle *throttle;
	ktime_t when;

	spin_lock(&cc->lock);
	throttle = throttle_of(qp, cc, sl, now);
	when = ktime_sub_ns(throttle->next, HORIZON_NS);
	if (!ktime_before(now, when)) {
		u64 period = ipath_cct_period(cc->table[throttle->index], packet_ns);

		when = max(throttle->next, ktime_sub_ns(now, SLACK_NS));
		throttle->next = ktime_add_ns(when, period);
		qp->s_departures[out->request] = when;
	}
	spin_unlock(&cc->lock);
	return when;
}

/*
 * Returns whether the packet must wait. If so, the QP's alarm is set. A booking
 * stands until the caller has sent the packet and cleared it, and RC's requester
 * and responder have one each. So all who share a flow take turns, and a packet
 * that finds no room pays once.
 */
bool ipath_congestion_holds(struct ipath_qp *qp, const struct ipath_outgoing *out, unsigned int sl)
{
	ktime_t now = ktime_get();
	ktime_t when = qp->s_departures[out->request] ?: book(qp, out, sl, now);

	if (!ktime_before(now, when))
		return false;
	ipath_send_alarm(qp, when);
	return true;
}

static void log_event(struct ipath_congestion *cc, const struct ipath_qp *qp,
		      const struct ipath_packet *packet, unsigned int sl, ktime_t now)
{
	u32 type = FIELD_GET(OPCODE_TRANSPORT, qp->transport);

	cc->events[cc->next_event] = (struct ipath_cc_event){
		.local = cpu_to_be32(qp->ibqp.qp_num << 8 | sl << 4 | type),
		.remote = cpu_to_be32(qp->remote_qpn << 8),
		.local_lid = packet->lrh->dlid,
		.remote_lid = packet->lrh->slid,
		.time = cpu_to_be32(div_u64(now, IPATH_CC_TICK)),
	};
	cc->next_event = (cc->next_event + 1) % IPATH_CC_LOG_ENTRIES;
	cc->event_count += cc->event_count < U16_MAX;
	cc->event_levels |= BIT(sl);
}

static void slow_down(struct ipath_qp *qp, const struct ipath_packet *packet, unsigned int sl)
{
	struct ipath_congestion *cc = &packet->port->congestion;
	const struct ipath_cc_level *level = &cc->levels[sl];
	struct ipath_throttle *throttle;
	ktime_t now = ktime_get();
	unsigned long flags;
	u16 before;

	spin_lock_irqsave(&qp->s_lock, flags);
	spin_lock(&cc->lock);
	throttle = throttle_of(qp, cc, sl, now);
	before = throttle->index;
	throttle->index = min_t(u16, before + level->increase, cc->limit);
	if (before < level->threshold && throttle->index >= level->threshold)
		log_event(cc, qp, packet, sl, now);
	spin_unlock(&cc->lock);
	spin_unlock_irqrestore(&qp->s_lock, flags);
}

/* The next marked packet brings another chance, so a CNP never waits for a buffer. */
static void send_cnp(struct ipath_qp *qp, const struct ipath_packet *packet, unsigned int sl)
{
	struct ipath_path path = *ipath_qp_path(qp);
	u32 qpn = qp->remote_qpn;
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
	ipath_packet_end(&out, 0);
	if (ipath_tx_ack(qp->owner, &out))
		ipath_count(packet->port, IPATH_BECNS_SENT);
}

/* For a packet of the QP's peer that has one of the two marks. The QP's owner calls. */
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
		slow_down(qp, packet, sl);
	if (!(marks & BTH_FECN) || kind == IPATH_NOTHING || kind == IPATH_ACK)
		return;
	if (qp->transport == IB_OPCODE_RC && (kind == IPATH_SEND || kind == IPATH_WRITE))
		qp->r_congested = true;
	else
		send_cnp(qp, packet, sl);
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
