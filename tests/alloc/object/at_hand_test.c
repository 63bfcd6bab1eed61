/* A running thread gives up its free objects at hand for a limit on pages, or a removal. */
#include "tests/support/test.h"

#define OBJECT_BYTES KIB
#define SLAB_OBJECTS 64
#define SLAB_COUNT 24
#define COUNT ((size_t)SLAB_COUNT * SLAB_OBJECTS)

/* The slab that the thread is filling. */
#define KEPT_MAX_BYTES (SLAB_OBJECTS * OBJECT_BYTES)

static void *objects[COUNT];
static cgm_cache cache; /* 0 for malloc. */
static cgm_group parent;
static cgm_group tenant;

static void *allocate(void)
{
    void *object = cache != 0 ? cgm_cache_alloc(cache) : malloc(OBJECT_BYTES);

    test_require(object != NULL);
    return object;
}

static void *free_the_rest(void *unused)
{
    cgm_switch(cgm_home());
    cgm_free_bulk(COUNT, objects);
    malloc_trim(0);
    return unused;
}

/* The tenant is large enough for slabs of its own. After `limit`, the thread does not grow. */
static void work_in_tenant(void (*limit)(void))
{
    parent = test_group(cgm_home(), CGM_UNLIMITED);
    tenant = test_group(parent, CGM_UNLIMITED);
    test_require(cgm_switch(tenant) == 0);

    void *large = malloc(3 * MIB);

    free(malloc(MIB));
    free(large);
    for (size_t i = 0; i < COUNT; i++)
        objects[i] = allocate();
    limit();
    for (size_t i = 0; i < 10; i++) {
        free(objects[i]);
        objects[i] = allocate();
    }
    for (size_t i = 0; i < COUNT; i += SLAB_OBJECTS) {
        free(objects[i]);
        objects[i] = NULL;
    }
}

static uint64_t bytes_kept(void)
{
    test_thread_join(test_thread_start(free_the_rest, NULL));
    return test_get(parent, CGM_FOOTPRINT);
}

static void limit_footprint(void)
{
    test_set(tenant, CGM_FOOTPRINT_MAX, 64 * MIB);
}

static void limit_process(void)
{
    assert_ok(cgm_process_set(CGM_RESIDENT_MAX, 1024 * MIB));
}

static void limit_nothing(void)
{
}

static void a_late_footprint_max_ends_them(void **state)
{
    (void)state;
    work_in_tenant(limit_footprint);
    assert_in_range(bytes_kept(), 0, KEPT_MAX_BYTES);
}

static void a_late_resident_ceiling_ends_them(void **state)
{
    (void)state;
    work_in_tenant(limit_process);
    assert_in_range(bytes_kept(), 0, KEPT_MAX_BYTES);
}

static void *remove_tenant(void *unused)
{
    test_require(cgm_remove(tenant) == 0);
    return unused;
}

static void a_removed_tenant_is_not_kept_by_a_thread_that_goes_on(void **state)
{
    (void)state;
    work_in_tenant(limit_nothing);
    assert_ok(cgm_switch(cgm_home()));
    test_thread_join(test_thread_start(remove_tenant, NULL));
    free(malloc(5 * MIB));
    assert_int_equal(bytes_kept(), 0);
}

static int with_malloc(void **state)
{
    (void)state;
    cache = 0;
    malloc_trim(0);
    return cgm_switch(cgm_home()) | cgm_process_set(CGM_RESIDENT_MAX, CGM_UNLIMITED);
}

static int with_cache(void **state)
{
    int status = with_malloc(state);

    cache = cgm_cache_create("at-hand", OBJECT_BYTES, 0, NULL, NULL, 0);
    return cache == 0 ? -1 : status;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_late_footprint_max_ends_them, with_malloc),
        cmocka_unit_test_setup(a_late_footprint_max_ends_them, with_cache),
        cmocka_unit_test_setup(a_late_resident_ceiling_ends_them, with_malloc),
        cmocka_unit_test_setup(a_late_resident_ceiling_ends_them, with_cache),
        cmocka_unit_test_setup(a_removed_tenant_is_not_kept_by_a_thread_that_goes_on, with_cache),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
