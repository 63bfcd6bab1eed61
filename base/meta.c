#include "base/meta.h"

#include "base/lock.h"
#include "base/os.h"
#include "base/resident.h"

#include <string.h>

#define CHUNK_BYTES (256 * KIB)
#define CARVED_MAX_BYTES (32 * KIB) /* A larger block is its own mapping. */
#define BIN_COUNT 32

struct free_block {
    struct free_block *next;
};

static struct { /* Written under RANK_META. */
    struct free_block *free_blocks[BIN_COUNT];
    char *unused;
    size_t unused_bytes;
} meta;

static size_t line_count(size_t bytes)
{
    return (max_u64(bytes, 1) + CACHE_LINE_BYTES - 1) / CACHE_LINE_BYTES;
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
    unsigned bin = step_of(line_count(bytes));

    if (bytes > CARVED_MAX_BYTES) {
        void *mapping = os_map(bytes, 0, false);

        if (mapping != NULL)
            resident_add(bytes);
        return mapping;
    }

    global_lock(RANK_META);
    struct free_block *block = meta.free_blocks[bin];

    if (block != NULL) {
        meta.free_blocks[bin] = block->next;
        memset(block, 0, bytes);
    } else {
        block = carve(round_up_to_step(line_count(bytes)) * CACHE_LINE_BYTES);
    }
    global_unlock(RANK_META);
    return block;
}

void meta_free(void *block, size_t bytes)
{
    unsigned bin = step_of(line_count(bytes));

    if (bytes > CARVED_MAX_BYTES) {
        os_unmap(block, bytes);
        resident_sub(bytes);
        return;
    }

    struct free_block *freed = block;

    global_lock(RANK_META);
    freed->next = meta.free_blocks[bin];
    meta.free_blocks[bin] = freed;
    global_unlock(RANK_META);
}
