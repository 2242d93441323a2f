// SPDX-License-Identifier: GPL-2.0
/*
 * Switches the diagnostics agent on and off, and joins each port's RMPP engine to
 * ib_core and the clock. While the agent is off nothing is registered, and ib_core
 * responds that the attribute is not supported. All runs in process context, but
 * for ipath_diag_is_request().
 */
#include "mad/agent.h"
#include "mad_rmpp.h"

/* ib_core would queue MADs without end for a link that takes none. */
#define MAX_SENDS	1024

struct ipath_diag_port {
	struct ipath_device *dev;
	struct delayed_work timer;
	atomic_t sends;

	/* For @agent and @engine. */
	struct mutex mutex;
	struct ib_mad_agent *agent;	/* NULL before the start, and from the stop on */
	struct rmpp_engine engine;
};

/* For changes to each device's @diag_ports and its client data. */
static DEFINE_MUTEX(switch_mutex);

static const u8 oui[] = IPATH_DIAG_OUI;

bool ipath_diag_is_request(const struct ib_vendor_mad *mad)
{
	return mad->mad_hdr.mgmt_class == IPATH_DIAG_CLASS &&
	       mad->mad_hdr.method == IB_MGMT_METHOD_GET && !memcmp(mad->oui, oui, sizeof(oui));
}

static void diag_release(struct ipath_diag_port *port, struct ib_mad_send_buf *buffer)
{
	struct ib_ah *ah = buffer->ah;

	/* The buffer is freed last: its reference to the agent keeps @port and the PD alive. */
	if (!IS_ERR(ah))
		rdma_destroy_ah(ah, RDMA_DESTROY_AH_SLEEPABLE);
	atomic_dec(&port->sends);
	ib_free_send_mad(buffer);
}

static void diag_send(struct rmpp_engine *engine, const struct rmpp_peer *peer,
		      const struct ib_vendor_mad *mad)
{
	struct ipath_diag_port *port = container_of(engine, struct ipath_diag_port, engine);
	struct ib_mad_agent *agent = port->agent;
	struct ib_mad_send_buf *buffer;

	lockdep_assert_held(&port->mutex);
	if (atomic_read(&port->sends) >= MAX_SENDS)
		return;
	buffer = ib_create_send_mad(agent, peer->qpn, peer->wc.pkey_index, 0, IB_MGMT_VENDOR_HDR,
				    IB_MGMT_VENDOR_DATA, GFP_KERNEL, IB_MGMT_BASE_VERSION);
	if (IS_ERR(buffer))
		return;

	atomic_inc(&port->sends);
	memcpy(buffer->mad, mad, sizeof(*mad));
	buffer->ah = ib_create_ah_from_wc(agent->qp->pd, &peer->wc, &peer->grh, agent->port_num);
	if (IS_ERR(buffer->ah) || ib_post_send_mad(buffer, NULL))
		diag_release(port, buffer);
}

static void diag_sent(struct ib_mad_agent *agent, struct ib_mad_send_wc *wc)
{
	diag_release(agent->context, wc->send_buf);
}

static u16 diag_respond(struct rmpp_engine *engine, const struct ib_mad_hdr *header,
			const void *request, u32 length, void *response, u32 *response_length)
{
	return ipath_diag_report(container_of(engine, struct ipath_diag_port, engine)->dev, header,
				 request, length, response, response_length);
}

static const struct rmpp_ops engine_ops = { .send = diag_send, .answer = diag_respond };

static void diag_run_timers(struct ipath_diag_port *port)
{
	u64 now = ktime_to_ms(ktime_get()), next = ipath_rmpp_run_timers(&port->engine, now);

	if (next != RMPP_NEVER)
		mod_delayed_work(system_dfl_wq, &port->timer, msecs_to_jiffies(next - now));
}

static void diag_timer_work(struct work_struct *work)
{
	struct ipath_diag_port *port = container_of(work, struct ipath_diag_port, timer.work);

	guard(mutex)(&port->mutex);
	if (port->agent)
		diag_run_timers(port);
}

static void diag_received(struct ib_mad_agent *agent, struct ib_mad_send_buf *request,
			  struct ib_mad_recv_wc *mad_wc)
{
	const struct ib_vendor_mad *mad = (const void *)mad_wc->recv_buf.mad;
	struct ipath_diag_port *port = agent->context;
	const struct ib_wc *wc = mad_wc->wc;
	struct rmpp_peer peer = { .qpn = wc->src_qp, .lid = wc->slid, .wc = *wc };

	if (wc->wc_flags & IB_WC_GRH)
		peer.grh = *mad_wc->recv_buf.grh;

	/* ib_core also delivers any response, of any class, whose TID names this agent. */
	guard(mutex)(&port->mutex);
	if (port->agent && ipath_diag_is_request(mad)) {
		ipath_rmpp_receive(&port->engine, &peer, mad, ktime_to_ms(ktime_get()));
		diag_run_timers(port);
	}
	ib_free_recv_mad(mad_wc);
}

static int diag_port_start(struct ipath_device *dev, unsigned int index)
{
	struct ipath_diag_port *port = &dev->diag_ports[index];
	struct ib_mad_reg_req request = {
		.mgmt_class = IPATH_DIAG_CLASS,
		.mgmt_class_version = IPATH_DIAG_VERSION,
		.oui = IPATH_DIAG_OUI,
	};
	struct ib_mad_agent *agent;
	int err;

	port->dev = dev;
	mutex_init(&port->mutex);
	INIT_DELAYED_WORK(&port->timer, diag_timer_work);
	err = ipath_rmpp_init(&port->engine, &engine_ops);
	if (err)
		return err;

	/* The ACKs of a GetResp are Gets too. With RMPP version 0 we get raw segments. */
	__set_bit(IB_MGMT_METHOD_GET, request.method_mask);
	guard(mutex)(&port->mutex);
	agent = ib_register_mad_agent(&dev->ibdev, index + 1, IB_QPT_GSI, &request, 0,
				      diag_sent, diag_received, port, 0);
	if (IS_ERR(agent)) {
		ipath_rmpp_destroy(&port->engine);
		return PTR_ERR(agent);
	}
	port->agent = agent;
	return 0;
}

static void diag_port_stop(struct ipath_diag_port *port)
{
	struct ib_mad_agent *agent = port->agent;

	scoped_guard(mutex, &port->mutex) {
		ipath_rmpp_destroy(&port->engine);
		port->agent = NULL;
	}
	cancel_delayed_work_sync(&port->timer);
	ib_unregister_mad_agent(agent);
}

static void diag_stop(struct ipath_device *dev)
{
	struct ipath_diag_port *ports = dev->diag_ports;
	unsigned int i;

	lockdep_assert_held(&switch_mutex);
	for (i = 0; ports && i < dev->info.ports; i++)
		if (ports[i].agent)
			diag_port_stop(&ports[i]);
	/* Readers without the mutex only compare the pointer with NULL. */
	WRITE_ONCE(dev->diag_ports, NULL);
	kfree(ports);
}

int ipath_diag_switch(struct ib_device *ibdev, bool on)
{
	struct ipath_device *dev = to_ipath(ibdev);
	unsigned int i;
	int err = 0;

	guard(mutex)(&switch_mutex);
	if (!ib_get_client_data(ibdev, &ipath_mad_client))
		return -ENODEV;

	if (on && !dev->diag_ports) {
		WRITE_ONCE(dev->diag_ports,
			   kcalloc(dev->info.ports, sizeof(*dev->diag_ports), GFP_KERNEL));
		if (!dev->diag_ports)
			return -ENOMEM;
		for (i = 0; i < dev->info.ports && !err; i++)
			err = diag_port_start(dev, i);
	}
	if (!on || err)
		diag_stop(dev);
	return err;
}

/* QP1 is about to go. The agent cannot be switched on until ib_core adds the client again. */
void ipath_diag_remove(struct ib_device *ibdev)
{
	guard(mutex)(&switch_mutex);
	diag_stop(to_ipath(ibdev));
	ib_set_client_data(ibdev, &ipath_mad_client, NULL);
}
