#include "alloc/slab/heap_pages.h"

#include "alloc/slab/heap_trim.h"

/* Slabs get huge pages only in a heap, and a process, with this much. Half of one goes unused. */
#define DENSE_HEAP_BYTES (2 * MIB)
#define LARGE_PROCESS_BYTES (8 * MIB)

#define SLABS_AT_ONCE 16

/* A heap gets a reserve once its large objects have needed this much in clean pages. */
#define RESERVE_AFTER_BYTES (8 * MIB)
#define RESERVE_BYTES (2 * MIB)

/* A wrong guess about large objects wastes at most this much, and this many times what was used. */
#define HUGE_CREDIT_MAX_BYTES (8 * MIB)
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

struct span *heap_take_slab_span(struct heap *heap, bool *is_cached, cgm_refusal *refusal)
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
    if (heap->large_grown_bytes >= RESERVE_AFTER_BYTES && !payer_is_thrifty(heap->payer))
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

    heap->huge_credit_bytes = is_dense ? min_u64(earned_bytes, HUGE_CREDIT_MAX_BYTES) : 0;
}
