#include "alloc/slab/arena.h"

#include "alloc/page/span_purge.h"
#include "alloc/slab/heap_free.h"
#include "alloc/slab/heap_trim.h"
#include "base/meta.h"

#include <string.h>

/* No running thread can use the room in a heap that is passed on, so they are few and small. */
#define PASSED_ON_MAX_HEAPS 8
#define PASSED_ON_MAX_SLABS 64

struct arena shared_arena = {
    .orphanage = {.orphanage = &shared_arena.orphanage, .is_abandoned = true}};

/* Every thread needs that orphanage's lock, so its slabs are purged under this heap's. */
static struct heap purger = {.orphanage = &shared_arena.orphanage};

static struct arena *arena_of(const struct heap *heap)
{
    return CONTAINER_OF(heap->orphanage, struct arena, orphanage);
}

struct arena *arena_open(struct arena *_Atomic *place, owner_id payer)
{
    struct arena *arena = load_acquire(place);

    if (likely(arena != NULL))
        return arena;
    global_lock(RANK_ARENAS);
    arena = load_relaxed(place);
    if (arena == NULL && (arena = meta_alloc(sizeof(*arena))) != NULL) {
        arena->orphanage.payer = payer;
        arena->orphanage.orphanage = &arena->orphanage;
        store_relaxed(&arena->orphanage.is_abandoned, true);
        store_relaxed(&arena->next, load_relaxed(&shared_arena.next));
        store_release(&shared_arena.next, arena);
        store_release(place, arena);
    }
    global_unlock(RANK_ARENAS);
    return arena;
}

static struct heap *create_heap(struct arena *arena, const void *holder)
{
    struct heap *heap = meta_alloc(sizeof(*heap));

    if (heap == NULL)
        return NULL;
    memcpy(heap->current, no_heap.current, sizeof(heap->current));
    heap->payer = arena->orphanage.payer;
    heap->orphanage = &arena->orphanage;
    store_relaxed(&heap->holder, holder);
    store_relaxed(&heap->is_abandoned, true);

    global_lock(RANK_ARENAS);
    span_cache_register(&heap->span_cache, heap->payer);
    stat_register(&heap->stat_deltas);
    heap->next = load_relaxed(&arena->first_heap);
    store_release(&arena->first_heap, heap);
    global_unlock(RANK_ARENAS);
    return heap;
}

/* Takes `heap` if it is idle; failing that, if `any`, the first in line. */
static struct heap *take_idle(struct arena *arena, const void *holder, struct heap *heap, bool any)
{
    heap_lock(&arena->orphanage);
    if (heap->orphanage != &arena->orphanage || load_relaxed(&heap->holder) != NULL)
        heap = any && arena->idle.first != NULL
                   ? CONTAINER_OF(arena->idle.first, struct heap, idle_link)
                   : NULL;
    if (heap != NULL) {
        list_remove(&arena->idle, &heap->idle_link);
        store_relaxed(&heap->holder, holder);
    }
    heap_unlock(&arena->orphanage);
    return heap;
}

static struct heap *take_or_create(struct arena *arena, const void *holder, struct heap *preferred)
{
    struct heap *heap = take_idle(arena, holder, preferred, true);

    return heap != NULL ? heap : create_heap(arena, holder);
}

struct heap *arena_take_heap(struct arena *arena, const void *holder, struct heap *preferred)
{
    struct heap *heap = take_or_create(arena, holder, preferred);

    if (heap == NULL || !load_relaxed(&heap->is_abandoned))
        return heap;

    /* Until it is abandoned, the heap may have slabs of which nothing is paid for yet. */
    if (heap->payer != OWNER_NONE)
        payer_calls.keep(heap->payer);
    heap_lock(heap);
    store_relaxed(&heap->is_abandoned, false);
    heap_unlock(heap);
    return heap;
}

/* Whoever trims a dying payer's arena takes this lock too, so one of us abandons the heap. */
static bool try_make_idle(struct heap *heap)
{
    struct arena *arena = arena_of(heap);

    heap_lock(&arena->orphanage);
    bool may = load_relaxed(&heap->is_abandoned) || !payer_is_dying(heap->payer);

    if (may) {
        store_relaxed(&heap->holder, NULL);
        if (load_relaxed(&heap->is_abandoned))
            list_append(&arena->idle, &heap->idle_link);
        else
            list_prepend(&arena->idle, &heap->idle_link);
    }
    heap_unlock(&arena->orphanage);
    return may;
}

static bool has_few_whole_heaps(struct arena *arena)
{
    size_t count = 0;

    heap_lock(&arena->orphanage);
    for (const struct link *link = arena->idle.first;
         link != NULL && count < PASSED_ON_MAX_HEAPS &&
         !load_relaxed(&CONTAINER_OF(link, struct heap, idle_link)->is_abandoned);
         link = link->next)
        count++;
    heap_unlock(&arena->orphanage);
    return count < PASSED_ON_MAX_HEAPS;
}

/* A heap that stays whole spares the next thread most of its start. */
static bool try_pass_on(struct heap *heap)
{
    if (heap->slabs_gained > PASSED_ON_MAX_SLABS || payer_is_thrifty(heap->payer) ||
        !has_few_whole_heaps(arena_of(heap)))
        return false;
    heap_send_outgoing(heap);
    span_cache_flush(&heap->span_cache);
    return try_make_idle(heap);
}

void arena_return_heap(struct heap *heap, enum parting parting)
{
    if ((parting == PARTING_FOR_NOW || load_relaxed(&heap->is_abandoned)) && try_make_idle(heap))
        return;
    if (parting == PARTING_AT_EXIT && try_pass_on(heap))
        return;
    heap_abandon(heap);
    try_make_idle(heap);
    if (heap->payer != OWNER_NONE)
        payer_calls.let_go(heap->payer);
}

void arena_release_empty(struct arena *arena, const void *holder)
{
    FOR_EACH_HEAP (heap, arena) {
        if (load_relaxed(&heap->holder) == holder)
            heap_rest(heap);
        else if (!load_relaxed(&heap->is_abandoned) &&
                 take_idle(arena, holder, heap, false) != NULL)
            arena_return_heap(heap, PARTING_FOR_GOOD);
    }
    /* Only now, because the objects that one heap returns can empty the slabs of another. */
    FOR_EACH_HEAP (heap, arena)
        heap_release_empty(heap);
    heap_release_empty(&arena->orphanage);
}

void arena_purge(struct arena *arena, const void *holder)
{
    FOR_EACH_HEAP (heap, arena)
        heap_purge(heap, load_relaxed(&heap->holder) == holder, 1);

    if (arena == &shared_arena)
        heap_purge_orphans(&purger);
    else
        heap_purge(&arena->orphanage, false, 1);
}

static void visit_heaps(void (*visit)(struct heap *))
{
    FOR_EACH_ARENA (arena) {
        FOR_EACH_HEAP (heap, arena)
            visit(heap);
    }
    visit(&purger);
    FOR_EACH_ARENA (arena)
        visit(&arena->orphanage);
}

void arenas_lock_all(void)
{
    global_lock(RANK_ARENAS);
    visit_heaps(heap_lock);
    span_cache_lock_all();
    global_lock(RANK_SPANS);
    purge_wait_for_others();
}

void arenas_unlock_all(void)
{
    global_unlock(RANK_SPANS);
    span_cache_unlock_all();
    visit_heaps(heap_unlock);
    global_unlock(RANK_ARENAS);
}

/*
 * A vanished thread's outgoing frees may be half sent, and returning its lists would copy a page
 * for each object. So both are dropped.
 */
void arena_reset_after_fork(struct arena *arena, const void *survivor)
{
    FOR_EACH_HEAP (heap, arena) {
        if (load_relaxed(&heap->holder) != NULL && load_relaxed(&heap->holder) != survivor) {
            memset(heap->outgoing, 0, sizeof(heap->outgoing));
            memset(&heap->ready, 0, sizeof(heap->ready));
            arena_return_heap(heap, PARTING_FOR_GOOD);
        }
    }
}
