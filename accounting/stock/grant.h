/*
 * grant.h: a grant is a stock's permission to hold prepaid bytes.
 *
 * A stock opens its grant before it charges the counters, and closes it after it has given
 * everything back. So while a subtree has no open grant, its usage is exact.
 */
#ifndef ACCOUNTING_STOCK_GRANT_H
#define ACCOUNTING_STOCK_GRANT_H

#include "accounting/stock/obj_cgroup.h"

/* The most that one stock may hold now. 0 near a limit, in a drain, or for a dying owner. */
uint64_t grant_limit(const struct obj_cgroup *objcg);

/* Fails only if a drain has just begun. */
bool grant_try_open(const struct obj_cgroup *objcg);

/* For a caller that has a grant open already. Any drain must wait for that one, so this cannot
 * fail. */
void grant_open_another(const struct obj_cgroup *objcg);
void grant_close(const struct obj_cgroup *objcg);

/* Changes whenever a grant opens or closes in the subtree. */
uint64_t grant_history(uint32_t slot);

static inline uint32_t grants_open(uint64_t history)
{
    return (uint32_t)history;
}

/* One subtree at a time, under the drain lock. Slot 0 resumes. */
void grant_suspend(uint32_t slot);

#endif
