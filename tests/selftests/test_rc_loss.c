// SPDX-License-Identifier: GPL-2.0
/* Two real RC QPs on a wire that harms chosen packets, or on a chip that runs out of room. */
#include "lib/harness.h"
#include "lib/script.h"

WIRE_ONLY(loss)

#define LENGTH	(3 * MTU + 5)
#define SLOT	1024

static int sender_of(unsigned int operation)
{
	return operation >= READ_FIRST && operation <= ATOMIC_ACKNOWLEDGE ? far_port : 1;
}

/* Every opcode in a long and a short form, then a WRITE that exposes any gap before it. */
static void run_batch(void)
{
	struct work batch[16];
	size_t count = 0;

	for_each_opcode(op, IBV_QPT_RC) {
		for (int i = 0; i < (op_is_atomic(op) ? 1 : 2); i++, count++)
			batch[count] = (struct work){ op, .length = i ? 9 : LENGTH,
						      .local = 64 + count * SLOT,
						      .remote = 64 + count * SLOT };
	}
	batch[count++] = (struct work){ IBV_WR_RDMA_WRITE, .length = 0 };

	for (size_t i = 0; i < count; i++)
		HERE(transfer_start(a, &batch[i]));
	for (size_t i = 0; i < count; i++)
		HERE(transfer_finish(a, &batch[i]));
}

static void hit_each_opcode(const char *action)
{
	/* Either way it divides the 21 opcodes. */
	int hits_a_batch = repeats(1, 7);

	new_pair(IBV_QPT_RC);
	a->attr.timeout = TIMEOUT_LOSSY;
	/* No credits then, so nothing holds back the packets that reveal a loss. */
	b->init.srq = new_srq(QUEUE_DEPTH, 1);
	pair_connect(a, b);
	transfer(a, IBV_WR_RDMA_WRITE, 1);

	for (unsigned int operation = SEND_FIRST; operation <= FETCH_ADD; operation++) {
		note("%s opcode %u", action, operation);
		fabric_hit(sender_of(operation), action, RC | operation, 1);
		if ((operation + 1) % hits_a_batch)
			continue;
		run_batch();
		HERE(fabric_await_hits());
	}
	expect_idle(a);
	expect_idle(b);
}

CASE(loss, drop_each_opcode)
{
	hit_each_opcode("drop");
}

CASE(loss, duplicate_each_opcode)
{
	hit_each_opcode("duplicate");
}

CASE(loss, reorder_each_opcode)
{
	hit_each_opcode("reorder");
}

CASE(loss, corrupt_each_opcode)
{
	hit_each_opcode("corrupt");
}

/* Nothing follows these losses, so only the timer can mend them. All QPs wait at once. */
CASE(loss, last_packet_or_its_answer)
{
	static const struct {
		enum ibv_wr_opcode op;
		unsigned int lost;
	} losses[] = {
		{ IBV_WR_SEND, SEND_LAST },
		{ IBV_WR_RDMA_WRITE_WITH_IMM, WRITE_LAST_IMM },
		{ IBV_WR_RDMA_READ, READ_REQUEST },
		{ IBV_WR_RDMA_READ, READ_LAST },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, FETCH_ADD },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, ATOMIC_ACKNOWLEDGE },
		{ IBV_WR_ATOMIC_CMP_AND_SWP, ATOMIC_ACKNOWLEDGE },
		{ IBV_WR_SEND, ACKNOWLEDGE },
	};
	struct end *ends[COUNT(losses)];

	for_each_item(e, ends) {
		new_pair(IBV_QPT_RC);
		a->attr.timeout = TIMEOUT_LOSSY;
		pair_connect(a, b);
		*e = a;
	}
	for (size_t i = 0; i < COUNT(losses); i++) {
		fabric_hit(sender_of(losses[i].lost), "drop", RC | losses[i].lost, 1);
		HERE(transfer_start(ends[i], &(struct work){ losses[i].op, .length = LENGTH }));
		HERE(fabric_await_hits());
	}
	for (size_t i = 0; i < COUNT(losses); i++) {
		note("loss %zu", i);
		HERE(transfer_finish(ends[i], &(struct work){ losses[i].op, .length = LENGTH }));
		expect_idle(ends[i]->peer);
	}
}

CASE(loss, restart_inside_a_gather_list)
{
	static const uint32_t pieces[] = { 3, 300, 0, 255, 1, 513, 77 };
	struct ibv_sge sges[COUNT(pieces)];
	uint8_t message[2048];
	struct request r;

	new_pair(IBV_QPT_RC);
	a->init.cap.max_send_sge = COUNT(pieces);
	a->attr.timeout = TIMEOUT_LOSSY;
	pair_connect(a, b);

	for (int round = 0; round < 6; round++) {
		bool read = round & 1;
		uint32_t length = 0;

		note("round %d", round);
		random_fill(a->buffer, 8192, round);
		random_fill(b->buffer, 2048, ~round);
		for (size_t i = 0; i < COUNT(pieces); i++)
			sges[i] = end_sge(a, 1001 * (COUNT(pieces) - i), pieces[i]);

		fabric_hit(read ? far_port : 1, "drop", read ? READ_MIDDLE : WRITE_MIDDLE,
			   1 + round / 2);
		prepare(&r, a, read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE);
		r.wr.sg_list = sges;
		r.wr.num_sge = COUNT(sges);
		check_eq(try_send(a, &r.wr), 0);
		expect_send(a, IBV_WC_SUCCESS);
		check_eq(fabric_counter("hits_pending"), 0);

		for_each_item(sge, sges) {
			memcpy(message + length, (void *)(uintptr_t)sge->addr, sge->length);
			length += sge->length;
		}
		expect_bytes(b->buffer, message, length);
	}
}

/* Reads a QP's ACKs up to the one for @last. None may go backwards. */
static void expect_acks_up_to(int last)
{
	for (int newest = -1; newest < last;) {
		struct packet p = trace_next(b->qp->qp_num);
		int psn = ((p.psn - b->attr.sq_psn + 1) & PSN_MASK) - 1;

		check_eq(p.opcode, RC | ACKNOWLEDGE);
		check_eq(p.syndrome & AETH_KIND, AETH_ACK);
		check(psn >= newest && psn <= last);
		newest = psn;
	}
}

/* The script never repeats a request, so an ACK that the driver loses stays lost. */
CASE(loss, starved_acks_go_to_the_tasklet)
{
	uint64_t handed = counter(1, "acks_handed_over");
	uint64_t from_tasklet = counter(1, "acks_from_tasklet");
	uint64_t from_interrupt;
	struct end *ends[4];
	int psn, spare = 3;

	for_each_item(e, ends) {
		new_pair(IBV_QPT_RC);
		script_listen(IBV_QPS_RTS);
		*e = a;
	}

	fabric("buffers hold");
	for (psn = 0; spare; psn++) {
		check(psn < 900);
		for_each_item(e, ends) {
			a = *e;
			b = a->peer;
			inject(WRITE_ONLY, psn, 8 * psn, 8);
			wait_until(*end_word(a, 8 * psn) == *end_word(b, 8 * psn));
		}
		spare -= counter(1, "acks_handed_over") > handed;
	}
	fabric("buffers release");

	for_each_item(e, ends) {
		a = *e;
		b = a->peer;
		expect_acks_up_to(psn - 1);
	}
	wait_until(counter(1, "acks_from_tasklet") > from_tasklet);

	/* With buffers again, the interrupt takes the job back. */
	from_interrupt = counter(1, "acks_from_interrupt");
	for (double start = seconds(); counter(1, "acks_from_interrupt") == from_interrupt; psn++) {
		inject(WRITE_ONLY, psn, 0, 0);
		expect_ack(psn);
		HERE(idle(start, "an ACK from the interrupt"));
	}
}

/* More packets than the chip has buffers or descriptors. */
static void send_through_shortage(const char *shortage, int timeout)
{
	struct end *ends[4];

	/* All the slow work comes before the hold, and waits in SQD. */
	for_each_item(e, ends) {
		new_pair(IBV_QPT_RC);
		a->attr.timeout = timeout;
		pair_connect(a, b);
		*e = a;
		random_fill(a->buffer, BUFFER_SIZE, a->qp->qp_num);
		end_hold_sends(a);
		for (int i = 0; i < QUEUE_DEPTH; i++)
			post(a, IBV_WR_RDMA_WRITE, i < 60 ? MTU : 8 * MTU,
			     i < 60 ? i * MTU : 56 * MTU, i < 60 ? i * MTU : 56 * MTU);
	}

	fabric("%s hold", shortage);
	for_each_item(e, ends)
		check_eq(end_modify(*e, IBV_QPS_RTS, 0), 0);
	settle();
	fabric("%s release", shortage);

	for_each_item(e, ends) {
		for (int i = 0; i < QUEUE_DEPTH; i++)
			expect_send(*e, IBV_WC_SUCCESS);
		expect_bytes((*e)->peer->buffer, (*e)->buffer, BUFFER_SIZE);
	}
}

CASE(loss, senders_wait_for_buffers)
{
	send_through_shortage("buffers", TIMEOUT_NEVER);
}

CASE(loss, senders_wait_for_credits)
{
	send_through_shortage("@:1 credits", TIMEOUT_STALLED);
}

/* The chip stores the headers of the next eight packets, and that is all that follows. */
CASE(loss, eager_overflow_needs_no_timeout)
{
	static const enum ibv_wr_opcode ops[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };

	connected_pair(IBV_QPT_RC);
	for_each_item(op, ops) {
		uint64_t overflows = fabric_counter("eager_overflows");

		note("opcode %d", *op);
		fabric("machine eager-overflow");
		transfer(a, *op, 8 * MTU);
		check_eq(fabric_counter("eager_overflows"), overflows + 8);
	}
}

/* The repeat comes after 2 s, and a timeout would after 9. All QPs wait at once. */
CASE(loss, end_of_a_burst_is_repeated_early)
{
	static const struct {
		enum ibv_wr_opcode op;
		unsigned int lost, count;
	} losses[] = {
		{ IBV_WR_SEND, SEND_LAST, 1 },
		{ IBV_WR_RDMA_WRITE, ACKNOWLEDGE, 1 },
		{ IBV_WR_RDMA_READ, READ_REQUEST, 1 },
		{ IBV_WR_RDMA_READ, READ_LAST, 1 },
		/* The NAK has the first packet sent again, and that is lost too. */
		{ IBV_WR_RDMA_WRITE, WRITE_FIRST, 2 },
	};
	uint64_t timeouts = counter(1, "timeouts");
	struct end *ends[COUNT(losses)];

	for (size_t i = 0; i < COUNT(losses); i++) {
		new_pair(IBV_QPT_RC);
		a->attr.timeout = 21;
		a->attr.retry_cnt = 1;
		pair_connect(a, b);
		ends[i] = a;
		fabric("@:%d hit drop %u 1 %u", sender_of(losses[i].lost), RC | losses[i].lost,
		       losses[i].count);
		HERE(transfer_start(a, &(struct work){ losses[i].op, .length = LENGTH }));
		HERE(fabric_await_hits());
	}
	for (size_t i = 0; i < COUNT(losses); i++) {
		note("loss %zu", i);
		HERE(transfer_finish(ends[i], &(struct work){ losses[i].op, .length = LENGTH }));
	}
	settle();
	check_eq(counter(1, "timeouts"), timeouts);
}

/* Of 300 packets, which are three requests. Each loss is at the edge of one. */
CASE(loss, long_read_goes_in_parts)
{
	static const unsigned int lost[] = { READ_REQUEST, READ_FIRST, READ_LAST };
	const uint32_t length = 300 * MTU - 3;

	for (int depth = 1; depth <= 2; depth++) {
		struct packet p;
		int requests = 0;

		new_pair(IBV_QPT_RC);
		a->size = b->size = 301 * MTU;
		a->attr.max_rd_atomic = depth;
		b->attr.max_dest_rd_atomic = depth;
		pair_connect(a, b);
		trace_start();
		transfer(a, IBV_WR_RDMA_READ, length);
		for (; trace_take(b->qp->qp_num, &p); requests++)
			check_eq(p.dma_length, MIN(128 * MTU, length - requests * 128 * MTU));
		check_eq(requests, 3);

		a->attr.timeout = TIMEOUT_LOSSY;
		pair_reconnect(a, b);
		for_each_item(operation, lost) {
			note("depth %d, opcode %u", depth, *operation);
			fabric_hit(sender_of(*operation), "drop", RC | *operation, 2);
			transfer(a, IBV_WR_RDMA_READ, length);
			HERE(fabric_await_hits());
		}
	}
}

TEST_HARNESS_MAIN
