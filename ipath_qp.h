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

#include "ipath_device.h"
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

	/* Under s_lock from then on. */
	bool pending;
	bool repeated;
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

/* What can run a QP's send loop. Inside the QP, it would take that from 1 KiB to 2. */
struct ipath_wakers {
	struct tasklet_struct tasklet;
	struct ipath_qp *qp;
	struct timer_list timer;
	struct hrtimer alarm;
	struct ipath_cq_member send_cq;
	struct ipath_cq_member recv_cq;
	/* Under the lock of the device's rq_watcher. */
	struct list_head watch_link;
	unsigned long watched_since;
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

	/* Written by the owner between batches, under s_lock. Either side reads. */
	struct ipath_rx *owner;
	struct ipath_response *responses;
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
	u8 response_slots;	/* a power of two, on RC */

	/* Written under s_lock. The owner reads them without it. */
	enum ib_qp_state state;
	enum ib_mig_state migration;
	u8 primary;		/* index into @paths */
	bool has_alternate;

	/* The receive side: only @owner touches these. A reset zeroes those above @r_target. */
	u32 r_psn ____cacheline_aligned;
	u32 r_msn;
	u32 r_offset;		/* bytes of the current message so far */
	u32 r_responses;	/* entries published in @responses */
	u32 r_rnr_naks;		/* these three are counts; diagnostics reads them */
	u32 r_sequence_naks;
	u32 r_duplicates;
	enum ipath_kind r_kind;	/* of the current message */
	u8 r_hand_overs;
	bool r_has_receive;
	bool r_nak_sent;	/* for @r_psn */
	bool r_congested;	/* the next ACK carries BECN */
	bool r_established;
	bool r_last_wqe_reported;
	struct ib_sge r_target;	/* of the current WRITE */
	struct ipath_receive r_receive;
	u64 r_ack;		/* what is owed at the end of the batch */
	struct list_head r_ack_link;
	struct ipath_rq rq;

	/* For the send side and the state. A reset zeroes what follows, above @s_since. */
	spinlock_t s_lock ____cacheline_aligned;
	/* WQE counters; each trails the one before. */
	u32 s_posted;
	u32 s_started;		/* given PSNs, or run locally */
	u32 s_current;		/* goes back for a retransmission */
	u32 s_acked;
	u32 s_completed;
	/* PSNs, with more than 24 bits so that they compare simply. */
	u32 s_fresh_psn;	/* for the next WQE to start */
	u32 s_sent_psn;		/* beyond all that has been sent */
	u32 s_psn;		/* of the next packet */
	u32 s_unacked_psn;
	u32 s_credits;		/* the peer's receives, for WQEs not yet acknowledged */
	u32 s_credits_used;
	u32 s_response;		/* the entry to send from; the owner reads it */
	u32 s_answered;		/* entries sent to their end once; the owner reads it */
	u64 s_response_ticket;	/* of the newest response; the owner reads it */
	u64 s_ticket;		/* of the newest packet in an SDMA ring */
	u64 s_withdrawn;	/* the ticket of the oldest request that was taken back, or 0 */
	u64 s_final_nak;	/* for a READ whose region has gone */
	struct ipath_throttle s_throttle;
	struct ipath_share s_share;
	u8 s_reads;		/* READ requests and atomics in flight */
	u8 s_unreadable;	/* the fault for which ipath_tx() has last said so */
	u8 s_retries;
	u8 s_rnr_retries;
	u8 s_unlaunched;	/* a bit for each port */
	u8 s_turn;		/* packets that are left of the time slice */
	u8 s_streak;		/* posts in a row that have found earlier ones unacknowledged */
	bool s_paid;		/* congestion control has let one more packet go */
	bool s_flushing;	/* the completions have reached @s_withdrawn */
	bool s_watched;		/* by the device's rq_watcher */
	bool s_gathering;	/* posts wait for the next ACK */
	bool s_restarted;	/* and nothing acknowledged since */
	bool s_blocked;	/* a request waits for the card */
	bool s_answered_last;	/* the responder has sent since the requester did */
	bool s_timing;
	bool s_timed_out;	/* and no response since */
	bool s_queued;		/* the ACK timer has found its request in a queue */
	bool s_in_burst;	/* the last response has left packets unacknowledged */
	bool s_repeated;	/* early, and no response since */
	bool s_rnr_waiting;
	bool s_draining;
	bool s_report_drained;
	bool s_last_answers;	/* responses may still go out in the error state */
	/* For diagnostics. */
	u8 s_last_error;	/* an enum ib_wc_status */
	u8 s_fault;		/* that has stopped the QP or its send queue; the owner reads it */
	u32 s_errors;		/* of either side; flushes do not count */
	u32 s_retransmits;
	u32 s_timeouts;
	u32 s_rnr_naks;
	u32 s_sequence_naks;
	unsigned long s_since;	/* when the ACK timer's wait began */
	unsigned long s_look;	/* when the ACK timer next looks */
	ktime_t s_rnr_end;
	struct ipath_mr *s_region;	/* that this run of the send loop holds, or NULL */
	struct ipath_turn s_way_out;	/* for an SDMA ring or a loopback queue */
	struct ipath_turn s_peer_turn;	/* for the peer's budget */
	struct ipath_turn s_pace;	/* for a service level that is paced */

	/* Requests from one side to the other. */
	atomic64_t handed_ack;
	struct list_head flush_link;	/* under the owner's queue_lock */
	atomic64_t events;		/* a byte for each, the oldest lowest */
	struct work_struct event_work;

	/* Written under the ticket_lock of that ticket's port. */
	struct list_head ticket_link;
	u64 awaited_ticket;		/* and under s_lock */

	unsigned int mcast_groups;	/* under the multicast table's lock */
	/* Serialises modify, and the steps of a reset. */
	struct mutex state_mutex;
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
	return &qp->paths[READ_ONCE(qp->primary)];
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
