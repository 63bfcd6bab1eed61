#include "accounting/shared/image.h"

#include "accounting/ledger/txn.h"
#include "accounting/shared/file.h"
#include "base/hooks.h"
#include "base/syscall.h"

#include <errno.h>
#include <string.h>

#define READ_ATTEMPTS 4

/* The size is read second, because whoever sets a file up writes the magic after growing it. */
static long read_size(int descriptor, struct ledger_header *header)
{
    struct stat status = {0};
    long result = SYSCALL(pread64, descriptor, header, sizeof(*header), 0);

    if (result >= 0)
        result = SYSCALL(fstat, descriptor, &status);
    return result < 0 ? result : status.st_size;
}

bool ledger_file_is_new(int descriptor)
{
    struct ledger_header header = {0};
    long size = read_size(descriptor, &header);
    uint64_t root_users = 0;

    if (size != sizeof(struct ledger_file) && size != FORMAT_1_BYTES)
        return size == 0;
    for (size_t i = 0; i < LEDGER_MAGIC_BYTES; i++) {
        if (header.magic[i] != 0 && header.magic[i] != LEDGER_MAGIC[i])
            return false;
    }
    return memcmp(header.magic, LEDGER_MAGIC, LEDGER_MAGIC_BYTES) != 0 &&
           header.format <= LEDGER_FORMAT &&
           SYSCALL(pread64, descriptor, &root_users, sizeof(root_users),
                   offsetof(struct ledger_file, groups[ROOT_GROUP].users)) >= 0 &&
           root_users == 0;
}

static int reject(int error, const char *cause, const char *detail)
{
    ledger_file_fail(cause, detail);
    return error;
}

int ledger_file_format(int descriptor)
{
    static char newer[64];
    struct ledger_header header = {0};
    long size = read_size(descriptor, &header);
    long right_size = header.format == 1 ? FORMAT_1_BYTES : sizeof(struct ledger_file);

    if (!ledger_file_try(size, "cannot read it"))
        return (int)size;
    if (memcmp(header.magic, LEDGER_MAGIC, min_u64((uint64_t)size, LEDGER_MAGIC_BYTES)) != 0)
        return -reject(EBADMSG, "not a cgmalloc ledger", NULL);
    if (header.format > LEDGER_FORMAT) {
        struct text text = text_in(newer, sizeof(newer));

        text_add(&text, "format %u is newer than this release's %u", header.format, LEDGER_FORMAT);
        return -reject(ENOTSUP, newer, NULL);
    }
    if (size < right_size)
        return -reject(EBADMSG, "the file is truncated", NULL);
    /* A migration that was cut short leaves format 1 with the size of format 2. */
    if (header.format == 0 || (size != right_size && size != sizeof(struct ledger_file)))
        return -reject(EBADMSG, "corrupt", "wrong format or size");
    return (int)header.format;
}

struct reader {
    int descriptor;
    int error; /* Of the first read that failed. */
};

static void read_part(struct reader *reader, void *part, size_t bytes)
{
    for (char *at = part, *end = at + bytes; reader->error == 0 && at < end;) {
        long got = SYSCALL(pread64, reader->descriptor, at, end - at, at - (char *)ledger.file);

        if (got > 0)
            at += got;
        else
            reader->error = got == 0 ? EBADMSG : (int)-got;
    }
}

/* Returns whether no transaction came in between. */
static bool read_tables(struct reader *reader, struct ledger_file *file)
{
    read_part(reader, &file->header.version, sizeof(file->header.version));

    uint64_t version = load_relaxed(&file->header.version);
    size_t committer = min_u64(version_committer(version), MEMBERS_MAX);

    read_part(reader, &file->header, sizeof(file->header));

    /* One more record than is counted, which a transaction that is half applied may be adding. */
    size_t members = min_u64(ledger_member_count() + 1, MEMBERS_MAX + 1);
    size_t rows = min_u64(ledger_row_count() + 1, SHARED_ROWS_MAX);
    size_t groups = min_u64(ledger_group_count() + 1, SHARED_GROUPS_MAX);

    read_part(reader, file->buckets, sizeof(file->buckets) + members * sizeof(file->members[0]));
    read_part(reader, &file->logs[committer], sizeof(file->logs[0]));
    read_part(reader, file->rows, rows * sizeof(file->rows[0]));
    read_part(reader, file->groups, groups * sizeof(file->groups[0]));
    /* Format 1 lacks these, and zeros mean the same. */
    if (file->header.format >= 2) {
        read_part(reader, &file->log_annexes[committer], sizeof(file->log_annexes[0]));
        read_part(reader, file->group_annexes, groups * sizeof(file->group_annexes[0]));
    }
    read_part(reader, &file->header.version, sizeof(file->header.version));
    return load_relaxed(&file->header.version) == version;
}

/* A killed process may have left its transaction half applied. Returns NULL, or what is wrong. */
static const char *finish_last_transaction(struct ledger_file *file)
{
    uint32_t committer = version_committer(load_relaxed(&file->header.version));
    struct ledger_log *log = &file->logs[min_u64(committer, MEMBERS_MAX)];
    uint64_t count = committer == 0 ? 0 : load_relaxed(&log->entry_count);

    if (count > LOG_ENTRIES_MAX)
        return "the last transaction is too long";
    for (uint32_t i = 0; i < count; i++) {
        struct log_entry entry = *ledger_log_entry(log, i);

        if (entry.offset >= sizeof(*file) || entry.offset % sizeof(struct cell) != 0)
            return "the last transaction writes outside the tables";

        struct cell *cell = (void *)((char *)file + entry.offset);

        if ((cell->word != entry.before && cell->word != entry.after) ||
            (uint32_t)(entry.after / STAMP_STEP - entry.before / STAMP_STEP) != 1)
            return "the last transaction does not match the tables";
        store_relaxed(&cell->word, entry.after);
    }
    store_relaxed(&file->header.version, 0);
    return committer == 0 || committer < ledger_member_count()
               ? NULL
               : "the last transaction names no process";
}

int image_read(struct ledger_file *image, int descriptor)
{
    struct reader reader = {descriptor, 0};
    bool stood_still = false;

    ledger_use_file(image);
    for (int attempt = 0; attempt < READ_ATTEMPTS && !stood_still; attempt++)
        stood_still = read_tables(&reader, image);
    if (!ledger_file_try(-reader.error, "cannot read it"))
        return reader.error;
    if (!stood_still)
        return EAGAIN;

    const char *fault = finish_last_transaction(image);

    if (fault == NULL)
        fault = ledger_check(true);
    return fault == NULL ? 0 : reject(EBADMSG, "corrupt", fault);
}
