/* span_purge.h: when dirty spans go back to the kernel. Both need the span lock. */
#ifndef ALLOC_PAGE_SPAN_PURGE_H
#define ALLOC_PAGE_SPAN_PURGE_H

#include "base/compiler.h"

/* After a span was given back. */
void purge_to_cap(void);

/* Before clean pages are used. False if the resident ceiling has no room for them. */
bool purge_to_make_resident(size_t bytes);

#endif
