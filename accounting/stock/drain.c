#include "accounting/stock/drain.h"

#include "accounting/stock/page_stock.h"
#include "accounting/stock/task.h"
#include "base/os.h"

static struct thread_stock *all_stocks;

struct subtree {
    uint32_t slot;

    /* For a leaf, the only owners that can have a grant there. Otherwise OWNER_NONE. */
    owner_id owner;
    owner_id base;
};

void drain_register(struct thread_stock *stocks)
{
    global_lock(RANK_DRAIN);
    stocks->next = all_stocks;
    all_stocks = stocks;
    page_stock_add_thread();
    global_unlock(RANK_DRAIN);
}

/* Call it once no new grant can open. Then a child group that is made later does not matter. */
static struct subtree subtree_at(uint32_t slot)
{
    const struct ledger_group *group = ledger_group(slot);
    struct txn txn;
    bool is_leaf;

    do {
        txn_begin_read(&txn);
        is_leaf = cell_read(&group->first_child) == 0 && cell_read(&group->dying_descendants) == 0;
    } while (!txn_is_current(&txn));

    /* Acquire pairs with install in obj_cgroup.c. */
    owner_id owner = load_acquire(&mem_cgroup_at(slot)->owner);
    owner_id base = load_relaxed(&mem_cgroup_at(slot)->base);

    return is_leaf && base != OWNER_NONE ? (struct subtree){slot, owner, base}
                                         : (struct subtree){.slot = slot};
}

/* The next place in the thread's table that is worth a look, after `stock` or from the start. */
static struct byte_stock *next_place(const struct thread_stock *stocks, struct subtree subtree,
                                     struct byte_stock *stock)
{
    if (subtree.owner == OWNER_NONE)
        return stock == NULL                          ? stocks->table
               : stock < &stocks->table[stocks->mask] ? stock + 1
                                                      : NULL;

    struct byte_stock *last = thread_stock_place(stocks, subtree.base);

    return stock == NULL ? thread_stock_place(stocks, subtree.owner) : stock != last ? last : NULL;
}

static struct byte_stock *next_grant(const struct thread_stock *stocks, struct subtree subtree,
                                     struct byte_stock *stock)
{
    while ((stock = next_place(stocks, subtree, stock)) != NULL) {
        if (stock->status != STOCK_CLOSED &&
            group_is_within(obj_cgroup_slot(obj_cgroup_at(stock->owner)), subtree.slot))
            return stock;
    }
    return NULL;
}

/* Taking the lock also waits out a refill that began before the suspension. */
static bool visit_grants(struct thread_stock *stocks, struct subtree subtree,
                         void (*visit)(struct byte_stock *))
{
    bool found = false;

    thread_stock_lock(stocks);
    for (struct byte_stock *stock = NULL; (stock = next_grant(stocks, subtree, stock)) != NULL;) {
        visit(stock);
        found = true;
    }
    thread_stock_unlock(stocks);
    return found;
}

/* No grant opens under a suspension, so every one that the second pass finds is poisoned. */
static void suspend_and_drain(uint32_t slot, bool may_use_barrier)
{
    bool poisoned = false;

    grant_suspend(slot);
    if (grants_open(grant_history(slot)) == 0)
        return;

    struct subtree subtree = subtree_at(slot);

    for (struct thread_stock *stocks = all_stocks; stocks != NULL; stocks = stocks->next) {
        if (stocks == this_task.stocks)
            visit_grants(stocks, subtree, byte_stock_close);
        else
            poisoned |= visit_grants(stocks, subtree, byte_stock_poison);
    }
    if (poisoned && may_use_barrier && os_barrier()) {
        for (struct thread_stock *stocks = all_stocks; stocks != NULL; stocks = stocks->next)
            visit_grants(stocks, subtree, byte_stock_close);
    }
    page_stock_drain(slot);
}

static void resume(void)
{
    grant_suspend(0);
    global_unlock(RANK_DRAIN);
}

void drain_all_stock(uint32_t slot)
{
    global_lock(RANK_DRAIN);
    suspend_and_drain(slot, true);
    resume();
}

void drain_gently(uint32_t slot)
{
    global_lock(RANK_DRAIN);
    suspend_and_drain(slot, false);
    resume();
}

uint32_t drain_and_charge(struct counter_charge *charge)
{
    uint32_t refuser = page_counter_try_charge(charge);

    if (refuser == 0)
        return 0;

    /* A group at its limit has no grants, so there is nothing to drain and no lock to take. */
    uint32_t drained = refuser;
    uint64_t history = grant_history(drained);

    if (grants_open(history) == 0) {
        refuser = page_counter_try_charge(charge);
        if (refuser == 0 || (refuser == drained && grant_history(drained) == history))
            return refuser;
    }

    global_lock(RANK_DRAIN);
    do {
        drained = refuser;
        suspend_and_drain(drained, true);
        refuser = page_counter_try_charge(charge);
    } while (refuser != 0 && !group_is_within(refuser, drained));
    resume();
    return refuser;
}

void stocks_lock_all(void)
{
    global_lock(RANK_DRAIN);
    for (struct thread_stock *stocks = all_stocks; stocks != NULL; stocks = stocks->next)
        thread_stock_lock(stocks);
}

void stocks_unlock_all(void)
{
    for (struct thread_stock *stocks = all_stocks; stocks != NULL; stocks = stocks->next)
        thread_stock_unlock(stocks);
    global_unlock(RANK_DRAIN);
}

struct thread_stock *stocks_first(void)
{
    return all_stocks;
}

uint64_t live_bytes(uint32_t slot)
{
    uint64_t history = grant_history(slot);
    uint64_t usage = txn_read_wide(&ledger_group(slot)->usage);

    if (grants_open(history) == 0 && grant_history(slot) == history)
        return usage;

    stocks_lock_all();
    struct subtree subtree = subtree_at(slot);
    uint64_t stocked = page_stock_bytes(slot);

    for (struct thread_stock *stocks = all_stocks; stocks != NULL; stocks = stocks->next) {
        for (struct byte_stock *stock = NULL; (stock = next_grant(stocks, subtree, stock)) != NULL;)
            stocked += byte_stock_balance(stock);
    }
    usage = txn_read_wide(&ledger_group(slot)->usage);
    stocks_unlock_all();
    return sub_or_zero(usage, stocked);
}

void stocks_reset_after_fork(bool has_new_rows)
{
    for (struct thread_stock *stocks = all_stocks; stocks != NULL; stocks = stocks->next) {
        for (struct byte_stock *stock = stocks->table; stock <= &stocks->table[stocks->mask];
             stock++) {
            byte_stock_recover(stock);
            if (has_new_rows)
                stock->group = 0;
        }
        if (stocks != this_task.stocks)
            thread_stock_empty(stocks);
    }
    if (has_new_rows)
        drain_all_stock(ROOT_GROUP);
}
