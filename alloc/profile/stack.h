/* stack.h: the calling thread's stack, as addresses in files. It needs a sample file. */
#ifndef ALLOC_PROFILE_STACK_H
#define ALLOC_PROFILE_STACK_H

#include "base/compiler.h"

#include <cgmalloc.h>

/*
 * The site for the stack from the frame that `caller` returns to, or 0 if the file is full. Hold
 * RANK_PROFILE alone. It lets go meanwhile, as the holder of the loader's lock may be in malloc.
 */
uint32_t stack_find_site(uint32_t slot, const void *caller);

/* Takes RANK_PROFILE. NULL removes the runtime. Returns 0, or EBUSY if there is another. */
int stack_set_runtime(const cgm_runtime *runtime);

#endif
