#include "accounting/ledger/attach.h"

#include "accounting/ledger/check.h"
#include "accounting/ledger/file.h"
#include "accounting/ledger/file_lock.h"
#include "accounting/ledger/file_map.h"
#include "accounting/ledger/ledger.h"
#include "base/syscall.h"
#include "base/text.h"

#include <errno.h>
#include <unistd.h>

/* Up to this many groups and rows, every process that joins checks the whole ledger. */
#define ALWAYS_CHECKED_RECORDS 256

/* A copy of the file may have holes where the original had pages of zeros. */
static void fill_holes(int descriptor, void *table, size_t bytes)
{
    long offset = (char *)table - (char *)ledger.file;

    if (SYSCALL(lseek, descriptor, offset, SEEK_HOLE) < offset + (long)bytes)
        ledger_file_must(-ledger_back_range(table, bytes), "cannot fill its holes");
}

static void check_contents(int descriptor)
{
    struct ledger_file *file = ledger.file;

    /* A large ledger that is in use was checked in full by the first process to come. */
    bool is_first = !ledger_has_members(descriptor);
    bool is_small = ledger_group_count() + ledger_row_count() <= ALWAYS_CHECKED_RECORDS;
    const char *fault = ledger_check(is_first || is_small);

    if (fault == ledger_unreadable)
        ledger_file_fail("cannot fill its holes", ENOSPC);
    if (fault != NULL)
        report_and_exit("CGMALLOC_LEDGER \"%s\": corrupt: %s", ledger_file_path(), fault);
    if (!is_first)
        return;
    fill_holes(descriptor, file,
               offsetof(struct ledger_file, members) +
                   ledger_member_count() * sizeof(file->members[0]));
    fill_holes(descriptor, file->logs, ledger_member_count() * sizeof(file->logs[0]));
    fill_holes(descriptor, file->rows, ledger_row_count() * sizeof(file->rows[0]));
    fill_holes(descriptor, file->groups, ledger_group_count() * sizeof(file->groups[0]));
    if (!ledger_has_footprints())
        return;
    fill_holes(descriptor, file->log_annexes, ledger_member_count() * sizeof(struct log_annex));
    fill_holes(descriptor, file->group_annexes, ledger_group_count() * sizeof(struct group_annex));
}

void ledger_file_attach(const char *path, const char *runtime_directory)
{
    int descriptor = ledger_file_choose(path, runtime_directory);

    member_locks_locate(descriptor);
    ledger_file_map(descriptor);
    check_contents(descriptor);
    SYSCALL(close, descriptor);
}
