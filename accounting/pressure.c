#include "accounting/pressure.h"

void pressure_over_high(uint32_t slot, uint64_t bytes)
{
    (void)slot;
    (void)bytes;
}

bool pressure_make_room(uint32_t slot, uint64_t bytes, unsigned attempt)
{
    (void)slot;
    (void)bytes;
    (void)attempt;
    return false;
}

void pressure_abort(uint32_t slot, uint64_t bytes)
{
    report_and_abort("group %u has no room for %" PRIu64 " bytes", slot, bytes);
}

void pressure_limit_lowered(uint32_t slot, enum group_setting limit)
{
    (void)slot;
    (void)limit;
}

void pressure_group_removed(cgm_group group)
{
    (void)group;
}

void pressure_lock_all(void)
{
}

void pressure_unlock_all(bool in_child)
{
    (void)in_child;
}
