/*
 * jemalloc.c: the mallocx family. Flags that choose an arena or a thread cache are ignored.
 *
 * They are built on the public malloc family, so they follow whichever malloc wins.
 * There is no mallctl: folly and RocksDB act on its mere presence, and then expect arenas.
 */
#include "alloc/libc/glibc/shared/stand_in.h"
#include "alloc/libc/winner.h"
#include "alloc/object/object.h"

#include <malloc.h>
#include <string.h>

#define FLAGS_LOG2_ALIGNMENT 0x3f
#define FLAG_ZERO 0x40

static void *zero_from(char *block, size_t start, int flags)
{
    size_t usable_bytes = block == NULL || (flags & FLAG_ZERO) == 0 ? 0 : malloc_usable_size(block);

    if (start < usable_bytes)
        memset(block + start, 0, usable_bytes - start);
    return block;
}

static size_t alignment_in(int flags)
{
    size_t alignment = (size_t)1 << (flags & FLAGS_LOG2_ALIGNMENT);

    return alignment <= MIN_ALIGNMENT ? 0 : alignment;
}

/* Zeroing covers the whole usable size. */
STAND_IN(void *, mallocx, size_t size, int flags)
{
    if (alignment_in(flags) == 0)
        return (flags & FLAG_ZERO) != 0 ? calloc(1, size) : malloc(size);
    return zero_from(memalign(alignment_in(flags), size), 0, flags);
}

STAND_IN(void *, rallocx, void *block, size_t size, int flags)
{
    if (block == NULL)
        return stand_in_mallocx(size, flags);

    size_t old_bytes = malloc_usable_size(block), alignment = alignment_in(flags);

    if (alignment == 0)
        return zero_from(realloc(block, max_u64(size, 1)), old_bytes, flags);
    if ((uintptr_t)block % alignment == 0 && size <= old_bytes && size >= old_bytes / 2)
        return block;

    void *moved = stand_in_mallocx(size, flags);

    if (moved != NULL) {
        memcpy(moved, block, min_u64(size, old_bytes));
        free(block);
    }
    return moved;
}

/* No more than the usable size of the block that mallocx would return. */
STAND_IN(size_t, nallocx, size_t size, int flags)
{
    if (size > PTRDIFF_MAX / 2 || alignment_in(flags) > PTRDIFF_MAX / 2)
        return 0;
    return malloc_is_ours() ? object_usable_bytes(size, alignment_in(flags)) : size;
}

/* The other arguments of these four are hints. */
STAND_IN(size_t, sallocx, void *block)
{
    return malloc_usable_size(block);
}

/* It may always answer that the size stays as it is. */
STAND_IN(size_t, xallocx, void *block)
{
    return malloc_usable_size(block);
}

STAND_IN(void, dallocx, void *block)
{
    free(block);
}

STAND_IN(void, sdallocx, void *block)
{
    free(block);
}
