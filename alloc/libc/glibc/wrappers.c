/* wrappers.c: functions that allocate under a lock which fork takes after our handler. */
#include "alloc/libc/fork.h"
#include "alloc/libc/redirect.h"

#include <stdio.h>

typedef void fork_handler(void);
typedef int register_fn(fork_handler *, fork_handler *, fork_handler *, void *);

/* Static glibc's other name for popen. */
FILE *_IO_popen(const char *command, const char *mode) __attribute__((weak));
register_fn __register_atfork;

/* Both are weak, so that a static link may have others. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
EXPORTED __attribute__((weak)) FILE *popen(const char *command, const char *mode)
{
    __typeof__(popen) *real = (__typeof__(popen) *)wrapped_function(WRAPPED_POPEN);

    fork_hold_off();
    FILE *stream = real != NULL ? real(command, mode) : _IO_popen(command, mode);

    fork_allow();
    return stream;
}

/* What pthread_atfork calls. A static program has glibc's, unless it has no fork either. */
EXPORTED __attribute__((weak)) int __register_atfork(fork_handler *prepare, fork_handler *parent,
                                                     fork_handler *child, void *library)
{
    register_fn *real = (register_fn *)wrapped_function(WRAPPED_REGISTER_ATFORK);

    if (real == NULL)
        return 0;
    /* Until 2.36, fork took the list's lock before any handler, and so before ours. */
    if (!glibc_is_at_least("2.36"))
        return real(prepare, parent, child, library);
    fork_hold_off();

    int error = real(prepare, parent, child, library);

    fork_allow();
    return error;
}
