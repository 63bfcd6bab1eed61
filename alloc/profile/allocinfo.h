/* allocinfo.h: this process's largest call sites, in the layout of /proc/allocinfo. */
#ifndef ALLOC_PROFILE_ALLOCINFO_H
#define ALLOC_PROFILE_ALLOCINFO_H

#include "base/text.h"

#include <cgmalloc.h>

/* Covers the subtree. Returns 0, ENODATA if the process is not being profiled, or ENOMEM. */
int allocinfo_add(cgm_group group, struct text *text);

#endif
