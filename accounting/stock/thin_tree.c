#include "accounting/stock/thin_tree.h"

/* From any branch, the next with items is one climb and one descent away. */
#define STEPS_MAX (2 * (CGM_DEPTH_MAX + 1))

struct branch *thin_tree_at(enum item_set tree, uint32_t slot)
{
    static struct branch empty;
    struct local_chunk *chunk = local_chunk(slot % PRIVATE_GROUPS_MAX);

    return chunk == NULL ? &empty : &chunk->branches[tree][slot % LOCAL_CHUNK_COUNT];
}

/* Our own copy, because moving to a private ledger can give a tombstone another parent. */
static uint32_t parent_of(enum item_set tree, uint32_t slot)
{
    return load_relaxed(&thin_tree_at(tree, slot)->parent);
}

/* The root is linked too, below slot 0. */
void thin_tree_add(enum item_set tree, uint32_t slot)
{
    if (add_relaxed(&thin_tree_at(tree, slot)->item_count, 1) != 0)
        return;
    for (unsigned depth = 0; slot != 0 && depth <= CGM_DEPTH_MAX;
         depth++, slot = parent_of(tree, slot)) {
        struct branch *branch = thin_tree_at(tree, slot);

        if (add_relaxed(&branch->group_count, 1) != 0)
            continue;

        struct branch *parent = thin_tree_at(tree, group_parent(slot));
        uint32_t next = load_relaxed(&parent->first_child);

        store_relaxed(&branch->parent, group_parent(slot));
        store_relaxed(&branch->next_sibling, next);
        branch->previous_sibling = 0;
        thin_tree_at(tree, next)->previous_sibling = slot;
        store_relaxed(&parent->first_child, slot);
    }
}

void thin_tree_remove(enum item_set tree, uint32_t slot)
{
    if (sub_relaxed(&thin_tree_at(tree, slot)->item_count, 1) != 1)
        return;
    for (unsigned depth = 0; slot != 0 && depth <= CGM_DEPTH_MAX;
         depth++, slot = parent_of(tree, slot)) {
        struct branch *branch = thin_tree_at(tree, slot);

        if (sub_relaxed(&branch->group_count, 1) != 1)
            continue;

        uint32_t next = load_relaxed(&branch->next_sibling);

        thin_tree_at(tree, next)->previous_sibling = branch->previous_sibling;
        if (branch->previous_sibling != 0)
            store_relaxed(&thin_tree_at(tree, branch->previous_sibling)->next_sibling, next);
        else
            store_relaxed(&thin_tree_at(tree, parent_of(tree, slot))->first_child, next);
    }
}

/* The next branch in the subtree of `top`, parents before children. After the last comes `top`. */
static uint32_t step(enum item_set tree, uint32_t top, uint32_t slot)
{
    uint32_t next = load_relaxed(&thin_tree_at(tree, slot)->first_child);

    for (unsigned climbs = 0; next == 0 && slot != top && climbs < CGM_DEPTH_MAX; climbs++) {
        next = load_relaxed(&thin_tree_at(tree, slot)->next_sibling);
        slot = parent_of(tree, slot);
    }
    return next != 0 && group_is_within(next, top) ? next : top;
}

uint32_t thin_tree_next(enum item_set tree, uint32_t top, uint32_t slot)
{
    unsigned step_count = 0;

    do {
        slot = step(tree, top, slot);
    } while (load_relaxed(&thin_tree_at(tree, slot)->item_count) == 0 && ++step_count < STEPS_MAX);
    return slot;
}
