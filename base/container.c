#include "base/container.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include "base/compiler.h"
#include "base/line_reader.h"
#include "base/syscall.h"

/* v1 shows "no limit" as LONG_MAX rounded down to the page size, which varies. */
#define UNLIMITED_FROM_BYTES ((uint64_t)1 << 62)

/* A mount's line has two paths, in which an escaped byte takes four, and short other fields. */
#define MOUNT_LINE_BYTES (9 * PATH_MAX)

/* Too large for the stack of a thread that may be in its first malloc, so it is mapped. */
struct search {
    const char *root;
    uint64_t limit_bytes;
    int error;
    enum {
        CGROUP_NONE,
        CGROUP_V1,
        CGROUP_V2
    } version;
    char cgroup[PATH_MAX]; /* Ours, in the hierarchy that controls memory. */
    char path[PATH_MAX];
    char limit_line[256];
    char mount_line[MOUNT_LINE_BYTES];
};

/* Cuts the first field off `*text`. Gives "" when there are no more. */
static char *take_field(char **text, char separator)
{
    char *field = *text;
    char *end = strchrnul(field, separator);

    *text = *end == '\0' ? end : end + 1;
    *end = '\0';
    return field;
}

static bool names_memory(char *comma_list)
{
    while (*comma_list != '\0') {
        if (strcmp(take_field(&comma_list, ','), "memory") == 0)
            return true;
    }
    return false;
}

static bool is_octal(char character)
{
    return character >= '0' && character <= '7';
}

/* mountinfo writes a space, tab, newline or backslash as a backslash and three octal digits. */
static char *unescape(char *text)
{
    char *to = text;

    for (const char *from = text; *from != '\0'; from++) {
        if (from[0] == '\\' && is_octal(from[1]) && is_octal(from[2]) && is_octal(from[3])) {
            *to++ = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0'));
            from += 3;
        } else {
            *to++ = *from;
        }
    }
    *to = '\0';
    return text;
}

/* What follows `directory` in `path`: "" or "/a/b". NULL if `path` is not inside it. */
static const char *path_below(const char *path, const char *directory)
{
    size_t length = strcmp(directory, "/") == 0 ? 0 : strlen(directory);

    if (strncmp(path, directory, length) != 0 || (path[length] != '/' && path[length] != '\0'))
        return NULL;
    return strcmp(path + length, "/") == 0 ? "" : path + length;
}

/* Writes `text` at `*length` in the search's path. Fails the search if it does not fit. */
static bool append_path(struct search *search, size_t *length, const char *text)
{
    size_t added = strlen(text);

    if (*length + added >= sizeof(search->path)) {
        search->error = ENAMETOOLONG;
        return false;
    }
    memcpy(search->path + *length, text, added + 1);
    *length += added;
    return true;
}

static bool open_proc_file(struct search *search, struct line_reader *reader, const char *name)
{
    size_t length = 0;

    if (!append_path(search, &length, search->root) || !append_path(search, &length, name))
        return false;
    line_reader_open(reader, search->path, search->mount_line, sizeof(search->mount_line));
    return true;
}

static void close_file(struct search *search, struct line_reader *reader)
{
    int error = line_reader_close(reader);

    if (error != 0 && error != ENOENT && error != ENOTDIR && error != EACCES && error != EPERM)
        search->error = error;
}

/* Anything but a plain number, "max" included, is no limit. */
static uint64_t parse_limit(const char *text)
{
    uint64_t bytes = 0;

    do {
        if (*text < '0' || *text > '9' || bytes >= UNLIMITED_FROM_BYTES / 10)
            return UINT64_MAX;
        bytes = bytes * 10 + (uint64_t)(*text - '0');
    } while (*++text != '\0');
    return bytes;
}

/*
 * Lowers the limit to the number after `label` in `file`, which is in the directory
 * that the first `length` bytes of the path name. Returns whether the label was there.
 */
static bool read_limit(struct search *search, size_t length, const char *file, const char *label)
{
    struct line_reader reader;
    size_t label_length = strlen(label);
    const char *line;

    if (!append_path(search, &length, file))
        return false;
    line_reader_open(&reader, search->path, search->limit_line, sizeof(search->limit_line));
    do {
        line = line_reader_next(&reader);
    } while (line != NULL && strncmp(line, label, label_length) != 0);
    if (line != NULL)
        search->limit_bytes = min_u64(search->limit_bytes, parse_limit(line + label_length));
    close_file(search, &reader);
    return line != NULL;
}

/* Visits our cgroup's directory, then each parent up to the mount point. */
static void read_limits_upward(struct search *search, const char *mount_point, const char *below)
{
    size_t length = 0;

    if (!append_path(search, &length, search->root) || !append_path(search, &length, mount_point))
        return;
    size_t mount_length = length;
    if (!append_path(search, &length, below))
        return;

    for (;;) {
        if (search->version == CGROUP_V2) {
            read_limit(search, length, "/memory.max", "");
        } else {
            /* This figure covers every ancestor that counts, hidden ones too. */
            if (read_limit(search, length, "/memory.stat", "hierarchical_memory_limit "))
                return;
            read_limit(search, length, "/memory.limit_in_bytes", "");
        }
        if (length == mount_length)
            return;
        do {
            length--;
        } while (search->path[length] != '/');
    }
}

/* "id parent device root mount-point options [tags...] - type source super-options" */
static void visit_mount(struct search *search, char *line)
{
    for (int skipped = 0; skipped < 3; skipped++)
        take_field(&line, ' ');
    char *mount_root = take_field(&line, ' ');
    char *mount_point = take_field(&line, ' ');
    while (*line != '\0' && strcmp(take_field(&line, ' '), "-") != 0)
        continue;
    const char *type = take_field(&line, ' ');
    take_field(&line, ' ');

    bool controls_memory = search->version == CGROUP_V2
                               ? strcmp(type, "cgroup2") == 0
                               : strcmp(type, "cgroup") == 0 && names_memory(line);
    if (!controls_memory)
        return;

    /* A path that goes on with "/.." leaves the mount: we are outside its cgroup namespace. */
    const char *below = path_below(search->cgroup, unescape(mount_root));
    if (below != NULL && path_below(below, "/..") == NULL)
        read_limits_upward(search, unescape(mount_point), below);
}

/* A hierarchy may be mounted several times, and each mount may show different ancestors. */
static void visit_mounts(struct search *search)
{
    struct line_reader reader;

    if (!open_proc_file(search, &reader, "/proc/self/mountinfo"))
        return;
    for (char *line; (line = line_reader_next(&reader)) != NULL;)
        visit_mount(search, line);
    close_file(search, &reader);
}

/* Lines are "id:controllers:path". On a hybrid host memory belongs to v1 if v1 lists it. */
static void find_our_cgroup(struct search *search)
{
    struct line_reader reader;

    if (!open_proc_file(search, &reader, "/proc/self/cgroup"))
        return;
    for (char *line; search->version != CGROUP_V1 && (line = line_reader_next(&reader)) != NULL;) {
        const char *id = take_field(&line, ':');
        char *controllers = take_field(&line, ':');
        bool unified = strcmp(id, "0") == 0 && *controllers == '\0';
        size_t length = strlen(line);

        if ((unified || names_memory(controllers)) && *line == '/' && length < PATH_MAX) {
            memcpy(search->cgroup, line, length + 1);
            search->version = unified ? CGROUP_V2 : CGROUP_V1;
        }
    }
    close_file(search, &reader);
}

int container_limit(const char *root, uint64_t *bytes)
{
    long address = SYSCALL(mmap, NULL, sizeof(struct search), PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (address < 0)
        return (int)-address;

    struct search *search = (struct search *)address;
    search->root = root;
    search->limit_bytes = UINT64_MAX;
    find_our_cgroup(search);
    if (search->version != CGROUP_NONE)
        visit_mounts(search);

    int error = search->error;
    if (error == 0)
        *bytes = search->limit_bytes;
    SYSCALL(munmap, search, sizeof(*search));
    return error;
}

int container_memory(const char *root, uint64_t *bytes)
{
    struct sysinfo machine = {0};
    uint64_t limit_bytes = 0;
    int error = container_limit(root, &limit_bytes);

    if (error == 0)
        error = (int)-SYSCALL(sysinfo, &machine);
    if (error == 0)
        *bytes = min_u64(limit_bytes, (uint64_t)machine.totalram * machine.mem_unit);
    return error;
}
