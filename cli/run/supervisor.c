#include "cli/run/supervisor.h"

#include "cli/common/groups.h"
#include "cli/common/message.h"
#include "cli/common/numbers.h"
#include "cli/run/blind.h"
#include "cli/run/brake.h"
#include "cli/run/cgroup.h"
#include "cli/run/history.h"
#include "cli/run/machine.h"
#include "cli/run/pacer.h"
#include "cli/run/pause.h"
#include "cli/run/protection.h"
#include "cli/run/requests.h"
#include "cli/run/share.h"

#include <sys/wait.h>

/* We glance again before processors that touch new pages flat out could use the headroom. */
#define GROWTH_BYTES_PER_MS (2 * MIB)
#define GLANCE_MAX_MS 100

/* But however little there is, the gaps grow to this, with the time since the tree last grew or
 * ran. */
#define GLANCE_STEADY_MS 5
#define GLANCE_IDLE_MS 40
#define GLANCE_AGE_DIVISOR 8

#define GLANCE_PACING_MS 4
#define GLANCE_GROWING_MS 4 /* The longest gap while the tree grows, for the sake of its peak. */

/* The tree is racing if it would use its headroom in this many samples, at its latest pace. */
#define RACE_GLANCES 64

/* Far from any limit, a measurement only keeps the figures fresh. */
#define REFRESH_MS 100
#define READ_ALL_MS 4000
#define PUBLISH_MS 250 /* Limits and other runs' reports are read then, while our tree is idle. */
#define PUBLISH_ASLEEP_MS 1000 /* Once it has been idle for this long. */

/* Rest for each unit of processor time spent: 5% of a core, 2%, and 25% at a limit. */
#define GLANCE_REST_FACTOR 20
#define REFRESH_REST_FACTOR 50
#define NEAR_LIMIT_REST_FACTOR 3

static bool has_process_ended;

static void note_end(struct process *process)
{
    has_process_ended |= !process->is_killed;
    pacer_note_end(process);
}

void supervisor_start(struct supervisor *supervisor, cgm_group group, bool is_resident,
                      bool is_pacing)
{
    *supervisor = (struct supervisor){.can_sample = proc_is_ours()};
    supervisor->is_pacing = is_pacing && supervisor->can_sample;
    if (!supervisor->can_sample)
        say("/proc does not show our processes, so memory that bypasses malloc is not watched");
    tree_init(note_end);
    sampler_init(is_resident);
    blind_init();
    tally_init(&supervisor->tally, group,
               (supervisor->is_pacing ? CGM_SUPERVISE_PACE : 0) |
                   (is_resident ? CGM_SUPERVISE_CHARGE : 0));
    if (supervisor->can_sample)
        tally_publish(&supervisor->tally);
    if (supervisor->is_pacing) {
        tally_take_ticket(&supervisor->tally);
        share_yield_to_waiters(&supervisor->tally);
    }
    supervisor->active_ms = supervisor->grown_ms = supervisor->cgroup_read_ms = machine_now_ms();
    supervisor->read_all_ms = supervisor->tally.measured_ms = supervisor->active_ms;
    supervisor->next_glance_ms = supervisor->active_ms + GLANCE_PACING_MS;
}

static bool has_rested(const struct tally *tally, uint64_t factor)
{
    return (machine_now_ms() - tally->measured_ms) * 1000 >= tally->measure_cost_us * factor;
}

/* A job that is about to run out may leave us little processor time, which must all go to it. */
static bool is_racing(const struct supervisor *supervisor)
{
    return supervisor->growth_bytes * RACE_GLANCES > tally_headroom_bytes(&supervisor->tally);
}

/* A total that is over a max counts as a hit, so it has to be right. */
static void measure_if_due(struct supervisor *supervisor)
{
    struct tally *tally = &supervisor->tally;
    const struct usage *usage = &tally->usage;
    uint64_t room_bytes = tally_room_bytes(tally);

    if (tally_is_exact(tally))
        return;
    if (room_bytes == 0 && is_racing(supervisor))
        brake_fully();
    if (room_bytes == 0 && (!tally->is_over_max || has_rested(tally, NEAR_LIMIT_REST_FACTOR)))
        tally_measure(tally, true);
    else if (usage->doubt_bytes > room_bytes && has_rested(tally, NEAR_LIMIT_REST_FACTOR))
        tally_measure(tally, false);
    else if ((supervisor->active_ms >= tally->measured_ms ||
              usage->doubt_bytes >= TALLY_NOISE_BYTES) &&
             !is_racing(supervisor) && machine_now_ms() - tally->measured_ms >= REFRESH_MS &&
             has_rested(tally, REFRESH_REST_FACTOR))
        tally_measure(tally, room_bytes < usage->total_bytes);
}

static void poll_cgroup(struct supervisor *supervisor, uint64_t now_ms)
{
    if (now_ms - supervisor->cgroup_read_ms < (has_process_ended ? PUBLISH_MS : READ_ALL_MS))
        return;
    cgroup_poll(has_process_ended);
    has_process_ended = false;
    supervisor->cgroup_read_ms = now_ms;
}

static void ease_brake(struct supervisor *supervisor, const struct child *child)
{
    supervisor->is_braking =
        brake_ease(supervisor->is_pacing ? CGM_UNLIMITED : tally_headroom_bytes(&supervisor->tally),
                   child->pid);
}

/* Returns the processor time that its cheap part took. */
static uint64_t sample(struct supervisor *supervisor, const struct child *child, uint64_t now_ms)
{
    struct tally *tally = &supervisor->tally;
    uint64_t started_us = machine_own_cpu_us();
    bool is_asleep = now_ms - supervisor->active_ms >= PUBLISH_ASLEEP_MS;
    bool is_due = child->is_calling || supervisor->is_braking || pacer_is_holding() ||
                  protection_is_waiting() ||
                  now_ms - supervisor->published_ms >= (is_asleep ? PUBLISH_ASLEEP_MS : PUBLISH_MS);

    /* A signal sent to a paused process, or a change in sharing, takes none of its time. */
    bool reads_all = tree_next(NULL) == NULL || now_ms - supervisor->read_all_ms >=
                                                    (pacer_is_holding() ? PUBLISH_MS : READ_ALL_MS);

    if (tree_has_run())
        supervisor->active_ms = now_ms;
    else if (!is_due && !reads_all)
        return 0;

    uint64_t last_bytes = tally->usage.total_bytes;
    bool is_asked = requests_collect(tally);

    tally_begin_sample(tally, is_asked);
    if (reads_all)
        supervisor->read_all_ms = now_ms;
    if (reads_all && pacer_is_holding())
        groups_notice_deaths(); /* Or a run that has ended would keep its place in the line. */
    if (tree_update(reads_all || is_asked))
        tally_add_up(tally);
    else
        tally_read_levels(tally);

    uint64_t growth_bytes = sub_or_zero(tally->usage.total_bytes, last_bytes);

    supervisor->growth_bytes = greater(growth_bytes, supervisor->growth_bytes / 4 * 3);
    if (growth_bytes >= TALLY_NOISE_BYTES)
        supervisor->grown_ms = now_ms;

    uint64_t cost_us = machine_own_cpu_us() - started_us;

    if (!killer_is_due(tally)) {
        ease_brake(supervisor, child); /* A crowd would leave us no processor for the rest. */
        measure_if_due(supervisor);
    }
    requests_prepare(tally);
    killer_enforce(tally, &supervisor->kills);
    if (is_due && tally->levels.each[tally->levels.count - 1].others_bytes != 0)
        killer_make_room(tally, &supervisor->kills);
    tally_publish(tally);
    supervisor->published_ms = now_ms;
    requests_answer();
    history_note_sample();
    killer_follow_group_kills(tally);
    blind_check(tally, child->pid);
    if (!is_racing(supervisor))
        poll_cgroup(supervisor, now_ms);
    ease_brake(supervisor, child);
    return cost_us;
}

/* Returns the milliseconds until the next glance. */
static uint64_t glance(struct supervisor *supervisor, const struct child *child)
{
    const struct tally *tally = &supervisor->tally;
    uint64_t now = machine_now_ms();
    uint64_t cost_us = sample(supervisor, child, now);
    uint64_t rate = GROWTH_BYTES_PER_MS * machine_processor_count();
    uint64_t safe_ms = sub_or_zero(tally_headroom_bytes(tally), tally->usage.doubt_bytes) / rate;
    bool is_growing = supervisor->is_braking || now - supervisor->grown_ms < GLANCE_MAX_MS;

    /* After Ctrl-Z nothing may be continued. A SIGSTOP can be our own. */
    if (supervisor->is_pacing && (!child->stopped || WSTOPSIG(child->wait_status) == SIGSTOP))
        safe_ms = lesser(safe_ms, greater(pacer_step(tally, machine_now_ms()) / GROWTH_BYTES_PER_MS,
                                          GLANCE_PACING_MS));
    requests_refuse(tally);
    pause_continue_ancestors();

    /* One costly glance, such as the first, must not blind us for long. */
    bool is_urgent = supervisor->is_pacing || supervisor->is_braking || is_racing(supervisor) ||
                     (is_growing && safe_ms == 0);
    uint64_t rest_ms = lesser(cost_us, supervisor->glance_cost_us) *
                       (is_urgent ? NEAR_LIMIT_REST_FACTOR : GLANCE_REST_FACTOR) / 1000;
    uint64_t steady_ms =
        lesser((now - supervisor->grown_ms) / GLANCE_AGE_DIVISOR, GLANCE_STEADY_MS);
    uint64_t idle_ms = lesser((now - supervisor->active_ms) / GLANCE_AGE_DIVISOR, GLANCE_IDLE_MS);

    supervisor->glance_cost_us = cost_us;
    safe_ms = lesser(safe_ms, is_growing ? GLANCE_GROWING_MS : GLANCE_MAX_MS);
    return greater(greater(greater(safe_ms, 1), rest_ms), greater(steady_ms, idle_ms));
}

int supervisor_poll(struct supervisor *supervisor, struct child *child)
{
    message_flush(false);
    if (!supervisor->can_sample)
        return INT32_MAX;
    if (child->is_calling || machine_now_ms() >= supervisor->next_glance_ms) {
        uint64_t delay_ms = glance(supervisor, child);

        supervisor->next_glance_ms = machine_now_ms() + delay_ms;
        child->is_calling = false;
        return (int)delay_ms;
    }
    return (int)sub_or_zero(supervisor->next_glance_ms, machine_now_ms());
}

void supervisor_finish(struct supervisor *supervisor, const struct child *child)
{
    struct tally *tally = &supervisor->tally;
    uint64_t touched_bytes =
        sub_or_zero(child->fault_count, sampler_fault_count()) * machine_page_bytes();
    uint64_t sampled_bytes = history.peak_bytes;

    pacer_resume_all();
    cgroup_poll(true);
    history_note_ended_peak(child->peak_bytes, touched_bytes,
                            groups_value(tally->levels.each[0].group, CGM_PEAK));

    tally->flags &= ~CGM_SUPERVISE_PACE;
    tally->usage =
        (struct usage){.peak_bytes = history.peak_bytes > sampled_bytes ? history.peak_bytes : 0};
    tally_read_levels(tally);
    if (supervisor->can_sample)
        tally_publish(tally);
}
