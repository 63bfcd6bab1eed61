/*
 * heap.h: a set of slabs, which one thread at a time allocates from.
 *
 * Each slab of a heap is in one of three states, which also decide what its countdown means:
 *
 *   current   the one in use for its class    objects in use + 1, so it never reaches 0
 *   listed    has room, waits its turn        objects in use, so 0 means empty
 *   full      on no list                      frees until it is worth listing
 *
 * The heap's thread frees into all three with plain stores. Other threads push on the slab's
 * remote word, and list or release the slab themselves, so a sleeping thread strands nothing.
 * States change only under the heap's lock.
 *
 * A fork can catch the thread between two plain stores. They are ordered so that the child never
 * hands an object out twice. It may lose a batch of free objects, and never release their slab.
 */
#ifndef ALLOC_SLAB_HEAP_H
#define ALLOC_SLAB_HEAP_H

#include "alloc/slab/misuse.h"
#include "alloc/slab/size_class.h"
#include "alloc/slab/span_cache.h"
#include "base/stat.h"

#define OUTGOING_MAX_BYTES (16 * KIB)

/* Frees bound for another heap's slab, sent together to save atomic operations. */
struct outgoing {
    struct slab *slab;
    struct chain chain;
};

struct heap {
    /* Used by the heap's thread alone. An unused class points at empty_slab. */
    struct slab *current[SIZE_CLASS_COUNT];
    struct outgoing outgoing[SIZE_CLASS_COUNT];
    uint8_t adoption_counts[SIZE_CLASS_COUNT]; /* Since the class last ran out of slabs. */
    size_t grown_bytes;
    struct stat_deltas stat_deltas;
    struct span_cache span_cache;

    /* Any thread, under the lock. */
    _Alignas(CACHE_LINE_BYTES) struct lock lock;
    _Atomic bool is_idle; /* It has no thread, so others may adopt its slabs. */
    _Atomic uint32_t listed_classes;
    struct list listed[SIZE_CLASS_COUNT];
};

INTERNAL struct slab empty_slab;

/* Holds the slabs with room that ended threads left behind. */
INTERNAL struct heap orphanage;

void heap_lock(struct heap *heap);
void heap_unlock(struct heap *heap);

/* On zeroed memory. Callers take turns, and the heap must never be freed. */
void heap_init(struct heap *heap);

/* The counters that a thread updates. `heap` is its heap, or NULL if it has none. */
FAST_PATH struct stat_deltas *heap_stats(struct heap *heap)
{
    return heap == NULL ? NULL : &heap->stat_deltas;
}

NOINLINE void heap_review_slab(struct heap *heap, struct slab *slab);

/* Ends a local free. Release, because another thread may now find the slab empty and reuse it. */
FAST_PATH void heap_count_free(struct heap *heap, struct slab *slab)
{
    if (unlikely(count_down_to_zero(&slab->countdown)))
        heap_review_slab(heap, slab);
}

/* Gives the class a current slab with a free object. A new slab is `owner`'s. */
bool heap_refill(struct heap *heap, unsigned size_class, owner_id owner, cgm_refusal *refusal);

/* Takes an object and records its owner. On failure, `*refusal` says why. */
void *heap_take(struct heap *heap, unsigned size_class, owner_id owner, cgm_refusal *refusal);

/* Adds to the batch that is waiting for this slab, if there is one and it has room. */
FAST_PATH bool heap_try_add_outgoing(struct heap *heap, const struct slab *slab, void *object)
{
    struct outgoing *outgoing = &heap->outgoing[slab->size_class];
    uint16_t offset = slab_offset_of(object);

    if (outgoing->slab != slab || outgoing->chain.first == offset ||
        outgoing->chain.count * slab->stride_bytes >= OUTGOING_MAX_BYTES)
        return false;
    free_list_set_next(object, (char *)object - offset + outgoing->chain.first, heap_checks);
    outgoing->chain.first = offset;
    outgoing->chain.count++;
    return true;
}

/* Frees into a slab that is not local to `heap`, which is NULL if the thread has none. */
void heap_free_remote(struct heap *heap, struct slab *slab, void *object);

/* Pages for a slab or a large object, when the heap's cache has none. */
struct span *heap_take_slab_span(struct heap *heap, cgm_refusal *refusal);
struct span *heap_take_span(struct heap *heap, size_t bytes, size_t alignment,
                            cgm_refusal *refusal);

/* Sends the outgoing frees and releases the empty slabs. */
void heap_trim(struct heap *heap);

/* Hands over all that the heap holds and makes it idle, until another thread resumes it. */
void heap_abandon(struct heap *heap);
void heap_resume(struct heap *heap);

#endif
