#include "alloc/slab/kmem_cache.h"

#include "base/meta.h"
#include "base/name.h"

#include <errno.h>
#include <string.h>

/* Here a slab's countdown is simply its objects in use, and it is listed unless it is full. */
struct kmem_cache {
    struct lock lock; /* Guards the rest, and the cache's slabs. */
    cgm_cache handle; /* 0 once destroyed. The record itself is reused, never freed. */
    struct kmem_cache_counts counts;
    struct list listed;
    struct slab *spare; /* One empty slab, so that a lone object does not construct a slab. */
    struct kmem_cache_kind kind;
};

static uint64_t last_serial;
static struct kmem_cache *_Atomic caches[KMEM_CACHES_MAX];

static void lock_cache(struct kmem_cache *cache)
{
    lock_take(&cache->lock, RANK_CACHE);
}

static void unlock_cache(struct kmem_cache *cache)
{
    lock_release(&cache->lock, RANK_CACHE);
}

static struct kmem_cache *lock_by_handle(cgm_cache handle)
{
    struct kmem_cache *cache = load_acquire(&caches[handle % KMEM_CACHES_MAX]);

    if (cache == NULL || handle == 0)
        return NULL;
    lock_cache(cache);
    if (cache->handle == handle)
        return cache;
    unlock_cache(cache);
    return NULL;
}

static void *link_of(const struct slab *slab, void *object)
{
    return (char *)object + slab_link_offset(slab);
}

/* A free object is poisoned only if it has no constructed state to keep. */
static bool poisons(const struct kmem_cache *cache)
{
    return CGM_DEBUG && cache->kind.construct == NULL;
}

static void release_slab(struct kmem_cache *cache, struct slab *slab)
{
    cache->counts.slabs--;
    span_give_back(slab_destroy(slab));
    stat_fold(NULL, STAT_SLAB_BYTES, -(int64_t)SLAB_BYTES);
}

static void release_spare(struct kmem_cache *cache)
{
    if (cache->spare != NULL)
        release_slab(cache, cache->spare);
    cache->spare = NULL;
}

static int install(const struct kmem_cache_kind *kind, cgm_cache *handle)
{
    for (size_t index = 0; index < KMEM_CACHES_MAX; index++) {
        if (load_relaxed(&caches[index]) == NULL)
            store_release(&caches[index], meta_alloc(sizeof(struct kmem_cache)));

        struct kmem_cache *cache = load_relaxed(&caches[index]);

        if (cache == NULL)
            return ENOMEM;
        lock_cache(cache);

        bool is_vacant = cache->handle == 0;

        if (is_vacant) {
            *handle = cache->handle = ++last_serial * KMEM_CACHES_MAX + index;
            cache->kind = *kind;
        }
        unlock_cache(cache);
        if (is_vacant)
            return 0;
    }
    return ENOSPC;
}

int kmem_cache_create(const char *name, size_t size, size_t alignment, cgm_construct_fn *construct,
                      void *argument, cgm_cache *handle)
{
    struct kmem_cache_kind kind = {.construct = construct, .argument = argument};
    size_t link_bytes = construct != NULL ? LINK_BYTES : 0;
    size_t name_length = strnlen(name, CGM_NAME_MAX + 1);
    int error = name_check(name, name_length);

    if (error != 0)
        return error;
    /* A space would break slabinfo's columns. */
    if (memchr(name, ' ', name_length) != NULL || size == 0 || size > KMALLOC_MAX_CACHE_SIZE ||
        !is_power_of_two(alignment) || alignment > PAGE_BYTES)
        return EINVAL;

    memcpy(kind.name, name, name_length);
    kind.stride_bytes = align_up(size + link_bytes, max_u64(alignment, LINK_BYTES));
    kind.object_bytes = kind.stride_bytes - link_bytes;

    global_lock(RANK_CACHE_LIST);
    error = install(&kind, handle);
    global_unlock(RANK_CACHE_LIST);
    return error;
}

int kmem_cache_destroy(cgm_cache handle)
{
    struct kmem_cache *cache = lock_by_handle(handle);

    if (cache == NULL)
        return ENOENT;

    bool is_busy = cache->counts.objects != 0;

    if (!is_busy) {
        release_spare(cache);
        cache->handle = 0;
    }
    unlock_cache(cache);
    return is_busy ? EBUSY : 0;
}

struct kmem_cache *kmem_cache_reserve(cgm_cache handle, size_t count, size_t *object_bytes)
{
    struct kmem_cache *cache = lock_by_handle(handle);

    if (cache != NULL) {
        cache->counts.objects += count;
        *object_bytes = cache->kind.object_bytes;
        unlock_cache(cache);
    }
    return cache;
}

void kmem_cache_unreserve(struct kmem_cache *cache, size_t count)
{
    lock_cache(cache);
    cache->counts.objects -= count;
    unlock_cache(cache);
}

bool kmem_cache_has_constructor(const struct kmem_cache *cache)
{
    return cache->kind.construct != NULL;
}

/* Without the lock, because constructors may allocate. */
static struct slab *construct_slab(struct heap *heap, struct kmem_cache *cache, owner_id owner,
                                   cgm_refusal *refusal)
{
    const struct kmem_cache_kind *kind = &cache->kind;
    struct span *span = heap_take_slab_span(heap, refusal);

    if (span == NULL)
        return NULL;
    span->is_zeroed = false; /* All of it is touched below. */

    struct slab *slab = slab_create(span, kind->object_bytes, kind->stride_bytes, owner, false);

    slab->cache = cache;
    for (size_t i = slab->capacity; i-- > 0;) {
        char *object = slab->start + i * kind->stride_bytes;

        if (kind->construct != NULL)
            kind->construct(object, kind->argument);
        if (poisons(cache))
            poison_fill(object, slab_link_offset(slab));
        slab_push(slab, link_of(slab, object), load_relaxed(&slab->free_list), heap_checks);
    }
    stat_fold(NULL, STAT_SLAB_BYTES, SLAB_BYTES);
    return slab;
}

/* The slab to allocate from, which is listed first or is the spare. May drop the lock. */
static struct slab *slab_with_room(struct heap *heap, struct kmem_cache *cache, owner_id owner,
                                   cgm_refusal *refusal)
{
    if (cache->listed.first != NULL)
        return CONTAINER_OF(cache->listed.first, struct slab, link);
    if (cache->spare == NULL) {
        unlock_cache(cache);

        struct slab *slab = construct_slab(heap, cache, owner, refusal);

        lock_cache(cache);
        if (slab == NULL)
            return NULL;
        release_spare(cache);
        cache->spare = slab;
        cache->counts.slabs++;
    }
    return cache->spare;
}

size_t kmem_cache_take(struct heap *heap, struct kmem_cache *cache, owner_id owner, size_t count,
                       void **objects, cgm_refusal *refusal)
{
    size_t taken = 0;

    lock_cache(cache);
    for (; taken < count; taken++) {
        struct slab *slab = slab_with_room(heap, cache, owner, refusal);

        if (slab == NULL || !slab_admit(slab, owner, refusal))
            break;
        if (slab == cache->spare) {
            cache->spare = NULL;
            list_prepend(&cache->listed, &slab->link);
        }

        void *link = load_relaxed(&slab->free_list);

        objects[taken] = (char *)link - slab_link_offset(slab);
        if (poisons(cache))
            poison_check(objects[taken], slab_link_offset(slab),
                         slab_owner_of(slab, objects[taken]));
        if (heap_checks && !has_sound_link(slab, link, slab_link_offset(slab)))
            misuse_written(slab, objects[taken]);
        slab_set_owner(slab, objects[taken], owner);
        slab_pop(slab, link, heap_checks);
        if (load_relaxed(&slab->free_list) == NULL)
            list_remove(&cache->listed, &slab->link);
    }
    unlock_cache(cache);
    return taken;
}

void kmem_cache_free(struct slab *slab, void *object)
{
    struct kmem_cache *cache = slab->cache;
    void *link = link_of(slab, object);

    lock_cache(cache);
    void *first = load_relaxed(&slab->free_list);
    uint32_t out = load_relaxed(&slab->countdown) - 1;

    if (first == link)
        misuse_not_live(slab, object);
    if (poisons(cache))
        poison_fill(object, slab_link_offset(slab));
    slab_push(slab, link, first, heap_checks);
    store_relaxed(&slab->countdown, out);
    cache->counts.objects--;
    if (first == NULL)
        list_append(&cache->listed, &slab->link);
    if (out == 0) {
        list_remove(&cache->listed, &slab->link);
        release_spare(cache);
        cache->spare = slab;
    }
    unlock_cache(cache);
}

/* The table has no gaps. */
static void for_each_cache(void (*visit)(struct kmem_cache *))
{
    for (size_t index = 0; index < KMEM_CACHES_MAX && load_acquire(&caches[index]) != NULL; index++)
        visit(load_relaxed(&caches[index]));
}

static void trim(struct kmem_cache *cache)
{
    lock_cache(cache);
    release_spare(cache);
    unlock_cache(cache);
}

void kmem_caches_trim(void)
{
    for_each_cache(trim);
}

bool kmem_cache_describe(size_t index, struct kmem_cache_kind *kind,
                         struct kmem_cache_counts *counts)
{
    struct kmem_cache *cache = load_acquire(&caches[index]);

    if (cache == NULL)
        return false;
    lock_cache(cache);

    bool exists = cache->handle != 0;

    *kind = cache->kind;
    *counts = cache->counts;
    unlock_cache(cache);
    return exists;
}

void kmem_caches_lock_all(void)
{
    global_lock(RANK_CACHE_LIST);
    for_each_cache(lock_cache);
}

void kmem_caches_unlock_all(void)
{
    for_each_cache(unlock_cache);
    global_unlock(RANK_CACHE_LIST);
}
