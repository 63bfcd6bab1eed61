#include "accounting/pressure/pressure.h"

#include "accounting/pressure/events.h"
#include "accounting/pressure/high.h"
#include "accounting/pressure/reclaim.h"
#include "accounting/pressure/walk.h"
#include "accounting/stock/drain.h"

#include <errno.h>

#define RETRIES_MAX 16 /* As in the kernel. */

/* Past the first lines, the report lists only groups that hold a large share. */
#define REPORT_FIRST_LINES 32
#define REPORT_LINES_MAX 64
#define REPORT_LARGE_SHARE 32
#define REPORT_PATH_BYTES 320

void pressure_over_high(uint32_t slot, uint64_t bytes)
{
    int saved_errno = errno;

    high_add_debt(slot, bytes);
    errno = saved_errno;
}

static uint64_t shortfall(uint32_t slot, uint64_t bytes)
{
    return sub_or_zero(live_bytes(slot) + bytes, page_counter_limit(ledger_group(slot)));
}

static bool shrinkers_make_room(uint32_t slot, uint64_t bytes, unsigned attempt)
{
    uint64_t limit = page_counter_limit(ledger_group(slot));

    /* No cache is emptied for a request that could never fit. */
    if (bytes > limit || groups_with_callbacks(slot, DIRECT_SHRINKERS) == 0)
        return false;

    /* Other threads took the room that we made last time, so make some for them too. */
    uint64_t spare_bytes = attempt == 0 ? 0 : min_u64(bytes << min_u64(attempt - 1, 8), limit / 8);
    uint64_t wanted_bytes = shortfall(slot, bytes);

    return reclaim(slot, DIRECT_SHRINKERS, wanted_bytes, spare_bytes) >= wanted_bytes ||
           shortfall(slot, bytes) == 0;
}

static bool hooks_ask_for_retry(uint32_t slot, uint64_t bytes)
{
    bool retry = false;

    if (callbacks_on(slot, MAX_HOOKS) == 0 || !callbacks_try_enter())
        return false;

    struct callback_walk walk = callback_walk_begin(slot, MAX_HOOKS);

    for (; walk.pinned != NULL; callback_walk_advance(&walk)) {
        retry |= callback_run(walk.pinned, bytes) != 0;
        if (retry && shortfall(slot, bytes) == 0)
            break;
    }
    callback_walk_end(&walk);
    callbacks_leave();
    return retry;
}

bool pressure_make_room(uint32_t slot, uint64_t bytes, unsigned attempt)
{
    if (attempt >= RETRIES_MAX || callbacks_are_entered())
        return false;
    return shrinkers_make_room(slot, bytes, attempt) || hooks_ask_for_retry(slot, bytes);
}

static uint64_t usage_of(cgm_group group)
{
    return txn_read_wide(&ledger_group(handle_slot(group))->usage);
}

static void report_group(cgm_group group)
{
    const struct ledger_group *record = ledger_group(handle_slot(group));
    uint64_t max = group_setting(record, SETTING_MAX);
    char path[REPORT_PATH_BYTES];
    char limit[24];
    struct text path_text = text_in(path, sizeof(path));
    struct text limit_text = text_in(limit, sizeof(limit));

    group_add_path(group, &path_text);
    if (max == CGM_UNLIMITED)
        text_add(&limit_text, "max");
    else
        text_add(&limit_text, "%" PRIu64, max);
    report("%14" PRIu64 " %14" PRIu64 " %14s  %s", usage_of(group), load_relaxed(&record->peak),
           limit, path);
}

static void report_ancestors(uint32_t slot)
{
    uint32_t levels[CGM_DEPTH_MAX + 1];
    size_t count = 0;

    FOR_EACH_LEVEL (level, group_parent(slot))
        levels[count++] = level;
    while (count > 0)
        report_group(group_handle(levels[--count]));
}

/* Parents come before their children. 0 after the last. */
static cgm_group next_in_subtree(cgm_group top, cgm_group group)
{
    cgm_group previous = 0;
    cgm_group next;

    for (unsigned climbs = 0; group_next_child(group, previous, &next) != 0; climbs++) {
        previous = group;
        if (group == top || climbs > CGM_DEPTH_MAX || group_get_parent(previous, &group) != 0)
            return 0;
    }
    return next;
}

static void report_subtree(cgm_group top)
{
    uint64_t large_bytes = usage_of(top) / REPORT_LARGE_SHARE;
    uint32_t listed = 0;
    uint32_t seen = 0;

    for (cgm_group group = top; group != 0 && seen < ledger_group_count();
         group = next_in_subtree(top, group), seen++) {
        if (listed < (usage_of(group) > large_bytes ? REPORT_LINES_MAX : REPORT_FIRST_LINES)) {
            report_group(group);
            listed++;
        }
    }
    if (seen > listed)
        report("%u more groups are not listed", seen - listed);
}

void pressure_abort(uint32_t slot, uint64_t bytes)
{
    char path[REPORT_PATH_BYTES];
    struct text text = text_in(path, sizeof(path));

    group_add_path(group_handle(slot), &text);
    report("%14s %14s %14s  %s", "current", "peak", "max", "group");
    report_ancestors(slot);
    report_subtree(group_handle(slot));
    report_and_abort("%s has no room for %" PRIu64 " bytes, and its memory.at_max is abort", path,
                     bytes);
}

void pressure_limit_lowered(uint32_t slot, enum group_setting limit)
{
    /* A max that only counts must not change what it measures. */
    if (limit != SETTING_MAX || group_option(ledger_group(slot), OPTION_AT_MAX) != CGM_AT_MAX_COUNT)
        reclaim_excess(slot, ALL_SHRINKERS, limit);
}

void pressure_group_removed(cgm_group group)
{
    callbacks_remove_all(group);
    events_wake(handle_slot(group));
}

void pressure_lock_all(void)
{
    callbacks_before_fork();
    events_before_fork();
}

void pressure_unlock_all(bool in_child)
{
    events_after_fork(in_child);
    callbacks_after_fork(in_child);
}
