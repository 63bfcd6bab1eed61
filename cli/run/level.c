#include "cli/run/level.h"

#include "cli/common/groups.h"
#include "cli/common/numbers.h"
#include "cli/run/machine.h"
#include "cli/run/neighbours.h"

/* A program that malloc has refused needs some stack and data to say so. */
#define MARGIN_DIVISOR 32
#define MARGIN_MIN_BYTES (4 * MIB)

#define HEAP_MIN_BYTES (MIB / 2) /* A smaller heap has no free memory worth sharing out. */
#define HEAR_MS 500

/* A process in the group that no run watches, such as a server that was only preloaded. */
static uint64_t unwatched_bytes(const cgm_member *member)
{
    const struct process *process = proc_shares_pids(member) ? tree_find(member->pid) : NULL;

    if (member->charged < MIB || member->supervised != 0 || process == NULL ||
        process->kinship != KINSHIP_STRANGER || tree_supervisor(process) != NULL ||
        notices_has_lingerer(member->home))
        return 0;
    return lesser(member->charged, proc_read_status(process->stat.thread_id).anonymous_bytes);
}

static uint64_t limit_of(cgm_group group, cgm_key key)
{
    uint64_t bytes = CGM_UNLIMITED;

    cgm_get(group, key, &bytes);
    return bytes;
}

void level_begin_sample(struct level *level, bool is_asked)
{
    uint64_t claims = groups_value(level->group, CGM_CLAIMED);

    /* Other runs' reports are older than our sample, but by no more than this. */
    if (machine_now_ms() - level->aging_ms >= HEAR_MS) {
        level->seen_claims = level->aging_claims;
        level->aging_claims = claims;
        level->aging_ms = machine_now_ms();
    }
    level->is_asked = is_asked;
    if (is_asked || level->others_bytes == 0)
        level->seen_claims = claims;
}

void level_read(struct level *level, uint64_t own_bytes)
{
    cgm_group group = level->group;
    uint64_t at_max = groups_value(group, CGM_AT_MAX);
    uint64_t heaps_bytes = 0;
    cgm_member member;

    level->max_bytes = limit_of(group, CGM_MAX);
    level->min_bytes = groups_value(group, CGM_MIN);
    level->high_bytes = limit_of(group, CGM_HIGH);
    level->count_only = at_max == CGM_AT_MAX_COUNT;
    level->others_bytes = level->others_score = level->heap_count = 0;
    FOR_EACH_MEMBER (member, group) {
        if (neighbours_is_another_run(&member)) {
            level->others_bytes += member.reported_managed + member.reported_unmanaged;
            level->others_score = greater(level->others_score, member.reported_words[NOTICE_SCORE]);
        } else if (level->max_bytes != CGM_UNLIMITED) {
            level->others_bytes += unwatched_bytes(&member);
        }
        level->heap_count += member.supervised == 0 && member.held >= HEAP_MIN_BYTES;
        heaps_bytes += member.supervised == 0 ? member.held : 0;
    }
    level->total_bytes = own_bytes + level->others_bytes;

    uint64_t margin_bytes = greater(level->max_bytes / MARGIN_DIVISOR, MARGIN_MIN_BYTES);

    /* What malloc has let pass is no reason to kill. */
    if (at_max == CGM_AT_MAX_OVERDRAW)
        margin_bytes += lesser(heaps_bytes, limit_of(group, CGM_OVERDRAFT));
    level->kill_bytes =
        level->count_only ? CGM_UNLIMITED : add_or_max(level->max_bytes, margin_bytes);
}

uint64_t level_used_bytes(const struct level *level)
{
    return greater(level->total_bytes, groups_value(level->group, CGM_CURRENT));
}

uint64_t level_malloc_limit(const struct level *level)
{
    return sub_or_zero(level->max_bytes, groups_value(level->group, CGM_RESERVE));
}

bool level_is_full(const struct level *level, uint64_t bytes)
{
    return !level->count_only &&
           add_or_max(level_used_bytes(level), bytes) > sub_or_zero(level_malloc_limit(level), MIB);
}

static void count_if_passed(cgm_group group, cgm_key event, bool is_over, bool *was_over)
{
    if (is_over && !*was_over)
        cgm_record_event(group, event);
    *was_over = is_over;
}

void level_publish(struct level *level, const struct usage *usage)
{
    uint64_t peak_bytes = greater(level->total_bytes, usage->peak_bytes);

    /* Doubt makes malloc ask. It must not then wait for what a busy neighbour always renews. */
    uint64_t feared_bytes = usage->promised_bytes + (level->is_asked ? 0 : usage->doubt_bytes);
    cgm_total total = {level->total_bytes, feared_bytes, level->seen_claims, level->heap_count};

    cgm_set_total(level->group, &total, sizeof(total));
    if (peak_bytes > groups_value(level->group, CGM_TOTAL_PEAK))
        cgm_set(level->group, CGM_TOTAL_PEAK, peak_bytes);
    level->peak_bytes = greater(level->peak_bytes, peak_bytes);
    count_if_passed(level->group, CGM_EVENTS_MAX, peak_bytes > level->max_bytes,
                    &level->is_over_max);
    count_if_passed(level->group, CGM_EVENTS_HIGH, peak_bytes > level->high_bytes,
                    &level->is_over_high);
}

/* Whether the run is in the list, and has not reported since. */
static bool is_awaited(const cgm_member *member, struct buffer asked)
{
    const cgm_member *before = asked.data;

    for (size_t i = 0; i < asked.used_bytes / sizeof(*before); i++)
        if (before[i].id == member->id && before[i].report_count == member->report_count)
            return true;
    return false;
}

void level_hear_others(const struct level *level, void (*report)(void *), void *argument)
{
    static struct buffer asked;
    static struct buffer silent; /* Such as runs that are stopped. We wait for each only once. */
    uint64_t deadline_ms = machine_now_ms() + HEAR_MS;
    cgm_member member;

    report(argument); /* First, so that they see what we see. */
    groups_notice_deaths();
    asked.used_bytes = 0;
    FOR_EACH_MEMBER (member, level->group) {
        if (!neighbours_is_another_run(&member) || member.report_count == 0 ||
            notices_is_at(&member, STAGE_QUEUED) || is_awaited(&member, silent))
            continue;
        buffer_append(&asked, &member, sizeof(member));
        neighbours_wake(&member);
    }
    for (bool waits = asked.used_bytes != 0; waits && machine_now_ms() < deadline_ms;) {
        report(argument);
        machine_sleep_ms(1);
        waits = false;
        FOR_EACH_MEMBER (member, level->group)
            waits |= is_awaited(&member, asked);
    }
    FOR_EACH_MEMBER (member, level->group)
        if (is_awaited(&member, asked))
            buffer_append(&silent, &member, sizeof(member));
}
