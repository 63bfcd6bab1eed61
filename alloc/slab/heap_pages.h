/*
 * heap_pages.h: a heap's cache of spans, which stands between it and the span lock.
 *
 * It keeps freed spans whole, as many as the heap has shown that it misses, and a growing heap
 * fills it in batches. Callers are inside the heap. Spans are paid for, unless a call says not.
 */
#ifndef ALLOC_SLAB_HEAP_PAGES_H
#define ALLOC_SLAB_HEAP_PAGES_H

#include "alloc/slab/heap.h"

/* The memory that this thread has had to find, and has not yet made up for with a trim. */
INTERNAL THREAD_LOCAL size_t wanted_bytes;

FAST_PATH unsigned span_bin(size_t bytes)
{
    return CGM_DEBUG ? step_of(bytes / PAGE_BYTES) : size_class_by_step[bytes / PAGE_BYTES];
}

/* Under a limit, spans are not rounded up to their bin's size, so the first may be too short. */
FAST_PATH bool heap_has_span(const struct heap *heap, unsigned bin, size_t bytes)
{
    return heap->spans.freed[bin] != NULL && likely(heap->spans.freed[bin]->bytes >= bytes);
}

FAST_PATH struct span *heap_pop_span(struct heap *heap, unsigned bin, bool checked)
{
    struct span *span = heap->spans.freed[bin];

    heap->spans.freed[bin] = span->next;
    heap->spans.freed_bytes -= span->bytes;
    if (checked && bin != SLAB_BIN && !poison_is_intact(span->start, poisoned_bytes(span->bytes)))
        report_misuse("write after free to", span->start, span->tag);
    return span;
}

FAST_PATH bool heap_has_room_for(const struct heap *heap, const struct span *span)
{
    return heap->spans.freed_bytes + span->bytes <= heap->spans.allowance_bytes;
}

FAST_PATH void heap_push_span(struct heap *heap, unsigned bin, struct span *span)
{
    span->next = heap->spans.freed[bin];
    heap->spans.freed[bin] = span;
    heap->spans.freed_bytes += span->bytes;
}

/* Raises the allowance for it if need be. If it may not, gives the span back. */
void heap_keep_span(struct heap *heap, unsigned bin, struct span *span);

/* Gives back the freed spans. Those that are missed raise the allowance. */
void heap_spill_spans(struct heap *heap);

struct span *heap_take_span(struct heap *heap, size_t bytes, size_t alignment,
                            struct shortage *shortage);
struct span *heap_take_slab_span(struct heap *heap, bool *is_paid, struct shortage *shortage);

/* The slab is empty and on no list. `ours` may be of another arena, or NULL. */
void heap_release_slab(struct heap *ours, struct slab *slab);

/* After frees in bulk: a heap that has never missed a span keeps none. */
void heap_rest_spans(struct heap *heap);

/* Both make the cache as new. The second, for a heap that a fork tore, loses its spans. */
void heap_give_back_spans(struct heap *heap);
void heap_forget_spans(struct heap *heap);

#endif
