#include "accounting/stock/home.h"

#include "accounting/ledger/attach.h"
#include "accounting/ledger/file.h"
#include "accounting/ledger/reaper.h"
#include "accounting/stock/drain.h"
#include "base/stat.h"

#include <errno.h>

/* Written at start-up and in the child of a fork, when there is one thread to read them. */
static cgm_group home;
static uint32_t home_row;

/* The parent of a fork sets these for its child, while it holds every lock. */
static struct claim child_claim;
static uint32_t child_home_row;

static _Noreturn void fail_to_settle(const char *path, int error)
{
    const char *cause = error == ENOENT   ? "no such group"
                        : error == EINVAL ? "not a valid path"
                        : error == EMLINK ? "the tree is too deep for another level"
                        : error == ENOSPC ? "the ledger or its filesystem is full"
                                          : error_text(error);

    report_and_exit("CGMALLOC_GROUP \"%s\": %s", path, cause);
}

static int move_into_new_child(void)
{
    uint32_t creator_row;
    uint32_t row;
    int error = row_create_group(home, NULL, false, &creator_row);

    if (error != 0)
        return error;

    cgm_group child = group_handle(cell_read(&ledger_row(creator_row)->group));

    error = row_open(child, ROW_HOME, &row);
    row_close(creator_row);
    if (error != 0)
        return error;
    row_close(home_row);
    home = child;
    home_row = row;
    return 0;
}

void home_start(const struct home_request *request)
{
    const char *path = request->group_path != NULL ? request->group_path : "/";

    if (request->ledger_path != NULL || request->group_path != NULL) {
        ledger_file_attach(request->ledger_path, request->runtime_directory);
        member_take(member_claim());
        member_check_lock();
    } else if (ledger_use_private()) {
        group_format_ledger();
    } else {
        report_and_exit("cannot map memory to start");
    }

    /* Hold the group before reaping: after exec, the program we replaced may be its only user. */
    int error = group_find(group_handle(ROOT_GROUP), path, &home);

    if (error == 0)
        error = obj_cgroup_open_row(home, ROW_HOME, &home_row);
    reap_some();
    if (error == 0 && request->wants_own_group && ledger_is_shared()) {
        error = move_into_new_child();
        /* ENOENT means that another process removed the new group before we could enter it. */
        if (error == ENOENT || reap_to_retry(error))
            error = move_into_new_child();
    }
    if (error != 0)
        fail_to_settle(path, error);
}

cgm_group home_group(void)
{
    return home;
}

static void unlock_all(void)
{
    global_unlock(RANK_REAPER);
    global_unlock(RANK_OBJ_CGROUPS);
    stocks_unlock_all();
}

void home_before_fork(void)
{
    home_ensure_joined();
    reap_if_due();
    stocks_lock_all();
    global_lock(RANK_OBJ_CGROUPS);
    global_lock(RANK_REAPER);
    if (ledger_is_shared())
        child_claim = member_claim();
    global_lock(RANK_LEDGER);
    /* The parent copies the rows, because it may exit before the child has run at all. */
    if (ledger_is_shared() && child_claim.error == 0)
        child_claim.error = row_inherit(home_row, child_claim.member, &child_home_row);
    if (ledger_is_shared() && child_claim.error == 0)
        child_claim.error = obj_cgroup_copy_rows(child_claim.member);
    global_lock(RANK_STATS);
}

void home_after_fork_in_parent(void)
{
    global_unlock(RANK_STATS);
    global_unlock(RANK_LEDGER);
    if (ledger_is_shared())
        member_leave_to_child(child_claim);
    unlock_all();
}

/* A child that could not join can still exec or exit, and tries again if it allocates. */
void home_after_fork_in_child(void)
{
    global_unlock(RANK_STATS);
    global_unlock(RANK_LEDGER);
    unlock_all();
    if (ledger_is_shared()) {
        if (child_claim.error != 0) {
            member_give_up_claim(child_claim);
            return;
        }
        member_take(child_claim);
        home_row = child_home_row;
        obj_cgroup_inherit_all();
    }
    stocks_reset_after_fork();
}

/*
 * The parent's rows have moved on since the fork, so what this child inherited is unknown and
 * is never billed to it. The child has one thread, because creating another joins first.
 */
void home_join_late(void)
{
    member_take(member_claim());

    int error = obj_cgroup_open_row(home, ROW_HOME, &home_row);

    if (error == 0)
        error = obj_cgroup_open_unbilled_rows();
    if (error == ENOENT)
        ledger_file_fail("a child process joined too late: a group that it inherited is gone", 0);
    if (error != 0)
        ledger_file_fail("cannot join it: the ledger or its filesystem is full", 0);
    obj_cgroup_inherit_all();
    stocks_reset_after_fork();
}
