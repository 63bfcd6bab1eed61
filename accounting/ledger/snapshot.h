/*
 * snapshot.h: reads the ledger as its last committed transaction leaves it, without writing.
 *
 * A process that was killed may have left that transaction half applied. Everyone else would
 * finish it; a checker must not, because it cannot yet trust the log.
 */
#ifndef ACCOUNTING_LEDGER_SNAPSHOT_H
#define ACCOUNTING_LEDGER_SNAPSHOT_H

#include "accounting/ledger/txn.h"

struct snapshot {
    struct txn txn;
    const struct ledger_log *log;
    uint32_t entry_count; /* Of the log that is still being applied, else 0. */
};

static inline uint64_t snapshot_word(const struct snapshot *snapshot, const struct cell *cell)
{
    for (uint32_t i = 0; i < snapshot->entry_count; i++) {
        const struct log_entry *entry = &snapshot->log->entries[i];

        if (load_acquire(&entry->offset) == (uintptr_t)cell - (uintptr_t)ledger.file)
            return load_acquire(&entry->after);
    }
    return load_acquire(&cell->word);
}

static inline uint32_t snapshot_read(const struct snapshot *snapshot, const struct cell *cell)
{
    return (uint32_t)snapshot_word(snapshot, cell);
}

static inline uint64_t snapshot_read_wide(const struct snapshot *snapshot,
                                          const struct wide_cell *cell)
{
    return (uint64_t)snapshot_read(snapshot, &cell->high) << 32 |
           snapshot_read(snapshot, &cell->low);
}

#endif
