/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A connected pair of kernel QPs, made anew for each case.
 */
#ifndef IPATH_TEST_RIG_H
#define IPATH_TEST_RIG_H

#include <linux/completion.h>
#include <rdma/ib_verbs.h>

#define BUFFER_BYTES	SZ_64K
#define DEPTH		32

/* What has come out of one queue. */
struct tally {
	struct ib_cqe cqe;
	struct completion arrived;
	struct ib_wc last;
	atomic_t flushed;
	bool inside_verb;
};

struct end {
	struct ib_cq *cq;
	struct ib_qp *qp;
	u8 *buffer;
	struct tally sends;
	struct tally receives;
	atomic_t last_wqe_events;
};

/* @a sends a pattern; @b's buffer starts as zeros. */
struct rig {
	struct ib_pd *pd;
	struct ib_srq *srq;
	struct ib_mr *mr;
	struct end a, b;
	bool failed;
};

struct test_case {
	const char *name;
	void (*run)(struct rig *rig);
	enum ib_qp_type type;
	bool srq;		/* for @b */
};

/* Each list ends with an empty entry. */
extern const struct test_case test_cases[];
extern const struct test_case cq_cases[];

/* Does not end the case: each step copes with the failure of those before. */
#define EXPECT(rig, condition)	rig_expect(rig, condition, __LINE__)

bool rig_expect(struct rig *rig, bool holds, int line);
struct ib_sge rig_sge(const struct rig *rig, void *memory, u32 length);
int rig_connect(struct ib_qp *qp, u32 port, const struct ib_qp *peer, u32 peer_port);
int rig_post(struct end *end, struct ib_send_wr *wr);
int rig_post_receive(struct rig *rig, struct end *end, u32 length);
int rig_await(struct tally *tally);
int rig_run(struct end *end, struct ib_send_wr *wr);

#endif
