/*
 * large.h: objects above KMALLOC_MAX_CACHE_SIZE, which take whole pages.
 *
 * The usable size, which is what the owner pays for, is the request rounded up to a page. The
 * span may be longer, so that it can be cached and can grow. Its tag is the owner.
 * Nothing here charges.
 */
#ifndef ALLOC_OBJECT_LARGE_H
#define ALLOC_OBJECT_LARGE_H

#include "alloc/page/mapping.h"
#include "alloc/slab/heap.h"

/* The live large object that starts at `pointer`, or NULL. */
static inline struct span *large_find(const void *pointer)
{
    struct span *span = page_map_span(pointer);

    return span != NULL && span->start == pointer && span->usable_bytes != 0 ? span : NULL;
}

FAST_PATH size_t large_stepped(size_t bytes)
{
    return round_up_to_step(bytes / PAGE_BYTES) * PAGE_BYTES;
}

FAST_PATH bool large_is_cacheable(size_t bytes)
{
    return bytes <= CACHED_SPAN_MAX_BYTES && large_stepped(bytes) == bytes;
}

FAST_PATH void large_set_usable(struct heap *heap, struct span *span, size_t usable_bytes)
{
    int64_t delta = (int64_t)usable_bytes - (int64_t)span->usable_bytes;

    span->usable_bytes = usable_bytes;
    stat_add(heap_stats(heap), STAT_LARGE_BYTES, delta);
}

FAST_PATH struct span *large_take_cached(struct heap *heap, size_t bytes)
{
    struct span *span = span_cache_take(&heap->span_cache, span_cache_bin(bytes));

    if (heap_checks && span != NULL)
        poison_check(span->start, poisoned_bytes(span->bytes), span->tag);
    return span;
}

/* `will_grow` leaves room to grow into. On failure, `*refusal` says why. */
struct span *large_take(struct heap *heap, size_t usable_bytes, size_t alignment, bool will_grow,
                        cgm_refusal *refusal);

void large_release_uncached(struct span *span);

/* `heap` is NULL if the thread has none. */
FAST_PATH void large_release(struct heap *heap, struct span *span)
{
    large_set_usable(heap, span, 0);
    if (unlikely(heap == NULL || span->state == SPAN_MAPPING || !large_is_cacheable(span->bytes))) {
        large_release_uncached(span);
        return;
    }
    if (heap_checks)
        poison_fill(span->start, poisoned_bytes(span->bytes));
    span_cache_put(&heap->span_cache, span_cache_bin(span->bytes), span);
}

/* Resizes without copying, though `start` may change. Shrinking always works. */
bool large_resize(struct heap *heap, struct span *span, size_t usable_bytes);

#endif
