#include "accounting/stock/page_stock.h"

#include "accounting/stock/tuning.h"
#include "base/lock.h"

#define PAGE_STOCKS_MAX 64
#define TENANTS_PER_STOCK 7 /* With the lock, two cache lines. */

struct page_grant {
    struct obj_cgroup *objcg; /* If not NULL, holds a reference and an open grant. */
    uint64_t bytes;
};

SPARSE static struct page_stock {
    _Alignas(CACHE_LINE_BYTES) struct lock lock; /* Guards the rest. */
    struct page_grant grants[TENANTS_PER_STOCK];
} page_stocks[PAGE_STOCKS_MAX];

static _Atomic unsigned stock_count; /* Grows under RANK_STOCK_LIST. */

void page_stock_add_thread(void)
{
    if (load_relaxed(&stock_count) < PAGE_STOCKS_MAX)
        add_relaxed(&stock_count, 1);
}

static struct page_stock *lock_local_stock(void)
{
    unsigned count = load_relaxed(&stock_count);
    struct page_stock *stock = &page_stocks[count > 1 ? os_cpu() % count : 0];

    lock_take(&stock->lock, RANK_PAGE_STOCK);
    return stock;
}

static void give_back(struct page_grant *grant)
{
    if (grant->bytes != 0)
        page_counter_uncharge(grant->objcg->row, grant->bytes);
    grant_close(grant->objcg);
    obj_cgroup_put(grant->objcg);
    *grant = (struct page_grant){0};
}

/* Each owner has one place, from which it evicts any other. */
static struct page_grant *grant_for(struct page_stock *stock, struct obj_cgroup *objcg)
{
    struct page_grant *grant = &stock->grants[objcg->id % TENANTS_PER_STOCK];

    if (grant->objcg == objcg)
        return grant;
    if (grant->objcg != NULL)
        give_back(grant);
    grant_open(objcg);
    grant->objcg = obj_cgroup_get(objcg);
    return grant;
}

/* Batches grow with what the process has charged, so a small one holds a small stock. */
static uint64_t next_batch_bytes(uint64_t missing_bytes, uint64_t limit)
{
    static _Atomic uint64_t charged_bytes; /* Stops once batches are whole. A race does no harm. */
    uint64_t charged = load_relaxed(&charged_bytes);
    uint64_t batch =
        min_u64(max_u64(charged / CHARGE_BATCH_DIVISOR, PAGE_BYTES), CHARGE_BATCH_BYTES);
    uint64_t bytes = max_u64(missing_bytes, min_u64(batch, limit));

    if (batch < CHARGE_BATCH_BYTES)
        store_relaxed(&charged_bytes, charged + bytes);
    return bytes;
}

bool page_stock_take(struct obj_cgroup *objcg, uint64_t bytes, uint64_t limit,
                     struct counter_charge *batch)
{
    struct page_stock *stock = lock_local_stock();
    struct page_grant *grant = grant_for(stock, objcg);

    if (grant->bytes < bytes) {
        *batch = (struct counter_charge){.row = objcg->row,
                                         .bytes = next_batch_bytes(bytes - grant->bytes, limit)};
        if (page_counter_try_charge(batch) == 0)
            grant->bytes += batch->bytes;
    }

    bool consumed = grant->bytes >= bytes;

    if (consumed)
        grant->bytes -= bytes;
    lock_release(&stock->lock, RANK_PAGE_STOCK);
    return consumed;
}

void page_stock_put(struct obj_cgroup *objcg, uint64_t bytes, uint64_t limit)
{
    struct page_stock *stock = lock_local_stock();
    struct page_grant *grant = grant_for(stock, objcg);
    uint64_t full_bytes = min_u64(CHARGE_BATCH_BYTES, limit);

    /* A full stock is trimmed to half. If it were emptied, the very next charge would miss. */
    grant->bytes += bytes;
    if (grant->bytes > full_bytes) {
        page_counter_uncharge(objcg->row, grant->bytes - full_bytes / 2);
        grant->bytes = full_bytes / 2;
    }
    lock_release(&stock->lock, RANK_PAGE_STOCK);
}

struct page_stock_sum page_stocks_visit(uint32_t slot, bool drains)
{
    struct page_stock_sum sum = {0};

    for (unsigned i = 0; i < load_relaxed(&stock_count); i++) {
        struct page_grant *grants = page_stocks[i].grants;

        lock_take(&page_stocks[i].lock, RANK_PAGE_STOCK);
        for (struct page_grant *grant = grants; grant < grants + TENANTS_PER_STOCK; grant++) {
            if (grant->objcg == NULL || !group_is_within(obj_cgroup_slot(grant->objcg), slot))
                continue;
            sum.bytes += grant->bytes;
            sum.grant_count++;
            if (drains)
                give_back(grant);
        }
        lock_release(&page_stocks[i].lock, RANK_PAGE_STOCK);
    }
    return sum;
}
