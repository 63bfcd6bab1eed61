/*
 * charge.h: charges and uncharges, from the byte stock down to a refusal.
 *
 * A charge has two steps, so that the caller can fetch the memory in between. The first finds
 * room or refuses, and raises no counter. The second raises them. So a request that the kernel
 * or the ceiling refuses does not show in a peak or crowd out another. There are two exceptions,
 * which commit first and undo: a realloc that must move a span, and a cache with a constructor.
 *
 * Callers hold no lock, because either step may run shrinkers and hooks, which may allocate. A
 * refusal sets errno and the thread's last refusal. Otherwise errno is left alone.
 */
#ifndef ACCOUNTING_CHARGE_H
#define ACCOUNTING_CHARGE_H

#include "accounting/stock/task.h"
#include "accounting/stock/thread_stock.h"
#include "accounting/stock/tuning.h"
#include "base/hooks.h"

/* What an object of this usable size is charged. */
FAST_PATH size_t object_cost(size_t usable_bytes)
{
    return usable_bytes + CGM_OBJECT_OVERHEAD_BYTES;
}

struct charge {
    /* Set by the caller, who zeroes the rest. */
    struct thread_stock *stocks;   /* NULL to go straight to the counters. */
    owner_id owner;                /* Kept in use by the caller. OWNER_NONE: the thread's group. */
    struct counter_charge counter; /* Set `bytes`. A `row` of 0 stands for the owner's own row. */
    bool commits_at_once;          /* The first step does both, as the program runs in between. */

    bool is_prepaid;        /* The first step has charged the bytes, so the second does nothing. */
    uint32_t last_refuser;  /* The group that last counted a max event for this charge. */
    uint16_t attempt;       /* Rounds of shrinkers and hooks so far. */
    uint8_t trim_round;     /* Trims that have stopped short so far. */
    uint8_t trimmed_height; /* How far up free memory has all gone back, since those last ran. */
    uint8_t awaited_limit;  /* The limit of last_refuser that it waits at. Its hooks have run. */
    uint64_t appealed_ms;   /* See appeal in hooks.h. */
};

NOINLINE bool charge_begin_slow(struct charge *charge);
NOINLINE bool charge_commit_slow(struct charge *charge);

/* Does both steps at once if the thread's stock has the bytes. Only then it fills in the owner. */
FAST_PATH bool charge_try_stock(struct charge *charge)
{
    if (charge->stocks == NULL || charge->counter.bytes > TRY_CHARGE_MAX_BYTES)
        return false;

    owner_id owner =
        charge->owner != OWNER_NONE ? charge->owner : (*charge->stocks->current)->owner;
    struct byte_stock *stock = thread_stock_place(charge->stocks, owner);

    charge->is_prepaid =
        stock->owner == owner && byte_stock_try_charge(stock, charge->counter.bytes);
    if (charge->is_prepaid)
        charge->owner = owner;
    return charge->is_prepaid;
}

/* Fills in the owner. If it succeeds, charge_commit or charge_cancel must follow. */
FAST_PATH bool charge_begin(struct charge *charge)
{
    return charge->is_prepaid || charge_try_stock(charge) || charge_begin_slow(charge);
}

/* Can be refused only if another thread or process has taken the room meanwhile. */
FAST_PATH bool charge_commit(struct charge *charge)
{
    return charge->is_prepaid || charge_commit_slow(charge);
}

SLOW_PATH void charge_cancel(struct charge *charge);

/* One try at what `request` describes, for `owner`. On failure, the shortage says why. */
typedef bool attempt_fn(void *request, owner_id owner, struct shortage *shortage);

/*
 * The next thing that can be done about a shortage: giving back free memory, shrinkers and hooks,
 * and then the limit's policy. True to try again. False once it has recorded the refusal.
 */
SLOW_PATH bool charge_relieve(struct charge *charge, struct shortage shortage);

/* The one loop for every kind of limit. */
FAST_PATH bool charge_insist(struct charge *charge, attempt_fn *attempt, void *request)
{
    struct shortage shortage = {.charge = charge};

    while (unlikely(!attempt(request, charge->owner, &shortage))) {
        if (!charge_relieve(charge, shortage))
            return false;
    }
    if (unlikely(charge->appealed_ms != 0))
        appeal_withdraw(&charge->appealed_ms);
    return true;
}

/* One try for a ROW_PAGES. Unless it is 0, `from_row` gives up as much in the same step. */
bool charge_pages(uint32_t row, uint32_t from_row, uint64_t bytes, struct shortage *shortage);

/*
 * The language's runtime ends the process if it is refused. So a tenant that has no room for it
 * records no refusal, and the caller asks the owner that this gives a reference to. Else NULL.
 */
SLOW_PATH struct obj_cgroup *charge_take_home(void);

/* Returns true, with the refusal recorded, if the calling thread is in a killed group. */
SLOW_PATH bool charge_refuse_killed_thread(void);

/*
 * The fast path asks no questions, so stocks that came out of an overdraft are closed wherever the
 * thread may lose the right to them: as a no-fail scope ends or is put aside, or a strict one
 * begins.
 */
void overdraft_close_stocks(void);

/* The one way to lower the thread's nofail_depth. */
static inline void nofail_set_depth(uint32_t depth)
{
    this_task.nofail_depth = depth;
    if (depth == 0)
        overdraft_close_stocks();
}

/* Takes back a charge that was committed. */
SLOW_PATH void charge_undo(const struct charge *charge);

NOINLINE void uncharge_trim(struct thread_stock *stocks, struct byte_stock *stock, size_t bytes);

/* `stocks` is NULL for a thread that has none. */
NOINLINE void uncharge_slow(struct thread_stock *stocks, owner_id owner, size_t bytes);

FAST_PATH void uncharge(struct thread_stock *stocks, owner_id owner, size_t bytes)
{
    struct byte_stock *stock = thread_stock_place(stocks, owner);

    if (unlikely(stock->owner != owner))
        uncharge_slow(stocks, owner, bytes);
    else if (!byte_stock_credit(stock, bytes))
        uncharge_trim(stocks, stock, bytes);
}

#endif
