/* workload.h: tours that between them take every path that asks the kernel for something. */
#ifndef TESTS_FAULTS_WORKLOAD_H
#define TESTS_FAULTS_WORKLOAD_H

#include "tests/faults/kernel.h"

#define STATUS_CANNOT_RUN 125

enum ledger_kind {
    LEDGER_PRIVATE,
    LEDGER_SHARED
};

struct workload_result {
    struct test_child child;
    bool has_started;       /* The library got through start-up. */
    unsigned refusal_count; /* Calls that failed for the kernel's sake. */
};

typedef void workload_tour(void);

workload_tour memory_tour;
workload_tour pressure_tour;

/*
 * Runs the tour in a child. That aborts if a call fails uncleanly or with no fault to blame, if
 * an object is damaged, or if the books or the library are amiss once the kernel has healed.
 */
struct workload_result workload_run(workload_tour *tour, struct kernel_manner manner,
                                    enum ledger_kind kind);

/* Whether the child ended with one line of ours and status 125. */
bool ended_with_one_line(const struct test_child *child);

/* ---- For the tours ---- */

/* After a call that fails only if the kernel denies it memory. Returns `is_success`. */
bool workload_succeeded(bool is_success);

/* Runs `in_child` in a child of fork, and waits for it. */
void workload_fork(void (*in_child)(void));

#endif
