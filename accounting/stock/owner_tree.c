#include "accounting/stock/owner_tree.h"

#include "base/meta.h"

#define CHUNK_COUNT 8192

/* A group is in the tree while it has a child there. */
static struct links {
    uint32_t parent;
    uint32_t first_child;
    uint32_t next_sibling;
    uint32_t previous_sibling;
} * chunks[(FIRST_OWNER_NODE + OWNERS_MAX) / CHUNK_COUNT];

static struct links *links_of(uint32_t node)
{
    return &chunks[node / CHUNK_COUNT][node % CHUNK_COUNT];
}

bool owner_tree_map(uint32_t node)
{
    struct links **chunk = &chunks[node / CHUNK_COUNT];

    if (*chunk == NULL)
        *chunk = meta_map(CHUNK_COUNT * sizeof(struct links));
    return *chunk != NULL;
}

void owner_tree_add(owner_id owner, uint32_t slot)
{
    uint32_t node = FIRST_OWNER_NODE + owner;

    FOR_EACH_LEVEL (level, slot) {
        uint32_t sibling = links_of(level)->first_child;

        *links_of(node) = (struct links){level, links_of(node)->first_child, sibling, 0};
        links_of(level)->first_child = node;
        if (sibling != 0) {
            links_of(sibling)->previous_sibling = node;
            return;
        }
        node = level;
    }
}

void owner_tree_remove(owner_id owner)
{
    const struct links *links = links_of(FIRST_OWNER_NODE + owner);

    for (; links->first_child == 0 && links->parent != 0; links = links_of(links->parent)) {
        if (links->previous_sibling != 0)
            links_of(links->previous_sibling)->next_sibling = links->next_sibling;
        else
            links_of(links->parent)->first_child = links->next_sibling;
        if (links->next_sibling != 0)
            links_of(links->next_sibling)->previous_sibling = links->previous_sibling;
    }
}

uint32_t owner_tree_next(uint32_t top, uint32_t node, bool descends)
{
    if (descends && links_of(node)->first_child != 0)
        return links_of(node)->first_child;
    for (; node != top; node = links_of(node)->parent) {
        if (links_of(node)->next_sibling != 0)
            return links_of(node)->next_sibling;
    }
    return 0;
}
