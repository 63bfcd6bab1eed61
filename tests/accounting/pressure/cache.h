/* cache.h: a shrinkable cache, which stands in for the kernel's page cache. Any thread may call. */
#ifndef TESTS_ACCOUNTING_PRESSURE_CACHE_H
#define TESTS_ACCOUNTING_PRESSURE_CACHE_H

#include "tests/support/test.h"

struct cache {
    cgm_group group;
    size_t entry_bytes;

    pthread_mutex_t lock; /* Guards the rest. Never held across an allocation. */
    void *top;
    uint64_t call_count;
};

/* Adds cache_shrink to the group, with these flags. */
void cache_open(struct cache *cache, cgm_group group, size_t entry_bytes, unsigned flags);
void cache_close(struct cache *cache);

bool cache_add(struct cache *cache);
void cache_fill(struct cache *cache, uint64_t bytes); /* No entry may be refused. */
void cache_shrink(cgm_group group, size_t bytes, void *cache);

/* A shrinker that frees nothing. `count` is an atomic_uint. */
void count_call(cgm_group group, size_t bytes, void *count);

/* The tolerance of the kernel's selftests, which is a percentage of the sum. */
#define assert_close(actual, expected, percent)                                                    \
    assert_in_range(actual, (uint64_t)(expected) * (100 - (percent)) / (100 + (percent)),          \
                    (uint64_t)(expected) * (100 + (percent)) / (100 - (percent)))

/* Yields until another thread has raised `count` that far. */
void await_count(atomic_uint *count, unsigned least);

#endif
