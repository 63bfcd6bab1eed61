/* profile.h: for the public calls. What the allocator calls in profile.c is in base/hooks.h. */
#ifndef ALLOC_PROFILE_PROFILE_H
#define ALLOC_PROFILE_PROFILE_H

#include "base/text.h"

#include <cgmalloc.h>

/* Samples an object that has not been counted, unless it is NULL. Returns the next distance. */
int64_t profile_stand_in(const void *object, size_t size, const void *caller);

/* Covers the subtree. Returns 0, ENODATA if the process is not being profiled, or ENOMEM. */
int allocinfo_add(cgm_group group, struct text *text);

#endif
