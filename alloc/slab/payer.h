/*
 * payer.h: who pays for pages.
 *
 * An owner with slabs of its own pays for their resident pages, and for its spans. Pages that
 * tenants share have OWNER_NONE as their payer, and cost nothing here. What has been paid keeps
 * the payer in use, so a refund must be the last thing that is done in its name.
 */
#ifndef ALLOC_SLAB_PAYER_H
#define ALLOC_SLAB_PAYER_H

#include "alloc/page/page_heap.h"
#include "base/owner.h"
#include "base/resident.h"

/* Set at start-up by the layer that knows what an owner is. Called under any lock of this one. */
INTERNAL struct payer_calls {
    bool (*pay)(owner_id payer, size_t bytes);
    void (*refund)(owner_id payer, size_t bytes);
    void (*keep)(owner_id payer); /* Keeps it in use, with nothing paid. */
    void (*let_go)(owner_id payer);
    bool (*is_limited)(owner_id payer);
    bool (*is_dying)(owner_id payer);
    uint64_t (*cache_max)(owner_id payer); /* What one of its heaps may keep in free spans. */
} payer_calls;

static inline bool payer_pay(owner_id payer, size_t bytes, cgm_refusal *refusal)
{
    if (payer == OWNER_NONE || bytes == 0 || payer_calls.pay(payer, bytes))
        return true;
    *refusal = CGM_REFUSED_BY_FOOTPRINT;
    return false;
}

static inline void payer_refund(owner_id payer, size_t bytes)
{
    if (payer != OWNER_NONE && bytes != 0)
        payer_calls.refund(payer, bytes);
}

/* A payer with a limit on its pages neither takes dirty ones nor leaves any behind. */
static inline bool payer_is_limited(owner_id payer)
{
    return payer != OWNER_NONE && payer_calls.is_limited(payer);
}

/* Under any limit on pages, its heaps take and keep no more than they need. */
static inline bool payer_is_thrifty(owner_id payer)
{
    return resident_is_capped() || payer_is_limited(payer);
}

/* Nothing is kept in store for a dying payer, so that its last free releases it. */
static inline bool payer_is_dying(owner_id payer)
{
    return payer != OWNER_NONE && payer_calls.is_dying(payer);
}

static inline enum page_kind payer_page_kind(owner_id payer, bool is_dense)
{
    if (payer_is_limited(payer))
        return PAGES_UNTOUCHED;
    return is_dense && spans_may_use_huge_pages() ? PAGES_HUGE : PAGES_ANY;
}

/* Gives back a span or a mapping, and refunds what was paid for it. */
void payer_give_back(owner_id payer, struct span *span, size_t paid_bytes);

#endif
