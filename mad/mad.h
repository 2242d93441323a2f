/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The management agents. Each turns a request into its answer, in place, and
 * runs in process context.
 */
#ifndef IPATH_MAD_H
#define IPATH_MAD_H

#include <rdma/ib_mad.h>
#include <rdma/ib_smi.h>

#include "port/port.h"

/* What an agent returns if not a MAD status. */
#define IPATH_MAD_DROP		(-1)
#define IPATH_MAD_PASS		(-2)	/* to the agents that others have registered */

#define IPATH_MAD_BAD_VALUE	IB_MGMT_MAD_STATUS_INVALID_ATTRIB_VALUE
#define IPATH_MAD_UNSUPPORTED	IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB

#define IPATH_CC_CLASS_VERSION	2

/* A Get or a Set of a subnet management attribute. */
struct ipath_smp {
	struct ipath_port *port;	/* that it is about; its mutex is held */
	u8 entry_port;			/* the number of the one that it came through */
	bool set;
	bool ignore_mkey;
	bool knows_mkey;
	u16 slid;
	u32 modifier;
	void *data;
};

extern struct ib_client ipath_mad_client;

int ipath_process_mad(struct ib_device *ibdev, int flags, u32 port_num, const struct ib_wc *wc,
		      const struct ib_grh *grh, const struct ib_mad *in, struct ib_mad *out,
		      size_t *out_size, u16 *out_pkey_index);
bool ipath_mad_key_check(struct ipath_management_key *key, __be64 offered, u8 protection);
void ipath_class_port_info(struct ib_class_port_info *info, u8 version, __be16 capabilities);
int ipath_sma(struct ipath_port *port, struct ib_smp *smp, u16 slid, bool ignore_mkey);
int ipath_sma_port_info(const struct ipath_smp *smp);
int ipath_pma(struct ipath_port *port, struct ib_mad *mad);
int ipath_cca(struct ipath_port *port, struct ib_mad *mad);
void ipath_trap_mkey(struct ipath_port *port, const struct ib_smp *smp, u16 slid, __be64 mkey);
void ipath_trap_repress(struct ipath_port *port, __be64 tid);
void ipath_traps_start(struct ib_device *ibdev);
void ipath_traps_stop(struct ib_device *ibdev);
void ipath_traps_init(struct ipath_port *port);
void ipath_trap_change(struct ipath_port *port, bool description);
void ipath_trap_system_guid(struct ipath_port *port);

#endif
