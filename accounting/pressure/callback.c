#include "accounting/pressure/callback.h"

#include "accounting/pressure/grace.h"
#include "accounting/stock/task.h"
#include "base/meta.h"
#include "base/syscall.h"

#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>

/* In `pins`: no new pin may be taken. It stays listed until the last is gone. */
#define LEAVING (1U << 31)

/* A grace period waits for the host's readers too, so we put it off until this many need one. */
#define RETIRED_BATCH 256

struct callback {
    /* Set before the list publishes it; then read-only. */
    struct callback_key key;
    struct obj_cgroup *objcg;
    uint64_t serial;
    uint8_t sets; /* A bit for each enum callback_set. */

    /* One for the list, which passes to the remover, and one for each walk. */
    _Atomic uint32_t pins;

    /* Written under the lock. `next` outlasts unlinking, for a reader that stands here. */
    struct callback *_Atomic next;
    union {
        struct callback *awaited_from; /* The callback inside which our remover waits. */
        struct callback *next_retired;
    };
};

static struct {
    struct lock lock; /* Guards writes to the rest, the lists and the map. */
    _Atomic uint64_t last_serial;
    struct callback *retired; /* Unlinked and unpinned, but a reader may still reach them. */
    _Atomic uint32_t retired_count;
    uint32_t removals_swept;
    uint32_t first_overdue;
} registry;

static THREAD_LOCAL struct {
    struct callback *running;
    bool is_entered;
} this_thread;

static void lock_registry(void)
{
    lock_take(&registry.lock, RANK_CALLBACKS);
}

static void unlock_registry(void)
{
    lock_release(&registry.lock, RANK_CALLBACKS);
}

static bool is_in_set(const struct callback *callback, enum callback_set set)
{
    return (callback->sets >> set & 1U) != 0;
}

/* ---- The end of a callback's life ---- */

static struct callback *take_retired(void)
{
    struct callback *first = registry.retired;

    registry.retired = NULL;
    store_relaxed(&registry.retired_count, 0);
    return first;
}

static void free_chain(struct callback *callback)
{
    while (callback != NULL) {
        struct callback *next = callback->next_retired;

        meta_free(callback, sizeof(*callback));
        callback = next;
    }
}

static void add_retired(struct callback *callback)
{
    callback->next_retired = registry.retired;
    registry.retired = callback;
    add_relaxed(&registry.retired_count, 1);
}

/* Under the lock, once it has no pins. */
static void retire(struct callback *callback)
{
    struct callback *_Atomic *link = &callback_node(obj_cgroup_slot(callback->objcg))->first;

    while (load_relaxed(link) != callback)
        link = &load_relaxed(link)->next;
    store_release(link, load_relaxed(&callback->next));
    obj_cgroup_put(callback->objcg);
    add_retired(callback);
    if (!grace_has_readers())
        free_chain(take_retired());
}

/* For when readers overlap so that retire never finds a gap. Not inside a callback. */
static void free_retired_if_many(void)
{
    if (this_thread.is_entered || load_relaxed(&registry.retired_count) < RETIRED_BATCH)
        return;

    lock_registry();
    struct callback *batch = take_retired();

    unlock_registry();
    if (grace_try_wait()) {
        free_chain(batch);
        return;
    }
    lock_registry();
    for (struct callback *next; batch != NULL; batch = next) {
        next = batch->next_retired;
        add_retired(batch);
    }
    unlock_registry();
}

static bool try_pin(struct callback *callback)
{
    uint32_t pins = load_relaxed(&callback->pins);

    while (pins < LEAVING) {
        if (atomic_compare_exchange_weak_explicit(&callback->pins, &pins, pins + 1,
                                                  memory_order_acquire, memory_order_relaxed))
            return true;
    }
    return false;
}

/* Release pairs with the acquire in finish_removal, after which the program may free `arg`. */
static void unpin(struct callback *callback)
{
    uint32_t pins = atomic_fetch_sub_explicit(&callback->pins, 1, memory_order_acq_rel) - 1;

    if (pins == LEAVING) {
        lock_registry();
        retire(callback);
        unlock_registry();
    } else if (pins > LEAVING) {
        SYSCALL(futex, &callback->pins, FUTEX_WAKE_PRIVATE, 1);
    }
}

/* ---- Adding and removing ---- */

/* A NULL key matches all of the group's. */
static bool matches(const struct callback *callback, cgm_group group,
                    const struct callback_key *key)
{
    return callback->objcg->group == group &&
           (key == NULL || (callback->key.shrink == key->shrink &&
                            callback->key.hook == key->hook && callback->key.arg == key->arg));
}

/* Under the lock. The link that points to the match, or the NULL at the end of the list. */
static struct callback *_Atomic *find_link(cgm_group group, const struct callback_key *key)
{
    struct callback *_Atomic *link = &callback_node(handle_slot(group))->first;

    for (struct callback *callback; (callback = load_relaxed(link)) != NULL;
         link = &callback->next) {
        if (load_relaxed(&callback->pins) < LEAVING && matches(callback, group, key))
            break;
    }
    return link;
}

/* Under the lock, once LEAVING is set. */
static void take_off_map(const struct callback *callback)
{
    for (enum callback_set set = 0; set < CALLBACK_SET_COUNT; set++) {
        if (is_in_set(callback, set))
            callback_map_remove(obj_cgroup_slot(callback->objcg), set);
    }
}

/* Under the lock. One that is running stays, so that its removal can still wait for it. */
static void drop_idle_if_removed(uint32_t slot)
{
    struct callback *_Atomic *link = &callback_node(slot)->first;

    if (load_relaxed(link) == NULL || group_is_live(ledger_group(slot)))
        return;
    for (struct callback *callback; (callback = load_relaxed(link)) != NULL;) {
        uint32_t idle = 1;

        if (atomic_compare_exchange_strong_explicit(&callback->pins, &idle, LEAVING,
                                                    memory_order_acquire, memory_order_relaxed)) {
            take_off_map(callback);
            retire(callback);
        } else {
            link = &callback->next;
        }
    }
}

static void sweep_locked(uint32_t removals_to_ignore)
{
    uint32_t removals = cell_read(&ledger.header->removal_count);

    if (!ledger_is_shared() || removals - registry.removals_swept <= removals_to_ignore)
        return;
    registry.removals_swept = removals;
    for (uint32_t slot = ROOT_GROUP; slot < callback_map_end(); slot++)
        drop_idle_if_removed(slot);
}

void callbacks_sweep(void)
{
    lock_registry();
    sweep_locked(0);
    unlock_registry();
}

static int add_locked(struct obj_cgroup *objcg, struct callback_key key, unsigned sets)
{
    uint32_t slot = obj_cgroup_slot(objcg);

    /* Asked again under the lock, or callbacks_remove_all might have come and gone. */
    if (!group_is_live(ledger_group(slot)))
        return ENOENT;
    if (!callback_map_prepare(slot))
        return ENOMEM;

    struct callback *_Atomic *link = find_link(objcg->group, &key);

    if (load_relaxed(link) != NULL)
        return EEXIST;

    struct callback *callback = meta_alloc(sizeof(*callback));

    if (callback == NULL)
        return ENOMEM;
    callback->key = key;
    callback->objcg = obj_cgroup_get(objcg);
    callback->serial = add_relaxed(&registry.last_serial, 1) + 1;
    callback->sets = (uint8_t)sets;
    store_relaxed(&callback->pins, 1);
    store_release(link, callback);
    for (enum callback_set set = 0; set < CALLBACK_SET_COUNT; set++) {
        if (is_in_set(callback, set))
            callback_map_add(slot, set);
    }
    return 0;
}

int callback_add(struct obj_cgroup *objcg, struct callback_key key, bool is_direct)
{
    unsigned sets = key.hook != NULL ? 1U << MAX_HOOKS : 1U << ALL_SHRINKERS;

    lock_registry();
    /* Each sweep is paid for by the removals since the last. */
    sweep_locked(callback_map_end() / 4);

    int error = add_locked(objcg, key, is_direct ? sets | 1U << DIRECT_SHRINKERS : sets);

    unlock_registry();
    return error;
}

/*
 * Whether one run of `callback` cannot end before this thread's does: it is this thread's own,
 * or its thread waits to remove ours, perhaps through others. A callback has one remover, so
 * those waits form a chain, and whoever would close it into a ring leaves its link out.
 */
static bool waits_for_us(const struct callback *callback)
{
    const struct callback *link = this_thread.running;

    while (link != NULL && link != callback)
        link = link->awaited_from;
    return link != NULL;
}

static void finish_removal(struct callback *callback, uint32_t pins_to_leave)
{
    for (uint32_t pins; (pins = load_acquire(&callback->pins)) > (LEAVING | pins_to_leave);)
        SYSCALL(futex, &callback->pins, FUTEX_WAIT_PRIVATE, pins);
    unpin(callback);
    free_retired_if_many();
}

/* Removes the callback with that key, or the oldest if `key` is NULL. False if there is none. */
static bool remove_one(cgm_group group, const struct callback_key *key)
{
    lock_registry();
    struct callback *callback = load_relaxed(find_link(group, key));
    bool would_deadlock = waits_for_us(callback);

    if (callback != NULL) {
        atomic_fetch_or_explicit(&callback->pins, LEAVING, memory_order_relaxed);
        take_off_map(callback);
        callback->awaited_from = would_deadlock ? NULL : this_thread.running;
    }
    unlock_registry();
    if (callback != NULL)
        finish_removal(callback, would_deadlock ? 2 : 1);
    return callback != NULL;
}

static bool is_still_leaving(cgm_group group, const struct callback_key *key)
{
    lock_registry();
    const struct callback *callback = load_relaxed(&callback_node(handle_slot(group))->first);

    while (callback != NULL &&
           !(load_acquire(&callback->pins) > LEAVING && matches(callback, group, key)))
        callback = load_relaxed(&callback->next);
    unlock_registry();
    return callback != NULL;
}

/*
 * One that removed itself, or that another thread is removing, may still be using its `arg`.
 * Not inside a callback, where a second waiter could close a ring that waits_for_us cannot see.
 */
static void await_earlier_removals(cgm_group group, const struct callback_key *key)
{
    for (unsigned round = 0; this_thread.running == NULL && is_still_leaving(group, key);)
        back_off(&round);
}

int callback_remove(cgm_group group, struct callback_key key)
{
    bool existed = group_exists(group);
    bool removed = remove_one(group, &key);

    await_earlier_removals(group, &key);
    if (removed)
        return existed ? 0 : ENOENT;
    return group_exists(group) ? ESRCH : ENOENT;
}

void callbacks_remove_all(cgm_group group)
{
    while (remove_one(group, NULL))
        continue;
    await_earlier_removals(group, NULL);
}

/* ---- Running ---- */

bool callbacks_try_enter(void)
{
    if (this_thread.is_entered)
        return false;
    this_thread.is_entered = true;
    return true;
}

void callbacks_leave(void)
{
    this_thread.is_entered = false;
}

bool callbacks_are_entered(void)
{
    return this_thread.is_entered;
}

static struct callback *pin_next(const struct callback_walk *walk)
{
    struct callback *callback = load_acquire(
        walk->pinned != NULL ? &walk->pinned->next : &callback_node(walk->slot)->first);

    for (; callback != NULL && callback->serial <= walk->newest_serial;
         callback = load_acquire(&callback->next)) {
        if (is_in_set(callback, walk->set) && try_pin(callback))
            return callback;
    }
    return NULL;
}

void callback_walk_advance(struct callback_walk *walk)
{
    enum read_section section = walk->set == ALL_SHRINKERS ? grace_read_begin() : SECTION_REFUSED;

    if (section == SECTION_REFUSED)
        lock_registry();

    struct callback *next = pin_next(walk);

    if (section == SECTION_REFUSED)
        unlock_registry();
    else
        grace_read_end(section);
    callback_walk_end(walk);
    walk->pinned = next;

    if (next != NULL && !group_is_live(ledger_group(walk->slot))) {
        callback_walk_end(walk);
        lock_registry();
        drop_idle_if_removed(walk->slot);
        unlock_registry();
    }
}

struct callback_walk callback_walk_begin(uint32_t slot, enum callback_set set)
{
    struct callback_walk walk = {slot, set, load_relaxed(&registry.last_serial), NULL};

    if (callbacks_on(slot, set) != 0)
        callback_walk_advance(&walk);
    return walk;
}

void callback_walk_end(struct callback_walk *walk)
{
    if (walk->pinned != NULL)
        unpin(walk->pinned);
    walk->pinned = NULL;
}

/* The caller's no-fail scope is not the callback's, and a cancelled thread would keep its pin. */
int callback_run(struct callback *callback, uint64_t bytes)
{
    const struct callback_key *key = &callback->key;
    uint32_t nofail_depth = this_task.nofail_depth;
    int saved_errno = errno;
    int cancel_state;
    int answer = 0;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    this_task.nofail_depth = 0;
    this_thread.running = callback;
    if (key->hook != NULL)
        answer = key->hook(callback->objcg->group, bytes, key->arg);
    else
        key->shrink(callback->objcg->group, bytes, key->arg);
    this_thread.running = NULL;
    this_task.nofail_depth = nofail_depth;
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
    return answer;
}

void callbacks_mark_overdue(uint32_t slot)
{
    struct callback_node *node = callback_node(slot);

    if (groups_with_callbacks(slot, ALL_SHRINKERS) == 0 || load_relaxed(&node->is_overdue))
        return;
    lock_registry();
    node = callback_node(slot);
    if (!load_relaxed(&node->is_overdue)) {
        store_relaxed(&node->is_overdue, true);
        node->next_overdue = registry.first_overdue;
        registry.first_overdue = slot;
    }
    unlock_registry();
}

uint32_t callbacks_take_overdue(void)
{
    lock_registry();
    uint32_t slot = registry.first_overdue;

    if (slot != 0) {
        registry.first_overdue = callback_node(slot)->next_overdue;
        store_relaxed(&callback_node(slot)->is_overdue, false);
    }
    unlock_registry();
    return slot;
}

/* ---- Fork ---- */

void callbacks_before_fork(void)
{
    lock_registry();
}

/* Writes only what differs, to copy few pages. What a vanished thread was removing is leaked. */
static void forget_vanished_threads(void)
{
    for (uint32_t slot = ROOT_GROUP; slot < callback_map_end(); slot++) {
        for (struct callback *callback = load_relaxed(&callback_node(slot)->first);
             callback != NULL; callback = load_relaxed(&callback->next)) {
            uint32_t idle = load_relaxed(&callback->pins) < LEAVING ? 1 : LEAVING;
            uint32_t pins = callback == this_thread.running ? idle + 1 : idle;

            if (load_relaxed(&callback->pins) != pins)
                store_relaxed(&callback->pins, pins);
        }
    }
    if (this_thread.running != NULL)
        this_thread.running->awaited_from = NULL;
}

void callbacks_after_fork(bool in_child)
{
    if (in_child)
        forget_vanished_threads();
    unlock_registry();
}
