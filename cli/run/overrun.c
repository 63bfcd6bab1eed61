#include "cli/run/overrun.h"

#include "cli/common/groups.h"
#include "cli/common/numbers.h"

/* "Clearly" is 1/16 of max, and at least what an interpreter has outside malloc at start-up. */
#define MARGIN_DIVISOR 16
#define MARGIN_MIN_BYTES (8 * MIB)

/* Processes are read one after another, so a fork or an exit can make one sample wrong. */
#define STRIKES_TO_KILL 3

/* Time for a victim's memory to go, before it can be blamed on someone else. */
#define CALM_MS 100

#define TURN_MS 100 /* See wait_for_others_ms. */
#define OWN_BYTES_MIN MIB

/* A process in the group that no run watches, such as a server that was only preloaded. */
static uint64_t unwatched_bytes(const cgm_member *member)
{
    const struct process *process = proc_shares_pids(member) ? tree_find(member->pid) : NULL;

    if (member->charged < OWN_BYTES_MIN || process == NULL ||
        process->kinship != KINSHIP_STRANGER || tree_supervisor(process) != NULL)
        return 0;
    return lesser(member->charged, proc_read_status(process->stat.thread_id).anonymous_bytes);
}

void overrun_read(struct overrun *overrun)
{
    cgm_group group = overrun->group;
    cgm_member member;

    if (cgm_get(group, CGM_MAX, &overrun->max_bytes) != 0)
        overrun->max_bytes = CGM_UNLIMITED;
    overrun->count_only = groups_value(group, CGM_AT_MAX) == CGM_AT_MAX_COUNT;

    uint64_t explicit_bytes = 0;

    /* A private ledger lists no member, and has no report but ours. */
    overrun->unmanaged_bytes = cgm_ledger_path() == NULL ? groups_value(group, CGM_UNMANAGED) : 0;
    overrun->managed_bytes = 0;
    FOR_EACH_MEMBER (member, group) {
        overrun->managed_bytes += member.reported_managed;
        overrun->unmanaged_bytes += member.reported_unmanaged;
        if (overrun->max_bytes != CGM_UNLIMITED)
            overrun->managed_bytes += unwatched_bytes(&member);
        explicit_bytes += member.explicit_bytes;
    }

    /* A program that maps memory and calls cgm_charge for it has already paid. */
    explicit_bytes = lesser(explicit_bytes, overrun->unmanaged_bytes);
    overrun->unmanaged_bytes -= explicit_bytes;
    overrun->managed_bytes += explicit_bytes;
}

void overrun_init(struct overrun *overrun, cgm_group group, bool is_strict)
{
    *overrun = (struct overrun){
        .group = group,
        .is_strict = is_strict,
        .refusals_when_fitting = groups_value(group, CGM_LOCAL_EVENTS_OOM),
        .kills_seen = groups_value(group, CGM_EVENTS_OOM_KILL),
    };
    overrun_read(overrun);
    overrun->baseline_bytes = overrun->unmanaged_bytes;
}

static uint64_t tolerated_bytes(const struct overrun *overrun, uint64_t managed_bytes)
{
    uint64_t max = overrun->max_bytes;

    if (max == CGM_UNLIMITED)
        return CGM_UNLIMITED;
    if (overrun->is_strict)
        return sub_or_zero(max, managed_bytes);

    uint64_t margin = greater(max / MARGIN_DIVISOR, MARGIN_MIN_BYTES);
    uint64_t clearly_over = sub_or_zero(add_or_max(max, margin), managed_bytes);
    uint64_t has_grown = overrun->baseline_bytes + margin;
    uint64_t large_part = greater(greater(max, managed_bytes) / 2, margin);
    return greater(clearly_over, lesser(has_grown, large_part));
}

uint64_t overrun_headroom_bytes(const struct overrun *overrun)
{
    if (overrun->count_only && overrun->counted)
        return CGM_UNLIMITED;
    /* Strikes must be consecutive, so the sample that clears them cannot be skipped. */
    if (overrun->strikes > 0)
        return 0;
    return sub_or_zero(tolerated_bytes(overrun, overrun->managed_bytes), overrun->unmanaged_bytes);
}

void overrun_update_baseline(struct overrun *overrun, uint64_t doubt_bytes)
{
    uint64_t refusals = groups_value(overrun->group, CGM_LOCAL_EVENTS_OOM);

    if (overrun->managed_bytes + overrun->unmanaged_bytes <= overrun->max_bytes) {
        overrun->baseline_bytes = overrun->unmanaged_bytes;
        overrun->refusals_when_fitting = refusals;
        overrun->refused = false;
    } else if (refusals != overrun->refusals_when_fitting && !overrun->refused) {
        /* Samples can miss which kind of memory came first. Give the benefit of the doubt, once. */
        overrun->baseline_bytes = overrun->unmanaged_bytes + doubt_bytes;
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
    /* Just after a kill, any part of what is managed may be the victim's. */
    uint64_t managed_bytes = now_ms < overrun->calm_until_ms ? 0 : overrun->managed_bytes;

    return overrun->strikes >= STRIKES_TO_KILL &&
           overrun->unmanaged_bytes > tolerated_bytes(overrun, overrun->managed_bytes) &&
           overrun->unmanaged_bytes > tolerated_bytes(overrun, managed_bytes) &&
           now_ms - overrun->first_strike_ms >= wait_for_others_ms(overrun, own_bytes);
}

bool overrun_judge(struct overrun *overrun, uint64_t own_bytes, uint64_t now_ms)
{
    overrun_read(overrun);

    uint64_t kills = groups_value(overrun->group, CGM_EVENTS_OOM_KILL);
    if (kills != overrun->kills_seen) {
        overrun->kills_seen = kills;
        overrun->calm_until_ms = now_ms + CALM_MS;
    }

    if (overrun->unmanaged_bytes <= tolerated_bytes(overrun, overrun->managed_bytes)) {
        overrun->strikes = 0;
        overrun->counted = false;
        return false;
    }
    if (overrun->managed_bytes + overrun->unmanaged_bytes > overrun->worst_total_bytes) {
        overrun->worst_total_bytes = overrun->managed_bytes + overrun->unmanaged_bytes;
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

bool overrun_judge_rest(struct overrun *overrun, const struct sample *victim, uint64_t own_bytes,
                        uint64_t now_ms)
{
    overrun->managed_bytes = sub_or_zero(
        overrun->managed_bytes, sub_or_zero(victim->counted_bytes, victim->unmanaged_bytes));
    overrun->unmanaged_bytes = sub_or_zero(overrun->unmanaged_bytes, victim->unmanaged_bytes);
    return calls_for_kill(overrun, own_bytes, now_ms);
}
