/*
 * trim.h: the one way to take free memory back, from whoever keeps it.
 *
 * There is no timer and no thread. Whoever takes fresh pages, or frees in bulk, pays with a short
 * step that looks at the next few shelves of the ring. A limit takes as much as it needs, through
 * trim_for_limit in base/hooks.h. Callers hold no lock, and are inside no heap.
 */
#ifndef ALLOC_OBJECT_TRIM_H
#define ALLOC_OBJECT_TRIM_H

#include "alloc/object/thread.h"
#include "alloc/slab/heap_pages.h"

#define WANTED_BYTES_PER_STEP (256 * KIB)
#define FREED_BYTES_PER_STEP (512 * KIB)

/* Returns to the kernel all that we hold but do not use. */
void trim_process(void);

/* The same for one arena, or for a payer's with those of its caches. */
void trim_arena(struct arena *arena);

/* After a group was removed that once had this much. */
void trim_after_removal(uint64_t peak_bytes);

INTERNAL _Atomic uint32_t trim_ask_count; /* Written under RANK_TRIM. */

/* Changes when a tenant is removed, or a trim asks a thread for help. */
FAST_PATH uint32_t trim_news(void)
{
    return load_relaxed(&owner_counts.kill_count) + load_relaxed(&trim_ask_count);
}

SLOW_PATH void trim_in_steps(struct thread *thread, size_t object_bytes);

FAST_PATH bool trim_is_due(const struct thread *thread)
{
    return wanted_bytes >= WANTED_BYTES_PER_STEP || thread->freed_bytes >= FREED_BYTES_PER_STEP ||
           thread->news_seen != trim_news();
}

/* After a slow call for an object of this size. The work is in proportion to it. */
FAST_PATH void trim_if_due(struct thread *thread, size_t object_bytes)
{
    if (unlikely(trim_is_due(thread)))
        trim_in_steps(thread, object_bytes);
}

#endif
