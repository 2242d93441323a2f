/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The budget of packets that a port's RC QPs have in flight to and from one LID.
 */
#ifndef IPATH_PEER_H
#define IPATH_PEER_H

#include <linux/jiffies.h>

#include "port/turn.h"

/* A QP that has had no response for this long is overdue, and gives its share back. */
#define IPATH_PEER_PATIENCE	DIV_ROUND_UP(HZ, 25)

struct ipath_peer;
struct ipath_port;

/* A QP's share of a budget. Under the QP's tx.lock. */
struct ipath_share {
	struct ipath_peer *peer;	/* NULL in loopback */
	unsigned long since;		/* when the wait for a response began */
	u32 behind;			/* the peer's count of responses once ours is due */
	u32 end_psn;			/* beyond the packets that have been admitted */
	u32 settled_psn;
	u16 held;			/* packets */
	bool overdue;
	bool crowded;			/* the last packets took their turn behind other QPs' */
};

static inline bool ipath_share_may_lapse(const struct ipath_share *share)
{
	return share->held && !share->overdue;
}

void ipath_peers_init(struct ipath_port *port);
void ipath_peers_destroy(struct ipath_port *port);
bool ipath_peer_admit(struct ipath_qp *qp, u32 packets, bool at_once);
void ipath_peer_settle(struct ipath_qp *qp);
void ipath_peer_go_back(struct ipath_qp *qp, bool overdue);
void ipath_peer_leave(struct ipath_qp *qp);
void ipath_peer_begin_wait(struct ipath_qp *qp);
bool ipath_peer_check_wait(struct ipath_qp *qp);

#endif
