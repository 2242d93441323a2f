/* SPDX-License-Identifier: GPL-2.0 */
/*
 * An end is a QP with its CQs and a registered buffer. end_init() fills in
 * defaults, the caller changes what it cares about, and pair_connect() does the rest.
 *
 * Work requests get the ids 1, 2, 3 ... on each queue, and the expect_ helpers
 * demand completions in that order. All helpers fail() rather than return an error.
 */
#ifndef SELFTESTS_END_H
#define SELFTESTS_END_H

#include "base.h"

#define BUFFER_SIZE	16384
#define QUEUE_DEPTH	64
#define IMMEDIATE	0x01020304u

/* A quarter is 69 s, more than our patience: no repeat can hide a packet that a driver loses. */
#define TIMEOUT_NEVER	26

/* 0.54 s, and over 4 s with all retries: long enough for a starved guest. */
#define TIMEOUT_LOSSY	17

/* 4.3 s, for a held link: the driver discards what has been stuck there for too long. */
#define TIMEOUT_STALLED	20

struct end {
	struct hca *hca;
	struct ibv_pd *pd;
	struct ibv_qp_init_attr init;	/* CQs that are left NULL get created */
	struct ibv_qp_attr attr;
	size_t size;
	bool grh;

	struct ibv_qp *qp;
	uint8_t *buffer;
	struct ibv_mr *mr;
	struct end *peer;
	struct ibv_ah *ah;		/* UD only: leads to the peer */
	uint64_t sends_posted, sends_done;
	uint64_t receives_posted, receives_done;
};

void end_init(struct end *e, struct hca *hca, int port, enum ibv_qp_type type);
void end_create(struct end *e);
void end_destroy(struct end *e);

/* Creates both if need be, and points their attributes at each other. */
void pair_aim(struct end *a, struct end *b);
void end_raise(struct end *e, enum ibv_qp_state state);
void pair_connect(struct end *a, struct end *b);

/* Back to RESET, with empty CQs and a first PSN far from the last one. */
void end_reset(struct end *e);
void pair_reconnect(struct end *a, struct end *b);

/* Applies the attributes of @mask from e->attr; returns 0 or the error. */
int end_modify(struct end *e, enum ibv_qp_state state, int mask);

/* Moves an idle QP to SQD, so that requests wait until it returns to RTS. */
void end_hold_sends(struct end *e);

struct ibv_qp_attr end_query(struct end *e);
enum ibv_qp_state end_state(struct end *e);

static inline const struct address *end_address(const struct end *e)
{
	return &e->hca->port[e->attr.port_num].address;
}

/* The bytes that a receive holds before the payload. */
static inline uint32_t end_header(const struct end *e)
{
	return e->init.qp_type == IBV_QPT_UD ? GRH_BYTES : 0;
}

static inline uint64_t *end_word(const struct end *e, size_t offset)
{
	return (uint64_t *)(e->buffer + offset);
}

struct ibv_sge end_sge(const struct end *e, size_t offset, uint32_t length);

struct work {
	enum ibv_wr_opcode opcode;
	uint32_t length;	/* an atomic's is always 8 */
	size_t local;		/* offset in our buffer */
	size_t remote;		/* offset in the peer's */
	unsigned int flags;
	bool unsignaled;
	uint64_t operand;	/* what to add, or to compare with */
	uint64_t swap;
};

/* A work request that the caller may still change. */
struct request {
	struct ibv_send_wr wr;
	struct ibv_sge sge;
};

void request_init(struct request *r, struct end *e, const struct work *work);
void request_set_remote(struct request *r, uint64_t address, uint32_t rkey);
int try_send(struct end *e, struct ibv_send_wr *wr);
int try_receive(struct end *e, struct ibv_sge *sges, int count);
void end_post(struct end *e, const struct work *work);
void end_post_receive(struct end *e, size_t offset, uint32_t length);

#define prepare(r, e, ...)	request_init(r, e, &(struct work){ .opcode = __VA_ARGS__ })
#define post(e, ...)		HERE(end_post(e, &(struct work){ .opcode = __VA_ARGS__ }))
#define post_receive(...)	HERE(end_post_receive(__VA_ARGS__))

struct ibv_wc cq_next(struct ibv_cq *cq);
bool cq_empty(struct ibv_cq *cq);
struct ibv_wc end_expect_send(struct end *e, enum ibv_wc_status status);
struct ibv_wc end_expect_receive(struct end *e, enum ibv_wc_status status);
void end_expect_idle(struct end *e);
void compare_bytes(const void *seen, const void *wanted, size_t length);

#define expect_send(...)	HERE(end_expect_send(__VA_ARGS__))
#define expect_receive(...)	HERE(end_expect_receive(__VA_ARGS__))
#define expect_idle(e)		HERE(end_expect_idle(e))
#define expect_bytes(...)	HERE(compare_bytes(__VA_ARGS__))
#define expect_poison(bytes, length)	check(all_bytes(bytes, length, POISON))

/*
 * One message from @e to its peer, with everything checked: both completions,
 * the bytes, and the bytes on either side of them. For SEND, "remote" is where the
 * receive begins. A test may step in between the two halves.
 */
void transfer_start(struct end *e, const struct work *work);
void transfer_finish(struct end *e, const struct work *work);
void end_transfer(struct end *e, const struct work *work);

#define transfer(e, ...)	HERE(end_transfer(e, &(struct work){ .opcode = __VA_ARGS__ }))

#endif
