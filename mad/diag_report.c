// SPDX-License-Identifier: GPL-2.0
/*
 * The diagnostics agent's responses: pages of QPs and of counters. Nothing here
 * may reveal a key, a PSN or a memory address, with which a reader could forge
 * packets. Runs in process context.
 */
#include "mad/agent.h"
#include "mad_rmpp.h"

#define PAGE_QPS \
	((RMPP_MAX_BYTES - sizeof(struct ipath_diag_page)) / sizeof(struct ipath_diag_qp))

static void *diag_add_record(struct ipath_diag_page *page)
{
	size_t size = be16_to_cpu(page->record_size);
	void *record = page->records + be32_to_cpu(page->count) * size;

	be32_add_cpu(&page->count, 1);
	return memset(record, 0, size);
}

/* The QP's receive context is not stopped for this, so that a query disturbs no traffic. */
static void diag_describe_rx(const struct ipath_qp *qp, struct ipath_diag_qp *record)
{
	const struct ipath_ring *ring = &qp->rq.ring;

	record->rnr_naks_sent = cpu_to_be32(READ_ONCE(qp->rx.rnr_naks));
	record->sequence_naks_sent = cpu_to_be32(READ_ONCE(qp->rx.sequence_naks));
	record->duplicate_requests = cpu_to_be32(READ_ONCE(qp->rx.duplicates));
	if (qp->ibqp.srq) {
		record->flags |= IPATH_DIAG_QP_SRQ;
		return;
	}
	record->receive_size = cpu_to_be32(qp->cap.max_recv_wr);
	record->receive_depth = cpu_to_be32(ipath_ring_between(ring, READ_ONCE(ring->memory->tail),
							       READ_ONCE(ring->memory->head)));
}

static void diag_describe_tx(const struct ipath_qp *qp, struct ipath_diag_qp *record)
{
	const struct ipath_path *path = ipath_qp_path(qp);

	lockdep_assert_held(&qp->tx.lock);
	record->state = qp->state;
	record->send_size = cpu_to_be32(qp->cap.max_send_wr);
	record->send_depth = cpu_to_be32(qp->tx.posted - qp->tx.completed);
	record->retransmits = cpu_to_be32(qp->tx.retransmits);
	record->timeouts = cpu_to_be32(qp->tx.timeouts);
	record->rnr_naks_received = cpu_to_be32(qp->tx.rnr_naks);
	record->sequence_naks_received = cpu_to_be32(qp->tx.sequence_naks);
	record->errors = cpu_to_be32(qp->tx.errors);
	record->last_error = qp->tx.last_error;

	if (qp->state == IB_QPS_RESET)
		return;
	record->port = path->port + 1;
	if (qp->state == IB_QPS_INIT || qp->transport == IB_OPCODE_UD)
		return;
	record->peer_qpn = cpu_to_be32(qp->attr.remote_qpn);
	record->peer_lid = cpu_to_be16(path->dlid);
	record->sl = path->sl;
}

static void diag_add_qp(struct ipath_diag_page *page, struct ipath_qp *qp)
{
	struct ipath_diag_qp *record;

	if (!qp)
		return;
	record = diag_add_record(page);
	record->qpn = cpu_to_be32(qp->ibqp.qp_num);
	record->type = qp->ibqp.qp_type;
	record->flags = qp->user ? IPATH_DIAG_QP_USER : 0;
	diag_describe_rx(qp, record);

	scoped_guard(spinlock_irq, &qp->tx.lock)
		diag_describe_tx(qp, record);
}

/* Adds the QPs numbered @qpn: each port has a QP0 and a QP1. Returns false if they may not fit. */
static bool diag_add_qpn(struct ipath_device *dev, struct ipath_diag_page *page, u32 qpn)
{
	unsigned int i;

	if (be32_to_cpu(page->count) + IPATH_MAX_PORTS > PAGE_QPS)
		return false;
	if (qpn > 1) {
		diag_add_qp(page, xa_load(&dev->qps, qpn));
		return true;
	}
	for (i = 0; i < dev->info.ports; i++)
		diag_add_qp(page, rcu_dereference_protected(dev->ports[i].management_qps[qpn],
							    lockdep_is_held(&dev->qp_mutex)));
	return true;
}

/* The cursor is a QP number. Returns the next, or 0. */
static u32 diag_add_table(struct ipath_device *dev, struct ipath_diag_page *page, u32 cursor)
{
	struct ipath_qp *qp;
	unsigned long qpn;

	for (; cursor <= 1; cursor++)
		diag_add_qpn(dev, page, cursor);
	xa_for_each_start(&dev->qps, qpn, qp, cursor)
		if (!diag_add_qpn(dev, page, qpn))
			return qpn;
	return 0;
}

/* The cursor is an index into the list. Returns the next, or 0. */
static u32 diag_add_list(struct ipath_device *dev, struct ipath_diag_page *page, u32 cursor,
			 const __be32 *qpns, u32 count)
{
	for (; cursor < count; cursor++)
		if (!diag_add_qpn(dev, page, be32_to_cpu(qpns[cursor])))
			return cursor;
	return 0;
}

/* Returns false for a request that is malformed. */
static bool diag_report_qps(struct ipath_device *dev, const struct ipath_diag_request *request,
			    u32 length, struct ipath_diag_page *page)
{
	u32 cursor, count;

	if (length < sizeof(*request))
		return false;
	cursor = be32_to_cpu(request->cursor);
	count = be32_to_cpu(request->count);
	if (struct_size(request, qpns, count) > length || cursor > (count ?: IPATH_QPN_MASK))
		return false;

	page->record_size = cpu_to_be16(sizeof(struct ipath_diag_qp));
	guard(mutex)(&dev->qp_mutex);
	cursor = count ? diag_add_list(dev, page, cursor, request->qpns, count) :
			 diag_add_table(dev, page, cursor);
	page->cursor = cpu_to_be32(cursor);
	return true;
}

static void diag_report_counters(struct ipath_device *dev, struct ipath_diag_page *page)
{
	struct ipath_diag_counter *record;
	unsigned int i, stat;

	BUILD_BUG_ON(sizeof(*page) + IPATH_MAX_PORTS * IPATH_PORT_STATS * sizeof(*record) >
		     RMPP_MAX_BYTES);
	page->record_size = cpu_to_be16(sizeof(*record));
	for (i = 0; i < dev->info.ports; i++) {
		for (stat = 0; stat < IPATH_PORT_STATS; stat++) {
			record = diag_add_record(page);
			strscpy_pad(record->name, ipath_stat_name(stat), sizeof(record->name));
			record->port = i + 1;
			record->value = cpu_to_be64(ipath_stat_read(&dev->ports[i], stat));
		}
	}
}

/* See the answer operation of struct rmpp_ops. */
u16 ipath_diag_report(struct ipath_device *dev, const struct ib_mad_hdr *header,
		      const void *request, u32 length, void *response, u32 *response_length)
{
	struct ipath_diag_page *page = response;

	*response_length = 0;
	if (header->attr_mod)
		return IPATH_MAD_BAD_VALUE;

	*page = (struct ipath_diag_page){ .version = cpu_to_be16(IPATH_DIAG_VERSION) };
	switch (be16_to_cpu(header->attr_id)) {
	case IPATH_DIAG_CLASS_INFO:
		ipath_class_port_info(response, IPATH_DIAG_VERSION, 0);
		*response_length = sizeof(struct ib_class_port_info);
		return 0;
	case IPATH_DIAG_QPS:
		if (!diag_report_qps(dev, request, length, page))
			return IPATH_MAD_BAD_VALUE;
		break;
	case IPATH_DIAG_COUNTERS:
		diag_report_counters(dev, page);
		break;
	default:
		return IPATH_MAD_UNSUPPORTED;
	}

	*response_length = sizeof(*page) +
			   be32_to_cpu(page->count) * be16_to_cpu(page->record_size);
	return 0;
}
