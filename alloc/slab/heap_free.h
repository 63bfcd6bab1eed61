/* heap_free.h: frees into a heap's slabs, by its own thread and by others. */
#ifndef ALLOC_SLAB_HEAP_FREE_H
#define ALLOC_SLAB_HEAP_FREE_H

#include "alloc/slab/heap.h"

#define OUTGOING_MAX_BYTES (16 * KIB)

NOINLINE void heap_review_slab(struct heap *heap, struct slab *slab);

/* Ends a local free. Release, because another thread may now find the slab empty and reuse it. */
FAST_PATH void heap_count_free(struct heap *heap, struct slab *slab)
{
    if (unlikely(count_down_to_zero(&slab->countdown)))
        heap_review_slab(heap, slab);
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

/* Frees into a slab of any heap. The thread holds `heap`. */
FAST_PATH void heap_free(struct heap *heap, struct slab *slab, void *object)
{
    if (load_relaxed(&slab->local_heap) == heap) {
        void *first = load_relaxed(&slab->free_list);

        if (first == object)
            misuse_not_live(slab, object);
        slab_push(slab, object, first, heap_checks);
        heap_count_free(heap, slab);
    } else if (!heap_try_add_outgoing(heap, slab, object)) {
        heap_free_remote(heap, slab, object);
    }
}

void heap_send_outgoing(struct heap *heap);

/* Sends home the objects in the ready lists and the outgoing batches. */
void heap_return_objects(struct heap *heap);

/* The same for the lists that a long run of frees has passed by. They would keep many slabs. */
void heap_return_stale(struct heap *heap);

#endif
