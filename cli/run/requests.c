#include "cli/run/requests.h"

#include "cli/common/groups.h"
#include "cli/common/numbers.h"
#include "cli/run/history.h"
#include "cli/run/machine.h"
#include "cli/run/neighbours.h"
#include "cli/run/protection.h"

/* A request that leaves less than this share of a max may be refused, for the reserve. */
#define NEAR_DIVISOR 16

/* A process gives way to one that is this many times as large and has grown, or tried to, this
 * lately. */
#define GREEDY_FACTOR 2
#define GREEDY_MS 1000
#define GIVE_WAY_MS 3000      /* Less than the library waits for an answer. */
#define SPARE_BYTES (2 * MIB) /* Others go on allocating while an answer is on its way. */

static struct buffer ids;
static uint64_t most_bytes;

bool requests_collect(const struct tally *tally)
{
    cgm_member member;

    ids.used_bytes = most_bytes = 0;
    FOR_EACH_MEMBER (member, tally->levels.each[0].group) {
        if (member.wants_sample && buffer_append(&ids, &member.id, sizeof(member.id)) != NULL)
            most_bytes = greater(most_bytes, member.request_bytes);
    }
    return ids.used_bytes != 0;
}

void requests_prepare(struct tally *tally)
{
    if (ids.used_bytes == 0)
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

static uint64_t size_of(const struct process *process)
{
    return greater(process->sample.total_bytes, process->member.charged);
}

/* What malloc could still take, by the total and by what is charged. */
static uint64_t room_for_malloc(const struct tally *tally)
{
    uint64_t least = CGM_UNLIMITED;

    FOR_EACH_LEVEL (level, &tally->levels)
        if (!level->count_only && level->max_bytes != CGM_UNLIMITED)
            least = lesser(least, sub_or_zero(level_malloc_limit(level), level_used_bytes(level)));
    return sub_or_zero(least, tally->usage.promised_bytes);
}

/* The process that has just filled the budget should be the one to be refused. It may then free. */
static bool should_give_way(struct process *process, const struct tally *tally,
                            uint64_t greedy_bytes, uint64_t now_ms)
{
    uint64_t bytes = process->member.request_bytes;

    if ((tally->flags & CGM_SUPERVISE_PACE) != 0 ||
        greedy_bytes / GREEDY_FACTOR <= size_of(process) + bytes ||
        (process->member.request_limit != CGM_REFUSED_BY_CONTAINER &&
         room_for_malloc(tally) >= bytes + SPARE_BYTES)) {
        process->gave_way_ms = 0;
        return false;
    }
    if (now_ms - process->gave_way_ms > 2 * GIVE_WAY_MS)
        process->gave_way_ms = now_ms;
    return now_ms - process->gave_way_ms < GIVE_WAY_MS;
}

void requests_answer(const struct tally *tally)
{
    uint64_t now_ms = machine_now_ms();
    uint64_t greedy_bytes = 0;

    FOR_EACH_DESCENDANT (each)
        if (now_ms - each->sample.swollen_ms < GREEDY_MS)
            greedy_bytes = greater(greedy_bytes, size_of(each));
    FOR_EACH_DESCENDANT (each) {
        if (!each->member.wants_sample || tree_is_in_nested_run(each) || !was_collected(each) ||
            should_give_way(each, tally, greedy_bytes, now_ms))
            continue;
        cgm_answer(each->member.id, CGM_REQUEST_SAMPLED);
    }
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

void requests_refuse(const struct tally *tally)
{
    FOR_EACH_DESCENDANT (each) {
        cgm_request request = each->member.request;

        if (request == CGM_REQUEST_REFUSED)
            history_note_refusal(each);
        else if (request != CGM_REQUEST_NONE && (tally->flags & CGM_SUPERVISE_PACE) == 0 &&
                 is_ours_to_refuse(each))
            requests_refuse_one(tally, each);
    }
    protection_settle(tally);
}
