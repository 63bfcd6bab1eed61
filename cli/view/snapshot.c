#include "cli/view/snapshot.h"

#include "cli/common/groups.h"
#include "cli/common/numbers.h"
#include "cli/view/census.h"

#include <stdlib.h>
#include <string.h>

const struct field figure_fields[FIGURE_END] = {
    [FIGURE_CURRENT] = {CGM_CURRENT, "current", "Memory charged to the group and its descendants"},
    [FIGURE_PEAK] = {CGM_PEAK, "peak", "The most that has been charged"},
    [FIGURE_UNMANAGED] = {CGM_UNMANAGED, "unmanaged", "Sampled memory that bypasses malloc"},
    [FIGURE_TOTAL_PEAK] = {CGM_TOTAL_PEAK, "total_peak", "The most that runs have seen resident"},
    [FIGURE_MIN] = {CGM_MIN, "min", "Memory that reclaim never takes"},
    [FIGURE_LOW] = {CGM_LOW, "low", "Memory that reclaim takes last"},
    [FIGURE_HIGH] = {CGM_HIGH, "high", "The soft limit"},
    [FIGURE_MAX] = {CGM_MAX, "max", "The budget"},
    [FIGURE_RESERVE] = {CGM_RESERVE, "reserve", "The part of the budget withheld until a refusal"},
    [FIGURE_FOOTPRINT] = {CGM_FOOTPRINT, "footprint", "The allocator's memory that is kept in use"},
    [FIGURE_FOOTPRINT_MAX] = {CGM_FOOTPRINT_MAX, "footprint_max", "The limit on the footprint"},
    [FIGURE_OVERDRAFT] = {CGM_OVERDRAFT, "overdraft", "How far a limit may be overdrawn"},
};

const struct field event_fields[EVENT_END] = {
    [EVENT_LOW] = {.key = CGM_EVENTS_LOW, .name = "low"},
    [EVENT_HIGH] = {.key = CGM_EVENTS_HIGH, .name = "high"},
    [EVENT_MAX] = {.key = CGM_EVENTS_MAX, .name = "max"},
    [EVENT_OOM] = {.key = CGM_EVENTS_OOM, .name = "oom"},
    [EVENT_KILL] = {.key = CGM_EVENTS_OOM_KILL, .name = "oom_kill"},
    [EVENT_GROUP_KILL] = {.key = CGM_EVENTS_OOM_GROUP_KILL, .name = "oom_group_kill"},
};

static uint64_t tightest_max(cgm_group group)
{
    uint64_t tightest = CGM_UNLIMITED;

    for (; group != 0; group = cgm_parent(group))
        tightest = lesser(tightest, groups_value(group, CGM_MAX));
    return tightest;
}

static bool add_row(struct snapshot *snapshot, cgm_group group, int depth)
{
    if (snapshot->count == snapshot->capacity) {
        size_t capacity = snapshot->capacity * 2 + 16;
        struct row *rows = reallocarray(snapshot->rows, capacity, sizeof(*rows));
        if (rows == NULL)
            return false;
        snapshot->rows = rows;
        snapshot->capacity = capacity;
    }
    snapshot->rows[snapshot->count++] = (struct row){.group = group, .depth = depth};
    return true;
}

/* Returns false if memory ran out. A group that has gone gets zeros, and is dropped later. */
static bool fill_row(struct row *row)
{
    cgm_group group = row->group;

    row->path = strdup(groups_path(group).text);
    if (row->path == NULL)
        return false;

    const char *slash = strrchr(row->path, '/');
    row->name = slash != NULL ? slash + 1 : row->path;
    row->tightest_max_bytes = tightest_max(group);
    row->persistent = groups_value(group, CGM_PERSISTENT) != 0;
    row->oom_group = groups_value(group, CGM_OOM_GROUP) != 0;
    row->inherit = groups_value(group, CGM_INHERIT) != 0;
    row->at_max = (cgm_at_max)groups_value(group, CGM_AT_MAX);
    for (enum figure figure = 0; figure < FIGURE_END; figure++)
        row->bytes[figure] = groups_value(group, figure_fields[figure].key);
    for (enum event event = 0; event < EVENT_END; event++)
        row->events[event] = groups_value(group, event_fields[event].key);
    return true;
}

/* Takes handles only: a walk slower than a server makes tenants would never reach the last. */
static bool add_subtree(struct snapshot *snapshot, cgm_group top)
{
    cgm_group trail[CGM_DEPTH_MAX + 1] = {top};
    int depth = 0;

    for (;;) {
        if (!add_row(snapshot, trail[depth], depth))
            return false;

        cgm_group next = depth < CGM_DEPTH_MAX ? cgm_next_child(trail[depth], 0) : 0;
        for (; next == 0 && depth > 0; depth--)
            next = cgm_next_child(trail[depth - 1], trail[depth]);
        if (next == 0)
            return true;
        trail[++depth] = next;
    }
}

/*
 * A handle is never reused, so a group that exists now existed while its row was read.
 * This also drops the first of two rows for a path that was removed and made again.
 */
static void drop_vanished(struct snapshot *snapshot)
{
    size_t kept = 0;

    for (size_t i = 0; i < snapshot->count; i++) {
        uint64_t unused = 0;
        if (cgm_get(snapshot->rows[i].group, CGM_MAX, &unused) == 0)
            snapshot->rows[kept++] = snapshot->rows[i];
        else
            free(snapshot->rows[i].path);
    }
    snapshot->count = kept;
}

static int compare_groups(const void *first, const void *second)
{
    cgm_group a = (*(struct row *const *)first)->group;
    cgm_group b = (*(struct row *const *)second)->group;

    return (a > b) - (a < b);
}

/* Nobody reports these processes, and to show 0 for them would mislead. False if memory ran out. */
static bool add_unwatched(struct snapshot *snapshot)
{
    const size_t entry_bytes = sizeof(struct row *);
    struct row **by_group = (struct row **)calloc(snapshot->count + 1, entry_bytes);
    struct census census = census_take();

    if (by_group == NULL)
        return false;
    for (size_t i = 0; i < snapshot->count; i++)
        by_group[i] = &snapshot->rows[i];
    qsort((void *)by_group, snapshot->count, entry_bytes, compare_groups);

    for (const struct census_entry *each = census.first; each != census.end; each++) {
        if (each->is_watched || each->group == 0)
            continue;

        struct proc_status status = proc_read_status(each->stat.thread_id);
        uint64_t bytes =
            sub_or_zero(status.anonymous_bytes + status.shared_bytes, each->member.held);

        for (cgm_group group = each->group; group != 0; group = cgm_parent(group)) {
            const struct row *key = &(struct row){.group = group};
            struct row **found = (struct row **)bsearch(
                (const void *)&key, (void *)by_group, snapshot->count, entry_bytes, compare_groups);

            if (found != NULL) {
                (*found)->unwatched_count++;
                (*found)->bytes[FIGURE_UNMANAGED] += bytes;
            }
        }
    }
    free((void *)by_group);
    return true;
}

const char *snapshot_take(struct snapshot *snapshot, cgm_group top)
{
    *snapshot = (struct snapshot){0};
    bool complete = add_subtree(snapshot, top);

    for (size_t i = 0; complete && i < snapshot->count; i++)
        complete = fill_row(&snapshot->rows[i]);
    drop_vanished(snapshot);
    complete = complete && add_unwatched(snapshot);
    if (complete && snapshot->count > 0)
        return NULL;
    snapshot_release(snapshot);
    return complete ? "the group has gone" : "out of memory";
}

void snapshot_release(struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->count; i++)
        free(snapshot->rows[i].path);
    free(snapshot->rows);
    *snapshot = (struct snapshot){0};
}
