/*
 * host.h: what only the C library can tell us. Start-up fills it in, from alloc/libc.
 *
 * The defaults are safe, so the lower layers work before that, and without it.
 */
#ifndef BASE_HOST_H
#define BASE_HOST_H

#include "base/compiler.h"

#include <time.h>

INTERNAL const char *_Atomic host_single_threaded_flag;
INTERNAL int (*host_read_clock)(clockid_t clock, struct timespec *now); /* Not hooked. */

/* False whenever the process may have a second thread. */
static inline bool host_is_single_threaded(void)
{
    return *load_relaxed(&host_single_threaded_flag) != 0;
}

#endif
