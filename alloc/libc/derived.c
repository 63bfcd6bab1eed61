/*
 * derived.c: functions that other allocators often leave out.
 *
 * They must then work on that allocator's blocks, so they call whichever realloc and free the
 * program uses. In malloc.c the compiler would call ours directly.
 */
#include "alloc/libc/malloc.h"

#include "alloc/object/object.h"

void *ENTRY(reallocarray)(void *object, size_t count, size_t size)
{
    return ENTRY(realloc)(object, array_bytes(count, size));
}

void ENTRY(cfree)(void *object)
{
    ENTRY(free)(object);
}

void ENTRY(free_sized)(void *object, size_t size)
{
    (void)size;
    ENTRY(free)(object);
}

void ENTRY(free_aligned_sized)(void *object, size_t alignment, size_t size)
{
    (void)alignment;
    (void)size;
    ENTRY(free)(object);
}
