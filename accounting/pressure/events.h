/*
 * events.h: the counts behind memory.events, and descriptors that tell when they move.
 *
 * On a private ledger a watch is an eventfd. On a shared one it is inotify on the ledger's file,
 * which whoever counts an event touches, so no thread or daemon is needed. Callers hold no lock.
 */
#ifndef ACCOUNTING_PRESSURE_EVENTS_H
#define ACCOUNTING_PRESSURE_EVENTS_H

#include "accounting/ledger/group.h"
#include "base/hooks.h"

/* Wakes the watches on this one group. False if it has none. */
bool events_wake(uint32_t slot);

/* A descriptor, or a negated error number. The caller keeps the slot in use. */
int events_watch(cgm_group group);
int events_unwatch(int descriptor); /* Returns 0 or an error number. */

#endif
