/*
 * owner_tree.h: the owners that have had a stock, and the groups that lead to them.
 *
 * With it a drain finds a subtree's stocks and looks at nobody else's. The ledger's own links
 * would not do: they leave out tombstones, and other processes change them.
 * A group's node is its slot, and an owner's is FIRST_OWNER_NODE + its id.
 * Callers hold RANK_OBJ_CGROUPS.
 */
#ifndef ACCOUNTING_STOCK_OWNER_TREE_H
#define ACCOUNTING_STOCK_OWNER_TREE_H

#include "accounting/ledger/group.h"
#include "base/owner.h"

#define OWNERS_MAX (1U << 21)
#define FIRST_OWNER_NODE PRIVATE_GROUPS_MAX

/* Maps a node, which takes no memory until it is used. False if that fails. */
bool owner_tree_map(uint32_t node);

/* The owner has a row on the group. Its node, the group's and the ancestors' are mapped. */
void owner_tree_add(owner_id owner, uint32_t slot);
void owner_tree_remove(owner_id owner);

/* The next node under `top`, parents first, or 0. Unless `descends`, it skips those below `node`.
 */
uint32_t owner_tree_next(uint32_t top, uint32_t node, bool descends);

#endif
