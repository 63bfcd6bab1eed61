/*
 * row.h: a process's holds on groups.
 *
 * A row keeps its group's slot in use and records the bytes that the process has put there.
 * Functions that return int give 0 or an error number.
 */
#ifndef ACCOUNTING_LEDGER_ROW_H
#define ACCOUNTING_LEDGER_ROW_H

#include "accounting/ledger/group.h"

struct row_holder {
    enum row_kind kind;
    uint32_t member;
    uint32_t payer; /* If not 0, the bytes came through fork and that member is billed instead. */
};

#define MEMBER_BITS 13
#define MEMBER_MASK ((1U << MEMBER_BITS) - 1)

static inline struct row_holder row_holder(const struct ledger_row *row)
{
    uint32_t packed = cell_read(&row->holder);

    return (struct row_holder){.kind = packed >> (2 * MEMBER_BITS),
                               .member = packed & MEMBER_MASK,
                               .payer = packed >> MEMBER_BITS & MEMBER_MASK};
}

/* Whether the child of a fork shares such bytes with its parent, who goes on paying for them. */
static inline bool row_kind_is_inherited(enum row_kind kind)
{
    return kind == ROW_OBJECTS || kind == ROW_OWN_OBJECTS || kind == ROW_PAGES;
}

/* Whether the row's bytes are in its group's counters. */
static inline bool row_is_billed(struct row_holder holder)
{
    return holder.payer == 0 && holder.kind != ROW_UNBILLED;
}

static inline uint64_t row_bytes(uint32_t row)
{
    return txn_read_wide(&ledger_row(row)->bytes);
}

void row_write_holder(struct txn *txn, struct ledger_row *row, struct row_holder holder);

/* The group must be live, except for a ROW_UNBILLED, which starts too full for frees to empty. */
int row_open(cgm_group group, enum row_kind kind, uint32_t *row);

/* Creates a group, and opens a row on it. `name` is valid, or NULL for a generated one. */
int row_create_group(cgm_group parent, const char *name, bool persist, uint32_t *row);

/*
 * Copies one of our rows for the child of a fork, which is not billed for its bytes. The caller
 * holds RANK_LEDGER until the fork, so that no thread can add to a row that was already copied.
 * Returns EAGAIN if the row's payer has died: call page_counter_bill_row and try again.
 */
int row_inherit(struct txn *txn, uint32_t row, uint32_t child_member, uint32_t *copy);

/* Closes an empty row, and frees the groups that nothing else uses. */
void row_close(uint32_t row);

/* One step of closing. True if it was the last. */
bool row_step_to_close(struct txn *txn, uint32_t row);

#endif
