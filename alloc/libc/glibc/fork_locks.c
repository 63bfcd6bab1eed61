/*
 * fork_locks.c: keeps fork from waiting for ever on glibc's own locks.
 *
 * After our handler has taken our locks, glibc's fork takes five of its own. If a thread that
 * holds one of them allocates, both wait for ever.
 *
 *   The list of streams         Our handler takes it first. It is a recursive lock.
 *   The list of fork handlers   pthread_atfork allocates under it from the 49th handler on.
 *   popen's list, since 2.41    popen allocates under it.
 *   The name service's, abort's Nothing allocates under these.
 *
 * We cannot reach the second and third, so wrappers.c has their users hold fork off.
 *
 * A child that inherits the loader's lock never gets it back, so fork also waits for our walks.
 */
#include "alloc/libc/fork.h"
#include "alloc/libc/seam.h"
#include "base/lock.h"
#include "base/os.h"

#include <pthread.h>

void _IO_list_lock(void) __attribute__((weak));
void _IO_list_unlock(void) __attribute__((weak));
void _IO_list_resetlock(void) __attribute__((weak));
int atfork_for(void (*)(void), void (*)(void), void (*)(void), void *) __asm__("__register_atfork");

static pthread_rwlock_t walks = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static bool are_walks_stopped; /* Only the thread that forks uses it. */

/* exit drops a module's handlers, even in the middle of a fork. Only dlclose should drop ours. */
int libc_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void))
{
    for (Elf64_Dyn *each = own_dynamic_section; each != NULL && each->d_tag != DT_NULL; each++) {
        if (each->d_tag == DT_FLAGS_1 && (each->d_un.d_val & (DF_1_PIE | DF_1_NODELETE)) != 0)
            return atfork_for(prepare, parent, child, NULL);
    }
    return pthread_atfork(prepare, parent, child);
}

bool walk_begin(void)
{
    lock_assert_none_held();
    return pthread_rwlock_rdlock(&walks) == 0; /* Not if this thread is forking. */
}

void walk_end(bool is_locked)
{
    if (is_locked)
        pthread_rwlock_unlock(&walks);
}

static bool stop_walks(long patience_ms)
{
    long deadline_ns = (long)os_time_of_day_ns() + patience_ms * 1000000;
    const struct timespec deadline = {deadline_ns / NS_PER_SECOND, deadline_ns % NS_PER_SECOND};

    return pthread_rwlock_timedwrlock(&walks, &deadline) == 0;
}

/*
 * A walk may be waiting for the loader's lock, and its holder for one of these two, so we let go
 * between tries. The holder may also be this thread, so after a second we go ahead.
 */
void libc_before_fork(void)
{
    for (long patience_ms = 2;; patience_ms *= 2) {
        fork_hold_off();
        _IO_list_lock();
        are_walks_stopped = stop_walks(patience_ms);
        if (are_walks_stopped || patience_ms >= 512)
            return;
        _IO_list_unlock();
        fork_allow();
        os_sleep_us(1000);
    }
}

/* A child ends the stop too, for ThreadSanitizer, which does not see the lock being made anew. */
void libc_after_fork(bool is_child)
{
    walk_end(are_walks_stopped);
    if (is_child) {
        walks = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
        _IO_list_resetlock();
    } else {
        _IO_list_unlock();
    }
    fork_allow();
}
