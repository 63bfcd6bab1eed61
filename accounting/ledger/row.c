#include "accounting/ledger/row.h"

#include <errno.h>

void row_write_holder(struct txn *txn, struct ledger_row *row, struct row_holder holder)
{
    uint32_t old_payer = row_holder(row).payer;

    if (old_payer != holder.payer && old_payer != 0)
        txn_add(txn, &ledger_member(old_payer)->heir_row_count, -1);
    if (old_payer != holder.payer && holder.payer != 0)
        txn_add(txn, &ledger_member(holder.payer)->heir_row_count, 1);
    txn_write(txn, &row->holder,
              (uint32_t)holder.kind << (2 * MEMBER_BITS) | holder.payer << MEMBER_BITS |
                  holder.member);
}

/* A member's rows are listed so that reaping it takes no search. */
static void add_to_member(struct txn *txn, struct ledger_row *row, uint32_t index, uint32_t member)
{
    struct cell *head = &ledger_member(member)->first_row;
    uint32_t first = cell_read(head);

    txn_write(txn, &row->next, first);
    txn_write(txn, &row->previous, 0);
    if (first != 0)
        txn_write(txn, &ledger_row(first)->previous, index);
    txn_write(txn, head, index);
}

static void remove_from_member(struct txn *txn, const struct ledger_row *row, uint32_t member)
{
    uint32_t next = cell_read(&row->next);
    uint32_t previous = cell_read(&row->previous);

    txn_write(txn, previous != 0 ? &ledger_row(previous)->next : &ledger_member(member)->first_row,
              next);
    if (next != 0)
        txn_write(txn, &ledger_row(next)->previous, previous);
}

/* Counting the row among its group's users is the caller's job. */
static int take_row(struct txn *txn, uint32_t slot, struct row_holder holder, uint32_t *index)
{
    struct ledger_header *header = ledger.header;
    struct ledger_row *row;

    *index = cell_read(&header->first_free_row);
    if (*index != 0) {
        row = ledger_row(*index);
        txn_write(txn, &header->first_free_row, cell_read(&row->next));
    } else {
        *index = ledger_row_count();

        int error = ledger_back_row(*index);

        if (error != 0)
            return error;
        row = ledger_row_unchecked(*index);
        txn_write(txn, &header->row_count, *index + 1);
    }
    if (ledger_is_shared())
        add_to_member(txn, row, *index, holder.member);
    txn_write(txn, &row->group, slot);
    row_write_holder(txn, row, holder);
    return 0;
}

static int add_user(struct txn *txn, uint32_t slot, struct row_holder holder, uint64_t bytes,
                    uint32_t *row)
{
    int error = take_row(txn, slot, holder, row);

    txn_add(txn, &ledger_group(slot)->users, 1);
    if (holder.kind == ROW_HOME)
        txn_add(txn, &ledger_group(slot)->homes, 1);
    if (error == 0 && bytes != 0)
        txn_write_wide(txn, &ledger_row_unchecked(*row)->bytes, bytes);
    return error;
}

int row_open(cgm_group group, enum row_kind kind, uint32_t *row)
{
    const struct row_holder holder = {.kind = kind, .member = ledger.self};
    uint32_t slot = handle_slot(group);
    bool is_unbilled = kind == ROW_UNBILLED;
    uint32_t opened = 0;
    int error = 0;

    TXN_WRITE (txn, error) {
        bool is_there = is_unbilled
                            ? group_is_linked(ledger_group(slot)) && group_handle(slot) == group
                            : group_resolve(group) != NULL;

        error = is_there ? add_user(&txn, slot, holder, is_unbilled ? INT64_MAX / 2 : 0, &opened)
                         : ENOENT;
    }
    *row = error == 0 ? opened : 0;
    return error;
}

int row_inherit(struct txn *txn, uint32_t index, uint32_t child_member, uint32_t *copy)
{
    const struct ledger_row *row = ledger_row(index);
    struct row_holder holder = row_holder(row);

    /* If the payer is dead, its reaper may be past the copy's index, and would never bill it. */
    if (holder.payer != 0 && cell_read(&ledger_member(holder.payer)->state) != MEMBER_LIVE)
        return EAGAIN;
    if (holder.payer == 0 && row_kind_is_inherited(holder.kind))
        holder.payer = ledger.self;
    holder.member = child_member;
    return add_user(txn, cell_read(&row->group), holder, wide_read(&row->bytes), copy);
}

/* With no name, it takes the first of "anon-N" that is free. */
static int link_group(uint32_t slot, cgm_group parent, const char *name, bool persist)
{
    for (uint64_t number = wide_read(&ledger.header->last_serial);; number++) {
        char made_up[32];
        struct text text = text_in(made_up, sizeof(made_up));
        int error = 0;

        if (name == NULL)
            text_add(&text, "anon-%" PRIu64, number);
        group_fill_in(slot, handle_slot(parent), name != NULL ? name : made_up, persist);
        TXN_WRITE (txn, error)
            error = group_link(&txn, slot, parent);
        if (error != EEXIST || name != NULL)
            return error;
    }
}

/* The row holds the reserved slot, so the reaper frees it if we die before it is linked. */
int row_create_group(cgm_group parent, const char *name, bool persist, uint32_t *row)
{
    const struct row_holder holder = {.kind = ROW_OBJECTS, .member = ledger.self};
    uint32_t slot = 0;
    int error = 0;

    if (ledger_is_shared())
        ledger_back_group(ledger_group_count()); /* Its system call comes before the lock. */
    ledger_prepare_rows();
    TXN_WRITE (txn, error) {
        error = group_resolve(parent) == NULL ? ENOENT : group_reserve(&txn, &slot);
        if (error == 0)
            error = take_row(&txn, slot, holder, row);
    }
    if (error != 0)
        return error;

    error = link_group(slot, parent, name, persist);
    if (error != 0)
        row_close(*row);
    return error;
}

/*
 * When the last user frees a group, its row takes that group's place among the parent's users.
 * So a chain of groups goes one short transaction at a time, and a reaper can finish the job.
 */
bool row_step_to_close(struct txn *txn, uint32_t index)
{
    struct ledger_row *row = ledger_row(index);
    struct row_holder holder = row_holder(row);
    uint32_t slot = cell_read(&row->group);
    struct ledger_group *group = ledger_group(slot);

    txn_assert(txn, holder.kind != ROW_FREE && wide_read(&row->bytes) == 0);
    if (holder.kind == ROW_HOME)
        txn_add(txn, &group->homes, -1);

    if (cell_read(&group->users) > 1 || !group_ends_with_last_user(slot)) {
        txn_add(txn, &group->users, -1);
    } else {
        group_free(txn, slot);
        if (group_is_linked(group) && group_parent(slot) != 0) {
            holder.kind = ROW_OBJECTS;
            row_write_holder(txn, row, holder);
            txn_write(txn, &row->group, group_parent(slot));
            return false;
        }
    }
    if (ledger_is_shared())
        remove_from_member(txn, row, holder.member);
    row_write_holder(txn, row, (struct row_holder){.kind = ROW_FREE});
    txn_write(txn, &row->next, cell_read(&ledger.header->first_free_row));
    txn_write(txn, &ledger.header->first_free_row, index);
    return true;
}

void row_close(uint32_t row)
{
    debug_assert(row_holder(ledger_row(row)).member == ledger.self);
    for (bool is_closed = false; !is_closed;) {
        TXN_WRITE (txn, 0)
            is_closed = row_step_to_close(&txn, row);
    }
}
