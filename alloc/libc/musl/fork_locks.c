/*
 * fork_locks.c: keeps fork from waiting for ever on musl's list of streams.
 *
 * fork takes that after our handler has taken our locks. fflush(NULL) holds it while it waits for
 * each stream, whose holder may be in malloc. We cannot reach the list, so the two take turns.
 */
#include "alloc/libc/fork.h"
#include "alloc/libc/seam.h"

void libc_before_fork(void)
{
    fork_hold_off();
}

void libc_after_fork(bool is_child)
{
    (void)is_child;
    fork_allow();
}
