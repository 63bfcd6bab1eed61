#include "cli/run/processes.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/kcmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum {
    STAT_STATE = 3,
    STAT_PARENT = 4,
    STAT_FLAGS = 9,
    STAT_MINOR_FAULTS = 10,
    STAT_START = 22,
    STAT_RESIDENT = 24
};

#define FLAG_FORKED_WITHOUT_EXEC 0x40 /* In STAT_FLAGS; ps shows it as flag 1. */

/* Sorted by pid, as /proc lists them. */
struct table {
    struct process *items;
    size_t count;
    size_t capacity;
};

static struct table known;
static struct table spare; /* The next scan is built here. */
static pid_t own_pid;

static bool table_append(struct table *table, const struct process *process)
{
    if (table->count == table->capacity) {
        size_t capacity = table->capacity * 2 + 256;
        void *items = table->items == NULL
                          ? mmap(NULL, capacity * sizeof(*process), PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                          : mremap(table->items, table->capacity * sizeof(*process),
                                   capacity * sizeof(*process), MREMAP_MAYMOVE);
        if (items == MAP_FAILED)
            return false;
        table->items = items;
        table->capacity = capacity;
    }
    table->items[table->count++] = *process;
    return true;
}

static int compare_pid(const void *pid, const void *process)
{
    return *(const pid_t *)pid - ((const struct process *)process)->pid;
}

static struct process *find(pid_t pid)
{
    if (known.count == 0)
        return NULL;
    return bsearch(&pid, known.items, known.count, sizeof(*known.items), compare_pid);
}

/* As much as fits, or "" if the process has gone. */
static void read_text(int directory, const char *path, char *text, size_t size)
{
    int descriptor = openat(directory, path, O_RDONLY | O_CLOEXEC);
    ssize_t length = 0;

    if (descriptor >= 0) {
        length = read(descriptor, text, size - 1);
        close(descriptor);
    }
    text[length > 0 ? length : 0] = '\0';
}

/* Fills in what the stat file at `path` says. False if the process has gone. */
static bool read_stat(int directory, const char *path, struct process *process)
{
    uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
    char text[1024];

    read_text(directory, path, text, sizeof(text));

    /* The name may itself hold spaces and parentheses. */
    char *name = strchr(text, '(');
    char *cursor = strrchr(text, ')');
    if (name == NULL || cursor == NULL || strlen(cursor) < strlen(") S "))
        return false;
    snprintf(process->name, sizeof(process->name), "%.*s", (int)(cursor - name - 1), name + 1);

    uint64_t fields[STAT_RESIDENT + 1];
    cursor += strlen(") S");
    for (int field = STAT_STATE + 1; field <= STAT_RESIDENT; field++)
        fields[field] = strtoull(cursor, &cursor, 10);
    process->parent_pid = (pid_t)fields[STAT_PARENT];
    process->start_ticks = fields[STAT_START];
    process->resident_bytes = fields[STAT_RESIDENT] * page_bytes;
    process->faulted_bytes = fields[STAT_MINOR_FAULTS] * page_bytes;
    process->is_forked = (fields[STAT_FLAGS] & FLAG_FORKED_WITHOUT_EXEC) != 0;
    return true;
}

/* Returns false if the entry is not a process that exists. */
static bool read_entry(int proc, const struct dirent64 *entry, struct process *process)
{
    pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
    const struct process *before = find(pid);

    if (pid <= 0)
        return false;
    if (before != NULL && before->kinship == KINSHIP_STRANGER && before->inode == entry->d_ino) {
        *process = *before;
        return true;
    }

    char path[32];
    struct process now = {.pid = pid, .inode = entry->d_ino, .inherited.trough_bytes = UINT64_MAX};
    snprintf(path, sizeof(path), "%d/stat", pid);
    if (!read_stat(proc, path, &now))
        return false;
    if (before != NULL && before->start_ticks == now.start_ticks) {
        now.kinship = before->kinship;
        now.killed = before->killed;
        now.footprint = before->footprint;
        now.inherited = before->inherited;
        now.faulted_when_measured_bytes = before->faulted_when_measured_bytes;
        now.resident_when_measured_bytes = before->resident_when_measured_bytes;
    }
    *process = now;
    return true;
}

/* On failure the old table stands. */
static bool list_processes(void)
{
    _Alignas(struct dirent64) char entries[16384];
    int proc = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool complete = true;
    ssize_t length = 0;

    if (proc < 0)
        return false;
    spare.count = 0;
    while (complete && (length = getdents64(proc, entries, sizeof(entries))) > 0) {
        for (ssize_t offset = 0; complete && offset < length;) {
            const struct dirent64 *entry = (const void *)(entries + offset);
            struct process process;

            if (read_entry(proc, entry, &process))
                complete = table_append(&spare, &process);
            offset += entry->d_reclen;
        }
    }
    close(proc);
    if (!complete || length < 0)
        return false;

    struct table old = known;
    known = spare;
    spare = old;
    return true;
}

static enum kinship kinship_by_parent(const struct process *process)
{
    if (process->parent_pid == own_pid)
        return KINSHIP_DESCENDANT;
    if (process->parent_pid == 0 || process->pid == own_pid)
        return KINSHIP_STRANGER;

    /* A parent that is missing, or younger than its child, died during the scan. */
    const struct process *parent = find(process->parent_pid);
    if (parent == NULL || parent->start_ticks > process->start_ticks)
        return KINSHIP_UNKNOWN;
    return parent->kinship;
}

void processes_scan(void)
{
    /* One pass is enough until pids wrap around and a child is listed before its parent. */
    for (bool learned = list_processes(); learned;) {
        learned = false;
        for (size_t i = 0; i < known.count; i++) {
            struct process *process = &known.items[i];
            if (process->kinship == KINSHIP_UNKNOWN) {
                process->kinship = kinship_by_parent(process);
                learned |= process->kinship != KINSHIP_UNKNOWN;
            }
        }
    }
}

bool processes_init(void)
{
    char link[16] = "";

    /* A /proc mounted for another pid namespace numbers everyone differently. */
    own_pid = getpid();
    if (readlink("/proc/self", link, sizeof(link) - 1) < 0 || strtol(link, NULL, 10) != own_pid)
        return false;
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    return true;
}

struct process *processes_next(struct process *previous)
{
    for (size_t i = previous != NULL ? (size_t)(previous - known.items) + 1 : 0; i < known.count;
         i++)
        if (known.items[i].kinship == KINSHIP_DESCENDANT && !known.items[i].killed)
            return &known.items[i];
    return NULL;
}

struct process *process_parent(const struct process *process)
{
    struct process *parent = find(process->parent_pid);

    if (parent == NULL || parent->kinship != KINSHIP_DESCENDANT ||
        parent->start_ticks > process->start_ticks)
        return NULL;
    return parent;
}

uint64_t process_peak_bytes(const struct process *process)
{
    static const char key[] = "\nVmHWM:";
    char text[8192];
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/status", process->pid);
    read_text(AT_FDCWD, path, text, sizeof(text));
    const char *line = strstr(text, key);
    return line != NULL ? strtoull(line + strlen(key), NULL, 10) * 1024 : 0;
}

bool process_borrows_memory(const struct process *process)
{
    long order = syscall(SYS_kcmp, process->pid, process->parent_pid, KCMP_VM, 0, 0);

    if (order >= 0)
        return order == 0;

    /* Containers often forbid kcmp. A true fork starts without its parent's file pages. */
    const struct process *parent = process_parent(process);
    return parent != NULL && parent->resident_bytes == process->resident_bytes &&
           strcmp(parent->name, process->name) == 0;
}

bool process_signal(const struct process *process, int number)
{
    char path[32];
    struct process now;

    /* The descriptor names one process for good, so no reuse of the pid can follow the check. */
    snprintf(path, sizeof(path), "/proc/%d", process->pid);
    int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool sent = false;

    if (directory >= 0) {
        if (read_stat(directory, "stat", &now) && now.start_ticks == process->start_ticks) {
            sent = syscall(SYS_pidfd_send_signal, directory, number, NULL, 0) == 0;
            if (!sent && errno != ESRCH) /* Before Linux 5.1, or under a seccomp filter. */
                sent = kill(process->pid, number) == 0;
        }
        close(directory);
    }
    return sent;
}
