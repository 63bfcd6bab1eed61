/*
 * heap.h: a set of slabs, which one thread at a time allocates from. That thread holds the heap,
 * and is called its thread.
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
 * hands an object out twice. It may lose the free objects at hand, and never release their slabs.
 */
#ifndef ALLOC_SLAB_HEAP_H
#define ALLOC_SLAB_HEAP_H

#include "alloc/slab/misuse.h"
#include "alloc/slab/ready.h"
#include "alloc/slab/span_cache.h"
#include "base/stat.h"

/* Frees bound for another heap's slab, sent together to save atomic operations. */
struct outgoing {
    struct slab *slab;
    struct chain chain;
};

struct heap {
    /* Used by the heap's thread alone. An unused class points at empty_slab. */
    struct ready_lists ready;
    struct slab *current[SIZE_CLASS_COUNT];
    struct outgoing outgoing[SIZE_CLASS_COUNT];
    uint8_t adoption_counts[SIZE_CLASS_COUNT]; /* Since the class last ran out of slabs. */
    size_t slabs_gained;                       /* Made or adopted since it was last abandoned. */
    size_t grown_bytes;                        /* In slabs. */
    size_t large_grown_bytes;
    size_t huge_credit_bytes; /* Large objects may get this much in huge pages. */
    size_t fresh_bytes;       /* Clean pages taken since its sparse slabs were last purged. */

    struct stat_deltas stat_deltas;
    struct span_cache span_cache;

    /* Set before the heap is published. */
    owner_id payer;
    struct heap *orphanage; /* Its arena's. */
    struct heap *next;      /* In its arena. */

    /* Written under the orphanage's lock. See arena.h. */
    const void *_Atomic holder;
    struct link idle_link;

    /* Any thread, under the lock. */
    _Alignas(CACHE_LINE_BYTES) struct lock lock;
    _Atomic bool is_abandoned; /* It has no current slabs, and others may adopt the rest. */
    _Atomic uint32_t listed_classes;
    _Atomic size_t listed_count;
    struct list listed[SIZE_CLASS_COUNT];
};

INTERNAL struct slab empty_slab;
INTERNAL struct heap no_heap; /* Has no slabs, so every fast path misses on it. */

void heap_lock(struct heap *heap);
void heap_unlock(struct heap *heap);

/* The counters that a thread updates. `heap` is one that it holds, or NULL if it has none. */
FAST_PATH struct stat_deltas *heap_stats(struct heap *heap)
{
    return heap == NULL ? NULL : &heap->stat_deltas;
}

/* Moves the remote frees to the free list, and returns how many objects are still in use. */
uint32_t slab_collect(struct slab *slab, enum remote_mode mode);

/* ---- A slab's state. These need the heap's lock. ---- */

void heap_list_slab(struct heap *heap, struct slab *slab);
void heap_unlist_slab(struct heap *heap, struct slab *slab);
struct slab *heap_unlist_first(struct heap *heap, unsigned size_class, bool may_carve);
void heap_make_current(struct heap *heap, struct slab *slab);

/* If one of these three returns true, the slab is empty and on no list, and must be released. */
bool heap_set_aside(struct heap *heap, struct slab *slab); /* Makes it listed or full. */
bool heap_retire_current(struct heap *heap, unsigned size_class);
bool heap_file_slab(struct heap *heap, struct slab *slab, uint32_t countdown); /* It gained room. */

/*
 * Without the lock. The span goes to `heap`, which is the likeliest to want another. `ours` is
 * as for heap_stats.
 */
void heap_release_slab(struct heap *ours, struct heap *heap, struct slab *slab);

#endif
