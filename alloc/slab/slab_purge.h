/* slab_purge.h: gives the empty pages of a sparse slab back to the kernel. */
#ifndef ALLOC_SLAB_SLAB_PURGE_H
#define ALLOC_SLAB_SLAB_PURGE_H

#include "alloc/slab/slab.h"

/* A tenant that stays at its limit asks again and again. */
static inline bool slab_is_worth_purging(const struct slab *slab)
{
    return slab_out_count(slab) != slab->out_at_purge;
}

/*
 * For a slab with room that is not current, under its heap's lock. Nobody allocates from such a
 * slab, but the heap's thread may be pushing on its free list. That touches no object that is on
 * the list already, so all but the first may be unlinked. `is_exclusive` says that there is no such
 * thread.
 */
void slab_purge(struct slab *slab, bool is_exclusive);

#endif
