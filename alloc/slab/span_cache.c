#include "alloc/slab/span_cache.h"

#include "alloc/slab/poison.h"

#define TOTAL_ALLOWANCE_BYTES (16 * MIB)
#define ALLOWANCE_STEP_BYTES (256 * KIB)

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
    bytes = align_up(bytes, ALLOWANCE_STEP_BYTES);
    if (load_relaxed(&allowed_bytes) + bytes > TOTAL_ALLOWANCE_BYTES)
        return false;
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

void span_cache_overflow(struct span_cache *cache, unsigned bin, struct span *span)
{
    lock_take(&cache->lock, RANK_SPAN_CACHE);
    bool is_raised = try_raise_allowance(cache, span->bytes);
    bool steals = !is_raised && ++cache->overflow_count % OVERFLOWS_PER_THEFT == 0;

    lock_release(&cache->lock, RANK_SPAN_CACHE);
    if (!is_raised || !span_cache_try_put(cache, bin, span))
        payer_give_back(cache->payer, span, span->bytes);
    if (steals)
        steal_allowance(cache);
}

void span_cache_flush(struct span_cache *cache)
{
    lock_take(&cache->lock, RANK_SPAN_CACHE);
    for (unsigned bin = 0; bin <= SLAB_BIN; bin++) {
        while (cache->bins[bin] != NULL) {
            struct span *span = CONTAINER_OF(cache->bins[bin], struct span, link);

            cache->bins[bin] = span->link.next;
            if (heap_checks && bin != SLAB_BIN)
                poison_check(span->start, poisoned_bytes(span->bytes), span->tag);
            payer_give_back(cache->payer, span, span->bytes);
        }
    }
    sub_relaxed(&allowed_bytes, load_relaxed(&cache->allowance_bytes));
    store_relaxed(&cache->allowance_bytes, 0);
    store_relaxed(&cache->bytes, 0);
    lock_release(&cache->lock, RANK_SPAN_CACHE);
}

void span_cache_lock_all(void)
{
    for (struct span_cache *cache = load_acquire(&first_cache); cache != NULL; cache = cache->next)
        lock_take(&cache->lock, RANK_SPAN_CACHE);
}

void span_cache_unlock_all(void)
{
    for (struct span_cache *cache = load_acquire(&first_cache); cache != NULL; cache = cache->next)
        lock_release(&cache->lock, RANK_SPAN_CACHE);
}
