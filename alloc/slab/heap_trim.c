#include "alloc/slab/heap_trim.h"

#include "alloc/slab/heap_free.h"
#include "alloc/slab/slab_purge.h"

#include <string.h>

static void release_all(struct heap *ours, struct heap *heap, struct list slabs)
{
    for (struct link *next, *link = slabs.first; link != NULL; link = next) {
        next = link->next;
        heap_release_slab(ours, heap, CONTAINER_OF(link, struct slab, link));
    }
}

/*
 * Under the lock. Finds the slabs that a remote free emptied without knowing. At a countdown of
 * 0, the heap's thread is on its way to heap_review_slab, and the slab is left to it.
 */
static void unlist_empty(struct heap *heap, struct list *emptied)
{
    for (unsigned size_class = 0; size_class < SIZE_CLASS_COUNT; size_class++) {
        for (struct link *next, *link = heap->listed[size_class].first; link != NULL; link = next) {
            struct slab *slab = CONTAINER_OF(link, struct slab, link);
            uint32_t countdown = load_acquire(&slab->countdown);

            next = link->next;
            if (countdown != 0 && heap_file_slab(heap, slab, countdown))
                list_append(emptied, link);
        }
    }
}

void heap_rest(struct heap *heap)
{
    struct list emptied = {0};

    heap_return_objects(heap);
    heap_lock(heap);
    for (unsigned size_class = 0; size_class < SIZE_CLASS_COUNT; size_class++) {
        struct slab *slab = heap->current[size_class];

        if (heap_retire_current(heap, size_class))
            list_append(&emptied, &slab->link);
    }
    unlist_empty(heap, &emptied);
    heap_unlock(heap);
    release_all(heap, heap, emptied);
}

void heap_release_empty(struct heap *heap)
{
    struct list emptied = {0};

    heap_lock(heap);
    unlist_empty(heap, &emptied);
    heap_unlock(heap);
    release_all(NULL, heap, emptied);
    if (heap != heap->orphanage)
        span_cache_flush(&heap->span_cache);
}

void heap_purge(struct heap *heap, bool is_held, unsigned share)
{
    heap_lock(heap);
    for (unsigned size_class = 0; size_class < SIZE_CLASS_COUNT; size_class++) {
        for (struct link *link = heap->listed[size_class].first; link != NULL; link = link->next) {
            struct slab *slab = CONTAINER_OF(link, struct slab, link);

            if (slab_out_count(slab) * share <= slab->capacity)
                slab_purge(slab, is_held || load_relaxed(&heap->is_abandoned));
        }
    }
    heap_unlock(heap);
}

/* Between a heap, whose lock is held, and its orphanage. */
static void move_listed(struct heap *from, struct heap *to)
{
    heap_lock(from->orphanage);
    for (unsigned size_class = 0; size_class < SIZE_CLASS_COUNT; size_class++) {
        for (struct slab *slab; (slab = heap_unlist_first(from, size_class, true)) != NULL;) {
            store_relaxed(&slab->local_heap, NULL);
            store_release(&slab->heap, to);
            heap_list_slab(to, slab);
        }
    }
    heap_unlock(from->orphanage);
}

static void lock_and_move_listed(struct heap *heap, struct heap *from, struct heap *to)
{
    heap_lock(heap);
    move_listed(from, to);
    heap_unlock(heap);
}

void heap_purge_orphans(struct heap *heap)
{
    lock_and_move_listed(heap, heap->orphanage, heap);
    heap_purge(heap, true, 1);
    lock_and_move_listed(heap, heap, heap->orphanage);
}

void heap_abandon(struct heap *heap)
{
    heap_rest(heap);
    heap_lock(heap);
    move_listed(heap, heap->orphanage);
    store_relaxed(&heap->is_abandoned, true);
    heap_unlock(heap);
    span_cache_flush(&heap->span_cache);
    heap->slabs_gained = 0;
    heap->grown_bytes = 0;
    heap->large_grown_bytes = 0;
    memset(heap->adoption_counts, 0, sizeof(heap->adoption_counts));
}
