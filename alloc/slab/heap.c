#include "alloc/slab/heap.h"

/*
 * A full slab is listed again after this share of it, or this many objects, is freed: enough
 * that switching to it pays, and soon enough that those objects are still in the CPU's cache.
 */
#define RELIST_SHARE 8
#define RELIST_MAX_OBJECTS 32

struct slab empty_slab;

#define FOUR(value) value, value, value, value

struct heap no_heap = {
    .ready.owner = OWNER_NOBODY,
    .current = {FOUR(&empty_slab), FOUR(&empty_slab), FOUR(&empty_slab), FOUR(&empty_slab),
                FOUR(&empty_slab), FOUR(&empty_slab), FOUR(&empty_slab), FOUR(&empty_slab)},
};

static enum lock_rank rank_of(const struct heap *heap)
{
    return heap->orphanage == heap ? RANK_ORPHANAGE : RANK_HEAP;
}

void heap_lock(struct heap *heap)
{
    lock_take(&heap->lock, rank_of(heap));
}

void heap_unlock(struct heap *heap)
{
    lock_release(&heap->lock, rank_of(heap));
}

static bool has_freed_objects(const struct slab *slab)
{
    return load_relaxed(&slab->free_list) != NULL ||
           chain_unpack(load_relaxed(&slab->remote)).count != 0;
}

void heap_list_slab(struct heap *heap, struct slab *slab)
{
    lock_assert_held(rank_of(heap));
    if (slab->is_listed)
        return;
    slab->is_listed = true;
    store_relaxed(&heap->listed_count, load_relaxed(&heap->listed_count) + 1);

    /* What this thread freed is still in the CPU's cache, so that slab goes first. */
    if (load_relaxed(&slab->local_heap) == heap && has_freed_objects(slab))
        list_prepend(&heap->listed[slab->size_class], &slab->link);
    else
        list_append(&heap->listed[slab->size_class], &slab->link);
    store_relaxed(&heap->listed_classes,
                  load_relaxed(&heap->listed_classes) | 1U << slab->size_class);
}

void heap_unlist_slab(struct heap *heap, struct slab *slab)
{
    lock_assert_held(rank_of(heap));
    if (!slab->is_listed)
        return;
    slab->is_listed = false;
    store_relaxed(&heap->listed_count, load_relaxed(&heap->listed_count) - 1);
    list_remove(&heap->listed[slab->size_class], &slab->link);
    if (heap->listed[slab->size_class].first == NULL)
        store_relaxed(&heap->listed_classes,
                      load_relaxed(&heap->listed_classes) & ~(1U << slab->size_class));
}

struct slab *heap_unlist_first(struct heap *heap, unsigned size_class, bool may_carve)
{
    for (struct link *link = heap->listed[size_class].first; link != NULL; link = link->next) {
        struct slab *slab = CONTAINER_OF(link, struct slab, link);

        if (may_carve || has_freed_objects(slab)) {
            heap_unlist_slab(heap, slab);
            return slab;
        }
    }
    return NULL;
}

/* Like a lock, it costs no atomic operation until the process has a second thread. */
static uint64_t exchange_remote(struct slab *slab, uint64_t word)
{
    if (!host_is_single_threaded())
        return atomic_exchange_explicit(&slab->remote, word, memory_order_acq_rel);

    uint64_t former = load_relaxed(&slab->remote);

    store_relaxed(&slab->remote, word);
    return former;
}

uint32_t slab_collect(struct slab *slab, enum remote_mode mode)
{
    struct chain chain = chain_unpack(exchange_remote(slab, remote_empty(mode)));

    if (chain.count != 0) {
        free_list_set_next(slab_object_at(slab, chain.last), load_relaxed(&slab->free_list),
                           heap_checks);
        store_release(&slab->free_list, slab_object_at(slab, chain.first));
    }
    return load_acquire(&slab->countdown) + load_relaxed(&slab->uncounted) - chain.count -
           (chain.mode == REMOTE_CURRENT);
}

void heap_make_current(struct heap *heap, struct slab *slab)
{
    store_relaxed(&slab->countdown, slab_collect(slab, REMOTE_CURRENT) + 1);
    store_relaxed(&slab->uncounted, 0);
    slab->out_at_purge = 0;
    store_release(&slab->heap, heap);
    store_relaxed(&slab->local_heap, heap);
    heap->current[slab->size_class] = slab;
}

bool heap_set_aside(struct heap *heap, struct slab *slab)
{
    uint32_t out = slab_collect(slab, REMOTE_FIRST);
    bool has_room = load_relaxed(&slab->free_list) != NULL || slab_can_carve(slab);
    uint32_t relist_count =
        (uint32_t)min_u64((out + RELIST_SHARE - 1) / RELIST_SHARE, RELIST_MAX_OBJECTS);
    uint32_t countdown = has_room ? out : relist_count;

    store_relaxed(&slab->countdown, countdown);
    store_relaxed(&slab->uncounted, out - countdown);
    store_relaxed(&slab->local_heap, heap);
    if (out != 0 && has_room)
        heap_list_slab(heap, slab);
    return out == 0;
}

bool heap_retire_current(struct heap *heap, unsigned size_class)
{
    struct slab *slab = heap->current[size_class];

    heap->current[size_class] = &empty_slab;
    return slab != &empty_slab && heap_set_aside(heap, slab);
}

bool heap_file_slab(struct heap *heap, struct slab *slab, uint32_t countdown)
{
    struct chain remote = chain_unpack(load_acquire(&slab->remote));

    if (countdown + load_relaxed(&slab->uncounted) != remote.count) {
        heap_list_slab(heap, slab);
        return false;
    }
    heap_unlist_slab(heap, slab);
    return true;
}

void heap_release_slab(struct heap *ours, struct heap *heap, struct slab *slab)
{
    struct span *span = slab_destroy(slab, !load_relaxed(&heap->is_abandoned));

    stat_add(heap_stats(ours), STAT_SLAB_BYTES, -(int64_t)SLAB_BYTES);
    if (span != NULL)
        span_cache_put(&heap->span_cache, SLAB_BIN, span);
}
