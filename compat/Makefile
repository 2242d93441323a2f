# SPDX-License-Identifier: GPL-2.0
#
# Finds what the kernel's headers lack, for compat.h. Distributions backport,
# so the version number does not tell. The driver's Makefile includes this one.

ipath-compat := $(dir $(lastword $(MAKEFILE_LIST)))

# $(call ipath-probe,NAME,HEADER,PATTERN) is NAME unless the header matches. A match may span lines.
ipath-probe = $(shell grep -qszE '$(3)' $(srctree)/include/$(2) || echo $(1))

ipath-lacks := \
	$(call ipath-probe,uninitialized,linux/compiler_attributes.h,define\s+__uninitialized\b) \
	$(call ipath-probe,unaligned_h,linux/unaligned.h,get_unaligned) \
	$(call ipath-probe,kmalloc_obj,linux/slab.h,define\s+kmalloc_obj\b) \
	$(call ipath-probe,timer_delete_sync,linux/timer.h,int timer_delete_sync\b) \
	$(call ipath-probe,hrtimer_setup,linux/hrtimer.h,void hrtimer_setup\b) \
	$(call ipath-probe,system_dfl_wq,linux/workqueue.h,\*system_dfl_wq\b) \
	$(call ipath-probe,vm_flags_set,linux/mm.h,void vm_flags_set\b) \
	$(call ipath-probe,ib_umem_get_va,rdma/ib_umem.h,\*\s*ib_umem_get_va\b) \
	$(call ipath-probe,ib_no_udata_io,rdma/uverbs_ioctl.h,int ib_no_udata_io\b) \
	$(call ipath-probe,uverbs_robust_udata,rdma/ib_verbs.h,uverbs_robust_udata) \
	$(call ipath-probe,pre_destroy_cq,rdma/ib_verbs.h,\*pre_destroy_cq\b) \
	$(call ipath-probe,resize_user_cq,rdma/ib_verbs.h,\*resize_user_cq\b) \
	$(call ipath-probe,resize_cq_unsigned,rdma/ib_verbs.h,\*resize_(user_)?cq\b[^;]*unsigned) \
	$(call ipath-probe,reg_user_mr_dmah,rdma/ib_verbs.h,\*reg_user_mr\b[^;]*ib_dmah) \
	$(call ipath-probe,create_cq_bundle,rdma/ib_verbs.h,\*create_cq\b[^;]*uverbs_attr_bundle)

subdir-ccflags-y += -I$(ipath-compat) -include $(ipath-compat)compat.h
subdir-ccflags-y += $(addprefix -DIPATH_LACKS_,$(ipath-lacks))

# For make in-tree, which asks without kbuild.
ifeq ($(obj),)
.PHONY: lacks
lacks:
	@echo $(ipath-lacks)
endif
