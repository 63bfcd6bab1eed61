#include "alloc/page/page_map.h"

#include "base/syscall.h"

SPARSE struct page_map_leaf *_Atomic page_map_root[LEAF_COUNT];

struct page_map_leaf *page_map_new_leaf(void)
{
    return os_map(sizeof(struct page_map_leaf), 0, HUGE_NEVER);
}

bool page_map_add_leaf(size_t index, struct page_map_leaf *leaf)
{
    struct page_map_leaf *none = NULL;

    if (leaf != NULL && !atomic_compare_exchange_strong(&page_map_root[index], &none, leaf))
        os_unmap(leaf, sizeof(*leaf));
    return leaf != NULL;
}

bool page_map_cover(const char *start, size_t bytes)
{
    size_t last = ((uintptr_t)start + bytes - 1) >> LEAF_SHIFT;

    for (size_t index = (uintptr_t)start >> LEAF_SHIFT; index <= last; index++) {
        if (load_relaxed(&page_map_root[index]) == NULL &&
            !page_map_add_leaf(index, page_map_new_leaf()))
            return false;
    }
    return true;
}

static void purge_between(void *first, void *last)
{
    uintptr_t start = align_up((uintptr_t)first, os_page_bytes());

    os_purge((void *)start, sub_or_zero(align_down((uintptr_t)last, os_page_bytes()), start));
}

void page_map_uncover(const char *start, size_t bytes)
{
    for (size_t part; bytes != 0; start += part, bytes -= part) {
        struct page_map_leaf *leaf = page_map_leaf(start);
        struct block_record *record = leaf_record(leaf, start);
        struct span *_Atomic *entry = leaf_span(leaf, start);

        part = min_u64(bytes,
                       ((size_t)1 << LEAF_SHIFT) - (uintptr_t)start % ((size_t)1 << LEAF_SHIFT));
        purge_between(record, record + part / BLOCK_BYTES);
        purge_between(entry, entry + part / PAGE_BYTES);
    }
}

void *page_map_next_record(size_t *block)
{
    for (; *block < LEAF_COUNT * BLOCKS_PER_LEAF; *block += BLOCKS_PER_LEAF) {
        struct page_map_leaf *leaf = load_relaxed(&page_map_root[*block / BLOCKS_PER_LEAF]);

        if (leaf != NULL)
            return &leaf->blocks[(*block)++ % BLOCKS_PER_LEAF];
    }
    return NULL;
}
