// SPDX-License-Identifier: GPL-2.0
/*
 * Link credits do not protect a receive context: a full one drops. So the requests
 * that a port has in flight to one LID, and the READ responses that it has asked of
 * it, share a budget. The RC requester calls, under tx.lock.
 *
 * A QP is admitted for the packets up to its next one that asks for a response, so
 * a peer that is alive returns all that is held. A QP that hears nothing gives its
 * share back, and draws on a second budget until it does. So silent QPs hold up
 * only each other. Until the peer next responds, what they give back counts twice, so
 * that a crowd of them gets through the queue in a few waits.
 */
#include "port/port.h"

/* Three senders fit into the smallest context, whose owner returns its 1,024 buffers late. */
#define BUDGET		304
/* A peer that is slow to respond still gets all the small READs that a QP may have in flight. */
#define OVERDUE_BUDGET	(IPATH_MAX_RD_ATOMIC + 1)

/*
 * A small message waits at the receiver behind all that is in flight. So after one, others
 * get a smaller budget for a while. The next response or overdue QP finds that this has ended.
 */
#define SMALL_BUDGET	48
#define SMALL_LASTS	DIV_ROUND_UP(HZ, 100)

#define MOST_EXTRA	(IPATH_MAX_QP * IPATH_READ_PART)
#define EXTRA_LASTS	(4 * IPATH_PEER_PATIENCE)

/* With this depth a turn is a whole time slice, however many wait. */
#define FULL_TURNS	4096

struct ipath_budget {
	atomic_t used;
	int limit;
	/* Hints, so a lost update does no harm. */
	int extra;			/* room for first runs, beyond @limit */
	unsigned long extended_at;
	unsigned long small_at;		/* when a small request last went past the others */
	struct ipath_turn_queue turns;
};

/* It stays until the device goes. There is one for each unicast LID at most. */
struct ipath_peer {
	struct ipath_port *port;
	u16 lid;
	/* Hints for the ACK timer. */
	u32 responses;			/* packets that have been acknowledged or have arrived */
	unsigned long responded_at;
	struct ipath_budget budgets[2];	/* by ipath_share.overdue */
};

static int extra_room(const struct ipath_budget *budget)
{
	int extra = READ_ONCE(budget->extra);

	return extra && jiffies - READ_ONCE(budget->extended_at) < EXTRA_LASTS ? extra : 0;
}

/* One QP is called at a time, since a READ takes more than its turn. */
static unsigned int budget_room(struct ipath_turn_queue *turns, unsigned int *depth)
{
	struct ipath_budget *budget = container_of(turns, struct ipath_budget, turns);
	int limit = jiffies - READ_ONCE(budget->small_at) <= SMALL_LASTS ? SMALL_BUDGET :
									   budget->limit;

	*depth = FULL_TURNS;
	return clamp(limit + extra_room(budget) - atomic_read(&budget->used), 0, IPATH_TIME_SLICE);
}

/* Without memory there is no peer, and the QP is bound by its own window alone. */
static struct ipath_peer *find_peer(struct ipath_port *port, u16 lid)
{
	struct ipath_peer *peer = xa_load(&port->peers, lid);
	unsigned int overdue;

	if (peer)
		return peer;
	peer = kzalloc_obj(*peer, GFP_ATOMIC | __GFP_NOWARN);
	if (!peer)
		return NULL;
	peer->port = port;
	peer->lid = lid;
	for (overdue = 0; overdue < ARRAY_SIZE(peer->budgets); overdue++) {
		peer->budgets[overdue].limit = overdue ? OVERDUE_BUDGET : BUDGET;
		ipath_turns_init(&peer->budgets[overdue].turns, "peer", budget_room);
	}
	if (xa_insert(&port->peers, lid, peer, GFP_ATOMIC | __GFP_NOWARN))
		kfree(peer);
	return xa_load(&port->peers, lid);
}

static void give_back(struct ipath_share *share, u32 packets)
{
	struct ipath_budget *budget;

	if (!packets)
		return;
	budget = &share->peer->budgets[share->overdue];
	share->held -= packets;
	atomic_sub(packets, &budget->used);
	ipath_turns_advance(&budget->turns);
}

/* On return the QP holds nothing, and waits in no queue of its peer's. */
void ipath_peer_leave(struct ipath_qp *qp)
{
	ipath_turn_leave(&qp->wakers->peer_turn);
	give_back(&qp->tx.share, qp->tx.share.held);
}

static void set_overdue(struct ipath_qp *qp, bool overdue)
{
	bool waiting = qp->wakers->peer_turn.waiting;

	if (qp->tx.share.overdue == overdue)
		return;
	if (overdue && qp->tx.share.held) {
		struct ipath_budget *budget = &qp->tx.share.peer->budgets[false];

		WRITE_ONCE(budget->extra, min(extra_room(budget) + qp->tx.share.held, MOST_EXTRA));
		WRITE_ONCE(budget->extended_at, jiffies);
	}
	ipath_peer_leave(qp);
	qp->tx.share.overdue = overdue;
	if (waiting)
		ipath_send_schedule(qp);
}

/* Loopback has a queue of its own, which drops nothing. */
static struct ipath_peer *follow_path(struct ipath_qp *qp)
{
	struct ipath_port *port = ipath_qp_port(qp);
	struct ipath_share *share = &qp->tx.share;
	u16 lid = ipath_qp_path(qp)->dlid;

	if (share->peer && share->peer->lid == lid && share->peer->port == port)
		return share->peer;
	ipath_peer_leave(qp);
	share->peer = ipath_port_has_lid(port, lid) ? NULL : find_peer(port, lid);
	share->settled_psn = qp->tx.unacked_psn;
	ipath_peer_begin_wait(qp);
	return share->peer;
}

/*
 * Whether @packets from tx.psn on may go. If not, the QP's tasklet runs when it is their turn.
 * Those that go @at_once take no room, or a crowd of them could keep the queue waiting.
 */
bool ipath_peer_admit(struct ipath_qp *qp, u32 packets, bool at_once)
{
	struct ipath_peer *peer = follow_path(qp);
	struct ipath_turn *turn = &qp->wakers->peer_turn;
	struct ipath_share *share = &qp->tx.share;

	lockdep_assert_held(&qp->tx.lock);

	share->crowded = false;
	if (peer && !at_once) {
		struct ipath_budget *budget;

		/* The peer may only have paused, and must not be flooded meanwhile. */
		if (qp->tx.psn != qp->tx.unacked_psn && extra_room(&peer->budgets[false]))
			set_overdue(qp, true);
		budget = &peer->budgets[share->overdue];
		if (!ipath_turn_take(turn, &budget->turns))
			return false;
		turn->left -= min_t(u32, turn->left, packets);
		atomic_add(packets, &budget->used);
		share->held += packets;
		share->crowded = atomic_read(&budget->used) - share->held >= IPATH_TIME_SLICE;
	} else if (peer && qp->tx.posted - qp->tx.acked == 1 && !qp->tx.timed_out &&
		   atomic_read(&peer->budgets[false].used) > SMALL_BUDGET / 2) {
		WRITE_ONCE(peer->budgets[false].small_at, jiffies);
	}
	share->end_psn = qp->tx.psn + packets;
	return true;
}

/* A response has come. */
void ipath_peer_settle(struct ipath_qp *qp)
{
	struct ipath_share *share = &qp->tx.share;
	s32 in_flight = share->end_psn - qp->tx.unacked_psn;
	struct ipath_peer *peer = share->peer;

	if (!peer || share->settled_psn == qp->tx.unacked_psn)
		return;
	WRITE_ONCE(peer->responses,
		   READ_ONCE(peer->responses) + qp->tx.unacked_psn - share->settled_psn);
	WRITE_ONCE(peer->responded_at, jiffies);
	share->settled_psn = qp->tx.unacked_psn;

	if ((share->held || share->overdue) && READ_ONCE(peer->budgets[false].extra))
		WRITE_ONCE(peer->budgets[false].extra, 0);
	set_overdue(qp, false);
	give_back(share, share->held - clamp_t(s32, in_flight, 0, share->held));
}

/* All from tx.psn on is lost, and has to be admitted again. */
void ipath_peer_go_back(struct ipath_qp *qp, bool overdue)
{
	set_overdue(qp, overdue);
	give_back(&qp->tx.share, qp->tx.share.held);
	qp->tx.share.end_psn = qp->tx.psn;
}

/* A responder serves its QPs in turn, so some that ask later can come first too. */
void ipath_peer_begin_wait(struct ipath_qp *qp)
{
	struct ipath_share *share = &qp->tx.share;
	struct ipath_peer *peer = share->peer;
	int others;

	if (!peer)
		return;
	others = atomic_read(&peer->budgets[false].used) - (share->overdue ? 0 : share->held);
	share->behind = READ_ONCE(peer->responses) + 2 * others;
	share->since = jiffies;
}

/*
 * Returns whether the peer is still answering what other QPs had asked for when the
 * wait began. If it is not, the QP may become overdue.
 */
bool ipath_peer_check_wait(struct ipath_qp *qp)
{
	struct ipath_share *share = &qp->tx.share;
	struct ipath_peer *peer = share->peer;

	if (!peer)
		return false;
	if ((s32)(share->behind - READ_ONCE(peer->responses)) > 0 &&
	    jiffies - READ_ONCE(peer->responded_at) < IPATH_PEER_PATIENCE)
		return true;
	if (time_after_eq(jiffies, share->since + IPATH_PEER_PATIENCE))
		set_overdue(qp, true);
	return false;
}

void ipath_peers_init(struct ipath_port *port)
{
	xa_init_flags(&port->peers, XA_FLAGS_LOCK_IRQ);
}

void ipath_peers_destroy(struct ipath_port *port)
{
	struct ipath_peer *peer;
	unsigned long lid;

	xa_for_each(&port->peers, lid, peer)
		kfree(peer);
	xa_destroy(&port->peers);
}
