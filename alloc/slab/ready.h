/*
 * ready.h: the free objects that a heap has at hand, in one list for each size class.
 *
 * malloc takes the object that was freed last, which is still in the CPU's cache, whichever slab
 * or thread it came from. An empty list takes over all that the current slab has free. A full one
 * turns frees away to their slabs, so that what is freed in bulk is used again in address order.
 *
 * The lists serve one owner at a time, whom their objects name already. They are charged to
 * nobody, and their slabs count them as in use. A list that was never filled has no room.
 */
#ifndef ALLOC_SLAB_READY_H
#define ALLOC_SLAB_READY_H

#include "alloc/slab/size_class.h"
#include "alloc/slab/slab.h"

/* How much longer a list may get than it was when it was filled. Each object may keep a slab. */
#define READY_ROOM_OBJECTS 64
#define READY_ROOM_BYTES (256 * KIB)

struct ready_lists {
    /* One more for each object taken, and one less for each free, even one that is turned away. */
    int64_t room[CLASS_COUNT];

    void *_Atomic first[CLASS_COUNT]; /* Other threads look, to catch a double free. */
    uint16_t object_bytes[CLASS_COUNT];
};

/* `object` is the first on the list. */
FAST_PATH void ready_pop(struct ready_lists *ready, size_t size_class, void *object)
{
    void *next = free_list_next(object, false);

    store_pointer(&ready->first[size_class], next);
    ready->room[size_class]++;
    /* It may have been freed long ago, and the next malloc has to read it. */
    __builtin_prefetch(next, 1);
}

/* The object must name the lists' owner. False if it has to go to its slab. */
FAST_PATH bool ready_try_push(struct ready_lists *ready, size_t size_class, void *object,
                              void *first)
{
    keep_in_register(size_class);
    if (unlikely(--ready->room[size_class] < 0))
        return false;
    free_list_set_next(object, first, false);
    store_pointer(&ready->first[size_class], object); /* In this order, in case of a fork. */
    return true;
}

#endif
