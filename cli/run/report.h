/* report.h: tells the user, when a run ends, which limits were hit during it. */
#ifndef CLI_RUN_REPORT_H
#define CLI_RUN_REPORT_H

#include "cli/run/overrun.h"

/* The event counts of the run's group and its ancestors, from before the command started. */
struct report {
    struct report_level {
        cgm_group group;
        uint64_t high_events;
        uint64_t max_events;
        uint64_t refusals;
    } levels[CGM_DEPTH_MAX + 1];
    int level_count;
    uint64_t kills;
};

void report_start(struct report *report, cgm_group group);

/* `overruns` has the supervisor's findings for the same levels. */
void report_limits(const struct report *report, const struct overrun *overruns);
bool report_saw_kill(const struct report *report);
void report_peak(const struct report *report, uint64_t peak_unmanaged_bytes);

#endif
