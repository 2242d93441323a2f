/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Maps the newest kernel's names, which the driver uses, to older ones. The
 * Makefile beside this file finds what the kernel lacks, and has the compiler
 * read this before each source. So it includes nothing: a source may have to
 * define pr_fmt() first.
 */
#ifndef IPATH_COMPAT_H
#define IPATH_COMPAT_H

#ifdef IPATH_LACKS_uninitialized
#define __uninitialized
#endif

#ifdef IPATH_LACKS_kmalloc_obj
#define kmalloc_obj(object, gfp)	kmalloc(sizeof(object), gfp)
#define kzalloc_obj(object, gfp)	kzalloc(sizeof(object), gfp)
#endif

#ifdef IPATH_LACKS_timer_delete_sync
#define timer_delete_sync		del_timer_sync
#endif

#ifdef IPATH_LACKS_hrtimer_setup
#define hrtimer_setup(timer, handler, clock, mode) do {	\
	struct hrtimer *__timer = (timer);		\
							\
	hrtimer_init(__timer, clock, mode);		\
	__timer->function = (handler);			\
} while (0)
#endif

#ifdef IPATH_LACKS_system_dfl_wq
#define system_dfl_wq			system_unbound_wq
#endif

#ifdef IPATH_LACKS_vm_flags_set
#define vm_flags_set(vma, flags)	((vma)->vm_flags |= (flags))
#endif

#ifdef IPATH_LACKS_ib_umem_get_va
#define ib_umem_get_va			ib_umem_get
#endif

#ifdef IPATH_LACKS_resize_user_cq
#define resize_user_cq			resize_cq
#endif

#ifdef IPATH_LACKS_ib_no_udata_io
#define ib_is_udata_in_empty(udata) ({ struct ib_udata *_in = (udata); \
	!_in || !_in->inlen || ib_is_udata_cleared(_in, 0, _in->inlen) ? 0 : -EOPNOTSUPP; })
#define ib_no_udata_io(udata) ({ struct ib_udata *_u = (udata); \
	ib_is_udata_in_empty(_u) ?: _u && clear_user(_u->outbuf, _u->outlen) ? -EFAULT : 0; })
#define ib_respond_udata(udata, response) ({ struct ib_udata *_u = (udata); \
	clear_user(_u->outbuf, _u->outlen) ? -EFAULT : \
	ib_copy_to_udata(_u, &(response), min(sizeof(response), _u->outlen)); })
#define ib_copy_validate_udata_in(udata, request, last) ({ struct ib_udata *_u = (udata); \
	_u->inlen < offsetofend(typeof(request), last) ? -EINVAL : \
	copy_struct_from_user(&(request), sizeof(request), _u->inbuf, _u->inlen); })
#endif

/* An operation or a flag that the core lacks goes to a field for objects that we do not have. */
#ifdef IPATH_LACKS_uverbs_robust_udata
#define uverbs_robust_udata		size_ib_mw
#endif

/*
 * A macro that bears the name of one of our functions changes its declaration
 * and its definition. It leaves alone the bare name in ib_device_ops.
 */
#ifdef IPATH_LACKS_resize_cq_unsigned
#define ipath_resize_cq(cq, ...)	ipath_resize_cq(cq, int entries, struct ib_udata *udata)
#endif

#ifdef IPATH_LACKS_pre_destroy_cq
#define pre_destroy_cq			size_ib_xrcd
enum { ipath_pre_destroy_cq };
#define ipath_pre_destroy_cq(...)	ipath_stop_cq(__VA_ARGS__)
#endif

#ifdef IPATH_LACKS_reg_user_mr_dmah
#define ipath_reg_user_mr(pd, start, length, iova, access, ...) \
	ipath_reg_user_mr(pd, start, length, iova, access, struct ib_udata *udata)
#endif

#ifdef IPATH_LACKS_create_cq_bundle
struct ib_cq;
struct ib_cq_init_attr;
struct ib_udata;
struct uverbs_attr_bundle;

int ipath_create_cq_bundle(struct ib_cq *ibcq, const struct ib_cq_init_attr *attr,
			   struct uverbs_attr_bundle *attrs);

/* The core passes NULL or a bundle's driver_udata, which is the bundle's first member. */
static inline int ipath_create_cq(struct ib_cq *ibcq, const struct ib_cq_init_attr *attr,
				  struct ib_udata *udata)
{
	return ipath_create_cq_bundle(ibcq, attr, (struct uverbs_attr_bundle *)udata);
}

#define ipath_create_cq(...)		ipath_create_cq_bundle(__VA_ARGS__)
#endif

#endif
