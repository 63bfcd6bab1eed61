#include "cli/run/supervisor.h"

#include "cli/common/groups.h"
#include "cli/common/message.h"
#include "cli/common/numbers.h"
#include "cli/common/text.h"
#include "cli/run/history.h"
#include "cli/run/pacer.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <time.h>

/* We glance again before a process that touches new pages flat out could use the headroom. */
#define GROWTH_BYTES_PER_MS (2 * MIB)
#define GLANCE_MIN_MS 10
#define GLANCE_PACING_MS 4
#define GLANCE_IDLE_MS 50 /* However near the limit an idle tree is. */
#define GLANCE_MAX_MS 100

/* The gaps grow with the run's age, and with the time for which it has been idle. */
#define GLANCE_AGE_DIVISOR 8

/* Far from any limit, a measurement only keeps the figures fresh. */
#define REFRESH_MS 100
#define READ_ALL_MS 2000
#define READ_LEVELS_MS 250 /* Limits and other runs' reports, while our own tree is idle. */

/* Rest for each unit of processor time spent: 5% of a core, 2%, and 25% at a limit. */
#define GLANCE_REST_FACTOR 20
#define REFRESH_REST_FACTOR 50
#define NEAR_LIMIT_REST_FACTOR 3

#define CODE_DIVISOR 8

/* Each round kills whatever was forked during the one before. */
#define KILL_ROUNDS_MAX 100

static uint64_t clock_us(clockid_t clock)
{
    struct timespec now = {0};

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static uint64_t now_ms(void)
{
    return clock_us(CLOCK_MONOTONIC) / 1000;
}

static cgm_group own_group(const struct supervisor *supervisor)
{
    return supervisor->levels[0].group;
}

static void publish(const struct supervisor *supervisor)
{
    cgm_supervise(own_group(supervisor), supervisor->usage.managed_bytes,
                  supervisor->usage.unmanaged_bytes,
                  supervisor->is_pacing ? CGM_SUPERVISE_PACE : 0);
}

void supervisor_start(struct supervisor *supervisor, cgm_group group, bool is_strict,
                      bool is_pacing)
{
    *supervisor = (struct supervisor){.can_sample = proc_is_ours()};
    supervisor->is_pacing = is_pacing && supervisor->can_sample;
    for (; group != 0 && supervisor->level_count <= CGM_DEPTH_MAX; group = cgm_parent(group)) {
        int level = supervisor->level_count++;
        overrun_init(&supervisor->levels[level], group, is_strict);
        supervisor->group_kills_seen[level] = groups_value(group, CGM_LOCAL_EVENTS_OOM_GROUP_KILL);
    }

    if (!supervisor->can_sample)
        say("/proc does not show our processes, so memory that bypasses malloc is not watched");
    tree_init(pacer_note_end);
    if (supervisor->is_pacing) /* Reads the strangers now, so that the first step comes soon. */
        tree_update(true);
    sampler_init(is_strict);
    publish(supervisor);
    supervisor->started_ms = supervisor->active_ms = now_ms();
    supervisor->next_glance_ms = supervisor->started_ms + GLANCE_PACING_MS;
}

/* Does the books for a kill. False if the victim has gone, or is not ours to kill. */
static bool condemn(struct supervisor *supervisor, struct process *victim)
{
    struct usage *usage = &supervisor->usage;
    const struct sample *sample = &victim->sample;

    if (!tree_signal(victim, 0)) {
        if (errno == EPERM)
            say("may not kill %s (pid %d), so its memory is no longer watched", victim->stat.name,
                victim->entry.pid);
        return false;
    }

    /* Other runs must see the report drop with the kill, and whoever sees the death, both. */
    usage->unmanaged_bytes = sub_or_zero(usage->unmanaged_bytes, sample->unmanaged_bytes);
    usage->managed_bytes = sub_or_zero(usage->managed_bytes,
                                       sub_or_zero(sample->counted_bytes, sample->unmanaged_bytes));
    publish(supervisor);
    cgm_record_event(own_group(supervisor), CGM_EVENTS_OOM_KILL);
    history_note_kill(victim);
    return true;
}

/* In order of pid, which puts a shell before its job, so that it cannot start the next one. */
static void kill_all(struct supervisor *supervisor)
{
    for (int round = 0; round < KILL_ROUNDS_MAX; round++) {
        tree_update(true);
        if (tree_next(NULL) == NULL)
            return;
        /* All are counted first, since one death may bring about others. */
        FOR_EACH_DESCENDANT (each)
            condemn(supervisor, each);
        FOR_EACH_DESCENDANT (each) {
            each->is_killed = true;
            tree_signal(each, SIGKILL);
        }
    }
}

/* A group dies whole, but each run under it kills its own descendants. Returns it, or 0. */
static cgm_group follow_group_kills(struct supervisor *supervisor)
{
    cgm_group doomed = 0;

    for (int level = 0; level < supervisor->level_count; level++) {
        cgm_group group = supervisor->levels[level].group;
        uint64_t kills = groups_value(group, CGM_LOCAL_EVENTS_OOM_GROUP_KILL);

        if (kills > supervisor->group_kills_seen[level]) {
            supervisor->group_kills_seen[level] = kills;
            doomed = group;
        }
    }
    if (doomed != 0)
        kill_all(supervisor);
    return doomed;
}

static void explain_group_kill(cgm_group doomed)
{
    if (doomed != 0)
        say("killed every process, because %s ran out of memory and has memory.oom.group set",
            groups_path(doomed).text);
}

static void explain_kill(const struct process *victim, const char *command,
                         const struct overrun *overrun)
{
    say("killed %s (pid %d), which held %s: %s is over its memory.max of %s, with %s from malloc "
        "and %s unmanaged; its command line was: %s",
        victim->stat.name, victim->entry.pid, text_size(victim->sample.resident_bytes).text,
        groups_path(overrun->group).text, text_size(overrun->max_bytes).text,
        text_size(overrun->managed_bytes).text, text_size(overrun->unmanaged_bytes).text, command);
}

/* As in the kernel, the highest memory.oom.group between the victim and the limit decides. */
static cgm_group group_to_kill(const struct supervisor *supervisor, int level)
{
    while (level >= 0 && groups_value(supervisor->levels[level].group, CGM_OOM_GROUP) == 0)
        level--;
    return level >= 0 ? supervisor->levels[level].group : 0;
}

/* Kills until the rest of the sample fits. */
static void enforce(struct supervisor *supervisor, int level)
{
    const struct overrun sample = supervisor->levels[level];
    cgm_group doomed = group_to_kill(supervisor, level);
    struct proc_command command;

    for (struct process *picked; (picked = sampler_pick_victim()) != NULL;) {
        const struct process victim = *picked;

        proc_read_command(victim.stat.thread_id, &command);
        supervisor->kill_cause = sample.group;
        supervisor->victim_would_fit = victim.sample.counted_bytes < sample.max_bytes / 4 * 3;
        if (doomed != 0) {
            cgm_record_event(doomed, CGM_EVENTS_OOM_GROUP_KILL);
            doomed = follow_group_kills(supervisor);
            explain_kill(&victim, command.text, &sample);
            explain_group_kill(doomed);
            return;
        }
        picked->is_killed = true;
        if (condemn(supervisor, picked)) {
            tree_signal(picked, SIGKILL);
            explain_kill(&victim, command.text, &sample);
        }
        if (!overrun_judge_rest(&supervisor->levels[level], &victim.sample,
                                supervisor->usage.unmanaged_bytes, now_ms()))
            return;
    }
}

static void raise_total_peak(cgm_group group, uint64_t bytes)
{
    if (bytes > groups_value(group, CGM_TOTAL_PEAK))
        cgm_set(group, CGM_TOTAL_PEAK, bytes);
}

static void read_levels(struct supervisor *supervisor, uint64_t own_peak_bytes)
{
    supervisor->levels_read_ms = now_ms();
    for (int level = 0; level < supervisor->level_count; level++) {
        struct overrun *overrun = &supervisor->levels[level];

        overrun_read(overrun);
        overrun_update_baseline(overrun,
                                supervisor->is_measured ? 0 : supervisor->usage.doubt_bytes);
        raise_total_peak(overrun->group, greater(own_peak_bytes, overrun->managed_bytes +
                                                                     overrun->unmanaged_bytes));
    }
}

static void take_sample(struct supervisor *supervisor, struct usage usage)
{
    supervisor->usage = usage;
    publish(supervisor);
    read_levels(supervisor, usage.peak_bytes);
    history_note_sample();
    history.unmanaged_peak_bytes = greater(history.unmanaged_peak_bytes, usage.unmanaged_bytes);
    history.peak_bytes = greater(history.peak_bytes, usage.peak_bytes);
}

static uint64_t headroom_bytes(const struct supervisor *supervisor)
{
    uint64_t least = CGM_UNLIMITED;

    for (int level = 0; level < supervisor->level_count; level++)
        least = lesser(least, overrun_headroom_bytes(&supervisor->levels[level]));
    return least;
}

static void measure_and_judge(struct supervisor *supervisor)
{
    uint64_t started_us = clock_us(CLOCK_THREAD_CPUTIME_ID);

    groups_notice_deaths();
    supervisor->is_measured = true;
    take_sample(supervisor, sampler_measure(headroom_bytes(supervisor) == 0));
    supervisor->measure_cost_us = clock_us(CLOCK_THREAD_CPUTIME_ID) - started_us;
    supervisor->measured_ms = now_ms();

    /* After a kill, the levels above see its event and calm down. */
    for (int level = 0; level < supervisor->level_count; level++)
        if (overrun_judge(&supervisor->levels[level], supervisor->usage.unmanaged_bytes, now_ms()))
            enforce(supervisor, level);
}

static bool should_measure(const struct supervisor *supervisor, bool has_grown)
{
    uint64_t age_us = (now_ms() - supervisor->measured_ms) * 1000;
    uint64_t headroom = headroom_bytes(supervisor);

    if (headroom == 0 && has_grown) /* Memory is running out: do not rest. */
        return true;
    if (headroom == 0 || (!supervisor->is_measured && supervisor->usage.doubt_bytes >= headroom))
        return age_us >= supervisor->measure_cost_us * NEAR_LIMIT_REST_FACTOR;
    return !supervisor->is_measured && age_us >= REFRESH_MS * 1000 &&
           age_us >= supervisor->measure_cost_us * REFRESH_REST_FACTOR;
}

/* What the tightest max leaves for this run, after the other runs under it. */
static uint64_t budget_bytes(const struct supervisor *supervisor)
{
    uint64_t own_bytes = supervisor->usage.managed_bytes + supervisor->usage.unmanaged_bytes;
    uint64_t least = CGM_UNLIMITED;

    for (int level = 0; level < supervisor->level_count; level++) {
        const struct overrun *overrun = &supervisor->levels[level];
        uint64_t others_bytes =
            sub_or_zero(overrun->managed_bytes + overrun->unmanaged_bytes, own_bytes);

        if (overrun->max_bytes != CGM_UNLIMITED)
            least = lesser(least, sub_or_zero(overrun->max_bytes, others_bytes));
    }
    return least;
}

static void say_if_blind(const struct child *child)
{
    static bool has_said;
    char text[16];

    /* Until we reap the command, only a mount option such as hidepid can hide it. */
    if (has_said || (proc_read(child->pid, "stat", text, sizeof(text)) > 0 && proc_error() == 0))
        return;
    say("cannot read /proc (%s), so some memory that bypasses malloc is not watched",
        proc_error() != 0 ? strerror(proc_error()) : "it hides the command");
    has_said = true;
}

/* A request is for the runs above it that pace or, if there is none, for the nearest. */
static bool is_ours_to_refuse(const struct process *process)
{
    const struct process *nearest = tree_supervisor(process);
    const struct process *above = nearest;

    for (int runs = 0; above != NULL && runs <= CGM_DEPTH_MAX; runs++) {
        if (above->member.flags & CGM_SUPERVISE_PACE)
            return false;
        above = tree_supervisor(above);
    }
    return nearest == NULL || nearest->kinship != KINSHIP_DESCENDANT;
}

static void answer_requests(void)
{
    FOR_EACH_DESCENDANT (each) {
        bool refuses = each->member.request == CGM_REQUEST_ASKED && is_ours_to_refuse(each);

        if (refuses || each->member.request == CGM_REQUEST_REFUSED)
            history_note_refusal(each);
        if (refuses)
            cgm_answer(each->member.id, CGM_REQUEST_REFUSED);
    }
}

/* Returns the milliseconds until the next glance. */
static uint64_t glance(struct supervisor *supervisor, const struct child *child)
{
    uint64_t started_us = clock_us(CLOCK_THREAD_CPUTIME_ID);
    uint64_t unmanaged_bytes = supervisor->usage.unmanaged_bytes;
    uint64_t now = now_ms();

    /* A signal sent to a paused process, or a change in sharing, takes none of its time. */
    bool reads_all = now - supervisor->read_all_ms >= READ_ALL_MS || tree_next(NULL) == NULL;
    bool has_run = tree_update(false);

    if (reads_all) {
        supervisor->read_all_ms = now;
        tree_update(true);
        say_if_blind(child);
    }
    if (has_run) {
        supervisor->active_ms = now;
        supervisor->is_measured = false;
    }
    if (has_run || reads_all)
        take_sample(supervisor, sampler_add_up());
    else if (now - supervisor->levels_read_ms >= READ_LEVELS_MS)
        read_levels(supervisor, 0);
    explain_group_kill(follow_group_kills(supervisor));

    uint64_t room_bytes = CGM_UNLIMITED;
    if (supervisor->is_pacing && !child->stopped) {
        uint64_t budget = budget_bytes(supervisor);

        /* Code counts in the peak but towards no limit, so it gets only a little of the room. */
        budget -= lesser(supervisor->usage.code_bytes, budget / CODE_DIVISOR);
        room_bytes = pacer_step(budget, child->pid, now);
    }
    answer_requests();
    uint64_t cost_us = clock_us(CLOCK_THREAD_CPUTIME_ID) - started_us;

    if (should_measure(supervisor, supervisor->usage.unmanaged_bytes > unmanaged_bytes))
        measure_and_judge(supervisor);

    uint64_t headroom = sub_or_zero(headroom_bytes(supervisor), supervisor->usage.doubt_bytes);
    room_bytes = lesser(room_bytes, headroom);
    uint64_t safe_ms = lesser(lesser(room_bytes / GROWTH_BYTES_PER_MS, GLANCE_MAX_MS),
                              (now - supervisor->started_ms) / GLANCE_AGE_DIVISOR);
    uint64_t idle_ms = lesser((now - supervisor->active_ms) / GLANCE_AGE_DIVISOR, GLANCE_IDLE_MS);
    bool is_urgent = room_bytes == 0 || supervisor->is_pacing;

    /* One costly glance, such as the first, must not blind us for long. */
    uint64_t rest_ms = lesser(cost_us, supervisor->glance_cost_us) *
                       (is_urgent ? NEAR_LIMIT_REST_FACTOR : GLANCE_REST_FACTOR) / 1000;

    supervisor->glance_cost_us = cost_us;
    return greater(greater(safe_ms, supervisor->is_pacing ? GLANCE_PACING_MS : GLANCE_MIN_MS),
                   greater(idle_ms, rest_ms));
}

int supervisor_poll(struct supervisor *supervisor, const struct child *child)
{
    message_flush(false);
    if (!supervisor->can_sample)
        return INT32_MAX;
    if (now_ms() >= supervisor->next_glance_ms) {
        uint64_t delay_ms = glance(supervisor, child);
        supervisor->next_glance_ms = now_ms() + delay_ms;
    }
    return (int)sub_or_zero(supervisor->next_glance_ms, now_ms());
}

void supervisor_finish(struct supervisor *supervisor, const struct child *child)
{
    uint64_t sampled_bytes = history.peak_bytes;

    pacer_resume_all();
    supervisor->is_pacing = false;
    publish(supervisor);
    history_note_ended_peak(child->peak_bytes);
    read_levels(supervisor, history.peak_bytes > sampled_bytes ? history.peak_bytes : 0);
}
