#include "alloc/object/acquire.h"

#include "accounting/stock/task.h"
#include "alloc/object/payment.h"
#include "alloc/object/trim.h"
#include "base/resident.h"

/* A cache's constructor may allocate meanwhile, so the outer request is put back afterwards. */
static bool try_reserve(reserve_fn *reserve, void *request, const struct charge *charge,
                        cgm_refusal *refusal)
{
    const struct charge *outer = this_payment.charge;

    this_payment.charge = charge;

    bool is_reserved = reserve(request, charge->owner, refusal);

    this_payment.charge = outer;
    return is_reserved;
}

/* Whether it would be refused even if we held nothing. Then a trim would only do harm. */
static bool is_impossible(cgm_refusal refusal, size_t bytes)
{
    if (refusal == CGM_REFUSED_BY_FOOTPRINT)
        return this_payment.refused_bytes > group_footprint_max(this_payment.refuser);
    if (refusal == CGM_REFUSED_BY_RESIDENT)
        return bytes > resident_max();
    return bytes > os_mapped_bytes() && !os_can_commit(bytes - os_mapped_bytes());
}

cgm_refusal memory_reserve(reserve_fn *reserve, void *request, const struct charge *charge)
{
    cgm_refusal refusal = CGM_REFUSED_BY_OS;
    uint32_t trimmed = 0;

    if (likely(try_reserve(reserve, request, charge, &refusal)))
        return CGM_REFUSED_NOTHING;
    if (is_impossible(refusal, charge->counter.bytes))
        return refusal;

    /* Once one limit has room, it may be the turn of another further up. */
    while (refusal == CGM_REFUSED_BY_FOOTPRINT) {
        if (trimmed != 0 && group_is_within(this_payment.refuser, trimmed))
            return refusal;
        trimmed = this_payment.refuser;
        own_slabs_trim(trimmed, charge->owner);
        if (try_reserve(reserve, request, charge, &refusal))
            return CGM_REFUSED_NOTHING;
    }
    charge_reclaim_early(charge);
    memory_trim();
    if (refusal == CGM_REFUSED_BY_OS)
        spans_unmap_free();
    return try_reserve(reserve, request, charge, &refusal) ? CGM_REFUSED_NOTHING : refusal;
}

bool memory_insist(reserve_fn *reserve, void *request, struct charge *charge)
{
    cgm_refusal refusal;

    while (unlikely((refusal = memory_reserve(reserve, request, charge)) != CGM_REFUSED_NOTHING)) {
        bool is_footprint = refusal == CGM_REFUSED_BY_FOOTPRINT;

        if (!charge_relieve(charge, refusal, is_footprint ? this_payment.refuser : 0,
                            is_footprint ? this_payment.refused_bytes : charge->counter.bytes))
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
    if (likely(charge_commit(charge))) {
        if (unlikely(charge->counter.overdrawn_levels != 0))
            this_task.overdraft_count++;
        return true;
    }
    if (unreserve != NULL)
        unreserve(request);
    return false;
}
