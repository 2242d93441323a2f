/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The verbs objects and their limits. A QP's fields are grouped by owner;
 * Documentation/locking.rst has the contract.
 */
#ifndef IPATH_VERBS_H
#define IPATH_VERBS_H

#include <linux/hrtimer.h>
#include <linux/interrupt.h>
#include <linux/smp.h>
#include <linux/timer.h>

#include "ipath_keys.h"
#include "port/peer.h"
#include "verbs/ring.h"

#define IPATH_FIRST_QPN		2

#define IPATH_MAX_PD		65536
#define IPATH_MAX_AH		65536
#define IPATH_MAX_QP		65536
#define IPATH_MAX_QP_WR		16383
#define IPATH_MAX_SGE		96
#define IPATH_MAX_INLINE	512
#define IPATH_MAX_RD_ATOMIC	255	/* as the requester */
#define IPATH_MAX_DEST_RD_ATOMIC 16	/* as the responder */
#define IPATH_MAX_CQ		131072
#define IPATH_MAX_CQE		4194304	/* libfabric's RxM asks for 256 for each peer */
#define IPATH_MAX_SRQ		1024
#define IPATH_MAX_SRQ_WR	131071
#define IPATH_MAX_SRQ_SGE	128
#define IPATH_MAX_MCAST_GROUPS	16384
#define IPATH_MAX_GROUP_QPS	64
#define IPATH_MAX_MCAST_MEMBERS	262144

struct ipath_ucontext {
	struct ib_ucontext ibucontext;
};

struct ipath_pd {
	struct ib_pd ibpd;
};

/* Where packets go: what is the same in all their headers. */
struct ipath_path {
	union ib_gid dgid;
	__be32 class_flow;	/* the GRH's first dword, or 0 for no GRH */
	u16 dlid;
	u8 port;		/* an index */
	u8 sl;
	u8 path_bits;
	u8 sgid_index;
	u8 hop_limit;
	u8 static_rate;
	u8 rate;		/* the same in units of 2.5 Gb/s, or 0 */
	u8 pkey_index;
	u8 timeout;
};

struct ipath_ah {
	struct ib_ah ibah;
	struct ipath_path path;
	atomic_t *count;	/* that it is part of */
};

struct ipath_cq {
	struct ib_cq ibcq;
	/* For the fields down to @overflowed. */
	spinlock_t lock;
	struct ipath_ring ring;
	struct list_head members;
	struct list_head victims;	/* members that an overflow has yet to fail */
	struct list_head waiters;
	u32 flushes;		/* a kernel CQ's entries that are flushed or purged */
	unsigned int notifications;
	u8 armed;
	bool overflowed;
	bool error_reported;	/* @error_work's */
	unsigned int cpu;	/* of its completion vector */
	call_single_data_t call;
	struct work_struct call_work;	/* in its place, on PREEMPT_RT */
	struct tasklet_struct notify;
	struct work_struct error_work;
	/* For moving entries and for failing a victim, which drop @lock meanwhile. */
	struct mutex mutex;
};

/* A QP's send or receive queue, as its CQ knows it. The links are under that CQ's lock. */
struct ipath_cq_member {
	struct list_head link;
	struct list_head wait_link;	/* while its flush waits for room in a kernel CQ */
	struct ipath_qp *qp;
};

/* A receive WQE, as the provider writes it. */
struct ipath_receive_head {
	u64 wr_id;
	u8 count;
	u8 reserved[7];
};

/* A receive WQE, copied out of its ring and checked. */
struct ipath_receive {
	u64 wr_id;
	u32 length;
	u32 count;
	struct ib_sge *sges;
};

struct ipath_rq {
	struct ipath_ring ring;
	/* For a kernel user's posting. */
	spinlock_t lock;
	u32 max_sge;
};

struct ipath_srq {
	struct ib_srq ibsrq;
	/* For the consumer's side of the ring, and @limit. */
	spinlock_t lock;
	struct ipath_rq rq;
	u32 limit;
	struct work_struct limit_work;
};

/* A send WQE. Its SGEs or its inline bytes follow. */
struct ipath_wqe {
	u64 wr_id;
	u64 ticket;		/* of its newest packet in an SDMA ring */
	u32 length;
	u32 psn;		/* of its first packet */
	u32 packets;
	union {
		__be32 immediate;
		u32 invalidate_key;
	};
	u8 opcode;
	u8 kind;		/* IPATH_NOTHING if it sends no packet */
	u8 flags;
	u8 status;
	u8 wc_opcode;
	u8 count;
	u16 pio_ticket;		/* of its newest packet in a send buffer */
	union {
		struct {
			u64 address;
			u64 operand;	/* to swap in, or to add */
			u64 compare;
			u32 rkey;
		} remote;
		struct {
			struct ipath_path path;
			u32 qpn;
			u32 qkey;
		} ud;
		struct {
			u64 iova;
			u32 key;
			int access;
		} region;
	};
	struct ib_sge sges[];
};

/* A READ or an atomic that the responder has accepted. */
struct ipath_response {
	/* Fixed once the entry is published. */
	struct ib_sge source;
	u64 result;
	u32 psn;
	u32 packets;
	u32 aeth;
	bool atomic;

	/* Under tx.lock from then on. */
	bool pending;
	bool sent_once;		/* to its end */
	bool again;		/* the requester has repeated its request */
	bool ack_first;		/* an ACK of the requests before it is due */
	u32 first;		/* packets, from the start of the message */
	u32 next;
	u32 end;		/* bytes */
};

enum ipath_kind {
	IPATH_NOTHING,
	IPATH_SEND,
	IPATH_WRITE,
	IPATH_READ,
	IPATH_ATOMIC,
	IPATH_READ_RESPONSE,
	IPATH_ATOMIC_RESPONSE,
	IPATH_ACK,
};

/* A QP's timers, and its places in queues. Inside the QP, they would take it from 1 KiB to 2. */
struct ipath_wakers {
	struct tasklet_struct tasklet;
	struct ipath_qp *qp;
	struct timer_list timer;
	struct hrtimer alarm;
	struct ipath_cq_member send_cq;
	struct ipath_cq_member recv_cq;
	struct ipath_turn way_out;	/* for an SDMA ring or a loopback queue */
	struct ipath_turn peer_turn;	/* for the peer's budget */
	struct ipath_turn pace;		/* for a service level that is paced */
	struct list_head flush_link;	/* under the owner's queue_lock */
	/* Written under the ticket_lock of that ticket's port. */
	struct list_head ticket_link;
	u64 awaited_ticket;		/* and under tx.lock */
	/* Under the lock of the device's rq_watcher. */
	struct list_head watch_link;
	unsigned long watched_since;
};

/* What modify sets. The owner writes it between batches, under tx.lock. Either side reads. */
struct ipath_qp_attr {
	struct ipath_path paths[2];
	u32 remote_qpn;
	u32 qkey;
	int access;
	u8 mtu_shift;
	u8 min_rnr_timer;
	u8 retry_count;
	u8 rnr_retry_count;
	u8 max_rd_atomic;
	u8 max_dest_rd_atomic;
};

/* The receive side: the responder. Only the QP's owner writes it. */
struct ipath_qp_rx {
	struct_group(connection,	/* which a reset zeroes */
		u32 psn;
		u32 msn;
		u32 offset;		/* bytes of the current message so far */
		u32 responses;		/* entries published in @responses */
		u32 rnr_naks;		/* these three are counts; diagnostics reads them */
		u32 sequence_naks;
		u32 duplicates;
		enum ipath_kind kind;	/* of the current message */
		u8 hand_overs;
		bool has_receive;
		bool nak_sent;		/* for @psn */
		bool congested;		/* the next ACK carries BECN */
		bool established;
		bool last_wqe_reported;
	);
	struct ib_sge target;		/* of the current WRITE */
	struct ipath_receive receive;
	u64 ack;			/* the ACK or NAK to send at the end of the batch */
	struct list_head ack_link;
};

/* The send side: the requester, the completer, and the responses to READs and atomics. */
struct ipath_qp_tx {
	/* For this side and the QP's state. */
	spinlock_t lock;

	struct_group(connection,	/* which a reset zeroes */
		/* WQE counters; each trails the one before. */
		u32 posted;
		u32 started;		/* given PSNs, or run locally */
		u32 sending;		/* goes back for a retransmission */
		u32 acked;
		u32 completed;
		/* PSNs, with more than 24 bits so that they compare simply. */
		u32 fresh_psn;		/* for the next WQE to start */
		u32 sent_psn;		/* beyond all that has been sent */
		u32 psn;		/* of the next packet */
		u32 unacked_psn;
		u32 credits;		/* the peer's receives, for WQEs not yet acknowledged */
		u32 credits_used;
		u32 response;		/* the entry to send from; the owner reads it */
		u32 responses_sent;	/* entries sent to their end once; the owner reads it */
		u32 busy_key;		/* ACKs wait for its region, if not 0; the owner reads it */
		u64 response_ticket;	/* of the newest response; the owner reads it */
		u64 ack_ticket;		/* of the newest ACK; likewise */
		u64 ticket;		/* of the newest packet in an SDMA ring */
		u64 withdrawn;		/* the ticket of the oldest withdrawn request, or 0 */
		u64 final_nak;		/* for a READ whose region has gone */
		struct ipath_throttle throttle;
		struct ipath_share share;
		u8 reads;		/* READ requests and atomics in flight */
		u8 key_fault;		/* behind the last IPATH_UNREADABLE */
		u8 retries;
		u8 rnr_retries;
		u8 unlaunched;		/* a bit for each port */
		u8 slice;		/* packets that are left of the time slice */
		u8 streak;		/* posts behind unacknowledged ones, less gaps */
		bool paid;		/* congestion control has let one more packet go */
		bool flushing;		/* the completions have reached @withdrawn */
		bool watched;		/* by the device's rq_watcher */
		bool coalescing;	/* posts wait for the next ACK */
		bool restarted;		/* and nothing acknowledged since */
		bool blocked;		/* a request waits for the card */
		bool requesters_turn;	/* the responder has sent last */
		bool timing;
		bool timed_out;		/* and no response since */
		bool queued;		/* the ACK timer has found its request in a queue */
		bool in_burst;		/* the last response has left packets unacknowledged */
		bool repeated;		/* early, and no response since */
		bool rnr_waiting;
		bool rnr_ended;		/* the last restart was for an RNR wait, which is over */
		bool draining;
		bool report_drained;
		bool responds_in_error;	/* accepted responses still go out */
		/* For diagnostics. */
		u8 last_error;		/* an enum ib_wc_status */
		u8 fault;		/* why the QP or its SQ stopped; the owner reads it */
		u32 errors;		/* of either side; flushes do not count */
		u32 retransmits;
		u32 timeouts;
		u32 rnr_naks;
		u32 sequence_naks;
	);
	unsigned long since;		/* when the ACK timer's wait began */
	unsigned long look;		/* when the ACK timer next looks */
	ktime_t rnr_end;
	struct ipath_mr *region;	/* that this run of the send loop holds, or NULL */
};

struct ipath_qp {
	struct ib_qp ibqp;

	/* Fixed at creation. */
	struct ipath_device *dev;
	u8 transport;		/* the opcodes' top bits */
	bool user;
	bool signal_all;
	struct ib_qp_cap cap;
	void *wqes;
	u32 wqe_stride;
	u32 wqe_mask;
	struct ipath_wakers *wakers;

	/* Written as @attr is. */
	struct ipath_rx *owner;
	struct ipath_response *responses;
	struct ipath_qp_attr attr;
	u8 response_slots;	/* a power of two, on RC */

	/* Written under tx.lock. The owner reads them without it. */
	enum ib_qp_state state;
	enum ib_mig_state migration;
	u8 primary;		/* index into @attr.paths */
	bool has_alternate;

	/* Serialises modify, and the steps of a reset. */
	struct mutex state_mutex;

	struct ipath_qp_rx rx ____cacheline_aligned;
	struct ipath_rq rq;
	atomic64_t events;		/* a byte for each, the oldest lowest */
	struct work_struct event_work;

	struct ipath_qp_tx tx ____cacheline_aligned;

	/* Requests from one side to the other. */
	atomic64_t handed_ack;
	atomic_t lent;			/* loans in loopback queues */

	unsigned int mcast_groups;	/* under the multicast table's lock */
};

static inline struct ipath_ah *to_ipath_ah(struct ib_ah *ibah)
{
	return container_of(ibah, struct ipath_ah, ibah);
}

static inline struct ipath_cq *to_ipath_cq(struct ib_cq *ibcq)
{
	return container_of(ibcq, struct ipath_cq, ibcq);
}

static inline struct ipath_srq *to_ipath_srq(struct ib_srq *ibsrq)
{
	return container_of(ibsrq, struct ipath_srq, ibsrq);
}

static inline struct ipath_qp *to_ipath_qp(struct ib_qp *ibqp)
{
	return container_of(ibqp, struct ipath_qp, ibqp);
}

static inline bool ipath_qp_is_management(const struct ipath_qp *qp)
{
	return qp->ibqp.qp_type == IB_QPT_SMI || qp->ibqp.qp_type == IB_QPT_GSI;
}

static inline struct ipath_wqe *ipath_wqe(const struct ipath_qp *qp, u32 counter)
{
	return qp->wqes + (size_t)(counter & qp->wqe_mask) * qp->wqe_stride;
}

static inline struct ipath_response *ipath_response(const struct ipath_qp *qp, u32 counter)
{
	return &qp->responses[counter & (qp->response_slots - 1)];
}

static inline const struct ipath_path *ipath_qp_path(const struct ipath_qp *qp)
{
	return &qp->attr.paths[READ_ONCE(qp->primary)];
}

static inline struct ipath_port *ipath_qp_port(const struct ipath_qp *qp)
{
	return &qp->dev->ports[ipath_qp_path(qp)->port];
}

static inline u32 ipath_rq_stride(const struct ipath_rq *rq)
{
	return sizeof(struct ipath_receive_head) + rq->max_sge * sizeof(struct ib_sge);
}

#endif
