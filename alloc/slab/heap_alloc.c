#include "alloc/slab/heap_alloc.h"

#include "alloc/slab/heap_free.h"
#include "alloc/slab/heap_pages.h"

static struct slab *new_slab(struct heap *heap, unsigned size_class, owner_id owner,
                             cgm_refusal *refusal)
{
    size_t bytes = size_class_bytes[size_class];
    struct slab_plan plan = {bytes, bytes, owner, .payer = heap->payer};
    struct span *span = heap_take_slab_span(heap, &plan.is_cached, refusal);
    struct slab *slab = span == NULL ? NULL : slab_create(span, plan, refusal);

    if (slab == NULL)
        return NULL;
    stat_add(heap_stats(heap), STAT_SLAB_BYTES, SLAB_BYTES);
    heap->slabs_gained++;
    slab->size_class = (uint8_t)size_class;
    store_relaxed(&slab->countdown, 1);
    store_relaxed(&slab->remote, remote_empty(REMOTE_CURRENT));
    store_release(&slab->heap, heap);
    store_relaxed(&slab->local_heap, heap);
    compiler_barrier();
    heap->current[size_class] = slab;
    return slab;
}

static bool replenish(struct slab *slab)
{
    if (load_relaxed(&slab->free_list) != NULL)
        return true;
    if (chain_unpack(load_relaxed(&slab->remote)).count == 0)
        return false;
    store_relaxed(&slab->countdown, slab_collect(slab, REMOTE_CURRENT) + 1);
    return true;
}

/* Swaps the spent current slab for a listed one, an orphan, or none. */
static void switch_slab(struct heap *heap, unsigned size_class, bool may_carve)
{
    struct slab *spent = heap->current[size_class];
    struct heap *orphanage = heap->orphanage;

    heap_lock(heap);
    /* Remote frees can empty it at the last moment. */
    struct slab *slab = heap_retire_current(heap, size_class)
                            ? spent
                            : heap_unlist_first(heap, size_class, may_carve);

    if (slab != NULL)
        heap_make_current(heap, slab);
    else
        heap->adoption_counts[size_class] = 0;
    if (slab == NULL && (load_relaxed(&orphanage->listed_classes) >> size_class & 1) != 0) {
        heap_lock(orphanage);
        slab = heap_unlist_first(orphanage, size_class, may_carve);
        if (slab != NULL)
            heap_make_current(heap, slab);
        heap->slabs_gained += slab != NULL;
        heap_unlock(orphanage);
    }
    heap_unlock(heap);
}

SLOW_PATH static bool reuse_at_limit(struct heap *heap, unsigned size_class)
{
    switch_slab(heap, size_class, false);
    return replenish(heap->current[size_class]);
}

static bool refill(struct heap *heap, unsigned size_class, owner_id owner, cgm_refusal *refusal)
{
    while (!replenish(heap->current[size_class])) {
        if (slab_can_carve(heap->current[size_class]))
            return slab_carve(heap->current[size_class], refusal) ||
                   reuse_at_limit(heap, size_class);
        switch_slab(heap, size_class, true);
        if (heap->current[size_class] == &empty_slab &&
            new_slab(heap, size_class, owner, refusal) == NULL)
            return false;
    }
    return true;
}

/* The checks must see every free, and a limit must be able to get every empty page back. */
static void give_lists_to(struct heap *heap, owner_id owner)
{
    if (heap_checks || payer_is_thrifty(heap->payer))
        owner = OWNER_NONE;
    if (heap->ready.owner != owner && heap->ready.owner != OWNER_NONE)
        heap_return_objects(heap);
    heap->ready.owner = owner;
}

/* The list is empty, and the slab is current. A fork between two of these stores only leaks. */
static void fill_list(struct ready_lists *ready, struct slab *slab)
{
    void *first = load_relaxed(&slab->free_list);

    store_relaxed(&slab->free_list, NULL);
    store_relaxed(&slab->countdown, slab_carved_count(slab) + 1);
    ready->room[slab->size_class] =
        (int64_t)min_u64(READY_ROOM_OBJECTS, (uint32_t)READY_ROOM_BYTES / slab->stride_bytes);
    ready->object_bytes[slab->size_class] = slab->stride_bytes;
    store_release(&ready->first[slab->size_class], first);
}

bool heap_refill(struct heap *heap, unsigned size_class, owner_id owner, cgm_refusal *refusal)
{
    if (ready_first(&heap->ready, size_class, owner) != NULL)
        return true;
    if (!refill(heap, size_class, owner, refusal))
        return false;

    struct slab *slab = heap->current[size_class];

    if (load_relaxed(&slab->owner) != owner)
        return true;
    if (heap->ready.owner != owner)
        give_lists_to(heap, owner);
    if (heap->ready.owner == owner)
        fill_list(&heap->ready, slab);
    return true;
}

void *heap_take(struct heap *heap, unsigned size_class, owner_id owner, cgm_refusal *refusal)
{
    if (!heap_refill(heap, size_class, owner, refusal))
        return NULL;

    void *object = ready_first(&heap->ready, size_class, owner);

    if (object != NULL) {
        ready_pop(&heap->ready, size_class, object);
        return object;
    }

    struct slab *slab = heap->current[size_class];
    owner_id slab_owner = load_relaxed(&slab->owner);

    /* Once tenants share slabs here, lists for one of them only hide objects from the others. */
    if (slab_owner != owner && slab_owner == heap->ready.owner)
        heap_return_objects(heap);
    object = load_relaxed(&slab->free_list);
    if (!slab_admit(slab, owner, refusal))
        return NULL;
    if (heap_checks)
        misuse_check_reuse(slab, object);
    slab_set_owner(slab, object, owner);
    slab_pop(slab, object, heap_checks);
    if (heap_checks)
        misuse_mark_live(object);
    return object;
}
