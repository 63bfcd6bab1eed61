/*
 * object.h: allocating and freeing, where memory meets accounting.
 *
 * An allocation is charged first, while the heap is at rest, because a charge may run the
 * program's shrinkers. Each fast path ends in a jump to its slow path, and needs no frame.
 */
#ifndef ALLOC_OBJECT_OBJECT_H
#define ALLOC_OBJECT_OBJECT_H

#include "accounting/charge.h"
#include "alloc/object/thread.h"
#include "alloc/page/page_map.h"
#include "alloc/slab/misuse.h"

/* A live object, as the page map knows it: in a slab, or a span. */
struct found_object {
    struct slab *slab;
    struct span *span;
    size_t usable_bytes; /* 0 if the pointer is not ours. */
    owner_id owner;
};

struct found_object object_find(const void *pointer);

struct request {
    size_t usable_bytes;
    size_t alignment; /* 0 for the usual. */
    bool zeroed;
    bool will_grow;
};

/* An overflow gives a size that is refused like any other that is too large. */
FAST_PATH size_t array_bytes(size_t count, size_t size)
{
    size_t bytes;

    return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

/* What malloc_usable_size will say, or 0 after refusing a size that is too large. */
size_t object_usable_bytes(size_t size, size_t alignment);

/*
 * Refuses `new_bytes` of memory that the ceiling or the kernel would, before `cost` is charged.
 * A charge that is undone has still raised the peak, and may have crowded out another.
 */
bool object_is_feasible(owner_id owner, size_t cost, size_t new_bytes);

/* Memory for an owner that has paid. Records the refusal if there is none. */
void *object_take(struct heap *heap, const struct request *request, owner_id owner);

/* Gives up an object's memory, and credits nobody. `heap` may be NULL. */
void object_release(struct heap *heap, struct found_object found, void *object);
void object_release_to_slab(struct heap *heap, struct slab *slab, void *object);

/* Returns what we hold but do not use. */
void objects_trim(void);

/* Trims before a second try at getting memory. */
void objects_make_room(cgm_refusal refusal);

/* `alignment` is 0 or a power of two. */
NOINLINE void *object_alloc_general(size_t size, size_t alignment, bool zeroed);

/* The caller, or a stock of its thread, pins `owner`. OWNER_NONE is the thread's group. */
NOINLINE void *object_alloc_for(size_t size, size_t alignment, bool zeroed, owner_id owner);

NOINLINE void *object_alloc_slow(size_t size);
NOINLINE void object_free_slow(void *pointer);
NOINLINE void object_free_nonlocal(void *pointer, struct slab *slab);
NOINLINE void object_free_and_trim(struct heap *heap, struct slab *slab, struct byte_stock *stock);

/*
 * Charges the object's cost less `paid_bytes`. On a miss, nothing has changed. The debug build
 * always misses, to make its checks.
 */
FAST_PATH bool object_try_alloc(struct heap *heap, struct byte_stock *stock, size_t size,
                                size_t paid_bytes, void **allocated)
{
    if (unlikely(size > KMALLOC_MAX_CACHE_SIZE) || CGM_DEBUG)
        return false;

    struct slab *slab = heap->current[size_class_of(size)];
    struct object *object = load_relaxed(&slab->free_list);

    keep_for_return(object);
    if (unlikely(object == NULL))
        return false;

    owner_id slab_owner = load_acquire(&slab->owner);

    if (unlikely(slab_owner != stock->owner)) {
        if (unlikely(slab_owner != OWNER_MIXED))
            return false;
        *slab_owner_entry(slab, object) = stock->owner;
    }
    if (!byte_stock_try_charge(stock,
                               object_cost(load_stable(size_t, &slab->object_bytes)) - paid_bytes))
        return false;
    slab_pop(slab, object);
    *allocated = object;
    return true;
}

FAST_PATH void *object_alloc(size_t size)
{
    struct heap *heap = this_heap;
    void *object;

    return object_try_alloc(heap, heap->stocks.current, size, 0, &object) ? object
                                                                          : object_alloc_slow(size);
}

/* The stock that an object's owner has in this thread, or NULL. */
FAST_PATH struct byte_stock *stock_of_object(struct heap *heap, const struct slab *slab,
                                             const void *object)
{
    struct byte_stock *stock = heap->stocks.current;
    owner_id owner = load_acquire(&slab->owner);

    if (likely(owner == stock->owner))
        return stock;
    if (likely(owner == OWNER_MIXED)) {
        owner = *slab_owner_entry(slab, object);
        /* The table would say the same, but the CPU can guess a branch and not an address. */
        if (likely(owner == stock->owner))
            return stock;
    }
    stock = thread_stock_place(&heap->stocks, owner);
    return likely(stock->owner == owner) ? stock : NULL;
}

FAST_PATH void object_free(void *pointer)
{
    struct page_map_leaf *leaf = page_map_leaf(pointer);

    if (unlikely(leaf == NULL) || CGM_DEBUG) {
        object_free_slow(pointer);
        return;
    }

    struct slab *slab = leaf_slab(leaf, pointer);
    struct heap *heap = this_heap;

    keep_in_register(slab);
    if (unlikely(!points_to(&slab->local_heap, heap))) {
        object_free_nonlocal(pointer, slab);
        return;
    }

    struct byte_stock *stock = stock_of_object(heap, slab, pointer);
    struct object *first = load_relaxed(&slab->free_list);

    if (unlikely(stock == NULL || first == pointer)) {
        object_free_slow(pointer);
        return;
    }
    slab_push(slab, pointer, first);
    if (byte_stock_credit(stock, object_cost(load_stable(size_t, &slab->object_bytes))))
        heap_count_free(heap, slab);
    else
        object_free_and_trim(heap, slab, stock);
}

#endif
