/* realloc keeps the owner and charges it the difference. */
#include "tests/api/checks.h"

static const size_t sizes[] = EACH_KIND_OF_SIZE;

static void for_each_small_and_larger(void (*check)(size_t small_bytes, size_t large_bytes))
{
    for (size_t small = 0; small < ARRAY_COUNT(sizes); small++) {
        for (size_t large = small + 1; large < ARRAY_COUNT(sizes); large++)
            check(sizes[small], sizes[large]);
    }
    check(20 * MIB, 24 * MIB);
}

static void resize_from_a_full_group(size_t small_bytes, size_t large_bytes)
{
    cgm_group owner = new_tenant(CGM_UNLIMITED);
    cgm_group full = new_tenant(0);
    void *object = cgm_malloc(owner, small_bytes);

    for (int step = 0; step < 2; step++) {
        cgm_scope scope = cgm_enter(full);
        object = realloc(object, step == 0 ? large_bytes : small_bytes);
        cgm_leave(scope);

        assert_int_equal(cgm_owner(object), owner);
        assert_int_equal(test_live(owner), malloc_usable_size(object));
        assert_int_equal(test_live(full), 0);
    }
    free(object);
}

static void the_owner_pays_whichever_group_resizes(void **state)
{
    (void)state;
    for_each_small_and_larger(resize_from_a_full_group);
}

static void grow_to_the_limit(size_t small_bytes, size_t large_bytes)
{
    cgm_group group = new_tenant(large_bytes - 1);
    void *object = cgm_malloc(group, small_bytes);
    memset(object, 7, small_bytes);

    assert_refused(cgm_realloc(object, large_bytes));
    assert_refused_by(CGM_REFUSED_BY_MAX, group);
    assert_int_equal(test_live(group), small_bytes);

    test_set(group, CGM_MAX, large_bytes);
    object = cgm_realloc(object, large_bytes);
    assert_non_null(object);
    assert_true(all_bytes_are(object, small_bytes, 7));
    assert_int_equal(test_live(group), large_bytes);
    assert_int_equal(test_get(group, CGM_PEAK), large_bytes);
    free(object);
}

static void growth_needs_room_for_the_difference_and_no_more(void **state)
{
    (void)state;
    for_each_small_and_larger(grow_to_the_limit);
}

static void shrink_above_the_limit(size_t small_bytes, size_t large_bytes)
{
    cgm_group group = new_tenant(CGM_UNLIMITED);
    void *object = cgm_malloc(group, large_bytes);
    memset(object, 7, small_bytes);
    test_set(group, CGM_MAX, 0);

    object = realloc(object, small_bytes);

    assert_non_null(object);
    assert_true(all_bytes_are(object, small_bytes, 7));
    assert_int_equal(test_live(group), malloc_usable_size(object));
    if (small_bytes < large_bytes / 4)
        assert_true(malloc_usable_size(object) < large_bytes / 2);
    free(object);
}

static void shrinking_succeeds_above_the_limit_and_gives_bytes_back(void **state)
{
    (void)state;
    for_each_small_and_larger(shrink_above_the_limit);
}

static void growing_within_the_usable_size_needs_no_room(void **state)
{
    (void)state;
    for (size_t i = 0; i < ARRAY_COUNT(sizes); i++) {
        cgm_group group = new_tenant(CGM_UNLIMITED);
        void *object = cgm_malloc(group, sizes[i] - 5);
        test_set(group, CGM_MAX, 0);

        object = realloc(object, sizes[i]);

        assert_non_null(object);
        assert_int_equal(test_live(group), sizes[i]);
        free(object);
    }
}

static void a_buffer_grown_in_small_steps_reaches_the_limit(void **state)
{
    (void)state;
    cgm_group group = new_tenant(24 * MIB);
    void *object = cgm_malloc(group, 4 * KIB);

    for (size_t size = 4 * KIB; size <= 24 * MIB; size += 4 * KIB) {
        object = cgm_realloc(object, size);
        assert_non_null(object);
        assert_int_equal(test_live(group), malloc_usable_size(object));
    }
    assert_refused(cgm_realloc(object, 24 * MIB + 1));
    free(object);
}

static void an_object_of_a_removed_group_grows_under_the_survivors_limit(void **state)
{
    (void)state;
    cgm_group parent = new_tenant(4 * KIB);
    cgm_group group = test_group(parent, 64);
    void *object = cgm_malloc(group, 64);
    assert_ok(cgm_remove(group));

    object = cgm_realloc(object, 4 * KIB);

    assert_int_equal(cgm_owner(object), parent);
    assert_refused(cgm_realloc(object, 4 * KIB + 1));
    assert_refused_by(CGM_REFUSED_BY_MAX, parent);
    free(object);
    assert_int_equal(test_live(parent), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_owner_pays_whichever_group_resizes),
        cmocka_unit_test(growth_needs_room_for_the_difference_and_no_more),
        cmocka_unit_test(shrinking_succeeds_above_the_limit_and_gives_bytes_back),
        cmocka_unit_test(growing_within_the_usable_size_needs_no_room),
        cmocka_unit_test(a_buffer_grown_in_small_steps_reaches_the_limit),
        cmocka_unit_test(an_object_of_a_removed_group_grows_under_the_survivors_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
