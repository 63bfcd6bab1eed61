/*
 * object.h: allocating and freeing, where memory meets accounting.
 *
 * The fast paths are here. Each ends in a jump to its slow path, so it needs no stack frame.
 * The debug build runs them too, with checks added.
 */
#ifndef ALLOC_OBJECT_OBJECT_H
#define ALLOC_OBJECT_OBJECT_H

#include "alloc/object/acquire.h"
#include "alloc/object/thread.h"

/* A live object, as the page map knows it: in a slab, or a span. */
struct found_object {
    struct slab *slab;
    struct span *span;
    size_t usable_bytes; /* 0 if the pointer is not ours. */
    owner_id owner;
};

struct found_object object_find(const void *pointer);

struct request {
    struct heap *heap;
    size_t usable_bytes;
    size_t alignment; /* 0 for the usual. */
    bool will_grow;

    /* Results. */
    void *object;
    bool is_zeroed;
};

/* The steps of acquire for a struct request. */
reserve_fn object_reserve;
unreserve_fn object_unreserve;

/* An overflow gives a size that is refused like any other that is too large. */
FAST_PATH size_t array_bytes(size_t count, size_t size)
{
    size_t bytes;

    return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

/* What malloc_usable_size will say, or 0 after refusing a size that is too large. */
size_t object_usable_bytes(size_t size, size_t alignment);

/* Gives up an object's memory, and credits nobody. `heap` may be NULL. */
void object_release(struct heap *heap, struct found_object found, void *object);
void object_release_to_slab(struct heap *heap, struct slab *slab, void *object);

/* `alignment` is 0 or a power of two. `owner` is as in a struct charge. */
NOINLINE void *object_alloc_for(size_t size, size_t alignment, bool zeroed, owner_id owner);

NOINLINE void *object_alloc_slow(size_t size); /* For a thread that has its record. */
NOINLINE void object_free_slow(void *pointer);
NOINLINE void object_free_nonlocal(void *pointer, struct slab *slab);
NOINLINE void object_free_and_trim(struct thread *thread, struct slab *slab,
                                   struct byte_stock *stock);

/* Charges the object's cost less `paid_bytes`. On a miss, nothing has changed. */
FAST_PATH bool object_try_alloc(struct thread *thread, struct byte_stock *stock, size_t size,
                                size_t paid_bytes, void **allocated)
{
    if (unlikely(size > KMALLOC_MAX_CACHE_SIZE))
        return false;

    struct slab *slab = thread->heap.current[size_class_of(size)];
    void *object = load_relaxed(&slab->free_list);

    keep_for_return(object);
    if (unlikely(object == NULL))
        return false;
    if (CGM_DEBUG)
        misuse_check_reuse(slab, object);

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
    if (CGM_DEBUG)
        misuse_mark_live(object);
    *allocated = object;
    return true;
}

/* The stock that an object's owner has in this thread, or NULL. */
FAST_PATH struct byte_stock *stock_of_object(struct thread *thread, const struct slab *slab,
                                             const void *object)
{
    struct byte_stock *stock = thread->stocks.current;
    owner_id owner = load_acquire(&slab->owner);

    if (likely(owner == stock->owner))
        return stock;
    if (likely(owner == OWNER_MIXED)) {
        owner = *slab_owner_entry(slab, object);
        /* The table would say the same, but the CPU can guess a branch and not an address. */
        if (likely(owner == stock->owner))
            return stock;
    }
    stock = thread_stock_place(&thread->stocks, owner);
    return likely(stock->owner == owner) ? stock : NULL;
}

FAST_PATH void object_free(void *pointer)
{
    struct page_map_leaf *leaf = page_map_leaf(pointer);

    if (unlikely(leaf == NULL)) {
        object_free_slow(pointer);
        return;
    }

    struct slab *slab = leaf_record(leaf, pointer);
    struct thread *thread = this_thread;

    keep_in_register(slab);
    if (unlikely(!points_to(&slab->local_heap, &thread->heap))) {
        object_free_nonlocal(pointer, slab);
        return;
    }
    if (CGM_DEBUG)
        misuse_check_live(slab, pointer);

    struct byte_stock *stock = stock_of_object(thread, slab, pointer);
    void *first = load_relaxed(&slab->free_list);

    if (unlikely(stock == NULL || first == pointer)) {
        object_free_slow(pointer);
        return;
    }
    if (CGM_DEBUG)
        misuse_check_free(slab, pointer);
    slab_push(slab, pointer, first);
    if (byte_stock_credit(stock, object_cost(load_stable(size_t, &slab->object_bytes))))
        heap_count_free(&thread->heap, slab);
    else
        object_free_and_trim(thread, slab, stock);
}

#endif
