#include "alloc/page/span_purge.h"

#include "alloc/page/page_map.h"
#include "alloc/page/span_pool.h"
#include "base/resident.h"

/*
 * Dirty pages are capped when they are freed, because an idle process runs no timer. The cap is a
 * base, a share of what is in use, and what the program has shown that it reuses.
 */
#define DIRTY_BASE_BYTES (4 * MIB)
#define DIRTY_HEAP_SHARE 8
#define REUSE_USUAL_BYTES (32 * MIB) /* Or as much as REUSE_SPANS of the spans that show it. */
#define REUSE_SPANS 8
#define REUSE_ALONE_MAX_BYTES (48 * MIB)
#define REUSE_PER_USED_BYTE 3 /* Beyond that. A dozen blocks of random sizes swing by so much. */
#define REUSE_HALF_LIFE_MS 2000
#define PURGE_BATCH_BYTES (2 * MIB)
#define PURGE_PER_MOVED_BYTE (REUSE_PER_USED_BYTE + 2) /* It must keep up with the falling cap. */

/* Clean spans cost no memory, but strict overcommit and `ulimit -v` count them. */
#define CLEAN_BASE_BYTES (8 * MIB)
#define CLEAN_HEAP_SHARE 2

/* Each hole costs a mapping, of which a process may have only so many. */
#define HOLE_MIN_BYTES MIB
#define HOLE_REGION_SHARE 1024

/*
 * Dirty spans too small to serve a request may stay, while they raise the peak by this much. A
 * large block is likely to set the peak, so it gets its share only in a program that reuses such
 * blocks.
 */
#define PEAK_SLACK_BYTES (2 * MIB)
#define PEAK_SLACK_SHARE 4
#define PEAK_SLACK_LARGE_SHARE 3 /* About what gaps between blocks of random sizes come to. */

static struct {          /* Written under RANK_SPANS. The amounts fade with time. */
    size_t purged_bytes; /* Purged for the cap, and not needed again so far. */
    size_t reuse_bytes;  /* Purged for the cap, and then needed again. */
    size_t churn_bytes;  /* Needed again before any purge. It counts only beside what is in use. */
    uint64_t period;
} history;

static struct range inner_pages(const struct span *span)
{
    return inner_range(span, os_page_bytes());
}

/* In time the kernel would fill a hole in a huge page again. */
static void forbid_huge_page_cut_at(uintptr_t address)
{
    if (address % HUGE_PAGE_BYTES != 0)
        os_advise((void *)align_down(address, HUGE_PAGE_BYTES), HUGE_PAGE_BYTES, HUGE_NEVER);
}

void span_prepare_purge(const struct span *span)
{
    if (!span->has_huge_pages)
        return;
    forbid_huge_page_cut_at((uintptr_t)span->start);
    forbid_huge_page_cut_at((uintptr_t)span->start + span->bytes);
}

/* Puts back a taken span, which becomes clean if it can. Drops the lock meanwhile. */
static bool purge_taken(struct span *span)
{
    bool was_clean = span->is_zeroed;

    spans.purge_count++;
    global_unlock(RANK_SPANS);
    span_prepare_purge(span);

    bool is_clean = os_purge_bytes(span->start, span->bytes) || was_clean;

    if (is_clean && !was_clean)
        resident_sub(span->bytes);
    global_lock(RANK_SPANS);
    spans.purge_count--;
    spans.taken_bytes -= span->bytes;
    pool_merge_and_enlist(span, is_clean ? SPAN_CLEAN : SPAN_DIRTY);
    return is_clean;
}

/* Drops the lock meanwhile. Huge pages stay whole, so that our advice reaches only our own. */
static bool unmap(struct span *span, size_t least_bytes)
{
    struct range hole = inner_range(span, span->has_huge_pages ? HUGE_PAGE_BYTES : BLOCK_BYTES);
    size_t bytes = (size_t)(hole.end - hole.start);
    size_t counted_bytes = bytes / PAGE_MAP_SHARE + (span->state == SPAN_DIRTY ? bytes : 0);

    if (bytes < least_bytes || !pool_stock_records())
        return false;
    pool_retire_record(pool_cut_at(span, (size_t)(hole.start - span->start), bytes));
    spans.taken_bytes -= bytes;
    spans.region_bytes -= bytes;
    spans.purge_count++;
    global_unlock(RANK_SPANS);
    page_map_uncover(hole.start, bytes);
    os_unmap(hole.start, bytes);
    resident_sub(counted_bytes);
    global_lock(RANK_SPANS);
    spans.purge_count--;
    return true;
}

/*
 * The kernel's pages, huge ones above all, can be larger than ours, so clean bytes beside a
 * dirty span may be resident too. Purge those as well, within the clean span that it has joined.
 */
static bool purge(struct span *span)
{
    size_t unit = max_u64(span->has_huge_pages ? HUGE_PAGE_BYTES : 0, os_page_bytes());
    uintptr_t start = align_down((uintptr_t)span->start, unit);
    uintptr_t end = align_up((uintptr_t)span->start + span->bytes, unit);
    struct range purged = inner_pages(span);

    span->is_zeroed = false;
    if (!purge_taken(span))
        return unmap(span, HOLE_MIN_BYTES); /* That works on locked pages too. */
    /* The last of a region would keep a mapping, and be too small ever to be chosen. */
    if (span->bytes < HOLE_MIN_BYTES && pool_is_alone(span) && unmap(span, BLOCK_BYTES))
        return true;

    struct range inner = inner_pages(span);

    start = max_u64(start, (uintptr_t)inner.start);
    end = min_u64(end, (uintptr_t)inner.end);
    if (start < end && end - start > (size_t)(purged.end - purged.start) && pool_stock_records())
        purge_taken(pool_cut_at(span, start - (uintptr_t)span->start, end - start));
    return true;
}

static bool unmap_largest(bool has_huge_pages)
{
    struct span *span = span_bins_largest(&spans.clean[has_huge_pages]);

    return span != NULL &&
           unmap(span, max_u64(HOLE_MIN_BYTES, spans.region_bytes / HOLE_REGION_SHARE));
}

/* The addresses of what was `just_purged` stay for now, since the block may be wanted again. */
static void unmap_above_cap(size_t just_purged_bytes)
{
    size_t cap = CLEAN_BASE_BYTES + spans.taken_bytes / CLEAN_HEAP_SHARE +
                 min_u64(history.reuse_bytes + just_purged_bytes, REUSE_USUAL_BYTES);

    size_t holes_left = 1 + just_purged_bytes / HOLE_MIN_BYTES;

    while (holes_left-- != 0 && spans.region_bytes - spans.taken_bytes - spans.dirty_bytes > cap &&
           (unmap_largest(false) || unmap_largest(true)))
        continue;
}

void span_give_back_clean(struct span *span)
{
    HOLD_LOCK(RANK_SPANS);
    purge(span);
    unmap_above_cap(0);
}

void purge_wait_for_others(void)
{
    for (unsigned round = 0; spans.purge_count != 0;) {
        global_unlock(RANK_SPANS);
        back_off(&round);
        global_lock(RANK_SPANS);
    }
}

/* Oldest first. Locked pages cannot be purged: gives up after `failures_max` of those. */
static void purge_down_to(size_t dirty_bytes, size_t failures_max)
{
    while (spans.dirty_bytes > dirty_bytes && failures_max > 0) {
        struct span *span = CONTAINER_OF(spans.dirty_by_age.next, struct span, age_link);
        uintptr_t end = (uintptr_t)span->start + span->bytes;
        size_t excess = min_u64(spans.dirty_bytes - dirty_bytes, span->bytes);

        /* Purge only as much of a large span as is needed, and cut it between huge pages. */
        size_t unit = span->has_huge_pages ? HUGE_PAGE_BYTES : BLOCK_BYTES;
        size_t kept = sub_or_zero(align_down(end - excess, unit), (uintptr_t)span->start);

        pool_delist(span);
        if (kept != 0 && pool_stock_records()) {
            struct span *head = span;

            span = pool_split(head, kept);
            pool_enlist(head, true);
        }
        span->state = SPAN_TAKEN;
        spans.taken_bytes += span->bytes;
        failures_max -= !purge(span);
    }
}

static void fade_history(void)
{
    uint64_t period = os_coarse_ms() / REUSE_HALF_LIFE_MS;
    uint64_t halvings = min_u64(period - history.period, 63);

    history.period = period;
    history.purged_bytes >>= halvings;
    history.reuse_bytes >>= halvings;
    history.churn_bytes >>= halvings;
}

static void remember(size_t *amount, size_t added_bytes, size_t span_bytes)
{
    size_t most = max_u64(REUSE_USUAL_BYTES, REUSE_SPANS * span_bytes);

    *amount += min_u64(added_bytes, sub_or_zero(most, *amount));
}

/* An excess that is large beside `moved_bytes` is left to later calls, so that each is short. */
static void purge_above(size_t dirty_max_bytes, size_t moved_bytes)
{
    if (spans.dirty_bytes <= dirty_max_bytes)
        return;

    size_t bytes =
        min_u64(spans.dirty_bytes - dirty_max_bytes, PURGE_PER_MOVED_BYTE * moved_bytes) +
        PURGE_BATCH_BYTES;

    remember(&history.purged_bytes, bytes, moved_bytes);
    purge_down_to(sub_or_zero(spans.dirty_bytes, bytes), 1);
    unmap_above_cap(bytes);
}

size_t purge_room_allows(void)
{
    return max_u64(resident_keep(),
                   min_u64(history.reuse_bytes, load_relaxed(&resident_limits.reuse_bytes)));
}

static size_t dirty_cap(void)
{
    fade_history();

    size_t beside_bytes = REUSE_PER_USED_BYTE * pool_in_use_bytes();
    size_t shown_bytes =
        os_should_avoid_purges()
            ? REUSE_USUAL_BYTES
            : max_u64(history.reuse_bytes, min_u64(history.churn_bytes, beside_bytes));
    size_t cap = DIRTY_BASE_BYTES + spans.taken_bytes / DIRTY_HEAP_SHARE +
                 min_u64(shown_bytes, REUSE_ALONE_MAX_BYTES + beside_bytes);

    return resident_is_over_max() ? 0 : min_u64(cap, purge_room_allows());
}

void purge_to_cap(size_t given_bytes)
{
    purge_above(dirty_cap(), given_bytes);
}

bool purge_would_keep(size_t bytes)
{
    bool would_keep = bytes <= dirty_cap() + REUSE_USUAL_BYTES && !resident_is_capped() &&
                      !os_should_avoid_purges();

    if (!would_keep)
        remember(&history.purged_bytes, bytes, bytes);
    return would_keep;
}

void spans_purge_to_keep(void)
{
    HOLD_LOCK(RANK_SPANS);
    purge_above(purge_room_allows(), REUSE_USUAL_BYTES);
}

void purge_note_reuse(size_t bytes)
{
    remember(&history.churn_bytes, bytes, bytes);
    history.reuse_bytes = max_u64(history.reuse_bytes, bytes);
}

void purge_note_growth(size_t bytes)
{
    fade_history();

    size_t missed_bytes = min_u64(bytes, history.purged_bytes);

    history.purged_bytes -= missed_bytes;
    remember(&history.reuse_bytes, missed_bytes, bytes);
}

bool purge_to_make_resident(size_t bytes)
{
    if (bytes > resident_max())
        return false;

    size_t used_bytes = pool_in_use_bytes() + bytes;
    size_t peak = spans.peak_bytes = max_u64(spans.peak_bytes, used_bytes);
    size_t slack_bytes = PEAK_SLACK_BYTES;

    if (bytes < MAPPING_MIN_BYTES)
        slack_bytes += peak / PEAK_SLACK_SHARE;
    else if (history.churn_bytes > REUSE_USUAL_BYTES)
        slack_bytes += peak / PEAK_SLACK_LARGE_SHARE;
    purge_note_growth(bytes);
    purge_above(peak - used_bytes + slack_bytes, bytes);
    if (resident_try_add(bytes))
        return true;

    size_t excess = sub_or_zero(resident_bytes() + bytes, resident_max());

    purge_down_to(sub_or_zero(spans.dirty_bytes, excess), 1);
    if (resident_try_add(bytes))
        return true;
    purge_wait_for_others();
    return resident_try_add(bytes);
}

bool spans_make_resident(size_t bytes)
{
    HOLD_LOCK(RANK_SPANS);
    return purge_to_make_resident(bytes);
}

/* The rest of the newest huge page is resident, though no span has used it. */
static void purge_huge_edge(void)
{
    struct span *span = spans.huge_edge != NULL ? page_map_span(spans.huge_edge) : NULL;
    size_t bytes = -(uintptr_t)spans.huge_edge % HUGE_PAGE_BYTES;
    bool is_clean = span != NULL && span->state == SPAN_CLEAN && span->start == spans.huge_edge;

    spans.huge_edge = NULL;
    if (is_clean && bytes != 0 && pool_stock_records())
        purge_taken(pool_cut_at(span, 0, min_u64(bytes, span->bytes)));
}

void spans_purge(void)
{
    size_t span_count = 0;
    const struct cds_list_head *link;

    HOLD_LOCK(RANK_SPANS);
    cds_list_for_each (link, &spans.dirty_by_age)
        span_count++;
    purge_down_to(0, span_count);
    purge_huge_edge();
    while (unmap_largest(false) || unmap_largest(true))
        continue;
    history.purged_bytes = history.reuse_bytes = history.churn_bytes = 0;
    purge_wait_for_others(); /* The caller may try again for the room that they are making. */
}
