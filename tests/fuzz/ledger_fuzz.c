/*
 * A damaged ledger file. Input: patches of four bytes each to a small valid ledger: which word
 * (two bytes), which byte of it, and the new value. A process that joins it must work, or end
 * with one line and status 125.
 */
#include "accounting/ledger/format.h"
#include "tests/fuzz/fuzz.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#define WORDS_MAX 4096
#define PATCH_BYTES 4
#define VISITS_MAX 1000 /* Far more groups than the patches can make: the walk is going round. */
#define TIMEOUT_S 20

/* The words of the valid ledger that are in use. All others are zero. */
static struct word {
    size_t offset;
    uint64_t value;
} words[WORDS_MAX];
static size_t word_count;

static int descriptor = -1;
static struct ledger_file *file;

/* ---- libFuzzer's coverage counters, which a child hands back as it exits ---- */

/* The linker sends calls to these two here. Without libFuzzer, nobody makes the first. */
__attribute__((weak)) void __real___sanitizer_cov_8bit_counters_init(char *start, char *end);
_Noreturn void __real__exit(int status);

static char *counters;
static char *childs_counters;
static size_t counter_bytes;

void __wrap___sanitizer_cov_8bit_counters_init(char *start, char *end)
{
    counters = start;
    counter_bytes = (size_t)(end - start);
    __real___sanitizer_cov_8bit_counters_init(start, end);
}

_Noreturn void __wrap__exit(int status)
{
    if (childs_counters != NULL && counters != NULL)
        memcpy(childs_counters, counters, counter_bytes);
    __real__exit(status);
}

/* ---- The children ---- */

static void join(const char *group_path)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", descriptor);
    setenv("CGMALLOC_LEDGER", path, 1);
    setenv("CGMALLOC_GROUP", group_path, 1);
    cgm_home();
}

/* Ends unreaped, with rows of every kind, a tombstone and a free slot. */
static void populate(void *arg)
{
    (void)arg;
    join("/");

    cgm_group a = cgm_create(cgm_root(), "a", CGM_PERSIST);
    cgm_group b = cgm_create(a, "b", CGM_PERSIST);
    cgm_group passing = cgm_create(a, "passing", 0);
    cgm_group removed = cgm_create(b, "removed", 0);

    test_set(a, CGM_MAX, 64 * MIB);
    test_set(passing, CGM_UNMANAGED, 777);
    test_require(cgm_malloc(passing, 100) != NULL && cgm_malloc(removed, 100) != NULL);
    test_require(cgm_charge(b, 4096) == 0 && cgm_remove(removed) == 0);
    test_require(cgm_remove(cgm_create(cgm_root(), "gone", 0)) == 0);
}

/* Any call may fail, since a patch can set any limit. None may crash or go on for ever. */
static void visit(cgm_group group, unsigned *visit_count)
{
    char text[4096];

    test_require(++*visit_count < VISITS_MAX);
    cgm_path(group, text, sizeof(text));
    cgm_find(group, text);
    cgm_read(group, "memory.stat", text, sizeof(text));

    /* These two would abort or sleep on purpose. */
    if (cgm_set(group, CGM_AT_MAX, CGM_AT_MAX_REFUSE) != 0 || cgm_set(group, CGM_THROTTLE, 0) != 0)
        return;
    free(cgm_malloc(group, 100));
    if (cgm_charge(group, 100 * MIB) == 0)
        cgm_uncharge(group, 100 * MIB);
    cgm_remove(cgm_create(group, "new", 0));
    for (cgm_group child = 0; (child = cgm_next_child(group, child)) != 0;)
        visit(child, visit_count);
    cgm_remove(group);
}

static void use(void *arg)
{
    unsigned visit_count = 0;

    (void)arg;
    (void)signal(SIGABRT, SIG_DFL); /* Only the parent reports to libFuzzer. */
    join("a");
    visit(cgm_root(), &visit_count);
}

/* ---- The file ---- */

static void remember(const void *start, size_t bytes, bool zeros_too)
{
    for (const uint64_t *word = start; word < (const uint64_t *)start + bytes / 8; word++) {
        if (*word == 0 && !zeros_too)
            continue;
        test_require(word_count < WORDS_MAX);
        words[word_count++] = (struct word){(uintptr_t)word - (uintptr_t)file, *word};
    }
}

static void make_valid_ledger(void)
{
    struct test_child child;

    descriptor = memfd_create("ledger", MFD_CLOEXEC);
    test_run_child(&child, populate, NULL, TIMEOUT_S);
    test_require(child.exit_status == 0);
    file = mmap(NULL, sizeof(*file), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    childs_counters =
        mmap(NULL, counter_bytes + 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    test_require(file != MAP_FAILED && childs_counters != MAP_FAILED);

    remember(&file->header, sizeof(file->header), true);
    remember(file->buckets, sizeof(file->buckets), false);
    remember(file->members, 3 * sizeof(*file->members), true);
    remember(&file->logs[1], sizeof(*file->logs), false);
    remember(file->rows, (uint32_t)file->header.row_count.word * sizeof(*file->rows), true);
    remember(file->groups, (uint32_t)file->header.group_count.word * sizeof(*file->groups), true);
}

static void run_on_patched_ledger(struct test_child *child, const uint8_t *data, size_t size)
{
    test_require(word_count > 0);
    test_require(ftruncate(descriptor, 0) == 0 && ftruncate(descriptor, sizeof(*file)) == 0);
    for (size_t i = 0; i < word_count; i++)
        memcpy((char *)file + words[i].offset, &words[i].value, sizeof(uint64_t));
    for (; size >= PATCH_BYTES; data += PATCH_BYTES, size -= PATCH_BYTES) {
        size_t offset = words[(data[0] + 256U * data[1]) % word_count].offset + data[2] % 8U;

        ((uint8_t *)file)[offset] = data[3];
    }
    test_run_child(child, use, NULL, TIMEOUT_S);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct test_child child;

    if (file == NULL) {
        make_valid_ledger();
        run_on_patched_ledger(&child, NULL, 0);
        test_require(child.exit_status == 0);
    }
    run_on_patched_ledger(&child, data, size);
    if (counters != NULL)
        memcpy(counters, childs_counters, counter_bytes);

    if (child.exit_status != 0 &&
        (child.exit_status != 125 || !is_one_line_of_ours(child.errors))) {
        fprintf(stderr, "The child %s with status %d and signal %d. Its stderr:\n%s\n",
                child.timed_out ? "hung, and ended" : "ended", child.exit_status,
                child.signal_number, child.errors);
        abort();
    }
    return 0;
}
