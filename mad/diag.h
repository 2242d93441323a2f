/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The diagnostics agent, which tells other nodes of our QPs and counters.
 */
#ifndef IPATH_DIAG_H
#define IPATH_DIAG_H

#include <rdma/ib_mad.h>

#include "ipath_device.h"
#include "mad/diag_wire.h"

/* mad/diag.c */
void ipath_diag_add(struct ib_device *ibdev);
void ipath_diag_remove(struct ib_device *ibdev, void *ports);
bool ipath_diag_is_on(struct ib_device *ibdev);
int ipath_diag_switch(struct ib_device *ibdev, bool on);
bool ipath_diag_is_request(const struct ib_vendor_mad *mad);

/* mad/diag_report.c */
u16 ipath_diag_report(struct ipath_device *dev, const struct ib_mad_hdr *header,
		      const void *request, u32 length, void *answer, u32 *answer_length);

#endif
