#include "cli/run/supervisor.h"

#include "cli/common/groups.h"
#include "cli/common/message.h"
#include "cli/common/numbers.h"
#include "cli/common/text.h"
#include "cli/run/sampler.h"

#include <signal.h>
#include <time.h>

/* We glance again before a process that touches new pages flat out could use the headroom. */
#define GROWTH_BYTES_PER_MS (2 * MIB)
#define GLANCE_MIN_MS 10
#define GLANCE_MAX_MS 250

/* A young run gets more glances, so that one sees its heap just before it forks its workers. */
#define GLANCE_AGE_DIVISOR 8

/* Far from any limit, a measurement only keeps the figures fresh. */
#define REFRESH_GROWTH_BYTES (MIB / 2)
#define REFRESH_GROWING_MS 100
#define REFRESH_IDLE_MS 1000

/* Rest for each unit of processor time spent: 5% of a core, 1%, and 25% at a limit. */
#define GLANCE_REST_FACTOR 20
#define REFRESH_REST_FACTOR 100
#define NEAR_LIMIT_REST_FACTOR 3

/* Each round kills whatever was forked during the one before. */
#define KILL_ROUNDS_MAX 100

/* Victims of one sample, kept until they are named. Any more wait for the next sample. */
#define VICTIMS_MAX 256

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

void supervisor_start(struct supervisor *supervisor, cgm_group group)
{
    *supervisor = (struct supervisor){.can_sample = processes_init()};
    for (; group != 0 && supervisor->level_count <= CGM_DEPTH_MAX; group = cgm_parent(group)) {
        int level = supervisor->level_count++;
        overrun_init(&supervisor->levels[level], group);
        supervisor->group_kills_seen[level] = groups_value(group, CGM_LOCAL_EVENTS_OOM_GROUP_KILL);
    }

    if (supervisor->can_sample)
        footprint_init(cgm_ledger_path() != NULL ? cgm_ledger_path() : "");
    else
        say("/proc does not show our processes, so memory that bypasses malloc is not watched");
    supervisor->started_ms = now_ms();
    supervisor->next_glance_ms = supervisor->started_ms + GLANCE_MIN_MS;
}

static void publish(struct supervisor *supervisor, uint64_t unmanaged_bytes)
{
    if (cgm_set(own_group(supervisor), CGM_UNMANAGED, unmanaged_bytes) == 0)
        supervisor->reported_bytes = unmanaged_bytes;
}

static bool kill_one(struct supervisor *supervisor, struct process *victim)
{
    /* The report drops before the kill is counted, so that other runs see the two together. */
    publish(supervisor, sub_or_zero(supervisor->reported_bytes, victim->footprint.unmanaged_bytes));
    victim->killed = true;
    if (!process_signal(victim, 0))
        return false;

    /* Whoever sees the process die must find the kill already counted. */
    cgm_record_event(own_group(supervisor), CGM_EVENTS_OOM_KILL);
    process_signal(victim, SIGKILL);
    return true;
}

/* In order of pid, which puts a shell before its job, so that it cannot start the next one. */
static void kill_all(struct supervisor *supervisor)
{
    for (int round = 0; round < KILL_ROUNDS_MAX; round++) {
        processes_scan();
        if (processes_next(NULL) == NULL)
            return;
        for (struct process *each = processes_next(NULL); each != NULL; each = processes_next(each))
            kill_one(supervisor, each);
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

static void explain_kill(const struct process *victim, const struct overrun *overrun)
{
    say("killed %s (pid %d), which held %s: %s is over its memory.max of %s, with %s from malloc "
        "and %s unmanaged",
        victim->name, victim->pid,
        text_size(victim->footprint.heap_bytes + victim->footprint.unmanaged_bytes).text,
        groups_path(overrun->group).text, text_size(overrun->max_bytes).text,
        text_size(overrun->current_bytes).text, text_size(overrun->unmanaged_bytes).text);
}

/* Kills until the rest of the sample fits. Copies the victims, and returns their number. */
static size_t kill_largest(struct supervisor *supervisor, int level, struct process *victims)
{
    size_t count = 0;

    for (struct process *picked; count < VICTIMS_MAX && (picked = sampler_pick_victim()) != NULL;) {
        if (kill_one(supervisor, picked))
            victims[count++] = *picked;
        if (!overrun_judge_rest(&supervisor->levels[level], &picked->footprint,
                                supervisor->reported_bytes, now_ms()))
            break;
    }
    return count;
}

static void enforce(struct supervisor *supervisor, int level)
{
    static struct process victims[VICTIMS_MAX];
    const struct overrun sample = supervisor->levels[level];
    const struct process *largest = sampler_pick_victim();

    if (largest == NULL)
        return;
    victims[0] = *largest;

    /* As in the kernel, the highest flag between the victim and the limit decides. */
    int flagged = level;
    while (flagged >= 0 && groups_value(supervisor->levels[flagged].group, CGM_OOM_GROUP) == 0)
        flagged--;
    if (flagged >= 0)
        cgm_record_event(supervisor->levels[flagged].group, CGM_EVENTS_OOM_GROUP_KILL);

    /* Kill before speaking: a full pipe on stderr must not give a runaway more time. */
    cgm_group doomed = follow_group_kills(supervisor);
    size_t count = doomed != 0 ? 1 : kill_largest(supervisor, level, victims);
    for (size_t i = 0; i < count; i++)
        explain_kill(&victims[i], &sample);
    explain_group_kill(doomed);
}

static void measure_and_judge(struct supervisor *supervisor)
{
    cgm_group group = own_group(supervisor);
    uint64_t started_us = clock_us(CLOCK_THREAD_CPUTIME_ID);

    publish(supervisor, sampler_measure(group));
    supervisor->measure_cost_us = clock_us(CLOCK_THREAD_CPUTIME_ID) - started_us;
    supervisor->measured_ms = now_ms();
    supervisor->peak_unmanaged_bytes =
        greater(supervisor->peak_unmanaged_bytes, groups_value(group, CGM_UNMANAGED));

    /* After a kill, the levels above see its event and calm down. */
    for (int level = 0; level < supervisor->level_count; level++)
        if (overrun_judge(&supervisor->levels[level], supervisor->reported_bytes, now_ms()))
            enforce(supervisor, level);
}

static uint64_t headroom_bytes(const struct supervisor *supervisor)
{
    uint64_t least = CGM_UNLIMITED;

    for (int level = 0; level < supervisor->level_count; level++)
        least = lesser(least, overrun_headroom_bytes(&supervisor->levels[level]));
    return least;
}

static bool should_measure(const struct supervisor *supervisor, uint64_t growth_bytes)
{
    uint64_t age_ms = now_ms() - supervisor->measured_ms;
    uint64_t headroom = headroom_bytes(supervisor);

    /* Memory is running out: do not rest. */
    if (headroom == 0 && supervisor->reported_bytes > 0 && growth_bytes >= REFRESH_GROWTH_BYTES)
        return true;
    if (growth_bytes >= headroom)
        return age_ms >= supervisor->measure_cost_us * NEAR_LIMIT_REST_FACTOR / 1000;
    return age_ms >= supervisor->measure_cost_us * REFRESH_REST_FACTOR / 1000 &&
           age_ms >= (growth_bytes >= REFRESH_GROWTH_BYTES ? REFRESH_GROWING_MS : REFRESH_IDLE_MS);
}

/* Returns the milliseconds until the next glance. */
static uint64_t glance(struct supervisor *supervisor)
{
    uint64_t started_us = clock_us(CLOCK_THREAD_CPUTIME_ID);

    explain_group_kill(follow_group_kills(supervisor));
    uint64_t growth_bytes = sampler_glance(own_group(supervisor));
    for (int level = 0; level < supervisor->level_count; level++)
        overrun_read(&supervisor->levels[level]);
    uint64_t cost_us = clock_us(CLOCK_THREAD_CPUTIME_ID) - started_us;

    if (should_measure(supervisor, growth_bytes)) {
        measure_and_judge(supervisor);
        growth_bytes = 0;
    }

    uint64_t headroom = sub_or_zero(headroom_bytes(supervisor), growth_bytes);
    uint64_t safe_ms = lesser(headroom / GROWTH_BYTES_PER_MS,
                              (now_ms() - supervisor->started_ms) / GLANCE_AGE_DIVISOR);
    uint64_t rest_ms =
        cost_us * (headroom > 0 ? GLANCE_REST_FACTOR : NEAR_LIMIT_REST_FACTOR) / 1000;
    return greater(greater(lesser(safe_ms, GLANCE_MAX_MS), GLANCE_MIN_MS), rest_ms);
}

int supervisor_poll(struct supervisor *supervisor)
{
    if (!supervisor->can_sample)
        return INT32_MAX;
    if (now_ms() >= supervisor->next_glance_ms) {
        uint64_t delay_ms = glance(supervisor);
        supervisor->next_glance_ms = now_ms() + delay_ms;
    }
    return (int)sub_or_zero(supervisor->next_glance_ms, now_ms());
}
