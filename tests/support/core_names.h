/* core_names.h: sends a test's malloc family to cgmalloc_core. Included by test.h. */
#ifndef TESTS_SUPPORT_CORE_NAMES_H
#define TESTS_SUPPORT_CORE_NAMES_H

#include "alloc/libc/malloc.h"

#define aligned_alloc core_aligned_alloc
#define calloc core_calloc
#define free core_free
#define free_aligned_sized core_free_aligned_sized
#define free_sized core_free_sized
#define malloc core_malloc
#define malloc_trim core_malloc_trim
#define malloc_usable_size core_malloc_usable_size
#define memalign core_memalign
#define posix_memalign core_posix_memalign
#define pvalloc core_pvalloc
#define realloc core_realloc
#define reallocarray core_reallocarray
#define valloc core_valloc

#endif
