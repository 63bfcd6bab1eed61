/* startup.h: sets the library up at its first call, which can come before any constructor. */
#ifndef ALLOC_LIBC_STARTUP_H
#define ALLOC_LIBC_STARTUP_H

#include "base/compiler.h"

INTERNAL _Atomic bool is_started;
INTERNAL bool wants_stats; /* CGMALLOC_STATS */

/* Reads the environment and sets up the ledger, or ends the process with the reason. */
SLOW_PATH void start_up(void);

/* For every entry point that a program can reach without an object or a handle from us. */
static inline void ensure_started(void)
{
    if (unlikely(!load_acquire(&is_started)))
        start_up();
}

#endif
