// SPDX-License-Identifier: GPL-2.0
/*
 * QPs whose packets wait in the card for a link that is slow or has no credits:
 * their timers, their flushes, and what becomes of other QPs' packets beside theirs.
 */
#include <sys/times.h>

#include "lib/harness.h"
#include "lib/script.h"

WIRE_ONLY(stalled)

#define SLOT		512
#define SLOTS		24

/*
 * For 20 ms of ticks after an earlier case's halt, the driver takes the link for slow. It then
 * copies packets, and does not wait for those to be taken back.
 */
static void hold_credits(void)
{
	clock_t start = times(NULL);

	wait_until(times(NULL) - start > sysconf(_SC_CLK_TCK) / 25);
	fabric("@:1 credits hold");
}

static struct end *new_sender(enum ibv_qp_type type)
{
	new_pair(type);
	a->attr.path_mtu = IBV_MTU_512;
	b->attr.path_mtu = IBV_MTU_512;
	b->size = SLOTS * 2 * SLOT;
	pair_connect(a, b);
	for (int i = 0; i < SLOTS; i++)
		post_receive(b, i * 2 * SLOT, 2 * SLOT);
	random_fill(a->buffer, a->size, a->qp->qp_num);
	return a;
}

/* On RC a WRITE, since only one SEND would go before the first ACK. */
static void post_slot(struct end *e, int i)
{
	post(e, e->init.qp_type == IBV_QPT_RC ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND, SLOT,
	     i * SLOT, i * 2 * SLOT);
}

static void expect_all_slots(struct end *e)
{
	for (int i = 0; i < SLOTS; i++) {
		expect_send(e, IBV_WC_SUCCESS);
		expect_receive(e->peer, IBV_WC_SUCCESS);
		expect_bytes(e->peer->buffer + i * 2 * SLOT + end_header(e), e->buffer + i * SLOT,
			     SLOT);
	}
	expect_idle(e->peer);
}

static void expect_no_packet_of_zeros(const struct end *e)
{
	struct packet p;

	while (trace_take(e->peer->qp->qp_num, &p))
		check(!p.length || !all_bytes(p.head, sizeof(p.head), 0));
}

/* The packets of two QPs that go on lie between those of one that stops. */
static void stop_among_others(enum ibv_qp_type type, enum ibv_qp_state state)
{
	struct end *others[] = { new_sender(IBV_QPT_UD), new_sender(IBV_QPT_UC) };
	struct end *stopped = new_sender(type), *small = new_sender(IBV_QPT_UD);

	/* This brings RC its credits. */
	transfer(stopped, type == IBV_QPT_RC ? IBV_WR_RDMA_WRITE : IBV_WR_SEND, 0);
	trace_start();
	hold_credits();
	post(small, IBV_WR_SEND, 8);
	for (int i = 0; i < SLOTS; i++) {
		post_slot(others[0], i);
		post_slot(stopped, i);
		post_slot(others[1], i);
	}

	if (state == IBV_QPS_UNKNOWN)
		check_eq(ibv_destroy_qp(stopped->qp), 0);
	else
		check_eq(end_modify(stopped, state, 0), 0);
	memset(stopped->buffer, 0, stopped->size);
	for (int i = 0; i < SLOTS && state == IBV_QPS_ERR; i++)
		expect_send(stopped, IBV_WC_WR_FLUSH_ERR);

	fabric("@:1 credits release");
	for_each_item(e, others)
		expect_all_slots(*e);
	expect_receive(small->peer, IBV_WC_SUCCESS);
	expect_no_packet_of_zeros(stopped);
}

CASE(stalled, error_flushes_and_spares_the_others)
{
	for_each_type(type)
		stop_among_others(type, IBV_QPS_ERR);
}

CASE(stalled, reset_and_destruction_spare_the_others)
{
	for_each_type(type) {
		stop_among_others(type, IBV_QPS_RESET);
		stop_among_others(type, IBV_QPS_UNKNOWN);
	}
}

/* A halt rewinds the ring, so its descriptors are used up to just before their end. */
CASE(stalled, error_at_the_rings_end_spares_the_others)
{
	struct end *filler = new_sender(IBV_QPT_UD);

	stop_among_others(IBV_QPT_UD, IBV_QPS_ERR);
	for (int i = 0; i < 432; i++) {
		post(filler, IBV_WR_SEND, SLOT);
		expect_send(filler, IBV_WC_SUCCESS);
	}
	stop_among_others(IBV_QPT_UD, IBV_QPS_ERR);
}

/* This much holds on a chip that loses what it has fetched, or halts only with a discard. */
CASE(stalled, error_flushes_and_rc_loses_nothing)
{
	struct end *other = new_sender(IBV_QPT_RC), *stopped;

	other->attr.timeout = TIMEOUT_LOSSY;
	pair_reconnect(other, other->peer);
	stopped = new_sender(IBV_QPT_RC);
	trace_start();
	hold_credits();
	for (int i = 0; i < SLOTS; i++) {
		post(other, IBV_WR_RDMA_WRITE, SLOT, i * SLOT, i * SLOT);
		post(stopped, IBV_WR_RDMA_WRITE, SLOT, i * SLOT, i * SLOT);
	}

	check_eq(end_modify(stopped, IBV_QPS_ERR, 0), 0);
	memset(stopped->buffer, 0, stopped->size);
	for (int i = 0; i < SLOTS; i++)
		expect_send(stopped, IBV_WC_WR_FLUSH_ERR);

	fabric("@:1 credits release");
	for (int i = 0; i < SLOTS; i++)
		expect_send(other, IBV_WC_SUCCESS);
	expect_bytes(other->peer->buffer, other->buffer, SLOTS * SLOT);
	expect_no_packet_of_zeros(stopped);
}

/* Some have left, the chip has not said how many, and none may go twice. */
CASE(stalled, error_on_a_link_that_moves)
{
	struct end *other = new_sender(IBV_QPT_UC), *stopped = new_sender(IBV_QPT_UD);
	uint64_t sent;

	fabric("@:2 rate 2000");
	sent = fabric_counter("sdma_packets");
	trace_start();
	end_hold_sends(other);
	for (int i = 0; i < SLOTS; i++)
		post_slot(other, i);
	check_eq(end_modify(other, IBV_QPS_RTS, 0), 0);
	for (int i = 0; i < SLOTS; i++)
		post_slot(stopped, i);
	wait_until(fabric_counter("sdma_packets") > sent + 2);

	check_eq(end_modify(stopped, IBV_QPS_ERR, 0), 0);
	memset(stopped->buffer, 0, stopped->size);
	fabric("@:2 rate off");
	expect_all_slots(other);
	expect_no_packet_of_zeros(stopped);
}

/* The card has to let go of the pages at once, and still sends what they held. */
CASE(stalled, deregistration_loses_no_packet)
{
	struct end *e = new_sender(IBV_QPT_UC);
	uint8_t *pages = map_pages(e->size), *own = e->buffer;

	e->buffer = memcpy(pages, own, e->size);
	e->mr = register_region(e->pd, pages, e->size, 0);
	hold_credits();
	for (int i = 0; i < SLOTS; i++)
		post_slot(e, i);

	check_eq(ibv_dereg_mr(e->mr), 0);
	memset(pages, 0, e->size);
	e->buffer = own;
	fabric("@:1 credits release");
	expect_all_slots(e);
}

CASE(stalled, error_takes_back_read_responses)
{
	uint64_t queued = counter(1, "sdma_packets");

	new_pair(IBV_QPT_RC);
	a->attr.path_mtu = IBV_MTU_1024;
	script_listen(IBV_QPS_RTS);
	hold_credits();
	inject_rdma(READ_REQUEST, 0, 0, 8 * 1024);
	wait_until(counter(1, "sdma_packets") >= queued + 8);

	check_eq(end_modify(a, IBV_QPS_ERR, 0), 0);
	memset(a->buffer, 0, a->size);
	fabric("@:1 credits release");
	expect_silence();
}

/* Were the flush to wait for the watchdog, the other QP would lose its packets. */
CASE(stalled, qp_that_fails_by_itself_flushes_too)
{
	struct end *other = new_sender(IBV_QPT_UD);

	new_pair(IBV_QPT_RC);
	a->attr.path_mtu = IBV_MTU_1024;
	script_connect();
	hold_credits();
	for (int i = 0; i < SLOTS; i++) {
		post_slot(other, i);
		post(a, IBV_WR_RDMA_WRITE, 1024);
	}
	inject_aeth(0, NAK_ACCESS);
	for (int i = 0; i < SLOTS; i++)
		expect_send(a, i ? IBV_WC_WR_FLUSH_ERR : IBV_WC_REM_ACCESS_ERR);

	fabric("@:1 credits release");
	expect_all_slots(other);
	expect_silence();
}

/* The first goes by PIO, and the second by SDMA. All their retries would last half a second. */
CASE(stalled, timer_waits_for_the_card)
{
	static const uint32_t lengths[] = { 8, 2048 };
	struct end *ends[COUNT(lengths)];

	for_each_item(e, ends) {
		new_pair(IBV_QPT_RC);
		a->attr.path_mtu = IBV_MTU_2048;
		a->attr.timeout = 12;
		script_listen(IBV_QPS_RTS);
		*e = a;
	}
	for (size_t i = 0; i < COUNT(ends); i++) {
		uint64_t timeouts = counter(1, "timeouts");

		note("%u bytes", lengths[i]);
		hold_credits();
		post(ends[i], IBV_WR_RDMA_WRITE, lengths[i]);
		usleep(1000000);
		expect_idle(ends[i]);
		check_eq(counter(1, "timeouts"), timeouts);

		/* It does run once the packet has left. */
		fabric("@:1 credits release");
		expect_send(ends[i], IBV_WC_RETRY_EXC_ERR);
	}
}

/* The stall is shorter than the timer's 134 ms, and must not count towards them. */
CASE(stalled, short_stall_leaves_the_peer_its_time)
{
	double released;

	new_pair(IBV_QPT_RC);
	a->attr.timeout = 15;
	a->attr.retry_cnt = 0;
	script_listen(IBV_QPS_RTS);
	hold_credits();
	post(a, IBV_WR_RDMA_WRITE, 8);
	usleep(70000);
	released = seconds();
	fabric("@:1 credits release");
	expect_send(a, IBV_WC_RETRY_EXC_ERR);
	check(seconds() - released > 0.1);
}

CASE(stalled, timer_does_not_wait_for_ever)
{
	new_pair(IBV_QPT_RC);
	a->attr.timeout = 12;
	a->attr.retry_cnt = 0;
	pair_connect(a, b);
	hold_credits();
	post(a, IBV_WR_RDMA_WRITE, 8);
	expect_send(a, IBV_WC_RETRY_EXC_ERR);
}

TEST_HARNESS_MAIN
