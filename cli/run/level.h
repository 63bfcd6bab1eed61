/*
 * level.h: the total and the limits of the run's group, or of one of its ancestors.
 *
 * A level's total is our own sample, plus what the other runs under it have reported.
 */
#ifndef CLI_RUN_LEVEL_H
#define CLI_RUN_LEVEL_H

#include "cli/run/sampler.h"

struct level {
    cgm_group group;

    /* From level_read. */
    uint64_t max_bytes;
    uint64_t high_bytes;
    uint64_t min_bytes;
    uint64_t kill_bytes; /* A total above this loses a process. CGM_UNLIMITED if none would. */
    bool count_only;
    uint64_t total_bytes;
    uint64_t others_bytes;
    uint64_t others_score; /* Of the first process that another run would kill. */
    unsigned heap_count;

    /* From level_begin_sample. The claims are values of CGM_CLAIMED. */
    bool is_asked;
    uint64_t seen_claims;
    uint64_t aging_claims;
    uint64_t aging_ms;

    /* From level_publish. */
    uint64_t peak_bytes;
    bool is_over_max;
    bool is_over_high;

    uint64_t group_kills_seen;
};

/* The run's group first, the root last. */
struct levels {
    struct level each[CGM_DEPTH_MAX + 1];
    int count;
};

#define FOR_EACH_LEVEL(level, levels)                                                              \
    for (__typeof__ (&(levels)->each[0])(level) = (levels)->each;                                  \
         (level) < (levels)->each + (levels)->count; (level)++)

/* Notes which claims the total will cover. One that was asked for covers all. */
void level_begin_sample(struct level *level, bool is_asked);

void level_read(struct level *level, uint64_t own_bytes);

/* A request can be refused for the total or for what is charged. This is the greater. */
uint64_t level_used_bytes(const struct level *level);

uint64_t level_malloc_limit(const struct level *level); /* The max, less the reserve. */

bool level_is_full(const struct level *level, uint64_t bytes); /* It might refuse that request. */

/* Tells the ledger the total and the peak, and counts an event when they pass a limit. */
void level_publish(struct level *level, const struct usage *usage);

/* Waits a while for a new report from each other run. They may be waiting too: see `report`. */
void level_hear_others(const struct level *level, void (*report)(void *), void *argument);

#endif
