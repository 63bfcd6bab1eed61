/*
 * thread_stock.h: a thread's byte stocks, one for each tenant it serves, and its current group.
 *
 * The table is indexed by owner. It grows when tenants keep evicting each other, so that a pool
 * thread can rotate through thousands without reaching the counters. Large tables come out of one
 * allowance for the process. A thread_stock is never freed: it passes to a later thread. Unless
 * noted, only its thread may call.
 */
#ifndef ACCOUNTING_STOCK_THREAD_STOCK_H
#define ACCOUNTING_STOCK_THREAD_STOCK_H

#include "accounting/stock/byte_stock.h"
#include "base/lock.h"

#define THREAD_STOCK_FIRST_COUNT 8
#define THREAD_STOCK_MAX_COUNT 16384

/* Any table may grow to the first size. The larger ones together have the second. */
#define THREAD_STOCK_SMALL_COUNT 256
#define THREAD_STOCK_LARGE_TOTAL (8 * THREAD_STOCK_MAX_COUNT)

struct thread_stock {
    /* Written by the thread; the table, under the lock. */
    struct byte_stock **current; /* Where the stock that pays for malloc is named. */
    struct byte_stock *parked;   /* That place, while no thread is bound. */
    struct heap *first_heap;     /* For a stock that has just been attached. */
    struct byte_stock *table;
    uint32_t mask;
    uint32_t eviction_count;
    uint32_t kills_swept;

    struct lock lock;          /* Guards the stocks in the table. */
    struct thread_stock *next; /* Set once, by drain_register. */
};

/* The place of `owner` in the table. Another owner's stock may be there. */
FAST_PATH struct byte_stock *thread_stock_place(const struct thread_stock *stocks, owner_id owner)
{
    return &stocks->table[owner & stocks->mask];
}

/* The stock of a live group, if the thread has one. */
FAST_PATH struct byte_stock *thread_stock_find(const struct thread_stock *stocks, cgm_group group)
{
    const struct mem_cgroup *memcg = mem_cgroup_at(handle_slot(group));

    if (unlikely(memcg == NULL || group == 0))
        return NULL;

    struct byte_stock *stock = thread_stock_place(stocks, load_relaxed(&memcg->owner));

    if (unlikely(stock->group != group || !group_is_live(ledger_group(handle_slot(group)))))
        return NULL;
    return stock;
}

static inline struct obj_cgroup *thread_stock_objcg(const struct thread_stock *stocks)
{
    return obj_cgroup_at((*stocks->current)->owner);
}

static inline bool thread_stock_is_killed(const struct thread_stock *stocks)
{
    return group_is_killed(obj_cgroup_slot(thread_stock_objcg(stocks)));
}

static inline void thread_stock_lock(struct thread_stock *stocks)
{
    lock_take(&stocks->lock, RANK_THREAD_STOCK);
}

static inline void thread_stock_unlock(struct thread_stock *stocks)
{
    lock_release(&stocks->lock, RANK_THREAD_STOCK);
}

/* On zeroed memory. It has no current group until thread_stock_switch. */
bool thread_stock_init(struct thread_stock *stocks, struct heap *first_heap);

/* Names the current stock in `place` from now on: a thread-local, which is the quickest to read. */
static inline void thread_stock_bind(struct thread_stock *stocks, struct byte_stock **place)
{
    *place = *stocks->current;
    stocks->current = place;
}

void thread_stock_switch(struct thread_stock *stocks, struct obj_cgroup *objcg);

/* Under the lock. Evicts another tenant if need be; NULL if that would be the current one. */
struct byte_stock *thread_stock_attach(struct thread_stock *stocks, struct obj_cgroup *objcg);

/* Moves from a dying group, unless it was killed, to a live ancestor. Returns 0 or an errno. */
int thread_stock_leave_dying(struct thread_stock *stocks);

/* Lets go of one dying obj_cgroup and its base, or of all. */
void thread_stock_forget(struct thread_stock *stocks, owner_id owner);
void thread_stock_sweep(struct thread_stock *stocks);

/* Gives everything back, and unbinds. For a thread that is ending, or did not survive a fork. */
void thread_stock_empty(struct thread_stock *stocks);

#endif
