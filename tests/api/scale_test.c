/* Many tenants: what they cost in memory and in updates of shared counters. */
#include "tests/api/checks.h"

static cgm_group groups[100000];

static void a_hundred_thousand_groups(void *unused)
{
    (void)unused;
    cgm_group parent = new_tenant(CGM_UNLIMITED);
    struct test_pile pile = {0};
    char name[32];
    memset(groups, 0, sizeof(groups));
    size_t rss_bytes = test_rss_bytes();

    for (size_t i = 0; i < ARRAY_COUNT(groups); i++) {
        snprintf(name, sizeof(name), "tenant-%zu", i);
        groups[i] = cgm_create(parent, name, 0);
        test_set(groups[i], CGM_MAX, 32);
    }
    if (test_rss_is_ours())
        assert_in_range(test_rss_bytes(), 0, rss_bytes + ARRAY_COUNT(groups) * 512);

    cgm_group walked = 0;
    for (size_t i = 0; i < ARRAY_COUNT(groups); i++) {
        snprintf(name, sizeof(name), "tenant-%zu", i);
        walked = cgm_next_child(parent, walked);
        assert_int_equal(walked, groups[i]);
        assert_int_equal(cgm_find(parent, name), groups[i]);
        test_pile_fill(&pile, groups[i], 16);
    }
    assert_int_equal(test_live(parent), ARRAY_COUNT(groups) * 32);

    /* Removing while walking must not cost a search from the first child each time. */
    for (walked = 0; (walked = cgm_next_child(parent, walked)) != 0;)
        assert_ok(cgm_remove(walked));
    test_pile_free(&pile);
    assert_int_equal(test_live(parent), 0);
    assert_int_equal(test_stat(parent, "nr_dying_descendants"), 0);
    assert_ok(cgm_remove(parent));
}

static void a_thousand_small_tenants(void *unused)
{
    (void)unused;
    struct test_pile pile = {0};
    uint64_t random = test_seed();
    cgm_group parent = new_tenant(CGM_UNLIMITED);
    size_t rss_bytes = test_rss_bytes();

    for (int tenant = 0; tenant < 1000; tenant++) {
        cgm_group group = test_group(parent, 1 * MIB);

        for (int i = 0; i < 20; i++) {
            size_t size = 16 + test_random_below(&random, 8 * KIB - 15);

            assert_true(test_pile_add(&pile, group, size));
            memset((char *)pile.top + sizeof(void *), 1, size - sizeof(void *));
        }
    }

    assert_int_equal(test_live(parent), pile.usable_bytes);
    if (test_rss_is_ours())
        assert_in_range(test_rss_bytes() - rss_bytes, 0, pile.usable_bytes * 115 / 100);
}

static void run_life_cycles(cgm_group parent, int count)
{
    for (int i = 0; i < count; i++) {
        cgm_group group = cgm_create(parent, NULL, 0);
        cgm_scope scope = cgm_enter(group);
        void *object = malloc((size_t)16 << i % 11);

        cgm_leave(scope);
        assert_true(scope != 0 && object != NULL);
        assert_ok(cgm_remove(group));
        free(object);
    }
}

static void a_million_life_cycles(void *unused)
{
    (void)unused;
    cgm_group parent = new_tenant(1 * MIB);
    run_life_cycles(parent, 20000);
    size_t rss_bytes = test_rss_bytes();

    if (test_rss_is_ours()) {
        run_life_cycles(parent, 1000000);
        assert_in_range(test_rss_bytes(), 0, rss_bytes + 512 * KIB);
    }

    assert_int_equal(test_live(parent), 0);
    assert_int_equal(test_stat(parent, "nr_dying_descendants"), 0);
}

/* In a process of its own, no memory that another test freed can hide the cost. */
static void run_alone(void (*run)(void *))
{
    assert_passes_in_a_child(run, NULL);
}

static void a_hundred_thousand_groups_work_and_take_512_bytes_each(void **state)
{
    (void)state;
    run_alone(a_hundred_thousand_groups);
}

static void a_thousand_small_tenants_take_little_more_than_their_live_bytes(void **state)
{
    (void)state;
    run_alone(a_thousand_small_tenants);
}

static void a_million_groups_come_and_go_with_flat_rss(void **state)
{
    (void)state;
    run_alone(a_million_life_cycles);
}

static void alternating_tenants_do_not_reach_the_counters(void **state)
{
    (void)state;
    cgm_group tenants[] = {new_tenant(64 * MIB), new_tenant(64 * MIB), new_tenant(64 * MIB)};
    void *previous = NULL;
    uint64_t updates_before = test_process_get(CGM_COUNTER_UPDATES);

    /* Each turn frees the object of the tenant before. */
    for (size_t turn = 0; turn < 100000; turn++) {
        cgm_scope scope = cgm_enter(tenants[turn % ARRAY_COUNT(tenants)]);

        free(previous);
        previous = malloc(256);
        cgm_leave(scope);
    }

    assert_in_range(test_process_get(CGM_COUNTER_UPDATES) - updates_before, 1, 100);
    free(previous);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hundred_thousand_groups_work_and_take_512_bytes_each),
        cmocka_unit_test(a_thousand_small_tenants_take_little_more_than_their_live_bytes),
        cmocka_unit_test(a_million_groups_come_and_go_with_flat_rss),
        cmocka_unit_test(alternating_tenants_do_not_reach_the_counters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
