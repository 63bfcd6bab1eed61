/*
 * span_purge.h: when dirty spans go back to the kernel.
 *
 * Calls whose names begin with purge_ need the span lock, and may drop it for a while.
 */
#ifndef ALLOC_PAGE_SPAN_PURGE_H
#define ALLOC_PAGE_SPAN_PURGE_H

#include "alloc/page/span.h"

/* Returns when no purge is under way. */
void purge_wait_for_others(void);

/* After a span was given back. */
void purge_to_cap(void);

/*
 * Counts `bytes` of clean pages as resident, and purges dirty spans if that is needed. False if
 * the ceiling still has no room.
 */
bool purge_to_make_resident(size_t bytes);
bool spans_make_resident(size_t bytes);

/* Gives back a taken span, and purges it at once. */
void span_give_back_clean(struct span *span);

/* Purges every dirty span. */
void spans_purge(void);

#endif
