/*
 * overdraft.h: stocks that a thread has paid for out of an overdraft.
 *
 * The fast path asks no questions, so they are closed wherever the thread may lose the right to
 * spend them: where a no-fail scope ends or is put aside, and where a strict one begins.
 */
#ifndef ACCOUNTING_STOCK_OVERDRAFT_H
#define ACCOUNTING_STOCK_OVERDRAFT_H

#include "accounting/stock/task.h"

SLOW_PATH void overdraft_close_stocks_slow(void);

/* The caller holds no lock. */
static inline void overdraft_close_stocks(void)
{
    if (unlikely(this_task.has_overdraft_stock))
        overdraft_close_stocks_slow();
}

/* The one way to lower the thread's nofail_depth. */
static inline void nofail_set_depth(uint32_t depth)
{
    this_task.nofail_depth = depth;
    if (depth == 0)
        overdraft_close_stocks();
}

#endif
