#include "alloc/object/resize.h"

#include "accounting/ledger/reaper.h"
#include "accounting/stock/home.h"
#include "accounting/stock/task.h"
#include "alloc/object/large.h"

#include <errno.h>
#include <string.h>

/* Changes the memory and the recorded owner, and charges nobody. NULL leaves the object as is. */
static void *reshape(struct heap *heap, struct found_object found, void *object,
                     size_t usable_bytes, owner_id owner)
{
    if (found.span != NULL && usable_bytes > KMALLOC_MAX_CACHE_SIZE &&
        large_resize(heap, found.span, usable_bytes)) {
        found.span->owner = owner;
        return found.span->start;
    }

    const struct request request = {.usable_bytes = usable_bytes,
                                    .will_grow = usable_bytes > found.usable_bytes};
    void *moved = object_take(heap, &request, owner);

    if (moved != NULL) {
        memcpy(moved, object, min_u64(usable_bytes, found.usable_bytes));
        object_release(heap, found, object);
    }
    return moved;
}

static void *shrink(struct heap *heap, struct found_object found, void *object, size_t usable_bytes)
{
    const struct task before = this_task;
    int saved_errno = errno;
    void *shrunk = reshape(heap, found, object, usable_bytes, found.owner);

    if (shrunk != NULL) {
        uncharge(&heap->stocks, found.owner, found.usable_bytes - usable_bytes);
        return shrunk;
    }
    /* With nowhere to move to, it stays as large as it was, and nothing was refused. */
    this_task = before;
    errno = saved_errno;
    return object;
}

static void *grow(struct heap *heap, struct found_object found, void *object, size_t usable_bytes,
                  owner_id owner, size_t extra_bytes)
{
    size_t new_bytes = sub_or_zero(usable_bytes, found.span == NULL ? 0 : found.span->bytes);

    if (!object_is_feasible(owner, extra_bytes, new_bytes) ||
        !charge_owner(&heap->stocks, owner, extra_bytes))
        return NULL;

    void *grown = reshape(heap, found, object, usable_bytes, owner);

    if (grown == NULL)
        uncharge(&heap->stocks, owner, extra_bytes);
    return grown;
}

/* Whether the parent of the fork has ended. That is worth finding out only if room is short. */
static bool is_billed_to_us(const struct obj_cgroup *inherited, const struct obj_cgroup *heir,
                            size_t cost)
{
    const struct ledger_row *row = ledger_row(inherited->row);

    /* As the charge would, which could change the answer after we have it. */
    reap_if_due();
    if (!row_is_billed(row_holder(row)) && charge_meets_pressure(heir, cost))
        reap_all();
    return row_is_billed(row_holder(row));
}

/* Once we grow what we inherited, all of it is ours. We pay what we did not pay already. */
SLOW_PATH static void *grow_inherited(struct heap *heap, struct found_object found, void *object,
                                      size_t usable_bytes)
{
    struct obj_cgroup *inherited = obj_cgroup_at(found.owner);
    struct obj_cgroup *heir;

    if (obj_cgroup_open_survivor(inherited, &heir) != 0) {
        task_refuse(CGM_REFUSED_BY_OS, 0);
        return NULL;
    }
    obj_cgroup_get(inherited);

    size_t old_cost = object_cost(found.usable_bytes);
    size_t new_cost = object_cost(usable_bytes);
    bool is_paid = is_billed_to_us(inherited, heir, new_cost);
    void *grown =
        grow(heap, found, object, usable_bytes, heir->id, new_cost - (is_paid ? old_cost : 0));

    /* A move within one group raises no counter, so it cannot be refused. */
    if (grown != NULL && is_paid)
        charge_exact(heir, heir->row, inherited->row, old_cost);
    else if (grown != NULL)
        uncharge(&heap->stocks, found.owner, old_cost);
    obj_cgroup_put(inherited);
    obj_cgroup_put(heir);
    return grown;
}

NOINLINE static void *resize_general(void *object, size_t size)
{
    struct found_object found = object_find(object);

    if (unlikely(found.usable_bytes == 0))
        misuse_foreign_pointer("realloc", object);
    if (CGM_DEBUG && found.slab != NULL)
        misuse_check_live(found.slab, object);
    if (unlikely(size == 0)) {
        object_free_slow(object);
        return NULL;
    }

    size_t usable_bytes = object_usable_bytes(size, 0);
    bool fits = size <= found.usable_bytes;

    if (unlikely(usable_bytes == 0))
        return NULL;
    if (fits && usable_bytes >= found.usable_bytes)
        return object;

    struct heap_use use = thread_begin();
    void *resized;

    home_ensure_joined();
    if (unlikely(use.heap == NULL))
        resized = fits ? object : NULL;
    else if (fits)
        resized = shrink(use.heap, found, object, usable_bytes);
    else if (unlikely(load_relaxed(&obj_cgroup_at(found.owner)->is_inherited)))
        resized = grow_inherited(use.heap, found, object, usable_bytes);
    else
        resized = grow(use.heap, found, object, usable_bytes, found.owner,
                       usable_bytes - found.usable_bytes);
    thread_end(use);
    return resized;
}

/* A short cut for growing within slabs, when the owner's stock covers the difference. */
void *object_resize(void *object, size_t size)
{
    struct slab *slab = page_map_slab(object);
    size_t old_bytes = slab == NULL ? 0 : load_relaxed(&slab->object_bytes);

    if (old_bytes == 0 || size - 1 >= KMALLOC_MAX_CACHE_SIZE || CGM_DEBUG)
        return resize_general(object, size);
    if (size <= old_bytes)
        return size_class_bytes[size_class_of(size)] >= old_bytes ? object
                                                                  : resize_general(object, size);

    struct heap *heap = this_heap;
    struct byte_stock *stock = stock_of_object(heap, slab, object);
    void *moved;

    if (stock == NULL || !object_try_alloc(heap, stock, size, object_cost(old_bytes), &moved))
        return resize_general(object, size);
    memcpy(moved, object, old_bytes);
    object_release_to_slab(heap, slab, object);
    return moved;
}
