#include "accounting/shared/file_lock.h"

#include "accounting/shared/file.h"
#include "base/syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

static off_t lock_offset; /* If not 0, members lock /dev/zero from here. Set at start-up. */

int file_lock_byte(int descriptor, int command, short type, int64_t byte)
{
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    long result;

    do {
        result = SYSCALL(fcntl, descriptor, command, &lock);
    } while (result == -EINTR);
    return (int)-result;
}

int member_set_lock(int descriptor, uint32_t member, short type)
{
    return file_lock_byte(descriptor, F_OFD_SETLK, type, lock_offset + member);
}

bool members_are_locked(int descriptor, uint32_t first, uint32_t count)
{
    struct flock lock = {
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = lock_offset + first, .l_len = count};

    return SYSCALL(fcntl, descriptor, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

/* Part of the file format. Each ledger gets a run of 2^13 bytes, somewhere from 2^61 on. */
int member_locks_locate(int descriptor)
{
    struct statfs filesystem = {0};
    struct stat status = {0};
    long result = SYSCALL(fstatfs, descriptor, &filesystem);

    lock_offset = 0;
    if (result == 0 && filesystem.f_type != OVERLAYFS_SUPER_MAGIC)
        return descriptor;
    if (result == 0)
        result = SYSCALL(fstat, descriptor, &status);
    if (!ledger_file_try(result, "cannot examine it"))
        return (int)result;

    uint64_t hash = (status.st_dev * GOLDEN_RATIO_64 + status.st_ino) * GOLDEN_RATIO_64;
    int locks = open_above_stderr("/dev/zero", O_RDONLY);

    lock_offset = (off_t)((uint64_t)1 << 61 | hash >> 16 << 13);
    ledger_file_try(locks, "on overlayfs it needs /dev/zero");
    return locks;
}

void member_locks_close(int locks, int descriptor)
{
    if (locks >= 0 && locks != descriptor)
        SYSCALL(close, locks);
    SYSCALL(close, descriptor);
}

int member_locks_open(int flags)
{
    int descriptor = ledger_file_open(flags);

    if (descriptor < 0 || lock_offset == 0)
        return descriptor;
    SYSCALL(close, descriptor);
    return open_above_stderr("/dev/zero", flags);
}
