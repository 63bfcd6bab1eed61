/* slab_purge.h: gives the empty pages of a sparse slab back to the kernel. */
#ifndef ALLOC_SLAB_SLAB_PURGE_H
#define ALLOC_SLAB_SLAB_PURGE_H

#include "alloc/slab/slab.h"

/*
 * For a listed slab, under its heap's lock. Nobody allocates from such a slab, but the heap's
 * thread may be pushing on its free list. That touches no object that is on the list already, so
 * all but the first may be unlinked. `is_exclusive` says that there is no such thread.
 */
void slab_purge(struct slab *slab, bool is_exclusive);

#endif
