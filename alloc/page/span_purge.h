/*
 * span_purge.h: when free spans go back to the kernel: first their pages, then their addresses.
 *
 * Calls whose names begin with purge_ need the span lock, and may drop it for a while.
 */
#ifndef ALLOC_PAGE_SPAN_PURGE_H
#define ALLOC_PAGE_SPAN_PURGE_H

#include "alloc/page/span.h"

/* Returns when no purge is under way. */
void purge_wait_for_others(void);

/* After a span of this size was given back. The work is in proportion to it. */
void purge_to_cap(size_t given_bytes);

/* Whether a mapping of this size is worth making a dirty span of. If not, it counts as purged. */
bool purge_would_keep(size_t bytes);

/* The most dirty bytes that the room under a total or a container allows. */
size_t purge_room_allows(void);

/* After dirty pages were taken; and clean ones, which may show that a purge was a mistake. */
void purge_note_reuse(size_t bytes);
void purge_note_growth(size_t bytes);

/*
 * Counts `bytes` of clean pages as resident, and purges dirty spans if that is needed. False if
 * the ceiling still has no room.
 */
bool purge_to_make_resident(size_t bytes);
bool spans_make_resident(size_t bytes);

/* Before any of a taken span's pages are purged. */
void span_prepare_purge(const struct span *span);

/* Gives back a taken span, and purges it at once. */
void span_give_back_clean(struct span *span);

/* After resident_keep() has fallen. */
void spans_purge_to_keep(void);

/* Purges every dirty span, and unmaps what it can. */
void spans_purge(void);

#endif
