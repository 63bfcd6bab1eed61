/*
 * span_reserve.h: a taken span from which shorter ones are cut without the span lock.
 *
 * That is safe because, of a neighbour that is taken, the page heap reads only the state. So the
 * records for the pieces are made taken in advance, under the lock. Callers take turns.
 */
#ifndef ALLOC_PAGE_SPAN_RESERVE_H
#define ALLOC_PAGE_SPAN_RESERVE_H

#include "alloc/page/span.h"

struct span_reserve {
    struct span *rest; /* Or NULL. */
    struct link *records;
};

/* Takes the span lock, and leaves the reserve without records if there is no memory. */
void span_reserve_stock_records(struct span_reserve *reserve);

/* NULL if the rest is too short, or there is no record. */
struct span *span_reserve_cut(struct span_reserve *reserve, size_t bytes);

#endif
