#include "accounting/pressure/callback.h"

#include "accounting/charge.h"
#include "base/meta.h"
#include "base/syscall.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>

struct callback {
    struct callback_key key;
    struct obj_cgroup *objcg; /* Holds a reference. */
    enum item_set set;
    struct callback *next;     /* Of the same group. */
    struct cds_list_head link; /* In the order in which a sweep looks. */
};

THREAD_LOCAL struct callback_walk *this_walk;

/* Under the callbacks lock, as are the callbacks themselves. */
static CDS_LIST_HEAD(all_callbacks);
static CDS_LIST_HEAD(all_walks);
static _Atomic uint32_t ended_count; /* Runs of removed callbacks. Removers sleep on it. */

struct callback_node *callback_node(uint32_t slot)
{
    static struct callback_node empty;
    struct local_chunk *chunk = local_chunk(slot % PRIVATE_GROUPS_MAX);

    return chunk == NULL ? &empty : &chunk->nodes[slot % LOCAL_CHUNK_COUNT];
}

static bool is_in(enum item_set smallest, enum item_set set)
{
    return smallest == set || (smallest == DIRECT_SHRINKERS && set == ALL_SHRINKERS);
}

/* A NULL `wanted` matches any callback. */
static bool matches(struct callback_key key, const struct callback_key *wanted)
{
    return (key.shrink != NULL || key.hook != NULL) &&
           (wanted == NULL ||
            (key.shrink == wanted->shrink && key.hook == wanted->hook && key.arg == wanted->arg));
}

/* The link that leads to the oldest match, or else the NULL at the end of the slot's list. */
static struct callback **find(cgm_group group, const struct callback_key *key)
{
    struct callback **link = &callback_node(handle_slot(group))->oldest;

    while (*link != NULL && !((*link)->objcg->group == group && matches((*link)->key, key)))
        link = &(*link)->next;
    return link;
}

/* Frees the matching callbacks. False if there was none. */
static bool drop(cgm_group group, const struct callback_key *key)
{
    struct callback_walk *walk;
    bool found = false;

    for (struct callback **link; *(link = find(group, key)) != NULL; found = true) {
        struct callback *callback = *link;

        *link = callback->next;
        cds_list_del(&callback->link);
        cds_list_for_each_entry (walk, &all_walks, link) {
            if (walk->next == callback)
                walk->next = callback->next;
        }
        thin_tree_remove(callback->set, handle_slot(group));
        if (callback->set == DIRECT_SHRINKERS)
            thin_tree_remove(ALL_SHRINKERS, handle_slot(group));
        obj_cgroup_put(callback->objcg);
        meta_free(callback, sizeof(*callback));
    }
    return found;
}

static void drop_if_removed(uint32_t slot)
{
    if (!group_is_live(ledger_group(slot)))
        drop(group_handle(slot), NULL);
}

static void sweep_locked(uint32_t step_count)
{
    while (step_count-- > 0 && !cds_list_empty(&all_callbacks)) {
        struct callback *callback = cds_list_entry(all_callbacks.prev, struct callback, link);

        cds_list_move(&callback->link, &all_callbacks);
        drop_if_removed(obj_cgroup_slot(callback->objcg));
    }
}

void callbacks_sweep(void)
{
    HOLD_LOCK(RANK_CALLBACKS);
    sweep_locked(SWEEP_STEPS_AT_READ);
}

int callback_add(struct obj_cgroup *objcg, struct callback_key key, enum item_set set)
{
    uint32_t slot = obj_cgroup_slot(objcg);

    HOLD_LOCK(RANK_CALLBACKS);
    sweep_locked(SWEEP_STEPS_AT_ADD);

    /* The group may have been removed, with all its callbacks, since the caller opened it. */
    if (!group_is_live(ledger_group(slot)))
        return ENOENT;

    struct callback **end = find(objcg->group, &key);

    if (*end != NULL)
        return EEXIST;
    *end = meta_alloc(sizeof(**end));
    if (*end == NULL)
        return ENOMEM;
    **end = (struct callback){key, obj_cgroup_get(objcg), .set = set};
    cds_list_add(&(*end)->link, &all_callbacks);
    if (callbacks_on(slot, ALL_SHRINKERS) == 0)
        store_relaxed(&callback_node(slot)->owed_bytes, 0);
    thin_tree_add(set, slot);
    if (set == DIRECT_SHRINKERS)
        thin_tree_add(ALL_SHRINKERS, slot);
    return 0;
}

/*
 * Whether a walk's run cannot end before ours does. Either it is ours, or it waits to remove our
 * callback, perhaps through other threads. A run has only one remover, so those waits form a chain.
 */
static bool waits_for_us(const struct callback_walk *walk)
{
    const struct callback_walk *link = this_walk;

    while (link != NULL && link != walk)
        link = link->remover;
    return link != NULL;
}

/*
 * A callback that was removed earlier may still use its `arg`, so that is waited for too. But not
 * from inside a callback, where waits_for_us could not see a deadlock.
 */
static bool must_wait(cgm_group group, const struct callback_key *key)
{
    struct callback_walk *walk;

    cds_list_for_each_entry (walk, &all_walks, link) {
        if (walk->is_removed && walk->objcg->group == group && matches(walk->running, key) &&
            (this_walk == NULL || walk->remover == this_walk))
            return true;
    }
    return false;
}

static bool remove_and_wait(cgm_group group, const struct callback_key *key)
{
    HOLD_LOCK(RANK_CALLBACKS);
    struct callback_walk *walk;
    bool found = drop(group, key);

    cds_list_for_each_entry (walk, &all_walks, link) {
        if (!walk->is_removed && walk->objcg->group == group && matches(walk->running, key)) {
            walk->is_removed = true;
            walk->remover = waits_for_us(walk) ? NULL : this_walk;
        }
    }
    while (must_wait(group, key)) {
        uint32_t seen = load_relaxed(&ended_count);

        global_unlock(RANK_CALLBACKS);
        SYSCALL(futex, &ended_count, FUTEX_WAIT_PRIVATE, seen);
        global_lock(RANK_CALLBACKS);
    }
    return found;
}

int callback_remove(cgm_group group, struct callback_key key)
{
    bool existed = group_exists(group);

    if (remove_and_wait(group, &key))
        return existed ? 0 : ENOENT;
    return group_exists(group) ? ESRCH : ENOENT;
}

void callbacks_remove_all(cgm_group group)
{
    remove_and_wait(group, NULL);
}

bool callback_walk_begin(struct callback_walk *walk, uint32_t slot, enum item_set set)
{
    debug_assert(this_walk == NULL);
    if (callbacks_on(slot, set) == 0)
        return false;
    HOLD_LOCK(RANK_CALLBACKS);
    drop_if_removed(slot);
    *walk = (struct callback_walk){NULL, set, callbacks_on(slot, set),
                                   .next = callback_node(slot)->oldest};
    if (walk->left == 0)
        return false;
    walk->objcg = obj_cgroup_get(walk->next->objcg);
    cds_list_add(&walk->link, &all_walks);
    this_walk = walk;
    return true;
}

void callback_walk_end(struct callback_walk *walk)
{
    HOLD_LOCK(RANK_CALLBACKS);
    cds_list_del(&walk->link);
    obj_cgroup_put(walk->objcg);
    this_walk = NULL;
}

static bool begin_run(struct callback_walk *walk)
{
    HOLD_LOCK(RANK_CALLBACKS);
    drop_if_removed(obj_cgroup_slot(walk->objcg));
    while (walk->next != NULL && !is_in(walk->next->set, walk->set))
        walk->next = walk->next->next;
    if (walk->next == NULL)
        return false;
    walk->running = walk->next->key;
    walk->next = walk->next->next;
    return true;
}

static void end_run(struct callback_walk *walk)
{
    HOLD_LOCK(RANK_CALLBACKS);
    if (walk->is_removed) {
        add_relaxed(&ended_count, 1);
        SYSCALL(futex, &ended_count, FUTEX_WAKE_PRIVATE, INT_MAX);
    }
    walk->running = (struct callback_key){0};
    walk->is_removed = false;
    walk->remover = NULL;
}

/*
 * The callback does not inherit the caller's no-fail scope. Cancellation is off, because a
 * cancelled thread would leave its walk on the list.
 */
int callback_run_next(struct callback_walk *walk, uint64_t bytes)
{
    uint32_t nofail_depth = this_task.nofail_depth;
    int saved_errno = errno;
    int cancel_state;
    int answer = 0;

    lock_assert_none_held();
    walk->left--;
    if (!begin_run(walk))
        return 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    nofail_set_depth(0);
    if (walk->set == MAX_HOOKS)
        answer = walk->running.hook(walk->objcg->group, bytes, walk->running.arg);
    else
        walk->running.shrink(walk->objcg->group, bytes, walk->running.arg);
    end_run(walk);
    nofail_set_depth(nofail_depth);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
    return answer;
}

void callbacks_after_fork_in_child(void)
{
    CDS_INIT_LIST_HEAD(&all_walks);
    if (this_walk != NULL) {
        this_walk->remover = NULL;
        cds_list_add(&this_walk->link, &all_walks);
    }
}
