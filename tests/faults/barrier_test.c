/* A host that refuses membarrier: never over, and early by no more than sleeping threads hold. */
#include "accounting/stock/tuning.h"
#include "tests/faults/kernel.h"
#include "tests/support/invariants.h"

#define THREAD_COUNT 8
#define LIMIT_BYTES (16 * MIB)
#define OBJECT_BYTES 1024
#define RACE_COUNT 5

/* Call 1 registers the process. */
static const struct kernel_manner refused_at_start = {SYS_membarrier, 1, .keeps_failing = true};
static const struct kernel_manner refused_later = {SYS_membarrier, 2, .keeps_failing = true};

static cgm_group group;
static pthread_barrier_t turn;
static _Atomic uint64_t held_bytes; /* Never above live bytes. */

static void start_threads(pthread_t *threads, void *(*run)(void *))
{
    group = test_group(cgm_home(), LIMIT_BYTES);
    pthread_barrier_init(&turn, NULL, THREAD_COUNT + 1);
    for (size_t i = 0; i < THREAD_COUNT; i++)
        threads[i] = test_thread_start(run, NULL);
}

static void join_threads(const pthread_t *threads)
{
    for (size_t i = 0; i < THREAD_COUNT; i++)
        test_thread_join(threads[i]);
    test_require(test_live(group) == 0);
    test_require_invariants();
}

static void *stock_up_and_sleep_twice(void *arg)
{
    for (int round = 0; round < 2; round++) {
        struct test_pile pile = {0};

        while (pile.usable_bytes < LIMIT_BYTES / THREAD_COUNT / 2)
            test_require(test_pile_add(&pile, group, OBJECT_BYTES));
        test_pile_free(&pile);
        pthread_barrier_wait(&turn);
        pthread_barrier_wait(&turn);
    }
    return arg;
}

/* Once the threads sleep, fills the group and returns how much room was left. */
static uint64_t shortfall_bytes(void)
{
    struct test_pile pile = {0};

    pthread_barrier_wait(&turn);
    test_pile_fill(&pile, group, OBJECT_BYTES);
    test_require(pile.usable_bytes <= LIMIT_BYTES && test_live(group) == pile.usable_bytes);

    uint64_t bytes = LIMIT_BYTES - pile.usable_bytes;

    test_pile_free(&pile);
    pthread_barrier_wait(&turn);
    return bytes;
}

static void fill_beside_sleepers(void *first_window_bytes)
{
    pthread_t threads[THREAD_COUNT];

    start_threads(threads, stock_up_and_sleep_twice);

    uint64_t first_bytes = shortfall_bytes();

    test_require(test_process_get(CGM_MEMBARRIER) == 0);
    test_require(first_bytes > 0); /* Or no thread slept on a stock, and this proves nothing. */
    test_require(first_bytes < THREAD_COUNT * *(size_t *)first_window_bytes + OBJECT_BYTES);
    test_require(shortfall_bytes() < THREAD_COUNT * WINDOW_NO_BARRIER_BYTES + OBJECT_BYTES);
    join_threads(threads);
}

static void refused_at_start_each_sleeper_withholds_a_small_window(void **state)
{
    (void)state;
    struct test_child child;

    kernel_run(&child, refused_at_start, fill_beside_sleepers, &(size_t){WINDOW_NO_BARRIER_BYTES});
    assert_child_exited(&child, 0);
    assert_int_equal(kernel_record->calls[SYS_membarrier], 1);
}

static void refused_later_each_sleeper_withholds_its_old_window_until_it_wakes(void **state)
{
    (void)state;
    struct test_child child;
    size_t window_bytes =
        min_u64(max_u64(WINDOW_USUAL_BYTES, WINDOW_OBJECTS * OBJECT_BYTES), WINDOW_MAX_BYTES);

    kernel_run(&child, refused_later, fill_beside_sleepers, &window_bytes);
    assert_child_exited(&child, 0);
    assert_int_equal(kernel_record->calls[SYS_membarrier], 2);
}

static void *race_for_the_limit(void *arg)
{
    for (int round = 0; round < RACE_COUNT; round++) {
        struct test_pile pile = {0};

        /* Everyone holds a stock when the race begins. */
        free(cgm_malloc(group, OBJECT_BYTES));
        pthread_barrier_wait(&turn);
        while (test_pile_add(&pile, group, OBJECT_BYTES))
            test_require(atomic_fetch_add(&held_bytes, OBJECT_BYTES) + OBJECT_BYTES <= LIMIT_BYTES);
        pthread_barrier_wait(&turn);
        held_bytes -= pile.usable_bytes;
        test_pile_free(&pile);
    }
    return arg;
}

static void race(void *arg)
{
    (void)arg;
    pthread_t threads[THREAD_COUNT];

    start_threads(threads, race_for_the_limit);
    for (int step = 0; step < 2 * RACE_COUNT; step++)
        pthread_barrier_wait(&turn);
    join_threads(threads);
}

static void racing_threads_never_pass_the_limit(void **state)
{
    (void)state;
    struct test_child child;

    kernel_run(&child, refused_at_start, race, NULL);
    assert_child_exited(&child, 0);
    kernel_run(&child, refused_later, race, NULL);
    assert_child_exited(&child, 0);
    assert_int_equal(kernel_record->fault_count, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refused_at_start_each_sleeper_withholds_a_small_window),
        cmocka_unit_test(refused_later_each_sleeper_withholds_its_old_window_until_it_wakes),
        cmocka_unit_test(racing_threads_never_pass_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
