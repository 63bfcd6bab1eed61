/*
 * resident.h: our count of the memory that this process holds, and the ceiling on it.
 *
 * Spans count in full from when they are handed out until they are purged, touched or not; a
 * slab of fresh pages, as far as it is carved. Both ask first. Metadata is counted without
 * asking, and squeezes the next request.
 */
#ifndef BASE_RESIDENT_H
#define BASE_RESIDENT_H

#include "base/compiler.h"

bool resident_try_add(size_t bytes);
void resident_add(size_t bytes);
void resident_sub(size_t bytes);
size_t resident_bytes(void);

uint64_t resident_max(void);
void resident_set_max(uint64_t bytes);

static inline bool resident_is_capped(void)
{
    return resident_max() != UINT64_MAX;
}

static inline bool resident_is_over_max(void)
{
    return resident_is_capped() && resident_bytes() > resident_max();
}

#endif
