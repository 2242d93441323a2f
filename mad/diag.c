// SPDX-License-Identifier: GPL-2.0
/*
 * The diagnostics agent's switch, and what joins each port's RMPP engine to
 * ib_core and the clock. While it is off nothing is registered, and the core
 * answers that the attribute is not supported. All runs in process context, but
 * for ipath_diag_is_request().
 */
#include "mad/diag.h"
#include "mad/mad.h"
#include "mad_rmpp.h"

/* The core would queue MADs without end for a link that takes none. */
#define MAX_SENDS	1024

struct diag_port {
	struct ipath_device *dev;
	struct delayed_work timer;
	atomic_t sends;

	/* For the rest. */
	struct mutex mutex;
	struct ib_mad_agent *agent;	/* NULL while it is off */
	struct rmpp_engine engine;
};

/* For switching, and for the devices' client data: an array of struct diag_port. */
static DEFINE_MUTEX(switch_mutex);

static const u8 oui[] = IPATH_DIAG_OUI;

bool ipath_diag_is_request(const struct ib_vendor_mad *mad)
{
	return mad->mad_hdr.mgmt_class == IPATH_DIAG_CLASS &&
	       mad->mad_hdr.method == IB_MGMT_METHOD_GET && !memcmp(mad->oui, oui, sizeof(oui));
}

static struct ib_ah *create_ah(struct ib_mad_agent *agent, const struct rmpp_peer *peer)
{
	struct ib_wc wc = {
		.slid = peer->lid,
		.sl = peer->sl,
		.dlid_path_bits = peer->path_bits,
		.wc_flags = peer->global ? IB_WC_GRH : 0,
	};

	return ib_create_ah_from_wc(agent->qp->pd, &wc, &peer->grh, agent->port_num);
}

static void diag_release(struct diag_port *port, struct ib_mad_send_buf *buffer)
{
	struct ib_ah *ah = buffer->ah;

	/* The buffer holds the agent, and so @port and the PD. */
	if (!IS_ERR(ah))
		rdma_destroy_ah(ah, RDMA_DESTROY_AH_SLEEPABLE);
	atomic_dec(&port->sends);
	ib_free_send_mad(buffer);
}

static void diag_send(struct rmpp_engine *engine, const struct rmpp_peer *peer,
		      const struct ib_vendor_mad *mad)
{
	struct diag_port *port = container_of(engine, struct diag_port, engine);
	struct ib_mad_send_buf *buffer;

	lockdep_assert_held(&port->mutex);
	if (atomic_read(&port->sends) >= MAX_SENDS)
		return;
	buffer = ib_create_send_mad(port->agent, peer->qpn, peer->pkey_index, 0, IB_MGMT_VENDOR_HDR,
				    IB_MGMT_VENDOR_DATA, GFP_KERNEL, IB_MGMT_BASE_VERSION);
	if (IS_ERR(buffer))
		return;

	atomic_inc(&port->sends);
	memcpy(buffer->mad, mad, sizeof(*mad));
	buffer->ah = create_ah(port->agent, peer);
	if (IS_ERR(buffer->ah) || ib_post_send_mad(buffer, NULL))
		diag_release(port, buffer);
}

static void diag_sent(struct ib_mad_agent *agent, struct ib_mad_send_wc *wc)
{
	diag_release(agent->context, wc->send_buf);
}

static u16 diag_answer(struct rmpp_engine *engine, const struct ib_mad_hdr *header,
		       const void *request, u32 length, void *data, u32 *data_length)
{
	return ipath_diag_report(container_of(engine, struct diag_port, engine)->dev, header,
				 request, length, data, data_length);
}

static const struct rmpp_ops engine_ops = { .send = diag_send, .answer = diag_answer };

static u64 now_msecs(void)
{
	return ktime_to_ms(ktime_get());
}

static void run_timers(struct diag_port *port)
{
	u64 now = now_msecs(), next = ipath_rmpp_run_timers(&port->engine, now);

	if (next != RMPP_NEVER)
		mod_delayed_work(system_dfl_wq, &port->timer, msecs_to_jiffies(next - now));
}

static void timer_expired(struct work_struct *work)
{
	struct diag_port *port = container_of(work, struct diag_port, timer.work);

	mutex_lock(&port->mutex);
	if (port->agent)
		run_timers(port);
	mutex_unlock(&port->mutex);
}

static void diag_received(struct ib_mad_agent *agent, struct ib_mad_send_buf *request,
			  struct ib_mad_recv_wc *mad_wc)
{
	const struct ib_vendor_mad *mad = (const void *)mad_wc->recv_buf.mad;
	struct diag_port *port = agent->context;
	const struct ib_wc *wc = mad_wc->wc;
	struct rmpp_peer peer = {
		.qpn = wc->src_qp,
		.lid = wc->slid,
		.pkey_index = wc->pkey_index,
		.sl = wc->sl,
		.path_bits = wc->dlid_path_bits,
		.global = wc->wc_flags & IB_WC_GRH,
	};

	if (peer.global)
		peer.grh = *mad_wc->recv_buf.grh;

	/* The core also brings any response, of any class, whose TID names this agent. */
	mutex_lock(&port->mutex);
	if (port->agent && ipath_diag_is_request(mad)) {
		ipath_rmpp_receive(&port->engine, &peer, mad, now_msecs());
		run_timers(port);
	}
	mutex_unlock(&port->mutex);
	ib_free_recv_mad(mad_wc);
}

static int diag_start(struct diag_port *port, u32 port_num)
{
	struct ib_mad_reg_req request = {
		.mgmt_class = IPATH_DIAG_CLASS,
		.mgmt_class_version = IPATH_DIAG_VERSION,
		.oui = IPATH_DIAG_OUI,
	};
	struct ib_mad_agent *agent;
	int err;

	err = ipath_rmpp_init(&port->engine, &engine_ops);
	if (err)
		return err;

	/* The ACKs of a GetResp are Gets too. With RMPP version 0 we get raw segments. */
	__set_bit(IB_MGMT_METHOD_GET, request.method_mask);
	mutex_lock(&port->mutex);
	agent = ib_register_mad_agent(&port->dev->ibdev, port_num, IB_QPT_GSI, &request, 0,
				      diag_sent, diag_received, port, 0);
	err = PTR_ERR_OR_ZERO(agent);
	if (err)
		ipath_rmpp_destroy(&port->engine);
	else
		port->agent = agent;
	mutex_unlock(&port->mutex);
	return err;
}

static void diag_stop(struct diag_port *port)
{
	struct ib_mad_agent *agent = port->agent;

	lockdep_assert_held(&switch_mutex);
	if (!agent)
		return;

	mutex_lock(&port->mutex);
	ipath_rmpp_destroy(&port->engine);
	port->agent = NULL;
	mutex_unlock(&port->mutex);

	cancel_delayed_work_sync(&port->timer);
	ib_unregister_mad_agent(agent);
}

static void stop_all(struct ib_device *ibdev, struct diag_port *ports)
{
	unsigned int i;

	for (i = 0; i < ibdev->phys_port_cnt; i++)
		diag_stop(&ports[i]);
	WRITE_ONCE(to_ipath(ibdev)->diagnostics_on, false);
}

static int start_all(struct ib_device *ibdev, struct diag_port *ports)
{
	unsigned int i;
	int err = 0;

	WRITE_ONCE(to_ipath(ibdev)->diagnostics_on, true);
	for (i = 0; i < ibdev->phys_port_cnt && !err; i++)
		err = diag_start(&ports[i], i + 1);
	if (err)
		stop_all(ibdev, ports);
	return err;
}

bool ipath_diag_is_on(struct ib_device *ibdev)
{
	struct diag_port *ports;
	bool on;

	mutex_lock(&switch_mutex);
	ports = ib_get_client_data(ibdev, &ipath_mad_client);
	on = ports && ports->agent;
	mutex_unlock(&switch_mutex);
	return on;
}

int ipath_diag_switch(struct ib_device *ibdev, bool on)
{
	struct diag_port *ports;
	int err = 0;

	mutex_lock(&switch_mutex);
	ports = ib_get_client_data(ibdev, &ipath_mad_client);
	if (!ports)
		err = -ENODEV;
	else if (!on)
		stop_all(ibdev, ports);
	else if (!ports->agent)
		err = start_all(ibdev, ports);
	mutex_unlock(&switch_mutex);
	return err;
}

/* Without memory the agent cannot be switched on. */
void ipath_diag_add(struct ib_device *ibdev)
{
	struct diag_port *ports;
	unsigned int i;

	ports = kcalloc(ibdev->phys_port_cnt, sizeof(*ports), GFP_KERNEL);
	if (!ports)
		return;

	for (i = 0; i < ibdev->phys_port_cnt; i++) {
		ports[i].dev = to_ipath(ibdev);
		mutex_init(&ports[i].mutex);
		INIT_DELAYED_WORK(&ports[i].timer, timer_expired);
	}
	mutex_lock(&switch_mutex);
	ib_set_client_data(ibdev, &ipath_mad_client, ports);
	mutex_unlock(&switch_mutex);
}

void ipath_diag_remove(struct ib_device *ibdev, void *ports)
{
	mutex_lock(&switch_mutex);
	if (ports)
		stop_all(ibdev, ports);
	ib_set_client_data(ibdev, &ipath_mad_client, NULL);
	mutex_unlock(&switch_mutex);
	kfree(ports);
}
