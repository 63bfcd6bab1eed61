#include "alloc/slab/heap_free.h"

/* A thread that mostly frees adopts only a few slabs, to leave some for those that allocate. */
#define ADOPTIONS_MAX 8

/* A ready list that has turned this many frees away is not likely to be needed soon. */
#define STALE_AFTER_FREES 256

void heap_review_slab(struct heap *heap, struct slab *slab)
{
    heap_lock(heap);
    uint32_t countdown = load_relaxed(&slab->uncounted);

    store_relaxed(&slab->countdown, countdown);
    store_relaxed(&slab->uncounted, 0);

    bool is_empty = heap_file_slab(heap, slab, countdown);

    heap_unlock(heap);
    if (is_empty)
        heap_release_slab(heap, heap, slab);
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
        if (slab_try_push(slab, chain, &seen))
            return;
    }

    struct heap *heap = lock_heap_of(slab);
    bool is_empty = false;

    while (!slab_try_push(slab, chain, &seen))
        continue;
    if (chain_unpack(seen).mode != REMOTE_CURRENT) {
        /* Make its own thread free remotely too, so that one thread sees the last free. */
        store_relaxed(&slab->local_heap, NULL);

        /* Read once. At 0, that thread is on its way to heap_review_slab, which will file it. */
        uint32_t countdown = load_acquire(&slab->countdown);

        is_empty = countdown != 0 && heap_file_slab(heap, slab, countdown);
    }
    heap_unlock(heap);
    if (is_empty)
        heap_release_slab(ours, heap, slab);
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
    if (heap->adoption_counts[slab->size_class] == ADOPTIONS_MAX || slab->payer != heap->payer ||
        !load_relaxed(&load_acquire(&slab->heap)->is_abandoned))
        return false;

    struct heap *former = lock_heap_of(slab);
    bool is_abandoned = load_relaxed(&former->is_abandoned);

    if (is_abandoned) {
        heap_unlist_slab(former, slab);
        store_relaxed(&slab->local_heap, NULL);
        store_release(&slab->heap, heap);
    }
    heap_unlock(former);
    if (is_abandoned) {
        heap_lock(heap);
        heap_set_aside(heap, slab);
        heap_unlock(heap);
        heap->adoption_counts[slab->size_class]++;
        heap->slabs_gained++;
    }
    return is_abandoned;
}

static bool was_just_freed(const struct slab *slab, struct chain chain, const void *object)
{
    return chain.count != 0 && slab_object_at(slab, chain.first) == object;
}

/* A batch that waited in a sleeping thread would count against a limit, or keep a payer alive. */
static bool must_send_at_once(const struct heap *heap, const struct slab *slab)
{
    return slab->payer != heap->payer &&
           (payer_is_dying(slab->payer) || payer_is_limited(slab->payer));
}

/* The list takes no more until it is filled again. */
static void return_ready(struct heap *heap, unsigned size_class)
{
    void *next = load_relaxed(&heap->ready.first[size_class]);
    size_t count = 0;

    store_relaxed(&heap->ready.first[size_class], NULL);
    heap->ready.room[size_class] = 0;
    compiler_barrier();
    for (void *object; (object = next) != NULL;) {
        struct slab *slab = slab_at(object);

        next = free_list_next(object, false);
        /* A double free can make a list endless. */
        if (++count > slab->capacity + (size_t)READY_ROOM_OBJECTS)
            misuse_not_live(slab, object);
        heap_free(heap, slab, object);
    }
}

static void return_if_stale(struct heap *heap, unsigned size_class)
{
    if (unlikely(heap->ready.room[size_class] < -STALE_AFTER_FREES))
        return_ready(heap, size_class);
}

void heap_free_remote(struct heap *heap, struct slab *slab, void *object)
{
    if (heap != NULL)
        return_if_stale(heap, slab->size_class);

    struct outgoing alone = {0};
    struct outgoing *outgoing = heap == NULL ? &alone : &heap->outgoing[slab->size_class];
    uint16_t offset = slab_offset_of(object);

    if (heap != NULL && heap_try_add_outgoing(heap, slab, object))
        return;
    if ((heap != NULL && outgoing->slab == slab && was_just_freed(slab, outgoing->chain, object)) ||
        was_just_freed(slab, chain_unpack(load_relaxed(&slab->remote)), object) ||
        load_relaxed(&slab->free_list) == object ||
        load_relaxed(&load_acquire(&slab->heap)->ready.first[slab->size_class]) == object)
        misuse_not_live(slab, object);
    if (heap != NULL && try_adopt(heap, slab)) {
        slab_push(slab, object, load_relaxed(&slab->free_list), heap_checks);
        heap_count_free(heap, slab);
        return;
    }
    send(heap, outgoing);
    *outgoing = (struct outgoing){slab, {.count = 1, .first = offset, .last = offset}};
    if (heap == NULL || must_send_at_once(heap, slab))
        send(heap, outgoing);
}

void heap_return_stale(struct heap *heap)
{
    for (unsigned size_class = 0; size_class < SIZE_CLASS_COUNT; size_class++)
        return_if_stale(heap, size_class);
}

void heap_send_outgoing(struct heap *heap)
{
    for (unsigned size_class = 0; size_class < SIZE_CLASS_COUNT; size_class++)
        send(heap, &heap->outgoing[size_class]);
}

void heap_return_objects(struct heap *heap)
{
    heap->ready.owner = OWNER_NONE;
    for (unsigned size_class = 0; size_class < SIZE_CLASS_COUNT; size_class++)
        return_ready(heap, size_class);
    heap_send_outgoing(heap);
}
