#include "alloc/slab/heap_pages.h"

#include "base/stat.h"

/* What a cache may hold before it has missed anything, and what all may hold together. */
#define FIRST_ALLOWANCE_BYTES (2 * CACHED_SPAN_MAX_BYTES)
#define TOTAL_ALLOWANCE_BYTES (16 * MIB)

/*
 * Before the heap grows, a cache this large is emptied, in case its spans merge and fit. Spans that
 * are barely touched may stay: they cost little, and cut anew they would touch other pages.
 */
#define WORTH_MERGING_BYTES (512 * KIB)

/* A batch is this share of the clean pages that the heap has taken so far. */
#define BATCH_SHARE 32
#define BATCH_MAX_BYTES (512 * KIB)
#define BATCH_MAX_COUNT 32

/* Slabs get huge pages only in a heap, and a process, with this much. Half of one goes unused. */
#define DENSE_HEAP_BYTES (2 * MIB)
#define LARGE_PROCESS_BYTES (8 * MIB)

#define NO_BIN (SLAB_BIN + 1)

THREAD_LOCAL size_t wanted_bytes;

static _Atomic size_t total_allowance_bytes; /* Racing threads may take it a little too far. */

static bool raise_allowance(struct heap *heap, const struct span *span)
{
    struct span_cache *cache = &heap->spans;
    owner_id payer = heap->arena->payer;
    size_t needed = cache->freed_bytes + span->bytes;
    size_t earned =
        (heap->is_resting && !heap_checks ? 0 : FIRST_ALLOWANCE_BYTES) + cache->missed_bytes;
    size_t left = sub_or_zero(min_u64(TOTAL_ALLOWANCE_BYTES, resident_keep()),
                              load_relaxed(&total_allowance_bytes));

    if (payer != OWNER_NONE && needed <= earned)
        earned = min_u64(earned, payment_cache_max(payer));
    if (needed <= min_u64(earned, cache->allowance_bytes + left)) {
        /* It takes spare room, so that a busy cache seldom asks, but leaves some for the others. */
        size_t allowance = max_u64(needed, min_u64(min_u64(2 * needed, earned), needed + left / 8));

        count_shared_write();
        add_relaxed(&total_allowance_bytes, allowance - cache->allowance_bytes);
        cache->allowance_bytes = allowance;
        return true;
    }
    /* A trim may find that idle heaps hold the rest. */
    if (needed <= earned && load_relaxed(&total_allowance_bytes) > 2 * cache->allowance_bytes)
        wanted_bytes += span->bytes / 8;
    return false;
}

static void spill(struct heap *heap, unsigned bin, struct span *span)
{
    if (heap->spans.spilled_counts[bin] != UINT8_MAX)
        heap->spans.spilled_counts[bin]++;
    payer_give_back(heap->arena->payer, span, span->bytes);
}

void heap_keep_span(struct heap *heap, unsigned bin, struct span *span)
{
    span->is_zeroed = false;
    if (heap_has_room_for(heap, span) || raise_allowance(heap, span))
        heap_push_span(heap, bin, span);
    else
        spill(heap, bin, span);
}

void heap_spill_spans(struct heap *heap)
{
    for (unsigned bin = 0; bin <= SLAB_BIN; bin++) {
        while (heap_has_span(heap, bin, 0))
            spill(heap, bin, heap_pop_span(heap, bin, heap_checks));
    }
}

static bool has_dense_spans(const struct span_cache *cache)
{
    return cache->huge_credit_bytes >= HUGE_PAGE_BYTES;
}

/* A need that the cache could not have met shows that the program has moved on to other sizes. */
static void note_miss(struct span_cache *cache, unsigned bin, size_t bytes)
{
    if (bin == NO_BIN || cache->spilled_counts[bin] == 0) {
        cache->missed_bytes = sub_or_zero(cache->missed_bytes, bytes);
        return;
    }
    cache->spilled_counts[bin]--;
    cache->missed_bytes = min_u64(cache->missed_bytes + bytes, TOTAL_ALLOWANCE_BYTES);
}

/* The first span is paid for already, or not at all. The rest of a batch waits in the bin. */
static struct span *take_from_pool(struct heap *heap, struct span_request request, unsigned bin,
                                   struct shortage *shortage)
{
    struct span_cache *cache = &heap->spans;
    owner_id payer = heap->arena->payer;
    struct span *taken[BATCH_MAX_COUNT];
    size_t most = min_u64(cache->grown_bytes / BATCH_SHARE, BATCH_MAX_BYTES) / request.bytes;

    heap->is_resting = false;
    note_miss(cache, bin, request.bytes);
    if (cache->freed_bytes >=
            WORTH_MERGING_BYTES + (has_dense_spans(cache) ? 0 : cache->missed_bytes) &&
        request.kind != PAGES_UNTOUCHED) {
        if ((taken[0] = span_reuse(request.bytes, request.alignment)) != NULL)
            return taken[0];
        heap_spill_spans(heap);
    }
    most = most <= 1 || bin == NO_BIN || request.kind == PAGES_UNTOUCHED || resident_is_capped()
               ? 1
               : min_u64(most, BATCH_MAX_COUNT);

    size_t count = spans_take(request, taken, most, &shortage->limit);

    if (count == 0 || !taken[0]->is_zeroed)
        return count == 0 ? NULL : taken[0];
    cache->grown_bytes += count * request.bytes;
    wanted_bytes += count * request.bytes;

    bool is_paid = payer_pay(payer, (count - 1) * request.bytes, shortage);

    while (--count != 0) {
        if (is_paid) {
            taken[count]->next = cache->fresh[bin];
            cache->fresh[bin] = taken[count];
        } else {
            span_give_back(taken[count]);
        }
    }
    return taken[0];
}

static struct span *take_paid(struct heap *heap, struct span_request request, unsigned bin,
                              struct shortage *shortage)
{
    struct span *span = bin == NO_BIN ? NULL : heap->spans.fresh[bin];

    if (span != NULL && span->bytes >= request.bytes) {
        heap->spans.fresh[bin] = span->next;
        return span;
    }
    if (!payer_pay(heap->arena->payer, request.bytes, shortage))
        return NULL;
    span = take_from_pool(heap, request, bin, shortage);
    if (span == NULL)
        payer_refund(heap->arena->payer, request.bytes);
    return span;
}

struct span *heap_take_span(struct heap *heap, size_t bytes, size_t alignment,
                            struct shortage *shortage)
{
    struct span_cache *cache = &heap->spans;
    unsigned bin =
        bytes <= CACHED_SPAN_MAX_BYTES && alignment == PAGE_BYTES ? span_bin(bytes) : NO_BIN;

    if (bin != NO_BIN && heap_has_span(heap, bin, bytes))
        return heap_pop_span(heap, bin, heap_checks);

    bool is_dense = bin != NO_BIN && has_dense_spans(cache);
    struct span_request request = {bytes, alignment, payer_page_kind(heap->arena->payer, is_dense)};
    struct span *span = take_paid(heap, request, bin, shortage);

    if (span != NULL && span->is_zeroed && span->has_huge_pages)
        cache->huge_credit_bytes = sub_or_zero(cache->huge_credit_bytes, bytes);
    return span;
}

struct span *heap_take_slab_span(struct heap *heap, bool *is_paid, struct shortage *shortage)
{
    *is_paid = true;
    if (heap_has_span(heap, SLAB_BIN, SLAB_BYTES))
        return heap_pop_span(heap, SLAB_BIN, false);

    bool is_dense = heap->spans.grown_bytes >= DENSE_HEAP_BYTES &&
                    stat_read(STAT_SLAB_BYTES) >= LARGE_PROCESS_BYTES;
    struct span_request request = {SLAB_BYTES, SLAB_BYTES,
                                   payer_page_kind(heap->arena->payer, is_dense)};

    /* A limit may have room for a page, and none for a slab. */
    *is_paid = request.kind != PAGES_UNTOUCHED;

    struct span *span = *is_paid ? take_paid(heap, request, SLAB_BIN, shortage)
                                 : take_from_pool(heap, request, SLAB_BIN, shortage);

    /* A new heap is growth even on used pages, or those would only pass from sleeper to sleeper. */
    if (span != NULL && !span->is_zeroed && heap->slabs_gained < CLASS_COUNT)
        wanted_bytes += SLAB_BYTES;
    return span;
}

void heap_release_slab(struct heap *ours, struct slab *slab)
{
    struct arena *arena = slab->arena;
    bool is_wanted = ours != NULL && ours->arena == arena && arena->cache == NULL;
    struct span *span = slab_destroy(slab, is_wanted);

    if (arena->cache != NULL)
        atomic_fetch_sub(&arena->slab_count, 1);
    if (is_wanted && span != NULL)
        heap_keep_span(ours, SLAB_BIN, span);
}

void heap_forget_spans(struct heap *heap)
{
    if (heap->spans.allowance_bytes != 0)
        sub_relaxed(&total_allowance_bytes, heap->spans.allowance_bytes);
    heap->spans = (struct span_cache){0};
}

/* The checks look for mistakes in the cache, so with them it stays. */
void heap_rest_spans(struct heap *heap)
{
    if ((heap->spans.missed_bytes != 0 || heap_checks) &&
        load_relaxed(&total_allowance_bytes) <= resident_keep())
        return;
    heap_spill_spans(heap);
    sub_relaxed(&total_allowance_bytes, heap->spans.allowance_bytes);
    heap->spans.allowance_bytes = 0;
}

void heap_give_back_spans(struct heap *heap)
{
    heap_spill_spans(heap);
    for (unsigned bin = 0; bin <= SLAB_BIN; bin++) {
        for (struct span *span; (span = heap->spans.fresh[bin]) != NULL;) {
            heap->spans.fresh[bin] = span->next;
            payer_give_back(heap->arena->payer, span, span->bytes);
        }
    }
    heap_forget_spans(heap);
}
