/* caches.c: object caches, charged like any object. */
#include "alloc/object/object.h"
#include "alloc/slab/kmem_cache.h"
#include "alloc/slab/slabinfo.h"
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
        return api_handle(EINVAL, 0);
    ensure_started();

    int error = kmem_cache_create(name, size, alignment_for(size, alignment, flags), construct, arg,
                                  &cache);

    return api_handle(api_blame_os(error), cache);
}

int cgm_cache_destroy(cgm_cache cache)
{
    kmem_cache_unload(thread_magazine(this_thread, cache), 0);
    return api_status(kmem_cache_destroy(cache));
}

struct bulk {
    struct kmem_cache *cache;
    size_t count;
    size_t taken;
    void **objects;
};

/* What one try has taken is kept for the next. */
static bool reserve_bulk(void *request, owner_id owner, cgm_refusal *refusal)
{
    struct bulk *bulk = request;
    struct arena *arena = arena_for(owner);

    *refusal = CGM_REFUSED_BY_OS;
    if (arena == NULL)
        return false;
    bulk->taken += kmem_cache_take(bulk->cache, arena, owner, bulk->count - bulk->taken,
                                   bulk->objects + bulk->taken, refusal);
    return bulk->taken == bulk->count;
}

int cgm_cache_alloc_bulk(cgm_cache handle, size_t count, void **objects)
{
    size_t object_bytes;

    if (objects == NULL && count != 0)
        return api_status(EINVAL);
    if (count > PTRDIFF_MAX / SLAB_BYTES) {
        task_refuse(CGM_REFUSED_BY_SIZE, 0);
        return -1;
    }

    struct kmem_cache *cache = kmem_cache_reserve(handle, count, &object_bytes);

    if (cache == NULL || count == 0)
        return api_status(cache == NULL ? ENOENT : 0);

    struct thread_use use = thread_begin();
    struct bulk bulk = {.cache = cache, .count = count, .objects = objects};
    bool is_acquired = false;

    if (use.thread != NULL) {
        /* A constructor may allocate or fork, so the room must be ours before it runs. */
        struct charge charge = {&use.thread->stocks,
                                .counter.bytes = count * object_cost(object_bytes),
                                .commits_at_once = kmem_cache_has_constructor(cache)};

        own_slabs_follow(use.thread);
        is_acquired = acquire(&charge, reserve_bulk, NULL, &bulk);
    }
    if (!is_acquired) {
        for (size_t i = 0; i < bulk.taken; i++)
            kmem_cache_free(slab_at(objects[i]), objects[i]);
        kmem_cache_unreserve(cache, count - bulk.taken);
    }
    thread_end(use);
    for (size_t i = 0; is_acquired && load_relaxed(&profile_is_on) && i < count; i++)
        object_counted(objects[i], object_bytes);
    return is_acquired ? 0 : -1;
}

NOINLINE static void *alloc_and_load(cgm_cache cache)
{
    void *object = NULL;

    if (cgm_cache_alloc_bulk(cache, 1, &object) != 0)
        return NULL;
    if (this_thread != &no_thread && !load_relaxed(&profile_is_on))
        thread_load_magazine(this_thread, object);
    return object;
}

void *cgm_cache_alloc(cgm_cache cache)
{
    struct magazine *magazine = thread_magazine(this_thread, cache);
    struct byte_stock *stock = this_stock;

    if (!magazine_has(magazine, cache, stock->owner) ||
        unlikely(is_nonzero((const _Atomic uint8_t *)&profile_is_on)) ||
        !byte_stock_try_charge(stock, object_cost(magazine->object_bytes)))
        return alloc_and_load(cache);
    return magazine_pop(magazine);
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
