/* walk.h: visits a group's callbacks and runs them. Callers hold no lock. */
#ifndef ACCOUNTING_PRESSURE_WALK_H
#define ACCOUNTING_PRESSURE_WALK_H

#include "accounting/pressure/callback.h"

/* Call these around walks. Entering fails if this thread has entered: reclaim does not nest. */
bool callbacks_try_enter(void);
void callbacks_leave(void);
bool callbacks_are_entered(void);

/* Visits a live group's callbacks, oldest first, and skips those added after it began. */
struct callback_walk {
    uint32_t slot;
    enum callback_set set;
    uint64_t newest_serial;
    struct callback *pinned; /* The walk holds a reference to it. NULL once the walk has ended. */
};

struct callback_walk callback_walk_begin(uint32_t slot, enum callback_set set);
void callback_walk_advance(struct callback_walk *walk);
void callback_walk_end(struct callback_walk *walk);

/* Returns a hook's answer, or 0. Leaves errno alone. */
int callback_run(struct callback *callback, uint64_t bytes);

#endif
