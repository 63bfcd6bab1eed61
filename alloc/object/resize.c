/* resize.c: realloc. The object keeps its owner, who is charged or credited the difference. */
#include "accounting/stock/heir.h"
#include "accounting/stock/home.h"
#include "alloc/object/large.h"
#include "alloc/object/object.h"

#include <string.h>

struct resize {
    struct request request;
    struct found_object found;
    void *object;
};

static void *move_to_reserved(const struct resize *resize)
{
    const struct request *request = &resize->request;

    memcpy(request->object, resize->object,
           min_u64(request->usable_bytes, resize->found.usable_bytes));
    object_release(request->thread, resize->found, resize->object);
    return request->object;
}

static bool resize_span(struct resize *resize, owner_id owner, struct shortage *shortage)
{
    struct span *span = resize->found.span;
    owner_id former = owner_payer(span->tag);
    owner_id payer = owner_payer(owner);

    if (!span_change_payer(span, former, payer, shortage))
        return false;
    shortage->limit = CGM_REFUSED_BY_OS;
    if (!large_resize(payer, span, resize->request.usable_bytes, shortage)) {
        span_restore_payer(span, former, payer);
        return false;
    }
    span->tag = owner;
    resize->request.object = span->start;
    return true;
}

/* Resizes in place or moves, and charges nobody. On failure the object is as it was. */
static bool reshape(void *argument, owner_id owner, struct shortage *shortage)
{
    struct resize *resize = argument;

    shortage->limit = CGM_REFUSED_BY_OS;
    if (resize->found.span != NULL && resize->request.usable_bytes > KMALLOC_MAX_CACHE_SIZE &&
        resize_span(resize, owner, shortage))
        return true;
    if (shortage->limit == CGM_REFUSED_BY_FOOTPRINT ||
        !object_reserve(&resize->request, owner, shortage))
        return false;
    move_to_reserved(resize);
    return true;
}

/* With nowhere to move to, the object stays as large as it was. That is not a refusal. */
static void *shrink(struct thread *thread, struct resize *resize)
{
    if (!reshape(resize, resize->found.owner, &(struct shortage){0}))
        return resize->object;
    uncharge(&thread->stocks, resize->found.owner,
             resize->found.usable_bytes - resize->request.usable_bytes);
    return resize->request.object;
}

static size_t missing_bytes(const struct resize *resize)
{
    return sub_or_zero(resize->request.usable_bytes, resize->found.span->bytes);
}

static bool reserve_pages(void *resize, owner_id owner, struct shortage *shortage)
{
    (void)owner;
    return missing_bytes(resize) == 0 || pages_reserve(missing_bytes(resize), &shortage->limit);
}

static void unreserve_pages(void *resize)
{
    if (missing_bytes(resize) != 0)
        resident_sub(missing_bytes(resize));
}

static void *grow(struct resize *resize, struct charge *charge)
{
    resize->request.outgrown_bytes = resize->found.usable_bytes;
    if (resize->found.span == NULL)
        return acquire(charge, object_reserve, object_unreserve, &resize->request)
                   ? move_to_reserved(resize)
                   : NULL;

    /* Growing a span may move it for good, so that waits until the charge is certain. */
    if (!acquire(charge, reserve_pages, unreserve_pages, resize))
        return NULL;
    unreserve_pages(resize);

    if (charge_insist(charge, reshape, resize))
        return resize->request.object;
    charge_undo(charge);
    return NULL;
}

/* Takes over the caller's reference to the successor. */
static void *grow_for_successor(struct resize *resize, const struct obj_cgroup *billed,
                                struct obj_cgroup *successor)
{
    struct charge charge = {.owner = successor->id,
                            .counter = {.bytes = object_cost(resize->request.usable_bytes),
                                        .from_row = billed->row,
                                        .from_bytes = object_cost(resize->found.usable_bytes)}};
    void *grown = grow(resize, &charge);

    if (grown != NULL)
        heir_pass_on(resize->found.owner, billed, -charge.counter.from_bytes);
    obj_cgroup_put(successor);
    return grown;
}

/*
 * An object that grows goes to the owner that takes its group's new objects. That is another one
 * if it came through fork, has outlived its group, or if the group has got slabs of its own since.
 */
static void *grow_for_owner(struct resize *resize, struct obj_cgroup *billed)
{
    struct thread *thread = resize->request.thread;
    owner_id former = resize->found.owner;
    bool is_dying = unlikely(obj_cgroup_is_dying(obj_cgroup_at(former)));

    /* Only a thread that is outside a killed group may grow the objects that the group left. */
    if (is_dying && heir_was_killed(former, billed) && charge_refuse_killed_thread())
        return NULL;

    struct obj_cgroup *successor = own_slabs_open(billed->id);

    if (successor == NULL && is_dying &&
        obj_cgroup_open_survivor(obj_cgroup_slot(billed), &successor) != 0) {
        task_refuse(CGM_REFUSED_BY_OS, 0);
        return NULL;
    }
    if (likely(successor == NULL))
        return grow(resize, &(struct charge){&thread->stocks, former,
                                             .counter.bytes = resize->request.usable_bytes -
                                                              resize->found.usable_bytes});
    return grow_for_successor(resize, billed, successor);
}

NOINLINE static void *resize_general(void *object, size_t size)
{
    struct found_object found = object_find(object);

    if (unlikely(found.usable_bytes == 0)) {
        if (foreign_allocator.resize == NULL)
            misuse_foreign_pointer("realloc", object);
        return foreign_allocator.resize(object, size);
    }
    if (heap_checks && found.slab != NULL)
        misuse_check_live(found.slab, object);
    if (unlikely(size == 0)) {
        object_free(object);
        return NULL;
    }

    size_t usable_bytes = object_usable_bytes(size, 0);
    bool fits = size <= found.usable_bytes;

    if (unlikely(usable_bytes == 0))
        return NULL;
    if (fits && usable_bytes >= found.usable_bytes)
        return object;

    struct thread_use use = thread_begin();

    if (unlikely(use.thread == NULL))
        return fits ? object : NULL;

    struct resize resize = {{use.thread, .usable_bytes = usable_bytes}, found, object};

    home_ensure_joined();

    struct obj_cgroup *billed = heir_hold(found.owner);

    this_task.home_offers++;
    void *resized = fits ? shrink(use.thread, &resize) : grow_for_owner(&resize, billed);
    this_task.home_offers--;

    struct obj_cgroup *home = likely(resized != NULL) ? NULL : charge_take_home();

    if (unlikely(home != NULL))
        resized = grow_for_successor(&resize, billed, home);
    obj_cgroup_put(billed);
    trim_if_due(use.thread, usable_bytes);
    thread_end(use);
    return resized;
}

/* A short cut for growing within slabs, when the owner's stock covers the difference. */
FAST_PATH void *resize_small(void *object, size_t size)
{
    struct slab *slab = slab_at(object);
    size_t old_bytes = slab == NULL ? 0 : load_relaxed(&slab->object_bytes);

    if (old_bytes == 0)
        return resize_general(object, size);
    if (heap_checks)
        misuse_check_live(slab, object);
    if (size <= old_bytes)
        return size_class_bytes[size_class_of(size)] >= old_bytes ? object
                                                                  : resize_general(object, size);

    struct byte_stock *stock =
        stock_of_object(this_stock, slab, load_acquire(&slab->owner), object);
    void *moved;

    if (stock == NULL || !try_alloc_small(stock, size, object_cost(old_bytes), &moved, heap_checks))
        return resize_general(object, size);
    memcpy(moved, object, old_bytes);
    object_release_to_slab(this_thread, slab, object);
    return moved;
}

/* An object that changes its size counts as a new one, which belongs to the caller of realloc. */
NOINLINE static void *resize_profiled(void *object, size_t size)
{
    bool is_small = size <= KMALLOC_MAX_CACHE_SIZE;
    size_t old_bytes = is_small ? 0 : object_find(object).usable_bytes;
    char parked = 0; /* Holds the sample, as another thread may get the address once it is free. */
    bool has_sample = profile_may_hold(object) && profile_move(object, &parked);
    void *resized = is_small ? resize_small(object, size) : resize_general(object, size);
    bool is_same = resized == NULL || (resized == object &&
                                       (is_small || object_find(object).usable_bytes == old_bytes));

    if (has_sample)
        profile_move(&parked, is_same ? object : NULL);
    return is_same ? resized : object_counted(resized, size);
}

void *object_resize(void *object, size_t size)
{
    if (likely(is_below(size - 1, &fast_resize_end)))
        return resize_small(object, size);
    return size != 0 && load_relaxed(&profile_is_on) ? resize_profiled(object, size)
                                                     : resize_general(object, size);
}
