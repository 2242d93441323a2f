// SPDX-License-Identifier: GPL-2.0
/*
 * The verbs that make and free memory regions. A region holds kernel addresses. A user's
 * region is mapped for the card here if it can be, and any other for each packet.
 */
#include <linux/sched/signal.h>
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
	if (mr->bus_pages)
		dma_unmap_sgtable(mr->pd->device->dev.parent, &mr->umem->sgt_append.sgt,
				  DMA_TO_DEVICE, 0);
	kvfree(mr->bus_pages);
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

static void note_pages(void **next, struct sg_table *table)
{
	struct scatterlist *sg;
	unsigned int i;

	for_each_sgtable_sg(table, sg, i) {
		void *page = sg_virt(sg), *end = page + sg->length;

		for (; page < end; page += PAGE_SIZE)
			*next++ = page;
	}
}

/* A page takes four bytes, so this fails unless all lie in one aligned span of 2^32 pages. */
static bool note_bus_pages(struct ipath_mr *mr, struct sg_table *table)
{
	u32 *next = mr->bus_pages, i;
	struct scatterlist *sg;

	mr->bus_base = round_down((u64)sg_dma_address(table->sgl), BIT_ULL(32 + PAGE_SHIFT));
	for_each_sgtable_dma_sg(table, sg, i) {
		u64 page = (u64)(sg_dma_address(sg) - mr->bus_base) >> PAGE_SHIFT;
		u64 end = page + (sg_dma_len(sg) >> PAGE_SHIFT);

		if (end > BIT_ULL(32))
			return false;
		while (page < end)
			*next++ = page++;
	}
	return true;
}

/* A mapping may last only if the card sees what the CPU writes later, so never with a bounce. */
static void map_for_card(struct device *dev, struct ipath_mr *mr)
{
	struct sg_table *table = &mr->umem->sgt_append.sgt;

	if (dma_max_mapping_size(dev) != SIZE_MAX ||
	    dma_map_sgtable(dev, table, DMA_TO_DEVICE, DMA_ATTR_NO_WARN))
		return;
	if (!dma_need_sync(dev, sg_dma_address(table->sgl)))
		mr->bus_pages = kvmalloc_array(mr->page_count, sizeof(*mr->bus_pages),
					       GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	if (mr->bus_pages && note_bus_pages(mr, table))
		return;
	kvfree(mr->bus_pages);
	mr->bus_pages = NULL;
	dma_unmap_sgtable(dev, table, DMA_TO_DEVICE, 0);
}

struct ib_mr *ipath_reg_user_mr(struct ib_pd *pd, u64 start, u64 length, u64 iova, int access,
				struct ib_dmah *dmah, struct ib_udata *udata)
{
	int err = ib_no_udata_io(udata);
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
		return ipath_refuse(pd->device, ERR_CAST(umem),
				    "cannot pin %llu bytes at %#llx (%pe); RLIMIT_MEMLOCK is %lu",
				    length, start, umem, rlimit(RLIMIT_MEMLOCK));

	mr = mr_alloc(pd, IPATH_MR_USER, ib_umem_num_pages(umem));
	if (!mr) {
		ib_umem_release(umem);
		return ERR_PTR(-ENOMEM);
	}
	note_pages(mr->pages, &umem->sgt_append.sgt);
	mr->page_count = ib_umem_num_pages(umem);
	mr->umem = umem;
	mr->access = access;
	mr->page_shift = PAGE_SHIFT;
	mr->offset = ib_umem_offset(umem);
	mr->iova = iova;
	mr->length = length;
	if (length > IPATH_MAX_PIO_PAYLOAD)
		map_for_card(pd->device->dev.parent, mr);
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
