/* archive.c: what only a static link needs. */
#include "alloc/libc/fork.h"
#include "base/compiler.h"

#include <pthread.h>
#include <stdio.h>

/* A weak reference takes nothing from a library. Each of these brings its whole object file. */
static __typeof__(pthread_exit) *const beside_create __attribute__((used)) = pthread_exit;
static __typeof__(fflush) *const beside_flush __attribute__((used)) = fflush_unlocked;
static __typeof__(pthread_once) *const for_the_unwinder __attribute__((used)) = pthread_once;

/* musl's list of streams, in place of its own, under a lock that fork takes before ours. */
EXPORTED __attribute__((weak)) FILE **__ofl_lock(void); /* NOLINT */
EXPORTED __attribute__((weak)) void __ofl_unlock(void); /* NOLINT */

FILE **__ofl_lock(void) /* NOLINT */
{
    static FILE *first;

    fork_hold_off();
    return &first;
}

void __ofl_unlock(void) /* NOLINT */
{
    fork_allow();
}
