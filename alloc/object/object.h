/*
 * object.h: allocating and freeing, where memory meets accounting.
 *
 * The fast paths are here. Each ends in a jump to its slow path, so it needs no stack frame.
 * Each is compiled twice, with and without the checks of misuse.h. The debug build has them in
 * both.
 */
#ifndef ALLOC_OBJECT_OBJECT_H
#define ALLOC_OBJECT_OBJECT_H

#include "alloc/object/acquire.h"
#include "alloc/object/own_slabs.h"
#include "alloc/object/request.h"
#include "alloc/object/sampling.h"
#include "alloc/object/trim.h"
#include "alloc/slab/heap_free.h"

/*
 * The first thing that an allocation compares its size with, and a free its leaf. The fast ends are
 * 0 while checks or profiling are on, which sends every call on a detour, at no cost while they are
 * off. A call gets a second chance if only one of the two is on.
 */
struct size_ends {
    _Atomic size_t fast;
    _Atomic size_t profiled;
    _Atomic size_t checked;
};

INTERNAL struct size_ends api_ends;
INTERNAL struct size_ends malloc_ends; /* The same, but all 0 while we stand aside. */
INTERNAL _Atomic size_t fast_leaf_end;
INTERNAL _Atomic size_t profiled_leaf_end;
INTERNAL _Atomic size_t fast_resize_end; /* For realloc, which only profiling turns away. */

void objects_start(bool wants_checks);

/* At any time. Returns 0 or an error number. */
int objects_start_profile(const char *folder, uint64_t interval_bytes);

/* A live object, as the page map knows it: in a slab, or a span. */
struct found_object {
    struct slab *slab;
    struct span *span;
    size_t usable_bytes; /* 0 if the pointer is not ours. */
    owner_id owner;
};

struct found_object object_find(const void *pointer);

/* Set at start-up if our malloc is to pass every call on to another allocator. */
INTERNAL struct foreign_allocator {
    const char *name;
    void *(*alloc)(size_t size, size_t alignment, bool zeroed);
    void (*release)(void *block);
    void *(*resize)(void *block, size_t size);
    size_t (*usable_size)(void *block);
} foreign_allocator;

/* Before or after objects_start, while there is one thread. */
void objects_stand_aside(struct foreign_allocator allocator);

/* The steps of acquire for a struct request. */
attempt_fn object_reserve;
unreserve_fn object_unreserve;

/* An overflow gives a size that is refused like any other that is too large. */
FAST_PATH size_t array_bytes(size_t count, size_t size)
{
    size_t bytes;

    return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

/* What malloc_usable_size will say, or 0 after refusing a size that is too large. */
size_t object_usable_bytes(size_t size, size_t alignment);

/* Gives up an object's memory, and credits nobody. `thread` may be no_thread. */
void object_release(struct thread *thread, struct found_object found, void *object);
void object_release_to_slab(struct thread *thread, struct slab *slab, void *object);

/* `alignment` is 0 or a power of two. `owner` is as in a struct charge. */
NOINLINE void *object_alloc_for(size_t size, size_t alignment, bool zeroed, owner_id owner);

/* For a thread that has its record. */
NOINLINE void *object_alloc_slow(size_t size, bool zeroed);

/* realloc, in resize.c. `object` is not NULL. */
NOINLINE void *object_resize(void *object, size_t size);

/* The ways out of free's fast path, each named for its reason. */
NOINLINE void object_free_watched(void *pointer); /* By the checks or a profile. */
NOINLINE void object_free_not_local(void *pointer, struct slab *slab);
NOINLINE void object_free_at_full_stock(void *object, struct slab *slab, struct byte_stock *stock);

/* These two are called inside the heap, and leave it. The object has been credited. */
NOINLINE void object_free_past_list(void *object, struct slab *slab, struct heap *heap);
NOINLINE void object_review_slab(struct heap *heap, struct slab *slab);

/* For where the ready lists do not serve: shared slabs, or the checks. */
FAST_PATH bool try_alloc_from_slab(struct byte_stock *stock, struct slab *slab, uint32_t gate,
                                   size_t paid_bytes, size_t link_offset, void **allocated,
                                   bool checked)
{
    void *object = load_relaxed(&slab->free_list);

    keep_for_return(object);
    if (unlikely(object == NULL))
        return false;
    if (checked)
        misuse_check_reuse(slab, object, link_offset);

    owner_id slab_owner = load_acquire(&slab->owner);

    /* The lists' owner misses on a slab of its own, so that its list is filled from there. */
    if (likely(slab_owner == OWNER_MIXED))
        *slab_owner_entry(slab, object) = stock->owner;
    else if (slab_owner != stock->owner || (!checked && gate == slab_owner))
        return false;
    if (!byte_stock_try_charge(stock,
                               object_cost(load_stable(size_t, &slab->object_bytes)) - paid_bytes))
        return false;
    slab_pop(slab, object, checked);
    if (checked)
        misuse_mark_live(object, link_offset);
    *allocated = object;
    return true;
}

FAST_PATH bool try_alloc_inside(struct byte_stock *stock, struct heap *heap, size_t size_class,
                                size_t paid_bytes, size_t link_offset, void **allocated,
                                bool checked)
{
    uint32_t gate = heap_try_enter(heap);
    void *object;

    if (checked || unlikely(gate != stock->owner) ||
        unlikely((object = load_stable(void *, &heap->ready.first[size_class])) == NULL))
        return likely(gate < GATE_COLD) &&
               try_alloc_from_slab(stock, heap->current[size_class], gate, paid_bytes, link_offset,
                                   allocated, checked);
    keep_for_return(object);
    if (!byte_stock_try_charge(stock,
                               object_cost(heap->ready.object_bytes[size_class]) - paid_bytes))
        return false;
    ready_pop(&heap->ready, size_class, object);
    *allocated = object;
    return true;
}

/* Gives an object's link, and charges its cost less `paid_bytes`. A miss changes nothing. */
FAST_PATH bool try_alloc_in_class(struct byte_stock *stock, struct heap *heap, size_t size_class,
                                  size_t paid_bytes, size_t link_offset, void **allocated,
                                  bool checked)
{
    *allocated = NULL;

    bool is_allocated =
        try_alloc_inside(stock, heap, size_class, paid_bytes, link_offset, allocated, checked);

    heap_leave(heap);
    return is_allocated;
}

FAST_PATH bool try_alloc_small(struct byte_stock *stock, size_t size, size_t paid_bytes,
                               void **allocated, bool checked)
{
    return try_alloc_in_class(stock, stock->heap, size_class_of(size), paid_bytes, 0, allocated,
                              checked);
}

/* While profiling, an object that is due to be sampled misses. The slow path counts a miss. */
FAST_PATH bool object_try_alloc(const struct size_ends *ends, struct byte_stock *stock, size_t size,
                                void **allocated)
{
    if (unlikely(!is_below(size, &ends->fast)) &&
        (!is_below(size, &ends->profiled) || !profile_try_skip(size)))
        return false;
    if (try_alloc_small(stock, size, 0, allocated, CGM_DEBUG))
        return true;
    if (is_below(size, &ends->profiled))
        profile_take_back(size);
    return false;
}

NOINLINE void *object_sample(void *object, size_t size, const void *caller);

/* Every new object passes through here while profiling is on. Its stack starts at our caller. */
FAST_PATH void *object_counted(void *object, size_t size)
{
    return profile_is_due(size) ? object_sample(object, size, __builtin_return_address(0)) : object;
}

/* The same for a result that may be NULL, whether or not profiling is on. */
FAST_PATH void *object_noted(void *object, size_t size)
{
    return object != NULL && load_relaxed(&profile_is_on) ? object_counted(object, size) : object;
}

/* The stock that an object's owner has in this thread, or NULL. `stock` is this_stock. */
FAST_PATH struct byte_stock *stock_of_object(struct byte_stock *stock, const struct slab *slab,
                                             owner_id slab_owner, const void *object)
{
    owner_id owner = slab_owner == OWNER_MIXED ? *slab_owner_entry(slab, object) : slab_owner;

    /* The table would say the same, but the CPU can guess a branch and not an address. */
    if (likely(owner == stock->owner))
        return stock;
    stock = thread_stock_place(&this_thread->stocks, owner);
    return likely(stock->owner == owner) ? stock : NULL;
}

/* These are called inside the heap, and leave it. This one ends the free if it returns false. */
FAST_PATH bool credit_or_divert(struct byte_stock *stock, struct heap *heap, struct slab *slab,
                                void *object)
{
    if (byte_stock_credit(stock, object_cost(load_stable(size_t, &slab->object_bytes))))
        return true;
    heap_leave(heap);
    object_free_at_full_stock(object, slab, stock);
    return false;
}

FAST_PATH void free_to_local_slab(struct heap *heap, struct slab *slab, void *object, void *first,
                                  bool checked)
{
    if (checked)
        poison_object(object, slab->stride_bytes);
    slab_push(slab, object, first, checked);
    if (unlikely(count_down_to_zero(&slab->countdown)))
        object_review_slab(heap, slab);
    else
        heap_leave(heap);
}

/* The slab is wholly the stock's owner's, and so are the lists. A full one turns the free away. */
FAST_PATH void free_to_list(struct byte_stock *stock, struct heap *heap, struct slab *slab,
                            void *object, size_t size_class, void *first)
{
    if (!credit_or_divert(stock, heap, slab, object))
        return;
    if (ready_try_push(&heap->ready, size_class, object, first))
        heap_leave(heap);
    else if (likely(points_to(&slab->local_heap, heap)) &&
             likely((first = load_relaxed(&slab->free_list)) != object))
        free_to_local_slab(heap, slab, object, first, false);
    else
        object_free_past_list(object, slab, heap);
}

/* `slab` is the pointer's record. False if the pointer is foreign, or needs a slower path. */
FAST_PATH bool try_free_small(struct slab *slab, void *pointer, bool checked)
{
    struct byte_stock *stock = this_stock;
    struct heap *heap = stock->heap;
    uint32_t gate = heap_try_enter(heap);
    owner_id slab_owner = load_acquire(&slab->owner);
    void *first;

    /* Every free of an object must try the same list, or a second one would go unseen. */
    if (!checked && likely(gate == slab_owner)) {
        size_t size_class = slab->size_class;

        if (likely(slab_owner == stock->owner) &&
            likely((first = load_stable(void *, &heap->ready.first[size_class])) != pointer)) {
            free_to_list(stock, heap, slab, pointer, size_class, first);
            return true;
        }
    } else if (likely(gate < GATE_COLD) && likely(points_to(&slab->local_heap, heap))) {
        if (checked)
            misuse_check_heap_live(slab, pointer);
        stock = stock_of_object(stock, slab, slab_owner, pointer);
        first = load_relaxed(&slab->free_list);
        if (likely(stock != NULL && first != pointer)) {
            if (credit_or_divert(stock, heap, slab, pointer))
                free_to_local_slab(heap, slab, pointer, first, checked);
            return true;
        }
    } else if (!checked && slab_owner == stock->owner && gate < GATE_COLD) {
        /* A thread that only frees what others made has no lists. */
        if (credit_or_divert(stock, heap, slab, pointer))
            object_free_past_list(pointer, slab, heap);
        return true;
    }
    heap_leave(heap);
    return false;
}

/* NULL if the pointer has no leaf, may be a sample, or must be checked. */
FAST_PATH struct page_map_leaf *fast_leaf_of(const void *pointer)
{
    size_t index = (uintptr_t)pointer >> LEAF_SHIFT;

    if (unlikely(!is_below(index, &fast_leaf_end)) &&
        (!is_below(index, &profiled_leaf_end) || profile_may_hold(pointer)))
        return NULL;
    return load_relaxed(&page_map_root[index]);
}

FAST_PATH void object_free(void *pointer)
{
    struct page_map_leaf *leaf = fast_leaf_of(pointer);

    if (unlikely(leaf == NULL)) {
        object_free_watched(pointer);
        return;
    }

    struct slab *slab = leaf_record(leaf, pointer);

    keep_in_register(slab);
    if (unlikely(!try_free_small(slab, pointer, CGM_DEBUG)))
        object_free_not_local(pointer, slab);
}

#endif
