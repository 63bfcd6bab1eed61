#include "base/container.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "base/line_reader.h"
#include "base/lock.h"
#include "base/os.h"
#include "base/syscall.h"

/* v1 shows "no limit" as LONG_MAX rounded down to the page size, which varies. */
#define UNLIMITED_FROM_BYTES ((uint64_t)1 << 62)

/* A mount's line has two paths, in which an escaped byte takes four, and short other fields. */
#define MOUNT_LINE_BYTES (9 * PATH_MAX)

#define LOOK_MAX_MS 200
#define NOT_FOUND (UINT64_MAX - 1) /* No file gives this number. */

static _Atomic bool is_forbidden;

bool container_may_look(void)
{
    return !load_relaxed(&is_forbidden);
}

void container_forbid(void)
{
    atomic_store(&is_forbidden, true);

    /* After a raw clone, the lock's holder may not exist. */
    for (uint64_t end_ms = os_coarse_ms() + LOOK_MAX_MS; os_coarse_ms() < end_ms;) {
        if (global_try_lock(RANK_CONTAINER)) {
            global_unlock(RANK_CONTAINER);
            return;
        }
    }
}

/* ---- Reading a cgroup's files ---- */

/* Anything but a plain number, "max" included, is no limit. */
static uint64_t parse_number(const char *text)
{
    uint64_t number = 0;

    text += strspn(text, " \t");
    do {
        if (*text < '0' || *text > '9' || number >= UNLIMITED_FROM_BYTES / 10)
            return UINT64_MAX;
        number = number * 10 + (uint64_t)(*text - '0');
    } while (*++text != '\0' && *text != ' ');
    return number;
}

static bool join(struct container *container, char *path, size_t length, const char *text)
{
    size_t added = strlen(text);

    if (length + added < PATH_MAX)
        memcpy(path + length, text, added + 1);
    else
        container->error = ENAMETOOLONG;
    return length + added < PATH_MAX;
}

static void close_file(struct container *container, struct line_reader *reader)
{
    int error = line_reader_close(reader);

    if (error != 0 && error != ENOENT && error != ENOTDIR && error != EACCES && error != EPERM)
        container->error = error;
}

/*
 * The sum of the numbers that follow the labels at the start of a line, or `missing` if there is no
 * such line. `file` is in the directory that the first `length` bytes of the path name.
 */
static uint64_t read_sum(struct container *container, size_t length, const char *file,
                         const char *const *labels, size_t count, uint64_t missing)
{
    struct line_reader reader;
    char buffer[512];
    char covered[48];
    size_t covered_bytes = min_u64(sizeof(covered), PATH_MAX - length);

    memcpy(covered, container->path + length, covered_bytes);
    if (!join(container, container->path, length, file))
        return missing;
    line_reader_open(&reader, container->path, buffer, sizeof(buffer));
    memcpy(container->path + length, covered, covered_bytes);

    size_t left = count;
    uint64_t sum = 0;

    for (const char *line; left > 0 && (line = line_reader_next(&reader)) != NULL;) {
        for (size_t i = 0; i < count; i++) {
            if (strncmp(line, labels[i], strlen(labels[i])) == 0) {
                sum += parse_number(line + strlen(labels[i]));
                left--;
            }
        }
    }
    close_file(container, &reader);
    return left == count ? missing : sum;
}

static uint64_t read_number(struct container *container, size_t length, const char *file,
                            const char *label, uint64_t missing)
{
    return read_sum(container, length, file, &label, 1, missing);
}

static uint64_t read_proc(struct container *container, const char *file, const char *label,
                          uint64_t missing)
{
    return read_number(container, strlen(container->root), file, label, missing);
}

/* The length of the parent's path, or 0 at the mount point. */
static size_t parent_of(const struct container *container, size_t length)
{
    if (length == container->mount_length)
        return 0;
    while (container->path[--length] != '/')
        continue;
    return length;
}

/* What the kernel would drop before it killed: page cache, and caches of names and inodes. */
static uint64_t droppable_bytes(struct container *container, size_t length)
{
    static const char *const v2[] = {"active_file ", "inactive_file ", "slab_reclaimable "};
    static const char *const v1[] = {"total_active_file ", "total_inactive_file "};

    if (container->version == CGROUP_V2)
        return read_sum(container, length, "/memory.stat", v2, ARRAY_COUNT(v2), 0);
    /* v1 does not say which of its kernel memory is cache. Most is, if there is much. */
    return read_sum(container, length, "/memory.stat", v1, ARRAY_COUNT(v1), 0) +
           read_number(container, length, "/memory.kmem.usage_in_bytes", "", 0);
}

static uint64_t read_room(struct container *container, size_t length, const char *limit_file,
                          const char *usage_file)
{
    uint64_t limit = read_number(container, length, limit_file, "", UINT64_MAX);

    return limit == UINT64_MAX
               ? limit
               : sub_or_zero(limit, read_number(container, length, usage_file, "", 0));
}

/* v1 limits memory and swap together, so its swap gets what `memory_room` leaves of that. */
static uint64_t swap_room(struct container *container, size_t length, uint64_t memory_room)
{
    bool is_v2 = container->version == CGROUP_V2;
    uint64_t room = read_proc(container, "/proc/meminfo", "SwapFree:", 0) * KIB;

    if (room == 0 ||
        (is_v2 ? read_proc(container, "/proc/sys/vm/swappiness", "", 1)
               : read_number(container, container->length, "/memory.swappiness", "", 1)) == 0)
        return 0;
    if (!is_v2)
        return min_u64(room,
                       sub_or_zero(read_room(container, length, "/memory.memsw.limit_in_bytes",
                                             "/memory.memsw.usage_in_bytes"),
                                   memory_room));
    for (length = container->length; length != 0; length = parent_of(container, length))
        room =
            min_u64(room, read_room(container, length, "/memory.swap.max", "/memory.swap.current"));
    return room;
}

static void meet_limit(struct container *container, size_t length, uint64_t limit)
{
    const char *file =
        container->version == CGROUP_V2 ? "/memory.current" : "/memory.usage_in_bytes";
    uint64_t usage = read_number(container, length, file, "", 0);
    uint64_t room = sub_or_zero(limit, usage);

    room += min_u64(droppable_bytes(container, length), usage) + swap_room(container, length, room);
    container->limit_bytes = min_u64(container->limit_bytes, limit);
    container->room_bytes = min_u64(container->room_bytes, room);
}

void container_read(struct container *container)
{
    bool is_v2 = container->version == CGROUP_V2;
    const char *file = is_v2 ? "/memory.max" : "/memory.limit_in_bytes";
    uint64_t applied = NOT_FOUND;

    container->limit_bytes = container->room_bytes = UINT64_MAX;
    container->error = 0;

    /* v1 gives the limit that really applies. That of a hidden ancestor may be the lowest. */
    if (!is_v2 && container->length != 0)
        applied = read_number(container, container->length, "/memory.stat",
                              "hierarchical_memory_limit ", NOT_FOUND);

    /* A machine's topmost cgroup has no file for a limit. */
    container->is_hidden = container->version != CGROUP_NONE && applied == NOT_FOUND &&
                           (container->length == 0 || container->length != container->mount_length);
    for (size_t length = container->length; length != 0 && applied != UINT64_MAX;
         length = parent_of(container, length)) {
        uint64_t limit = read_number(container, length, file, "", NOT_FOUND);

        container->is_hidden &= limit == NOT_FOUND;
        if (limit < NOT_FOUND && (applied == NOT_FOUND || limit >= applied))
            meet_limit(container, length, limit);
    }
    if (applied != NOT_FOUND && applied < container->limit_bytes)
        meet_limit(container, container->length, applied);
}

uint64_t container_own_bytes(struct container *container)
{
    static const char *const labels[] = {"RssAnon:", "VmSwap:"};

    return KIB * read_sum(container, strlen(container->root), "/proc/self/status", labels,
                          ARRAY_COUNT(labels), UINT64_MAX / KIB);
}

/* ---- Finding the cgroup ---- */

/* Too large for the stack of a thread that may be in its first malloc, so it is mapped. */
struct search {
    struct container candidate;
    char cgroup[PATH_MAX]; /* Ours, in the hierarchy that controls memory. */
    char line[MOUNT_LINE_BYTES];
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

/* mountinfo writes a space, tab, newline or backslash as a backslash and three octal digits. */
static char *unescape(char *text)
{
    char *to = text;

    for (const char *from = text; *from != '\0'; from++) {
        if (from[0] == '\\' && strspn(from + 1, "01234567") >= 3) {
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

/* "id parent device root mount-point options [tags...] - type source super-options" */
static void visit_mount(struct search *search, char *line, struct container *best)
{
    struct container *candidate = &search->candidate;

    for (int skipped = 0; skipped < 3; skipped++)
        take_field(&line, ' ');
    char *mount_root = take_field(&line, ' ');
    char *mount_point = take_field(&line, ' ');
    while (*line != '\0' && strcmp(take_field(&line, ' '), "-") != 0)
        continue;
    const char *type = take_field(&line, ' ');
    take_field(&line, ' ');

    bool controls_memory = best->version == CGROUP_V2
                               ? strcmp(type, "cgroup2") == 0
                               : strcmp(type, "cgroup") == 0 && names_memory(line);

    /* A path that goes on with "/.." leaves the mount: we are outside its cgroup namespace. */
    const char *below = controls_memory ? path_below(search->cgroup, unescape(mount_root)) : NULL;
    if (below == NULL || path_below(below, "/..") != NULL)
        return;

    candidate->root = best->root;
    candidate->version = best->version;
    candidate->mount_length = strlen(best->root) + strlen(unescape(mount_point));
    candidate->length = candidate->mount_length + strlen(below);
    if (!join(best, candidate->path, 0, best->root) ||
        !join(best, candidate->path, strlen(best->root), mount_point) ||
        !join(best, candidate->path, candidate->mount_length, below))
        return;
    container_read(candidate);

    /* A hierarchy may be mounted several times, and each mount may show different ancestors. */
    if (best->error == 0 &&
        (best->is_hidden || candidate->limit_bytes < best->limit_bytes || candidate->error != 0))
        memcpy(best, candidate, offsetof(struct container, path) + candidate->length);
}

/* Lines are "id:controllers:path". On a hybrid host memory belongs to v1 if v1 lists it. */
static void visit_cgroup(struct search *search, char *line, struct container *best)
{
    const char *id = take_field(&line, ':');
    char *controllers = take_field(&line, ':');
    bool unified = strcmp(id, "0") == 0 && *controllers == '\0';

    if (best->version != CGROUP_V1 && (unified || names_memory(controllers)) && *line == '/' &&
        join(best, search->cgroup, 0, line)) {
        best->version = unified ? CGROUP_V2 : CGROUP_V1;
        best->is_hidden = true;
    }
}

static void visit_lines(struct search *search, const char *file, struct container *best,
                        void (*visit)(struct search *, char *, struct container *))
{
    struct line_reader reader;

    if (!join(best, best->path, 0, best->root) || !join(best, best->path, strlen(best->root), file))
        return;
    line_reader_open(&reader, best->path, search->line, sizeof(search->line));
    for (char *line; (line = line_reader_next(&reader)) != NULL;)
        visit(search, line, best);
    close_file(best, &reader);
}

void container_find(const char *root, struct container *container)
{
    long search = SYSCALL(mmap, NULL, sizeof(struct search), PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    memset(container, 0, offsetof(struct container, path));
    container->root = root;
    container->limit_bytes = container->room_bytes = UINT64_MAX;
    container->error = search < 0 ? (int)-search : 0;
    if (search < 0)
        return;
    visit_lines((struct search *)search, "/proc/self/cgroup", container, visit_cgroup);
    if (container->version != CGROUP_NONE)
        visit_lines((struct search *)search, "/proc/self/mountinfo", container, visit_mount);
    SYSCALL(munmap, search, sizeof(struct search));
}

int container_facts(const char *root, struct container_facts *facts)
{
    struct container found;
    struct stat directory = {0};
    uint64_t kill_count = NOT_FOUND;

    container_find(root, &found);

    struct sysinfo machine = {.totalram = read_proc(&found, "/proc/meminfo", "MemTotal:", 0),
                              .mem_unit = KIB};
    const char *kills = found.version == CGROUP_V2 ? "/memory.events" : "/memory.oom_control";

    if (found.error == 0 && machine.totalram == 0)
        found.error = (int)-SYSCALL(sysinfo, &machine);
    if (found.error != 0)
        return found.error;

    /* A cgroup without a memory controller of its own has no such file, but its parent may. */
    for (size_t length = found.length; length != 0 && kill_count == NOT_FOUND;
         length = parent_of(&found, length))
        kill_count = read_number(&found, length, kills, "oom_kill ", NOT_FOUND);
    found.path[found.length] = '\0';
    SYSCALL(newfstatat, AT_FDCWD, found.path, &directory, 0);
    *facts = (struct container_facts){
        .limit_bytes = found.limit_bytes,
        .memory_bytes = min_u64(found.limit_bytes, (uint64_t)machine.totalram * machine.mem_unit),
        .kill_count = kill_count == NOT_FOUND ? 0 : kill_count,
        .id = directory.st_ino,
        .is_hidden = found.is_hidden};
    return 0;
}
