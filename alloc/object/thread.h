/*
 * thread.h: what each thread allocates with: heaps for the memory, and stocks to pay for it.
 *
 * These records are never freed. One passes to a later thread when its own has ended. A thread
 * that allocates after its destructors have run borrows one for the length of each call.
 * The library must have started before a thread gets one.
 */
#ifndef ALLOC_OBJECT_THREAD_H
#define ALLOC_OBJECT_THREAD_H

#include "accounting/stock/thread_stock.h"
#include "alloc/slab/kmem_cache.h"

#define LEASE_COUNT 8
#define MAGAZINE_COUNT 8

/* What a new thread is to run. Its creator leaves it in the record, to allocate nothing. */
struct thread_start {
    void *(*posix_routine)(void *);
    int (*c11_routine)(void *);
    void *argument;
};

struct thread {
    struct thread_stock stocks;
    struct heap *heap; /* Of the shared arena. NULL until it is due. */
    unsigned calls_until_heap;

    /* Tenants' own heaps, by payer. One that was returned stays here as the first choice. */
    struct heap *leases[LEASE_COUNT];
    owner_id lease_users[LEASE_COUNT]; /* The one owner whose stock may name that heap. */
    uint32_t kills_swept;
    bool has_lease_to_end; /* It may hold a heap of another tenant than its home. */

    struct magazine *magazines; /* By cache. Shared and empty until the thread uses one. */

    struct thread_start start;
    unsigned exit_rounds_left;

    /* Under the pool's lock. */
    struct thread *next;
    struct thread *next_idle;
};

/* Never NULL: without a record it points at no_thread, on which every fast path misses. */
INTERNAL THREAD_LOCAL struct thread *this_thread;
INTERNAL struct thread no_thread;

/* The stock that pays for malloc, which also names the heap to use. Never NULL either. */
INTERNAL THREAD_LOCAL struct byte_stock *this_stock;

/* The payer's heap that the thread holds now, or NULL. */
FAST_PATH struct heap *thread_held_heap(const struct thread *thread, owner_id payer)
{
    if (payer == OWNER_NONE)
        return thread->heap;

    struct heap *heap = thread->leases[payer % LEASE_COUNT];

    return heap->payer == payer && load_relaxed(&heap->holder) == thread ? heap : NULL;
}

struct thread_use {
    struct thread *thread; /* NULL, with the refusal recorded, if there is no memory for one. */
    bool is_borrowed;
};

SLOW_PATH struct thread_use thread_find(void);
SLOW_PATH void thread_release(void);

static inline struct thread_use thread_begin(void)
{
    return likely(this_thread != &no_thread) ? (struct thread_use){this_thread, false}
                                             : thread_find();
}

static inline void thread_end(struct thread_use use)
{
    if (unlikely(use.is_borrowed))
        thread_release();
}

/* For a thread with no record: the group in which it ended if that still exists, else home. */
cgm_group thread_default_group(void);

/* As thread_begin, for calls whose effect has to outlast them. */
struct thread *thread_keep(void);

/* For free, which can do without: NULL if the thread has ended. Leaves errno alone. */
struct thread *thread_if_possible(void);

/* A creator prepares a record for a new thread, which adopts it. Otherwise it is returned. */
struct thread *thread_prepare(void);
void thread_adopt(struct thread *thread);
void thread_return(struct thread *thread);

/* `key` is a cache's handle, or the cache_key of one of its slabs. */
FAST_PATH struct magazine *thread_magazine(const struct thread *thread, uint64_t key)
{
    return &thread->magazines[key % MAGAZINE_COUNT];
}

/* After taking an object from a cache, so that the next ones need no lock. */
void thread_load_magazine(struct thread *thread, const void *object);
void thread_unload_magazines(struct thread *thread);

/*
 * Sends home the free objects at hand that a limit on pages, or a tenant's removal, has come to
 * forbid. Those close the stocks, so it is called where a stock misses. `heap` is that stock's.
 */
void thread_review_free_objects(struct thread *thread, struct heap *heap);

/* Counts a call that could have used a heap. True once the thread has earned one. */
static inline bool thread_is_busy(struct thread *thread)
{
    if (thread->calls_until_heap == 0)
        return true;
    thread->calls_until_heap--;
    return false;
}

/* For a thread that has no heap yet. Returns the one that it gets for life, or NULL. */
SLOW_PATH struct heap *thread_heap_if_due(struct thread *thread);

void thread_note_lease(struct thread *thread, owner_id payer);

/* Makes the former user's stock forget this leased heap. */
void thread_set_lease_user(struct thread *thread, const struct heap *heap, owner_id user);

/* Returns the payer's heap to its arena, if the thread holds one. */
void thread_end_lease(struct thread *thread, owner_id payer, enum parting parting);

/*
 * Before the thread moves on to `owner`: returns the heaps of the tenant that it is leaving, and
 * those that count against a limit.
 */
void thread_leave_tenant(struct thread *thread, owner_id owner);

/* Once, at start-up. */
void thread_watch_exits(void);

/* Around fork: every lock from the pool's to the span lock. */
void threads_lock_all(void);
void threads_unlock_all(void);
void threads_reset_after_fork(void);

#endif
