/*
 * audit.h: what the steps of a check share, and the steps that visit every record.
 *
 * A step may rely on what those before it proved, unless the ledger has changed since. So it
 * still checks each index that it follows.
 */
#ifndef ACCOUNTING_LEDGER_AUDIT_H
#define ACCOUNTING_LEDGER_AUDIT_H

#include "accounting/ledger/snapshot.h"

struct audit {
    struct snapshot snapshot;
    uint32_t group_count;
    uint32_t row_count;
    uint32_t member_count;

    struct tally *tallies;
    uint32_t *heir_rows; /* For each member. */
    uint32_t groups_in_state[GROUP_REMOVED + 1];
    uint32_t free_row_count;
};

static inline uint32_t audit_read(const struct audit *audit, const struct cell *cell)
{
    return snapshot_read(&audit->snapshot, cell);
}

static inline uint64_t audit_wide(const struct audit *audit, const struct wide_cell *cell)
{
    return snapshot_read_wide(&audit->snapshot, cell);
}

/* An index that is out of range gives record 0, which is always free. */
static inline uint32_t audit_slot(const struct audit *audit, uint32_t slot)
{
    return slot < audit->group_count ? slot : 0;
}

static inline const struct ledger_group *audit_group(const struct audit *audit, uint32_t slot)
{
    return ledger_group_unchecked(audit_slot(audit, slot));
}

typedef const char *audit_step(struct audit *audit);

/* Stops at the first fault, or once nothing that follows could be a proof. */
static inline const char *audit_run(struct audit *audit, audit_step *const *steps, size_t count)
{
    for (size_t i = 0; i < count && txn_is_current(&audit->snapshot.txn); i++) {
        const char *fault = steps[i](audit);

        if (fault != NULL)
            return fault;
    }
    return NULL;
}

/* Needs the three counts. With no memory for its tallies, it finds nothing. */
const char *audit_every_record(struct audit *audit);

#endif
