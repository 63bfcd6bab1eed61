/* At the limit: the reason for a refusal, the reserve and no-fail scopes. */
#include "tests/api/checks.h"

#define MAX_BYTES (1 * MIB)
#define RESERVE_BYTES (64 * KIB)

static void the_reason_names_the_ancestor_that_refused(void **state)
{
    (void)state;
    cgm_group top = new_tenant(1000);
    cgm_group middle = test_group(top, 2000);
    cgm_group leaf = test_group(middle, 3000);

    assert_refused(cgm_malloc(leaf, 1024));
    assert_refused_by(CGM_REFUSED_BY_MAX, top);

    test_set(top, CGM_MAX, 1 * MIB);
    assert_refused(cgm_malloc(leaf, 2048));
    assert_refused_by(CGM_REFUSED_BY_MAX, middle);

    free(cgm_malloc(leaf, 16));
    assert_refused_by(CGM_REFUSED_BY_MAX, middle);
    assert_int_equal(cgm_last_refusal(NULL), CGM_REFUSED_BY_MAX);
    assert_int_equal(test_live(top), 0);
}

static void the_reason_tells_an_absurd_size_from_one_the_system_lacks(void **state)
{
    (void)state;
    cgm_group group = new_tenant(CGM_UNLIMITED);

    assert_refused(cgm_malloc(group, (size_t)PTRDIFF_MAX + 1));
    assert_refused_by(CGM_REFUSED_BY_SIZE, 0);
    assert_refused(cgm_malloc(group, (size_t)1 << 58));
    assert_refused_by(CGM_REFUSED_BY_OS, 0);
    assert_refused(cgm_calloc(group, (size_t)1 << 40, (size_t)1 << 40));
    assert_refused_by(CGM_REFUSED_BY_SIZE, 0);

    assert_int_equal(test_live(group), 0);
}

static void *be_refused_by_size(void *unused)
{
    cgm_group group = 1;

    test_require(cgm_last_refusal(&group) == CGM_REFUSED_NOTHING && group == 0);
    test_require(cgm_malloc(cgm_home(), SIZE_MAX) == NULL);
    return unused;
}

static void each_thread_has_its_own_last_refusal(void **state)
{
    (void)state;
    cgm_group group = new_tenant(0);
    assert_refused(cgm_malloc(group, 1));

    test_thread_join(test_thread_start(be_refused_by_size, NULL));

    assert_refused_by(CGM_REFUSED_BY_MAX, group);
}

static cgm_group tenant_with_reserve(void)
{
    cgm_group group = new_tenant(MAX_BYTES);

    test_set(group, CGM_RESERVE, RESERVE_BYTES);
    return group;
}

static void the_reserve_is_withheld_until_a_refusal_opens_it(void **state)
{
    (void)state;
    cgm_group parent = tenant_with_reserve();
    cgm_group group = new_child(parent);
    struct test_pile pile = {0};

    test_pile_fill(&pile, group, 16);
    assert_int_equal(pile.usable_bytes, MAX_BYTES - RESERVE_BYTES);
    assert_refused_by(CGM_REFUSED_BY_MAX, parent);

    test_pile_fill(&pile, group, 16);
    assert_int_equal(pile.usable_bytes, MAX_BYTES);
    test_pile_free(&pile);
}

static void the_reserve_closes_at_exactly_twice_its_size_below_max(void **state)
{
    (void)state;
    cgm_group group = tenant_with_reserve();
    assert_ok(cgm_charge(group, MAX_BYTES - RESERVE_BYTES));
    assert_fails(cgm_charge(group, 1), -1, ENOMEM);

    assert_ok(cgm_uncharge(group, RESERVE_BYTES - 1));
    assert_ok(cgm_charge(group, 2 * RESERVE_BYTES - 1));
    assert_int_equal(test_live(group), MAX_BYTES);

    assert_ok(cgm_uncharge(group, 2 * RESERVE_BYTES));
    assert_ok(cgm_charge(group, RESERVE_BYTES));
    assert_fails(cgm_charge(group, 1), -1, ENOMEM);
}

static void freeing_small_objects_closes_the_reserve_every_time(void **state)
{
    (void)state;
    cgm_group group = tenant_with_reserve();
    struct test_pile pile = {0};
    assert_ok(cgm_charge(group, MAX_BYTES - 2 * RESERVE_BYTES));

    for (int round = 0; round < 3; round++) {
        test_pile_fill(&pile, group, 64);
        assert_int_equal(pile.usable_bytes, RESERVE_BYTES);
        assert_true(test_pile_add(&pile, group, 64));
        test_pile_free(&pile);
    }
}

static void a_refusal_far_below_max_leaves_the_reserve_closed(void **state)
{
    (void)state;
    cgm_group group = tenant_with_reserve();
    struct test_pile pile = {0};

    assert_refused(cgm_malloc(group, MAX_BYTES));
    assert_refused(cgm_malloc(group, MAX_BYTES));

    test_pile_fill(&pile, group, 1024);
    assert_int_equal(pile.usable_bytes, MAX_BYTES - RESERVE_BYTES);
    test_pile_free(&pile);
}

static void raising_max_closes_an_open_reserve(void **state)
{
    (void)state;
    cgm_group group = tenant_with_reserve();
    assert_ok(cgm_charge(group, MAX_BYTES - RESERVE_BYTES));
    assert_fails(cgm_charge(group, 1), -1, ENOMEM);

    test_set(group, CGM_MAX, 2 * MAX_BYTES);

    assert_fails(cgm_charge(group, MAX_BYTES + 1), -1, ENOMEM);
    assert_ok(cgm_charge(group, MAX_BYTES));
}

static void a_reserve_larger_than_max_does_not_lift_the_limit(void **state)
{
    (void)state;
    cgm_group group = new_tenant(1024);
    test_set(group, CGM_RESERVE, CGM_UNLIMITED - 1);

    assert_refused(cgm_malloc(group, 16));
    assert_refused(cgm_malloc(group, 2048));
    assert_refused(cgm_malloc(group, 2048));
}

static void a_reserve_as_large_as_max_opens_in_an_empty_group(void **state)
{
    (void)state;
    cgm_group group = new_tenant(1024);
    test_set(group, CGM_RESERVE, 1024);

    assert_fails(cgm_charge(group, 16), -1, ENOMEM);
    assert_ok(cgm_charge(group, 1024));
    assert_fails(cgm_charge(group, 1), -1, ENOMEM);
}

static void a_nofail_scope_is_charged_past_every_max(void **state)
{
    (void)state;
    cgm_group parent = new_tenant(0);
    cgm_group group = test_group(parent, 0);
    void *given = malloc(64);

    cgm_scope outer = cgm_enter(group);
    cgm_scope nofail = cgm_enter_nofail();
    void *objects[] = {malloc(64), cgm_realloc(malloc(16), 1 * MIB), cgm_malloc(group, 64), given};
    int transferred = cgm_transfer(given, group);
    int charged = cgm_charge(group, 5);
    cgm_leave(nofail);
    cgm_group paid_afterwards = payer();
    cgm_leave(outer);

    assert_int_equal(transferred, 0);
    assert_int_equal(charged, 0);
    assert_int_equal(paid_afterwards, 0);
    assert_int_equal(test_live(parent), 1 * MIB + 3 * 64 + 5);
    cgm_free_bulk(ARRAY_COUNT(objects), objects);
    assert_int_equal(test_live(parent), 5);
}

static void what_a_nofail_scope_freed_cannot_be_spent_after_it(void **state)
{
    (void)state;
    cgm_group group = new_tenant(0);

    cgm_scope outer = cgm_enter(group);
    cgm_scope nofail = cgm_enter_nofail();
    cgm_group paid_inside = payer();
    cgm_leave(nofail);
    cgm_group paid_afterwards = payer();
    cgm_leave(outer);

    assert_int_equal(paid_inside, group);
    assert_int_equal(paid_afterwards, 0);
}

static void a_forced_charge_closes_the_stocks_under_every_max_that_it_passes(void **state)
{
    (void)state;
    cgm_group parent = new_tenant(MAX_BYTES);
    cgm_group forced = test_group(parent, 0);
    cgm_group sibling = new_child(parent);
    free(cgm_malloc(sibling, 16));

    cgm_scope scope = cgm_enter_nofail();
    assert_ok(cgm_charge(forced, 2 * MAX_BYTES));
    cgm_leave(scope);

    assert_refused(cgm_malloc(sibling, 16));
}

static void a_counted_charge_closes_the_stocks_under_the_next_max(void **state)
{
    (void)state;
    cgm_group parent = new_tenant(MAX_BYTES);
    cgm_group counted = test_group(parent, 0);
    cgm_group sibling = new_child(parent);
    test_set(counted, CGM_AT_MAX, CGM_AT_MAX_COUNT);
    free(cgm_malloc(sibling, 16));

    assert_ok(cgm_charge(counted, MAX_BYTES));

    assert_refused(cgm_malloc(sibling, 16));
}

static void nofail_lasts_through_inner_scopes_and_switches(void **state)
{
    (void)state;
    cgm_group full = new_tenant(0);
    cgm_scope outer = cgm_enter_nofail();

    cgm_scope entered = cgm_enter(full);
    assert_int_equal(payer(), full);
    cgm_leave(cgm_enter_nofail());
    assert_int_equal(payer(), full);
    cgm_leave(entered);
    assert_ok(cgm_switch(full));
    assert_int_equal(payer(), full);
    assert_ok(cgm_switch(cgm_home()));

    cgm_leave(outer);
    assert_refused(cgm_malloc(full, 16));
}

static void *allocate_in(void *group)
{
    return cgm_malloc(*(cgm_group *)group, 16);
}

static void nofail_covers_neither_new_threads_nor_impossible_sizes(void **state)
{
    (void)state;
    cgm_group full = new_tenant(0);
    cgm_scope scope = cgm_enter_nofail();
    free(cgm_malloc(full, 4096));

    assert_null(test_thread_join(test_thread_start(allocate_in, &full)));
    assert_refused(cgm_malloc(full, SIZE_MAX));

    cgm_leave(scope);
}

static void setting_the_reserve_withholds_it_again(void **state)
{
    (void)state;
    cgm_group group = tenant_with_reserve();
    assert_ok(cgm_charge(group, MAX_BYTES - RESERVE_BYTES));
    assert_fails(cgm_charge(group, 1), -1, ENOMEM);

    test_set(group, CGM_RESERVE, RESERVE_BYTES);

    assert_fails(cgm_charge(group, 1), -1, ENOMEM);
    assert_ok(cgm_charge(group, RESERVE_BYTES));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_reason_names_the_ancestor_that_refused),
        cmocka_unit_test(the_reason_tells_an_absurd_size_from_one_the_system_lacks),
        cmocka_unit_test(each_thread_has_its_own_last_refusal),
        cmocka_unit_test(the_reserve_is_withheld_until_a_refusal_opens_it),
        cmocka_unit_test(the_reserve_closes_at_exactly_twice_its_size_below_max),
        cmocka_unit_test(freeing_small_objects_closes_the_reserve_every_time),
        cmocka_unit_test(a_refusal_far_below_max_leaves_the_reserve_closed),
        cmocka_unit_test(raising_max_closes_an_open_reserve),
        cmocka_unit_test(a_reserve_larger_than_max_does_not_lift_the_limit),
        cmocka_unit_test(a_nofail_scope_is_charged_past_every_max),
        cmocka_unit_test(what_a_nofail_scope_freed_cannot_be_spent_after_it),
        cmocka_unit_test(a_forced_charge_closes_the_stocks_under_every_max_that_it_passes),
        cmocka_unit_test(a_counted_charge_closes_the_stocks_under_the_next_max),
        cmocka_unit_test(nofail_lasts_through_inner_scopes_and_switches),
        cmocka_unit_test(nofail_covers_neither_new_threads_nor_impossible_sizes),
        cmocka_unit_test(a_reserve_as_large_as_max_opens_in_an_empty_group),
        cmocka_unit_test(setting_the_reserve_withholds_it_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
