/*
 * pressure.h: what happens when a group passes high or reaches max.
 *
 * Callers keep the slot in use and hold no lock, since these may run the program's callbacks,
 * which may allocate.
 */
#ifndef ACCOUNTING_PRESSURE_PRESSURE_H
#define ACCOUNTING_PRESSURE_PRESSURE_H

#include "accounting/ledger/group.h"

/* Inside malloc: a charge of `bytes` left the group, or an ancestor, above its high. */
void pressure_over_high(uint32_t slot, uint64_t bytes);

/* Inside malloc: the group has no room for `bytes`. `attempt` counts from 0. True to retry. */
bool pressure_make_room(uint32_t slot, uint64_t bytes, unsigned attempt);

/* For CGM_AT_MAX_ABORT. */
_Noreturn void pressure_abort(uint32_t slot, uint64_t bytes);

/* A safe point: high or max was set below usage, and the stocks have been drained. */
void pressure_limit_lowered(uint32_t slot, enum group_setting limit);

void pressure_group_removed(cgm_group group);

/* Around fork: the two outermost locks. */
void pressure_lock_all(void);
void pressure_unlock_all(bool in_child);

#endif
