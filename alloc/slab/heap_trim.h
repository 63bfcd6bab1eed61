/*
 * heap_trim.h: the stages by which free memory leaves a heap. A trim decides where, and how far.
 *
 *   at hand -> listed on the heap's shelf -> the arena's orphans -> purged
 *
 * An empty slab is released at any stage. Each stage subtracts its work from `*effort`, in units
 * of about a quarter of a microsecond, and stops when that is spent.
 */
#ifndef ALLOC_SLAB_HEAP_TRIM_H
#define ALLOC_SLAB_HEAP_TRIM_H

#include "alloc/slab/heap.h"

#define STEP_EFFORT 8192 /* About two milliseconds at worst. */
#define EFFORT_TO_EMPTY 1024
#define EFFORT_TO_RETURN 8
#define EFFORT_TO_PURGE 384
#define EFFORT_TO_MOVE 1

/* Where one slab has no empty page, a step expects few in the next. */
#define EFFORT_IN_VAIN 4096

/* Which listed slabs go on. A slab is stale if its objects are as a former look found them. */
enum slab_choice {
    EVERY_SLAB,
    STALE_SLABS,
    STALE_SPARSE_SLABS
};

/*
 * From inside the heap, whose holder has freed this much more than it allocated. If that is a lot,
 * it may be about to sleep, so from now on each slab that empties is released.
 */
void heap_rest(struct heap *heap, size_t freed_bytes);

/* From inside the heap. Gives up all that is at hand, and makes the heap cold. */
void heap_empty(struct heap *heap, int64_t *effort);

/* For a heap that a fork caught busy: drops what may be torn. */
void heap_recover(struct heap *heap);

/* The rest need RANK_TRIM. This one says whether any slab would go, and needs no heap. */
bool shelf_has_slabs_to_give(struct shelf *shelf, enum slab_choice choice);

/* For a heap that has been taken. */
void heap_disown_slabs(struct heap *heap, enum slab_choice choice, int64_t *effort);

void arena_purge_orphans(struct arena *arena, enum slab_choice choice, int64_t *effort);

#endif
