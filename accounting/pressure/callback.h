/*
 * callback.h: keeps the program's shrinkers and max hooks, and runs them.
 *
 * A thread copies a callback under the callbacks lock, and runs the copy without the lock. So a
 * removal frees the record at once, and then waits for the threads that have a copy. A callback
 * keeps its group's slot in use. Callers hold no lock.
 */
#ifndef ACCOUNTING_PRESSURE_CALLBACK_H
#define ACCOUNTING_PRESSURE_CALLBACK_H

#include "accounting/stock/thin_tree.h"
#include "base/hooks.h"

#include <urcu/list.h>

/* What tells one callback from another on the same group. One of the functions is NULL. */
struct callback_key {
    cgm_shrink_fn *shrink;
    cgm_max_fn *hook;
    void *arg;
};

/* Never NULL. The slots that have no records share an empty node. */
struct callback_node *callback_node(uint32_t slot);

/* Without the lock these two are hints, which a walk confirms. */
static inline uint32_t callbacks_on(uint32_t slot, enum item_set set)
{
    return load_relaxed(&thin_tree_at(set, slot)->item_count);
}

static inline uint32_t groups_with_callbacks(uint32_t slot, enum item_set set)
{
    return load_relaxed(&thin_tree_at(set, slot)->group_count);
}

/* These two return 0 or an error number. `set` is the smallest that the callback belongs to. */
int callback_add(struct obj_cgroup *objcg, struct callback_key key, enum item_set set);
int callback_remove(cgm_group group, struct callback_key key);

/* For a group that this process has removed. Waits as callback_remove does. */
void callbacks_remove_all(cgm_group group);

/* Drops the callbacks of groups that other processes have removed, a few at a time. */
void callbacks_sweep(void);

/* One thread's way through a live group's callbacks, oldest first. */
struct callback_walk {
    struct obj_cgroup *objcg; /* Holds a reference. */
    enum item_set set;
    uint32_t left; /* How many more it may run, so that it ends even if they add others. */

    /* Under the callbacks lock. */
    struct cds_list_head link;
    struct callback *next;
    struct callback_key running;   /* Zero between two runs. */
    bool is_removed;               /* The callback that it is running has been removed. */
    struct callback_walk *remover; /* The walk whose callback is waiting for that run to end. */
};

/* Reclaim does not nest, so no walk may begin while the thread has one. */
INTERNAL THREAD_LOCAL struct callback_walk *this_walk;

/* False if the group has no such callbacks. Otherwise callback_walk_end must follow. */
bool callback_walk_begin(struct callback_walk *walk, uint32_t slot, enum item_set set);
void callback_walk_end(struct callback_walk *walk);

/* Lowers `left`. Returns a hook's answer, or 0. Leaves errno alone. */
int callback_run_next(struct callback_walk *walk, uint64_t bytes);

#endif
