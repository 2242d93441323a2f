// SPDX-License-Identifier: GPL-2.0
/*
 * A port: its defaults and the state of its link. Process context. Every change is made
 * under the port's mutex.
 */
#include "port/port.h"

#define CAPABILITIES	(IB_PORT_AUTO_MIGR_SUP | IB_PORT_SL_MAP_SUP | IB_PORT_SYS_IMAGE_GUID_SUP | \
			 IB_PORT_CLIENT_REG_SUP | IB_PORT_TRAP_SUP | IB_PORT_DR_NOTICE_SUP | \
			 IB_PORT_CAP_MASK_NOTICE_SUP | IB_PORT_OTHER_LOCAL_CHANGES_SUP)

/* PortInfo encodes 1, 2, 4 and 8 data VLs as 1, 2, 3 and 4. */
u8 ipath_vl_code(unsigned int data_vls)
{
	return ilog2(data_vls) + 1;
}

void ipath_port_event(struct ipath_port *port, enum ib_event_type type)
{
	struct ib_event event = {
		.device = &port->dev->ibdev,
		.element.port_num = port->index + 1,
		.event = type,
	};

	lockdep_assert_held(&port->mutex);
	if (port->open)
		ib_dispatch_event(&event);
}

/* Tells the chip and the data path what @port->config says. */
void ipath_port_apply(struct ipath_port *port)
{
	lockdep_assert_held(&port->mutex);
	WRITE_ONCE(port->lid, port->config.lid);
	WRITE_ONCE(port->lmc, port->config.lmc);
	WRITE_ONCE(port->data_vls, port->config.data_vls);
	ipath_link_configure(port->dev->chip, port->index, &port->config);
}

static void port_log_link(const struct ipath_port *port, u8 before)
{
	const struct ipath_link_status *link = &port->link;
	const char *speed = link->speed == IB_SPEED_QDR ? "QDR" :
			    link->speed == IB_SPEED_DDR ? "DDR" : "SDR";
	int lanes = ib_width_enum_to_int(link->width);
	struct device *device = port->dev->parent;
	unsigned int number = port->index + 1;
	/* A link can drop and train again before the driver has looked. */
	bool trained = before == IB_PORT_DOWN || link->state < before;

	if (link->state < before)
		dev_info(device, "port %u: link down\n", number);
	if (link->state == IB_PORT_DOWN)
		return;

	if (trained && link->width == IB_WIDTH_4X && link->speed == IB_SPEED_QDR)
		dev_info(device, "port %u: link up, %dX %s\n", number, lanes, speed);
	else if (trained)
		dev_warn(device, "port %u: link up, %dX %s, which is below 4X QDR\n", number, lanes,
			 speed);
	if (link->state == IB_PORT_ACTIVE && before != IB_PORT_ACTIVE)
		dev_info(device, "port %u: link active\n", number);
}

static void port_adopt_link_status(struct ipath_port *port)
{
	struct ipath_link_status *link = &port->link;
	u8 before = port->state;

	lockdep_assert_held(&port->mutex);
	/* The speed's code is also its multiple of 2.5 Gb/s. */
	WRITE_ONCE(port->rate, ib_width_enum_to_int(link->width) * link->speed);
	WRITE_ONCE(port->state, link->state);
	port_log_link(port, before);

	if (link->state < before)
		ipath_sdma_discard(port->dev->chip, port->index);
	if (link->state == IB_PORT_ACTIVE && before != IB_PORT_ACTIVE) {
		ipath_port_event(port, IB_EVENT_PORT_ACTIVE);
		ipath_traps_activate(port);
	}
	if (link->state != IB_PORT_ACTIVE && before == IB_PORT_ACTIVE)
		ipath_port_event(port, IB_EVENT_PORT_ERR);
}

void ipath_port_refresh(struct ipath_port *port)
{
	ipath_link_read(port->dev->chip, port->index, &port->link);
	port_adopt_link_status(port);
}

/* Commands the link, and remembers @physical across a suspend. A @physical of 0 is no change. */
void ipath_port_command(struct ipath_port *port, u8 state, u8 physical)
{
	lockdep_assert_held(&port->mutex);
	if (physical)
		port->commanded = physical;
	ipath_link_command(port->dev->chip, port->index, state, physical);
	ipath_port_refresh(port);
}

void ipath_link_changed(struct ipath_device *dev, unsigned int index)
{
	struct ipath_port *port = &dev->ports[index];

	guard(mutex)(&port->mutex);
	ipath_port_refresh(port);
}

static void port_disable_link(struct ipath_port *port)
{
	ipath_link_command(port->dev->chip, port->index, IB_PORT_DOWN, IB_PORT_PHYS_STATE_DISABLED);
	/* The chip may be stopped before its status has followed. */
	port->link.state = IB_PORT_DOWN;
	port->link.physical = IB_PORT_PHYS_STATE_DISABLED;
	port_adopt_link_status(port);
}

void ipath_ports_disable(struct ipath_device *dev)
{
	unsigned int i;

	for (i = 0; i < dev->info.ports; i++) {
		guard(mutex)(&dev->ports[i].mutex);
		port_disable_link(&dev->ports[i]);
	}
}

/* The chip has been cut off. Verbs go on working, so that users can clean up. */
void ipath_device_failed(struct ipath_device *dev)
{
	ipath_ports_disable(dev);
	scoped_guard(mutex, &dev->ports[0].mutex)
		ipath_port_event(&dev->ports[0], IB_EVENT_DEVICE_FATAL);
	ipath_qps_fail(dev);
}

/* The chip arbitrates only once the tables are set: empty ones would let no VL send. */
static void port_apply_arbitration(struct ipath_port *port)
{
	unsigned int high;

	if (!memchr_inv(port->vl_weights, 0, sizeof(port->vl_weights)))
		return;
	for (high = 0; high < ARRAY_SIZE(port->vl_weights); high++)
		ipath_link_arbitrate(port->dev->chip, port->index, high, port->vl_weights[high]);
}

/* Starts the links of a device that is registered, with all that they were set to. */
void ipath_ports_open(struct ipath_device *dev)
{
	unsigned int i;

	for (i = 0; i < dev->info.ports; i++) {
		struct ipath_port *port = &dev->ports[i];

		guard(mutex)(&port->mutex);
		port->open = true;
		ipath_port_apply(port);
		port_apply_arbitration(port);
		ipath_link_admit_pkeys(dev->chip, i, port->pkeys, IPATH_PKEYS);
		ipath_port_command(port, IB_PORT_DOWN, port->commanded);
	}
}

/*
 * Stops dispatching events. A link stays up, so that upper layers can disconnect,
 * unless it takes no packets: then each layer would wait out its own timeout.
 */
void ipath_ports_close(struct ipath_device *dev)
{
	unsigned int i;

	for (i = 0; i < dev->info.ports; i++) {
		struct ipath_port *port = &dev->ports[i];
		bool stuck = ipath_sdma_is_stuck(dev->chip, i);

		guard(mutex)(&port->mutex);
		if (stuck)
			port_disable_link(port);
		port->open = false;
	}
}

int ipath_port_init(struct ipath_device *dev, unsigned int index)
{
	struct ipath_port *port = &dev->ports[index];
	unsigned int i;

	port->stats = devm_alloc_percpu(dev->parent, struct ipath_stats);
	if (!port->stats)
		return -ENOMEM;

	port->dev = dev;
	port->index = index;
	mutex_init(&port->mutex);
	ipath_congestion_init(&port->congestion);
	ipath_peers_init(port);

	port->state = IB_PORT_DOWN;
	port->commanded = IB_PORT_PHYS_STATE_POLLING;
	port->mtu = IB_MTU_4096;
	port->pkeys[0] = IB_DEFAULT_PKEY_FULL;
	port->gid_prefix = IPATH_DEFAULT_PREFIX;
	port->guids[0] = cpu_to_be64(dev->info.guid + index);
	port->capabilities = CAPABILITIES;
	port->link = (struct ipath_link_status){
		IB_PORT_DOWN, IB_PORT_PHYS_STATE_DISABLED, IB_WIDTH_4X, IB_SPEED_SDR
	};
	port->config = (struct ipath_link_config){
		.widths = IPATH_WIDTHS,
		.speeds = IPATH_SPEEDS,
		.data_vls = IPATH_DATA_VLS,
		.physical_errors = 15,
		.overrun_errors = 15,
	};

	for (i = 0; i < dev->info.contexts; i++)
		ipath_rx_init(port, i);
	return 0;
}

/* The chip has stopped and the QPs are gone, so what work is left runs out. */
void ipath_ports_drain(struct ipath_device *dev)
{
	unsigned int p, i;

	for (p = 0; p < dev->info.ports; p++) {
		ipath_congestion_stop(&dev->ports[p].congestion);
		ipath_peers_destroy(&dev->ports[p]);
		for (i = 0; i < dev->info.contexts; i++)
			ipath_rx_drain(&dev->ports[p].rx[i]);
	}
	/* A softirq still looks at a context after it has let go of it. */
	synchronize_rcu();
}

void ipath_ports_rewind(struct ipath_device *dev)
{
	unsigned int p, i;

	for (p = 0; p < dev->info.ports; p++)
		for (i = 0; i < dev->info.contexts; i++)
			ipath_rx_rewind(&dev->ports[p].rx[i]);
}

/* Returns PortInfo's count of P_Key or of Q_Key violations. */
u16 ipath_port_violations(struct ipath_port *port, enum ipath_stat stat)
{
	u64 base = stat == IPATH_PKEY_VIOLATIONS ? port->pkey_violations_base :
						   port->qkey_violations_base;

	return min_t(u64, ipath_stat_sum(port, stat) - base, U16_MAX);
}
