#include "cli/run/history.h"

#include "cli/common/numbers.h"
#include "cli/run/pause.h"
#include "cli/run/timeline.h"

#include <stdio.h>
#include <string.h>

/* Shells, drivers and filters are smaller than this. */
#define JOB_MIN_BYTES (2 * MIB)

struct history history;

static bool is_keeping;
static struct buffer records;
static struct buffer commands;
static pid_t command_pid;
static const struct levels *run_levels;

/* The process with the highest mark so far. A higher mark at the end is most likely its own. */
static struct {
    uint32_t record;
    struct sample sample;
} largest;
static size_t seen_count;
static uint64_t seen_charged_bytes; /* The highest sum of the processes' own peaks. */

struct record *history_record(size_t index)
{
    return index < records.used_bytes / sizeof(struct record)
               ? (struct record *)records.data + index
               : NULL;
}

const char *history_command(const struct record *record)
{
    return record->command_offset < commands.used_bytes
               ? (const char *)commands.data + record->command_offset
               : record->name;
}

static void set_command(struct record *record, const char *text)
{
    size_t offset = commands.used_bytes;

    if (*text != '\0' && buffer_append(&commands, text, strlen(text) + 1) != NULL)
        record->command_offset = offset;
}

/* Returns its place, counted from 1, or 0. */
static uint32_t add_record(pid_t pid, const char *command)
{
    struct record record = {.pid = pid, .command_offset = SIZE_MAX};

    if (!is_keeping)
        return 0;
    set_command(&record, command);
    if (buffer_append(&records, &record, sizeof(record)) == NULL)
        return 0;
    return (uint32_t)(records.used_bytes / sizeof(record));
}

static struct record *record_at(uint32_t place)
{
    static struct record nowhere;

    return place != 0 ? history_record(place - 1) : &nowhere;
}

void history_start(pid_t pid, char *const *command, const struct levels *levels, bool keeps_records)
{
    struct proc_command line;

    is_keeping = keeps_records;
    command_pid = pid;
    run_levels = levels;
    if (keeps_records)
        timeline_start(levels);
    proc_join_words(command, &line);
    largest.record = add_record(pid, line.text);
}

void history_stop(void)
{
    is_keeping = false;
    timeline_stop();
}

static void update_record(struct process *process)
{
    pid_t pid = process->entry.pid;
    struct proc_command command;

    if (process->history == 0)
        process->history = pid == command_pid ? 1 : add_record(pid, "");

    struct record *record = record_at(process->history);
    record->peak_bytes = greater(record->peak_bytes, process->sample.peak_bytes);

    /* Until its exec, the command looks like us. */
    if ((pid == command_pid && process->stat.is_forked) ||
        (record->was_forked == process->stat.is_forked &&
         strcmp(record->name, process->stat.name) == 0))
        return;
    proc_read_command(process->stat.thread_id, &command);
    set_command(record, command.text);
    record->was_forked = process->stat.is_forked;
    if (command.text[0] != '\0') /* It is empty for a moment during exec. */
        memcpy(record->name, process->stat.name, sizeof(record->name));
}

void history_note_sample(void)
{
    unsigned job_count = 0;
    size_t count = 0;
    uint64_t charged_bytes = 0;

    FOR_EACH_DESCENDANT (each) {
        count++;
        charged_bytes += each->member.peak;
        job_count += tree_size_of(each) >= JOB_MIN_BYTES;
        if (is_keeping)
            update_record(each);
        if (each->status.high_water_bytes >= largest.sample.status.high_water_bytes) {
            largest.record = each->history;
            largest.sample = each->sample;
        }
    }
    seen_charged_bytes = greater(seen_charged_bytes, charged_bytes);
    seen_count = greater(seen_count, count);
    history.most_jobs = (unsigned)greater(history.most_jobs, job_count);
    timeline_note_sample();
}

static bool is_above(const struct process *ancestor, const struct process *process)
{
    for (int depth = 0; process != NULL && process != ancestor && depth < DEPTH_MAX; depth++)
        process = tree_parent(process);
    return process == ancestor;
}

/*
 * Taking turns helps a job that would fit alone, if others will end and leave room. Those that
 * wait for it will not, nor will the forked workers of a server.
 */
static void look_for_rivals(const struct process *job, uint64_t wanted_bytes)
{
    uint64_t max_bytes = CGM_UNLIMITED;
    uint64_t rival_bytes = 0;

    FOR_EACH_LEVEL (level, run_levels)
        max_bytes = lesser(max_bytes, level->max_bytes);
    FOR_EACH_DESCENDANT (each)
        if (!each->stat.is_forked && tree_size_of(each) >= JOB_MIN_BYTES && !is_above(each, job))
            rival_bytes += tree_size_of(each);
    history.could_take_turns |= job->entry.pid != command_pid && rival_bytes >= max_bytes / 5 &&
                                tree_size_of(job) + wanted_bytes <= max_bytes / 5 * 4;
}

void history_note_refusal(struct process *process)
{
    if (process->was_refused)
        return;
    process->was_refused = true;
    history.refused_pid = process->entry.pid;
    history.refused_place = process->history;
    history.refusing_limit = process->member.request_limit;
    history.refused_bytes = process->member.request_bytes;
    proc_read_command(process->stat.thread_id, &history.refused_command);
    if (history.refused_command.text[0] == '\0')
        snprintf(history.refused_command.text, sizeof(history.refused_command.text), "%s",
                 process->stat.name);
    record_at(process->history)->refused_bytes = history.refused_bytes;
    look_for_rivals(process, history.refused_bytes);
}

void history_note_kill(struct process *victim)
{
    history.kills++;
    if (is_keeping)
        update_record(victim);
    record_at(victim->history)->was_killed = true;
    timeline_mark(MARK_KILL, 1, victim->history, victim->sample.total_bytes);
    look_for_rivals(victim, 0);
}

void history_note_ended_peak(uint64_t mark_bytes, uint64_t touched_bytes,
                             uint64_t charged_peak_bytes)
{
    /* Huge pages take few faults. A shared group's peak may be another run's, but bounds ours. */
    uint64_t allocated_bytes = charged_peak_bytes > seen_charged_bytes
                                   ? sub_or_zero(charged_peak_bytes, largest.sample.member.charged)
                                   : 0;
    uint64_t bytes =
        sampler_burst_bytes(&largest.sample, mark_bytes, touched_bytes + allocated_bytes);

    history.peak_bytes = greater(history.peak_bytes, bytes);
    if (bytes != 0 && (seen_count <= 1 || largest.sample.is_growing))
        record_at(largest.record)->peak_bytes = bytes;
}
