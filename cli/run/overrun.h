/*
 * overrun.h: decides when unmanaged memory has put a group over its max.
 *
 * Only resident memory counts, as the runs under the group have reported it, never charges.
 * Being over is not enough. Every program has some unmanaged memory (stacks, static data), so
 * one that fills its budget through malloc is over too, and must live to handle the refusal.
 * Unmanaged memory is to blame when, with the group clearly over, it has either grown since
 * the group last fitted or is a large part of the whole.
 */
#ifndef CLI_RUN_OVERRUN_H
#define CLI_RUN_OVERRUN_H

#include "cli/run/tree.h"

#include <cgmalloc.h>
#include <stdbool.h>

/* One for the run's group, and one for each ancestor. */
struct overrun {
    cgm_group group;
    bool is_strict; /* For --resident: any excess is too much. */

    /* From overrun_read. */
    uint64_t max_bytes;
    bool count_only;
    uint64_t managed_bytes;
    uint64_t unmanaged_bytes;

    uint64_t baseline_bytes; /* Unmanaged, when the group last fitted or was then first refused. */
    uint64_t refusals_when_fitting;
    bool refused;

    uint64_t kills_seen;
    unsigned strikes; /* Consecutive samples that blamed unmanaged memory. */
    uint64_t first_strike_ms;
    uint64_t calm_until_ms;
    bool counted; /* These strikes have had their max event. */

    /* The highest of all samples that blamed unmanaged memory. */
    uint64_t worst_total_bytes;
    uint64_t worst_unmanaged_bytes;
};

void overrun_init(struct overrun *overrun, cgm_group group, bool is_strict);
void overrun_read(struct overrun *overrun);

/* Follows each sample. `doubt_bytes` is the most that it can have missed. */
void overrun_update_baseline(struct overrun *overrun, uint64_t doubt_bytes);

/* How much more unmanaged memory the group can take before a sample would blame it. */
uint64_t overrun_headroom_bytes(const struct overrun *overrun);

/*
 * Takes a new sample, of which `own_bytes` is this run's report. True if this run should kill.
 * Where the max is only counted, records a max event instead.
 */
bool overrun_judge(struct overrun *overrun, uint64_t own_bytes, uint64_t now_ms);

/* Takes a victim out of the same sample. True if this run should kill again. */
bool overrun_judge_rest(struct overrun *overrun, const struct sample *victim, uint64_t own_bytes,
                        uint64_t now_ms);

#endif
