#include "cli/run/requests.h"

#include "cli/common/groups.h"
#include "cli/common/numbers.h"
#include "cli/run/greed.h"
#include "cli/run/history.h"
#include "cli/run/machine.h"
#include "cli/run/neighbours.h"
#include "cli/run/protection.h"

/* A request that leaves less than this share of a max may be refused, for the reserve. */
#define NEAR_DIVISOR 16

static struct buffer ids;
static uint64_t most_bytes;
static uint64_t yielding_bytes; /* The largest request that lets_wait has let wait. */

/* Those who wait decide on whatever we publish, so it must be as good as if they had asked. */
static bool is_sample_wanted(void)
{
    return ids.used_bytes != 0 || yielding_bytes != 0;
}

bool requests_collect(const struct tally *tally)
{
    cgm_member member;

    ids.used_bytes = 0;
    most_bytes = yielding_bytes;
    FOR_EACH_MEMBER (member, tally->levels.each[0].group) {
        if (member.wants_sample && buffer_append(&ids, &member.id, sizeof(member.id)) != NULL)
            most_bytes = greater(most_bytes, member.request_bytes);
    }
    return is_sample_wanted();
}

void requests_prepare(struct tally *tally)
{
    if (!is_sample_wanted())
        return;
    if (tally->usage.doubt_bytes >= TALLY_NOISE_BYTES)
        tally_measure(tally, false);
    FOR_EACH_LEVEL (level, &tally->levels) {
        uint64_t wanted_bytes = most_bytes + tally->usage.promised_bytes + tally->usage.doubt_bytes;

        if (level->total_bytes + wanted_bytes <= level->max_bytes - level->max_bytes / NEAR_DIVISOR)
            continue;
        if (!tally_is_exact(tally))
            tally_measure(tally, true);
        tally_hear_others(tally, level);
    }
}

static bool was_collected(const struct process *process)
{
    for (size_t i = 0; i < ids.used_bytes / sizeof(uint64_t); i++)
        if (((const uint64_t *)ids.data)[i] == process->member.id)
            return true;
    return false;
}

void requests_answer(void)
{
    FOR_EACH_DESCENDANT (each)
        if (each->member.wants_sample && !tree_is_in_nested_run(each) && was_collected(each))
            cgm_answer(each->member.id, CGM_REQUEST_SAMPLED);
}

/* A request is for the nearest run above it that may let it wait or, with none, for the nearest. */
static bool is_ours_to_refuse(const struct process *process)
{
    const struct process *nearest = tree_supervisor(process);
    const struct process *above = nearest;

    for (int runs = 0; above != NULL && runs <= CGM_DEPTH_MAX; runs++) {
        if (above->member.flags & CGM_SUPERVISE_PACE)
            return !neighbours_is_another_run(&above->member);
        above = tree_supervisor(above);
    }
    return nearest == NULL || nearest->kinship != KINSHIP_DESCENDANT;
}

void requests_refuse_one(const struct tally *tally, struct process *process)
{
    bool waits = protection_covers_request(tally, process);

    if (!waits)
        history_note_refusal(process);
    cgm_answer(process->member.id, waits ? CGM_REQUEST_WAITING : CGM_REQUEST_REFUSED);
}

/* Room may have come since it asked, from a process that we never saw take it. */
static bool deserves_retry(const struct tally *tally, const struct process *process)
{
    FOR_EACH_LEVEL (level, &tally->levels)
        if (level_is_full(level, process->member.request_bytes))
            return false;
    return process->member.request_limit != CGM_REFUSED_BY_CONTAINER &&
           machine_now_ms() - process->asked_ms < TALLY_RETRY_MS;
}

/* A limit below the run's, such as CGMALLOC_MAX makes, is not one that its neighbours fill. */
static bool is_at_own_limit(const struct tally *tally, const struct process *process)
{
    struct level level = {.group = process->member.home};

    for (; level.group != 0 && level.group != tally->levels.each[0].group;
         level.group = cgm_parent(level.group))
        if (cgm_get(level.group, CGM_MAX, &level.max_bytes) == 0 &&
            level_is_full(&level, process->member.request_bytes))
            return true;
    return false;
}

static bool lets_wait(const struct tally *tally, const struct process *process)
{
    if (is_at_own_limit(tally, process) ||
        (!greed_outweighs(process) && !deserves_retry(tally, process)))
        return false;
    yielding_bytes = greater(yielding_bytes, process->member.request_bytes);
    if (process->member.request == CGM_REQUEST_ASKED) /* Else we might answer one unseen. */
        cgm_answer(process->member.id, CGM_REQUEST_WAITING);
    return true;
}

void requests_refuse(const struct tally *tally)
{
    greed_observe();
    yielding_bytes = 0;
    FOR_EACH_DESCENDANT (each) {
        cgm_request request = each->member.request;

        if (request == CGM_REQUEST_REFUSED)
            history_note_refusal(each);
        else if (request != CGM_REQUEST_NONE && (tally->flags & CGM_SUPERVISE_PACE) == 0 &&
                 is_ours_to_refuse(each) && !lets_wait(tally, each))
            requests_refuse_one(tally, each);
    }
    protection_settle(tally);
}
