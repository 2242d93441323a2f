/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The verbs, for the table of operations and for each other.
 */
#ifndef IPATH_VERBS_VERBS_H
#define IPATH_VERBS_VERBS_H

#include <rdma/uverbs_ioctl.h>

#include "ipath_rc.h"

/* Counts an object in, unless there are @limit already. */
static inline int ipath_quota_take(struct ib_device *ibdev, const char *objects, atomic_t *count,
				   int limit)
{
	if (atomic_add_unless(count, 1, limit))
		return 0;
	return ipath_refuse(ibdev, -ENOMEM, "the device has its %d %s already", limit, objects);
}

/* verbs/ah.c */
int ipath_path_check(struct ib_device *ibdev, const struct rdma_ah_attr *attr);
void ipath_path_set(struct ipath_path *path, const struct rdma_ah_attr *attr);
void ipath_path_get(const struct ipath_path *path, struct rdma_ah_attr *attr);
int ipath_create_ah(struct ib_ah *ibah, struct rdma_ah_init_attr *init, struct ib_udata *udata);
int ipath_query_ah(struct ib_ah *ibah, struct rdma_ah_attr *attr);
int ipath_destroy_ah(struct ib_ah *ibah, u32 flags);

/* verbs/cq.c */
int ipath_create_cq(struct ib_cq *ibcq, const struct ib_cq_init_attr *attr,
		    struct uverbs_attr_bundle *attrs);
int ipath_destroy_cq(struct ib_cq *ibcq, struct ib_udata *udata);
int ipath_resize_cq(struct ib_cq *ibcq, unsigned int entries, struct ib_udata *udata);

/* verbs/device.c */
int ipath_verbs_register(struct ipath_device *dev);

/* verbs/modify.c */
int ipath_modify_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask, struct ib_udata *udata);
int ipath_query_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		   struct ib_qp_init_attr *init);
void ipath_qp_reset(struct ipath_qp *qp);

/* verbs/mr.c */
struct ib_mr *ipath_get_dma_mr(struct ib_pd *pd, int access);
struct ib_mr *ipath_reg_user_mr(struct ib_pd *pd, u64 start, u64 length, u64 iova, int access,
				struct ib_dmah *dmah, struct ib_udata *udata);
struct ib_mr *ipath_alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 max_pages);
int ipath_map_mr_sg(struct ib_mr *ibmr, struct scatterlist *sg, int count, unsigned int *offset);
int ipath_dereg_mr(struct ib_mr *ibmr, struct ib_udata *udata);

/* verbs/post.c */
int ipath_post_send(struct ib_qp *ibqp, const struct ib_send_wr *wr, const struct ib_send_wr **bad);
int ipath_post_recv(struct ib_qp *ibqp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad);
int ipath_post_srq_recv(struct ib_srq *ibsrq, const struct ib_recv_wr *wr,
			const struct ib_recv_wr **bad);

/* verbs/qp.c */
int ipath_create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *init, struct ib_udata *udata);
int ipath_destroy_qp(struct ib_qp *ibqp, struct ib_udata *udata);
int ipath_fill_res_qp_entry(struct sk_buff *message, struct ib_qp *ibqp);

/* verbs/ring.c */
int ipath_rq_create(struct ipath_rq *rq, u32 entries, u32 max_sge, struct ib_udata *udata);

/* verbs/srq.c */
int ipath_create_srq(struct ib_srq *ibsrq, struct ib_srq_init_attr *init, struct ib_udata *udata);
int ipath_modify_srq(struct ib_srq *ibsrq, struct ib_srq_attr *attr, enum ib_srq_attr_mask mask,
		     struct ib_udata *udata);
int ipath_query_srq(struct ib_srq *ibsrq, struct ib_srq_attr *attr);
int ipath_destroy_srq(struct ib_srq *ibsrq, struct ib_udata *udata);

/* verbs/sysfs.c */
extern const struct attribute_group ipath_device_group;
extern const struct attribute_group *ipath_port_groups[];

#endif
