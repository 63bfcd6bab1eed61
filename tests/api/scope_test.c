/* Who pays for a thread's malloc: scopes, switches and new threads. */
#include "tests/api/checks.h"

#include <threads.h>

#ifdef CGM_TEST_CORE
static const bool interposed = false;
#else
static const bool interposed = true;
#endif

#define assert_in_group(group)                                                                     \
    do {                                                                                           \
        assert_int_equal(cgm_self(), group);                                                       \
        assert_int_equal(payer(), group);                                                          \
    } while (0)

static void scopes_nest_to_any_depth(void **state)
{
    (void)state;
    static cgm_scope scopes[5000];
    cgm_group groups[] = {new_tenant(1 * MIB), new_tenant(1 * MIB), cgm_home()};

    for (size_t depth = 0; depth < ARRAY_COUNT(scopes); depth++) {
        scopes[depth] = cgm_enter(groups[depth / 2 % 3]);
        assert_int_not_equal(scopes[depth], 0);
    }
    for (size_t depth = ARRAY_COUNT(scopes); depth-- > 0;) {
        assert_in_group(groups[depth / 2 % 3]);
        cgm_leave(scopes[depth]);
    }
    assert_in_group(cgm_home());
}

static void leaving_a_scope_that_failed_changes_nothing(void **state)
{
    (void)state;
    cgm_group group = new_tenant(1 * MIB);
    cgm_group stale = stale_group();
    cgm_scope outer = cgm_enter(group);

    cgm_leave(cgm_enter(stale));

    assert_int_equal(errno, ENOENT);
    assert_in_group(group);
    cgm_leave(outer);
}

static void a_full_group_can_be_entered_and_left(void **state)
{
    (void)state;
    cgm_group group = new_tenant(0);

    cgm_scope scope = cgm_enter(group);
    cgm_group paid = payer();
    cgm_leave(scope);

    assert_int_equal(errno, ENOMEM);
    assert_int_not_equal(scope, 0);
    assert_int_equal(paid, 0);
    assert_in_group(cgm_home());
}

static void a_switch_lasts_until_the_next_or_the_end_of_the_scope(void **state)
{
    (void)state;
    cgm_group first = new_tenant(1 * MIB);
    cgm_group second = new_tenant(1 * MIB);

    assert_ok(cgm_switch(first));
    assert_in_group(first);

    cgm_scope scope = cgm_enter(cgm_home());
    assert_ok(cgm_switch(second));
    assert_in_group(second);
    cgm_leave(scope);
    assert_in_group(first);

    assert_ok(cgm_switch(cgm_home()));
    assert_in_group(cgm_home());
}

static void naming_a_group_overrides_the_scope_for_one_object(void **state)
{
    (void)state;
    cgm_group entered = new_tenant(1 * MIB);
    cgm_group other = new_tenant(1 * MIB);
    cgm_scope scope = cgm_enter(entered);
    void *objects[] = {cgm_malloc(other, 64), cgm_calloc(other, 2, 32),
                       cgm_aligned_alloc(other, 64, 64)};
    assert_refused(cgm_malloc(other, 2 * MIB));

    assert_in_group(entered);
    assert_int_equal(test_live(other), 3 * 64);
    cgm_free_bulk(ARRAY_COUNT(objects), objects);
    cgm_leave(scope);
    assert_int_equal(test_live(other), 0);
    assert_int_equal(test_live(entered), 0);
}

static void *switch_for_good(void *group)
{
    test_require(cgm_switch(*(cgm_group *)group) == 0);
    return malloc(64);
}

static void a_thread_changes_only_its_own_group_and_its_objects_outlive_it(void **state)
{
    (void)state;
    cgm_group group = new_tenant(1 * MIB);

    void *object = test_thread_join(test_thread_start(switch_for_good, &group));

    assert_in_group(cgm_home());
    assert_int_equal(cgm_owner(object), group);
    assert_int_equal(test_live(group), 64);
    free(object);
    assert_int_equal(test_live(group), 0);
}

struct newborn {
    pthread_barrier_t creator_left;
    cgm_group paid;
};

static void *report_payer(void *arg)
{
    struct newborn *newborn = arg;

    pthread_barrier_wait(&newborn->creator_left);
    newborn->paid = payer();
    return newborn;
}

static int report_payer_c11(void *arg)
{
    report_payer(arg);
    return -42;
}

static void *start_another(void *arg)
{
    return test_thread_join(test_thread_start(report_payer, arg));
}

/* The payer of a thread that was created in `group` and first allocates after the scope ended. */
static cgm_group payer_of_thread(cgm_group group, void *(*run)(void *), bool remove_meanwhile)
{
    struct newborn newborn = {0};
    pthread_t thread;
    assert_ok(pthread_barrier_init(&newborn.creator_left, NULL, 2));

    cgm_scope scope = cgm_enter(group);
    assert_int_equal(pthread_create(&thread, NULL, run, &newborn), 0);
    cgm_leave(scope);
    if (remove_meanwhile)
        assert_ok(cgm_remove(group));
    pthread_barrier_wait(&newborn.creator_left);

    assert_ptr_equal(test_thread_join(thread), &newborn);
    pthread_barrier_destroy(&newborn.creator_left);
    return newborn.paid;
}

static void a_pthread_and_its_own_threads_start_in_the_creators_group(void **state)
{
    (void)state;
    if (!interposed)
        skip();
    cgm_group group = new_tenant(1 * MIB);

    assert_int_equal(payer_of_thread(group, report_payer, false), group);
    assert_int_equal(payer_of_thread(group, start_another, false), group);
}

static void a_thread_whose_group_goes_as_it_starts_is_in_the_parent(void **state)
{
    (void)state;
    if (!interposed)
        skip();
    cgm_group parent = new_tenant(1 * MIB);

    for (int round = 0; round < 100; round++)
        assert_int_equal(payer_of_thread(new_child(parent), report_payer, true), parent);
}

static void a_thread_starts_outside_every_group_that_is_not_inherited(void **state)
{
    (void)state;
    if (!interposed)
        skip();
    cgm_group service = new_tenant(1 * MIB);
    cgm_group tenant = new_child(service);
    cgm_group query = new_child(tenant);

    test_set(query, CGM_INHERIT, 0);
    assert_int_equal(payer_of_thread(query, report_payer, false), tenant);
    assert_ok(cgm_write(tenant, "memory.inherit", "0"));
    assert_int_equal(payer_of_thread(query, report_payer, false), service);
    assert_int_equal(payer_of_thread(new_child(tenant), report_payer, false), service);
    test_set(cgm_root(), CGM_INHERIT, 0);
    assert_int_equal(payer_of_thread(query, report_payer, false), cgm_root());
    test_set(cgm_root(), CGM_INHERIT, 1);
    assert_int_equal(payer_of_thread(service, report_payer, false), service);
}

static void a_c11_thread_starts_in_the_creators_group(void **state)
{
    (void)state;
    if (!interposed)
        skip();
    cgm_group group = new_tenant(1 * MIB);
    struct newborn newborn = {0};
    thrd_t thread;
    int result = 0;
    assert_ok(pthread_barrier_init(&newborn.creator_left, NULL, 2));

    cgm_scope scope = cgm_enter(group);
    assert_int_equal(thrd_create(&thread, report_payer_c11, &newborn), thrd_success);
    cgm_leave(scope);
    pthread_barrier_wait(&newborn.creator_left);

    assert_int_equal(thrd_join(thread, &result), thrd_success);
    assert_int_equal(result, -42);
    assert_int_equal(newborn.paid, group);
}

static void the_c_library_allocates_in_the_scope_exactly_when_malloc_is_ours(void **state)
{
    (void)state;
    cgm_group group = new_tenant(1 * MIB);

    cgm_scope scope = cgm_enter(group);
    char *copy = strdup("tenant");
    cgm_leave(scope);

    assert_int_equal(cgm_is_malloc(), interposed);
    assert_int_equal(cgm_owner(copy), interposed ? group : 0);
    test_libc_free(copy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scopes_nest_to_any_depth),
        cmocka_unit_test(leaving_a_scope_that_failed_changes_nothing),
        cmocka_unit_test(a_full_group_can_be_entered_and_left),
        cmocka_unit_test(a_switch_lasts_until_the_next_or_the_end_of_the_scope),
        cmocka_unit_test(naming_a_group_overrides_the_scope_for_one_object),
        cmocka_unit_test(a_thread_changes_only_its_own_group_and_its_objects_outlive_it),
        cmocka_unit_test(a_pthread_and_its_own_threads_start_in_the_creators_group),
        cmocka_unit_test(a_thread_whose_group_goes_as_it_starts_is_in_the_parent),
        cmocka_unit_test(a_thread_starts_outside_every_group_that_is_not_inherited),
        cmocka_unit_test(a_c11_thread_starts_in_the_creators_group),
        cmocka_unit_test(the_c_library_allocates_in_the_scope_exactly_when_malloc_is_ours),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
