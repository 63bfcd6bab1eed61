/*
 * grace.h: read sections and grace periods from liburcu, whose one domain we share with the host.
 *
 * So we leave no trace in it: a thread is registered only while it reads, fork waits until none
 * of ours is inside, and the child stays out for good. Never call these inside malloc, since
 * liburcu's thread-local storage may allocate. Callers hold no lock.
 */
#ifndef ACCOUNTING_PRESSURE_GRACE_H
#define ACCOUNTING_PRESSURE_GRACE_H

#include "base/compiler.h"

enum read_section {
    SECTION_REFUSED, /* The caller must take the writers' lock instead. */
    SECTION_AS_HOST, /* The host had registered this thread. */
    SECTION_AS_GUEST
};

enum read_section grace_read_begin(void);
void grace_read_end(enum read_section section);

/* If false, no reader can still reach what was unlinked before. Safe anywhere. */
bool grace_has_readers(void);

/* Waits out every reader, the host's too. False, at once, where that could hang. */
bool grace_try_wait(void);

void grace_before_fork(void);
void grace_after_fork(bool in_child);

#endif
