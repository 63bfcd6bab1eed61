/* What every build catches, by roads that the tests of the interface do not take. */
#include "tests/alloc/slab/aborts.h"

static const size_t sizes[] = {16, 1024, 8 * KIB, 12 * KIB, 1 * MIB, 5 * MIB, 20 * MIB};

static void assert_aborts_at_each_size(void (*mistake)(void *))
{
    for (size_t i = 0; i < ARRAY_COUNT(sizes); i++)
        assert_aborts(mistake, sizes[i], "double free", NULL);
}

static void *new_object(void *size_bytes)
{
    return cgm_malloc(cgm_home(), *(size_t *)size_bytes);
}

static void free_here_then_there(void *size_bytes)
{
    /* The first thread that a process starts allocates, perhaps where the object was. */
    free_on_another_thread(NULL);

    void *object = new_object(size_bytes);

    cgm_free(object);
    free_on_another_thread(object);
}

static void a_second_free_by_another_thread_aborts(void **state)
{
    (void)state;
    assert_aborts_at_each_size(free_here_then_there);
}

static void free_on_two_other_threads(void *size_bytes)
{
    void *object = new_object(size_bytes);

    free_on_another_thread(object);
    free_on_another_thread(object);
}

static void freeing_on_one_foreign_thread_and_then_on_another_aborts(void **state)
{
    (void)state;
    assert_aborts_at_each_size(free_on_two_other_threads);
}

static void free_twice_after_its_thread_ended(void *size_bytes)
{
    void *object = test_thread_join(test_thread_start(new_object, size_bytes));

    cgm_free(object);
    cgm_free(object);
}

static void freeing_an_ended_threads_object_twice_aborts(void **state)
{
    (void)state;
    assert_aborts_at_each_size(free_twice_after_its_thread_ended);
}

static void free_twice_in_a_full_slab(void *size_bytes)
{
    void *object = new_object(size_bytes);

    for (size_t bytes = 0; bytes < 256 * KIB; bytes += *(size_t *)size_bytes)
        new_object(size_bytes);
    cgm_free_bulk(2, (void *[]){object, object});
}

static void a_repeat_in_a_bulk_free_aborts_in_a_slab_that_was_full(void **state)
{
    (void)state;
    assert_aborts_at_each_size(free_twice_in_a_full_slab);
}

static void free_twice_after_removal(void *size_bytes)
{
    cgm_group group = test_group(cgm_home(), CGM_UNLIMITED);
    void *object = cgm_malloc(group, *(size_t *)size_bytes);

    test_require(cgm_remove(group) == 0);
    cgm_free(object);
    cgm_free(object);
}

static void freeing_a_removed_groups_last_object_twice_aborts(void **state)
{
    (void)state;
    assert_aborts_at_each_size(free_twice_after_removal);
}

static void free_after_realloc_to_nothing(void *size_bytes)
{
    void *object = new_object(size_bytes);

    test_require(cgm_realloc(object, 0) == NULL);
    cgm_free(object);
}

static void a_free_after_realloc_has_freed_aborts(void **state)
{
    (void)state;
    assert_aborts_at_each_size(free_after_realloc_to_nothing);
}

static void construct_nothing(void *object, void *arg)
{
    (void)object;
    (void)arg;
}

static void free_a_constructed_object_on_two_threads(void *size_bytes)
{
    void *object = cgm_cache_alloc(
        cgm_cache_create("constructed", *(size_t *)size_bytes, 0, construct_nothing, NULL, 0));

    cgm_free(object);
    free_on_another_thread(object);
}

static void a_second_free_of_a_constructed_object_by_another_thread_aborts(void **state)
{
    (void)state;
    assert_aborts(free_a_constructed_object_on_two_threads, 8, "double free", NULL);
    assert_aborts(free_a_constructed_object_on_two_threads, 8 * KIB, "double free", NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_second_free_by_another_thread_aborts),
        cmocka_unit_test(freeing_on_one_foreign_thread_and_then_on_another_aborts),
        cmocka_unit_test(freeing_an_ended_threads_object_twice_aborts),
        cmocka_unit_test(a_repeat_in_a_bulk_free_aborts_in_a_slab_that_was_full),
        cmocka_unit_test(freeing_a_removed_groups_last_object_twice_aborts),
        cmocka_unit_test(a_free_after_realloc_has_freed_aborts),
        cmocka_unit_test(a_second_free_of_a_constructed_object_by_another_thread_aborts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
