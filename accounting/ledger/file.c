#include "accounting/ledger/file.h"

#include "base/syscall.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

/* Written once, at start-up. */
static struct {
    dev_t device;
    ino_t inode;
    char path[PATH_MAX];
} identity;

void ledger_file_fail(const char *cause, int error)
{
    report_and_exit("CGMALLOC_LEDGER \"%s\": %s%s%s", identity.path, cause, error != 0 ? ": " : "",
                    error != 0 ? error_text(error) : "");
}

long ledger_file_must(long result, const char *cause)
{
    if (result < 0)
        ledger_file_fail(cause, (int)-result);
    return result;
}

int open_above_stderr(const char *path, int flags)
{
    long opened = SYSCALL(openat, AT_FDCWD, path, flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600);

    if (opened < 0 || opened > STDERR_FILENO)
        return (int)opened;

    long moved = SYSCALL(fcntl, opened, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

    SYSCALL(close, opened);
    return (int)moved;
}

static void choose_path(const char *path, const char *runtime_directory)
{
    struct text text = text_in(identity.path, sizeof(identity.path));

    if (path == NULL && runtime_directory != NULL && runtime_directory[0] == '/') {
        text_add(&text, "%s/cgmalloc.ledger", runtime_directory);
    } else if (path == NULL) {
        text_add(&text, "/dev/shm/cgmalloc-%u.ledger", (unsigned)SYSCALL(geteuid, 0));
    } else {
        /* The path is made absolute, because the program may change directory later. */
        if (path[0] != '/') {
            ledger_file_must(SYSCALL(getcwd, text.buffer, text.size),
                             "cannot find the current directory");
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

struct stat ledger_file_status(int descriptor)
{
    struct stat status = {0};

    ledger_file_must(SYSCALL(fstat, descriptor, &status), "cannot examine it");
    return status;
}

int ledger_file_choose(const char *path, const char *runtime_directory)
{
    choose_path(path, runtime_directory);

    /* The default path is not followed, because any user could put a symbolic link there. */
    int flags = O_RDWR | O_CREAT | (path == NULL ? O_NOFOLLOW : 0);
    int descriptor =
        (int)ledger_file_must(open_above_stderr(identity.path, flags), "cannot open it");
    struct stat status = ledger_file_status(descriptor);

    if (!S_ISREG(status.st_mode))
        ledger_file_fail("not a regular file", 0);
    if (status.st_uid != (uid_t)SYSCALL(geteuid, 0))
        ledger_file_fail("another user owns it", 0);
    identity.device = status.st_dev;
    identity.inode = status.st_ino;
    return descriptor;
}

const char *ledger_file_path(void)
{
    return identity.path[0] != '\0' ? identity.path : NULL;
}

int ledger_file_open(int flags)
{
    int descriptor = open_above_stderr(identity.path, flags);
    struct stat status = {0};

    if (descriptor < 0)
        return descriptor;

    long result = SYSCALL(fstat, descriptor, &status);

    if (result == 0 && status.st_dev == identity.device && status.st_ino == identity.inode)
        return descriptor;
    SYSCALL(close, descriptor);
    return result < 0 ? (int)result : -ESTALE;
}
