#include "alloc/slab/heap_alloc.h"

#include "alloc/slab/heap_free.h"
#include "alloc/slab/heap_trim.h"

/* Slabs get huge pages only in a heap that has taken this much in slabs, in a process with this
 * much. */
#define DENSE_HEAP_BYTES (2 * MIB)
#define LARGE_PROCESS_BYTES (4 * MIB)

#define SLABS_AT_ONCE 16
#define RESERVE_BYTES (2 * MIB)
#define RESERVE_AFTER_BYTES (8 * MIB)

/* A wrong guess about large objects wastes at most this much, and this many times what was used. */
#define CREDIT_MAX_BYTES (8 * MIB)
#define CREDIT_PER_DENSE_BYTE 4

/* For count_fresh. A slab is sparse if at most one object in SPARSE_SHARE is in use. */
#define LISTED_WORTH_PURGING_BYTES (8 * MIB)
#define LISTED_PER_FRESH 32
#define SPARSE_SHARE 8

/* Before the heap grows, a span cache this large is emptied, in case its spans merge and fit. */
#define CACHE_WORTH_MERGING_BYTES (512 * KIB)

/*
 * A heap that keeps growing while many of its slabs have room wants other sizes than it did. The
 * slabs that a few survivors keep are then purged, often enough to add little to the peak.
 */
static void count_fresh(struct heap *heap, size_t bytes)
{
    size_t listed_bytes = load_relaxed(&heap->listed_count) * SLAB_BYTES;

    heap->fresh_bytes += bytes;
    if (listed_bytes >= LISTED_WORTH_PURGING_BYTES &&
        heap->fresh_bytes >= listed_bytes / LISTED_PER_FRESH) {
        heap->fresh_bytes = 0;
        heap_purge(heap, true, SPARSE_SHARE);
    }
}

/* The cached spans may merge into one that fits, which would spare new memory. */
static struct span *reuse_merged(struct heap *heap, size_t bytes, size_t alignment)
{
    /* Slabs that a growing heap has stocked up on are no sign that it wants other sizes now. */
    size_t stocked_bytes = alignment == SLAB_BYTES ? 0 : SLABS_AT_ONCE * SLAB_BYTES;

    if (load_relaxed(&heap->span_cache.bytes) < CACHE_WORTH_MERGING_BYTES + stocked_bytes)
        return NULL;

    struct span *span = span_reuse(bytes, alignment);

    if (span == NULL)
        span_cache_flush(&heap->span_cache);
    return span;
}

static struct span *take_span(struct heap *heap, size_t bytes, size_t alignment,
                              enum page_kind kind, cgm_refusal *refusal)
{
    struct span *span = kind == PAGES_UNTOUCHED ? NULL : reuse_merged(heap, bytes, alignment);

    if (span == NULL)
        span = span_take(bytes, alignment, kind, refusal);
    if (span != NULL && span->is_zeroed)
        count_fresh(heap, bytes);
    return span;
}

/* A large heap takes several slabs at a time into its cache, to spare the span lock. */
static void stock_up_on_slabs(struct heap *heap)
{
    struct span *spans[SLABS_AT_ONCE];
    cgm_refusal refusal;

    if (!span_cache_make_room(&heap->span_cache, SLABS_AT_ONCE * SLAB_BYTES))
        return;

    size_t count = spans_take_blocks(spans, SLABS_AT_ONCE, &refusal);
    bool is_fresh = count != 0 && spans[0]->is_zeroed;
    bool is_paid = payer_pay(heap->payer, count * SLAB_BYTES, &refusal);

    for (size_t i = count; i-- > 0;) {
        slab_forget(spans[i]);
        if (is_paid)
            span_cache_put(&heap->span_cache, SLAB_BIN, spans[i]);
        else
            span_give_back(spans[i]);
    }
    heap->grown_bytes += count * SLAB_BYTES;
    if (is_fresh)
        count_fresh(heap, count * SLAB_BYTES);
}

/* Sets `*is_cached` if it comes from the heap's cache. */
static struct span *take_slab_span(struct heap *heap, bool *is_cached, cgm_refusal *refusal)
{
    struct span *span = span_cache_take(&heap->span_cache, SLAB_BIN, SLAB_BYTES);

    *is_cached = span != NULL;
    if (span != NULL)
        return span;

    bool is_dense =
        heap->grown_bytes >= DENSE_HEAP_BYTES && stat_read(STAT_SLAB_BYTES) >= LARGE_PROCESS_BYTES;
    enum page_kind kind = payer_page_kind(heap->payer, is_dense);

    if (kind == PAGES_HUGE && load_relaxed(&heap->span_cache.bytes) < CACHE_WORTH_MERGING_BYTES) {
        stock_up_on_slabs(heap);
        span = span_cache_take(&heap->span_cache, SLAB_BIN, SLAB_BYTES);
        *is_cached = span != NULL;
    }
    heap->grown_bytes += SLAB_BYTES;
    return span != NULL ? span : take_span(heap, SLAB_BYTES, SLAB_BYTES, kind, refusal);
}

static struct span *pay_and_take(struct heap *heap, size_t bytes, size_t alignment, bool is_dense,
                                 cgm_refusal *refusal)
{
    if (!payer_pay(heap->payer, bytes, refusal))
        return NULL;

    struct span *span =
        take_span(heap, bytes, alignment, payer_page_kind(heap->payer, is_dense), refusal);

    if (span == NULL) {
        payer_refund(heap->payer, bytes);
        return NULL;
    }
    if (span->is_zeroed && span->has_huge_pages)
        heap->huge_credit_bytes = sub_or_zero(heap->huge_credit_bytes, bytes);
    return span;
}

/* A heap that keeps needing clean pages takes them for many objects at once, to spare the lock. */
struct span *heap_take_span(struct heap *heap, size_t bytes, size_t alignment, cgm_refusal *refusal)
{
    bool is_dense = bytes <= CACHED_SPAN_MAX_BYTES && heap->huge_credit_bytes >= HUGE_PAGE_BYTES;
    bool suits_reserve = bytes <= RESERVE_BYTES / 4 && alignment == PAGE_BYTES;
    struct span *span = suits_reserve ? span_cache_cut(&heap->span_cache, bytes) : NULL;

    if (span != NULL)
        return span;
    span = pay_and_take(heap, bytes, alignment, is_dense, refusal);
    if (span == NULL || !span->is_zeroed || !suits_reserve)
        return span;
    heap->large_grown_bytes += bytes;
    if (heap->large_grown_bytes >= RESERVE_AFTER_BYTES && !heap_is_thrifty(heap))
        span_cache_set_reserve(&heap->span_cache,
                               pay_and_take(heap, RESERVE_BYTES, PAGE_BYTES, is_dense, refusal));
    return span;
}

static bool was_written(const char *page)
{
    for (size_t i = 0; i < PAGE_BYTES / sizeof(uint64_t); i++) {
        if (((const uint64_t *)page)[i] != 0)
            return true;
    }
    return false;
}

/* Asking the kernel would need a system call that a sandbox may not expect of malloc. */
void heap_judge_density(struct heap *heap, const struct span *span)
{
    size_t earned_bytes = heap->huge_credit_bytes + CREDIT_PER_DENSE_BYTE * span->usable_bytes;
    bool is_dense = was_written(span->start + align_down(span->usable_bytes / 2, PAGE_BYTES));

    heap->huge_credit_bytes = is_dense ? min_u64(earned_bytes, CREDIT_MAX_BYTES) : 0;
}

static struct slab *new_slab(struct heap *heap, unsigned size_class, owner_id owner,
                             cgm_refusal *refusal)
{
    size_t bytes = size_class_bytes[size_class];
    struct slab_plan plan = {bytes, bytes, owner, .payer = heap->payer};
    struct span *span = take_slab_span(heap, &plan.is_cached, refusal);
    struct slab *slab = span == NULL ? NULL : slab_create(span, plan, refusal);

    if (slab == NULL)
        return NULL;
    stat_add(heap_stats(heap), STAT_SLAB_BYTES, SLAB_BYTES);
    heap->slabs_gained++;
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
        heap->slabs_gained += slab != NULL;
        heap_unlock(orphanage);
    }
    heap_unlock(heap);
}

SLOW_PATH static bool reuse_at_limit(struct heap *heap, unsigned size_class)
{
    switch_slab(heap, size_class, false);
    return replenish(heap->current[size_class]);
}

static bool refill(struct heap *heap, unsigned size_class, owner_id owner, cgm_refusal *refusal)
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

/* The checks must see every free, and a limit must be able to get every empty page back. */
static bool take_over_lists(struct heap *heap, owner_id owner)
{
    if (heap_checks || heap_is_thrifty(heap))
        return false;
    heap_return_objects(heap);
    heap->ready.owner = owner;
    return true;
}

/* The list is empty, and the slab is current. A fork between two of these stores only leaks. */
static void fill_list(struct ready_lists *ready, struct slab *slab)
{
    void *first = load_relaxed(&slab->free_list);

    store_relaxed(&slab->free_list, NULL);
    store_relaxed(&slab->countdown, slab_carved_count(slab) + 1);
    ready->room[slab->size_class] =
        (int64_t)min_u64(READY_ROOM_OBJECTS, (uint32_t)READY_ROOM_BYTES / slab->stride_bytes);
    ready->object_bytes[slab->size_class] = slab->stride_bytes;
    store_release(&ready->first[slab->size_class], first);
}

bool heap_refill(struct heap *heap, unsigned size_class, owner_id owner, cgm_refusal *refusal)
{
    if (ready_first(&heap->ready, size_class, owner) != NULL)
        return true;
    if (!refill(heap, size_class, owner, refusal))
        return false;

    struct slab *slab = heap->current[size_class];

    if (load_relaxed(&slab->owner) == owner &&
        (heap->ready.owner == owner || take_over_lists(heap, owner)))
        fill_list(&heap->ready, slab);
    return true;
}

void *heap_take(struct heap *heap, unsigned size_class, owner_id owner, cgm_refusal *refusal)
{
    void *object = ready_first(&heap->ready, size_class, owner);

    if (object != NULL) {
        ready_pop(&heap->ready, size_class, object);
        return object;
    }
    if (!refill(heap, size_class, owner, refusal))
        return NULL;

    struct slab *slab = heap->current[size_class];

    object = load_relaxed(&slab->free_list);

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
