#include "alloc/libc/fork.h"

#include "accounting/stock/home.h"
#include "alloc/libc/seam.h"
#include "alloc/object/thread.h"

#include <pthread.h>

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static int holders_cancel_state;
static THREAD_LOCAL unsigned hold_depth;

/* A thread that was cancelled in between would keep the gate shut. */
void fork_hold_off(void)
{
    if (hold_depth++ == 0) {
        pthread_mutex_lock(&gate);
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &holders_cancel_state);
    }
}

void fork_allow(void)
{
    int cancel_state = holders_cancel_state;

    if (--hold_depth == 0) {
        pthread_mutex_unlock(&gate);
        pthread_setcancelstate(cancel_state, &cancel_state);
    }
}

/* Fork takes every lock in rank order, so that the child finds every structure whole. */
static void before_fork(void)
{
    libc_before_fork();
    global_lock(RANK_CONTAINER);
    global_lock(RANK_TRIM);
    global_lock(RANK_CALLBACKS);
    events_before_fork();
    threads_lock_all();
    home_before_fork();
    global_lock(RANK_PROFILE);
    global_lock(RANK_META);
}

static void after_fork(bool in_child)
{
    global_unlock(RANK_META);
    global_unlock(RANK_PROFILE);
    home_after_fork(in_child);
    if (in_child)
        profile_after_fork_in_child();
    threads_unlock_all();
    events_after_fork(in_child);
    if (in_child)
        callbacks_after_fork_in_child();
    global_unlock(RANK_CALLBACKS);
    global_unlock(RANK_TRIM);
    global_unlock(RANK_CONTAINER);
    libc_after_fork(in_child);
}

static void after_fork_in_parent(void)
{
    after_fork(false);
}

static void after_fork_in_child(void)
{
    after_fork(true);
    threads_reset_after_fork();
}

void fork_register_handlers(void)
{
    if (libc_atfork(before_fork, after_fork_in_parent, after_fork_in_child) != 0)
        report_and_exit("cannot register fork handlers");
}
