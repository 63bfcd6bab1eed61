#include "accounting/ledger/file.h"

#include "accounting/ledger/check.h"
#include "accounting/ledger/group.h"
#include "base/os.h"
#include "base/syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define FILE_BYTES sizeof(struct ledger_file)
#define SET_UP_BYTE 0 /* Members lock the bytes from 1 up. */

/* Up to this many groups and rows, every process that joins checks the whole ledger. */
#define ALWAYS_CHECKED_RECORDS 256

/* Written once, at start-up. */
static struct {
    dev_t device;
    ino_t inode;
    off_t lock_offset; /* If not 0, members lock /dev/zero from here. */
    char path[PATH_MAX];
} identity;

/* The start of the header, which every format shares. */
struct signature {
    char magic[LEDGER_MAGIC_BYTES];
    uint32_t format;
};

void ledger_file_fail(const char *cause, int error)
{
    report_and_exit("CGMALLOC_LEDGER \"%s\": %s%s%s", identity.path, cause, error != 0 ? ": " : "",
                    error != 0 ? error_text(error) : "");
}

static long checked(long result, const char *cause)
{
    if (result < 0)
        ledger_file_fail(cause, (int)-result);
    return result;
}

/* Never as a standard stream that the program has closed: output would land in the file. */
static int open_file(const char *path, int flags)
{
    long opened = SYSCALL(openat, AT_FDCWD, path, flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600);

    if (opened < 0 || opened > STDERR_FILENO)
        return (int)opened;

    long moved = SYSCALL(fcntl, opened, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

    SYSCALL(close, opened);
    return (int)moved;
}

static int set_lock(int descriptor, int command, short type, off_t byte)
{
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    long result;

    do {
        result = SYSCALL(fcntl, descriptor, command, &lock);
    } while (result == -EINTR);
    return (int)-result;
}

int member_try_lock(int descriptor, uint32_t member)
{
    return set_lock(descriptor, F_OFD_SETLK, F_WRLCK, identity.lock_offset + member);
}

void member_unlock(int descriptor, uint32_t member)
{
    set_lock(descriptor, F_OFD_SETLK, F_UNLCK, identity.lock_offset + member);
}

bool members_are_locked(int descriptor, uint32_t first, uint32_t count)
{
    struct flock lock = {.l_type = F_WRLCK,
                         .l_whence = SEEK_SET,
                         .l_start = identity.lock_offset + first,
                         .l_len = count};

    return SYSCALL(fcntl, descriptor, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

static void choose_path(const char *path, const char *runtime_directory)
{
    struct text text = text_in(identity.path, sizeof(identity.path));

    if (path == NULL && runtime_directory != NULL && runtime_directory[0] == '/') {
        text_add(&text, "%s/cgmalloc.ledger", runtime_directory);
    } else if (path == NULL) {
        text_add(&text, "/dev/shm/cgmalloc-%u.ledger", (unsigned)SYSCALL(geteuid, 0));
    } else {
        /* Absolute, because we open it again after the program may have changed directory. */
        if (path[0] != '/') {
            checked(SYSCALL(getcwd, text.buffer, text.size), "cannot find the current directory");
            text.length = strlen(text.buffer);
            text_add(&text, "/");
        }
        for (const char *at = path; *at != '\0'; at++) {
            if ((unsigned char)*at < ' ')
                report_and_exit("CGMALLOC_LEDGER \"%s\": has a control character", path);
        }
        text_add(&text, "%s", path);
    }
    if (text.length >= text.size)
        report_and_exit("CGMALLOC_LEDGER: the path is too long");
}

static struct stat status_of(int descriptor)
{
    struct stat status = {0};

    checked(SYSCALL(fstat, descriptor, &status), "cannot examine it");
    return status;
}

static struct signature signature_of(int descriptor)
{
    struct signature signature = {0};

    checked(SYSCALL(pread64, descriptor, &signature, sizeof(signature), 0), "cannot read it");
    return signature;
}

/* Whether the file is empty, or has only what someone who is setting it up would write. */
static bool is_new(int descriptor)
{
    struct signature signature = signature_of(descriptor);
    uint64_t root_users = 0;

    if (memcmp(signature.magic, LEDGER_MAGIC, LEDGER_MAGIC_BYTES) == 0)
        return false;

    size_t size = (size_t)status_of(descriptor).st_size;

    if (size != FILE_BYTES)
        return size == 0;
    for (size_t i = 0; i < LEDGER_MAGIC_BYTES; i++) {
        if (signature.magic[i] != 0 && signature.magic[i] != LEDGER_MAGIC[i])
            return false;
    }
    checked(SYSCALL(pread64, descriptor, &root_users, sizeof(root_users),
                    offsetof(struct ledger_file, groups[ROOT_GROUP].users)),
            "cannot read it");
    return root_users == 0 && signature.format <= LEDGER_FORMAT;
}

static long map_file(int descriptor)
{
    size_t bytes = align_up(FILE_BYTES, os_page_bytes());
    long address = SYSCALL(mmap, NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor);

    if (address >= 0) {
        SYSCALL(madvise, address, bytes, MADV_DONTDUMP);
        SYSCALL(madvise, address, bytes, MADV_RANDOM); /* No read-ahead into the holes. */
        ledger_use_file((struct ledger_file *)address);
    }
    return address;
}

/* Every step can be repeated, so nobody waits for a process that stops or dies on the way. */
static int format_file(int descriptor)
{
    struct rlimit file_size = {.rlim_cur = RLIM_INFINITY};

    /* Passing this limit would raise SIGXFSZ. */
    SYSCALL(prlimit64, 0, RLIMIT_FSIZE, NULL, &file_size);
    if (file_size.rlim_cur < FILE_BYTES)
        return EFBIG;

    long result = SYSCALL(ftruncate, descriptor, FILE_BYTES);

    if (result >= 0)
        result = map_file(descriptor);
    if (result < 0)
        return (int)-result;

    int error = ledger_back_first_records();

    if (error != 0)
        return error;
    group_format_ledger();
    ledger.header->format = LEDGER_FORMAT;
    result = SYSCALL(pwrite64, descriptor, LEDGER_MAGIC, LEDGER_MAGIC_BYTES, 0);
    return result < 0 ? (int)-result : 0;
}

/* All who set up share a lock. It only tells one who fails whether it may empty the file. */
static void set_up_if_new(int descriptor)
{
    if (!is_new(descriptor))
        return;
    checked(-set_lock(descriptor, F_OFD_SETLKW, F_RDLCK, SET_UP_BYTE), "cannot lock it");

    int error = is_new(descriptor) ? format_file(descriptor) : 0;

    set_lock(descriptor, F_OFD_SETLK, F_UNLCK, SET_UP_BYTE);
    if (error == 0)
        return;
    if (set_lock(descriptor, F_OFD_SETLK, F_WRLCK, SET_UP_BYTE) == 0 && is_new(descriptor))
        SYSCALL(ftruncate, descriptor, 0);
    set_lock(descriptor, F_OFD_SETLK, F_UNLCK, SET_UP_BYTE); /* The message may block. */
    ledger_file_fail("cannot set it up", error);
}

static void check_signature(int descriptor)
{
    struct signature signature = signature_of(descriptor);
    size_t size = (size_t)status_of(descriptor).st_size;

    if (memcmp(signature.magic, LEDGER_MAGIC, min_u64(size, LEDGER_MAGIC_BYTES)) != 0)
        ledger_file_fail("not a cgmalloc ledger", 0);
    if (signature.format > LEDGER_FORMAT)
        report_and_exit("CGMALLOC_LEDGER \"%s\": format %u is newer than this release's %u",
                        identity.path, signature.format, LEDGER_FORMAT);
    if (size < FILE_BYTES)
        ledger_file_fail("the file is truncated", 0);
    if (signature.format != LEDGER_FORMAT || size > FILE_BYTES)
        ledger_file_fail("corrupt: wrong format or size", 0);
}

/* A copy of the file may have holes where the original had pages of zeros. */
static void fill_holes(int descriptor, void *table, size_t bytes)
{
    long offset = (char *)table - (char *)ledger.file;

    if (SYSCALL(lseek, descriptor, offset, SEEK_HOLE) < offset + (long)bytes)
        checked(-ledger_back_range(table, bytes), "cannot fill its holes");
}

static bool has_members(int descriptor)
{
    if (identity.lock_offset == 0)
        return members_are_locked(descriptor, 1, MEMBERS_MAX);

    int locks = (int)checked(member_locks_open_to_probe(), "on overlayfs it needs /dev/zero");
    bool are_locked = members_are_locked(locks, 1, MEMBERS_MAX);

    SYSCALL(close, locks);
    return are_locked;
}

static void check_contents(int descriptor)
{
    struct ledger_file *file = ledger.file;

    /* A large ledger that is in use was checked in full by the first process to come. */
    bool is_first = !has_members(descriptor);
    bool is_small = ledger_group_count() + ledger_row_count() <= ALWAYS_CHECKED_RECORDS;
    const char *fault = ledger_check(is_first || is_small);

    if (fault == ledger_check_unreadable)
        ledger_file_fail("cannot fill its holes", ENOSPC);
    if (fault != NULL)
        report_and_exit("CGMALLOC_LEDGER \"%s\": corrupt: %s", identity.path, fault);
    if (!is_first)
        return;
    fill_holes(descriptor, file,
               offsetof(struct ledger_file, members) +
                   ledger_member_count() * sizeof(file->members[0]));
    fill_holes(descriptor, file->logs, ledger_member_count() * sizeof(file->logs[0]));
    fill_holes(descriptor, file->rows, ledger_row_count() * sizeof(file->rows[0]));
    fill_holes(descriptor, file->groups, ledger_group_count() * sizeof(file->groups[0]));
}

/* Part of the file format. Each ledger gets a run of 2^13 bytes, somewhere from 2^61 on. */
static off_t choose_lock_offset(int descriptor)
{
    struct statfs filesystem = {0};

    checked(SYSCALL(fstatfs, descriptor, &filesystem), "cannot examine it");
    if (filesystem.f_type != OVERLAYFS_SUPER_MAGIC)
        return 0;

    uint64_t hash = (identity.device * GOLDEN_RATIO_64 + identity.inode) * GOLDEN_RATIO_64;

    return (off_t)((uint64_t)1 << 61 | hash >> 16 << 13);
}

void ledger_file_attach(const char *path, const char *runtime_directory)
{
    choose_path(path, runtime_directory);

    /* Anyone can plant a link where the default file goes. */
    int flags = O_RDWR | O_CREAT | (path == NULL ? O_NOFOLLOW : 0);
    int descriptor = (int)checked(open_file(identity.path, flags), "cannot open it");
    struct stat status = status_of(descriptor);

    if (!S_ISREG(status.st_mode))
        ledger_file_fail("not a regular file", 0);
    if (status.st_uid != (uid_t)SYSCALL(geteuid, 0))
        ledger_file_fail("another user owns it", 0);
    identity.device = status.st_dev;
    identity.inode = status.st_ino;
    identity.lock_offset = choose_lock_offset(descriptor);

    set_up_if_new(descriptor);
    check_signature(descriptor);
    if (!ledger_is_shared())
        checked(map_file(descriptor), "cannot map it");
    check_contents(descriptor);
    SYSCALL(close, descriptor);
}

const char *ledger_file_path(void)
{
    return ledger_is_shared() ? identity.path : NULL;
}

static int open_again(int flags)
{
    int descriptor = open_file(identity.path, flags);
    struct stat status = {0};

    if (descriptor < 0)
        return descriptor;

    long result = SYSCALL(fstat, descriptor, &status);

    if (result == 0 && status.st_dev == identity.device && status.st_ino == identity.inode)
        return descriptor;
    SYSCALL(close, descriptor);
    return result < 0 ? (int)result : -ESTALE;
}

int ledger_file_open(void)
{
    return open_again(O_RDWR);
}

static int open_locks(int flags)
{
    int descriptor = open_again(flags);

    if (descriptor < 0 || identity.lock_offset == 0)
        return descriptor;
    SYSCALL(close, descriptor);
    return open_file("/dev/zero", flags);
}

int member_locks_open(void)
{
    return open_locks(O_RDWR);
}

int member_locks_open_to_probe(void)
{
    return open_locks(O_RDONLY);
}
