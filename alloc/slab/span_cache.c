#include "alloc/slab/span_cache.h"

#include "alloc/slab/poison.h"

#include <string.h>

#define TOTAL_ALLOWANCE_BYTES (16 * MIB)

/* Rare enough that busy threads do not spend their time emptying each other's caches. */
#define OVERFLOWS_PER_THEFT 32

/* Release and acquire on the list's head publish `next`. The others are only figures. */
static struct span_cache *_Atomic first_cache;
static struct span_cache *_Atomic next_victim;
static _Atomic size_t allowed_bytes;

void span_cache_register(struct span_cache *cache, owner_id payer)
{
    cache->payer = payer;
    cache->next = load_relaxed(&first_cache);
    store_release(&first_cache, cache);
}

static bool try_raise_allowance(struct span_cache *cache, size_t bytes)
{
    size_t left_bytes = sub_or_zero(TOTAL_ALLOWANCE_BYTES, load_relaxed(&allowed_bytes));

    if (cache->payer != OWNER_NONE)
        left_bytes = min_u64(left_bytes, sub_or_zero(payer_calls.cache_max(cache->payer),
                                                     load_relaxed(&cache->allowance_bytes)));
    if (bytes > left_bytes)
        return false;
    /* It doubles, so that a busy cache seldom asks, and a thousand quiet ones all get some. */
    bytes = max_u64(bytes, min_u64(load_relaxed(&cache->allowance_bytes), left_bytes / 8));
    count_shared_write();
    add_relaxed(&allowed_bytes, bytes);
    store_relaxed(&cache->allowance_bytes, load_relaxed(&cache->allowance_bytes) + bytes);
    return true;
}

/* Flushes the next cache that holds anything, in turn. */
static void steal_allowance(const struct span_cache *thief)
{
    struct span_cache *victim = load_acquire(&next_victim);

    if (victim == NULL)
        victim = load_acquire(&first_cache);
    while (victim != NULL && (victim == thief || load_relaxed(&victim->allowance_bytes) == 0))
        victim = victim->next;
    store_release(&next_victim, victim == NULL ? NULL : victim->next);
    if (victim != NULL)
        span_cache_flush(victim);
}

bool span_cache_make_room(struct span_cache *cache, size_t bytes)
{
    lock_take_polled(&cache->lock, RANK_SPAN_CACHE);
    bool has_room = load_relaxed(&cache->bytes) + bytes <= load_relaxed(&cache->allowance_bytes) ||
                    try_raise_allowance(cache, bytes);

    lock_release_polled(&cache->lock, RANK_SPAN_CACHE);
    return has_room;
}

void span_cache_overflow(struct span_cache *cache, unsigned bin, struct span *span)
{
    lock_take_polled(&cache->lock, RANK_SPAN_CACHE);
    bool is_raised = try_raise_allowance(cache, span->bytes);
    bool steals = !is_raised && ++cache->overflow_count % OVERFLOWS_PER_THEFT == 0;

    lock_release_polled(&cache->lock, RANK_SPAN_CACHE);
    if (!is_raised || !span_cache_try_put(cache, bin, span))
        payer_give_back(cache->payer, span, span->bytes);
    if (steals)
        steal_allowance(cache);
}

struct span *span_cache_cut(struct span_cache *cache, size_t bytes)
{
    lock_take_polled(&cache->lock, RANK_SPAN_CACHE);
    if (cache->reserve.rest != NULL && cache->reserve.records == NULL)
        span_reserve_stock_records(&cache->reserve);

    struct span *span = span_reserve_cut(&cache->reserve, bytes);

    lock_release_polled(&cache->lock, RANK_SPAN_CACHE);
    return span;
}

void span_cache_set_reserve(struct span_cache *cache, struct span *span)
{
    lock_take_polled(&cache->lock, RANK_SPAN_CACHE);
    struct span *former = cache->reserve.rest;

    cache->reserve.rest = span;
    lock_release_polled(&cache->lock, RANK_SPAN_CACHE);
    if (former != NULL)
        payer_give_back(cache->payer, former, former->bytes);
}

/* The spans are given back after the lock is dropped, since that may purge them. */
void span_cache_flush(struct span_cache *cache)
{
    struct link *bins[SLAB_BIN + 1];

    span_cache_set_reserve(cache, NULL);
    if (load_relaxed(&cache->allowance_bytes) == 0)
        return;
    lock_take_polled(&cache->lock, RANK_SPAN_CACHE);
    memcpy(bins, cache->bins, sizeof(bins));
    memset(cache->bins, 0, sizeof(bins));
    sub_relaxed(&allowed_bytes, load_relaxed(&cache->allowance_bytes));
    store_relaxed(&cache->allowance_bytes, 0);
    store_relaxed(&cache->bytes, 0);
    lock_release_polled(&cache->lock, RANK_SPAN_CACHE);

    for (unsigned bin = 0; bin <= SLAB_BIN; bin++) {
        while (bins[bin] != NULL) {
            struct span *span = CONTAINER_OF(bins[bin], struct span, link);

            bins[bin] = span->link.next;
            if (heap_checks && bin != SLAB_BIN)
                poison_check(span->start, poisoned_bytes(span->bytes), span->tag);
            payer_give_back(cache->payer, span, span->bytes);
        }
    }
}

void span_cache_lock_all(void)
{
    for (struct span_cache *cache = load_acquire(&first_cache); cache != NULL; cache = cache->next)
        lock_take_polled(&cache->lock, RANK_SPAN_CACHE);
}

void span_cache_unlock_all(void)
{
    for (struct span_cache *cache = load_acquire(&first_cache); cache != NULL; cache = cache->next)
        lock_release_polled(&cache->lock, RANK_SPAN_CACHE);
}
