/*
 * slab.h: 64 KiB cut into equal objects, and who owns each of them.
 *
 * A slab stores one owner until a second tenant allocates there, and only then a vector with
 * one for each object. A free reads the owner before it lets go of the object. heap.h says how
 * slabs move between threads.
 */
#ifndef ALLOC_SLAB_SLAB_H
#define ALLOC_SLAB_SLAB_H

#include "alloc/page/span.h"

#define OWNER_MIXED UINT32_MAX

/* A free object's first word. */
struct object {
    struct object *next;
};

/* Lives in the page map, apart from its objects. All zero where there is no slab. */
struct slab {
    /* Written by the heap's thread without a lock. Others only peek. */
    _Alignas(CACHE_LINE_BYTES) struct object *_Atomic free_list;
    _Atomic uint32_t countdown; /* The free that takes this to 0 calls heap_review_slab. */

    /* Release publishes `owners` along with OWNER_MIXED; readers acquire. */
    _Atomic owner_id owner;
    owner_id *_Atomic owners;

    /* The heap whose thread may free with plain stores, or NULL. Written under its lock. */
    struct heap *_Atomic local_heap;

    /* Set while the slab has no objects; then read-only. */
    _Atomic size_t object_bytes; /* Usable. */
    struct kmem_cache *cache;    /* If not NULL, the slab has no heap, and is under its lock. */
    uint32_t stride_reciprocal;
    uint32_t stride_bytes;
    uint16_t capacity;
    uint8_t size_class;

    /* Any thread pushes: see remote.h. Kept off the line that the heap's thread writes. */
    _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t remote;

    /* Written under the heap's lock. */
    struct heap *_Atomic heap;
    struct link link;
    _Atomic uint32_t uncounted; /* Objects that are out, beyond the countdown. */
    bool is_listed;

    uint16_t carved_count;    /* The heap's thread's. The rest of the slab is untouched. */
    struct span *owners_span; /* Where a large vector lives. Written by whoever published it. */

    /* Read-only, like the sizes. */
    struct span *span;
    char *start;
};

_Static_assert(sizeof(struct slab) == (size_t)2 * CACHE_LINE_BYTES, "found by a shift");

/* Exact, because offset and stride are both below 2^16. */
FAST_PATH uint32_t slab_index(const struct slab *slab, const void *object)
{
    return (uint32_t)((uintptr_t)object % SLAB_BYTES * slab->stride_reciprocal >> 32);
}

FAST_PATH owner_id *slab_owner_entry(const struct slab *slab, const void *object)
{
    return &load_relaxed(&slab->owners)[slab_index(slab, object)];
}

FAST_PATH owner_id slab_owner_of(const struct slab *slab, const void *object)
{
    owner_id owner = load_acquire(&slab->owner);

    return owner == OWNER_MIXED ? *slab_owner_entry(slab, object) : owner;
}

/* `is_as_left`: the span is untouched since slab_destroy, so its free list may serve again. */
struct slab *slab_create(struct span *span, size_t object_bytes, size_t stride_bytes,
                         owner_id owner, bool is_as_left);

/* Returns the span. The slab must have no object out, and be out of other threads' reach. */
struct span *slab_destroy(struct slab *slab);

static inline bool slab_can_carve(const struct slab *slab)
{
    return slab->carved_count < slab->capacity;
}

/* Puts more of the untouched objects on the empty free list. False if the ceiling forbids. */
bool slab_carve(struct slab *slab);

/* Any thread that holds the object may call. On failure, `*refusal` says why. */
bool slab_share(struct slab *slab, cgm_refusal *refusal);

/* The slab must be shared, or be `owner`'s already. */
FAST_PATH void slab_set_owner(struct slab *slab, const void *object, owner_id owner)
{
    if (load_acquire(&slab->owner) != owner)
        *slab_owner_entry(slab, object) = owner;
}

static inline bool slab_admit(struct slab *slab, owner_id owner, cgm_refusal *refusal)
{
    owner_id present = load_acquire(&slab->owner);

    return present == owner || present == OWNER_MIXED || slab_share(slab, refusal);
}

#endif
