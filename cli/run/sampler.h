/*
 * sampler.h: how much memory our descendants have resident, and how much of it is unmanaged.
 *
 * The kernel says what is resident in each process. The library says what its heap holds and
 * what has been charged for. Nothing else is consulted.
 *
 * The kernel's cheap totals count a shared page in every process that maps it. Its proportional
 * totals take a walk of the page tables, so they are read now and then, and before any kill.
 * In between, each process keeps its last correction.
 */
#ifndef CLI_RUN_SAMPLER_H
#define CLI_RUN_SAMPLER_H

#include "cli/run/tree.h"

struct usage {
    /* What counts towards a limit. These two leave out a nested run, which reports its own. */
    uint64_t managed_bytes;
    uint64_t unmanaged_bytes;

    uint64_t doubt_bytes; /* The most that a new measurement could add. */
    uint64_t code_bytes;  /* Of the process that has the most. */
    uint64_t peak_bytes;  /* The most that was resident since the last sample, code included. */
};

/* Comes before the command starts. With `ignores_malloc`, all that is resident is unmanaged. */
void sampler_init(bool ignores_malloc);

/* Adds up the tree as tree_update left it. */
struct usage sampler_add_up(void);

/* Reads the proportional totals of the processes that can share pages, or of all. */
struct usage sampler_measure(bool reads_all);

/* The largest process among those that hold a real part of the unmanaged memory, or NULL. */
struct process *sampler_pick_victim(void);

#endif
