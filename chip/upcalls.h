/* SPDX-License-Identifier: GPL-2.0 */
/*
 * All that the chip calls in the layers above it. "make lint" refuses any other call.
 */
#ifndef IPATH_CHIP_UPCALLS_H
#define IPATH_CHIP_UPCALLS_H

#include <linux/types.h>

struct ipath_device;
struct ipath_rx;

/* The first two may sleep; the others run in any context. */
void ipath_device_failed(struct ipath_device *dev);
void ipath_link_changed(struct ipath_device *dev, unsigned int port);
void ipath_sdma_progressed(struct ipath_device *dev, unsigned int port, bool restarted);
void ipath_rx_interrupt(struct ipath_rx *rx);

#endif
