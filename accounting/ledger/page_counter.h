/*
 * page_counter.h: bytes charged to a group and its ancestors.
 *
 * Decides whether a charge fits. Stocks and reclaim are the caller's job. The name is the
 * kernel's, but the unit is the byte, and all levels change in one transaction. So, always:
 *   1. A group's usage and footprint are sums of the billed rows in its subtree. See row_kind.
 *   2. Nobody sees a charge that is going to be refused.
 */
#ifndef ACCOUNTING_LEDGER_PAGE_COUNTER_H
#define ACCOUNTING_LEDGER_PAGE_COUNTER_H

#include "accounting/ledger/row.h"

/* Even "no limit" stops here, so that sums cannot overflow. */
#define USAGE_MAX_BYTES ((uint64_t)INT64_MAX)

enum enforcement {
    ENFORCE_ALL,
    ENFORCE_REFUSING, /* Passes the groups that only count. */
    ENFORCE_NONE
};

struct counter_charge {
    uint32_t row;
    uint64_t bytes;
    uint32_t from_row; /* Unless 0, this row gives up `from_bytes` in the same step. */
    uint64_t from_bytes;
    enum enforcement enforcement;
    uint64_t overdrawn_levels; /* The level_bit of each group whose limit it may pass. */
    bool is_trial;             /* Only find out whether it fits, and change nothing. */

    /* Results. */
    bool over_high;         /* It left some level above its high. */
    bool crossed_limit;     /* It took some level from within its limit to past it. */
    uint64_t refused_bytes; /* What the refusing group's counter would have grown by. */
    bool is_footprint;      /* The limit that refused was footprint.max, not max. */
    bool would_overflow;    /* No limit refused, but the root's sum would pass USAGE_MAX_BYTES. */
};

static inline uint64_t level_bit(uint32_t slot)
{
    return (uint64_t)1 << (load_acquire(&ledger_group(slot)->depth) % 64);
}

/* Returns 0, or the slot of the lowest group that has no room. A refusal changes no counter. */
uint32_t page_counter_try_charge(struct counter_charge *charge);

/* For bytes that the row is known to hold. */
void page_counter_uncharge(uint32_t row, uint64_t bytes);

/* For an amount that the program chose. False, changing nothing, if the row holds less. */
bool page_counter_try_uncharge(uint32_t row, uint64_t bytes);

/* For a ROW_UNMANAGED, whose bytes are totalled but not charged. False if the total overflows. */
bool page_counter_report(uint32_t row, uint64_t bytes);

/* For reapers: one step of emptying and closing a row; or billing its member for it. */
void page_counter_step_to_release(struct txn *txn, uint32_t row);
void page_counter_bill_row(struct txn *txn, struct ledger_row *row);

/* The highest usage that a charge may reach now: max, less the reserve unless it is open. */
uint64_t page_counter_limit(const struct ledger_group *group);

/* The same for a charge that may pass max. */
uint64_t page_counter_overdrawn_limit(uint32_t slot);

/* The subtree's ROW_OBJECTS and ROW_PAGES, read whole. Not for use inside a transaction. */
uint64_t page_counter_footprint(uint32_t slot);

/* Whether the group is past its max or its footprint.max. */
bool page_counter_is_over(uint32_t slot);

/* Opens the reserve, as after a refusal, unless the usage is low. Otherwise closes it. */
void page_counter_set_reserve(uint32_t slot, bool wants_open);

void page_counter_catch_up_peak(uint32_t slot); /* After page_counter_bill_row. */

/* Charges and uncharges made by this process. Written under RANK_LEDGER. */
INTERNAL _Atomic uint64_t counter_update_count;

#endif
