#include "accounting/ledger/ledger.h"

#include "base/meta.h"
#include "base/os.h"
#include "base/resident.h"

#include <errno.h>
#include <string.h>

#define ROWS_AHEAD 8 /* More than the opening of one owner takes. */

SPARSE struct ledger ledger;

/* The file's records below these are backed. Any thread writes: a stale value only costs a call. */
static _Atomic uint32_t backed_group_count;
static _Atomic uint32_t backed_row_count;

struct private_chunk {
    struct ledger_group groups[1U << GROUP_CHUNK_SHIFT];
    struct group_annex annexes[1U << GROUP_CHUNK_SHIFT];
    struct ledger_row rows[1U << ROW_CHUNK_SHIFT];
};

/* All that a private ledger needs to start, in one mapping. */
struct private_ledger {
    struct ledger_header header;
    struct ledger_log log;
    struct private_chunk chunk;
    struct cell buckets[NAME_BUCKETS];
    struct log_annex log_annex;
};

static void use_chunk(uint32_t index, struct private_chunk *chunk)
{
    ledger.chunks[index] = (struct ledger_chunk){chunk->groups, chunk->annexes, chunk->rows};
}

bool ledger_use_private(void)
{
    struct private_ledger *memory = os_map(sizeof(*memory), 0, HUGE_NEVER);

    if (memory == NULL)
        return false;
    ledger.header = &memory->header;
    ledger.buckets = memory->buckets;
    ledger.log = &memory->log;
    ledger.private_log_annex = &memory->log_annex;
    ledger.self = 1;
    ledger.groups_max = PRIVATE_GROUPS_MAX;
    ledger.rows_max = PRIVATE_ROWS_MAX;
    use_chunk(0, &memory->chunk);
    return true;
}

void ledger_unmap_private(const struct ledger *view)
{
    for (size_t i = 1; i < LEDGER_CHUNKS_MAX && view->chunks[i].groups != NULL; i++)
        os_unmap(view->chunks[i].groups, sizeof(struct private_chunk));
    if (view->header != NULL)
        os_unmap(view->header, sizeof(struct private_ledger));
}

void ledger_forget(void)
{
    memset(&ledger, 0, sizeof(ledger));
}

void ledger_use_file(struct ledger_file *file)
{
    store_relaxed(&backed_group_count, 0);
    store_relaxed(&backed_row_count, 0);
    ledger.header = &file->header;
    ledger.buckets = file->buckets;
    ledger.file = file;
    ledger.groups_max = SHARED_GROUPS_MAX;
    ledger.rows_max = SHARED_ROWS_MAX;
    for (size_t i = 0; i < SHARED_GROUPS_MAX >> GROUP_CHUNK_SHIFT; i++)
        ledger.chunks[i] = (struct ledger_chunk){&file->groups[i << GROUP_CHUNK_SHIFT],
                                                 &file->group_annexes[i << GROUP_CHUNK_SHIFT],
                                                 &file->rows[i << ROW_CHUNK_SHIFT]};
}

/* On a private ledger, maps the chunk that is to hold a new record. */
static int back_in_chunk(uint32_t index, size_t record_bytes)
{
    if (ledger.chunks[index].groups == NULL) {
        struct private_chunk *chunk = meta_map(sizeof(*chunk));

        if (chunk == NULL)
            return ENOMEM;
        use_chunk(index, chunk);
    }
    resident_add(record_bytes);
    return 0;
}

int ledger_back_group(uint32_t slot)
{
    if (slot >= ledger.groups_max)
        return ENOSPC;
    if (!ledger_is_shared())
        return back_in_chunk(slot >> GROUP_CHUNK_SHIFT,
                             sizeof(struct ledger_group) + sizeof(struct group_annex));
    if (slot < load_acquire(&backed_group_count))
        return 0;
    if (os_back_pages(&ledger.file->groups[slot], sizeof(struct ledger_group)) != 0 ||
        os_back_pages(&ledger.file->group_annexes[slot], sizeof(struct group_annex)) != 0)
        return ENOSPC;
    store_release(&backed_group_count, slot + 1);
    return 0;
}

int ledger_back_row(uint32_t index)
{
    if (index >= ledger.rows_max)
        return ENOSPC;
    if (!ledger_is_shared())
        return back_in_chunk(index >> ROW_CHUNK_SHIFT, sizeof(struct ledger_row));
    if (index < load_acquire(&backed_row_count))
        return 0;
    if (os_back_pages(&ledger.file->rows[index], sizeof(struct ledger_row)) != 0)
        return ENOSPC;
    store_release(&backed_row_count, index + 1);
    return 0;
}

void ledger_prepare_rows(void)
{
    if (!ledger_is_shared())
        return;
    for (uint32_t index = ledger_row_count(), end = index + ROWS_AHEAD; index < end; index++) {
        if (ledger_back_row(index) != 0)
            return;
    }
}

int ledger_back_member(uint32_t index)
{
    if (os_back_pages(&ledger.file->members[index], sizeof(struct ledger_member)) != 0 ||
        os_back_pages(&ledger.file->logs[index], sizeof(struct ledger_log)) != 0)
        return ENOSPC;
    return os_back_pages(&ledger.file->log_annexes[index], sizeof(struct log_annex));
}
