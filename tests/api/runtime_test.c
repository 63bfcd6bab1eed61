/* The calls on which a language's allocator is built. */
#include "tests/api/checks.h"

static const size_t sizes[] = {1, 100, 5000, 9000, 1 * MIB, 17 * MIB, 70000, 3000, 24, 0};

static void resizing_keeps_alignment_and_contents(void **state)
{
    (void)state;
    cgm_group tenant = new_tenant(CGM_UNLIMITED);

    for (size_t alignment = 1; alignment <= 2 * MIB; alignment *= 2) {
        cgm_scope scope = cgm_enter(tenant);
        void *object = NULL;
        size_t filled = 0;

        for (size_t i = 0; i < ARRAY_COUNT(sizes); i++) {
            object = cgm_resize(object, sizes[i], alignment);
            assert_aligned(object, alignment);
            assert_true(cgm_usable_size(object) >= sizes[i]);
            assert_true(all_bytes_are(object, min_u64(filled, sizes[i]), 7));
            filled = min_u64(sizes[i], 100000);
            memset(object, 7, filled);
        }
        cgm_leave(scope);
        assert_int_equal(cgm_owner(object), tenant);
        cgm_free(object);
    }
    assert_int_equal(test_live(tenant), 0);
}

static void reused_memory_is_zeroed_on_request(void **state)
{
    (void)state;
    for (size_t i = 0; i < ARRAY_COUNT(sizes); i++) {
        cgm_free(memset(cgm_alloc(sizes[i], 0, 0), 7, sizes[i]));

        void *object = cgm_alloc(sizes[i], 8, CGM_ALLOC_ZERO);

        assert_true(all_bytes_are(object, sizes[i], 0));
        cgm_free(object);
    }
}

static void whoever_grows_an_object_pays_for_it(void **state)
{
    (void)state;
    cgm_group maker = new_tenant(CGM_UNLIMITED);
    cgm_group grower = new_tenant(8 * KIB);
    void *object = cgm_malloc(maker, 2048);
    cgm_scope scope = cgm_enter(grower);

    object = cgm_resize(object, 1024, 0);
    assert_refused(cgm_resize(object, 1 * MIB, 0));
    assert_int_equal(test_live(maker), 1024);
    object = cgm_resize(object, 4096, 0);
    cgm_leave(scope);

    assert_int_equal(test_live(maker), 0);
    assert_int_equal(test_live(grower), 4096);
    cgm_free(object);
}

static void overdrafts_are_counted_and_a_strict_scope_takes_none(void **state)
{
    (void)state;
    cgm_group tenant = new_tenant(4096);
    uint64_t before = cgm_overdraft_count();

    test_set(tenant, CGM_AT_MAX, CGM_AT_MAX_OVERDRAW);
    test_set(tenant, CGM_OVERDRAFT, 4096);

    cgm_scope strict = cgm_enter_strict();
    void *full = cgm_malloc(tenant, 4096);

    assert_refused(cgm_malloc(tenant, 1));
    cgm_leave(strict);
    assert_refused(cgm_malloc(tenant, 8192));
    assert_int_equal(cgm_overdraft_count(), before);

    cgm_free(cgm_malloc(tenant, 1));
    assert_int_equal(cgm_overdraft_count(), before + 1);
    cgm_free(full);
}

static void bad_arguments_are_errors(void **state)
{
    (void)state;
    void *object = cgm_alloc(16, 0, 0);

    assert_fails(cgm_alloc(16, 3, 0), NULL, EINVAL);
    assert_fails(cgm_alloc(16, 0, 2), NULL, EINVAL);
    assert_fails(cgm_resize(object, 32, 24), NULL, EINVAL);
    assert_refused(cgm_resize(object, SIZE_MAX, 64));
    cgm_free(object);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resizing_keeps_alignment_and_contents),
        cmocka_unit_test(reused_memory_is_zeroed_on_request),
        cmocka_unit_test(whoever_grows_an_object_pays_for_it),
        cmocka_unit_test(overdrafts_are_counted_and_a_strict_scope_takes_none),
        cmocka_unit_test(bad_arguments_are_errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
