/*
 * acquire.h: the one path by which a request gets both its memory and its charge.
 *
 *   1. Find room in the owner's group, by reclaim if need be. No counter rises yet.
 *   2. Reserve the memory. If there is none, give back what is idle, and then run shrinkers.
 *   3. Commit the charge.
 *
 * So a group at its limit takes no memory, and memory that is not to be had is not charged, apart
 * from the exceptions in charge.h.
 * Only the fast paths go around this, when a stock and a free object are both at hand.
 */
#ifndef ALLOC_OBJECT_ACQUIRE_H
#define ALLOC_OBJECT_ACQUIRE_H

#include "accounting/charge.h"

/* Fetches the memory that `request` describes, for `owner`. On failure, `*refusal` says why. */
typedef bool reserve_fn(void *request, owner_id owner, cgm_refusal *refusal);
typedef void unreserve_fn(void *request);

/* Step 2 alone, for memory that needs no charge. Returns the refusal, but does not record it. */
cgm_refusal memory_reserve(reserve_fn *reserve, void *request, const struct charge *charge);

/* Step 2 with its shrinkers and events. On failure the refusal is recorded. */
bool memory_insist(reserve_fn *reserve, void *request, struct charge *charge);

/* On failure nothing is held, and the refusal is recorded. `unreserve` may be NULL. */
bool acquire(struct charge *charge, reserve_fn *reserve, unreserve_fn *unreserve, void *request);

#endif
