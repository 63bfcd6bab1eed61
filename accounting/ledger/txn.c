#include "accounting/ledger/txn.h"

/* A commit takes about as long as the first wait. The last has room for hundreds of rivals. */
#define BACK_OFF_FIRST_PAUSES 16
#define BACK_OFF_DOUBLINGS_MAX 8

static unsigned doublings; /* Under RANK_LEDGER. */

static bool swap_word(_Atomic uint64_t *word, uint64_t before, uint64_t after)
{
    return atomic_compare_exchange_strong_explicit(word, &before, after, memory_order_acq_rel,
                                                   memory_order_acquire);
}

/* Any number of processes may run this at once, and resume it however late. */
static void apply_shared_log(uint64_t version)
{
    const struct txn committed = {.version = version};
    struct ledger_log *log = &ledger.file->logs[min_u64(version_committer(version), MEMBERS_MAX)];
    uint64_t count = min_u64(load_acquire(&log->entry_count), LOG_ENTRIES_MAX);

    for (uint32_t i = 0; i < count; i++) {
        const struct log_entry *entry = ledger_log_entry(log, i);
        uint64_t offset = load_acquire(&entry->offset);
        uint64_t before = load_acquire(&entry->before);
        uint64_t after = load_acquire(&entry->after);

        /* If we read an entry of a later transaction, txn_write's release shows us its version. */
        if (!txn_is_current(&committed))
            return;
        if (offset < sizeof(*ledger.file) && offset % sizeof(struct cell) == 0)
            swap_word((void *)((char *)ledger.file + offset), before, after);
    }
    swap_word(&ledger.header->version, version, version - version_committer(version));
}

/* No other process can commit or apply a private log, so plain stores are enough. */
static void apply_private_log(const struct txn *txn)
{
    store_relaxed(&ledger.header->version, txn->version + VERSION_STEP + ledger.self);
    for (uint32_t i = 0; i < txn->write_count; i++) {
        const struct log_entry *entry = ledger_log_entry(ledger.log, i);
        struct cell *cell = (struct cell *)load_relaxed(&entry->offset);

        store_release(&cell->word, load_relaxed(&entry->after));
    }
    store_release(&ledger.header->version, txn->version + VERSION_STEP);
}

/*
 * Any commit aborts the others that are under way, and if those all start again at once, all but
 * one fail again. So each waits at random, longer as losses outnumber wins. It keeps the lock,
 * since the process's other threads would only join the race.
 */
static void wait_after_loss(const struct txn *txn)
{
    uint64_t random = (txn->version + ledger.self) * GOLDEN_RATIO_64 >> 32;
    unsigned least = (BACK_OFF_FIRST_PAUSES / 2U) << doublings;

    doublings += doublings < BACK_OFF_DOUBLINGS_MAX;
    spin_for(least + (unsigned)(random % least));
}

static bool commit(const struct txn *txn)
{
    uint64_t committed = txn->version + VERSION_STEP + ledger.self;

    if (!ledger_is_shared()) {
        apply_private_log(txn);
        return true;
    }
    store_release(&ledger.log->entry_count, txn->write_count);
    if (!swap_word(&ledger.header->version, txn->version, committed)) {
        wait_after_loss(txn);
        return false;
    }
    doublings -= doublings != 0;
    apply_shared_log(committed);
    return true;
}

void txn_begin_read(struct txn *txn)
{
    txn->write_count = 0;
    for (;;) {
        txn->version = load_acquire(&ledger.header->version);
        if (likely(version_committer(txn->version) == 0))
            return;
        if (ledger_is_shared()) {
            apply_shared_log(txn->version);
        } else {
            global_lock(RANK_LEDGER);
            global_unlock(RANK_LEDGER);
        }
    }
}

void txn_begin(struct txn *txn)
{
    global_lock(RANK_LEDGER);
    txn_begin_read(txn);
}

void txn_write(struct txn *txn, struct cell *cell, uint32_t value)
{
    lock_assert_held(RANK_LEDGER);
    txn_assert(txn, txn->write_count < LOG_ENTRIES_MAX);
    if (unlikely(txn->write_count == LOG_ENTRIES_MAX))
        return;

    struct log_entry *entry = ledger_log_entry(ledger.log, txn->write_count++);
    uint64_t before = load_acquire(&cell->word);

    store_release(&entry->offset, (uintptr_t)cell - (uintptr_t)ledger.file);
    store_release(&entry->before, before);
    store_release(&entry->after, align_down(before, STAMP_STEP) + STAMP_STEP + value);

    for (uint32_t i = 0; CGM_DEBUG && i + 1 < txn->write_count; i++)
        txn_assert(txn, ledger_log_entry(ledger.log, i)->offset != entry->offset);
}

bool txn_end_locked(const struct txn *txn, int error)
{
    return error != 0 || txn->write_count == 0 ? txn_is_current(txn) : commit(txn);
}

bool txn_end(struct txn *txn, int error)
{
    bool done = txn_end_locked(txn, error);

    global_unlock(RANK_LEDGER);
    return done;
}

uint64_t txn_read_wide(const struct wide_cell *cell)
{
    uint64_t value = 0;

    TXN_READ (txn)
        value = wide_read(cell);
    return value;
}

void txn_fence(void)
{
    struct txn txn;

    HOLD_LOCK(RANK_LEDGER);
    do {
        txn_begin_read(&txn);
    } while (!commit(&txn));
}
