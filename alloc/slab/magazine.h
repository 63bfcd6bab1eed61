/*
 * magazine.h: a few free objects of one cache that a thread keeps at hand, to spare the lock.
 *
 * They all name one owner already, and are charged to nobody. The cache counts them as taken, and
 * subtracts its magazines' counts when it must know. Only its thread may use a magazine.
 */
#ifndef ALLOC_SLAB_MAGAZINE_H
#define ALLOC_SLAB_MAGAZINE_H

#include "alloc/slab/slab.h"

#define MAGAZINE_OBJECTS 26 /* Which makes its size a power of two. */

struct magazine {
    /* Written under the cache's lock. Destroying the cache sets the owner to OWNER_NOBODY. */
    cgm_cache handle;
    struct cache_shelf *shelf; /* NULL if the magazine is not loaded. */
    _Atomic owner_id owner;
    uint16_t object_bytes;
    uint16_t link_offset;
    struct link link; /* Among the cache's. */

    _Atomic uint32_t count; /* Other threads read it under the cache's lock. */
    void *objects[MAGAZINE_OBJECTS];
};

FAST_PATH bool magazine_has(const struct magazine *magazine, cgm_cache handle, owner_id owner)
{
    return likely(magazine->handle == handle) && likely(load_relaxed(&magazine->owner) == owner) &&
           likely(load_stable(uint32_t, &magazine->count) != 0);
}

/* An object in a magazine has a disguised link to nothing, which shows a second free. */
FAST_PATH bool is_in_a_magazine(const struct slab *slab, const char *object)
{
    return free_list_next(object + slab->stride_bytes - LINK_BYTES, true) == NULL;
}

FAST_PATH void *magazine_pop(struct magazine *magazine)
{
    uint32_t count = load_stable(uint32_t, &magazine->count) - 1;
    char *object = magazine->objects[count];

    free_list_erase_link(object + magazine->link_offset);
    store_relaxed(&magazine->count, count);
    return object;
}

FAST_PATH bool magazine_is_for(const struct magazine *magazine, const struct slab *slab,
                               owner_id owner)
{
    return likely(magazine->shelf == slab->shelf) &&
           likely(load_relaxed(&magazine->owner) == owner);
}

/* False if it is full, or the object is in a magazine already. */
FAST_PATH bool magazine_try_push(struct magazine *magazine, char *object)
{
    uint32_t count = load_stable(uint32_t, &magazine->count);
    char *link = object + magazine->link_offset;

    if (unlikely(count == MAGAZINE_OBJECTS || free_list_next(link, true) == NULL))
        return false;
    free_list_set_next(link, NULL, true);
    magazine->objects[count] = object;
    store_release(&magazine->count, count + 1); /* In this order, in case of a fork. */
    return true;
}

#endif
