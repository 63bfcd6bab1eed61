#include "alloc/object/object.h"

#include "accounting/stock/task.h"
#include "alloc/object/large.h"
#include "alloc/slab/kmem_cache.h"
#include "base/resident.h"

#include <string.h>

/* Slots are multiples of 8. Only the debug build checks for the exact start of one. */
FAST_PATH bool may_be_object(const struct slab *slab, const void *pointer)
{
    return slab_index(slab, pointer) < slab->capacity &&
           (uintptr_t)pointer % sizeof(struct object) == 0;
}

struct found_object object_find(const void *pointer)
{
    struct slab *slab = page_map_slab(pointer);
    size_t object_bytes = slab == NULL ? 0 : load_relaxed(&slab->object_bytes);

    if (object_bytes != 0 && may_be_object(slab, pointer))
        return (struct found_object){slab, NULL, object_bytes, slab_owner_of(slab, pointer)};

    struct span *span = large_find(pointer);

    return span == NULL ? (struct found_object){0}
                        : (struct found_object){NULL, span, span->usable_bytes, span->owner};
}

size_t object_usable_bytes(size_t size, size_t alignment)
{
    if (unlikely(size > PTRDIFF_MAX - PAGE_BYTES || alignment > PTRDIFF_MAX - size)) {
        task_refuse(CGM_REFUSED_BY_SIZE, 0);
        return 0;
    }
    size = max_u64(size, 1);

    size_t padded = alignment == 0 ? size : align_up(size, alignment);

    return padded <= KMALLOC_MAX_CACHE_SIZE ? size_class_bytes[size_class_of(padded)]
                                            : align_up(size, PAGE_BYTES);
}

static cgm_refusal foresee_refusal(size_t new_bytes)
{
    if (resident_is_capped() && !spans_would_fit(new_bytes))
        return CGM_REFUSED_BY_RESIDENT;

    /* Smaller objects may come from memory that we have mapped already. */
    return new_bytes < MAPPING_MIN_BYTES || os_can_commit(new_bytes) ? CGM_REFUSED_NOTHING
                                                                     : CGM_REFUSED_BY_OS;
}

bool object_is_feasible(owner_id owner, size_t cost, size_t new_bytes)
{
    if (likely(new_bytes <= KMALLOC_MAX_CACHE_SIZE ||
               (new_bytes < MAPPING_MIN_BYTES && !resident_is_capped())))
        return true;

    const struct obj_cgroup *objcg = obj_cgroup_at(owner);

    /* A full group answers first, since its shrinkers may free the memory that is missing. */
    if (charge_is_doomed(objcg, cost) ||
        (new_bytes <= resident_max() && charge_meets_pressure(objcg, cost)))
        return true;

    cgm_refusal refusal = foresee_refusal(new_bytes);

    if (refusal != CGM_REFUSED_NOTHING) {
        objects_make_room(refusal);
        refusal = foresee_refusal(new_bytes);
    }
    if (refusal != CGM_REFUSED_NOTHING)
        task_refuse(refusal, 0);
    return refusal == CGM_REFUSED_NOTHING;
}

void objects_trim(void)
{
    if (this_heap != &no_heap)
        heap_trim(this_heap);
    kmem_caches_trim();
    span_cache_flush_all();
    spans_purge();
}

void objects_make_room(cgm_refusal refusal)
{
    objects_trim();
    if (refusal == CGM_REFUSED_BY_OS)
        spans_unmap_free();
}

FAST_PATH void *try_take(struct heap *heap, const struct request *request, owner_id owner,
                         cgm_refusal *refusal)
{
    size_t bytes = request->usable_bytes;

    if (bytes <= KMALLOC_MAX_CACHE_SIZE && request->alignment <= bytes) {
        void *object = heap_take(heap, size_class_of(bytes), owner, refusal);

        return object != NULL && request->zeroed ? memset(object, 0, bytes) : object;
    }

    struct span *span = large_take(heap, bytes, request->alignment, request->will_grow, refusal);

    if (span == NULL)
        return NULL;
    span->owner = owner;
    return request->zeroed && !span->is_zeroed ? memset(span->start, 0, bytes) : span->start;
}

SLOW_PATH static void *take_after_trimming(struct heap *heap, struct request request,
                                           owner_id owner, cgm_refusal refusal)
{
    objects_make_room(refusal);
    request.will_grow = false;

    void *object = try_take(heap, &request, owner, &refusal);

    if (object == NULL)
        task_refuse(refusal, 0);
    return object;
}

void *object_take(struct heap *heap, const struct request *request, owner_id owner)
{
    cgm_refusal refusal = CGM_REFUSED_BY_OS;
    void *object = try_take(heap, request, owner, &refusal);

    return likely(object != NULL) ? object : take_after_trimming(heap, *request, owner, refusal);
}

static void *charge_and_take(struct heap *heap, const struct request *request, owner_id owner)
{
    size_t cost = object_cost(request->usable_bytes);

    if (!object_is_feasible(owner != OWNER_NONE ? owner : heap->stocks.current->owner, cost,
                            request->usable_bytes))
        return NULL;
    if (owner == OWNER_NONE)
        owner = charge_current(&heap->stocks, cost);
    else if (!charge_owner(&heap->stocks, owner, cost))
        return NULL;
    if (unlikely(owner == OWNER_NONE))
        return NULL;

    void *object = object_take(heap, request, owner);

    if (unlikely(object == NULL))
        uncharge(&heap->stocks, owner, cost);
    return object;
}

void *object_alloc_for(size_t size, size_t alignment, bool zeroed, owner_id owner)
{
    const struct request request = {object_usable_bytes(size, alignment), alignment, zeroed, false};

    if (unlikely(request.usable_bytes == 0))
        return NULL;

    struct heap_use use = thread_begin();
    void *object = use.heap == NULL ? NULL : charge_and_take(use.heap, &request, owner);

    thread_end(use);
    return object;
}

void *object_alloc_general(size_t size, size_t alignment, bool zeroed)
{
    return object_alloc_for(size, alignment, zeroed, OWNER_NONE);
}

/* The cache comes first, since a charge is not so easily undone. */
FAST_PATH void *try_alloc_cached_span(struct heap *heap, size_t size)
{
    struct byte_stock *stock = heap->stocks.current;
    size_t usable_bytes = align_up(size, PAGE_BYTES);
    unsigned bin = span_cache_bin(usable_bytes);
    struct span *span = span_cache_take(&heap->span_cache, bin);

    if (unlikely(span == NULL))
        return NULL;
    if (!byte_stock_try_charge(stock, object_cost(usable_bytes))) {
        span_cache_put(&heap->span_cache, bin, span);
        return NULL;
    }
    span->owner = stock->owner;
    large_set_usable(heap, span, usable_bytes);
    return span->start;
}

/* Only while the stock is open: a tenant that is being refused should not take slabs. */
NOINLINE static void *refill_and_alloc(struct heap *heap, size_t size)
{
    struct byte_stock *stock = heap->stocks.current;
    cgm_refusal refusal;
    void *object;

    if (byte_stock_seems_open(stock) &&
        heap_refill(heap, size_class_of(size), stock->owner, &refusal) &&
        object_try_alloc(heap, stock, size, 0, &object))
        return object;
    return object_alloc_general(size, 0, false);
}

/* The two common misses have short cuts. Whatever they cannot do, the general path can. */
void *object_alloc_slow(size_t size)
{
    struct heap *heap = this_heap;
    void *object = NULL;

    if (likely(heap != &no_heap) && !CGM_DEBUG) {
        if (size <= KMALLOC_MAX_CACHE_SIZE)
            return refill_and_alloc(heap, size);
        if (size <= CACHED_SPAN_MAX_BYTES)
            object = try_alloc_cached_span(heap, size);
    }
    return likely(object != NULL) ? object : object_alloc_general(size, 0, false);
}

void object_release_to_slab(struct heap *heap, struct slab *slab, void *object)
{
    if (CGM_DEBUG)
        misuse_check_free(slab, object);
    if (slab->cache != NULL) {
        kmem_cache_free(slab, object);
    } else if (heap == NULL || load_relaxed(&slab->local_heap) != heap) {
        heap_free_remote(heap, slab, object);
    } else {
        struct object *first = load_relaxed(&slab->free_list);

        if (first == object)
            misuse_double_free(object);
        slab_push(slab, object, first);
        heap_count_free(heap, slab);
    }
}

void object_release(struct heap *heap, struct found_object found, void *object)
{
    if (found.slab != NULL)
        object_release_to_slab(heap, found.slab, object);
    else
        large_release(heap, found.span);
}

void object_free_slow(void *pointer)
{
    if (pointer == NULL)
        return;

    struct found_object found = object_find(pointer);

    if (found.usable_bytes == 0)
        misuse_foreign_pointer("free", pointer);

    struct heap *heap = thread_heap_if_possible();

    object_release(heap, found, pointer);
    if (heap != NULL)
        uncharge(&heap->stocks, found.owner, object_cost(found.usable_bytes));
    else
        uncharge_slow(NULL, found.owner, object_cost(found.usable_bytes));
}

NOINLINE static void free_large(struct heap *heap, struct span *span)
{
    size_t cost = object_cost(span->usable_bytes);
    owner_id owner = span->owner;

    large_release(heap, span);
    uncharge(&heap->stocks, owner, cost);
}

NOINLINE static void free_remote(struct heap *heap, struct slab *slab, void *object)
{
    size_t cost = object_cost(load_relaxed(&slab->object_bytes));
    owner_id owner = slab_owner_of(slab, object);

    if (!heap_try_add_outgoing(heap, slab, object))
        heap_free_remote(heap, slab, object);
    uncharge(&heap->stocks, owner, cost);
}

/* Short cuts for the two common reasons that a pointer is not in one of this thread's slabs. */
void object_free_nonlocal(void *pointer, struct slab *slab)
{
    struct heap *heap = this_heap;
    bool is_in_slab = load_relaxed(&slab->object_bytes) != 0;
    struct span *span = is_in_slab ? NULL : large_find(pointer);

    if (heap != &no_heap && span != NULL)
        free_large(heap, span);
    else if (heap != &no_heap && is_in_slab && slab->cache == NULL && may_be_object(slab, pointer))
        free_remote(heap, slab, pointer);
    else
        object_free_slow(pointer);
}

void object_free_and_trim(struct heap *heap, struct slab *slab, struct byte_stock *stock)
{
    uncharge_trim(&heap->stocks, stock, load_relaxed(&slab->object_bytes));
    heap_count_free(heap, slab);
}
