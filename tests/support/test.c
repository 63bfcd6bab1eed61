#include "tests/support/test.h"

#include <fcntl.h>
#include <unistd.h>

/* This file wants the process's own malloc, whichever that is. */
#undef malloc
#undef free

#ifndef CGM_TEST_SANITIZED
#define CGM_TEST_SANITIZED 0
#endif

#ifdef CGM_TEST_CORE
static const bool threads_inherit = false;
#else
static const bool threads_inherit = true;
#endif

void test_abort(const char *file, int line, const char *condition)
{
    int error = errno;

    (void)fprintf(stderr, "%s:%d: failed: %s (errno %d)\n", file, line, condition, error);
    abort();
}

void test_assert_contains(const char *text, const char *part, const char *file, int line)
{
    if (strstr(text, part) != NULL)
        return;
    print_error("\"%s\" is not in:\n%s\n", part, text);
    _fail(file, line);
}

static void fail_call(const char *call, uint64_t argument)
{
    int error = errno;

    (void)fprintf(stderr, "%s(%ju) failed with errno %d\n", call, (uintmax_t)argument, error);
    if (gettid() != getpid())
        abort();
    fail();
}

cgm_group test_group(cgm_group parent, uint64_t max_bytes)
{
    cgm_group group = cgm_create(parent, NULL, 0);

    if (group == 0)
        fail_call("cgm_create", parent);
    test_set(group, CGM_MAX, max_bytes);
    return group;
}

uint64_t test_get(cgm_group group, cgm_key key)
{
    uint64_t value = 0;

    if (cgm_get(group, key, &value) != 0)
        fail_call("cgm_get", key);
    return value;
}

void test_set(cgm_group group, cgm_key key, uint64_t value)
{
    if (cgm_set(group, key, value) != 0)
        fail_call("cgm_set", key);
}

uint64_t test_live(cgm_group group)
{
    return test_get(group, CGM_LIVE);
}

uint64_t test_process_get(cgm_process_key key)
{
    uint64_t value = 0;

    if (cgm_process_get(key, &value) != 0)
        fail_call("cgm_process_get", key);
    return value;
}

/* The number after `label`, which must begin a line. */
static uint64_t number_after(const char *text, const char *label)
{
    size_t length = strlen(label);

    for (const char *at = strstr(text, label); at != NULL; at = strstr(at + 1, label)) {
        if ((at == text || at[-1] == '\n') && at[length] == ' ')
            return strtoull(at + length, NULL, 10);
    }
    test_abort(__FILE__, __LINE__, label);
}

uint64_t test_stat(cgm_group group, const char *field)
{
    char text[4096] = "";

    if (cgm_read(group, "memory.stat", text, sizeof(text)) < 0)
        fail_call("cgm_read", group);
    return number_after(text, field);
}

bool test_pile_add(struct test_pile *pile, cgm_group group, size_t size_bytes)
{
    void **object = cgm_malloc(group, size_bytes);

    if (object == NULL) {
        if (errno != ENOMEM)
            fail_call("cgm_malloc", size_bytes);
        return false;
    }
    *object = pile->top;
    pile->top = object;
    pile->count++;
    pile->usable_bytes += cgm_usable_size(object);
    return true;
}

void test_pile_fill(struct test_pile *pile, cgm_group group, size_t size_bytes)
{
    /* A limit that does not hold should fail the test, not exhaust the machine. */
    while (test_pile_add(pile, group, size_bytes))
        test_require(pile->usable_bytes <= 1024 * MIB);
}

void test_pile_free(struct test_pile *pile)
{
    while (pile->top != NULL) {
        void **object = pile->top;

        pile->top = *object;
        cgm_free(object);
    }
    *pile = (struct test_pile){0};
}

uint64_t test_seed(void)
{
    const char *text = getenv("CGM_TEST_SEED");
    char *end = NULL;

    if (text == NULL || *text == '\0')
        return 1;
    uint64_t seed = strtoull(text, &end, 10);
    if (*end != '\0')
        test_abort(__FILE__, __LINE__, "CGM_TEST_SEED is a decimal number");
    return seed;
}

/* The SplitMix64 generator. */
uint64_t test_random(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15U;

    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

uint64_t test_random_below(uint64_t *state, uint64_t bound)
{
    return test_random(state) % bound;
}

/* statm is cheaper, but lags by a batch of pages per CPU. */
size_t test_rss_bytes(void)
{
    char text[2048];
    int descriptor = open("/proc/self/smaps_rollup", O_RDONLY | O_CLOEXEC);

    test_require(descriptor >= 0);
    ssize_t length = read(descriptor, text, sizeof(text) - 1);
    close(descriptor);
    test_require(length > 0);
    text[length] = '\0';
    return number_after(text, "Rss:") * KIB;
}

bool test_rss_is_ours(void)
{
    return !CGM_TEST_SANITIZED && !test_is_emulated();
}

void test_libc_free(void *object)
{
    free(object);
}

struct thread_start {
    void *(*run)(void *);
    void *arg;
    cgm_group group;
};

static void *switch_and_run(void *arg)
{
    struct thread_start start = *(struct thread_start *)arg;

    free(arg);
    test_require(cgm_switch(start.group) == 0);
    return start.run(start.arg);
}

pthread_t test_thread_start(void *(*run)(void *), void *arg)
{
    pthread_t thread;

    if (threads_inherit) {
        test_require(pthread_create(&thread, NULL, run, arg) == 0);
        return thread;
    }
    struct thread_start *start = malloc(sizeof(*start));
    test_require(start != NULL);
    *start = (struct thread_start){run, arg, cgm_self()};
    test_require(pthread_create(&thread, NULL, switch_and_run, start) == 0);
    return thread;
}

void *test_thread_join(pthread_t thread)
{
    void *result = NULL;

    test_require(pthread_join(thread, &result) == 0);
    return result;
}
