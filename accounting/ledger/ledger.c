#include "accounting/ledger/ledger.h"

#include "base/os.h"
#include "base/resident.h"
#include "base/syscall.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/mman.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

struct ledger ledger;
const char ledger_unreadable[] = "the file has a hole and its filesystem is full";

/* All that a private ledger needs to start, in one mapping. */
struct private_ledger {
    struct ledger_header header;
    struct ledger_log log;
    struct ledger_group groups[1U << GROUP_CHUNK_SHIFT];
    struct ledger_row rows[1U << ROW_CHUNK_SHIFT];
    struct cell buckets[NAME_BUCKETS];
};

bool ledger_use_private(void)
{
    struct private_ledger *memory = os_map(sizeof(*memory), 0, false);

    if (memory == NULL)
        return false;
    ledger.header = &memory->header;
    ledger.buckets = memory->buckets;
    ledger.log = &memory->log;
    ledger.self = 1;
    ledger.groups_max = PRIVATE_GROUPS_MAX;
    ledger.rows_max = PRIVATE_ROWS_MAX;
    ledger.group_chunks[0] = memory->groups;
    ledger.row_chunks[0] = memory->rows;
    return true;
}

void ledger_use_file(struct ledger_file *file)
{
    ledger.header = &file->header;
    ledger.buckets = file->buckets;
    ledger.file = file;
    ledger.groups_max = SHARED_GROUPS_MAX;
    ledger.rows_max = SHARED_ROWS_MAX;
    for (size_t slot = 0; slot < SHARED_GROUPS_MAX; slot += 1U << GROUP_CHUNK_SHIFT)
        ledger.group_chunks[slot >> GROUP_CHUNK_SHIFT] = &file->groups[slot];
    for (size_t index = 0; index < SHARED_ROWS_MAX; index += 1U << ROW_CHUNK_SHIFT)
        ledger.row_chunks[index >> ROW_CHUNK_SHIFT] = &file->rows[index];
}

/*
 * Touching a hole on a full filesystem raises SIGBUS. This has the kernel add zero to a word
 * instead, which reports the same fault as an error, and needs no descriptor. A page that begins
 * before the range is skipped, because the previous record has backed it.
 */
int ledger_back_range(void *first, size_t bytes)
{
    uintptr_t start = (uintptr_t)first;

    for (uintptr_t page = align_up(start, PAGE_BYTES); page < start + bytes; page += PAGE_BYTES) {
        if (SYSCALL(futex, page, FUTEX_WAKE_OP_PRIVATE, 0, 0, page,
                    FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) < 0)
            return ENOSPC;
    }
    return 0;
}

/* On tmpfs, even reading a hole takes a page. */
bool ledger_can_read(const void *first, size_t bytes)
{
    if (!ledger_is_shared())
        return true;

    uintptr_t start = align_down((uintptr_t)first, os_page_bytes());
    uintptr_t end = (uintptr_t)first + bytes;
    long result = SYSCALL(madvise, start, end - start, MADV_POPULATE_READ);

    if (result == 0 || result == -EFAULT)
        return result == 0;

    /* Linux before 5.14 lacks that advice. A futex requeue of no waiters only reads its word. */
    for (uintptr_t page = start; page < end; page += os_page_bytes()) {
        if (SYSCALL(futex, page, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, page, 0) == -EFAULT)
            return false;
    }
    return true;
}

/* On a private ledger, maps the chunk that is to hold a new record. */
static int back_in_chunk(void **chunk, size_t record_bytes, unsigned chunk_shift)
{
    if (*chunk == NULL)
        *chunk = os_map(record_bytes << chunk_shift, 0, false);
    if (*chunk == NULL)
        return ENOMEM;
    resident_add(record_bytes);
    return 0;
}

int ledger_back_group(uint32_t slot)
{
    if (slot >= ledger.groups_max)
        return ENOSPC;
    if (ledger_is_shared())
        return ledger_back_range(&ledger.file->groups[slot], sizeof(struct ledger_group));
    return back_in_chunk((void **)&ledger.group_chunks[slot >> GROUP_CHUNK_SHIFT],
                         sizeof(struct ledger_group), GROUP_CHUNK_SHIFT);
}

int ledger_back_row(uint32_t index)
{
    if (index >= ledger.rows_max)
        return ENOSPC;
    if (ledger_is_shared())
        return ledger_back_range(&ledger.file->rows[index], sizeof(struct ledger_row));
    return back_in_chunk((void **)&ledger.row_chunks[index >> ROW_CHUNK_SHIFT],
                         sizeof(struct ledger_row), ROW_CHUNK_SHIFT);
}

int ledger_back_member(uint32_t index)
{
    int error = ledger_back_range(&ledger.file->members[index], sizeof(struct ledger_member));

    return error != 0 ? error
                      : ledger_back_range(&ledger.file->logs[index], sizeof(struct ledger_log));
}

int ledger_back_first_records(void)
{
    struct ledger_file *file = ledger.file;
    int error = ledger_back_range(file, offsetof(struct ledger_file, members));

    if (error == 0)
        error = ledger_back_member(0);
    if (error == 0)
        error = ledger_back_row(0);
    return error != 0 ? error : ledger_back_group(0);
}
