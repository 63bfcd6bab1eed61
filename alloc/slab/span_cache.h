/*
 * span_cache.h: a heap's recently freed spans, kept whole for reuse.
 *
 * Together the caches may hold a fixed number of bytes. A busy cache empties the others to get
 * their share, so threads that have gone to sleep do not hoard memory. A cached span stays paid
 * for, in full. Any thread may call.
 */
#ifndef ALLOC_SLAB_SPAN_CACHE_H
#define ALLOC_SLAB_SPAN_CACHE_H

#include "alloc/page/span_reserve.h"
#include "alloc/slab/payer.h"
#include "base/lock.h"
#include "base/os.h"

/* The debug build caches spans of every size, because that is where it checks them. */
#define CACHED_SPAN_MAX_BYTES (CGM_DEBUG ? 16 * MIB : MIB)

/* The bin after that of the largest size. Its spans are aligned for slabs. */
#define SLAB_BIN (CGM_DEBUG ? 44 : 28)

struct span_cache {
    struct lock lock; /* Guards all but the last two fields. */
    uint32_t overflow_count;
    _Atomic size_t bytes;
    _Atomic size_t allowance_bytes;
    struct link *bins[SLAB_BIN + 1];
    struct span_reserve reserve; /* Paid for too, but outside `bytes` and the allowance. */

    /* Set before the cache is published. */
    struct span_cache *next;
    owner_id payer;
};

FAST_PATH unsigned span_cache_bin(size_t bytes)
{
    return step_of(bytes / PAGE_BYTES);
}

/* Caches are never unregistered. Callers take turns. */
void span_cache_register(struct span_cache *cache, owner_id payer);

/* Under a limit, spans are not rounded up to their bin's size, so the first may be too short. */
FAST_PATH struct span *span_cache_take(struct span_cache *cache, unsigned bin, size_t bytes)
{
    lock_take_polled(&cache->lock, RANK_SPAN_CACHE);
    struct link *link = cache->bins[bin];
    struct span *span = link == NULL ? NULL : CONTAINER_OF(link, struct span, link);

    if (span != NULL && unlikely(span->bytes < bytes)) {
        span = NULL;
    } else if (span != NULL) {
        cache->bins[bin] = link->next;
        store_relaxed(&cache->bytes, load_relaxed(&cache->bytes) - span->bytes);
    }
    lock_release_polled(&cache->lock, RANK_SPAN_CACHE);
    return span;
}

/* False if the cache's allowance is spent. */
FAST_PATH bool span_cache_try_put(struct span_cache *cache, unsigned bin, struct span *span)
{
    lock_take_polled(&cache->lock, RANK_SPAN_CACHE);
    size_t bytes = load_relaxed(&cache->bytes) + span->bytes;
    bool fits = bytes <= load_relaxed(&cache->allowance_bytes);

    if (likely(fits)) {
        span->is_zeroed = false;
        span->link.next = cache->bins[bin];
        cache->bins[bin] = &span->link;
        store_relaxed(&cache->bytes, bytes);
    }
    lock_release_polled(&cache->lock, RANK_SPAN_CACHE);
    return fits;
}

NOINLINE void span_cache_overflow(struct span_cache *cache, unsigned bin, struct span *span);

/* Keeps the span, or gives it back. */
FAST_PATH void span_cache_put(struct span_cache *cache, unsigned bin, struct span *span)
{
    if (!span_cache_try_put(cache, bin, span))
        span_cache_overflow(cache, bin, span);
}

/* Raises the allowance until this much more fits. False if there is none left. */
bool span_cache_make_room(struct span_cache *cache, size_t bytes);

/* The reserve, for the heap's thread. The new one is paid for, and the old one is given back. */
struct span *span_cache_cut(struct span_cache *cache, size_t bytes);
void span_cache_set_reserve(struct span_cache *cache, struct span *span);

void span_cache_flush(struct span_cache *cache);

void span_cache_lock_all(void);
void span_cache_unlock_all(void);

#endif
