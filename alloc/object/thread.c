#include "alloc/object/thread.h"

#include "accounting/stock/drain.h"
#include "accounting/stock/home.h"
#include "accounting/stock/task.h"
#include "alloc/libc/startup.h"
#include "base/meta.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>

#define FOUR(value) value, value, value, value

static struct byte_stock no_stock;

struct heap no_heap = {
    .current = {FOUR(&empty_slab), FOUR(&empty_slab), FOUR(&empty_slab), FOUR(&empty_slab),
                FOUR(&empty_slab), FOUR(&empty_slab), FOUR(&empty_slab), FOUR(&empty_slab)},
    .stocks = {.current = &no_stock, .table = &no_stock},
};

THREAD_LOCAL struct heap *this_heap = &no_heap;
static THREAD_LOCAL cgm_group last_group; /* 0 until the thread has ended. */

static struct {
    struct lock lock; /* Guards the lists. */
    struct heap *first;
    struct heap *first_idle;
} pool;

/* Written at start-up. Without a key, ended threads keep their heaps. */
static pthread_key_t exit_key;
static bool has_exit_key;

static struct heap *create_heap(void)
{
    struct heap *heap = meta_alloc(sizeof(*heap));

    if (heap == NULL)
        return NULL;
    if (!thread_stock_init(&heap->stocks)) {
        meta_free(heap, sizeof(*heap));
        return NULL;
    }
    memcpy(heap->current, no_heap.current, sizeof(heap->current));
    drain_register(&heap->stocks);
    span_cache_register(&heap->span_cache);
    heap->next = pool.first;
    pool.first = heap;
    return heap;
}

static struct heap *take_heap(struct obj_cgroup *objcg)
{
    lock_take(&pool.lock, RANK_THREADS);
    struct heap *heap = pool.first_idle;

    if (heap == NULL) {
        heap = create_heap();
    } else {
        pool.first_idle = heap->next_idle;
        heap_lock(heap);
        store_relaxed(&heap->is_idle, false);
        heap_unlock(heap);
    }
    lock_release(&pool.lock, RANK_THREADS);
    if (heap != NULL)
        thread_stock_switch(&heap->stocks, objcg);
    return heap;
}

cgm_group thread_group_without_heap(void)
{
    ensure_started();
    return last_group != 0 && group_exists(last_group) ? last_group : home_group();
}

static struct heap *take_first_heap(void)
{
    struct obj_cgroup *objcg;

    ensure_started();
    home_ensure_joined();
    /* The second is for a group that is removed at this very moment. */
    if (obj_cgroup_open(thread_group_without_heap(), &objcg) != 0 &&
        obj_cgroup_open(home_group(), &objcg) != 0)
        return NULL;

    struct heap *heap = take_heap(objcg);

    obj_cgroup_put(objcg);
    return heap;
}

static void add_to_idle(struct heap *heap)
{
    lock_take(&pool.lock, RANK_THREADS);
    heap->next_idle = pool.first_idle;
    pool.first_idle = heap;
    lock_release(&pool.lock, RANK_THREADS);
}

void thread_return_heap(struct heap *heap)
{
    home_ensure_joined();
    thread_stock_empty(&heap->stocks);
    heap_abandon(heap);
    add_to_idle(heap);
}

static void bind(struct heap *heap)
{
    this_heap = heap;
    this_task.stocks = &heap->stocks;
}

void thread_release_heap(void)
{
    struct heap *heap = this_heap;

    this_heap = &no_heap;
    this_task.stocks = NULL;
    thread_return_heap(heap);
}

/* pthread_setspecific may allocate, so the heap comes first, and no budget may refuse it. */
static void arm_exit(struct heap *heap)
{
    int saved_errno = errno;

    this_task.nofail_depth++;
    if (has_exit_key)
        pthread_setspecific(exit_key, heap);
    this_task.nofail_depth--;
    errno = saved_errno;
}

/* Waits through the rounds of destructors, so that the others run in the thread's own group. */
static void on_thread_exit(void *argument)
{
    struct heap *heap = argument;

    if (heap->exit_rounds_left-- > 0) {
        arm_exit(heap);
        return;
    }
    last_group = group_survivor(obj_cgroup_slot(thread_stock_objcg(&heap->stocks)));
    thread_release_heap();
}

void thread_watch_exits(void)
{
    has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0;
}

static void keep(struct heap *heap, unsigned exit_rounds)
{
    bind(heap);
    heap->exit_rounds_left = exit_rounds;
    arm_exit(heap);
}

/* The very last round is left alone: sanitizers end the thread there. */
void thread_adopt_heap(struct heap *heap)
{
    /* A signal handler that allocates may have come first. */
    if (this_heap != &no_heap)
        thread_release_heap();
    keep(heap, PTHREAD_DESTRUCTOR_ITERATIONS - 2);
}

struct heap *thread_heap_if_possible(void)
{
    if (likely(this_heap != &no_heap))
        return this_heap;
    if (last_group != 0)
        return NULL;

    struct heap *heap = take_first_heap();

    /* We did not see this thread start, so it may be in its destructors already. */
    if (heap != NULL)
        keep(heap, 0);
    return heap;
}

struct heap_use thread_find_heap(void)
{
    /* Start-up may allocate, and so give this thread a heap. */
    ensure_started();

    bool borrows = last_group != 0;
    struct heap *heap = borrows ? take_first_heap() : thread_heap_if_possible();

    if (heap == NULL)
        task_refuse(CGM_REFUSED_BY_OS, 0);
    else if (borrows)
        bind(heap);
    return (struct heap_use){heap, borrows && heap != NULL};
}

struct heap *thread_keep_heap(void)
{
    struct heap_use use = thread_begin();

    if (use.is_borrowed)
        keep(use.heap, 0);
    return use.heap;
}

struct heap *thread_prepare_heap(void)
{
    if (this_heap == &no_heap)
        return take_first_heap();
    home_ensure_joined();
    return take_heap(thread_stock_objcg(&this_heap->stocks));
}

void heaps_lock_all(void)
{
    lock_take(&pool.lock, RANK_THREADS);
    for (struct heap *heap = pool.first; heap != NULL; heap = heap->next)
        heap_lock(heap);
    heap_lock(&orphanage);
    span_cache_lock_all();
    spans_lock();
}

void heaps_unlock_all(void)
{
    spans_unlock();
    span_cache_unlock_all();
    heap_unlock(&orphanage);
    for (struct heap *heap = pool.first; heap != NULL; heap = heap->next)
        heap_unlock(heap);
    lock_release(&pool.lock, RANK_THREADS);
}

/* A vanished thread's outgoing frees may be half sent, so they are dropped. */
void heaps_reset_after_fork(void)
{
    pool.first_idle = NULL;
    for (struct heap *heap = pool.first; heap != NULL; heap = heap->next) {
        if (heap == this_heap)
            continue;
        if (!load_relaxed(&heap->is_idle)) {
            memset(heap->outgoing, 0, sizeof(heap->outgoing));
            heap_abandon(heap);
        }
        add_to_idle(heap);
    }
}

struct heap *heaps_first(void)
{
    return pool.first;
}
