#include "tests/support/test.h"

#define THREAD_COUNT 4
#define ROUNDS 2000

static void exactly_the_nth_is_refused_though_a_stock_was_full(void **state)
{
    cgm_group top = test_group(cgm_root(), CGM_UNLIMITED);
    cgm_group child = test_group(top, CGM_UNLIMITED);
    cgm_group refuser = 0;

    (void)state;
    for (uint64_t nth = 1; nth <= 40; nth++) {
        for (int i = 0; i < 100; i++)
            free(cgm_malloc(child, 64));
        test_set(top, CGM_FAIL_NTH, nth);
        for (uint64_t i = 1; i <= 50; i++) {
            void *object = cgm_malloc(child, i % 5 == 0 ? 100000 : 64);

            assert_int_equal(object == NULL, i == nth);
            assert_int_equal(test_get(top, CGM_FAIL_NTH), i < nth ? nth - i : 0);
            free(object);
            free(cgm_malloc(cgm_root(), 64));
        }
        assert_int_equal(cgm_last_refusal(&refuser), CGM_REFUSED_BY_FAIL_NTH);
        assert_int_equal(refuser, top);
    }
    assert_int_equal(test_live(top), 0);
    assert_int_equal(test_get(top, CGM_EVENTS_OOM), 0);
}

static void growth_counts_but_shrinking_and_no_fail_scopes_do_not(void **state)
{
    cgm_group group = test_group(cgm_root(), CGM_UNLIMITED);
    void *object = cgm_malloc(group, 1000);

    (void)state;
    test_set(group, CGM_FAIL_NTH, 1);
    assert_non_null(object = cgm_realloc(object, 100));

    cgm_scope scope = cgm_enter_nofail();

    free(cgm_malloc(group, 8));
    cgm_leave(scope);
    assert_int_equal(test_get(group, CGM_FAIL_NTH), 1);
    assert_fails(cgm_realloc(object, 200), NULL, ENOMEM);
    assert_non_null(object = cgm_realloc(object, 200));
    free(object);
}

static void *count_refusals(void *group)
{
    uintptr_t count = 0;

    for (int i = 0; i < ROUNDS; i++) {
        void *object = cgm_malloc(*(cgm_group *)group, 32);

        count += object == NULL;
        free(object);
    }
    return (void *)count;
}

static void threads_share_one_count(void **state)
{
    cgm_group group = test_group(cgm_root(), CGM_UNLIMITED);
    pthread_t threads[THREAD_COUNT];
    uintptr_t refusals = 0;

    (void)state;
    test_set(group, CGM_FAIL_NTH, (uint64_t)THREAD_COUNT * ROUNDS);
    for (int i = 0; i < THREAD_COUNT; i++)
        threads[i] = test_thread_start(count_refusals, &group);
    for (int i = 0; i < THREAD_COUNT; i++)
        refusals += (uintptr_t)test_thread_join(threads[i]);
    assert_int_equal(refusals, 1);
}

static void the_file_takes_a_count_and_a_new_group_starts_at_0(void **state)
{
    cgm_group group = test_group(cgm_root(), CGM_UNLIMITED);
    char text[32];

    (void)state;
    assert_ok(cgm_write(group, "memory.fail_nth", " 12\n"));
    assert_fails(cgm_write(group, "memory.fail_nth", "1K"), -1, EINVAL);
    assert_fails(cgm_write(group, "memory.fail_nth", "-1"), -1, EINVAL);
    assert_fails(cgm_write(group, "memory.fail_nth", "99999999999999999999"), -1, ERANGE);
    assert_int_equal(cgm_read(group, "memory.fail_nth", text, sizeof(text)), 3);
    assert_string_equal(text, "12\n");
    assert_ok(cgm_remove(group));
    assert_int_equal(test_get(test_group(cgm_root(), CGM_UNLIMITED), CGM_FAIL_NTH), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exactly_the_nth_is_refused_though_a_stock_was_full),
        cmocka_unit_test(growth_counts_but_shrinking_and_no_fail_scopes_do_not),
        cmocka_unit_test(threads_share_one_count),
        cmocka_unit_test(the_file_takes_a_count_and_a_new_group_starts_at_0),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
