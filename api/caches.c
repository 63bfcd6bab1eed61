/* caches.c: object caches, charged like any object. */
#include "alloc/object/object.h"
#include "alloc/slab/kmem_cache.h"
#include "api/api.h"

static size_t alignment_for(size_t size, size_t alignment, unsigned flags)
{
    size_t line = (flags & CGM_CACHE_HWALIGN) != 0 ? CACHE_LINE_BYTES : 1;

    while (line > 1 && size <= line / 2)
        line /= 2;
    if (alignment != 0)
        return is_power_of_two(alignment) ? max_u64(alignment, line) : alignment;

    /* Left to us, it is what malloc would give any type of this size. */
    return max_u64(line, size % MIN_ALIGNMENT == 0 ? MIN_ALIGNMENT : 1);
}

cgm_cache cgm_cache_create(const char *name, size_t size, size_t alignment,
                           cgm_construct_fn *construct, void *arg, unsigned flags)
{
    cgm_cache cache = 0;

    if (name == NULL || (flags & ~CGM_CACHE_HWALIGN) != 0)
        return api_handle(EINVAL, NULL);
    ensure_started();

    int error = kmem_cache_create(name, size, alignment_for(size, alignment, flags), construct, arg,
                                  &cache);

    return api_handle(api_blame_os(error), &cache);
}

int cgm_cache_destroy(cgm_cache handle)
{
    struct kmem_cache *cache;
    int error = kmem_cache_destroy(handle, &cache);

    for (struct arena *arena = error == 0 ? load_acquire(&cache->first_arena) : NULL; arena != NULL;
         arena = arena->next_of_cache) {
        if (load_relaxed(&arena->slab_count) != 0)
            trim_arena(arena);
    }
    return api_status(error);
}

struct bulk {
    struct thread *thread;
    struct kmem_cache *cache;
    cgm_cache handle;
    size_t count;
    size_t taken;
    void **objects;
};

FAST_PATH size_t link_offset_of(const struct kmem_cache *cache)
{
    return cache->kind.object_bytes == cache->kind.stride_bytes ? 0 : cache->kind.object_bytes;
}

/* Succeeds with no object if it had to make a slab. */
static bool take_one(struct bulk *bulk, struct arena *arena, owner_id owner,
                     struct shortage *shortage)
{
    struct heap *heap = thread_lease(bulk->thread, arena, shortage);

    if (heap == NULL)
        return false;
    heap_enter(heap);

    void *link = heap_take(heap, CLASS_OF_CACHES, owner, shortage);

    if (link != NULL)
        kmem_cache_count_taken(heap);
    heap_leave(heap);
    thread_settle_lease(bulk->thread, heap, owner);
    if (link == NULL)
        return shortage->limit == CGM_REFUSED_NOTHING && kmem_cache_grow(arena, owner, shortage);
    bulk->objects[bulk->taken++] = (char *)link - link_offset_of(bulk->cache);
    return true;
}

/* What one try has taken is kept for the next. */
static bool reserve_bulk(void *request, owner_id owner, struct shortage *shortage)
{
    struct bulk *bulk = request;
    struct arena *payers = arena_for(owner);
    struct arena *arena =
        payers == NULL ? NULL : kmem_cache_arena(bulk->cache, bulk->handle, payers);

    while (bulk->taken < bulk->count && take_one(bulk, arena, owner, shortage))
        continue;
    return bulk->taken == bulk->count;
}

static bool acquire_bulk(struct bulk *bulk)
{
    const struct kmem_cache_kind *kind = &bulk->cache->kind;
    struct thread_use use = thread_begin();

    if (use.thread == NULL)
        return false;

    /* A constructor may allocate or fork, so the room must be ours before it runs. */
    struct charge charge = {&use.thread->stocks,
                            .counter.bytes = bulk->count * object_cost(kind->object_bytes),
                            .commits_at_once = kind->construct != NULL};

    bulk->thread = use.thread;
    own_slabs_follow(use.thread);

    bool is_acquired = acquire(&charge, reserve_bulk, NULL, bulk);

    for (size_t i = 0; !is_acquired && i < bulk->taken; i++)
        object_release_to_slab(use.thread, slab_at(bulk->objects[i]), bulk->objects[i]);
    trim_if_due(use.thread, charge.counter.bytes);
    thread_end(use);
    return is_acquired;
}

int cgm_cache_alloc_bulk(cgm_cache handle, size_t count, void **objects)
{
    if (objects == NULL && count != 0)
        return api_status(EINVAL);
    if (count > PTRDIFF_MAX / SLAB_BYTES) {
        task_refuse(CGM_REFUSED_BY_SIZE, 0);
        return -1;
    }

    struct kmem_cache *cache = kmem_cache_pin(handle);

    if (cache == NULL)
        return api_status(ENOENT);

    bool is_acquired =
        count == 0 || acquire_bulk(&(struct bulk){NULL, cache, handle, count, .objects = objects});

    for (size_t i = 0; is_acquired && load_relaxed(&profile_is_on) && i < count; i++)
        object_counted(objects[i], cache->kind.object_bytes);
    kmem_cache_unpin(cache);
    return is_acquired ? 0 : -1;
}

NOINLINE static void *alloc_one(cgm_cache handle)
{
    void *object = NULL;

    return cgm_cache_alloc_bulk(handle, 1, &object) == 0 ? object : NULL;
}

FAST_PATH void *alloc_at_hand(cgm_cache handle, bool checked, bool noted)
{
    struct byte_stock *stock = this_stock;
    owner_id payer = stock->heap->shelf.payer;
    void *link;

    if (unlikely(stock->heap == &no_heap) && stock->owner != OWNER_NONE)
        payer = owner_payer(stock->owner);

    struct heap *heap = this_thread->leases[place_of_cache(payer, handle)];

    if (unlikely(heap == NULL || heap->shelf.payer != payer || handle == 0 ||
                 load_relaxed(&heap->arena->cache->handle) != handle) ||
        !try_alloc_in_class(stock, heap, CLASS_OF_CACHES, 0, link_offset_of(heap->arena->cache),
                            &link, checked))
        return alloc_one(handle);
    kmem_cache_count_taken(heap);

    const struct kmem_cache *cache = heap->arena->cache;
    void *object = (char *)link - link_offset_of(cache);

    return noted ? object_noted(object, cache->kind.object_bytes) : object;
}

/* By the checks or a profile. */
NOINLINE static void *alloc_watched(cgm_cache handle)
{
    return heap_checks ? alloc_at_hand(handle, true, true) : alloc_at_hand(handle, false, true);
}

void *cgm_cache_alloc(cgm_cache handle)
{
    return likely(is_below(0, &api_ends.fast)) ? alloc_at_hand(handle, CGM_DEBUG, false)
                                               : alloc_watched(handle);
}

void cgm_free_bulk(size_t count, void **objects)
{
    for (size_t i = 0; i < count; i++)
        object_free(objects[i]);
}

ssize_t cgm_slabinfo(char *text, size_t size)
{
    if (text == NULL && size != 0)
        return api_status(EINVAL);

    struct text report = text_in(text, size);

    slabinfo_add(&report);
    return api_length(0, &report);
}
