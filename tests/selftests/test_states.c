// SPDX-License-Identifier: GPL-2.0
/* The QP state machine: which changes are legal, and how a QP behaves in each state. */
#include <stddef.h>

#include <poll.h>

#include "lib/harness.h"

ONE_PORT(modify)

#define STATE(name)	(1u << IBV_QPS_##name)

static const unsigned int legal_moves[] = {
	[IBV_QPS_RESET] = STATE(RESET) | STATE(INIT),
	[IBV_QPS_INIT] = STATE(RESET) | STATE(ERR) | STATE(INIT) | STATE(RTR),
	[IBV_QPS_RTR] = STATE(RESET) | STATE(ERR) | STATE(RTS),
	[IBV_QPS_RTS] = STATE(RESET) | STATE(ERR) | STATE(RTS) | STATE(SQD),
	[IBV_QPS_SQD] = STATE(RESET) | STATE(ERR) | STATE(RTS) | STATE(SQD),
	[IBV_QPS_SQE] = STATE(RESET) | STATE(ERR) | STATE(RTS),
	[IBV_QPS_ERR] = STATE(RESET) | STATE(ERR),
};

static void post_with_bad_key(struct end *e)
{
	struct request r;

	prepare(&r, e, IBV_WR_SEND, 10);
	r.sge.lkey ^= 1;
	check_eq(try_send(e, &r.wr), 0);
}

static void bring_to(struct end *e, enum ibv_qp_state state)
{
	end_reset(e);
	end_raise(e, MIN(state, IBV_QPS_RTS));
	if (state == IBV_QPS_SQE) {
		post_with_bad_key(e);
		expect_send(e, IBV_WC_LOC_PROT_ERR);
	} else if (state > IBV_QPS_RTS) {
		check_eq(end_modify(e, state, 0), 0);
	}
	wait_until(end_state(e) == state && !end_query(e).sq_draining);
}

CASE(modify, whole_state_table)
{
	for_each_type(type) {
		new_pair(type);
		pair_aim(a, b);
		for (enum ibv_qp_state from = 0; from <= IBV_QPS_ERR; from++) {
			if (from == IBV_QPS_SQE && type == IBV_QPT_RC)
				continue;
			for (enum ibv_qp_state to = 0; to <= IBV_QPS_ERR; to++) {
				bool legal = legal_moves[from] & 1u << to;
				int mask = to == from + 1 ? qp_required_mask(type, to) : 0;

				note("%s from state %d to %d", type_name(type), from, to);
				if (end_state(a) != from)
					bring_to(a, from);
				check_eq(end_modify(a, to, mask), legal ? 0 : EINVAL);
				check_eq(end_state(a), legal ? to : from);
			}
		}
	}
}

CASE(modify, each_required_attribute_is_required)
{
	for_each_type(type) {
		new_pair(type);
		pair_aim(a, b);
		for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++) {
			int mask = qp_required_mask(type, to);

			for (int bit = IBV_QP_CUR_STATE; bit <= mask; bit <<= 1) {
				note("%s to state %d without %#x", type_name(type), to, bit);
				if (mask & bit)
					check_eq(end_modify(a, to, mask & ~bit), EINVAL);
			}
			check_eq(end_modify(a, to, mask), 0);
		}
	}
}

#define BAD(state, member, value) \
	{ IBV_QPS_##state, #member, offsetof(struct ibv_qp_attr, member), value }

CASE(modify, bad_values_change_nothing)
{
	/* Each value goes in the low byte of its member. */
	const struct {
		enum ibv_qp_state to;
		const char *name;
		size_t offset;
		uint8_t value;
	} bad[] = {
		BAD(INIT, port_num, 0),
		BAD(INIT, port_num, hca.attr.phys_port_cnt + 1),
		BAD(INIT, pkey_index, hca.port[1].attr.pkey_tbl_len),
		BAD(RTR, path_mtu, 0),
		BAD(RTR, path_mtu, IBV_MTU_4096 + 1),
		BAD(RTR, max_dest_rd_atomic, hca.attr.max_qp_rd_atom + 1),
		BAD(RTR, min_rnr_timer, 32),
		BAD(RTR, ah_attr.port_num, hca.attr.phys_port_cnt + 1),
		BAD(RTR, ah_attr.grh.sgid_index, hca.port[1].attr.gid_tbl_len),
		BAD(RTS, timeout, 32),
	};

	new_pair(IBV_QPT_RC);
	a->grh = true;
	b->grh = true;
	pair_aim(a, b);
	for_each_item(item, bad) {
		int mask = qp_required_mask(IBV_QPT_RC, item->to);
		struct ibv_qp_attr attr = a->attr;

		note("%s = %u", item->name, item->value);
		end_raise(a, item->to - 1);
		attr.qp_state = item->to;
		((uint8_t *)&attr)[item->offset] = item->value;
		check_eq(ibv_modify_qp(a->qp, &attr, mask), EINVAL);
		check_eq(end_state(a), item->to - 1);
	}
	end_raise(a, IBV_QPS_RTS);
	end_raise(b, IBV_QPS_RTS);
	transfer(a, IBV_WR_SEND, 1000);
}

#define check_kept(member)	check_eq(seen.member, a->attr.member)

CASE(modify, query_returns_what_was_set)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr seen;

	new_pair(IBV_QPT_RC);
	a->grh = true;
	a->init.sq_sig_all = 1;
	a->init.cap.max_inline_data = 100;
	pair_aim(a, b);
	a->attr.qp_access_flags = IBV_ACCESS_REMOTE_READ;
	a->attr.path_mtu = IBV_MTU_2048;
	a->attr.max_rd_atomic = 3;
	a->attr.max_dest_rd_atomic = 5;
	a->attr.retry_cnt = 4;
	a->attr.rnr_retry = 6;
	a->attr.ah_attr.sl = 11;
	a->attr.ah_attr.grh.flow_label = 0xabcde;
	end_raise(a, IBV_QPS_RTS);

	seen = end_query(a);
	check_kept(qp_access_flags);
	check_kept(port_num);
	check_kept(pkey_index);
	check_kept(path_mtu);
	check_kept(dest_qp_num);
	check_kept(rq_psn);
	check_kept(sq_psn);
	check_kept(max_rd_atomic);
	check_kept(max_dest_rd_atomic);
	check_kept(min_rnr_timer);
	check_kept(timeout);
	check_kept(retry_cnt);
	check_kept(rnr_retry);
	check_kept(ah_attr.dlid);
	check_kept(ah_attr.sl);
	check_kept(ah_attr.is_global);
	check_kept(ah_attr.grh.flow_label);
	check_kept(ah_attr.grh.dgid.global.interface_id);
	check_eq(seen.path_mig_state, IBV_MIG_MIGRATED);

	check_eq(ibv_query_qp(a->qp, &seen, IBV_QP_CAP, &init), 0);
	expect_bytes(&init.cap, &a->init.cap, sizeof(init.cap));
	check(init.sq_sig_all);
}

CASE(modify, sends_are_refused_before_rts)
{
	struct request r;

	for_each_type(type) {
		connected_pair(type);
		prepare(&r, a, IBV_WR_SEND, 10);
		check_eq(end_modify(a, IBV_QPS_RESET, 0), 0);
		for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
			check_eq(try_send(a, &r.wr), EINVAL);
			end_raise(a, state);
		}
		transfer(a, IBV_WR_SEND, 10);
	}
}

LOOPBACK_AND_WIRE(states)

CASE(states, init_drops_packets)
{
	watch_comm_est = true;
	for_each_type(type) {
		new_pair(type);
		pair_aim(a, b);
		end_raise(a, IBV_QPS_RTS);
		end_raise(b, IBV_QPS_INIT);
		post_receive(b, 0, 100);
		post(a, IBV_WR_SEND, 10);
		if (type != IBV_QPT_RC)
			expect_send(a, IBV_WC_SUCCESS);
		settle();
		expect_idle(a);
		expect_idle(b);
	}
	expect_no_event();
}

CASE(states, rtr_receives_and_reports_the_first_packet)
{
	watch_comm_est = true;
	for_each_type(type) {
		new_pair(type);
		/* Once more after a reset. */
		for (int life = 0; life < 2; life++) {
			pair_aim(a, b);
			end_raise(a, IBV_QPS_RTS);
			end_raise(b, IBV_QPS_RTR);
			for_each_opcode(op, type)
				transfer(a, op, 600);
			if (type != IBV_QPT_UD)
				expect_event(IBV_EVENT_COMM_EST, b->qp);

			end_raise(b, IBV_QPS_RTS);
			transfer(b, IBV_WR_SEND, 10);
			expect_no_event();
			end_reset(a);
			end_reset(b);
		}
	}
}

/* Both events come from one packet, and a reset does not return before them. */
CASE(states, events_keep_their_order)
{
	struct request r;

	watch_comm_est = true;
	for (int i = 0; i < repeats(20, 2); i++) {
		new_pair(IBV_QPT_RC);
		pair_aim(a, b);
		end_raise(a, IBV_QPS_RTS);
		end_raise(b, IBV_QPS_RTR);
		prepare(&r, a, IBV_WR_RDMA_WRITE, 8);
		r.wr.wr.rdma.rkey ^= 0x100;
		check_eq(try_send(a, &r.wr), 0);
		expect_send(a, IBV_WC_REM_ACCESS_ERR);

		end_reset(b);
		check_eq(poll(&(struct pollfd){ hca.context->async_fd, POLLIN, 0 }, 1, 0), 1);
		expect_event(IBV_EVENT_COMM_EST, b->qp);
		expect_event(IBV_EVENT_QP_ACCESS_ERR, b->qp);
	}
}

/* Leaves sends and receives on "a" that cannot complete. */
static void fill_stuck_queues(enum ibv_qp_type type, int count)
{
	new_pair(type);
	a->init.cap.max_send_wr = count;
	pair_aim(a, b);
	end_raise(a, IBV_QPS_RTS);
	if (type != IBV_QPT_RC)
		check_eq(end_modify(a, IBV_QPS_SQD, 0), 0);
	for (int i = 0; i < count; i++) {
		post(a, IBV_WR_SEND, 10, .unsignaled = i & 1);
		post_receive(a, 0, 100);
	}
}

CASE(states, full_send_queue_says_so)
{
	struct request r;

	for_each_type(type) {
		fill_stuck_queues(type, 5);
		while (a->sends_posted < a->init.cap.max_send_wr)
			post(a, IBV_WR_SEND, 10);
		prepare(&r, a, IBV_WR_SEND, 10);
		check_eq(try_send(a, &r.wr), ENOMEM);
	}
}

CASE(states, error_flushes_now_and_later)
{
	for_each_type(type) {
		fill_stuck_queues(type, 6);
		check_eq(end_modify(a, IBV_QPS_ERR, 0), 0);
		for (int i = 0; i < 6; i++) {
			expect_send(a, IBV_WC_WR_FLUSH_ERR);
			expect_receive(a, IBV_WC_WR_FLUSH_ERR);
		}

		/* No system call tells the driver of these receives. */
		for (int i = 0; i < 2; i++) {
			post_receive(a, 0, 100);
			expect_receive(a, IBV_WC_WR_FLUSH_ERR);
		}
		for (int i = 0; i < 10; i++) {
			post(a, IBV_WR_SEND, 10, .unsignaled = true);
			expect_send(a, IBV_WC_WR_FLUSH_ERR);
		}
		expect_idle(a);
	}
	expect_no_event();
}

CASE(states, reset_forgets_the_queues)
{
	for_each_type(type) {
		fill_stuck_queues(type, 6);
		check_eq(end_modify(a, IBV_QPS_RESET, 0), 0);
		settle();
		expect_idle(a);

		pair_reconnect(a, b);
		transfer(a, IBV_WR_SEND, 20);
		transfer(b, IBV_WR_SEND, 30);
		expect_idle(a);
	}
}

CASE(states, sqd_holds_sends_and_goes_on_receiving)
{
	for_each_type(type) {
		struct work work = { IBV_WR_SEND, .length = 600, .local = 4096, .remote = 4096 };

		connected_pair(type);
		for (int notify = 1; notify >= 0; notify--) {
			transfer(a, IBV_WR_SEND, 10);
			a->attr.en_sqd_async_notify = notify;
			check_eq(end_modify(a, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
			if (notify)
				expect_event(IBV_EVENT_SQ_DRAINED, a->qp);
			wait_until(!end_query(a).sq_draining);

			HERE(transfer_start(a, &work));
			for_each_opcode(op, type)
				transfer(b, op, 600);
			expect_idle(a);
			expect_idle(b);

			check_eq(end_modify(a, IBV_QPS_RTS, 0), 0);
			HERE(transfer_finish(a, &work));
			expect_no_event();
		}
	}
}

CASE(states, drained_qp_takes_new_attributes)
{
	connected_pair(IBV_QPT_RC);
	transfer(a, IBV_WR_SEND, 10);
	check_eq(end_modify(a, IBV_QPS_SQD, 0), 0);
	wait_until(!end_query(a).sq_draining);

	a->attr.rnr_retry = 0;
	a->attr.ah_attr.sl = 3;
	check_eq(end_modify(a, IBV_QPS_SQD, IBV_QP_RNR_RETRY | IBV_QP_AV), 0);
	check_eq(end_modify(a, IBV_QPS_RTS, 0), 0);
	check_eq(end_query(a).ah_attr.sl, 3);
	transfer(a, IBV_WR_RDMA_READ, 600);
	post(a, IBV_WR_SEND, 10);
	expect_send(a, IBV_WC_RNR_RETRY_EXC_ERR);
}

CASE(states, sqe_flushes_sends_and_goes_on_receiving)
{
	for (enum ibv_qp_type type = IBV_QPT_UC; type <= IBV_QPT_UD; type++) {
		note("%s", type_name(type));
		connected_pair(type);
		post_receive(b, 0, 4096);
		post(a, IBV_WR_SEND, 1000);
		post_with_bad_key(a);
		post(a, IBV_WR_SEND, 1, .unsignaled = true);
		expect_send(a, IBV_WC_SUCCESS);
		expect_send(a, IBV_WC_LOC_PROT_ERR);
		expect_send(a, IBV_WC_WR_FLUSH_ERR);
		expect_receive(b, IBV_WC_SUCCESS);
		check_eq(end_state(a), IBV_QPS_SQE);

		post(a, IBV_WR_SEND, 2);
		expect_send(a, IBV_WC_WR_FLUSH_ERR);
		transfer(b, IBV_WR_SEND, 600);

		check_eq(end_modify(a, IBV_QPS_RTS, 0), 0);
		transfer(a, IBV_WR_SEND, 600);
	}
	expect_no_event();
}

#define BURST 24

static void start_burst(struct end *e)
{
	int op = -1;

	for (int i = 0; i < BURST; i++) {
		do
			op = (op + 1) % (IBV_WR_ATOMIC_FETCH_AND_ADD + 1);
		while (!op_allowed(op, e->init.qp_type));
		post_receive(e->peer, 0, 2000);
		post(e, op, 1000, 4096, 8192);
	}
}

/* Each request completes once and in order: some with success, then the rest flushed. */
static void expect_cut_short(struct ibv_cq *cq, uint64_t first, uint64_t last)
{
	bool flushing = false;

	for (uint64_t id = first; id <= last; id++) {
		struct ibv_wc wc = cq_next(cq);

		check_eq(wc.wr_id, id);
		flushing |= wc.status != IBV_WC_SUCCESS;
		check_eq(wc.status, flushing ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS);
	}
}

CASE(states, busy_qp_is_moved_to_error)
{
	for_each_type(type) {
		for (int round = 0; round < repeats(3, 1); round++) {
			connected_pair(type);
			start_burst(a);
			start_burst(b);
			check_eq(end_modify(a, IBV_QPS_ERR, 0), 0);
			expect_cut_short(a->init.send_cq, 1, BURST);
			expect_cut_short(a->init.recv_cq, 1, BURST);
			expect_idle(a);
		}
	}
}

CASE(states, busy_qp_is_reset_or_destroyed)
{
	for_each_type(type) {
		for (int destroy = 0; destroy <= 1; destroy++) {
			connected_pair(type);
			start_burst(a);
			start_burst(b);
			if (destroy)
				check_eq(ibv_destroy_qp(a->qp), 0);
			else
				check_eq(end_modify(a, IBV_QPS_RESET, 0), 0);

			/* From here on nothing may touch its memory or its CQs. */
			memset(a->buffer, POISON, a->size);
			while (!cq_empty(a->init.send_cq) || !cq_empty(a->init.recv_cq))
				;
			settle();
			expect_poison(a->buffer, a->size);
			expect_idle(a);
		}
	}
}

/* Modifying a QP stops its owners for a moment, which must not cost a packet. */
CASE(states, busy_qp_is_modified)
{
	new_pair(IBV_QPT_RC);
	a->attr.retry_cnt = 0;
	pair_connect(a, b);
	for (int round = 0; round < repeats(8, 2); round++) {
		for (int i = 0; i < 8; i++) {
			post(a, i & 1 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 4096);
			check_eq(end_modify(i & 2 ? a : b, IBV_QPS_RTS, IBV_QP_MIN_RNR_TIMER), 0);
		}
		for (int i = 0; i < 8; i++)
			expect_send(a, IBV_WC_SUCCESS);
	}
}

TEST_HARNESS_MAIN
