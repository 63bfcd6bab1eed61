#include "accounting/stock/grant.h"

#include "accounting/stock/task.h"
#include "accounting/stock/thin_tree.h"
#include "accounting/stock/tuning.h"

#define ONE_OPENING (((uint64_t)1 << 32) + 1)

/*
 * Sequentially consistent, as are the counts: a stock counts itself and then reads this, while
 * a drainer writes this and then reads the count, so one of them sees the other.
 */
static _Alignas(CACHE_LINE_BYTES) _Atomic uint32_t suspended_slot;

bool group_is_overrun(uint32_t slot)
{
    unsigned policy = group_option(ledger_group(slot), OPTION_AT_MAX);

    return (policy == CGM_AT_MAX_COUNT || task_may_overdraw(policy)) &&
           group_usage(slot) > page_counter_limit(ledger_group(slot));
}

static uint64_t share_of(uint64_t room)
{
    return ledger_is_shared() ? room / GRANT_SHARED_SHARE : room / GRANT_PRIVATE_SHARE;
}

/* The rooms are estimates, read outside any transaction. The counters have the last word. */
struct grant grant_terms(const struct obj_cgroup *objcg, bool may_overrun)
{
    uint32_t suspended = atomic_load_explicit(&suspended_slot, memory_order_seq_cst);
    struct grant grant = {.overrun_usage = UINT64_MAX};
    uint64_t room = UINT64_MAX;

    if (obj_cgroup_is_dying(objcg))
        return grant;
    FOR_EACH_LEVEL (level, obj_cgroup_slot(objcg)) {
        if (level == suspended || group_fail_nth(level) != 0)
            return grant;

        const struct ledger_group *group = ledger_group(level);
        uint64_t usage = wide_read(&group->usage);
        uint64_t high = group_setting(group, SETTING_HIGH);

        /* Below high, no stock may cross it. Above high, stocks only spread out the delays. */
        room = min_u64(room, usage <= high ? high - usage : high);
        if (may_overrun && group_is_overrun(level)) {
            grant.overrun_levels |= level_bit(level);
            grant.overrun_usage = min_u64(grant.overrun_usage, usage);
            grant.uses_overdraft |= group_option(group, OPTION_AT_MAX) != CGM_AT_MAX_COUNT;
            room = min_u64(room, sub_or_zero(page_counter_overdrawn_limit(level), usage));
            room = min_u64(room, max_u64(usage, OVERRUN_ROOM_MIN_BYTES));
        } else if (cell_read(&group->reserve_is_open)) {
            return grant; /* It closes at an exact usage, which stocks would blur. */
        } else {
            room = min_u64(room, sub_or_zero(page_counter_limit(group), usage));
        }
        if (group_footprint_max(level) != UINT64_MAX &&
            row_holder(ledger_row(objcg->row)).kind == ROW_OBJECTS)
            room = min_u64(room,
                           sub_or_zero(group_footprint_max(level), page_counter_footprint(level)));
    }
    room = share_of(room);
    if (obj_cgroup_is_superseded(objcg))
        room = min_u64(room, os_barrier_works() ? GRANT_SUPERSEDED_BYTES : 0);
    grant.limit = room < GRANT_MIN_BYTES ? 0 : room;
    return grant;
}

uint32_t grant_cramped_level(const struct obj_cgroup *objcg, uint64_t object_bytes)
{
    uint64_t wanted = max_u64(2 * min_u64(object_bytes, WINDOW_MAX_BYTES), GRANT_CRAMPED_BYTES);

    FOR_EACH_LEVEL (level, obj_cgroup_slot(objcg)) {
        const struct ledger_group *group = ledger_group(level);
        uint64_t limit = min_u64(page_counter_limit(group), group_setting(group, SETTING_HIGH));
        uint64_t usage = wide_read(&group->usage);

        /* No drain helps a group that would be too small even if it were empty. */
        if (usage <= limit && share_of(limit - usage) < wanted && share_of(limit) >= wanted)
            return level;
    }
    return 0;
}

static void count_grant(const struct obj_cgroup *objcg, uint64_t delta,
                        void (*update)(enum item_set, uint32_t))
{
    FOR_EACH_LEVEL (level, obj_cgroup_slot(objcg))
        atomic_fetch_add(&mem_cgroup_at(level)->grants, delta);
    HOLD_LOCK(RANK_OBJ_CGROUPS);
    update(OPEN_GRANTS, obj_cgroup_slot(objcg));
}

void grant_open(const struct obj_cgroup *objcg)
{
    count_grant(objcg, ONE_OPENING, thin_tree_add);
}

void grant_close(const struct obj_cgroup *objcg)
{
    count_grant(objcg, (uint64_t)-1, thin_tree_remove);
}

void grant_suspend(uint32_t slot)
{
    atomic_store_explicit(&suspended_slot, slot, memory_order_seq_cst);
}

uint32_t grant_holders_below(uint32_t top, owner_id *ids, uint32_t capacity)
{
    HOLD_LOCK(RANK_OBJ_CGROUPS);
    uint32_t count = 0;
    uint32_t left = load_relaxed(&thin_tree_at(OPEN_GRANTS, top)->group_count);

    for (uint32_t slot = top; left > 0 && count <= capacity; left--) {
        slot = thin_tree_next(OPEN_GRANTS, top, slot);
        for (owner_id id = mem_cgroup_at(slot)->first_owner; id != OWNER_NONE;
             id = obj_cgroup_at(id)->next, count++) {
            if (count < capacity)
                ids[count] = id;
        }
    }
    return count <= capacity ? count : UINT32_MAX;
}
