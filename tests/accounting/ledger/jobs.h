/* jobs.h: what many tests ask of an actor. A path of NULL means the actor's current group. */
#ifndef TESTS_ACCOUNTING_LEDGER_JOBS_H
#define TESTS_ACCOUNTING_LEDGER_JOBS_H

#include "tests/accounting/ledger/actor.h"

/* In an actor: the job's group, which must exist. */
cgm_group job_group(const struct job *job);

uint64_t job_join(const struct job *job);          /* Answers with the home's handle. */
uint64_t job_join_and_exit(const struct job *job); /* With status 0, after one malloc. */

uint64_t job_find(const struct job *job);   /* The handle, or 0. */
uint64_t job_create(const struct job *job); /* With `value` as flags. 0 or errno. */
uint64_t job_remove(const struct job *job); /* 0 or errno. */
uint64_t job_get(const struct job *job);
uint64_t job_set(const struct job *job);
uint64_t job_charge(const struct job *job); /* 0 or errno. */

/* An actor keeps its objects in a pile, which its children inherit. */
extern struct test_pile job_pile;

uint64_t job_hold(const struct job *job); /* Adds an object of `value` bytes. False if refused. */
uint64_t job_fill(const struct job *job); /* Until refused. Answers with the pile's bytes. */
uint64_t job_free_all(const struct job *job);

/* Aborts, naming the fault, unless ledger_check passes. */
uint64_t job_check(const struct job *job);

/* A persistent group with that max. */
void make_group(struct actor *actor, const char *path, uint64_t max_bytes);

uint64_t usage_of(struct actor *observer, const char *path);

/* Once the dead are reaped, nothing is charged, the observer is alone and the ledger is sound. */
void assert_nothing_left(struct actor *observer);

/* Copies a ledger, leaving a hole for each page of zeros. */
void copy_sparsely(const char *from, const char *to);

/* Of a file's size and contents, to show that it was left as it was. */
uint64_t file_digest(const char *path);

/* A process that tries to join gives up, naming `cause`, and changes nothing. */
void assert_refused(const char *cause);

#endif
