/* tree.c: creating, finding, walking and removing groups. */
#include "accounting/charge.h"
#include "accounting/pressure/callback.h"
#include "accounting/pressure/events.h"
#include "accounting/shared/reaper.h"
#include "accounting/stock/drain.h"
#include "alloc/object/trim.h"
#include "api/api.h"
#include "base/name.h"
#include "base/resident.h"

#include <string.h>

cgm_group cgm_root(void)
{
    ensure_started();
    return group_handle(ROOT_GROUP);
}

cgm_group cgm_home(void)
{
    ensure_started();
    return this_home.group;
}

static int create(cgm_group parent, const char *name, unsigned flags, cgm_group *group)
{
    bool persist = (flags & CGM_PERSIST) != 0;
    AUTO_PUT struct obj_cgroup *objcg = NULL;
    uint32_t row;
    int error = row_create_group(parent, name, persist, &row);

    if (error != 0)
        return error;
    *group = group_handle(cell_read(&ledger_row(row)->group));
    if (flags & CGM_TENANT) {
        store_release(&ledger_annex(handle_slot(*group))->is_tenant, true);
        group_set_mark(handle_slot(*group), MARK_NO_INHERIT, true);
    }

    /* On a shared ledger the group lasts only while it has a user, so its creator becomes one. */
    if (ledger_is_shared() && !persist)
        error = obj_cgroup_open(*group, &objcg);
    row_close(row);
    return error == ENOENT ? 0 : error;
}

/* The ceiling never refuses metadata, which is all that a group is. So it is checked here. */
static bool is_under_ceiling(void *request, owner_id owner, struct shortage *shortage)
{
    (void)request;
    (void)owner;
    shortage->limit = CGM_REFUSED_BY_RESIDENT;
    return resident_bytes() < resident_max();
}

cgm_group cgm_create(cgm_group parent, const char *name, unsigned flags)
{
    int error = name == NULL ? 0 : name_check(name, strnlen(name, CGM_NAME_MAX + 1));
    cgm_group group = 0;

    api_begin();
    if (error != 0 || (flags & ~(CGM_PERSIST | CGM_TENANT)) != 0)
        return api_handle(error != 0 ? error : EINVAL, NULL);
    if (!charge_insist(&(struct charge){0}, is_under_ceiling, NULL))
        return 0;

    error = create(parent, name, flags, &group);
    if (reap_to_retry(error)) {
        obj_cgroup_sweep(UINT32_MAX);
        error = create(parent, name, flags, &group);
    }
    return api_handle(api_blame_os(error), &group);
}

int cgm_persist(cgm_group group)
{
    AUTO_PUT struct obj_cgroup *objcg = NULL;
    int error = api_open(group, &objcg);

    if (error == 0)
        store_release(&ledger_group(handle_slot(group))->options[OPTION_PERSIST], true);
    return api_status(error);
}

cgm_group cgm_find(cgm_group from, const char *path)
{
    cgm_group found = 0;

    api_begin();
    reap_for_read();
    return api_handle(path == NULL ? EINVAL : group_find(from, path, &found), &found);
}

/* Takes back the stocks, so that the last free is what releases the group. */
static void let_go_of(cgm_group removed)
{
    AUTO_PUT struct obj_cgroup *objcg = obj_cgroup_find(removed);

    callbacks_remove_all(removed);
    events_wake(handle_slot(removed));
    if (objcg == NULL)
        return;
    drain_all_stock(handle_slot(removed));
    if (this_task.stocks != NULL)
        thread_stock_forget(this_task.stocks, objcg->id);
}

static bool is_a_home(cgm_group group)
{
    return cell_read(&ledger_group(handle_slot(group))->homes) != 0;
}

/* The mark comes first, so that no thread sees the removal without it. */
static int mark_and_remove(cgm_group group)
{
    if (!group_exists(group))
        return ENOENT;
    group_set_mark(handle_slot(group), MARK_KILLED, true);

    int error = group_remove(group, UINT32_MAX);

    /* If a new child is in the way, the kill goes on, and another kill may rely on the mark. */
    if (error == EBUSY && is_a_home(group))
        group_set_mark(handle_slot(group), MARK_KILLED, false);
    return error;
}

static int remove_leaf(cgm_group group, uint32_t users_max, bool kills)
{
    uint32_t row = 0;

    ledger_prepare_rows();

    /* Removal needs a hold on the group. One that we have works even in a full ledger. */
    struct obj_cgroup *objcg = obj_cgroup_find(group);
    int error = objcg != NULL ? 0 : api_blame_os(row_open(group, ROW_OBJECTS, &row));
    uint64_t peak_bytes = error == 0 ? load_relaxed(&ledger_group(handle_slot(group))->peak) : 0;

    if (error == 0)
        error = kills ? mark_and_remove(group) : group_remove(group, users_max);
    if (error == 0)
        let_go_of(group);
    if (objcg != NULL)
        obj_cgroup_put(objcg);
    if (row != 0)
        row_close(row);
    trim_after_removal(error == 0 ? peak_bytes : 0);
    return error;
}

int cgm_remove(cgm_group group)
{
    api_begin();
    reap_all_now();
    return api_status(remove_leaf(group, UINT32_MAX, false));
}

int cgm_remove_unused(cgm_group group)
{
    api_begin();
    reap_all_now();

    AUTO_PUT struct obj_cgroup *objcg = obj_cgroup_find(group);

    /* Entering and leaving write nothing shared, so a thread may be in any group that has a row. */
    if (objcg == NULL)
        return api_status(remove_leaf(group, 1, false));
    return api_status(group_exists(group) ? EBUSY : ENOENT);
}

static cgm_group first_leaf(cgm_group group)
{
    for (cgm_group child; group_next_child(group, 0, &child) == 0;)
        group = child;
    return group;
}

int cgm_kill(cgm_group group)
{
    api_begin();
    reap_all_now();
    if (!group_exists(group))
        return api_status(ENOENT);
    for (cgm_group each = group; each != 0; each = group_next_in_subtree(group, each)) {
        if (handle_slot(each) == ROOT_GROUP || is_a_home(each))
            return api_status(EBUSY);
    }

    /* The subtree's threads may create and remove groups meanwhile, so each leaf is found anew. */
    while (group_exists(group)) {
        cgm_group leaf = first_leaf(group);
        int error = remove_leaf(leaf, UINT32_MAX, true);

        if (error != 0 && error != ENOENT && (error != EBUSY || is_a_home(leaf)))
            return api_status(error);
    }
    return 0;
}

cgm_group cgm_parent(cgm_group group)
{
    cgm_group parent;

    api_begin();
    return api_handle(group_get_parent(group, &parent), &parent);
}

cgm_group cgm_next_child(cgm_group parent, cgm_group previous)
{
    cgm_group child;

    api_begin();
    if (previous == 0 && cell_read(&ledger_group(handle_slot(parent))->first_child) != 0)
        reap_for_read();
    return api_handle(group_next_child(parent, previous, &child), &child);
}

static ssize_t describe(cgm_group group, char *buffer, size_t size, bool whole_path)
{
    if (buffer == NULL && size != 0)
        return api_status(EINVAL);

    struct text text = text_in(buffer, size);

    api_begin();
    return api_length(group_add_name(group, &text, whole_path), &text);
}

ssize_t cgm_name(cgm_group group, char *text, size_t size)
{
    return describe(group, text, size, false);
}

ssize_t cgm_path(cgm_group group, char *text, size_t size)
{
    return describe(group, text, size, true);
}
