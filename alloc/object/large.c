#include "alloc/object/large.h"

#include "base/resident.h"

/* Growth is geometric, so that copying stays linear. Under a ceiling, slack is kept small. */
static size_t span_bytes_for(size_t usable_bytes, bool will_grow)
{
    if (unlikely(resident_is_capped()))
        return usable_bytes + (will_grow ? align_down(usable_bytes / 16, PAGE_BYTES) : 0);
    if (will_grow)
        return large_stepped(usable_bytes + align_down(usable_bytes / 4, PAGE_BYTES));
    return usable_bytes <= CACHED_SPAN_MAX_BYTES ? large_stepped(usable_bytes) : usable_bytes;
}

struct span *large_take(struct heap *heap, size_t usable_bytes, size_t alignment, bool will_grow,
                        cgm_refusal *refusal)
{
    size_t bytes = span_bytes_for(usable_bytes, will_grow);
    struct span *span = NULL;

    if (alignment <= PAGE_BYTES && large_is_cacheable(bytes))
        span = large_take_cached(heap, bytes);

    if (span == NULL && (usable_bytes >= MAPPING_MIN_BYTES || alignment > HUGE_PAGE_BYTES))
        span = mapping_take(bytes, alignment, refusal);
    else if (span == NULL)
        span = heap_take_span(heap, bytes, max_u64(alignment, PAGE_BYTES), refusal);

    if (span != NULL)
        large_set_usable(heap, span, usable_bytes);
    return span;
}

void large_release_uncached(struct span *span)
{
    if (span->state == SPAN_MAPPING)
        mapping_release(span);
    else
        span_give_back(span);
}

static bool resize(struct span *span, size_t bytes)
{
    return span->state == SPAN_MAPPING ? mapping_resize(span, bytes) : span_resize(span, bytes);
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
