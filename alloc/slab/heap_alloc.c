/* heap_alloc.c: finds a free object when the fast path has none. */
#include "alloc/slab/heap_free.h"
#include "alloc/slab/heap_pages.h"

static bool add_slab(struct heap *heap, unsigned size_class, owner_id owner,
                     struct shortage *shortage)
{
    shortage->limit = CGM_REFUSED_NOTHING;
    if (size_class == CLASS_OF_CACHES)
        return false;

    size_t bytes = size_class_bytes[size_class];
    struct slab_plan plan = {heap->arena, heap->arena->payer,   owner, size_class,
                             bytes,       .stride_bytes = bytes};
    struct span *span = heap_take_slab_span(heap, &plan.is_paid, shortage);

    /* No other thread can reach the slab yet, so this needs no lock. */
    if (span != NULL)
        heap_make_current(heap, slab_create(span, plan));
    return span != NULL;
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
    struct arena *arena = heap->arena;

    shelf_lock(&heap->shelf);
    /* Remote frees can empty it at the last moment. */
    struct slab *slab = heap_retire_current(heap, size_class)
                            ? spent
                            : shelf_unlist_first(&heap->shelf, size_class, may_carve);

    if (slab != NULL) {
        heap_make_current(heap, slab);
    } else if (shelf_has_class(&arena->orphans, size_class) ||
               shelf_has_class(&arena->purged, size_class)) {
        shelf_lock(&arena->orphans);
        if ((slab = shelf_unlist_first(&arena->orphans, size_class, may_carve)) != NULL ||
            (slab = shelf_unlist_first(&arena->purged, size_class, may_carve)) != NULL)
            heap_make_current(heap, slab);
        shelf_unlock(&arena->orphans);
    }
    shelf_unlock(&heap->shelf);
}

/* Puts a free object in the current slab. */
static bool refill(struct heap *heap, unsigned size_class, owner_id owner,
                   struct shortage *shortage)
{
    heap->is_resting = false;
    while (!replenish(heap->current[size_class])) {
        bool can_carve = slab_can_carve(heap->current[size_class]);

        if (can_carve && slab_carve(heap->current[size_class], shortage))
            return true;
        /* If a limit refused the pages, another slab may have an object that needs none. */
        switch_slab(heap, size_class, !can_carve);
        if (can_carve)
            return replenish(heap->current[size_class]);
        if (heap->current[size_class] == &empty_slab &&
            !add_slab(heap, size_class, owner, shortage))
            return false;
    }
    return true;
}

/* The list is empty, and the slab is current. A fork between two of these stores only leaks. */
static void fill_list(struct ready_lists *ready, struct slab *slab)
{
    void *first = load_relaxed(&slab->free_list);

    store_relaxed(&slab->free_list, NULL);
    store_relaxed(&slab->countdown, slab_carved_count(slab) + 1);
    ready->room[slab->size_class] =
        (int64_t)min_u64(READY_ROOM_OBJECTS, (uint32_t)READY_ROOM_BYTES / slab->stride_bytes);
    ready->object_bytes[slab->size_class] = (uint16_t)load_relaxed(&slab->object_bytes);
    store_release(&ready->first[slab->size_class], first);
}

static void *take_from_slab(struct slab *slab, owner_id owner, struct shortage *shortage)
{
    void *link = load_relaxed(&slab->free_list);

    if (!slab_admit(slab, owner, &shortage->limit))
        return NULL;
    if (heap_checks)
        misuse_check_reuse(slab, link, slab_link_offset(slab));
    slab_set_owner(slab, link, owner);
    slab_pop(slab, link, heap_checks);
    if (heap_checks)
        misuse_mark_live(link, slab_link_offset(slab));
    return link;
}

void *heap_take(struct heap *heap, unsigned size_class, owner_id owner, struct shortage *shortage)
{
    owner_id ready_owner = heap_ready_owner(heap);

    if (ready_owner != owner || load_relaxed(&heap->ready.first[size_class]) == NULL) {
        if (!refill(heap, size_class, owner, shortage))
            return NULL;

        struct slab *slab = heap->current[size_class];
        owner_id slab_owner = load_relaxed(&slab->owner);
        bool uses_list = slab_owner == owner && !heap_checks; /* The checks must see every free. */

        /* Once tenants share slabs here, lists for one only hide objects from the others. */
        if (ready_owner != owner && (uses_list || slab_owner == ready_owner)) {
            heap_return_objects(heap);
            heap_set_gate(heap, uses_list ? owner : OWNER_NONE);
        }
        if (!uses_list)
            return take_from_slab(slab, owner, shortage);
        fill_list(&heap->ready, slab);
    }

    void *link = load_relaxed(&heap->ready.first[size_class]);

    ready_pop(&heap->ready, size_class, link);
    return link;
}
