/*
 * protection.h: effective min and low, by the kernel's formula.
 *
 * Worked out at reclaim, from the reclaimed group down, so that charges pay nothing for it.
 */
#ifndef ACCOUNTING_PRESSURE_PROTECTION_H
#define ACCOUNTING_PRESSURE_PROTECTION_H

#include "accounting/ledger/group.h"

struct protection {
    uint64_t min_bytes;
    uint64_t low_bytes;
};

/* Keeps the sum of siblings' claims, so it is not redone for each. Zero it when usage moves. */
struct protection_cache {
    struct sibling_claims {
        uint32_t parent;
        struct protection sum;
    } by_depth[4];
};

/* What `slot` keeps while `top` is reclaimed. The caller keeps the slot in use. */
struct protection protection_of(uint32_t slot, uint32_t top, struct protection_cache *cache);

#endif
