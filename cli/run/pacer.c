#include "cli/run/pacer.h"

#include "cli/common/message.h"
#include "cli/run/anchor.h"
#include "cli/run/machine.h"
#include "cli/run/neighbours.h"
#include "cli/run/patience.h"
#include "cli/run/pause.h"

#include <errno.h>
#include <string.h>

/* Shares of the budget: see spare_for. */
#define PLENTY_DIVISOR 3
#define STRIDE_DIVISOR 8

/* This many held jobs are a crowd, and whatever starts them is held too. */
#define CROWD_COUNT 8
#define CROWD_MS 500 /* But only this long after the last progress, which may need it. */

static size_t held_count; /* At the last step. */
static uint64_t pause_count;

uint64_t pacer_pause_count(void)
{
    return pause_count;
}

bool pacer_is_holding(void)
{
    return held_count != 0;
}

void pacer_note_end(struct process *process)
{
    pause_forget(process);
    lineup_note_end(process);
}

void pacer_resume_all(void)
{
    FOR_EACH_DESCENDANT (each)
        pause_end(each);
    pause_continue_ancestors();
    anchor_lift();
}

static uint64_t with_slack(uint64_t bytes)
{
    return bytes + bytes / 10;
}

/* A job should end up about as large as the largest so far. */
static uint64_t need_bytes(const struct lineup *lineup, const struct process *job)
{
    return greater(sub_or_zero(with_slack(lineup->largest_bytes), job->pace.size_bytes),
                   job->pace.awaited_bytes);
}

/*
 * The oldest job must be able to finish even if it is the largest yet, so it gets more: half the
 * budget, or most of it once any has outgrown all that ended. One that has outgrown only the latest
 * may match the record. Less will do for small jobs, if that puts idle processors to use.
 */
static uint64_t margin_bytes(const struct lineup *lineup, const struct process *oldest,
                             uint64_t budget_bytes, bool has_idle_processor)
{
    uint64_t size_bytes = oldest->pace.size_bytes;
    uint64_t bytes = budget_bytes / 2;
    uint64_t most_bytes = lesser(4 * lineup->largest_bytes, budget_bytes / 5 * 4);

    if (lineup->largest_bytes > with_slack(lineup->record_bytes))
        bytes = greater(bytes, most_bytes);
    else if (lineup->largest_bytes > with_slack(lineup->ended_bytes))
        bytes = greater(bytes, lesser(most_bytes, with_slack(lineup->record_bytes)));
    else if (has_idle_processor)
        bytes = lesser(bytes, 4 * lineup->largest_bytes);
    return sub_or_zero(bytes, size_bytes + need_bytes(lineup, oldest));
}

/* With every processor busy, one more job gains no time, so it needs plenty of room. */
static uint64_t spare_for(const struct lineup *lineup, const struct process *job,
                          const struct process *oldest, uint64_t room_bytes, size_t running_count)
{
    bool has_idle_processor = running_count < machine_processor_count();
    uint64_t plenty_bytes = greater(need_bytes(lineup, job), lineup->budget_bytes / PLENTY_DIVISOR);

    /* We can pause it only at the next step. */
    room_bytes = sub_or_zero(room_bytes,
                             lesser(lineup->stride_bytes, lineup->budget_bytes / STRIDE_DIVISOR));
    if (!lineup->share.rivals.has_elder)
        room_bytes = sub_or_zero(
            room_bytes, margin_bytes(lineup, oldest, lineup->budget_bytes, has_idle_processor));
    return sub_or_zero(room_bytes, has_idle_processor ? 0 : plenty_bytes);
}

static void say_cannot_pause(const struct process *process)
{
    static bool has_said;

    if (errno != ESRCH && !has_said) {
        say("cannot pause %s (pid %d): %s", process->stat.name, process->entry.pid,
            strerror(errno));
        has_said = true;
    }
}

static void hold_or_release(const struct lineup *lineup, struct process *job, bool may_grow)
{
    struct pace *pace = &job->pace;
    bool was_paused = pace->is_paused;

    if (may_grow)
        pace->allowed_bytes = greater(pace->allowed_bytes, pace->size_bytes + LINEUP_STEP_BYTES);

    if (pace->size_bytes <= pace->allowed_bytes || job->status.is_asked_to_end ||
        pause_would_be_noticed(job)) {
        pause_end(job);
        if (was_paused)
            pace->busy_ms = lineup->now_ms;
    } else {
        if (!pause_begin(job))
            say_cannot_pause(job);
        pause_count += pace->is_paused && !was_paused;
    }
}

/* Each job takes a little before it can be paused, so enough of them would leave no room. */
static void hold_launchers(const struct lineup *lineup)
{
    bool is_crowded =
        lineup->held_count >= CROWD_COUNT && lineup->now_ms - patience_progress_ms() < CROWD_MS &&
        lineup->room_bytes < lineup->budget_bytes - lineup->budget_bytes / PLENTY_DIVISOR;

    FOR_EACH_DESCENDANT (each)
        each->pace.held_below_count = 0;
    for (size_t i = 0; i < lineup->count; i++) {
        struct process *above = lineup->jobs[i];

        for (int depth = 0; lineup_is_held(lineup->jobs[i]) && depth < DEPTH_MAX &&
                            (above = lineup_parent(above)) != NULL &&
                            ++above->pace.held_below_count <= CROWD_COUNT;)
            depth++;
    }
    FOR_EACH_DESCENDANT (each) {
        bool was_held = each->pace.is_launcher;

        each->pace.is_launcher = is_crowded && each->pace.held_below_count > CROWD_COUNT &&
                                 each->member.supervised == 0 && !each->status.is_asked_to_end &&
                                 !pause_would_be_noticed(each);
        if (each->pace.is_launcher)
            pause_begin(each);
        else if (was_held)
            pause_end(each);
    }
}

/* Only the run that has the oldest job of all asks for a margin, and none for more than its max. */
static void tell_rivals(const struct lineup *lineup, const struct process *oldest,
                        uint64_t needed_bytes, size_t running_count)
{
    const struct share *share = &lineup->share;
    bool has_idle_processor = share->running_count + running_count < machine_processor_count();

    if (oldest != NULL && !share->rivals.has_elder)
        needed_bytes += margin_bytes(lineup, oldest, share->common_bytes, has_idle_processor);
    own_notices[NOTICE_WANTED_BYTES] =
        oldest == NULL
            ? 0
            : greater(lesser(needed_bytes, sub_or_zero(share->max_bytes,
                                                       lineup->budget_bytes - lineup->room_bytes)),
                      1);
    own_notices[NOTICE_RUNNING_COUNT] = running_count;
    own_notices[NOTICE_FINISHER_COUNT] = lineup->finisher_count;
    own_notices[NOTICE_PAUSED_COUNT] = lineup->paused_count;
    own_notices[NOTICE_AWAITED_BYTES] = lineup->awaited_bytes;
}

uint64_t pacer_step(const struct tally *tally, uint64_t now_ms)
{
    const struct lineup lineup = lineup_take(share_read(tally), now_ms);
    const struct share *share = &lineup.share;
    const struct process *oldest = NULL;
    uint64_t room_bytes = sub_or_zero(lineup.room_bytes, share->budget_bytes - share->free_bytes);
    uint64_t needed_bytes = 0;
    size_t running_count = 0;

    held_count = lineup.held_count;
    pause_count += patience_step(&lineup, tally);
    hold_launchers(&lineup);

    for (size_t i = 0; i < lineup.count; i++) {
        struct process *job = lineup.jobs[i];
        bool is_first = oldest == NULL && !share->rivals.has_elder;

        if (!lineup_is_working(&lineup, job) || job->pace.is_launcher)
            continue;

        /* With no room at all, even the oldest waits, if some other job may yet end. */
        bool is_alone =
            lineup.finisher_count + share->rivals.finisher_count <= !lineup_is_held(job);

        hold_or_release(&lineup, job,
                        is_first ? room_bytes > 0 || is_alone
                                 : spare_for(&lineup, job, oldest, room_bytes,
                                             share->running_count + running_count) > 0);
        if (job->pace.awaited_bytes > lineup.room_bytes)
            continue;
        room_bytes = sub_or_zero(room_bytes, need_bytes(&lineup, job));
        needed_bytes += need_bytes(&lineup, job);
        running_count += !job->pace.is_paused && job->pace.is_running;
        if (oldest == NULL)
            oldest = job;
    }
    tell_rivals(&lineup, oldest, needed_bytes, running_count);
    tally_report(tally);
    return oldest != NULL
               ? sub_or_zero(room_bytes, margin_bytes(&lineup, oldest, lineup.budget_bytes, false))
               : room_bytes / 2;
}
