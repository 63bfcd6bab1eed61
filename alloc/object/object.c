#include "alloc/object/object.h"

#include "alloc/object/density.h"
#include "alloc/object/large.h"
#include "alloc/slab/kmem_cache.h"

#include <string.h>

struct size_ends api_ends;
struct size_ends malloc_ends;
_Atomic size_t fast_leaf_end;
_Atomic size_t profiled_leaf_end;
_Atomic size_t fast_resize_end = KMALLOC_MAX_CACHE_SIZE;
_Atomic bool profile_is_on;
THREAD_LOCAL int64_t profile_countdown;
SPARSE _Atomic uint8_t profile_filter[FILTER_COUNT];
struct foreign_allocator foreign_allocator;

/* While we stand aside, the cgm_ calls still put objects at hand, which malloc must not find. */
static void set_malloc_ends(void)
{
    bool is_ours = foreign_allocator.name == NULL;

    store_relaxed(&malloc_ends.fast, is_ours ? load_relaxed(&api_ends.fast) : 0);
    store_relaxed(&malloc_ends.profiled, is_ours ? load_relaxed(&api_ends.profiled) : 0);
    store_relaxed(&malloc_ends.checked, is_ours ? load_relaxed(&api_ends.checked) : 0);
}

void objects_start(bool wants_checks)
{
    arena_init(&shared_arena, OWNER_NONE);
    heap_checks = wants_checks || CGM_DEBUG;
    store_relaxed(&fast_leaf_end, wants_checks ? 0 : LEAF_COUNT);
    store_relaxed(wants_checks ? &api_ends.checked : &api_ends.fast, KMALLOC_MAX_CACHE_SIZE + 1);
    set_malloc_ends();
}

void objects_stand_aside(struct foreign_allocator allocator)
{
    foreign_allocator = allocator;
    set_malloc_ends();
}

int objects_start_profile(const char *folder, uint64_t interval_bytes)
{
    int error = profile_open(folder, interval_bytes);

    if (error != 0)
        return error;
    store_relaxed(&profiled_leaf_end, atomic_exchange(&fast_leaf_end, 0));
    store_relaxed(&fast_resize_end, 0);
    store_release(&profile_is_on, true);
    store_relaxed(&api_ends.checked, 0);
    store_relaxed(&api_ends.profiled, atomic_exchange(&api_ends.fast, 0));
    set_malloc_ends();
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
                      struct shortage *shortage)
{
    size_t bytes = request->usable_bytes;

    if (bytes <= KMALLOC_MAX_CACHE_SIZE && request->alignment <= bytes) {
        request->object = heap_take(heap, size_class_of(bytes), owner, shortage);
        return request->object != NULL;
    }

    struct span *span = large_take(heap, request, shortage);

    request->outgrown_bytes = 0; /* A second try asks for no spare room. */
    if (span == NULL)
        return false;
    span->tag = owner;
    request->object = span->start;
    request->is_zeroed = span->is_zeroed;
    return true;
}

bool object_reserve(void *argument, owner_id owner, struct shortage *shortage)
{
    struct request *request = argument;
    const struct byte_stock *stock = thread_stock_place(&request->thread->stocks, owner);
    bool is_at_hand = stock->owner == owner && stock->heap != &no_heap;
    struct heap *heap = likely(is_at_hand)
                            ? stock->heap
                            : thread_lease(request->thread, arena_for(owner), shortage);

    if (unlikely(heap == NULL))
        return false;
    heap_enter(heap);

    bool is_taken = take_from(heap, request, owner, shortage);

    heap_leave(heap);
    if (unlikely(!is_at_hand))
        thread_settle_lease(request->thread, heap, owner);
    return is_taken;
}

void object_unreserve(void *argument)
{
    struct request *request = argument;

    object_release(request->thread, object_find(request->object), request->object);
}

/* A tenant can move only when its stocks miss, as growth, a new limit or its removal make them. */
static void *alloc_charged(struct request *request, owner_id owner)
{
    struct thread *thread = request->thread;
    struct charge charge = {&thread->stocks, owner,
                            .counter.bytes = object_cost(request->usable_bytes)};
    struct obj_cgroup *successor = NULL;

    if (unlikely(!charge_try_stock(&charge))) {
        thread->freed_bytes = thread->freed_run_bytes = 0;
        if (owner == OWNER_NONE)
            own_slabs_follow(thread);
        else if ((successor = own_slabs_open(owner)) != NULL)
            charge.owner = successor->id;
    }

    bool is_acquired = acquire(&charge, object_reserve, object_unreserve, request);

    if (successor != NULL)
        obj_cgroup_put(successor);
    trim_if_due(thread, request->usable_bytes);
    return is_acquired ? request->object : NULL;
}

void *object_alloc_for(size_t size, size_t alignment, bool zeroed, owner_id owner)
{
    size_t bytes = object_usable_bytes(size, alignment);
    struct thread_use use = bytes == 0 ? (struct thread_use){0} : thread_begin();

    if (unlikely(use.thread == NULL))
        return NULL;

    struct request request = {use.thread, bytes, .alignment = alignment, .wants_zeroes = zeroed};

    this_task.home_offers++;
    void *object = alloc_charged(&request, owner);
    this_task.home_offers--;

    struct obj_cgroup *home = likely(object != NULL) ? NULL : charge_take_home();

    if (unlikely(home != NULL)) {
        object = alloc_charged(&request, home->id);
        obj_cgroup_put(home);
    }
    thread_end(use);
    if (object != NULL && zeroed && !request.is_zeroed)
        density_zero(object, bytes);
    return object;
}

FAST_PATH void *alloc_large(size_t size, bool zeroed, bool checked)
{
    struct byte_stock *stock = this_stock;
    struct heap *heap = stock->heap;
    size_t usable_bytes = align_up(size, PAGE_BYTES);
    unsigned bin = span_bin(usable_bytes);

    if (unlikely(heap_try_enter(heap) >= GATE_COLD || !heap_has_span(heap, bin, usable_bytes) ||
                 !byte_stock_try_charge(stock, object_cost(usable_bytes)))) {
        heap_leave(heap);
        return object_alloc_for(size, 0, zeroed, OWNER_NONE);
    }

    void *object = large_take_cached(heap, bin, usable_bytes, stock->owner, checked);

    heap_leave(heap);
    return zeroed ? memset(object, 0, usable_bytes) : object;
}

NOINLINE static void *alloc_checked(size_t size, bool zeroed)
{
    void *object;

    if (size > KMALLOC_MAX_CACHE_SIZE && size <= CACHED_SPAN_MAX_BYTES)
        return alloc_large(size, zeroed, true);
    if (size > KMALLOC_MAX_CACHE_SIZE || !try_alloc_small(this_stock, size, 0, &object, true))
        return object_alloc_for(size, 0, zeroed, OWNER_NONE);
    return zeroed ? memset(object, 0, size_class_bytes[size_class_of(size)]) : object;
}

/* With the checks on, a caller may not have tried the fast path. */
void *object_alloc_slow(size_t size, bool zeroed)
{
    if (heap_checks)
        return alloc_checked(size, zeroed);
    return size > KMALLOC_MAX_CACHE_SIZE && size <= CACHED_SPAN_MAX_BYTES
               ? alloc_large(size, zeroed, false)
               : object_alloc_for(size, 0, zeroed, OWNER_NONE);
}

/* ---- Freeing ---- */

/* A tenant's cold heap stays cold, or frees alone would keep a tenant that has been removed. */
FAST_PATH bool enter_to_free(struct heap *heap)
{
    if (heap == NULL)
        return false;
    if (likely(heap_enter_if_warm(heap)))
        return true;
    if (heap->arena == &shared_arena)
        heap_enter(heap);
    return heap->arena == &shared_arena;
}

/* Enters the heap through which the thread frees the slab's objects. NULL if it has none. */
FAST_PATH struct heap *enter_heap_for(struct thread *thread, const struct slab *slab,
                                      const void *object)
{
    struct heap *heap = thread_heap_in(thread, slab->arena);

    if (enter_to_free(heap))
        return heap;
    /* The heap that it may get now has not seen its last free. */
    if (slab->arena == &shared_arena)
        heap_check_not_just_freed(NULL, slab, object);
    heap = thread_shared_heap(thread);
    return enter_to_free(heap) ? heap : NULL;
}

FAST_PATH void release_to_slab(struct thread *thread, struct slab *slab, void *object)
{
    if (heap_checks) {
        misuse_check_live(slab, object);
        if (slab_link_offset(slab) == 0)
            poison_object(object, slab->stride_bytes);
    }

    struct heap *heap = enter_heap_for(thread, slab, object);

    if (unlikely(slab->size_class == CLASS_OF_CACHES)) {
        kmem_cache_count_freed(slab->arena, heap);
        object = (char *)object + slab_link_offset(slab);
    }
    if (likely(heap != NULL)) {
        heap_free(heap, slab, object);
        heap_leave(heap);
    } else {
        heap_free_remote(NULL, slab, object);
    }
}

NOINLINE void object_release_to_slab(struct thread *thread, struct slab *slab, void *object)
{
    release_to_slab(thread, slab, object);
}

FAST_PATH void release_span(struct thread *thread, struct span *span)
{
    struct heap *heap = this_stock->heap;

    if (unlikely(this_stock->owner != span->tag || heap == &no_heap)) {
        owner_id payer = owner_payer(span->tag);

        heap = payer == OWNER_NONE ? thread_shared_heap(thread)
                                   : thread->leases[place_of_payer(payer)];
        heap = heap != NULL && heap->arena->payer == payer ? heap : NULL;
    }
    heap = enter_to_free(heap) ? heap : NULL;
    large_release(heap, span);
    if (heap != NULL)
        heap_leave(heap);
}

void object_release(struct thread *thread, struct found_object found, void *object)
{
    if (found.slab != NULL)
        object_release_to_slab(thread, found.slab, object);
    else if (found.span != NULL)
        release_span(thread, found.span);
}

/* A stock overflows when the thread frees in bulk. */
NOINLINE static void shed_credit(struct thread *thread, struct byte_stock *stock, size_t cost)
{
    thread->freed_bytes += max_u64(cost, byte_stock_seems_to_hold(stock) / 2);
    uncharge_trim(&thread->stocks, stock, cost);
}

/* A trim moves free objects. So it comes after the look for a second free, and before the free. */
NOINLINE static void trim_before_free(struct thread *thread, const struct slab *slab, char *object)
{
    struct heap *heap = enter_heap_for(thread, slab, object);

    if (heap_checks)
        misuse_check_live(slab, object);
    heap_check_not_just_freed(heap, slab, object + slab_link_offset(slab));
    if (heap != NULL)
        heap_leave(heap);
    trim_in_steps(thread, 0);
}

/* The object's owner may be gone before it is released, but a payer is kept by its pages. */
void object_free_at_full_stock(void *object, struct slab *slab, struct byte_stock *stock)
{
    shed_credit(this_thread, stock, object_cost(load_relaxed(&slab->object_bytes)));
    if (trim_is_due(this_thread))
        trim_before_free(this_thread, slab, object);
    object_release_to_slab(this_thread, slab, object);
}

/* A cache's objects have heaps of their own, which the stock does not name. */
FAST_PATH bool try_free_to_cache(struct slab *slab, void *object)
{
    struct heap *heap = thread_heap_in(this_thread, slab->arena);
    void *link = (char *)object + slab_link_offset(slab);

    if (unlikely(heap == NULL))
        return false;

    struct ready_lists *ready = &heap->ready;
    bool is_freed = likely(heap_try_enter(heap) == load_relaxed(&slab->owner)) &&
                    likely(ready->room[CLASS_OF_CACHES] > 0) &&
                    likely(!points_to(&ready->first[CLASS_OF_CACHES], link));

    if (likely(is_freed)) {
        ready_try_push(ready, CLASS_OF_CACHES, link, load_relaxed(&ready->first[CLASS_OF_CACHES]));
        kmem_cache_count_freed(heap->arena, heap);
    }
    heap_leave(heap);
    return is_freed;
}

NOINLINE static void free_to_slab_and_leave(void *object, struct slab *slab, struct heap *heap)
{
    heap_free_to_slab(heap, slab, object);
    heap_leave(heap);
}

void object_free_past_list(void *object, struct slab *slab, struct heap *heap)
{
    if (slab->size_class != CLASS_OF_CACHES) {
        free_to_slab_and_leave(object, slab, heap);
        return;
    }
    heap_leave(heap);
    if (unlikely(!try_free_to_cache(slab, object)))
        object_release_to_slab(this_thread, slab, object);
}

void object_review_slab(struct heap *heap, struct slab *slab)
{
    heap_review_slab(heap, slab);
    heap_leave(heap);
}

FAST_PATH void credit(struct thread *thread, owner_id owner, size_t usable_bytes)
{
    struct byte_stock *stock = thread_stock_place(&thread->stocks, owner);
    size_t cost = object_cost(usable_bytes);

    if (unlikely(thread == &no_thread)) {
        uncharge_slow(NULL, owner, cost);
    } else if (unlikely(stock->owner != owner)) {
        thread->freed_bytes += cost;
        uncharge_slow(&thread->stocks, owner, cost);
    } else if (!byte_stock_credit(stock, cost)) {
        shed_credit(thread, stock, cost);
    }
}

FAST_PATH struct thread *freeing_thread(void)
{
    if (unlikely(this_thread == &no_thread))
        thread_if_possible();
    return this_thread;
}

NOINLINE static void free_foreign(void *pointer)
{
    /* NULL comes this way if the page map covers the lowest addresses, as under Valgrind. */
    if (pointer == NULL)
        return;
    if (foreign_allocator.release == NULL)
        misuse_foreign_pointer("free", pointer);
    foreign_allocator.release(pointer);
}

NOINLINE static void free_large_slow(struct span *span)
{
    struct thread *thread = freeing_thread();
    size_t usable_bytes = span->usable_bytes;
    owner_id owner = span->tag;

    release_span(thread, span);
    credit(thread, owner, usable_bytes);
    if (unlikely(thread->freed_bytes >= FREED_BYTES_PER_STEP))
        trim_in_steps(thread, 0);
}

NOINLINE static void free_large_at_full_stock(struct byte_stock *stock, size_t cost)
{
    shed_credit(this_thread, stock, cost);
    if (this_thread->freed_bytes >= FREED_BYTES_PER_STEP)
        trim_in_steps(this_thread, 0);
}

FAST_PATH void free_large(struct span *span)
{
    struct byte_stock *stock = this_stock;
    struct heap *heap = stock->heap;
    size_t cost = object_cost(span->usable_bytes);
    bool is_cached = likely(heap_try_enter(heap) < GATE_COLD) &&
                     likely(span->tag == stock->owner) && large_try_cache(heap, span);

    heap_leave(heap);
    if (unlikely(!is_cached))
        free_large_slow(span);
    else if (!byte_stock_credit(stock, cost))
        free_large_at_full_stock(stock, cost);
}

NOINLINE static void free_small(void *object, struct slab *slab)
{
    struct thread *thread = freeing_thread();
    size_t usable_bytes = load_relaxed(&slab->object_bytes);
    owner_id owner = slab_owner_of(slab, object);

    if (unlikely(thread->freed_bytes >= FREED_BYTES_PER_STEP))
        trim_before_free(thread, slab, object);
    release_to_slab(thread, slab, object);
    credit(thread, owner, usable_bytes);
}

void object_free_not_local(void *pointer, struct slab *slab)
{
    struct span *span;

    if (load_relaxed(&slab->object_bytes) != 0 && likely(may_be_object(slab, pointer)))
        free_small(pointer, slab);
    else if (likely((span = large_find(pointer)) != NULL))
        free_large(span);
    else
        free_foreign(pointer);
}

NOINLINE static void free_unsampled(void *pointer)
{
    struct slab *slab = slab_at(pointer);

    if (unlikely(slab == NULL))
        free_foreign(pointer);
    else if (likely(heap_checks) ? !try_free_small(slab, pointer, true)
                                 : !try_free_small(slab, pointer, false))
        object_free_not_local(pointer, slab);
}

/* Apart, so that no other free pays for its stack frame. */
NOINLINE static void free_sampled(void *pointer)
{
    profile_forget(pointer);
    free_unsampled(pointer);
}

/* Without checks or profiling, this gets only NULL and foreign pointers. */
void object_free_watched(void *pointer)
{
    if (pointer == NULL)
        return;
    if (profile_may_hold(pointer))
        free_sampled(pointer);
    else
        free_unsampled(pointer);
}
