#include "alloc/slab/kmem_cache.h"

#include "base/meta.h"
#include "base/name.h"

#include <errno.h>
#include <string.h>

/* A cache with this many slabs is dense enough for huge pages. */
#define DENSE_CACHE_SLABS 64

/*
 * A cache's slabs in one arena. Here a slab's countdown is simply its objects in use, and it is
 * listed unless it is full. Shelves are never freed: each stays with its cache's record.
 */
struct cache_shelf {
    /* Set before the shelf is published. */
    struct kmem_cache *cache;
    struct cache_shelf *next; /* In the arena. */

    struct list listed;
    struct slab *spare; /* One empty slab, so that a lone object does not construct a slab. */
};

struct kmem_cache {
    struct lock lock; /* Guards the rest, and the cache's shelves and slabs. */
    cgm_cache handle; /* 0 once destroyed. The record itself is reused, never freed. */
    struct kmem_cache_counts counts;
    struct list magazines;
    struct cache_shelf *shared_shelf; /* Saves searching the longest list. */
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

static void release_spare(struct cache_shelf *shelf)
{
    if (shelf == NULL || shelf->spare == NULL)
        return;
    shelf->cache->counts.slabs--;
    slab_destroy(shelf->spare, false);
    stat_fold(NULL, STAT_SLAB_BYTES, -(int64_t)SLAB_BYTES);
    shelf->spare = NULL;
}

static struct cache_shelf *find_shelf(const struct kmem_cache *cache, struct arena *arena)
{
    struct cache_shelf *shelf =
        arena == &shared_arena ? cache->shared_shelf : load_acquire(&arena->first_shelf);

    while (shelf != NULL && shelf->cache != cache)
        shelf = shelf->next;
    return shelf;
}

/* Under the cache's lock. Other caches may be adding shelves to the arena too. */
static struct cache_shelf *open_shelf(struct kmem_cache *cache, struct arena *arena)
{
    struct cache_shelf *shelf = find_shelf(cache, arena);

    if (shelf != NULL || (shelf = meta_alloc(sizeof(*shelf))) == NULL)
        return shelf;
    shelf->cache = cache;
    while (!atomic_compare_exchange_weak_explicit(&arena->first_shelf, &shelf->next, shelf,
                                                  memory_order_acq_rel, memory_order_acquire))
        continue;
    if (arena == &shared_arena)
        cache->shared_shelf = shelf;
    return shelf;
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

        /* Sleeping threads may still have objects of a destroyed cache in their magazines. */
        bool is_vacant = cache->handle == 0 && cache->counts.objects == 0;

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

static size_t objects_in_use(const struct kmem_cache *cache)
{
    size_t count = cache->counts.objects;

    for (struct link *link = cache->magazines.first; link != NULL; link = link->next)
        count = sub_or_zero(count, load_relaxed(&CONTAINER_OF(link, struct magazine, link)->count));
    return count;
}

int kmem_cache_destroy(cgm_cache handle)
{
    struct kmem_cache *cache = lock_by_handle(handle);

    if (cache == NULL)
        return ENOENT;

    bool is_busy = objects_in_use(cache) != 0;

    if (!is_busy) {
        FOR_EACH_ARENA (arena)
            release_spare(find_shelf(cache, arena));
        for (struct link *link = cache->magazines.first; link != NULL; link = link->next)
            store_relaxed(&CONTAINER_OF(link, struct magazine, link)->owner, OWNER_NOBODY);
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
static struct slab *construct_slab(struct cache_shelf *shelf, struct slab_plan plan, bool is_dense,
                                   cgm_refusal *refusal)
{
    const struct kmem_cache *cache = shelf->cache;
    const struct kmem_cache_kind *kind = &cache->kind;
    struct span *span =
        span_take(SLAB_BYTES, SLAB_BYTES, payer_page_kind(plan.payer, is_dense), refusal);

    if (span == NULL)
        return NULL;
    span->is_zeroed = false; /* All of it is touched below. */

    struct slab *slab = slab_create(span, plan, refusal);

    if (slab == NULL)
        return NULL;
    slab->shelf = shelf;
    store_relaxed(&slab->uncarved, 0);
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
static struct slab *slab_with_room(struct cache_shelf *shelf, struct slab_plan plan,
                                   cgm_refusal *refusal)
{
    struct kmem_cache *cache = shelf->cache;

    if (shelf->listed.first != NULL)
        return CONTAINER_OF(shelf->listed.first, struct slab, link);
    if (shelf->spare == NULL) {
        bool is_dense = cache->counts.slabs >= DENSE_CACHE_SLABS;

        unlock_cache(cache);

        struct slab *slab = construct_slab(shelf, plan, is_dense, refusal);

        lock_cache(cache);
        if (slab == NULL)
            return NULL;
        release_spare(shelf);
        shelf->spare = slab;
        slab->size_class = CLASS_OF_CACHES;
        slab->cache_key = (uint8_t)cache->handle;
        cache->counts.slabs++;
    }
    return shelf->spare;
}

/* From a listed slab that admits the owner. */
static void *take_object(struct slab *slab, owner_id owner)
{
    void *link = load_relaxed(&slab->free_list);
    void *object = (char *)link - slab_link_offset(slab);

    if (poisons(slab->shelf->cache))
        poison_check(object, slab_link_offset(slab), slab_owner_of(slab, object));
    if (heap_checks && !has_sound_link(slab, link, slab_link_offset(slab)))
        misuse_written(slab, object);
    slab_set_owner(slab, object, owner);
    slab_pop(slab, link, heap_checks);
    if (load_relaxed(&slab->free_list) == NULL)
        list_remove(&slab->shelf->listed, &slab->link);
    return object;
}

size_t kmem_cache_take(struct kmem_cache *cache, struct arena *arena, owner_id owner, size_t count,
                       void **objects, cgm_refusal *refusal)
{
    struct slab_plan plan = {cache->kind.object_bytes, cache->kind.stride_bytes, owner,
                             .payer = arena->orphanage.payer};
    size_t taken = 0;

    lock_cache(cache);
    struct cache_shelf *shelf = open_shelf(cache, arena);

    *refusal = CGM_REFUSED_BY_OS;
    for (; shelf != NULL && taken < count; taken++) {
        struct slab *slab = slab_with_room(shelf, plan, refusal);

        if (slab == NULL || !slab_admit(slab, owner, refusal))
            break;
        if (slab == shelf->spare) {
            shelf->spare = NULL;
            list_prepend(&shelf->listed, &slab->link);
        }

        objects[taken] = take_object(slab, owner);
    }
    unlock_cache(cache);
    return taken;
}

static void put_object(struct slab *slab, void *object)
{
    struct cache_shelf *shelf = slab->shelf;
    struct kmem_cache *cache = shelf->cache;
    void *link = link_of(slab, object);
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
        list_append(&shelf->listed, &slab->link);
    if (out == 0) {
        list_remove(&shelf->listed, &slab->link);
        release_spare(shelf);
        shelf->spare = slab;
        if (cache->handle == 0 || payer_is_dying(slab->payer))
            release_spare(shelf);
    }
}

void kmem_cache_free(struct slab *slab, void *object)
{
    struct kmem_cache *cache = slab->shelf->cache;

    lock_cache(cache);
    put_object(slab, object);
    unlock_cache(cache);
}

static void fill(struct magazine *magazine)
{
    struct cache_shelf *shelf = magazine->shelf;
    owner_id owner = load_relaxed(&magazine->owner);
    cgm_refusal refusal;

    while (load_relaxed(&magazine->count) < MAGAZINE_OBJECTS / 2 && shelf->listed.first != NULL) {
        struct slab *slab = CONTAINER_OF(shelf->listed.first, struct slab, link);

        if (!slab_admit(slab, owner, &refusal))
            return;
        magazine_try_push(magazine, take_object(slab, owner));
        shelf->cache->counts.objects++;
    }
}

void kmem_cache_load(struct magazine *magazine, const void *object)
{
    const struct slab *slab = slab_at(object);
    struct kmem_cache *cache = slab->shelf->cache;
    bool is_loaded = magazine_is_for(magazine, slab, slab_owner_of(slab, object));

    if (!is_loaded)
        kmem_cache_unload(magazine, 0);
    lock_cache(cache);
    if (is_loaded) {
        fill(magazine);
    } else {
        magazine->handle = cache->handle;
        magazine->shelf = slab->shelf;
        store_relaxed(&magazine->owner, slab_owner_of(slab, object));
        magazine->object_bytes = (uint16_t)cache->kind.object_bytes;
        magazine->link_offset = (uint16_t)slab_link_offset(slab);
        list_append(&cache->magazines, &magazine->link);
    }
    unlock_cache(cache);
}

void kmem_cache_unload(struct magazine *magazine, uint32_t kept_count)
{
    if (magazine->shelf == NULL)
        return;

    struct kmem_cache *cache = magazine->shelf->cache;

    lock_cache(cache);
    while (load_relaxed(&magazine->count) > kept_count) {
        void *object = magazine_pop(magazine);

        put_object(slab_at(object), object);
    }
    if (kept_count == 0) {
        list_remove(&cache->magazines, &magazine->link);
        magazine->shelf = NULL;
    }
    unlock_cache(cache);
}

/* The table has no gaps. */
static void for_each_cache(void (*visit)(struct kmem_cache *))
{
    for (size_t index = 0; index < KMEM_CACHES_MAX && load_acquire(&caches[index]) != NULL; index++)
        visit(load_relaxed(&caches[index]));
}

void kmem_caches_trim(struct arena *arena)
{
    for (struct cache_shelf *shelf = load_acquire(&arena->first_shelf); shelf != NULL;
         shelf = shelf->next) {
        lock_cache(shelf->cache);
        release_spare(shelf);
        unlock_cache(shelf->cache);
    }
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
    *counts = (struct kmem_cache_counts){objects_in_use(cache), cache->counts.slabs};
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
