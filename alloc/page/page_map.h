/*
 * page_map.h: from an address to its span, or its block's record, without reading the address.
 *
 * A leaf holds the records themselves, so free reaches one with a single load.
 */
#ifndef ALLOC_PAGE_PAGE_MAP_H
#define ALLOC_PAGE_PAGE_MAP_H

#include "alloc/page/span.h"
#include "base/os.h"

/* A root of 1 MiB keeps the library's variables under 2 MiB, too few to be given a huge page. */
#define LEAF_SHIFT (ADDRESS_BITS - 17)
#define LEAF_COUNT ((size_t)1 << (ADDRESS_BITS - LEAF_SHIFT))
#define BLOCKS_PER_LEAF ((size_t)1 << (LEAF_SHIFT - BLOCK_SHIFT))
#define PAGES_PER_LEAF ((size_t)1 << (LEAF_SHIFT - PAGE_SHIFT))

/* The map's resident size is about this share of the regions that it covers. */
#define PAGE_MAP_SHARE 256

/* For whoever holds the block to fill. Zero at first. */
struct block_record {
    _Alignas(CACHE_LINE_BYTES) char bytes[2 * CACHE_LINE_BYTES];
};

/* Sparse: 4 MiB of address space for each GiB, touched only where we have memory. */
struct page_map_leaf {
    struct block_record blocks[BLOCKS_PER_LEAF];
    struct span *_Atomic spans[PAGES_PER_LEAF];
};

/* Leaves are zero when published and never unmapped, so reading the root needs no ordering. */
INTERNAL struct page_map_leaf *_Atomic page_map_root[LEAF_COUNT];

FAST_PATH struct page_map_leaf *page_map_leaf(const void *address)
{
    uintptr_t index = (uintptr_t)address >> LEAF_SHIFT;

    return likely(index < LEAF_COUNT) ? load_relaxed(&page_map_root[index]) : NULL;
}

FAST_PATH void *leaf_record(struct page_map_leaf *leaf, const void *address)
{
    return &leaf->blocks[((uintptr_t)address >> BLOCK_SHIFT) % BLOCKS_PER_LEAF];
}

static inline struct span *_Atomic *leaf_span(struct page_map_leaf *leaf, const void *address)
{
    return &leaf->spans[((uintptr_t)address >> PAGE_SHIFT) % PAGES_PER_LEAF];
}

/* The entry may be stale, so the caller must check that the span starts or ends here. */
static inline struct span *page_map_span(const void *address)
{
    struct page_map_leaf *leaf = page_map_leaf(address);

    return leaf == NULL ? NULL : load_acquire(leaf_span(leaf, address));
}

/* The address must be covered. */
static inline void page_map_set(const void *address, struct span *span)
{
    store_release(leaf_span(page_map_leaf(address), address), span);
}

/* The two halves of covering, for a caller that cannot fail once it knows the address. */
struct page_map_leaf *page_map_new_leaf(void);
bool page_map_add_leaf(size_t index, struct page_map_leaf *leaf); /* Unmaps it if not needed. */

bool page_map_cover(const char *start, size_t bytes);

/* For a range that is about to be unmapped: gives back the map's pages that serve nothing else. */
void page_map_uncover(const char *start, size_t bytes);

/* Every record in turn, in use or not, and then NULL. `*block` is 0 to begin. */
void *page_map_next_record(size_t *block);

#endif
