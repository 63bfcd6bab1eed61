/* churn.h: threads and forks that use a small tree of tenants as roughly as is allowed. */
#ifndef TESTS_SOAK_CHURN_H
#define TESTS_SOAK_CHURN_H

#include "tests/support/test.h"

#define CHURN_MAX_BYTES (48 * MIB) /* On the top of the tree. */

struct churn_tally {
    _Atomic uint64_t call_count;
    _Atomic uint64_t refusal_count;
    _Atomic uint64_t removal_count;
    _Atomic uint64_t limit_count;
    _Atomic uint64_t fork_count;
};

extern struct churn_tally churn_tally;

/* These abort on any fault. */
void churn_start(void);

/* Runs new threads and forks beside them, waits for all, and checks the books to the byte. */
void churn_round(uint64_t *random);

/* Frees every object, trims, and checks that nothing is left. */
void churn_empty(void);

#endif
