/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the management agents offer to the verbs and the module. The calls that
 * the data path makes are in mad/screen.h and port/upcalls.h.
 */
#ifndef IPATH_MAD_H
#define IPATH_MAD_H

#include "port/port.h"

extern struct ib_client ipath_mad_client;

int ipath_process_mad(struct ib_device *ibdev, int flags, u32 port_num, const struct ib_wc *wc,
		      const struct ib_grh *grh, const struct ib_mad *in, struct ib_mad *out,
		      size_t *out_size, u16 *out_pkey_index);
int ipath_diag_switch(struct ib_device *ibdev, bool on);
void ipath_traps_init(struct ipath_port *port);
void ipath_trap_change(struct ipath_port *port, bool description);
void ipath_trap_system_guid(struct ipath_port *port);

#endif
