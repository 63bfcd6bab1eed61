#include "accounting/charge.h"

#include "accounting/stock/drain.h"
#include "accounting/stock/grant.h"
#include "accounting/stock/heir.h"
#include "accounting/stock/home.h"
#include "accounting/stock/task.h"
#include "base/hooks.h"
#include "base/os.h"
#include "base/resident.h"

#define REAP_ROUNDS_MAX 4

/*
 * Whether the group that refused is about to let the charge pass, with nothing to try first. A
 * thread's first overrun makes sure that it is real, and not the work of other threads' stocks.
 */
static bool will_give_way(const struct counter_charge *charge, uint32_t refuser)
{
    return this_task.overrun_count != 0 && !charge->is_footprint && !charge->would_overflow &&
           !this_task.is_probing && (charge->overdrawn_levels & level_bit(refuser)) == 0 &&
           group_is_overrun(refuser) && !may_make_room(refuser);
}

/*
 * Fails only once neither stocks nor dead processes are to blame. That is not worth finding out if
 * the group will give way.
 */
static bool try_counters(void *request, owner_id owner, struct shortage *shortage)
{
    struct counter_charge *charge = request;
    uint32_t refuser = page_counter_try_charge(charge);
    bool tries_harder = refuser != 0 && !will_give_way(charge, refuser);

    (void)owner;
    if (tries_harder)
        refuser = drain_and_charge(charge, refuser);

    /*
     * While a dead process is reaped, what its children inherited counts twice for a moment. So if
     * we found one, and the charge still does not fit, we look again.
     */
    for (unsigned left = tries_harder && ledger_is_shared() ? REAP_ROUNDS_MAX : 0;
         refuser != 0 && left > 0;) {
        left = reap_all() ? left - 1 : 0;
        refuser = drain_and_charge(charge, refuser);
    }
    if (refuser == 0)
        return true;
    shortage->limit = charge->would_overflow ? CGM_REFUSED_BY_SIZE
                      : charge->is_footprint ? CGM_REFUSED_BY_FOOTPRINT
                                             : CGM_REFUSED_BY_MAX;
    shortage->slot = refuser;
    shortage->bytes = charge->refused_bytes;
    return false;
}

bool charge_pages(uint32_t row, uint32_t from_row, uint64_t bytes, struct shortage *shortage)
{
    struct counter_charge counter = {row, bytes, from_row, .from_bytes = bytes};

    if (shortage->charge != NULL) {
        counter.enforcement = shortage->charge->counter.enforcement;
        counter.overdrawn_levels = shortage->charge->counter.overdrawn_levels;
    }
    return try_counters(&counter, OWNER_NONE, shortage);
}

/* ---- A shortage ---- */

static bool is_a_groups(struct shortage shortage)
{
    return shortage.limit == CGM_REFUSED_BY_MAX || shortage.limit == CGM_REFUSED_BY_FOOTPRINT;
}

static unsigned policy_of(struct shortage shortage)
{
    return is_a_groups(shortage) ? group_option(ledger_group(shortage.slot), OPTION_AT_MAX)
                                 : CGM_AT_MAX_REFUSE;
}

/* The process's limits count their events in the home group. */
static uint32_t event_slot(struct shortage shortage)
{
    return is_a_groups(shortage) ? shortage.slot : home_slot();
}

static bool turns_to_home(uint32_t refuser)
{
    this_task.turns_to_home = this_task.home_offers != 0 &&
                              !group_is_within(home_slot(), refuser) && runtime_is_allocating();
    return this_task.turns_to_home;
}

struct obj_cgroup *charge_take_home(void)
{
    struct obj_cgroup *home;
    bool is_due = this_task.turns_to_home;

    this_task.turns_to_home = false;
    return is_due && obj_cgroup_open(this_home.group, &home) == 0 ? home : NULL;
}

static bool refuse_quietly(struct shortage shortage)
{
    task_refuse(shortage.limit, is_a_groups(shortage) ? group_handle(shortage.slot) : 0);
    return false;
}

static bool refuse(struct shortage shortage)
{
    if (turns_to_home(event_slot(shortage)))
        return false;
    event_record(event_slot(shortage), EVENT_OOM);
    profile_note_refusal(event_slot(shortage));
    if (policy_of(shortage) == CGM_AT_MAX_ABORT)
        abort_at_max(shortage);
    if (shortage.missing_bytes != 0)
        room_open_reserve(shortage);
    if (shortage.limit == CGM_REFUSED_BY_MAX)
        page_counter_set_reserve(shortage.slot, true);
    return refuse_quietly(shortage);
}

/* Not if the limit counts only live bytes, or would refuse even if we held nothing. */
static bool could_use_free_memory(struct shortage shortage)
{
    if (shortage.missing_bytes != 0)
        return shortage.missing_bytes <= resident_bytes() && !os_should_avoid_purges();
    if (shortage.limit == CGM_REFUSED_BY_FOOTPRINT)
        return shortage.bytes <= group_footprint_max(shortage.slot);
    if (shortage.limit == CGM_REFUSED_BY_OS)
        return shortage.bytes <= os_mapped_bytes() ||
               os_can_commit(shortage.bytes - os_mapped_bytes());
    return shortage.limit == CGM_REFUSED_BY_RESIDENT && shortage.bytes <= resident_max();
}

/* Each trim does twice the work of the last, so a request pays for little more than it needs. */
static bool give_back_free_memory(struct charge *charge, struct shortage shortage)
{
    bool is_footprint = shortage.limit == CGM_REFUSED_BY_FOOTPRINT;
    bool only_counts = policy_of(shortage) == CGM_AT_MAX_COUNT;
    uint32_t slot = is_footprint ? shortage.slot : 0;

    /* Once one limit has room, it may be the turn of another further up. The process is highest. */
    unsigned height =
        CGM_DEPTH_MAX + 2 - (is_footprint ? load_acquire(&ledger_group(slot)->depth) + 1U : 0);

    if (height <= charge->trimmed_height || !could_use_free_memory(shortage) ||
        (only_counts && page_counter_is_over(slot)))
        return false;
    if (!is_footprint && charge->trim_round == 0 && !charge->is_prepaid &&
        charge->counter.bytes != 0)
        high_reclaim_early(obj_cgroup_slot(obj_cgroup_at(charge->owner)), charge->counter.bytes);
    if (trim_for_limit(slot, charge->owner, charge->trim_round) || only_counts)
        charge->trimmed_height = (uint8_t)height;
    else
        charge->trim_round++;
    return true;
}

/* One round of what a limit does when it has no room. */
static bool apply_limit(struct charge *charge, struct shortage shortage)
{
    struct counter_charge *counter = &charge->counter;
    unsigned policy = policy_of(shortage);

    if (event_slot(shortage) != charge->last_refuser) {
        event_record(event_slot(shortage), EVENT_MAX);
        charge->awaited_limit = CGM_REFUSED_NOTHING;
    }
    charge->last_refuser = event_slot(shortage);
    if (counter->enforcement == ENFORCE_ALL && policy == CGM_AT_MAX_COUNT) {
        counter->enforcement = ENFORCE_REFUSING;
        return true;
    }
    if (is_a_groups(shortage) && (counter->overdrawn_levels & level_bit(shortage.slot)) != 0)
        return refuse(shortage);
    if (charge->awaited_limit != shortage.limit && make_room(shortage, charge->attempt++)) {
        charge->trimmed_height = 0;
        return true;
    }
    if (!is_a_groups(shortage) || !task_may_overdraw(policy))
        return ((shortage.limit == CGM_REFUSED_BY_MAX || shortage.missing_bytes != 0) &&
                appeal(charge, shortage)) ||
               refuse(shortage);
    counter->overdrawn_levels |= level_bit(shortage.slot);
    return true;
}

static bool relieve(struct charge *charge, struct shortage shortage)
{
    lock_assert_none_held();
    home_ensure_joined();
    if (shortage.limit == CGM_REFUSED_BY_RESIDENT &&
        room_renew(&shortage, charge->appealed_ms != 0))
        return true;
    if (shortage.limit != CGM_REFUSED_BY_OS &&
        percent_follow(is_a_groups(shortage) ? shortage.slot : 0))
        return true;
    /* No cache is emptied for an object that the ceiling is sure to refuse. */
    if (is_a_groups(shortage) && charge->stocks != NULL && charge->counter.bytes > resident_max() &&
        shortage_may_shrink(shortage))
        shortage.limit = CGM_REFUSED_BY_RESIDENT;
    if (!is_a_groups(shortage)) {
        shortage.slot = ROOT_GROUP;
        shortage.bytes = charge->counter.bytes;
    }
    if (give_back_free_memory(charge, shortage))
        return true;
    if (this_task.is_probing || shortage.limit == CGM_REFUSED_BY_OS ||
        shortage.limit == CGM_REFUSED_BY_SIZE)
        return refuse_quietly(shortage);
    return apply_limit(charge, shortage);
}

bool charge_relieve(struct charge *charge, struct shortage shortage)
{
    if (relieve(charge, shortage))
        return true;
    if (charge->appealed_ms != 0) /* It waited at one limit, and another has refused it. */
        appeal_withdraw(&charge->appealed_ms);
    return false;
}

/* ---- Charges ---- */

static bool is_past_a_limit(const struct counter_charge *counter)
{
    return counter->enforcement != ENFORCE_ALL || counter->overdrawn_levels != 0;
}

bool charge_refuse_killed_thread(void)
{
    struct thread_stock *stocks = this_task.stocks;

    if (stocks == NULL || !thread_stock_is_killed(stocks))
        return false;
    thread_stock_lock(stocks);
    byte_stock_close(*stocks->current);
    thread_stock_unlock(stocks);
    if (!turns_to_home(obj_cgroup_slot(thread_stock_objcg(stocks))))
        task_refuse(CGM_REFUSED_BY_KILL, thread_stock_objcg(stocks)->group);
    return true;
}

static bool refuse_if_killed(const struct charge *charge)
{
    return unlikely(group_is_killed(obj_cgroup_slot(obj_cgroup_at(charge->owner)))) &&
           charge_refuse_killed_thread();
}

/* A subtree that is counting has no stocks, so each of its charges comes here. */
static bool refuse_if_nth(const struct charge *charge)
{
    uint32_t refuser = 0;

    if (this_task.nofail_depth != 0 || this_task.is_probing)
        return false;
    FOR_EACH_LEVEL (level, obj_cgroup_slot(obj_cgroup_at(charge->owner))) {
        if (unlikely(group_fail_nth(level) != 0) && group_count_towards_failure(level))
            refuser = level;
    }
    if (refuser != 0 && !turns_to_home(refuser))
        task_refuse(CGM_REFUSED_BY_FAIL_NTH, group_handle(refuser));
    return refuser != 0;
}

static bool claim_from_drain(const struct charge *charge)
{
    struct byte_stock *stock = thread_stock_place(charge->stocks, charge->owner);

    if (stock->owner != charge->owner || byte_stock_seems_open(stock))
        return false;
    thread_stock_lock(charge->stocks);

    bool is_paid = byte_stock_claim(stock, charge->counter.bytes);

    thread_stock_unlock(charge->stocks);
    return is_paid;
}

bool charge_begin_slow(struct charge *charge)
{
    struct thread_stock *stocks = charge->stocks;

    lock_assert_none_held();
    home_ensure_joined();
    reap_if_due();
    if (charge->owner == OWNER_NONE) {
        if (thread_stock_leave_dying(stocks) != 0) {
            task_refuse(CGM_REFUSED_BY_OS, 0);
            return false;
        }
        charge->owner = (*stocks->current)->owner;
    }

    struct obj_cgroup *objcg = obj_cgroup_at(charge->owner);

    charge->is_prepaid = stocks != NULL && !obj_cgroup_is_dying(objcg) && claim_from_drain(charge);
    if (charge->is_prepaid)
        return true;

    /* Held to the end, because a callback may move this thread elsewhere or remove the group. */
    obj_cgroup_get(objcg);
    if (stocks != NULL && obj_cgroup_is_dying(objcg))
        thread_stock_forget(stocks, charge->owner);
    if (charge->counter.row == 0)
        charge->counter.row = objcg->row;
    charge->counter.is_trial = true;

    /* A kill lifts the limits, so one that came during the trial may be why it passed. */
    if (refuse_if_killed(charge) || refuse_if_nth(charge) ||
        !charge_insist(charge, try_counters, &charge->counter) || refuse_if_killed(charge)) {
        obj_cgroup_put(objcg);
        return false;
    }
    if (!charge->commits_at_once)
        return true;
    charge->is_prepaid = charge_commit_slow(charge);
    return charge->is_prepaid;
}

/* Calls byte_stock_refill or byte_stock_overrun. False if the charge cannot have a stock. */
static bool use_stock(const struct charge *charge, struct counter_charge *batch,
                      bool (*use)(struct byte_stock *, size_t, struct counter_charge *))
{
    struct obj_cgroup *objcg = obj_cgroup_at(charge->owner);

    if (charge->stocks == NULL || obj_cgroup_is_dying(objcg))
        return false;
    thread_stock_lock(charge->stocks);

    struct byte_stock *stock = thread_stock_attach(charge->stocks, objcg);
    bool is_done = stock != NULL && use(stock, charge->counter.bytes, batch);

    thread_stock_unlock(charge->stocks);
    return is_done;
}

static bool earns_overrun_stock(const struct charge *charge)
{
    if (charge->stocks == NULL || !is_past_a_limit(&charge->counter))
        return false;
    FOR_EACH_LEVEL (level, obj_cgroup_slot(obj_cgroup_at(charge->owner))) {
        if ((charge->counter.overdrawn_levels & level_bit(level)) != 0 && may_make_room(level))
            return false;
    }

    /* overdraft_close_stocks searches the table, so a large one takes longer to earn. */
    if (this_task.overrun_count >= OVERRUN_EXACT_CHARGES + charge->stocks->mask / 64)
        return true;
    this_task.overrun_count++;
    return false;
}

void overdraft_close_stocks(void)
{
    struct thread_stock *stocks = this_task.stocks;

    if (likely(!this_task.has_overdraft_stock))
        return;
    this_task.has_overdraft_stock = false;
    this_task.overrun_count = 0;
    if (stocks == NULL)
        return;
    home_ensure_joined();
    thread_stock_lock(stocks);
    for (uint32_t i = 0; i <= stocks->mask; i++) {
        if (stocks->table[i].may_overrun)
            byte_stock_close(&stocks->table[i]);
    }
    thread_stock_unlock(stocks);
}

/*
 * A group that goes over its limit must lose its stocks, or other threads would go on spending
 * them. Only groups that refused this charge were drained, and it may have passed others too.
 */
static void follow_up(const struct counter_charge *done, uint32_t slot)
{
    uint32_t highest = 0;

    FOR_EACH_LEVEL (level, done->crossed_limit ? slot : 0) {
        if (group_usage(level) > page_counter_limit(ledger_group(level)))
            highest = level;
    }
    if (highest != 0 && grants_open(grant_history(highest)) != 0)
        drain_all_stock(highest);
    if (done->over_high)
        high_add_debt(slot, done->bytes);
}

bool charge_commit_slow(struct charge *charge)
{
    AUTO_PUT struct obj_cgroup *objcg = obj_cgroup_at(charge->owner);
    struct counter_charge batch = {0};

    if (is_past_a_limit(&charge->counter) || !use_stock(charge, &batch, byte_stock_refill)) {
        charge->counter.is_trial = false;
        if (!charge_insist(charge, try_counters, &charge->counter))
            return false;
        follow_up(&charge->counter, obj_cgroup_slot(objcg));
    }
    if (earns_overrun_stock(charge))
        use_stock(charge, &batch, byte_stock_overrun);
    else if (charge->stocks != NULL)
        drain_if_cramped(objcg, charge->counter.bytes);
    follow_up(&batch, obj_cgroup_slot(objcg));
    return true;
}

void charge_cancel(struct charge *charge)
{
    if (charge->is_prepaid)
        charge_undo(charge);
    else
        obj_cgroup_put(obj_cgroup_at(charge->owner));
}

void charge_undo(const struct charge *charge)
{
    const struct counter_charge *done = &charge->counter;

    if (done->from_row == 0)
        uncharge(charge->stocks, charge->owner, done->bytes);
    else
        page_counter_try_charge(&(struct counter_charge){
            done->from_row, done->from_bytes, done->row, done->bytes, .enforcement = ENFORCE_NONE});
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
    home_ensure_joined();

    AUTO_PUT struct obj_cgroup *billed = heir_hold(owner);
    struct byte_stock *stock = NULL;

    if (stocks != NULL && !obj_cgroup_is_dying(obj_cgroup_at(owner))) {
        thread_stock_lock(stocks);
        stock = thread_stock_attach(stocks, billed);
        if (stock != NULL && !byte_stock_credit(stock, bytes))
            byte_stock_trim(stock, bytes);
        thread_stock_unlock(stocks);
    }
    if (stock == NULL)
        page_counter_uncharge(billed->row, bytes);
    heir_pass_on(owner, billed, -bytes);
}
