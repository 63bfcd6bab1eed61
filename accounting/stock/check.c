#include "accounting/stock/check.h"

#include "accounting/stock/drain.h"
#include "accounting/stock/page_stock.h"
#include "accounting/stock/task.h"

static const char *check_bounds(const struct byte_stock *stock)
{
    int64_t used = load_relaxed(&stock->used);
    int64_t used_max = load_relaxed(&stock->used_max);
    int64_t used_min = load_relaxed(&stock->used_min);

    if (used > stock->granted)
        return "a byte stock has spent more than its grant";
    if (stock->has_grant && byte_stock_seems_open(stock))
        return used_max == stock->granted && used_min == used_max - stock->window_bytes &&
                       used >= used_min
                   ? NULL
                   : "an open byte stock's bounds do not match its grant";
    if (used_max != INT64_MIN || used_min != INT64_MAX)
        return "a byte stock that is not open can be used";
    return !stock->has_grant && used != stock->granted ? "a closed byte stock holds bytes" : NULL;
}

static const char *check_stock(const struct thread_stock *stocks, const struct byte_stock *stock)
{
    if (stock->owner == OWNER_NONE)
        return !stock->has_grant && (stocks != this_task.stocks || stock != *stocks->current)
                   ? NULL
                   : "a byte stock with no owner is in use";

    const struct obj_cgroup *objcg = obj_cgroup_at(stock->owner);

    if (thread_stock_place(stocks, stock->owner) != stock)
        return "a byte stock is in the wrong place";
    if (objcg->row == 0 || load_relaxed(&objcg->references) == 0)
        return "a byte stock names a released obj_cgroup";
    if (stock->group != 0 && stock->group != objcg->group)
        return "a byte stock and its obj_cgroup name different groups";
    if (byte_stock_balance(stock) > row_bytes(objcg->row))
        return "a byte stock holds more than was charged";
    return check_bounds(stock);
}

const char *accounting_check(void)
{
    const char *fault = NULL;
    const struct thread_stock *stocks = stocks_lock_all();
    uint32_t grant_count = page_stocks_visit(ROOT_GROUP, false).grant_count;

    for (; stocks != NULL; stocks = stocks->next) {
        for (uint32_t i = 0; fault == NULL && i <= stocks->mask; i++) {
            fault = check_stock(stocks, &stocks->table[i]);
            grant_count += stocks->table[i].has_grant;
        }
    }
    if (fault == NULL && grant_count != grants_open(grant_history(ROOT_GROUP)))
        fault = "the count of open grants is wrong";
    stocks_unlock_all();
    return fault;
}
