#include "base/meta.h"

#include "base/lock.h"
#include "base/os.h"
#include "base/resident.h"
#include "base/syscall.h"

#include <string.h>

#define STORE_BYTES (2 * MIB)
#define STORE_LOW_BYTES MIB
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
    char *store; /* Untouched pages. */
    size_t store_bytes;
} meta;

static size_t line_count(size_t bytes)
{
    return (max_u64(bytes, 1) + CACHE_LINE_BYTES - 1) / CACHE_LINE_BYTES;
}

static void replace_store(void)
{
    char *store = os_map(STORE_BYTES, 0, false);
    char *spare = store;
    size_t spare_bytes = STORE_BYTES;

    if (store == NULL)
        return;
    global_lock(RANK_META);
    if (meta.store_bytes < STORE_LOW_BYTES) {
        spare = meta.store;
        spare_bytes = meta.store_bytes;
        meta.store = store;
        meta.store_bytes = STORE_BYTES;
    }
    global_unlock(RANK_META);
    os_unmap(spare, spare_bytes);
}

/* Maps under the lock only at the start, or if other threads have used up the store meanwhile. */
static void *take_pages(size_t bytes)
{
    bytes = align_up(bytes, os_page_bytes());
    if (meta.store_bytes < bytes + STORE_LOW_BYTES)
        global_holds.afterwards = replace_store;
    if (meta.store_bytes < bytes)
        return os_map(bytes, 0, false);
    meta.store += bytes;
    meta.store_bytes -= bytes;
    return meta.store - bytes;
}

void *meta_map(size_t bytes)
{
    global_lock(RANK_META);
    void *pages = take_pages(bytes);

    global_unlock(RANK_META);
    return pages;
}

static void *carve(size_t bytes)
{
    if (meta.unused_bytes < bytes) {
        char *chunk = take_pages(CHUNK_BYTES);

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
