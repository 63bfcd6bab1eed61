/* One thread's call in progress must not spoil another's. */
#include "tests/api/checks.h"

#include <sys/wait.h>
#include <unistd.h>

#define BUDGET_BYTES (64 * MIB)

struct rival {
    cgm_group group;
    FILE *stream;
    atomic_bool has_started;
    atomic_bool must_stop;
};

static void *resize_for_ever(void *argument)
{
    struct rival *rival = argument;
    void *object = cgm_malloc(rival->group, 4 * KIB);

    rival->has_started = true;
    while (!rival->must_stop) {
        object = cgm_realloc(cgm_realloc(object, 8 * KIB), 4 * KIB);
        test_require(object != NULL);
    }
    return object;
}

static void a_realloc_in_progress_never_holds_more_than_its_larger_size(void **state)
{
    (void)state;
    struct rival rival = {.group = new_tenant(BUDGET_BYTES)};
    pthread_t thread = test_thread_start(resize_for_ever, &rival);
    unsigned refusal_count = 0;

    while (!rival.has_started)
        usleep(50);
    for (int i = 0; i < 3000; i++) {
        if (cgm_charge(rival.group, BUDGET_BYTES - 8 * KIB) == 0)
            cgm_uncharge(rival.group, BUDGET_BYTES - 8 * KIB);
        else
            refusal_count++;
        usleep(20);
    }
    rival.must_stop = true;
    free(test_thread_join(thread));

    assert_int_equal(refusal_count, 0);
}

static void a_size_that_would_wrap_the_stock_is_refused_by_the_budget(void **state)
{
    (void)state;
    cgm_group group = new_tenant(BUDGET_BYTES);
    void *object = cgm_malloc(group, MIB);

    assert_refused(cgm_malloc(group, PTRDIFF_MAX - 8 * KIB));
    assert_refused_by(CGM_REFUSED_BY_MAX, group);

    free(object);
    assert_int_equal(test_live(group), 0);
}

static void *make_two_objects(void *objects)
{
    ((void **)objects)[0] = malloc(200);
    ((void **)objects)[1] = malloc(200);
    return NULL;
}

static void a_thread_that_only_frees_leaves_ended_threads_slabs_to_others(void **state)
{
    (void)state;
    enum {
        WORKERS = 500
    };
    static void *kept[WORKERS];
    uint64_t before_bytes = test_process_get(CGM_SLAB_BYTES);

    for (int i = 0; i < WORKERS; i++) {
        void *objects[2];

        test_thread_join(test_thread_start(make_two_objects, objects));
        free(objects[0]);
        kept[i] = objects[1];
    }

    assert_in_range(test_process_get(CGM_SLAB_BYTES), 0, before_bytes + 2 * MIB);
    cgm_free_bulk(WORKERS, kept);
}

static void *allocate_under_a_stream_lock(void *argument)
{
    struct rival *rival = argument;

    while (!rival->must_stop) {
        flockfile(rival->stream);
        free(malloc(2 * MIB));
        funlockfile(rival->stream);
    }
    return NULL;
}

static void *flush_all_streams(void *argument)
{
    while (!((struct rival *)argument)->must_stop)
        fflush(NULL);
    return NULL;
}

static void fork_among_stream_users(void *unused)
{
    (void)unused;
    struct rival rival = {.stream = tmpfile()};
    pthread_t allocator = test_thread_start(allocate_under_a_stream_lock, &rival);
    pthread_t flusher = test_thread_start(flush_all_streams, &rival);

    for (int i = 0; i < 200; i++) {
        pid_t child = fork();

        if (child == 0)
            _exit(0);
        test_require(waitpid(child, NULL, 0) == child);
    }
    rival.must_stop = true;
    test_thread_join(allocator);
    test_thread_join(flusher);
}

static void fork_does_not_deadlock_with_threads_that_hold_streams(void **state)
{
    (void)state;
    struct test_child child;

    /* Sanitizers and emulators have fork hooks and locks of their own. */
    if (!test_rss_is_ours())
        skip();
    test_run_child(&child, fork_among_stream_users, NULL, 60);
    assert_child_exited(&child, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_realloc_in_progress_never_holds_more_than_its_larger_size),
        cmocka_unit_test(a_size_that_would_wrap_the_stock_is_refused_by_the_budget),
        cmocka_unit_test(a_thread_that_only_frees_leaves_ended_threads_slabs_to_others),
        cmocka_unit_test(fork_does_not_deadlock_with_threads_that_hold_streams),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
