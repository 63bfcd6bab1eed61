/*
 * charge.h: charges and uncharges, from the byte stock down to a refusal.
 *
 * Callers hold no lock: a charge may run shrinkers and hooks, which may allocate. A refused
 * charge sets errno and the thread's last refusal; otherwise errno is left alone.
 */
#ifndef ACCOUNTING_CHARGE_H
#define ACCOUNTING_CHARGE_H

#include "accounting/stock/thread_stock.h"
#include "accounting/stock/tuning.h"

/* What an object of this usable size is charged. */
FAST_PATH size_t object_cost(size_t usable_bytes)
{
    return usable_bytes + CGM_OBJECT_OVERHEAD_BYTES;
}

NOINLINE owner_id charge_current_slow(struct thread_stock *stocks, size_t bytes);
NOINLINE bool charge_owner_slow(struct thread_stock *stocks, owner_id owner, size_t bytes);
NOINLINE void uncharge_trim(struct thread_stock *stocks, struct byte_stock *stock, size_t bytes);

/* `stocks` is NULL for a thread that has none. */
NOINLINE void uncharge_slow(struct thread_stock *stocks, owner_id owner, size_t bytes);

/* Charges the thread's group. Returns the owner for the new object, or OWNER_NONE. */
FAST_PATH owner_id charge_current(struct thread_stock *stocks, size_t bytes)
{
    if (bytes <= TRY_CHARGE_MAX_BYTES && byte_stock_try_charge(stocks->current, bytes))
        return stocks->current->owner;
    return charge_current_slow(stocks, bytes);
}

/* Charges more to an owner that the caller pins. */
FAST_PATH bool charge_owner(struct thread_stock *stocks, owner_id owner, size_t bytes)
{
    struct byte_stock *stock = thread_stock_place(stocks, owner);

    return (stock->owner == owner && bytes <= TRY_CHARGE_MAX_BYTES &&
            byte_stock_try_charge(stock, bytes)) ||
           charge_owner_slow(stocks, owner, bytes);
}

FAST_PATH void uncharge(struct thread_stock *stocks, owner_id owner, size_t bytes)
{
    struct byte_stock *stock = thread_stock_place(stocks, owner);

    if (unlikely(stock->owner != owner))
        uncharge_slow(stocks, owner, bytes);
    else if (!byte_stock_credit(stock, bytes))
        uncharge_trim(stocks, stock, bytes);
}

/* Charges a row of `objcg` with no stock. `from_row`, unless 0, gives up the same bytes. */
bool charge_exact(struct obj_cgroup *objcg, uint32_t row, uint32_t from_row, uint64_t bytes);

/* Whether some max is too small for `bytes` even in an empty group. */
bool charge_is_doomed(const struct obj_cgroup *objcg, uint64_t bytes);

/* Whether `bytes` would be refused or run shrinkers, as things stand. Changes nothing. */
bool charge_meets_pressure(const struct obj_cgroup *objcg, uint64_t bytes);

#endif
