// SPDX-License-Identifier: GPL-2.0
/* Automatic path migration, within a port and between ports. The paths differ in their SL. */
#include "lib/harness.h"
#include "lib/script.h"

#define ALTERNATE_SL 6

FIXTURE(migration) {};

FIXTURE_VARIANT(migration)
{
	int b_port;		/* "a" starts on port 1 */
	int a_alternate;
	int b_alternate;
};

FIXTURE_VARIANT_ADD(migration, loopback) { 1, 1, 1 };
FIXTURE_VARIANT_ADD(migration, wire) { 2, 1, 2 };
FIXTURE_VARIANT_ADD(migration, wire_to_other_ports) { 2, 2, 1 };
FIXTURE_VARIANT_ADD(migration, loopback_to_wire) { 1, 1, 2 };

static int a_alternate, b_alternate;

FIXTURE_SETUP(migration)
{
	rig_open(true);
	check(hca.attr.device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG);
	far_port = variant->b_port;
	a_alternate = variant->a_alternate;
	b_alternate = variant->b_alternate;
}

FIXTURE_TEARDOWN_PARENT(migration)
{
	rig_restore();
}

static void choose_alternate(struct end *e, int port, int peer_port, int sl)
{
	e->attr.alt_port_num = port;
	e->attr.alt_ah_attr = path_to(&hca, port, &hca.port[peer_port].address, false);
	e->attr.alt_ah_attr.sl = sl;
	e->attr.alt_timeout = TIMEOUT_NEVER - 1;
}

static void set_migration(struct end *e, enum ibv_mig_state state)
{
	e->attr.path_mig_state = state;
	check_eq(end_modify(e, IBV_QPS_RTS, IBV_QP_PATH_MIG_STATE |
			    (state == IBV_MIG_REARM ? IBV_QP_ALT_PATH : 0)), 0);
}

/* Each side learns from the other's packets that it has an alternate path too. */
static void arm_both(void)
{
	set_migration(a, IBV_MIG_REARM);
	set_migration(b, IBV_MIG_REARM);
	transfer(a, IBV_WR_SEND, 10);
	transfer(b, IBV_WR_SEND, 10);
	wait_until(end_query(a).path_mig_state == IBV_MIG_ARMED);
	wait_until(end_query(b).path_mig_state == IBV_MIG_ARMED);
}

static void check_migrated(struct end *e)
{
	struct ibv_qp_attr now = end_query(e);

	check_eq(now.path_mig_state, IBV_MIG_MIGRATED);
	check_eq(now.port_num, e->attr.alt_port_num);
	check_eq(now.ah_attr.dlid, e->attr.alt_ah_attr.dlid);
	check_eq(now.ah_attr.sl, e->attr.alt_ah_attr.sl);
	if (e->init.qp_type == IBV_QPT_RC)
		check_eq(now.timeout, e->attr.alt_timeout);
}

/* The side that asked for the migration may be told of it too. */
static void expect_migration_event(struct end *e)
{
	struct ibv_async_event event;

	do {
		event = event_next();
		check_eq(event.event_type, IBV_EVENT_PATH_MIG);
	} while (event.element.qp != e->qp);
}

static void use_both_ways(enum ibv_qp_type type)
{
	for_each_opcode(op, type) {
		transfer(a, op, 600);
		transfer(b, op, 600);
	}
}

/* Packets that arrive at a context which does not own their QP cost a copy each. */
CASE(migration, packets_reach_the_owner_again)
{
	uint64_t forwarded;

	connected_pair(IBV_QPT_RC);
	choose_alternate(a, a_alternate, b_alternate, ALTERNATE_SL);
	choose_alternate(b, b_alternate, a_alternate, ALTERNATE_SL);
	arm_both();
	set_migration(a, IBV_MIG_MIGRATED);
	use_both_ways(IBV_QPT_RC);

	settle();
	forwarded = counter(b_alternate, "forwarded_packets");
	for (int i = 0; i < 10; i++)
		transfer(a, IBV_WR_RDMA_WRITE, 40 * MTU);
	settle();
	/* IPoIB's multicast may add a few. */
	check(counter(b_alternate, "forwarded_packets") - forwarded < 40);
}

CASE(migration, on_request_and_back)
{
	for_each_connected_type(type) {
		connected_pair(type);
		choose_alternate(a, a_alternate, b_alternate, ALTERNATE_SL);
		choose_alternate(b, b_alternate, a_alternate, ALTERNATE_SL);
		arm_both();

		set_migration(a, IBV_MIG_MIGRATED);
		transfer(a, IBV_WR_SEND, 600);
		HERE(expect_migration_event(b));
		check_migrated(a);
		check_migrated(b);
		use_both_ways(type);

		choose_alternate(a, 1, far_port, 0);
		choose_alternate(b, far_port, 1, 0);
		arm_both();
		set_migration(b, IBV_MIG_MIGRATED);
		transfer(b, IBV_WR_SEND, 600);
		HERE(expect_migration_event(a));
		check_migrated(a);
		check_migrated(b);
		use_both_ways(type);
	}
}

CASE(migration, when_retries_run_out)
{
	bool told_a = false, told_b = false;

	connected_pair(IBV_QPT_RC);
	choose_alternate(a, a_alternate, b_alternate, ALTERNATE_SL);
	choose_alternate(b, b_alternate, a_alternate, ALTERNATE_SL);
	arm_both();

	/* Break the primary path: it now leads to a LID that nobody has. */
	check_eq(end_modify(a, IBV_QPS_SQD, 0), 0);
	wait_until(!end_query(a).sq_draining);
	a->attr.ah_attr.dlid = 0x7777;
	a->attr.timeout = 8;
	check_eq(end_modify(a, IBV_QPS_SQD, IBV_QP_AV | IBV_QP_TIMEOUT), 0);
	check_eq(end_modify(a, IBV_QPS_RTS, 0), 0);

	transfer(a, IBV_WR_SEND, 600);
	while (!told_a || !told_b) {
		struct ibv_async_event event = event_next();

		check_eq(event.event_type, IBV_EVENT_PATH_MIG);
		told_a |= event.element.qp == a->qp;
		told_b |= event.element.qp == b->qp;
	}
	check_migrated(a);
	check_migrated(b);
	use_both_ways(IBV_QPT_RC);
	expect_no_event();
}

CASE(migration, along_an_unknown_path_is_refused)
{
	for_each_connected_type(type) {
		struct ibv_async_event event;

		connected_pair(type);
		choose_alternate(a, a_alternate, b_alternate, ALTERNATE_SL);
		choose_alternate(b, b_alternate, a_alternate, ALTERNATE_SL);
		b->attr.alt_ah_attr.dlid = 0x7777;
		arm_both();

		set_migration(a, IBV_MIG_MIGRATED);
		post_receive(b, 0, 100);
		post(a, IBV_WR_SEND, 10);
		do
			event = event_next();
		while (event.element.qp != b->qp);
		check_eq(event.event_type, IBV_EVENT_PATH_MIG_ERR);
		check_eq(end_query(b).path_mig_state, IBV_MIG_ARMED);
		check_eq(end_state(b), IBV_QPS_RTS);
		expect_idle(b);
	}
}

WIRE_ONLY(migreq)

static struct packet send_and_see(int psn)
{
	post(a, IBV_WR_SEND, 10);
	return expect_packet(SEND_ONLY, psn);
}

static void inject_write(int psn, bool migrated)
{
	struct packet p = craft(WRITE_ONLY, psn, 0, 0);

	p.migrated = migrated;
	inject_packet(&p);
}

CASE(migreq, bit_follows_the_state)
{
	struct packet p;

	new_pair(IBV_QPT_RC);
	script_connect();
	check(send_and_see(0).migrated);

	choose_alternate(a, 1, 2, ALTERNATE_SL);
	set_migration(a, IBV_MIG_REARM);
	check(!send_and_see(1).migrated);

	/* The peer has no alternate path yet, and its bit asks for nothing. */
	inject_write(0, true);
	check(!expect_ack(0).migrated);
	check_eq(end_query(a).path_mig_state, IBV_MIG_REARM);

	inject_write(1, false);
	p = expect_ack(1);
	check(!p.migrated && p.sl == 0);
	wait_until(end_query(a).path_mig_state == IBV_MIG_ARMED);
	expect_no_event();

	inject_write(2, true);
	p = expect_ack(2);
	check(p.migrated && p.sl == ALTERNATE_SL);
	expect_event(IBV_EVENT_PATH_MIG, a->qp);
	p = send_and_see(2);
	check(p.migrated && p.sl == ALTERNATE_SL);
}

static struct packet on_the_other_port(struct packet p)
{
	p.dlid = hca.port[2].address.lid;
	p.slid = hca.port[1].address.lid;
	p.sl = ALTERNATE_SL;
	return p;
}

/* UC takes an Only whatever its PSN, so nothing but its path keeps a late one out. */
CASE(migreq, packets_that_wait_on_the_old_path_are_refused)
{
	const int waiting = 90;

	for (int ahead = 0; ahead < waiting; ahead += 5) {
		struct packet old, newest, last;

		note("%d ahead", ahead);
		new_pair(IBV_QPT_UC);
		script_connect();
		choose_alternate(a, 2, 1, ALTERNATE_SL);
		set_migration(a, IBV_MIG_REARM);
		inject_write(0, false);
		wait_until(end_query(a).path_mig_state == IBV_MIG_ARMED);

		old = craft(WRITE_ONLY, 1, 0, 16);
		old.migrated = false;
		newest = on_the_other_port(craft(WRITE_ONLY, 2, 0, 16));
		newest.payload = b->buffer + 100;
		for (int i = 0; i < waiting; i++) {
			fabric_queue(2, &old);
			if (i == ahead)
				fabric_queue(1, &newest);
		}
		fabric_flush();

		post_receive(a, 100, 100);
		last = on_the_other_port(craft(SEND_ONLY, 3, 0, 16));
		fabric_send(1, &last);
		expect_receive(a, IBV_WC_SUCCESS);
		expect_event(IBV_EVENT_PATH_MIG, a->qp);
		expect_bytes(a->buffer, b->buffer + 100, 16);
	}
}

TEST_HARNESS_MAIN
