#include "alloc/object/own_slabs.h"

#include "accounting/stock/drain.h"
#include "accounting/stock/home.h"
#include "alloc/slab/heap_free.h"
#include "alloc/slab/kmem_cache.h"

/*
 * A heap leaves part of a slab unused in each size class, which is up to 2 MiB. A smaller tenant
 * is better off sharing. It is also the most that a tenant leaves among the objects of others.
 */
#define OWN_SLABS_MIN_BYTES (2 * MIB)

THREAD_LOCAL struct payment this_payment;

/* ---- Paying for pages ---- */

static bool pay(owner_id payer, size_t bytes)
{
    const struct charge *request = this_payment.charge;

    home_ensure_joined();

    uint32_t row = obj_cgroup_at(payer)->slabs->pages_row;
    struct counter_charge charge = request != NULL
                                       ? charge_for_pages(request, row, bytes)
                                       : (struct counter_charge){.row = row, .bytes = bytes};
    uint32_t refuser = drain_and_charge(&charge);

    if (refuser != 0) {
        this_payment.refuser = refuser;
        this_payment.refused_bytes = charge.refused_bytes;
    }
    return refuser == 0;
}

/* A child that has not joined still names its parent's rows. It will never be billed for these. */
static bool may_write_rows(void)
{
    return !ledger_is_shared() || !member_must_join();
}

static void keep(owner_id payer)
{
    obj_cgroup_get(obj_cgroup_at(payer));
}

static void let_go(owner_id payer)
{
    if (may_write_rows())
        obj_cgroup_put(obj_cgroup_at(payer));
}

static void refund(owner_id payer, size_t bytes)
{
    keep(payer);
    if (may_write_rows())
        page_counter_uncharge(obj_cgroup_at(payer)->slabs->pages_row, bytes);
    let_go(payer);
}

static bool is_limited(owner_id owner)
{
    FOR_EACH_LEVEL (level, obj_cgroup_slot(obj_cgroup_at(owner))) {
        if (group_footprint_max(level) != UINT64_MAX)
            return true;
    }
    return false;
}

static bool is_dying(owner_id owner)
{
    return obj_cgroup_is_dying(obj_cgroup_at(owner));
}

void own_slabs_start(void)
{
    payer_calls = (struct payer_calls){pay, refund, keep, let_go, is_limited, is_dying};
}

/* ---- Moving to them ---- */

/* An estimate, read outside any transaction. It includes other threads' stocks. */
static bool is_large(const struct obj_cgroup *objcg)
{
    const struct byte_stock *stock = thread_stock_place(&this_thread->stocks, objcg->id);
    uint64_t stocked_bytes = stock->owner == objcg->id ? byte_stock_seems_to_hold(stock) : 0;

    return wide_read(&ledger_row(objcg->row)->bytes) >= OWN_SLABS_MIN_BYTES + stocked_bytes;
}

/* The only tenant of a process has nobody to move away from. */
bool own_slabs_are_due(owner_id owner)
{
    const struct obj_cgroup *objcg = obj_cgroup_at(owner);

    if (objcg->slabs != NULL || !ledger_has_footprints() || obj_cgroup_is_dying(objcg))
        return false;
    return obj_cgroup_is_superseded(objcg) || (obj_cgroup_tenant_count() > 1 && is_large(objcg)) ||
           is_limited(owner);
}

/* In a full ledger the tenant goes on sharing, and its objects still count in its footprint. */
struct obj_cgroup *own_slabs_open(owner_id owner)
{
    struct obj_cgroup *base = obj_cgroup_at(owner);
    struct obj_cgroup *objcg;

    home_ensure_joined();
    if (!own_slabs_are_due(owner))
        return NULL;

    bool is_first = !obj_cgroup_is_superseded(base);

    if (obj_cgroup_open_with_slabs(base, &objcg) != 0)
        return NULL;
    /* Other threads follow when their stocks miss. */
    if (is_first)
        drain_gently(obj_cgroup_slot(base));
    return objcg;
}

void own_slabs_follow(struct thread *thread)
{
    home_ensure_joined();
    thread_stock_leave_dying(&thread->stocks);

    struct obj_cgroup *objcg = own_slabs_open(this_stock->owner);

    if (objcg != NULL) {
        thread_stock_switch(&thread->stocks, objcg);
        obj_cgroup_put(objcg);
    }
}

struct arena *arena_for(owner_id owner)
{
    return owner_payer(owner) == OWNER_NONE
               ? &shared_arena
               : arena_open(&obj_cgroup_at(owner)->slabs->arena, owner);
}

static struct heap *lease_heap(struct thread *thread, owner_id payer)
{
    struct heap **lease = &thread->leases[payer % LEASE_COUNT];
    struct arena *arena = arena_for(payer);

    thread_end_lease(thread, (*lease)->payer, false);

    struct heap *heap = arena == NULL ? NULL : arena_take_heap(arena, thread, *lease);

    if (heap != NULL)
        *lease = heap;
    return heap;
}

struct heap *heap_for_slow(struct thread *thread, owner_id owner)
{
    struct byte_stock *stock = thread_stock_place(&thread->stocks, owner);
    struct heap *heap = thread_held_heap(thread, owner_payer(owner));

    if (heap == NULL)
        heap = owner_payer(owner) != OWNER_NONE ? lease_heap(thread, owner)
                                                : thread_heap_if_due(thread);
    if (heap != NULL && stock->owner == owner)
        stock->heap = heap;
    return heap;
}

/* ---- Giving them up ---- */

void arena_trim(struct arena *arena, bool purges)
{
    kmem_caches_trim(arena);
    arena_release_empty(arena, this_thread);
    if (purges)
        arena_purge(arena, this_thread);
}

static void trim_tenant(const struct obj_cgroup *objcg, bool purges)
{
    struct arena *arena = objcg->slabs == NULL ? NULL : load_acquire(&objcg->slabs->arena);

    if (arena != NULL)
        arena_trim(arena, purges);
}

static void send_outgoing(const struct thread *thread)
{
    if (thread->heap != NULL)
        heap_send_outgoing(thread->heap);
}

void own_slabs_trim(uint32_t slot, owner_id owner)
{
    const struct ledger_group *group = ledger_group(slot);

    send_outgoing(this_thread);
    if (cell_read(&group->first_child) == 0 && cell_read(&group->dying_descendants) == 0) {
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
                thread_end_lease(thread, payer, true);
        }
    }
    for (struct obj_cgroup *objcg; (objcg = obj_cgroup_take_killed()) != NULL;) {
        send_outgoing(thread);
        /* No purge: in the child of a fork, relinking would copy the pages that it inherited. */
        trim_tenant(objcg, false);
        obj_cgroup_put(objcg);
    }
}
