#include "alloc/profile/sample_file.h"

#include "accounting/ledger/ledger.h"
#include "alloc/profile/table.h"
#include "base/os.h"
#include "base/syscall.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* One sample asks for fewer records than this, so it cannot sweep for ever. */
#define SAMPLE_RECORDS_MAX (4 * (int64_t)PROFILE_FRAMES_MAX)

struct profile_header *sample_file;
SPARSE char sample_folder[PATH_MAX];
unsigned name_readers;

static struct table records = {.entry_words = 2}; /* A key, and an offset. */
static uint32_t cursor;                           /* No room before it is used until a sweep. */

/* A file that is full of live samples must not be swept for each new one. */
static int64_t requests_until_sweep;
static uint64_t swept_ms;

long sample_file_map(long descriptor, size_t bytes)
{
    long address = SYSCALL(mmap, NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor);

    /* Reading ahead would fill the page cache with the hole's zeros. */
    if (address >= 0)
        SYSCALL(madvise, address, bytes, MADV_RANDOM);
    return address;
}

static int fill(long descriptor, struct profile_header header)
{
    /* Passing this limit would raise SIGXFSZ. */
    header.file_bytes =
        align_down(min_u64(os_limit(RLIMIT_FSIZE), PROFILE_FILE_BYTES_MAX), os_page_bytes());
    if (header.file_bytes == 0)
        return EFBIG;

    /* The mapping keeps the lock, so a reader can tell whether the program still runs. */
    SYSCALL(flock, descriptor, LOCK_EX | LOCK_NB);

    long result = SYSCALL(pwrite64, descriptor, &header, sizeof(header), 0);

    if (result >= 0)
        result = SYSCALL(ftruncate, descriptor, header.file_bytes);
    if (result >= 0)
        result = sample_file_map(descriptor, header.file_bytes);
    if (result < 0)
        return (int)-result;
    if (os_back_pages((void *)result, sizeof(header)) != 0) {
        SYSCALL(munmap, result, header.file_bytes);
        return ENOSPC;
    }
    sample_file = memcpy((void *)result, &header, sizeof(header));
    cursor = sizeof(header);
    return 0;
}

/* The result lasts until the next call. */
static const char *path_of(uint32_t pid, uint64_t started_ns)
{
    SPARSE static char path[PATH_MAX + 64];
    size_t length = strlen(sample_folder);
    struct text name = text_in(path + length, sizeof(path) - length);

    memcpy(path, sample_folder, length + 1);
    if (pid == 0)
        text_add(&name, "/.board");
    else
        text_add(&name, "/%u-%" PRIu64 PROFILE_SUFFIX, pid, started_ns);
    return path;
}

long sample_file_open(uint32_t pid, uint64_t started_ns, int flags)
{
    return SYSCALL(openat, AT_FDCWD, path_of(pid, started_ns),
                   O_RDWR | O_NOFOLLOW | O_CLOEXEC | flags, 0600);
}

int sample_file_create(uint32_t pid, uint64_t interval_bytes)
{
    uint64_t now_ns = os_time_of_day_ns();
    struct profile_header header = {
        .format = PROFILE_FORMAT,
        .pid = pid,
        .used_bytes = sizeof(header),
        .interval_bytes = interval_bytes,
        .started_ns = now_ns,
        .is_on_shared_ledger = ledger_is_shared(),
        .clock = 1,
        .board = now_ns,
    };
    long made = SYSCALL(mkdirat, AT_FDCWD, sample_folder, 0700);
    long descriptor = sample_file_open(pid, now_ns, O_CREAT | O_EXCL);

    if (descriptor < 0)
        return (int)-(made < 0 && made != -EEXIST ? made : descriptor);
    memcpy(header.magic, PROFILE_MAGIC, sizeof(header.magic));

    int error = fill(descriptor, header);

    if (error != 0)
        SYSCALL(unlinkat, AT_FDCWD, path_of(pid, now_ns), 0);
    SYSCALL(close, descriptor);
    return error;
}

void sample_file_forget(void)
{
    if (sample_file != NULL)
        SYSCALL(munmap, sample_file, sample_file->file_bytes);
    sample_file = NULL;
    name_readers = 0;
    table_clear(&records);
}

uint32_t record_find(uint64_t key)
{
    const uint64_t *entry = table_find(&records, key | 1);

    return entry == NULL ? 0 : (uint32_t)entry[1];
}

/* In one store, so that the records form a chain whenever they are read or we are killed. */
static void set_record(uint32_t offset, enum profile_kind kind, size_t bytes)
{
    struct profile_record record = {(uint16_t)kind, (uint16_t)sample_file->epoch, (uint32_t)bytes};
    uint64_t word;

    memcpy(&word, &record, sizeof(word));
    compiler_barrier();
    __atomic_store_n((uint64_t *)record_at(offset), word, __ATOMIC_RELEASE);
    compiler_barrier();
}

void *record_begin(uint64_t key, size_t bytes)
{
    struct profile_record *record = record_at(cursor);

    bytes = align_up(bytes, 8);
    requests_until_sweep--;
    while (cursor < sample_file->used_bytes &&
           (record->kind != PROFILE_FREE || record->bytes < bytes))
        record = record_at(cursor += record->bytes);
    if (cursor == sample_file->used_bytes) {
        if (cursor + bytes > sample_file->file_bytes || os_back_pages(record, bytes) != 0)
            return NULL;
    } else if (record->bytes > bytes) {
        set_record(cursor + (uint32_t)bytes, PROFILE_FREE, record->bytes - bytes);
    }
    set_record(cursor, PROFILE_FREE, bytes);

    uint64_t *entry = table_put(&records, key | 1);

    if (entry == NULL)
        return NULL;
    entry[1] = cursor;
    memset(record + 1, 0, bytes - sizeof(*record));
    return record;
}

uint32_t record_publish(enum profile_kind kind)
{
    uint32_t offset = cursor;

    cursor += ((struct profile_record *)record_at(offset))->bytes;
    set_record(offset, kind, cursor - offset);
    if (cursor > sample_file->used_bytes)
        __atomic_store_n(&sample_file->used_bytes, cursor, __ATOMIC_RELEASE);
    return offset;
}

bool records_sweep(void (*choose)(void))
{
    if (requests_until_sweep > 0 && os_coarse_ms() <= swept_ms + 1000)
        return false;
    choose();
    __atomic_store_n(&sample_file->epoch, sample_file->epoch + 1, __ATOMIC_SEQ_CST);
    for (size_t i = 0; i < records.slot_count; i++) {
        const uint64_t *entry = table_slot(&records, i);

        while (*entry != 0 && !profile_is_in_use(record_at((uint32_t)entry[1]), sample_file->epoch))
            table_remove(&records, entry);
    }
    for (uint32_t offset = sizeof(*sample_file), gap = offset; offset < sample_file->used_bytes;) {
        const struct profile_record *record = record_at(offset);

        offset += record->bytes;
        if (profile_is_in_use(record, sample_file->epoch))
            gap = offset;
        else
            set_record(gap, PROFILE_FREE, offset - gap);
    }
    cursor = sizeof(*sample_file);
    requests_until_sweep = (int64_t)records.used_count / 16 + SAMPLE_RECORDS_MAX;
    swept_ms = os_coarse_ms();
    return true;
}
