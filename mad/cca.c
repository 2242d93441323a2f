// SPDX-License-Identifier: GPL-2.0
/*
 * The congestion control agent: the attributes through which a manager sets up
 * port/congestion.c and reads its log. The port's mutex is held throughout.
 */
#include "mad/mad.h"

#define ATTRIBUTE_CLASS		0x01
#define ATTRIBUTE_INFO		0x11
#define ATTRIBUTE_KEY		0x12
#define ATTRIBUTE_LOG		0x13
#define ATTRIBUTE_SETTING	0x16
#define ATTRIBUTE_TABLE		0x17
#define ATTRIBUTE_TIME		0x18

#define KEY_PROTECTED		BIT(15)
#define CONTROL_BY_LEVEL	BIT(0)
#define LOG_OF_A_CA		2

struct cc_mad {
	struct ib_mad_hdr header;
	__be64 key;
	union {
		/* The log alone is long enough to need the room before the data. */
		struct {
			u8 type;
			u8 flags;
			__be16 count;
			__be16 levels;
			__be16 reserved;
			__be32 time;
			struct ipath_cc_event events[IPATH_CC_LOG_ENTRIES];
		} log;
		struct {
			u8 unused[32];
			union {
				u8 data[192];
				struct ib_class_port_info class;
				struct {
					__be16 flags;
					u8 table_blocks;
				} info;
				struct {
					__be64 key;
					__be16 flags;
					__be16 lease;
					__be16 violations;
				} key_info;
				struct {
					__be16 control;
					__be16 levels_on;
					struct ipath_cc_level levels[IPATH_SERVICE_LEVELS];
				} setting;
				struct {
					__be16 limit;
					__be16 reserved;
					__be16 entries[IPATH_CCT_BLOCK];
				} table;
				__be32 time;
			};
		};
	};
};

static_assert(sizeof(struct cc_mad) == sizeof(struct ib_mad));

static __be32 time_stamp(void)
{
	return cpu_to_be32(div_u64(ktime_get(), IPATH_CC_TICK));
}

static void key_info(struct ipath_management_key *key, struct cc_mad *mad, bool set)
{
	bool known = set || !key->protection || mad->key == key->value;

	if (set) {
		key->value = mad->key_info.key;
		key->protection = !!(be16_to_cpu(mad->key_info.flags) & KEY_PROTECTED);
		key->lease = be16_to_cpu(mad->key_info.lease);
		if (!mad->key_info.violations)
			key->violations = 0;
	}
	mad->key_info.key = known ? key->value : 0;
	mad->key_info.flags = cpu_to_be16(key->protection ? KEY_PROTECTED : 0);
	mad->key_info.lease = cpu_to_be16(key->lease);
	mad->key_info.violations = cpu_to_be16(key->violations);
}

/* Reading the log starts its counts anew. */
static void read_log(struct ipath_congestion *cc, struct cc_mad *mad)
{
	mad->log.type = LOG_OF_A_CA;
	mad->log.count = cpu_to_be16(cc->event_count);
	mad->log.levels = cpu_to_be16(cc->event_levels);
	mad->log.time = time_stamp();
	memcpy(mad->log.events, cc->events, sizeof(cc->events));
	cc->event_count = 0;
	cc->event_levels = 0;
}

/* A level that the map leaves out is off, and keeps its values. */
static void cca_setting(struct ipath_congestion *cc, struct cc_mad *mad, bool set)
{
	unsigned long on = be16_to_cpu(mad->setting.levels_on);
	unsigned int sl;

	if (set) {
		WRITE_ONCE(cc->by_level, be16_to_cpu(mad->setting.control) & CONTROL_BY_LEVEL);
		for_each_set_bit(sl, &on, IPATH_SERVICE_LEVELS)
			cc->levels[sl] = mad->setting.levels[sl];
		WRITE_ONCE(cc->levels_on, on);
	}
	mad->setting.control = cpu_to_be16(cc->by_level ? CONTROL_BY_LEVEL : 0);
	mad->setting.levels_on = cpu_to_be16(cc->levels_on);
	memcpy(mad->setting.levels, cc->levels, sizeof(cc->levels));
}

static int table_block(struct ipath_congestion *cc, struct cc_mad *mad, bool set)
{
	u32 i, block = be32_to_cpu(mad->header.attr_mod);
	u16 *entries;

	if (block >= IPATH_CCT_BLOCKS || be16_to_cpu(mad->table.limit) >= ARRAY_SIZE(cc->table))
		return IPATH_MAD_BAD_VALUE;
	entries = cc->table + block * IPATH_CCT_BLOCK;

	if (set)
		cc->limit = be16_to_cpu(mad->table.limit);
	mad->table.limit = cpu_to_be16(cc->limit);
	for (i = 0; i < IPATH_CCT_BLOCK; i++) {
		if (set)
			entries[i] = be16_to_cpu(mad->table.entries[i]);
		mad->table.entries[i] = cpu_to_be16(entries[i]);
	}
	return 0;
}

static int cca_answer(struct ipath_port *port, struct cc_mad *mad, bool set)
{
	u16 attribute = be16_to_cpu(mad->header.attr_id);
	struct ipath_congestion *cc = &port->congestion;

	switch (attribute) {
	case ATTRIBUTE_TABLE:
		return table_block(cc, mad, set);
	case ATTRIBUTE_KEY:
	case ATTRIBUTE_SETTING:
		break;
	case ATTRIBUTE_CLASS:
	case ATTRIBUTE_INFO:
	case ATTRIBUTE_LOG:
	case ATTRIBUTE_TIME:
		if (!set)
			break;
		fallthrough;
	default:
		return IPATH_MAD_UNSUPPORTED;
	}
	if (mad->header.attr_mod)
		return IPATH_MAD_BAD_VALUE;

	if (attribute == ATTRIBUTE_KEY)
		key_info(&port->cc_key, mad, set);
	else if (attribute == ATTRIBUTE_SETTING)
		cca_setting(cc, mad, set);
	else if (attribute == ATTRIBUTE_CLASS)
		ipath_class_port_info(&mad->class, IPATH_CC_CLASS_VERSION, 0);
	else if (attribute == ATTRIBUTE_INFO)
		mad->info.table_blocks = IPATH_CCT_BLOCKS;
	else if (attribute == ATTRIBUTE_LOG)
		read_log(cc, mad);
	else
		mad->time = time_stamp();
	return 0;
}

int ipath_cca(struct ipath_port *port, struct ib_mad *request)
{
	struct cc_mad *mad = (struct cc_mad *)request;
	bool set = mad->header.method == IB_MGMT_METHOD_SET;
	int status = IPATH_MAD_DROP;

	if (!set)
		memset(request->data + sizeof(mad->key), 0,
		       sizeof(request->data) - sizeof(mad->key));

	mutex_lock(&port->mutex);
	/* A Get needs no key. */
	if (ipath_mad_key_check(&port->cc_key, mad->key, set ? 0 : U8_MAX)) {
		spin_lock_irq(&port->congestion.lock);
		status = cca_answer(port, mad, set);
		spin_unlock_irq(&port->congestion.lock);
	}
	mutex_unlock(&port->mutex);
	return status;
}
