/*
 * page_stock.h: prepaid bytes for a few tenants on each CPU, between byte stocks and counters.
 *
 * Callers hold their thread's stock lock and an open grant on the obj_cgroup. `limit` is that
 * of the grant.
 */
#ifndef ACCOUNTING_STOCK_PAGE_STOCK_H
#define ACCOUNTING_STOCK_PAGE_STOCK_H

#include "accounting/stock/grant.h"

/* On a miss, charges a batch; `*over_high_bytes` grows by that if it ends above a high. */
bool page_stock_take(struct obj_cgroup *objcg, uint64_t bytes, uint64_t limit,
                     uint64_t *over_high_bytes);
void page_stock_put(struct obj_cgroup *objcg, uint64_t bytes, uint64_t limit);

/* Returns to the counters all that is held for a subtree. */
void page_stock_drain(uint32_t slot);

/* What is held for a subtree, and by how many grants in all. These need stocks_lock_all. */
uint64_t page_stock_bytes(uint32_t slot);
uint32_t page_stock_grant_count(void);

/* A process uses no more page stocks than it has threads, however much they migrate. */
void page_stock_add_thread(void);

#endif
