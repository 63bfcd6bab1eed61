#include "alloc/object/acquire.h"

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

bool memory_insist(reserve_fn *reserve, void *request, struct charge *charge)
{
    cgm_refusal refusal;

    while (unlikely((refusal = memory_reserve(reserve, request, charge)) != CGM_REFUSED_NOTHING)) {
        if (!charge_relieve(charge, refusal, 0, charge->counter.bytes))
            return false;
    }
    return true;
}

bool acquire(struct charge *charge, reserve_fn *reserve, unreserve_fn *unreserve, void *request)
{
    charge->trim = memory_trim;
    if (!charge_begin(charge))
        return false;
    if (unlikely(!memory_insist(reserve, request, charge))) {
        charge_cancel(charge);
        return false;
    }
    if (likely(charge_commit(charge)))
        return true;
    if (unreserve != NULL)
        unreserve(request);
    return false;
}
