/* SPDX-License-Identifier: GPL-2.0 */
/*
 * All that the transport calls in the layers above it. "make lint" refuses any other call.
 */
#ifndef IPATH_UPCALLS_H
#define IPATH_UPCALLS_H

#include "port/packet.h"

/* mad/screen.c */
enum ipath_stat ipath_mad_screen(const struct ipath_qp *qp, const struct ipath_packet *packet);

#endif
