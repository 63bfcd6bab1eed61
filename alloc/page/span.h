/*
 * span.h: a run of pages, which is what this layer hands out.
 *
 * A free span is dirty (resident, with any content) or clean (not resident, and reads as zero).
 * The page map names each span at its first and last page. Its other entries may be stale, which
 * is safe because a struct span is never reused as anything else.
 */
#ifndef ALLOC_PAGE_SPAN_H
#define ALLOC_PAGE_SPAN_H

#include "base/compiler.h"

#include <urcu/list.h>

/* Aligned spans of this size are the most wanted, and each has a record in the page map. */
#define BLOCK_SHIFT 16
#define BLOCK_BYTES ((size_t)1 << BLOCK_SHIFT)

/* From this size on, fresh pages come as a mapping. The debug build can check only spans. */
#define MAPPING_MIN_BYTES (CGM_DEBUG ? 16 * MIB : 4 * MIB)

/* A buffer that has grown to this size is not copied again, which would need twice the memory. */
#define UNCOPIED_MIN_BYTES max_u64(8 * MIB, MAPPING_MIN_BYTES)

enum span_state {
    SPAN_UNUSED,
    SPAN_DIRTY,
    SPAN_CLEAN,
    SPAN_TAKEN,
    SPAN_MAPPING /* Taken, with a mapping to itself and so no neighbours. */
};

struct span {
    /* Written under the span lock; for a SPAN_MAPPING, by whoever took it. */
    char *start;
    size_t bytes;
    uint8_t state;
    bool has_huge_pages;

    /* Written by whoever took the span. This layer does not read them. */
    bool is_zeroed;
    bool skips_cache;
    uint32_t tag;
    size_t usable_bytes; /* 0 unless the span is a live object. */

    union {
        struct cds_list_head link; /* In a bin. */
        struct span *next;         /* In a heap's cache, or among the unused records. */
    };
    struct cds_list_head age_link; /* Among the dirty spans. */
};

_Static_assert(sizeof(struct span) == CACHE_LINE_BYTES, "one line each");

#endif
