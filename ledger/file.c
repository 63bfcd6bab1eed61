#include "ledger/file.h"

#include "base/os.h"
#include "base/syscall.h"
#include "ledger/check.h"
#include "ledger/group.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_BYTES sizeof(struct ledger_file)
#define SET_UP_BYTE 0 /* Members lock the bytes from 1 up. */
#define OPEN_FLAGS (O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK)

/* Written once, at start-up. */
static struct {
    dev_t device;
    ino_t inode;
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

static int set_lock(int descriptor, int command, short type, uint32_t byte)
{
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    long result;

    do {
        result = SYSCALL(fcntl, descriptor, command, &lock);
    } while (result == -EINTR);
    return (int)-result;
}

int ledger_file_try_lock(int descriptor, uint32_t byte)
{
    return set_lock(descriptor, F_OFD_SETLK, F_WRLCK, byte);
}

void ledger_file_unlock(int descriptor, uint32_t byte)
{
    set_lock(descriptor, F_OFD_SETLK, F_UNLCK, byte);
}

bool ledger_file_is_locked(int descriptor, uint32_t byte, uint32_t count)
{
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = count};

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

static bool has_magic(int descriptor, const char *magic)
{
    struct signature signature = signature_of(descriptor);

    return memcmp(signature.magic, magic, LEDGER_MAGIC_BYTES) == 0;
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

/* Returns 0 or an error number. */
static int format_file(int descriptor)
{
    struct rlimit file_size = {.rlim_cur = RLIM_INFINITY};

    /* Passing this limit would raise SIGXFSZ. */
    SYSCALL(prlimit64, 0, RLIMIT_FSIZE, NULL, &file_size);
    if (file_size.rlim_cur < FILE_BYTES)
        return EFBIG;

    /* The first magic tells the next process to start over, should we die on the way. */
    long result = SYSCALL(pwrite64, descriptor, LEDGER_MAGIC_UNFINISHED, LEDGER_MAGIC_BYTES, 0);

    if (result >= 0)
        result = SYSCALL(ftruncate, descriptor, FILE_BYTES);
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

static void set_up_if_new(int descriptor)
{
    checked(-set_lock(descriptor, F_OFD_SETLKW, F_WRLCK, SET_UP_BYTE), "cannot lock it");
    if (status_of(descriptor).st_size == 0 || has_magic(descriptor, LEDGER_MAGIC_UNFINISHED)) {
        int error = format_file(descriptor);

        if (error != 0) {
            SYSCALL(ftruncate, descriptor, 0);
            ledger_file_fail("cannot set it up", error);
        }
    }
    ledger_file_unlock(descriptor, SET_UP_BYTE);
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

void ledger_file_attach(const char *path, const char *runtime_directory)
{
    choose_path(path, runtime_directory);

    /* Anyone can plant a link where the default file goes. */
    int flags = OPEN_FLAGS | O_CREAT | (path == NULL ? O_NOFOLLOW : 0);
    int descriptor =
        (int)checked(SYSCALL(openat, AT_FDCWD, identity.path, flags, 0600), "cannot open it");
    struct stat status = status_of(descriptor);

    if (!S_ISREG(status.st_mode))
        ledger_file_fail("not a regular file", 0);
    if (status.st_uid != (uid_t)SYSCALL(geteuid, 0))
        ledger_file_fail("another user owns it", 0);
    identity.device = status.st_dev;
    identity.inode = status.st_ino;

    if (!has_magic(descriptor, LEDGER_MAGIC))
        set_up_if_new(descriptor);
    check_signature(descriptor);
    if (!ledger_is_shared())
        checked(map_file(descriptor), "cannot map it");

    /* A ledger in use was checked in full by the first process to come. */
    const char *fault = ledger_check(!ledger_file_is_locked(descriptor, 1, MEMBERS_MAX));

    if (fault != NULL)
        report_and_exit("CGMALLOC_LEDGER \"%s\": corrupt: %s", identity.path, fault);
    SYSCALL(close, descriptor);
}

const char *ledger_file_path(void)
{
    return ledger_is_shared() ? identity.path : NULL;
}

int ledger_file_open(void)
{
    int descriptor = (int)SYSCALL(openat, AT_FDCWD, identity.path, OPEN_FLAGS);
    struct stat status = {0};

    if (descriptor < 0)
        return descriptor;

    long result = SYSCALL(fstat, descriptor, &status);

    if (result == 0 && status.st_dev == identity.device && status.st_ino == identity.inode)
        return descriptor;
    SYSCALL(close, descriptor);
    return result < 0 ? (int)result : -ESTALE;
}
