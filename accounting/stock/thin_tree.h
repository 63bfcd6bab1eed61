/*
 * thin_tree.h: the groups in which this process has something, and the ancestors that lead to them.
 *
 * A walk over it never meets the other groups. The ledger's own links would not do: they also leave
 * out tombstones, and other processes change them. Each tree's writers share a lock, and keep a
 * group's slot in use while it has an item. A reader without that lock gets only a hint.
 */
#ifndef ACCOUNTING_STOCK_THIN_TREE_H
#define ACCOUNTING_STOCK_THIN_TREE_H

#include "accounting/stock/obj_cgroup.h"

/* Never NULL: a slot that has no records gets an empty branch. */
struct branch *thin_tree_at(enum item_set tree, uint32_t slot);

void thin_tree_add(enum item_set tree, uint32_t slot);
void thin_tree_remove(enum item_set tree, uint32_t slot);

/* The group after `slot` that has items, going round and round the subtree of `top`. */
uint32_t thin_tree_next(enum item_set tree, uint32_t top, uint32_t slot);

#endif
