/*
 * resident.h: our count of the memory that this process holds, and the ceiling on it.
 *
 * A span counts in full, touched or not, from when it is handed out until it is purged. A slab on
 * fresh pages counts only as far as it has been cut into objects. Both are refused at the ceiling.
 * Metadata is never refused, but leaves less room for the next request.
 */
#ifndef BASE_RESIDENT_H
#define BASE_RESIDENT_H

#include "base/compiler.h"

bool resident_try_add(size_t bytes);
void resident_add(size_t bytes);
void resident_sub(size_t bytes);
size_t resident_bytes(void);

/* Growth that is not claimed needs room_claim's consent. At first, everything is claimed. */
uint64_t resident_unclaimed(uint64_t bytes); /* How much of that many more. */
void resident_claim(uint64_t bytes);
void resident_drop_claim(void);

/* No other data depends on these, so relaxed access is enough. */
INTERNAL struct resident_limits {
    _Atomic uint64_t max_bytes;

    /* How much free memory the room under a total or a container allows. */
    _Atomic uint64_t keep_bytes;
    _Atomic uint64_t reuse_bytes; /* If the program has shown that it needs it again. */
    _Atomic bool is_tight;        /* That room is scarce. */
} resident_limits;

static inline uint64_t resident_keep(void)
{
    return load_relaxed(&resident_limits.keep_bytes);
}

static inline uint64_t resident_max(void)
{
    return load_relaxed(&resident_limits.max_bytes);
}

static inline void resident_set_max(uint64_t bytes)
{
    store_relaxed(&resident_limits.max_bytes, bytes);
}

static inline bool resident_is_capped(void)
{
    return resident_max() != UINT64_MAX || load_relaxed(&resident_limits.is_tight);
}

static inline bool resident_is_over_max(void)
{
    return resident_bytes() > resident_max();
}

#endif
