/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The responder's side of the reliable multi-packet protocol, for one vendor
 * class. It knows no device and no clock: its user passes in each MAD and the
 * time in milliseconds, serialises all calls, and may be put to sleep in them.
 */
#ifndef MAD_RMPP_H
#define MAD_RMPP_H

#include <linux/sizes.h>
#include <rdma/ib_mad.h>

#define RMPP_MAX_TRANSFERS	32
#define RMPP_MAX_BYTES		SZ_64K	/* of a request or a response */
#define RMPP_MAX_MEMORY		SZ_1M	/* for all of them */
#define RMPP_WINDOW		32	/* the segments that we invite */
#define RMPP_RETRIES		7

#define RMPP_PROBE_MSECS	200
#define RMPP_ACK_MSECS		2000
#define RMPP_TRANSFER_MSECS	40000
#define RMPP_LINGER_MSECS	10000
#define RMPP_NEVER		U64_MAX

/* Where a MAD came from. The engine looks at @lid and @qpn, and hands back the rest. */
struct rmpp_peer {
	u32 qpn;
	u16 lid;
	struct ib_wc wc;
	struct ib_grh grh;	/* if @wc says that there was one */
};

struct rmpp_engine;

struct rmpp_ops {
	/* A MAD that cannot be sent counts as lost on the wire. */
	void (*send)(struct rmpp_engine *engine, const struct rmpp_peer *peer,
		     const struct ib_vendor_mad *mad);
	/*
	 * Writes up to RMPP_MAX_BYTES to @response and their number to @response_length,
	 * and returns a MAD status.
	 */
	u16 (*answer)(struct rmpp_engine *engine, const struct ib_mad_hdr *header,
		      const void *request, u32 length, void *response, u32 *response_length);
};

struct rmpp_engine {
	const struct rmpp_ops *ops;
	struct list_head transfers;	/* oldest first */
	unsigned int count;
	u32 memory;
	void *draft;			/* of a response, until its length is known */
};

int ipath_rmpp_init(struct rmpp_engine *engine, const struct rmpp_ops *ops);
void ipath_rmpp_destroy(struct rmpp_engine *engine);
void ipath_rmpp_receive(struct rmpp_engine *engine, const struct rmpp_peer *peer,
			const struct ib_vendor_mad *mad, u64 now);
u64 ipath_rmpp_run_timers(struct rmpp_engine *engine, u64 now);

#endif
