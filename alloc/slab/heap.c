#include "alloc/slab/heap.h"

#include "base/resident.h"

#include <string.h>

/*
 * A full slab is listed again after this share of it, or this many objects, is freed: enough
 * that switching to it pays, and soon enough that those objects are still in the CPU's cache.
 */
#define RELIST_SHARE 8
#define RELIST_MAX_OBJECTS 32

/* A thread that mostly frees adopts only a few slabs, to leave some for those that allocate. */
#define ADOPTIONS_MAX 8

/* Huge pages only for a heap that has taken this much in slabs, in a process with this much. */
#define DENSE_HEAP_BYTES (2 * MIB)
#define LARGE_PROCESS_BYTES (4 * MIB)

/* Before the heap grows, a span cache this large is emptied, in case its spans merge and fit. */
#define CACHE_WORTH_MERGING_BYTES (512 * KIB)

struct slab empty_slab;
struct heap orphanage = {.is_idle = true};

static enum lock_rank rank_of(const struct heap *heap)
{
    return heap == &orphanage ? RANK_ORPHANAGE : RANK_HEAP;
}

void heap_lock(struct heap *heap)
{
    lock_take(&heap->lock, rank_of(heap));
}

void heap_unlock(struct heap *heap)
{
    lock_release(&heap->lock, rank_of(heap));
}

void heap_init(struct heap *heap)
{
    for (unsigned size_class = 0; size_class < SIZE_CLASS_COUNT; size_class++)
        heap->current[size_class] = &empty_slab;
    span_cache_register(&heap->span_cache);
    stat_register(&heap->stat_deltas);
}

/* ---- A slab's state. All of these need the heap's lock. ---- */

static void list_slab(struct heap *heap, struct slab *slab)
{
    lock_assert_held(rank_of(heap));
    if (slab->is_listed)
        return;
    slab->is_listed = true;

    /* What this thread freed is still in the CPU's cache, so that slab goes first. */
    if (load_relaxed(&slab->local_heap) == heap)
        list_prepend(&heap->listed[slab->size_class], &slab->link);
    else
        list_append(&heap->listed[slab->size_class], &slab->link);
    store_relaxed(&heap->listed_classes,
                  load_relaxed(&heap->listed_classes) | 1U << slab->size_class);
}

static void unlist_slab(struct heap *heap, struct slab *slab)
{
    lock_assert_held(rank_of(heap));
    if (!slab->is_listed)
        return;
    slab->is_listed = false;
    list_remove(&heap->listed[slab->size_class], &slab->link);
    if (heap->listed[slab->size_class].first == NULL)
        store_relaxed(&heap->listed_classes,
                      load_relaxed(&heap->listed_classes) & ~(1U << slab->size_class));
}

static bool has_freed_objects(const struct slab *slab)
{
    return load_relaxed(&slab->free_list) != NULL ||
           chain_unpack(load_relaxed(&slab->remote)).count != 0;
}

static struct slab *unlist_first(struct heap *heap, unsigned size_class, bool may_carve)
{
    for (struct link *link = heap->listed[size_class].first; link != NULL; link = link->next) {
        struct slab *slab = CONTAINER_OF(link, struct slab, link);

        if (may_carve || has_freed_objects(slab)) {
            unlist_slab(heap, slab);
            return slab;
        }
    }
    return NULL;
}

/* Moves the remote frees to the free list, and returns how many objects are still in use. */
static uint32_t collect(struct slab *slab, enum remote_mode mode)
{
    struct chain chain = chain_unpack(
        atomic_exchange_explicit(&slab->remote, remote_empty(mode), memory_order_acq_rel));

    if (chain.count != 0) {
        free_list_set_next(slab_object_at(slab, chain.last), load_relaxed(&slab->free_list),
                           heap_checks);
        store_release(&slab->free_list, slab_object_at(slab, chain.first));
    }
    return load_acquire(&slab->countdown) + load_relaxed(&slab->uncounted) - chain.count -
           (chain.mode == REMOTE_CURRENT);
}

static void make_current(struct heap *heap, struct slab *slab)
{
    store_relaxed(&slab->countdown, collect(slab, REMOTE_CURRENT) + 1);
    store_relaxed(&slab->uncounted, 0);
    store_release(&slab->heap, heap);
    store_relaxed(&slab->local_heap, heap);
    heap->current[slab->size_class] = slab;
}

/* Makes a slab listed or full. If it is empty instead, returns true: release it. */
static bool set_aside(struct heap *heap, struct slab *slab)
{
    uint32_t out = collect(slab, REMOTE_FIRST);
    bool has_room = load_relaxed(&slab->free_list) != NULL || slab_can_carve(slab);
    uint32_t relist_count =
        (uint32_t)min_u64((out + RELIST_SHARE - 1) / RELIST_SHARE, RELIST_MAX_OBJECTS);
    uint32_t countdown = has_room ? out : relist_count;

    store_relaxed(&slab->countdown, countdown);
    store_relaxed(&slab->uncounted, out - countdown);
    store_relaxed(&slab->local_heap, heap);
    if (out != 0 && has_room)
        list_slab(heap, slab);
    return out == 0;
}

static bool retire_current(struct heap *heap, unsigned size_class)
{
    struct slab *slab = heap->current[size_class];

    heap->current[size_class] = &empty_slab;
    return slab != &empty_slab && set_aside(heap, slab);
}

/* Lists a slab that has gained room. If it is empty instead, returns true: release it. */
static bool file_slab(struct heap *heap, struct slab *slab, uint32_t countdown)
{
    struct chain remote = chain_unpack(load_acquire(&slab->remote));

    if (countdown + load_relaxed(&slab->uncounted) != remote.count) {
        list_slab(heap, slab);
        return false;
    }
    unlist_slab(heap, slab);
    return true;
}

/* ---- Slabs in and out. No lock is held. ---- */

/* The span goes to `heap`, which is the likeliest to want another. `ours` is the caller's heap. */
static void release_slab(struct heap *ours, struct heap *heap, struct slab *slab)
{
    struct span *span = slab_destroy(slab);

    stat_add(heap_stats(ours), STAT_SLAB_BYTES, -(int64_t)SLAB_BYTES);
    /* A free span counts in full. If that passes the ceiling, giving it back purges it. */
    if (load_relaxed(&heap->is_idle) || resident_is_over_max())
        span_give_back(span);
    else
        span_cache_put(&heap->span_cache, SLAB_BIN, span);
}

static struct span *take_span(struct heap *heap, size_t bytes, size_t alignment, bool huge_pages,
                              cgm_refusal *refusal)
{
    struct span *span = NULL;

    if (load_relaxed(&heap->span_cache.bytes) >= CACHE_WORTH_MERGING_BYTES) {
        span = span_reuse(bytes, alignment);
        if (span == NULL)
            span_cache_flush(&heap->span_cache);
    }
    return span != NULL ? span : span_take(bytes, alignment, huge_pages, refusal);
}

/* Only slabs get huge pages. We know that they fill up, but a large object may stay untouched. */
struct span *heap_take_slab_span(struct heap *heap, cgm_refusal *refusal)
{
    heap->grown_bytes += SLAB_BYTES;

    bool is_dense = heap->grown_bytes >= DENSE_HEAP_BYTES && spans_may_use_huge_pages() &&
                    stat_read(STAT_SLAB_BYTES) >= LARGE_PROCESS_BYTES;

    return take_span(heap, SLAB_BYTES, SLAB_BYTES, is_dense, refusal);
}

struct span *heap_take_span(struct heap *heap, size_t bytes, size_t alignment, cgm_refusal *refusal)
{
    return take_span(heap, bytes, alignment, false, refusal);
}

static struct slab *new_slab(struct heap *heap, unsigned size_class, owner_id owner,
                             cgm_refusal *refusal)
{
    struct span *span = span_cache_take(&heap->span_cache, SLAB_BIN);
    size_t bytes = size_class_bytes[size_class];
    bool is_as_left = span != NULL;

    if (span == NULL)
        span = heap_take_slab_span(heap, refusal);
    if (span == NULL)
        return NULL;

    struct slab *slab = slab_create(span, bytes, bytes, owner, is_as_left);

    stat_add(heap_stats(heap), STAT_SLAB_BYTES, SLAB_BYTES);
    slab->size_class = (uint8_t)size_class;
    store_relaxed(&slab->countdown, 1);
    store_relaxed(&slab->remote, remote_empty(REMOTE_CURRENT));
    store_release(&slab->heap, heap);
    store_relaxed(&slab->local_heap, heap);
    compiler_barrier();
    heap->current[size_class] = slab;
    return slab;
}

/* ---- Allocating ---- */

static bool replenish(struct slab *slab)
{
    if (load_relaxed(&slab->free_list) != NULL)
        return true;
    if (chain_unpack(load_relaxed(&slab->remote)).count == 0)
        return false;
    store_relaxed(&slab->countdown, collect(slab, REMOTE_CURRENT) + 1);
    return true;
}

/* Swaps the spent current slab for a listed one, an orphan, or none. */
static void switch_slab(struct heap *heap, unsigned size_class, bool may_carve)
{
    struct slab *spent = heap->current[size_class];

    heap_lock(heap);
    /* Remote frees can empty it at the last moment. */
    struct slab *slab =
        retire_current(heap, size_class) ? spent : unlist_first(heap, size_class, may_carve);

    if (slab != NULL)
        make_current(heap, slab);
    else
        heap->adoption_counts[size_class] = 0;
    if (slab == NULL && (load_relaxed(&orphanage.listed_classes) >> size_class & 1) != 0) {
        heap_lock(&orphanage);
        slab = unlist_first(&orphanage, size_class, may_carve);
        if (slab != NULL)
            make_current(heap, slab);
        heap_unlock(&orphanage);
    }
    heap_unlock(heap);
}

SLOW_PATH static bool reuse_at_ceiling(struct heap *heap, unsigned size_class, cgm_refusal *refusal)
{
    *refusal = CGM_REFUSED_BY_RESIDENT;
    switch_slab(heap, size_class, false);
    return replenish(heap->current[size_class]);
}

bool heap_refill(struct heap *heap, unsigned size_class, owner_id owner, cgm_refusal *refusal)
{
    while (!replenish(heap->current[size_class])) {
        if (slab_can_carve(heap->current[size_class]))
            return slab_carve(heap->current[size_class]) ||
                   reuse_at_ceiling(heap, size_class, refusal);
        switch_slab(heap, size_class, true);
        if (heap->current[size_class] == &empty_slab &&
            new_slab(heap, size_class, owner, refusal) == NULL)
            return false;
    }
    return true;
}

void *heap_take(struct heap *heap, unsigned size_class, owner_id owner, cgm_refusal *refusal)
{
    if (!heap_refill(heap, size_class, owner, refusal))
        return NULL;

    struct slab *slab = heap->current[size_class];
    void *object = load_relaxed(&slab->free_list);

    if (!slab_admit(slab, owner, refusal))
        return NULL;
    if (heap_checks)
        misuse_check_reuse(slab, object);
    slab_set_owner(slab, object, owner);
    slab_pop(slab, object, heap_checks);
    if (heap_checks)
        misuse_mark_live(object);
    return object;
}

/* ---- Freeing ---- */

void heap_review_slab(struct heap *heap, struct slab *slab)
{
    heap_lock(heap);
    uint32_t countdown = load_relaxed(&slab->uncounted);

    store_relaxed(&slab->countdown, countdown);
    store_relaxed(&slab->uncounted, 0);

    bool is_empty = file_slab(heap, slab, countdown);

    heap_unlock(heap);
    if (is_empty)
        release_slab(heap, heap, slab);
}

/* The caller's objects keep the slab in being, but it may move to another heap. */
static struct heap *lock_heap_of(const struct slab *slab)
{
    for (;;) {
        struct heap *heap = load_acquire(&slab->heap);

        heap_lock(heap);
        if (load_relaxed(&slab->heap) == heap)
            return heap;
        heap_unlock(heap);
    }
}

/* `*seen` is the word as last read, and is read again on failure. */
static bool try_push(struct slab *slab, struct chain chain, uint64_t *seen)
{
    struct chain present = chain_unpack(*seen);

    free_list_set_next(slab_object_at(slab, chain.last),
                       present.count == 0 ? NULL : slab_object_at(slab, present.first),
                       heap_checks);
    if (present.count != 0)
        chain.last = present.last;
    chain.count = (uint16_t)(chain.count + present.count);
    chain.mode = present.mode == REMOTE_CURRENT ? REMOTE_CURRENT : REMOTE_PLAIN;
    return atomic_compare_exchange_weak_explicit(&slab->remote, seen, chain_pack(chain),
                                                 memory_order_acq_rel, memory_order_relaxed);
}

/* A guess, made without the lock. A wrong "no" leaves an empty slab listed until its turn. */
static bool push_needs_lock(const struct slab *slab, struct chain chain, struct chain present)
{
    return present.mode == REMOTE_FIRST ||
           (present.mode == REMOTE_PLAIN &&
            (uint32_t)present.count + chain.count >=
                load_relaxed(&slab->countdown) + load_relaxed(&slab->uncounted));
}

static void push_remote(struct heap *ours, struct slab *slab, struct chain chain)
{
    uint64_t seen = load_relaxed(&slab->remote);

    /* After a push without the lock, the slab is no longer ours to touch. */
    while (!push_needs_lock(slab, chain, chain_unpack(seen))) {
        if (try_push(slab, chain, &seen))
            return;
    }

    struct heap *heap = lock_heap_of(slab);
    bool is_empty = false;

    while (!try_push(slab, chain, &seen))
        continue;
    if (chain_unpack(seen).mode != REMOTE_CURRENT) {
        /* Make its own thread free remotely too, so that one thread sees the last free. */
        store_relaxed(&slab->local_heap, NULL);

        /* Read once. At 0, that thread is on its way to heap_review_slab, which will file it. */
        uint32_t countdown = load_acquire(&slab->countdown);

        is_empty = countdown != 0 && file_slab(heap, slab, countdown);
    }
    heap_unlock(heap);
    if (is_empty)
        release_slab(ours, heap, slab);
}

static void send(struct heap *ours, struct outgoing *outgoing)
{
    struct slab *slab = outgoing->slab;

    outgoing->slab = NULL;
    if (slab != NULL)
        push_remote(ours, slab, outgoing->chain);
}

/* A thread that frees an ended thread's objects takes over their slab, to free locally. */
static bool try_adopt(struct heap *heap, struct slab *slab)
{
    if (heap->adoption_counts[slab->size_class] == ADOPTIONS_MAX ||
        !load_relaxed(&load_acquire(&slab->heap)->is_idle))
        return false;

    struct heap *former = lock_heap_of(slab);
    bool is_abandoned = load_relaxed(&former->is_idle);

    if (is_abandoned) {
        unlist_slab(former, slab);
        store_relaxed(&slab->local_heap, NULL);
        store_release(&slab->heap, heap);
    }
    heap_unlock(former);
    if (is_abandoned) {
        heap_lock(heap);
        set_aside(heap, slab);
        heap_unlock(heap);
        heap->adoption_counts[slab->size_class]++;
    }
    return is_abandoned;
}

static bool was_just_freed(const struct slab *slab, struct chain chain, const void *object)
{
    return chain.count != 0 && slab_object_at(slab, chain.first) == object;
}

void heap_free_remote(struct heap *heap, struct slab *slab, void *object)
{
    struct outgoing alone = {0};
    struct outgoing *outgoing = heap == NULL ? &alone : &heap->outgoing[slab->size_class];
    uint16_t offset = slab_offset_of(object);

    if (heap != NULL && heap_try_add_outgoing(heap, slab, object))
        return;
    if ((heap != NULL && outgoing->slab == slab && was_just_freed(slab, outgoing->chain, object)) ||
        was_just_freed(slab, chain_unpack(load_relaxed(&slab->remote)), object) ||
        load_relaxed(&slab->free_list) == object)
        misuse_not_live(slab, object);
    if (heap != NULL && try_adopt(heap, slab)) {
        slab_push(slab, object, load_relaxed(&slab->free_list), heap_checks);
        heap_count_free(heap, slab);
        return;
    }
    send(heap, outgoing);
    *outgoing = (struct outgoing){slab, {.count = 1, .first = offset, .last = offset}};
    send(heap, &alone);
}

/* ---- Letting go ---- */

/* Under the lock, by the heap's thread. Finds the slabs that push_needs_lock misjudged. */
static void unlist_empty(struct heap *heap, struct list *emptied)
{
    for (unsigned size_class = 0; size_class < SIZE_CLASS_COUNT; size_class++) {
        for (struct link *next, *link = heap->listed[size_class].first; link != NULL; link = next) {
            struct slab *slab = CONTAINER_OF(link, struct slab, link);

            next = link->next;
            if (file_slab(heap, slab, load_relaxed(&slab->countdown)))
                list_append(emptied, link);
        }
    }
}

void heap_trim(struct heap *heap)
{
    struct list emptied = {0};

    for (unsigned size_class = 0; size_class < SIZE_CLASS_COUNT; size_class++)
        send(heap, &heap->outgoing[size_class]);
    heap_lock(heap);
    for (unsigned size_class = 0; size_class < SIZE_CLASS_COUNT; size_class++) {
        struct slab *slab = heap->current[size_class];

        if (retire_current(heap, size_class))
            list_append(&emptied, &slab->link);
    }
    unlist_empty(heap, &emptied);
    heap_unlock(heap);
    for (struct link *next, *link = emptied.first; link != NULL; link = next) {
        next = link->next;
        release_slab(heap, heap, CONTAINER_OF(link, struct slab, link));
    }
}

void heap_abandon(struct heap *heap)
{
    heap_trim(heap);
    heap_lock(heap);
    heap_lock(&orphanage);
    for (unsigned size_class = 0; size_class < SIZE_CLASS_COUNT; size_class++) {
        for (struct slab *slab; (slab = unlist_first(heap, size_class, true)) != NULL;) {
            store_relaxed(&slab->local_heap, NULL);
            store_release(&slab->heap, &orphanage);
            list_slab(&orphanage, slab);
        }
    }
    heap_unlock(&orphanage);
    store_relaxed(&heap->is_idle, true);
    heap_unlock(heap);
    span_cache_flush(&heap->span_cache);
    heap->grown_bytes = 0;
    memset(heap->adoption_counts, 0, sizeof(heap->adoption_counts));
}

void heap_resume(struct heap *heap)
{
    heap_lock(heap);
    store_relaxed(&heap->is_idle, false);
    heap_unlock(heap);
}
