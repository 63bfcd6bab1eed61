/*
 * allocators.h: the functions of jemalloc, tcmalloc and mimalloc whose blocks may meet malloc's.
 *
 * If we take a program's malloc from such a library, we must take these too. They are built on
 * the public malloc family, so they follow whichever malloc wins. Tuning and statistics stay with
 * the library, which then reports an idle heap. That is how folly and others learn that it is
 * not in use, so we define no mallctl.
 */
#ifndef ALLOC_LIBC_SHARED_ALLOCATORS_H
#define ALLOC_LIBC_SHARED_ALLOCATORS_H

#include "alloc/libc/module.h"

/* Makes the symbols of the allocators that the program started with lead to ours. */
void allocators_redirect(void);

/* Call this before a library's symbols are redirected. */
void mimalloc_note(const struct module *library);

/* `alignment` is 0 for the usual. Zeroing covers the whole usable size. */
void *block_alloc(size_t size, size_t alignment, bool zeroed);
void *block_resize(void *block, size_t size, size_t alignment, bool zeroed); /* 0 frees nothing. */

/* No more than the usable size of the block that block_alloc would return. */
size_t block_bytes_for(size_t size, size_t alignment);

#endif
