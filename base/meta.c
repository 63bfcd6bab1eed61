#include "base/meta.h"

#include "base/lock.h"
#include "base/os.h"
#include "base/resident.h"

#include <string.h>

#define CHUNK_BYTES (256 * KIB)
#define MAPPED_SHIFT 16 /* From 64 KiB, a block is its own mapping. */

struct free_block {
    struct free_block *next;
};

static struct { /* Written under RANK_META. */
    struct free_block *free_blocks[MAPPED_SHIFT];
    char *unused;
    size_t unused_bytes;
} meta;

static unsigned size_shift(size_t bytes)
{
    return log2_floor(max_u64(bytes, CACHE_LINE_BYTES) - 1) + 1;
}

static void *carve(size_t bytes)
{
    if (meta.unused_bytes < bytes) {
        char *chunk = os_map(CHUNK_BYTES, 0, false);

        if (chunk == NULL)
            return NULL;
        meta.unused = chunk;
        meta.unused_bytes = CHUNK_BYTES;
    }
    meta.unused += bytes;
    meta.unused_bytes -= bytes;
    resident_add(bytes);
    return meta.unused - bytes;
}

void *meta_alloc(size_t bytes)
{
    unsigned shift = size_shift(bytes);

    if (shift >= MAPPED_SHIFT) {
        void *mapping = os_map(bytes, 0, false);

        if (mapping != NULL)
            resident_add(bytes);
        return mapping;
    }

    global_lock(RANK_META);
    struct free_block *block = meta.free_blocks[shift];

    if (block != NULL) {
        meta.free_blocks[shift] = block->next;
        memset(block, 0, bytes);
    } else {
        block = carve((size_t)1 << shift);
    }
    global_unlock(RANK_META);
    return block;
}

void meta_free(void *block, size_t bytes)
{
    unsigned shift = size_shift(bytes);

    if (shift >= MAPPED_SHIFT) {
        os_unmap(block, bytes);
        resident_sub(bytes);
        return;
    }

    struct free_block *freed = block;

    global_lock(RANK_META);
    freed->next = meta.free_blocks[shift];
    meta.free_blocks[shift] = freed;
    global_unlock(RANK_META);
}
