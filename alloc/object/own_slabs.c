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

#define SHARED_CACHE_SHARE 32

/* Without a credit, each span that passes between two threads would cost two transactions. */
#define CREDIT_MAX_BYTES MIB

THREAD_LOCAL struct payment this_payment;

/* ---- Paying for pages ---- */

static uint32_t pages_row(owner_id payer)
{
    return payer == OWNER_NONE ? 0 : obj_cgroup_at(payer)->slabs->pages_row;
}

/* `former`, unless it is OWNER_NONE, is refunded in the same step. */
static bool pay_in_place_of(owner_id payer, owner_id former, size_t bytes)
{
    const struct charge *request = this_payment.charge;

    home_ensure_joined();

    struct counter_charge charge =
        charge_for_pages(request != NULL ? request : &(struct charge){0}, pages_row(payer), bytes);

    charge.from_row = pages_row(former);
    charge.from_bytes = bytes;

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

static uint32_t limited_level(owner_id owner)
{
    return group_nearest_footprint_max(obj_cgroup_slot(obj_cgroup_at(owner)));
}

static bool is_limited(owner_id owner)
{
    return limited_level(owner) != 0;
}

static bool is_dying(owner_id owner)
{
    return obj_cgroup_is_dying(obj_cgroup_at(owner));
}

/* The bytes that it takes out keep the payer in use until they have left the row. */
static void return_credit(owner_id payer)
{
    size_t bytes = atomic_exchange(&obj_cgroup_at(payer)->slabs->credit_bytes, 0);

    if (bytes == 0)
        return;
    keep(payer);
    if (may_write_rows())
        page_counter_uncharge(pages_row(payer), bytes);
    let_go(payer);
}

/* A sweep returns the credit after the payer began to die, so it or we see the other's write. */
static void refund(owner_id payer, size_t bytes)
{
    keep(payer);

    size_t credit_bytes =
        atomic_fetch_add(&obj_cgroup_at(payer)->slabs->credit_bytes, bytes) + bytes;

    if (credit_bytes > CREDIT_MAX_BYTES || is_dying(payer) || is_limited(payer))
        return_credit(payer);
    let_go(payer);
}

static bool pay(owner_id payer, size_t bytes)
{
    _Atomic size_t *credit = &obj_cgroup_at(payer)->slabs->credit_bytes;

    for (size_t seen = load_relaxed(credit); seen >= bytes;) {
        if (atomic_compare_exchange_weak(credit, &seen, seen - bytes))
            return true;
    }

    size_t ahead_bytes = is_limited(payer) || bytes > CREDIT_MAX_BYTES ? 0 : CREDIT_MAX_BYTES / 2;

    if (!pay_in_place_of(payer, OWNER_NONE, bytes + ahead_bytes))
        return false;
    if (ahead_bytes != 0)
        refund(payer, ahead_bytes);
    return true;
}

/* Another process cannot empty our caches before it is refused, so it must not need to. */
static uint64_t cache_max(owner_id payer)
{
    uint32_t limited = ledger_is_shared() ? limited_level(payer) : 0;

    return limited == 0 ? UINT64_MAX : group_footprint_max(limited) / SHARED_CACHE_SHARE;
}

bool span_change_payer(const struct span *span, owner_id from, owner_id to, cgm_refusal *refusal)
{
    if (from == to)
        return true;
    if (to == OWNER_NONE) {
        refund(from, span->bytes);
        return true;
    }
    *refusal = CGM_REFUSED_BY_FOOTPRINT;
    return pay_in_place_of(to, from, span->bytes);
}

void span_restore_payer(const struct span *span, owner_id from, owner_id to)
{
    struct payment outer = this_payment;
    cgm_refusal refusal;

    this_payment.charge = &(struct charge){.counter.enforcement = ENFORCE_NONE};
    span_change_payer(span, to, from, &refusal);
    this_payment = outer;
}

void own_slabs_start(void)
{
    payer_calls = (struct payer_calls){pay, refund, keep, let_go, is_limited, is_dying, cache_max};
}

/* ---- Moving to them ---- */

/* An estimate, read outside any transaction. It includes other threads' stocks. */
static bool is_large(const struct obj_cgroup *objcg)
{
    const struct byte_stock *stock = thread_stock_place(&this_thread->stocks, objcg->id);
    uint64_t stocked_bytes = stock->owner == objcg->id ? byte_stock_seems_to_hold(stock) : 0;

    return wide_read(&ledger_row(objcg->row)->bytes) >= OWN_SLABS_MIN_BYTES + stocked_bytes;
}

bool own_slabs_are_due(owner_id owner)
{
    const struct obj_cgroup *objcg = obj_cgroup_at(owner);

    if (obj_cgroup_has_own_slabs(objcg) || !ledger_has_footprints() || obj_cgroup_is_dying(objcg))
        return false;
    /* The only tenant of a process has nobody to move away from. */
    if (obj_cgroup_is_superseded(objcg) || (obj_cgroup_tenant_count() > 1 && is_large(objcg)))
        return true;

    uint32_t limited = limited_level(owner);

    return limited != 0 &&
           (objcg->slabs == NULL || limited != obj_cgroup_slot(obj_cgroup_at(objcg->slabs->payer)));
}

/* In a full ledger the tenant goes on sharing, and its objects still count in its footprint. */
struct obj_cgroup *own_slabs_open(owner_id owner)
{
    const struct obj_cgroup *sharer = obj_cgroup_at(owner);
    struct obj_cgroup *objcg;

    home_ensure_joined();
    if (!own_slabs_are_due(owner))
        return NULL;

    if (obj_cgroup_is_superseded(sharer))
        return obj_cgroup_open(sharer->group, &objcg) == 0 ? objcg : NULL;
    if (obj_cgroup_open_with_slabs(sharer, &objcg) != 0)
        return NULL;
    /* Other threads follow when their stocks miss. */
    drain_gently(obj_cgroup_slot(sharer));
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
    owner_id payer = owner_payer(owner);

    return payer == OWNER_NONE ? &shared_arena
                               : arena_open(&obj_cgroup_at(payer)->slabs->arena, payer);
}

static struct heap *lease_heap(struct thread *thread, owner_id payer)
{
    struct heap **lease = &thread->leases[payer % LEASE_COUNT];
    struct arena *arena = arena_for(payer);

    thread_end_lease(thread, (*lease)->payer, PARTING_FOR_NOW);

    struct heap *heap = arena == NULL ? NULL : arena_take_heap(arena, thread, *lease);

    if (heap != NULL) {
        *lease = heap;
        thread_note_lease(thread, payer);
    }
    return heap;
}

/* Outside the tenant, a thread could sleep on current slabs that count against a limit. */
static bool may_keep_heap(struct thread *thread, owner_id payer)
{
    return thread_is_busy(thread) && !is_dying(payer) &&
           (payer == owner_payer(this_stock->owner) || !is_limited(payer));
}

/* A superseded owner's stock gets no heap, so that realloc's short cut misses, and moves on. */
struct heap *heap_for_slow(struct thread *thread, owner_id owner)
{
    struct byte_stock *stock = thread_stock_place(&thread->stocks, owner);
    owner_id payer = owner_payer(owner);
    struct heap *heap = thread_held_heap(thread, payer);

    if (heap == NULL && payer == OWNER_NONE)
        heap = thread_heap_if_due(thread);
    else if (heap == NULL && may_keep_heap(thread, payer))
        heap = lease_heap(thread, payer);
    if (heap == NULL || stock->owner != owner || obj_cgroup_is_superseded(obj_cgroup_at(owner)))
        return heap;
    if (payer != OWNER_NONE)
        thread_set_lease_user(thread, heap, owner);
    stock->heap = heap;
    return heap;
}

/* ---- Giving them up ---- */

void arena_trim(struct arena *arena, bool purges)
{
    /* Threads without a record must not pass for each other. */
    const void *holder = this_thread != &no_thread ? (void *)this_thread : (void *)&this_thread;

    kmem_caches_trim(arena);
    arena_release_empty(arena, holder);
    if (purges)
        arena_purge(arena, holder);
    if (arena != &shared_arena)
        return_credit(arena->orphanage.payer);
}

static void trim_tenant(const struct obj_cgroup *objcg, bool purges)
{
    owner_id payer = owner_payer(objcg->id);
    struct arena *arena =
        payer == OWNER_NONE ? NULL : load_acquire(&obj_cgroup_at(payer)->slabs->arena);

    if (arena != NULL)
        arena_trim(arena, purges);
}

void return_free_objects(struct thread *thread)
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
