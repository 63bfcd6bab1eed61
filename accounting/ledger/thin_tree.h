/*
 * thin_tree.h: the groups in which this process has something, and the ancestors that lead to them.
 *
 * A walk over it never meets the other groups. The ledger's own links would not do: they also leave
 * out tombstones, and other processes change them. Each tree's writers share a lock, and keep a
 * group's slot in use while it has an item. A reader without that lock gets only a hint.
 */
#ifndef ACCOUNTING_LEDGER_THIN_TREE_H
#define ACCOUNTING_LEDGER_THIN_TREE_H

#include "accounting/ledger/group.h"

#define BRANCH_CHUNK_COUNT 4096U

struct branch {
    _Atomic uint32_t item_count;  /* Of the group itself. */
    _Atomic uint32_t group_count; /* Groups in the subtree that have items. Linked unless 0. */

    /* Kept after unlinking, since a walk may be here. */
    _Atomic uint32_t parent;
    _Atomic uint32_t first_child;
    _Atomic uint32_t next_sibling;
    uint32_t previous_sibling;
};

/* Zeroed, it is empty. Chunks are indexed by slot, published with release, and never unmapped. */
struct thin_tree {
    struct branch *_Atomic chunks[PRIVATE_GROUPS_MAX / BRANCH_CHUNK_COUNT];
};

/* Never NULL: a slot that was never prepared gets an empty branch. */
struct branch *thin_tree_at(const struct thin_tree *tree, uint32_t slot);

/* Comes before the group's first item. False if there is no memory. */
bool thin_tree_prepare(struct thin_tree *tree, uint32_t slot);
void thin_tree_add(struct thin_tree *tree, uint32_t slot);
void thin_tree_remove(struct thin_tree *tree, uint32_t slot);

/* The group after `slot` that has items, going round and round the subtree of `top`. */
uint32_t thin_tree_next(const struct thin_tree *tree, uint32_t top, uint32_t slot);

#endif
