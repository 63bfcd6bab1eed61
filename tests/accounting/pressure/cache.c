#include "tests/accounting/pressure/cache.h"

#include <unistd.h>

void cache_open(struct cache *cache, cgm_group group, size_t entry_bytes, unsigned flags)
{
    *cache = (struct cache){
        .group = group, .entry_bytes = entry_bytes, .lock = PTHREAD_MUTEX_INITIALIZER};
    test_require(cgm_add_shrinker(group, cache_shrink, cache, flags) == 0);
}

void cache_close(struct cache *cache)
{
    test_require(cgm_remove_shrinker(cache->group, cache_shrink, cache) == 0);
    cache_shrink(cache->group, SIZE_MAX, cache);
}

bool cache_add(struct cache *cache)
{
    void **entry = cgm_malloc(cache->group, cache->entry_bytes);

    if (entry == NULL)
        return false;
    pthread_mutex_lock(&cache->lock);
    *entry = cache->top;
    cache->top = entry;
    pthread_mutex_unlock(&cache->lock);
    return true;
}

void cache_fill(struct cache *cache, uint64_t bytes)
{
    for (uint64_t added = 0; added < bytes; added += cache->entry_bytes)
        test_require(cache_add(cache));
}

void cache_shrink(cgm_group group, size_t bytes, void *arg)
{
    struct cache *cache = arg;

    test_require(group == cache->group && bytes != 0);
    pthread_mutex_lock(&cache->lock);
    cache->call_count++;
    for (size_t freed = 0; freed < bytes && cache->top != NULL; freed += cache->entry_bytes) {
        void **entry = cache->top;

        cache->top = *entry;
        free(entry);
    }
    pthread_mutex_unlock(&cache->lock);
}

void count_call(cgm_group group, size_t bytes, void *count)
{
    (void)group;
    (void)bytes;
    ++*(atomic_uint *)count;
}

void await_count(atomic_uint *count, unsigned least)
{
    while (*count < least)
        usleep(100);
}
