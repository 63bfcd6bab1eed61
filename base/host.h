/*
 * host.h: what only the C library can tell us. Start-up fills it in, from alloc/libc.
 *
 * The defaults are safe, so the lower layers work before that, and without it.
 */
#ifndef BASE_HOST_H
#define BASE_HOST_H

#include "base/compiler.h"

#include <time.h>

struct text;

INTERNAL const char *_Atomic host_single_threaded_flag;
INTERNAL const char *(*host_describe_error)(int error);                 /* Must not allocate. */
INTERNAL int (*host_read_clock)(clockid_t clock, struct timespec *now); /* Not hooked. */

/* The executable or a shared library, as it is loaded. */
struct host_module {
    uintptr_t start, end;
    uintptr_t bias;   /* An address in memory, less the same in the file. */
    const char *name; /* Empty for the file that the kernel started. */
    const char *build_id;
    size_t build_id_bytes;
    bool is_our_library;
    bool stays_loaded; /* False if in doubt. */
};

/* The rest have no default. Any address will do, but only a frame's stays loaded. */
INTERNAL bool (*host_find_module)(uintptr_t address, struct host_module *module);

/*
 * Adds the name of the exported function at an address in a file, if a file with that build id is
 * loaded. It takes the loader's lock.
 */
INTERNAL bool (*host_add_function_name)(struct text *text, const void *build_id,
                                        size_t build_id_bytes, uintptr_t address);

/* Around a call that may take the loader's lock: see alloc/libc/walk.h. */
INTERNAL bool (*host_begin_walk)(void);
INTERNAL void (*host_end_walk)(bool is_locked);

/* False whenever the process may have a second thread. */
static inline bool host_is_single_threaded(void)
{
    return *load_relaxed(&host_single_threaded_flag) != 0;
}

#endif
