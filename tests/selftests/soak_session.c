// SPDX-License-Identifier: GPL-2.0
/* A session of the soak: its plan, the making of its objects, its rounds, and its end. */
#include "soak.h"

/* Eight tries, in 125 s. Other lanes give up after 4 to 16 s, and account for that. */
#define PATIENT_TIMEOUT	20
/* IPoIB keeps every node joined to this LID. Our groups differ from its group by their GIDs. */
#define BROADCAST_LID	0xc000
#define LANE_MEMORY	(8 << 20)

static bool is_datagram(const struct session *s)
{
	return s->service == UD || s->service == MULTICAST;
}

static void plan(struct session *s)
{
	static const enum service services[] = { RC, RC, RC, UC, UD, MULTICAST };
	static const uint32_t lengths[] = { 64, 300, 2048, 2048, 12000, 12000, MAX_LENGTH };
	uint64_t *random = &s->lane->random;

	s->seed = random_next(random);
	s->service = services[random_below(random, COUNT(services))];
	s->ending = random_below(random, 2) ? END_QUIETLY : random_below(random, ENDINGS);
	s->mtu = IBV_MTU_256 + random_below(random, 4);
	s->qp_count = 1 + random_below(random, MAX_QPS);
	s->max_length = lengths[random_below(random, COUNT(lengths))];
	s->timeout = 15 + random_below(random, 3);
	s->rd_atomic = 1 << random_below(random, 5);
	s->shared_receives = !random_below(random, 3);
	s->grh = s->service == MULTICAST || !random_below(random, 4);

	if (s->lane->patient) {
		s->service = RC;
		s->ending = END_QUIETLY;
		s->timeout = PATIENT_TIMEOUT;
	}
	if (is_datagram(s))
		s->max_length = MIN(s->max_length, 2048);
	if (s->max_length > 2048)
		s->mtu = MAX(s->mtu, IBV_MTU_1024);
	s->message_count = 1 + random_below(random, s->max_length < MAX_LENGTH ? MAX_MESSAGES : 4);
	/* An unreliable message may come so late that it would pass for one of the next round. */
	s->rounds = s->service == RC ? 1 + random_below(random, 6) : 1;

	s->group.raw[0] = 0xff;
	s->group.raw[1] = 0x12;
	s->group.global.interface_id = s->seed;
}

static void create(struct session *s)
{
	const uint32_t receives = 2 * s->message_count;
	struct ibv_srq_init_attr shared = { .attr = { s->qp_count * receives, 2, 0 } };
	struct lane *lane = s->lane;

	check(round_memory(s) <= LANE_MEMORY);
	s->mr = ibv_reg_mr(node.hca.pd, lane->memory, round_memory(s), ACCESS_ALL);
	s->cq = ibv_create_cq(node.hca.context, s->qp_count * (s->message_count + receives), NULL,
			      lane->channel, 0);
	s->srq = s->shared_receives ? ibv_create_srq(node.hca.pd, &shared) : NULL;
	check(s->mr && s->cq && !s->srq == !s->shared_receives);

	s->ours = (struct greeting){
		.address = node.hca.port[1].address,
		.rkey = s->mr->rkey,
		.pool_rkey = node.pool_mr->rkey,
		.memory = (uintptr_t)lane->memory,
		.pool = (uintptr_t)node.pool,
		.stopping = __atomic_load_n(&node.stopping, __ATOMIC_RELAXED),
	};
	for (uint32_t i = 0; i < s->qp_count; i++) {
		struct ibv_qp_init_attr init = {
			.send_cq = s->cq,
			.recv_cq = s->cq,
			.srq = s->srq,
			.qp_type = is_datagram(s) ? IBV_QPT_UD :
				   s->service == RC ? IBV_QPT_RC : IBV_QPT_UC,
			.cap = { s->message_count, receives, 2, 2, MAX_INLINE },
		};

		s->qps[i] = ibv_create_qp(node.hca.pd, &init);
		check(s->qps[i]);
		s->ours.qpns[i] = s->qps[i]->qp_num;
	}
	tally(qps, s->qp_count);
}

/* Often close below the wrap. */
static uint32_t first_psn(const struct session *s, int side, uint32_t qp)
{
	uint64_t random = s->seed + side * MAX_QPS + qp;

	return PSN_MASK - random_below(&random, s->seed & 1 ? 64 : PSN_MASK);
}

static void connect_qps(struct session *s)
{
	const struct address group = { s->group, BROADCAST_LID };
	struct ibv_qp_attr attr;

	qp_default_attr(&attr, &node.hca, 1);
	attr.ah_attr = path_to(&node.hca, 1, s->service == MULTICAST ? &group : &s->theirs.address,
			       s->grh);
	attr.path_mtu = s->mtu;
	attr.timeout = s->timeout;
	attr.min_rnr_timer = 18;
	attr.max_rd_atomic = s->rd_atomic;
	attr.max_dest_rd_atomic = s->rd_atomic;
	if (is_datagram(s)) {
		s->ah = ibv_create_ah(node.hca.pd, &attr.ah_attr);
		check(s->ah);
	}

	for (uint32_t i = 0; i < s->qp_count; i++) {
		attr.dest_qp_num = s->theirs.qpns[i];
		attr.sq_psn = first_psn(s, s->lane->side, i);
		attr.rq_psn = first_psn(s, !s->lane->side, i);
		qp_raise(s->qps[i], &attr, IBV_QPS_RTS);
		if (s->service == MULTICAST)
			check(!ibv_attach_mcast(s->qps[i], &s->group, BROADCAST_LID));
	}
}

/* Only a QP that has run out of retries may refuse. */
static void move(struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	struct ibv_qp_init_attr init;

	if (!ibv_modify_qp(qp, &attr, IBV_QP_STATE))
		return;
	check(state == IBV_QPS_SQD || state == IBV_QPS_RTS);
	check(!ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
	check_eq(attr.qp_state, IBV_QPS_ERR);
}

/* Verbs that must not harm the messages that are on their way. */
static void disturb(struct session *s, uint64_t *random)
{
	struct ibv_qp *qp = s->qps[random_below(random, s->qp_count)];
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	switch (random_below(random, 8)) {
	case 0:
		move(qp, IBV_QPS_SQD);
		move(qp, IBV_QPS_RTS);
		break;
	case 1:
		check(!ibv_resize_cq(s->cq, s->cq->cqe + 1));
		break;
	case 2:
		check(!ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_RQ_PSN, &init));
		break;
	}
}

static void destroy_qps(struct session *s)
{
	for (uint32_t i = 0; i < s->qp_count && s->qps[i]; i++) {
		if (s->service == MULTICAST && s->ah)
			check(!ibv_detach_mcast(s->qps[i], &s->group, BROADCAST_LID));
		check(!ibv_destroy_qp(s->qps[i]));
		s->qps[i] = NULL;
	}
}

/* Afterwards nothing arrives, and each work request has had all the completions that it gets. */
static void stop(struct session *s, enum ending how)
{
	lane_step(s->lane, "stopping its QPs");
	s->stopped = true;
	for (uint32_t i = 0; i < s->qp_count && how != END_BY_DESTROY; i++)
		move(s->qps[i], how == END_BY_RESET ? IBV_QPS_RESET : IBV_QPS_ERR);

	if (how == END_BY_DESTROY) {
		destroy_qps(s);
	} else if (how != END_BY_RESET) {
		round_await_sends(s, s->qp_count * s->message_count);
		if (!s->srq)
			round_await_receives(s);
	}
	round_drain(s);
	tally(endings[how], 1);
}

static uint64_t checksum(const struct session *s)
{
	const uint64_t *words = (const uint64_t *)s->lane->memory;
	uint64_t sum = 0;

	for (size_t i = 0; i < round_memory(s) / sizeof(*words); i++)
		sum = sum * 31 + words[i];
	return sum;
}

static void run_round(struct session *s, uint32_t round)
{
	uint32_t ours[MAX_QPS] = {}, theirs[MAX_QPS], all = s->qp_count * s->message_count;
	uint64_t random = s->seed ^ (2 * round + s->lane->side), sum = 0;
	bool last = round + 1 == s->rounds, cut = last && s->ending != END_QUIETLY;
	bool late = s->service == RC && !random_below(&random, 4), whole = true;

	round_prepare(s, round);
	if (!late)
		round_post_receives(s);
	lane_exchange(s->lane, ours, theirs, sizeof(ours));
	round_post_sends(s);
	disturb(s, &random);
	if (late) {
		usleep(random_below(&random, 30000));
		round_post_receives(s);
	}

	round_await_sends(s, cut ? random_below(&random, all) : all);
	if (cut) {
		stop(s, s->ending);
		sum = checksum(s);
	}

	for (uint32_t i = 0; i < s->qp_count; i++)
		ours[i] = s->progress[i].succeeded;
	lane_exchange(s->lane, ours, theirs, sizeof(ours));
	for (uint32_t i = 0; i < s->qp_count; i++)
		whole &= ours[i] == s->message_count && theirs[i] == s->message_count;

	if (cut && checksum(s) != sum)
		fail("memory has changed after its QPs were stopped");
	if (!cut && (last || !whole))
		stop(s, END_QUIETLY);
	/* A responder makes its completion before it acknowledges, so there is no need to wait. */
	round_drain(s);
	round_compare(s, theirs);

	tally(wire_rounds, whole && s->service == RC && !s->lane->loopback);
	tally(patient_rounds, s->lane->patient);
}

static void destroy(struct session *s)
{
	lane_step(s->lane, "destroying its objects");
	destroy_qps(s);
	round_drain(s);
	check(!s->ah || !ibv_destroy_ah(s->ah));
	check(!s->srq || !ibv_destroy_srq(s->srq));
	check(!ibv_destroy_cq(s->cq));
	check(!ibv_dereg_mr(s->mr));
}

/* Returns false, having sent nothing, once either node is stopping. */
bool session_run(struct lane *lane)
{
	struct session s = { .lane = lane };
	bool stopping;

	if (!lane->memory)
		lane->memory = map_pages(LANE_MEMORY);
	plan(&s);
	lane->session = &s;
	create(&s);
	lane_exchange(lane, &s.ours, &s.theirs, sizeof(s.ours));
	stopping = s.ours.stopping || s.theirs.stopping;
	if (!stopping)
		connect_qps(&s);

	for (uint32_t round = 0; !stopping && !s.stopped; round++) {
		note("round %u of session %#" PRIx64 " with node%u: service %d, ending %d, SRQ %d",
		     round, s.seed, lane->peer, s.service, s.ending, s.shared_receives);
		run_round(&s, round);
	}
	destroy(&s);
	lane->session = NULL;
	return !stopping;
}
