/*
 * callback_map.h: which groups have callbacks in this process.
 *
 * For each set of callbacks, the groups that have one are linked with their ancestors into a
 * thinned copy of the tree, so that a walk never meets the others. Nodes are indexed by slot and
 * never freed. Writers hold the callbacks lock. Readers hold nothing and load relaxed: what they
 * find is a hint, which a walk confirms under the lock.
 */
#ifndef ACCOUNTING_PRESSURE_CALLBACK_MAP_H
#define ACCOUNTING_PRESSURE_CALLBACK_MAP_H

#include "accounting/ledger/group.h"
#include "base/list.h"
#include "base/lock.h"

enum callback_set {
    ALL_SHRINKERS,
    DIRECT_SHRINKERS,
    MAX_HOOKS,
    CALLBACK_SET_COUNT
};

struct branch {
    _Atomic uint32_t own_count;   /* Callbacks on the group itself. */
    _Atomic uint32_t group_count; /* Groups in the subtree that have some. Linked unless 0. */
    _Atomic uint32_t first_child;
    _Atomic uint32_t next_sibling; /* Kept after unlinking, since a reader may be here. */
    uint32_t previous_sibling;
};

struct callback_node {
    struct list callbacks; /* Oldest first. Even readers need the lock. */
    struct branch branches[CALLBACK_SET_COUNT];
    uint32_t next_overdue; /* These two belong to the list of overdue groups in high.c. */
    _Atomic bool is_overdue;

    /* Written by any reclaimer. A lost update costs only fairness. */
    _Atomic uint32_t resume_slot; /* Where the last reclaim of this subtree stopped. */
    _Atomic int64_t owed_bytes;   /* Negative if the group gave more than its share. */
};

/* Never NULL. Where no callback has ever been, an empty node that all such slots share. */
struct callback_node *callback_node(uint32_t slot);

static inline uint32_t callbacks_on(uint32_t slot, enum callback_set set)
{
    return load_relaxed(&callback_node(slot)->branches[set].own_count);
}

static inline uint32_t groups_with_callbacks(uint32_t slot, enum callback_set set)
{
    return load_relaxed(&callback_node(slot)->branches[set].group_count);
}

/* The group after `slot` that has callbacks, going round and round the subtree of `top`. */
uint32_t callback_map_next(uint32_t top, uint32_t slot, enum callback_set set);

/* Under the lock. Before adding, prepare: it gives the group and its ancestors their own nodes. */
bool callback_map_prepare(uint32_t slot);
void callback_map_add(uint32_t slot, enum callback_set set);
void callback_map_remove(uint32_t slot, enum callback_set set);

/* One more than the highest slot that has a node of its own. */
uint32_t callback_map_end(void);

#endif
