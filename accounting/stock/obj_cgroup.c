#include "accounting/stock/obj_cgroup.h"

#include "base/hooks.h"
#include "base/lock.h"
#include "base/meta.h"
#include "base/resident.h"

#include <errno.h>

struct owner_counts owner_counts;
SPARSE struct local_chunk *_Atomic local_chunks[OWNERS_MAX >> LOCAL_CHUNK_SHIFT];

#define RUN_IDS 64U

/* What a removed group can cost in all, for as long as one of its objects lives. */
#define TOMBSTONE_BYTES KIB

static struct {                                        /* Written under RANK_OBJ_CGROUPS. */
    _Alignas(CACHE_LINE_BYTES) owner_id first_free[2]; /* Bases, and the others. */
    owner_id first_killed;
    uint32_t in_use_count;
    owner_id last_swept;
    uint32_t removals_seen;
    uint32_t sweep_steps_left;
} table;

/* Under RANK_OBJ_CGROUPS too. */
SPARSE static uint8_t in_use_by_run[OWNERS_MAX / RUN_IDS]; /* So that a walk can skip free ids. */

static void put_locked(struct obj_cgroup *objcg);
static struct obj_cgroup *open_heir(const struct obj_cgroup *objcg);

static bool is_in_use(const struct obj_cgroup *objcg)
{
    return objcg->row != 0;
}

struct obj_cgroup *obj_cgroup_after(owner_id id)
{
    while (++id <= owner_counts.last_id) {
        if (in_use_by_run[id / RUN_IDS] == 0)
            id |= RUN_IDS - 1;
        else if (is_in_use(obj_cgroup_at(id)))
            return obj_cgroup_at(id);
    }
    return NULL;
}

static bool row_is_empty(uint32_t row)
{
    return row == 0 || row_bytes(row) == 0;
}

static uint32_t pages_row(const struct obj_cgroup *objcg)
{
    return obj_cgroup_has_own_slabs(objcg) ? objcg->slabs->pages_row : 0;
}

/* Otherwise a tenant whose requests each leave an object would keep any amount of memory. */
static void bill_host_for_tombstone(const struct obj_cgroup *guest)
{
    struct counter_charge charge = {pages_row(obj_cgroup_at(guest->slabs->payer)),
                                    .bytes = TOMBSTONE_BYTES};

    if (!load_relaxed(&guest->is_retired) && !row_is_empty(guest->row))
        guest->slabs->is_billed_to_host = page_counter_try_charge(&charge) == 0;
}

static void close_extra_row(_Atomic uint32_t *row)
{
    if (load_relaxed(row) != 0) {
        page_counter_uncharge(load_relaxed(row), row_bytes(load_relaxed(row)));
        row_close(load_relaxed(row));
    }
    store_relaxed(row, 0);
}

static void unlink_from_group(const struct obj_cgroup *objcg)
{
    struct mem_cgroup *memcg = mem_cgroup_at(obj_cgroup_slot(objcg));
    owner_id *link = &memcg->first_owner;

    if (load_relaxed(&memcg->owner) == objcg->id)
        store_relaxed(&memcg->owner, objcg->slabs != NULL ? objcg->slabs->base : OWNER_NONE);
    while (*link != objcg->id)
        link = &obj_cgroup_at(*link)->next;
    *link = objcg->next;
}

static bool is_ward(const struct obj_cgroup *objcg)
{
    return load_relaxed(&wardship_at(objcg->id)->heir) != OWNER_NONE;
}

/* Its rows are empty, apart from the extra ones. */
static void leave_group(struct obj_cgroup *objcg)
{
    unlink_from_group(objcg);
    close_extra_row(&objcg->explicit_row);
    close_extra_row(&objcg->unmanaged_row);
    row_close(objcg->row);
    if (pages_row(objcg) != 0)
        row_close(pages_row(objcg));
    objcg->row = 0;
    in_use_by_run[objcg->id / RUN_IDS]--;
    table.in_use_count--;
}

static uint64_t move_row(uint32_t from, uint32_t to)
{
    uint64_t bytes = from == 0 ? 0 : row_bytes(from);

    if (bytes != 0)
        page_counter_try_charge(
            &(struct counter_charge){to, bytes, from, bytes, .enforcement = ENFORCE_NONE});
    return bytes;
}

/*
 * Inherited bytes are the parent process's to pay. A scope that returns to a killed group must find
 * it killed. And with no row for an heir, the tombstone just stays.
 */
static void try_make_ward(struct obj_cgroup *objcg)
{
    uint32_t slot = obj_cgroup_slot(objcg);
    struct obj_cgroup *heir = NULL;
    bool has_scopes = load_relaxed(&objcg->scope_count) != 0 ||
                      (objcg->has_ward_scopes && wardship_at(objcg->id)->ward_count != 0);

    if (group_is_live(ledger_group(slot)) || !row_is_billed(row_holder(ledger_row(objcg->row))) ||
        (has_scopes && group_is_killed(slot)))
        return;
    /* A store would do, but QEMU 7 lets the load below pass one on aarch64. */
    atomic_exchange(&wardship_at(objcg->id)->heir, objcg->id);
    if (atomic_load(&objcg->references) != 0 || (heir = open_heir(objcg)) == NULL) {
        store_release(&wardship_at(objcg->id)->heir, OWNER_NONE);
        return;
    }
    store_relaxed(&wardship_at(objcg->id)->bytes,
                  move_row(objcg->row, heir->row) + move_row(pages_row(objcg), pages_row(heir)));
    store_relaxed(&objcg->is_retired, true);
    objcg->was_cut_short = group_is_killed(slot);
    heir->has_ward_scopes |= has_scopes;
    wardship_at(heir->id)->ward_count++;
    leave_group(objcg);
    store_release(&wardship_at(objcg->id)->heir, heir->id);
    if (objcg->slabs == NULL)
        return;
    if (!obj_cgroup_has_own_slabs(objcg)) {
        wardship_at(objcg->slabs->payer)->ward_count++;
        put_locked(obj_cgroup_at(objcg->slabs->payer));
    }
    put_locked(obj_cgroup_at(objcg->slabs->base));
}

/* The host's reference or ward_count keeps it, and every owner on its way to the one billed. */
static void refund_tombstone(const struct obj_cgroup *guest)
{
    struct obj_cgroup *host = obj_cgroup_at(guest->slabs->payer);

    for (; is_ward(host); host = obj_cgroup_at(load_relaxed(&wardship_at(host->id)->heir)))
        sub_relaxed(&wardship_at(host->id)->bytes, TOMBSTONE_BYTES);
    page_counter_uncharge(pages_row(host), TOMBSTONE_BYTES);
    guest->slabs->is_billed_to_host = false;
}

static bool has_bytes(const struct obj_cgroup *objcg)
{
    return is_ward(objcg) ? atomic_load(&wardship_at(objcg->id)->bytes) != 0
                          : !row_is_empty(objcg->row) || !row_is_empty(pages_row(objcg));
}

/*
 * The references are read last, because a thread that gives up bytes or a scope takes a reference
 * first, and cannot drop the last one while we hold the lock.
 */
static void release_if_unused(struct obj_cgroup *objcg)
{
    bool is_named = has_bytes(objcg) || wardship_at(objcg->id)->ward_count != 0 ||
                    load_acquire(&objcg->scope_count) != 0;
    owner_id heir = load_relaxed(&wardship_at(objcg->id)->heir);

    if (!row_is_empty(load_relaxed(&objcg->explicit_row)) ||
        load_acquire(&objcg->references) != 0 || heir == objcg->id ||
        (is_named && heir != OWNER_NONE))
        return;
    if (is_named) {
        try_make_ward(objcg);
        return;
    }

    const struct own_slabs *slabs = objcg->slabs;
    owner_id host = slabs == NULL || obj_cgroup_has_own_slabs(objcg) ? OWNER_NONE : slabs->payer;
    owner_id named[] = {host, heir != OWNER_NONE ? heir : slabs != NULL ? slabs->base : OWNER_NONE};

    if (slabs != NULL && slabs->is_billed_to_host)
        refund_tombstone(objcg);
    if (heir == OWNER_NONE)
        leave_group(objcg);
    else
        store_relaxed(&wardship_at(objcg->id)->heir, OWNER_NONE);
    objcg->next = table.first_free[slabs != NULL];
    table.first_free[slabs != NULL] = objcg->id;
    for (const owner_id *id = named; id < named + ARRAY_COUNT(named); id++) {
        if (*id != OWNER_NONE && heir == OWNER_NONE)
            put_locked(obj_cgroup_at(*id));
        else if (*id != OWNER_NONE && --wardship_at(*id)->ward_count == 0)
            release_if_unused(obj_cgroup_at(*id));
    }
}

/* Another thread may have released it meanwhile. */
void obj_cgroup_review(struct obj_cgroup *objcg)
{
    HOLD_LOCK(RANK_OBJ_CGROUPS);
    if (is_ward(objcg))
        release_if_unused(objcg);
}

static void put_locked(struct obj_cgroup *objcg)
{
    lock_assert_held(RANK_OBJ_CGROUPS);
    debug_assert((is_in_use(objcg) || is_ward(objcg)) && load_relaxed(&objcg->references) != 0);
    if (atomic_fetch_sub_explicit(&objcg->references, 1, memory_order_acq_rel) == 1)
        release_if_unused(objcg);
}

/* Drops the reference that kept it for new objects. It is released once its bytes are freed. */
static void kill_locked(struct obj_cgroup *objcg)
{
    if (load_relaxed(&objcg->is_killed))
        return;
    store_relaxed(&objcg->is_killed, true);
    add_relaxed(&owner_counts.kill_count, 1);
    if (objcg->slabs == NULL) {
        sub_relaxed(&owner_counts.tenant_count, 1);
        put_locked(objcg);
        return;
    }
    if (obj_cgroup_is_dying(obj_cgroup_base(objcg)))
        kill_locked(obj_cgroup_base(objcg));
    if (!obj_cgroup_has_own_slabs(objcg)) {
        bill_host_for_tombstone(objcg);
        put_locked(objcg);
        return;
    }
    /* The reference goes with it to obj_cgroup_take_killed. */
    objcg->slabs->next_killed = table.first_killed;
    table.first_killed = objcg->id;
}

struct obj_cgroup *obj_cgroup_take_killed(void)
{
    HOLD_LOCK(RANK_OBJ_CGROUPS);
    if (table.first_killed == OWNER_NONE)
        return NULL;

    struct obj_cgroup *objcg = obj_cgroup_at(table.first_killed);

    table.first_killed = objcg->slabs->next_killed;
    return objcg;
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
    HOLD_LOCK(RANK_OBJ_CGROUPS);
    if (must_kill)
        kill_locked(objcg);
    put_locked(objcg);
}

/*
 * The ledger counts removals but does not name them, so we look for those of other processes by
 * going round our owners. A round is given twice its steps, as new ones may turn up ahead of it.
 */
static void sweep_locked(uint32_t step_count)
{
    uint32_t removals = ledger_is_shared() ? cell_read(&ledger.header->removal_count) : 0;

    if (removals != table.removals_seen || table.sweep_steps_left > 2 * table.in_use_count)
        table.sweep_steps_left = 2 * table.in_use_count;
    table.removals_seen = removals;
    for (; step_count > 0 && table.sweep_steps_left > 0; step_count--, table.sweep_steps_left--) {
        struct obj_cgroup *objcg = obj_cgroup_after(table.last_swept);

        table.last_swept = objcg != NULL ? objcg->id : OWNER_NONE;
        if (objcg != NULL && is_newly_removed(objcg))
            kill_locked(objcg);
    }
}

void obj_cgroup_sweep(uint32_t step_count)
{
    HOLD_LOCK(RANK_OBJ_CGROUPS);
    sweep_locked(step_count);
}

static bool map_chunk(uint32_t id_or_slot)
{
    if (local_chunk(id_or_slot) == NULL)
        store_release(&local_chunks[id_or_slot >> LOCAL_CHUNK_SHIFT],
                      meta_map(sizeof(struct local_chunk)));
    return local_chunk(id_or_slot) != NULL;
}

static owner_id take_id(bool has_slabs)
{
    owner_id id = table.first_free[has_slabs];

    if (id != OWNER_NONE) {
        table.first_free[has_slabs] = obj_cgroup_at(id)->next;
        return id;
    }
    id = owner_counts.last_id + 1;
    if (id == OWNERS_MAX || !map_chunk(id) ||
        (has_slabs && (obj_cgroup_at(id)->slabs = meta_alloc(sizeof(struct own_slabs))) == NULL))
        return OWNER_NONE;
    resident_add(sizeof(struct obj_cgroup) + sizeof(struct mem_cgroup));
    owner_counts.last_id = id;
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

/* Opens a row of that kind for a new owner, which then takes the group's new objects. */
static int install(cgm_group group, enum row_kind kind, struct obj_cgroup **installed)
{
    bool is_base = kind == ROW_OBJECTS;
    bool is_mapped = true;
    uint32_t row;
    int error = is_base ? obj_cgroup_open_row(group, kind, &row) : row_open(group, kind, &row);

    if (error != 0)
        return error;
    FOR_EACH_LEVEL (level, handle_slot(group))
        is_mapped &= map_chunk(level);

    owner_id id = is_mapped ? take_id(!is_base) : OWNER_NONE;

    if (id == OWNER_NONE) {
        row_close(row);
        return ENOMEM;
    }

    struct mem_cgroup *memcg = mem_cgroup_at(handle_slot(group));
    struct obj_cgroup *objcg = *installed = obj_cgroup_at(id);

    in_use_by_run[id / RUN_IDS]++;
    table.in_use_count++;
    objcg->id = id;
    objcg->group = group;
    objcg->row = row;
    objcg->has_ward_scopes = false;
    objcg->next = memcg->first_owner;
    memcg->first_owner = objcg->id;
    store_relaxed(&objcg->references, 1);
    store_relaxed(&objcg->is_retired, false);
    store_relaxed(&objcg->is_killed, false);
    store_release(&memcg->owner, objcg->id);
    return 0;
}

/* Replaces `*objcg` as its group's owner: by a guest of `host`, or by one with slabs of its own. */
static int supersede_locked(struct obj_cgroup **objcg, struct obj_cgroup *host)
{
    struct obj_cgroup *former = *objcg;
    uint32_t pages_row = 0;
    int error = host == NULL ? row_open(former->group, ROW_PAGES, &pages_row) : 0;

    if (error == 0)
        error = install(former->group, ROW_OWN_OBJECTS, objcg);
    if (error != 0) {
        if (pages_row != 0)
            row_close(pages_row);
        return error;
    }
    (*objcg)->slabs->payer = host != NULL ? obj_cgroup_get(host)->id : (*objcg)->id;
    (*objcg)->slabs->base = obj_cgroup_get(obj_cgroup_base(former))->id;
    (*objcg)->slabs->pages_row = pages_row;
    if (former->slabs != NULL) {
        store_relaxed(&former->is_retired, true);
        kill_locked(former);
    }
    return 0;
}

static int give_own_slabs(struct obj_cgroup **objcg)
{
    return obj_cgroup_has_own_slabs(*objcg) ? 0 : supersede_locked(objcg, NULL);
}

/* Gives no reference. */
static int open_locked(cgm_group group, struct obj_cgroup **objcg)
{
    struct obj_cgroup *former = *objcg = find_locked(group);

    if (former != NULL && !obj_cgroup_is_dying(former))
        return 0;

    int error = install(group, ROW_OBJECTS, objcg);

    if (error != 0)
        return error;
    add_relaxed(&owner_counts.tenant_count, 1);
    if (former != NULL) /* It came through fork. */
        kill_locked(former);

    uint32_t limited = group_nearest_footprint_max(handle_slot(group));
    struct obj_cgroup *host;

    /* If it cannot be a guest, the base serves until the group gets slabs of its own. */
    if (limited != 0 && limited != handle_slot(group) &&
        open_locked(group_handle(limited), &host) == 0 && give_own_slabs(&host) == 0)
        supersede_locked(objcg, host);
    return 0;
}

/* Gives the caller of an open its reference, or NULL. */
static int hand_over(int error, struct obj_cgroup **objcg)
{
    *objcg = error == 0 ? obj_cgroup_get(*objcg) : NULL;
    return error;
}

int obj_cgroup_open(cgm_group group, struct obj_cgroup **objcg)
{
    ledger_prepare_rows();
    HOLD_LOCK(RANK_OBJ_CGROUPS);
    sweep_locked(SWEEP_STEPS_AT_ADD);
    return hand_over(open_locked(group, objcg), objcg);
}

int obj_cgroup_open_with_slabs(const struct obj_cgroup *sharer, struct obj_cgroup **objcg)
{
    ledger_prepare_rows();
    HOLD_LOCK(RANK_OBJ_CGROUPS);
    *objcg = find_locked(sharer->group);
    return hand_over(*objcg == NULL || obj_cgroup_is_dying(*objcg) ? ENOENT : give_own_slabs(objcg),
                     objcg);
}

/* An heir has rows of the same kinds as its ward. */
static struct obj_cgroup *open_heir(const struct obj_cgroup *objcg)
{
    struct obj_cgroup *heir;

    if (open_locked(group_survivor(obj_cgroup_slot(objcg)), &heir) != 0)
        return NULL;
    if (objcg->slabs == NULL)
        return obj_cgroup_base(heir);
    return (heir->slabs != NULL && !obj_cgroup_has_own_slabs(objcg)) || give_own_slabs(&heir) == 0
               ? heir
               : NULL;
}

int obj_cgroup_open_survivor(uint32_t slot, struct obj_cgroup **objcg)
{
    int error = ENOENT;

    /* Another thread can remove the survivor before we open it, but only once for each level. */
    for (unsigned tries = 0; error == ENOENT && tries <= CGM_DEPTH_MAX; tries++)
        error = obj_cgroup_open(group_survivor(slot), objcg);
    return error;
}

struct obj_cgroup *obj_cgroup_find(cgm_group group)
{
    HOLD_LOCK(RANK_OBJ_CGROUPS);
    struct obj_cgroup *objcg = find_locked(group);

    return objcg != NULL ? obj_cgroup_get(objcg) : NULL;
}

struct obj_cgroup *obj_cgroup_find_id(owner_id id)
{
    HOLD_LOCK(RANK_OBJ_CGROUPS);
    if (id > owner_counts.last_id || !(is_in_use(obj_cgroup_at(id)) || is_ward(obj_cgroup_at(id))))
        return NULL;
    return obj_cgroup_get(obj_cgroup_at(id));
}

int obj_cgroup_extra_row(struct obj_cgroup *objcg, enum row_kind kind, uint32_t *row)
{
    objcg = obj_cgroup_base(objcg);

    _Atomic uint32_t *field = kind == ROW_EXPLICIT ? &objcg->explicit_row : &objcg->unmanaged_row;
    int error = 0;

    ledger_prepare_rows();
    HOLD_LOCK(RANK_OBJ_CGROUPS);
    *row = load_relaxed(field);
    if (*row == 0)
        error = obj_cgroup_open_row(objcg->group, kind, row);
    store_release(field, *row);
    return error;
}

void owner_add_path(owner_id owner, struct text *text)
{
    group_add_name(group_survivor(obj_cgroup_slot(obj_cgroup_at(owner))), text, true);
}
