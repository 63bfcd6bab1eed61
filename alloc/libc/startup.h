/* startup.h: the first call, from wherever it comes; and fork. */
#ifndef ALLOC_LIBC_STARTUP_H
#define ALLOC_LIBC_STARTUP_H

#include "base/compiler.h"

INTERNAL _Atomic bool is_started;

/* Reads the environment and sets up the ledger, or ends the process with the reason. */
SLOW_PATH void start_up(void);

static inline void ensure_started(void)
{
    if (unlikely(!load_acquire(&is_started)))
        start_up();
}

/* One line on stderr: now, or only if CGMALLOC_STATS asked for it. */
void report_stats(void);
void report_at_exit(void);

#endif
