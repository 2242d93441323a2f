// SPDX-License-Identifier: GPL-2.0
/*
 * The PortInfo attribute, through which the subnet manager gives a port its
 * addresses and brings its link up. The port's mutex is held.
 */
#include "mad/agent.h"

/* Many of PortInfo's bytes hold two fields. */
#define HIGH_NIBBLE		GENMASK(7, 4)
#define LOW_NIBBLE		GENMASK(3, 0)
#define MKEY_PROTECTION		GENMASK(7, 6)
#define LMC			GENMASK(2, 0)
#define REREGISTER		BIT(7)
#define SUBNET_TIMEOUT		GENMASK(4, 0)

#define ALL_WIDTHS		0xff
#define ALL_SPEEDS		0xf

/* 4.096 us << 16: the agent runs in a work queue. */
#define RESPONSE_TIME		16

static u8 sma_nibbles(u8 high, u8 low)
{
	return FIELD_PREP(HIGH_NIBBLE, high) | FIELD_PREP(LOW_NIBBLE, low);
}

static void sma_get_port_info(const struct ipath_mad_request *smp, struct ib_port_info *info)
{
	struct ipath_port *port = smp->port;
	const struct ipath_link_config *config = &port->config;

	memset(info, 0, sizeof(*info));
	if (smp->knows_mkey || !port->mkey.protection)
		info->mkey = port->mkey.value;
	info->gid_prefix = port->gid_prefix;
	info->lid = cpu_to_be16(config->lid);
	info->sm_lid = cpu_to_be16(port->sm_lid);
	info->cap_mask = cpu_to_be32(port->capabilities);
	info->mkey_lease_period = cpu_to_be16(port->mkey.lease);
	info->local_port_num = smp->entry_port;
	info->link_width_enabled = config->widths;
	info->link_width_supported = IPATH_WIDTHS;
	info->link_width_active = port->link.width;
	info->linkspeed_portstate = sma_nibbles(IPATH_SPEEDS, port->link.state);
	info->portphysstate_linkdown =
		sma_nibbles(port->link.physical,
			    config->sleep_when_down ? IB_PORT_PHYS_STATE_SLEEP :
						      IB_PORT_PHYS_STATE_POLLING);
	info->mkeyprot_resv_lmc = FIELD_PREP(MKEY_PROTECTION, port->mkey.protection) | config->lmc;
	info->linkspeedactive_enabled = sma_nibbles(port->link.speed, config->speeds);
	info->neighbormtu_mastersmsl = sma_nibbles(port->mtu, port->sm_sl);
	info->vlcap_inittype = sma_nibbles(ipath_vl_code(IPATH_DATA_VLS), 0);
	info->vl_high_limit = config->vl_high_limit;
	info->vl_arb_high_cap = IPATH_VL_ARB_ENTRIES;
	info->vl_arb_low_cap = IPATH_VL_ARB_ENTRIES;
	info->inittypereply_mtucap = IB_MTU_4096;
	info->operationalvl_pei_peo_fpi_fpo = sma_nibbles(ipath_vl_code(config->data_vls), 0);
	info->mkey_violations = cpu_to_be16(port->mkey.violations);
	info->pkey_violations = cpu_to_be16(ipath_port_violations(port, IPATH_PKEY_VIOLATIONS));
	info->qkey_violations = cpu_to_be16(ipath_port_violations(port, IPATH_QKEY_VIOLATIONS));
	info->guid_cap = IPATH_GUIDS;
	info->clientrereg_resv_subnetto = port->subnet_timeout;
	info->resv_resptimevalue = RESPONSE_TIME;
	info->localphyerrors_overrunerrors = sma_nibbles(config->physical_errors,
							 config->overrun_errors);
}

/* A LID must be unicast. It may be 0 only while the present one is 0 too. */
static bool sma_valid_lid(__be16 wanted, u16 now)
{
	return be16_to_cpu(wanted) < IPATH_MULTICAST_LID && (wanted || !now);
}

static bool sma_valid_state(u8 now, u8 state, u8 physical)
{
	if (physical)
		return physical <= IB_PORT_PHYS_STATE_DISABLED && state <= IB_PORT_DOWN;
	if (state == IB_PORT_ARMED || state == IB_PORT_ACTIVE)
		return now == state - 1 || now == state;
	return state <= IB_PORT_DOWN;
}

/* In most fields 0 asks for no change. */
static bool sma_valid_port_info(const struct ipath_port *port, const struct ib_port_info *info)
{
	u8 speeds = FIELD_GET(LOW_NIBBLE, info->linkspeedactive_enabled);

	return sma_valid_lid(info->lid, port->lid) && sma_valid_lid(info->sm_lid, port->sm_lid) &&
	       (info->link_width_enabled == ALL_WIDTHS ||
		!(info->link_width_enabled & ~IPATH_WIDTHS)) &&
	       (speeds == ALL_SPEEDS || !(speeds & ~IPATH_SPEEDS)) &&
	       sma_valid_state(port->state, FIELD_GET(LOW_NIBBLE, info->linkspeed_portstate),
			       FIELD_GET(HIGH_NIBBLE, info->portphysstate_linkdown)) &&
	       FIELD_GET(LOW_NIBBLE, info->portphysstate_linkdown) <= IB_PORT_PHYS_STATE_POLLING &&
	       ib_mtu_enum_to_int(FIELD_GET(HIGH_NIBBLE, info->neighbormtu_mastersmsl)) > 0 &&
	       FIELD_GET(HIGH_NIBBLE, info->operationalvl_pei_peo_fpi_fpo) <=
	       ipath_vl_code(IPATH_DATA_VLS);
}

static void sma_set_link(struct ipath_port *port, const struct ib_port_info *info)
{
	u8 speeds = FIELD_GET(LOW_NIBBLE, info->linkspeedactive_enabled);
	u8 when_down = FIELD_GET(LOW_NIBBLE, info->portphysstate_linkdown);
	u8 vls = FIELD_GET(HIGH_NIBBLE, info->operationalvl_pei_peo_fpi_fpo);
	struct ipath_link_config *config = &port->config;

	config->lid = be16_to_cpu(info->lid);
	config->lmc = FIELD_GET(LMC, info->mkeyprot_resv_lmc);
	config->vl_high_limit = info->vl_high_limit;
	config->physical_errors = FIELD_GET(HIGH_NIBBLE, info->localphyerrors_overrunerrors);
	config->overrun_errors = FIELD_GET(LOW_NIBBLE, info->localphyerrors_overrunerrors);
	if (info->link_width_enabled)
		config->widths = info->link_width_enabled & IPATH_WIDTHS;
	if (speeds)
		config->speeds = speeds & IPATH_SPEEDS;
	if (when_down)
		config->sleep_when_down = when_down == IB_PORT_PHYS_STATE_SLEEP;
	if (vls)
		config->data_vls = BIT(vls - 1);
	WRITE_ONCE(port->mtu, FIELD_GET(HIGH_NIBBLE, info->neighbormtu_mastersmsl));
	ipath_port_apply(port);
}

/* A counter of violations can only be cleared. */
static void sma_set_keys(struct ipath_port *port, const struct ib_port_info *info)
{
	port->mkey.value = info->mkey;
	port->mkey.lease = be16_to_cpu(info->mkey_lease_period);
	port->mkey.protection = FIELD_GET(MKEY_PROTECTION, info->mkeyprot_resv_lmc);
	if (!info->mkey_violations)
		port->mkey.violations = 0;
	if (!info->pkey_violations)
		port->pkey_violations_base = ipath_stat_sum(port, IPATH_PKEY_VIOLATIONS);
	if (!info->qkey_violations)
		port->qkey_violations_base = ipath_stat_sum(port, IPATH_QKEY_VIOLATIONS);
}

static void sma_set_port_info(struct ipath_port *port, const struct ib_port_info *info)
{
	u8 sm_sl = FIELD_GET(LOW_NIBBLE, info->neighbormtu_mastersmsl);
	u8 state = FIELD_GET(LOW_NIBBLE, info->linkspeed_portstate);
	u8 physical = FIELD_GET(HIGH_NIBBLE, info->portphysstate_linkdown);
	bool new_lid = be16_to_cpu(info->lid) != port->lid ||
		       FIELD_GET(LMC, info->mkeyprot_resv_lmc) != port->lmc;
	bool new_sm = be16_to_cpu(info->sm_lid) != port->sm_lid || sm_sl != port->sm_sl;
	bool new_prefix = info->gid_prefix != port->gid_prefix;

	sma_set_keys(port, info);
	sma_set_link(port, info);
	WRITE_ONCE(port->gid_prefix, info->gid_prefix);
	port->sm_lid = be16_to_cpu(info->sm_lid);
	port->sm_sl = sm_sl;
	port->subnet_timeout = FIELD_GET(SUBNET_TIMEOUT, info->clientrereg_resv_subnetto);

	if (new_prefix)
		ipath_port_event(port, IB_EVENT_GID_CHANGE);
	if (new_lid)
		ipath_port_event(port, IB_EVENT_LID_CHANGE);
	if (new_sm)
		ipath_port_event(port, IB_EVENT_SM_CHANGE);
	if (info->clientrereg_resv_subnetto & REREGISTER)
		ipath_port_event(port, IB_EVENT_CLIENT_REREGISTER);

	if (state || physical)
		ipath_port_command(port, state ?: IB_PORT_DOWN, physical);
}

int ipath_sma_port_info(const struct ipath_mad_request *smp)
{
	struct ib_port_info *info = smp->data;
	u8 reregister = info->clientrereg_resv_subnetto & REREGISTER;
	int status = 0;

	/* The SMP may have overtaken the interrupt that says that the link is up. */
	ipath_port_refresh(smp->port);

	if (smp->set && sma_valid_port_info(smp->port, info))
		sma_set_port_info(smp->port, info);
	else if (smp->set)
		status = IPATH_MAD_BAD_VALUE;

	sma_get_port_info(smp, info);
	if (!status)
		info->clientrereg_resv_subnetto |= reregister;
	return status;
}
