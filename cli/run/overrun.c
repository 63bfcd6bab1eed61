#include "cli/run/overrun.h"

#include "cli/common/groups.h"
#include "cli/common/numbers.h"

/* "Clearly" is 1/16 of max, and at least what an interpreter has outside malloc at start-up. */
#define MARGIN_DIVISOR 16
#define MARGIN_MIN_BYTES (8 * MIB)

/* Processes are read one after another, so a fork or an exit can make one sample wrong. */
#define STRIKES_TO_KILL 3

/* Time for a victim's charges to go, before they can be blamed on someone else. */
#define CALM_MS 100

#define TURN_MS 100 /* See wait_for_others_ms. */
#define OWN_BYTES_MIN MIB

void overrun_init(struct overrun *overrun, cgm_group group)
{
    *overrun = (struct overrun){
        .group = group,
        .baseline_bytes = groups_value(group, CGM_UNMANAGED),
        .refusals_when_fitting = groups_value(group, CGM_LOCAL_EVENTS_OOM),
        .kills_seen = groups_value(group, CGM_EVENTS_OOM_KILL),
    };
}

void overrun_read(struct overrun *overrun)
{
    cgm_group group = overrun->group;

    if (cgm_get(group, CGM_MAX, &overrun->max_bytes) != 0)
        overrun->max_bytes = CGM_UNLIMITED;
    overrun->count_only = groups_value(group, CGM_AT_MAX) == CGM_AT_MAX_COUNT;

    overrun->unmanaged_bytes = groups_value(group, CGM_UNMANAGED);
    if (overrun->max_bytes == CGM_UNLIMITED)
        return;
    overrun->current_bytes = groups_value(group, CGM_CURRENT);
    /* A program that maps memory and calls cgm_charge for it has already paid. */
    overrun->unmanaged_bytes =
        sub_or_zero(overrun->unmanaged_bytes, groups_value(group, CGM_EXPLICIT));
}

static uint64_t tolerated_bytes(const struct overrun *overrun, uint64_t current_bytes)
{
    uint64_t max = overrun->max_bytes;

    if (max == CGM_UNLIMITED)
        return CGM_UNLIMITED;

    uint64_t margin = greater(max / MARGIN_DIVISOR, MARGIN_MIN_BYTES);
    uint64_t clearly_over = sub_or_zero(add_or_max(max, margin), current_bytes);
    uint64_t has_grown = overrun->baseline_bytes + margin;
    uint64_t large_part = greater(greater(max, current_bytes) / 2, margin);
    return greater(clearly_over, lesser(has_grown, large_part));
}

uint64_t overrun_headroom_bytes(const struct overrun *overrun)
{
    if (overrun->count_only && overrun->counted)
        return CGM_UNLIMITED;
    /* Strikes must be consecutive, so the sample that clears them cannot be skipped. */
    if (overrun->strikes > 0)
        return 0;
    return sub_or_zero(tolerated_bytes(overrun, overrun->current_bytes), overrun->unmanaged_bytes);
}

static void update_baseline(struct overrun *overrun)
{
    uint64_t refusals = groups_value(overrun->group, CGM_LOCAL_EVENTS_OOM);

    if (overrun->current_bytes + overrun->unmanaged_bytes <= overrun->max_bytes) {
        overrun->baseline_bytes = overrun->unmanaged_bytes;
        overrun->refusals_when_fitting = refusals;
        overrun->refused = false;
    } else if (refusals != overrun->refusals_when_fitting && !overrun->refused) {
        /* Samples can miss which kind of memory came first. Give the benefit of the doubt, once. */
        overrun->baseline_bytes = overrun->unmanaged_bytes;
        overrun->refused = true;
    }
}

/*
 * Every run under a group sees the same overrun, but may kill only its own descendants. The
 * smaller its share, the longer a run waits, so that the worst offender's run acts first.
 */
static uint64_t wait_for_others_ms(const struct overrun *overrun, uint64_t own_bytes)
{
    uint64_t others_bytes = sub_or_zero(overrun->unmanaged_bytes, own_bytes);

    if (own_bytes < OWN_BYTES_MIN)
        return UINT64_MAX;
    return TURN_MS * sub_or_zero(others_bytes, own_bytes) / own_bytes;
}

static bool calls_for_kill(const struct overrun *overrun, uint64_t own_bytes, uint64_t now_ms)
{
    /* Just after a kill, any part of current may be the victim's. */
    uint64_t current_bytes = now_ms < overrun->calm_until_ms ? 0 : overrun->current_bytes;

    return overrun->strikes >= STRIKES_TO_KILL &&
           overrun->unmanaged_bytes > tolerated_bytes(overrun, overrun->current_bytes) &&
           overrun->unmanaged_bytes > tolerated_bytes(overrun, current_bytes) &&
           now_ms - overrun->first_strike_ms >= wait_for_others_ms(overrun, own_bytes);
}

bool overrun_judge(struct overrun *overrun, uint64_t own_bytes, uint64_t now_ms)
{
    overrun_read(overrun);
    update_baseline(overrun);

    uint64_t kills = groups_value(overrun->group, CGM_EVENTS_OOM_KILL);
    if (kills != overrun->kills_seen) {
        overrun->kills_seen = kills;
        overrun->calm_until_ms = now_ms + CALM_MS;
    }

    if (overrun->unmanaged_bytes <= tolerated_bytes(overrun, overrun->current_bytes)) {
        overrun->strikes = 0;
        overrun->counted = false;
        return false;
    }
    if (overrun->current_bytes + overrun->unmanaged_bytes > overrun->worst_total_bytes) {
        overrun->worst_total_bytes = overrun->current_bytes + overrun->unmanaged_bytes;
        overrun->worst_unmanaged_bytes = overrun->unmanaged_bytes;
    }
    if (overrun->strikes++ == 0)
        overrun->first_strike_ms = now_ms;
    if (!calls_for_kill(overrun, own_bytes, now_ms))
        return false;

    if (overrun->count_only && !overrun->counted) {
        cgm_record_event(overrun->group, CGM_EVENTS_MAX);
        overrun->counted = true;
    }
    return !overrun->count_only;
}

bool overrun_judge_rest(struct overrun *overrun, const struct footprint *victim, uint64_t own_bytes,
                        uint64_t now_ms)
{
    overrun->current_bytes = sub_or_zero(overrun->current_bytes, victim->heap_bytes);
    overrun->unmanaged_bytes = sub_or_zero(overrun->unmanaged_bytes, victim->unmanaged_bytes);
    return calls_for_kill(overrun, own_bytes, now_ms);
}
