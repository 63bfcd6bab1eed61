/*
 * slab.h: 64 KiB cut into equal objects, and who owns each of them.
 *
 * A slab stores a single owner until a second one allocates there. From then on it is shared, and
 * has a vector with an owner for each object. A free reads the owner before it lets go of the
 * object. heap.h says how slabs move between threads.
 *
 * Linking a free object touches it, so a slab is carved into objects a few pages at a time. An
 * object that overlaps an uncarved page is free, but is on no list. Purging a page makes it
 * uncarved again.
 */
#ifndef ALLOC_SLAB_SLAB_H
#define ALLOC_SLAB_SLAB_H

#include "alloc/page/page_map.h"
#include "alloc/slab/free_list.h"
#include "alloc/slab/payer.h"
#include "base/lean.h"

#define SLAB_BYTES BLOCK_BYTES
#define OWNER_MIXED UINT32_MAX

typedef uint16_t page_mask; /* A bit for each PAGE_BYTES of a slab. */

_Static_assert(SLAB_BYTES / PAGE_BYTES == 8 * sizeof(page_mask), "a bit for each page");

/* Lives in the page map, apart from its objects. All zero where there is no slab. */
struct slab {
    /* Written from inside its heap, without a lock. Other threads read them only as hints. */
    _Alignas(CACHE_LINE_BYTES) void *_Atomic free_list;
    _Atomic uint32_t countdown; /* The free that takes this to 0 calls heap_review_slab. */

    /* Release publishes `owners` along with OWNER_MIXED; readers acquire. */
    _Atomic owner_id owner;
    owner_id *_Atomic owners;

    /* The heap whose holder may free with plain stores, or NULL. Written under the shelf's lock. */
    struct heap *_Atomic local_heap;

    /* Set while the slab has no objects; then read-only. */
    _Atomic size_t object_bytes; /* Usable. */
    struct arena *arena;
    uint32_t stride_reciprocal;
    owner_id payer;
    uint16_t stride_bytes;
    uint16_t capacity;
    uint8_t size_class;

    /* Written from inside its heap while the slab is current, and otherwise under the lock. */
    _Atomic page_mask uncarved;

    /* Any thread pushes: see free_list.h. Kept off the line that the holder writes. */
    _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t remote;

    /* Written under the shelf's lock. */
    struct shelf *_Atomic shelf;
    struct cds_list_head link;
    _Atomic uint32_t uncounted; /* Objects in use that the countdown leaves out. */
    bool is_listed;
    uint16_t out_at_look; /* Objects in use when a trim last looked at it, or 0. */

    /* Written like `uncarved`. These pages are not resident, and are not paid for. */
    page_mask absent;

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

/* Adds to the remote frees. `*seen` is the word as last read, and is read again on failure. */
static inline bool slab_try_push(struct slab *slab, struct chain chain, uint64_t *seen)
{
    struct chain present = chain_unpack(*seen);

    free_list_set_next(slab_object_at(slab, chain.last),
                       present.count == 0 ? NULL : slab_object_at(slab, present.first),
                       heap_checks);
    if (present.count != 0)
        chain.last = present.last;
    chain.count = (uint16_t)(chain.count + present.count);
    chain.mode = present.mode == REMOTE_CURRENT ? REMOTE_CURRENT : REMOTE_PLAIN;
    return atomic_compare_exchange_weak_explicit(&slab->remote, seen, chain_pack(chain),
                                                 memory_order_acq_rel, memory_order_relaxed);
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

/* A cache may keep the link behind the object, to leave the constructed part alone. */
FAST_PATH size_t slab_link_offset(const struct slab *slab)
{
    size_t object_bytes = load_relaxed(&slab->object_bytes);

    return object_bytes == slab->stride_bytes ? 0 : object_bytes;
}

FAST_PATH owner_id *slab_owner_entry(const struct slab *slab, const void *object)
{
    size_t index = slab_index(slab, object);

    compiler_barrier(); /* One load at a time, or a fast path runs out of registers. */
    return &load_relaxed(&slab->owners)[index];
}

FAST_PATH owner_id slab_owner_of(const struct slab *slab, const void *object)
{
    owner_id owner = load_acquire(&slab->owner);

    return owner == OWNER_MIXED ? *slab_owner_entry(slab, object) : owner;
}

/* The pages that hold the bytes from `start` up to `end`, which are offsets in a slab. */
static inline page_mask pages_between(size_t start, size_t end)
{
    return (page_mask)((1U << (end + PAGE_BYTES - 1) / PAGE_BYTES) - (1U << start / PAGE_BYTES));
}

static inline page_mask slab_pages_of(const struct slab *slab, size_t index)
{
    return pages_between(index * slab->stride_bytes, (index + 1) * slab->stride_bytes);
}

/* All pages but those at the end that no object reaches. */
static inline page_mask slab_used_pages(const struct slab *slab)
{
    return pages_between(0, (size_t)slab->capacity * slab->stride_bytes);
}

/* All of each kernel page that `pages` has some of. The kernel's may be larger than ours. */
page_mask kernel_pages_touching(page_mask pages);

static inline size_t pages_bytes(page_mask pages)
{
    return (size_t)__builtin_popcount(pages) * PAGE_BYTES;
}

struct slab_plan {
    struct arena *arena;
    owner_id payer;
    owner_id owner;
    unsigned size_class;
    size_t object_bytes;
    size_t stride_bytes;
    bool is_paid; /* If not, the span is clean. */
};

static inline bool slab_has_freed_objects(const struct slab *slab)
{
    return load_relaxed(&slab->free_list) != NULL ||
           chain_unpack(load_relaxed(&slab->remote)).count != 0;
}

/* Moves the remote frees to the free list, and returns how many objects are still in use. */
uint32_t slab_collect(struct slab *slab, enum remote_mode mode);

/* Objects in use, not counting those among the remote frees. For a slab that is not current. */
static inline uint32_t slab_out_count(const struct slab *slab)
{
    return load_relaxed(&slab->countdown) + load_relaxed(&slab->uncounted) -
           chain_unpack(load_relaxed(&slab->remote)).count;
}

struct slab *slab_create(struct span *span, struct slab_plan plan);

/*
 * The slab must have no object out, and be out of other threads' reach. Returns the span if it is
 * fit for a cache and one is `wanted`. Otherwise gives it back and returns NULL.
 */
struct span *slab_destroy(struct slab *slab, bool wanted);

static inline bool slab_can_carve(const struct slab *slab)
{
    return load_relaxed(&slab->uncarved) != 0;
}

/* How many objects lie wholly on carved pages, and so are in use or on a list. */
uint32_t slab_carved_count(const struct slab *slab);

/* Puts more objects on the empty free list. */
bool slab_carve(struct slab *slab, struct shortage *shortage);

/* Gives back its empty pages, if it has any. All free objects are on its list, which is ours. */
bool slab_purge(struct slab *slab);

/* Gives the slab a vector. Any thread that holds one of its objects may call. */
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
