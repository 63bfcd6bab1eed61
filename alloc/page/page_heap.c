#include "alloc/page/page_heap.h"

#include "alloc/page/page_map.h"
#include "alloc/page/span_pool.h"
#include "alloc/page/span_purge.h"
#include "base/resident.h"
#include "base/text.h"

/* Regions grow with the heap, to keep mappings few without reserving much. */
#define REGION_MIN_BYTES (2 * MIB)
#define REGION_MAX_BYTES (64 * MIB)

/* A smaller part of a block is not worth the huge pages that a mapping might get. */
#define PARTLY_MIN_SHARE 16

enum huge_pages dense_region_advice = HUGE_BY_SYSTEM;

/* ---- Regions ---- */

/* Drops the lock meanwhile. */
static struct span *map_region(size_t bytes, size_t alignment, bool huge_pages)
{
    global_unlock(RANK_SPANS);

    char *start = os_map(bytes, alignment, huge_pages ? dense_region_advice : HUGE_NEVER);
    bool is_covered = start != NULL && page_map_cover(start, bytes);

    global_lock(RANK_SPANS);
    if (!is_covered || !pool_stock_records()) {
        global_unlock(RANK_SPANS);
        if (start != NULL)
            os_unmap(start, bytes);
        global_lock(RANK_SPANS);
        return NULL;
    }

    struct span *span = pool_take_record(SPAN_CLEAN);

    span->start = start;
    span->bytes = bytes;
    span->has_huge_pages = huge_pages;
    pool_add_region(span, SPAN_CLEAN);
    return span;
}

static struct span *grow(size_t bytes, size_t alignment, bool huge_pages)
{
    size_t step = min_u64(max_u64(spans.region_bytes / 4, REGION_MIN_BYTES), REGION_MAX_BYTES);
    struct span *span =
        map_region(align_up(max_u64(bytes, step), HUGE_PAGE_BYTES),
                   max_u64(alignment, huge_pages ? HUGE_PAGE_BYTES : BLOCK_BYTES), huge_pages);

    return span != NULL ? span : map_region(align_up(bytes, BLOCK_BYTES), alignment, false);
}

bool spans_may_use_huge_pages(void)
{
    return dense_region_advice != HUGE_NEVER && !resident_is_capped();
}

/* ---- Taking and giving back ---- */

static struct span *cut_dirty(struct span *span, size_t bytes, size_t alignment)
{
    if (span == NULL || !pool_stock_records())
        return NULL;
    purge_note_reuse(bytes);
    return pool_cut(span, bytes, alignment);
}

static struct span *reuse(size_t bytes, size_t alignment)
{
    return cut_dirty(span_bins_find(&spans.dirty, bytes, alignment), bytes, alignment);
}

struct span *span_reuse(size_t bytes, size_t alignment)
{
    HOLD_LOCK(RANK_SPANS);
    return reuse(bytes, alignment);
}

struct span *span_reuse_roomy(size_t bytes, size_t alignment)
{
    HOLD_LOCK(RANK_SPANS);
    struct span *span = span_bins_largest(&spans.dirty);

    /* Many buffers that grow at once would cut up every large span, and spread the regions. */
    size_t peak_bytes = max_u64(spans.peak_bytes, pool_in_use_bytes());
    bool is_compact =
        spans.region_bytes + spans.mapping_bytes <= peak_bytes * 3 / 2 + REGION_MAX_BYTES / 4;
    bool fits = is_compact && span != NULL && span_padding(span, alignment) + bytes <= span->bytes;

    return fits ? cut_dirty(span, bytes, alignment) : NULL;
}

/* A caller that does not want huge pages gets them only if the kernel has no other memory. */
static struct span *find_clean(size_t bytes, size_t alignment, bool huge_pages)
{
    struct span *span = span_bins_find(&spans.clean[huge_pages], bytes, alignment);

    if (span == NULL && huge_pages)
        span = span_bins_find(&spans.clean[false], bytes, alignment);
    if (span == NULL)
        span = grow(bytes, alignment, huge_pages);
    if (span == NULL && pool_stock_records())
        span = span_bins_find(&spans.clean[true], bytes, alignment);
    return span;
}

size_t spans_take(struct span_request request, struct span **taken, size_t most,
                  cgm_refusal *refusal)
{
    size_t bytes = request.bytes;
    size_t count = 0;
    struct span *span;

    HOLD_LOCK(RANK_SPANS);
    *refusal = CGM_REFUSED_BY_RESIDENT;
    if (request.kind != PAGES_UNTOUCHED && (taken[0] = reuse(bytes, request.alignment)) != NULL)
        return 1;
    if (!purge_to_make_resident(most * bytes))
        return 0;
    *refusal = CGM_REFUSED_BY_OS;
    while (count < most && pool_stock_records() &&
           (span = find_clean(bytes, request.alignment, request.kind == PAGES_HUGE)) != NULL)
        taken[count++] = pool_cut(span, bytes, request.alignment);
    if (count != 0 && taken[count - 1]->has_huge_pages)
        spans.huge_edge = taken[count - 1]->start + bytes;
    if (count < most)
        resident_sub((most - count) * bytes);
    return count;
}

void span_give_back(struct span *span)
{
    HOLD_LOCK(RANK_SPANS);
    debug_assert(span->state == SPAN_TAKEN && span->usable_bytes == 0);

    size_t bytes = span->bytes;

    spans.taken_bytes -= bytes;
    pool_merge_and_enlist(span, SPAN_DIRTY);
    purge_to_cap(bytes);
}

/* How many clean bytes the free spans after it must add to reach `bytes`. SIZE_MAX if too few. */
static size_t clean_bytes_to_reach(const struct span *span, size_t bytes)
{
    size_t clean_bytes = 0;

    for (size_t reach = span->bytes; reach < bytes; reach += span->bytes) {
        span = pool_free_span_after(span);
        if (span == NULL)
            return SIZE_MAX;
        if (span->state == SPAN_CLEAN)
            clean_bytes += min_u64(span->bytes, bytes - reach);
    }
    return clean_bytes;
}

/* Takes in the free spans that follow: a dirty one is often followed by a clean one. */
static bool extend(struct span *span, size_t bytes, size_t clean_max_bytes)
{
    size_t clean_bytes = clean_bytes_to_reach(span, bytes);

    if (clean_bytes > clean_max_bytes || !pool_stock_records() || !resident_try_add(clean_bytes))
        return false;
    purge_note_growth(clean_bytes);
    if (span->state == SPAN_DIRTY)
        pool_cut_at(span, 0, span->bytes);
    while (span->bytes < bytes) {
        struct span *next = pool_free_span_after(span);
        struct span *piece = pool_cut(next, min_u64(next->bytes, bytes - span->bytes), PAGE_BYTES);

        span->bytes += piece->bytes;
        pool_retire_record(piece);
    }
    span_mark_ends(span);
    return true;
}

bool span_extend(struct span *span, size_t bytes)
{
    HOLD_LOCK(RANK_SPANS);
    if (bytes < UNCOPIED_MIN_BYTES)
        return extend(span, bytes, bytes);
    /* It takes no clean pages, where a mapping would serve, and must stay able to become one. */
    return span_can_be_mapping(span, bytes) && extend(span, bytes, 0);
}

struct span *span_reuse_partly(size_t bytes)
{
    HOLD_LOCK(RANK_SPANS);
    struct span *span = span_bins_largest(&spans.dirty);
    bool is_worth_it = span != NULL && !span->has_huge_pages && span->bytes <= bytes &&
                       span->bytes >= bytes / PARTLY_MIN_SHARE &&
                       span_padding(span, BLOCK_BYTES) == 0 && bytes <= purge_room_allows();

    return is_worth_it && extend(span, bytes, bytes) ? span : NULL;
}

struct span *span_cut_tail(struct span *span, size_t bytes)
{
    HOLD_LOCK(RANK_SPANS);
    struct span *tail = pool_stock_records() ? pool_split(span, bytes) : NULL;

    if (tail != NULL) {
        span_mark_ends(span);
        span_mark_ends(tail);
    }
    return tail;
}
