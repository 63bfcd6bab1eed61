/*
 * kmem_cache.h: slabs for one kind of object, which stays constructed while it is free.
 *
 * A cache has one lock, and keeps separate slabs for each arena. Functions that return int give 0
 * or an error number.
 */
#ifndef ALLOC_SLAB_KMEM_CACHE_H
#define ALLOC_SLAB_KMEM_CACHE_H

#include "alloc/slab/arena.h"
#include "alloc/slab/magazine.h"

#define KMEM_CACHES_MAX 1024

/* Fixed when the cache is created. */
struct kmem_cache_kind {
    char name[CGM_NAME_MAX + 1];
    size_t object_bytes;
    size_t stride_bytes;
    cgm_construct_fn *construct;
    void *argument;
};

struct kmem_cache_counts {
    size_t objects;
    size_t slabs;
};

int kmem_cache_create(const char *name, size_t size, size_t alignment, cgm_construct_fn *construct,
                      void *argument, cgm_cache *handle);
int kmem_cache_destroy(cgm_cache handle);

/* Counts `count` objects as in use, so the cache cannot be destroyed. NULL for a stale handle. */
struct kmem_cache *kmem_cache_reserve(cgm_cache handle, size_t count, size_t *object_bytes);
void kmem_cache_unreserve(struct kmem_cache *cache, size_t count);

bool kmem_cache_has_constructor(const struct kmem_cache *cache);

/* Takes reserved objects, and returns how many. If not all, `*refusal` says why. */
size_t kmem_cache_take(struct kmem_cache *cache, struct arena *arena, owner_id owner, size_t count,
                       void **objects, cgm_refusal *refusal);
void kmem_cache_free(struct slab *slab, void *object);

/*
 * After taking `object` from the cache. Ties the magazine to its cache and owner. If it was
 * already, it has run empty, and is filled half-way from the slabs that are at hand.
 */
void kmem_cache_load(struct magazine *magazine, const void *object);

/* Gives objects back until `kept_count` are left. At 0, the magazine is no longer loaded. */
void kmem_cache_unload(struct magazine *magazine, uint32_t kept_count);

/* Releases every cache's empty slab in the arena. */
void kmem_caches_trim(struct arena *arena);

/* False if no cache has this index. */
bool kmem_cache_describe(size_t index, struct kmem_cache_kind *kind,
                         struct kmem_cache_counts *counts);

void kmem_caches_lock_all(void);
void kmem_caches_unlock_all(void);

#endif
