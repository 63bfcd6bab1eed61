/* workload.h: a tour of every path that asks the kernel for something. */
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

/*
 * Runs the tour in a child. That aborts if a call fails uncleanly or with no fault to blame, if
 * an object is damaged, or if the books or the library are amiss once the kernel has healed.
 */
struct workload_result workload_run(struct kernel_manner manner, enum ledger_kind kind);

/* Whether the child ended with one line of ours and status 125. */
bool ended_with_one_line(const struct test_child *child);

#endif
