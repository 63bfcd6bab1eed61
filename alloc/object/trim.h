/* trim.h: gives up memory that is free but kept: the process's, a subtree's, or removed tenants'.
 */
#ifndef ALLOC_OBJECT_TRIM_H
#define ALLOC_OBJECT_TRIM_H

#include "alloc/object/thread.h"

/* Returns to the kernel all that we hold but do not use. */
void memory_trim(void);

/* Gives up the unused pages of the tenants in `slot`'s subtree, where `owner` lies. */
void own_slabs_trim(uint32_t slot, owner_id owner);

/* Lets go of what is kept for tenants that have been removed. */
SLOW_PATH void own_slabs_sweep(struct thread *thread);

static inline void own_slabs_sweep_if_due(struct thread *thread)
{
    if (unlikely(thread->kills_swept != obj_cgroup_kill_count()))
        own_slabs_sweep(thread);
}

#endif
