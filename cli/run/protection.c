#include "cli/run/protection.h"

#include "cli/common/groups.h"
#include "cli/common/message.h"
#include "cli/common/text.h"
#include "cli/run/machine.h"
#include "cli/run/neighbours.h"

#define ANSWER_MS 5000 /* The neighbour may be stopped. */

static bool has_waiter;
static uint64_t hopeful_ms; /* When a wait began, or a neighbour last made room. 0 between waits. */

bool protection_covers_run(const struct tally *tally, const struct level *full)
{
    for (const struct level *level = tally->levels.each; level != full; level++)
        if (level->min_bytes != 0 && level->total_bytes <= level->min_bytes)
            return true;
    return false;
}

/* Without the runs nested in it, whose processes it cannot kill. */
static uint64_t held_by(const cgm_member *run)
{
    uint64_t charged_bytes = 0;
    cgm_member member;

    if (run->reported_words[NOTICE_OWNS_GROUP] != 0)
        FOR_EACH_MEMBER (member, run->supervised)
            charged_bytes += member.home == run->supervised ? member.charged : 0;
    return greater(charged_bytes, run->reported_managed + run->reported_unmanaged);
}

static uint64_t excess_of(const cgm_member *run, cgm_group full)
{
    uint64_t bytes = held_by(run);
    uint64_t excess = bytes;

    for (cgm_group group = run->supervised; group != full && group != 0;
         group = cgm_parent(group)) {
        uint64_t min_bytes = groups_value(group, CGM_MIN);
        uint64_t held = group == run->supervised ? bytes : groups_value(group, CGM_TOTAL);

        excess = lesser(excess, min_bytes != 0 ? sub_or_zero(held, min_bytes) : bytes);
    }
    return excess;
}

/* False if the neighbours could not make room between them. */
static bool name_offender(const struct tally *tally, const struct level *full, uint64_t missing)
{
    uint64_t most_bytes = 0;
    cgm_member member, offender = {0};

    FOR_EACH_MEMBER (member, full->group) {
        uint64_t bytes = member.report_count != 0 && neighbours_is_beside(&member)
                             ? excess_of(&member, full->group)
                             : 0;

        missing = sub_or_zero(missing, bytes);
        offender = bytes > most_bytes ? member : offender;
        most_bytes = greater(most_bytes, bytes);
    }
    if (missing != 0 || most_bytes == 0)
        return false;
    own_notices[NOTICE_EVICTEE] = offender.id;
    own_notices[NOTICE_EVICTEE_COUNT] = offender.reported_words[NOTICE_EVICTION_COUNT];
    own_notices[NOTICE_FULL_GROUP] = full->group;
    tally_report(tally);
    neighbours_wake(&offender);
    say("%s is full, and this job is within its memory.min, so %s, which holds %s too much, loses "
        "a process",
        groups_path(full->group).text, groups_path(offender.supervised).text,
        text_size(most_bytes).text);
    return true;
}

static bool is_eviction_pending(void)
{
    cgm_member member;

    FOR_EACH_MEMBER (member, cgm_root())
        if (member.id == own_notices[NOTICE_EVICTEE])
            return member.reported_words[NOTICE_EVICTION_COUNT] ==
                   own_notices[NOTICE_EVICTEE_COUNT];
    return false;
}

static bool makes_room(const struct tally *tally, const struct level *full, uint64_t missing)
{
    uint64_t now_ms = machine_now_ms();

    if (own_notices[NOTICE_EVICTEE] != 0 && is_eviction_pending())
        return now_ms - hopeful_ms < ANSWER_MS;
    if (own_notices[NOTICE_EVICTEE] != 0 || hopeful_ms == 0)
        hopeful_ms = now_ms;
    own_notices[NOTICE_EVICTEE] = 0;
    if (now_ms - hopeful_ms < TALLY_RETRY_MS)
        return true;
    hopeful_ms = now_ms;
    return full != NULL && name_offender(tally, full, missing);
}

bool protection_covers_request(const struct tally *tally, const struct process *process)
{
    const struct level *full = NULL;
    uint64_t bytes = process->member.request_bytes;
    uint64_t missing = bytes;
    bool is_covered = false;

    if (!tally->has_min)
        return false;
    FOR_EACH_LEVEL (level, &tally->levels) {
        uint64_t wanted = add_or_max(level_used_bytes(level), bytes);

        if (level_is_full(level, bytes)) {
            full = level;
            missing = sub_or_zero(wanted, level_malloc_limit(level));
            break;
        }
        is_covered |= wanted <= level->min_bytes;
    }
    if (full == NULL && process->member.request_limit == CGM_REFUSED_BY_CONTAINER)
        full = &tally->levels.each[tally->levels.count - 1];
    is_covered = is_covered && makes_room(tally, full, missing);
    has_waiter |= is_covered;
    return is_covered;
}

void protection_settle(const struct tally *tally)
{
    if (!has_waiter && hopeful_ms != 0) {
        hopeful_ms = own_notices[NOTICE_EVICTEE] = 0;
        tally_report(tally);
    }
    has_waiter = false;
}

bool protection_is_waiting(void)
{
    return hopeful_ms != 0;
}

const struct level *protection_demand(const struct tally *tally, cgm_group *claimant)
{
    cgm_member member;

    FOR_EACH_MEMBER (member, cgm_root()) {
        const uint64_t *notices = member.reported_words;

        if (notices[NOTICE_EVICTEE] == 0 || notices[NOTICE_EVICTEE] != neighbours_own_id() ||
            notices[NOTICE_EVICTEE_COUNT] != own_notices[NOTICE_EVICTION_COUNT])
            continue;
        *claimant = member.supervised;
        FOR_EACH_LEVEL (level, &tally->levels)
            if (level->group == notices[NOTICE_FULL_GROUP])
                return level;
    }
    return NULL;
}
