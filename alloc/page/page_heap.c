#include "alloc/page/page_heap.h"

#include "alloc/page/page_map.h"
#include "alloc/page/span_pool.h"
#include "alloc/page/span_purge.h"
#include "base/resident.h"
#include "base/text.h"

/* Regions grow with the heap, to keep mappings few without reserving much. */
#define REGION_MIN_BYTES (2 * MIB)
#define REGION_MAX_BYTES (64 * MIB)

static _Atomic bool huge_pages_forbidden;

/* ---- Regions ---- */

/* Drops the lock meanwhile. */
static struct span *map_region(size_t bytes, size_t alignment, bool huge_pages)
{
    global_unlock(RANK_SPANS);

    char *start = os_map(bytes, alignment, huge_pages);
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
    spans.region_bytes += bytes;
    resident_add(bytes / PAGE_MAP_SHARE);
    pool_merge_and_enlist(span, SPAN_CLEAN);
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

static void take_if_whole(struct span *span, struct list *taken)
{
    struct range inner = inner_pages(span);

    if (span->bytes < REGION_MIN_BYTES / 2 || inner.end - inner.start != (ptrdiff_t)span->bytes)
        return;
    pool_delist(span);
    span->state = SPAN_TAKEN;
    spans.region_bytes -= span->bytes;
    list_append(taken, &span->link);
}

void spans_unmap_free(void)
{
    struct list taken = {0};

    global_lock(RANK_SPANS);
    for (struct span_bins *bins = spans.clean; bins < spans.clean + 2; bins++) {
        for (unsigned bin = 0; bin < SPAN_BIN_COUNT; bin++) {
            for (struct link *next, *link = bins->bins[bin].first; link != NULL; link = next) {
                next = link->next;
                take_if_whole(CONTAINER_OF(link, struct span, link), &taken);
            }
        }
    }
    spans.purge_count++;
    global_unlock(RANK_SPANS);
    for (struct link *next, *link = taken.first; link != NULL; link = next) {
        struct span *span = CONTAINER_OF(link, struct span, link);

        next = link->next;
        os_unmap(span->start, span->bytes);
        resident_sub(span->bytes / PAGE_MAP_SHARE);
        span_record_destroy(span);
    }
    global_lock(RANK_SPANS);
    spans.purge_count--;
    purge_wait_for_others(); /* The caller tries again for the room that they are making. */
    global_unlock(RANK_SPANS);
}

bool spans_may_use_huge_pages(void)
{
    return !load_relaxed(&huge_pages_forbidden) && !resident_is_capped();
}

void spans_forbid_huge_pages(void)
{
    store_relaxed(&huge_pages_forbidden, true);
}

/* ---- Taking and giving back ---- */

static struct span *reuse(size_t bytes, size_t alignment)
{
    struct span *span = span_bins_find(&spans.dirty, bytes, alignment);

    return span != NULL && pool_stock_records() ? pool_cut(span, bytes, alignment) : NULL;
}

struct span *span_reuse(size_t bytes, size_t alignment)
{
    global_lock(RANK_SPANS);
    struct span *span = reuse(bytes, alignment);

    global_unlock(RANK_SPANS);
    return span;
}

struct span *span_reuse_roomy(size_t bytes)
{
    global_lock(RANK_SPANS);
    struct span *span = span_bins_largest(&spans.dirty);
    bool fits = span != NULL && span->bytes >= bytes && pool_stock_records();

    span = fits ? pool_cut_at(span, 0, bytes) : NULL;
    global_unlock(RANK_SPANS);
    return span;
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

static struct span *take_clean(size_t bytes, size_t alignment, bool huge_pages,
                               cgm_refusal *refusal)
{
    *refusal = CGM_REFUSED_BY_RESIDENT;
    if (!purge_to_make_resident(bytes))
        return NULL;
    *refusal = CGM_REFUSED_BY_OS;

    struct span *span = pool_stock_records() ? find_clean(bytes, alignment, huge_pages) : NULL;

    if (span == NULL)
        resident_sub(bytes);
    return span == NULL ? NULL : pool_cut(span, bytes, alignment);
}

struct span *span_take(size_t bytes, size_t alignment, enum page_kind kind, cgm_refusal *refusal)
{
    global_lock(RANK_SPANS);
    struct span *span = kind == PAGES_UNTOUCHED ? NULL : reuse(bytes, alignment);

    if (span == NULL)
        span = take_clean(bytes, alignment, kind == PAGES_HUGE, refusal);
    global_unlock(RANK_SPANS);
    return span;
}

size_t spans_take_blocks(struct span **blocks, size_t most, cgm_refusal *refusal)
{
    size_t count = 0;

    global_lock(RANK_SPANS);
    while (count < most && (blocks[count] = reuse(BLOCK_BYTES, BLOCK_BYTES)) != NULL)
        count++;

    struct span *run =
        count != 0 ? NULL : take_clean(most * BLOCK_BYTES, BLOCK_BYTES, true, refusal);

    while (run != NULL && count < most) {
        struct span *rest =
            run->bytes > BLOCK_BYTES && pool_stock_records() ? pool_split(run, BLOCK_BYTES) : NULL;

        if (run->bytes > BLOCK_BYTES) {
            /* There is no record for the rest. */
            spans.taken_bytes -= run->bytes;
            resident_sub(run->bytes);
            pool_merge_and_enlist(run, SPAN_CLEAN);
            break;
        }
        span_mark_ends(run);
        run->is_zeroed = true;
        blocks[count++] = run;
        run = rest;
    }
    global_unlock(RANK_SPANS);
    return count;
}

void span_give_back(struct span *span)
{
    global_lock(RANK_SPANS);
    debug_assert(span->state == SPAN_TAKEN && span->usable_bytes == 0);
    spans.taken_bytes -= span->bytes;
    pool_merge_and_enlist(span, SPAN_DIRTY);
    purge_to_cap();
    global_unlock(RANK_SPANS);
}

/* Takes in the free spans that follow: a dirty one is often followed by a clean one. */
static bool extend(struct span *span, size_t bytes)
{
    size_t reach = span->bytes;
    size_t clean_bytes = 0;

    for (const struct span *next = span; reach < bytes; reach += next->bytes) {
        next = pool_free_span_after(next);
        if (next == NULL)
            return false;
        if (next->state == SPAN_CLEAN)
            clean_bytes += min_u64(next->bytes, bytes - reach);
    }
    if (!resident_try_add(clean_bytes))
        return false;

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
    global_lock(RANK_SPANS);
    bool is_extended = pool_stock_records() && extend(span, bytes);

    global_unlock(RANK_SPANS);
    return is_extended;
}

struct span *span_cut_tail(struct span *span, size_t bytes)
{
    global_lock(RANK_SPANS);
    struct span *tail = pool_stock_records() ? pool_split(span, bytes) : NULL;

    if (tail != NULL) {
        span_mark_ends(span);
        span_mark_ends(tail);
    }
    global_unlock(RANK_SPANS);
    return tail;
}
