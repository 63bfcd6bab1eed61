/*
 * drain.h: takes stocks back from every thread, running or asleep.
 *
 * Without membarrier, other threads' byte stocks are only poisoned, and come back at their
 * next call. Callers keep the group's slot in use.
 */
#ifndef ACCOUNTING_STOCK_DRAIN_H
#define ACCOUNTING_STOCK_DRAIN_H

#include "accounting/stock/thread_stock.h"

/* Makes a new thread_stock known to drains. It must never be freed. */
void drain_register(struct thread_stock *stocks);

void drain_all_stock(uint32_t slot);

/* Makes no system call, which a sandbox might forbid: other threads' stocks are only poisoned. */
void drain_gently(uint32_t slot);

/* After a miss for `bytes`. Now and then, drains a group whose stocks leave too little room. */
void drain_if_cramped(const struct obj_cgroup *objcg, uint64_t bytes);

/*
 * Repeats a charge that `refuser` had no room for. Returns 0, or the slot of a group that had none
 * at a moment when this process held no stock in that group's subtree.
 */
uint32_t drain_and_charge(struct counter_charge *charge, uint32_t refuser);

/* Usage less this process's stocks. Leaves them in place, but takes every thread's lock. */
uint64_t live_bytes(uint32_t slot);

/* Locks every thread's stocks. That stops all use of the page stocks too. Returns the first. */
struct thread_stock *stocks_lock_all(void);
void stocks_unlock_all(void);

/* In the child of a fork: empties the stocks of the vanished threads. */
void stocks_reset_after_fork(void);

#endif
