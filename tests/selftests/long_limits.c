// SPDX-License-Identifier: GPL-2.0
/*
 * Creates each kind of object until the device refuses, and compares the count with
 * what it reports; and fills the deepest queues. A guest needs 3 GiB for this.
 */
#include "lib/harness.h"
#include "lib/sysctl.h"

/* The kernel's own users, such as the MAD layer and IPoIB, hold a few of each. */
#define HELD_BY_OTHERS 64

FIXTURE(counts)
{
	long mappings;
};

/* Each CQ and receive queue is a mapping. */
FIXTURE_SETUP(counts)
{
	rig_open(false);
	self->mappings = sysctl_read("vm/max_map_count");
	sysctl_write("vm/max_map_count", self->mappings + hca.attr.max_cq + hca.attr.max_qp);
	a = new_end(1, IBV_QPT_UD);
	a->init.srq = new_srq(1, 1);
	end_create(a);
}

FIXTURE_TEARDOWN_PARENT(counts)
{
	sysctl_write("vm/max_map_count", self->mappings);
}

/* Leaves the objects for the kernel to clear away at exit, all at once. */
#define exhaust(limit, create, destroy) \
	do { \
		typeof(create) latest = NULL, next; \
		int count = 0; \
		while (count <= (limit) && (next = (create))) { \
			latest = next; \
			count++; \
		} \
		note("%d of %d were granted, then: %m", count, limit); \
		check(count <= (limit) && count >= (limit) - HELD_BY_OTHERS); \
		check_eq(destroy(latest), 0); \
		check(create); \
	} while (0)

LONG_CASE(counts, pds)
{
	exhaust(hca.attr.max_pd, ibv_alloc_pd(hca.context), ibv_dealloc_pd);
}

LONG_CASE(counts, regions)
{
	exhaust(hca.attr.max_mr, ibv_reg_mr(hca.pd, a->buffer, 8, 0), ibv_dereg_mr);
}

LONG_CASE(counts, cqs)
{
	exhaust(hca.attr.max_cq, ibv_create_cq(hca.context, 1, NULL, NULL, 0), ibv_destroy_cq);
}

LONG_CASE(counts, srqs)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 1, .max_sge = 1 } };

	exhaust(hca.attr.max_srq, ibv_create_srq(hca.pd, &init), ibv_destroy_srq);
}

/* Ours go before the case ends, as the subnet manager needs one for each answer. */
LONG_CASE(counts, address_handles)
{
	struct ibv_ah_attr path = path_to(&hca, 1, &hca.port[1].address, false);
	struct ibv_ah **handles = map_pages((hca.attr.max_ah + 1) * sizeof(*handles));
	int count = 0;

	while (count <= hca.attr.max_ah && (handles[count] = ibv_create_ah(hca.pd, &path)))
		count++;
	note("%d of %d were granted", count, hca.attr.max_ah);
	check(count <= hca.attr.max_ah && count >= hca.attr.max_ah - HELD_BY_OTHERS);
	while (count--)
		check_eq(ibv_destroy_ah(handles[count]), 0);
	check(ibv_create_ah(hca.pd, &path));
}

static struct ibv_qp *small_qp(void)
{
	struct ibv_qp_init_attr init = a->init;
	struct ibv_qp *qp;

	init.cap = (struct ibv_qp_cap){ .max_send_wr = 1 };
	qp = ibv_create_qp(hca.pd, &init);
	/* The chip can take these two for another protocol's. */
	check(!qp || (qp->qp_num > 1 && (qp->qp_num | 1) != 0x656b79));
	return qp;
}

LONG_CASE(counts, qps)
{
	exhaust(hca.attr.max_qp, small_qp(), ibv_destroy_qp);
}

static int attach(struct ibv_qp *qp, int group)
{
	union ibv_gid gid = { .raw = { 0xff, 0x12, 0x77, [14] = group >> 8, [15] = group } };

	return ibv_attach_mcast(qp, &gid, 0xc000 + group % 0x3000);
}

static struct ibv_qp *member_qp(void)
{
	struct ibv_qp *qp = small_qp();

	check(qp);
	qp_raise(qp, &a->attr, IBV_QPS_INIT);
	return qp;
}

LONG_CASE(counts, multicast_groups)
{
	struct ibv_qp *qp = member_qp();
	int count = 0;

	while (count <= hca.attr.max_mcast_grp && !attach(qp, count))
		count++;
	check(count <= hca.attr.max_mcast_grp && count >= hca.attr.max_mcast_grp - HELD_BY_OTHERS);
}

LONG_CASE(counts, multicast_members)
{
	int each = hca.attr.max_mcast_qp_attach, total = hca.attr.max_total_mcast_qp_attach;
	struct ibv_qp **qps = map_pages(each * sizeof(*qps));
	int count;

	for (count = 0; count < each; count++) {
		qps[count] = member_qp();
		check_eq(attach(qps[count], 0), 0);
	}
	check(attach(member_qp(), 0));

	while (count <= total && !attach(qps[count % each], count / each))
		count++;
	check(count <= total && count >= total - HELD_BY_OTHERS);
}

LOOPBACK_AND_WIRE(depths)

LONG_CASE(depths, deepest_queues_fill_and_drain)
{
	for (int shared = 0; shared <= 1; shared++) {
		int receives = shared ? hca.attr.max_srq_wr : hca.attr.max_qp_wr;
		struct ibv_sge sge;
		struct request r;

		new_pair(IBV_QPT_RC);
		a->init.cap.max_send_wr = hca.attr.max_qp_wr;
		a->attr.rnr_retry = 0;
		a->attr.timeout = TIMEOUT_LOSSY;
		b->init.cap.max_recv_wr = hca.attr.max_qp_wr;
		b->init.srq = shared ? new_srq(receives, 1) : NULL;
		pair_connect(a, b);

		sge = end_sge(b, 0, 8);
		for (int i = 0; i < receives; i++)
			check_eq(try_receive(b, &sge, 1), 0);
		check_eq(try_receive(b, &sge, 1), ENOMEM);

		while (receives) {
			int count = MIN(receives, hca.attr.max_qp_wr);

			check_eq(end_modify(a, IBV_QPS_SQD, 0), 0);
			prepare(&r, a, IBV_WR_SEND, 8);
			for (int i = 0; i < count; i++)
				check_eq(try_send(a, &r.wr), 0);
			check(count < hca.attr.max_qp_wr || try_send(a, &r.wr) == ENOMEM);
			wait_until(!end_query(a).sq_draining);
			check_eq(end_modify(a, IBV_QPS_RTS, 0), 0);
			for (; count; count--, receives--) {
				expect_send(a, IBV_WC_SUCCESS);
				expect_receive(b, IBV_WC_SUCCESS);
			}
		}
	}
}

/* A send to a QP in error completes before long, and needs no peer. */
LONG_CASE(counts, entries_of_the_deepest_cq)
{
	struct request r;

	new_pair(IBV_QPT_RC);
	a->init.send_cq = ibv_create_cq(hca.context, hca.attr.max_cqe, NULL, NULL, 0);
	check(a->init.send_cq);
	pair_connect(a, b);
	check_eq(end_modify(a, IBV_QPS_ERR, 0), 0);

	prepare(&r, a, IBV_WR_RDMA_WRITE, 0);
	for (int i = 0; i < hca.attr.max_cqe; i++)
		wait_until(try_send(a, &r.wr) != ENOMEM);
	settle();
	for (int i = 0; i < hca.attr.max_cqe; i++)
		expect_send(a, IBV_WC_WR_FLUSH_ERR);
	expect_no_event();
}

TEST_HARNESS_MAIN
