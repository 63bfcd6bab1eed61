/* span_purge.h: when dirty spans go back to the kernel. */
#ifndef ALLOC_PAGE_SPAN_PURGE_H
#define ALLOC_PAGE_SPAN_PURGE_H

#include "alloc/page/span.h"

/* Under the span lock, after a span was given back. */
void purge_to_cap(void);

/*
 * Counts `bytes` of clean pages as resident, and purges dirty spans if that is needed. False if
 * the ceiling still has no room. The first form is for callers that hold the span lock.
 */
bool purge_to_make_resident(size_t bytes);
bool spans_make_resident(size_t bytes);

/* Gives back a taken span, and purges it at once. */
void span_give_back_clean(struct span *span);

/* Purges every dirty span. */
void spans_purge(void);

#endif
