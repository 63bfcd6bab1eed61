/*
 * malloc.h: the names of the allocation entry points.
 *
 * The libraries define the C library's own. The core, which the command and the sanitizer
 * builds use, interposes nothing and defines these instead.
 */
#ifndef ALLOC_LIBC_MALLOC_H
#define ALLOC_LIBC_MALLOC_H

#include "alloc/libc/seam.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

/* gcc wants an alias to have the attributes of its target. */
#if __has_attribute(copy)
#define LIKE(name) copy(name)
#else
#define LIKE(name)
#endif

#ifdef CGM_INTERPOSE
#define ENTRY(name) name
#define ENTRY_POINT EXPORTED
#define ALIAS_OF(name) __attribute__((alias(#name), LIKE(name)))
#else
#define ENTRY(name) core_##name
#define ENTRY_POINT
#define ALIAS_OF(name) __attribute__((alias("core_" #name)))
#endif

/* NOLINTBEGIN(readability-redundant-declaration,
 * readability-inconsistent-declaration-parameter-name) */
ENTRY_POINT void *ENTRY(malloc)(size_t size);
ENTRY_POINT void *ENTRY(calloc)(size_t count, size_t size);
ENTRY_POINT void *ENTRY(realloc)(void *object, size_t size);
ENTRY_POINT void *ENTRY(reallocarray)(void *object, size_t count, size_t size);
ENTRY_POINT void *ENTRY(aligned_alloc)(size_t alignment, size_t size);
ENTRY_POINT void *ENTRY(memalign)(size_t alignment, size_t size);
ENTRY_POINT int ENTRY(posix_memalign)(void **object, size_t alignment, size_t size);
ENTRY_POINT void *ENTRY(valloc)(size_t size);
ENTRY_POINT void *ENTRY(pvalloc)(size_t size);
ENTRY_POINT size_t ENTRY(malloc_usable_size)(void *object);
ENTRY_POINT void ENTRY(free)(void *object);
ENTRY_POINT void ENTRY(cfree)(void *object);
ENTRY_POINT void ENTRY(free_sized)(void *object, size_t size);
ENTRY_POINT void ENTRY(free_aligned_sized)(void *object, size_t alignment, size_t size);

ENTRY_POINT int ENTRY(malloc_trim)(size_t pad);
ENTRY_POINT int ENTRY(mallopt)(int parameter, int value);
ENTRY_POINT void ENTRY(malloc_stats)(void);

#if LIBC_IS_GLIBC
#if !__GLIBC_PREREQ(2, 33)
struct mallinfo2 {
    size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost;
};
#endif
ENTRY_POINT struct mallinfo ENTRY(mallinfo)(void);
ENTRY_POINT struct mallinfo2 ENTRY(mallinfo2)(void);
ENTRY_POINT int ENTRY(malloc_info)(int options, FILE *stream);
#endif
/* NOLINTEND(readability-redundant-declaration, readability-inconsistent-declaration-parameter-name)
 */

#endif
