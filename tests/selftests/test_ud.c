// SPDX-License-Identifier: GPL-2.0
/* UD: what a completion says of the sender, the GRH, Q_Keys, drops and multicast. */
#include <arpa/inet.h>
#include <pthread.h>

#include "lib/harness.h"

LOOPBACK_AND_WIRE(ud)

static void set_path(struct end *e, struct ibv_ah_attr *path)
{
	e->ah = ibv_create_ah(hca.pd, path);
	check(e->ah);
}

static void send_with_qkey(uint32_t qkey, uint32_t length)
{
	struct request r;

	prepare(&r, a, IBV_WR_SEND, length);
	r.wr.wr.ud.remote_qkey = qkey;
	check_eq(try_send(a, &r.wr), 0);
	expect_send(a, IBV_WC_SUCCESS);
}

CASE(ud, completion_leads_back_to_the_sender)
{
	connected_pair(IBV_QPT_UD);
	for (int grh = 0; grh <= 1; grh++) {
		struct ibv_ah_attr path = path_to(&hca, 1, end_address(b), grh);
		struct ibv_grh *header = (struct ibv_grh *)b->buffer;
		struct ibv_wc wc;

		path.sl = 9;
		path.grh.traffic_class = 0x5a;
		path.grh.flow_label = 0x12345;
		path.grh.hop_limit = 7;
		set_path(a, &path);
		post_receive(b, 0, 100);
		post(a, IBV_WR_SEND_WITH_IMM, 13);
		expect_send(a, IBV_WC_SUCCESS);

		wc = expect_receive(b, IBV_WC_SUCCESS);
		check_eq(wc.byte_len, GRH_BYTES + 13);
		check_eq(wc.wc_flags, IBV_WC_WITH_IMM | (grh ? IBV_WC_GRH : 0));
		check_eq(ntohl(wc.imm_data), IMMEDIATE);
		check_eq(wc.src_qp, a->qp->qp_num);
		check_eq(wc.slid, end_address(a)->lid);
		check_eq(wc.sl, 9);
		check_eq(wc.dlid_path_bits, 0);
		if (grh) {
			check_eq(ntohl(header->version_tclass_flow), 0x65a12345);
			/* BTH, DETH, immediate, padded payload and ICRC. */
			check_eq(ntohs(header->paylen), 12 + 8 + 4 + 16 + 4);
			check_eq(header->next_hdr, 0x1b);
			check_eq(header->hop_limit, 7);
			expect_bytes(&header->sgid, &end_address(a)->gid, 16);
			expect_bytes(&header->dgid, &end_address(b)->gid, 16);
		}

		b->ah = ibv_create_ah_from_wc(hca.pd, &wc, header, far_port);
		check(b->ah);
		transfer(b, IBV_WR_SEND, 20, 1000, 1000);
	}
}

CASE(ud, wrong_qkey_is_dropped_and_counted)
{
	uint64_t violations = counter(far_port, "qkey_violations");
	uint32_t reported = query_port(far_port).qkey_viol_cntr;

	connected_pair(IBV_QPT_UD);
	post_receive(b, 0, 100);
	send_with_qkey(QKEY ^ 1, 1);
	send_with_qkey(0, 2);
	send_with_qkey(QKEY, 3);
	check_eq(expect_receive(b, IBV_WC_SUCCESS).byte_len, GRH_BYTES + 3);
	wait_until(counter(far_port, "qkey_violations") >= violations + 2);
	wait_until(query_port(far_port).qkey_viol_cntr >= MIN(reported + 2, 0xffff));

	b->attr.qkey = 77;
	check_eq(end_modify(b, IBV_QPS_RTS, IBV_QP_QKEY), 0);
	post_receive(b, 0, 100);
	send_with_qkey(QKEY, 4);
	send_with_qkey(77, 5);
	check_eq(expect_receive(b, IBV_WC_SUCCESS).byte_len, GRH_BYTES + 5);
}

CASE(ud, qkey_with_the_high_bit_means_our_own)
{
	connected_pair(IBV_QPT_UD);
	post_receive(b, 0, 100);
	send_with_qkey(0x80000001, 1);
	check_eq(expect_receive(b, IBV_WC_SUCCESS).byte_len, GRH_BYTES + 1);

	/* So a work request cannot name a controlled Q_Key. */
	b->attr.qkey = 0x80000001;
	check_eq(end_modify(b, IBV_QPS_RTS, IBV_QP_QKEY), 0);
	post_receive(b, 0, 100);
	send_with_qkey(0x80000001, 2);
	a->attr.qkey = b->attr.qkey;
	check_eq(end_modify(a, IBV_QPS_RTS, IBV_QP_QKEY), 0);
	send_with_qkey(0x80000000, 3);
	check_eq(expect_receive(b, IBV_WC_SUCCESS).byte_len, GRH_BYTES + 3);
}

CASE(ud, message_without_a_receive_is_dropped)
{
	uint64_t violations = counter(far_port, "qkey_violations");

	connected_pair(IBV_QPT_UD);
	send_with_qkey(QKEY, 1);
	/* Once this one has been counted, the first has been judged. */
	send_with_qkey(QKEY ^ 1, 2);
	wait_until(counter(far_port, "qkey_violations") > violations);
	transfer(a, IBV_WR_SEND, 3);
	expect_idle(b);
}

CASE(ud, message_for_no_ud_qp_is_dropped)
{
	struct end *other = new_end(far_port, IBV_QPT_UC);
	uint32_t targets[] = { 0, 0xfffffe, 0 };

	pair_connect(other, other);
	post_receive(other, 0, 100);
	targets[2] = other->qp->qp_num;
	connected_pair(IBV_QPT_UD);
	for_each_item(qpn, targets) {
		a->attr.dest_qp_num = *qpn;
		send_with_qkey(QKEY, 10);
	}
	a->attr.dest_qp_num = b->qp->qp_num;
	transfer(a, IBV_WR_SEND, 10);
	settle();
	expect_idle(other);
}

CASE(ud, bad_receives_complete_in_error)
{
	struct ibv_sge sge;

	/* The room for a GRH counts even when none comes. */
	connected_pair(IBV_QPT_UD);
	memset(a->buffer, 0, 100);
	post_receive(b, 0, GRH_BYTES + 99);
	send_with_qkey(QKEY, 100);
	expect_receive(b, IBV_WC_LOC_LEN_ERR);
	expect_poison(b->buffer + GRH_BYTES + 99, 100);

	pair_reconnect(a, b);
	sge = end_sge(b, 1000, 200);
	sge.lkey ^= 1;
	check_eq(try_receive(b, &sge, 1), 0);
	send_with_qkey(QKEY, 100);
	expect_receive(b, IBV_WC_LOC_PROT_ERR);
	expect_poison(b->buffer + 1000, 200);
}

CASE(ud, message_longer_than_the_mtu_fails)
{
	struct request r;
	int error;

	connected_pair(IBV_QPT_UD);
	post_receive(b, 0, 8192);
	prepare(&r, a, IBV_WR_SEND, mtu_bytes(hca.port[1].attr.max_mtu) + 1);
	error = try_send(a, &r.wr);
	if (error)
		check_eq(error, EINVAL);
	else
		expect_send(a, IBV_WC_LOC_LEN_ERR);
	settle();
	expect_idle(b);
}

CASE(ud, address_handle_goes_while_a_send_waits)
{
	int error;

	connected_pair(IBV_QPT_UD);
	check_eq(end_modify(a, IBV_QPS_SQD, 0), 0);
	post_receive(b, 0, 100);
	post(a, IBV_WR_SEND, 10);
	error = ibv_destroy_ah(a->ah);
	check(!error || error == EBUSY);
	wait_until(!end_query(a).sq_draining);
	check_eq(end_modify(a, IBV_QPS_RTS, 0), 0);
	expect_send(a, IBV_WC_SUCCESS);
	expect_receive(b, IBV_WC_SUCCESS);
}

LOOPBACK_AND_WIRE(multicast)

/* Far above the LIDs that the subnet manager hands out; without a switch no join is needed. */
#define GROUP_LID	0xd123
#define MULTICAST_QPN	0xffffff

static const union ibv_gid group = { .raw = { 0xff, 0x12, 0x77, [15] = 1 } };
static const union ibv_gid other_group = { .raw = { 0xff, 0x12, 0x77, [15] = 2 } };

static struct end *new_member(int port, const union ibv_gid *gid)
{
	struct end *e = new_end(port, IBV_QPT_UD);

	pair_connect(e, e);
	for (int i = 0; i < 8; i++)
		post_receive(e, 0, GRH_BYTES + 4096);
	if (gid)
		check_eq(ibv_attach_mcast(e->qp, gid, GROUP_LID), 0);
	return e;
}

static void aim_at_group(struct end *e)
{
	struct ibv_ah_attr path = path_to(&hca, 1, &(struct address){ group, GROUP_LID }, true);

	set_path(e, &path);
	e->attr.dest_qp_num = MULTICAST_QPN;
}

static void send_to_group(uint32_t length)
{
	random_fill(a->buffer + 8192, length, length);
	post(a, IBV_WR_SEND_WITH_IMM, length, 8192);
	expect_send(a, IBV_WC_SUCCESS);
}

static void expect_from_group(struct end *e, uint32_t length)
{
	struct ibv_wc wc = expect_receive(e, IBV_WC_SUCCESS);

	check_eq(wc.byte_len, GRH_BYTES + length);
	check_eq(wc.wc_flags, IBV_WC_GRH | IBV_WC_WITH_IMM);
	check_eq(wc.src_qp, a->qp->qp_num);
	check_eq(wc.slid, end_address(a)->lid);
	expect_bytes(&((struct ibv_grh *)e->buffer)->dgid, &group, sizeof(group));
	expect_bytes(e->buffer + GRH_BYTES, a->buffer + 8192, length);
}

CASE(multicast, each_member_gets_one_copy)
{
	static const uint32_t sizes[] = { 0, 61, 4096 };
	struct end *members[] = {
		a = new_member(1, &group),
		new_member(1, &group),
		new_member(far_port, &group),
		new_member(far_port, &group),
		new_member(far_port, &group),
	};
	struct end *outsiders[] = {
		new_member(far_port, NULL),
		new_member(far_port, &other_group),
		new_member(far_port, &group),
	};

	outsiders[2]->attr.qkey++;
	check_eq(end_modify(outsiders[2], IBV_QPS_RTS, IBV_QP_QKEY), 0);
	check_eq(ibv_attach_mcast(members[2]->qp, &group, GROUP_LID), 0);
	aim_at_group(a);

	for_each_item(size, sizes) {
		send_to_group(*size);
		for_each_item(e, members)
			expect_from_group(*e, *size);
	}

	/* One detach undoes both attaches. */
	check_eq(ibv_detach_mcast(members[2]->qp, &group, GROUP_LID), 0);
	send_to_group(7);
	for_each_item(e, members)
		if (e != &members[2])
			expect_from_group(*e, 7);

	settle();
	for_each_item(e, members)
		expect_idle(*e);
	for_each_item(e, outsiders)
		expect_idle(*e);
}

CASE(multicast, any_qp_number_reaches_the_group)
{
	a = new_member(1, NULL);
	b = new_member(far_port, &group);
	aim_at_group(a);
	a->attr.dest_qp_num = 0x1234;
	send_to_group(10);
	expect_from_group(b, 10);
}

CASE(multicast, misuse_is_refused)
{
	struct end *rc = new_end(far_port, IBV_QPT_RC);

	pair_connect(rc, rc);
	check(ibv_attach_mcast(rc->qp, &group, GROUP_LID));

	b = new_member(far_port, NULL);
	check(ibv_attach_mcast(b->qp, &end_address(b)->gid, GROUP_LID));
	check(ibv_attach_mcast(b->qp, &group, end_address(b)->lid));
	check(ibv_detach_mcast(b->qp, &group, GROUP_LID));

	a = new_member(1, &group);
	check(ibv_detach_mcast(b->qp, &group, GROUP_LID));
	check_eq(ibv_attach_mcast(b->qp, &group, GROUP_LID), 0);
	check(ibv_detach_mcast(b->qp, &other_group, GROUP_LID));
	check_eq(ibv_destroy_qp(b->qp), EBUSY);

	aim_at_group(a);
	send_to_group(10);
	expect_from_group(a, 10);
	expect_from_group(b, 10);
	check_eq(ibv_detach_mcast(b->qp, &group, GROUP_LID), 0);
	check_eq(ibv_destroy_qp(b->qp), 0);
}

static bool stop_flood;

static void *flood_group(void *unused)
{
	while (!__atomic_load_n(&stop_flood, __ATOMIC_RELAXED)) {
		for (int i = 0; i < 8; i++)
			post(a, IBV_WR_SEND, 100);
		for (int i = 0; i < 8; i++)
			expect_send(a, IBV_WC_SUCCESS);
		usleep(1000);
	}
	return unused;
}

/* A kernel with KASAN is the judge of this one. */
CASE(multicast, members_come_and_go_under_traffic)
{
	pthread_t thread;

	a = new_member(1, NULL);
	aim_at_group(a);
	check(!pthread_create(&thread, NULL, flood_group, NULL));
	for (int round = 0; round < repeats(12, 4); round++) {
		struct end *e = new_member(far_port, &group);

		check_eq(expect_receive(e, IBV_WC_SUCCESS).byte_len, GRH_BYTES + 100);
		for (int i = 0; i < 32; i++)
			post_receive(e, 0, 200);
		check_eq(ibv_detach_mcast(e->qp, &group, GROUP_LID), 0);
		end_destroy(e);
	}
	__atomic_store_n(&stop_flood, true, __ATOMIC_RELAXED);
	check(!pthread_join(thread, NULL));
}

TEST_HARNESS_MAIN
