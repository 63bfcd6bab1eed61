/* What happens at max: hooks, abort and count-only. */
#include "tests/accounting/pressure/cache.h"

#include <signal.h>

struct hook {
    uint64_t raise_bytes;
    int answer;
    unsigned call_count;
    cgm_group group;
    size_t bytes;
};

static int run_hook(cgm_group group, size_t bytes, void *arg)
{
    struct hook *hook = arg;

    hook->call_count++;
    hook->group = group;
    hook->bytes = bytes;
    test_set(group, CGM_MAX, test_get(group, CGM_MAX) + hook->raise_bytes);
    return hook->answer;
}

static cgm_group full_group(struct hook *hook)
{
    cgm_group group = test_group(cgm_home(), MIB);

    assert_ok(cgm_charge(group, MIB));
    assert_ok(cgm_add_max_hook(group, run_hook, hook, 0));
    return group;
}

static void the_refusing_groups_hook_can_make_room_and_retry(void **state)
{
    (void)state;
    struct hook hook = {.raise_bytes = KIB, .answer = 1};
    struct hook later = {0};
    struct hook of_child = {0};
    cgm_group parent = full_group(&hook);
    cgm_group child = test_group(parent, CGM_UNLIMITED);

    assert_ok(cgm_add_max_hook(parent, run_hook, &later, 0));
    assert_ok(cgm_add_max_hook(child, run_hook, &of_child, 0));

    void *object = cgm_malloc(child, KIB);

    assert_non_null(object);
    assert_int_equal(hook.call_count, 1);
    assert_int_equal(hook.group, parent);
    assert_int_equal(hook.bytes, KIB);
    assert_int_equal(later.call_count + of_child.call_count, 0);
    assert_int_equal(test_get(parent, CGM_LOCAL_EVENTS_MAX), 1);
    assert_int_equal(test_get(parent, CGM_EVENTS_OOM), 0);
    free(object);
}

static void a_hook_that_declines_runs_once_and_one_that_insists_is_cut_off(void **state)
{
    (void)state;
    struct hook hook = {0};
    cgm_group group = full_group(&hook);

    assert_fails(cgm_malloc(group, 1), NULL, ENOMEM);
    assert_int_equal(hook.call_count, 1);
    hook.answer = 1;
    assert_fails(cgm_malloc(group, 1), NULL, ENOMEM);
    assert_int_equal(hook.call_count, 1 + 16);
    assert_ok(cgm_remove_max_hook(group, run_hook, &hook));
    assert_fails(cgm_malloc(group, 1), NULL, ENOMEM);
    assert_int_equal(hook.call_count, 1 + 16);
    assert_int_equal(test_get(group, CGM_EVENTS_OOM), 3);
}

static void hooks_run_only_after_shrinkers_fall_short(void **state)
{
    (void)state;
    struct hook hook = {0};
    struct cache cache;

    cache_open(&cache, full_group(&hook), KIB, CGM_SHRINK_DIRECT);
    assert_ok(cgm_uncharge(cache.group, 4 * KIB));
    cache_fill(&cache, 64 * KIB);
    assert_int_equal(hook.call_count, 0);
    assert_fails(cgm_malloc(cache.group, 8 * KIB), NULL, ENOMEM);
    assert_int_equal(hook.call_count, 1);
    cache_close(&cache);
}

static void bad_hooks_get_their_own_errors(void **state)
{
    (void)state;
    struct hook hook = {0};
    cgm_group group = full_group(&hook);

    assert_fails(cgm_add_max_hook(group, NULL, NULL, 0), -1, EINVAL);
    assert_fails(cgm_add_max_hook(group, run_hook, NULL, 1), -1, EINVAL);
    assert_fails(cgm_add_max_hook(group, run_hook, &hook, 0), -1, EEXIST);
    assert_fails(cgm_remove_max_hook(group, run_hook, NULL), -1, ESRCH);
    assert_ok(cgm_remove(group));
    assert_fails(cgm_add_max_hook(group, run_hook, &hook, 0), -1, ENOENT);
}

static void count_only_counts_and_allows_but_ancestors_still_refuse(void **state)
{
    (void)state;
    cgm_group parent = test_group(cgm_home(), 2 * MIB);
    struct test_pile pile = {0};
    struct hook hook = {0};
    struct cache cache;

    cache_open(&cache, test_group(parent, MIB), KIB, CGM_SHRINK_DIRECT);
    assert_ok(cgm_write(cache.group, "memory.at_max", "count"));
    assert_ok(cgm_add_max_hook(cache.group, run_hook, &hook, 0));
    cache_fill(&cache, MIB + 10 * KIB);
    assert_int_equal(test_get(cache.group, CGM_EVENTS_MAX), 10);
    test_set(cache.group, CGM_MAX, MIB / 2);
    assert_int_equal(cache.call_count + hook.call_count, 0);
    cache_close(&cache);

    test_pile_fill(&pile, cache.group, KIB);
    assert_int_equal(pile.usable_bytes, 2 * MIB);
    assert_int_equal(test_get(cache.group, CGM_EVENTS_OOM), 0);
    assert_int_equal(test_get(parent, CGM_LOCAL_EVENTS_OOM), 1);
    test_pile_free(&pile);
}

static void overflow_an_aborting_group(void *arg)
{
    cgm_group site = cgm_create(cgm_create(cgm_home(), "fleet", 0), "site", 0);

    (void)arg;
    for (unsigned i = 0; i < 1000; i++)
        test_group(site, CGM_UNLIMITED);

    cgm_group hog = cgm_create(site, "hog", 0);

    test_set(site, CGM_MAX, 100000);
    test_set(site, CGM_AT_MAX, CGM_AT_MAX_ABORT);
    test_require(cgm_charge(hog, 99999) == 0);
    cgm_charge(hog, 77);
}

static void abort_reports_a_bounded_tree_that_shows_the_large_tenant(void **state)
{
    (void)state;
    struct test_child child;

    test_run_child(&child, overflow_an_aborting_group, NULL, TEST_CHILD_TIMEOUT_S);
    assert_child_killed(&child, SIGABRT);
    assert_contains(child.errors, "max  /fleet\n");
    assert_contains(child.errors, "99999         100000  /fleet/site\n");
    assert_contains(child.errors, "99999            max  /fleet/site/hog\n");
    assert_contains(child.errors, "969 more groups are not listed");
    assert_contains(child.errors, "cgmalloc: /fleet/site has no room for 77 bytes");
}

static int note_the_threads_group(cgm_group group, size_t bytes, void *seen)
{
    (void)group;
    (void)bytes;
    *(cgm_group *)seen = cgm_self();
    return 0;
}

static void a_hook_runs_in_the_threads_group_whichever_group_is_charged(void **state)
{
    (void)state;
    cgm_group group = test_group(cgm_home(), KIB);
    cgm_group seen = 0;

    assert_ok(cgm_add_max_hook(group, note_the_threads_group, &seen, 0));
    assert_null(cgm_malloc(group, 2 * KIB));
    assert_int_equal(seen, cgm_home());
}

static void asking_whose_malloc_it_is_leaves_a_full_group_alone(void **state)
{
    (void)state;
    struct hook hook = {0};
    cgm_group group = full_group(&hook);
    int expected = cgm_is_malloc();
    cgm_scope scope = cgm_enter(group);
    int answer = cgm_is_malloc();

    cgm_leave(scope);
    assert_int_equal(answer, expected);
    assert_int_equal(hook.call_count + test_get(group, CGM_EVENTS_MAX), 0);
    assert_int_equal(test_get(group, CGM_PEAK), MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_refusing_groups_hook_can_make_room_and_retry),
        cmocka_unit_test(a_hook_that_declines_runs_once_and_one_that_insists_is_cut_off),
        cmocka_unit_test(hooks_run_only_after_shrinkers_fall_short),
        cmocka_unit_test(bad_hooks_get_their_own_errors),
        cmocka_unit_test(count_only_counts_and_allows_but_ancestors_still_refuse),
        cmocka_unit_test(abort_reports_a_bounded_tree_that_shows_the_large_tenant),
        cmocka_unit_test(a_hook_runs_in_the_threads_group_whichever_group_is_charged),
        cmocka_unit_test(asking_whose_malloc_it_is_leaves_a_full_group_alone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
