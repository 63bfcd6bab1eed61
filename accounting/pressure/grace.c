#include "accounting/pressure/grace.h"

#include "accounting/stock/task.h"

#include <pthread.h>
#include <urcu/urcu-mb.h>

/* For the layout of struct urcu_reader alone: no function tells whether a thread is registered. */
#include <urcu/static/urcu-common.h>

/* Not initial-exec: its alignment does not fit the static block that dlopen has to spare. */
extern _Thread_local struct urcu_reader urcu_mb_reader;

/* Three counts in one word, so that entering and barring entry cannot miss each other. */
#define ONE_VISITOR ((uint64_t)1)
#define ONE_WAITER ((uint64_t)1 << 24)
#define ONE_FORK ((uint64_t)1 << 48)

static _Atomic uint64_t gate;

/* Every access is acquire and release, so a writer that sees none also sees their reads done. */
static _Atomic uint32_t reader_count;

static bool try_enter(uint64_t unit)
{
    if (atomic_fetch_add_explicit(&gate, unit, memory_order_acquire) < ONE_FORK)
        return true;
    sub_relaxed(&gate, unit);
    return false;
}

/* Release pairs with the acquire in grace_before_fork. */
static void leave(uint64_t unit)
{
    atomic_fetch_sub_explicit(&gate, unit, memory_order_release);
}

NOINLINE static bool read_registered_flag(void)
{
    return urcu_mb_reader.registered;
}

/* The dynamic linker may allocate here, and ends the process if it is refused. */
static bool is_registered(void)
{
    this_task.nofail_depth++;
    compiler_barrier();

    bool registered = read_registered_flag();

    compiler_barrier();
    this_task.nofail_depth--;
    return registered;
}

static bool is_in_host_section(void)
{
    return is_registered() && urcu_mb_read_ongoing();
}

enum read_section grace_read_begin(void)
{
    enum read_section section = is_registered() ? SECTION_AS_HOST : SECTION_AS_GUEST;

    if (!try_enter(ONE_VISITOR))
        return SECTION_REFUSED;
    if (section == SECTION_AS_GUEST)
        urcu_mb_register_thread();
    urcu_mb_read_lock();
    atomic_fetch_add_explicit(&reader_count, 1, memory_order_acq_rel);
    return section;
}

void grace_read_end(enum read_section section)
{
    atomic_fetch_sub_explicit(&reader_count, 1, memory_order_acq_rel);
    urcu_mb_read_unlock();
    if (section == SECTION_AS_GUEST)
        urcu_mb_unregister_thread();
    leave(ONE_VISITOR);
}

/* A write, so that a reader who comes later is ordered after the caller's unlinking. */
bool grace_has_readers(void)
{
    return atomic_fetch_add_explicit(&reader_count, 0, memory_order_acq_rel) != 0;
}

bool grace_try_wait(void)
{
    int cancel_state;

    if (is_in_host_section() || !try_enter(ONE_WAITER))
        return false;
    /* liburcu may call poll, and a waiter that was cancelled there would hold up every fork. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    /* ThreadSanitizer cannot see into liburcu. The two calls around it show the same order. */
    grace_has_readers();
    urcu_mb_synchronize_rcu();
    grace_has_readers();
    leave(ONE_WAITER);
    pthread_setcancelstate(cancel_state, NULL);
    return true;
}

void grace_before_fork(void)
{
    if (atomic_fetch_add_explicit(&gate, ONE_FORK, memory_order_acquire) % ONE_FORK == 0)
        return;

    /* A waiter may be waiting for this very thread. */
    uint64_t awaited = is_in_host_section() ? ONE_WAITER : ONE_FORK;

    for (unsigned round = 0; load_acquire(&gate) % awaited != 0;)
        back_off(&round);
}

/* The host's vanished threads may have left liburcu locked, or be its readers for ever. */
void grace_after_fork(bool in_child)
{
    if (in_child)
        store_relaxed(&gate, ONE_FORK);
    else
        leave(ONE_FORK);
}
