#include "alloc/page/mapping.h"

#include "alloc/page/page_map.h"
#include "alloc/page/span_pool.h"
#include "alloc/page/span_purge.h"
#include "base/resident.h"

/* The kernel is asked first, since a request that is refused must not count as a peak. */
bool pages_reserve(size_t bytes, cgm_refusal *refusal)
{
    *refusal = CGM_REFUSED_BY_OS;
    if (bytes >= MAPPING_MIN_BYTES && bytes <= resident_max() && !os_can_commit(bytes))
        return false;

    bool is_resident = spans_make_resident(bytes);

    *refusal = is_resident ? CGM_REFUSED_BY_OS : CGM_REFUSED_BY_RESIDENT;
    return is_resident;
}

/*
 * Of many blocks only the start is ever used, which must not cost a huge page. Advice would split
 * the mapping, and mremap needs it whole. So it is one page long while that page is touched.
 */
static char *map_block(size_t bytes, size_t alignment, enum huge_pages huge_pages)
{
    char *start = os_map(bytes, alignment, huge_pages);

    if (start == NULL || huge_pages != HUGE_BY_SYSTEM ||
        !os_resize(start, bytes, os_page_bytes(), false))
        return start;
    *(volatile char *)start = 0;
    if (os_resize(start, os_page_bytes(), bytes, false))
        return start;
    os_unmap(start, os_page_bytes()); /* Another thread has taken the addresses. */
    return os_map(bytes, alignment, HUGE_NEVER);
}

static struct span *add_record(char *start, size_t bytes, bool has_huge_pages)
{
    HOLD_LOCK(RANK_SPANS);
    if (!pool_stock_records())
        return NULL;

    struct span *span = pool_take_record(SPAN_MAPPING);

    span->start = start;
    span->bytes = bytes;
    span->is_zeroed = true;
    span->has_huge_pages = has_huge_pages;
    spans.mapping_bytes += bytes;
    page_map_set(start, span);
    return span;
}

static void unmap(char *start, char *end)
{
    os_unmap(start, (size_t)(end - start));
    resident_sub((size_t)(end - start));
}

struct span *mapping_take(size_t bytes, size_t alignment, enum huge_pages huge_pages,
                          cgm_refusal *refusal)
{
    if (!pages_reserve(bytes, refusal))
        return NULL;

    char *start = map_block(bytes, max_u64(alignment, BLOCK_BYTES), huge_pages);

    if (start == NULL) {
        resident_sub(bytes);
        return NULL;
    }

    struct span *span = page_map_cover(start, PAGE_BYTES)
                            ? add_record(start, bytes, huge_pages == HUGE_WANTED)
                            : NULL;

    if (span == NULL)
        unmap(start, start + bytes);
    return span;
}

/* The page map entry goes first: once unmapped, the address may be another thread's. */
void mapping_release(struct span *span, bool may_stay)
{
    struct range kept = inner_range(span, BLOCK_BYTES); /* Regions are whole blocks. */
    size_t kept_bytes = (size_t)(kept.end - kept.start);

    page_map_set(span->start, NULL);
    global_lock(RANK_SPANS);
    spans.mapping_bytes -= span->bytes;

    bool stays = may_stay && kept_bytes >= MAPPING_MIN_BYTES && purge_would_keep(kept_bytes);

    global_unlock(RANK_SPANS);
    stays = stays && page_map_cover(kept.start, kept_bytes);
    if (stays)
        os_advise(kept.start, kept_bytes, HUGE_NEVER);
    else
        kept.end = kept.start;
    unmap(span->start, kept.start);
    unmap(kept.end, span->start + span->bytes);

    HOLD_LOCK(RANK_SPANS);
    *span = (struct span){.start = kept.start, .bytes = kept_bytes};
    if (stays)
        pool_add_region(span, SPAN_DIRTY);
    else
        pool_retire_record(span);
    purge_to_cap(kept_bytes); /* The cap falls with what is in use. */
}

bool mapping_detach(struct span *span)
{
    if (!span_can_be_mapping(span, span->bytes))
        return false;
    page_map_uncover(span->start, span->bytes);
    page_map_set(span->start, span);
    resident_sub(span->bytes / PAGE_MAP_SHARE);

    HOLD_LOCK(RANK_SPANS);
    span->state = SPAN_MAPPING;
    spans.mapping_bytes += span->bytes;
    spans.taken_bytes -= span->bytes;
    spans.region_bytes -= span->bytes;
    return true;
}

/* The kernel chooses the place, and there is no way back, so a leaf for it is mapped first. */
static bool move_mapping(struct span *span, size_t bytes)
{
    struct page_map_leaf *leaf = page_map_new_leaf();

    if (leaf == NULL)
        return false;
    page_map_set(span->start, NULL);

    char *start = os_resize(span->start, span->bytes, bytes, true);

    if (start != NULL)
        span->start = start;
    page_map_add_leaf((uintptr_t)span->start >> LEAF_SHIFT, leaf);
    page_map_set(span->start, span);
    return start != NULL;
}

bool mapping_resize(struct span *span, size_t bytes)
{
    bytes = align_up(bytes, os_page_bytes());

    size_t added_bytes = sub_or_zero(bytes, span->bytes);

    if (added_bytes != 0 && !spans_make_resident(added_bytes))
        return false;
    if (!os_resize(span->start, span->bytes, bytes, false) &&
        (added_bytes == 0 || !move_mapping(span, bytes))) {
        resident_sub(added_bytes);
        return false;
    }

    size_t cut_bytes = sub_or_zero(span->bytes, bytes);

    resident_sub(cut_bytes);
    HOLD_LOCK(RANK_SPANS);
    spans.mapping_bytes += bytes - span->bytes;
    span->bytes = bytes;
    purge_to_cap(cut_bytes);
    return true;
}
