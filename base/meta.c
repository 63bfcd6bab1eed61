#include "base/meta.h"

#include "base/lock.h"
#include "base/os.h"
#include "base/resident.h"
#include "base/syscall.h"

#include <string.h>

#define STORE_MIN_BYTES (512 * KIB) /* All that a small process needs. */
#define STORE_MAX_BYTES (16 * MIB)
#define CARVED_MAX_BYTES (32 * KIB) /* A larger block is its own mapping. */
#define BIN_COUNT 32

struct free_block {
    struct free_block *next;
};

static struct { /* Written under RANK_META. */
    struct free_block *free_blocks[BIN_COUNT];
    char *store; /* Untouched. Tables are cut from its start, and blocks from its end. */
    size_t store_bytes;
    size_t mapped_bytes; /* Of all stores so far. */
} meta;

static size_t line_count(size_t bytes)
{
    return (max_u64(bytes, 1) + CACHE_LINE_BYTES - 1) / CACHE_LINE_BYTES;
}

/* Each store is as large as all before it, so that few are ever mapped. */
static bool stock_up(size_t bytes)
{
    if (meta.store_bytes >= bytes)
        return true;

    size_t least_bytes = align_up(bytes, os_page_bytes());
    size_t step_bytes = min_u64(max_u64(meta.mapped_bytes, STORE_MIN_BYTES), STORE_MAX_BYTES);
    size_t store_bytes = max_u64(least_bytes, step_bytes);
    char *store = os_map(store_bytes, 0, HUGE_NEVER);

    if (store == NULL) {
        store_bytes = least_bytes;
        store = os_map(store_bytes, 0, HUGE_NEVER);
    }
    if (store == NULL)
        return false;
    os_unmap(meta.store, align_down(meta.store_bytes, os_page_bytes()));
    meta.store = store;
    meta.store_bytes = store_bytes;
    meta.mapped_bytes += store_bytes;
    return true;
}

void *meta_map(size_t bytes)
{
    bytes = align_up(bytes, os_page_bytes());
    HOLD_LOCK(RANK_META);
    if (!stock_up(bytes))
        return NULL;
    meta.store += bytes;
    meta.store_bytes -= bytes;
    return meta.store - bytes;
}

void *meta_alloc(size_t bytes)
{
    unsigned bin = step_of(line_count(bytes));

    if (bytes > CARVED_MAX_BYTES) {
        void *mapping = os_map(bytes, 0, HUGE_NEVER);

        if (mapping != NULL)
            resident_add(bytes);
        return mapping;
    }

    HOLD_LOCK(RANK_META);
    struct free_block *block = meta.free_blocks[bin];
    size_t block_bytes = round_up_to_step(line_count(bytes)) * CACHE_LINE_BYTES;

    if (block != NULL) {
        meta.free_blocks[bin] = block->next;
        return memset(block, 0, bytes);
    }
    if (!stock_up(block_bytes))
        return NULL;
    meta.store_bytes -= block_bytes;
    resident_add(block_bytes);
    return meta.store + meta.store_bytes;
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

    HOLD_LOCK(RANK_META);
    freed->next = meta.free_blocks[bin];
    meta.free_blocks[bin] = freed;
}
