/*
 * span.h: runs of pages, split from regions, merged when free and given back to the kernel.
 *
 * A free span is dirty (resident, any content) or clean (not resident, reads as zero). The page
 * map names each span at its first and last page. Other entries are stale, which is safe
 * because a struct span is never reused as anything else. Any thread may call.
 */
#ifndef ALLOC_PAGE_SPAN_H
#define ALLOC_PAGE_SPAN_H

#include "accounting/stock/obj_cgroup.h"
#include "base/list.h"

#define SLAB_SHIFT 16
#define SLAB_BYTES ((size_t)1 << SLAB_SHIFT)

enum span_state {
    SPAN_UNUSED,
    SPAN_DIRTY,
    SPAN_CLEAN,
    SPAN_TAKEN,
    SPAN_MAPPING /* A huge object's own. It has no neighbours. */
};

struct span {
    /* Written under the span lock; of a SPAN_MAPPING, by whoever holds the object. */
    char *start;
    size_t bytes;
    uint8_t state;
    bool has_huge_pages;

    /* Of a taken span, written by whoever holds it. */
    bool is_zeroed;
    owner_id owner;
    size_t usable_bytes; /* 0 unless the span is a live object. */

    struct link link;     /* In a bin, or a thread's cache. */
    struct link age_link; /* Among the dirty spans. */
};

_Static_assert(sizeof(struct span) == CACHE_LINE_BYTES, "one line each");

/* Only from dirty spans, so it costs no memory. NULL if none fits. */
struct span *span_reuse(size_t bytes, size_t alignment);

/* From any source. On failure, `*refusal` says why. */
struct span *span_take(size_t bytes, size_t alignment, bool huge_pages, cgm_refusal *refusal);

void span_give_back(struct span *span);

/* Moves a taken span's end. False, changing nothing, if the pages are not to be had. */
bool span_resize(struct span *span, size_t bytes);

/* Counts `bytes` as resident, purging dirty spans if the ceiling requires it. */
bool spans_make_resident(size_t bytes);

/* Whether they would fit under the ceiling if every dirty span were purged. */
bool spans_would_fit(size_t bytes);

/* Purges every dirty span. */
void spans_purge(void);

/* For when address space runs out. */
void spans_unmap_free(void);

/* Whether new memory may use huge pages. A resident ceiling rules them out. */
bool spans_may_use_huge_pages(void);
void spans_forbid_huge_pages(void);

/* A record for a SPAN_MAPPING. */
struct span *span_record_create(void);
void span_record_destroy(struct span *span);

void spans_lock(void);
void spans_unlock(void);

/* Under the lock. Returns NULL, or the invariant that is broken. */
const char *spans_check(void);

#endif
