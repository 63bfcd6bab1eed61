/*
 * fork_locks.c: keeps fork from waiting for ever on musl's list of streams.
 *
 * fork takes that after our handler has taken our locks. fflush(NULL) and exit hold it while they
 * wait for each stream, whose holder may be in malloc. We cannot reach the list, so they take
 * turns.
 */
#include "alloc/libc/fork.h"
#include "alloc/libc/seam.h"
#include "base/os.h"

#include <pthread.h>

/* Not for ever, since a later destructor may be waiting for the thread that forks. */
#define EXIT_PATIENCE_US 10000000

static pthread_t exiting_thread; /* Used while fork is held off. */

/* exit turns to the streams after the destructors. */
__attribute__((destructor(101))) static void note_exit(void)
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
