/*
 * grant.h: a grant is a stock's permission to hold prepaid bytes.
 *
 * A stock opens its grant before it charges the counters, and closes it after it has given
 * everything back. So while a subtree has no open grant, its usage is exact.
 *
 * A group that is past its limit has only stocks of threads that may pass it. These go straight
 * to the counters, because a page stock would keep the usage past the limit after they close.
 */
#ifndef ACCOUNTING_STOCK_GRANT_H
#define ACCOUNTING_STOCK_GRANT_H

#include "accounting/stock/obj_cgroup.h"

struct grant {
    uint64_t limit;          /* The most that one stock may hold. */
    uint64_t overrun_levels; /* The level_bit of each group whose max it is past. */
    uint64_t overrun_usage;  /* The lowest usage among those groups. */
    bool uses_overdraft;     /* One of them does more than count. */
};

/* Whether the group is past its limit already, and lets the calling thread go further. */
bool group_is_overrun(uint32_t slot);

/*
 * What the calling thread's stock may have now. The limit is 0 in a drain, for a dying owner, and
 * near a limit. It is 0 past a limit too, unless `may_overrun` and group_is_overrun.
 */
struct grant grant_terms(const struct obj_cgroup *objcg, bool may_overrun);

/* A drain must wait for a grant that is open already. Any other opener asks for the terms again. */
void grant_open(const struct obj_cgroup *objcg);
void grant_close(const struct obj_cgroup *objcg);

/* The lowest group whose room is too small for a stock that serves such objects, or 0. */
uint32_t grant_cramped_level(const struct obj_cgroup *objcg, uint64_t object_bytes);

/* The subtree's owners that may have a grant. Their number, or UINT32_MAX if above `capacity`. */
uint32_t grant_holders_below(uint32_t top, owner_id *ids, uint32_t capacity);

/* One subtree at a time, under the drain lock. Slot 0 resumes. */
void grant_suspend(uint32_t slot);

#endif
