#include "accounting/pressure/callback.h"

#include "base/meta.h"
#include "base/syscall.h"

#include <errno.h>
#include <linux/futex.h>

THREAD_LOCAL struct callback *running_callback;
_Atomic uint64_t last_callback_serial;

static uint32_t removals_swept; /* Guarded by the callbacks lock. */

static struct list *list_of(uint32_t slot)
{
    return &callback_node(slot)->callbacks;
}

static bool is_removed(const struct callback *callback)
{
    return load_relaxed(&callback->state) >= CALLBACK_AWAITED;
}

static void update_map(const struct callback *callback, void (*update)(uint32_t, enum callback_set))
{
    for (enum callback_set set = 0; set < CALLBACK_SET_COUNT; set++) {
        if (callback_is_in(callback, set))
            update(obj_cgroup_slot(callback->objcg), set);
    }
}

/* Runs when the last reference is dropped. If a remover is waiting, it frees the callback. */
static void release(struct urcu_ref *references)
{
    struct callback *callback = CONTAINER_OF(references, struct callback, references);
    enum callback_state state = load_relaxed(&callback->state);

    debug_assert(state != CALLBACK_ACTIVE);
    if (state == CALLBACK_AWAITED) {
        store_relaxed(&callback->state, CALLBACK_REMOVED);
        SYSCALL(futex, &callback->state, FUTEX_WAKE_PRIVATE, 1);
        return;
    }
    if (state == CALLBACK_ORPHANED)
        update_map(callback, callback_map_remove);
    list_remove(list_of(obj_cgroup_slot(callback->objcg)), &callback->link);
    obj_cgroup_put(callback->objcg);
    meta_free(callback, sizeof(*callback));
}

void callback_put(struct callback *callback)
{
    lock_assert_held(RANK_CALLBACKS);
    urcu_ref_put(&callback->references, release);
}

/* A NULL key matches all of the group's callbacks. */
static bool matches(const struct callback *callback, cgm_group group,
                    const struct callback_key *key)
{
    return callback->objcg->group == group &&
           (key == NULL || (callback->key.shrink == key->shrink &&
                            callback->key.hook == key->hook && callback->key.arg == key->arg));
}

/* The oldest match among the removed callbacks, or among the others. */
static struct callback *find(cgm_group group, const struct callback_key *key, bool removed)
{
    struct callback *callback = callback_at(list_of(handle_slot(group))->first);

    while (callback != NULL && !(is_removed(callback) == removed && matches(callback, group, key)))
        callback = callback_at(callback->link.next);
    return callback;
}

void callbacks_drop_if_removed(uint32_t slot)
{
    struct link *next = list_of(slot)->first;

    if (next == NULL || group_is_live(ledger_group(slot)))
        return;
    for (struct callback *callback; (callback = callback_at(next)) != NULL;) {
        next = next->next;
        if (load_relaxed(&callback->state) == CALLBACK_ACTIVE) {
            store_relaxed(&callback->state, CALLBACK_ORPHANED);
            callback_put(callback);
        }
    }
}

static void sweep_locked(uint32_t removals_to_ignore)
{
    uint32_t removals = cell_read(&ledger.header->removal_count);

    if (!ledger_is_shared() || removals - removals_swept <= removals_to_ignore)
        return;
    removals_swept = removals;
    for (uint32_t slot = ROOT_GROUP; slot < callback_map_end(); slot++)
        callbacks_drop_if_removed(slot);
}

void callbacks_sweep(void)
{
    global_lock(RANK_CALLBACKS);
    sweep_locked(0);
    global_unlock(RANK_CALLBACKS);
}

static int add_locked(struct obj_cgroup *objcg, struct callback_key key, unsigned sets)
{
    uint32_t slot = obj_cgroup_slot(objcg);

    /* The group may have been removed, with all its callbacks, since the caller opened it. */
    if (!group_is_live(ledger_group(slot)))
        return ENOENT;
    if (!callback_map_prepare(slot))
        return ENOMEM;
    if (find(objcg->group, &key, false) != NULL)
        return EEXIST;

    struct callback *callback = meta_alloc(sizeof(*callback));

    if (callback == NULL)
        return ENOMEM;
    callback->key = key;
    callback->objcg = obj_cgroup_get(objcg);
    callback->serial = add_relaxed(&last_callback_serial, 1) + 1;
    callback->sets = (uint8_t)sets;
    urcu_ref_init(&callback->references);
    list_append(list_of(slot), &callback->link);
    update_map(callback, callback_map_add);
    return 0;
}

int callback_add(struct obj_cgroup *objcg, struct callback_key key, bool is_direct)
{
    unsigned sets = key.hook != NULL ? 1U << MAX_HOOKS : 1U << ALL_SHRINKERS;

    global_lock(RANK_CALLBACKS);
    /* A sweep visits every slot, so it waits for a number of removals in proportion to them. */
    sweep_locked(callback_map_end() / 4);

    int error = add_locked(objcg, key, is_direct ? sets | 1U << DIRECT_SHRINKERS : sets);

    global_unlock(RANK_CALLBACKS);
    return error;
}

/*
 * Whether one run of `callback` cannot end before this thread's run does. Either it is this
 * thread's run, or its thread waits to remove our callback, perhaps through other threads. A
 * callback has only one remover, so those waits form a chain.
 */
static bool waits_for_us(const struct callback *callback)
{
    const struct callback *link = running_callback;

    while (link != NULL && link != callback)
        link = link->awaited_from;
    return link != NULL;
}

/*
 * Called under the lock, which it releases while it sleeps until no thread is running the callback.
 * One run may be unable to end before we return (see waits_for_us). We drop that run's reference
 * so as not to wait for it, and give the reference back once the other runs have ended.
 */
static void remove_and_wait(struct callback *callback)
{
    bool is_active = load_relaxed(&callback->state) == CALLBACK_ACTIVE;
    bool has_blocked_run = waits_for_us(callback);

    update_map(callback, callback_map_remove);
    store_relaxed(&callback->state, CALLBACK_AWAITED);
    callback->awaited_from = has_blocked_run ? NULL : running_callback;
    if (is_active)
        callback_put(callback);
    if (has_blocked_run)
        callback_put(callback);
    while (load_relaxed(&callback->state) == CALLBACK_AWAITED) {
        global_unlock(RANK_CALLBACKS);
        SYSCALL(futex, &callback->state, FUTEX_WAIT_PRIVATE, CALLBACK_AWAITED);
        global_lock(RANK_CALLBACKS);
    }
    if (has_blocked_run)
        urcu_ref_init(&callback->references);
    else
        release(&callback->references);
}

/* Removes the callback with that key, or all if `key` is NULL. False if there was none. */
static bool remove_matches(cgm_group group, const struct callback_key *key)
{
    bool found = false;

    global_lock(RANK_CALLBACKS);
    for (struct callback *callback;
         (key == NULL || !found) && (callback = find(group, key, false)) != NULL; found = true)
        remove_and_wait(callback);

    /*
     * A callback that removed itself, or that another thread is removing, may still use its `arg`.
     * Inside a callback we do not wait for it, because waits_for_us could not see a deadlock.
     */
    for (unsigned round = 0; running_callback == NULL && find(group, key, true) != NULL;) {
        global_unlock(RANK_CALLBACKS);
        back_off(&round);
        global_lock(RANK_CALLBACKS);
    }
    global_unlock(RANK_CALLBACKS);
    return found;
}

int callback_remove(cgm_group group, struct callback_key key)
{
    bool existed = group_exists(group);

    if (remove_matches(group, &key))
        return existed ? 0 : ENOENT;
    return group_exists(group) ? ESRCH : ENOENT;
}

void callbacks_remove_all(cgm_group group)
{
    remove_matches(group, NULL);
}

void callbacks_before_fork(void)
{
    global_lock(RANK_CALLBACKS);
}

/*
 * The child of a fork has lost the other threads, so it discards their references. A callback
 * that they were removing is unlisted but not freed, because freeing can write to a ledger that
 * the child has not joined.
 */
static void forget_other_threads(struct callback *callback)
{
    enum callback_state state = is_removed(callback) ? CALLBACK_REMOVED : CALLBACK_ACTIVE;

    urcu_ref_set(&callback->references,
                 (state == CALLBACK_ACTIVE) + (callback == running_callback));
    store_relaxed(&callback->state, state);
    if (callback == running_callback)
        callback->awaited_from = NULL;
    else if (state == CALLBACK_REMOVED)
        list_remove(list_of(obj_cgroup_slot(callback->objcg)), &callback->link);
}

void callbacks_after_fork(bool in_child)
{
    for (uint32_t slot = ROOT_GROUP; in_child && slot < callback_map_end(); slot++) {
        for (struct link *link = list_of(slot)->first, *next; link != NULL; link = next) {
            next = link->next;
            forget_other_threads(callback_at(link));
        }
    }
    global_unlock(RANK_CALLBACKS);
}
