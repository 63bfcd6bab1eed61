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

FAST_PATH void *object_at_link(const struct kmem_cache *cache, char *link)
{
    return cache->kind.object_bytes == cache->kind.stride_bytes ? link
                                                                : link - cache->kind.object_bytes;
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
    bulk->objects[bulk->taken++] = object_at_link(bulk->cache, link);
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

void *cgm_cache_alloc(cgm_cache handle)
{
    struct byte_stock *stock = this_stock;
    void *link;

    if (unlikely(!is_below(0, &fast_size_end) || CGM_DEBUG))
        return alloc_one(handle);

    owner_id payer = stock->heap->shelf.payer;

    if (unlikely(stock->heap == &no_heap) && stock->owner != OWNER_NONE)
        payer = owner_payer(stock->owner);

    struct heap *heap = this_thread->leases[place_of_cache(payer, handle)];

    if (unlikely(heap == NULL || heap->shelf.payer != payer || handle == 0 ||
                 load_relaxed(&heap->arena->cache->handle) != handle) ||
        !try_alloc_in_class(stock, heap, CLASS_OF_CACHES, 0, &link, false))
        return alloc_one(handle);
    kmem_cache_count_taken(heap);
    return object_at_link(heap->arena->cache, link);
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
