/* Threads share tenants with slabs of their own, while those are trimmed, removed and forked. */
#include "tests/support/invariants.h"

#include <stdatomic.h>

#define THREAD_COUNT 4
#define TENANT_COUNT 12 /* More than a thread can hold heaps of. */
#define SHELF_COUNT 8192
#define ROUND_COUNT 1000
#define BURST_COUNT 200

static cgm_group parent;
static _Atomic cgm_group tenants[TENANT_COUNT];
static unsigned char *_Atomic shelves[SHELF_COUNT];

static cgm_group new_tenant(size_t index)
{
    cgm_group group = test_group(parent, CGM_UNLIMITED);

    /* The rest share the parent's slabs. */
    if (index % 4 != 0)
        test_set(group, CGM_FOOTPRINT_MAX, index % 2 == 0 ? MIB : 64 * MIB);
    return group;
}

static unsigned char mark_of(const void *object)
{
    return (unsigned char)((uintptr_t)object / 16 % 255 + 1);
}

/* Both ends, since a page that was wrongly purged reads as zeros. */
static unsigned char *marked(unsigned char *object)
{
    if (object != NULL)
        object[0] = object[cgm_usable_size(object) - 1] = mark_of(object);
    return object;
}

static unsigned char *verified(unsigned char *object)
{
    test_require(object == NULL || (object[0] == mark_of(object) &&
                                    object[cgm_usable_size(object) - 1] == mark_of(object)));
    return object;
}

static size_t random_size(uint64_t *random)
{
    return 1 + test_random_below(random, (size_t)16 << test_random_below(random, 12));
}

/* Most of a burst is freed at once, which makes slabs sparse. The rest goes to other threads. */
static void burst(cgm_group group, uint64_t *random)
{
    unsigned char *objects[BURST_COUNT];
    size_t count = 0;
    size_t size = random_size(random);
    cgm_scope scope = test_random_below(random, 4) != 0 ? cgm_enter(group) : 0;

    while (count < BURST_COUNT &&
           (objects[count] = marked(scope != 0 ? malloc(size) : cgm_malloc(group, size))) != NULL)
        count++;
    for (size_t i = 0; i < count; i++) {
        if (test_random_below(random, 8) == 0)
            objects[i] =
                atomic_exchange(&shelves[test_random_below(random, SHELF_COUNT)], objects[i]);
        free(verified(objects[i]));
    }
    cgm_leave(scope);
}

static void meddle(cgm_group group, uint64_t *random)
{
    unsigned char *_Atomic *shelf = &shelves[test_random_below(random, SHELF_COUNT)];
    unsigned char *object = verified(atomic_exchange(shelf, NULL));

    if (object == NULL)
        return;
    if (test_random_below(random, 2) == 0) {
        cgm_transfer(object, group);
    } else {
        unsigned char *resized = realloc(object, random_size(random));

        object = marked(resized != NULL ? resized : object);
    }
    free(verified(atomic_exchange(shelf, object)));
}

static void *work(void *seed)
{
    uint64_t random = test_seed() + (uintptr_t)seed;

    for (int round = 0; round < ROUND_COUNT; round++) {
        size_t index = test_random_below(&random, TENANT_COUNT);

        burst(tenants[index], &random);
        meddle(tenants[index], &random);
        if (test_random_below(&random, 20) == 0)
            malloc_trim(0);
        if (test_random_below(&random, 50) == 0)
            test_require(cgm_remove(atomic_exchange(&tenants[index], new_tenant(index))) == 0);
    }
    return NULL;
}

static void empty_shelves(void)
{
    for (size_t i = 0; i < SHELF_COUNT; i++)
        free(verified(atomic_exchange(&shelves[i], NULL)));
}

static void go_on_in_the_child(void *arg)
{
    uint64_t random = (uintptr_t)arg;

    for (size_t i = 0; i < TENANT_COUNT; i++)
        burst(tenants[i], &random);
    empty_shelves();
    malloc_trim(0);
    test_require(alloc_check() == NULL);
}

static void every_page_and_byte_comes_back(void **state)
{
    (void)state;
    pthread_t threads[THREAD_COUNT];

    parent = test_group(cgm_home(), CGM_UNLIMITED);
    test_set(parent, CGM_FOOTPRINT_MAX, 24 * MIB);
    for (size_t i = 0; i < TENANT_COUNT; i++)
        tenants[i] = new_tenant(i);
    for (uintptr_t i = 0; i < THREAD_COUNT; i++)
        threads[i] = test_thread_start(work, (void *)i);
    for (uintptr_t i = 0; i < 5 && test_rss_is_ours(); i++)
        assert_passes_in_a_child(go_on_in_the_child, (void *)i);
    for (size_t i = 0; i < THREAD_COUNT; i++)
        test_thread_join(threads[i]);
    test_require_invariants();
    assert_true(test_get(parent, CGM_EVENTS_OOM) > 0);

    for (size_t i = 0; i < TENANT_COUNT; i++)
        assert_ok(cgm_remove(tenants[i]));
    empty_shelves();
    malloc_trim(0);
    assert_int_equal(test_live(parent), 0);
    assert_int_equal(test_get(parent, CGM_FOOTPRINT), 0);
    assert_int_equal(test_stat(parent, "nr_dying_descendants"), 0);
    test_require_invariants();
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_page_and_byte_comes_back)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
