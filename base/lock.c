#include "base/lock.h"

#include "base/syscall.h"
#include "base/text.h"

#include <linux/futex.h>

/* A few microseconds: longer than most holders need, shorter than a sleep and a wake. */
#define SPIN_ROUNDS 100

#if defined(__x86_64__)
#define cpu_relax() __builtin_ia32_pause()
#else
#define cpu_relax() __asm__ volatile("yield")
#endif

struct global_lock global_locks[RANK_META + 1];
_Atomic uint64_t shared_write_count;

/* Counted, because a thread may hold every lock of one rank. Only the debug build has them. */
static THREAD_LOCAL int held_counts[CGM_DEBUG ? RANK_META + 1 : 1];

static bool try_take(struct lock *lock)
{
    return load_relaxed(&lock->state) == LOCK_FREE && lock_swap_in(lock);
}

void lock_wait(struct lock *lock)
{
    for (unsigned round = 0; round < SPIN_ROUNDS; round++) {
        cpu_relax();
        if (try_take(lock))
            return;
    }
    while (atomic_exchange_explicit(&lock->state, LOCK_CONTENDED, memory_order_acquire) !=
           LOCK_FREE)
        SYSCALL(futex, &lock->state, FUTEX_WAIT_PRIVATE, LOCK_CONTENDED);
}

bool global_try_lock(enum lock_rank rank)
{
    if (!try_take(&global_locks[rank].lock))
        return false;
    count_shared_write();
    if (CGM_DEBUG)
        lock_count(rank, 1);
    return true;
}

void lock_wake(struct lock *lock)
{
    SYSCALL(futex, &lock->state, FUTEX_WAKE_PRIVATE, 1);
}

void lock_count(enum lock_rank rank, int step)
{
    if (step > 0)
        lock_check_none_from(rank + 1);
    else
        lock_check_held(rank);
    held_counts[rank % ARRAY_COUNT(held_counts)] += step;
}

void lock_check_held(enum lock_rank rank)
{
    if (held_counts[rank % ARRAY_COUNT(held_counts)] == 0)
        report_and_abort("lock order: rank %u is not held", rank);
}

void lock_check_none_from(unsigned rank)
{
    for (unsigned held = rank; held < ARRAY_COUNT(held_counts); held++) {
        if (held_counts[held] != 0)
            report_and_abort("lock order: rank %u is held, and none from %u may be", held, rank);
    }
}

void spin_for(unsigned pause_count)
{
    while (pause_count-- > 0)
        cpu_relax();
}

void back_off(unsigned *round)
{
    /* Sleeping, not yielding, lets a thread of lower priority run. */
    if ((*round)++ < SPIN_ROUNDS)
        cpu_relax();
    else
        os_sleep_us(50);
}
