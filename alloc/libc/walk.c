#include "alloc/libc/walk.h"

#include "base/host.h"

#include <pthread.h>

/*
 * A walk that takes this long is waiting for the loader's lock, and does not hold it. The holder
 * may be the very thread that forks, from its own dl_iterate_phdr, so the fork must go ahead.
 */
#define PATIENCE_SECONDS 1

static pthread_rwlock_t walks = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static bool are_stopped; /* Only the thread that forks uses it. */

int walk_modules(int (*visit)(struct dl_phdr_info *, size_t, void *), void *argument)
{
    bool is_locked = pthread_rwlock_rdlock(&walks) == 0; /* Not if this thread is forking. */
    int result = dl_iterate_phdr(visit, argument);

    if (is_locked)
        pthread_rwlock_unlock(&walks);
    return result;
}

void walks_before_fork(void)
{
    struct timespec deadline;

    host_read_clock(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += PATIENCE_SECONDS;
    are_stopped = pthread_rwlock_clockwrlock(&walks, CLOCK_MONOTONIC, &deadline) == 0;
}

void walks_after_fork(bool is_child)
{
    if (is_child)
        walks = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    else if (are_stopped)
        pthread_rwlock_unlock(&walks);
}
