#include "accounting/stock/overdraft.h"

#include "accounting/stock/home.h"
#include "accounting/stock/thread_stock.h"

void overdraft_close_stocks_slow(void)
{
    struct thread_stock *stocks = this_task.stocks;

    this_task.has_overdraft_stock = false;
    this_task.overrun_count = 0;
    if (stocks == NULL)
        return;
    home_ensure_joined();
    thread_stock_lock(stocks);
    for (uint32_t i = 0; i <= stocks->mask; i++) {
        if (stocks->table[i].may_overrun)
            byte_stock_close(&stocks->table[i]);
    }
    thread_stock_unlock(stocks);
}
