#include "alloc/object/thread.h"

#include "accounting/charge.h"
#include "accounting/stock/drain.h"
#include "accounting/stock/home.h"
#include "alloc/slab/heap_free.h"
#include "alloc/slab/heap_trim.h"
#include "base/meta.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>

/*
 * A heap touches a page for each size class, which is most of what a small thread costs. So where
 * there are many threads, a new one must show that it is busy. With few, each gets a heap at once,
 * which keeps their objects on separate cache lines.
 */
#define FEW_THREADS 64
#define CALLS_UNTIL_HEAP 100

static struct byte_stock no_stock = {.heap = &no_heap};

struct thread no_thread = {.stocks.table = &no_stock};

THREAD_LOCAL struct thread *this_thread = &no_thread;
THREAD_LOCAL struct byte_stock *this_stock = &no_stock;
static THREAD_LOCAL cgm_group last_group; /* 0 until the thread has ended. */

static struct { /* Written under RANK_THREADS. */
    struct thread *first;
    struct thread *first_idle;
    size_t busy_count;
} pool;

/* Written at start-up. Without a key, ended threads keep their records. */
static pthread_key_t exit_key;
static bool has_exit_key;

/* Without the pool's lock, since joining the drains may wait for an exact read. */
static struct thread *create_record(void)
{
    struct thread *thread = meta_alloc(sizeof(*thread));

    if (thread == NULL)
        return NULL;
    if (!thread_stock_init(&thread->stocks, &no_heap)) {
        meta_free(thread, sizeof(*thread));
        return NULL;
    }
    stat_register(&thread->stat_deltas);
    drain_register(&thread->stocks);
    return thread;
}

static void add_to_idle(struct thread *thread)
{
    HOLD_LOCK(RANK_THREADS);
    thread->next_idle = pool.first_idle;
    pool.first_idle = thread;
    pool.busy_count--;
}

static struct thread *take_record(struct obj_cgroup *objcg)
{
    global_lock(RANK_THREADS);
    struct thread *thread = pool.first_idle;

    if (thread != NULL) {
        pool.first_idle = thread->next_idle;
    } else {
        global_unlock(RANK_THREADS);
        thread = create_record();
        if (thread == NULL)
            return NULL;
        global_lock(RANK_THREADS);
        thread->next = pool.first;
        pool.first = thread;
    }
    thread->calls_until_heap = ++pool.busy_count > FEW_THREADS ? CALLS_UNTIL_HEAP : 0;
    global_unlock(RANK_THREADS);
    thread_stock_switch(&thread->stocks, objcg);
    return thread;
}

cgm_group thread_default_group(void)
{
    return last_group != 0 && group_exists(last_group) ? last_group : this_home.group;
}

static struct thread *take_first_record(void)
{
    AUTO_PUT struct obj_cgroup *objcg = NULL;

    debug_assert(this_home.group != 0);
    home_ensure_joined();
    /* Falls back on home if the group is removed at this very moment. */
    if (obj_cgroup_open(thread_default_group(), &objcg) != 0 &&
        obj_cgroup_open(this_home.group, &objcg) != 0)
        return NULL;
    return take_record(objcg);
}

/* Counts a call that could have used a heap. True once the thread has earned one. */
static bool is_busy(struct thread *thread)
{
    if (thread->calls_until_heap == 0)
        return true;
    thread->calls_until_heap--;
    return false;
}

static void set_user(struct thread *thread, struct heap *heap, owner_id user)
{
    struct byte_stock *stock = thread_stock_place(&thread->stocks, heap->user);

    if (stock->heap == heap)
        stock->heap = &no_heap;
    heap->user = user;
}

/* A heap that is not cold keeps its payer, so the payer is asked only from inside. */
static void end_lease(struct thread *thread, struct heap *heap)
{
    set_user(thread, heap, OWNER_NONE);
    if (heap->arena->payer != OWNER_NONE && heap_enter_if_warm(heap)) {
        if (payer_is_dying(heap->arena->payer))
            heap_empty(heap, &(int64_t){INT64_MAX});
        heap_leave(heap);
    }
    thread->leases[heap->arena->place] = NULL;
    heap_return(heap);
}

struct heap *thread_lease(struct thread *thread, struct arena *arena, struct shortage *shortage)
{
    shortage->limit = CGM_REFUSED_BY_OS;
    if (arena == NULL)
        return NULL;

    struct heap *heap = thread->leases[arena->place];

    if (heap != NULL && heap->arena == arena)
        return heap;
    if (heap != NULL)
        end_lease(thread, heap);
    return thread->leases[arena->place] = heap_borrow(arena, thread);
}

/* A superseded owner's stock gets no heap, so that realloc's short cut misses, and moves on. */
void thread_settle_lease(struct thread *thread, struct heap *heap, owner_id owner)
{
    struct byte_stock *stock = thread_stock_place(&thread->stocks, owner);
    owner_id payer = heap->arena->payer;

    if (!is_busy(thread) || payer_is_dying(payer)) {
        end_lease(thread, heap);
        return;
    }
    if (heap->arena->cache != NULL || stock->owner != owner ||
        obj_cgroup_is_superseded(obj_cgroup_at(owner)))
        return;
    if (payer != OWNER_NONE) {
        set_user(thread, heap, owner);
        heap->is_for_a_scope = obj_cgroup_at(payer)->group != this_home.group;
    }
    stock->heap = heap;
}

struct heap *thread_shared_heap(struct thread *thread)
{
    struct heap *heap = thread->leases[shared_arena.place];

    if (heap != NULL || thread == &no_thread || !is_busy(thread))
        return heap;
    heap = thread_lease(thread, &shared_arena, &(struct shortage){0});
    /* Or threads that only free would all mark no_heap busy, on one cache line. */
    if (heap != NULL && thread == this_thread && owner_payer(this_stock->owner) == OWNER_NONE)
        thread_settle_lease(thread, heap, this_stock->owner);
    return heap;
}

void thread_leave_tenant(struct thread *thread, owner_id owner)
{
    struct heap *heap = this_stock->heap;

    if (heap->is_for_a_scope && heap->arena->payer != owner_payer(owner))
        end_lease(thread, heap);
}

void thread_end_dying_leases(struct thread *thread)
{
    for (unsigned place = 0; place < PLACE_COUNT; place++) {
        struct heap *heap = thread->leases[place];

        if (heap == NULL || heap->arena->payer == OWNER_NONE || !heap_enter_if_warm(heap))
            continue;

        bool is_dying = payer_is_dying(heap->arena->payer);

        heap_leave(heap);
        if (is_dying)
            end_lease(thread, heap);
    }
}

void thread_visit_heaps(struct thread *thread, void (*visit)(struct heap *))
{
    for (unsigned place = 0; place < PLACE_COUNT; place++) {
        struct heap *heap = thread->leases[place];

        if (heap != NULL && heap_enter_if_warm(heap)) {
            visit(heap);
            heap_leave(heap);
        }
    }
}

void thread_return(struct thread *thread)
{
    home_ensure_joined();
    thread_visit_heaps(thread, heap_send_outgoing);
    for (unsigned place = 0; place < PLACE_COUNT; place++) {
        if (thread->leases[place] != NULL)
            end_lease(thread, thread->leases[place]);
    }
    thread_stock_empty(&thread->stocks);
    add_to_idle(thread);
}

static void bind(struct thread *thread)
{
    this_thread = thread;
    this_deltas = &thread->stat_deltas;
    this_task.stocks = &thread->stocks;
    thread_stock_bind(&thread->stocks, &this_stock);
}

void thread_release(void)
{
    struct thread *thread = this_thread;

    thread_stock_bind(&thread->stocks, &thread->stocks.parked);
    this_stock = &no_stock;
    this_thread = &no_thread;
    this_deltas = NULL;
    this_task.stocks = NULL;
    thread_return(thread);
}

/* pthread_setspecific may allocate, so the record comes first, and no budget may refuse it. */
static void arm_exit(struct thread *thread)
{
    int saved_errno = errno;

    this_task.nofail_depth++;
    if (has_exit_key)
        pthread_setspecific(exit_key, thread);
    nofail_set_depth(this_task.nofail_depth - 1);
    errno = saved_errno;
}

/* Asks to be called again in the next round, so that other destructors keep the thread's group. */
static void on_thread_exit(void *argument)
{
    struct thread *thread = argument;

    if (thread->exit_rounds_left-- > 0) {
        arm_exit(thread);
        return;
    }
    last_group = group_survivor(obj_cgroup_slot(thread_stock_objcg(&thread->stocks)));
    thread_release();
}

void thread_watch_exits(void)
{
    has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0;
}

static void keep(struct thread *thread, unsigned exit_rounds)
{
    bind(thread);
    thread->exit_rounds_left = exit_rounds;
    arm_exit(thread);
}

/* We let go before the last round of destructors, because sanitizers end the thread in it. */
void thread_adopt(struct thread *thread)
{
    /* A signal handler that allocates may have come first. */
    if (this_thread != &no_thread)
        thread_release();
    keep(thread, PTHREAD_DESTRUCTOR_ITERATIONS - 2);
}

struct thread *thread_if_possible(void)
{
    if (likely(this_thread != &no_thread))
        return this_thread;
    if (last_group != 0)
        return NULL;

    struct thread *thread = take_first_record();

    /* We did not see this thread start, so it may be in its destructors already. */
    if (thread != NULL)
        keep(thread, 0);
    return thread;
}

struct thread_use thread_find(void)
{
    bool borrows = last_group != 0;
    struct thread *thread = borrows ? take_first_record() : thread_if_possible();

    if (thread == NULL)
        task_refuse(CGM_REFUSED_BY_OS, 0);
    else if (borrows)
        bind(thread);
    return (struct thread_use){thread, borrows && thread != NULL};
}

struct thread *thread_keep(void)
{
    struct thread_use use = thread_begin();

    if (use.is_borrowed)
        keep(use.thread, 0);
    return use.thread;
}

/* A new thread starts in its creator's group, unless memory.inherit sends it further up. */
static struct thread *take_record_for_child(struct obj_cgroup *creator)
{
    uint32_t slot = group_for_new_thread(obj_cgroup_slot(creator));
    AUTO_PUT struct obj_cgroup *outside = NULL;

    if (slot == obj_cgroup_slot(creator))
        return take_record(creator);
    return obj_cgroup_open_survivor(slot, &outside) == 0 ? take_record(outside) : NULL;
}

struct thread *thread_prepare(void)
{
    struct thread_use use = thread_begin();

    if (use.thread == NULL)
        return NULL;
    home_ensure_joined();

    struct thread *thread = take_record_for_child(thread_stock_objcg(&use.thread->stocks));

    thread_end(use);
    return thread;
}

void threads_lock_all(void)
{
    global_lock(RANK_CACHES);
    global_lock(RANK_THREADS);
    global_lock(RANK_ARENAS);
    shelves_lock_all();
    global_lock(RANK_SPANS);
    purge_wait_for_others();
}

void threads_unlock_all(void)
{
    global_unlock(RANK_SPANS);
    shelves_unlock_all();
    global_unlock(RANK_ARENAS);
    global_unlock(RANK_THREADS);
    global_unlock(RANK_CACHES);
}

/* The heaps of the threads that vanished stay as they are, since emptying would copy pages. */
void threads_reset_after_fork(void)
{
    pool.first_idle = NULL;
    for (struct thread *thread = pool.first; thread != NULL; thread = thread->next) {
        if (thread == this_thread)
            continue;
        for (unsigned place = 0; place < PLACE_COUNT; place++) {
            struct heap *heap = thread->leases[place];

            if (heap != NULL && heap_is_busy(heap))
                heap_recover(heap);
            if (heap != NULL)
                heap_return(heap);
            thread->leases[place] = NULL;
        }
        add_to_idle(thread);
    }
    pool.busy_count = this_thread != &no_thread;
}
