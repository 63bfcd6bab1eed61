/*
 * walk.h: visiting every loaded module, which takes the loader's lock.
 *
 * A child that inherits that lock never gets it back, so a fork waits for our walks to end.
 */
#ifndef ALLOC_LIBC_WALK_H
#define ALLOC_LIBC_WALK_H

#include "base/compiler.h"

#include <link.h>

/* As dl_iterate_phdr. Hold none of our locks, and do not allocate in `visit`. */
int walk_modules(int (*visit)(struct dl_phdr_info *, size_t, void *), void *argument);

/* For a walk that libgcc makes. The second takes the result of the first. */
bool walk_begin(void);
void walk_end(bool is_locked);

/* For the one thread that forks. False if a walk has not ended in time. */
bool walks_stop(long patience_ms);
void walks_after_fork(bool is_child);

#endif
