#include "alloc/object/check.h"

#include "accounting/stock/check.h"
#include "alloc/object/thread.h"
#include "alloc/page/span_pool.h"
#include "base/hooks.h"

static bool starts_link(const struct slab *slab, const char *link)
{
    return slab_starts_object(slab, link - slab_link_offset(slab));
}

/* Follows at most `limit` links. Returns SIZE_MAX if one leads out of the slab. */
static size_t chain_length(const struct slab *slab, const void *object, size_t limit)
{
    size_t length = 0;

    for (; object != NULL && length < limit;
         object = free_list_next(object, heap_checks), length++) {
        uintptr_t offset = (uintptr_t)object - (uintptr_t)slab->start;

        if (offset >= SLAB_BYTES || !starts_link(slab, object) ||
            (slab_pages_of(slab, slab_index(slab, object)) & load_relaxed(&slab->uncarved)) != 0)
            return SIZE_MAX;
    }
    return length;
}

static const char *check_slab(const struct slab *slab)
{
    const struct shelf *shelf = load_relaxed(&slab->shelf);
    const struct heap *local_heap = load_relaxed(&slab->local_heap);
    struct chain remote = chain_unpack(load_relaxed(&slab->remote));
    bool is_current = remote.mode == REMOTE_CURRENT;
    uint32_t out = load_relaxed(&slab->countdown) + load_relaxed(&slab->uncounted) - is_current;
    size_t free_count = chain_length(slab, load_relaxed(&slab->free_list), SLAB_BYTES);

    if (slab->span->state != SPAN_TAKEN || slab->span->start != slab->start)
        return "a slab does not hold its span";
    if (free_count > slab->capacity || out > slab->capacity)
        return "a slab's free list is damaged";
    /* A fork may have lost an object, or a whole batch that was being carved or collected. */
    if (free_count + out > slab_carved_count(slab) + 1)
        return "a slab has more objects than it was cut into";
    if (remote.count > out ||
        chain_length(slab, slab_object_at(slab, remote.first), remote.count) != remote.count)
        return "a slab's remote frees are damaged";
    if ((slab->absent & slab_used_pages(slab) & ~load_relaxed(&slab->uncarved)) != 0)
        return "a slab has objects on a page that it has not paid for";
    if (slab->arena != shelf->arena || slab->payer != shelf->payer)
        return "a slab is on another arena's shelf";
    if (local_heap != NULL && &local_heap->shelf != shelf)
        return "a slab is local to a heap that does not hold it";
    if (is_current && slab->is_listed)
        return "a current slab is listed";
    if ((load_relaxed(&slab->owner) == OWNER_MIXED) && load_relaxed(&slab->owners) == NULL)
        return "a shared slab has no owner vector";
    return NULL;
}

static const char *check_shelf(const struct shelf *shelf)
{
    struct cds_list_head *link;
    size_t count = 0;

    for (uint64_t left = load_relaxed(&shelf->classes); left != 0; left &= left - 1) {
        cds_list_for_each (link, &shelf->listed[__builtin_ctzll(left)]) {
            const struct slab *slab = CONTAINER_OF(link, struct slab, link);

            if (!slab->is_listed || load_relaxed(&slab->shelf) != shelf ||
                slab->size_class != __builtin_ctzll(left))
                return "a slab is on the wrong list";
            count++;
        }
    }
    if (load_relaxed(&shelf->is_in_ring) !=
        (shelf->is_warm || (count != 0 && shelf->kind != SHELF_OF_PURGED)))
        return "the ring has the wrong shelves";
    return count != load_relaxed(&shelf->count) ? "a shelf's count is wrong" : NULL;
}

static const char *check_class(const struct heap *heap, unsigned size_class)
{
    const struct slab *current = heap->current[size_class];
    const void *link = load_relaxed(&heap->ready.first[size_class]);

    if (current != &empty_slab &&
        (load_relaxed(&current->local_heap) != heap || current->size_class != size_class ||
         chain_unpack(load_relaxed(&current->remote)).mode != REMOTE_CURRENT))
        return "a heap's current slab does not know it";
    for (size_t count = 1; link != NULL; link = free_list_next(link, false), count++) {
        const struct slab *slab = slab_at(link);

        if (slab == NULL || slab->arena != heap->arena || slab->size_class != size_class ||
            !starts_link(slab, link) || count > slab->capacity + (size_t)READY_ROOM_OBJECTS)
            return "a ready list is damaged";
        if (slab_owner_of(slab, link) != heap_ready_owner(heap))
            return "a ready object names another owner";
    }
    return NULL;
}

static const char *check_heap(const struct heap *heap)
{
    const char *fault = check_shelf(&heap->shelf);
    size_t freed_bytes = 0;

    for (unsigned size_class = 0; fault == NULL && size_class < CLASS_COUNT; size_class++)
        fault = check_class(heap, size_class);
    for (unsigned bin = 0; bin <= SLAB_BIN; bin++) {
        for (const struct span *span = heap->spans.freed[bin]; span != NULL; span = span->next) {
            if (span->state != SPAN_TAKEN || span->usable_bytes != 0)
                return "a cached span is in use";
            freed_bytes += span->bytes;
        }
    }
    if (heap->shelf.is_warm == heap_is_cold(heap))
        return "a heap and its shelf disagree on whether it is warm";
    return freed_bytes != heap->spans.freed_bytes ? "a span cache's size is wrong" : fault;
}

static const char *check_arenas(const struct arena *arena)
{
    const char *fault = NULL;

    for (; fault == NULL && arena != NULL; arena = load_relaxed(&arena->next_of_payer)) {
        fault = check_shelf(&arena->orphans);
        fault = fault != NULL ? fault : check_shelf(&arena->purged);
        for (const struct heap *heap = load_relaxed(&arena->first_heap);
             fault == NULL && heap != NULL; heap = heap->next)
            fault = check_heap(heap);
    }
    return fault;
}

const char *alloc_check(void)
{
    threads_lock_all();
    const char *fault = spans_check();
    const struct slab *slab;

    for (size_t block = 0; fault == NULL && (slab = page_map_next_record(&block)) != NULL;)
        fault = load_relaxed(&slab->shelf) != NULL ? check_slab(slab) : NULL;
    fault = fault != NULL ? fault : check_arenas(&shared_arena);
    for (owner_id id = 1; fault == NULL && id <= owner_counts.last_id; id++) {
        if (obj_cgroup_at(id)->slabs != NULL)
            fault = check_arenas(load_relaxed(&obj_cgroup_at(id)->slabs->arena));
    }
    threads_unlock_all();
    return fault;
}

void check_all_if_alone(void)
{
    if (!host_is_single_threaded() || ledger.header == NULL)
        return;

    const char *fault = alloc_check();

    if (fault == NULL)
        fault = accounting_check();
    if (fault == NULL)
        fault = ledger_check(true);
    if (fault != NULL)
        report_and_abort("broken invariant: %s", fault);
}
