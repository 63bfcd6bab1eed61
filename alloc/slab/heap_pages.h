/* heap_pages.h: finds pages for a heap's thread. On failure, `*refusal` says why. */
#ifndef ALLOC_SLAB_HEAP_PAGES_H
#define ALLOC_SLAB_HEAP_PAGES_H

#include "alloc/slab/heap.h"

/* For a slab. Sets `*is_cached` if it comes from the heap's cache, and so is paid for. */
struct span *heap_take_slab_span(struct heap *heap, bool *is_cached, cgm_refusal *refusal);

/*
 * For a large object on fresh pages, as it is freed. Slabs are known to fill up, but a large object
 * may stay untouched, so new ones get huge pages only after others were seen to be written.
 */
SLOW_PATH void heap_judge_density(struct heap *heap, const struct span *span);

/* Pages for a large object, when the heap's cache has none. They are paid for. */
struct span *heap_take_span(struct heap *heap, size_t bytes, size_t alignment,
                            cgm_refusal *refusal);

#endif
