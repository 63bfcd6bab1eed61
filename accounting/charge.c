#include "accounting/charge.h"

#include "accounting/ledger/reaper.h"
#include "accounting/pressure/callback_map.h"
#include "accounting/pressure/events.h"
#include "accounting/pressure/pressure.h"
#include "accounting/stock/drain.h"
#include "accounting/stock/grant.h"
#include "accounting/stock/home.h"
#include "accounting/stock/task.h"

#include <errno.h>

#define REAP_ROUNDS_MAX 4

/* Returns 0 or the refusing slot, once neither stocks nor dead processes are to blame. */
static uint32_t try_hard(struct counter_charge *charge)
{
    uint32_t refuser = drain_and_charge(charge);
    unsigned rounds = 0;

    /* Where one has died more may follow, and while heirs are being billed bytes count twice. */
    for (bool again = ledger_is_shared(); refuser != 0 && again && rounds++ < REAP_ROUNDS_MAX;) {
        again = reap_all();
        refuser = drain_and_charge(charge);
    }
    return refuser;
}

static unsigned policy_at_max(uint32_t slot)
{
    return group_option(ledger_group(slot), OPTION_AT_MAX);
}

static void refuse(uint32_t slot, uint64_t bytes)
{
    event_record(slot, EVENT_OOM);
    if (policy_at_max(slot) == CGM_AT_MAX_ABORT)
        pressure_abort(slot, bytes);
    page_counter_open_reserve(slot);
    task_refuse(CGM_REFUSED_BY_MAX, group_handle(slot));
}

/* A charge that was let past one limit may have passed others, whose stocks were not drained. */
static void close_stocks_over_limit(uint32_t slot)
{
    uint32_t highest = 0;

    FOR_EACH_LEVEL (level, slot) {
        if (txn_read_wide(&ledger_group(level)->usage) > page_counter_limit(ledger_group(level)))
            highest = level;
    }
    if (highest != 0 && grants_open(grant_history(highest)) != 0)
        drain_all_stock(highest);
}

bool charge_exact(struct obj_cgroup *objcg, uint32_t row, uint32_t from_row, uint64_t bytes)
{
    struct counter_charge charge = {.row = row, .from_row = from_row, .bytes = bytes};
    int saved_errno = errno;
    uint32_t recorded = 0;
    unsigned attempt = 0;

    for (uint32_t refuser; (refuser = try_hard(&charge)) != 0;) {
        /* With no limit to blame, the counters would have overflowed. */
        if (charge.enforcement == ENFORCE_NONE ||
            (refuser == ROOT_GROUP &&
             page_counter_limit(ledger_group(refuser)) == USAGE_MAX_BYTES)) {
            task_refuse(CGM_REFUSED_BY_SIZE, 0);
            return false;
        }
        if (this_task.is_probing) {
            task_refuse(CGM_REFUSED_BY_MAX, group_handle(refuser));
            return false;
        }
        if (refuser != recorded)
            event_record(refuser, EVENT_MAX);
        recorded = refuser;

        if (charge.enforcement == ENFORCE_ALL && policy_at_max(refuser) == CGM_AT_MAX_COUNT) {
            charge.enforcement = ENFORCE_REFUSING;
        } else if (pressure_make_room(refuser, bytes, attempt++)) {
            continue;
        } else if (this_task.nofail_depth > 0) {
            charge.enforcement = ENFORCE_NONE;
        } else {
            refuse(refuser, bytes);
            return false;
        }
    }
    if (charge.enforcement != ENFORCE_ALL)
        close_stocks_over_limit(obj_cgroup_slot(objcg));
    if (charge.over_high)
        pressure_over_high(obj_cgroup_slot(objcg), bytes);
    errno = saved_errno;
    return true;
}

static bool charge_through_stock(struct thread_stock *stocks, struct obj_cgroup *objcg,
                                 size_t bytes)
{
    uint64_t over_high_bytes = 0;

    thread_stock_lock(stocks);
    struct byte_stock *stock = thread_stock_attach(stocks, objcg);
    bool charged = stock != NULL && byte_stock_refill(stock, bytes, &over_high_bytes);

    thread_stock_unlock(stocks);
    if (charged && over_high_bytes != 0)
        pressure_over_high(obj_cgroup_slot(objcg), over_high_bytes);
    return charged;
}

bool charge_owner_slow(struct thread_stock *stocks, owner_id owner, size_t bytes)
{
    struct obj_cgroup *objcg = obj_cgroup_at(owner);

    home_ensure_joined();
    reap_if_due();
    if (!obj_cgroup_is_dying(objcg) && charge_through_stock(stocks, objcg, bytes))
        return true;

    /* A callback may move this thread to another group, or remove this one. */
    obj_cgroup_get(objcg);
    if (obj_cgroup_is_dying(objcg))
        thread_stock_forget(stocks, owner);

    bool charged = charge_exact(objcg, objcg->row, 0, bytes);

    obj_cgroup_put(objcg);
    return charged;
}

owner_id charge_current_slow(struct thread_stock *stocks, size_t bytes)
{
    home_ensure_joined();
    if (thread_stock_leave_dying(stocks) != 0) {
        task_refuse(CGM_REFUSED_BY_OS, 0);
        return OWNER_NONE;
    }

    owner_id owner = stocks->current->owner;

    return charge_owner_slow(stocks, owner, bytes) ? owner : OWNER_NONE;
}

void uncharge_trim(struct thread_stock *stocks, struct byte_stock *stock, size_t bytes)
{
    const struct obj_cgroup *objcg = obj_cgroup_at(stock->owner);

    home_ensure_joined();
    thread_stock_lock(stocks);
    byte_stock_trim(stock, bytes);
    thread_stock_unlock(stocks);
    if (obj_cgroup_is_dying(objcg))
        thread_stock_forget(stocks, objcg->id);
}

void uncharge_slow(struct thread_stock *stocks, owner_id owner, size_t bytes)
{
    struct obj_cgroup *objcg = obj_cgroup_at(owner);
    struct byte_stock *stock = NULL;

    home_ensure_joined();
    if (stocks != NULL && !obj_cgroup_is_dying(objcg)) {
        thread_stock_lock(stocks);
        stock = thread_stock_attach(stocks, objcg);
        if (stock != NULL && !byte_stock_credit(stock, bytes))
            byte_stock_trim(stock, bytes);
        thread_stock_unlock(stocks);
    }
    if (stock == NULL) {
        obj_cgroup_get(objcg);
        page_counter_uncharge(objcg->row, bytes);
        obj_cgroup_put(objcg);
    }
}

bool charge_is_doomed(const struct obj_cgroup *objcg, uint64_t bytes)
{
    FOR_EACH_LEVEL (level, obj_cgroup_slot(objcg)) {
        if (bytes > page_counter_limit(ledger_group(level)) &&
            policy_at_max(level) != CGM_AT_MAX_COUNT)
            return this_task.nofail_depth == 0;
    }
    return false;
}

static bool would_pass(uint32_t slot, uint64_t limit, uint64_t bytes)
{
    return bytes > sub_or_zero(limit, txn_read_wide(&ledger_group(slot)->usage)) &&
           bytes > sub_or_zero(limit, live_bytes(slot));
}

bool charge_meets_pressure(const struct obj_cgroup *objcg, uint64_t bytes)
{
    FOR_EACH_LEVEL (level, obj_cgroup_slot(objcg)) {
        const struct ledger_group *group = ledger_group(level);
        bool may_shrink = groups_with_callbacks(level, DIRECT_SHRINKERS) != 0;
        bool may_refuse = this_task.nofail_depth == 0;

        if (may_shrink && would_pass(level, group_setting(group, SETTING_HIGH), bytes))
            return true;
        if ((may_shrink || may_refuse) && policy_at_max(level) != CGM_AT_MAX_COUNT &&
            would_pass(level, page_counter_limit(group), bytes))
            return true;
    }
    return false;
}
