// SPDX-License-Identifier: GPL-2.0
/*
 * The congestion control agent: the attributes through which a manager sets up
 * port/congestion.c and reads its log. The handlers run under the port's mutex
 * and its congestion lock.
 */
#include "mad/agent.h"

#define CC_KEY_PROTECTED	BIT(15)
#define CC_CONTROL_BY_SL	BIT(0)
#define CC_LOG_TYPE_CA		2

/* CongestionLog follows the CC_Key at once. Every other attribute begins 32 bytes later. */
struct cc_mad {
	struct ib_mad_hdr header;
	__be64 cc_key;
	struct {
		u8 type;
		u8 flags;
		__be16 count;
		__be16 sl_map;
		__be16 reserved;
		__be32 time;
		struct ipath_cc_event events[IPATH_CC_LOG_ENTRIES];
	} log;
};

static_assert(sizeof(struct cc_mad) == sizeof(struct ib_mad));

static __be32 cca_now(void)
{
	return cpu_to_be32(div_u64(ktime_get(), IPATH_CC_TICK));
}

static int cca_class_port_info(const struct ipath_mad_request *request)
{
	ipath_class_port_info(request->data, IPATH_CC_CLASS_VERSION, 0);
	return 0;
}

static int cca_info(const struct ipath_mad_request *request)
{
	struct {
		__be16 flags;
		u8 table_blocks;
	} *info = request->data;

	info->table_blocks = IPATH_CCT_BLOCKS;
	return 0;
}

static int cca_key_info(const struct ipath_mad_request *request)
{
	struct ipath_management_key *key = &request->port->cc_key;
	const struct cc_mad *mad = (const void *)request->mad;
	bool known = request->set || !key->protection || mad->cc_key == key->value;
	struct {
		__be64 cc_key;
		__be16 flags;
		__be16 lease;
		__be16 violations;
	} *info = request->data;

	if (request->set) {
		key->value = info->cc_key;
		key->protection = !!(be16_to_cpu(info->flags) & CC_KEY_PROTECTED);
		key->lease = be16_to_cpu(info->lease);
		if (!info->violations)
			key->violations = 0;
	}
	info->cc_key = known ? key->value : 0;
	info->flags = cpu_to_be16(key->protection ? CC_KEY_PROTECTED : 0);
	info->lease = cpu_to_be16(key->lease);
	info->violations = cpu_to_be16(key->violations);
	return 0;
}

/* Reading the log starts its counts anew. */
static int cca_log(const struct ipath_mad_request *request)
{
	struct ipath_congestion *cc = &request->port->congestion;
	struct cc_mad *mad = (void *)request->mad;

	mad->log.type = CC_LOG_TYPE_CA;
	mad->log.count = cpu_to_be16(cc->event_count);
	mad->log.sl_map = cpu_to_be16(cc->event_levels);
	mad->log.time = cca_now();
	memcpy(mad->log.events, cc->events, sizeof(cc->events));
	cc->event_count = 0;
	cc->event_levels = 0;
	return 0;
}

/* An SL that a Set's map leaves out has congestion control off, and keeps its values. */
static int cca_setting(const struct ipath_mad_request *request)
{
	struct ipath_congestion *cc = &request->port->congestion;
	struct {
		__be16 control;
		__be16 sl_map;
		struct ipath_cc_level levels[IPATH_SERVICE_LEVELS];
	} *setting = request->data;
	unsigned long sl, sl_map = be16_to_cpu(setting->sl_map);

	if (request->set) {
		WRITE_ONCE(cc->by_level, be16_to_cpu(setting->control) & CC_CONTROL_BY_SL);
		for_each_set_bit(sl, &sl_map, IPATH_SERVICE_LEVELS)
			cc->levels[sl] = setting->levels[sl];
		WRITE_ONCE(cc->levels_on, sl_map);
	}
	setting->control = cpu_to_be16(cc->by_level ? CC_CONTROL_BY_SL : 0);
	setting->sl_map = cpu_to_be16(cc->levels_on);
	memcpy(setting->levels, cc->levels, sizeof(cc->levels));
	return 0;
}

static int cca_table(const struct ipath_mad_request *request)
{
	struct ipath_congestion *cc = &request->port->congestion;
	struct {
		__be16 limit;
		__be16 reserved;
		__be16 entries[IPATH_CCT_BLOCK];
	} *block = request->data;
	unsigned int i;
	u16 *entries;

	if (request->modifier >= IPATH_CCT_BLOCKS ||
	    be16_to_cpu(block->limit) >= ARRAY_SIZE(cc->table))
		return IPATH_MAD_BAD_VALUE;
	entries = cc->table + request->modifier * IPATH_CCT_BLOCK;

	if (request->set)
		cc->limit = be16_to_cpu(block->limit);
	block->limit = cpu_to_be16(cc->limit);
	for (i = 0; i < IPATH_CCT_BLOCK; i++) {
		if (request->set)
			entries[i] = be16_to_cpu(block->entries[i]);
		block->entries[i] = cpu_to_be16(entries[i]);
	}
	return 0;
}

static int cca_time_stamp(const struct ipath_mad_request *request)
{
	*(__be32 *)request->data = cca_now();
	return 0;
}

static const struct ipath_mad_attribute cca_attributes[] = {
	{ IB_MGMT_CLASSPORTINFO_ATTR_ID, cca_class_port_info },
	{ cpu_to_be16(0x11), cca_info },
	{ cpu_to_be16(0x12), cca_key_info, IPATH_MAD_SETTABLE },
	{ cpu_to_be16(0x13), cca_log },
	{ cpu_to_be16(0x16), cca_setting, IPATH_MAD_SETTABLE },
	{ cpu_to_be16(0x17), cca_table, IPATH_MAD_SETTABLE | IPATH_MAD_MODIFIER },
	{ cpu_to_be16(0x18), cca_time_stamp },
	{}
};

int ipath_cca(const struct ipath_mad_request *request)
{
	struct cc_mad *mad = (void *)request->mad;
	struct ipath_port *port = request->port;
	int status;

	if (!request->set)
		memset_after(mad, 0, cc_key);

	guard(mutex)(&port->mutex);
	/* A Get needs no CC_Key. */
	if (!ipath_mad_key_check(&port->cc_key, mad->cc_key, request->set ? 0 : U8_MAX))
		return IPATH_MAD_DROP;
	scoped_guard(spinlock_irq, &port->congestion.lock)
		status = ipath_mad_dispatch(cca_attributes, request);
	return status;
}
