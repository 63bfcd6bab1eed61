#include "alloc/object/own_slabs.h"

#include "accounting/stock/drain.h"
#include "accounting/stock/heir.h"
#include "accounting/stock/home.h"

/*
 * A heap leaves part of a slab unused in each size class, which is up to 2 MiB. A smaller tenant
 * is better off sharing. It is also the most that a tenant leaves among the objects of others.
 */
#define OWN_SLABS_MIN_BYTES (2 * MIB)

#define SHARED_CACHE_SHARE 32

/* Without a credit, each span that passes between two threads would cost two transactions. */
#define CREDIT_MAX_BYTES MIB

/* The slot of the nearest group with a footprint.max, from the owner's up, or 0. */
static uint32_t owner_limited_level(owner_id owner)
{
    return group_nearest_footprint_max(obj_cgroup_slot(obj_cgroup_at(owner)));
}

/* ---- Moving to them ---- */

/* An estimate, read outside any transaction. It includes other threads' stocks. */
static bool is_large(const struct obj_cgroup *objcg)
{
    const struct byte_stock *stock = thread_stock_place(&this_thread->stocks, objcg->id);
    uint64_t stocked_bytes = stock->owner == objcg->id ? byte_stock_seems_to_hold(stock) : 0;

    return wide_read(&ledger_row(objcg->row)->bytes) >= OWN_SLABS_MIN_BYTES + stocked_bytes;
}

/* Whether new objects should go to another owner than this one, which shares slabs. */
static bool own_slabs_are_due(owner_id owner)
{
    const struct obj_cgroup *objcg = obj_cgroup_at(owner);

    if (obj_cgroup_has_own_slabs(objcg) || obj_cgroup_is_dying(objcg))
        return false;
    /* The only tenant of a process has nobody to move away from. */
    if (obj_cgroup_is_superseded(objcg) ||
        (load_relaxed(&owner_counts.tenant_count) > 1 && is_large(objcg)))
        return true;

    uint32_t limited = owner_limited_level(owner);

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

    AUTO_PUT struct obj_cgroup *objcg = own_slabs_open(this_stock->owner);

    if (objcg != NULL)
        thread_stock_switch(&thread->stocks, objcg);
}

struct arena *arena_for(owner_id owner)
{
    owner_id payer = owner_payer(owner);

    return payer == OWNER_NONE ? &shared_arena
                               : arena_open(&obj_cgroup_at(payer)->slabs->arena, payer);
}

/* ---- Paying for their pages: see base/hooks.h. ---- */

static struct own_slabs *slabs_of(owner_id payer)
{
    return obj_cgroup_at(payer)->slabs;
}

/* A child that has not joined still names its parent's rows. It will never be billed for these. */
static bool may_write_rows(void)
{
    return !ledger_is_shared() || !member_must_join();
}

static void let_go(owner_id payer)
{
    if (may_write_rows())
        obj_cgroup_put(obj_cgroup_at(payer));
}

bool payment_is_limited(owner_id payer)
{
    return owner_limited_level(payer) != 0;
}

bool payment_is_ending(owner_id payer)
{
    return obj_cgroup_is_dying(obj_cgroup_at(payer));
}

/* The caller has a reference. */
static void return_credit(owner_id payer)
{
    size_t bytes = atomic_exchange(&slabs_of(payer)->credit_bytes, 0);

    if (bytes == 0 || !may_write_rows())
        return;

    struct obj_cgroup *billed = heir_hold(payer);

    page_counter_uncharge(billed->slabs->pages_row, bytes);
    heir_pass_on(payer, billed, -bytes);
    obj_cgroup_put(billed);
}

/* A trim reaches the credit by way of the ring: it goes back when the last shelf leaves. */
static bool may_have_credit(owner_id payer)
{
    return atomic_load(&slabs_of(payer)->ring_count) != 0 && !payment_is_ending(payer) &&
           !payment_is_limited(payer);
}

void payment_count_in_ring(owner_id payer, int delta)
{
    /* Both stay held while the shelf is in the ring, so it leaves the groups that it joined. */
    struct obj_cgroup *billed =
        delta > 0 ? heir_hold(payer) : obj_cgroup_billed(obj_cgroup_at(payer));

    if (delta > 0)
        obj_cgroup_get(obj_cgroup_at(payer));
    FOR_EACH_LEVEL (level, obj_cgroup_slot(billed))
        add_relaxed(&mem_cgroup_at(level)->ring_count, delta);
    if (atomic_fetch_add(&slabs_of(payer)->ring_count, delta) + delta == 0)
        return_credit(payer);
    if (delta < 0) {
        let_go(payer);
        let_go(billed->id);
    }
}

/* It adds the credit, then reads ring_count. The last shelf does the reverse, so one returns it. */
void payment_refund(owner_id payer, size_t bytes)
{
    obj_cgroup_get(obj_cgroup_at(payer));
    if (atomic_fetch_add(&slabs_of(payer)->credit_bytes, bytes) + bytes > CREDIT_MAX_BYTES ||
        !may_have_credit(payer))
        return_credit(payer);
    let_go(payer);
}

/* `former`, unless it is OWNER_NONE, is refunded in the same step. */
static bool pay_in_place_of(owner_id payer, owner_id former, size_t bytes,
                            struct shortage *shortage)
{
    home_ensure_joined();

    AUTO_PUT struct obj_cgroup *to = heir_hold(payer);
    AUTO_PUT struct obj_cgroup *from = former == OWNER_NONE ? NULL : heir_hold(former);

    if (!charge_pages(to->slabs->pages_row, from == NULL ? 0 : from->slabs->pages_row, bytes,
                      shortage))
        return false;
    heir_pass_on(payer, to, bytes);
    if (from != NULL)
        heir_pass_on(former, from, -bytes);
    return true;
}

bool payment_take(owner_id payer, size_t bytes, struct shortage *shortage)
{
    _Atomic size_t *credit = &slabs_of(payer)->credit_bytes;

    for (size_t seen = load_relaxed(credit); seen >= bytes;) {
        if (atomic_compare_exchange_weak(credit, &seen, seen - bytes))
            return true;
    }

    size_t ahead_bytes =
        bytes > CREDIT_MAX_BYTES || !may_have_credit(payer) ? 0 : CREDIT_MAX_BYTES / 2;

    if (!pay_in_place_of(payer, OWNER_NONE, bytes + ahead_bytes, shortage))
        return false;
    if (ahead_bytes != 0)
        payment_refund(payer, ahead_bytes);
    return true;
}

/* Another process cannot empty our caches before it is refused, so it must not need to. */
uint64_t payment_cache_max(owner_id payer)
{
    uint32_t limited = ledger_is_shared() ? owner_limited_level(payer) : 0;

    if (payment_is_ending(payer))
        return 0;
    return limited == 0 ? UINT64_MAX : group_footprint_max(limited) / SHARED_CACHE_SHARE;
}

bool span_change_payer(const struct span *span, owner_id from, owner_id to,
                       struct shortage *shortage)
{
    if (from != to && to == OWNER_NONE)
        payment_refund(from, span->bytes);
    return from == to || to == OWNER_NONE || pay_in_place_of(to, from, span->bytes, shortage);
}

void span_restore_payer(const struct span *span, owner_id from, owner_id to)
{
    const struct charge unenforced = {.counter.enforcement = ENFORCE_NONE};

    span_change_payer(span, to, from, &(struct shortage){.charge = &unenforced});
}
