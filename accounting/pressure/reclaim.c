/*
 * A pass visits each group that has shrinkers and adds a fraction of its unprotected bytes to
 * what it owes. Reclaim stops as soon as the goal is met and the next one resumes there, so a
 * small request costs a few visits however many tenants there are. Shrinkers free whole objects:
 * a group that freed more than it owed has credit, and is skipped until that is used up.
 */
#include "accounting/pressure/reclaim.h"

#include "accounting/pressure/protection.h"
#include "accounting/pressure/stall.h"
#include "accounting/stock/drain.h"
#include "base/os.h"

/* A pass takes 1/128 to 1/8 of a group's bytes: little, as protections shift when usage falls. */
#define DIVISOR_MAX 128
#define DIVISOR_MIN 8

/*
 * Passes in a row in which every shrinker was asked in vain. Each asks for four times as much,
 * from a page to 1 MiB: a shrinker may round down, and other threads may hide its work.
 */
#define BARREN_PASSES_MAX 6

struct scan {
    uint32_t top;
    enum item_set set;
    uint64_t goal_bytes;
    uint64_t reclaimed_bytes;
    bool takes_low;
    bool spared_low; /* Some group's low kept bytes from us. */

    uint64_t yielding_bytes; /* Unprotected bytes of the groups that can still free some. */
    unsigned idle_passes;    /* Passes in a row that freed nothing. */
    unsigned barren_passes;  /* Idle passes that skipped no group. */
};

struct pass {
    uint64_t divisor; /* 1 for a lone group, which has nobody to share with. */
    bool skipped_a_group;
    struct protection min, low;
};

static uint64_t remaining_bytes(const struct scan *scan)
{
    return sub_or_zero(scan->goal_bytes, scan->reclaimed_bytes);
}

/*
 * The bytes that the group owes in this pass, or minus its credit. Each pass that frees nothing
 * makes the share four times larger, so that by the fifth even a group with credit is asked.
 */
static int64_t next_owed(const struct scan *scan, const struct pass *pass, uint32_t slot,
                         uint64_t exposed_bytes)
{
    int64_t owed = load_relaxed(&callback_node(slot)->owed_bytes);
    uint64_t most = exposed_bytes / DIVISOR_MIN + 1;

    if (owed > 0)
        return (int64_t)min_u64((uint64_t)owed, most);

    uint64_t credit = min_u64((uint64_t)-owed, exposed_bytes);
    uint64_t divisor = pass->divisor >> (2 * min_u64(scan->idle_passes, 4));
    uint64_t share = exposed_bytes / max_u64(divisor, 1) + 1;

    return share > credit ? (int64_t)min_u64(share - credit, most) : -(int64_t)(credit - share);
}

/* Splits the request evenly. What one shrinker does not give is asked of the later ones. */
static uint64_t run_shrinkers(struct callback_walk *walk, uint64_t live, uint64_t bytes)
{
    uint64_t freed = 0;

    while (walk->left != 0 && freed < bytes) {
        callback_run_next(walk, (bytes - freed - 1) / walk->left + 1);
        freed = sub_or_zero(live, live_bytes(obj_cgroup_slot(walk->objcg)));
    }
    return freed;
}

/* Returns whether the group still owes something. */
static bool shrink_group(struct scan *scan, struct pass *pass, struct callback_walk *walk)
{
    uint32_t slot = obj_cgroup_slot(walk->objcg);
    uint64_t live = live_bytes(slot);
    uint64_t above_min = sub_or_zero(live, protection_of(&pass->min, slot));
    uint64_t above_low = min_u64(above_min, sub_or_zero(live, protection_of(&pass->low, slot)));
    uint64_t exposed = scan->takes_low ? above_min : above_low;

    scan->spared_low |= above_low < above_min;
    if (exposed == 0)
        return false;

    bool is_alone = pass->divisor == 1;
    int64_t owed = is_alone ? (int64_t)exposed : next_owed(scan, pass, slot, exposed);
    uint64_t freed = 0;

    if (owed > 0) {
        uint64_t least = scan->barren_passes == 0 ? 1 : KIB << (2 * scan->barren_passes);
        uint64_t bytes = min_u64((uint64_t)owed, remaining_bytes(scan));

        bytes = min_u64(max_u64(bytes, least), exposed);
        if (bytes > above_low)
            event_record(slot, EVENT_LOW);
        freed = run_shrinkers(walk, live, bytes);
    }
    scan->reclaimed_bytes += freed;
    pass->skipped_a_group |= owed <= 0 && scan->idle_passes <= 4;
    if (owed <= 0 || freed != 0)
        scan->yielding_bytes += sub_or_zero(exposed, freed);

    /* A group that has nothing to give runs up no debt. */
    owed = is_alone || (owed > 0 && freed == 0) ? 0 : owed - (int64_t)freed;
    store_relaxed(&callback_node(slot)->owed_bytes, owed);
    return owed > 0;
}

/* Returns whether some group was skipped because it had credit. */
static bool run_pass(struct scan *scan)
{
    uint32_t group_count = groups_with_callbacks(scan->top, scan->set);
    uint64_t divisor = max_u64(scan->yielding_bytes / remaining_bytes(scan), DIVISOR_MIN);
    struct pass pass = {group_count == 1 ? 1 : min_u64(divisor, DIVISOR_MAX),
                        .min = {scan->top, .setting = SETTING_MIN},
                        .low = {scan->top, .setting = SETTING_LOW}};
    uint32_t slot = load_relaxed(&callback_node(scan->top)->resume_slot);

    scan->yielding_bytes = 0;
    if (callbacks_on(slot, scan->set) == 0 || !group_is_within(slot, scan->top))
        slot = thin_tree_next(scan->set, scan->top, scan->top);
    for (; group_count > 0 && remaining_bytes(scan) != 0; group_count--) {
        struct callback_walk walk;
        bool owes = false;

        if (callback_walk_begin(&walk, slot, scan->set)) {
            /* Before the walk held it, the slot may have been reused outside the subtree. */
            owes = group_is_within(slot, scan->top) && shrink_group(scan, &pass, &walk);
            callback_walk_end(&walk);
        }
        if (!owes || remaining_bytes(scan) != 0)
            slot = thin_tree_next(scan->set, scan->top, slot);
    }
    store_relaxed(&callback_node(scan->top)->resume_slot, slot);
    return pass.skipped_a_group;
}

static void run_passes(struct scan *scan, uint64_t live_at_start)
{
    scan->yielding_bytes = live_at_start;
    scan->idle_passes = 0;
    scan->barren_passes = 0;
    while (remaining_bytes(scan) != 0 && scan->barren_passes < BARREN_PASSES_MAX) {
        /* Frees land in stocks, and protection is worked out from counters that include them. */
        if (scan->idle_passes == 0 && grants_open(grant_history(scan->top)) != 0)
            drain_all_stock(scan->top);

        uint64_t before = scan->reclaimed_bytes;
        bool skipped_a_group = run_pass(scan);

        /* A shrinker may have freed another group's objects, which its visit did not see. */
        scan->reclaimed_bytes =
            max_u64(scan->reclaimed_bytes, sub_or_zero(live_at_start, live_bytes(scan->top)));
        scan->idle_passes = scan->reclaimed_bytes == before ? scan->idle_passes + 1 : 0;
        scan->barren_passes = scan->idle_passes != 0 ? scan->barren_passes + !skipped_a_group : 0;
    }
}

uint64_t reclaim(uint32_t slot, enum item_set set, uint64_t bytes, uint64_t spare_bytes)
{
    if (groups_with_callbacks(slot, set) == 0 || this_walk != NULL)
        return 0;

    /* The goal is at most what is live now, so reclaim ends even if other threads refill. */
    uint64_t start_us = os_now_us();
    uint64_t live = live_bytes(slot);
    struct scan scan = {slot, set, .goal_bytes = min_u64(min_u64(bytes, live) + spare_bytes, live)};

    run_passes(&scan, live);
    if (scan.spared_low) {
        scan.goal_bytes = min_u64(bytes, live);
        scan.takes_low = true;
        run_passes(&scan, live);
    }
    if (scan.reclaimed_bytes != 0 && grants_open(grant_history(slot)) != 0)
        drain_all_stock(slot); /* So that the counters show it. */
    if (scan.goal_bytes != 0)
        stall_ended(slot, start_us);
    return scan.reclaimed_bytes;
}

void reclaim_excess(uint32_t slot, enum item_set set, enum group_setting limit)
{
    uint64_t limit_bytes = group_limit(slot, limit);

    if (groups_with_callbacks(slot, set) != 0 && group_usage(slot) > limit_bytes)
        reclaim(slot, set, sub_or_zero(live_bytes(slot), limit_bytes), 0);
}
