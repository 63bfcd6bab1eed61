/*
 * quick.c: short cuts for an interpreter, which makes and drops a small object at every step.
 *
 * The last few that a thread freed wait in its stash. They are charged to nobody, but still name
 * their owner. So reusing one touches no heap and no slab, even where tenants share slabs.
 */
#include "alloc/object/object.h"
#include "api/api.h"

#define STASH_CLASS_COUNT 8 /* These are a step apart, so sizes and classes need no table. */
#define STASH_DEPTH 4       /* A power of two, so that one bit shows a full list. */

/* A link has the length of its list in its low bits, which saves keeping a count. */
#define LENGTH_MASK ((uintptr_t)MIN_ALIGNMENT - 1)

_Static_assert(STASH_DEPTH <= LENGTH_MASK, "the length must fit");

static const uint64_t no_clock = 1; /* Never reads as the stash's time. */

static THREAD_LOCAL struct {
    uintptr_t links[STASH_CLASS_COUNT];
    const uint64_t *clock;
    uint64_t time;
    owner_id owner; /* Of every object here. OWNER_NOBODY while none may come. */
} stash = {.clock = &no_clock, .owner = OWNER_NOBODY};

FAST_PATH size_t cost_of_class(size_t size_class)
{
    return object_cost((size_class + 1) * MIN_ALIGNMENT);
}

FAST_PATH void *stash_pop(size_t size_class)
{
    void *object = (void *)(stash.links[size_class] & ~LENGTH_MASK);

    stash.links[size_class] = (uintptr_t)free_list_next(object, false);
    return object;
}

/* The slab's record may be an unused one, which names no owner. */
FAST_PATH bool stash_try_free(const struct slab *slab, void *object)
{
    size_t size_class = slab->size_class;

    if (unlikely(size_class >= STASH_CLASS_COUNT))
        return false;

    uintptr_t link = stash.links[size_class];

    if (unlikely((link & STASH_DEPTH) != 0))
        return false;

    owner_id owner = load_acquire(&slab->owner);

    /* Tasks are mostly small tenants, so here a shared slab is the usual kind. */
    if (likely(owner == OWNER_MIXED))
        owner = *slab_owner_entry(slab, object);

    struct byte_stock *stock = this_stock;

    if (unlikely(owner != stash.owner || owner != stock->owner))
        return false;
    free_list_set_next(object, (void *)link, false);
    stash.links[size_class] = (uintptr_t)object + (link & LENGTH_MASK) + 1;
    if (!byte_stock_credit(stock, cost_of_class(size_class)))
        object_trim_stock(stock->heap, slab, stock);
    return true;
}

static void stash_close(void)
{
    for (size_t size_class = 0; size_class < STASH_CLASS_COUNT; size_class++) {
        while (stash.links[size_class] != 0) {
            void *object = stash_pop(size_class);

            object_release_to_slab(this_thread, slab_at(object), object);
        }
    }
    stash.owner = OWNER_NOBODY;
}

/* The checks and a profile must see every call, and a limit must get every empty page back. */
static bool may_stash(void)
{
    return this_thread != &no_thread && !heap_checks && !load_relaxed(&profile_is_on) &&
           !payer_is_thrifty(owner_payer(this_stock->owner));
}

void cgm_quick_begin(const uint64_t *clock)
{
    owner_id owner = clock != NULL && may_stash() ? this_stock->owner : OWNER_NOBODY;

    if (stash.owner != owner)
        stash_close();
    if (owner != OWNER_NOBODY)
        this_thread->before_release = stash_close;
    stash.owner = owner;
    stash.clock = clock != NULL ? clock : &no_clock;
    stash.time = clock != NULL ? *clock : 0;
}

void *cgm_quick_alloc(const cgm_fallback *fallback, size_t size)
{
    struct byte_stock *stock = this_stock;
    size_t size_class = (size - 1) / MIN_ALIGNMENT;
    void *object;

    if (unlikely(*stash.clock != stash.time))
        return fallback->allocate(fallback, size);
    if (likely(size_class < STASH_CLASS_COUNT && stash.links[size_class] != 0)) {
        if (likely(stock->owner == stash.owner) &&
            byte_stock_try_charge(stock, cost_of_class(size_class)))
            return stash_pop(size_class);
    } else if (object_try_alloc(stock, size, 0, &object)) {
        return object;
    }
    return fallback->allocate(fallback, size);
}

void cgm_quick_free(const cgm_fallback *fallback, void *object)
{
    struct page_map_leaf *leaf = fast_leaf_of(object);
    struct slab *slab = leaf == NULL ? NULL : leaf_record(leaf, object);

    if (unlikely(leaf == NULL) ||
        (!stash_try_free(slab, object) && unlikely(!try_free_small(slab, object, CGM_DEBUG))))
        fallback->release(fallback, object);
}
