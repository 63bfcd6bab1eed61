#include "alloc/libc/fork.h"

#include "accounting/pressure/callback.h"
#include "accounting/pressure/events.h"
#include "accounting/stock/home.h"
#include "alloc/object/thread.h"
#include "alloc/slab/kmem_cache.h"
#include "base/meta.h"

#include <pthread.h>

/*
 * glibc takes its list of streams after our handler. A thread that holds it can be waiting for
 * a stream whose holder is in malloc, so we must take it first. It is a recursive lock.
 */
void _IO_list_lock(void);
void _IO_list_unlock(void);
void _IO_list_resetlock(void);

/* Fork takes every lock in rank order, so that the child finds every structure whole. */
static void before_fork(void)
{
    _IO_list_lock();
    callbacks_before_fork();
    events_before_fork();
    kmem_caches_lock_all();
    threads_lock_all();
    home_before_fork();
    global_lock(RANK_META);
}

static void after_fork_in_parent(void)
{
    global_unlock(RANK_META);
    home_after_fork_in_parent();
    threads_unlock_all();
    kmem_caches_unlock_all();
    events_after_fork(false);
    callbacks_after_fork(false);
    _IO_list_unlock();
}

static void after_fork_in_child(void)
{
    global_unlock(RANK_META);
    home_after_fork_in_child();
    threads_unlock_all();
    kmem_caches_unlock_all();
    events_after_fork(true);
    callbacks_after_fork(true);
    _IO_list_resetlock();
    threads_reset_after_fork();
}

void fork_register_handlers(void)
{
    if (pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) != 0)
        report_and_exit("cannot register fork handlers");
}
