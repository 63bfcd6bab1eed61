/*
 * callback.h: the registry of the program's shrinkers and max hooks.
 *
 * A thread finds a callback under the callbacks lock, takes a reference, and runs it without the
 * lock (see walk.h). A callback keeps its group's slot in use, and removal waits for the
 * references. Callers hold no lock unless a comment says so.
 */
#ifndef ACCOUNTING_PRESSURE_CALLBACK_H
#define ACCOUNTING_PRESSURE_CALLBACK_H

#include "accounting/pressure/callback_map.h"
#include "accounting/stock/obj_cgroup.h"

#include <urcu/ref.h>

/* What tells one callback from another on the same group. One of the functions is NULL. */
struct callback_key {
    cgm_shrink_fn *shrink;
    cgm_max_fn *hook;
    void *arg;
};

/* A callback stays in its group's list, in any state, until its last reference is dropped. */
enum callback_state {
    CALLBACK_ACTIVE,   /* The list holds a reference. Only in this state may a walk take one. */
    CALLBACK_ORPHANED, /* Its group is gone, but a walk still holds it. It can still be removed. */
    CALLBACK_AWAITED,  /* It was removed, and its remover sleeps until the references are gone. */
    CALLBACK_REMOVED   /* Its remover has been woken. */
};

struct callback {
    /* Read-only once the callback is listed. */
    struct callback_key key;
    struct obj_cgroup *objcg;
    uint64_t serial;
    uint8_t sets; /* A bit for each enum callback_set. */

    /* Used under the callbacks lock, which also shows ThreadSanitizer how they are ordered. */
    _Atomic uint32_t state; /* Atomic because it is the futex on which the remover sleeps. */
    struct urcu_ref references;
    struct link link;
    struct callback *awaited_from; /* The callback inside which this one's remover waits. */
};

INTERNAL THREAD_LOCAL struct callback *running_callback; /* A thread runs one at a time. */
INTERNAL _Atomic uint64_t last_callback_serial;          /* Written under the callbacks lock. */

static inline struct callback *callback_at(struct link *link)
{
    return link == NULL ? NULL : CONTAINER_OF(link, struct callback, link);
}

static inline bool callback_is_in(const struct callback *callback, enum callback_set set)
{
    return (callback->sets >> set & 1U) != 0;
}

/* These two return 0 or an error number. Adding takes its own reference to `objcg`. */
int callback_add(struct obj_cgroup *objcg, struct callback_key key, bool is_direct);
int callback_remove(cgm_group group, struct callback_key key);

/* For a group that this process has removed. Waits as callback_remove does. */
void callbacks_remove_all(cgm_group group);

/* Drops the callbacks of groups that other processes have removed. */
void callbacks_sweep(void);

/* These two need the callbacks lock. The second does nothing if the group is live. */
void callback_put(struct callback *callback);
void callbacks_drop_if_removed(uint32_t slot);

void callbacks_before_fork(void);
void callbacks_after_fork(bool in_child);

#endif
