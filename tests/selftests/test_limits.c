// SPDX-License-Identifier: GPL-2.0
/*
 * The sizes that the device reports can be had, and one more cannot; and the rdma
 * tool sees what we create. long_limits does the same for the numbers of objects.
 */
#include "lib/harness.h"

ONE_PORT(limits)

static bool qp_fits(enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr init = {
		.send_cq = a->init.send_cq,
		.recv_cq = a->init.recv_cq,
		.qp_type = type,
		.cap = cap,
	};
	struct ibv_qp *qp = ibv_create_qp(hca.pd, &init);

	if (!qp) {
		check_eq(errno, EINVAL);
		return false;
	}
	check(init.cap.max_send_wr >= cap.max_send_wr && init.cap.max_recv_wr >= cap.max_recv_wr);
	check(init.cap.max_send_sge >= cap.max_send_sge);
	check(init.cap.max_recv_sge >= cap.max_recv_sge);
	check(init.cap.max_inline_data >= cap.max_inline_data && init.cap.max_inline_data <= 512);
	check_eq(ibv_destroy_qp(qp), 0);
	return true;
}

#define check_qp_limit(type, member, limit) \
	do { \
		check(qp_fits(type, (struct ibv_qp_cap){ .member = (limit) })); \
		check(!qp_fits(type, (struct ibv_qp_cap){ .member = (limit) + 1 })); \
		check(!qp_fits(type, (struct ibv_qp_cap){ .member = UINT32_MAX })); \
	} while (0)

CASE(limits, of_a_qp)
{
	check(hca.attr.max_sge >= 96);
	a = new_end(1, IBV_QPT_RC);
	end_create(a);
	for_each_type(type) {
		check_qp_limit(type, max_send_wr, hca.attr.max_qp_wr);
		check_qp_limit(type, max_recv_wr, hca.attr.max_qp_wr);
		check_qp_limit(type, max_send_sge, hca.attr.max_sge);
		check_qp_limit(type, max_recv_sge, hca.attr.max_sge);
		/* No verb reports this one; the manual does. */
		check_qp_limit(type, max_inline_data, 512);
	}
}

CASE(limits, of_a_cq)
{
	struct ibv_cq *cq = ibv_create_cq(hca.context, hca.attr.max_cqe, NULL, NULL, 0);

	check(cq && cq->cqe >= hca.attr.max_cqe && hca.attr.max_cqe >= 4000000);
	check(!ibv_create_cq(hca.context, hca.attr.max_cqe + 1, NULL, NULL, 0));
	check(!ibv_create_cq(hca.context, -1, NULL, NULL, 0));
	check(!ibv_create_cq(hca.context, 0, NULL, NULL, 0));
}

static bool srq_fits(uint32_t depth, uint32_t sges)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = depth, .max_sge = sges } };
	struct ibv_srq *srq = ibv_create_srq(hca.pd, &init);

	return srq && init.attr.max_wr >= depth && init.attr.max_sge >= sges &&
	       !ibv_destroy_srq(srq);
}

CASE(limits, of_an_srq)
{
	check(srq_fits(hca.attr.max_srq_wr, 1));
	check(srq_fits(1, hca.attr.max_srq_sge));
	check(!srq_fits(hca.attr.max_srq_wr + 1, 1));
	check(!srq_fits(1, hca.attr.max_srq_sge + 1));
	check(!srq_fits(UINT32_MAX, 1));
}

/* Every other byte of a's buffer goes to every third of b's, through all the SGEs. */
CASE(limits, longest_lists_are_walked)
{
	const int gathered = hca.attr.max_sge, scattered = hca.attr.max_srq_sge;
	struct ibv_sge *sges = calloc(MAX(gathered, scattered), sizeof(*sges));
	struct request r;

	check(sges && scattered >= 128 && scattered >= gathered);
	new_pair(IBV_QPT_RC);
	a->init.cap.max_send_sge = gathered;
	b->init.srq = new_srq(1, scattered);
	pair_connect(a, b);
	random_fill(a->buffer, 2 * gathered, 1);

	/* The first are empty, so that the last byte goes to the last one. */
	for (int i = 0; i < scattered; i++)
		sges[i] = end_sge(b, 3 * i, i >= scattered - gathered);
	check_eq(try_receive(b, sges, scattered), 0);
	for (int i = 0; i < gathered; i++)
		sges[i] = end_sge(a, 2 * i, 1);
	prepare(&r, a, IBV_WR_SEND);
	r.wr.sg_list = sges;
	r.wr.num_sge = gathered;
	check_eq(try_send(a, &r.wr), 0);

	check_eq(expect_receive(b, IBV_WC_SUCCESS).byte_len, gathered);
	for (int i = 0; i < gathered; i++)
		check_eq(b->buffer[3 * (scattered - gathered + i)], a->buffer[2 * i]);
}

CASE(limits, region_may_be_empty)
{
	struct request r;

	connected_pair(IBV_QPT_RC);
	for (int skew = 0; skew <= 1; skew++) {
		struct ibv_mr *mr = register_region(hca.pd, b->buffer + skew, 0, ACCESS_ALL);

		for (uint32_t length = 0; length <= 1; length++) {
			prepare(&r, a, IBV_WR_RDMA_WRITE, length);
			request_set_remote(&r, (uintptr_t)mr->addr, mr->rkey);
			check_eq(try_send(a, &r.wr), 0);
			expect_send(a, length ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
		}
		check_eq(ibv_dereg_mr(mr), 0);
		pair_reconnect(a, b);
	}
}

CASE(limits, of_an_address_handle)
{
	struct ibv_ah_attr path = path_to(&hca, 1, &hca.port[1].address, true);

	check(ibv_create_ah(hca.pd, &path));
	path.grh.sgid_index = hca.port[1].attr.gid_tbl_len;
	check(!ibv_create_ah(hca.pd, &path));
	path.grh.sgid_index = 0;
	path.port_num = hca.attr.phys_port_cnt + 1;
	check(!ibv_create_ah(hca.pd, &path));
}

/* The lengths add up to one byte more than a message holds, and then wrap to nothing. */
CASE(limits, of_a_message)
{
	const uint32_t longest = hca.port[1].attr.max_msg_sz;
	const uint32_t extras[] = { 1, longest };
	struct request r;

	check_eq(longest, 1u << 31);
	new_pair(IBV_QPT_RC);
	a->init.cap.max_send_sge = 2;
	pair_connect(a, b);
	for_each_item(extra, extras) {
		struct ibv_sge sges[] = { end_sge(a, 0, longest), end_sge(a, 0, *extra) };

		prepare(&r, a, IBV_WR_RDMA_WRITE);
		r.wr.sg_list = sges;
		r.wr.num_sge = COUNT(sges);
		check(try_send(a, &r.wr) || cq_next(a->init.send_cq).status == IBV_WC_LOC_LEN_ERR);
		pair_reconnect(a, b);
	}
}

ONE_PORT(rdma_tool)

static const char *rdma(const char *words)
{
	static char output[65536];
	char command[128];
	FILE *pipe;

	snprintf(command, sizeof(command), "rdma %s", words);
	pipe = popen(command, "r");
	check(pipe);
	output[fread(output, 1, sizeof(output) - 1, pipe)] = '\0';
	check_eq(pclose(pipe), 0);
	return output;
}

static void __attribute__((format(printf, 2, 3)))
expect_text(const char *output, const char *format, ...)
{
	char wanted[128];
	va_list args;

	va_start(args, format);
	vsnprintf(wanted, sizeof(wanted), format, args);
	va_end(args);
	if (!strstr(output, wanted))
		fail("no '%s' in: %s", wanted, output);
}

CASE(rdma_tool, lists_resources)
{
	char words[64];

	new_pair(IBV_QPT_RC);
	a->size = 5 * 4096;
	a->init.send_cq = ibv_create_cq(hca.context, 77, NULL, NULL, 0);
	pair_connect(a, b);

	snprintf(words, sizeof(words), "res show qp pid %d", getpid());
	HERE(expect_text(rdma(words), "lqpn %u rqpn %u type RC state RTS rq-psn %u sq-psn %u",
			 a->qp->qp_num, b->qp->qp_num, a->attr.rq_psn, a->attr.sq_psn));
	snprintf(words, sizeof(words), "res show cq pid %d", getpid());
	HERE(expect_text(rdma(words), "cqe %d users 1", a->init.send_cq->cqe));
	snprintf(words, sizeof(words), "res show mr pid %d", getpid());
	HERE(expect_text(rdma(words), "mrlen %zu", a->size));
}

CASE(rdma_tool, shows_the_subnet_prefix)
{
	HERE(expect_text(rdma("link"), "subnet_prefix fe80:0000:0000:0000 "));
}

CASE(rdma_tool, shows_counters)
{
	uint64_t before = counter(1, "loopback_packets");
	const char *found;
	char words[128];

	connected_pair(IBV_QPT_RC);
	transfer(a, IBV_WR_RDMA_WRITE, 10 * 256);

	snprintf(words, sizeof(words), "statistic show link %s/1", hca.context->device->name);
	wait_until(counter(1, "loopback_packets") >= before + 10);
	found = strstr(rdma(words), "loopback_packets ");
	check(found && strtoull(strchr(found, ' '), NULL, 10) >= before + 10);
}

TEST_HARNESS_MAIN
