/*
 * quick.c: short cuts for an interpreter, which makes and drops a small object at every step.
 *
 * The last few that a thread dropped wait in its stash, as on a free list of the interpreter's own.
 * To the rest of the library they are live. So reusing one touches no heap, slab or balance.
 * What a removed group left behind waits too, because it has no stock to batch its uncharges.
 * The thread frees them all before it meets a limit, and when it ends.
 */
#include "accounting/stock/task.h"
#include "alloc/object/object.h"
#include "api/api.h"

#define STASH_CLASS_COUNT 8 /* These are a step apart, so sizes and classes need no table. */
#define STASH_DEPTH 4
#define LEFTOVERS_MAX_BYTES (16 * KIB)

/* Laid over an object. Each knows how many more may go on top, which saves keeping a count. */
struct stashed {
    struct stashed *next;
    size_t room;
};

_Static_assert(sizeof(struct stashed) <= MIN_ALIGNMENT, "it must fit in the smallest object");

static struct stashed bottom = {NULL, STASH_DEPTH}; /* Ends every list. Never written. */
static const uint64_t no_clock = 1;                 /* Never reads as the stash's time. */

static THREAD_LOCAL struct {
    struct stashed *tops[STASH_CLASS_COUNT];
    const uint64_t *clock;
    uint64_t time;
    owner_id owner; /* Of every object here, with a reference. OWNER_NOBODY while none may come. */
} stash = {
    .tops = {&bottom, &bottom, &bottom, &bottom, &bottom, &bottom, &bottom, &bottom},
    .clock = &no_clock,
    .owner = OWNER_NOBODY,
};

static THREAD_LOCAL struct leftovers {
    struct stashed *first;
    size_t bytes;
    size_t max_bytes;
    owner_id owner; /* Of all of them, and dying. OWNER_NONE while there are none. */
} leftovers;

FAST_PATH void *stash_pop(size_t size_class)
{
    struct stashed *top = stash.tops[size_class];

    stash.tops[size_class] = top->next;
    return top;
}

FAST_PATH bool stash_holds(size_t size_class)
{
    return stash.tops[size_class]->next != NULL;
}

FAST_PATH bool stash_try_push(size_t size_class, struct stashed *object)
{
    struct stashed *top = stash.tops[size_class];
    size_t room;

    if (unlikely(__builtin_sub_overflow(top->room, 1, &room)))
        return false;
    object->next = top;
    compiler_barrier(); /* Two plain stores are quicker than the vector that they would become. */
    object->room = room;
    stash.tops[size_class] = object;
    return true;
}

NOINLINE static void free_leftovers(void)
{
    struct leftovers batch = leftovers;
    struct heap *heap = this_stock->heap;

    leftovers = (struct leftovers){0};
    for (struct stashed *object; (object = batch.first) != NULL;) {
        struct slab *slab = slab_at(object);

        batch.first = object->next;
        if (likely(points_to(&slab->local_heap, heap)))
            heap_free(heap, slab, object);
        else
            object_release_to_slab(this_thread, slab, object);
    }
    if (batch.bytes != 0)
        uncharge_slow(this_task.stocks, batch.owner, batch.bytes);
}

static bool free_stash(void)
{
    bool held_any = leftovers.first != NULL;
    owner_id owner = stash.owner;

    if (owner == OWNER_NOBODY)
        return false;
    stash.owner = OWNER_NOBODY;
    free_leftovers();
    for (size_t size_class = 0; size_class < STASH_CLASS_COUNT; size_class++) {
        for (; stash_holds(size_class); held_any = true)
            object_free(stash_pop(size_class));
    }
    obj_cgroup_put(obj_cgroup_at(owner));
    return held_any;
}

/* The checks and a profile must see every call. */
static bool may_stash(void)
{
    return this_stock->owner != OWNER_NONE && !heap_checks && !load_relaxed(&profile_is_on);
}

void cgm_quick_begin(const uint64_t *clock)
{
    bool is_wanted = clock != NULL && may_stash();

    if (!is_wanted || stash.owner != this_stock->owner)
        free_stash();
    if (is_wanted && stash.owner == OWNER_NOBODY) {
        stash.owner = obj_cgroup_get(obj_cgroup_at(this_stock->owner))->id;
        this_task.free_stash = free_stash;
    }
    stash.clock = clock != NULL ? clock : &no_clock;
    stash.time = clock != NULL ? *clock : 0;
}

NOINLINE static void *alloc_plainly(const cgm_fallback *fallback, size_t size)
{
    void *object;

    return object_try_alloc(this_stock, size, 0, &object) ? object
                                                          : fallback->allocate(fallback, size);
}

void *cgm_quick_alloc(const cgm_fallback *fallback, size_t size)
{
    size_t size_class = (size - 1) / MIN_ALIGNMENT;
    void *object;

    if (unlikely(*stash.clock != stash.time))
        return fallback->allocate(fallback, size);
    if (unlikely(size_class >= STASH_CLASS_COUNT))
        return alloc_plainly(fallback, size);
    if (likely(stash_holds(size_class)))
        return stash_pop(size_class);
    if (unlikely(!is_below(size, &fast_size_end)))
        return alloc_plainly(fallback, size);
    if (try_alloc_in_class(this_stock, size_class, 0, &object, CGM_DEBUG))
        return object;
    return fallback->allocate(fallback, size);
}

NOINLINE static void free_plainly(const cgm_fallback *fallback, void *object, struct slab *slab)
{
    if (unlikely(!try_free_small(slab, object, CGM_DEBUG)))
        fallback->release(fallback, object);
}

/* While the checks or a profile are on, nothing may reach the stash, even if it is still open. */
NOINLINE static void free_diverted(const cgm_fallback *fallback, void *object)
{
    struct page_map_leaf *leaf = fast_leaf_of(object);

    if (leaf != NULL)
        free_plainly(fallback, object, leaf_record(leaf, object));
    else
        fallback->release(fallback, object);
}

FAST_PATH void add_leftover(struct stashed *object, const struct slab *slab)
{
    object->next = leftovers.first;
    leftovers.first = object;
    leftovers.bytes += object_cost(load_relaxed(&slab->object_bytes));
    if (unlikely(leftovers.bytes >= leftovers.max_bytes))
        free_leftovers();
}

/* If the group's last objects all come here, the last one ends the batch and releases it. */
NOINLINE static void begin_leftovers(void *object, const struct slab *slab, owner_id owner)
{
    free_leftovers();
    leftovers.owner = owner;
    leftovers.max_bytes = min_u64(LEFTOVERS_MAX_BYTES, row_bytes(obj_cgroup_at(owner)->row));
    add_leftover(object, slab);
}

/* A container's large buffer goes after its items, and may be the last of their group. */
NOINLINE static void free_outside_slabs(const cgm_fallback *fallback, void *object)
{
    free_leftovers();
    fallback->release(fallback, object);
}

/* An unused record names no owner. A link would spoil the constructed part of a cache's object. */
NOINLINE static void free_for_other(const cgm_fallback *fallback, void *object, struct slab *slab,
                                    owner_id owner)
{
    bool may_wait = slab->shelf == NULL && stash.owner != OWNER_NOBODY;

    if (owner == OWNER_NONE)
        free_outside_slabs(fallback, object);
    else if (may_wait && owner == leftovers.owner)
        add_leftover(object, slab);
    else if (may_wait && obj_cgroup_is_dying(obj_cgroup_at(owner)))
        begin_leftovers(object, slab, owner);
    else
        free_plainly(fallback, object, slab);
}

/* The stash is full when the thread frees in bulk. A ready list would soon be full as well. */
FAST_PATH void free_past_stash(const cgm_fallback *fallback, void *object, struct slab *slab)
{
    struct byte_stock *stock = this_stock;
    struct heap *heap = stock->heap;

    if (likely(stock->owner == stash.owner) && likely(points_to(&slab->local_heap, heap)))
        free_to_local_slab(stock, heap, slab, object, load_stable(void *, &slab->free_list), false);
    else
        free_plainly(fallback, object, slab);
}

void cgm_quick_free(const cgm_fallback *fallback, void *object)
{
    size_t index = (uintptr_t)object >> LEAF_SHIFT;

    if (unlikely(!is_below(index, &fast_leaf_end))) {
        free_diverted(fallback, object);
        return;
    }

    struct page_map_leaf *leaf = load_relaxed(&page_map_root[index]);

    if (unlikely(leaf == NULL)) {
        fallback->release(fallback, object);
        return;
    }

    struct slab *slab = leaf_record(leaf, object);

    keep_in_register(slab);

    owner_id owner = load_acquire(&slab->owner);

    /* Tasks are mostly small tenants, so here a shared slab is the usual kind. */
    if (likely(owner == OWNER_MIXED))
        owner = *slab_owner_entry(slab, object);
    if (unlikely(owner != stash.owner))
        free_for_other(fallback, object, slab, owner);
    else if (unlikely(slab->size_class >= STASH_CLASS_COUNT))
        free_plainly(fallback, object, slab);
    else if (!stash_try_push(slab->size_class, object))
        free_past_stash(fallback, object, slab);
}
