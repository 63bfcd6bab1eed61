/* heap_alloc.h: finds a heap's thread a slab with room, or pages. On failure, `*refusal` says why.
 */
#ifndef ALLOC_SLAB_HEAP_ALLOC_H
#define ALLOC_SLAB_HEAP_ALLOC_H

#include "alloc/slab/heap.h"

/* Puts a free object in the ready list or the current slab. A new slab is `owner`'s. */
bool heap_refill(struct heap *heap, unsigned size_class, owner_id owner, cgm_refusal *refusal);

/* Takes an object and records its owner. */
void *heap_take(struct heap *heap, unsigned size_class, owner_id owner, cgm_refusal *refusal);

/*
 * For a large object on fresh pages, as it is freed. Slabs are known to fill up, but a large object
 * may stay untouched, so new ones get huge pages only after others were seen to be written.
 */
SLOW_PATH void heap_judge_density(struct heap *heap, const struct span *span);

/* Pages for a large object, when the heap's cache has none. They are paid for. */
struct span *heap_take_span(struct heap *heap, size_t bytes, size_t alignment,
                            cgm_refusal *refusal);

#endif
