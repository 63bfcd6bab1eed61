/* Shrinkers among threads, and across fork. */
#include "tests/accounting/pressure/cache.h"

#include <unistd.h>

#define THREAD_COUNT 4

static cgm_group charged_group(cgm_group parent)
{
    cgm_group group = test_group(parent, CGM_UNLIMITED);

    test_require(cgm_charge(group, KIB) == 0);
    return group;
}

static void *reclaim_a_byte(void *group)
{
    cgm_reclaim(*(cgm_group *)group, 1);
    return NULL;
}

struct parked {
    cgm_group group;
    atomic_uint entered, released;
    bool has_finished; /* Plain, so that ThreadSanitizer checks that removal orders it. */
};

static void park(cgm_group group, size_t bytes, void *arg)
{
    struct parked *parked = arg;

    (void)group;
    (void)bytes;
    if (parked->entered++ != 0)
        return;
    await_count(&parked->released, 1);
    usleep(20000); /* Time for a removal that does not wait to show it. */
    parked->has_finished = true;
}

static pthread_t start_parked(struct parked *parked)
{
    parked->group = charged_group(cgm_home());
    assert_ok(cgm_add_shrinker(parked->group, park, parked, 0));

    pthread_t thread = test_thread_start(reclaim_a_byte, &parked->group);

    await_count(&parked->entered, 1);
    return thread;
}

static void removing_a_shrinker_or_its_group_waits_until_it_has_run(void **state)
{
    (void)state;
    for (unsigned whole_group = 0; whole_group < 2; whole_group++) {
        struct parked parked = {0};
        pthread_t thread = start_parked(&parked);

        parked.released++;
        assert_ok(whole_group ? cgm_remove(parked.group)
                              : cgm_remove_shrinker(parked.group, park, &parked));
        assert_true(parked.has_finished);
        test_thread_join(thread);
    }
}

static void remove_self_and_park(cgm_group group, size_t bytes, void *arg)
{
    test_require(cgm_remove_shrinker(group, remove_self_and_park, arg) == 0);
    park(group, bytes, arg);
}

static void remove_group(void *group)
{
    test_require(cgm_remove(*(cgm_group *)group) == 0);
}

static void removal_waits_for_a_shrinker_that_has_removed_itself(void **state)
{
    (void)state;
    for (unsigned whole_group = 0; whole_group < 2; whole_group++) {
        struct parked parked = {.group = charged_group(cgm_home())};
        struct test_child child;

        assert_ok(cgm_add_shrinker(parked.group, remove_self_and_park, &parked, 0));

        pthread_t thread = test_thread_start(reclaim_a_byte, &parked.group);

        await_count(&parked.entered, 1);
        test_run_child(&child, remove_group, &parked.group, 30); /* Has nobody to wait for. */
        parked.released++;
        if (whole_group)
            assert_ok(cgm_remove(parked.group));
        else
            assert_fails(cgm_remove_shrinker(parked.group, remove_self_and_park, &parked), -1,
                         ESRCH);

        bool had_finished = parked.has_finished;

        test_thread_join(thread);
        assert_true(had_finished);
        assert_child_exited(&child, 0);
    }
}

static void remove_parked_and_reclaim(void *arg)
{
    struct parked *parked = arg;
    struct cache cache;

    test_require(cgm_remove_shrinker(parked->group, park, parked) == 0);
    cache_open(&cache, parked->group, KIB, 0);
    cache_fill(&cache, MIB);
    test_require(cgm_reclaim(cache.group, MIB) == 0);
    cache_close(&cache);
}

static void a_shrinker_in_a_vanished_thread_does_not_block_the_child(void **state)
{
    (void)state;
    struct parked parked = {0};
    pthread_t thread = start_parked(&parked);
    struct test_child child;

    test_run_child(&child, remove_parked_and_reclaim, &parked, 30);
    parked.released++;
    test_thread_join(thread);
    assert_ok(cgm_remove(parked.group));
    assert_child_exited(&child, 0);
}

struct ring_member {
    cgm_group group;
    struct ring_member *next;
    unsigned size;
    atomic_uint *entered, *saw_next_finished;
    atomic_bool has_begun, has_finished;
};

static void remove_next(cgm_group group, size_t bytes, void *arg)
{
    struct ring_member *member = arg;

    (void)group;
    (void)bytes;
    if (atomic_exchange(&member->has_begun, true))
        return;
    ++*member->entered;
    await_count(member->entered, member->size);
    test_require(cgm_remove_shrinker(member->next->group, remove_next, member->next) == 0);
    *member->saw_next_finished += member->next->has_finished;
    member->has_finished = true;
}

static void run_ring(unsigned size)
{
    struct ring_member ring[THREAD_COUNT];
    pthread_t threads[THREAD_COUNT];
    atomic_uint entered = 0;
    atomic_uint waited = 0;

    for (unsigned i = 0; i < size; i++) {
        ring[i] = (struct ring_member){.group = charged_group(cgm_home()),
                                       .next = &ring[(i + 1) % size],
                                       .size = size,
                                       .entered = &entered,
                                       .saw_next_finished = &waited};
        assert_ok(cgm_add_shrinker(ring[i].group, remove_next, &ring[i], 0));
    }
    for (unsigned i = 0; i < size; i++)
        threads[i] = test_thread_start(reclaim_a_byte, &ring[i].group);
    for (unsigned i = 0; i < size; i++)
        test_thread_join(threads[i]);
    assert_int_equal(waited, size - 1);
}

static void in_a_ring_of_removals_all_but_one_wait(void **state)
{
    (void)state;
    for (unsigned round = 0; round < 60; round++)
        run_ring(1 + round % THREAD_COUNT);
}

static void *keep_filling(void *cache)
{
    cache_fill(cache, 8 * MIB);
    return NULL;
}

static void threads_that_fill_caches_under_one_max_are_never_refused(void **state)
{
    (void)state;
    cgm_group parent = test_group(cgm_home(), MIB);
    struct cache caches[2];
    pthread_t threads[THREAD_COUNT];

    for (size_t i = 0; i < ARRAY_COUNT(caches); i++)
        cache_open(&caches[i], test_group(parent, CGM_UNLIMITED), KIB, CGM_SHRINK_DIRECT);
    for (size_t i = 0; i < THREAD_COUNT; i++)
        threads[i] = test_thread_start(keep_filling, &caches[i % ARRAY_COUNT(caches)]);
    for (size_t i = 0; i < THREAD_COUNT; i++)
        test_thread_join(threads[i]);
    assert_in_range(test_get(parent, CGM_PEAK), MIB / 2, MIB);
    for (size_t i = 0; i < ARRAY_COUNT(caches); i++)
        cache_close(&caches[i]);
    assert_int_equal(test_live(parent), 0);
}

static void *churn(void *arg)
{
    cgm_group parent = *(cgm_group *)arg;

    for (unsigned i = 0; i < 1000; i++) {
        struct cache cache;

        cache_open(&cache, test_group(parent, CGM_UNLIMITED), KIB, i % 2 * CGM_SHRINK_DIRECT);
        test_set(cache.group, CGM_LOW, i % 3 * KIB);

        int descriptor = cgm_watch(i % 2 ? parent : cache.group, 0);

        for (unsigned entry = 0; entry < 8; entry++)
            cache_add(&cache);
        cgm_checkpoint(CGM_CHECKPOINT_NOWAIT);
        cgm_reclaim(parent, 2 * KIB);
        test_require(cgm_unwatch(descriptor) == 0);
        if (i % 4 < 2)
            cache_close(&cache);
        test_require(cgm_remove(cache.group) == 0);
        cache_shrink(cache.group, SIZE_MAX, &cache);
        cache.group = 0; /* A late call would notice. */
    }
    return NULL;
}

static void reclaim_in_child(void *arg)
{
    struct parked parked = {.group = charged_group(cgm_home())};

    (void)arg;
    test_require(cgm_add_shrinker(parked.group, park, &parked, 0) == 0);
    remove_parked_and_reclaim(&parked);
}

static void tenants_come_and_go_under_pressure_and_forks(void **state)
{
    (void)state;
    cgm_group parent = test_group(cgm_home(), 12 * KIB);
    pthread_t threads[THREAD_COUNT];
    struct test_child child = {0};

    test_set(parent, CGM_HIGH, 6 * KIB);
    for (size_t i = 0; i < THREAD_COUNT; i++)
        threads[i] = test_thread_start(churn, &parent);
    for (unsigned i = 0; i < 10 && child.exit_status == 0; i++)
        test_run_child(&child, reclaim_in_child, NULL, 30);
    for (size_t i = 0; i < THREAD_COUNT; i++)
        test_thread_join(threads[i]);
    assert_child_exited(&child, 0);
    assert_in_range(test_get(parent, CGM_PEAK), 1, 12 * KIB);
    assert_int_equal(test_live(parent), 0);
    assert_int_equal(test_stat(parent, "nr_dying_descendants"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(removing_a_shrinker_or_its_group_waits_until_it_has_run),
        cmocka_unit_test(removal_waits_for_a_shrinker_that_has_removed_itself),
        cmocka_unit_test(a_shrinker_in_a_vanished_thread_does_not_block_the_child),
        cmocka_unit_test(in_a_ring_of_removals_all_but_one_wait),
        cmocka_unit_test(threads_that_fill_caches_under_one_max_are_never_refused),
        cmocka_unit_test(tenants_come_and_go_under_pressure_and_forks),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
