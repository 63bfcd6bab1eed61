/* own_malloc.c: an allocator with only the four functions that glibc requires. It never frees. */
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>

static _Alignas(16) char heap[128 << 20];
static atomic_size_t used_bytes;

void *malloc(size_t size)
{
    size_t *header = (size_t *)(heap + atomic_fetch_add(&used_bytes, (size + 31) / 16 * 16));

    *header = size;
    return header + 2;
}

void *calloc(size_t count, size_t size)
{
    return malloc(count * size);
}

void *realloc(void *block, size_t size)
{
    size_t old_bytes = block == NULL ? 0 : ((size_t *)block)[-2];

    return old_bytes == 0 ? malloc(size)
                          : memcpy(malloc(size), block, old_bytes < size ? old_bytes : size);
}

void free(void *block)
{
    (void)block;
}
