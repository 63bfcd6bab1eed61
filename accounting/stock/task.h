/* task.h: what accounting knows about the calling thread. */
#ifndef ACCOUNTING_STOCK_TASK_H
#define ACCOUNTING_STOCK_TASK_H

#include "base/compiler.h"

#include <cgmalloc.h>

struct task {
    struct thread_stock *stocks; /* NULL until the thread needs them, and once it has ended. */
    cgm_group refuser;
    cgm_refusal refusal;
    uint32_t nofail_depth;
    uint32_t strict_depth;
    uint64_t overdraft_count;    /* Charges that were granted out of an overdraft. */
    uint32_t overrun_count;      /* Exact charges past a limit, up to what earns a stock. */
    uint32_t cramped_miss_count; /* These two are drain_if_cramped's. */
    uint32_t cramped_drain_count;
    uint32_t home_offers;     /* Calls in progress that will ask charge_take_home if refused. */
    bool has_overdraft_stock; /* See overdraft_close_stocks. */
    bool turns_to_home;       /* See charge_take_home. */
    bool is_probing;          /* A charge that does not fit fails with no event and no callback. */
};

INTERNAL THREAD_LOCAL struct task this_task;

/* Whether the thread may use the overdraft of a group with this cgm_at_max. */
static inline bool task_may_overdraw(unsigned policy)
{
    return this_task.nofail_depth != 0 ||
           (policy == CGM_AT_MAX_OVERDRAW && this_task.strict_depth == 0);
}

/* The one way to fail for lack of memory: records the reason and sets errno. */
SLOW_PATH void task_refuse(cgm_refusal refusal, cgm_group refuser);

#endif
