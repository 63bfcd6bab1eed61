/* abort.h: the report with which a process ends when memory.at_max is "abort". */
#ifndef ACCOUNTING_PRESSURE_ABORT_H
#define ACCOUNTING_PRESSURE_ABORT_H

#include "accounting/pressure/make_room.h"

/* Prints the group that has no room for `bytes`, with its ancestors and descendants. */
_Noreturn void abort_at_max(struct shortage shortage);

#endif
