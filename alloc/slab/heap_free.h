/* heap_free.h: frees into a heap's slabs, by its own thread and by others. */
#ifndef ALLOC_SLAB_HEAP_FREE_H
#define ALLOC_SLAB_HEAP_FREE_H

#include "alloc/slab/heap.h"

#define OUTGOING_MAX_BYTES (16 * KIB)

/* Smaller objects are not kept, because two threads would come to write the same cache line. */
#define KEPT_MIN_OBJECT_BYTES CACHE_LINE_BYTES
#define KEPT_MAX_BYTES (32 * KIB)
#define KEPT_MAX_COUNT 32
#define KEEPS_PER_SEND 32

NOINLINE void heap_review_slab(struct heap *heap, struct slab *slab);

/* Ends a local free. Release, because another thread may now find the slab empty and reuse it. */
FAST_PATH void heap_count_free(struct heap *heap, struct slab *slab)
{
    if (unlikely(count_down_to_zero(&slab->countdown)))
        heap_review_slab(heap, slab);
}

/*
 * Keeps another heap's object for this thread's next request, which saves both a trip. Only a
 * thread that allocates this size keeps any. The checks expect links to stay within a slab.
 */
FAST_PATH bool heap_try_keep(struct heap *heap, const struct slab *slab, void *object)
{
    unsigned size_class = slab->size_class;
    size_t count = heap->kept_counts[size_class];

    if (unlikely(heap->kept[size_class] == object))
        misuse_not_live(slab, object);
    if (heap->current[size_class] == &empty_slab || slab->stride_bytes < KEPT_MIN_OBJECT_BYTES ||
        count == KEPT_MAX_COUNT || count * slab->stride_bytes >= KEPT_MAX_BYTES ||
        slab->payer != heap->payer || heap_checks)
        return false;
    /* The long way reports a second free, and adopts the slab if its thread has ended. */
    if (++heap->keep_count % KEEPS_PER_SEND == 0 || heap->last_sent == object ||
        load_relaxed(&slab->free_list) == object)
        return false;
    free_list_set_next(object, heap->kept[size_class], false);
    heap->kept[size_class] = object;
    heap->kept_counts[size_class]++;
    return true;
}

FAST_PATH void heap_pop_kept(struct heap *heap, unsigned size_class)
{
    heap->kept[size_class] = free_list_next(heap->kept[size_class], false);
    heap->kept_counts[size_class]--;
}

/* Adds to the batch that is waiting for this slab, if there is one and it has room. */
FAST_PATH bool heap_try_add_outgoing(struct heap *heap, const struct slab *slab, void *object)
{
    struct outgoing *outgoing = &heap->outgoing[slab->size_class];
    uint16_t offset = slab_offset_of(object);

    if (outgoing->slab != slab || outgoing->chain.first == offset ||
        (size_t)outgoing->chain.count * slab->stride_bytes >= OUTGOING_MAX_BYTES)
        return false;
    free_list_set_next(object, (char *)object - offset + outgoing->chain.first, heap_checks);
    outgoing->chain.first = offset;
    outgoing->chain.count++;
    return true;
}

/* Frees into a slab that is not local to `heap`. If that is NULL, the free is not batched. */
void heap_free_remote(struct heap *heap, struct slab *slab, void *object);

/* Sends the kept objects home too. */
void heap_send_outgoing(struct heap *heap);

#endif
