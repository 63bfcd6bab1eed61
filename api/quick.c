/*
 * quick.c: the fast paths, in the shape of an interpreter's allocator hooks.
 *
 * An interpreter makes and drops a small object at every step, so a hook of its own that only
 * called us would cost it several percent.
 */
#include "alloc/object/object.h"

static const uint64_t no_clock = 1; /* Never reads as the time of a thread that has not begun. */

static THREAD_LOCAL struct {
    const uint64_t *clock;
    uint64_t time;
} begun = {.clock = &no_clock};

void cgm_quick_begin(const uint64_t *clock)
{
    begun.clock = clock != NULL ? clock : &no_clock;
    begun.time = clock != NULL ? *clock : 0;
}

void *cgm_quick_alloc(const cgm_fallback *fallback, size_t size)
{
    void *object;

    if (likely(*begun.clock == begun.time) &&
        object_try_alloc(&api_ends, this_stock, size, &object))
        return object;
    return fallback->allocate(fallback, size);
}

void cgm_quick_free(const cgm_fallback *fallback, void *object)
{
    struct page_map_leaf *leaf = fast_leaf_of(object);

    if (unlikely(leaf == NULL || !try_free_small(leaf_record(leaf, object), object, CGM_DEBUG)))
        fallback->release(fallback, object);
}
