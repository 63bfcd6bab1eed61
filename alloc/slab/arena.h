/*
 * arena.h: all the heaps of one payer.
 *
 * Small tenants use the shared arena, where a busy thread holds one heap for life. A tenant with
 * slabs of its own has an arena, whose heaps a thread holds only while it works for that tenant. So
 * there are no more of them than threads that were in it at once, and an idle one can be trimmed
 * by anybody.
 *
 * Arenas and heaps are never freed. A payer's number is reused only for another payer, which
 * takes over the arena, empty by then. A `holder` is any address that stands for a thread.
 */
#ifndef ALLOC_SLAB_ARENA_H
#define ALLOC_SLAB_ARENA_H

#include "alloc/slab/heap.h"

struct arena {
    struct heap orphanage; /* Keeps the abandoned heaps' slabs with room. Nobody holds it. */
    struct list
        idle; /* Heaps that nobody holds, abandoned ones last. Under the orphanage's lock. */

    /* These lists only grow. Release publishes a new first element. */
    struct heap *_Atomic first_heap;
    struct cache_shelf *_Atomic first_shelf;
    struct arena *_Atomic next;
};

INTERNAL struct arena shared_arena; /* The first of all. */

/* NOLINTBEGIN(bugprone-macro-parentheses): the first argument is declared here. */
#define FOR_EACH_ARENA(arena)                                                                      \
    for (struct arena *arena = &shared_arena; arena != NULL; arena = load_acquire(&arena->next))

#define FOR_EACH_HEAP(heap, arena)                                                                 \
    for (struct heap *heap = load_acquire(&(arena)->first_heap); heap != NULL; heap = heap->next)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Returns `*place`, after making an arena there if it has none. NULL if there is no memory. */
struct arena *arena_open(struct arena *_Atomic *place, owner_id payer);

/* Takes `preferred` if that is an idle heap of this arena. NULL if there is no memory. */
struct heap *arena_take_heap(struct arena *arena, const void *holder, struct heap *preferred);

enum parting {
    PARTING_FOR_NOW, /* The heap stays whole for the next holder, unless the payer is dying. */
    PARTING_AT_EXIT, /* Likewise if it is small, and few others wait. */
    PARTING_FOR_GOOD /* It is abandoned. */
};

void arena_return_heap(struct heap *heap, enum parting parting);

/*
 * The first releases empty slabs and cached spans, and the second the empty pages of the other
 * slabs. Neither can reach the current slabs of heaps that other threads hold.
 */
void arena_release_empty(struct arena *arena, const void *holder);
void arena_purge(struct arena *arena, const void *holder);

/* Around fork: every lock from the arenas' to the span lock. */
void arenas_lock_all(void);
void arenas_unlock_all(void);

/* In the child: takes back the heaps of the threads that vanished. */
void arena_reset_after_fork(struct arena *arena, const void *survivor);

#endif
