/*
 * large.h: objects above KMALLOC_MAX_CACHE_SIZE, which take whole pages.
 *
 * The usable size, which is what the owner pays for, is the request rounded up to a page. The
 * span may be longer, so that it can be cached and can grow. Nothing here charges.
 */
#ifndef ALLOC_LARGE_H
#define ALLOC_LARGE_H

#include "alloc/heap.h"
#include "alloc/page_map.h"

/* From here an object has its own mapping, which grows by mremap and is unmapped when freed. */
#define MAPPING_MIN_BYTES (16 * MIB)

/* The live large object that starts at `pointer`, or NULL. */
static inline struct span *large_find(const void *pointer)
{
    struct span *span = page_map_span(pointer);

    return span != NULL && span->start == pointer && span->usable_bytes != 0 ? span : NULL;
}

/* `will_grow` leaves room to grow into. On failure, `*refusal` says why. */
struct span *large_take(struct heap *heap, size_t usable_bytes, size_t alignment, bool will_grow,
                        cgm_refusal *refusal);

/* `heap` is NULL if the thread has none. */
void large_release(struct heap *heap, struct span *span);

/* Resizes without copying, though `start` may change. Shrinking always works. */
bool large_resize(struct heap *heap, struct span *span, size_t usable_bytes);

#endif
