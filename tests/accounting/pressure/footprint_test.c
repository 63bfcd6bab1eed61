/* What a group does at its footprint.max. Large objects make the figures exact. */
#include "tests/accounting/pressure/cache.h"

#include <signal.h>

#define LIMIT_BYTES (8 * MIB)
#define BLOCK_BYTES (256 * KIB)

static cgm_group limited_group(void)
{
    cgm_group group = test_group(cgm_home(), CGM_UNLIMITED);

    test_require(cgm_write(group, "memory.footprint.max", "8M") == 0);
    return group;
}

static void a_refusal_names_the_limit_and_counts_events(void **state)
{
    (void)state;
    cgm_group group = limited_group();
    struct test_pile pile = {0};
    cgm_group refuser;

    assert_ok(cgm_charge(group, LIMIT_BYTES));
    test_pile_fill(&pile, test_group(group, CGM_UNLIMITED), BLOCK_BYTES);

    assert_int_equal(cgm_last_refusal(&refuser), CGM_REFUSED_BY_FOOTPRINT);
    assert_int_equal(refuser, group);
    assert_int_equal(pile.usable_bytes, LIMIT_BYTES);
    assert_int_equal(test_get(group, CGM_FOOTPRINT), LIMIT_BYTES);
    assert_int_equal(test_get(group, CGM_LOCAL_EVENTS_MAX), 1);
    assert_int_equal(test_get(group, CGM_LOCAL_EVENTS_OOM), 1);
    test_pile_free(&pile);
}

static void direct_shrinkers_keep_a_cache_under_it(void **state)
{
    (void)state;
    static const size_t sizes[] = {64, 4000, BLOCK_BYTES};

    for (size_t i = 0; i < ARRAY_COUNT(sizes); i++) {
        struct cache cache;

        cache_open(&cache, limited_group(), sizes[i], CGM_SHRINK_DIRECT);
        cache_fill(&cache, 2 * LIMIT_BYTES);
        assert_in_range(test_get(cache.group, CGM_FOOTPRINT), LIMIT_BYTES * 7 / 8, LIMIT_BYTES);
        cache_close(&cache);
    }
}

static int double_the_limit(cgm_group group, size_t bytes, void *arg)
{
    (void)bytes;
    (void)arg;
    return cgm_set(group, CGM_FOOTPRINT_MAX, 2 * test_get(group, CGM_FOOTPRINT_MAX)) == 0;
}

static void a_hook_can_raise_it(void **state)
{
    (void)state;
    cgm_group group = limited_group();

    assert_ok(cgm_add_max_hook(group, double_the_limit, NULL, 0));

    void *object = cgm_malloc(group, 3 * LIMIT_BYTES);

    assert_non_null(object);
    assert_int_equal(test_get(group, CGM_FOOTPRINT_MAX), 4 * LIMIT_BYTES);
    free(object);
}

static void the_overdraft_applies_to_it(void **state)
{
    (void)state;
    cgm_group group = limited_group();
    struct test_pile pile = {0};

    test_set(group, CGM_AT_MAX, CGM_AT_MAX_OVERDRAW);
    test_set(group, CGM_OVERDRAFT, MIB);
    test_pile_fill(&pile, group, BLOCK_BYTES);
    assert_int_equal(pile.usable_bytes, LIMIT_BYTES + MIB);
    assert_int_equal(cgm_is_over(group), 1);
    test_pile_free(&pile);
    assert_int_equal(cgm_is_over(group), 0);
}

static void pass_an_aborting_limit(void *arg)
{
    cgm_group group = limited_group();

    (void)arg;
    test_set(group, CGM_AT_MAX, CGM_AT_MAX_ABORT);
    free(cgm_malloc(group, 2 * LIMIT_BYTES));
}

static void an_abort_says_which_limit_it_was(void **state)
{
    (void)state;
    struct test_child child;

    test_run_child(&child, pass_an_aborting_limit, NULL, TEST_CHILD_TIMEOUT_S);
    assert_child_killed(&child, SIGABRT);
    assert_contains(child.errors, "no room for 16777216 bytes under its memory.footprint.max");
}

static void a_limit_below_present_use_reclaims_and_then_refuses(void **state)
{
    (void)state;
    struct test_pile pile = {0};
    struct cache cache;

    cache_open(&cache, limited_group(), BLOCK_BYTES, 0);
    cache_fill(&cache, 4 * MIB);
    assert_true(test_pile_add(&pile, cache.group, MIB));

    test_set(cache.group, CGM_FOOTPRINT_MAX, 3 * MIB);
    assert_int_equal(test_get(cache.group, CGM_FOOTPRINT), 3 * MIB);
    test_set(cache.group, CGM_FOOTPRINT_MAX, 0);
    assert_int_equal(test_get(cache.group, CGM_FOOTPRINT), MIB);
    assert_fails(cgm_malloc(cache.group, 1), NULL, ENOMEM);
    cache_close(&cache);
    test_pile_free(&pile);
}

static void bad_values_get_the_errors_of_max_and_change_nothing(void **state)
{
    (void)state;
    static const char *const files[] = {"memory.max", "memory.footprint.max", "memory.overdraft"};
    cgm_group group = limited_group();
    char text[32];

    for (size_t i = 0; i < ARRAY_COUNT(files); i++) {
        assert_ok(cgm_write(group, files[i], " 1.5 MiB\n"));
        assert_fails(cgm_write(group, files[i], "-1"), -1, EINVAL);
        assert_fails(cgm_write(group, files[i], ""), -1, EINVAL);
        assert_fails(cgm_write(group, files[i], "99999999999T"), -1, ERANGE);
        cgm_read(group, files[i], text, sizeof(text));
        assert_string_equal(text, "1572864\n");
    }
    assert_fails(cgm_write(group, "memory.footprint", "1M"), -1, EPERM);
    assert_fails(cgm_write(group, "memory.inherit", "2"), -1, EINVAL);
}

static void a_new_group_in_a_used_slot_has_the_defaults(void **state)
{
    (void)state;
    cgm_group group = limited_group();

    test_set(group, CGM_OVERDRAFT, 1);
    test_set(group, CGM_INHERIT, 0);
    assert_ok(cgm_kill(group));
    group = test_group(cgm_home(), CGM_UNLIMITED);
    assert_int_equal(test_get(group, CGM_FOOTPRINT_MAX), CGM_UNLIMITED);
    assert_int_equal(test_get(group, CGM_OVERDRAFT), CGM_UNLIMITED);
    assert_int_equal(test_get(group, CGM_INHERIT), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_refusal_names_the_limit_and_counts_events),
        cmocka_unit_test(direct_shrinkers_keep_a_cache_under_it),
        cmocka_unit_test(a_hook_can_raise_it),
        cmocka_unit_test(the_overdraft_applies_to_it),
        cmocka_unit_test(an_abort_says_which_limit_it_was),
        cmocka_unit_test(a_limit_below_present_use_reclaims_and_then_refuses),
        cmocka_unit_test(bad_values_get_the_errors_of_max_and_change_nothing),
        cmocka_unit_test(a_new_group_in_a_used_slot_has_the_defaults),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
