/* SPDX-License-Identifier: GPL-2.0 */
/* Idle RC QPs. Each has the shortest queues that there are, and receives from one shared queue. */
#ifndef BENCHMARK_OBJECTS_H
#define BENCHMARK_OBJECTS_H

#include <err.h>
#include <limits.h>
#include <stdlib.h>

#include <infiniband/verbs.h>

#define MUST(result) ({					\
	__auto_type result_ = (result);			\
	if (!result_)					\
		err(1, "%s", #result);			\
	result_;					\
})

struct objects {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	uint16_t lid;
};

static inline void open_objects(struct objects *shared)
{
	struct ibv_context *context = MUST(ibv_open_device(MUST(*MUST(ibv_get_device_list(NULL)))));
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 1, .max_sge = 1 } };
	struct ibv_port_attr port;

	MUST(!ibv_query_port(context, 1, &port));
	shared->lid = port.lid;
	shared->pd = MUST(ibv_alloc_pd(context));
	shared->cq = MUST(ibv_create_cq(context, 1, NULL, NULL, 0));
	shared->srq = MUST(ibv_create_srq(shared->pd, &init));
}

static inline struct ibv_qp *create_qp(const struct objects *shared)
{
	struct ibv_qp_init_attr init = {
		.send_cq = shared->cq,
		.recv_cq = shared->cq,
		.srq = shared->srq,
		.cap = { .max_send_wr = 1, .max_send_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};

	return MUST(ibv_create_qp(shared->pd, &init));
}

/* To itself. */
static inline void connect_qp(const struct objects *shared, struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = qp->qp_num,
		.ah_attr = { .dlid = shared->lid, .port_num = 1 },
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.timeout = 14,
	};

	attr.qp_state = IBV_QPS_INIT;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			    IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			    IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static inline size_t parse_count(const char *text)
{
	char *end;
	unsigned long value = strtoul(text, &end, 10);

	if (end == text || *end || value > INT_MAX)
		errx(2, "'%s' is no count", text);
	return value;
}

#endif
