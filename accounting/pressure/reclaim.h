/*
 * reclaim.h: runs a subtree's shrinkers, each group in proportion to its unprotected bytes.
 *
 * Callers keep the slot in use and hold no lock. Inside a callback nothing is reclaimed.
 */
#ifndef ACCOUNTING_PRESSURE_RECLAIM_H
#define ACCOUNTING_PRESSURE_RECLAIM_H

#include "accounting/pressure/callback.h"

#define RETRIES_MAX 16 /* Rounds of reclaim for one request, as in the kernel. */

/*
 * Returns the bytes that were uncharged. `spare_bytes` more are taken if no low stands in the
 * way. `set` is ALL_SHRINKERS at a safe point and DIRECT_SHRINKERS inside malloc.
 */
uint64_t reclaim(uint32_t slot, enum item_set set, uint64_t bytes, uint64_t spare_bytes);

/* Brings the group's live bytes down to its high or its max, as far as shrinkers can. */
void reclaim_excess(uint32_t slot, enum item_set set, enum group_setting limit);

#endif
