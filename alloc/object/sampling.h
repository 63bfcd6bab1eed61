/*
 * sampling.h: the fast paths' share of profiling: which objects to sample, and which may be
 * samples.
 *
 * Each thread counts down the bytes that it allocates, from a distance drawn at random. The object
 * that reaches zero is sampled, and stands for the others of its kind that were not. The rest is
 * in alloc/profile, behind base/hooks.h.
 */
#ifndef ALLOC_OBJECT_SAMPLING_H
#define ALLOC_OBJECT_SAMPLING_H

#include "base/hooks.h"
#include "base/lean.h"

#define PROFILE_DEFAULT_INTERVAL_BYTES (512 * KIB)
#define PROFILE_INTERVAL_MAX_BYTES ((uint64_t)1 << 40)

#define FILTER_SHIFT 12
#define FILTER_COUNT ((size_t)1 << 19)

/* Set once, with release, after every free has been turned towards profile_forget. */
INTERNAL _Atomic bool profile_is_on;

INTERNAL THREAD_LOCAL int64_t profile_countdown;

/* Counts the samples in each page, modulo 2 GiB, so that the frees of neighbours share a line. */
INTERNAL _Atomic uint8_t profile_filter[FILTER_COUNT];

FAST_PATH _Atomic uint8_t *profile_filter_count(uintptr_t address)
{
    return &profile_filter[(address >> FILTER_SHIFT) % FILTER_COUNT];
}

/* The extra byte gives objects of size 0 their chance. */
FAST_PATH bool profile_is_due(size_t size)
{
    return unlikely((profile_countdown += (int64_t)~size) < 0);
}

/* Undoes profile_is_due, for an object that will be counted again. */
FAST_PATH void profile_take_back(size_t size)
{
    profile_countdown -= (int64_t)~size;
}

/* Counts an object before it is allocated, unless it would be due. */
FAST_PATH bool profile_try_skip(size_t size)
{
    if (!profile_is_due(size))
        return true;
    profile_take_back(size);
    return false;
}

/* False is certain. */
FAST_PATH bool profile_may_hold(const void *object)
{
    return unlikely(is_nonzero(profile_filter_count((uintptr_t)object)));
}

#endif
