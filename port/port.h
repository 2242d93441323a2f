/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What a port offers to the layers above it.
 */
#ifndef IPATH_PORT_PORT_H
#define IPATH_PORT_PORT_H

#include "port/upcalls.h"

/* A copy of a packet, on a context's software queue. */
struct ipath_queued {
	struct list_head link;
	struct ipath_port *port;
	enum ipath_queued_kind kind;
	u32 member;			/* the one QP that it was forwarded for, or 0 */
	u32 count;			/* of the packets that it stands for */
	u32 length;
	struct ipath_loan *loan;	/* the payload, if @bytes has only the headers */
	atomic_t *lent;			/* the sender's count of such loans */
	u8 bytes[] __aligned(8);
};

typedef void ipath_rx_fn(struct ipath_rx *rx, void *argument);

/* port/congestion.c */
void ipath_congestion_init(struct ipath_congestion *cc);
void ipath_congestion_stop(struct ipath_congestion *cc);
bool ipath_congestion_holds(struct ipath_qp *qp, const struct ipath_outgoing *out, unsigned int sl);
void ipath_congestion_notice(struct ipath_qp *qp, const struct ipath_packet *packet);
void ipath_cnp_receive(struct ipath_qp *qp, const struct ipath_packet *packet);

/* port/context.c */
void ipath_rx_synchronize(struct ipath_device *dev);
void ipath_rx_init(struct ipath_port *port, unsigned int index);
void ipath_rx_drain(struct ipath_rx *rx);
void ipath_rx_rewind(struct ipath_rx *rx);
struct ipath_rx *ipath_rx_of(struct ipath_port *port, u32 qpn);
void ipath_rx_call(struct ipath_rx *rx, ipath_rx_fn *function, void *argument);
struct ipath_queued *ipath_queued_alloc(struct ipath_rx *rx, enum ipath_queued_kind kind,
					const void *header, u32 header_bytes, u32 payload_bytes);
void ipath_queued_free(struct ipath_queued *queued);
bool ipath_rx_enqueue(struct ipath_rx *rx, struct ipath_queued *queued, const struct ipath_qp *qp);
struct ipath_queued *ipath_rx_dequeue(struct ipath_rx *rx, bool forwarded);
void ipath_rx_request_flush(struct ipath_qp *qp);
void ipath_rx_cancel_flush(struct ipath_qp *qp);
void ipath_rx_flush_one(struct ipath_rx *rx);

/* port/mcast.c */
int ipath_mcast_init(struct ipath_mcast_table *table);
void ipath_mcast_destroy(struct ipath_mcast_table *table);
int ipath_attach_mcast(struct ib_qp *ibqp, union ib_gid *gid, u16 lid);
int ipath_detach_mcast(struct ib_qp *ibqp, union ib_gid *gid, u16 lid);
bool ipath_mcast_attached(struct ipath_qp *qp);
void ipath_mcast_receive(struct ipath_rx *rx, const struct ipath_packet *packet);

/* port/rx.c */
bool ipath_rx_serve(struct ipath_rx *rx, unsigned int budget);
bool ipath_rx_deliver(struct ipath_rx *rx, struct ipath_qp *qp, const struct ipath_packet *packet);
void ipath_rx_drop(const struct ipath_packet *packet, enum ipath_stat counter);
void ipath_refuse_packet(const struct ipath_qp *qp, const struct ipath_packet *packet,
			 enum ipath_stat fault);

/* port/port.c */
int ipath_port_init(struct ipath_device *dev, unsigned int index);
void ipath_port_apply(struct ipath_port *port);
void ipath_port_refresh(struct ipath_port *port);
void ipath_port_command(struct ipath_port *port, u8 state, u8 physical);
void ipath_port_event(struct ipath_port *port, enum ib_event_type type);
void ipath_ports_open(struct ipath_device *dev);
void ipath_ports_disable(struct ipath_device *dev);
void ipath_ports_close(struct ipath_device *dev);
void ipath_ports_drain(struct ipath_device *dev);
void ipath_ports_rewind(struct ipath_device *dev);
u16 ipath_port_violations(struct ipath_port *port, enum ipath_stat stat);
u8 ipath_vl_code(unsigned int data_vls);

/* port/stats.c */
#define IPATH_PORT_STATS	(IPATH_STATS + IPATH_CHIP_PORT_COUNTERS - IPATH_LINK_COUNTERS)

u64 ipath_stat_read(struct ipath_port *port, unsigned int stat);
struct rdma_hw_stats *ipath_alloc_hw_device_stats(struct ib_device *ibdev);
const char *ipath_stat_name(enum ipath_stat stat);
u64 ipath_stat_sum(struct ipath_port *port, enum ipath_stat stat);
struct rdma_hw_stats *ipath_alloc_hw_port_stats(struct ib_device *ibdev, u32 port_num);
int ipath_get_hw_stats(struct ib_device *ibdev, struct rdma_hw_stats *stats, u32 port_num,
		       int index);

#endif
