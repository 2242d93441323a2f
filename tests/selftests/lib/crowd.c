// SPDX-License-Identifier: GPL-2.0
/* Crowds of QPs, and other users' processes. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "crowd.h"

static struct ibv_cq *shared_cq(int entries)
{
	struct ibv_cq *cq = ibv_create_cq(hca.context, entries + QUEUE_DEPTH, NULL, NULL, 0);

	check(cq);
	return cq;
}

/* An SRQ saves each QP a mapping. */
static void share_parts(struct end *e, struct ibv_cq *cq, int depth)
{
	e->init.send_cq = cq;
	e->init.recv_cq = cq;
	e->init.cap.max_send_wr = depth;
	if (!e->init.srq)
		e->init.srq = new_srq(1, 1);
	e->buffer = map_pages(e->size);
	e->mr = register_region(e->pd, e->buffer, e->size, ACCESS_ALL);
}

struct crowd *crowd_connect(int count, int depth)
{
	struct crowd *crowd = map_pages(sizeof(*crowd));

	crowd->count = count;
	crowd->senders = map_pages(count * sizeof(struct end));
	crowd->receivers = map_pages(count * sizeof(struct end));
	crowd->done = map_pages(count * sizeof(int));
	crowd->cq = shared_cq(count * depth);
	share_parts(a, crowd->cq, depth);
	share_parts(b, b->init.recv_cq ?: shared_cq(0), 1);

	for (int i = 0; i < count; i++) {
		crowd->senders[i] = *a;
		crowd->receivers[i] = *b;
		pair_connect(&crowd->senders[i], &crowd->receivers[i]);
	}
	return crowd;
}

/* Ids tell the senders apart, from each other and from ends that count theirs from 1. */
static void post_one(struct crowd *crowd, int i)
{
	struct ibv_send_wr *bad;
	struct request r;

	request_init(&r, &crowd->senders[i], &crowd->work);
	r.wr.wr_id = ~(uint64_t)i;
	check_eq(ibv_post_send(crowd->senders[i].qp, &r.wr, &bad), 0);
}

void crowd_start(struct crowd *crowd, const struct work *work, int depth)
{
	crowd->work = *work;
	while (depth--)
		for (int i = 0; i < crowd->count; i++)
			post_one(crowd, i);
}

bool crowd_next(struct crowd *crowd, bool again)
{
	struct ibv_wc wc = cq_next(crowd->cq);
	uint64_t i = ~wc.wr_id;

	check_eq(wc.status, IBV_WC_SUCCESS);
	if (i >= (uint64_t)crowd->count)
		return false;
	crowd->done[i]++;
	crowd->total++;
	if (again)
		post_one(crowd, i);
	return true;
}

void crowd_expect_fair_shares(struct crowd *crowd, int each)
{
	int least = each, most = each;

	while (crowd->total < each * crowd->count)
		crowd_next(crowd, true);
	for (int i = 0; i < crowd->count; i++) {
		least = MIN(least, crowd->done[i]);
		most = MAX(most, crowd->done[i]);
	}
	printf("# shares: %d to %d\n", least, most);
	check(most <= 2 * least);
}

void checkpoint(void)
{
	char line;

	if (!setting("CHECKPOINTS", 0))
		return;
	puts("# checkpoint");
	fflush(stdout);
	check_eq(read(STDIN_FILENO, &line, 1), 1);
}

pid_t start_user(void (*body)(int argument), int argument)
{
	char byte = 0;
	int ready[2];
	pid_t pid;

	check_eq(pipe(ready), 0);
	fflush(stdout);
	pid = fork();
	check(pid >= 0);
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		rig_open(on_wire());
		body(argument);
		check_eq(write(ready[1], &byte, 1), 1);
		for (;;)
			pause();
	}
	close(ready[1]);
	check_eq(read(ready[0], &byte, 1), 1);
	close(ready[0]);
	return pid;
}

double kill_user(pid_t pid)
{
	double start = seconds();

	check_eq(kill(pid, SIGKILL), 0);
	check_eq(waitpid(pid, NULL, 0), pid);
	return seconds() - start;
}
