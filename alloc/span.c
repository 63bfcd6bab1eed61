#include "alloc/span.h"

#include "alloc/page_map.h"
#include "alloc/span_bins.h"
#include "base/lock.h"
#include "base/meta.h"
#include "base/resident.h"
#include "base/syscall.h"

#include <string.h>

/* Regions grow with the heap, to keep mappings few without reserving much. */
#define REGION_MIN_BYTES (2 * MIB)
#define REGION_MAX_BYTES (64 * MIB)

/* Dirty pages are capped when they are freed, because an idle process runs no timer. */
#define DIRTY_BASE_BYTES (32 * MIB)
#define DIRTY_HEAP_SHARE 8
#define PURGE_BATCH_BYTES (2 * MIB)

/* When the heap grows, dirty pages that did not fit may raise its peak by this much. */
#define PEAK_SLACK_BYTES (2 * MIB)
#define PEAK_SLACK_SHARE 4

#define RECORDS_PER_CALL 4 /* A new region, two ends of a split, and a purge's split. */

static struct {
    _Alignas(CACHE_LINE_BYTES) struct lock lock; /* Guards the rest. */
    size_t taken_bytes;
    size_t peak_taken_bytes;
    size_t dirty_bytes;
    size_t region_bytes;
    struct list unused_records;
    size_t unused_record_count;
    struct list dirty_by_age; /* Oldest first. */
    struct span_bins dirty;
    struct span_bins clean[2]; /* Without and with huge pages. */
} spans;

static _Atomic bool huge_pages_forbidden;

void spans_lock(void)
{
    lock_take(&spans.lock, RANK_SPANS);
}

void spans_unlock(void)
{
    lock_release(&spans.lock, RANK_SPANS);
}

/* ---- Records ---- */

static void retire_record(struct span *span)
{
    span->state = SPAN_UNUSED;
    list_prepend(&spans.unused_records, &span->link);
    spans.unused_record_count++;
}

/* Stocking up first means that no operation fails half-way. */
static bool stock_records(void)
{
    while (spans.unused_record_count < RECORDS_PER_CALL) {
        struct span *span = meta_alloc(sizeof(*span));

        if (span == NULL)
            return false;
        retire_record(span);
    }
    return true;
}

static struct span *take_record(enum span_state state)
{
    struct span *span = CONTAINER_OF(spans.unused_records.first, struct span, link);

    list_remove(&spans.unused_records, &span->link);
    spans.unused_record_count--;
    *span = (struct span){.state = (uint8_t)state};
    return span;
}

struct span *span_record_create(void)
{
    spans_lock();
    struct span *span = stock_records() ? take_record(SPAN_MAPPING) : NULL;

    spans_unlock();
    return span;
}

void span_record_destroy(struct span *span)
{
    spans_lock();
    retire_record(span);
    spans_unlock();
}

/* ---- Free spans ---- */

static struct span_bins *bins_of(const struct span *span)
{
    return span->state == SPAN_DIRTY ? &spans.dirty : &spans.clean[span->has_huge_pages];
}

static void mark_ends(struct span *span)
{
    page_map_set(span->start, span);
    page_map_set(span->start + span->bytes - PAGE_BYTES, span);
}

static void enlist(struct span *span, bool is_oldest)
{
    mark_ends(span);
    span_bins_add(bins_of(span), span);
    if (span->state != SPAN_DIRTY)
        return;
    if (is_oldest)
        list_prepend(&spans.dirty_by_age, &span->age_link);
    else
        list_append(&spans.dirty_by_age, &span->age_link);
    spans.dirty_bytes += span->bytes;
}

static void delist(struct span *span)
{
    span_bins_remove(bins_of(span), span);
    if (span->state != SPAN_DIRTY)
        return;
    list_remove(&spans.dirty_by_age, &span->age_link);
    spans.dirty_bytes -= span->bytes;
}

static bool is_free_beside(const struct span *other, const struct span *span)
{
    return other != NULL && (other->state == SPAN_DIRTY || other->state == SPAN_CLEAN) &&
           other->has_huge_pages == span->has_huge_pages &&
           (other->start + other->bytes == span->start ||
            other->start == span->start + span->bytes);
}

static struct span *free_span_after(const struct span *span)
{
    struct span *next = page_map_span(span->start + span->bytes);

    return is_free_beside(next, span) && next->start > span->start ? next : NULL;
}

static void absorb(struct span *span, struct span *other)
{
    if (!is_free_beside(other, span) || other->state != span->state)
        return;
    delist(other);
    span->start = other->start < span->start ? other->start : span->start;
    span->bytes += other->bytes;
    retire_record(other);
}

static void merge_and_enlist(struct span *span, enum span_state state)
{
    span->state = (uint8_t)state;
    absorb(span, page_map_span(span->start - PAGE_BYTES));
    absorb(span, page_map_span(span->start + span->bytes));
    enlist(span, false);
}

/* Returns the part from `offset` on. Neither part is listed or marked. */
static struct span *split(struct span *span, size_t offset)
{
    struct span *rest = take_record(span->state);

    rest->start = span->start + offset;
    rest->bytes = span->bytes - offset;
    rest->has_huge_pages = span->has_huge_pages;
    span->bytes = offset;
    return rest;
}

/* Takes an aligned piece out of a free span. */
static struct span *cut(struct span *span, size_t bytes, size_t alignment)
{
    size_t padding = span_padding(span, alignment);

    delist(span);
    if (padding != 0) {
        struct span *head = span;

        span = split(head, padding);
        enlist(head, false);
    }
    if (span->bytes > bytes)
        enlist(split(span, bytes), false);
    span->is_zeroed = span->state == SPAN_CLEAN;
    span->state = SPAN_TAKEN;
    mark_ends(span);
    spans.taken_bytes += bytes;
    spans.peak_taken_bytes = max_u64(spans.peak_taken_bytes, spans.taken_bytes);
    return span;
}

/* ---- Purging ---- */

struct range {
    char *start;
    char *end;
};

/* The whole kernel pages inside a span. */
static struct range inner_pages(const struct span *span)
{
    char *start = span->start + min_u64(span_padding(span, os_page_bytes()), span->bytes);
    size_t bytes = (size_t)(span->start + span->bytes - start);

    return (struct range){start, start + align_down(bytes, os_page_bytes())};
}

/* Where kernel pages are larger than ours, an edge is zeroed now and purged once it merges. */
static void purge_page_at(const struct span *clean, const char *edge)
{
    struct range inner = inner_pages(clean);
    char *page = (char *)align_down((uintptr_t)edge, os_page_bytes());

    if (page != edge && page >= inner.start && page < inner.end)
        os_purge(page, os_page_bytes());
}

static bool purge(struct span *span)
{
    struct range whole = {span->start, span->start + span->bytes};
    struct range inner = inner_pages(span);

    if (!os_purge(inner.start, (size_t)(inner.end - inner.start))) {
        merge_and_enlist(span, SPAN_DIRTY);
        return false;
    }
    memset(whole.start, 0, (size_t)(inner.start - whole.start));
    memset(inner.end, 0, (size_t)(whole.end - inner.end));
    resident_sub(span->bytes);
    merge_and_enlist(span, SPAN_CLEAN);
    purge_page_at(span, whole.start);
    purge_page_at(span, whole.end);
    return true;
}

/* Oldest first. Locked pages cannot be purged: gives up after `failures_max` of those. */
static void purge_down_to(size_t dirty_bytes, size_t failures_max)
{
    while (spans.dirty_bytes > dirty_bytes && failures_max > 0) {
        struct span *span = CONTAINER_OF(spans.dirty_by_age.first, struct span, age_link);
        uintptr_t end = (uintptr_t)span->start + span->bytes;
        size_t excess = min_u64(spans.dirty_bytes - dirty_bytes, span->bytes);

        /* Of a large span, only the end that is needed, cut where it splits no huge page. */
        size_t kept =
            sub_or_zero(align_down(end - excess, HUGE_PAGE_BYTES), (uintptr_t)span->start);

        delist(span);
        if (kept != 0 && stock_records()) {
            struct span *head = span;

            span = split(head, kept);
            enlist(head, true);
        }
        failures_max -= !purge(span);
    }
}

static void purge_above(size_t dirty_max_bytes)
{
    if (spans.dirty_bytes > dirty_max_bytes)
        purge_down_to(sub_or_zero(dirty_max_bytes, PURGE_BATCH_BYTES), 1);
}

static void cap_dirty_pages(void)
{
    bool is_over_ceiling = resident_bytes() > resident_max();

    purge_above(is_over_ceiling ? 0 : DIRTY_BASE_BYTES + spans.taken_bytes / DIRTY_HEAP_SHARE);
}

static bool make_resident(size_t bytes)
{
    size_t peak = max_u64(spans.peak_taken_bytes, spans.taken_bytes + bytes);

    purge_above(peak + peak / PEAK_SLACK_SHARE + PEAK_SLACK_BYTES - spans.taken_bytes - bytes);
    if (resident_try_add(bytes))
        return true;

    size_t excess = sub_or_zero(resident_bytes() + bytes, resident_max());

    purge_down_to(sub_or_zero(spans.dirty_bytes, excess), 1);
    return resident_try_add(bytes);
}

bool spans_make_resident(size_t bytes)
{
    spans_lock();
    bool made = make_resident(bytes);

    spans_unlock();
    return made;
}

void spans_purge(void)
{
    size_t span_count = 0;

    spans_lock();
    for (const struct link *link = spans.dirty_by_age.first; link != NULL; link = link->next)
        span_count++;
    purge_down_to(0, span_count);
    spans_unlock();
}

/* ---- Regions ---- */

static struct span *map_region(size_t bytes, size_t alignment, bool huge_pages)
{
    char *start = os_map(bytes, alignment, huge_pages);

    if (start == NULL)
        return NULL;
    if (!page_map_cover(start, bytes)) {
        os_unmap(start, bytes);
        return NULL;
    }

    struct span *span = take_record(SPAN_CLEAN);

    span->start = start;
    span->bytes = bytes;
    span->has_huge_pages = huge_pages;
    spans.region_bytes += bytes;
    resident_add(bytes / PAGE_MAP_SHARE);
    merge_and_enlist(span, SPAN_CLEAN);
    return span;
}

static struct span *grow(size_t bytes, size_t alignment, bool huge_pages)
{
    size_t step = min_u64(max_u64(spans.region_bytes / 4, REGION_MIN_BYTES), REGION_MAX_BYTES);
    struct span *span =
        map_region(align_up(max_u64(bytes, step), HUGE_PAGE_BYTES),
                   max_u64(alignment, huge_pages ? HUGE_PAGE_BYTES : SLAB_BYTES), huge_pages);

    return span != NULL ? span : map_region(align_up(bytes, SLAB_BYTES), alignment, false);
}

static void unmap_if_whole(struct span *span)
{
    struct range inner = inner_pages(span);

    if (span->bytes < REGION_MIN_BYTES / 2 || inner.end - inner.start != (ptrdiff_t)span->bytes)
        return;
    delist(span);
    os_unmap(span->start, span->bytes);
    spans.region_bytes -= span->bytes;
    resident_sub(span->bytes / PAGE_MAP_SHARE);
    retire_record(span);
}

void spans_unmap_free(void)
{
    spans_lock();
    for (struct span_bins *bins = spans.clean; bins < spans.clean + 2; bins++) {
        for (unsigned bin = 0; bin < SPAN_BIN_COUNT; bin++) {
            for (struct link *next, *link = bins->bins[bin].first; link != NULL; link = next) {
                next = link->next;
                unmap_if_whole(CONTAINER_OF(link, struct span, link));
            }
        }
    }
    spans_unlock();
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

    return span != NULL && stock_records() ? cut(span, bytes, alignment) : NULL;
}

struct span *span_reuse(size_t bytes, size_t alignment)
{
    spans_lock();
    struct span *span = reuse(bytes, alignment);

    spans_unlock();
    return span;
}

/* A sparse user stays off huge pages, unless the kernel has no other memory for it. */
static struct span *find_clean(size_t bytes, size_t alignment, bool huge_pages)
{
    struct span *span = span_bins_find(&spans.clean[huge_pages], bytes, alignment);

    if (span == NULL && huge_pages)
        span = span_bins_find(&spans.clean[false], bytes, alignment);
    if (span == NULL)
        span = grow(bytes, alignment, huge_pages);
    if (span == NULL)
        span = span_bins_find(&spans.clean[true], bytes, alignment);
    return span;
}

struct span *span_take(size_t bytes, size_t alignment, bool huge_pages, cgm_refusal *refusal)
{
    spans_lock();
    struct span *span = reuse(bytes, alignment);

    *refusal = CGM_REFUSED_BY_RESIDENT;
    if (span == NULL && make_resident(bytes)) {
        *refusal = CGM_REFUSED_BY_OS;
        span = stock_records() ? find_clean(bytes, alignment, huge_pages) : NULL;
        if (span != NULL)
            span = cut(span, bytes, alignment);
        else
            resident_sub(bytes);
    }
    spans_unlock();
    return span;
}

static void give_back(struct span *span)
{
    spans.taken_bytes -= span->bytes;
    merge_and_enlist(span, SPAN_DIRTY);
    cap_dirty_pages();
}

void span_give_back(struct span *span)
{
    spans_lock();
    give_back(span);
    spans_unlock();
}

/* Takes in the free spans that follow: a dirty one is often followed by a clean one. */
static bool extend(struct span *span, size_t bytes)
{
    size_t reach = span->bytes;
    size_t clean_bytes = 0;

    for (const struct span *next = span; reach < bytes; reach += next->bytes) {
        next = free_span_after(next);
        if (next == NULL)
            return false;
        if (next->state == SPAN_CLEAN)
            clean_bytes += min_u64(next->bytes, bytes - reach);
    }
    if (!resident_try_add(clean_bytes))
        return false;

    while (span->bytes < bytes) {
        struct span *next = free_span_after(span);
        struct span *piece = cut(next, min_u64(next->bytes, bytes - span->bytes), PAGE_BYTES);

        span->bytes += piece->bytes;
        retire_record(piece);
    }
    mark_ends(span);
    return true;
}

bool span_resize(struct span *span, size_t bytes)
{
    spans_lock();
    bool resized = stock_records();

    if (resized && bytes > span->bytes) {
        resized = extend(span, bytes);
    } else if (resized && bytes < span->bytes) {
        struct span *tail = split(span, bytes);

        mark_ends(span);
        give_back(tail);
    }
    spans_unlock();
    return resized;
}

static const char *check_bins(const struct span_bins *bins, size_t *bytes)
{
    for (unsigned bin = 0; bin < SPAN_BIN_COUNT; bin++) {
        for (const struct link *link = bins->bins[bin].first; link != NULL; link = link->next) {
            const struct span *span = CONTAINER_OF(link, struct span, link);

            if (bins_of(span) != bins || (bins->occupied >> bin & 1) == 0)
                return "a free span is in the wrong bin";
            if (page_map_span(span->start) != span ||
                page_map_span(span->start + span->bytes - PAGE_BYTES) != span)
                return "the page map has lost a free span";
            *bytes += span->bytes;
        }
    }
    return NULL;
}

const char *spans_check(void)
{
    size_t bytes = 0;
    const char *fault = check_bins(&spans.dirty, &bytes);

    if (fault == NULL && bytes != spans.dirty_bytes)
        return "the count of dirty bytes is wrong";
    for (unsigned huge = 0; fault == NULL && huge < 2; huge++)
        fault = check_bins(&spans.clean[huge], &bytes);
    if (fault == NULL && bytes + spans.taken_bytes != spans.region_bytes)
        return "free and taken spans do not add up to the regions";
    return fault;
}
