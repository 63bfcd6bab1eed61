#include "accounting/stock/obj_cgroup.h"

#include "accounting/ledger/reaper.h"
#include "base/lock.h"
#include "base/os.h"
#include "base/resident.h"

#include <errno.h>

struct obj_cgroup *_Atomic obj_cgroup_chunks[OWNERS_MAX >> LOCAL_CHUNK_SHIFT];
struct mem_cgroup *_Atomic mem_cgroup_chunks[PRIVATE_GROUPS_MAX >> LOCAL_CHUNK_SHIFT];

static struct { /* Written under RANK_OBJ_CGROUPS. */
    _Alignas(CACHE_LINE_BYTES) owner_id last_id;
    owner_id first_free;
    uint32_t removals_swept;
    _Atomic uint32_t kill_count;
} table;

static bool is_in_use(const struct obj_cgroup *objcg)
{
    return objcg->row != 0;
}

static bool row_is_empty(uint32_t row)
{
    return row == 0 || row_bytes(row) == 0;
}

static void close_extra_row(_Atomic uint32_t *row)
{
    if (load_relaxed(row) != 0) {
        page_counter_uncharge(load_relaxed(row), row_bytes(load_relaxed(row)));
        row_close(load_relaxed(row));
    }
    store_relaxed(row, 0);
}

/*
 * The references are read last, because a thread that gives up bytes or a scope takes a reference
 * first, and cannot drop the last one while we hold the lock.
 */
static void release_if_unused(struct obj_cgroup *objcg)
{
    if (!row_is_empty(objcg->row) || !row_is_empty(load_relaxed(&objcg->explicit_row)) ||
        load_acquire(&objcg->scope_count) != 0 || load_acquire(&objcg->references) != 0)
        return;

    struct mem_cgroup *memcg = mem_cgroup_at(obj_cgroup_slot(objcg));

    if (load_relaxed(&memcg->owner) == objcg->id)
        store_relaxed(&memcg->owner, OWNER_NONE);
    close_extra_row(&objcg->explicit_row);
    close_extra_row(&objcg->unmanaged_row);
    row_close(objcg->row);
    objcg->row = 0;
    objcg->next_free = table.first_free;
    table.first_free = objcg->id;
}

static void put_locked(struct obj_cgroup *objcg)
{
    lock_assert_held(RANK_OBJ_CGROUPS);
    debug_assert(is_in_use(objcg) && load_relaxed(&objcg->references) != 0);
    if (atomic_fetch_sub_explicit(&objcg->references, 1, memory_order_acq_rel) == 1)
        release_if_unused(objcg);
}

/* Drops the reference that kept it for new objects. It is released once its bytes are freed. */
static void kill_locked(struct obj_cgroup *objcg)
{
    if (load_relaxed(&objcg->is_killed))
        return;
    store_relaxed(&objcg->is_killed, true);
    add_relaxed(&table.kill_count, 1);
    put_locked(objcg);
}

static bool is_newly_removed(const struct obj_cgroup *objcg)
{
    return !load_relaxed(&objcg->is_killed) && !group_is_live(ledger_group(obj_cgroup_slot(objcg)));
}

void obj_cgroup_put(struct obj_cgroup *objcg)
{
    uint32_t references = load_relaxed(&objcg->references);
    bool must_kill = is_newly_removed(objcg);

    /* Release pairs with the acquires in put_locked and release_if_unused. */
    while (references > 1 && !must_kill) {
        if (atomic_compare_exchange_weak_explicit(&objcg->references, &references, references - 1,
                                                  memory_order_release, memory_order_relaxed))
            return;
    }
    global_lock(RANK_OBJ_CGROUPS);
    if (must_kill)
        kill_locked(objcg);
    put_locked(objcg);
    global_unlock(RANK_OBJ_CGROUPS);
}

static void sweep_locked(uint32_t removals_to_ignore)
{
    uint32_t removals = cell_read(&ledger.header->removal_count);

    if (!ledger_is_shared() || removals - table.removals_swept <= removals_to_ignore)
        return;
    table.removals_swept = removals;
    for (owner_id id = 1; id <= table.last_id; id++) {
        if (is_in_use(obj_cgroup_at(id)) && is_newly_removed(obj_cgroup_at(id)))
            kill_locked(obj_cgroup_at(id));
    }
}

void obj_cgroup_sweep(void)
{
    global_lock(RANK_OBJ_CGROUPS);
    sweep_locked(0);
    global_unlock(RANK_OBJ_CGROUPS);
}

static bool map_mem_cgroups(uint32_t slot)
{
    FOR_EACH_LEVEL (level, slot) {
        if (mem_cgroup_at(level) == NULL)
            store_release(&mem_cgroup_chunks[level >> LOCAL_CHUNK_SHIFT],
                          os_map(LOCAL_CHUNK_COUNT * sizeof(struct mem_cgroup), 0, false));
        if (mem_cgroup_at(level) == NULL)
            return false;
    }
    return true;
}

static owner_id take_id(void)
{
    owner_id id = table.first_free;

    if (id != OWNER_NONE) {
        table.first_free = obj_cgroup_at(id)->next_free;
        return id;
    }
    id = table.last_id + 1;
    if (id == OWNERS_MAX)
        return OWNER_NONE;

    struct obj_cgroup *_Atomic *chunk = &obj_cgroup_chunks[id >> LOCAL_CHUNK_SHIFT];

    if (load_relaxed(chunk) == NULL)
        store_release(chunk, os_map(LOCAL_CHUNK_COUNT * sizeof(struct obj_cgroup), 0, false));
    if (load_relaxed(chunk) == NULL)
        return OWNER_NONE;
    resident_add(sizeof(struct obj_cgroup) + sizeof(struct mem_cgroup));
    table.last_id = id;
    return id;
}

static struct obj_cgroup *find_locked(cgm_group group)
{
    struct mem_cgroup *memcg = mem_cgroup_at(handle_slot(group));
    owner_id id = memcg == NULL ? OWNER_NONE : load_relaxed(&memcg->owner);

    return id != OWNER_NONE && obj_cgroup_at(id)->group == group ? obj_cgroup_at(id) : NULL;
}

int obj_cgroup_open_row(cgm_group group, enum row_kind kind, uint32_t *row)
{
    int error = row_open(group, kind, row);

    return reap_to_retry(error) ? row_open(group, kind, row) : error;
}

static int create_locked(cgm_group group, struct obj_cgroup **created)
{
    uint32_t row;
    int error = obj_cgroup_open_row(group, ROW_OBJECTS, &row);

    if (error != 0)
        return error;

    owner_id id = map_mem_cgroups(handle_slot(group)) ? take_id() : OWNER_NONE;

    if (id == OWNER_NONE) {
        row_close(row);
        return ENOMEM;
    }

    struct obj_cgroup *inherited = find_locked(group);
    struct obj_cgroup *objcg = obj_cgroup_at(id);

    objcg->group = group;
    objcg->id = id;
    objcg->row = row;
    store_relaxed(&objcg->references, 1);
    store_relaxed(&objcg->is_inherited, false);
    store_relaxed(&objcg->is_killed, false);
    store_relaxed(&mem_cgroup_at(handle_slot(group))->owner, id);
    if (inherited != NULL)
        kill_locked(inherited);
    *created = objcg;
    return 0;
}

int obj_cgroup_open(cgm_group group, struct obj_cgroup **objcg)
{
    global_lock(RANK_OBJ_CGROUPS);
    /* A sweep visits every id, so it waits for a number of removals in proportion to them. */
    sweep_locked(table.last_id / 4);
    *objcg = find_locked(group);

    int error = *objcg != NULL && !obj_cgroup_is_dying(*objcg) ? 0 : create_locked(group, objcg);

    if (error == 0)
        obj_cgroup_get(*objcg);
    global_unlock(RANK_OBJ_CGROUPS);
    return error;
}

int obj_cgroup_open_survivor(const struct obj_cgroup *dying, struct obj_cgroup **objcg)
{
    int error = ENOENT;

    /* Another thread can remove the survivor before we open it, but only once for each level. */
    for (unsigned tries = 0; error == ENOENT && tries <= CGM_DEPTH_MAX; tries++)
        error = obj_cgroup_open(group_survivor(obj_cgroup_slot(dying)), objcg);
    return error;
}

struct obj_cgroup *obj_cgroup_find(cgm_group group)
{
    global_lock(RANK_OBJ_CGROUPS);
    struct obj_cgroup *objcg = find_locked(group);

    if (objcg != NULL)
        obj_cgroup_get(objcg);
    global_unlock(RANK_OBJ_CGROUPS);
    return objcg;
}

struct obj_cgroup *obj_cgroup_find_id(owner_id id)
{
    global_lock(RANK_OBJ_CGROUPS);
    struct obj_cgroup *objcg = id <= table.last_id && is_in_use(obj_cgroup_at(id))
                                   ? obj_cgroup_get(obj_cgroup_at(id))
                                   : NULL;

    global_unlock(RANK_OBJ_CGROUPS);
    return objcg;
}

int obj_cgroup_extra_row(struct obj_cgroup *objcg, enum row_kind kind, uint32_t *row)
{
    _Atomic uint32_t *field = kind == ROW_EXPLICIT ? &objcg->explicit_row : &objcg->unmanaged_row;
    int error = 0;

    global_lock(RANK_OBJ_CGROUPS);
    *row = load_relaxed(field);
    if (*row == 0)
        error = obj_cgroup_open_row(objcg->group, kind, row);
    store_release(field, *row);
    global_unlock(RANK_OBJ_CGROUPS);
    return error;
}

owner_id obj_cgroup_last_id(void)
{
    return table.last_id;
}

uint32_t obj_cgroup_kill_count(void)
{
    return load_relaxed(&table.kill_count);
}

int obj_cgroup_copy_rows(uint32_t child_member)
{
    int error = 0;

    for (owner_id id = 1; error == 0 && id <= table.last_id; id++) {
        struct obj_cgroup *objcg = obj_cgroup_at(id);

        while (is_in_use(objcg) &&
               (error = row_inherit(objcg->row, child_member, &objcg->fork_row)) == EAGAIN)
            page_counter_take_over(objcg->row);
    }
    return error;
}

int obj_cgroup_open_unbilled_rows(void)
{
    int error = 0;

    for (owner_id id = 1; error == 0 && id <= table.last_id; id++) {
        if (is_in_use(obj_cgroup_at(id)))
            error = row_open(obj_cgroup_at(id)->group, ROW_UNBILLED, &obj_cgroup_at(id)->fork_row);
    }
    return error;
}

/* Explicit charges and reports stay with the process that made them. */
void obj_cgroup_inherit_all(void)
{
    for (owner_id id = 1; id <= table.last_id; id++) {
        struct obj_cgroup *objcg = obj_cgroup_at(id);

        if (!is_in_use(objcg))
            continue;
        objcg->row = objcg->fork_row;
        store_relaxed(&objcg->explicit_row, 0);
        store_relaxed(&objcg->unmanaged_row, 0);
        store_relaxed(&objcg->is_inherited, true);
    }
}
