/*
 * txn.h: all-or-nothing changes to the ledger, which no process can block or leave half done.
 *
 * A writer lists its changes in its own log, then commits by one compare-and-swap on the
 * ledger's version. Whoever finds a committed log applies it, so the writer may be killed or
 * stopped at any instruction. The threads of one process share a log and take turns.
 *
 *     TXN_WRITE (txn, error)
 *         error = change(&txn);
 *
 * Reads do not see the transaction's own writes, and a cell may be written only once.
 */
#ifndef ACCOUNTING_LEDGER_TXN_H
#define ACCOUNTING_LEDGER_TXN_H

#include "accounting/ledger/ledger.h"
#include "base/lock.h"
#include "base/text.h"

/* The member whose log is committed but perhaps not applied, or 0. */
static inline uint32_t version_committer(uint64_t version)
{
    return (uint32_t)(version % VERSION_STEP);
}

struct txn {
    uint64_t version;
    uint32_t write_count;
};

/*
 * Begins a read, to be repeated until txn_is_current. If a commit is still being applied, this
 * finishes it on a shared ledger, which writes the file, and waits for RANK_LEDGER on a private
 * one.
 */
void txn_begin_read(struct txn *txn);

/* Whether everything read since the transaction began was consistent. */
static inline bool txn_is_current(const struct txn *txn)
{
    return load_acquire(&ledger.header->version) == txn->version;
}

/* A transaction that is no longer current may have read nonsense, and will not commit. */
#define txn_assert(txn, condition) debug_assert((condition) || !txn_is_current(txn))

void txn_begin(struct txn *txn);
void txn_write(struct txn *txn, struct cell *cell, uint32_t value);

/* Commits, unless `error`. False if another process got in first: run it again. */
bool txn_end(struct txn *txn, int error);

/* For a caller that holds RANK_LEDGER: begin with txn_begin_read, and end with this. */
bool txn_end_locked(const struct txn *txn, int error);

#define TXN_REPEAT(name, begin, is_done)                                                           \
    for (struct txn name, *name##_open = (begin(&(name)), &(name)); name##_open != NULL;           \
         name##_open = (is_done) ? NULL : (begin(&(name)), &(name)))

/* Each repeats its body until no other commit has come in between. The body must not jump out. */
#define TXN_READ(name) TXN_REPEAT(name, txn_begin_read, txn_is_current(&(name)))
#define TXN_WRITE(name, error) TXN_REPEAT(name, txn_begin, txn_end(&(name), error))

static inline void txn_add(struct txn *txn, struct cell *cell, int32_t delta)
{
    txn_write(txn, cell, cell_read(cell) + (uint32_t)delta);
}

static inline void txn_write_wide(struct txn *txn, struct wide_cell *cell, uint64_t value)
{
    txn_write(txn, &cell->low, (uint32_t)value);
    if (cell_read(&cell->high) != value >> 32)
        txn_write(txn, &cell->high, (uint32_t)(value >> 32));
}

/* One wide cell, read whole. */
uint64_t txn_read_wide(const struct wide_cell *cell);

/* Transactions that commit after this returns have seen the caller's earlier stores. */
void txn_fence(void);

#endif
