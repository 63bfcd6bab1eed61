#include "cli/run/footprint.h"

#include "cli/common/numbers.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The library maps its heap with MAP_NORESERVE and gives it a huge-page policy. Few others do. */
enum mark {
    MARK_NO_RESERVE = 1,
    MARK_HUGE_POLICY = 2,
    MARK_BOTH = 3
};

struct mapping {
    uintptr_t start;
    uintptr_t end;
    bool has_file;
    bool is_shared_memory; /* Anonymous too, though smaps does not count it as such. */
    bool is_ledger;
    bool is_supervisor_mark;
    unsigned marks;
    uint64_t proportional_bytes;
    uint64_t anonymous_bytes;
    uint64_t lazy_free_bytes;
};

struct smaps {
    int descriptor;
    size_t start;
    size_t end;
    char buffer[8 * PATH_MAX]; /* Holds the longest line: a path with every byte escaped. */
};

/* Written by footprint_init. */
static char ledger_real_path[PATH_MAX];
static unsigned long long ledger_inode;
static char supervisor_mark[64];
static unsigned visible_marks = MARK_BOTH;

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool smaps_open(struct smaps *smaps, pid_t pid)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/smaps", pid);
    smaps->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    smaps->start = smaps->end = 0;
    return smaps->descriptor >= 0;
}

static char *next_line(struct smaps *smaps)
{
    for (;;) {
        char *line = smaps->buffer + smaps->start;
        size_t length = smaps->end - smaps->start;
        char *newline = length > 0 ? memchr(line, '\n', length) : NULL;

        if (newline != NULL) {
            *newline = '\0';
            smaps->start += (size_t)(newline - line) + 1;
            return line;
        }
        memmove(smaps->buffer, line, length);
        ssize_t got =
            read(smaps->descriptor, smaps->buffer + length, sizeof(smaps->buffer) - length);
        if (got <= 0)
            return NULL;
        smaps->start = 0;
        smaps->end = length + (size_t)got;
    }
}

/* The line is "START-END PERMISSIONS OFFSET DEVICE INODE NAME". */
static struct mapping parse_heading(char *line)
{
    struct mapping mapping = {0};

    mapping.start = strtoull(line, &line, 16);
    mapping.end = strtoull(line + (*line == '-'), &line, 16);
    bool shared = strlen(line) > 4 && line[4] == 's';
    for (int field = 0; field < 3; field++) {
        line += strspn(line, " ");
        line += strcspn(line, " ");
    }
    unsigned long long inode = strtoull(line, &line, 10);
    const char *name = line + strspn(line, " ");

    mapping.has_file = inode != 0 || *name == '/';
    /* On a stacked filesystem the inode may differ from stat's; after a rename, the name does. */
    mapping.is_ledger = shared && (inode == ledger_inode || strcmp(name, ledger_real_path) == 0);
    mapping.is_shared_memory =
        shared && (starts_with(name, "/dev/zero") || starts_with(name, "/memfd:") ||
                   starts_with(name, "/SYSV") || starts_with(name, "[anon_shmem:"));
    mapping.is_supervisor_mark =
        starts_with(name, "/memfd:") && starts_with(name + strlen("/memfd:"), supervisor_mark);
    return mapping;
}

static void parse_size(const char *line, const char *key, uint64_t *bytes)
{
    if (starts_with(line, key))
        *bytes = strtoull(line + strlen(key), NULL, 10) * 1024;
}

/* Each mapping is a heading, then lines that begin with a capital, of which VmFlags is the last. */
static bool next_mapping(struct smaps *smaps, struct mapping *mapping)
{
    *mapping = (struct mapping){0};
    for (char *line = next_line(smaps); line != NULL; line = next_line(smaps)) {
        if (!isupper((unsigned char)*line)) {
            *mapping = parse_heading(line);
        } else if (starts_with(line, "VmFlags:")) {
            if (strstr(line, " nr") != NULL)
                mapping->marks |= MARK_NO_RESERVE;
            if (strstr(line, " hg") != NULL || strstr(line, " nh") != NULL)
                mapping->marks |= MARK_HUGE_POLICY;
            return true;
        } else {
            parse_size(line, "Pss:", &mapping->proportional_bytes);
            parse_size(line, "Anonymous:", &mapping->anonymous_bytes);
            parse_size(line, "LazyFree:", &mapping->lazy_free_bytes);
        }
    }
    return false;
}

/* Strict overcommit drops one mark, and a kernel without huge pages the other. So try them. */
static void probe_marks(size_t page_bytes)
{
    struct smaps smaps;
    char *page = mmap(NULL, page_bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (page == MAP_FAILED)
        return;
    madvise(page, page_bytes, MADV_NOHUGEPAGE);
    if (smaps_open(&smaps, getpid())) {
        for (struct mapping mapping; next_mapping(&smaps, &mapping);)
            if (mapping.start <= (uintptr_t)page && (uintptr_t)page < mapping.end)
                visible_marks = mapping.marks;
        close(smaps.descriptor);
    }
    munmap(page, page_bytes);
}

/* An empty mapping whose name shows in smaps. It ends with this process, and no child gets it. */
static void mark_as_supervisor(size_t page_bytes)
{
    int descriptor = memfd_create(supervisor_mark, MFD_CLOEXEC);

    if (descriptor < 0)
        return;
    void *page = mmap(NULL, page_bytes, PROT_NONE, MAP_PRIVATE, descriptor, 0);
    if (page != MAP_FAILED)
        madvise(page, page_bytes, MADV_DONTFORK);
    close(descriptor);
}

void footprint_init(const char *ledger_path)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    struct stat ledger = {0};

    if (stat(ledger_path, &ledger) != 0 || realpath(ledger_path, ledger_real_path) == NULL)
        snprintf(ledger_real_path, sizeof(ledger_real_path), "%s", ledger_path);
    ledger_inode = ledger.st_ino;
    snprintf(supervisor_mark, sizeof(supervisor_mark), "cgmalloc-run[%llx:%llx]",
             (unsigned long long)ledger.st_dev, ledger_inode);
    probe_marks(page_bytes);
    mark_as_supervisor(page_bytes);
}

bool footprint_is_exact(void)
{
    return visible_marks == MARK_BOTH;
}

static uint64_t anonymous_share(const struct mapping *mapping)
{
    uint64_t bytes = mapping->proportional_bytes;

    /* In a file's private mapping, only the pages that were written are anonymous. */
    if (!mapping->is_shared_memory && mapping->anonymous_bytes < bytes)
        bytes = mapping->anonymous_bytes;
    return bytes > mapping->lazy_free_bytes ? bytes - mapping->lazy_free_bytes : 0;
}

struct footprint footprint_measure(pid_t pid)
{
    struct footprint footprint = {0};
    struct smaps smaps;
    bool on_our_ledger = false;

    if (!smaps_open(&smaps, pid))
        return footprint;
    for (struct mapping mapping; next_mapping(&smaps, &mapping);) {
        on_our_ledger |= mapping.is_ledger;
        footprint.is_supervisor |= mapping.is_supervisor_mark;
        if (!mapping.has_file && (mapping.marks & visible_marks) == visible_marks) {
            footprint.heap_bytes += anonymous_share(&mapping);
            footprint.heap_resident_bytes +=
                sub_or_zero(mapping.anonymous_bytes, mapping.lazy_free_bytes);
        } else {
            footprint.unmanaged_bytes += anonymous_share(&mapping);
        }
    }
    close(smaps.descriptor);

    /* A static program, or one that lost our environment: whatever its heap is, nobody pays. */
    if (!on_our_ledger) {
        footprint_disown(&footprint, footprint.heap_bytes);
        footprint.heap_resident_bytes = 0;
    }
    return footprint;
}

void footprint_disown(struct footprint *footprint, uint64_t bytes)
{
    bytes = lesser(bytes, footprint->heap_bytes);
    footprint->heap_bytes -= bytes;
    footprint->unmanaged_bytes += bytes;
}
