/* keys.c: a group's settings and figures. */
#include "accounting/pressure/reclaim.h"
#include "accounting/shared/notes.h"
#include "accounting/shared/reaper.h"
#include "accounting/shared/total.h"
#include "accounting/stock/drain.h"
#include "api/api.h"

#include <limits.h>

enum key_kind {
    KEY_UNKNOWN,
    KEY_LIMIT, /* Its index is as for group_limit. */
    KEY_OPTION,
    KEY_EVENT,
    KEY_LOCAL_EVENT,
    KEY_USAGE, /* A figure that dead processes would inflate. */
    KEY_OTHER
};

struct key {
    enum key_kind kind;
    unsigned index;
    uint64_t highest; /* 0 if it cannot be written. */
};

static struct key describe(cgm_key key)
{
    static const struct key keys[] = {
        [CGM_MIN] = {KEY_LIMIT, SETTING_MIN, UINT64_MAX},
        [CGM_LOW] = {KEY_LIMIT, SETTING_LOW, UINT64_MAX},
        [CGM_HIGH] = {KEY_LIMIT, SETTING_HIGH, UINT64_MAX},
        [CGM_MAX] = {KEY_LIMIT, SETTING_MAX, UINT64_MAX},
        [CGM_RESERVE] = {KEY_LIMIT, SETTING_RESERVE, UINT64_MAX},
        [CGM_FOOTPRINT_MAX] = {KEY_LIMIT, SETTING_COUNT + BOUND_FOOTPRINT, UINT64_MAX},
        [CGM_OVERDRAFT] = {KEY_LIMIT, SETTING_COUNT + BOUND_OVERDRAFT, UINT64_MAX},
        [CGM_AT_MAX] = {KEY_OPTION, OPTION_AT_MAX, CGM_AT_MAX_OVERDRAW},
        [CGM_THROTTLE] = {KEY_OPTION, OPTION_THROTTLE, 1},
        [CGM_RECURSIVE_PROTECTION] = {KEY_OPTION, OPTION_RECURSIVE_PROTECTION, 1},
        [CGM_OOM_GROUP] = {KEY_OPTION, OPTION_OOM_GROUP, 1},
        [CGM_PERSISTENT] = {KEY_OPTION, OPTION_PERSIST, 0},
        [CGM_CURRENT] = {.kind = KEY_USAGE},
        [CGM_LIVE] = {.kind = KEY_USAGE},
        [CGM_EXPLICIT] = {.kind = KEY_USAGE},
        [CGM_FOOTPRINT] = {.kind = KEY_USAGE},
        [CGM_TOTAL] = {.kind = KEY_USAGE},
        [CGM_PEAK] = {KEY_USAGE, .highest = UINT64_MAX},
        [CGM_UNMANAGED] = {KEY_USAGE, .highest = UINT64_MAX},
        [CGM_INHERIT] = {KEY_OTHER, .highest = 1},
        [CGM_FAIL_NTH] = {KEY_OTHER, .highest = UINT64_MAX},
        [CGM_TOTAL_PEAK] = {KEY_OTHER, .highest = UINT64_MAX},
        [CGM_CLAIMED] = {.kind = KEY_OTHER},
    };
    unsigned event = (unsigned)key - CGM_EVENTS_LOW;
    unsigned local_event = (unsigned)key - CGM_LOCAL_EVENTS_LOW;

    if (event < EVENT_COUNT)
        return (struct key){.kind = KEY_EVENT, .index = event};
    if (local_event < EVENT_COUNT)
        return (struct key){.kind = KEY_LOCAL_EVENT, .index = local_event};
    return keys[(unsigned)key < ARRAY_COUNT(keys) ? key : 0];
}

/* The ledger leaves out objects on a limited ancestor's slabs: it bills that for the pages. */
static uint64_t read_footprint(uint32_t slot)
{
    uint64_t footprint = page_counter_footprint(slot);
    uint64_t explicit_bytes = txn_read_wide(&ledger_group(slot)->explicit_bytes);

    if (footprint + explicit_bytes >= group_usage(slot) || group_footprint_max(slot) != UINT64_MAX)
        return footprint;
    return max_u64(footprint, sub_or_zero(live_bytes(slot), explicit_bytes));
}

static uint64_t read_key(uint32_t slot, cgm_key key)
{
    const struct ledger_group *group = ledger_group(slot);
    struct key described = describe(key);
    uint64_t reported;

    if (described.kind == KEY_LIMIT) {
        percent_follow(slot);
        return group_limit(slot, described.index);
    }
    if (described.kind == KEY_OPTION)
        return group_option(group, described.index);
    if (described.kind == KEY_EVENT)
        return load_acquire(&group->events[described.index]);
    if (described.kind == KEY_LOCAL_EVENT)
        return load_acquire(&group->local_events[described.index]);
    switch (key) {
    case CGM_LIVE:
        return live_bytes(slot);
    case CGM_PEAK:
        /* A charge raises the peak just after the usage. */
        return max_u64(txn_read_wide(&group->usage), load_acquire(&group->peak));
    case CGM_EXPLICIT:
        return txn_read_wide(&group->explicit_bytes);
    case CGM_FOOTPRINT:
        return read_footprint(slot);
    case CGM_TOTAL:
        reported = notes_sum_reports(slot, &(cgm_sample){0});
        return reported != 0 ? reported : read_footprint(slot);
    case CGM_UNMANAGED:
        return txn_read_wide(&group->unmanaged_bytes);
    case CGM_INHERIT:
        return !group_has_mark(slot, MARK_NO_INHERIT);
    case CGM_FAIL_NTH:
        return group_fail_nth(slot);
    case CGM_TOTAL_PEAK:
        return notes_total_peak(slot);
    case CGM_CLAIMED:
        return total_claimed(slot);
    default:
        return txn_read_wide(&group->usage);
    }
}

/* Takes no hold. Handles are never reused, so if the group outlasts the read, it was its value. */
int cgm_get(cgm_group group, cgm_key key, uint64_t *value)
{
    if (describe(key).kind == KEY_UNKNOWN || value == NULL)
        return api_status(EINVAL);
    api_begin();
    if (describe(key).kind == KEY_USAGE)
        reap_for_read();
    if (!group_exists(group))
        return api_status(ENOENT);

    uint64_t found = read_key(handle_slot(group), key);

    if (!group_exists(group))
        return api_status(ENOENT);
    *value = found;
    return 0;
}

/* Stocks and free pages can keep the counters past a limit when the objects have gone. */
static bool is_really_over(uint32_t slot)
{
    uint64_t max = group_limit(slot, SETTING_MAX);

    reap_if_due(); /* The excess may be a dead process's. */
    if (live_bytes(slot) > max)
        return true;
    if (grants_open(grant_history(slot)) != 0 && group_usage(slot) > max)
        drain_all_stock(slot);
    if (page_counter_footprint(slot) > group_footprint_max(slot))
        trim_for_limit(slot, OWNER_NONE, UINT_MAX);
    return page_counter_footprint(slot) > group_footprint_max(slot);
}

int cgm_is_over(cgm_group group)
{
    bool is_over = false;

    api_begin();
    if (!group_exists(group))
        return api_status(ENOENT);
    FOR_EACH_LEVEL (level, handle_slot(group))
        is_over = is_over || (page_counter_is_over(level) && is_really_over(level)) ||
                  total_of(level).bytes > group_limit(level, SETTING_MAX);
    return group_exists(group) ? is_over : api_status(ENOENT);
}

/* No charge or grant that was sized for the old limits outlives this call. */
static void forget_old_limits(uint32_t slot)
{
    txn_fence();
    drain_all_stock(slot);
}

/* For a high or a max that has just been written. */
static void shrink_usage(uint32_t slot, enum group_setting setting, uint64_t limit)
{
    const struct ledger_group *group = ledger_group(slot);

    if (cell_read(&group->reserve_is_open))
        page_counter_set_reserve(slot, true); /* It closes if the usage is low now. */
    if (txn_read_wide(&group->usage) <= limit)
        return;
    reap_all_now();
    /* A max that only counts must not change what it measures. */
    if (setting != SETTING_MAX || group_option(group, OPTION_AT_MAX) != CGM_AT_MAX_COUNT)
        reclaim_excess(slot, ALL_SHRINKERS, setting);
}

/* Freed objects need not empty their pages, so this goes on while the shrinkers give any. */
static void shrink_footprint(uint32_t slot, uint64_t max)
{
    if (page_counter_footprint(slot) <= max)
        return;
    reap_all_now();
    for (unsigned round = 0; round < RETRIES_MAX; round++) {
        trim_for_limit(slot, OWNER_NONE, UINT_MAX);

        uint64_t excess = sub_or_zero(page_counter_footprint(slot), max);

        if (excess == 0 || group_option(ledger_group(slot), OPTION_AT_MAX) == CGM_AT_MAX_COUNT ||
            reclaim(slot, ALL_SHRINKERS, excess, 0) == 0)
            return;
        drain_all_stock(slot);
    }
}

static void write_limit(uint32_t slot, cgm_key key, uint64_t value, bool is_percent)
{
    unsigned index = describe(key).index;

    percent_note(slot, index, is_percent);
    group_set_limit(slot, index, value);
    if (key != CGM_MIN && key != CGM_LOW)
        forget_old_limits(slot);
    if (key == CGM_RESERVE)
        page_counter_set_reserve(slot, false);
    if (key == CGM_HIGH || key == CGM_MAX)
        shrink_usage(slot, index, value);
    if (key == CGM_FOOTPRINT_MAX)
        shrink_footprint(slot, value);
}

static int write_key(struct obj_cgroup *objcg, cgm_key key, uint64_t value, bool is_percent)
{
    uint32_t slot = obj_cgroup_slot(objcg);
    struct key described = describe(key);

    if (described.kind == KEY_LIMIT) {
        write_limit(slot, key, value, is_percent);
        if (key == CGM_MAX && load_acquire(&ledger_annex(slot)->is_tenant))
            write_limit(slot, CGM_FOOTPRINT_MAX, value, is_percent);
    } else if (described.kind == KEY_OPTION) {
        store_release(&ledger_group(slot)->options[described.index], (uint8_t)value);
    } else if (key == CGM_INHERIT) {
        group_set_mark(slot, MARK_NO_INHERIT, value == 0);
    } else if (key == CGM_FAIL_NTH) {
        store_release(&ledger_annex(slot)->fail_nth, value);
    } else if (key == CGM_TOTAL_PEAK) {
        notes_set_total_peak(slot, value);
    } else if (key == CGM_PEAK) {
        reap_all_now();
        store_relaxed(&ledger_group(slot)->peak, 0);
        raise_to(&ledger_group(slot)->peak, group_usage(slot));
    } else {
        uint32_t row;
        int error = api_blame_os(obj_cgroup_extra_row(objcg, ROW_UNMANAGED, &row));

        return error != 0 || page_counter_report(row, value) ? error : ERANGE;
    }
    /* A countdown would miss what a stock pays for. */
    if (key == CGM_AT_MAX || (key == CGM_FAIL_NTH && value != 0))
        forget_old_limits(slot);
    return 0;
}

int api_set(cgm_group group, cgm_key key, uint64_t value, bool is_percent)
{
    struct key described = describe(key);
    AUTO_PUT struct obj_cgroup *objcg = NULL;

    if (described.kind != KEY_UNKNOWN && described.highest == 0)
        return api_status(EPERM);
    if (described.kind == KEY_UNKNOWN || value > described.highest)
        return api_status(EINVAL);

    int error = api_open(group, &objcg);

    return api_status(error != 0 ? error : write_key(objcg, key, value, is_percent));
}

int cgm_set(cgm_group group, cgm_key key, uint64_t value)
{
    return api_set(group, key, value, false);
}
