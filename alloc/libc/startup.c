#include "alloc/libc/startup.h"

#include "accounting/pressure/pressure.h"
#include "accounting/stock/drain.h"
#include "alloc/libc/environment.h"
#include "alloc/object/check.h"
#include "alloc/object/thread.h"
#include "alloc/slab/kmem_cache.h"
#include "base/meta.h"
#include "base/resident.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/single_threaded.h>

/* Release pairs with ensure_started, and publishes all that start-up writes. */
_Atomic bool is_started;

static bool wants_stats;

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
    pressure_lock_all();
    kmem_caches_lock_all();
    heaps_lock_all();
    home_before_fork();
    meta_lock();
}

static void after_fork_in_parent(void)
{
    meta_unlock();
    home_after_fork_in_parent();
    heaps_unlock_all();
    kmem_caches_unlock_all();
    pressure_unlock_all(false);
    _IO_list_unlock();
}

static void after_fork_in_child(void)
{
    meta_unlock();
    home_after_fork_in_child();
    heaps_unlock_all();
    kmem_caches_unlock_all();
    pressure_unlock_all(true);
    _IO_list_resetlock();
    heaps_reset_after_fork();
}

static void limit_home(const struct environment *environment)
{
    struct ledger_group *home = ledger_group(handle_slot(home_group()));

    store_release(&home->settings[SETTING_MAX], environment->max_bytes);
    store_release(&home->settings[SETTING_HIGH], environment->high_bytes);
    store_release(&home->settings[SETTING_RESERVE], environment->reserve_bytes);

    /* A program that is only preloaded has no checkpoint at which to wait. */
    store_release(&home->options[OPTION_THROTTLE], environment->high_bytes != CGM_UNLIMITED);
}

static void apply_environment(void)
{
    const struct environment environment = environment_read();

    wants_stats = environment.stats;
    resident_set_max(environment.resident_max_bytes);
    if (environment.membarrier)
        os_barrier_enable();
    if (!environment.huge_pages)
        spans_forbid_huge_pages();
    home_start(&environment.home);
    if (environment.home.wants_own_group)
        limit_home(&environment);
}

void start_up(void)
{
    static struct lock lock;
    int saved_errno = errno;

    lock_take(&lock, RANK_START);
    bool is_first = !load_relaxed(&is_started);

    if (is_first) {
        store_relaxed(&host_single_threaded_flag, &__libc_single_threaded);
        host_describe_error = strerrordesc_np;
        apply_environment();
        thread_watch_exits();
        store_release(&is_started, true);
    }
    lock_release(&lock, RANK_START);

    /* May allocate. Being early matters: handlers added later run outside our locks. */
    if (is_first && pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) != 0)
        report_and_exit("cannot register fork handlers");
    errno = saved_errno;
}

void report_stats(void)
{
    uint32_t slot = handle_slot(home_group());
    const struct ledger_group *home = ledger_group(slot);
    char max[24];
    struct text text = text_in(max, sizeof(max));

    if (group_setting(home, SETTING_MAX) == CGM_UNLIMITED)
        text_add(&text, "max");
    else
        text_add(&text, "%" PRIu64, group_setting(home, SETTING_MAX));
    report("live %" PRIu64 " peak %" PRIu64 " max %s refused %" PRIu64 " resident %" PRIu64
           " slabs %" PRIu64 " large %" PRIu64,
           live_bytes(slot), load_relaxed(&home->peak), max, load_relaxed(&home->events[EVENT_OOM]),
           resident_bytes(), stat_sum(STAT_SLAB_BYTES), stat_sum(STAT_LARGE_BYTES));
}

void report_at_exit(void)
{
    if (CGM_DEBUG)
        check_all_if_alone();
    if (wants_stats)
        report_stats();
}
