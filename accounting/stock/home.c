#include "accounting/stock/home.h"

#include "accounting/ledger/attach.h"
#include "accounting/ledger/file.h"
#include "accounting/ledger/file_map.h"
#include "accounting/ledger/member_pid.h"
#include "accounting/ledger/reaper.h"
#include "accounting/ledger/tree_copy.h"
#include "accounting/ledger/view.h"
#include "accounting/stock/drain.h"
#include "base/host.h"
#include "base/os.h"
#include "base/stat.h"
#include "base/syscall.h"

#include <errno.h>
#include <string.h>

/* Written at start-up and in the child of a fork, when there is one thread to read them. */
static cgm_group home;
static uint32_t home_row;
static bool is_supervised;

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

static int settle(const char *path, bool wants_own_group)
{
    /* Hold the group before reaping: after exec, the program we replaced may be its only user. */
    int error = group_find(group_handle(ROOT_GROUP), path, &home);

    if (error == 0)
        error = obj_cgroup_open_row(home, ROW_HOME, &home_row);
    reap_some();
    if (error == 0 && wants_own_group) {
        error = move_into_new_child();
        /* ENOENT means that another process removed the new group before we could enter it. */
        if (error == ENOENT || reap_to_retry(error))
            error = move_into_new_child();
    }
    return error;
}

/* Returns false only to a supervised process. */
static bool join(const struct home_request *request)
{
    const char *path = request->group_path != NULL ? request->group_path : "/";
    const char *given = request->supervised_group_path;

    if (is_supervised && (os_is_sandboxed() || ledger_file_would_crowd()))
        return false;

    /* A new file would have no group but the root. */
    bool is_root = path[strspn(path, "/.")] == '\0';
    int descriptor = ledger_file_choose(request->ledger_path, request->runtime_directory, is_root);

    if (descriptor == -ENOENT && !is_root && !is_supervised)
        report_and_exit(
            "CGMALLOC_GROUP \"%s\": no such group: the ledger \"%s\" is missing; it may "
            "have been deleted at logout, or be outside this mount namespace",
            path, ledger_file_path());
    if (descriptor < 0 || !ledger_file_attach(descriptor) || !member_take(member_claim()) ||
        !member_check_lock()) {
        if (!is_supervised)
            ledger_file_give_up();
        return false;
    }

    int error = settle(path, request->wants_own_group);

    /* The supervisor's own group cannot be a typing mistake: the file has been replaced. */
    if (is_supervised && (error == ENOSPC || (given != NULL && strcmp(path, given) == 0)))
        return error == 0;
    if (error != 0)
        fail_to_settle(path, error);
    return true;
}

void home_start(const struct home_request *request)
{
    is_supervised = request->is_supervised;
    if (request->ledger_path != NULL || request->group_path != NULL) {
        if (join(request))
            return;
        member_resign();
        ledger_file_forget();
        ledger_file_unmap();
    }
    if (!ledger_use_private())
        report_and_exit("cannot map memory to start");
    group_format_ledger();
    settle("/", false);
}

int home_view(const char *path)
{
    int error = ledger_is_shared() || obj_cgroup_last_id() != 0 ? EBUSY : ledger_view(path);

    return error != 0 ? error : settle("/", false);
}

bool home_is_supervised(void)
{
    return is_supervised;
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
        if (!member_take(child_claim))
            return;
        home_row = child_home_row;
        obj_cgroup_inherit_all();
    }
    stocks_reset_after_fork(ledger_is_shared());
}

/* The parent's rows have moved on since the fork, so what we inherited is never billed to us. */
static int open_late_rows(void)
{
    int error = obj_cgroup_open_row(home, ROW_HOME, &home_row);

    return error != 0 ? error : obj_cgroup_open_unbilled_rows();
}

static bool join_late(void)
{
    if (!member_take(member_claim()))
        return false;

    int error = open_late_rows();

    if (error == ENOENT)
        return ledger_file_fail("a child process joined too late",
                                "a group that it inherited is gone");
    return error == 0 || ledger_file_fail("cannot join it", "the ledger or its filesystem is full");
}

/* The program holds handles and objects, so the groups that it knows come along, with limits. */
static bool move_to_private_ledger(void)
{
    struct tree_copy copy;

    if (!tree_copy_from_mapped_file(&copy))
        return false;
    tree_copy_want_subtree(&copy, home);
    for (owner_id id = 1; id <= obj_cgroup_last_id(); id++) {
        if (obj_cgroup_at(id)->row != 0)
            tree_copy_want(&copy, obj_cgroup_at(id)->group);
    }
    if (!tree_copy_build(&copy))
        return false;
    tree_copy_end(&copy);
    member_resign();
    home = group_survivor(handle_slot(home));
    if (open_late_rows() != 0)
        return false;
    ledger_file_forget();
    return true;
}

static void switch_to_late_rows(void)
{
    obj_cgroup_inherit_all();
    stocks_reset_after_fork(true);
}

/* The child has one thread, because creating another joins first. */
void home_join_late(void)
{
    if (!join_late() && !(is_supervised && move_to_private_ledger()))
        ledger_file_give_up();
    switch_to_late_rows();
}

/* Another thread could be using the mapping, and the child of a vfork would take its parent's. */
void home_leave_if_crowded(void)
{
    if (!is_supervised || !ledger_is_shared() || !host_is_single_threaded() ||
        !ledger_file_would_crowd() ||
        (!member_must_join() && member_pid(ledger.self) != SYSCALL(getpid, 0)))
        return;
    if (!move_to_private_ledger())
        report_and_exit(
            "cannot map a private ledger under this limit on address space (ulimit -v)");
    switch_to_late_rows();
}
