#include "accounting/home.h"

#include "accounting/drain.h"
#include "ledger/file.h"
#include "ledger/reaper.h"

#include <errno.h>

/* Written at start-up and in the child of a fork, when there is one thread to read them. */
static cgm_group home;
static uint32_t home_row;

/* From the parent to the child, while all locks are held. */
static struct seat child_seat;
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
    uint32_t parent_row = home_row;
    int error = row_create_group(home, NULL, false, &creator_row);

    if (error != 0)
        return error;
    home = group_handle(cell_read(&ledger_row(creator_row)->group));
    error = row_open(home, ROW_HOME, &home_row);
    row_close(creator_row);
    row_close(parent_row);
    return error;
}

void home_start(const struct home_request *request)
{
    const char *path = request->group_path != NULL ? request->group_path : "/";

    if (request->ledger_path != NULL || request->group_path != NULL) {
        ledger_file_attach(request->ledger_path, request->runtime_directory);
        member_take(member_claim());
    } else if (ledger_use_private()) {
        group_format_ledger();
    } else {
        report_and_exit("cannot map memory to start");
    }

    /* Held before reaping: after exec, our former self may be the group's only user. */
    int error = group_find(group_handle(ROOT_GROUP), path, &home);

    if (error == 0)
        error = row_open(home, ROW_HOME, &home_row);
    reap_some();
    if (error == 0 && request->wants_own_group && ledger_is_shared())
        error = move_into_new_child();
    if (error != 0)
        fail_to_settle(path, error);
}

cgm_group home_group(void)
{
    return home;
}

static void lock_all(void)
{
    stocks_lock_all();
    obj_cgroup_lock();
    reaper_lock();
}

static void unlock_all(void)
{
    reaper_unlock();
    obj_cgroup_unlock();
    stocks_unlock_all();
}

/* The parent does this, because it may exit before the child has run at all. */
static void prepare_child_seat(void)
{
    child_seat = member_claim();
    if (child_seat.error == 0)
        child_seat.error = row_inherit(home_row, child_seat.member, &child_home_row);
    if (child_seat.error == 0)
        child_seat.error = obj_cgroup_copy_rows(child_seat.member);
}

static void take_child_seat(void)
{
    member_take(child_seat);
    home_row = child_home_row;
    obj_cgroup_inherit_all();
}

void home_before_fork(void)
{
    home_check_seat();
    lock_all();
    if (ledger_is_shared())
        prepare_child_seat();
    txn_lock();
    stat_lock();
}

void home_after_fork_in_parent(void)
{
    stat_unlock();
    txn_unlock();
    if (ledger_is_shared())
        member_leave_to_child(child_seat);
    unlock_all();
}

void home_after_fork_in_child(void)
{
    stat_unlock();
    txn_unlock();
    if (ledger_is_shared())
        take_child_seat();
    unlock_all();
    stocks_reset_after_fork();
}

/*
 * The parent's rows have moved on since the fork, so what this child inherited is unknown. It
 * would corrupt the parent's books by freeing, and has no budget of its own to allocate from.
 */
void home_find_own_seat(void)
{
    ledger_file_fail("a child of _Fork or clone must exec before it allocates", 0);
}
