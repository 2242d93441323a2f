/* SPDX-License-Identifier: GPL-2.0 */
/*
 * All that a port calls in the layers above it. "make lint" refuses any other call.
 */
#ifndef IPATH_PORT_UPCALLS_H
#define IPATH_PORT_UPCALLS_H

#include "port/packet.h"

/* The receive path: packets, the end of a batch, and work for a QP's owner. */
struct ipath_qp *ipath_qp_find(struct ipath_port *port, u32 qpn);
bool ipath_connected_check(struct ipath_qp *qp, const struct ipath_packet *packet);
void ipath_rc_receive(struct ipath_qp *qp, const struct ipath_packet *packet);
void ipath_uc_receive(struct ipath_qp *qp, const struct ipath_packet *packet);
void ipath_ud_receive(struct ipath_qp *qp, const struct ipath_packet *packet);
void ipath_acks_send(struct ipath_rx *rx);
bool ipath_receive_flush(struct ipath_qp *qp);
void ipath_qp_choose_owner(struct ipath_qp *qp);

/* The send path: waking a QP, and sending a CNP. */
void ipath_send_schedule(struct ipath_qp *qp);
void ipath_send_alarm(struct ipath_qp *qp, ktime_t when);
bool ipath_egress_at_once(struct ipath_rx *rx, struct ipath_outgoing *out);

/* The device has failed. */
void ipath_qps_fail(struct ipath_device *dev);

/* What the subnet manager is told of. */
void ipath_trap_violation(const struct ipath_qp *qp, const struct ipath_packet *packet,
			  enum ipath_stat fault);
void ipath_traps_activate(struct ipath_port *port);

#endif
