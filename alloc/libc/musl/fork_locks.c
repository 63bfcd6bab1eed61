/*
 * fork_locks.c: keeps fork from waiting for ever on musl's own locks, which it takes after ours.
 *
 * fflush(NULL) and exit hold the list of streams while they wait for each, whose holder may be in
 * malloc. exit also keeps the locks of its handlers and the loader, once the handlers have run. So
 * fork takes turns with those two calls. A static link can reach the list itself: see archive.c.
 */
#include "alloc/libc/fork.h"
#include "alloc/libc/seam.h"
#include "base/os.h"

#include <pthread.h>

/* Not for ever, since exit may yet be waiting for the thread that forks. */
#define EXIT_PATIENCE_US 10000000

static pthread_t exiting_thread; /* Used while fork is held off. */

void musl_note_exit(void)
{
    fork_hold_off();
    exiting_thread = pthread_self();
    fork_allow();
}

void libc_before_fork(void)
{
    fork_hold_off();
    if (exiting_thread != NULL && exiting_thread != pthread_self()) {
        fork_allow();
        os_sleep_us(EXIT_PATIENCE_US);
        fork_hold_off();
    }
}

void libc_after_fork(bool is_child)
{
    if (is_child)
        exiting_thread = NULL;
    fork_allow();
}
