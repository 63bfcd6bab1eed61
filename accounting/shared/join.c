#include "accounting/shared/join.h"

#include "accounting/shared/attach.h"
#include "accounting/shared/deleted.h"
#include "accounting/shared/file.h"
#include "accounting/shared/member.h"
#include "accounting/shared/notes.h"
#include "accounting/shared/reaper.h"
#include "accounting/shared/tree_copy.h"
#include "accounting/stock/drain.h"
#include "accounting/stock/home.h"
#include "accounting/stock/task.h"
#include "base/os.h"
#include "base/syscall.h"
#include "base/text.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* A process with a limit on its address space can spare this fraction of it for the file. */
#define ADDRESS_SPACE_DIVISOR 8

/* The parent of a fork sets these for its child, while it holds every lock. */
static struct claim child_claim;
static uint32_t child_home_row;

static bool file_would_crowd(void)
{
    return os_limit(RLIMIT_AS) / ADDRESS_SPACE_DIVISOR < sizeof(struct ledger_file);
}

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
    int error = row_create_group(this_home.group, NULL, false, &creator_row);

    if (error != 0)
        return error;

    cgm_group child = group_handle(cell_read(&ledger_row(creator_row)->group));

    error = row_open(child, ROW_HOME, &row);
    row_close(creator_row);
    if (error != 0)
        return error;
    row_close(this_home.row);
    this_home.group = child;
    this_home.row = row;
    return 0;
}

static int settle(const char *path, bool wants_own_group)
{
    /* Hold the group before reaping: after exec, the program we replaced may be its only user. */
    int error = group_find(group_handle(ROOT_GROUP), path, &this_home.group);

    if (error == 0)
        error = obj_cgroup_open_row(this_home.group, ROW_HOME, &this_home.row);
    reap_some();
    if (error == 0 && wants_own_group) {
        error = move_into_new_child();
        /* ENOENT means that another process removed the new group before we could enter it. */
        if (error == ENOENT || reap_to_retry(error))
            error = move_into_new_child();
    }
    return error;
}

/* A job must not lose its commands at a logout. Its limits went with the file, so we say so. */
static bool goes_on_after_deletion(void)
{
    if (!ledger_file_was_deleted())
        return false;
    report("the ledger \"%s\" was deleted, so its groups do not limit this process",
           ledger_file_path());
    return true;
}

static bool join(const struct home_request *request)
{
    const char *path = request->group_path != NULL ? request->group_path : "/";
    const char *given = request->supervised_group_path;

    if (this_home.is_supervised && (os_is_sandboxed() || file_would_crowd()))
        return false;

    /* A new file would have no group but the root. */
    bool is_root = path[strspn(path, "/.")] == '\0';
    int descriptor = ledger_file_choose(request->ledger_path, request->runtime_directory, is_root);

    if (descriptor == -ENOENT && (this_home.is_supervised || goes_on_after_deletion()))
        return false;
    if (descriptor == -ENOENT && !is_root)
        report_and_exit(
            "CGMALLOC_GROUP \"%s\": no such group: the ledger \"%s\" is missing; it may "
            "have been deleted at logout, or be outside this mount namespace",
            path, ledger_file_path());
    if (descriptor < 0 || !ledger_file_attach(descriptor) || !member_take(member_claim()) ||
        !member_check_lock()) {
        if (!this_home.is_supervised)
            ledger_file_give_up();
        return false;
    }

    int error = settle(path, request->wants_own_group);

    /* The supervisor's own group cannot be a typing mistake: the file has been replaced. */
    if (this_home.is_supervised && (error == ENOSPC || (given != NULL && strcmp(path, given) == 0)))
        return error == 0;
    if (error != 0 && !(error == ENOENT && goes_on_after_deletion()))
        fail_to_settle(path, error);
    return error == 0;
}

bool join_at_start(const struct home_request *request)
{
    if (join(request))
        return true;
    member_resign();
    ledger_file_unmap();
    return false;
}

static uint32_t *fork_row_of(const struct obj_cgroup *objcg)
{
    return &local_chunk(objcg->id)->fork_rows[objcg->id % LOCAL_CHUNK_COUNT];
}

/* Gives each row that outlasts a fork its successor, which switch_to_new_rows puts in its place. */
static int make_new_rows(int (*make)(cgm_group group, uint32_t row, uint32_t *successor))
{
    FOR_EACH_OBJ_CGROUP (objcg) {
        int error = make(objcg->group, objcg->row, fork_row_of(objcg));

        if (error == 0 && obj_cgroup_has_own_slabs(objcg))
            error = make(objcg->group, objcg->slabs->pages_row, &objcg->slabs->fork_pages_row);
        if (error != 0)
            return error;
    }
    return 0;
}

static int copy_for_child(cgm_group group, uint32_t row, uint32_t *copy)
{
    (void)group;
    for (struct txn txn;;) {
        txn_begin_read(&txn);

        int error = row_inherit(&txn, row, child_claim.member, copy);

        if (error == EAGAIN)
            page_counter_bill_row(&txn, ledger_row(row));
        if (txn_end_locked(&txn, error == EAGAIN ? 0 : error) && error != EAGAIN)
            return error;
    }
}

/* The parent copies the rows, because it may exit before the child has run at all. */
void join_before_fork(void)
{
    child_claim = member_claim();
    global_lock(RANK_LEDGER);
    if (child_claim.error == 0)
        child_claim.error = copy_for_child(this_home.group, this_home.row, &child_home_row);
    if (child_claim.error == 0)
        child_claim.error = make_new_rows(copy_for_child);
}

/* Explicit charges and reports stay with the process that made them. */
static void switch_to_new_rows(void)
{
    FOR_EACH_OBJ_CGROUP (objcg) {
        objcg->row = *fork_row_of(objcg);
        if (obj_cgroup_has_own_slabs(objcg))
            objcg->slabs->pages_row = objcg->slabs->fork_pages_row;
        store_relaxed(&objcg->explicit_row, 0);
        store_relaxed(&objcg->unmanaged_row, 0);
        store_relaxed(&objcg->is_retired, true);
        if (this_task.stocks != NULL)
            thread_stock_place(this_task.stocks, objcg->id)->group = 0;
    }
    stocks_reset_after_fork();
    drain_all_stock(ROOT_GROUP);
}

/* A child that could not join can still exec or exit, and tries again if it allocates. */
void join_after_fork(bool in_child)
{
    if (!in_child) {
        member_leave_to_child(child_claim);
    } else if (member_take(child_claim)) {
        this_home.row = child_home_row;
        switch_to_new_rows();
    }
}

static int open_unbilled(cgm_group group, uint32_t row, uint32_t *successor)
{
    (void)row;
    return row_open(group, ROW_UNBILLED, successor);
}

/* The parent's rows have moved on since the fork, so what we inherited is never billed to us. */
static int open_late_rows(void)
{
    int error = obj_cgroup_open_row(this_home.group, ROW_HOME, &this_home.row);

    return error != 0 ? error : make_new_rows(open_unbilled);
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

    if (!tree_copy_begin(&copy, ledger.file, true))
        return false;
    tree_copy_want_subtree(&copy, this_home.group);
    FOR_EACH_OBJ_CGROUP (objcg)
        tree_copy_want(&copy, objcg->group);
    if (!tree_copy_build(&copy))
        return false;
    tree_copy_end(&copy);
    member_resign();
    this_home.group = group_survivor(handle_slot(this_home.group));
    return open_late_rows() == 0;
}

static bool may_do_without_file(void)
{
    if (this_home.is_supervised)
        return true;
    if (!ledger_file_was_deleted())
        return false;
    /* A page stays mapped, from which our descendants can tell the same if our ancestors end. */
    SYSCALL(mremap, ledger.file, 0, os_page_bytes(), MREMAP_MAYMOVE);
    return true;
}

/* The child has one thread, because creating another joins first. */
void join_if_child(void)
{
    if (!member_must_join())
        return;
    if (!join_late() && !(may_do_without_file() && move_to_private_ledger()))
        ledger_file_give_up();
    switch_to_new_rows();
}

/* Another thread could be using the mapping, and the child of a vfork would take its parent's. */
void join_leave_if_crowded(void)
{
    if (!this_home.is_supervised || !ledger_is_shared() || !host_is_single_threaded() ||
        !file_would_crowd() ||
        (!member_must_join() && member_pid(ledger.self) != SYSCALL(getpid, 0)))
        return;
    if (!move_to_private_ledger())
        report_and_exit(
            "cannot map a private ledger under this limit on address space (ulimit -v)");
    switch_to_new_rows();
}
