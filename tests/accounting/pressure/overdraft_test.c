/* Going past max, but not without bound: no-fail scopes and the overdraw policy. */
#include "tests/accounting/pressure/cache.h"

static cgm_group overdrawing_group(cgm_group parent, uint64_t max_bytes, uint64_t overdraft_bytes)
{
    cgm_group group = test_group(parent, max_bytes);

    test_set(group, CGM_OVERDRAFT, overdraft_bytes);
    assert_ok(cgm_write(group, "memory.at_max", "overdraw"));
    return group;
}

static void assert_refused_by(cgm_group group)
{
    cgm_group refuser;

    assert_int_equal(cgm_last_refusal(&refuser), CGM_REFUSED_BY_MAX);
    assert_int_equal(refuser, group);
}

static void a_nofail_scope_stops_at_the_overdraft(void **state)
{
    (void)state;
    cgm_group group = test_group(cgm_home(), MIB);
    struct test_pile pile = {0};

    assert_int_equal(test_get(group, CGM_OVERDRAFT), CGM_UNLIMITED);
    assert_ok(cgm_write(group, "memory.overdraft", "256K"));
    test_set(group, CGM_RESERVE, 64 * KIB);

    cgm_scope nofail = cgm_enter_nofail();

    test_pile_fill(&pile, group, KIB);
    cgm_leave(nofail);
    assert_int_equal(pile.usable_bytes, MIB + 256 * KIB);
    assert_refused_by(group);
    assert_int_equal(test_get(group, CGM_EVENTS_OOM), 1);
    test_pile_free(&pile);
}

static void an_ancestors_overdraft_bounds_a_child_that_has_no_bound(void **state)
{
    (void)state;
    cgm_group parent = test_group(cgm_home(), 2 * MIB);
    struct test_pile pile = {0};

    test_set(parent, CGM_OVERDRAFT, 0);

    cgm_scope nofail = cgm_enter_nofail();

    test_pile_fill(&pile, test_group(parent, MIB), 16 * KIB);
    cgm_leave(nofail);
    assert_int_equal(pile.usable_bytes, 2 * MIB);
    assert_refused_by(parent);
    test_pile_free(&pile);
}

static void an_overdraft_alone_lets_nothing_past_max(void **state)
{
    (void)state;
    cgm_group group = test_group(cgm_home(), MIB);

    test_set(group, CGM_OVERDRAFT, MIB);
    assert_fails(cgm_charge(group, MIB + 1), -1, ENOMEM);
}

static void overdraw_allows_the_overdraft_and_says_when_it_is_used(void **state)
{
    (void)state;
    cgm_group group = overdrawing_group(cgm_home(), MIB, MIB);
    cgm_group task = test_group(group, CGM_UNLIMITED);
    struct test_pile pile = {0};

    while (cgm_is_over(task) == 0)
        assert_true(test_pile_add(&pile, task, KIB));
    assert_int_equal(pile.usable_bytes, MIB + KIB);
    assert_int_equal(cgm_is_over(group), 1);
    assert_int_equal(cgm_is_over(cgm_home()), 0);
    assert_int_equal(test_get(group, CGM_EVENTS_OOM), 0);

    test_pile_fill(&pile, task, KIB);
    assert_int_equal(pile.usable_bytes, 2 * MIB);
    assert_refused_by(group);
    test_pile_free(&pile);
    assert_int_equal(cgm_is_over(task), 0);
    assert_ok(cgm_remove(task));
    assert_fails(cgm_is_over(task), -1, ENOENT);
}

static void overdraw_does_not_pass_an_ancestor_that_refuses(void **state)
{
    (void)state;
    cgm_group parent = test_group(cgm_home(), 2 * MIB);
    cgm_group group = overdrawing_group(parent, MIB, CGM_UNLIMITED);

    assert_ok(cgm_charge(group, 2 * MIB));
    assert_fails(cgm_charge(group, 1), -1, ENOMEM);
    assert_refused_by(parent);
}

static int count_hook(cgm_group group, size_t bytes, void *count)
{
    count_call(group, bytes, count);
    return 0;
}

static void every_levels_shrinkers_and_hooks_come_before_its_overdraft(void **state)
{
    (void)state;
    cgm_group parent = overdrawing_group(cgm_home(), 2 * MIB, MIB);
    cgm_group child = overdrawing_group(parent, KIB, CGM_UNLIMITED);
    atomic_uint hook_count = 0;
    struct cache cache;

    cache_open(&cache, test_group(parent, CGM_UNLIMITED), KIB, CGM_SHRINK_DIRECT);
    cache_fill(&cache, 2 * MIB);
    assert_ok(cgm_add_max_hook(child, count_hook, &hook_count, 0));

    assert_ok(cgm_charge(child, MIB));

    assert_int_equal(hook_count, 1);
    assert_int_equal(cgm_is_over(parent), 0);
    assert_int_equal(test_get(parent, CGM_LOCAL_EVENTS_MAX), 1);
    cache_close(&cache);
    assert_ok(cgm_kill(parent));
}

static void the_largest_values_do_not_wrap(void **state)
{
    (void)state;
    cgm_group group = overdrawing_group(cgm_home(), MIB, CGM_UNLIMITED - 1);

    assert_ok(cgm_charge(group, 2 * MIB));
    assert_fails(cgm_charge(group, PTRDIFF_MAX), -1, ENOMEM);
    assert_int_equal(cgm_last_refusal(NULL), CGM_REFUSED_BY_SIZE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_nofail_scope_stops_at_the_overdraft),
        cmocka_unit_test(an_ancestors_overdraft_bounds_a_child_that_has_no_bound),
        cmocka_unit_test(an_overdraft_alone_lets_nothing_past_max),
        cmocka_unit_test(overdraw_allows_the_overdraft_and_says_when_it_is_used),
        cmocka_unit_test(overdraw_does_not_pass_an_ancestor_that_refuses),
        cmocka_unit_test(every_levels_shrinkers_and_hooks_come_before_its_overdraft),
        cmocka_unit_test(the_largest_values_do_not_wrap),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
