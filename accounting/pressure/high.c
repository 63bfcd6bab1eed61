#include "accounting/pressure/high.h"

#include "accounting/pressure/reclaim.h"
#include "accounting/pressure/stall.h"
#include "accounting/shared/total.h"
#include "accounting/stock/drain.h"
#include "accounting/stock/home.h"
#include "base/os.h"

/* The kernel's figures, with a tick of 1 ms. Its batch is the unit of debt, whatever ours is. */
#define DEBT_BATCH_BYTES (64 * PAGE_BYTES)
#define RATIO_SHIFT 20
#define SQUARE_SHIFT 34
#define WAIVED_MS 10
#define DELAY_MAX_MS 2000

/* Beyond this, one byte of debt earns the longest delay. It keeps the products in 128 bits. */
#define RATIO_MAX ((uint64_t)1 << 40)

#define DEBTS_MAX 4

struct debt {
    cgm_group group; /* The one whose high was passed; 0 if unused. */
    uint32_t bytes;  /* On overflow, it wraps within the last batch below 4 GiB. */
    bool is_due;     /* It has grown since it was last settled. */
};

static THREAD_LOCAL struct {
    struct debt debts[DEBTS_MAX];
    bool has_overflowed;
} this_thread;

/* Groups over high for which some thread had no room in its debts. Under the callbacks lock. */
static uint32_t first_overdue;

uint32_t high_delay_ms(uint64_t usage, uint64_t high, uint64_t debt_bytes)
{
    uint128 ratio = ((uint128)sub_or_zero(usage, high) << RATIO_SHIFT) / max_u64(high, 1);

    if (ratio > RATIO_MAX)
        ratio = RATIO_MAX;

    uint128 penalty_ms = (ratio * ratio * 1000 >> SQUARE_SHIFT) * debt_bytes / DEBT_BATCH_BYTES;

    return penalty_ms > DELAY_MAX_MS ? DELAY_MAX_MS
           : penalty_ms > WAIVED_MS  ? (uint32_t)penalty_ms
                                     : 0;
}

static void mark_overdue(uint32_t slot)
{
    if (groups_with_callbacks(slot, ALL_SHRINKERS) == 0)
        return;
    HOLD_LOCK(RANK_CALLBACKS);
    struct callback_node *node = callback_node(slot);

    if (!node->is_overdue) {
        node->is_overdue = true;
        node->next_overdue = first_overdue;
        first_overdue = slot;
    }
}

/* Returns 0 when none is left. */
static uint32_t take_overdue(void)
{
    HOLD_LOCK(RANK_CALLBACKS);
    uint32_t slot = first_overdue;

    first_overdue = callback_node(slot)->next_overdue;
    callback_node(slot)->is_overdue = false;
    return slot;
}

/* If all entries are in use, the smallest debt is dropped, and its group is marked overdue. */
static struct debt *debt_to(cgm_group group)
{
    struct debt *smallest = this_thread.debts;

    for (struct debt *debt = this_thread.debts; debt < this_thread.debts + DEBTS_MAX; debt++) {
        if (debt->group == group)
            return debt;
        if (debt->bytes < smallest->bytes)
            smallest = debt;
    }
    if (smallest->is_due) {
        mark_overdue(handle_slot(smallest->group));
        this_thread.has_overflowed = true;
    }
    *smallest = (struct debt){.group = group};
    return smallest;
}

/* A supervised group's total counts as its usage does. */
static uint64_t with_total(uint32_t slot, uint64_t usage)
{
    return this_home.is_supervised ? max_u64(usage, total_of(slot).bytes) : usage;
}

static uint32_t reclaim_and_price(uint32_t slot, enum item_set set, uint64_t debt_bytes)
{
    reclaim_excess(slot, set, SETTING_HIGH);

    uint64_t high = group_limit(slot, SETTING_HIGH);

    /* The total will not show at once what this frees, so it asks only in step with the debt. */
    if (with_total(slot, 0) > high)
        reclaim(slot, set, min_u64(with_total(slot, 0) - high, 2 * debt_bytes), 0);
    if (high_delay_ms(with_total(slot, group_usage(slot)), high, debt_bytes) == 0)
        return 0;
    /* Unused stock and the bytes of dead processes must not cause a delay, so leave them out. */
    reap_all();
    return high_delay_ms(with_total(slot, live_bytes(slot)), high, debt_bytes);
}

/* Returns the delay to take now. */
static uint32_t add_debt_at(uint32_t slot, uint64_t bytes, bool has_just_crossed)
{
    struct debt *debt = debt_to(group_handle(slot));
    uint64_t total = debt->bytes + bytes;

    /* Near a max, every object is a charge of its own, so count only one event for each batch. */
    if (has_just_crossed || !debt->is_due ||
        total / DEBT_BATCH_BYTES != debt->bytes / DEBT_BATCH_BYTES)
        event_record(slot, EVENT_HIGH);
    debt->is_due = true;
    debt->bytes = (uint32_t)total;
    if (total > UINT32_MAX)
        debt->bytes |= (uint32_t) ~(DEBT_BATCH_BYTES - 1);

    if (total < DEBT_BATCH_BYTES || !group_option(ledger_group(slot), OPTION_THROTTLE) ||
        this_walk != NULL)
        return 0;
    /* The debt stays due, because only a checkpoint runs the shrinkers that are not direct. */
    debt->bytes = 1;
    return reclaim_and_price(slot, DIRECT_SHRINKERS, total);
}

void high_add_debt(uint32_t slot, uint64_t bytes)
{
    uint64_t delay_ms = 0;

    FOR_EACH_LEVEL (level, slot) {
        uint64_t excess =
            sub_or_zero(with_total(level, group_usage(level)), group_limit(level, SETTING_HIGH));

        if (excess != 0 && group_is_live(ledger_group(level)))
            delay_ms = max_u64(delay_ms, add_debt_at(level, bytes, excess <= bytes));
    }
    if (delay_ms == 0)
        return;
    stall_begins(slot, delay_ms);
    os_sleep_us(delay_ms * 1000);
}

void high_reclaim_early(uint32_t slot, uint64_t bytes)
{
    FOR_EACH_LEVEL (level, slot) {
        if (group_option(ledger_group(level), OPTION_THROTTLE))
            reclaim(level, DIRECT_SHRINKERS,
                    sub_or_zero(live_bytes(level) + bytes, group_limit(level, SETTING_HIGH)), 0);
    }
}

static uint32_t settle(cgm_group group, uint64_t debt_bytes)
{
    AUTO_PUT struct obj_cgroup *objcg = NULL;

    if (obj_cgroup_open(group, &objcg) != 0)
        return 0;

    uint32_t delay_ms = reclaim_and_price(handle_slot(group), ALL_SHRINKERS, debt_bytes);

    stall_begins(handle_slot(group), delay_ms);
    return delay_ms;
}

uint32_t high_settle(void)
{
    uint64_t longest_ms = 0;

    if (this_walk != NULL)
        return 0;

    /* Bounded, because other threads may keep adding to the list. */
    uint32_t left = this_thread.has_overflowed ? ledger_group_count() : 0;

    this_thread.has_overflowed = false; /* First, since a shrinker may set it again. */
    for (uint32_t slot; left > 0 && (slot = take_overdue()) != 0; left--)
        settle(group_handle(slot), 0);
    for (struct debt *debt = this_thread.debts; debt < this_thread.debts + DEBTS_MAX; debt++) {
        const struct debt due = *debt;

        if (!due.is_due)
            continue;
        *debt = (struct debt){0};

        uint32_t delay_ms = settle(due.group, due.bytes);

        /* Keep a small debt, or a checkpoint after every object would have every delay waived. */
        if (delay_ms == 0 && due.bytes < DEBT_BATCH_BYTES && debt->group == 0)
            *debt = (struct debt){.group = due.group, .bytes = due.bytes};
        longest_ms = max_u64(longest_ms, delay_ms);
    }
    return (uint32_t)longest_ms;
}
