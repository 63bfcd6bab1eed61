/*
 * field.h: what the tests of awkward hosts share.
 *
 * These tests hang, crash, or change their process for good, so each runs in a child of its
 * own. That also gives each a fresh heap to measure, and spares it from cleaning up.
 */
#ifndef TESTS_FIELD_FIELD_H
#define TESTS_FIELD_FIELD_H

#include "tests/support/test.h"

#include <semaphore.h>

#ifndef CGM_TEST_SANITIZED
#define CGM_TEST_SANITIZED 0
#endif

struct isolated {
    void (*run)(void);
};

void run_isolated(void **state);

#define isolated_test(function)                                                                    \
    {                                                                                              \
        .name = #function, .test_func = run_isolated,                                              \
        .initial_state = &(struct isolated){function},                                             \
    }

/* Inside an isolated test: ends it as skipped unless `condition` holds. */
void skip_unless(bool condition, const char *reason);

#define assert_at_most(value, bound) assert_in_range(value, 0, bound)

/* Runs this program again in `mode`, with "NAME=value" additions, and expects success. */
#define assert_mode_passes(mode, ...)                                                              \
    do {                                                                                           \
        struct test_child rerun;                                                                   \
        test_run_self(&rerun, mode, (const char *const[]){__VA_ARGS__, NULL});                     \
        assert_child_exited(&rerun, 0);                                                            \
    } while (0)

/* "CGMALLOC_LEDGER=" and a new empty file, which is removed when the isolated test ends. */
const char *temporary_ledger_setting(void);

/* A folder of the isolated test's own, emptied of plain files and removed when it ends. */
const char *temporary_folder(void);

void wait_for(sem_t *semaphore);

/* Returns once a new thread has run `work`. That thread then sleeps for ever. */
void run_then_sleep(void (*work)(void *), void *arg);

/* Adds `total_bytes` of objects to the pile, and writes to all of them. */
void pile_up(struct test_pile *pile, cgm_group group, size_t size_bytes, size_t total_bytes);

/* Fills a new group, and checks that it takes its max to the byte. Any thread. */
void require_exact_budget(void);

/* A number from /proc/self/status, such as "Threads:". */
size_t status_number(const char *label);

/* ---- Churn: every size and several tenants, with objects passed between threads ---- */

#define CHURN_SLOT_COUNT 256
#define CHURN_TENANT_COUNT 4
#define CHURN_THREADS_MAX 64

struct churn {
    cgm_group parent;
    cgm_group tenants[CHURN_TENANT_COUNT];
    void *_Atomic slots[CHURN_SLOT_COUNT];
    _Atomic bool stops;
    _Atomic uint64_t seed;
    sem_t started;
    size_t thread_count;
    pthread_t threads[CHURN_THREADS_MAX];
};

/* Returns once all `thread_count` threads, which may be none, are at work. */
void churn_start(struct churn *churn, size_t thread_count);

void churn_steps(struct churn *churn, size_t step_count); /* Any thread. */
void churn_free_all(struct churn *churn);                 /* Checks each object's contents. */

/* Stops the threads, frees everything, and checks that no byte is left on the books. */
void churn_finish(struct churn *churn);

#endif
