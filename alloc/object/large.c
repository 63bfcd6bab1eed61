#include "alloc/object/large.h"

#include "alloc/slab/misuse.h"
#include "base/resident.h"
#include "base/syscall.h"

/* Growth is geometric, so that copying stays linear. Under a ceiling, slack is kept small. */
static size_t span_bytes_for(size_t usable_bytes, bool will_grow)
{
    if (unlikely(resident_is_capped()))
        return usable_bytes + (will_grow ? align_down(usable_bytes / 16, PAGE_BYTES) : 0);
    if (will_grow)
        return large_stepped(usable_bytes + align_down(usable_bytes / 4, PAGE_BYTES));
    return usable_bytes <= CACHED_SPAN_MAX_BYTES ? large_stepped(usable_bytes) : usable_bytes;
}

/* ---- Mappings ---- */

static char *map_covered(size_t bytes, size_t alignment)
{
    bool huge_pages = spans_may_use_huge_pages() && bytes >= MAPPING_MIN_BYTES;
    char *start = os_map(bytes, max_u64(alignment, huge_pages ? HUGE_PAGE_BYTES : 0), huge_pages);

    if (start != NULL && !page_map_cover(start, PAGE_BYTES)) {
        os_unmap(start, bytes);
        return NULL;
    }
    return start;
}

static struct span *take_mapping(size_t bytes, size_t alignment, cgm_refusal *refusal)
{
    bytes = align_up(bytes, os_page_bytes());
    *refusal = CGM_REFUSED_BY_RESIDENT;
    if (!spans_make_resident(bytes))
        return NULL;
    *refusal = CGM_REFUSED_BY_OS;

    struct span *span = span_record_create();
    char *start = span == NULL ? NULL : map_covered(bytes, alignment);

    if (start == NULL) {
        if (span != NULL)
            span_record_destroy(span);
        resident_sub(bytes);
        return NULL;
    }
    span->start = start;
    span->bytes = bytes;
    span->is_zeroed = true;
    page_map_set(start, span);
    return span;
}

/* The page map entry goes first: once unmapped, the address may be another thread's. */
static void release_mapping(struct span *span)
{
    page_map_set(span->start, NULL);
    os_unmap(span->start, span->bytes);
    resident_sub(span->bytes);
    span_record_destroy(span);
}

/* Under a limit on address space there may be no room for the old and the new at once. */
static bool move_mapping_anywhere(struct span *span, size_t bytes)
{
    struct page_map_leaf *leaf = page_map_new_leaf();

    if (leaf == NULL)
        return false;
    page_map_set(span->start, NULL);

    char *start = os_move_anywhere(span->start, span->bytes, bytes);

    if (start != NULL)
        span->start = start;
    page_map_add_leaf((uintptr_t)span->start >> LEAF_SHIFT, leaf);
    page_map_set(span->start, span);
    return start != NULL;
}

static bool move_mapping(struct span *span, size_t bytes)
{
    char *start = map_covered(bytes, 0);

    if (start == NULL)
        return move_mapping_anywhere(span, bytes);
    page_map_set(span->start, NULL);

    bool moved = os_move(span->start, span->bytes, start, bytes);

    if (moved)
        span->start = start;
    page_map_set(span->start, span);
    return moved;
}

static bool resize_mapping(struct span *span, size_t bytes)
{
    bytes = align_up(bytes, os_page_bytes());

    size_t added_bytes = sub_or_zero(bytes, span->bytes);

    if (added_bytes != 0 && !spans_make_resident(added_bytes))
        return false;
    if (!os_resize(span->start, span->bytes, bytes) &&
        (added_bytes == 0 || !move_mapping(span, bytes))) {
        resident_sub(added_bytes);
        return false;
    }
    resident_sub(sub_or_zero(span->bytes, bytes));
    span->bytes = bytes;
    return true;
}

/* ---- Either kind ---- */

struct span *large_take(struct heap *heap, size_t usable_bytes, size_t alignment, bool will_grow,
                        cgm_refusal *refusal)
{
    size_t bytes = span_bytes_for(usable_bytes, will_grow);
    struct span *span = NULL;

    if (alignment <= PAGE_BYTES && large_is_cacheable(bytes))
        span = span_cache_take(&heap->span_cache, span_cache_bin(bytes));
    if (CGM_DEBUG && span != NULL)
        misuse_check_poison(span->start, span->bytes, span->owner);

    if (span == NULL && (usable_bytes >= MAPPING_MIN_BYTES || alignment > HUGE_PAGE_BYTES))
        span = take_mapping(bytes, alignment, refusal);
    else if (span == NULL)
        span = heap_take_span(heap, bytes, max_u64(alignment, PAGE_BYTES), refusal);

    if (span != NULL)
        large_set_usable(heap, span, usable_bytes);
    return span;
}

void large_release_uncached(struct span *span)
{
    if (span->state == SPAN_MAPPING)
        release_mapping(span);
    else
        span_give_back(span);
}

static bool resize(struct span *span, size_t bytes)
{
    return span->state == SPAN_MAPPING ? resize_mapping(span, bytes) : span_resize(span, bytes);
}

bool large_resize(struct heap *heap, struct span *span, size_t usable_bytes)
{
    if (usable_bytes > span->bytes) {
        if (span->state != SPAN_MAPPING && usable_bytes >= MAPPING_MIN_BYTES)
            return false;
        if (!resize(span, span_bytes_for(usable_bytes, true)) &&
            (span->state != SPAN_MAPPING || !resize(span, usable_bytes)))
            return false;
    } else if (usable_bytes < span->usable_bytes &&
               span_bytes_for(usable_bytes, true) < span->bytes) {
        resize(span, span_bytes_for(usable_bytes, false));
    }
    large_set_usable(heap, span, usable_bytes);
    return true;
}
