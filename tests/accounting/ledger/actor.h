/*
 * actor.h: processes that share a ledger and do as a test asks.
 *
 * The test's own process never starts the library, so each process forked from it joins as a
 * stranger would. Jobs travel through shared memory, which leaves actors free to close every
 * descriptor. All are copies of one program, so functions and string literals mean the same.
 */
#ifndef TESTS_ACCOUNTING_LEDGER_ACTOR_H
#define TESTS_ACCOUNTING_LEDGER_ACTOR_H

#include "tests/support/test.h"

#include <limits.h>
#include <semaphore.h>
#include <unistd.h>

#define STATUS_CANNOT_RUN 125

struct job {
    uint64_t (*run)(const struct job *job);
    const char *path; /* Of a group, from the root. */
    cgm_key key;
    uint64_t value;
};

struct actor {
    _Atomic pid_t pid; /* 0 once it has been waited for. */
    uint32_t member;   /* Its place in a shared ledger after its last job, or 0. */
    struct actor *parent;
    sem_t asked, answered;
    struct job job;
    uint64_t answer;
};

/* A new directory for each test; CGMALLOC_LEDGER names ledger_path, which does not exist yet. */
extern char stage_directory[PATH_MAX / 2];
extern char ledger_path[PATH_MAX];

int stage_set_up(void **state);
int stage_tear_down(void **state); /* Kills the actors that are left. */

#define stage_test(test) cmocka_unit_test_setup_teardown(test, stage_set_up, stage_tear_down)

/* What actors have written to stderr since the last call. */
const char *stage_errors(void);

/* A process that has not joined yet. It has the test's environment as it is now. */
struct actor *actor_start(void);

/* One that has joined, with `home` as its CGMALLOC_GROUP unless that is NULL. */
struct actor *actor_join(const char *home);

/* The parent's child by fork(), or by a clone that runs no fork handler. */
struct actor *actor_fork(struct actor *parent);
struct actor *actor_clone(struct actor *parent);

/* ask(actor, job_get, .path = "a", .key = CGM_MAX). Fails the test if the actor dies or hangs. */
#define ask(actor, ...) actor_answer(tell(actor, __VA_ARGS__))
#define tell(actor, ...) actor_tell(actor, (struct job){.run = __VA_ARGS__})

struct actor *actor_tell(struct actor *actor, struct job job);
uint64_t actor_answer(struct actor *actor);

/* Each returns once the process is gone. The status is a shell's: 128 plus a signal's number. */
int actor_wait(struct actor *actor);
void actor_exit(struct actor *actor);
void actor_kill(struct actor *actor);

/* The actor ends with status 125 and one line that has `cause`. */
void assert_gives_up(struct actor *actor, const char *cause);

#endif
