/* lock.h: a mutex that works from zeroed memory, and the order in which all of ours nest. */
#ifndef BASE_LOCK_H
#define BASE_LOCK_H

#include "base/os.h"

/*
 * Outermost first, which the debug build checks. No code of the program's runs under any of them.
 * A rank is one lock for the whole process, unless its comment says "each".
 */
enum lock_rank {
    RANK_START,
    RANK_CONTAINER,    /* Reading the cgroup, so that no thread has its files open at a fork. */
    RANK_TRIM,         /* Allows one trim at a time. */
    RANK_CALLBACKS,    /* Shrinkers and hooks, their map, and the groups that are over high. */
    RANK_WATCHES,      /* Each list of watches. Also keeps their descriptors open. */
    RANK_CACHES,       /* The table of object caches. */
    RANK_THREADS,      /* The lists of thread records. */
    RANK_ARENAS,       /* Adding an arena or a heap. */
    RANK_HEAP,         /* Each of a few locks, which the heaps' shelves share. */
    RANK_ARENA,        /* The same for the arenas' shelves, and their idle heaps. */
    RANK_RING,         /* The ring of shelves that may have memory to give. */
    RANK_SPANS,        /* The free spans. */
    RANK_DRAIN,        /* Allows one drain or exact read at a time. */
    RANK_STOCK_LIST,   /* The list of threads' stocks. */
    RANK_THREAD_STOCK, /* Each thread's byte stocks. */
    RANK_PAGE_STOCK,   /* Each page stock. */
    RANK_OBJ_CGROUPS,  /* The table of owners. */
    RANK_REAPER,       /* Reaping, so that no thread has the ledger's file open at a fork. */
    RANK_LEDGER,       /* This process's transaction log. */
    RANK_STATS,
    RANK_PROFILE, /* The samples and their file. */
    RANK_META
};

enum lock_state {
    LOCK_FREE,
    LOCK_HELD,
    LOCK_CONTENDED
};

struct lock {
    _Atomic uint32_t state;
};

SLOW_PATH void lock_wait(struct lock *lock);
SLOW_PATH void lock_wake(struct lock *lock);
void lock_count(enum lock_rank rank, int step);
void lock_check_held(enum lock_rank rank);
void lock_check_none_from(unsigned rank);

/* Preconditions for the debug build: this thread holds a lock of that rank, or no lock at all. */
#define lock_assert_held(rank) (CGM_DEBUG ? lock_check_held(rank) : (void)0)
#define lock_assert_none_held() (CGM_DEBUG ? lock_check_none_from(RANK_START) : (void)0)

FAST_PATH bool lock_swap_in(struct lock *lock)
{
    return atomic_compare_exchange_strong_explicit(&lock->state, &(uint32_t){LOCK_FREE}, LOCK_HELD,
                                                   memory_order_acquire, memory_order_relaxed);
}

/*
 * A thread holds several locks of one rank only when it takes a whole list of them, in order,
 * under that list's lock. Until a process has a second thread, a lock costs two plain stores.
 */
static inline void lock_take(struct lock *lock, enum lock_rank rank)
{
    if (CGM_DEBUG)
        lock_count(rank, 1);
    if (host_is_single_threaded())
        store_relaxed(&lock->state, LOCK_HELD);
    else if (!lock_swap_in(lock))
        lock_wait(lock);
}

static inline void lock_release(struct lock *lock, enum lock_rank rank)
{
    if (CGM_DEBUG)
        lock_count(rank, -1);
    if (host_is_single_threaded())
        store_relaxed(&lock->state, LOCK_FREE);
    else if (atomic_exchange_explicit(&lock->state, LOCK_FREE, memory_order_release) != LOCK_HELD)
        lock_wake(lock);
}

/* Each on a cache line of its own. */
INTERNAL struct global_lock {
    _Alignas(CACHE_LINE_BYTES) struct lock lock;
} global_locks[RANK_META + 1];

/* The benchmark builds with this to count the turns that threads take at process-wide data. */
#ifndef CGM_COUNT_SHARED_WRITES
#define CGM_COUNT_SHARED_WRITES 0
#endif

INTERNAL _Atomic uint64_t shared_write_count;

#define count_shared_write()                                                                       \
    (CGM_COUNT_SHARED_WRITES ? (void)add_relaxed(&shared_write_count, 1) : (void)0)

static inline void global_lock(enum lock_rank rank)
{
    count_shared_write();
    lock_take(&global_locks[rank].lock, rank);
}

/* False, at once, if it is held. */
bool global_try_lock(enum lock_rank rank);

static inline void global_unlock(enum lock_rank rank)
{
    lock_release(&global_locks[rank].lock, rank);
}

FAST_PATH void global_unlock_at(const enum lock_rank *rank)
{
    global_unlock(*rank);
}

/* Takes a global lock, and releases it at the end of the block, after any result is worked out. */
#define HOLD_LOCK(rank)                                                                            \
    __attribute__((cleanup(global_unlock_at), unused)) const enum lock_rank held_##rank =          \
        (global_lock(rank), rank)

/* Waits for that many of the CPU's pauses, which take from a few to some 50 ns each. */
void spin_for(unsigned pause_count);

/* Waits a little, and longer as `*round` grows, for a thread that is a few instructions away. */
void back_off(unsigned *round);

#endif
