/*
 * requests.h: answers the processes whose malloc has found no room.
 *
 * Such a process first wants a new sample, and decides on that. If it still has no room, it waits
 * until we have seen who it is.
 */
#ifndef CLI_RUN_REQUESTS_H
#define CLI_RUN_REQUESTS_H

#include "cli/run/tally.h"

/* Before a sample: notes who wants one, and returns whether anybody does. */
bool requests_collect(const struct tally *tally);

/* Makes the sample good enough to refuse on. */
void requests_prepare(struct tally *tally);

/* Once it is published. */
void requests_answer(void);

/* Refuses those that have no room, or lets them wait, unless a pacer decides. */
void requests_refuse(const struct tally *tally);

/* A request that a memory.min covers is told to wait instead. */
void requests_refuse_one(const struct tally *tally, struct process *process);

#endif
