/*
 * callback.h: the program's shrinkers and max hooks: adding, running and removing them.
 *
 * A reader finds a callback in a read section, or inside malloc under the lock, and pins it. It
 * runs pinned, with neither. A pin keeps the group's slot in use, and removal waits for pins.
 * A thread runs one callback at a time. Callers hold no lock.
 */
#ifndef ACCOUNTING_PRESSURE_CALLBACK_H
#define ACCOUNTING_PRESSURE_CALLBACK_H

#include "accounting/pressure/callback_map.h"
#include "accounting/stock/obj_cgroup.h"

/* What tells one callback from another on the same group. One of the functions is NULL. */
struct callback_key {
    cgm_shrink_fn *shrink;
    cgm_max_fn *hook;
    void *arg;
};

/* These two return 0 or an error number. Adding takes its own reference. */
int callback_add(struct obj_cgroup *objcg, struct callback_key key, bool is_direct);
int callback_remove(cgm_group group, struct callback_key key);

/* For a group that this process has removed. Waits as callback_remove does. */
void callbacks_remove_all(cgm_group group);

/* Drops the callbacks of groups that other processes have removed. */
void callbacks_sweep(void);

/* Around walks. False if this thread is between the two already: reclaim does not nest. */
bool callbacks_try_enter(void);
void callbacks_leave(void);
bool callbacks_are_entered(void);

/* Meets a live group's callbacks, oldest first, but none that is added on the way. */
struct callback_walk {
    uint32_t slot;
    enum callback_set set; /* Only ALL_SHRINKERS, which run at safe points, are read under RCU. */
    uint64_t newest_serial;
    struct callback *pinned; /* NULL once the walk has ended. */
};

struct callback_walk callback_walk_begin(uint32_t slot, enum callback_set set);
void callback_walk_advance(struct callback_walk *walk);
void callback_walk_end(struct callback_walk *walk);

/* Returns a hook's answer, or 0. Leaves errno alone. */
int callback_run(struct callback *callback, uint64_t bytes);

/* Groups over high that some thread could not remember. Taking gives 0 when none is left. */
void callbacks_mark_overdue(uint32_t slot);
uint32_t callbacks_take_overdue(void);

void callbacks_before_fork(void);
void callbacks_after_fork(bool in_child);

#endif
