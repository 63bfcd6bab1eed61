#include "alloc/page/span_reserve.h"

#include "alloc/page/span_pool.h"

#define RECORDS_AT_ONCE 64

void span_reserve_stock_records(struct span_reserve *reserve)
{
    global_lock(RANK_SPANS);
    for (size_t i = 0; i < RECORDS_AT_ONCE && pool_stock_records(); i++) {
        struct span *record = pool_take_record(SPAN_TAKEN);

        record->link.next = reserve->records;
        reserve->records = &record->link;
    }
    global_unlock(RANK_SPANS);
}

struct span *span_reserve_cut(struct span_reserve *reserve, size_t bytes)
{
    struct span *rest = reserve->rest;

    if (rest == NULL || rest->bytes < bytes || reserve->records == NULL)
        return NULL;
    if (rest->bytes == bytes) {
        reserve->rest = NULL;
        return rest;
    }

    struct span *piece = CONTAINER_OF(reserve->records, struct span, link);

    reserve->records = piece->link.next;
    piece->start = rest->start;
    piece->bytes = bytes;
    piece->has_huge_pages = rest->has_huge_pages;
    piece->is_zeroed = rest->is_zeroed;
    rest->start += bytes;
    rest->bytes -= bytes;
    span_mark_ends(piece);
    span_mark_ends(rest);
    return piece;
}
