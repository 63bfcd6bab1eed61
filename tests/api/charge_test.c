/* Explicit charges, for memory that is not ours. */
#include "tests/api/checks.h"

static void charges_and_objects_share_one_budget_to_the_byte(void **state)
{
    (void)state;
    cgm_group parent = new_tenant(1001);
    cgm_group group = new_child(parent);
    void *object = cgm_malloc(group, 512);

    assert_fails(cgm_charge(group, 490), -1, ENOMEM);
    assert_refused_by(CGM_REFUSED_BY_MAX, parent);
    assert_ok(cgm_charge(group, 489));
    assert_refused(cgm_malloc(group, 1));
    assert_int_equal(test_live(parent), 1001);
    assert_int_equal(test_get(group, CGM_EXPLICIT), 489);
    assert_int_equal(test_get(parent, CGM_EXPLICIT), 489);

    assert_ok(cgm_uncharge(group, 400));
    assert_ok(cgm_uncharge(group, 89));
    assert_int_equal(test_live(parent), 512);
    assert_int_equal(test_get(parent, CGM_EXPLICIT), 0);
    free(object);
}

static void only_what_was_charged_to_that_very_group_can_be_uncharged(void **state)
{
    (void)state;
    cgm_group parent = new_tenant(CGM_UNLIMITED);
    cgm_group group = new_child(parent);
    void *object = cgm_malloc(group, 1024);
    assert_fails(cgm_uncharge(group, 1), -1, ERANGE);
    assert_ok(cgm_charge(group, 100));

    assert_fails(cgm_uncharge(group, 101), -1, ERANGE);
    assert_fails(cgm_uncharge(group, SIZE_MAX), -1, ERANGE);
    assert_fails(cgm_uncharge(parent, 100), -1, ERANGE);

    assert_int_equal(test_live(parent), 1124);
    assert_ok(cgm_uncharge(group, 100));
    free(object);
}

static void zero_bytes_always_fit(void **state)
{
    (void)state;
    cgm_group group = new_tenant(0);

    assert_ok(cgm_uncharge(group, 0));
    assert_ok(cgm_charge(group, 0));

    assert_int_equal(test_live(group), 0);
}

static void a_charge_may_be_larger_than_the_machine(void **state)
{
    (void)state;
    const size_t petabyte = (size_t)1 << 50;
    cgm_group group = new_tenant(petabyte);

    assert_ok(cgm_charge(group, petabyte));
    assert_int_equal(test_live(group), petabyte);
    assert_fails(cgm_charge(group, 1), -1, ENOMEM);
    assert_ok(cgm_uncharge(group, petabyte));
    assert_int_equal(test_live(group), 0);
}

static void charges_never_wrap_a_counter_around(void **state)
{
    (void)state;
    const size_t huge = (size_t)1 << 60;
    cgm_group group = new_tenant(CGM_UNLIMITED);
    size_t accepted = 0;

    assert_fails(cgm_charge(group, SIZE_MAX), -1, ENOMEM);
    assert_refused_by(CGM_REFUSED_BY_SIZE, 0);

    cgm_scope scope = cgm_enter_nofail();
    while (accepted < 16 && cgm_charge(group, huge) == 0)
        accepted++;
    cgm_leave(scope);

    assert_in_range(accepted, 0, 15);
    assert_int_equal(test_live(group), accepted * huge);
    while (accepted-- > 0)
        assert_ok(cgm_uncharge(group, huge));
    assert_int_equal(test_live(group), 0);
}

static void a_removed_groups_handle_uncharges_until_its_charges_are_gone(void **state)
{
    (void)state;
    cgm_group top = new_tenant(CGM_UNLIMITED);
    cgm_group middle = new_child(top);
    cgm_group group = new_child(middle);
    assert_ok(cgm_charge(group, 100));
    assert_ok(cgm_remove(group));
    assert_ok(cgm_remove(middle));
    assert_int_equal(test_live(top), 100);

    assert_fails(cgm_charge(group, 1), -1, ENOENT);
    assert_fails(cgm_uncharge(group, 101), -1, ERANGE);
    assert_ok(cgm_uncharge(group, 60));
    assert_int_equal(test_live(top), 40);
    assert_ok(cgm_uncharge(group, 40));

    assert_fails(cgm_uncharge(group, 1), -1, ENOENT);
    assert_int_equal(test_live(top), 0);
    assert_int_equal(test_stat(top, "nr_dying_descendants"), 0);
}

#define RACED_BYTES 20000

static void *uncharge_until_refused(void *group)
{
    uintptr_t count = 0;

    while (cgm_uncharge(*(cgm_group *)group, 1) == 0)
        count++;
    test_require(errno == ERANGE);
    return (void *)count;
}

static void racing_threads_uncharge_each_byte_once(void **state)
{
    (void)state;
    cgm_group group = new_tenant(CGM_UNLIMITED);
    pthread_t threads[4];
    uintptr_t total = 0;
    assert_ok(cgm_charge(group, RACED_BYTES));

    for (size_t i = 0; i < ARRAY_COUNT(threads); i++)
        threads[i] = test_thread_start(uncharge_until_refused, &group);
    for (size_t i = 0; i < ARRAY_COUNT(threads); i++)
        total += (uintptr_t)test_thread_join(threads[i]);

    assert_int_equal(total, RACED_BYTES);
    assert_int_equal(test_live(group), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(charges_and_objects_share_one_budget_to_the_byte),
        cmocka_unit_test(only_what_was_charged_to_that_very_group_can_be_uncharged),
        cmocka_unit_test(zero_bytes_always_fit),
        cmocka_unit_test(a_charge_may_be_larger_than_the_machine),
        cmocka_unit_test(charges_never_wrap_a_counter_around),
        cmocka_unit_test(a_removed_groups_handle_uncharges_until_its_charges_are_gone),
        cmocka_unit_test(racing_threads_uncharge_each_byte_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
