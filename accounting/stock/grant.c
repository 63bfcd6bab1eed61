#include "accounting/stock/grant.h"

#include "accounting/stock/tuning.h"

#define ONE_OPENING (((uint64_t)1 << 32) + 1)

/*
 * Sequentially consistent, as are the counts: a stock counts itself and then reads this, while
 * a drainer writes this and then reads the count, so one of them sees the other.
 */
static _Alignas(CACHE_LINE_BYTES) _Atomic uint32_t suspended_slot;

/* An estimate, read outside any transaction. The counters have the last word. */
static uint64_t room_in(const struct ledger_group *group)
{
    uint64_t usage = wide_read(&group->usage);
    uint64_t high = group_setting(group, SETTING_HIGH);

    /* An open reserve closes at an exact usage, which stocks would blur. */
    if (cell_read(&group->reserve_is_open))
        return 0;
    /* Below high, no stock may cross it. Above high, stocks only spread out the delays. */
    return min_u64(sub_or_zero(page_counter_limit(group), usage),
                   usage <= high ? high - usage : high);
}

uint64_t grant_limit(const struct obj_cgroup *objcg)
{
    uint32_t suspended = atomic_load_explicit(&suspended_slot, memory_order_seq_cst);
    uint64_t room = UINT64_MAX;

    if (obj_cgroup_is_dying(objcg))
        return 0;
    FOR_EACH_LEVEL (level, obj_cgroup_slot(objcg)) {
        if (level == suspended || group_fail_nth(level) != 0)
            return 0;
        room = min_u64(room, room_in(ledger_group(level)));
        if (group_footprint_max(level) != UINT64_MAX &&
            row_holder(ledger_row(objcg->row)).kind == ROW_OBJECTS)
            room = min_u64(room,
                           sub_or_zero(group_footprint_max(level), page_counter_footprint(level)));
    }
    room = ledger_is_shared() ? room / GRANT_SHARED_SHARE : room / GRANT_PRIVATE_SHARE;
    if (obj_cgroup_is_superseded(objcg))
        room = min_u64(room, os_barrier_works() ? GRANT_SUPERSEDED_BYTES : 0);
    return room < GRANT_MIN_BYTES ? 0 : room;
}

static void count_at_each_level(const struct obj_cgroup *objcg, uint64_t delta)
{
    FOR_EACH_LEVEL (level, obj_cgroup_slot(objcg))
        atomic_fetch_add_explicit(&mem_cgroup_at(level)->grants, delta, memory_order_seq_cst);
}

void grant_open_another(const struct obj_cgroup *objcg)
{
    count_at_each_level(objcg, ONE_OPENING);
}

void grant_close(const struct obj_cgroup *objcg)
{
    count_at_each_level(objcg, (uint64_t)-1);
}

bool grant_try_open(const struct obj_cgroup *objcg)
{
    grant_open_another(objcg);

    /* Asked again, because a whole drain may have come and gone since the caller asked. */
    bool allowed = grant_limit(objcg) != 0;

    if (!allowed)
        grant_close(objcg);
    return allowed;
}

uint64_t grant_history(uint32_t slot)
{
    const struct mem_cgroup *memcg = mem_cgroup_at(slot);

    return memcg == NULL ? 0 : atomic_load_explicit(&memcg->grants, memory_order_seq_cst);
}

void grant_suspend(uint32_t slot)
{
    atomic_store_explicit(&suspended_slot, slot, memory_order_seq_cst);
}
