/* mapping.h: spans so large that each has its own mapping, which can grow without a copy. */
#ifndef ALLOC_PAGE_MAPPING_H
#define ALLOC_PAGE_MAPPING_H

#include "alloc/page/page_heap.h"

/* Counts `bytes` as resident, if the ceiling and the kernel allow them. resident_sub undoes it. */
bool pages_reserve(size_t bytes, cgm_refusal *refusal);

struct span *mapping_take(size_t bytes, size_t alignment, enum huge_pages huge_pages,
                          cgm_refusal *refusal);

/* If it `may_stay` and is likely to be wanted again, it joins the regions as a dirty span. */
void mapping_release(struct span *span, bool may_stay);

/* The reverse, for a taken span. False if it would not leave the regions in whole blocks. */
bool mapping_detach(struct span *span);

/* May change the span's start. On failure nothing has changed. */
bool mapping_resize(struct span *span, size_t bytes);

#endif
