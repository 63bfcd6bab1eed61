/* events.h: the counts behind memory.events. */
#ifndef ACCOUNTING_EVENTS_H
#define ACCOUNTING_EVENTS_H

#include "ledger/group.h"

/* The caller keeps the slot in use and holds no lock. Leaves errno alone. */
void event_record(uint32_t slot, enum group_event event);

#endif
