/*
 * magazine.h: a few free objects of one cache that a thread keeps at hand, to spare the lock.
 *
 * They all name one owner already, and are charged to nobody. The cache counts them as taken, and
 * subtracts its magazines' counts when it must know. Only its thread may use a magazine.
 */
#ifndef ALLOC_SLAB_MAGAZINE_H
#define ALLOC_SLAB_MAGAZINE_H

#include "alloc/slab/slab.h"

#define MAGAZINE_OBJECTS 24

struct magazine {
    /* Written under the cache's lock. Destroying the cache sets the handle to 0. */
    _Atomic cgm_cache handle;
    struct cache_shelf *shelf; /* NULL if the magazine is not loaded. */
    owner_id owner;
    uint16_t object_bytes;
    uint16_t link_offset;
    struct link link; /* Among the cache's. */

    _Atomic uint32_t count; /* Other threads read it under the cache's lock. */
    void *objects[MAGAZINE_OBJECTS];
};

/* NULL unless it has an object of that cache and owner. */
FAST_PATH void *magazine_top(const struct magazine *magazine, cgm_cache handle, owner_id owner)
{
    uint32_t count = load_relaxed(&magazine->count);

    return count != 0 && load_relaxed(&magazine->handle) == handle && handle != 0 &&
                   magazine->owner == owner
               ? magazine->objects[count - 1]
               : NULL;
}

/* An object in a magazine has a disguised link to nothing, which shows a second free. */
FAST_PATH bool is_in_a_magazine(const struct slab *slab, const char *object)
{
    return free_list_next(object + slab->stride_bytes - LINK_BYTES, true) == NULL;
}

FAST_PATH void magazine_pop(struct magazine *magazine, char *top)
{
    free_list_erase_link(top + magazine->link_offset);
    store_relaxed(&magazine->count, load_relaxed(&magazine->count) - 1);
}

FAST_PATH bool magazine_is_for(const struct magazine *magazine, const struct slab *slab,
                               owner_id owner)
{
    return magazine->shelf == slab->shelf && magazine->owner == owner &&
           load_relaxed(&magazine->handle) != 0;
}

/* False if it is full. */
FAST_PATH bool magazine_try_push(struct magazine *magazine, char *object)
{
    uint32_t count = load_relaxed(&magazine->count);

    if (count == MAGAZINE_OBJECTS)
        return false;
    free_list_set_next(object + magazine->link_offset, NULL, true);
    magazine->objects[count] = object;
    store_release(&magazine->count, count + 1); /* In this order, in case of a fork. */
    return true;
}

#endif
