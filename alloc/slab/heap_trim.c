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

/* Both locks are held. A free that needs the slab's lock waits for the heap's meanwhile. */
static void purge_orphan(struct heap *heap, struct slab *slab)
{
    store_release(&slab->heap, heap);
    heap_unlock(heap->orphanage);
    slab_purge(slab, true);
    heap_lock(heap->orphanage);
    store_release(&slab->heap, heap->orphanage);
}

/* Each in turn goes from the front of its list to the back, so other threads miss only that one. */
void heap_purge_orphans(struct heap *heap)
{
    struct heap *orphanage = heap->orphanage;

    heap_lock(heap);
    heap_lock(orphanage);
    for (unsigned size_class = 0; size_class < SIZE_CLASS_COUNT; size_class++) {
        size_t left = list_length(&orphanage->listed[size_class]);
        struct slab *slab;

        while (left-- != 0 && (slab = heap_unlist_first(orphanage, size_class, true)) != NULL) {
            if (slab_is_worth_purging(slab))
                purge_orphan(heap, slab);
            heap_list_slab(orphanage, slab);
        }
    }
    heap_unlock(orphanage);
    heap_unlock(heap);
}

/* The heap's lock is held. */
static void orphan_listed(struct heap *heap)
{
    heap_lock(heap->orphanage);
    for (unsigned size_class = 0; size_class < SIZE_CLASS_COUNT; size_class++) {
        for (struct slab *slab; (slab = heap_unlist_first(heap, size_class, true)) != NULL;) {
            store_relaxed(&slab->local_heap, NULL);
            store_release(&slab->heap, heap->orphanage);
            heap_list_slab(heap->orphanage, slab);
        }
    }
    heap_unlock(heap->orphanage);
}

void heap_abandon(struct heap *heap)
{
    heap_rest(heap);
    heap_lock(heap);
    orphan_listed(heap);
    store_relaxed(&heap->is_abandoned, true);
    heap_unlock(heap);
    span_cache_flush(&heap->span_cache);
    heap->slabs_gained = 0;
    heap->grown_bytes = 0;
    heap->large_grown_bytes = 0;
    memset(heap->adoption_counts, 0, sizeof(heap->adoption_counts));
}
