/* The short cuts for an interpreter's small objects. */
#include "tests/api/checks.h"

#define FULL_STASH_BYTES (4 * (16 + 32 + 48 + 64 + 80 + 96 + 112 + 128))

static uint64_t task_clock;
static cgm_group task_group;
static size_t fallback_count;
static void *foreign;

static void *allocate_for_task(const cgm_fallback *fallback, size_t size)
{
    (void)fallback;
    fallback_count++;
    test_require(cgm_switch(task_group) == 0);

    void *object = cgm_alloc(size, 0, 0);

    cgm_quick_begin(&task_clock);
    return object;
}

static void *refuse(const cgm_fallback *fallback, size_t size)
{
    (void)fallback;
    (void)size;
    return NULL;
}

static void release_any(const cgm_fallback *fallback, void *object)
{
    (void)fallback;
    if (cgm_usable_size(object) != 0)
        cgm_free(object);
    else
        foreign = object;
}

static const cgm_fallback runtime = {allocate_for_task, release_any};

static void switch_task(cgm_group group)
{
    task_group = group;
    task_clock++;
}

static int leave_task(void **state)
{
    (void)state;
    cgm_quick_begin(NULL);
    return cgm_switch(cgm_home());
}

static bool has_checks(void)
{
    const char *setting = getenv("CGMALLOC_CHECKS");

    return CGM_DEBUG || (setting != NULL && *setting == '1');
}

static void a_few_freed_objects_are_kept_and_reused_first(void **state)
{
    void *objects[3000];

    (void)state;
    switch_task(new_tenant(CGM_UNLIMITED));
    for (size_t i = 0; i < ARRAY_COUNT(objects); i++)
        objects[i] = cgm_quick_alloc(&runtime, i % 300);
    for (size_t i = 0; i < ARRAY_COUNT(objects); i++)
        cgm_quick_free(&runtime, objects[i]);
    assert_int_equal(test_live(task_group), has_checks() ? 0 : FULL_STASH_BYTES);

    void *object = cgm_quick_alloc(&runtime, 48);

    assert_true(has_checks() || object == objects[36]); /* The fourth of its size to be freed. */
    cgm_quick_begin(NULL);
    assert_int_equal(test_live(task_group), 48);
    cgm_free(object);
}

static void stash_one(void)
{
    cgm_quick_free(&runtime, cgm_quick_alloc(&runtime, 64));
}

static void a_scope_and_a_kill_apply_at_once_to_new_objects(void **state)
{
    cgm_group inner = new_tenant(CGM_UNLIMITED);

    (void)state;
    switch_task(new_tenant(CGM_UNLIMITED));
    stash_one();
    cgm_free(cgm_malloc(inner, 64)); /* Opens its stock. */
    task_group = inner;
    assert_ok(cgm_switch(inner));

    void *object = cgm_quick_alloc(&runtime, 32);

    assert_int_equal(cgm_owner(object), inner);
    cgm_quick_free(&runtime, object);
    cgm_quick_begin(&task_clock);
    object = cgm_quick_alloc(&runtime, 64);
    assert_int_equal(cgm_owner(object), inner);
    cgm_free(object);
    assert_ok(cgm_kill(inner));
    assert_null(cgm_quick_alloc(&(cgm_fallback){refuse, release_any}, 64));
}

static void kept_objects_go_before_a_limit_is_met(void **state)
{
    (void)state;
    switch_task(new_tenant(MIB));
    stash_one();

    void *whole = cgm_alloc(MIB, 0, 0);

    assert_non_null(whole);
    assert_int_equal(test_get(task_group, CGM_EVENTS_MAX), 0);
    cgm_free(whole);

    switch_task(new_tenant(CGM_UNLIMITED));
    test_set(task_group, CGM_FOOTPRINT_MAX, MIB + 16 * KIB);
    for (size_t size = 16; size <= 128; size += 16)
        cgm_quick_free(&runtime, cgm_quick_alloc(&runtime, size));
    whole = cgm_alloc(MIB, 0, 0);
    assert_non_null(whole);
    cgm_free(whole);
}

static void what_a_removed_group_left_is_freed_in_batches(void **state)
{
    cgm_group parent = new_tenant(CGM_UNLIMITED);
    cgm_group removed[] = {cgm_create(parent, NULL, 0), cgm_create(parent, NULL, 0)};
    void *objects[2][1000];

    (void)state;
    for (size_t i = 0; i < ARRAY_COUNT(objects[0]); i++) {
        objects[0][i] = cgm_malloc(removed[0], 48);
        objects[1][i] = cgm_malloc(removed[1], 5000);
    }
    assert_ok(cgm_remove(removed[0]));
    assert_ok(cgm_remove(removed[1]));
    switch_task(new_tenant(CGM_UNLIMITED));
    stash_one();
    for (size_t i = 0; i < ARRAY_COUNT(objects[0]); i++)
        cgm_quick_free(&runtime, objects[1][i]);
    assert_int_equal(test_live(parent), 1000 * 48);
    for (size_t i = 0; i < 500; i++)
        cgm_quick_free(&runtime, objects[0][i]);
    if (!has_checks())
        assert_in_range(test_live(parent), 501 * 48, 500 * 48 + 16 * KIB);
    cgm_quick_begin(NULL);
    assert_int_equal(test_live(parent), 500 * 48);
    stash_one();
    for (size_t i = 500; i < ARRAY_COUNT(objects[0]); i++)
        cgm_quick_free(&runtime, objects[0][i]);
    assert_int_equal(test_live(parent), 0);
}

static void a_large_object_may_be_the_last_that_a_removed_group_left(void **state)
{
    cgm_group parent = new_tenant(CGM_UNLIMITED);
    cgm_group removed = cgm_create(parent, NULL, 0);
    void *small = cgm_malloc(removed, 48);
    void *large = cgm_malloc(removed, MIB);

    (void)state;
    assert_ok(cgm_remove(removed));
    switch_task(cgm_home());
    stash_one();
    cgm_quick_free(&runtime, small);
    cgm_quick_free(&runtime, large);
    assert_int_equal(test_stat(parent, "nr_dying_descendants"), 0);
}

static void kept_objects_go_before_the_ceiling_refuses(void **state)
{
    static void *objects[400][128]; /* Too few to get slabs of their own. */
    cgm_group removed = new_tenant(CGM_UNLIMITED);

    (void)state;
    for (size_t page = 0; page < ARRAY_COUNT(objects); page++) {
        for (size_t i = 0; i < ARRAY_COUNT(objects[0]); i++)
            objects[page][i] = cgm_malloc(removed, 32);
    }
    assert_ok(cgm_remove(removed));
    switch_task(new_tenant(CGM_UNLIMITED));
    stash_one();
    for (size_t page = 0; page < ARRAY_COUNT(objects); page++) {
        cgm_free_bulk(ARRAY_COUNT(objects[0]) - 1, &objects[page][1]);
        if (page != 0)
            cgm_quick_free(&runtime, objects[page][0]);
    }
    malloc_trim(0);
    assert_ok(cgm_process_set(CGM_RESIDENT_MAX, test_process_get(CGM_RESIDENT) + 8 * MIB));

    void *large = cgm_alloc(has_checks() ? 7 * MIB : 9 * MIB, 0, 0);

    assert_ok(cgm_process_set(CGM_RESIDENT_MAX, CGM_UNLIMITED));
    assert_non_null(large);
    cgm_free(large);
    cgm_free(objects[0][0]);
}

static void the_stash_of_a_removed_group_does_not_pass_to_a_new_one(void **state)
{
    cgm_group parent = new_tenant(CGM_UNLIMITED);
    cgm_group removed = cgm_create(parent, NULL, 0);

    (void)state;
    cgm_free(cgm_malloc(parent, 64));
    assert_ok(cgm_switch(removed));
    cgm_quick_begin(&task_clock);
    assert_ok(cgm_remove(removed));
    cgm_free(cgm_alloc(64, 0, 0)); /* Moves the thread to the parent. */
    cgm_quick_free(&runtime, cgm_malloc(new_tenant(CGM_UNLIMITED), 64));
    task_group = parent;

    void *object = cgm_quick_alloc(&runtime, 64);

    assert_int_equal(cgm_owner(object), parent);
    cgm_free(object);
}

static void *end_after(void *is_stashing)
{
    if (is_stashing != NULL)
        stash_one();
    return NULL;
}

static void a_thread_that_ends_gives_up_its_stash(void **state)
{
    test_thread_join(test_thread_start(end_after, NULL)); /* glibc keeps a block for the next. */
    malloc_trim(0);

    uint64_t slab_bytes = test_process_get(CGM_SLAB_BYTES);

    switch_task(cgm_home());
    test_thread_join(test_thread_start(end_after, state));
    malloc_trim(0);
    assert_int_equal(test_process_get(CGM_SLAB_BYTES), slab_bytes);
}

static void tasks_that_free_each_others_objects_get_only_their_own(void **state)
{
    cgm_group groups[] = {new_tenant(CGM_UNLIMITED), new_tenant(CGM_UNLIMITED)};
    uint64_t random = test_seed();
    void *slots[200] = {0};

    (void)state;
    for (size_t i = 0; i < 20000; i++) {
        void **slot = &slots[test_random_below(&random, ARRAY_COUNT(slots))];
        size_t size = test_random_below(&random, 200);

        if (i % 50 == 0)
            switch_task(groups[i / 50 % 2]);
        cgm_quick_free(&runtime, *slot);
        *slot = cgm_quick_alloc(&runtime, size);
        test_require(cgm_owner(*slot) == task_group && cgm_usable_size(*slot) >= size);
    }
    cgm_free_bulk(ARRAY_COUNT(slots), slots);
    cgm_quick_begin(NULL);
    assert_int_equal(test_live(groups[0]) + test_live(groups[1]), 0);
}

static void the_fallback_gets_refusals_and_foreign_pointers(void **state)
{
    (void)state;
    switch_task(new_tenant(64));

    char *object = cgm_quick_alloc(&runtime, 64);

    assert_int_equal(cgm_usable_size(object + 16), 0);
    fallback_count = 0;
    assert_refused(cgm_quick_alloc(&runtime, 1));
    assert_int_equal(fallback_count, 1);
    cgm_quick_free(&runtime, &task_clock);
    cgm_quick_free(&runtime, object);
    test_set(task_group, CGM_MAX, CGM_UNLIMITED);
    cgm_quick_free(&runtime, cgm_malloc(task_group, MIB));
    assert_ptr_equal(foreign, &task_clock);
    cgm_quick_begin(NULL);
    assert_int_equal(test_live(task_group), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_thread_that_ends_gives_up_its_stash, leave_task),
        cmocka_unit_test_teardown(a_few_freed_objects_are_kept_and_reused_first, leave_task),
        cmocka_unit_test_teardown(a_scope_and_a_kill_apply_at_once_to_new_objects, leave_task),
        cmocka_unit_test_teardown(kept_objects_go_before_a_limit_is_met, leave_task),
        cmocka_unit_test_teardown(tasks_that_free_each_others_objects_get_only_their_own,
                                  leave_task),
        cmocka_unit_test_teardown(what_a_removed_group_left_is_freed_in_batches, leave_task),
        cmocka_unit_test_teardown(a_large_object_may_be_the_last_that_a_removed_group_left,
                                  leave_task),
        cmocka_unit_test_teardown(kept_objects_go_before_the_ceiling_refuses, leave_task),
        cmocka_unit_test_teardown(the_stash_of_a_removed_group_does_not_pass_to_a_new_one,
                                  leave_task),
        cmocka_unit_test_teardown(the_fallback_gets_refusals_and_foreign_pointers, leave_task),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
