/*
 * processes.h: finds this process's descendants in /proc, and kills them safely.
 *
 * We are a subreaper, so a descendant stays one. A stranger never becomes one, so it is read
 * once, and afterwards costs a scan only its directory entry.
 * Nothing here calls malloc, which an outer run's budget may refuse.
 */
#ifndef CLI_RUN_PROCESSES_H
#define CLI_RUN_PROCESSES_H

#include "cli/run/footprint.h"

#include <stddef.h>

enum kinship {
    KINSHIP_UNKNOWN,
    KINSHIP_STRANGER,
    KINSHIP_DESCENDANT
};

/* What a process got by fork, and what it would pass on. Written by copies.c. */
struct inherited {
    pid_t parent_pid;      /* When first seen as a fork; else 0. */
    uint64_t bytes;        /* It inherited at most this much heap, */
    uint64_t live_bytes;   /* and at least this much of it held objects. */
    uint64_t paid_bytes;   /* The least that it was billed for, before its forks. */
    uint64_t trough_bytes; /* The group's lowest charges since it has had forks. */
};

struct process {
    pid_t pid;
    uint64_t inode;       /* Of its directory. These two tell it from others with the same pid. */
    uint64_t start_ticks; /* Since boot. */
    enum kinship kinship;
    bool killed; /* Set by the killer: processes_next skips it from then on. */

    /* As of the last scan, for descendants. */
    pid_t parent_pid;
    uint64_t resident_bytes;
    uint64_t faulted_bytes; /* A page for each minor fault so far. */
    bool is_forked;         /* And has not called exec since. */
    bool has_forks;         /* Set by copies_note_forks. */
    char name[16];

    /* The sampler's; kept from scan to scan. */
    struct footprint footprint;
    struct inherited inherited;
    uint64_t resident_when_measured_bytes;
    uint64_t faulted_when_measured_bytes;
};

/* Comes between child_prepare and child_start. False if /proc does not show our processes. */
bool processes_init(void);

/* Ends the life of every struct process pointer. */
void processes_scan(void);

/* The descendants that we have not killed, by pid. Begin with NULL. */
struct process *processes_next(struct process *previous);

struct process *process_parent(const struct process *process); /* NULL if it is us. */
uint64_t process_peak_bytes(const struct process *process);    /* Resident; 0 if it has gone. */
bool process_borrows_memory(const struct process *process);    /* It is between vfork and exec. */

/* As kill, but never hits another process with the same pid. False if nothing was sent. */
bool process_signal(const struct process *process, int number);

#endif
