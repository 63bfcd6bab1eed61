#include "accounting/events.h"

void event_record(uint32_t slot, enum group_event event)
{
    add_relaxed(&ledger_group(slot)->local_events[event], 1);
    FOR_EACH_LEVEL (level, slot)
        add_relaxed(&ledger_group(level)->events[event], 1);
}
