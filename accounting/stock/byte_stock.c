#include "accounting/stock/byte_stock.h"

#include "accounting/stock/page_stock.h"
#include "accounting/stock/task.h"
#include "accounting/stock/tuning.h"
#include "base/lock.h"

void byte_stock_poison(struct byte_stock *stock)
{
    store_relaxed(&stock->used_max, INT64_MIN);
    store_relaxed(&stock->used_min, INT64_MAX);
}

void byte_stock_attach(struct byte_stock *stock, struct obj_cgroup *objcg, struct heap *heap)
{
    *stock = (struct byte_stock){.owner = obj_cgroup_get(objcg)->id,
                                 .group = load_relaxed(&objcg->is_retired) ? 0 : objcg->group,
                                 .heap = heap};
    byte_stock_poison(stock);
}

void byte_stock_detach(struct byte_stock *stock)
{
    if (stock->owner == OWNER_NONE)
        return;

    struct obj_cgroup *objcg = obj_cgroup_at(stock->owner);

    byte_stock_close(stock);
    if (stock->scope_count != 0)
        atomic_fetch_add_explicit(&objcg->scope_count, stock->scope_count, memory_order_release);
    stock->owner = OWNER_NONE;
    stock->group = 0;
    obj_cgroup_put(objcg);
}

uint64_t byte_stock_balance(const struct byte_stock *stock)
{
    int64_t balance = stock->granted - load_relaxed(&stock->used);

    return balance < 0 ? 0 : (uint64_t)balance;
}

void byte_stock_close(struct byte_stock *stock)
{
    struct obj_cgroup *objcg = obj_cgroup_at(stock->owner);
    int64_t used = load_relaxed(&stock->used);

    lock_assert_held(RANK_THREAD_STOCK);
    /* If `used` is above the grant, its thread is about to undo a charge that missed. Wait. */
    for (unsigned round = 0; used > stock->granted; used = load_relaxed(&stock->used))
        back_off(&round);

    if (used < stock->granted)
        page_counter_uncharge(objcg->row, (uint64_t)(stock->granted - used));
    stock->granted = used;
    stock->window_bytes = 0;
    stock->may_overrun = false;
    if (!stock->has_grant)
        return;
    byte_stock_poison(stock);
    stock->has_grant = false;
    grant_close(objcg);
}

static uint32_t next_window(uint32_t window_bytes, size_t missed_bytes)
{
    uint64_t run_bytes = min_u64(missed_bytes, WINDOW_MAX_BYTES / WINDOW_OBJECTS) * WINDOW_OBJECTS;
    uint64_t most_bytes = max_u64(max_u64(WINDOW_USUAL_BYTES, run_bytes), window_bytes);

    if (CGM_BYTE_STOCK_FIXED_BYTES != 0)
        return CGM_BYTE_STOCK_FIXED_BYTES;
    if (!os_barrier_works())
        most_bytes = WINDOW_NO_BARRIER_BYTES;
    return (uint32_t)min_u64(max_u64(2 * (uint64_t)window_bytes, WINDOW_FIRST_BYTES), most_bytes);
}

/* Opens the stock and sizes its window. If the grant's limit is 0, it has closed it. */
static struct grant prepare(struct byte_stock *stock, size_t missed_bytes)
{
    const struct obj_cgroup *objcg = obj_cgroup_at(stock->owner);
    struct grant grant = grant_terms(objcg, stock->may_overrun);

    lock_assert_held(RANK_THREAD_STOCK);
    if (grant.limit != 0 && !stock->has_grant) {
        grant_open(objcg);
        stock->has_grant = true;
        /* Asked again, because a whole drain may have come and gone meanwhile. */
        grant = grant_terms(objcg, stock->may_overrun);
    }
    stock->window_bytes =
        (uint32_t)min_u64(next_window(stock->window_bytes, missed_bytes), grant.limit);
    if (grant.limit == 0)
        byte_stock_close(stock);
    else if (grant.uses_overdraft)
        this_task.has_overdraft_stock = true;
    return grant;
}

/* A full stock keeps half a window, so that as much can be freed as allocated before a miss. */
static void publish_bounds(struct byte_stock *stock, struct grant grant)
{
    if (byte_stock_balance(stock) > stock->window_bytes) {
        struct obj_cgroup *objcg = obj_cgroup_at(stock->owner);
        uint64_t surplus = byte_stock_balance(stock) - stock->window_bytes / 2;

        if (CGM_BYTE_STOCK_DRAINS_TO_COUNTERS || grant.overrun_levels != 0)
            page_counter_uncharge(objcg->row, surplus);
        else
            page_stock_put(objcg, surplus, grant.limit);
        stock->granted -= (int64_t)surplus;
    }
    store_relaxed(&stock->used_max, stock->granted);
    store_relaxed(&stock->used_min, stock->granted - stock->window_bytes);
}

bool byte_stock_claim(struct byte_stock *stock, size_t bytes)
{
    bool is_paid = !stock->has_grant && byte_stock_balance(stock) == bytes;

    if (is_paid)
        store_relaxed(&stock->used, stock->granted);
    return is_paid;
}

bool byte_stock_refill(struct byte_stock *stock, size_t bytes, struct counter_charge *batch)
{
    uint64_t balance = byte_stock_balance(stock);
    struct grant grant = prepare(stock, bytes);
    uint64_t wanted = balance < bytes ? bytes - balance + stock->window_bytes / 2 : 0;

    if (grant.limit == 0)
        return false;
    if (wanted != 0 && !page_stock_take(obj_cgroup_at(stock->owner), wanted, grant.limit, batch)) {
        byte_stock_close(stock);
        return false;
    }
    stock->granted += (int64_t)wanted;
    store_relaxed(&stock->used, load_relaxed(&stock->used) + (int64_t)bytes);
    publish_bounds(stock, grant);
    return true;
}

void byte_stock_trim(struct byte_stock *stock, size_t freed_bytes)
{
    struct grant grant = prepare(stock, freed_bytes);

    if (grant.limit != 0)
        publish_bounds(stock, grant);
}

/*
 * The window starts wide: a group that hovers at its limit stays past it only while the stock keeps
 * what is freed. The balance follows the usage, so that the peak still shows what a tenant needs.
 */
bool byte_stock_overrun(struct byte_stock *stock, size_t bytes, struct counter_charge *batch)
{
    uint64_t half_window = max_u64(WINDOW_USUAL_BYTES / 2, min_u64(bytes, WINDOW_MAX_BYTES / 2));

    stock->may_overrun = true;
    stock->window_bytes = (uint32_t)max_u64(stock->window_bytes, half_window);

    struct grant grant = prepare(stock, bytes);
    uint64_t wanted = min_u64(stock->window_bytes / 2, grant.overrun_usage / GRANT_PRIVATE_SHARE);

    if (grant.limit == 0)
        return false;
    *batch = (struct counter_charge){.row = obj_cgroup_at(stock->owner)->row,
                                     .bytes = sub_or_zero(wanted, byte_stock_balance(stock)),
                                     .overdrawn_levels = grant.overrun_levels};
    if (batch->bytes != 0 && page_counter_try_charge(batch) == 0)
        stock->granted += (int64_t)batch->bytes;
    publish_bounds(stock, grant);
    return true;
}
