/* history.h: what the run has seen of its processes, for the messages and the report at its end. */
#ifndef CLI_RUN_HISTORY_H
#define CLI_RUN_HISTORY_H

#include "cli/run/level.h"

struct record {
    pid_t pid;
    uint64_t peak_bytes;
    uint64_t refused_bytes; /* The size of a request that was refused, or 0. */
    bool was_killed;

    char name[16]; /* These two change at exec, which calls for the new command line. */
    bool was_forked;
    size_t command_offset;
};

struct history {
    uint64_t peak_bytes;
    uint64_t unmanaged_peak_bytes;
    uint64_t kills;
    unsigned most_jobs;    /* Sizable processes at one time. */
    bool could_take_turns; /* Some job that was refused or killed was crowded out by others. */

    /* The latest refusal that we could put a name to. */
    uint64_t refused_bytes;
    cgm_refusal refusing_limit;
    pid_t refused_pid;
    uint32_t refused_place;
    struct proc_command refused_command;
};

extern struct history history;

/* Without `keeps_records`, only the figures above are kept, and there is no timeline. */
void history_start(pid_t pid, char *const *command, const struct levels *levels,
                   bool keeps_records);

void history_stop(void); /* What outlives the command adds no records. */

void history_note_sample(void);
void history_note_refusal(struct process *process);
void history_note_kill(struct process *victim);

/* Takes the kernel's highest mark for processes that have ended. See sampler_burst_bytes. */
void history_note_ended_peak(uint64_t mark_bytes, uint64_t touched_bytes,
                             uint64_t charged_peak_bytes);

/* In the order in which they were first seen, from 0. NULL after the last. */
struct record *history_record(size_t index);
const char *history_command(const struct record *record);

#endif
