/*
 * span_pool.h: the lists of free spans. Calls whose names begin with pool_ need the span lock.
 *
 * Every thread needs that lock, so it is dropped around system calls.
 */
#ifndef ALLOC_PAGE_SPAN_POOL_H
#define ALLOC_PAGE_SPAN_POOL_H

#include "alloc/page/span.h"
#include "base/lock.h"
#include "base/os.h"
#include "base/syscall.h"

#define SPAN_BIN_COUNT 64

/* Free spans, sorted by size for a near-best fit. */
struct span_bins {
    uint64_t occupied; /* A bit for each bin. Without it, the bin is not a list at all. */
    struct cds_list_head bins[SPAN_BIN_COUNT];
};

struct span_pool { /* Written under RANK_SPANS. */
    _Alignas(CACHE_LINE_BYTES) size_t taken_bytes;
    size_t mapping_bytes; /* Of the spans that lie outside the regions. */
    size_t peak_bytes;    /* The most that those two together have had to grow to. */
    size_t dirty_bytes;
    size_t region_bytes;
    unsigned purge_count; /* Purges under way. Their spans count as taken meanwhile. */
    char *huge_edge;      /* The end of the last span that was cut from clean huge pages. */
    struct span *unused_records;
    size_t unused_record_count;
    struct cds_list_head dirty_by_age; /* Oldest first. */
    struct span_bins dirty;
    struct span_bins clean[2]; /* Without and with huge pages. */
};

INTERNAL struct span_pool spans;

/* Looks at a bounded number of spans, so it may miss one that fits only just. */
struct span *span_bins_find(const struct span_bins *bins, size_t bytes, size_t alignment);

/* One of the largest, or NULL. */
struct span *span_bins_largest(const struct span_bins *bins);

static inline size_t span_padding(const struct span *span, size_t alignment)
{
    return -(uintptr_t)span->start & (alignment - 1);
}

/* Whether the regions would stay whole blocks, and whole huge pages, without it. */
static inline bool span_can_be_mapping(const struct span *span, size_t bytes)
{
    return !span->has_huge_pages && ((uintptr_t)span->start | bytes) % BLOCK_BYTES == 0;
}

/* Under the lock. Returns NULL, or the invariant that is broken. */
const char *spans_check(void);

static inline size_t pool_in_use_bytes(void)
{
    return spans.taken_bytes + spans.mapping_bytes;
}

/* Sets aside enough records for one operation, so that it cannot fail half-way. */
bool pool_stock_records(void);
struct span *pool_take_record(enum span_state state);
void pool_retire_record(struct span *span);

void span_mark_ends(struct span *span); /* In the page map. */
void pool_enlist(struct span *span, bool is_oldest);
void pool_delist(struct span *span);
void pool_merge_and_enlist(struct span *span, enum span_state state);
void pool_add_region(struct span *span, enum span_state state); /* The page map covers it. */
struct span *pool_free_span_after(const struct span *span);
bool pool_is_alone(const struct span *span); /* No other span touches it. */

/* Returns the part from `offset` on. Neither part is listed or marked. */
struct span *pool_split(struct span *span, size_t offset);

/* These take a piece out of a free span. */
struct span *pool_cut_at(struct span *span, size_t offset, size_t bytes);

static inline struct span *pool_cut(struct span *span, size_t bytes, size_t alignment)
{
    return pool_cut_at(span, span_padding(span, alignment), bytes);
}

struct range {
    char *start;
    char *end;
};

/* The whole, aligned units inside a span. */
static inline struct range inner_range(const struct span *span, size_t unit_bytes)
{
    char *start = span->start + min_u64(span_padding(span, unit_bytes), span->bytes);
    size_t bytes = (size_t)(span->start + span->bytes - start);

    return (struct range){start, start + align_down(bytes, unit_bytes)};
}

#endif
