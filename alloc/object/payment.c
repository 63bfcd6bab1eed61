#include "alloc/object/payment.h"

#include "accounting/stock/drain.h"
#include "accounting/stock/home.h"

#define SHARED_CACHE_SHARE 32

/* Without a credit, each span that passes between two threads would cost two transactions. */
#define CREDIT_MAX_BYTES MIB

THREAD_LOCAL struct payment this_payment;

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

uint32_t owner_limited_level(owner_id owner)
{
    return group_nearest_footprint_max(obj_cgroup_slot(obj_cgroup_at(owner)));
}

static bool is_limited(owner_id owner)
{
    return owner_limited_level(owner) != 0;
}

static bool is_dying(owner_id owner)
{
    return obj_cgroup_is_dying(obj_cgroup_at(owner));
}

/* The bytes that it takes out keep the payer in use until they have left the row. */
void payment_return_credit(owner_id payer)
{
    size_t bytes = atomic_exchange(&obj_cgroup_at(payer)->slabs->credit_bytes, 0);

    if (bytes == 0)
        return;
    keep(payer);
    if (may_write_rows())
        page_counter_uncharge(pages_row(payer), bytes);
    let_go(payer);
}

/* Trims find a credit by way of its arena, which a tenant that only gets transfers lacks. */
static bool may_have_credit(owner_id payer)
{
    return load_acquire(&obj_cgroup_at(payer)->slabs->arena) != NULL && !is_dying(payer) &&
           !is_limited(payer);
}

/* A sweep returns the credit after the payer began to die, so it or we see the other's write. */
static void refund(owner_id payer, size_t bytes)
{
    keep(payer);

    size_t credit_bytes =
        atomic_fetch_add(&obj_cgroup_at(payer)->slabs->credit_bytes, bytes) + bytes;

    if (credit_bytes > CREDIT_MAX_BYTES || !may_have_credit(payer))
        payment_return_credit(payer);
    let_go(payer);
}

static bool pay(owner_id payer, size_t bytes)
{
    _Atomic size_t *credit = &obj_cgroup_at(payer)->slabs->credit_bytes;

    for (size_t seen = load_relaxed(credit); seen >= bytes;) {
        if (atomic_compare_exchange_weak(credit, &seen, seen - bytes))
            return true;
    }

    size_t ahead_bytes =
        bytes > CREDIT_MAX_BYTES || !may_have_credit(payer) ? 0 : CREDIT_MAX_BYTES / 2;

    if (!pay_in_place_of(payer, OWNER_NONE, bytes + ahead_bytes))
        return false;
    if (ahead_bytes != 0)
        refund(payer, ahead_bytes);
    return true;
}

/* Another process cannot empty our caches before it is refused, so it must not need to. */
static uint64_t cache_max(owner_id payer)
{
    uint32_t limited = ledger_is_shared() ? owner_limited_level(payer) : 0;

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

void payments_start(void)
{
    payer_calls = (struct payer_calls){pay, refund, keep, let_go, is_limited, is_dying, cache_max};
}
