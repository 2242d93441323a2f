// SPDX-License-Identifier: GPL-2.0
/*
 * The verbs that make and free memory regions. A region holds kernel addresses;
 * what the chip reads of it is mapped when a packet is queued.
 */
#include <rdma/ib_umem.h>

#include "verbs/verbs.h"

#define KNOWN_ACCESS	(IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_READ | \
			 IB_ACCESS_REMOTE_ATOMIC | IB_ACCESS_MW_BIND | IB_ACCESS_HUGETLB | \
			 IB_ACCESS_OPTIONAL)

static struct ipath_mr *mr_alloc(struct ib_pd *pd, enum ipath_mr_kind kind, size_t pages)
{
	struct ipath_mr *mr = kzalloc_obj(*mr, GFP_KERNEL_ACCOUNT);

	if (!mr)
		return NULL;
	mr->pages = kvmalloc_array(pages, sizeof(*mr->pages), GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	if (!mr->pages) {
		kfree(mr);
		return NULL;
	}
	rwlock_init(&mr->lock);
	mr->pd = pd;
	mr->kind = kind;
	mr->valid = kind != IPATH_MR_FAST;
	return mr;
}

static void mr_free(struct ipath_mr *mr)
{
	ib_umem_release(mr->umem);
	kvfree(mr->pages);
	/* A lookup may have found it, and be about to fail to take a reference. */
	kfree_rcu(mr, rcu);
}

static struct ib_mr *mr_publish(struct ib_pd *pd, struct ipath_mr *mr)
{
	int err = ipath_key_add(to_ipath(pd->device), mr);

	if (!err)
		return &mr->ibmr;
	mr_free(mr);
	return ERR_PTR(err);
}

static struct ib_mr *pageless_region(struct ib_pd *pd, enum ipath_mr_kind kind, u64 length,
				     int access)
{
	struct ipath_mr *mr = mr_alloc(pd, kind, 0);

	if (!mr)
		return ERR_PTR(-ENOMEM);
	mr->access = access;
	mr->length = length;
	return mr_publish(pd, mr);
}

struct ib_mr *ipath_get_dma_mr(struct ib_pd *pd, int access)
{
	return pageless_region(pd, IPATH_MR_DMA, U64_MAX, access);
}

struct ib_mr *ipath_reg_user_mr(struct ib_pd *pd, u64 start, u64 length, u64 iova, int access,
				struct ib_dmah *dmah, struct ib_udata *udata)
{
	int err = ib_no_udata_io(udata);
	struct sg_page_iter iter;
	struct ib_umem *umem;
	struct ipath_mr *mr;

	if (err)
		return ERR_PTR(err);
	if (access & ~KNOWN_ACCESS)
		return ERR_PTR(ipath_refuse(pd->device, -EOPNOTSUPP, "access has unknown bits %#x",
					    access & ~KNOWN_ACCESS));
	if (!length)
		return pageless_region(pd, IPATH_MR_USER, 0, access);
	if (iova + (length - 1) < iova)
		return ERR_PTR(ipath_refuse(pd->device, -EINVAL, "iova and length wrap round"));

	umem = ib_umem_get_va(pd->device, start, length, access);
	if (IS_ERR(umem))
		return ERR_CAST(umem);

	mr = mr_alloc(pd, IPATH_MR_USER, ib_umem_num_pages(umem));
	if (!mr) {
		ib_umem_release(umem);
		return ERR_PTR(-ENOMEM);
	}
	for_each_sgtable_page(&umem->sgt_append.sgt, &iter, 0)
		mr->pages[mr->page_count++] = page_address(sg_page_iter_page(&iter));

	mr->umem = umem;
	mr->access = access;
	mr->page_shift = PAGE_SHIFT;
	mr->offset = ib_umem_offset(umem);
	mr->iova = iova;
	mr->length = length;
	return mr_publish(pd, mr);
}

struct ib_mr *ipath_alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 max_pages)
{
	struct ipath_mr *mr;

	if (type != IB_MR_TYPE_MEM_REG)
		return ERR_PTR(ipath_refuse(pd->device, -EOPNOTSUPP, "mr_type must be MEM_REG"));
	if (ipath_over(pd->device, "max_num_sg", max_pages, IPATH_MAX_FAST_PAGES))
		return ERR_PTR(-EINVAL);

	mr = mr_alloc(pd, IPATH_MR_FAST, max_pages);
	if (!mr)
		return ERR_PTR(-ENOMEM);
	mr->max_pages = max_pages;
	return mr_publish(pd, mr);
}

static int add_page(struct ib_mr *ibmr, u64 address)
{
	struct ipath_mr *mr = to_ipath_mr(ibmr);

	if (mr->page_count == mr->max_pages)
		return -ENOMEM;
	mr->pages[mr->page_count++] = (void *)(uintptr_t)address;
	return 0;
}

/* This invalidates the region, so that its old key never reaches the new pages. */
int ipath_map_mr_sg(struct ib_mr *ibmr, struct scatterlist *sg, int count, unsigned int *offset)
{
	struct ipath_mr *mr = to_ipath_mr(ibmr);
	unsigned long flags;
	int mapped;

	if (mr->kind != IPATH_MR_FAST || !is_power_of_2(ibmr->page_size))
		return ipath_refuse(ibmr->device, -EINVAL,
				    "mapping needs a fast region, and a page_size of 2^n");

	write_lock_irqsave(&mr->lock, flags);
	mr->valid = false;
	mr->page_count = 0;
	mapped = ib_sg_to_pages(ibmr, sg, count, offset, add_page);
	mr->page_shift = ilog2(ibmr->page_size);
	mr->offset = ibmr->iova & (ibmr->page_size - 1);
	/* 0 says that a part of the first entry has been mapped. */
	mr->length = mapped >= 0 ? ibmr->length : 0;
	write_unlock_irqrestore(&mr->lock, flags);
	return mapped;
}

int ipath_dereg_mr(struct ib_mr *ibmr, struct ib_udata *udata)
{
	struct ipath_mr *mr = to_ipath_mr(ibmr);
	int err = ib_no_udata_io(udata);

	if (err)
		return err;
	ipath_key_remove(to_ipath(ibmr->device), mr);
	mr_free(mr);
	return 0;
}
