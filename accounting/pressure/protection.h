/*
 * protection.h: effective min and low, by the kernel's formula.
 *
 * Worked out at reclaim, from the reclaimed group down, so that charges pay nothing for it.
 */
#ifndef ACCOUNTING_PRESSURE_PROTECTION_H
#define ACCOUNTING_PRESSURE_PROTECTION_H

#include "accounting/ledger/group.h"

struct protection {
    uint32_t top;               /* The group that is being reclaimed. */
    enum group_setting setting; /* SETTING_MIN or SETTING_LOW. */

    /* The sums of siblings' claims, so they are not redone for each. Zero them when usage moves. */
    struct sibling_claims {
        uint32_t parent;
        uint64_t sum;
    } by_depth[4];
};

/* The bytes that a group in the subtree keeps. The caller keeps the slot in use. */
uint64_t protection_of(struct protection *protection, uint32_t slot);

#endif
