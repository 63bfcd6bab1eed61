#include "alloc/object/acquire.h"

#include "accounting/stock/task.h"
#include "alloc/object/thread.h"
#include "alloc/page/span_purge.h"
#include "alloc/slab/kmem_cache.h"

void memory_trim(void)
{
    if (this_thread != &no_thread)
        heap_trim(&this_thread->heap);
    kmem_caches_trim();
    span_cache_flush_all();
    spans_purge();
}

cgm_refusal memory_reserve(reserve_fn *reserve, void *request, const struct charge *charge)
{
    cgm_refusal refusal = CGM_REFUSED_BY_OS;

    if (likely(reserve(request, charge->owner, &refusal)))
        return CGM_REFUSED_NOTHING;
    charge_reclaim_early(charge);
    memory_trim();
    if (refusal == CGM_REFUSED_BY_OS)
        spans_unmap_free();
    return reserve(request, charge->owner, &refusal) ? CGM_REFUSED_NOTHING : refusal;
}

bool acquire(struct charge *charge, reserve_fn *reserve, unreserve_fn *unreserve, void *request)
{
    if (!charge_begin(charge))
        return false;

    cgm_refusal refusal = memory_reserve(reserve, request, charge);

    if (unlikely(refusal != CGM_REFUSED_NOTHING)) {
        charge_cancel(charge);
        task_refuse(refusal, 0);
        return false;
    }
    if (likely(charge_commit(charge)))
        return true;
    if (unreserve != NULL)
        unreserve(request);
    return false;
}
