/*
 * supervisor.h: holds a run's resident memory to the max of its group and of every ancestor.
 *
 * Decides when to sample, reports each sample to the ledger, and kills when overrun.h says so.
 */
#ifndef CLI_RUN_SUPERVISOR_H
#define CLI_RUN_SUPERVISOR_H

#include "cli/run/child.h"
#include "cli/run/overrun.h"
#include "cli/run/sampler.h"

struct supervisor {
    /* The run's group first, the root last. */
    struct overrun levels[CGM_DEPTH_MAX + 1];
    uint64_t group_kills_seen[CGM_DEPTH_MAX + 1];
    int level_count;

    bool is_pacing;
    bool can_sample;
    struct usage usage;
    cgm_group kill_cause;  /* The group whose max caused the latest kill. */
    bool victim_would_fit; /* Alone under that max. */

    uint64_t started_ms;
    uint64_t next_glance_ms;
    uint64_t glance_cost_us;
    uint64_t active_ms;   /* When a process last ran. */
    uint64_t read_all_ms; /* When even idle processes were last read. */
    uint64_t levels_read_ms;
    uint64_t measured_ms;
    uint64_t measure_cost_us;
    bool is_measured; /* Nothing has run since the last measurement. */
};

/* Comes before the command starts. `is_strict` is for --resident. */
void supervisor_start(struct supervisor *supervisor, cgm_group group, bool is_strict,
                      bool is_pacing);

/* Does whatever is due. Returns the milliseconds until the next call. */
int supervisor_poll(struct supervisor *supervisor, const struct child *child);

/* Once the command has ended. Resumes what is paused, and settles the peak. */
void supervisor_finish(struct supervisor *supervisor, const struct child *child);

#endif
