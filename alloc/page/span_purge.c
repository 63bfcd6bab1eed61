#include "alloc/page/span_purge.h"

#include "alloc/page/span_pool.h"
#include "base/resident.h"

#include <string.h>

/* Dirty pages are capped when they are freed, because an idle process runs no timer. */
#define DIRTY_BASE_BYTES (32 * MIB)
#define DIRTY_HEAP_SHARE 8
#define PURGE_BATCH_BYTES (2 * MIB)

/* Dirty spans too small to serve a request may stay, while they raise the peak by this much. */
#define PEAK_SLACK_BYTES (2 * MIB)
#define PEAK_SLACK_SHARE 4

static bool make_clean(const struct span *span)
{
    struct range inner = inner_pages(span);

    if (span->has_huge_pages)
        os_fit_huge_pages(span->start, span->bytes);
    if (!os_purge(inner.start, (size_t)(inner.end - inner.start)))
        return false;
    memset(span->start, 0, (size_t)(inner.start - span->start));
    memset(inner.end, 0, (size_t)(span->start + span->bytes - inner.end));
    return true;
}

/* Puts back a taken span, which becomes clean if it can. Drops the lock meanwhile. */
static bool purge_taken(struct span *span)
{
    bool was_clean = span->is_zeroed;

    spans.purge_count++;
    global_unlock(RANK_SPANS);

    bool is_clean = make_clean(span) || was_clean;

    if (is_clean && !was_clean)
        resident_sub(span->bytes);
    global_lock(RANK_SPANS);
    spans.purge_count--;
    spans.taken_bytes -= span->bytes;
    pool_merge_and_enlist(span, is_clean ? SPAN_CLEAN : SPAN_DIRTY);
    return is_clean;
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
        return false;

    struct range inner = inner_pages(span);

    start = max_u64(start, (uintptr_t)inner.start);
    end = min_u64(end, (uintptr_t)inner.end);
    if (start < end && end - start > (size_t)(purged.end - purged.start) && pool_stock_records())
        purge_taken(pool_cut_at(span, start - (uintptr_t)span->start, end - start));
    return true;
}

void span_give_back_clean(struct span *span)
{
    global_lock(RANK_SPANS);
    purge(span);
    global_unlock(RANK_SPANS);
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
        struct span *span = CONTAINER_OF(spans.dirty_by_age.first, struct span, age_link);
        uintptr_t end = (uintptr_t)span->start + span->bytes;
        size_t excess = min_u64(spans.dirty_bytes - dirty_bytes, span->bytes);

        /* Purge only as much of a large span as is needed, and cut it between huge pages. */
        size_t kept =
            sub_or_zero(align_down(end - excess, HUGE_PAGE_BYTES), (uintptr_t)span->start);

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

static void purge_above(size_t dirty_max_bytes)
{
    if (spans.dirty_bytes > dirty_max_bytes)
        purge_down_to(sub_or_zero(dirty_max_bytes, PURGE_BATCH_BYTES), 1);
}

void purge_to_cap(void)
{
    purge_above(resident_is_over_max() ? 0
                                       : DIRTY_BASE_BYTES + spans.taken_bytes / DIRTY_HEAP_SHARE);
}

bool purge_to_make_resident(size_t bytes)
{
    if (bytes > resident_max())
        return false;

    size_t peak = max_u64(spans.peak_taken_bytes, spans.taken_bytes + bytes);

    purge_above(peak + peak / PEAK_SLACK_SHARE + PEAK_SLACK_BYTES - spans.taken_bytes - bytes);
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
    global_lock(RANK_SPANS);
    bool made = purge_to_make_resident(bytes);

    global_unlock(RANK_SPANS);
    return made;
}

void spans_purge(void)
{
    size_t span_count = 0;

    global_lock(RANK_SPANS);
    for (const struct link *link = spans.dirty_by_age.first; link != NULL; link = link->next)
        span_count++;
    purge_down_to(0, span_count);
    global_unlock(RANK_SPANS);
}
