#include "accounting/shared/file.h"

#include "base/os.h"
#include "base/syscall.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* Written while a process joins, when it has one thread. */
SPARSE static struct {
    dev_t device;
    ino_t inode;
    char path[PATH_MAX];
} identity;

static struct {
    const char *cause;
    const char *detail;
} failure;

bool ledger_file_fail(const char *cause, const char *detail)
{
    failure.cause = cause;
    failure.detail = detail;
    return false;
}

/* The usual texts for these errors do not say what to change. */
static const char *explain(int error)
{
    if (error == EFBIG)
        return "File too large for this process's limit on file size (ulimit -f)";
    if (error == EMFILE)
        return "Too many open files for this process's limit (ulimit -n)";
    if (error == ENOMEM && os_limit(RLIMIT_AS) != RLIM_INFINITY)
        return "it does not fit this process's limit on address space (ulimit -v)";
    if (error == ENOSYS || error == EPERM)
        return "a sandbox, such as a seccomp filter, forbids it";
    return error_text(error);
}

bool ledger_file_try(long result, const char *cause)
{
    return result >= 0 || ledger_file_fail(cause, explain((int)-result));
}

void ledger_file_give_up(void)
{
    report_and_exit("CGMALLOC_LEDGER \"%s\": %s%s%s", identity.path, failure.cause,
                    failure.detail != NULL ? ": " : "",
                    failure.detail != NULL ? failure.detail : "");
}

int open_above_stderr(const char *path, int flags)
{
    long opened = SYSCALL(openat, AT_FDCWD, path, flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600);

    /* Another process holds a lease for a moment, while it migrates the file. */
    while (opened == -EWOULDBLOCK || opened == -EINTR)
        opened = SYSCALL(openat, AT_FDCWD, path, flags | O_CLOEXEC | O_NOCTTY, 0600);
    if (opened < 0 || opened > STDERR_FILENO)
        return (int)opened;

    long moved = SYSCALL(fcntl, opened, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

    SYSCALL(close, opened);
    return (int)moved;
}

/* The path is made absolute, because the program may change directory later. */
static void choose_path(const char *path, const char *runtime_directory)
{
    struct text text = text_in(identity.path, sizeof(identity.path));
    int error = 0;

    if (path == NULL && runtime_directory != NULL && runtime_directory[0] == '/') {
        text_add(&text, "%s/cgmalloc.ledger", runtime_directory);
    } else if (path == NULL) {
        text_add(&text, "/dev/shm/cgmalloc-%u.ledger", (unsigned)SYSCALL(geteuid, 0));
    } else {
        for (const char *at = path; *at != '\0'; at++) {
            if ((unsigned char)*at < ' ')
                report_and_exit("CGMALLOC_LEDGER \"%s\": has a control character", path);
        }
        error = os_full_path(path, identity.path, sizeof(identity.path));
    }
    if (error == ENAMETOOLONG || text.length >= text.size)
        report_and_exit("CGMALLOC_LEDGER: the path is too long");
    if (!ledger_file_try(-error, "cannot find the current directory"))
        ledger_file_give_up();
}

/* Anyone can make a name in a directory such as /tmp, so there only root's and ours are trusted. */
static bool could_be_planted(const char *path)
{
    uid_t user = (uid_t)SYSCALL(geteuid, 0);
    char prefix[PATH_MAX] = "/";

    for (size_t end = 0; path[end] != '\0';) {
        struct stat directory = {0};
        struct stat entry = {0};
        long result = SYSCALL(newfstatat, AT_FDCWD, prefix, &directory);

        end += strspn(path + end, "/");
        end += strcspn(path + end, "/");
        if (result < 0 || end >= sizeof(prefix))
            return true;
        memcpy(prefix, path, end);
        if (SYSCALL(newfstatat, AT_FDCWD, prefix, &entry, AT_SYMLINK_NOFOLLOW) < 0 ||
            ((directory.st_mode & S_IWOTH) && entry.st_uid != 0 && entry.st_uid != user))
            return true;
    }
    return false;
}

/* Root can open any file, so having opened one does not show that we are in its group. */
static bool is_our_group(gid_t group)
{
    long count = SYSCALL(getgroups, 0, NULL);
    gid_t *groups = count > 0 ? os_map((size_t)count * sizeof(gid_t), 0, HUGE_NEVER) : NULL;
    bool is_ours = group == (gid_t)SYSCALL(getegid, 0);

    if (groups == NULL)
        return is_ours;
    for (long i = SYSCALL(getgroups, count, groups); i-- > 0;)
        is_ours |= groups[i] == group;
    os_unmap(groups, (size_t)count * sizeof(gid_t));
    return is_ours;
}

bool file_is_shared_with_us(const char *path, const struct stat *status, mode_t group_access)
{
    return (status->st_mode & (group_access | S_IWOTH)) == group_access &&
           is_our_group(status->st_gid) && !could_be_planted(path);
}

static bool is_ours(const struct stat *status)
{
    return status->st_uid == (uid_t)SYSCALL(geteuid, 0);
}

static bool fail_as_not_ours(void)
{
    return ledger_file_fail("another user owns it, and has not shared it with this one", NULL);
}

static bool identify(int descriptor, bool is_default)
{
    struct stat status = {0};

    if (!ledger_file_try(SYSCALL(fstat, descriptor, &status), "cannot examine it"))
        return false;
    if (!S_ISREG(status.st_mode))
        return ledger_file_fail("not a regular file", NULL);
    if (!is_ours(&status) &&
        (is_default || !file_is_shared_with_us(identity.path, &status, S_IRGRP | S_IWGRP)))
        return fail_as_not_ours();
    identity.device = status.st_dev;
    identity.inode = status.st_ino;
    return true;
}

int ledger_file_choose(const char *path, const char *runtime_directory, bool may_create)
{
    choose_path(path, runtime_directory);

    /* The default path is not followed, because any user could put a symbolic link there. */
    int flags = O_RDWR | (path == NULL ? O_NOFOLLOW : 0);

    /* In a directory such as /dev/shm, the kernel may refuse O_CREAT on another user's file. */
    int descriptor = open_above_stderr(identity.path, flags);
    struct stat status = {0};

    if (descriptor == -ENOENT && may_create)
        descriptor = open_above_stderr(identity.path, flags | O_CREAT);
    if (ledger_file_try(descriptor, "cannot open it")) {
        if (identify(descriptor, path == NULL))
            return descriptor;
        SYSCALL(close, descriptor);
        return -EACCES;
    }
    if (descriptor == -EACCES && SYSCALL(newfstatat, AT_FDCWD, identity.path, &status) == 0 &&
        !is_ours(&status))
        fail_as_not_ours();
    return descriptor;
}

const char *ledger_file_path(void)
{
    return identity.path;
}

int ledger_file_open(int flags)
{
    int descriptor = os_is_sandboxed() ? -EPERM : open_above_stderr(identity.path, flags);
    struct stat status = {0};

    if (descriptor < 0)
        return descriptor;

    long result = SYSCALL(fstat, descriptor, &status);

    if (result == 0 && status.st_dev == identity.device && status.st_ino == identity.inode)
        return descriptor;
    SYSCALL(close, descriptor);
    return result < 0 ? (int)result : -ESTALE;
}
