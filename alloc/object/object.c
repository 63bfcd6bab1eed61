#include "alloc/object/object.h"

#include "accounting/stock/task.h"
#include "alloc/object/large.h"
#include "alloc/slab/heap_alloc.h"

#include <string.h>

_Atomic size_t fast_size_end;
_Atomic size_t fast_leaf_end;
_Atomic size_t fast_resize_end = KMALLOC_MAX_CACHE_SIZE;
_Atomic size_t profiled_size_end;
_Atomic size_t profiled_leaf_end;
struct foreign_allocator foreign_allocator;

void objects_start(bool wants_checks)
{
    payments_start();
    heap_checks = wants_checks || CGM_DEBUG;
    if (!wants_checks) {
        store_relaxed(&fast_size_end, KMALLOC_MAX_CACHE_SIZE + 1);
        store_relaxed(&fast_leaf_end, LEAF_COUNT);
    }
}

int objects_start_profile(const char *folder, uint64_t interval_bytes)
{
    int error = profile_open(folder, interval_bytes);

    if (error != 0)
        return error;
    store_relaxed(&profiled_leaf_end, atomic_exchange(&fast_leaf_end, 0));
    store_relaxed(&fast_resize_end, 0);
    store_release(&profile_is_on, true);
    store_relaxed(&profiled_size_end, atomic_exchange(&fast_size_end, 0));
    return 0;
}

void *object_sample(void *object, size_t size, const void *caller)
{
    struct found_object found = object_find(object);

    profile_sample(object, size, object_cost(found.usable_bytes), found.owner, caller);
    return object;
}

/* Objects are multiples of 8 bytes. Only the checks ask for the exact start of one. */
FAST_PATH bool may_be_object(const struct slab *slab, const void *pointer)
{
    return slab_index(slab, pointer) < slab->capacity && (uintptr_t)pointer % LINK_BYTES == 0;
}

struct found_object object_find(const void *pointer)
{
    struct slab *slab = slab_at(pointer);
    size_t object_bytes = slab == NULL ? 0 : load_relaxed(&slab->object_bytes);

    if (object_bytes != 0 && may_be_object(slab, pointer))
        return (struct found_object){slab, NULL, object_bytes, slab_owner_of(slab, pointer)};

    struct span *span = large_find(pointer);

    return span == NULL ? (struct found_object){0}
                        : (struct found_object){NULL, span, span->usable_bytes, span->tag};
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

static bool take_from(struct heap *heap, struct request *request, owner_id owner,
                      cgm_refusal *refusal)
{
    size_t bytes = request->usable_bytes;

    if (bytes <= KMALLOC_MAX_CACHE_SIZE && request->alignment <= bytes) {
        request->object = heap_take(heap, size_class_of(bytes), owner, refusal);
        return request->object != NULL;
    }

    struct span *span =
        large_take(heap, bytes, request->alignment, request->outgrown_bytes, refusal);

    request->outgrown_bytes = 0; /* A second try asks for no spare room. */
    if (span == NULL)
        return false;
    span->tag = owner;
    request->object = span->start;
    request->is_zeroed = span->is_zeroed;
    return true;
}

/* A thread that is not to keep a heap borrows one for this object alone. */
bool object_reserve(void *argument, owner_id owner, cgm_refusal *refusal)
{
    struct request *request = argument;
    struct heap *heap = heap_for(request->thread, owner);

    if (likely(heap != NULL))
        return take_from(heap, request, owner, refusal);

    struct arena *arena = arena_for(owner);

    *refusal = CGM_REFUSED_BY_OS;
    heap = arena == NULL ? NULL : arena_take_heap(arena, request->thread, &no_heap);
    if (heap == NULL)
        return false;

    bool is_taken = take_from(heap, request, owner, refusal);

    arena_return_heap(heap, PARTING_FOR_NOW);
    return is_taken;
}

void object_unreserve(void *argument)
{
    struct request *request = argument;

    object_release(request->thread, object_find(request->object), request->object);
}

static void *alloc_charged(struct request *request, owner_id owner)
{
    struct thread *thread = request->thread;
    struct obj_cgroup *successor = NULL;

    if (owner == OWNER_NONE)
        own_slabs_follow(thread);
    else if ((successor = own_slabs_open(owner)) != NULL)
        owner = successor->id;

    struct charge charge = {&thread->stocks, owner,
                            .counter.bytes = object_cost(request->usable_bytes)};
    bool is_acquired = acquire(&charge, object_reserve, object_unreserve, request);

    if (successor != NULL)
        obj_cgroup_put(successor);
    own_slabs_sweep_if_due(thread);
    return is_acquired ? request->object : NULL;
}

void *object_alloc_for(size_t size, size_t alignment, bool zeroed, owner_id owner)
{
    size_t bytes = object_usable_bytes(size, alignment);
    struct thread_use use = bytes == 0 ? (struct thread_use){0} : thread_begin();

    if (unlikely(use.thread == NULL))
        return NULL;

    struct request request = {use.thread, bytes, .alignment = alignment};
    void *object = alloc_charged(&request, owner);

    thread_end(use);
    return object != NULL && zeroed && !request.is_zeroed ? memset(object, 0, bytes) : object;
}

FAST_PATH void *try_alloc_cached_span(struct byte_stock *stock, size_t size)
{
    struct heap *heap = stock->heap;
    size_t usable_bytes = align_up(size, PAGE_BYTES);
    struct span *span = heap == &no_heap ? NULL : large_take_cached(heap, usable_bytes);

    if (unlikely(span == NULL))
        return NULL;
    if (!byte_stock_try_charge(stock, object_cost(usable_bytes))) {
        span_cache_put(&heap->span_cache, span_cache_bin(usable_bytes), span);
        return NULL;
    }
    span->tag = stock->owner;
    large_set_usable(heap, span, usable_bytes);
    return span->start;
}

/* Refills only while the stock is open: a tenant that is being refused should not take slabs. */
FAST_PATH bool refill(struct byte_stock *stock, size_t size)
{
    cgm_refusal refusal;
    struct heap *heap;

    return byte_stock_seems_open(stock) &&
           (stock->heap->payer == stock->owner || !own_slabs_are_due(stock->owner)) &&
           (heap = heap_for(this_thread, stock->owner)) != NULL &&
           heap_refill(heap, size_class_of(size), stock->owner, &refusal);
}

void *object_refill_and_alloc(struct byte_stock *stock, size_t size, size_t paid_bytes)
{
    void *object;

    return refill(stock, size) && try_alloc_small(stock, size, paid_bytes, &object, heap_checks)
               ? object
               : NULL;
}

/* The two common misses have short cuts. Whatever they cannot do, the general path can. */
NOINLINE static void *alloc_missed(size_t size, bool zeroed)
{
    void *object = NULL;

    if (size <= KMALLOC_MAX_CACHE_SIZE)
        object = object_refill_and_alloc(this_stock, size, 0);
    else if (size <= CACHED_SPAN_MAX_BYTES)
        object = try_alloc_cached_span(this_stock, size);
    if (unlikely(object == NULL))
        return object_alloc_for(size, 0, zeroed, OWNER_NONE);
    return zeroed ? memset(object, 0, object_usable_bytes(size, 0)) : object;
}

/* With the checks on, every call comes here. */
void *object_alloc_slow(size_t size, bool zeroed)
{
    void *object;

    if (heap_checks && !zeroed && size <= KMALLOC_MAX_CACHE_SIZE &&
        try_alloc_small(this_stock, size, 0, &object, true))
        return object;
    return alloc_missed(size, zeroed);
}

static void check_and_poison(const struct slab *slab, void *object)
{
    misuse_check_live(slab, object);
    if (slab->shelf == NULL)
        poison_object(object, slab->stride_bytes);
}

/* For a slab of a heap. The thread may hold that heap, though it is not the current one. */
FAST_PATH void release_to_heap(struct thread *thread, struct slab *slab, void *object)
{
    struct heap *heap = thread_held_heap(thread, slab->payer);

    if (heap == NULL)
        heap = thread->heap != NULL ? thread->heap : thread_heap_if_due(thread);
    if (heap == NULL) {
        heap_free_remote(NULL, slab, object);
        return;
    }

    void *first = load_relaxed(&heap->ready.first[slab->size_class]);

    if (first == object)
        misuse_not_live(slab, object);
    if (load_relaxed(&slab->owner) != heap->ready.owner ||
        !ready_try_push(&heap->ready, slab->size_class, object, first))
        heap_free(heap, slab, object);
}

void object_release_to_slab(struct thread *thread, struct slab *slab, void *object)
{
    if (heap_checks)
        check_and_poison(slab, object);
    if (slab->shelf != NULL)
        kmem_cache_free(slab, object);
    else
        release_to_heap(thread, slab, object);
}

FAST_PATH void release_span(struct thread *thread, struct span *span)
{
    const struct byte_stock *stock = this_stock;

    if (likely(stock->owner == span->tag && stock->heap != &no_heap)) {
        large_release(stock->heap, stock->heap->payer, span);
        return;
    }

    owner_id payer = owner_payer(span->tag);
    struct heap *ours = thread->heap != NULL ? thread->heap : thread_heap_if_due(thread);
    struct heap *heap = thread_held_heap(thread, payer);

    if (heap != NULL) {
        large_release(heap, payer, span);
    } else {
        large_set_usable(ours, span, 0);
        payer_give_back(payer, span, span->bytes);
    }
}

void object_release(struct thread *thread, struct found_object found, void *object)
{
    if (found.slab != NULL)
        object_release_to_slab(thread, found.slab, object);
    else if (found.span != NULL)
        release_span(thread, found.span);
}

void object_free_slow(void *pointer)
{
    if (pointer == NULL)
        return;

    struct found_object found = object_find(pointer);

    if (found.usable_bytes == 0) {
        if (foreign_allocator.release == NULL)
            misuse_foreign_pointer("free", pointer);
        foreign_allocator.release(pointer);
        return;
    }

    struct thread *thread = thread_if_possible();

    object_release(thread == NULL ? &no_thread : thread, found, pointer);
    if (thread != NULL)
        uncharge(&thread->stocks, found.owner, object_cost(found.usable_bytes));
    else
        uncharge_slow(NULL, found.owner, object_cost(found.usable_bytes));
}

NOINLINE static void free_unsampled(void *pointer)
{
    struct page_map_leaf *leaf = page_map_leaf(pointer);

    if (leaf == NULL || !heap_checks)
        object_free_slow(pointer);
    else if (!try_free_small(leaf_record(leaf, pointer), pointer, true))
        object_free_nonlocal(pointer, leaf_record(leaf, pointer));
}

/* Most of these only lie near a sample, and are worth the short cuts. */
NOINLINE static void free_sampled(void *pointer)
{
    struct slab *slab = slab_at(pointer);

    profile_forget(pointer);
    if (slab == NULL || heap_checks)
        free_unsampled(pointer);
    else if (!try_free_small(slab, pointer, false))
        object_free_nonlocal(pointer, slab);
}

/* Without checks or profiling, this gets only NULL and foreign pointers. */
void object_free_diverted(void *pointer)
{
    if (profile_may_hold(pointer))
        free_sampled(pointer);
    else
        free_unsampled(pointer);
}

NOINLINE static void free_large(struct thread *thread, struct span *span)
{
    size_t cost = object_cost(span->usable_bytes);
    owner_id owner = span->tag;

    release_span(thread, span);
    uncharge(&thread->stocks, owner, cost);
}

NOINLINE static void free_elsewhere(struct thread *thread, struct slab *slab, void *object)
{
    size_t cost = object_cost(load_relaxed(&slab->object_bytes));
    owner_id owner = slab_owner_of(slab, object);

    if (heap_checks)
        check_and_poison(slab, object);
    release_to_heap(thread, slab, object);
    uncharge(&thread->stocks, owner, cost);
}

NOINLINE static void free_past_magazine(void *pointer, struct slab *slab)
{
    struct magazine *magazine = thread_magazine(this_thread, slab->cache_key);

    if (slab_starts_object(slab, pointer) && is_in_a_magazine(slab, pointer))
        misuse_not_live(slab, pointer);
    if (magazine->shelf == slab->shelf && load_relaxed(&magazine->count) == MAGAZINE_OBJECTS)
        kmem_cache_unload(magazine, MAGAZINE_OBJECTS / 2);
    object_free_slow(pointer);
}

FAST_PATH bool is_owned_by(const struct slab *slab, const void *object, owner_id owner)
{
    return likely(load_relaxed(&slab->owner) == owner) ||
           (may_be_object(slab, object) && slab_owner_of(slab, object) == owner);
}

FAST_PATH void free_to_cache(void *pointer, struct slab *slab)
{
    struct magazine *magazine = thread_magazine(this_thread, slab->cache_key);
    struct byte_stock *stock = this_stock;

    if (unlikely((uintptr_t)pointer % LINK_BYTES != 0 ||
                 !magazine_is_for(magazine, slab, stock->owner) ||
                 !is_owned_by(slab, pointer, stock->owner) ||
                 !magazine_try_push(magazine, pointer)))
        free_past_magazine(pointer, slab);
    else if (!byte_stock_credit(stock, object_cost(magazine->object_bytes)))
        object_trim_stock(stock->heap, slab, stock);
}

NOINLINE static void free_other(void *pointer, struct slab *slab)
{
    struct thread *thread = this_thread;
    bool is_in_slab = load_relaxed(&slab->object_bytes) != 0;
    struct span *span = is_in_slab ? NULL : large_find(pointer);

    if (thread != &no_thread && span != NULL)
        free_large(thread, span);
    else if (thread != &no_thread && is_in_slab && may_be_object(slab, pointer))
        free_elsewhere(thread, slab, pointer);
    else
        object_free_slow(pointer);
}

/* Short cuts for the common reasons that a pointer is not in the current heap's slabs. */
void object_free_nonlocal(void *pointer, struct slab *slab)
{
    if (slab->shelf != NULL)
        free_to_cache(pointer, slab);
    else
        free_other(pointer, slab);
}

/* A stock overflows when the thread frees in bulk, which is also when lists go stale. */
void object_trim_stock(struct heap *heap, const struct slab *slab, struct byte_stock *stock)
{
    uncharge_trim(&this_thread->stocks, stock, load_relaxed(&slab->object_bytes));
    heap_return_stale(heap);
    thread_review_free_objects(this_thread, heap);
}

/* The object goes on its slab last, where a second free will look for it. */
void object_trim_and_free(void *object, struct slab *slab, struct byte_stock *stock)
{
    struct heap *heap = this_stock->heap;

    object_trim_stock(heap, slab, stock);
    heap_free(heap, slab, object);
}
