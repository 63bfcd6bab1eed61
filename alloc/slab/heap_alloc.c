#include "alloc/slab/heap_alloc.h"

/* Huge pages only for a heap that has taken this much in slabs, in a process with this much. */
#define DENSE_HEAP_BYTES (2 * MIB)
#define LARGE_PROCESS_BYTES (4 * MIB)

/* Before the heap grows, a span cache this large is emptied, in case its spans merge and fit. */
#define CACHE_WORTH_MERGING_BYTES (512 * KIB)

static struct span *take_span(struct heap *heap, size_t bytes, size_t alignment, bool is_dense,
                              cgm_refusal *refusal)
{
    enum page_kind kind = payer_page_kind(heap->payer, is_dense);
    struct span *span = NULL;

    if (kind != PAGES_UNTOUCHED &&
        load_relaxed(&heap->span_cache.bytes) >= CACHE_WORTH_MERGING_BYTES) {
        span = span_reuse(bytes, alignment);
        if (span == NULL)
            span_cache_flush(&heap->span_cache);
    }
    return span != NULL ? span : span_take(bytes, alignment, kind, refusal);
}

/* Only slabs get huge pages. We know that they fill up, but a large object may stay untouched. */
static struct span *take_slab_span(struct heap *heap, cgm_refusal *refusal)
{
    heap->grown_bytes += SLAB_BYTES;

    bool is_dense =
        heap->grown_bytes >= DENSE_HEAP_BYTES && stat_read(STAT_SLAB_BYTES) >= LARGE_PROCESS_BYTES;

    return take_span(heap, SLAB_BYTES, SLAB_BYTES, is_dense, refusal);
}

struct span *heap_take_span(struct heap *heap, size_t bytes, size_t alignment, cgm_refusal *refusal)
{
    return take_span(heap, bytes, alignment, false, refusal);
}

static struct slab *new_slab(struct heap *heap, unsigned size_class, owner_id owner,
                             cgm_refusal *refusal)
{
    struct span *span = span_cache_take(&heap->span_cache, SLAB_BIN, SLAB_BYTES);
    size_t bytes = size_class_bytes[size_class];
    struct slab_plan plan = {bytes, bytes, owner, heap->payer, .is_cached = span != NULL};

    if (span == NULL)
        span = take_slab_span(heap, refusal);

    struct slab *slab = span == NULL ? NULL : slab_create(span, plan, refusal);

    if (slab == NULL)
        return NULL;
    stat_add(heap_stats(heap), STAT_SLAB_BYTES, SLAB_BYTES);
    slab->size_class = (uint8_t)size_class;
    store_relaxed(&slab->countdown, 1);
    store_relaxed(&slab->remote, remote_empty(REMOTE_CURRENT));
    store_release(&slab->heap, heap);
    store_relaxed(&slab->local_heap, heap);
    compiler_barrier();
    heap->current[size_class] = slab;
    return slab;
}

static bool replenish(struct slab *slab)
{
    if (load_relaxed(&slab->free_list) != NULL)
        return true;
    if (chain_unpack(load_relaxed(&slab->remote)).count == 0)
        return false;
    store_relaxed(&slab->countdown, slab_collect(slab, REMOTE_CURRENT) + 1);
    return true;
}

/* Swaps the spent current slab for a listed one, an orphan, or none. */
static void switch_slab(struct heap *heap, unsigned size_class, bool may_carve)
{
    struct slab *spent = heap->current[size_class];
    struct heap *orphanage = heap->orphanage;

    heap_lock(heap);
    /* Remote frees can empty it at the last moment. */
    struct slab *slab = heap_retire_current(heap, size_class)
                            ? spent
                            : heap_unlist_first(heap, size_class, may_carve);

    if (slab != NULL)
        heap_make_current(heap, slab);
    else
        heap->adoption_counts[size_class] = 0;
    if (slab == NULL && (load_relaxed(&orphanage->listed_classes) >> size_class & 1) != 0) {
        heap_lock(orphanage);
        slab = heap_unlist_first(orphanage, size_class, may_carve);
        if (slab != NULL)
            heap_make_current(heap, slab);
        heap_unlock(orphanage);
    }
    heap_unlock(heap);
}

SLOW_PATH static bool reuse_at_limit(struct heap *heap, unsigned size_class)
{
    switch_slab(heap, size_class, false);
    return replenish(heap->current[size_class]);
}

bool heap_refill(struct heap *heap, unsigned size_class, owner_id owner, cgm_refusal *refusal)
{
    while (!replenish(heap->current[size_class])) {
        if (slab_can_carve(heap->current[size_class]))
            return slab_carve(heap->current[size_class], refusal) ||
                   reuse_at_limit(heap, size_class);
        switch_slab(heap, size_class, true);
        if (heap->current[size_class] == &empty_slab &&
            new_slab(heap, size_class, owner, refusal) == NULL)
            return false;
    }
    return true;
}

void *heap_take(struct heap *heap, unsigned size_class, owner_id owner, cgm_refusal *refusal)
{
    if (!heap_refill(heap, size_class, owner, refusal))
        return NULL;

    struct slab *slab = heap->current[size_class];
    void *object = load_relaxed(&slab->free_list);

    if (!slab_admit(slab, owner, refusal))
        return NULL;
    if (heap_checks)
        misuse_check_reuse(slab, object);
    slab_set_owner(slab, object, owner);
    slab_pop(slab, object, heap_checks);
    if (heap_checks)
        misuse_mark_live(object);
    return object;
}
