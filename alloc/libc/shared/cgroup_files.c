#include "alloc/libc/shared/cgroup_files.h"

#include "alloc/libc/redirect.h"
#include "base/container.h"
#include "base/line_reader.h"
#include "base/size.h"
#include "base/syscall.h"
#include "base/text.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

/* libuv does not look for the mount points. */
#define V2_MOUNT "/sys/fs/cgroup"
#define V1_MOUNT "/sys/fs/cgroup/memory"

/* On the 64-bit ABIs that we support, `mode` travels as it would to a variadic function. */
typedef int open_fn(const char *path, int flags, mode_t mode);

static uint64_t shown_max_bytes;
static open_fn *next_open;

/* ---- Which files ---- */

enum meaning {
    MAX,
    HIGH,
    USAGE
};

static const struct file {
    char name[28];
    bool is_v1;
    enum meaning meaning;
} files[] = {
    {"memory.max", false, MAX},       {"memory.limit_in_bytes", true, MAX},
    {"memory.high", false, HIGH},     {"memory.soft_limit_in_bytes", true, HIGH},
    {"memory.current", false, USAGE}, {"memory.usage_in_bytes", true, USAGE},
};

/* Inside a container, a process's own cgroup is the top one. */
static bool is_own_cgroup(const char *cgroup, size_t length)
{
    struct line_reader reader;
    char buffer[PATH_MAX];
    bool is_own = false;

    if (length <= 1)
        return true;
    line_reader_open(&reader, "/proc/self/cgroup", buffer, sizeof(buffer));
    for (const char *line; (line = line_reader_next(&reader)) != NULL;) {
        const char *own = strchrnul(line, '/');

        is_own |= strlen(own) == length && strncmp(own, cgroup, length) == 0;
    }
    line_reader_close(&reader);
    return is_own;
}

static const struct file *file_at(const char *path)
{
    if (path == NULL || strncmp(path, V2_MOUNT "/", sizeof(V2_MOUNT)) != 0)
        return NULL;

    const char *slash = memrchr(path, '/', strlen(path));

    for (const struct file *each = files; each < files + ARRAY_COUNT(files); each++) {
        const char *mount = each->is_v1 ? V1_MOUNT "/" : V2_MOUNT "/";
        size_t length = strlen(mount) - 1;

        if (strcmp(slash + 1, each->name) == 0 && strncmp(path, mount, length + 1) == 0)
            return is_own_cgroup(path + length, (size_t)(slash - path) - length) ? each : NULL;
    }
    return NULL;
}

/* ---- What they say ---- */

static uint64_t real_limit(const char *path)
{
    struct line_reader reader;
    char buffer[32];
    uint64_t bytes = UINT64_MAX;

    line_reader_open(&reader, path, buffer, sizeof(buffer));

    const char *line = line_reader_next(&reader);

    if (line != NULL)
        size_parse(line, &bytes);
    line_reader_close(&reader);
    return bytes;
}

static uint64_t shown_bytes(const char *path, enum meaning meaning)
{
    /* The real usage may be the whole machine's, which would leave no room under the budget. */
    if (meaning == USAGE)
        return min_u64(container_own_bytes(&(struct container){.root = ""}), shown_max_bytes);
    /* libuv ignores the max unless it can read a high too. */
    return min_u64(real_limit(path), meaning == MAX ? shown_max_bytes : UINT64_MAX);
}

/* Returns a descriptor, or a negative number. */
static int file_that_holds(uint64_t bytes, int flags)
{
    char buffer[32];
    struct text text = text_in(buffer, sizeof(buffer));
    long file = SYSCALL(memfd_create, "cgmalloc", (flags & O_CLOEXEC) != 0 ? MFD_CLOEXEC : 0);

    text_add_limit(&text, bytes);
    buffer[text.length++] = '\n';
    if (file >= 0 && SYSCALL(pwrite64, file, buffer, text.length, 0) != (long)text.length) {
        SYSCALL(close, file);
        return -1;
    }
    return (int)file;
}

static int open_shown(const char *path, int flags, mode_t mode)
{
    const struct file *file = (flags & O_ACCMODE) == O_RDONLY ? file_at(path) : NULL;
    int shown = file == NULL ? -1 : file_that_holds(shown_bytes(path, file->meaning), flags);

    return shown >= 0 ? shown : next_open(path, flags, mode);
}

/* ---- Who sees them ---- */

/* The names that end in _2 are _FORTIFY_SOURCE's, for a call with no mode. */
static bool replace_open(const struct import *import, const void *first)
{
    const char *name = import->name;
    bool is_64 = strcmp(name, "open64") == 0 || strcmp(name, "__open64_2") == 0;

    if (is_64 || strcmp(name, "open") == 0 || strcmp(name, "__open_2") == 0) {
        next_open = (open_fn *)modules_find_from(first, is_64 ? "open64" : "open");
        redirect_import(import, (uintptr_t)open_shown);
    }
    return false;
}

void cgroup_files_show(const struct link_map *libuv, uint64_t budget_bytes)
{
    shown_max_bytes = budget_bytes;
    module_any_import(libuv, replace_open, libc_first_map());
}
