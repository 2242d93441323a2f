// SPDX-License-Identifier: GPL-2.0
/*
 * RMPP: reassembles requests, and sends their responses in segments. A transfer
 * goes through these states, from SENDING on if its request was a plain MAD:
 *
 *   RECEIVING  segments of the request are missing
 *   TURNING    the response is ready, and waits for the ACK of segment 0 by which
 *              the peer turns the direction round
 *   SENDING    segments of the response are not acknowledged
 *   FINISHED   only duplicates can still come
 */
#include <linux/bitmap.h>
#include <linux/slab.h>

#include "mad_rmpp.h"

/* A payload length counts the class's header again in each segment. */
#define SEGMENT_BYTES	((u32)IB_MGMT_VENDOR_DATA)
#define SEGMENT_PAYLOAD	((u32)IB_MGMT_RMPP_DATA)
#define CLASS_HEADER	(SEGMENT_PAYLOAD - SEGMENT_BYTES)
#define MAX_SEGMENTS	DIV_ROUND_UP(RMPP_MAX_BYTES, SEGMENT_BYTES)

#define NO_RESPONSE_TIME	(IB_MGMT_RMPP_NO_RESPTIME << 3)

enum rmpp_state { RECEIVING, TURNING, SENDING, FINISHED };

/* What identifies a transfer, and what the MADs that we send for it need. */
struct rmpp_exchange {
	struct rmpp_engine *engine;
	struct rmpp_peer peer;
	struct ib_mad_hdr header;	/* the request's */
	u8 oui[3];
};

struct rmpp_transfer {
	struct list_head link;
	struct rmpp_exchange exchange;
	enum rmpp_state state;
	void *data;		/* the request, and then the response */
	u32 size;
	u64 end;		/* of the time for this direction, or for lingering */

	struct {
		DECLARE_BITMAP(present, MAX_SEGMENTS);
		u32 count;	/* of all segments, or 0 while unknown */
		u32 length;	/* known with @count */
		u32 received;	/* without a gap */
		u32 window;	/* the last segment that we have invited */
	} in;

	struct {
		u32 count;
		u32 acked;
		u32 sent;
		u32 window;
		u16 status;
		u8 retries;
		bool probed;
		u64 probe_time;
		u64 retry_time;
	} out;
};

/* @rmpp lacks what all RMPP headers have in common, or is NULL for a plain MAD. */
static void rmpp_send(const struct rmpp_exchange *exchange, const struct ib_rmpp_hdr *rmpp,
		      u16 status, const void *data, u32 length)
{
	struct ib_vendor_mad mad = { .mad_hdr = exchange->header };

	mad.mad_hdr.method |= IB_MGMT_METHOD_RESP;
	mad.mad_hdr.status = cpu_to_be16(status);
	if (rmpp) {
		mad.rmpp_hdr = *rmpp;
		mad.rmpp_hdr.rmpp_version = IB_MGMT_RMPP_VERSION;
		mad.rmpp_hdr.rmpp_rtime_flags |= NO_RESPONSE_TIME | IB_MGMT_RMPP_FLAG_ACTIVE;
	}
	memcpy(mad.oui, exchange->oui, sizeof(mad.oui));
	if (length)
		memcpy(mad.data, data, length);
	exchange->engine->ops->send(exchange->engine, &exchange->peer, &mad);
}

/* A lack of resources is told by STOP, and all else by ABORT. */
static void rmpp_send_refusal(const struct rmpp_exchange *exchange, u8 status)
{
	bool stop = status == IB_MGMT_RMPP_STATUS_RESX;
	struct ib_rmpp_hdr rmpp = {
		.rmpp_type = stop ? IB_MGMT_RMPP_TYPE_STOP : IB_MGMT_RMPP_TYPE_ABORT,
		.rmpp_status = status,
	};

	rmpp_send(exchange, &rmpp, 0, NULL, 0);
}

static void rmpp_send_ack(struct rmpp_transfer *transfer)
{
	struct ib_rmpp_hdr rmpp = { .rmpp_type = IB_MGMT_RMPP_TYPE_ACK };

	transfer->in.window = transfer->in.received + RMPP_WINDOW;
	rmpp.seg_num = cpu_to_be32(transfer->in.received);
	rmpp.paylen_newwin = cpu_to_be32(transfer->in.window);
	rmpp_send(&transfer->exchange, &rmpp, 0, NULL, 0);
}

static void rmpp_send_segment(const struct rmpp_transfer *transfer, u32 segment)
{
	struct ib_rmpp_hdr rmpp = { .rmpp_type = IB_MGMT_RMPP_TYPE_DATA };
	u32 offset = (segment - 1) * SEGMENT_BYTES, payload = 0;
	u32 length = min(transfer->size - offset, SEGMENT_BYTES);

	if (segment == transfer->out.count) {
		rmpp.rmpp_rtime_flags |= IB_MGMT_RMPP_FLAG_LAST;
		payload = CLASS_HEADER + length;
	}
	if (segment == 1) {
		rmpp.rmpp_rtime_flags |= IB_MGMT_RMPP_FLAG_FIRST;
		payload = transfer->out.count * CLASS_HEADER + transfer->size;
	}
	rmpp.seg_num = cpu_to_be32(segment);
	rmpp.paylen_newwin = cpu_to_be32(payload);
	rmpp_send(&transfer->exchange, &rmpp, transfer->out.status, transfer->data + offset,
		  length);
}

/* Sends what the window allows beyond segment @after. */
static void rmpp_send_window(struct rmpp_transfer *transfer, u32 after, u64 now)
{
	transfer->out.sent = min(transfer->out.window, transfer->out.count);
	while (after < transfer->out.sent)
		rmpp_send_segment(transfer, ++after);

	transfer->out.probed = false;
	transfer->out.probe_time = transfer->out.acked ? now + RMPP_PROBE_MSECS : RMPP_NEVER;
}

static void rmpp_free_data(struct rmpp_transfer *transfer)
{
	transfer->exchange.engine->memory -= transfer->size;
	kvfree(transfer->data);
	transfer->data = NULL;
	transfer->size = 0;
}

static void rmpp_free(struct rmpp_transfer *transfer)
{
	rmpp_free_data(transfer);
	transfer->exchange.engine->count--;
	list_del(&transfer->link);
	kfree(transfer);
}

static void rmpp_abort(struct rmpp_transfer *transfer, u8 status)
{
	if (transfer->state != FINISHED)
		rmpp_send_refusal(&transfer->exchange, status);
	rmpp_free(transfer);
}

static bool rmpp_same_exchange(const struct rmpp_exchange *a, const struct rmpp_exchange *b)
{
	return a->header.tid == b->header.tid && a->header.method == b->header.method &&
	       a->header.class_version == b->header.class_version &&
	       a->peer.lid == b->peer.lid && a->peer.qpn == b->peer.qpn;
}

static struct rmpp_transfer *rmpp_find(const struct rmpp_exchange *exchange)
{
	struct rmpp_transfer *transfer;

	list_for_each_entry(transfer, &exchange->engine->transfers, link)
		if (rmpp_same_exchange(&transfer->exchange, exchange))
			return transfer;
	return NULL;
}

/*
 * Once ib_core has a whole response it acknowledges no duplicate. So a peer that
 * has been sent the last segment, and is silent until a retry, has probably finished.
 */
static bool rmpp_seems_finished(const struct rmpp_transfer *transfer)
{
	return transfer->state == SENDING && transfer->out.sent == transfer->out.count &&
	       transfer->out.retries;
}

/* Ends the oldest FINISHED transfer (which frees no memory), or else one that seems finished. */
static bool rmpp_evict(struct rmpp_engine *engine, bool for_memory)
{
	struct rmpp_transfer *transfer, *victim = NULL;

	list_for_each_entry(transfer, &engine->transfers, link) {
		if (transfer->state == FINISHED && !for_memory) {
			victim = transfer;
			break;
		}
		if (!victim && rmpp_seems_finished(transfer))
			victim = transfer;
	}
	if (victim)
		rmpp_abort(victim, IB_MGMT_RMPP_STATUS_TMR);
	return victim;
}

static bool rmpp_alloc_data(struct rmpp_transfer *transfer, u32 size)
{
	struct rmpp_engine *engine = transfer->exchange.engine;

	rmpp_free_data(transfer);
	if (size > RMPP_MAX_BYTES)
		return false;
	while (engine->memory + size > RMPP_MAX_MEMORY)
		if (!rmpp_evict(engine, true))
			return false;
	transfer->data = kvmalloc(size, GFP_KERNEL | __GFP_NOWARN);
	if (!transfer->data)
		return false;
	transfer->size = size;
	engine->memory += size;
	return true;
}

static struct rmpp_transfer *rmpp_create(const struct rmpp_exchange *exchange, u32 size, u64 now)
{
	struct rmpp_engine *engine = exchange->engine;
	struct rmpp_transfer *transfer;

	if (engine->count == RMPP_MAX_TRANSFERS && !rmpp_evict(engine, false))
		return NULL;
	transfer = kzalloc_obj(*transfer, GFP_KERNEL | __GFP_NOWARN);
	if (!transfer)
		return NULL;

	transfer->exchange = *exchange;
	transfer->end = now + RMPP_TRANSFER_MSECS;
	transfer->out.probe_time = RMPP_NEVER;
	transfer->out.retry_time = RMPP_NEVER;
	list_add_tail(&transfer->link, &engine->transfers);
	engine->count++;
	if (rmpp_alloc_data(transfer, size))
		return transfer;
	rmpp_free(transfer);
	return NULL;
}

static void rmpp_expect_ack(struct rmpp_transfer *transfer, u64 now)
{
	transfer->out.retries = 0;
	transfer->out.retry_time = now + RMPP_ACK_MSECS;
}

static void rmpp_take_draft(struct rmpp_transfer *transfer, u16 status)
{
	memcpy(transfer->data, transfer->exchange.engine->draft, transfer->size);
	transfer->out.count = DIV_ROUND_UP(transfer->size, SEGMENT_BYTES) ?: 1;
	transfer->out.status = status;
}

static void rmpp_start_sending(struct rmpp_transfer *transfer, u32 window, u64 now)
{
	transfer->state = SENDING;
	transfer->end = now + RMPP_TRANSFER_MSECS;
	transfer->out.window = window ?: 1;
	rmpp_expect_ack(transfer, now);
	rmpp_send_window(transfer, 0, now);
}

/* Nothing is kept of an exchange of two plain MADs. */
static void rmpp_receive_plain(const struct rmpp_exchange *exchange, const void *request, u64 now)
{
	struct rmpp_engine *engine = exchange->engine;
	struct rmpp_transfer *transfer;
	u32 length = 0;
	u16 status;

	status = engine->ops->answer(engine, &exchange->header, request, SEGMENT_BYTES,
				     engine->draft, &length);
	if (length <= SEGMENT_BYTES) {
		rmpp_send(exchange, NULL, status, engine->draft, length);
		return;
	}

	/* The peer has begun no transfer that a STOP could end. */
	transfer = rmpp_create(exchange, length, now);
	if (!transfer) {
		rmpp_send(exchange, NULL, IB_MGMT_MAD_STATUS_BUSY, NULL, 0);
		return;
	}
	rmpp_take_draft(transfer, status);
	rmpp_start_sending(transfer, 1, now);
}

/* From here on, a function that returns u8 returns the status to refuse with, or 0. */
static u8 rmpp_turn(struct rmpp_transfer *transfer, u64 now)
{
	struct rmpp_engine *engine = transfer->exchange.engine;
	u32 length = 0;
	u16 status;

	status = engine->ops->answer(engine, &transfer->exchange.header, transfer->data,
				     transfer->in.length, engine->draft, &length);
	if (!rmpp_alloc_data(transfer, length))
		return IB_MGMT_RMPP_STATUS_RESX;
	rmpp_take_draft(transfer, status);

	transfer->state = TURNING;
	rmpp_expect_ack(transfer, now);
	rmpp_send_ack(transfer);
	return 0;
}

/* The first segment need not tell the length; then the last one does. */
static u8 rmpp_start_receiving(const struct rmpp_exchange *exchange, const struct ib_rmpp_hdr *rmpp,
			       u64 now, struct rmpp_transfer **transfer)
{
	u32 payload = be32_to_cpu(rmpp->paylen_newwin), count = 0, length = RMPP_MAX_BYTES;

	if (payload) {
		count = (payload - 1) / SEGMENT_PAYLOAD + 1;
		if (payload - (count - 1) * SEGMENT_PAYLOAD < CLASS_HEADER)
			return IB_MGMT_RMPP_STATUS_BAD_LEN;
		length = payload - count * CLASS_HEADER;
	}

	*transfer = rmpp_create(exchange, length, now);
	if (!*transfer)
		return IB_MGMT_RMPP_STATUS_RESX;
	(*transfer)->in.count = count;
	(*transfer)->in.length = length;
	(*transfer)->in.window = 1;
	return 0;
}

static u8 rmpp_store(struct rmpp_transfer *transfer, const struct ib_vendor_mad *mad, u32 segment)
{
	bool last = mad->rmpp_hdr.rmpp_rtime_flags & IB_MGMT_RMPP_FLAG_LAST;
	u32 offset = (segment - 1) * SEGMENT_BYTES, length = SEGMENT_BYTES;
	u32 count = transfer->in.count;

	if (last)
		length = be32_to_cpu(mad->rmpp_hdr.paylen_newwin) - CLASS_HEADER;
	if (length > SEGMENT_BYTES)
		return IB_MGMT_RMPP_STATUS_BAD_LEN;
	if (count && (last ? segment != count || offset + length != transfer->in.length :
			     segment >= count))
		return IB_MGMT_RMPP_STATUS_BAD_LEN;
	if (offset + length > transfer->size)
		return IB_MGMT_RMPP_STATUS_RESX;

	if (last) {
		if (find_next_bit(transfer->in.present, MAX_SEGMENTS, segment) < MAX_SEGMENTS)
			return IB_MGMT_RMPP_STATUS_BAD_LEN;
		transfer->in.count = segment;
		transfer->in.length = offset + length;
	}
	memcpy(transfer->data + offset, mad->data, length);
	__set_bit(segment - 1, transfer->in.present);
	transfer->in.received = find_first_zero_bit(transfer->in.present, MAX_SEGMENTS);
	return 0;
}

static u8 rmpp_receive_segment(struct rmpp_transfer *transfer, const struct ib_vendor_mad *mad,
			       u64 now)
{
	u32 segment = be32_to_cpu(mad->rmpp_hdr.seg_num);
	u8 status;

	/* The peer has missed an ACK, unless its request was plain. */
	if (transfer->state != RECEIVING || segment <= transfer->in.received) {
		if (transfer->in.received)
			rmpp_send_ack(transfer);
		return 0;
	}
	if (segment > transfer->in.window ||
	    (segment <= MAX_SEGMENTS && test_bit(segment - 1, transfer->in.present)))
		return 0;

	status = rmpp_store(transfer, mad, segment);
	if (status)
		return status;
	if (transfer->in.received == transfer->in.count)
		return rmpp_turn(transfer, now);
	/* Slide the window before the peer has used it up. */
	if (transfer->in.window - transfer->in.received <= RMPP_WINDOW / 2)
		rmpp_send_ack(transfer);
	return 0;
}

static void rmpp_finish(struct rmpp_transfer *transfer, u64 now)
{
	rmpp_free_data(transfer);
	transfer->state = FINISHED;
	transfer->end = now + RMPP_LINGER_MSECS;
	transfer->out.probe_time = RMPP_NEVER;
	transfer->out.retry_time = RMPP_NEVER;
}

static u8 rmpp_receive_ack(struct rmpp_transfer *transfer, const struct ib_rmpp_hdr *rmpp, u64 now)
{
	u32 segment = be32_to_cpu(rmpp->seg_num), window = be32_to_cpu(rmpp->paylen_newwin);

	if (transfer->state == RECEIVING || transfer->state == FINISHED)
		return 0;
	if (segment > transfer->out.sent)
		return IB_MGMT_RMPP_STATUS_S2B;
	if (transfer->state == TURNING) {
		rmpp_start_sending(transfer, window, now);
		return 0;
	}
	/* A newer ACK has overtaken this one. */
	if (segment < transfer->out.acked || window < transfer->out.window)
		return 0;

	if (segment > transfer->out.acked)
		rmpp_expect_ack(transfer, now);
	transfer->out.acked = segment;
	transfer->out.window = window;
	if (segment == transfer->out.count)
		rmpp_finish(transfer, now);
	else
		rmpp_send_window(transfer, transfer->out.probed ? segment : transfer->out.sent,
				 now);
	return 0;
}

/* Makes the checks of an RMPP header that need no transfer. */
static u8 rmpp_check_header(const struct ib_rmpp_hdr *rmpp)
{
	bool first = rmpp->rmpp_rtime_flags & IB_MGMT_RMPP_FLAG_FIRST;
	u32 segment = be32_to_cpu(rmpp->seg_num);
	u8 status = rmpp->rmpp_status;

	if (rmpp->rmpp_version != IB_MGMT_RMPP_VERSION)
		return IB_MGMT_RMPP_STATUS_UNV;

	switch (rmpp->rmpp_type) {
	case IB_MGMT_RMPP_TYPE_DATA:
		if (status)
			return IB_MGMT_RMPP_STATUS_BAD_STATUS;
		return !segment || first != (segment == 1) ? IB_MGMT_RMPP_STATUS_BAD_SEG : 0;
	case IB_MGMT_RMPP_TYPE_ACK:
		if (status)
			return IB_MGMT_RMPP_STATUS_BAD_STATUS;
		return be32_to_cpu(rmpp->paylen_newwin) < segment ? IB_MGMT_RMPP_STATUS_W2S : 0;
	case IB_MGMT_RMPP_TYPE_STOP:
		return status == IB_MGMT_RMPP_STATUS_RESX ? 0 : IB_MGMT_RMPP_STATUS_BAD_STATUS;
	case IB_MGMT_RMPP_TYPE_ABORT:
		if (status < IB_MGMT_RMPP_STATUS_ABORT_MIN ||
		    status > IB_MGMT_RMPP_STATUS_ABORT_MAX)
			return IB_MGMT_RMPP_STATUS_BAD_STATUS;
		return 0;
	default:
		return IB_MGMT_RMPP_STATUS_BADT;
	}
}

/* Takes any MAD of the class whose method is a request. Run the timers afterwards. */
void ipath_rmpp_receive(struct rmpp_engine *engine, const struct rmpp_peer *peer,
			const struct ib_vendor_mad *mad, u64 now)
{
	struct rmpp_exchange exchange = { .engine = engine, .peer = *peer, .header = mad->mad_hdr };
	struct rmpp_transfer *transfer = rmpp_find(&exchange);
	const struct ib_rmpp_hdr *rmpp = &mad->rmpp_hdr;
	u8 status;

	memcpy(exchange.oui, mad->oui, sizeof(exchange.oui));
	if (!(rmpp->rmpp_rtime_flags & IB_MGMT_RMPP_FLAG_ACTIVE)) {
		if (!transfer)
			rmpp_receive_plain(&exchange, mad->data, now);
		return;
	}

	status = rmpp_check_header(rmpp);
	if (!status && !transfer && rmpp->rmpp_type == IB_MGMT_RMPP_TYPE_DATA &&
	    (rmpp->rmpp_rtime_flags & IB_MGMT_RMPP_FLAG_FIRST))
		status = rmpp_start_receiving(&exchange, rmpp, now, &transfer);

	if (!status && transfer) {
		if (rmpp->rmpp_type == IB_MGMT_RMPP_TYPE_DATA)
			status = rmpp_receive_segment(transfer, mad, now);
		else if (rmpp->rmpp_type == IB_MGMT_RMPP_TYPE_ACK)
			status = rmpp_receive_ack(transfer, rmpp, now);
		else
			rmpp_free(transfer);
	}

	if (status) {
		rmpp_send_refusal(&exchange, status);
		if (transfer)
			rmpp_free(transfer);
	}
}

static void rmpp_retry(struct rmpp_transfer *transfer, u64 now)
{
	transfer->out.retries++;
	transfer->out.retry_time = now + RMPP_ACK_MSECS;
	if (transfer->state == TURNING)
		rmpp_send_ack(transfer);
	else
		rmpp_send_window(transfer, transfer->out.acked, now);
}

/*
 * ib_core's receiver says nothing of a gap, so each loss would cost an ACK
 * timeout. But until it has the whole response it acknowledges a duplicate, and so
 * tells how far it has got; rmpp_receive_ack() goes on from there.
 */
static void rmpp_probe(struct rmpp_transfer *transfer, u64 now)
{
	transfer->out.probed = true;
	transfer->out.probe_time = now + RMPP_PROBE_MSECS;
	rmpp_send_segment(transfer, transfer->out.acked);
}

static u64 rmpp_run_timers(struct rmpp_transfer *transfer, u64 now)
{
	bool timed_out = now >= transfer->out.retry_time;

	if (now >= transfer->end) {
		rmpp_abort(transfer, IB_MGMT_RMPP_STATUS_T2L);
		return RMPP_NEVER;
	}
	if (timed_out && transfer->out.retries == RMPP_RETRIES) {
		rmpp_abort(transfer, IB_MGMT_RMPP_STATUS_TMR);
		return RMPP_NEVER;
	}

	if (timed_out)
		rmpp_retry(transfer, now);
	if (now >= transfer->out.probe_time)
		rmpp_probe(transfer, now);
	return min3(transfer->end, transfer->out.retry_time, transfer->out.probe_time);
}

/* Returns when to call again: a time after @now, or RMPP_NEVER. */
u64 ipath_rmpp_run_timers(struct rmpp_engine *engine, u64 now)
{
	struct rmpp_transfer *transfer, *following;
	u64 next = RMPP_NEVER;

	list_for_each_entry_safe(transfer, following, &engine->transfers, link)
		next = min(next, rmpp_run_timers(transfer, now));
	return next;
}

int ipath_rmpp_init(struct rmpp_engine *engine, const struct rmpp_ops *ops)
{
	*engine = (struct rmpp_engine){ .ops = ops, .draft = kvmalloc(RMPP_MAX_BYTES, GFP_KERNEL) };
	INIT_LIST_HEAD(&engine->transfers);
	return engine->draft ? 0 : -ENOMEM;
}

/* Sends an ABORT for each transfer that is not finished. */
void ipath_rmpp_destroy(struct rmpp_engine *engine)
{
	struct rmpp_transfer *transfer, *following;

	list_for_each_entry_safe(transfer, following, &engine->transfers, link)
		rmpp_abort(transfer, IB_MGMT_RMPP_STATUS_UNSPEC);
	kvfree(engine->draft);
	engine->draft = NULL;
}
