/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the management agents share. Private to mad/. An agent turns a request
 * into its response, in place, and returns a MAD status. Process context.
 */
#ifndef IPATH_MAD_AGENT_H
#define IPATH_MAD_AGENT_H

#include <rdma/ib_smi.h>

#include "mad/diag_wire.h"
#include "mad/mad.h"

/* What an agent returns if not a MAD status. */
#define IPATH_MAD_DROP		(-1)
#define IPATH_MAD_PASS		(-2)	/* to the agents that others have registered */

#define IPATH_MAD_BAD_VALUE	IB_MGMT_MAD_STATUS_INVALID_ATTRIB_VALUE
#define IPATH_MAD_UNSUPPORTED	IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB

#define IPATH_CC_CLASS_VERSION	2

struct ipath_mad_request {
	struct ib_mad *mad;
	void *data;			/* the attribute, in @mad */
	u32 modifier;
	bool set;
	struct ipath_port *port;	/* that it is about */
	u8 entry_port;			/* the number of the one that it came through */
	u16 slid;
	bool ignore_mkey;
	bool knows_mkey;
};

#define IPATH_MAD_SETTABLE	BIT(0)
#define IPATH_MAD_MODIFIER	BIT(1)	/* without this, the attribute modifier must be 0 */

/* An entry without a handler ends an agent's table. */
struct ipath_mad_attribute {
	__be16 id;
	int (*handler)(const struct ipath_mad_request *request);
	u8 flags;
};

/* mad/mad.c */
int ipath_mad_dispatch(const struct ipath_mad_attribute *table,
		       const struct ipath_mad_request *request);
bool ipath_mad_key_check(struct ipath_management_key *key, __be64 offered, u8 protection);
void ipath_class_port_info(struct ib_class_port_info *info, u8 version, __be16 capabilities);

/* mad/sma.c, mad/sma_port.c, mad/pma.c and mad/cca.c */
extern const struct ipath_mad_attribute ipath_pma_attributes[];
int ipath_sma(struct ipath_mad_request *request);
int ipath_sma_port_info(const struct ipath_mad_request *request);
int ipath_cca(const struct ipath_mad_request *request);

/* mad/trap.c */
void ipath_traps_start(struct ib_device *ibdev);
void ipath_traps_stop(struct ib_device *ibdev);
void ipath_trap_mkey(struct ipath_port *port, const struct ib_smp *smp, u16 slid, __be64 mkey);
void ipath_trap_repress(struct ipath_port *port, __be64 tid);

/* mad/diag.c and mad/diag_report.c */
void ipath_diag_remove(struct ib_device *ibdev);
bool ipath_diag_is_request(const struct ib_vendor_mad *mad);
u16 ipath_diag_report(struct ipath_device *dev, const struct ib_mad_hdr *header,
		      const void *request, u32 length, void *response, u32 *response_length);

#endif
