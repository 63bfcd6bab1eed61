/*
 * page_stock.h: prepaid bytes for a few tenants on each CPU, between byte stocks and counters.
 *
 * Callers hold their thread's stock lock and an open grant on the obj_cgroup. `limit` is that
 * of the grant.
 */
#ifndef ACCOUNTING_STOCK_PAGE_STOCK_H
#define ACCOUNTING_STOCK_PAGE_STOCK_H

#include "accounting/stock/grant.h"

/* On a miss, charges a batch, and `*batch` then holds the result. */
bool page_stock_take(struct obj_cgroup *objcg, uint64_t bytes, uint64_t limit,
                     struct counter_charge *batch);
void page_stock_put(struct obj_cgroup *objcg, uint64_t bytes, uint64_t limit);

struct page_stock_sum {
    uint64_t bytes;
    uint32_t grant_count;
};

/* What is held for a subtree. With `drains`, it goes back to the counters. */
struct page_stock_sum page_stocks_visit(uint32_t slot, bool drains);

/* A process uses no more page stocks than it has threads, however much they migrate. */
void page_stock_add_thread(void);

#endif
