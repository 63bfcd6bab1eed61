/*
 * thread.h: what each thread allocates with: a heap for the memory, and stocks to pay for it.
 *
 * These records are never freed. One passes to a later thread when its own has ended. A thread
 * that allocates after its destructors have run borrows one for the length of each call.
 * The library must have started before a thread gets one.
 */
#ifndef ALLOC_OBJECT_THREAD_H
#define ALLOC_OBJECT_THREAD_H

#include "accounting/stock/thread_stock.h"
#include "alloc/slab/heap.h"

/* What a new thread is to run. Its creator leaves it in the record, to allocate nothing. */
struct thread_start {
    void *(*posix_routine)(void *);
    int (*c11_routine)(void *);
    void *argument;
};

struct thread {
    struct heap heap; /* First, and not behind a pointer, to save malloc and free a load each. */
    struct thread_stock stocks;
    struct thread_start start;
    unsigned exit_rounds_left;

    /* Under the pool's lock. */
    struct thread *next;
    struct thread *next_idle;
};

/* Never NULL: without a record it points at no_thread, on which every fast path misses. */
INTERNAL THREAD_LOCAL struct thread *this_thread;
INTERNAL struct thread no_thread;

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

/* Once, at start-up. */
void thread_watch_exits(void);

/* Around fork: every lock from the pool's to the span lock. */
void threads_lock_all(void);
void threads_unlock_all(void);
void threads_reset_after_fork(void);
struct thread *threads_first(void); /* While they are locked. */

#endif
