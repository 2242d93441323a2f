/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The transport's tracepoints. Documentation/debugging.rst lists them.
 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM ipath

#if !defined(IPATH_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define IPATH_TRACE_H

#include <linux/tracepoint.h>

#include "port/port.h"

#define IPATH_TRACE_WORD	20

#define show_aeth_kind(kind)	__print_symbolic(kind, { 0, "ACK" }, { 1, "RNR_NAK" }, { 3, "NAK" })

TRACE_EVENT(ipath_post_send,
	    TP_PROTO(const struct ipath_qp *qp, const struct ipath_wqe *wqe),
	    TP_ARGS(qp, wqe),
	    TP_STRUCT__entry(__field(u32, dev)
			     __field(u32, qpn)
			     __field(u64, wr_id)
			     __field(u8, opcode)
			     __field(u32, length)
			     __field(u8, flags)),
	    TP_fast_assign(__entry->dev = qp->ibqp.device->index;
			   __entry->qpn = qp->ibqp.qp_num;
			   __entry->wr_id = wqe->wr_id;
			   __entry->opcode = wqe->opcode;
			   __entry->length = wqe->length;
			   __entry->flags = wqe->flags;),
	    TP_printk("dev=%u qpn=%u wr_id=%#llx opcode=%u length=%u flags=%#x", __entry->dev,
		      __entry->qpn, __entry->wr_id, __entry->opcode, __entry->length,
		      __entry->flags)
);

TRACE_EVENT(ipath_post_recv,
	    TP_PROTO(const struct ipath_qp *qp, const struct ib_recv_wr *wr),
	    TP_ARGS(qp, wr),
	    TP_STRUCT__entry(__field(u32, dev)
			     __field(u32, qpn)
			     __field(u64, wr_id)),
	    TP_fast_assign(__entry->dev = qp->ibqp.device->index;
			   __entry->qpn = qp->ibqp.qp_num;
			   __entry->wr_id = wr->wr_id;),
	    TP_printk("dev=%u qpn=%u wr_id=%#llx", __entry->dev, __entry->qpn, __entry->wr_id)
);

TRACE_EVENT(ipath_completion,
	    TP_PROTO(const struct ib_wc *wc),
	    TP_ARGS(wc),
	    TP_STRUCT__entry(__field(u32, dev)
			     __field(u32, qpn)
			     __field(u64, wr_id)
			     __field(u8, opcode)
			     __field(u32, length)
			     __field(u8, status)
			     __array(char, fault, IPATH_TRACE_WORD)),
	    TP_fast_assign(__entry->dev = wc->qp->device->index;
			   __entry->qpn = wc->qp->qp_num;
			   __entry->wr_id = wc->wr_id;
			   __entry->opcode = wc->opcode;
			   __entry->length = wc->byte_len;
			   __entry->status = wc->status;
			   strscpy(__entry->fault, ipath_fault_name(wc->vendor_err),
				   IPATH_TRACE_WORD);),
	    TP_printk("dev=%u qpn=%u wr_id=%#llx opcode=%u length=%u status=%u fault=%s",
		      __entry->dev, __entry->qpn, __entry->wr_id, __entry->opcode, __entry->length,
		      __entry->status, __entry->fault)
);

DECLARE_EVENT_CLASS(ipath_packet_class,
		    TP_PROTO(const struct ipath_port *port, const struct ipath_lrh *lrh,
			     const struct ipath_bth *bth),
		    TP_ARGS(port, lrh, bth),
		    TP_STRUCT__entry(__field(u32, dev)
				     __field(u8, port)
				     __field(u16, slid)
				     __field(u16, dlid)
				     __field(u32, dest_qpn)
				     __field(u8, opcode)
				     __field(u32, psn)
				     __field(u16, pkey)
				     __field(u16, dwords)),
		    TP_fast_assign(__entry->dev = port->dev->ibdev.index;
				   __entry->port = port->index + 1;
				   __entry->slid = be16_to_cpu(lrh->slid);
				   __entry->dlid = be16_to_cpu(lrh->dlid);
				   __entry->dest_qpn = be32_to_cpu(bth->qpn) & IPATH_QPN_MASK;
				   __entry->opcode = bth->opcode;
				   __entry->psn = be32_to_cpu(bth->psn) & IPATH_PSN_MASK;
				   __entry->pkey = be16_to_cpu(bth->pkey);
				   __entry->dwords = be16_to_cpu(lrh->dwords) & LRH_DWORDS;),
		    TP_printk("dev=%u port=%u slid=%u dlid=%u dest_qpn=%u opcode=%#x psn=%u pkey=%#x dwords=%u",
			      __entry->dev, __entry->port, __entry->slid, __entry->dlid,
			      __entry->dest_qpn, __entry->opcode, __entry->psn, __entry->pkey,
			      __entry->dwords)
);

DEFINE_EVENT(ipath_packet_class, ipath_packet_in,
	     TP_PROTO(const struct ipath_port *port, const struct ipath_lrh *lrh,
		      const struct ipath_bth *bth),
	     TP_ARGS(port, lrh, bth)
);

DEFINE_EVENT(ipath_packet_class, ipath_packet_out,
	     TP_PROTO(const struct ipath_port *port, const struct ipath_lrh *lrh,
		      const struct ipath_bth *bth),
	     TP_ARGS(port, lrh, bth)
);

TRACE_EVENT(ipath_packet_drop,
	    TP_PROTO(const struct ipath_port *port, const struct ipath_lrh *lrh,
		     const struct ipath_bth *bth, enum ipath_stat counter),
	    TP_ARGS(port, lrh, bth, counter),
	    TP_STRUCT__entry(__field(u32, dev)
			     __field(u8, port)
			     __field(u16, slid)
			     __field(u16, dlid)
			     __field(u32, dest_qpn)
			     __field(u8, opcode)
			     __field(u32, psn)
			     __field(u16, pkey)
			     __array(char, counter, IPATH_TRACE_WORD)),
	    TP_fast_assign(__entry->dev = port->dev->ibdev.index;
			   __entry->port = port->index + 1;
			   __entry->slid = be16_to_cpu(lrh->slid);
			   __entry->dlid = be16_to_cpu(lrh->dlid);
			   __entry->dest_qpn = be32_to_cpu(bth->qpn) & IPATH_QPN_MASK;
			   __entry->opcode = bth->opcode;
			   __entry->psn = be32_to_cpu(bth->psn) & IPATH_PSN_MASK;
			   __entry->pkey = be16_to_cpu(bth->pkey);
			   strscpy(__entry->counter, ipath_stat_name(counter), IPATH_TRACE_WORD);),
	    TP_printk("dev=%u port=%u slid=%u dlid=%u dest_qpn=%u opcode=%#x psn=%u pkey=%#x counter=%s",
		      __entry->dev, __entry->port, __entry->slid, __entry->dlid, __entry->dest_qpn,
		      __entry->opcode, __entry->psn, __entry->pkey, __entry->counter)
);

DECLARE_EVENT_CLASS(ipath_ack_class,
		    TP_PROTO(const struct ipath_qp *qp, u32 psn, u32 aeth),
		    TP_ARGS(qp, psn, aeth),
		    TP_STRUCT__entry(__field(u32, dev)
				     __field(u32, qpn)
				     __field(u32, psn)
				     __field(u8, kind)
				     __field(u8, code)),
		    TP_fast_assign(__entry->dev = qp->ibqp.device->index;
				   __entry->qpn = qp->ibqp.qp_num;
				   __entry->psn = psn & IPATH_PSN_MASK;
				   __entry->kind = FIELD_GET(AETH_KIND, aeth);
				   __entry->code = FIELD_GET(AETH_CODE, aeth);),
		    TP_printk("dev=%u qpn=%u psn=%u kind=%s code=%u", __entry->dev, __entry->qpn,
			      __entry->psn, show_aeth_kind(__entry->kind), __entry->code)
);

DEFINE_EVENT(ipath_ack_class, ipath_ack_in,
	     TP_PROTO(const struct ipath_qp *qp, u32 psn, u32 aeth),
	     TP_ARGS(qp, psn, aeth)
);

DEFINE_EVENT(ipath_ack_class, ipath_ack_out,
	     TP_PROTO(const struct ipath_qp *qp, u32 psn, u32 aeth),
	     TP_ARGS(qp, psn, aeth)
);

TRACE_EVENT(ipath_wrong_psn,
	    TP_PROTO(const struct ipath_qp *qp, u32 psn),
	    TP_ARGS(qp, psn),
	    TP_STRUCT__entry(__field(u32, dev)
			     __field(u32, qpn)
			     __field(u32, psn)
			     __field(u32, expected)),
	    TP_fast_assign(__entry->dev = qp->ibqp.device->index;
			   __entry->qpn = qp->ibqp.qp_num;
			   __entry->psn = psn;
			   __entry->expected = qp->rx.psn;),
	    TP_printk("dev=%u qpn=%u psn=%u expected=%u", __entry->dev, __entry->qpn, __entry->psn,
		      __entry->expected)
);

TRACE_EVENT(ipath_retry,
	    TP_PROTO(const struct ipath_qp *qp, const char *cause),
	    TP_ARGS(qp, cause),
	    TP_STRUCT__entry(__field(u32, dev)
			     __field(u32, qpn)
			     __field(u32, psn)
			     __field(u8, retries)
			     __array(char, cause, IPATH_TRACE_WORD)),
	    TP_fast_assign(__entry->dev = qp->ibqp.device->index;
			   __entry->qpn = qp->ibqp.qp_num;
			   __entry->psn = qp->tx.unacked_psn & IPATH_PSN_MASK;
			   __entry->retries = qp->tx.retries;
			   strscpy(__entry->cause, cause, IPATH_TRACE_WORD);),
	    TP_printk("dev=%u qpn=%u unacked_psn=%u retries=%u cause=%s", __entry->dev,
		      __entry->qpn, __entry->psn, __entry->retries, __entry->cause)
);

TRACE_EVENT(ipath_qp_state,
	    TP_PROTO(const struct ipath_qp *qp, enum ib_qp_state next),
	    TP_ARGS(qp, next),
	    TP_STRUCT__entry(__field(u32, dev)
			     __field(u32, qpn)
			     __array(char, from, IPATH_TRACE_WORD)
			     __array(char, to, IPATH_TRACE_WORD)),
	    TP_fast_assign(__entry->dev = qp->ibqp.device->index;
			   __entry->qpn = qp->ibqp.qp_num;
			   strscpy(__entry->from, ipath_qp_state_name(qp->state), IPATH_TRACE_WORD);
			   strscpy(__entry->to, ipath_qp_state_name(next), IPATH_TRACE_WORD);),
	    TP_printk("dev=%u qpn=%u from=%s to=%s", __entry->dev, __entry->qpn, __entry->from,
		      __entry->to)
);

TRACE_EVENT(ipath_qp_fault,
	    TP_PROTO(const struct ipath_qp *qp, enum ipath_fault fault),
	    TP_ARGS(qp, fault),
	    TP_STRUCT__entry(__field(u32, dev)
			     __field(u32, qpn)
			     __array(char, fault, IPATH_TRACE_WORD)),
	    TP_fast_assign(__entry->dev = qp->ibqp.device->index;
			   __entry->qpn = qp->ibqp.qp_num;
			   strscpy(__entry->fault, ipath_fault_name(fault), IPATH_TRACE_WORD);),
	    TP_printk("dev=%u qpn=%u fault=%s", __entry->dev, __entry->qpn, __entry->fault)
);

TRACE_EVENT(ipath_key_fault,
	    TP_PROTO(const struct ib_pd *pd, const struct ib_sge *sge, int access,
		     enum ipath_fault fault),
	    TP_ARGS(pd, sge, access, fault),
	    TP_STRUCT__entry(__field(u32, dev)
			     __field(u32, key)
			     __field(u64, address)
			     __field(u32, length)
			     __field(int, access)
			     __array(char, fault, IPATH_TRACE_WORD)),
	    TP_fast_assign(__entry->dev = pd->device->index;
			   __entry->key = sge->lkey;
			   __entry->address = sge->addr;
			   __entry->length = sge->length;
			   __entry->access = access;
			   strscpy(__entry->fault, ipath_fault_name(fault), IPATH_TRACE_WORD);),
	    TP_printk("dev=%u key=%#x address=%#llx length=%u access=%#x fault=%s", __entry->dev,
		      __entry->key, __entry->address, __entry->length, __entry->access,
		      __entry->fault)
);

TRACE_EVENT(ipath_turn_wait,
	    TP_PROTO(const struct ipath_qp *qp, const struct ipath_turn_queue *queue),
	    TP_ARGS(qp, queue),
	    TP_STRUCT__entry(__field(u32, dev)
			     __field(u32, qpn)
			     __array(char, queue, IPATH_TRACE_WORD)
			     __field(u32, waiters)),
	    TP_fast_assign(__entry->dev = qp->ibqp.device->index;
			   __entry->qpn = qp->ibqp.qp_num;
			   strscpy(__entry->queue, queue->name, IPATH_TRACE_WORD);
			   __entry->waiters = queue->count;),
	    TP_printk("dev=%u qpn=%u queue=%s waiters=%u", __entry->dev, __entry->qpn,
		      __entry->queue, __entry->waiters)
);

#endif

#undef TRACE_INCLUDE_PATH
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_PATH trace
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
