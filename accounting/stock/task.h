/* task.h: what accounting knows about the calling thread. */
#ifndef ACCOUNTING_STOCK_TASK_H
#define ACCOUNTING_STOCK_TASK_H

#include "accounting/stock/thread_stock.h"

struct task {
    struct thread_stock *stocks; /* NULL until the thread needs them, and once it has ended. */
    cgm_group refuser;
    cgm_refusal refusal;
    uint32_t nofail_depth;
    uint32_t strict_depth;
    uint64_t overdraft_count; /* Requests that were granted out of an overdraft. */
    bool is_probing;          /* A charge that does not fit fails with no event and no callback. */
};

INTERNAL THREAD_LOCAL struct task this_task;

/* The one way to fail for lack of memory: records the reason and sets errno. */
SLOW_PATH void task_refuse(cgm_refusal refusal, cgm_group refuser);

#endif
