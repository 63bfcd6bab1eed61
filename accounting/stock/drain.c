#include "accounting/stock/drain.h"

#include "accounting/stock/page_stock.h"
#include "accounting/stock/task.h"
#include "accounting/stock/tuning.h"

#define LISTED_OWNERS_MAX 1024

static struct thread_stock *all_stocks; /* Under RANK_STOCK_LIST. */

/* The one that a drain or an exact read is about. Under the drain lock. */
SPARSE static struct {
    uint32_t slot;
    uint32_t owner_count; /* If they are too many to list, whole tables are searched. */
    owner_id owners[LISTED_OWNERS_MAX];
} subtree;

void drain_register(struct thread_stock *stocks)
{
    HOLD_LOCK(RANK_STOCK_LIST);
    stocks->next = all_stocks;
    all_stocks = stocks;
    page_stock_add_thread();
}

/* Call it once no new grant can open. Then a child group that is made later does not matter. */
static void choose_subtree(uint32_t slot)
{
    subtree.slot = slot;
    subtree.owner_count = grant_holders_below(slot, subtree.owners, LISTED_OWNERS_MAX);
}

/* Looks up each owner, or goes through the table if that is shorter. `*cursor` starts at 0. */
static struct byte_stock *next_grant(const struct thread_stock *stocks, uint32_t *cursor)
{
    bool is_by_owner = subtree.owner_count <= stocks->mask;

    while (*cursor < (is_by_owner ? subtree.owner_count : stocks->mask + 1)) {
        uint32_t i = (*cursor)++;
        struct byte_stock *stock = thread_stock_place(stocks, is_by_owner ? subtree.owners[i] : i);

        if (stock->has_grant && (!is_by_owner || stock->owner == subtree.owners[i]) &&
            group_is_within(obj_cgroup_slot(obj_cgroup_at(stock->owner)), subtree.slot))
            return stock;
    }
    return NULL;
}

/*
 * Closes this thread's stocks, and those of the others once they are poisoned. Returns whether it
 * poisoned any. Taking each lock also waits out a refill that began before the suspension.
 */
static bool close_stocks(bool are_poisoned)
{
    bool has_poisoned = false;

    /* A thread that registers after this sees the suspension, so it need not wait for the drain. */
    global_lock(RANK_STOCK_LIST);
    struct thread_stock *stocks = all_stocks;

    global_unlock(RANK_STOCK_LIST);
    for (; stocks != NULL; stocks = stocks->next) {
        uint32_t cursor = 0;

        thread_stock_lock(stocks);
        for (struct byte_stock *stock; (stock = next_grant(stocks, &cursor)) != NULL;) {
            if (are_poisoned || stocks == this_task.stocks) {
                byte_stock_close(stock);
            } else {
                byte_stock_poison(stock);
                has_poisoned = true;
            }
        }
        thread_stock_unlock(stocks);
    }
    return has_poisoned;
}

/* No grant opens under a suspension, so every one that the second pass finds is poisoned. */
static void suspend_and_drain(uint32_t slot, bool may_use_barrier)
{
    grant_suspend(slot);
    if (grants_open(grant_history(slot)) == 0)
        return;
    choose_subtree(slot);
    if (close_stocks(false) && may_use_barrier && os_barrier())
        close_stocks(true);
    page_stocks_visit(slot, true);
}

void drain_all_stock(uint32_t slot)
{
    HOLD_LOCK(RANK_DRAIN);
    suspend_and_drain(slot, true);
    grant_suspend(0);
}

void drain_gently(uint32_t slot)
{
    HOLD_LOCK(RANK_DRAIN);
    suspend_and_drain(slot, false);
    grant_suspend(0);
}

/*
 * Each grant is a share of the room that the earlier ones left, so threads that then go idle can
 * leave none. If they are busy after all, a drain gains nothing. So it waits for more misses than
 * it will cause, and for longer each time.
 */
void drain_if_cramped(const struct obj_cgroup *objcg, uint64_t bytes)
{
    uint32_t slot = grant_cramped_level(objcg, bytes);
    uint32_t grant_count = slot == 0 ? 0 : grants_open(grant_history(slot));
    uint64_t patience = (uint64_t)CRAMPED_MISSES_FIRST << this_task.cramped_drain_count;

    /* The thread's own byte stock and page stock are two. */
    if (grant_count <= 2 ||
        ++this_task.cramped_miss_count < patience + (uint64_t)CRAMPED_MISSES_EACH * grant_count)
        return;
    this_task.cramped_miss_count = 0;
    this_task.cramped_drain_count += patience < CRAMPED_MISSES_MAX;
    drain_all_stock(slot);
}

uint32_t drain_and_charge(struct counter_charge *charge, uint32_t refuser)
{
    /* A group at its limit has no grants, so there is nothing to drain and no lock to take. */
    uint32_t drained = refuser;
    uint64_t history = grant_history(drained);

    if (grants_open(history) == 0) {
        refuser = page_counter_try_charge(charge);
        if (refuser == 0 || (refuser == drained && grant_history(drained) == history))
            return refuser;
    }

    HOLD_LOCK(RANK_DRAIN);
    do {
        drained = refuser;
        suspend_and_drain(drained, true);
        refuser = page_counter_try_charge(charge);
    } while (refuser != 0 && !group_is_within(refuser, drained));
    grant_suspend(0);
    return refuser;
}

struct thread_stock *stocks_lock_all(void)
{
    global_lock(RANK_DRAIN);
    global_lock(RANK_STOCK_LIST);
    for (struct thread_stock *stocks = all_stocks; stocks != NULL; stocks = stocks->next)
        thread_stock_lock(stocks);
    return all_stocks;
}

void stocks_unlock_all(void)
{
    for (struct thread_stock *stocks = all_stocks; stocks != NULL; stocks = stocks->next)
        thread_stock_unlock(stocks);
    global_unlock(RANK_STOCK_LIST);
    global_unlock(RANK_DRAIN);
}

uint64_t live_bytes(uint32_t slot)
{
    uint64_t history = grant_history(slot);
    uint64_t usage = group_usage(slot);

    if (grants_open(history) == 0 && grant_history(slot) == history)
        return usage;

    stocks_lock_all();
    choose_subtree(slot);

    uint64_t stocked = page_stocks_visit(slot, false).bytes;

    for (struct thread_stock *stocks = all_stocks; stocks != NULL; stocks = stocks->next) {
        uint32_t cursor = 0;

        for (struct byte_stock *stock; (stock = next_grant(stocks, &cursor)) != NULL;)
            stocked += byte_stock_balance(stock);
    }
    usage = group_usage(slot);
    stocks_unlock_all();
    return sub_or_zero(usage, stocked);
}

void stocks_reset_after_fork(void)
{
    for (struct thread_stock *stocks = all_stocks; stocks != NULL; stocks = stocks->next) {
        if (stocks == this_task.stocks)
            continue;
        for (struct byte_stock *stock = stocks->table; stock <= stocks->table + stocks->mask;
             stock++) {
            /* Forgets a charge that the thread was about to undo. */
            if (load_relaxed(&stock->used) > stock->granted)
                store_relaxed(&stock->used, stock->granted);
        }
        thread_stock_empty(stocks);
    }
}
