#include "alloc/object/trim.h"

#include "alloc/object/payment.h"
#include "alloc/page/span_purge.h"
#include "alloc/slab/heap_free.h"

/* Gives up empty slabs and cached spans, and if `purges`, the empty pages of the other slabs. */
static void arena_trim(struct arena *arena, bool purges)
{
    /* Threads without a record must not pass for each other. */
    const void *holder = this_thread != &no_thread ? (void *)this_thread : (void *)&this_thread;

    kmem_caches_trim(arena);
    arena_release_empty(arena, holder);
    if (purges)
        arena_purge(arena, holder);
    if (arena != &shared_arena)
        payment_return_credit(arena->orphanage.payer);
}

static void trim_tenant(const struct obj_cgroup *objcg, bool purges)
{
    owner_id payer = owner_payer(objcg->id);
    struct arena *arena =
        payer == OWNER_NONE ? NULL : load_acquire(&obj_cgroup_at(payer)->slabs->arena);

    if (arena != NULL)
        arena_trim(arena, purges);
}

/* Sends home the free objects that the thread has at hand. */
static void return_free_objects(struct thread *thread)
{
    thread_unload_magazines(thread);
    if (thread->heap != NULL)
        heap_return_objects(thread->heap);
}

void own_slabs_trim(uint32_t slot, owner_id owner)
{
    const struct ledger_group *group = ledger_group(slot);

    return_free_objects(this_thread);
    /* On a shared ledger, a leaf may also have slabs that came through fork. */
    if (!ledger_is_shared() && cell_read(&group->first_child) == 0 &&
        cell_read(&group->dying_descendants) == 0) {
        trim_tenant(obj_cgroup_at(owner), true);
        return;
    }
    FOR_EACH_ARENA (arena) {
        struct obj_cgroup *objcg =
            arena == &shared_arena ? NULL : obj_cgroup_find_id(arena->orphanage.payer);

        if (objcg == NULL)
            continue;
        if (group_is_within(obj_cgroup_slot(objcg), slot))
            trim_tenant(objcg, true);
        obj_cgroup_put(objcg);
    }
}

void own_slabs_sweep(struct thread *thread)
{
    if (thread != &no_thread) {
        thread->kills_swept = obj_cgroup_kill_count();
        for (size_t i = 0; i < LEASE_COUNT; i++) {
            owner_id payer = thread->leases[i]->payer;

            if (thread_held_heap(thread, payer) != NULL && payer_is_dying(payer))
                thread_end_lease(thread, payer, PARTING_FOR_GOOD);
        }
    }
    for (struct obj_cgroup *objcg; (objcg = obj_cgroup_take_killed()) != NULL;) {
        return_free_objects(thread);
        /* No purge: in the child of a fork, relinking would copy the pages that it inherited. */
        trim_tenant(objcg, false);
        obj_cgroup_put(objcg);
    }
}

void memory_trim(void)
{
    own_slabs_sweep(this_thread);
    return_free_objects(this_thread);
    FOR_EACH_ARENA (arena)
        arena_trim(arena, true);
    spans_purge();
}
