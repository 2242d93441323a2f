// SPDX-License-Identifier: GPL-2.0
/*
 * Multicast. The table holds one member for each attachment, hashed by group; a
 * group is nothing but its members. A receive batch walks it without a lock.
 */
#include <linux/rhashtable.h>

#include "port/port.h"

struct group_key {
	union ib_gid mgid;
	u16 lid;
};

struct member {
	struct rhlist_head node;
	struct group_key group;
	struct ipath_qp *qp;
	struct rcu_head rcu;
};

static const struct rhashtable_params table_params = {
	.key_offset = offsetof(struct member, group),
	.key_len = offsetofend(struct group_key, lid),
	.head_offset = offsetof(struct member, node),
	.automatic_shrinking = true,
};

int ipath_mcast_init(struct ipath_mcast_table *table)
{
	mutex_init(&table->lock);
	return rhltable_init(&table->members, &table_params);
}

void ipath_mcast_destroy(struct ipath_mcast_table *table)
{
	rhltable_destroy(&table->members);
}

static struct rhlist_head *mcast_lookup(struct ipath_device *dev, const union ib_gid *mgid, u16 lid)
{
	const struct group_key group = { *mgid, lid };

	return rhltable_lookup(&dev->mcast.members, &group, table_params);
}

void ipath_mcast_receive(struct ipath_rx *rx, const struct ipath_packet *packet)
{
	struct rhlist_head *node, *members = mcast_lookup(packet->port->dev, &packet->grh->dgid,
							  be16_to_cpu(packet->lrh->dlid));
	struct member *member;

	rhl_for_each_entry_rcu(member, node, members, node) {
		if (READ_ONCE(ipath_qp_path(member->qp)->port) != packet->port->index)
			continue;
		ipath_rx_deliver(rx, member->qp, packet);
		rx->work++;
	}
}

/* Returns the membership of @qp, if it has one, and counts the group's members in @size. */
static struct member *mcast_find(struct ipath_qp *qp, const union ib_gid *mgid, u16 lid,
				 unsigned int *size)
{
	struct member *member, *found = NULL;
	struct rhlist_head *node, *members;

	lockdep_assert_held(&qp->dev->mcast.lock);
	*size = 0;
	guard(rcu)();
	members = mcast_lookup(qp->dev, mgid, lid);
	rhl_for_each_entry_rcu(member, node, members, node) {
		++*size;
		if (member->qp == qp)
			found = member;
	}
	return found;
}

int ipath_attach_mcast(struct ib_qp *ibqp, union ib_gid *mgid, u16 lid)
{
	struct ipath_qp *qp = to_ipath_qp(ibqp);
	struct ipath_mcast_table *table = &qp->dev->mcast;
	struct ib_device *ibdev = ibqp->device;
	struct member *member;
	unsigned int size;
	int err;

	guard(mutex)(&table->lock);
	if (mcast_find(qp, mgid, lid, &size))
		return 0;
	if (ipath_over(ibdev, "the group's size", size + 1, IPATH_MAX_GROUP_QPS) ||
	    ipath_over(ibdev, "the number of attachments", table->member_count + 1,
		       IPATH_MAX_MCAST_MEMBERS) ||
	    ipath_over(ibdev, "the number of groups", table->group_count + !size,
		       IPATH_MAX_MCAST_GROUPS))
		return -ENOMEM;

	member = kmalloc_obj(*member, GFP_KERNEL_ACCOUNT);
	if (!member)
		return -ENOMEM;
	member->group = (struct group_key){ *mgid, lid };
	member->qp = qp;
	err = rhltable_insert(&table->members, &member->node, table_params);
	if (err) {
		kfree(member);
		return err;
	}

	table->group_count += !size;
	table->member_count++;
	qp->mcast_groups++;
	return 0;
}

int ipath_detach_mcast(struct ib_qp *ibqp, union ib_gid *gid, u16 lid)
{
	struct ipath_qp *qp = to_ipath_qp(ibqp);
	struct ipath_mcast_table *table = &qp->dev->mcast;
	struct member *member;
	unsigned int size;

	scoped_guard(mutex, &table->lock) {
		member = mcast_find(qp, gid, lid, &size);
		if (!member)
			return ipath_refuse(ibqp->device, -EINVAL,
					    "QP %u is not in %pI6c at LID %#x",
					    ibqp->qp_num, gid->raw, lid);
		rhltable_remove(&table->members, &member->node, table_params);
		table->group_count -= size == 1;
		table->member_count--;
		qp->mcast_groups--;
	}

	ipath_rx_synchronize(qp->dev);
	/* The hash table's own worker may still be looking at @member. */
	kfree_rcu(member, rcu);
	return 0;
}

bool ipath_mcast_attached(struct ipath_qp *qp)
{
	guard(mutex)(&qp->dev->mcast.lock);
	return qp->mcast_groups;
}
