#include "alloc/page/span_pool.h"

#include "alloc/page/page_map.h"
#include "base/meta.h"
#include "base/resident.h"
#include "base/text.h"

#define RECORDS_PER_CALL 4 /* A new region, two ends of a split, and a purge's split. */
#define LOOKS_PER_BIN 4

struct span_pool spans = {.dirty_by_age = CDS_LIST_HEAD_INIT(spans.dirty_by_age)};

/* ---- Records ---- */

void pool_retire_record(struct span *span)
{
    span->state = SPAN_UNUSED;
    span->next = spans.unused_records;
    spans.unused_records = span;
    spans.unused_record_count++;
}

bool pool_stock_records(void)
{
    if (spans.unused_record_count >= RECORDS_PER_CALL)
        return true;

    struct span *records = meta_alloc(PAGE_BYTES);

    for (size_t i = 0; records != NULL && i < PAGE_BYTES / sizeof(*records); i++)
        pool_retire_record(&records[i]);
    return records != NULL;
}

struct span *pool_take_record(enum span_state state)
{
    lock_assert_held(RANK_SPANS);
    debug_assert(spans.unused_record_count != 0);

    struct span *span = spans.unused_records;

    spans.unused_records = span->next;
    spans.unused_record_count--;
    *span = (struct span){.state = (uint8_t)state};
    return span;
}

/* ---- Bins ---- */

/* Rounds down, so every span in a bin holds a request of the bin's own size. */
static unsigned bin_of(size_t bytes)
{
    return (unsigned)min_u64(step_of(bytes / PAGE_BYTES + 1) - 1, SPAN_BIN_COUNT - 1);
}

static bool fits(const struct span *span, size_t bytes, size_t alignment)
{
    return span_padding(span, alignment) + bytes <= span->bytes;
}

static void span_bins_add(struct span_bins *bins, struct span *span)
{
    unsigned bin = bin_of(span->bytes);

    if ((bins->occupied >> bin & 1) == 0)
        CDS_INIT_LIST_HEAD(&bins->bins[bin]);
    bins->occupied |= (uint64_t)1 << bin;

    /* Those that hold an aligned block go first, where a bounded search will find them. */
    if (span->bytes < BLOCK_BYTES || fits(span, BLOCK_BYTES, BLOCK_BYTES))
        cds_list_add(&span->link, &bins->bins[bin]);
    else
        cds_list_add_tail(&span->link, &bins->bins[bin]);
}

static void span_bins_remove(struct span_bins *bins, struct span *span)
{
    unsigned bin = bin_of(span->bytes);

    cds_list_del(&span->link);
    if (cds_list_empty(&bins->bins[bin]))
        bins->occupied &= ~((uint64_t)1 << bin);
}

struct span *span_bins_find(const struct span_bins *bins, size_t bytes, size_t alignment)
{
    for (uint64_t left = bins->occupied & UINT64_MAX << bin_of(bytes); left != 0;
         left &= left - 1) {
        const struct cds_list_head *bin = &bins->bins[__builtin_ctzll(left)];
        struct cds_list_head *link = bin->next;

        for (unsigned looks = 0; link != bin && looks < LOOKS_PER_BIN; looks++, link = link->next) {
            if (fits(CONTAINER_OF(link, struct span, link), bytes, alignment))
                return CONTAINER_OF(link, struct span, link);
        }
    }
    return NULL;
}

struct span *span_bins_largest(const struct span_bins *bins)
{
    return bins->occupied == 0
               ? NULL
               : CONTAINER_OF(bins->bins[log2_floor(bins->occupied)].next, struct span, link);
}

/* ---- Free spans ---- */

static struct span_bins *bins_of(const struct span *span)
{
    return span->state == SPAN_DIRTY ? &spans.dirty : &spans.clean[span->has_huge_pages];
}

void span_mark_ends(struct span *span)
{
    page_map_set(span->start, span);
    page_map_set(span->start + span->bytes - PAGE_BYTES, span);
}

void pool_enlist(struct span *span, bool is_oldest)
{
    span_mark_ends(span);
    span_bins_add(bins_of(span), span);
    if (span->state != SPAN_DIRTY)
        return;
    if (is_oldest)
        cds_list_add(&span->age_link, &spans.dirty_by_age);
    else
        cds_list_add_tail(&span->age_link, &spans.dirty_by_age);
    spans.dirty_bytes += span->bytes;
}

void pool_delist(struct span *span)
{
    span_bins_remove(bins_of(span), span);
    if (span->state != SPAN_DIRTY)
        return;
    cds_list_del(&span->age_link);
    spans.dirty_bytes -= span->bytes;
}

static bool is_beside(const struct span *other, const struct span *span)
{
    return other != NULL && other->state != SPAN_UNUSED && other->state != SPAN_MAPPING &&
           (other->start + other->bytes == span->start ||
            other->start == span->start + span->bytes);
}

static bool is_free_beside(const struct span *other, const struct span *span)
{
    return is_beside(other, span) && other->state != SPAN_TAKEN &&
           other->has_huge_pages == span->has_huge_pages;
}

bool pool_is_alone(const struct span *span)
{
    return !is_beside(page_map_span(span->start - PAGE_BYTES), span) &&
           !is_beside(page_map_span(span->start + span->bytes), span);
}

struct span *pool_free_span_after(const struct span *span)
{
    struct span *next = page_map_span(span->start + span->bytes);

    return is_free_beside(next, span) && next->start > span->start ? next : NULL;
}

static void absorb(struct span *span, struct span *other)
{
    if (!is_free_beside(other, span) || other->state != span->state)
        return;
    pool_delist(other);
    span->start = other->start < span->start ? other->start : span->start;
    span->bytes += other->bytes;
    pool_retire_record(other);
}

void pool_merge_and_enlist(struct span *span, enum span_state state)
{
    span->state = (uint8_t)state;
    absorb(span, page_map_span(span->start - PAGE_BYTES));
    absorb(span, page_map_span(span->start + span->bytes));
    pool_enlist(span, false);
}

void pool_add_region(struct span *span, enum span_state state)
{
    spans.region_bytes += span->bytes;
    resident_add(span->bytes / PAGE_MAP_SHARE);
    pool_merge_and_enlist(span, state);
}

struct span *pool_split(struct span *span, size_t offset)
{
    struct span *rest = pool_take_record(span->state);

    rest->start = span->start + offset;
    rest->bytes = span->bytes - offset;
    rest->has_huge_pages = span->has_huge_pages;
    span->bytes = offset;
    return rest;
}

struct span *pool_cut_at(struct span *span, size_t offset, size_t bytes)
{
    pool_delist(span);
    if (offset != 0) {
        struct span *head = span;

        span = pool_split(head, offset);
        pool_enlist(head, false);
    }
    if (span->bytes > bytes)
        pool_enlist(pool_split(span, bytes), false);
    span->is_zeroed = span->state == SPAN_CLEAN;
    span->state = SPAN_TAKEN;
    span_mark_ends(span);
    spans.taken_bytes += bytes;
    return span;
}

static const char *check_bins(const struct span_bins *bins, size_t *bytes)
{
    for (uint64_t left = bins->occupied; left != 0; left &= left - 1) {
        const struct span *span;

        cds_list_for_each_entry (span, &bins->bins[__builtin_ctzll(left)], link) {
            if (bins_of(span) != bins)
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
