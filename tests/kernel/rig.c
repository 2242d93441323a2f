// SPDX-License-Identifier: GPL-2.0
/*
 * Runs each case in loopback and between the two ports of ipath0, as the module
 * loads. Results go to the kernel log as TAP, and a failure fails the load.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/module.h>

#include "rig.h"

#define PATIENCE	(60 * HZ)
#define FAST_PAGES	8

static struct ib_device *device;
static struct task_struct *poster;

bool rig_expect(struct rig *rig, bool holds, int line)
{
	if (!holds) {
		pr_info("# the check in line %d failed\n", line);
		rig->failed = true;
	}
	return holds;
}

struct ib_sge rig_sge(const struct rig *rig, void *memory, u32 length)
{
	return (struct ib_sge){ (uintptr_t)memory, length, rig->pd->local_dma_lkey };
}

static void completed(struct ib_cq *cq, struct ib_wc *wc)
{
	struct tally *tally = container_of(wc->wr_cqe, struct tally, cqe);

	tally->last = *wc;
	tally->inside_verb |= READ_ONCE(poster) == current;
	if (wc->status == IB_WC_WR_FLUSH_ERR)
		atomic_inc(&tally->flushed);
	complete(&tally->arrived);
}

/* Under a lock that turns interrupts off, as upper layers do. On PREEMPT_RT it may sleep. */
int rig_post(struct end *end, struct ib_send_wr *wr)
{
	static DEFINE_SPINLOCK(lock);
	unsigned long flags;
	int err;

	wr->wr_cqe = &end->sends.cqe;
	wr->send_flags |= IB_SEND_SIGNALED;
	spin_lock_irqsave(&lock, flags);
	WRITE_ONCE(poster, current);
	err = ib_post_send(end->qp, wr, NULL);
	WRITE_ONCE(poster, NULL);
	spin_unlock_irqrestore(&lock, flags);
	return err;
}

int rig_post_receive(struct rig *rig, struct end *end, u32 length)
{
	struct ib_sge sge = rig_sge(rig, end->buffer, length);
	struct ib_recv_wr wr = { .wr_cqe = &end->receives.cqe, .sg_list = &sge, .num_sge = 1 };

	if (end->qp->srq)
		return ib_post_srq_recv(end->qp->srq, &wr, NULL);
	return ib_post_recv(end->qp, &wr, NULL);
}

/* These return the completion's status, or a negative error. */
int rig_await(struct tally *tally)
{
	if (!wait_for_completion_timeout(&tally->arrived, PATIENCE))
		return -ETIMEDOUT;
	return tally->last.status;
}

int rig_run(struct end *end, struct ib_send_wr *wr)
{
	return rig_post(end, wr) ?: rig_await(&end->sends);
}

static void qp_event(struct ib_event *event, void *context)
{
	struct end *end = context;

	if (event->event == IB_EVENT_QP_LAST_WQE_REACHED)
		atomic_inc(&end->last_wqe_events);
}

static int end_create(struct rig *rig, struct end *end, enum ib_qp_type type, struct ib_srq *srq)
{
	struct ib_qp_init_attr init = {
		.event_handler = qp_event,
		.qp_context = end,
		.srq = srq,
		.cap = { DEPTH, DEPTH, 1, 1, 256 },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = type,
	};

	end->sends.cqe.done = completed;
	end->receives.cqe.done = completed;
	init_completion(&end->sends.arrived);
	init_completion(&end->receives.arrived);

	end->buffer = (void *)__get_free_pages(GFP_KERNEL | __GFP_ZERO, get_order(BUFFER_BYTES));
	if (!end->buffer)
		return -ENOMEM;
	end->cq = ib_alloc_cq(device, NULL, 2 * DEPTH, 0, IB_POLL_SOFTIRQ);
	if (IS_ERR(end->cq))
		return PTR_ERR(end->cq);
	init.send_cq = end->cq;
	init.recv_cq = end->cq;
	end->qp = ib_create_qp(rig->pd, &init);
	return PTR_ERR_OR_ZERO(end->qp);
}

static void end_destroy(struct end *end)
{
	if (!IS_ERR_OR_NULL(end->qp)) {
		/* No handler may still be running for the QP. */
		ib_drain_sq(end->qp);
		if (!end->qp->srq)
			ib_drain_rq(end->qp);
		ib_destroy_qp(end->qp);
	}
	if (!IS_ERR_OR_NULL(end->cq))
		ib_free_cq(end->cq);
}

int rig_connect(struct ib_qp *qp, u32 port, const struct ib_qp *peer, u32 peer_port)
{
	static const int masks[][3] = {
		[IB_QPT_RC] = {
			IB_QP_ACCESS_FLAGS,
			IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN |
			IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER,
			IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY | IB_QP_MAX_QP_RD_ATOMIC,
		},
		[IB_QPT_UC] = {
			IB_QP_ACCESS_FLAGS,
			IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN,
		},
		[IB_QPT_UD] = { IB_QP_QKEY },
	};
	static const int always[] = { IB_QP_PKEY_INDEX | IB_QP_PORT, 0, IB_QP_SQ_PSN };
	struct ib_qp_attr attr = {
		.port_num = port,
		.qp_access_flags = IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_READ,
		.path_mtu = IB_MTU_1024,
		.dest_qp_num = peer->qp_num,
		.max_dest_rd_atomic = 4,
		.max_rd_atomic = 4,
		.min_rnr_timer = 18,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.ah_attr = { .type = RDMA_AH_ATTR_TYPE_IB, .port_num = port },
	};
	struct ib_port_attr peer_attr;
	int i, err;

	err = ib_query_port(device, peer_port, &peer_attr);
	rdma_ah_set_dlid(&attr.ah_attr, peer_attr.lid);
	for (i = 0; i < ARRAY_SIZE(always) && !err; i++) {
		attr.qp_state = IB_QPS_INIT + i;
		err = ib_modify_qp(qp, &attr, IB_QP_STATE | always[i] | masks[qp->qp_type][i]);
	}
	return err;
}

static int rig_create(struct rig *rig, const struct test_case *test, u32 peer_port)
{
	struct ib_srq_init_attr srq = { .attr = { DEPTH, 1 }, .srq_type = IB_SRQT_BASIC };
	int i, err;

	rig->pd = ib_alloc_pd(device, 0);
	if (IS_ERR(rig->pd))
		return PTR_ERR(rig->pd);
	rig->mr = ib_alloc_mr(rig->pd, IB_MR_TYPE_MEM_REG, FAST_PAGES);
	rig->srq = test->srq ? ib_create_srq(rig->pd, &srq) : NULL;

	err = PTR_ERR_OR_ZERO(rig->mr) ?: PTR_ERR_OR_ZERO(rig->srq) ?:
	      end_create(rig, &rig->a, test->type, NULL) ?:
	      end_create(rig, &rig->b, test->type, rig->srq) ?:
	      rig_connect(rig->a.qp, 1, rig->b.qp, peer_port) ?:
	      rig_connect(rig->b.qp, peer_port, rig->a.qp, 1);
	for (i = 0; i < BUFFER_BYTES && !err; i++)
		rig->a.buffer[i] = i % 251 + 1;
	return err;
}

static void rig_destroy(struct rig *rig)
{
	end_destroy(&rig->a);
	end_destroy(&rig->b);
	if (!IS_ERR_OR_NULL(rig->srq))
		ib_destroy_srq(rig->srq);
	if (!IS_ERR_OR_NULL(rig->mr))
		ib_dereg_mr(rig->mr);
	if (!IS_ERR_OR_NULL(rig->pd))
		ib_dealloc_pd(rig->pd);
	free_pages((unsigned long)rig->a.buffer, get_order(BUFFER_BYTES));
	free_pages((unsigned long)rig->b.buffer, get_order(BUFFER_BYTES));
}

static bool passes(const struct test_case *test, u32 peer_port)
{
	struct rig *rig = kzalloc_obj(*rig, GFP_KERNEL);
	bool passed;
	int err;

	if (!rig)
		return false;
	err = rig_create(rig, test, peer_port);
	if (err)
		pr_info("# the set-up failed with %d\n", err);
	else
		test->run(rig);
	rig_destroy(rig);

	EXPECT(rig, !rig->a.sends.inside_verb && !rig->b.sends.inside_verb &&
	       !rig->b.receives.inside_verb);
	passed = !err && !rig->failed;
	kfree(rig);
	return passed;
}

static unsigned int failures;
static unsigned int count;

static void run_list(const struct test_case *test, u32 ports)
{
	u32 port;

	for (; test->name; test++) {
		for (port = 1; port <= ports; port++) {
			bool passed = passes(test, port);

			pr_info("%sok %u %s.%s\n", passed ? "" : "not ", ++count,
				port == 1 ? "loopback" : "wire", test->name);
			failures += !passed;
		}
	}
}

/* The device cannot go away while a client is being added to it. */
static int run_cases(struct ib_device *candidate)
{
	if (strcmp(dev_name(&candidate->dev), "ipath0") || candidate->phys_port_cnt != 2)
		return -EOPNOTSUPP;
	device = candidate;

	pr_info("TAP version 13\n");
	run_list(test_cases, 2);
	run_list(cq_cases, 1);
	pr_info("1..%u\n", count);
	return 0;
}

static struct ib_client client = { .name = KBUILD_MODNAME, .add = run_cases };

static int __init verbs_test_init(void)
{
	int err = ib_register_client(&client);

	if (err)
		return err;
	ib_unregister_client(&client);
	if (!device)
		return -ENODEV;
	return failures ? -EINVAL : 0;
}
module_init(verbs_test_init);

static void __exit verbs_test_exit(void)
{
}
module_exit(verbs_test_exit);

MODULE_DESCRIPTION("Tests of the ib_ipath verbs that only the kernel can post");
MODULE_LICENSE("GPL");
