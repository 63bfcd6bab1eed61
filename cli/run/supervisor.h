/*
 * supervisor.h: holds a run's unmanaged memory to the max of its group and of every ancestor.
 *
 * Reports what it samples to the ledger, and kills when overrun.h says so.
 */
#ifndef CLI_RUN_SUPERVISOR_H
#define CLI_RUN_SUPERVISOR_H

#include "cli/run/overrun.h"

struct supervisor {
    /* The run's group first, the root last. */
    struct overrun levels[CGM_DEPTH_MAX + 1];
    uint64_t group_kills_seen[CGM_DEPTH_MAX + 1];
    int level_count;

    bool can_sample;
    uint64_t started_ms;
    uint64_t next_glance_ms;
    uint64_t measured_ms;
    uint64_t measure_cost_us;

    uint64_t reported_bytes;
    uint64_t peak_unmanaged_bytes; /* In the run's group, nested runs included. */
};

void supervisor_start(struct supervisor *supervisor, cgm_group group); /* Before the fork. */

/* Does whatever is due. Returns the milliseconds until the next call. */
int supervisor_poll(struct supervisor *supervisor);

#endif
