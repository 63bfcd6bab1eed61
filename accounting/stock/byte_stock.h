/*
 * byte_stock.h: one thread's prepaid bytes for one obj_cgroup.
 *
 * The balance is `granted - used`. While `used` stays between used_min and used_max, the thread
 * needs no lock. It stores `used`, and only then loads a bound.
 * A drainer poisons both bounds, runs membarrier, and only then loads `used`. So either
 * the thread sees the poison and settles under the lock, or the drainer sees the new `used`:
 * the fast path needs no barrier of its own. tests/accounting/spin checks this.
 *
 * All but the inline functions need the lock of the thread_stock that holds the stock.
 */
#ifndef ACCOUNTING_STOCK_BYTE_STOCK_H
#define ACCOUNTING_STOCK_BYTE_STOCK_H

#include "accounting/stock/obj_cgroup.h"
#include "base/lean.h"

struct byte_stock {
    /* Written by the thread alone. */
    _Alignas(CACHE_LINE_BYTES) _Atomic int64_t used;

    /* Written under the lock. Poisoned without a grant, and by a drainer. */
    _Atomic int64_t used_max;
    _Atomic int64_t used_min;

    /* Written by the thread under the lock. An owner holds a reference. */
    owner_id owner;
    int32_t scope_count; /* The thread's alone; added to the obj_cgroup's at the end. */
    cgm_group group;     /* 0 if the stock may not be entered. */
    struct heap *heap;   /* The allocator's, and the thread's alone: where this owner allocates. */

    /* Under the lock. */
    int64_t granted;
    uint32_t window_bytes; /* The largest balance that it keeps. */
    bool has_grant;        /* Without one, a balance can only belong to a call in progress. */
    bool may_overrun;      /* Its grant may be one that is past a limit. */
};

_Static_assert(sizeof(struct byte_stock) == CACHE_LINE_BYTES, "one line for each tenant");

/* The largest charge worth trying: above any grant, yet too small to overflow `used`. */
#define TRY_CHARGE_MAX_BYTES ((size_t)INT32_MAX)

FAST_PATH bool byte_stock_try_charge(struct byte_stock *stock, size_t bytes)
{
    int64_t used = load_stable(int64_t, &stock->used) + (int64_t)bytes;

    store_relaxed(&stock->used, used);
    compiler_barrier();
    if (likely(is_at_most(used, &stock->used_max)))
        return true;
    /* Undone before any lock is taken, because a drainer that holds it may be waiting for this. */
    store_relaxed(&stock->used, load_relaxed(&stock->used) - (int64_t)bytes);
    return false;
}

/* Always credits the stock. False if the caller must then call byte_stock_trim. */
FAST_PATH bool byte_stock_credit(struct byte_stock *stock, size_t bytes)
{
    int64_t used = load_relaxed(&stock->used) - (int64_t)bytes;

    store_relaxed(&stock->used, used);
    compiler_barrier();
    return likely(is_at_least(used, &stock->used_min));
}

/* A hint, for the stock's own thread. */
FAST_PATH bool byte_stock_seems_open(const struct byte_stock *stock)
{
    return load_relaxed(&stock->used_max) != INT64_MIN;
}

/* Likewise, and about the balance. */
static inline uint64_t byte_stock_seems_to_hold(const struct byte_stock *stock)
{
    int64_t used_max = load_relaxed(&stock->used_max);

    return used_max == INT64_MIN ? 0 : (uint64_t)(used_max - load_relaxed(&stock->used));
}

void byte_stock_attach(struct byte_stock *stock, struct obj_cgroup *objcg, struct heap *heap);
void byte_stock_detach(struct byte_stock *stock);

/*
 * A drain that saw a charge in progress leaves it paid, though the thread then undoes it. Other
 * threads may have been refused for those bytes, so the thread must claim them. False if none.
 */
bool byte_stock_claim(struct byte_stock *stock, size_t bytes);

/*
 * Charges through the page stock. If that cannot be done, leaves the stock closed and empty.
 * `*batch` becomes the charge that this made of the counters, if any.
 */
bool byte_stock_refill(struct byte_stock *stock, size_t bytes, struct counter_charge *batch);

/* The same after an exact charge of `bytes` that passed a limit: opens the stock there. */
bool byte_stock_overrun(struct byte_stock *stock, size_t bytes, struct counter_charge *batch);

void byte_stock_trim(struct byte_stock *stock, size_t freed_bytes);
void byte_stock_poison(struct byte_stock *stock);

/* Gives the balance back. Another thread must poison the stock and run the barrier first. */
void byte_stock_close(struct byte_stock *stock);

uint64_t byte_stock_balance(const struct byte_stock *stock);

#endif
