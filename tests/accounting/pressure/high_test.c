/* The soft limit. Sleeps are only ever checked from below, which load cannot break. */
#include "tests/accounting/pressure/cache.h"

#include <time.h>

static uint64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static cgm_group group_with_high(cgm_group parent, uint64_t high_bytes)
{
    cgm_group group = test_group(parent, CGM_UNLIMITED);

    test_set(group, CGM_HIGH, high_bytes);
    return group;
}

/* Leaves this thread one batch in debt. */
static void push_to(cgm_group group, uint64_t usage)
{
    assert_ok(cgm_charge(group, usage - 256 * KIB));
    assert_true(cgm_checkpoint(CGM_CHECKPOINT_NOWAIT) > 0);
    assert_ok(cgm_charge(group, 256 * KIB));
}

static void passing_high_is_an_event_at_once_and_reclaim_at_the_checkpoint(void **state)
{
    (void)state;
    cgm_group parent = group_with_high(cgm_home(), MIB);
    struct cache cache;

    cache_open(&cache, test_group(parent, CGM_UNLIMITED), KIB, CGM_SHRINK_DIRECT);
    cache_fill(&cache, MIB);
    assert_int_equal(test_get(parent, CGM_EVENTS_HIGH), 0);
    cache_fill(&cache, KIB);
    assert_int_equal(test_get(parent, CGM_LOCAL_EVENTS_HIGH), 1);
    assert_int_equal(test_get(cache.group, CGM_EVENTS_HIGH), 0);
    cache_fill(&cache, 3 * MIB);
    assert_int_equal(cache.call_count, 0);
    assert_int_equal(cgm_checkpoint(0), 0);
    assert_int_equal(test_get(parent, CGM_CURRENT), MIB);
    cache_close(&cache);
}

static void a_checkpoint_prices_the_worst_level_once(void **state)
{
    (void)state;
    cgm_group parent = group_with_high(cgm_home(), 100 * MIB);

    push_to(group_with_high(parent, 108 * MIB), 110 * MIB);
    assert_fails(cgm_checkpoint(2), -1, EINVAL);
    assert_int_equal(cgm_checkpoint(CGM_CHECKPOINT_NOWAIT), 639);
    assert_int_equal(cgm_checkpoint(CGM_CHECKPOINT_NOWAIT), 0);
}

static void a_checkpoint_sleeps_for_the_delay(void **state)
{
    (void)state;
    push_to(group_with_high(cgm_home(), 100 * MIB), 102 * MIB);

    uint64_t start_ms = now_ms();

    assert_int_equal(cgm_checkpoint(0), 25);
    assert_true(now_ms() - start_ms >= 25);
}

static void *check_in(void *arg)
{
    test_require(cgm_checkpoint(CGM_CHECKPOINT_NOWAIT) == 0);
    return arg;
}

static void a_debt_is_one_threads_and_ends_with_its_group(void **state)
{
    (void)state;
    cgm_group group = group_with_high(cgm_home(), MIB);

    push_to(group, 2 * MIB);
    test_thread_join(test_thread_start(check_in, NULL));
    assert_ok(cgm_remove(group));
    assert_int_equal(cgm_checkpoint(CGM_CHECKPOINT_NOWAIT), 0);
}

static void small_charges_are_batched_for_events_and_add_up_for_delays(void **state)
{
    (void)state;
    cgm_group group = group_with_high(cgm_home(), 100 * MIB);
    int total_ms = 0;

    assert_ok(cgm_charge(group, 110 * MIB));
    for (unsigned i = 0; i < 1024; i++)
        assert_ok(cgm_charge(group, 256));
    assert_int_equal(test_get(group, CGM_EVENTS_HIGH), 2);
    assert_int_equal(cgm_checkpoint(CGM_CHECKPOINT_NOWAIT), 2000);

    for (unsigned i = 0; i < 1024; i++) {
        assert_ok(cgm_charge(group, 256));
        total_ms += cgm_checkpoint(CGM_CHECKPOINT_NOWAIT);
    }
    assert_close((uint64_t)total_ms, 690, 3);
}

static void one_checkpoint_reclaims_from_any_number_of_groups(void **state)
{
    (void)state;
    struct cache caches[50];

    for (size_t i = 0; i < ARRAY_COUNT(caches); i++) {
        cache_open(&caches[i], group_with_high(cgm_home(), 16 * KIB), KIB, 0);
        cache_fill(&caches[i], 64 * KIB);
    }
    assert_int_equal(cgm_checkpoint(0), 0);
    for (size_t i = 0; i < ARRAY_COUNT(caches); i++) {
        assert_int_equal(test_live(caches[i].group), 16 * KIB);
        cache_close(&caches[i]);
    }
}

static void throttle_reclaims_inside_malloc(void **state)
{
    (void)state;
    struct cache cache;

    cache_open(&cache, group_with_high(cgm_home(), 8 * MIB), KIB, CGM_SHRINK_DIRECT);
    test_set(cache.group, CGM_THROTTLE, 1);
    cache_fill(&cache, 32 * MIB);
    assert_in_range(test_get(cache.group, CGM_PEAK), 8 * MIB, 9 * MIB);
    cache_close(&cache);
}

static int allocate_past_high(void)
{
    uint64_t start_ms = now_ms();

    errno = EDOM;

    void *object = malloc(8 * MIB + 160 * KIB); /* 2% over, with 32 batches of debt: 0.8 s. */

    test_require(object != NULL && errno == EDOM);
    test_require(now_ms() - start_ms >= 700);
    test_require(test_get(cgm_home(), CGM_HIGH) == 8 * MIB);
    test_require(test_get(cgm_home(), CGM_EVENTS_HIGH) > 0);
    free(object);
    return 0;
}

static void high_from_the_environment_delays_malloc_itself(void **state)
{
    (void)state;
    struct test_child child;

    test_run_self(&child, "past-high", (const char *[]){"CGMALLOC_HIGH=8M", NULL});
    assert_child_exited(&child, 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(passing_high_is_an_event_at_once_and_reclaim_at_the_checkpoint),
        cmocka_unit_test(a_checkpoint_prices_the_worst_level_once),
        cmocka_unit_test(a_checkpoint_sleeps_for_the_delay),
        cmocka_unit_test(a_debt_is_one_threads_and_ends_with_its_group),
        cmocka_unit_test(small_charges_are_batched_for_events_and_add_up_for_delays),
        cmocka_unit_test(one_checkpoint_reclaims_from_any_number_of_groups),
        cmocka_unit_test(throttle_reclaims_inside_malloc),
        cmocka_unit_test(high_from_the_environment_delays_malloc_itself),
    };

    (void)argv;
    return argc > 1 ? allocate_past_high() : cmocka_run_group_tests(tests, NULL, NULL);
}
