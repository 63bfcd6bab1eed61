/*
 * thread.h: gives each thread a heap, and takes it back when the thread ends.
 *
 * Heaps are pooled, never freed. A thread that allocates after its destructors have run
 * borrows one for the length of each call.
 */
#ifndef ALLOC_OBJECT_THREAD_H
#define ALLOC_OBJECT_THREAD_H

#include "alloc/slab/heap.h"

/* Never NULL: without a heap it points at no_heap, on which every fast path misses. */
INTERNAL THREAD_LOCAL struct heap *this_heap;
INTERNAL struct heap no_heap;

struct heap_use {
    struct heap *heap; /* NULL, with the refusal recorded, if there is no memory for one. */
    bool is_borrowed;
};

SLOW_PATH struct heap_use thread_find_heap(void);
SLOW_PATH void thread_release_heap(void);

static inline struct heap_use thread_begin(void)
{
    return likely(this_heap != &no_heap) ? (struct heap_use){this_heap, false} : thread_find_heap();
}

static inline void thread_end(struct heap_use use)
{
    if (unlikely(use.is_borrowed))
        thread_release_heap();
}

/* The home group, or the one in which the thread ended if that still exists. */
cgm_group thread_group_without_heap(void);

/* For calls whose effect has to last. */
struct heap *thread_keep_heap(void);

/* For free, which can do without: NULL if the thread has ended. Leaves errno alone. */
struct heap *thread_heap_if_possible(void);

/* A creator makes a heap in its own group; the new thread adopts it, or the creator returns it. */
struct heap *thread_prepare_heap(void);
void thread_adopt_heap(struct heap *heap);
void thread_return_heap(struct heap *heap);

/* Once, at start-up. */
void thread_watch_exits(void);

/* Around fork: every lock from the pool's to the span lock. */
void heaps_lock_all(void);
void heaps_unlock_all(void);
void heaps_reset_after_fork(void);
struct heap *heaps_first(void); /* While they are locked. */

#endif
