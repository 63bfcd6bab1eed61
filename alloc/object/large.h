/*
 * large.h: objects above KMALLOC_MAX_CACHE_SIZE, which take whole pages.
 *
 * The usable size, which is what the owner pays for, is the request rounded up to a page. The
 * span may be longer, so that it can be cached and can grow. Its tag is the owner.
 * An owner with slabs of its own pays for the whole span. Nothing here charges for the object.
 */
#ifndef ALLOC_OBJECT_LARGE_H
#define ALLOC_OBJECT_LARGE_H

#include "alloc/object/request.h"
#include "alloc/page/mapping.h"
#include "alloc/slab/heap_pages.h"
#include "base/stat.h"

/* The live large object that starts at `pointer`, or NULL. */
static inline struct span *large_find(const void *pointer)
{
    struct span *span = page_map_span(pointer);

    return span != NULL && span->start == pointer && span->usable_bytes != 0 ? span : NULL;
}

FAST_PATH size_t large_stepped(size_t bytes)
{
    return round_up_to_step(bytes / PAGE_BYTES) * PAGE_BYTES;
}

void large_set_usable(struct span *span, size_t usable_bytes);

/* From inside the heap. If it replaces a smaller object, it gets room to grow. */
struct span *large_take(struct heap *heap, const struct request *request,
                        struct shortage *shortage);

/* From inside a heap of the span's payer, or with NULL. */
void large_release(struct heap *heap, struct span *span);

/* The fast paths. They are called inside the heap, and move a span between it and the program. */
FAST_PATH void *large_take_cached(struct heap *heap, unsigned bin, size_t usable_bytes,
                                  owner_id owner, bool checked)
{
    struct span *span = heap_pop_span(heap, bin, checked);

    if (checked)
        misuse_erase_marks(span->start);
    span->tag = owner;
    span->usable_bytes = usable_bytes;
    stat_add_unfolded(STAT_LARGE_BYTES, (int64_t)usable_bytes);
    return span->start;
}

FAST_PATH bool large_try_cache(struct heap *heap, struct span *span)
{
    if (unlikely(span->is_zeroed || span->skips_cache || span->bytes > CACHED_SPAN_MAX_BYTES ||
                 !heap_has_room_for(heap, span)))
        return false;
    if (heap_checks)
        poison_fill(span->start, poisoned_bytes(span->bytes));
    stat_add_unfolded(STAT_LARGE_BYTES, -(int64_t)span->usable_bytes);
    span->usable_bytes = 0;
    heap_push_span(heap, span_bin(span->bytes), span);
    return true;
}

/*
 * Resizes without copying, though `start` may change. Shrinking always works. The shortage changes
 * only if the payer is refused.
 */
bool large_resize(owner_id payer, struct span *span, size_t usable_bytes,
                  struct shortage *shortage);

#endif
