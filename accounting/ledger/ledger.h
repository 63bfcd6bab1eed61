/*
 * ledger.h: this process's view of the ledger, private or shared.
 *
 * Records are never unmapped and every index is checked, so a reader that races with a
 * transaction sees nonsense at worst, and learns of it from txn_is_current.
 */
#ifndef ACCOUNTING_LEDGER_LEDGER_H
#define ACCOUNTING_LEDGER_LEDGER_H

#include "accounting/ledger/format.h"

#define PRIVATE_GROUPS_MAX (1U << SLOT_BITS)
#define PRIVATE_ROWS_MAX (1U << 22)

/* A private ledger maps its tables a chunk at a time, to reserve little address space. */
#define GROUP_CHUNK_SHIFT 10
#define ROW_CHUNK_SHIFT 12 /* Four rows to a group, as in both kinds of ledger. */
#define LEDGER_CHUNKS_MAX (PRIVATE_GROUPS_MAX >> GROUP_CHUNK_SHIFT)

_Static_assert(PRIVATE_ROWS_MAX >> ROW_CHUNK_SHIFT <= LEDGER_CHUNKS_MAX, "every row needs a chunk");

/* Written at start-up and in the child of a fork. Chunks are added under the transaction lock. */
struct ledger {
    struct ledger_header *header;
    struct cell *buckets;
    struct ledger_file *file; /* NULL if private. */
    struct ledger_log *log;
    struct log_annex *private_log_annex;
    uint32_t self; /* Our member index. */
    uint32_t groups_max;
    uint32_t rows_max;

    /* Side by side, so that a small ledger's entries share a page. */
    struct ledger_chunk {
        struct ledger_group *groups;
        struct group_annex *annexes;
        struct ledger_row *rows;
    } chunks[LEDGER_CHUNKS_MAX];
};

INTERNAL struct ledger ledger;

/* Acquire pairs with the release in txn.c that applies a write. */
static inline uint32_t cell_read(const struct cell *cell)
{
    return (uint32_t)load_acquire(&cell->word);
}

/* Outside a transaction, the halves may not match. */
static inline uint64_t wide_read(const struct wide_cell *cell)
{
    return (uint64_t)cell_read(&cell->high) << 32 | cell_read(&cell->low);
}

static inline bool ledger_is_shared(void)
{
    return ledger.file != NULL;
}

static inline uint32_t ledger_group_count(void)
{
    return (uint32_t)min_u64(cell_read(&ledger.header->group_count), ledger.groups_max);
}

static inline uint32_t ledger_row_count(void)
{
    return (uint32_t)min_u64(cell_read(&ledger.header->row_count), ledger.rows_max);
}

/* The unchecked forms reach a record that is backed but not yet counted. */
static inline struct ledger_group *ledger_group_unchecked(uint32_t slot)
{
    return &ledger.chunks[slot >> GROUP_CHUNK_SHIFT].groups[slot % (1U << GROUP_CHUNK_SHIFT)];
}

static inline struct ledger_row *ledger_row_unchecked(uint32_t index)
{
    return &ledger.chunks[index >> ROW_CHUNK_SHIFT].rows[index % (1U << ROW_CHUNK_SHIFT)];
}

static inline struct ledger_group *ledger_group(uint32_t slot)
{
    return ledger_group_unchecked(likely(slot < ledger_group_count()) ? slot : 0);
}

static inline struct ledger_row *ledger_row(uint32_t index)
{
    return ledger_row_unchecked(likely(index < ledger_row_count()) ? index : 0);
}

static inline struct group_annex *ledger_annex(uint32_t slot)
{
    slot = likely(slot < ledger_group_count()) ? slot : 0;
    return &ledger.chunks[slot >> GROUP_CHUNK_SHIFT].annexes[slot % (1U << GROUP_CHUNK_SHIFT)];
}

/* An entry of a member's log, in whichever part holds it. `index` is below LOG_ENTRIES_MAX. */
static inline struct log_entry *ledger_log_entry(struct ledger_log *log, uint32_t index)
{
    if (likely(index < LOG_FIRST_ENTRIES))
        return &log->entries[index];

    struct log_annex *annex = ledger_is_shared()
                                  ? &ledger.file->log_annexes[log - ledger.file->logs]
                                  : ledger.private_log_annex;

    return &annex->entries[index - LOG_FIRST_ENTRIES];
}

/* These two are for a shared ledger only. */
static inline uint32_t ledger_member_count(void)
{
    return (uint32_t)min_u64(cell_read(&ledger.header->member_count), MEMBERS_MAX + 1);
}

static inline struct ledger_member *ledger_member(uint32_t index)
{
    return &ledger.file->members[index < ledger_member_count() ? index : 0];
}

/* Points the view at fresh private memory, or at a mapped file. */
bool ledger_use_private(void);
void ledger_use_file(struct ledger_file *file);
void ledger_forget(void); /* Points it at nothing, and unmaps nothing. */
void ledger_unmap_private(const struct ledger *view);

/* Each makes the next unused record safe to touch. Returns 0, ENOSPC or ENOMEM. */
int ledger_back_group(uint32_t slot);
int ledger_back_row(uint32_t index);
int ledger_back_member(uint32_t index);

/* Backing a file takes a system call. This makes it for the next rows, before any lock. */
void ledger_prepare_rows(void);

#endif
