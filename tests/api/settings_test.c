/* cgm_set and cgm_get: limits, usage and the peak. */
#include "tests/api/checks.h"

static void a_new_group_is_empty_and_unlimited_whatever_its_slot_held(void **state)
{
    (void)state;
    static const cgm_key zero_at_first[] = {CGM_MIN,  CGM_LOW,     CGM_CURRENT,  CGM_LIVE,
                                            CGM_PEAK, CGM_RESERVE, CGM_EXPLICIT, CGM_EVENTS_OOM};
    cgm_group parent = new_tenant(1 * MIB);

    for (int round = 0; round < 3; round++) {
        cgm_group group = cgm_create(parent, NULL, 0);

        assert_int_equal(test_get(group, CGM_MAX), CGM_UNLIMITED);
        assert_int_equal(test_get(group, CGM_HIGH), CGM_UNLIMITED);
        for (size_t i = 0; i < ARRAY_COUNT(zero_at_first); i++)
            assert_int_equal(test_get(group, zero_at_first[i]), 0);

        free(cgm_malloc(group, 16));
        for (cgm_key key = CGM_MIN; key <= CGM_MAX; key++)
            test_set(group, key, 5);
        test_set(group, CGM_RESERVE, 1);
        assert_refused(cgm_malloc(group, 16));
        assert_ok(cgm_remove(group));
    }
}

static void limits_are_kept_to_the_byte(void **state)
{
    (void)state;
    static const cgm_key keys[] = {CGM_MIN, CGM_LOW, CGM_HIGH, CGM_MAX, CGM_RESERVE};
    static const uint64_t values[] = {0, 1, 4097, ((uint64_t)1 << 40) + 1, CGM_UNLIMITED};

    for (size_t i = 0; i < ARRAY_COUNT(keys); i++) {
        cgm_group group = new_tenant(CGM_UNLIMITED);

        for (size_t j = 0; j < ARRAY_COUNT(values); j++) {
            test_set(group, keys[i], values[j]);
            assert_int_equal(test_get(group, keys[i]), values[j]);
        }
    }
}

static void read_only_and_unknown_keys_are_refused(void **state)
{
    (void)state;
    static const cgm_key read_only[] = {CGM_CURRENT,  CGM_LIVE,       CGM_PERSISTENT,
                                        CGM_EXPLICIT, CGM_EVENTS_OOM, CGM_LOCAL_EVENTS_MAX};
    static const int unknown[] = {0, 31, 63, 127, CGM_RESIDENT_MAX, 1000, -1};
    cgm_group group = new_tenant(CGM_UNLIMITED);
    uint64_t value = 7;

    for (size_t i = 0; i < ARRAY_COUNT(read_only); i++) {
        assert_fails(cgm_set(group, read_only[i], 1), -1, EPERM);
        assert_int_equal(test_get(group, read_only[i]), 0);
    }
    for (size_t i = 0; i < ARRAY_COUNT(unknown); i++) {
        assert_fails(cgm_set(group, (cgm_key)unknown[i], 1), -1, EINVAL);
        assert_fails(cgm_get(group, (cgm_key)unknown[i], &value), -1, EINVAL);
    }
    assert_int_equal(value, 7);
}

static void live_is_usable_sizes_plus_charges_plus_descendants(void **state)
{
    (void)state;
    cgm_group top = new_tenant(CGM_UNLIMITED);
    cgm_group middle = new_child(top);
    cgm_group leaf = new_child(middle);
    void *objects[] = {cgm_malloc(top, 1), cgm_malloc(middle, 700), cgm_malloc(leaf, 30 * MIB + 1)};
    assert_ok(cgm_charge(middle, 3));

    uint64_t expected = malloc_usable_size(objects[2]);
    assert_int_equal(test_live(leaf), expected);
    expected += malloc_usable_size(objects[1]) + 3;
    assert_int_equal(test_live(middle), expected);
    expected += malloc_usable_size(objects[0]);
    assert_int_equal(test_live(top), expected);

    cgm_free_bulk(ARRAY_COUNT(objects), objects);
    assert_int_equal(test_live(top), 3);
}

static void current_lies_between_live_and_max(void **state)
{
    (void)state;
    cgm_group group = new_tenant(1 * MIB);
    struct test_pile pile = {0};

    while (test_pile_add(&pile, group, 16 + pile.count % 3000))
        assert_in_range(test_get(group, CGM_CURRENT), pile.usable_bytes, 1 * MIB);
    assert_true(pile.usable_bytes > 1 * MIB - 4 * KIB);
    test_pile_free(&pile);
}

static void the_peak_outlasts_the_usage_until_it_is_reset(void **state)
{
    (void)state;
    cgm_group parent = new_tenant(CGM_UNLIMITED);
    cgm_group group = new_child(parent);
    void *kept = cgm_malloc(group, 2 * MIB);

    free(cgm_malloc(group, 30 * MIB));
    assert_in_range(test_get(group, CGM_PEAK), 32 * MIB, 33 * MIB);
    assert_in_range(test_get(group, CGM_CURRENT), 2 * MIB, 3 * MIB);

    test_set(group, CGM_PEAK, 12345);
    assert_int_equal(test_get(group, CGM_PEAK), test_get(group, CGM_CURRENT));
    assert_in_range(test_get(parent, CGM_PEAK), 32 * MIB, 33 * MIB);

    free(cgm_malloc(group, 8 * MIB));
    assert_in_range(test_get(group, CGM_PEAK), 10 * MIB, 11 * MIB);
    free(kept);
}

static void a_refused_request_is_no_peak(void **state)
{
    (void)state;
    cgm_group parent = new_tenant(1 * MIB);
    cgm_group group = new_child(parent);

    assert_refused(cgm_malloc(group, 2 * MIB));

    assert_int_equal(test_get(group, CGM_PEAK), 0);
    assert_int_equal(test_get(parent, CGM_PEAK), 0);
}

static void a_max_below_usage_refuses_until_usage_fits(void **state)
{
    (void)state;
    cgm_group parent = new_tenant(CGM_UNLIMITED);
    cgm_group group = new_child(parent);
    void *objects[8];
    for (size_t i = 0; i < ARRAY_COUNT(objects); i++)
        objects[i] = cgm_malloc(group, 64);

    test_set(parent, CGM_MAX, 3 * 64);

    /* The bytes of each free land in a stock, from which they must not be handed out again. */
    for (size_t count = ARRAY_COUNT(objects); count >= 3; count--) {
        assert_int_equal(test_live(parent), count * 64);
        assert_refused(cgm_malloc(group, 16));
        free(objects[count - 1]);
    }
    objects[2] = cgm_malloc(group, 64);
    assert_non_null(objects[2]);
    cgm_free_bulk(3, objects);
}

static void frees_above_max_cannot_be_spent_again(void **state)
{
    (void)state;
    cgm_group group = new_tenant(CGM_UNLIMITED);
    struct test_pile kept = {0};
    struct test_pile freed = {0};
    for (int i = 0; i < 1000; i++)
        assert_true(test_pile_add(&kept, group, 1024) && test_pile_add(&freed, group, 1024));
    test_set(group, CGM_MAX, kept.usable_bytes);

    cgm_scope scope = cgm_enter(group);
    test_pile_free(&freed);
    cgm_group paid = payer();
    cgm_leave(scope);

    assert_int_equal(paid, 0);
    test_pile_free(&kept);
}

static void raising_max_takes_effect_at_once(void **state)
{
    (void)state;
    cgm_group group = new_tenant(0);
    assert_refused(cgm_malloc(group, 16));

    test_set(group, CGM_MAX, 16);

    void *object = cgm_malloc(group, 16);
    assert_non_null(object);
    free(object);
}

static void sizes_as_text_are_public(void **state)
{
    (void)state;
    uint64_t bytes = 0;

    assert_ok(cgm_parse_size("1.5 GiB", &bytes));
    assert_fails(cgm_parse_size("1,5G", &bytes), -1, EINVAL);
    assert_fails(cgm_parse_size("16E", &bytes), -1, ERANGE);
    assert_int_equal(bytes, 1536 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_group_is_empty_and_unlimited_whatever_its_slot_held),
        cmocka_unit_test(limits_are_kept_to_the_byte),
        cmocka_unit_test(read_only_and_unknown_keys_are_refused),
        cmocka_unit_test(live_is_usable_sizes_plus_charges_plus_descendants),
        cmocka_unit_test(current_lies_between_live_and_max),
        cmocka_unit_test(the_peak_outlasts_the_usage_until_it_is_reset),
        cmocka_unit_test(a_refused_request_is_no_peak),
        cmocka_unit_test(a_max_below_usage_refuses_until_usage_fits),
        cmocka_unit_test(frees_above_max_cannot_be_spent_again),
        cmocka_unit_test(raising_max_takes_effect_at_once),
        cmocka_unit_test(sizes_as_text_are_public),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
