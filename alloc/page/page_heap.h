/*
 * page_heap.h: cuts spans from large regions, and merges them again when they are given back.
 *
 * Any thread may call. Where a call fails and has a `refusal`, that says why.
 */
#ifndef ALLOC_PAGE_PAGE_HEAP_H
#define ALLOC_PAGE_PAGE_HEAP_H

#include "alloc/page/span.h"
#include "base/os.h"

#include <cgmalloc.h>

/* Takes only from dirty spans, so it costs no memory. NULL if none fits. */
struct span *span_reuse(size_t bytes, size_t alignment);

/* The same, from the largest one, so that the span is likely to be able to extend. */
struct span *span_reuse_roomy(size_t bytes, size_t alignment);

/* The largest one with the clean pages after it, as a purge leaves a large block. Or NULL. */
struct span *span_reuse_partly(size_t bytes);

enum page_kind {
    PAGES_ANY,
    PAGES_HUGE,     /* For memory that will be used densely. */
    PAGES_UNTOUCHED /* Neither dirty nor huge, so that only what is used becomes resident. */
};

struct span_request {
    size_t bytes;
    size_t alignment;
    enum page_kind kind;
};

/* Takes one dirty span, or else up to `most` clean ones at once. Returns how many. */
size_t spans_take(struct span_request request, struct span **taken, size_t most,
                  cgm_refusal *refusal);
void span_give_back(struct span *span);

static inline struct span *span_take(struct span_request request, cgm_refusal *refusal)
{
    struct span *span;

    return spans_take(request, &span, 1, refusal) == 0 ? NULL : span;
}

/* Moves a taken span's end out. False, changing nothing, if the pages that follow are not free. */
bool span_extend(struct span *span, size_t bytes);

/* Shortens a taken span to `bytes`. Returns the rest, which is taken too, or NULL if it cannot. */
struct span *span_cut_tail(struct span *span, size_t bytes);

/*
 * CGMALLOC_HUGE_PAGES, set at start-up. Unless it says so, we do not ask for huge pages in regions:
 * the kernel may take many milliseconds to find one, and a small malloc would wait for that.
 */
INTERNAL enum huge_pages dense_region_advice;

/* Whether new memory may use huge pages. A resident ceiling rules them out. */
bool spans_may_use_huge_pages(void);

#endif
