/*
 * make_room.h: what a group tries, inside malloc, before it refuses a charge.
 *
 * Callers keep the slot in use and hold no lock, because the program's callbacks may allocate.
 */
#ifndef ACCOUNTING_PRESSURE_MAKE_ROOM_H
#define ACCOUNTING_PRESSURE_MAKE_ROOM_H

#include "base/compiler.h"

/* Runs direct shrinkers if `may_shrink`, then hooks. `attempt` counts from 0. True to retry. */
bool make_room(uint32_t slot, uint64_t bytes, unsigned attempt, bool may_shrink);

#endif
