// SPDX-License-Identifier: GPL-2.0
/* Packet headers: every field of those we send, and the checks on those we receive. */
#include "lib/harness.h"
#include "lib/script.h"

WIRE_ONLY(headers)

static void check_route(const struct packet *p)
{
	check_eq(p->port, 1);
	check_eq(p->slid, end_address(a)->lid);
	check_eq(p->dlid, end_address(b)->lid);
	check(p->vl != 15);
	check_eq(p->pkey, 0xffff);
	check_eq(p->version, 0);
	check_eq(p->grh, a->grh);
	check_eq(p->migrated, a->init.qp_type != IBV_QPT_UD);
	if (!p->grh)
		return;
	check_eq(p->ip_version, 6);
	check_eq(p->grh_next, 0x1b);
	check_eq(p->grh_length, p->dwords * 4 - 8 - GRH_BYTES);
	expect_bytes(&p->sgid, &end_address(a)->gid, sizeof(p->sgid));
	expect_bytes(&p->dgid, &end_address(b)->gid, sizeof(p->dgid));
}

static void check_target(const struct packet *p)
{
	check_eq(p->address, (uintptr_t)b->buffer + 24);
	check_eq(p->rkey, b->mr->rkey);
}

/* Returns the number of packets. */
static int check_message(enum ibv_wr_opcode op, uint32_t length, bool solicited, int psn)
{
	enum ibv_qp_type type = a->init.qp_type;
	uint32_t mtu = mtu_bytes(a->attr.path_mtu);
	uint32_t count = packets_in(length, a->attr.path_mtu);

	post(a, op, length, 3, 24, .flags = solicited ? IBV_SEND_SOLICITED : 0);
	for (uint32_t i = 0; i < count; i++) {
		struct packet p = expect_packet(packet_operation(op, i, count), psn + i);
		bool last = i == count - 1;

		check_route(&p);
		expect_payload(&p, 3 + i * mtu, MIN(mtu, length - i * mtu));
		check_eq(p.solicited, solicited && last && op_takes_receive(op));
		if (last && op_has_imm(op))
			check_eq(p.immediate, IMMEDIATE);
		if (last && type == IBV_QPT_RC)
			check(p.ack_request);
		if (i == 0 && op_is_write(op)) {
			check_target(&p);
			check_eq(p.dma_length, length);
		}
		if (type == IBV_QPT_UD) {
			check_eq(p.qkey, QKEY);
			check_eq(p.source_qp, a->qp->qp_num);
		}
	}
	if (type == IBV_QPT_RC)
		inject_ack(psn + count - 1);
	expect_send(a, IBV_WC_SUCCESS);
	return count;
}

CASE(headers, of_sends_and_writes)
{
	for_each_type(type) {
		new_pair(type);
		for (enum ibv_mtu path_mtu = IBV_MTU_256; path_mtu <= IBV_MTU_4096; path_mtu++) {
			uint32_t mtu = mtu_bytes(path_mtu);
			int psn = 0;

			a->attr.path_mtu = path_mtu;
			a->grh = !(path_mtu & 1);
			script_connect();
			for (int op = IBV_WR_RDMA_WRITE; op <= IBV_WR_SEND_WITH_IMM; op++) {
				if (!op_allowed(op, type))
					continue;
				note("%s, MTU %u, opcode %d", type_name(type), mtu, op);
				psn += check_message(op, mtu - op, path_mtu > IBV_MTU_512, psn);
				if (type != IBV_QPT_UD)
					psn += check_message(op, 2 * mtu + op + 1, true, psn);
			}
		}
	}
}

CASE(headers, of_reads_atomics_and_responses)
{
	struct packet p;

	new_pair(IBV_QPT_RC);
	for (int grh = 0; grh <= 1; grh++) {
		a->grh = grh;
		script_connect();
		post(a, IBV_WR_RDMA_READ, 2 * MTU + 1, .remote = 24);
		post(a, IBV_WR_ATOMIC_CMP_AND_SWP, .remote = 24, .operand = 0x0102030405060708,
		     .swap = 0x1112131415161718);
		post(a, IBV_WR_ATOMIC_FETCH_AND_ADD, .remote = 24, .operand = 0x2122232425262728);

		p = expect_packet(READ_REQUEST, 0);
		check_route(&p);
		check_target(&p);
		check_eq(p.dma_length, 2 * MTU + 1);
		p = expect_packet(COMPARE_SWAP, 3);
		check_route(&p);
		check_target(&p);
		check_eq(p.compare, 0x0102030405060708);
		check_eq(p.swap_add, 0x1112131415161718);
		p = expect_packet(FETCH_ADD, 4);
		check_target(&p);
		check_eq(p.swap_add, 0x2122232425262728);

		inject(WRITE_ONLY, 0, 0, 0);
		p = expect_ack(0);
		check_route(&p);
		inject_rdma(READ_REQUEST, 1, 5, 7);
		p = expect_packet(READ_ONLY, 1);
		check_route(&p);
		expect_payload(&p, 5, 7);

		/* The wire is big-endian, and the target word is in the host's order. */
		*end_word(a, 8) = 0x3132333435363738;
		p = craft(COMPARE_SWAP, 2, 8, 0);
		p.compare = 0x3132333435363738;
		p.swap_add = 0x4142434445464748;
		inject_packet(&p);
		p = expect_packet(ATOMIC_ACKNOWLEDGE, 2);
		check_route(&p);
		check_eq(p.original, 0x3132333435363738);
		check_eq(*end_word(a, 8), 0x4142434445464748);
	}
}

static int next_psn;

static void listen_on(enum ibv_qp_type type, bool grh)
{
	new_pair(type);
	a->grh = grh;
	script_listen(IBV_QPS_RTS);
	next_psn = 0;
}

static struct packet good_send(void)
{
	return craft(SEND_ONLY, next_psn, 0, 11);
}

/* A good packet with the same PSN follows, and must be the one that is received. */
static void check_dropped(const struct packet *bad, const char *counter_name)
{
	uint64_t before = counter_name ? counter(1, counter_name) : 0;

	end_post_receive(a, 0, 100);
	inject_packet(bad);
	inject(SEND_ONLY, next_psn++, 0, 22);
	check_equal(end_expect_receive(a, IBV_WC_SUCCESS).byte_len, end_header(a) + 22,
		    "the length received");
	for (double start = seconds(); counter_name && counter(1, counter_name) == before;)
		idle(start, counter_name);
}

#define expect_dropped(change, counter_name) \
	do { \
		struct packet p = good_send(); \
		change; \
		HERE(check_dropped(&p, counter_name)); \
	} while (0)

CASE(headers, source_and_destination_are_checked)
{
	for_each_type(type) {
		listen_on(type, false);
		expect_dropped(p.dlid += 0x100, NULL);
		expect_dropped(p.dest_qp ^= 0x800000, NULL);
		expect_dropped(p.vl = 15, NULL);
		expect_dropped(p.slid = 0xffff, NULL);
		if (type == IBV_QPT_UD) {
			expect_dropped(p.dlid = 0xffff, NULL);
			continue;
		}
		expect_dropped(p.slid++, "bad_source");
		expect_dropped(p.dlid = 0xc001, NULL);
		expect_dropped(p.grh = true, "bad_source");
	}
}

CASE(headers, grh_is_checked)
{
	for_each_type(type) {
		listen_on(type, true);
		expect_dropped(p.ip_version = 4, NULL);
		expect_dropped(p.grh_next = 0x11, NULL);
		expect_dropped(p.dgid.raw[15] ^= 0x80, NULL);
		if (type == IBV_QPT_UD)
			continue;
		expect_dropped(p.sgid.raw[15] ^= 0x80, "bad_source");
		expect_dropped(p.grh = false, "bad_source");
	}
}

CASE(headers, source_gid_may_have_the_default_prefix)
{
	for_each_connected_type(type) {
		new_pair(type);
		a->grh = true;
		pair_aim(a, b);
		a->attr.ah_attr.grh.dgid.raw[7] = 0x77;
		random_fill(b->buffer, b->size, 1);
		end_raise(a, IBV_QPS_RTS);
		next_psn = 0;

		/* The good packets have the ports' own prefix, which is the default. */
		expect_dropped(p.sgid.raw[7] = 0x78, "bad_source");
	}
}

CASE(headers, pkey_is_checked)
{
	for_each_type(type) {
		uint32_t reported = query_port(1).bad_pkey_cntr;
		struct packet limited;

		listen_on(type, false);
		expect_dropped(p.pkey = 0x8001, "pkey_violations");
		expect_dropped(p.pkey = 0x8000, "pkey_violations");
		expect_dropped(p.pkey = 0, "pkey_violations");
		wait_until(query_port(1).bad_pkey_cntr >= MIN(reported + 3, 0xffff));

		/* A limited member may talk to a full one. */
		limited = good_send();
		limited.pkey = 0x7fff;
		post_receive(a, 0, 100);
		inject_packet(&limited);
		expect_receive(a, IBV_WC_SUCCESS);
	}
}

CASE(headers, version_and_service_are_checked)
{
	for_each_type(type) {
		listen_on(type, false);
		expect_dropped(p.version = 1, "bad_version");
		expect_dropped(p.version = 8, "bad_version");
		for (unsigned int service = 0; service <= 0xe0; service += 0x20)
			if (service != packet_service(type))
				expect_dropped(p.opcode = service | SEND_ONLY, NULL);
	}
}

/* Each forgery comes right behind a good WRITE, and differs from its like in one field. */
CASE(headers, a_good_packet_vouches_for_no_other)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC };
	const size_t guarded = 512;
	struct packet forged[7], good;
	uint8_t before[16];

	for_each_item(type, types) {
		listen_on(*type, false);
		memcpy(before, a->buffer + guarded, sizeof(before));
		for_each_item(p, forged)
			*p = craft(WRITE_ONLY, 0, guarded, sizeof(before));
		forged[0].slid++;
		forged[1].dlid += 0x100;
		forged[2].vl = 15;
		forged[3].opcode ^= UC;
		forged[4].version = 1;
		forged[5].pkey = 0x8001;
		forged[6].dest_qp ^= 0x800000;

		for (int round = 0; round < 20; round++) {
			for_each_item(p, forged) {
				good = craft(WRITE_ONLY, next_psn++, 0, sizeof(before));
				p->psn = craft(WRITE_ONLY, next_psn, 0, 0).psn;
				fabric_queue(far_port, &good);
				fabric_queue(far_port, p);
			}
		}
		fabric_flush();
		post_receive(a, 100, 100);
		inject(SEND_ONLY, next_psn, 0, 22);
		expect_receive(a, IBV_WC_SUCCESS);
		expect_bytes(a->buffer, b->buffer, sizeof(before));
		expect_bytes(a->buffer + guarded, before, sizeof(before));
	}
}

CASE(headers, responses_are_checked_too)
{
	struct packet forged[3];

	new_pair(IBV_QPT_RC);
	script_connect();
	post(a, IBV_WR_RDMA_READ, 8);
	expect_packet(READ_REQUEST, 0);

	for_each_item(p, forged)
		*p = craft(READ_ONLY, 0, 100, 8);
	forged[0].slid++;
	forged[1].pkey = 0x8001;
	forged[2].version = 1;
	for_each_item(p, forged)
		inject_packet(p);
	inject(READ_ONLY, 0, 0, 8);
	expect_send(a, IBV_WC_SUCCESS);
	expect_bytes(a->buffer, b->buffer, 8);
}

/* Each opcode, cut off at each dword of its extended headers and claiming a pad. */
CASE(headers, truncated_packets_are_dropped)
{
	static const unsigned int operations[] = {
		SEND_ONLY, SEND_ONLY_IMM, WRITE_ONLY_IMM, READ_REQUEST, ATOMIC_ACKNOWLEDGE,
		FETCH_ADD
	};
	const size_t bare = 8 + 12;

	for_each_type(type) {
		listen_on(type, false);
		post_receive(a, 0, 100);
		for_each_item(operation, operations) {
			struct packet p = craft(*operation, 0, 0, 0);
			uint8_t bytes[MAX_PACKET];
			size_t whole = packet_build(&p, bytes);

			for (size_t size = bare; size <= whole; size += 4) {
				/* The LRH's length, and the pad count in the BTH. */
				bytes[5] = (size + ICRC_BYTES) / 4;
				bytes[9] |= size == whole ? 0x30 : 0;
				fabric_send_bytes(far_port, bytes, size);
			}
		}
		inject(SEND_ONLY, 0, 0, 22);
		check_eq(expect_receive(a, IBV_WC_SUCCESS).byte_len, end_header(a) + 22);
	}
}

TEST_HARNESS_MAIN
