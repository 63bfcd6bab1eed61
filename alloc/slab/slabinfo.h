/* slabinfo.h: caches and size classes, in the format of /proc/slabinfo. */
#ifndef ALLOC_SLAB_SLABINFO_H
#define ALLOC_SLAB_SLABINFO_H

#include "base/text.h"

/* Stops no thread, so the counts for size classes are approximate while others run. */
void slabinfo_add(struct text *text);

#endif
