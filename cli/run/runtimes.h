/*
 * runtimes.h: the JVMs and nodes among our descendants.
 *
 * Each bounds its heap by a share of the budget, and fails at that bound. So it can need a budget
 * far above its peak, or pass under one far below.
 */
#ifndef CLI_RUN_RUNTIMES_H
#define CLI_RUN_RUNTIMES_H

#include "cli/run/jvm.h"

/* At one sample. */
struct java_heaps {
    unsigned count;
    uint64_t bytes; /* At least this much of the total lies in them. */
};

struct runtime_needs {
    uint64_t least_budget_bytes; /* For the heap that the neediest one must have. */
    bool may_be_garbage;
    struct jvm_habits habits;
};

void runtimes_start(bool is_hinted);
struct java_heaps runtimes_note_sample(void);
struct runtime_needs runtimes_finish(void);

#endif
