/*
 * density.h: guesses whether large objects are written throughout.
 *
 * Slabs are known to fill up, but a large object may stay all but untouched. Then huge pages, or
 * zeroing it by hand, would make it resident for nothing.
 */
#ifndef ALLOC_OBJECT_DENSITY_H
#define ALLOC_OBJECT_DENSITY_H

#include "alloc/slab/heap.h"

/* From inside the heap, as an object on fresh pages is freed. Dense ones earn huge pages. */
SLOW_PATH void density_judge(struct heap *heap, const struct span *span);

/* For a new mapping, which may replace a smaller object. */
enum huge_pages density_bet(size_t bytes, size_t outgrown_bytes);

/* For a mapping that is about to grow to `bytes`. */
void density_bet_again(struct span *span, size_t bytes);

/* For a new object on used pages. */
void density_zero(char *object, size_t bytes);

#endif
