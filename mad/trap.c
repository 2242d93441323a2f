// SPDX-License-Identifier: GPL-2.0
/*
 * Traps: tells the subnet manager of key violations and local changes. A port
 * holds one notice of each kind, and sends it until it is repressed. However
 * many are pending, it sends at most one trap in each subnet timeout, so that a
 * flood of bad packets is no flood of traps. Notices are raised in any context.
 */
#include "mad/agent.h"

#define SHORTEST_INTERVAL	(HZ / 10)
/* A subnet timeout that has been lowered takes effect within this time. */
#define LONGEST_SLEEP		HZ
#define LOCAL_CHANGES		BIT(0)

#define NOTICE(type, number)	{ .generic_type = (type), .trap_num = (number) }

/* Completes @notice, which has its type, number and details, and has it sent. Any context. */
static void trap_raise(struct ipath_port *port, enum ipath_trap_kind kind,
		       struct ib_mad_notice_attr *notice)
{
	struct ipath_traps *traps = &port->traps;
	struct ipath_trap *trap = &traps->slots[kind];
	unsigned long flags;

	spin_lock_irqsave(&traps->lock, flags);
	/* A pending violation is kept, but a pending change gives way to a newer one. */
	if (!traps->agent || READ_ONCE(port->state) != IB_PORT_ACTIVE ||
	    (trap->tid && notice->generic_type == IB_NOTICE_TYPE_SECURITY))
		goto out;

	/* The newer notice must still tell of a new node description. */
	if (trap->tid && kind == IPATH_TRAP_CHANGE) {
		notice->details.ntc_144.local_changes |= trap->notice.details.ntc_144.local_changes;
		notice->details.ntc_144.change_flags |= trap->notice.details.ntc_144.change_flags;
	}
	notice->prod_type_lsb = IB_NOTICE_PROD_CA;
	notice->issuer_lid = cpu_to_be16(READ_ONCE(port->lid));
	trap->notice = *notice;
	trap->tid = cpu_to_be64((u64)traps->agent->hi_tid << 32 | (++traps->serial ?: 1));
	queue_delayed_work(system_dfl_wq, &traps->work, 0);
out:
	spin_unlock_irqrestore(&traps->lock, flags);
}

void ipath_trap_change(struct ipath_port *port, bool description)
{
	struct ib_mad_notice_attr notice = NOTICE(IB_NOTICE_TYPE_INFO, IB_NOTICE_TRAP_CAP_MASK_CHG);

	lockdep_assert_held(&port->mutex);
	notice.details.ntc_144.lid = cpu_to_be16(port->lid);
	notice.details.ntc_144.new_cap_mask = cpu_to_be32(port->capabilities);
	if (description) {
		port->renamed = port->state != IB_PORT_ACTIVE;
		notice.details.ntc_144.local_changes = LOCAL_CHANGES;
		notice.details.ntc_144.change_flags = IB_NOTICE_TRAP_NODE_DESC_CHG;
	}
	trap_raise(port, IPATH_TRAP_CHANGE, &notice);
}

void ipath_trap_system_guid(struct ipath_port *port)
{
	struct ib_mad_notice_attr notice = NOTICE(IB_NOTICE_TYPE_INFO, IB_NOTICE_TRAP_SYS_GUID_CHG);

	lockdep_assert_held(&port->mutex);
	port->new_system_guid = port->state != IB_PORT_ACTIVE;
	notice.details.ntc_145.lid = cpu_to_be16(port->lid);
	notice.details.ntc_145.new_sys_guid = READ_ONCE(port->dev->system_guid);
	trap_raise(port, IPATH_TRAP_SYSTEM_GUID, &notice);
}

/*
 * Reports a node description or system image GUID that changed before the port was
 * Active: the subnet manager may have read the old one. The capabilities need no
 * trap, since they are in the response to the Set that activates the port.
 */
void ipath_traps_activate(struct ipath_port *port)
{
	if (port->renamed)
		ipath_trap_change(port, true);
	if (port->new_system_guid)
		ipath_trap_system_guid(port);
}

void ipath_trap_mkey(struct ipath_port *port, const struct ib_smp *smp, u16 slid, __be64 mkey)
{
	struct ib_mad_notice_attr notice = NOTICE(IB_NOTICE_TYPE_SECURITY, IB_NOTICE_TRAP_BAD_MKEY);
	typeof(notice.details.ntc_256) *details = &notice.details.ntc_256;
	u8 hops = min_t(u8, smp->hop_cnt, sizeof(details->dr_rtn_path));

	details->lid = cpu_to_be16(slid);
	details->method = smp->method;
	details->attr_id = smp->attr_id;
	details->attr_mod = smp->attr_mod;
	details->mkey = mkey;
	if (smp->mgmt_class == IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE) {
		details->dr_slid = smp->dr_slid;
		details->dr_trunc_hop = IB_NOTICE_TRAP_DR_NOTICE | hops |
					(hops < smp->hop_cnt ? IB_NOTICE_TRAP_DR_TRUNC : 0);
		memcpy(details->dr_rtn_path, smp->return_path + 1, hops);
	}
	trap_raise(port, IPATH_TRAP_MKEY, &notice);
}

/* Any context. @fault is the counter of P_Key or of Q_Key violations. */
void ipath_trap_violation(const struct ipath_qp *qp, const struct ipath_packet *packet,
			  enum ipath_stat fault)
{
	bool bad_pkey = fault == IPATH_PKEY_VIOLATIONS;
	__be16 number = bad_pkey ? IB_NOTICE_TRAP_BAD_PKEY : IB_NOTICE_TRAP_BAD_QKEY;
	struct ib_mad_notice_attr notice = NOTICE(IB_NOTICE_TYPE_SECURITY, number);
	typeof(notice.details.ntc_257_258) *details = &notice.details.ntc_257_258;
	u32 sl = FIELD_GET(LRH_SL, be16_to_cpu(packet->lrh->control));
	const struct ipath_deth *deth = packet->extra;
	/* A CNP has no DETH, even for a UD QP. */
	bool datagram = (packet->bth->opcode & OPCODE_TRANSPORT) == IB_OPCODE_UD;
	u32 source = datagram ? be32_to_cpu(deth->qpn) : qp->attr.remote_qpn;

	details->lid1 = packet->lrh->slid;
	details->lid2 = packet->lrh->dlid;
	details->key = bad_pkey ? cpu_to_be32(be16_to_cpu(packet->bth->pkey)) : deth->qkey;
	details->sl_qp1 = cpu_to_be32(sl << 28 | (source & IPATH_QPN_MASK));
	details->qp2 = cpu_to_be32(qp->ibqp.qp_num);
	if (packet->grh) {
		details->gid1 = packet->grh->sgid;
		details->gid2 = packet->grh->dgid;
	}
	trap_raise(packet->port, bad_pkey ? IPATH_TRAP_PKEY : IPATH_TRAP_QKEY, &notice);
}

void ipath_trap_repress(struct ipath_port *port, __be64 tid)
{
	unsigned int i;

	scoped_guard(spinlock_irq, &port->traps.lock)
		for (i = 0; i < IPATH_TRAP_KINDS; i++)
			if (port->traps.slots[i].tid == tid)
				port->traps.slots[i].tid = 0;
}

static void trap_release(struct ib_mad_send_buf *buffer)
{
	if (!IS_ERR(buffer->ah))
		rdma_destroy_ah(buffer->ah, 0);
	ib_free_send_mad(buffer);
}

static void trap_sent(struct ib_mad_agent *agent, struct ib_mad_send_wc *wc)
{
	trap_release(wc->send_buf);
}

/* Any response can name our agent in its TID, and without a handler ib_core logs each. */
static void trap_received(struct ib_mad_agent *agent, struct ib_mad_send_buf *request,
			  struct ib_mad_recv_wc *wc)
{
	ib_free_recv_mad(wc);
}

/* A trap that fails to go is sent again, like one that is lost. */
static void trap_send(struct ib_mad_agent *agent, struct rdma_ah_attr *manager,
		      const struct ipath_trap *trap)
{
	struct ib_mad_send_buf *buffer;
	struct ib_smp *smp;

	buffer = ib_create_send_mad(agent, 0, 0, 0, IB_MGMT_MAD_HDR, IB_MGMT_MAD_DATA, GFP_KERNEL,
				    IB_MGMT_BASE_VERSION);
	if (IS_ERR(buffer))
		return;

	smp = buffer->mad;
	smp->base_version = IB_MGMT_BASE_VERSION;
	smp->mgmt_class = IB_MGMT_CLASS_SUBN_LID_ROUTED;
	smp->class_version = 1;
	smp->method = IB_MGMT_METHOD_TRAP;
	smp->tid = trap->tid;
	smp->attr_id = IB_SMP_ATTR_NOTICE;
	memcpy(smp->data, &trap->notice, sizeof(smp->data));
	buffer->ah = rdma_create_ah(agent->qp->pd, manager, RDMA_CREATE_AH_SLEEPABLE);
	if (IS_ERR(buffer->ah) || ib_post_send_mad(buffer, NULL))
		trap_release(buffer);
}

static void trap_send_next(struct work_struct *work)
{
	struct ipath_port *port = container_of(work, struct ipath_port, traps.work.work);
	struct rdma_ah_attr manager = { .type = RDMA_AH_ATTR_TYPE_IB, .port_num = port->index + 1 };
	struct ipath_traps *traps = &port->traps;
	struct ipath_trap trap = {};
	struct ib_mad_agent *agent;
	unsigned long interval;
	unsigned int i;
	bool active, early;

	mutex_lock(&port->mutex);
	rdma_ah_set_dlid(&manager, port->sm_lid);
	rdma_ah_set_sl(&manager, port->sm_sl);
	interval = max_t(unsigned long, nsecs_to_jiffies(4096ULL << port->subnet_timeout) + 1,
			 SHORTEST_INTERVAL);
	active = port->state == IB_PORT_ACTIVE && port->sm_lid;
	mutex_unlock(&port->mutex);

	spin_lock_irq(&traps->lock);
	agent = traps->agent;
	early = traps->resting && time_before(jiffies, traps->last_sent + interval);
	for (i = 0; agent && !early && i < IPATH_TRAP_KINDS && !trap.tid; i++) {
		traps->turn = (traps->turn + 1) % IPATH_TRAP_KINDS;
		trap = traps->slots[traps->turn];
	}
	if (trap.tid)
		traps->last_sent = jiffies;
	traps->resting = early || trap.tid;
	if (agent && traps->resting)
		mod_delayed_work(system_dfl_wq, &traps->work,
				 clamp_t(long, traps->last_sent + interval - jiffies, 1,
					 LONGEST_SLEEP));
	spin_unlock_irq(&traps->lock);

	if (trap.tid && active)
		trap_send(agent, &manager, &trap);
}

void ipath_traps_init(struct ipath_port *port)
{
	spin_lock_init(&port->traps.lock);
	INIT_DELAYED_WORK(&port->traps.work, trap_send_next);
}

/* Forgets the pending notices, and returns the earlier agent. */
static struct ib_mad_agent *trap_swap_agent(struct ipath_traps *traps, struct ib_mad_agent *agent)
{
	spin_lock_irq(&traps->lock);
	swap(agent, traps->agent);
	memset(traps->slots, 0, sizeof(traps->slots));
	spin_unlock_irq(&traps->lock);
	return agent;
}

void ipath_traps_stop(struct ib_device *ibdev)
{
	u32 port_num;

	rdma_for_each_port(ibdev, port_num) {
		struct ipath_traps *traps = &ipath_port(ibdev, port_num)->traps;
		struct ib_mad_agent *agent = trap_swap_agent(traps, NULL);

		cancel_delayed_work_sync(&traps->work);
		if (agent)
			ib_unregister_mad_agent(agent);
	}
}

void ipath_traps_start(struct ib_device *ibdev)
{
	struct ib_mad_agent *agent;
	u32 port_num;

	rdma_for_each_port(ibdev, port_num) {
		agent = ib_register_mad_agent(ibdev, port_num, IB_QPT_SMI, NULL, 0, trap_sent,
					      trap_received, NULL, 0);
		if (IS_ERR(agent)) {
			ibdev_warn(ibdev, "cannot send traps: error %ld\n", PTR_ERR(agent));
			ipath_traps_stop(ibdev);
			return;
		}
		trap_swap_agent(&ipath_port(ibdev, port_num)->traps, agent);
	}
}
