/*
 * census.h: which processes belong to which group.
 *
 * The ledger lists only processes that use the library. A static program belongs to the group
 * of the run above it or, once that run has ended, to the group that its environment names.
 */
#ifndef CLI_VIEW_CENSUS_H
#define CLI_VIEW_CENSUS_H

#include "cli/common/proc.h"

struct census_entry {
    pid_t pid;
    struct proc_stat stat;
    cgm_member member; /* Zeros if it is not on the ledger. */
    cgm_group group;   /* 0 if it has nothing to do with us. */
    bool is_watched;   /* A run is sampling it. */

    /* Read when a member of another pid namespace is looked for. */
    pid_t inner_pid;
    uint32_t pid_namespace;
};

/* Every process that /proc shows, by pid. Valid until the next census. */
struct census {
    struct census_entry *first;
    struct census_entry *end;
};

struct census census_take(void);

#endif
