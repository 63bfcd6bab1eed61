/* heap_trim.h: makes a heap let go of the memory that it does not use. */
#ifndef ALLOC_SLAB_HEAP_TRIM_H
#define ALLOC_SLAB_HEAP_TRIM_H

#include "alloc/slab/heap.h"

/* For the heap's thread: sends the outgoing frees, and sets the current slabs aside. */
void heap_rest(struct heap *heap);

/* For any thread: releases the empty slabs and the cached spans. */
void heap_release_empty(struct heap *heap);

/*
 * For any thread: purges the listed slabs in which at most one object in `share` is in use.
 * `is_held` says that the caller holds the heap.
 */
void heap_purge(struct heap *heap, bool is_held, unsigned share);

/* For the heap's thread: hands the slabs with room to the orphanage, and keeps only full ones. */
void heap_abandon(struct heap *heap);

/* Purges the orphanage's slabs under the lock of a heap that has none of its own. */
void heap_purge_orphans(struct heap *heap);

#endif
