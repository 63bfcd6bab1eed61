#include "tests/field/field.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#define SKIPPED_STATUS 77
#define SLEEPER_STACK_BYTES (256 * KIB)

/* A program that the test runs has its own process group, so the test must outlast it. */
#define ISOLATED_TIMEOUT_S (TEST_CHILD_TIMEOUT_S + 30)

static char folder[PATH_MAX];

static void create_folder(void)
{
    const char *parent = getenv("TMPDIR");

    snprintf(folder, sizeof(folder), "%s/cgmalloc-field-XXXXXX", parent != NULL ? parent : "/tmp");
    assert_non_null(mkdtemp(folder));
}

static void remove_folder(void)
{
    DIR *directory = opendir(folder);

    assert_non_null(directory);
    for (const struct dirent *entry; (entry = readdir(directory)) != NULL;)
        unlinkat(dirfd(directory), entry->d_name, 0);
    closedir(directory);
    assert_ok(rmdir(folder));
}

static void call(void *test)
{
    ((const struct isolated *)test)->run();
}

void run_isolated(void **state)
{
    struct test_child child;

    create_folder();
    test_run_child(&child, call, *state, ISOLATED_TIMEOUT_S);
    remove_folder();
    if (child.exit_status == SKIPPED_STATUS) {
        print_message("Skipped: %s\n", child.errors);
        skip();
    }
    assert_child_exited(&child, 0);
}

void skip_unless(bool condition, const char *reason)
{
    if (condition)
        return;
    fputs(reason, stderr);
    _exit(SKIPPED_STATUS);
}

const char *temporary_folder(void)
{
    return folder;
}

const char *temporary_ledger_setting(void)
{
    static char setting[PATH_MAX + 32];

    snprintf(setting, sizeof(setting), "CGMALLOC_LEDGER=%s/ledger", folder);
    return setting;
}

void wait_for(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        test_require(errno == EINTR);
}

struct sleeper {
    void (*work)(void *);
    void *arg;
};

static sem_t sleeper_is_done;

static void *work_and_sleep(void *arg)
{
    const struct sleeper *sleeper = arg;

    sleeper->work(sleeper->arg);
    sem_post(&sleeper_is_done);
    while (pause() < 0)
        continue;
    return NULL;
}

void run_then_sleep(void (*work)(void *), void *arg)
{
    static bool is_ready;
    struct sleeper sleeper = {work, arg};
    pthread_attr_t attributes;
    pthread_t thread;

    if (!is_ready)
        is_ready = sem_init(&sleeper_is_done, 0, 0) == 0;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, SLEEPER_STACK_BYTES);
    test_require(pthread_create(&thread, &attributes, work_and_sleep, &sleeper) == 0);
    pthread_attr_destroy(&attributes);
    wait_for(&sleeper_is_done);
}

void pile_up(struct test_pile *pile, cgm_group group, size_t size_bytes, size_t total_bytes)
{
    for (size_t bytes = 0; bytes < total_bytes; bytes += size_bytes) {
        test_require(test_pile_add(pile, group, size_bytes));
        memset((void **)pile->top + 1, 0xA5, size_bytes - sizeof(void *));
    }
}

void require_exact_budget(void)
{
    cgm_group group = test_group(cgm_home(), 64 * KIB);
    struct test_pile pile = {0};

    test_pile_fill(&pile, group, 256);
    test_require(pile.usable_bytes == 64 * KIB);
    test_pile_free(&pile);
    test_require(test_live(group) == 0);
    test_require(cgm_remove(group) == 0);
}

size_t status_number(const char *label)
{
    char text[8192] = "";
    int descriptor = open("/proc/self/status", O_RDONLY);

    test_require(read(descriptor, text, sizeof(text) - 1) > 0);
    close(descriptor);

    const char *line = strstr(text, label);

    test_require(line != NULL);
    return strtoull(line + strlen(label), NULL, 10);
}
