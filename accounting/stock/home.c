#include "accounting/stock/home.h"

#include "accounting/stock/drain.h"

struct home this_home;

void home_start(const struct home_request *request)
{
    this_home.is_supervised = request->is_supervised;
    if ((request->ledger_path != NULL || request->group_path != NULL) && join_at_start(request))
        return;
    if (!ledger_use_private())
        report_and_exit("cannot map memory to start");
    group_format_ledger();
    this_home.group = group_handle(ROOT_GROUP);
    row_open(this_home.group, ROW_HOME, &this_home.row);
}

void home_before_fork(void)
{
    home_ensure_joined();
    reap_if_due();
    stocks_lock_all();
    global_lock(RANK_OBJ_CGROUPS);
    global_lock(RANK_REAPER);
    if (ledger_is_shared())
        join_before_fork();
    else
        global_lock(RANK_LEDGER);
    global_lock(RANK_STATS);
}

void home_after_fork(bool in_child)
{
    global_unlock(RANK_STATS);
    global_unlock(RANK_LEDGER);
    global_unlock(RANK_REAPER);
    global_unlock(RANK_OBJ_CGROUPS);
    stocks_unlock_all();
    if (ledger_is_shared())
        join_after_fork(in_child);
    else if (in_child)
        stocks_reset_after_fork();
}
