#include "accounting/ledger/page_counter.h"

#include "base/hooks.h"

#include <errno.h>

_Alignas(CACHE_LINE_BYTES) _Atomic uint64_t counter_update_count;

/* The levels that one charge raises, leaf first, and their usage afterwards. */
struct raised_levels {
    unsigned count;
    uint32_t common_ancestor;
    bool crosses_limit;
    struct ledger_group *groups[CGM_DEPTH_MAX + 1];
    uint64_t usages[CGM_DEPTH_MAX + 1];
};

static void count_update(void)
{
    store_relaxed(&counter_update_count, load_relaxed(&counter_update_count) + 1);
}

uint64_t page_counter_limit(const struct ledger_group *group)
{
    uint64_t max = group_setting(group, SETTING_MAX);

    if (max > USAGE_MAX_BYTES || !group_is_live(group))
        return USAGE_MAX_BYTES;
    if (cell_read(&group->reserve_is_open) ||
        group_option(group, OPTION_AT_MAX) == CGM_AT_MAX_COUNT)
        return max;
    return sub_or_zero(max, group_setting(group, SETTING_RESERVE));
}

static bool reserve_closes_at(const struct ledger_group *group, uint64_t usage)
{
    uint64_t max = group_setting(group, SETTING_MAX);
    uint64_t reserve = group_setting(group, SETTING_RESERVE);

    return reserve == 0 || (reserve <= max / 2 && usage <= max - 2 * reserve);
}

/* Where a row's bytes enter the counters: nowhere, if another process is billed for them. */
static uint32_t billed_slot(const struct ledger_row *row)
{
    return row_is_billed(row_holder(row)) ? cell_read(&row->group) : 0;
}

static void add_wide(struct txn *txn, struct wide_cell *cell, uint64_t delta)
{
    txn_write_wide(txn, cell, wide_read(cell) + delta);
}

/* What a change in a row adds to each counter above it. The amounts wrap to subtract. */
struct effect {
    uint64_t usage;
    uint64_t explicit_bytes;
    uint64_t unmanaged_bytes;
    uint64_t footprint;
};

static struct effect effect_of(const struct ledger_row *row, uint64_t delta)
{
    switch (row_holder(row).kind) {
    case ROW_EXPLICIT:
        return (struct effect){.usage = delta, .explicit_bytes = delta};
    case ROW_UNMANAGED:
        return (struct effect){.unmanaged_bytes = delta};
    case ROW_OWN_OBJECTS:
        return (struct effect){.usage = delta};
    case ROW_PAGES:
        return (struct effect){.footprint = delta};
    default:
        return (struct effect){.usage = delta, .footprint = delta};
    }
}

/* The footprint has no counter of its own, so that a charge to ROW_OBJECTS writes only usage. */
static uint64_t footprint_at(uint32_t slot)
{
    const struct ledger_group *group = ledger_group(slot);

    return wide_read(&group->usage) - wide_read(&group->explicit_bytes) +
           wide_read(&ledger_annex(slot)->footprint_adjustment);
}

uint64_t page_counter_footprint(uint32_t slot)
{
    uint64_t footprint = 0;

    TXN_READ (txn)
        footprint = footprint_at(slot);
    return footprint;
}

bool page_counter_is_over(uint32_t slot)
{
    uint64_t footprint_max = group_footprint_max(slot);

    return group_usage(slot) > group_limit(slot, SETTING_MAX) ||
           (footprint_max != UINT64_MAX && page_counter_footprint(slot) > footprint_max);
}

/* Applies an effect at every level from `slot` up to but not `stop`. */
static void add_to_levels(struct txn *txn, struct effect effect, uint32_t slot, uint32_t stop)
{
    uint64_t adjustment = effect.footprint - (effect.usage - effect.explicit_bytes);

    FOR_EACH_LEVEL (level, slot) {
        struct ledger_group *group = ledger_group(level);

        if (level == stop)
            break;
        if (effect.usage != 0)
            add_wide(txn, &group->usage, effect.usage);
        /* Only falling usage closes a reserve, so both branches of a transfer fit in a log. */
        if ((int64_t)effect.usage < 0 && cell_read(&group->reserve_is_open) &&
            reserve_closes_at(group, wide_read(&group->usage) + effect.usage))
            txn_write(txn, &group->reserve_is_open, false);
        if (effect.explicit_bytes != 0)
            add_wide(txn, &group->explicit_bytes, effect.explicit_bytes);
        if (effect.unmanaged_bytes != 0)
            add_wide(txn, &group->unmanaged_bytes, effect.unmanaged_bytes);
        if (adjustment != 0)
            add_wide(txn, &ledger_annex(level)->footprint_adjustment, adjustment);
    }
}

static void add_to_row(struct txn *txn, struct ledger_row *row, uint32_t stop, uint64_t delta)
{
    add_wide(txn, &row->bytes, delta);
    add_to_levels(txn, effect_of(row, delta), billed_slot(row), stop);
}

static uint64_t with_overdraft(uint32_t slot, uint64_t max)
{
    if (max >= USAGE_MAX_BYTES ||
        group_option(ledger_group(slot), OPTION_AT_MAX) == CGM_AT_MAX_COUNT)
        return USAGE_MAX_BYTES;
    return max + min_u64(group_bound(slot, BOUND_OVERDRAFT), USAGE_MAX_BYTES - max);
}

uint64_t page_counter_overdrawn_limit(uint32_t slot)
{
    return with_overdraft(slot, group_limit(slot, SETTING_MAX));
}

/* How far a charge may take a counter that stops at `limit`, which is `max` less any reserve. */
static uint64_t enforced_limit(const struct counter_charge *charge, uint32_t slot, uint64_t limit,
                               uint64_t max)
{
    if (limit >= USAGE_MAX_BYTES || charge->enforcement == ENFORCE_NONE ||
        (charge->enforcement == ENFORCE_REFUSING &&
         group_option(ledger_group(slot), OPTION_AT_MAX) == CGM_AT_MAX_COUNT))
        return USAGE_MAX_BYTES;
    return (charge->overdrawn_levels & level_bit(slot)) == 0 ? limit : with_overdraft(slot, max);
}

/* With no limit in force, it is the sums that would overflow, and the root is blamed. */
static uint32_t refuse_at(struct counter_charge *charge, uint32_t slot, uint64_t limit,
                          uint64_t bytes, bool is_footprint)
{
    charge->refused_bytes = bytes;
    charge->would_overflow = limit == USAGE_MAX_BYTES;
    charge->is_footprint = is_footprint && !charge->would_overflow;
    return charge->would_overflow ? ROOT_GROUP : slot;
}

/* Returns the refusing slot, or 0. */
static uint32_t plan_charge(struct counter_charge *charge, struct raised_levels *levels)
{
    const struct ledger_row *row = ledger_row(charge->row);
    uint32_t source = charge->from_row == 0 ? 0 : billed_slot(ledger_row(charge->from_row));
    struct effect growth = effect_of(row, charge->bytes);

    levels->count = 0;
    levels->common_ancestor = 0;
    levels->crosses_limit = false;
    FOR_EACH_LEVEL (level, billed_slot(row)) {
        struct ledger_group *group = ledger_group(level);

        if (levels->common_ancestor == 0 && source != 0 && group_is_within(source, level)) {
            /* From here up, the bytes that are given up make room for the new ones. */
            struct effect relief = effect_of(ledger_row(charge->from_row), charge->from_bytes);

            levels->common_ancestor = level;
            growth.usage = sub_or_zero(growth.usage, relief.usage);
            growth.footprint = sub_or_zero(growth.footprint, relief.footprint);
        }
        if (growth.usage != 0) {
            uint64_t usage = wide_read(&group->usage);
            uint64_t usual = page_counter_limit(group);
            uint64_t limit =
                enforced_limit(charge, level, usual, group_setting(group, SETTING_MAX));

            if (growth.usage > sub_or_zero(limit, usage))
                return refuse_at(charge, level, limit, growth.usage, false);
            levels->crosses_limit |= usage <= usual && growth.usage > usual - usage;
            levels->groups[levels->count] = group;
            levels->usages[levels->count++] = usage + growth.usage;
        }

        uint64_t max = group_footprint_max(level);

        /* The root's footprint is the largest, so only there can the sum overflow. */
        if (growth.footprint != 0 && (max != UINT64_MAX || level == ROOT_GROUP)) {
            uint64_t limit = enforced_limit(charge, level, max, max);

            if (growth.footprint > sub_or_zero(limit, footprint_at(level)))
                return refuse_at(charge, level, limit, growth.footprint, true);
        }
    }
    return 0;
}

static void write_charge(struct txn *txn, const struct counter_charge *charge, uint32_t common)
{
    bool is_one_row = charge->from_row == charge->row;

    add_to_row(txn, ledger_row(charge->row), common,
               charge->bytes - (is_one_row ? charge->from_bytes : 0));
    if (charge->from_row != 0 && !is_one_row)
        add_to_row(txn, ledger_row(charge->from_row), common, -charge->from_bytes);
    if (common != 0) {
        struct effect net = effect_of(ledger_row(charge->row), charge->bytes);
        struct effect relief = effect_of(ledger_row(charge->from_row), charge->from_bytes);

        net.usage -= relief.usage;
        net.explicit_bytes -= relief.explicit_bytes;
        net.footprint -= relief.footprint;
        add_to_levels(txn, net, common, 0);
    }
    count_update();
}

/* What a change in one of our rows adds to the bytes for which this process is billed. */
static uint64_t own_usage(uint32_t index, uint64_t delta)
{
    const struct ledger_row *row = ledger_row(index);

    return ledger_is_shared() && billed_slot(row) != 0 ? effect_of(row, delta).usage : 0;
}

uint32_t page_counter_try_charge(struct counter_charge *charge)
{
    struct raised_levels levels;
    struct txn txn;

    /* Planning may wait for a commit but holds no lock, so a refused tenant holds up nobody. */
    for (;;) {
        txn_begin_read(&txn);

        uint32_t refuser = plan_charge(charge, &levels);

        if (refuser != 0 || charge->is_trial) {
            if (txn_is_current(&txn))
                return refuser;
            continue;
        }

        uint64_t planned_version = txn.version;

        txn_begin(&txn);
        if (txn.version != planned_version)
            refuser = plan_charge(charge, &levels);
        if (refuser == 0)
            write_charge(&txn, charge, levels.common_ancestor);
        if (txn_end(&txn, 0) && refuser == 0)
            break;
    }

    charge->crossed_limit = levels.crosses_limit;
    notes_add_usage(own_usage(charge->row, charge->bytes) -
                    own_usage(charge->from_row, charge->from_bytes));
    for (unsigned i = 0; i < levels.count; i++) {
        struct ledger_group *group = levels.groups[i];

        raise_to(&group->peak, levels.usages[i]);
        if (levels.usages[i] > group_setting(group, SETTING_HIGH) && group_is_live(group))
            charge->over_high = true;
    }
    return 0;
}

bool page_counter_try_uncharge(uint32_t index, uint64_t bytes)
{
    struct ledger_row *row = ledger_row(index);
    int error = 0;

    TXN_WRITE (txn, error) {
        error = wide_read(&row->bytes) < bytes ? ERANGE : 0;
        add_to_row(&txn, row, 0, -bytes);
        count_update();
    }
    if (error == 0)
        notes_add_usage(own_usage(index, -bytes));
    return error == 0;
}

/* Once a charge has been made in a row, only a mistake in our books can leave it short. */
void page_counter_uncharge(uint32_t row, uint64_t bytes)
{
    bool was_charged = page_counter_try_uncharge(row, bytes);

    debug_assert(was_charged);
}

bool page_counter_report(uint32_t index, uint64_t bytes)
{
    struct ledger_row *row = ledger_row(index);
    int error = 0;

    TXN_WRITE (txn, error) {
        uint64_t before = wide_read(&row->bytes);
        uint64_t others = wide_read(&ledger_group(ROOT_GROUP)->unmanaged_bytes) - before;

        error = bytes > USAGE_MAX_BYTES - others ? ERANGE : 0;
        add_to_row(&txn, row, 0, bytes - before);
    }
    return error == 0;
}

void page_counter_step_to_release(struct txn *txn, uint32_t index)
{
    if (wide_read(&ledger_row(index)->bytes) != 0)
        add_to_row(txn, ledger_row(index), 0, -wide_read(&ledger_row(index)->bytes));
    else
        row_step_to_close(txn, index);
}

void page_counter_bill_row(struct txn *txn, struct ledger_row *row)
{
    struct row_holder holder = row_holder(row);

    holder.payer = 0;
    row_write_holder(txn, row, holder);
    add_to_levels(txn, effect_of(row, wide_read(&row->bytes)), cell_read(&row->group), 0);
}

/* We have no hold on the group, whose slot may be reused: only the peak that we read may go. */
void page_counter_catch_up_peak(uint32_t slot)
{
    struct ledger_group *group = ledger_group(slot);
    uint64_t peak = 0;
    uint64_t usage = 0;

    TXN_READ (txn) {
        peak = load_acquire(&group->peak);
        usage = wide_read(&group->usage);
    }
    if (peak < usage)
        atomic_compare_exchange_strong(&group->peak, &peak, usage);
}

static bool reserve_must_flip(const struct ledger_group *group, bool wants_open)
{
    return cell_read(&group->reserve_is_open) !=
           (wants_open && !reserve_closes_at(group, wide_read(&group->usage)));
}

void page_counter_set_reserve(uint32_t slot, bool wants_open)
{
    struct ledger_group *group = ledger_group(slot);
    bool must_flip = false;

    /* Most refusals change nothing here, and so take no lock. */
    TXN_READ (txn)
        must_flip = reserve_must_flip(group, wants_open);
    if (!must_flip)
        return;
    TXN_WRITE (txn, 0) {
        if (reserve_must_flip(group, wants_open))
            txn_write(&txn, &group->reserve_is_open, !cell_read(&group->reserve_is_open));
    }
}
