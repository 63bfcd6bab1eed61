/*
 * remote.h: the word in which a slab gathers the objects that other threads have freed.
 *
 * Pushes release and the heap's thread acquires, so it sees every link and owner entry.
 */
#ifndef ALLOC_SLAB_REMOTE_H
#define ALLOC_SLAB_REMOTE_H

#include "alloc/slab/slab.h"

enum remote_mode {
    REMOTE_PLAIN,   /* Push freely; but the push that empties the slab must take the lock. */
    REMOTE_CURRENT, /* The heap is allocating from it. Push freely. */
    REMOTE_FIRST    /* The next push must take the lock, to put the slab on a list. */
};

/* Linked objects of one slab, as offsets from its start. */
struct chain {
    uint16_t count;
    uint16_t first;
    uint16_t last;
    uint16_t mode; /* In a slab's word only. */
};

union remote_word {
    uint64_t word;
    struct chain chain;
};

static inline struct chain chain_unpack(uint64_t word)
{
    return (union remote_word){.word = word}.chain;
}

static inline uint64_t chain_pack(struct chain chain)
{
    return (union remote_word){.chain = chain}.word;
}

static inline uint64_t remote_empty(enum remote_mode mode)
{
    return chain_pack((struct chain){.mode = (uint16_t)mode});
}

static inline struct object *slab_object_at(const struct slab *slab, uint16_t offset)
{
    return (struct object *)(void *)(slab->start + offset);
}

static inline uint16_t slab_offset_of(const void *object)
{
    return (uint16_t)((uintptr_t)object % SLAB_BYTES);
}

#endif
