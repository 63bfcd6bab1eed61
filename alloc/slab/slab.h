/*
 * slab.h: 64 KiB cut into equal objects, and who owns each of them.
 *
 * A slab stores a single owner until a second one allocates there. From then on it is shared, and
 * has a vector with an owner for each object. A free reads the owner before it lets go of the
 * object. heap.h says how slabs move between threads.
 */
#ifndef ALLOC_SLAB_SLAB_H
#define ALLOC_SLAB_SLAB_H

#include "alloc/page/page_heap.h"
#include "alloc/page/page_map.h"
#include "alloc/slab/free_list.h"
#include "base/lean.h"
#include "base/owner.h"

#define SLAB_BYTES BLOCK_BYTES
#define OWNER_MIXED UINT32_MAX

/* Lives in the page map, apart from its objects. All zero where there is no slab. */
struct slab {
    /* Written by the heap's thread without a lock. Other threads read them only as hints. */
    _Alignas(CACHE_LINE_BYTES) void *_Atomic free_list;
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

    /* Any thread pushes: see free_list.h. Kept off the line that the heap's thread writes. */
    _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t remote;

    /* Written under the heap's lock. */
    struct heap *_Atomic heap;
    struct link link;
    _Atomic uint32_t uncounted; /* Objects in use that the countdown leaves out. */
    bool is_listed;

    uint16_t carved_count;    /* Written by the heap's thread. Later objects are untouched. */
    struct span *owners_span; /* Where a large vector lives. Written by whoever published it. */

    /* Read-only, like the sizes. */
    struct span *span;
    char *start;
};

_Static_assert(sizeof(struct slab) == sizeof(struct block_record), "it is its block's record");

/* NULL, or a record whose object_bytes is 0 unless there is a slab. */
static inline struct slab *slab_at(const void *address)
{
    struct page_map_leaf *leaf = page_map_leaf(address);

    return leaf == NULL ? NULL : leaf_record(leaf, address);
}

static inline void *slab_object_at(const struct slab *slab, uint16_t offset)
{
    return slab->start + offset;
}

static inline uint16_t slab_offset_of(const void *object)
{
    return (uint16_t)((uintptr_t)object % SLAB_BYTES);
}

/* `object` is the first on the free list. */
FAST_PATH void slab_pop(struct slab *slab, void *object, bool checked)
{
    void *next = free_list_next(object, checked);

    count_up(&slab->countdown);
    store_release(&slab->free_list, next);
    /* It may have been freed long ago, and the next malloc has to read it. */
    __builtin_prefetch(next, 1);
    if (checked)
        free_list_erase_link(object);
}

FAST_PATH void slab_push(struct slab *slab, void *object, void *first, bool checked)
{
    free_list_set_next(object, first, checked);
    store_release(&slab->free_list, object);
}

/* Divides by multiplying, which is exact because offset and stride are both below 2^16. */
FAST_PATH uint32_t slab_index(const struct slab *slab, const void *object)
{
    return (uint32_t)((uintptr_t)object % SLAB_BYTES * slab->stride_reciprocal >> 32);
}

FAST_PATH bool slab_starts_object(const struct slab *slab, const void *pointer)
{
    uint32_t index = slab_index(slab, pointer);

    return index * slab->stride_bytes == slab_offset_of(pointer) && index < slab->capacity;
}

/* A cache keeps the link in an object's last word, to leave the constructed part alone. */
static inline size_t slab_link_offset(const struct slab *slab)
{
    return slab->cache == NULL ? 0 : slab->stride_bytes - LINK_BYTES;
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

/* Gives the slab a vector. Any thread that holds one of its objects may call. On failure,
 * `*refusal` says why. */
bool slab_share(struct slab *slab, cgm_refusal *refusal);

/* The slab must be shared, or be `owner`'s already. */
FAST_PATH void slab_set_owner(struct slab *slab, const void *object, owner_id owner)
{
    if (load_acquire(&slab->owner) != owner)
        *slab_owner_entry(slab, object) = owner;
}

/* Makes the slab able to hold an object of `owner`. */
static inline bool slab_admit(struct slab *slab, owner_id owner, cgm_refusal *refusal)
{
    owner_id present = load_acquire(&slab->owner);

    return present == owner || present == OWNER_MIXED || slab_share(slab, refusal);
}

#endif
