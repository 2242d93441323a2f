/* SPDX-License-Identifier: GPL-2.0 */
/*
 * All that the transport calls in the layers above it. "make lint" refuses any other call.
 */
#ifndef IPATH_MAD_SCREEN_H
#define IPATH_MAD_SCREEN_H

#include "port/port.h"

enum ipath_stat ipath_mad_screen(const struct ipath_qp *qp, const struct ipath_packet *packet);

#endif
