/*
 * misuse.h: the program's mistakes, reported and aborted.
 *
 * Foreign pointers, and an object that one thread frees twice in a row, are always caught. With
 * heap_checks on, a free object has a disguised link in its first word and poison in its second.
 * Either shows that it is free, and a link that does not lead to an object shows a write after
 * free. An object whose link lies behind it stays constructed, and so has no poison.
 */
#ifndef ALLOC_SLAB_MISUSE_H
#define ALLOC_SLAB_MISUSE_H

#include "alloc/slab/slab.h"
#include "base/text.h"

/*
 * glibc lets a program write the second word of a free object up to this size. Such programs work
 * without us, so only the debug build stops them.
 */
#define LENIENT_MAX_BYTES KIB

SLOW_PATH _Noreturn void report_misuse(const char *fault, const void *pointer, owner_id owner);
SLOW_PATH _Noreturn void misuse_foreign_pointer(const char *function, const void *pointer);
SLOW_PATH _Noreturn void misuse_not_live(const struct slab *slab, const void *pointer);

/* These two take the address of an object's link. */
SLOW_PATH _Noreturn void misuse_freed_twice(const struct slab *slab, const void *link);
SLOW_PATH _Noreturn void misuse_written(const struct slab *slab, const void *link);

/* The rest are for when heap_checks is on. */

/* Whether the link at `place` leads to the same place in another object, or ends the list. */
FAST_PATH bool has_sound_link(const struct slab *slab, const char *place, size_t link_offset)
{
    const char *next = free_list_next(place, true);

    return next == NULL || (((uintptr_t)next ^ (uintptr_t)place) < SLAB_BYTES &&
                            slab_starts_object(slab, next - link_offset));
}

/* For a slab that keeps the link first. */
FAST_PATH void misuse_check_heap_live(const struct slab *slab, const void *object)
{
    if (unlikely(!slab_starts_object(slab, object) || has_sound_link(slab, object, 0) ||
                 (load_relaxed(&slab->uncarved) >> slab_offset_of(object) / PAGE_BYTES & 1) != 0 ||
                 poison_is_intact((const char *)object + LINK_BYTES, sizeof(uint64_t))))
        misuse_not_live(slab, object);
}

void misuse_check_live(const struct slab *slab, const void *object); /* For any slab. */

FAST_PATH void misuse_check_reuse(const struct slab *slab, const void *link, size_t link_offset)
{
    size_t bytes = slab->stride_bytes;

    if (unlikely(!has_sound_link(slab, link, link_offset) ||
                 (link_offset == 0 && (CGM_DEBUG || bytes > LENIENT_MAX_BYTES) &&
                  !poison_is_intact((const char *)link + LINK_BYTES,
                                    poisoned_bytes(bytes) - LINK_BYTES))))
        misuse_written(slab, link);
}

/* Only once the object is off the list, in case of a fork. */
FAST_PATH void misuse_mark_live(void *link, size_t link_offset)
{
    if (link_offset == 0)
        ((uint64_t *)link)[1] = 0;
}

FAST_PATH void misuse_erase_marks(void *object)
{
    free_list_erase_link(object);
    misuse_mark_live(object, 0);
}

#endif
