#include "accounting/shared/deleted.h"

#include "accounting/shared/file.h"
#include "accounting/shared/notes.h"
#include "base/line_reader.h"
#include "base/os.h"
#include "base/syscall.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>

#define PARENT_PREFIX "PPid:\t"
#define ONE_TASK_LINKS 3 /* /proc/PID/task has two links, and one for each thread. */

struct search {
    const char *line; /* The first that matches, until the next search; or NULL. */
    bool has_lines;
    int error;
};

static struct search search(unsigned pid, const char *file, const char *part)
{
    SPARSE static char buffer[2 * PATH_MAX];
    char path[32];
    struct text text = text_in(path, sizeof(path));
    struct line_reader reader;
    struct search result = {0};

    text_add(&text, "/proc/%u/%s", pid, file);
    line_reader_open(&reader, path, buffer, sizeof(buffer));
    while ((result.line = line_reader_next(&reader)) != NULL && strstr(result.line, part) == NULL)
        result.has_lines = true;
    result.error = line_reader_close(&reader);
    return result;
}

static unsigned parent_of(unsigned pid)
{
    const char *line = search(pid, "status", PARENT_PREFIX).line;
    unsigned parent = 0;

    for (size_t i = strlen(PARENT_PREFIX); line != NULL && line[i] != '\0'; i++)
        parent = parent * 10 + (unsigned)(line[i] - '0');
    return parent;
}

/* Only the last name is compared, because the kernel shows the folders without symbolic links. */
bool ledger_file_was_deleted(void)
{
    const char *path = ledger_file_path();
    char mark[NAME_MAX + sizeof("/ (deleted)")];
    struct text text = text_in(mark, sizeof(mark));

    text_add(&text, "%s (deleted)", (const char *)memrchr(path, '/', strlen(path)));
    for (unsigned pid = os_is_sandboxed() ? 0 : (unsigned)SYSCALL(getpid, 0); pid != 0;
         pid = parent_of(pid)) {
        if (search(pid, "maps", mark).line != NULL)
            return true;
    }
    return false;
}

/*
 * The device and inode as the maps spell them, which need not be as stat does. Finding them under
 * our own pid also shows that /proc belongs to our pid namespace.
 */
static bool find_identity(char *identity, size_t size)
{
    struct text text = text_in(identity, size);

    text_add(&text, "%p-", (void *)ledger.file);

    const char *start = search((unsigned)SYSCALL(getpid, 0), "maps", identity + strlen("0x")).line;

    if (start == NULL)
        return false;
    for (int field = 0; field < 3; field++)
        start += 1 + strcspn(start + 1, " ");

    const char *end = start;

    for (int field = 0; field < 2; field++)
        end += 1 + strcspn(end + 1, " ");
    text = text_in(identity, min_u64(size, (size_t)(end - start) + 2));
    text_add(&text, "%s", start);
    return true;
}

/* A process whose first thread has ended shows no mappings either, but has other threads. */
static bool is_zombie(unsigned pid)
{
    char path[32];
    struct text text = text_in(path, sizeof(path));
    struct stat status = {0};

    text_add(&text, "/proc/%u/task", pid);
    return SYSCALL(newfstatat, AT_FDCWD, path, &status) == 0 && status.st_nlink == ONE_TASK_LINKS;
}

bool member_is_gone(uint32_t index)
{
    char identity[48];
    int pid = member_pid(index);

    if (pid <= 0 || member_namespace(index) == 0)
        return false;
    if (SYSCALL(kill, pid, 0) == -ESRCH)
        return true;
    if (!find_identity(identity, sizeof(identity)))
        return false;

    struct search found = search((unsigned)pid, "maps", identity);

    if (found.line != NULL || (found.error != 0 && found.error != ESRCH))
        return false;
    return found.has_lines || is_zombie((unsigned)pid);
}
