// SPDX-License-Identifier: GPL-2.0
/*
 * What the subnet manager sets on a port, and how traffic follows it: LMC, P_Keys,
 * SL to VL, further GIDs, and the events that tell of each change.
 */
#include "lib/harness.h"
#include "lib/smp.h"

static const uint16_t attributes[] = {
	UMAD_SM_ATTR_PORT_INFO, UMAD_SM_ATTR_PKEY_TABLE, UMAD_SM_ATTR_SLVL_TABLE,
	UMAD_SM_ATTR_GUID_INFO
};

FIXTURE(ports)
{
	struct smp_data saved[MAX_PORTS + 1][COUNT(attributes)];
};

FIXTURE_VARIANT(ports)
{
	bool wire;
};

FIXTURE_VARIANT_ADD(ports, loopback) { .wire = false };
FIXTURE_VARIANT_ADD(ports, wire) { .wire = true };

FIXTURE_SETUP(ports)
{
	rig_open(true);
	need_fabric();
	if (!manager_present())
		skip("this needs the lab's opensm");
	far_port = variant->wire ? 2 : 1;

	manager_pause();
	for (int port = 1; port <= far_port; port++)
		for (size_t i = 0; i < COUNT(attributes); i++)
			self->saved[port][i] = smp_get(port, attributes[i]);
}

FIXTURE_TEARDOWN_PARENT(ports)
{
	rig_restore();
	for (int port = 1; port <= 1 + variant->wire; port++)
		for (size_t i = 0; i < COUNT(attributes); i++)
			smp_set(port, attributes[i], self->saved[port][i]);
	manager_resume();
}

/* Sends a message that must be dropped. Its QPs are of no further use. */
static void expect_no_delivery(void)
{
	post_receive(b, 0, 100);
	post(a, IBV_WR_SEND, 10);
	settle();
	check(cq_empty(b->init.recv_cq));
}

static void connect_with_path_bits(enum ibv_qp_type type, int a_bits, int b_bits)
{
	new_pair(type);
	pair_aim(a, b);
	a->attr.ah_attr.src_path_bits = a_bits;
	a->attr.ah_attr.dlid += b_bits;
	b->attr.ah_attr.src_path_bits = b_bits;
	b->attr.ah_attr.dlid += a_bits;
	end_raise(a, IBV_QPS_RTS);
	end_raise(b, IBV_QPS_RTS);
}

CASE(ports, lmc_gives_a_port_several_lids)
{
	struct ibv_wc wc;

	for (int port = 1; port <= far_port; port++) {
		struct smp_data info = smp_get(port, UMAD_SM_ATTR_PORT_INFO);

		smp_put16(&info, PORT_INFO_LID, 0x40 * port);
		info.bytes[PORT_INFO_LMC] = (info.bytes[PORT_INFO_LMC] & ~7) | 2;
		smp_set(port, UMAD_SM_ATTR_PORT_INFO, info);
		await_port_event(IBV_EVENT_LID_CHANGE, port);
		check_eq(query_port(port).lid, 0x40 * port);
		check_eq(query_port(port).lmc, 2);
	}
	hca_query_ports(&hca);

	for_each_type(type) {
		connect_with_path_bits(type, 1, 3);
		for_each_opcode(op, type) {
			transfer(a, op, 600);
			transfer(b, op, 10);
		}
	}
	post_receive(b, 0, 100);
	post(a, IBV_WR_SEND, 10);
	wc = expect_receive(b, IBV_WC_SUCCESS);
	check_eq(wc.slid, end_address(a)->lid + 1);
	check_eq(wc.dlid_path_bits, 3);

	note("one past the port's last LID");
	connect_with_path_bits(IBV_QPT_UD, 0, 4);
	expect_no_delivery();

	note("from the right port, but another of its LIDs");
	new_pair(IBV_QPT_UC);
	pair_aim(a, b);
	a->attr.ah_attr.src_path_bits = 2;
	end_raise(a, IBV_QPS_RTS);
	end_raise(b, IBV_QPS_RTS);
	expect_no_delivery();
}

enum { FULL = 1, LIMITED, OTHER };

static void set_partition(uint16_t partition)
{
	for (int port = 1; port <= far_port; port++) {
		struct smp_data table = smp_get(port, UMAD_SM_ATTR_PKEY_TABLE);
		__be16 pkey;

		smp_put16(&table, 2 * FULL, 0x8000 | partition);
		smp_put16(&table, 2 * LIMITED, partition);
		smp_put16(&table, 2 * OTHER, 0x8777);
		smp_set(port, UMAD_SM_ATTR_PKEY_TABLE, table);
		await_port_event(IBV_EVENT_PKEY_CHANGE, port);
		wait_until(!ibv_query_pkey(hca.context, port, LIMITED, &pkey) &&
			   be16toh(pkey) == partition);
	}
}

static void connect_with_pkeys(enum ibv_qp_type type, int a_index, int b_index)
{
	new_pair(type);
	a->attr.pkey_index = a_index;
	b->attr.pkey_index = b_index;
	pair_connect(a, b);
}

CASE(ports, partitions_keep_qps_apart)
{
	static const int strangers[][2] = { { LIMITED, LIMITED }, { FULL, OTHER } };

	set_partition(0x12);
	for_each_type(type) {
		connect_with_pkeys(type, FULL, LIMITED);
		transfer(a, IBV_WR_SEND, 600);
		transfer(b, IBV_WR_SEND, 600);

		for_each_item(pair, strangers) {
			uint64_t violations = counter(far_port, "pkey_violations");

			connect_with_pkeys(type, (*pair)[0], (*pair)[1]);
			expect_no_delivery();
			wait_until(counter(far_port, "pkey_violations") > violations);
		}
	}
}

/* Both the send side and the ACKs of "b" are checked. */
static void check_wire(uint16_t pkey, int sl, int vl)
{
	struct packet p;

	trace_start();
	transfer(a, IBV_WR_SEND, 10);
	if (!on_wire())
		return;
	for (struct end *e = b; e; e = e == b && a->init.qp_type == IBV_QPT_RC ? a : NULL) {
		p = trace_next(e->qp->qp_num);
		check_eq(p.pkey, pkey);
		check_eq(p.sl, sl);
		check(vl < 0 || p.vl == (uint64_t)vl);
	}
}

CASE(ports, connected_qp_follows_the_pkey_table)
{
	for_each_type(type) {
		set_partition(0x20 + type);
		connect_with_pkeys(type, FULL, FULL);
		check_wire(0x8020 + type, 0, -1);
		set_partition(0x30 + type);
		check_wire(0x8030 + type, 0, -1);
	}
}

#define SL 5

static void map_sl(int vl)
{
	for (int port = 1; port <= far_port; port++) {
		struct smp_data table = smp_get(port, UMAD_SM_ATTR_SLVL_TABLE);

		table.bytes[SL / 2] = (table.bytes[SL / 2] & 0xf0) | vl;
		smp_set(port, UMAD_SM_ATTR_SLVL_TABLE, table);
	}
}

CASE(ports, service_level_picks_the_virtual_lane)
{
	/* Code 1 is one data VL, 2 is two, 3 is four and 4 is eight. */
	int code = smp_get(1, UMAD_SM_ATTR_PORT_INFO).bytes[PORT_INFO_OPERATIONAL_VLS] >> 4;
	int lanes = 1 << (MIN(code, 4) - 1);

	check(lanes > 1);
	for_each_type(type) {
		new_pair(type);
		pair_aim(a, b);
		a->attr.ah_attr.sl = SL;
		b->attr.ah_attr.sl = SL;
		end_raise(a, IBV_QPS_RTS);
		end_raise(b, IBV_QPS_RTS);
		for (int vl = 0; vl < lanes; vl += lanes - 1) {
			map_sl(vl);
			check_wire(0xffff, SL, vl);
			transfer(a, IBV_WR_SEND, 4000);
		}

		/* VL15 is how a table says that an SL leads nowhere. */
		if (on_wire()) {
			map_sl(15);
			expect_no_delivery();
			end_reset(a);
		}
	}
}

/* Only VL15 keeps QP0 from unprivileged senders, and a table can map an SL there. */
CASE(ports, user_qp_cannot_reach_the_management_agent)
{
	struct smp_data info = smp_get(far_port, UMAD_SM_ATTR_PORT_INFO);
	uint16_t manager = query_port(far_port).sm_lid;
	struct umad_smp set = {
		.base_version = UMAD_BASE_VERSION,
		.mgmt_class = UMAD_CLASS_SUBN_LID_ROUTED,
		.class_version = 1,
		.method = UMAD_METHOD_SET,
		.attr_id = htobe16(UMAD_SM_ATTR_PORT_INFO),
	};

	smp_put16(&info, PORT_INFO_SM_LID, 0x77);
	smp_leave_link_alone(&info);
	memcpy(set.data, &info, sizeof(info));

	new_pair(IBV_QPT_UD);
	pair_aim(a, b);
	a->attr.ah_attr.sl = SL;
	a->attr.dest_qp_num = 0;
	b->attr.qkey = 0;
	end_raise(a, IBV_QPS_RTS);
	memcpy(a->buffer, &set, sizeof(set));
	for (int vl = 0; vl <= 15; vl += 15) {
		note("VL %d", vl);
		map_sl(vl);
		post(a, IBV_WR_SEND, sizeof(set));
		cq_next(a->init.send_cq);
		settle();
		check_eq(query_port(far_port).sm_lid, manager);
	}

	/* The same bytes do work when they come as management packets do. */
	fabric_send(3 - far_port, &(struct packet){
		.vl = 15,
		.dlid = end_address(b)->lid,
		.slid = hca.port[3 - far_port].address.lid,
		.opcode = UD | SEND_ONLY,
		.pkey = 0xffff,
		.payload = a->buffer,
		.length = sizeof(set),
	});
	wait_until(query_port(far_port).sm_lid == 0x77);
}

CASE(ports, further_gids)
{
	union ibv_gid gid[MAX_PORTS + 1];
	int last = hca.port[1].attr.gid_tbl_len - 1;

	for (int port = 1; port <= far_port; port++) {
		struct smp_data guids = smp_get(port, UMAD_SM_ATTR_GUID_INFO);

		memset(guids.bytes + 8 * last, 0x20 + port, 8);
		smp_set(port, UMAD_SM_ATTR_GUID_INFO, guids);
		/* ib_core keeps this event to itself, and refreshes the table that we query. */
		wait_until(!ibv_query_gid(hca.context, port, last, &gid[port]) &&
			   all_bytes(gid[port].raw + 8, 8, 0x20 + port));
		hca.port[port].address.gid = gid[port];
		hca.port[port].gid_index = last;
	}

	for_each_type(type) {
		new_pair(type);
		a->grh = true;
		b->grh = true;
		pair_connect(a, b);
		transfer(b, IBV_WR_SEND, 600);
		transfer(a, IBV_WR_SEND, 600);
	}
	expect_bytes(&((struct ibv_grh *)b->buffer)->sgid, &gid[1], sizeof(gid[1]));
}

CASE(ports, path_mtu_is_no_larger_than_the_links)
{
	for (int port = 1; port <= far_port; port++) {
		struct smp_data info = smp_get(port, UMAD_SM_ATTR_PORT_INFO);
		uint8_t *byte = &info.bytes[PORT_INFO_NEIGHBOR_MTU];

		*byte = IBV_MTU_2048 << 4 | (*byte & 0xf);
		smp_set(port, UMAD_SM_ATTR_PORT_INFO, info);
	}
	for_each_connected_type(type) {
		new_pair(type);
		a->attr.path_mtu = IBV_MTU_4096;
		b->attr.path_mtu = IBV_MTU_2048;
		pair_connect(a, b);
		check_eq(end_query(a).path_mtu, IBV_MTU_2048);
		for_each_opcode(op, type) {
			transfer(a, op, 9000);
			transfer(b, op, 9000);
		}
	}
}

CASE(ports, new_manager_and_reregistration_are_reported)
{
	struct smp_data info = smp_get(far_port, UMAD_SM_ATTR_PORT_INFO);

	smp_put16(&info, PORT_INFO_SM_LID, 0x77);
	smp_set(far_port, UMAD_SM_ATTR_PORT_INFO, info);
	await_port_event(IBV_EVENT_SM_CHANGE, far_port);
	check_eq(query_port(far_port).sm_lid, 0x77);

	info.bytes[PORT_INFO_REREGISTER] |= 0x80;
	smp_set(far_port, UMAD_SM_ATTR_PORT_INFO, info);
	await_port_event(IBV_EVENT_CLIENT_REREGISTER, far_port);
}

FIXTURE(cable) {};

FIXTURE_SETUP(cable)
{
	rig_open(true);
	need_fabric();
}

static bool both_ports_active(void)
{
	return query_port(1).state == IBV_PORT_ACTIVE && query_port(2).state == IBV_PORT_ACTIVE;
}

FIXTURE_TEARDOWN_PARENT(cable)
{
	fabric("@:1 cable plug");
	hca_open(&hca, find_device(NULL));
	wait_until(both_ports_active());
}

CASE(cable, pulled_and_plugged)
{
	struct end *survivor;

	connected_pair(IBV_QPT_RC);
	survivor = a;
	new_pair(IBV_QPT_RC);
	a->attr.timeout = 10;
	pair_connect(a, b);

	fabric("@:1 cable pull");
	await_port_event(IBV_EVENT_PORT_ERR, 1);
	wait_until(query_port(1).state == IBV_PORT_DOWN && query_port(2).state == IBV_PORT_DOWN);

	/* Without a link, requests still come to an end. */
	post(a, IBV_WR_RDMA_WRITE, 8000);
	expect_send(a, IBV_WC_RETRY_EXC_ERR);
	connected_pair(IBV_QPT_UD);
	post(a, IBV_WR_SEND, 4000);
	cq_next(a->init.send_cq);

	fabric("@:1 cable plug");
	await_port_event(IBV_EVENT_PORT_ACTIVE, 1);
	wait_until(both_ports_active());
	for_each_opcode(op, IBV_QPT_RC)
		transfer(survivor, op, 8000);
}

TEST_HARNESS_MAIN
