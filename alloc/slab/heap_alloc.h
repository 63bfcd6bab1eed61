/* heap_alloc.h: finds a heap's thread free objects. On failure, `*refusal` says why. */
#ifndef ALLOC_SLAB_HEAP_ALLOC_H
#define ALLOC_SLAB_HEAP_ALLOC_H

#include "alloc/slab/heap.h"

/* Puts a free object in the ready list or the current slab. A new slab is `owner`'s. */
bool heap_refill(struct heap *heap, unsigned size_class, owner_id owner, cgm_refusal *refusal);

/* Takes an object and records its owner. */
void *heap_take(struct heap *heap, unsigned size_class, owner_id owner, cgm_refusal *refusal);

#endif
