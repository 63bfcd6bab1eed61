#include "accounting/shared/attach.h"

#include "accounting/ledger/group.h"
#include "accounting/shared/file.h"
#include "accounting/shared/file_lock.h"
#include "accounting/shared/image.h"
#include "base/hooks.h"
#include "base/os.h"
#include "base/syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define FILE_BYTES sizeof(struct ledger_file)

/* For setting the file up or upgrading it. Members lock the bytes between. */
#define FORMAT_1_SET_UP_BYTE 0
#define SET_UP_BYTE (MEMBERS_MAX + 1)

/* Up to this many records, every process that joins checks the whole ledger. */
#define ALWAYS_CHECKED_RECORDS 256

/* About two seconds in all. */
#define BUSY_TRIES_MAX 100
#define BUSY_WAIT_MAX_US 40000

/* From reading the format to taking its lock, a process makes about twenty system calls. */
#define TIME_TO_JOIN_US 100000

static bool was_busy; /* The one failure that may pass. */

static bool fail_as_busy(void)
{
    was_busy = true;
    return ledger_file_fail("it has format 1, and another process has it open",
                            "it is upgraded once that has ended");
}

static long resize(int descriptor, size_t bytes)
{
    /* Passing this limit would raise SIGXFSZ. */
    return os_limit(RLIMIT_FSIZE) < bytes ? -EFBIG : SYSCALL(ftruncate, descriptor, bytes);
}

static long map(int descriptor)
{
    long address = SYSCALL(mmap, NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor);

    if (address >= 0) {
        SYSCALL(madvise, address, FILE_BYTES, MADV_DONTDUMP);
        SYSCALL(madvise, address, FILE_BYTES, MADV_RANDOM); /* No read-ahead into the holes. */
        ledger_use_file((struct ledger_file *)address);
    }
    return address;
}

void ledger_file_unmap(void)
{
    if (ledger_is_shared())
        SYSCALL(munmap, ledger.file, FILE_BYTES);
    ledger_forget();
}

static bool is_backed(int descriptor, void *table, size_t bytes, bool may_fill)
{
    long offset = (char *)table - (char *)ledger.file;

    return may_fill ? os_back_pages(table, bytes) == 0
                    : SYSCALL(lseek, descriptor, offset, SEEK_HOLE) >= offset + (long)bytes;
}

/*
 * Whether the records in use lie in no hole. On a full filesystem, touching one raises SIGBUS, on
 * tmpfs even to read. A new file counts no records, but needs its first.
 */
static bool tables_are_backed(int descriptor, bool may_fill)
{
    struct ledger_file *file = ledger.file;

    if (!is_backed(descriptor, file, offsetof(struct ledger_file, members), may_fill))
        return false;

    size_t members = max_u64(ledger_member_count(), 1);
    size_t rows = max_u64(ledger_row_count(), 1);
    size_t groups = max_u64(ledger_group_count(), ROOT_GROUP + 1);

    return is_backed(descriptor, file->members, members * sizeof(file->members[0]), may_fill) &&
           is_backed(descriptor, file->logs, members * sizeof(file->logs[0]), may_fill) &&
           is_backed(descriptor, file->rows, rows * sizeof(file->rows[0]), may_fill) &&
           is_backed(descriptor, file->groups, groups * sizeof(file->groups[0]), may_fill) &&
           is_backed(descriptor, file->log_annexes, members * sizeof(struct log_annex), may_fill) &&
           is_backed(descriptor, file->group_annexes, groups * sizeof(struct group_annex),
                     may_fill);
}

/* ---- A new file ---- */

/* Every step can be repeated, so nobody waits for a process that stops or dies on the way. */
static long format_file(int descriptor)
{
    long result = resize(descriptor, FILE_BYTES);

    if (result >= 0)
        result = map(descriptor);
    if (result < 0)
        return result;
    if (!tables_are_backed(descriptor, true))
        return -ENOSPC;
    group_format_ledger();
    ledger.header->format = LEDGER_FORMAT;
    return SYSCALL(pwrite64, descriptor, LEDGER_MAGIC, LEDGER_MAGIC_BYTES, 0);
}

/*
 * Release 0.1 sets a file up under a read lock on its own byte, and would cut ours short. A write
 * lock, ours or another newcomer's, keeps it out.
 */
static bool keep_format_1_out(int descriptor)
{
    struct flock holder = {.l_type = F_WRLCK, .l_start = FORMAT_1_SET_UP_BYTE, .l_len = 1};

    return file_lock_byte(descriptor, F_OFD_SETLK, F_WRLCK, FORMAT_1_SET_UP_BYTE) == 0 ||
           SYSCALL(fcntl, descriptor, F_OFD_GETLK, &holder) != 0 || holder.l_type != F_RDLCK;
}

/* Each process that sets up holds a read lock, so one that fails empties the file only if alone. */
static bool set_up(int descriptor)
{
    if (!keep_format_1_out(descriptor))
        return fail_as_busy();
    if (!ledger_file_try(-file_lock_byte(descriptor, F_OFD_SETLKW, F_RDLCK, SET_UP_BYTE),
                         "cannot lock it"))
        return false;

    long result = ledger_file_is_new(descriptor) ? format_file(descriptor) : 0;

    file_lock_byte(descriptor, F_OFD_SETLK, F_UNLCK, FORMAT_1_SET_UP_BYTE);
    file_lock_byte(descriptor, F_OFD_SETLK, F_UNLCK, SET_UP_BYTE);
    if (result < 0 && file_lock_byte(descriptor, F_OFD_SETLK, F_WRLCK, SET_UP_BYTE) == 0) {
        if (ledger_file_is_new(descriptor))
            SYSCALL(ftruncate, descriptor, 0);
        /* The mapping would keep the lock, and printing the message may block. */
        file_lock_byte(descriptor, F_OFD_SETLK, F_UNLCK, SET_UP_BYTE);
    }
    return ledger_file_try(result, "cannot set it up");
}

/*
 * ---- From format 1 to format 2, which is the only one that we run on ----
 *
 * Format 2 only appends tables of zeros, so the file grows and then one store changes its number.
 * A kill in between leaves a longer file of format 1, which the next process finishes.
 *
 * A process that has read the old number would misread the new rows, so none may be left. Members
 * show by their locks. One that is still joining has only opened or mapped the file, and shows
 * because the kernel then grants no lease. Where leases cannot tell, it gets time to take its lock.
 */

static bool has_no_members(int locks)
{
    return !members_are_locked(locks, 1, MEMBERS_MAX) ||
           ledger_file_fail("processes of an older release are using it in format 1",
                            "it is upgraded once they have ended");
}

static bool upgrade(int descriptor, int locks)
{
    /* Whoever opens a leased file signals its holder. Unlike SIGIO, SIGURG is harmless. */
    long lease = SYSCALL(fcntl, descriptor, F_SETSIG, SIGURG);

    if (lease == 0)
        lease = SYSCALL(fcntl, descriptor, F_SETLEASE, F_WRLCK);
    if (lease == -EAGAIN)
        return fail_as_busy();

    /* Release 0.1 refuses a longer file, so from here on no more of its processes come. */
    bool is_ready =
        ledger_file_try(resize(descriptor, FILE_BYTES), "cannot upgrade it from format 1");

    /* On overlayfs, where the locks are elsewhere, a lease overlooks mappings. */
    if (is_ready && (lease != 0 || locks != descriptor))
        os_sleep_us(TIME_TO_JOIN_US);
    is_ready = is_ready && has_no_members(locks);
    if (is_ready)
        ledger.header->format = LEDGER_FORMAT;
    else
        resize(descriptor, FORMAT_1_BYTES);
    SYSCALL(fcntl, descriptor, F_SETLEASE, F_UNLCK);
    return is_ready;
}

/* One process at a time, or one that fails would cut the file short under one that succeeded. */
static bool migrate(int descriptor, int locks)
{
    if (file_lock_byte(descriptor, F_OFD_SETLK, F_WRLCK, SET_UP_BYTE) != 0)
        return fail_as_busy();

    bool is_done = ledger.header->format == LEDGER_FORMAT ||
                   (has_no_members(locks) && upgrade(descriptor, locks));

    file_lock_byte(descriptor, F_OFD_SETLK, F_UNLCK, SET_UP_BYTE);
    return is_done;
}

/* ---- Attaching ---- */

/* One that cannot be checked this way passes, to be checked in place. */
static bool check_a_copy(int descriptor)
{
    struct ledger_file *file = ledger.file;
    struct ledger_file *image = os_map(FILE_BYTES, 0, HUGE_NEVER);

    if (image == NULL)
        return true;

    int error = image_read(image, descriptor);

    ledger_use_file(file);
    os_unmap(image, FILE_BYTES);
    return error == 0 || error == EAGAIN;
}

static bool try_attach(int descriptor, int locks)
{
    if (ledger_file_is_new(descriptor) && !set_up(descriptor))
        return false;

    int format = ledger_file_format(descriptor);

    if (format < 0 || (!ledger_is_shared() && !ledger_file_try(map(descriptor), "cannot map it")))
        return false;

    bool is_first = format == 1 || !members_are_locked(locks, 1, MEMBERS_MAX);
    bool is_small =
        ledger_group_count() + ledger_row_count() + ledger_member_count() <= ALWAYS_CHECKED_RECORDS;
    uint64_t version = load_acquire(&ledger.header->version);
    bool is_pending = version_committer(version) != 0;

    /*
     * A damaged file must stay as it is. So a copy is checked before we upgrade it, finish a
     * transaction that nobody else is finishing, or touch a hole. Copying a file makes holes, and a
     * damaged count leads into one.
     */
    bool needs_work =
        format == 1 ||
        ((is_first || !is_small || is_pending) && !tables_are_backed(descriptor, false)) ||
        (is_pending && load_acquire(&ledger.header->version) == version);

    if ((needs_work && !check_a_copy(descriptor)) || (format == 1 && !migrate(descriptor, locks)))
        return false;
    if (needs_work && !tables_are_backed(descriptor, true))
        return ledger_file_try(-ENOSPC, "cannot fill its holes");

    /* A large ledger that is in use was checked in full by the first process to come. */
    const char *fault = ledger_check(is_first || is_small);

    return fault == NULL || ledger_file_fail("corrupt", fault);
}

/* Newcomers stand in the way of each other's migration, so each lets go for a time of its own. */
bool ledger_file_attach(int descriptor)
{
    for (uint64_t tries = 1; ledger_file_try(descriptor, "cannot open it"); tries++) {
        int locks = member_locks_locate(descriptor);

        was_busy = false;

        bool is_attached = locks >= 0 && try_attach(descriptor, locks);

        member_locks_close(locks, descriptor);
        if (!was_busy || tries == BUSY_TRIES_MAX)
            return is_attached;
        ledger_file_unmap();
        os_sleep_us(((uint64_t)SYSCALL(getpid, 0) * tries * GOLDEN_RATIO_64 >> 32) %
                    BUSY_WAIT_MAX_US);
        descriptor = ledger_file_open(O_RDWR);
    }
    return false;
}
