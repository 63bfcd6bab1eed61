/* Shrinkers, from one thread. */
#include "tests/accounting/pressure/cache.h"

#include <limits.h>

static cgm_group new_group(uint64_t max_bytes)
{
    return test_group(cgm_home(), max_bytes);
}

static void bad_registrations_get_their_own_errors(void **state)
{
    (void)state;
    cgm_group group = new_group(MIB);
    atomic_uint calls = 0;

    assert_fails(cgm_add_shrinker(group, NULL, NULL, 0), -1, EINVAL);
    assert_fails(cgm_add_shrinker(group, count_call, &calls, 2), -1, EINVAL);
    assert_fails(cgm_add_shrinker(0, count_call, &calls, 0), -1, ENOENT);
    assert_fails(cgm_remove_shrinker(group, count_call, &calls), -1, ESRCH);
    assert_ok(cgm_add_shrinker(group, count_call, &calls, 0));
    assert_fails(cgm_add_shrinker(group, count_call, &calls, CGM_SHRINK_DIRECT), -1, EEXIST);
    assert_fails(cgm_remove_shrinker(group, count_call, NULL), -1, ESRCH);
    assert_fails(cgm_remove_shrinker(UINT64_MAX, count_call, &calls), -1, ENOENT);
    assert_fails(cgm_reclaim(UINT64_MAX, 1), -1, ENOENT);
    assert_ok(cgm_reclaim(group, 0));
    assert_ok(cgm_remove_shrinker(group, count_call, &calls));
}

static void only_direct_shrinkers_run_inside_malloc(void **state)
{
    (void)state;
    struct cache lazy;
    struct cache direct;

    cache_open(&lazy, new_group(MIB), KIB, 0);
    cache_open(&direct, lazy.group, KIB, CGM_SHRINK_DIRECT);
    cache_fill(&lazy, MIB / 2);
    errno = EDOM;
    cache_fill(&direct, 2 * MIB);
    assert_int_equal(errno, EDOM);
    assert_int_equal(test_live(lazy.group), MIB);
    assert_int_equal(test_get(lazy.group, CGM_EVENTS_OOM), 0);
    assert_fails(cgm_malloc(lazy.group, MIB), NULL, ENOMEM);
    assert_int_equal(lazy.call_count, 0);
    cache_close(&direct);
    cache_close(&lazy);
}

static void a_request_that_can_never_fit_empties_no_cache(void **state)
{
    (void)state;
    struct cache cache;

    cache_open(&cache, new_group(MIB), KIB, CGM_SHRINK_DIRECT);
    cache_fill(&cache, MIB / 2);
    assert_fails(cgm_malloc(cache.group, MIB + 1), NULL, ENOMEM);
    assert_int_equal(test_live(cache.group), MIB / 2);
    cache_close(&cache);
}

static void lowering_max_reclaims_the_excess_and_no_more(void **state)
{
    (void)state;
    struct cache cache;

    cache_open(&cache, new_group(CGM_UNLIMITED), KIB, 0);
    cache_fill(&cache, 4 * MIB);
    test_set(cache.group, CGM_MAX, MIB);
    assert_int_equal(test_get(cache.group, CGM_CURRENT), MIB);
    cache_close(&cache);
}

static void min_still_holds_once_low_has_given_way(void **state)
{
    (void)state;
    cgm_group parent = new_group(CGM_UNLIMITED);
    struct cache cache;

    cache_open(&cache, test_group(parent, CGM_UNLIMITED), KIB, 0);
    cache_fill(&cache, 4 * MIB);
    test_set(cache.group, CGM_MIN, MIB);
    test_set(cache.group, CGM_LOW, 2 * MIB);
    assert_ok(cgm_reclaim(parent, 2 * MIB));
    assert_int_equal(test_get(cache.group, CGM_EVENTS_LOW), 0);
    assert_fails(cgm_reclaim(parent, 2 * MIB), -1, EAGAIN);
    assert_int_equal(test_get(cache.group, CGM_EVENTS_LOW), 1);
    assert_int_equal(test_live(cache.group), MIB);
    cache_close(&cache);
}

static void swap_for_an_equal_object(cgm_group group, size_t bytes, void *arg)
{
    void **object = arg;

    (void)bytes;
    free(*object);
    *object = cgm_malloc(group, 4 * KIB);
}

static void only_bytes_really_uncharged_are_progress(void **state)
{
    (void)state;
    cgm_group group = new_group(MIB);
    void *object = cgm_malloc(group, 4 * KIB);
    atomic_uint calls = 0;

    assert_ok(cgm_add_shrinker(group, swap_for_an_equal_object, &object, 0));
    assert_ok(cgm_add_shrinker(group, count_call, &calls, 0));
    assert_fails(cgm_reclaim(group, 1), -1, EAGAIN);
    assert_in_range(calls, 1, 16);
    free(object);
    assert_ok(cgm_remove(group));
}

static void round_down_to_entries(cgm_group group, size_t bytes, void *arg)
{
    struct cache *cache = arg;

    if (bytes >= cache->entry_bytes)
        cache_shrink(group, align_down(bytes, cache->entry_bytes), cache);
}

static void a_shrinker_that_rounds_down_is_asked_for_more(void **state)
{
    (void)state;
    struct cache cache = {new_group(MIB), 64 * KIB, PTHREAD_MUTEX_INITIALIZER, NULL, 0};

    assert_ok(cgm_add_shrinker(cache.group, round_down_to_entries, &cache, CGM_SHRINK_DIRECT));
    cache_fill(&cache, MIB);
    assert_ok(cgm_charge(cache.group, 1));
    assert_int_equal(test_live(cache.group), MIB - 64 * KIB + 1);
    cache_shrink(cache.group, SIZE_MAX, &cache);
    assert_ok(cgm_remove(cache.group));
}

static void check_proportions(uint64_t step_bytes)
{
    cgm_group parent = new_group(CGM_UNLIMITED);
    struct cache caches[3];
    atomic_uint calls = 0;
    cgm_group stubborn = test_group(parent, CGM_UNLIMITED);

    assert_ok(cgm_charge(stubborn, MIB));
    assert_ok(cgm_add_shrinker(stubborn, count_call, &calls, 0));
    for (size_t i = 0; i < 3; i++) {
        cache_open(&caches[i], test_group(parent, CGM_UNLIMITED), KIB, 0);
        cache_fill(&caches[i], MIB << i);
    }
    for (uint64_t taken = 0; taken < 7 * MIB / 2; taken += step_bytes)
        assert_ok(cgm_reclaim(parent, step_bytes));
    for (size_t i = 0; i < 3; i++) {
        assert_close(test_live(caches[i].group), (MIB / 2) << i, 3);
        cache_close(&caches[i]);
    }
    assert_ok(cgm_remove(stubborn));
}

static void groups_give_in_proportion_whatever_the_size_of_the_requests(void **state)
{
    (void)state;
    check_proportions(7 * MIB / 2);
    check_proportions(KIB);
}

static void a_small_request_asks_few_of_many_tenants_and_no_stranger(void **state)
{
    (void)state;
    static struct cache caches[5000];
    cgm_group parent = new_group(ARRAY_COUNT(caches) * KIB);
    cgm_group stranger = new_group(MIB);
    atomic_uint stranger_calls = 0;
    uint64_t call_count = 0;

    assert_ok(cgm_charge(stranger, KIB));
    assert_ok(cgm_add_shrinker(stranger, count_call, &stranger_calls, CGM_SHRINK_DIRECT));
    for (size_t i = 0; i < ARRAY_COUNT(caches); i++) {
        cache_open(&caches[i], test_group(parent, CGM_UNLIMITED), 256, CGM_SHRINK_DIRECT);
        cache_fill(&caches[i], KIB);
    }
    for (unsigned i = 0; i < 100; i++)
        assert_ok(cgm_charge(parent, 256));
    for (size_t i = 0; i < ARRAY_COUNT(caches); i++) {
        assert_in_range(caches[i].call_count, 0, 1);
        call_count += caches[i].call_count;
        cache_close(&caches[i]);
    }
    assert_int_equal(call_count, 100);
    assert_int_equal(stranger_calls, 0);
    assert_ok(cgm_remove(stranger));
}

static void misbehave_then_shrink(cgm_group group, size_t bytes, void *arg)
{
    static unsigned depth;

    test_require(depth++ == 0);
    test_require(cgm_malloc(group, KIB) == NULL);
    test_require(cgm_reclaim(group, 1) == -1 && errno == EAGAIN);
    test_require(cgm_checkpoint(0) == 0);
    cache_shrink(group, bytes, arg);
    depth--;
}

static void a_shrinker_is_refused_without_recursion_even_under_nofail(void **state)
{
    (void)state;
    struct cache cache = {new_group(MIB), KIB, PTHREAD_MUTEX_INITIALIZER, NULL, 0};

    assert_ok(cgm_add_shrinker(cache.group, misbehave_then_shrink, &cache, CGM_SHRINK_DIRECT));
    cache_fill(&cache, MIB);

    cgm_scope scope = cgm_enter_nofail();

    errno = EDOM;
    cache_fill(&cache, 8 * KIB);
    cgm_leave(scope);
    assert_int_equal(errno, EDOM);
    assert_int_equal(cache.call_count, 8);
    assert_int_equal(test_get(cache.group, CGM_PEAK), MIB);
    cache_shrink(cache.group, SIZE_MAX, &cache);
    assert_ok(cgm_remove(cache.group));
}

static void remove_and_add_again(cgm_group group, size_t bytes, void *calls)
{
    count_call(group, bytes, calls);
    test_require(cgm_remove_shrinker(group, remove_and_add_again, calls) == 0);
    test_require(cgm_add_shrinker(group, remove_and_add_again, calls, CGM_SHRINK_DIRECT) == 0);
}

static void remove_the_counter(cgm_group group, size_t bytes, void *calls)
{
    (void)bytes;
    test_require(cgm_remove_shrinker(group, count_call, calls) == 0);
    test_require(cgm_remove_shrinker(group, remove_the_counter, calls) == 0);
}

static void a_shrinker_may_add_and_remove_itself_and_others(void **state)
{
    (void)state;
    cgm_group group = new_group(MIB);
    atomic_uint removed_calls = 0;
    atomic_uint calls = 0;

    assert_ok(cgm_charge(group, MIB));
    assert_ok(cgm_add_shrinker(group, remove_the_counter, &removed_calls, CGM_SHRINK_DIRECT));
    assert_ok(cgm_add_shrinker(group, count_call, &removed_calls, CGM_SHRINK_DIRECT));
    assert_ok(cgm_add_shrinker(group, remove_and_add_again, &calls, CGM_SHRINK_DIRECT));
    assert_fails(cgm_malloc(group, 1), NULL, ENOMEM);
    assert_fails(cgm_reclaim(group, 1), -1, EAGAIN);
    assert_in_range(calls, 2, 32);
    assert_int_equal(removed_calls, 0);
    assert_ok(cgm_remove(group));
}

static void remove_own_group(cgm_group group, size_t bytes, void *arg)
{
    (void)bytes;
    (void)arg;
    test_require(cgm_uncharge(group, KIB) == 0 && cgm_remove(group) == 0);
}

static void a_removed_groups_shrinkers_are_dropped_even_in_mid_reclaim(void **state)
{
    (void)state;
    cgm_group parent = new_group(MIB);
    cgm_group child = test_group(parent, CGM_UNLIMITED);
    atomic_uint calls = 0;

    assert_ok(cgm_charge(child, 2 * KIB));
    assert_ok(cgm_add_shrinker(child, remove_own_group, NULL, 0));
    assert_ok(cgm_add_shrinker(child, count_call, &calls, 0));
    assert_fails(cgm_reclaim(parent, 2 * KIB), -1, EAGAIN);
    assert_int_equal(calls, 0);
    assert_fails(cgm_remove_shrinker(child, count_call, &calls), -1, ENOENT);
    assert_ok(cgm_uncharge(child, KIB));
    assert_int_equal(test_stat(parent, "nr_dying_descendants"), 0);
}

static void tenants_with_shrinkers_come_and_go_without_growth(void **state)
{
    (void)state;
    uint64_t resident_bytes = 0;
    atomic_uint calls = 0;

    for (unsigned i = 0; i < 20000; i++) {
        cgm_group group = new_group(MIB);

        assert_ok(cgm_add_shrinker(group, count_call, &calls, 0));
        assert_ok(cgm_remove(group));
        if (i == 100)
            resident_bytes = test_process_get(CGM_RESIDENT);
    }
    assert_in_range(test_process_get(CGM_RESIDENT), 0, resident_bytes + 64 * KIB);
}

static void *overfill(void *cache)
{
    cache_fill(cache, 2 * MIB);
    test_require(cgm_reclaim(cgm_parent(((struct cache *)cache)->group), MIB) == 0);
    return NULL;
}

static void reclaim_fits_the_smallest_stack(void **state)
{
    (void)state;
    pthread_attr_t attributes;
    pthread_t thread;
    struct cache cache;

    if (!test_rss_is_ours())
        skip();
    cache_open(&cache, test_group(new_group(MIB), CGM_UNLIMITED), KIB, CGM_SHRINK_DIRECT);
    assert_ok(pthread_attr_init(&attributes));
    assert_ok(pthread_attr_setstacksize(&attributes, max_u64(PTHREAD_STACK_MIN, 16 * KIB)));
    assert_ok(pthread_create(&thread, &attributes, overfill, &cache));
    test_thread_join(thread);
    assert_int_equal(test_live(cache.group), 0);
    cache_close(&cache);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_registrations_get_their_own_errors),
        cmocka_unit_test(only_direct_shrinkers_run_inside_malloc),
        cmocka_unit_test(a_request_that_can_never_fit_empties_no_cache),
        cmocka_unit_test(lowering_max_reclaims_the_excess_and_no_more),
        cmocka_unit_test(min_still_holds_once_low_has_given_way),
        cmocka_unit_test(only_bytes_really_uncharged_are_progress),
        cmocka_unit_test(a_shrinker_that_rounds_down_is_asked_for_more),
        cmocka_unit_test(groups_give_in_proportion_whatever_the_size_of_the_requests),
        cmocka_unit_test(a_small_request_asks_few_of_many_tenants_and_no_stranger),
        cmocka_unit_test(a_shrinker_is_refused_without_recursion_even_under_nofail),
        cmocka_unit_test(a_shrinker_may_add_and_remove_itself_and_others),
        cmocka_unit_test(a_removed_groups_shrinkers_are_dropped_even_in_mid_reclaim),
        cmocka_unit_test(tenants_with_shrinkers_come_and_go_without_growth),
        cmocka_unit_test(reclaim_fits_the_smallest_stack),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
