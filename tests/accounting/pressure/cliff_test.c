/* What allocation costs past a limit and beside idle threads, and that limits hold afterwards. */
#include "tests/accounting/pressure/cache.h"

#include <semaphore.h>

#define PAIR_COUNT 2000
#define FEW_UPDATES 200 /* The exact charges that earn a stock, and its growth. */

static uint64_t updates_for_pairs(cgm_group group, size_t size_bytes, size_t count)
{
    uint64_t before = test_process_get(CGM_COUNTER_UPDATES);

    for (size_t i = 0; i < count; i++) {
        void *object = cgm_malloc(group, size_bytes);

        test_require(object != NULL);
        free(object);
    }
    return test_process_get(CGM_COUNTER_UPDATES) - before;
}

static cgm_group full_group(cgm_at_max policy, uint64_t max_bytes)
{
    cgm_group group = test_group(cgm_home(), max_bytes);

    test_require(cgm_charge(group, max_bytes) == 0);
    test_set(group, CGM_AT_MAX, policy);
    return group;
}

static void skip_without_membarrier(void)
{
    if (!test_process_get(CGM_MEMBARRIER))
        skip(); /* Stocks are then small, and cannot be taken back. */
}

static const cgm_at_max policies[] = {CGM_AT_MAX_COUNT, CGM_AT_MAX_OVERDRAW, CGM_AT_MAX_REFUSE};

static void pairs_that_cross_max_do_not_reach_the_counters(void **state)
{
    (void)state;
    static const size_t sizes[] = {64, 64 * KIB};

    skip_without_membarrier();
    for (size_t i = 0; i < 2 * ARRAY_COUNT(policies) * ARRAY_COUNT(sizes); i++) {
        cgm_group group = full_group(policies[i % 3], i < 6 ? MIB : 0);
        cgm_scope scope = policies[i % 3] == CGM_AT_MAX_REFUSE ? cgm_enter_nofail() : 0;
        uint64_t updates = updates_for_pairs(group, sizes[i % 2], PAIR_COUNT);

        cgm_leave(scope);
        assert_in_range(updates, 1, FEW_UPDATES);
        assert_in_range(test_get(group, CGM_EVENTS_MAX), 1, FEW_UPDATES);
        assert_int_equal(cgm_is_over(group), 0);
    }
}

/*
 * Two threads take turns. A first overrun drains the group, and a thread that ran meanwhile would
 * charge exactly for as long as the drain happened to take.
 */
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t round_end;

static void *grow(void *group)
{
    struct test_pile *pile = calloc(1, sizeof(*pile));
    cgm_scope scope = cgm_enter_nofail();

    for (size_t goal_bytes = 32 * KIB; goal_bytes <= 8 * MIB; goal_bytes += 32 * KIB) {
        pthread_mutex_lock(&turn);
        while (pile->usable_bytes < goal_bytes)
            test_require(test_pile_add(pile, *(cgm_group *)group, 512));
        pthread_mutex_unlock(&turn);
        pthread_barrier_wait(&round_end);
    }
    cgm_leave(scope);
    return pile;
}

static uint64_t updates_to_grow(cgm_group group)
{
    uint64_t before = test_process_get(CGM_COUNTER_UPDATES);
    pthread_t other = test_thread_start(grow, &group);
    struct test_pile *piles[] = {grow(&group), test_thread_join(other)};
    uint64_t updates = test_process_get(CGM_COUNTER_UPDATES) - before;

    assert_int_equal(test_live(group), test_get(group, CGM_EXPLICIT) + 16 * MIB);
    assert_int_equal(cgm_is_over(group), test_get(group, CGM_MAX) != CGM_UNLIMITED);
    for (size_t i = 0; i < ARRAY_COUNT(piles); i++) {
        test_pile_free(piles[i]);
        free(piles[i]);
    }
    return updates;
}

static void threads_that_grow_past_max_charge_in_batches_and_keep_a_true_peak(void **state)
{
    (void)state;
    skip_without_membarrier();
    assert_ok(pthread_barrier_init(&round_end, NULL, 2));

    uint64_t usual = updates_to_grow(test_group(cgm_home(), CGM_UNLIMITED));

    for (size_t i = 0; i < ARRAY_COUNT(policies); i++) {
        cgm_group group = full_group(policies[i], MIB);

        assert_in_range(updates_to_grow(group), 1, usual + 1000);
        assert_in_range(test_get(group, CGM_PEAK), 17 * MIB, 18 * MIB);
    }
}

static void *try_one(void *group)
{
    return cgm_malloc(*(cgm_group *)group, 64);
}

static int try_one_from_hook(cgm_group group, size_t bytes, void *full)
{
    (void)group;
    (void)bytes;
    test_require(try_one(full) == NULL);
    return 0;
}

static void only_the_nofail_scope_can_spend_its_stocks(void **state)
{
    (void)state;
    cgm_group groups[] = {full_group(CGM_AT_MAX_REFUSE, MIB), full_group(CGM_AT_MAX_REFUSE, MIB)};
    cgm_group hooked = full_group(CGM_AT_MAX_REFUSE, MIB);

    assert_ok(cgm_add_max_hook(hooked, try_one_from_hook, &groups[0], 0));

    cgm_scope scope = cgm_enter_nofail();

    updates_for_pairs(groups[0], 64, 100);
    test_require(test_thread_join(test_thread_start(try_one, &groups[0])) == NULL);
    updates_for_pairs(groups[0], 64, 100);
    updates_for_pairs(hooked, 64, 1);
    updates_for_pairs(groups[0], 64, 100);
    updates_for_pairs(groups[1], 64, 100);
    cgm_leave(scope);
    assert_int_equal(test_get(groups[0], CGM_CURRENT), MIB);
    assert_null(try_one(&groups[0]));
    assert_null(try_one(&groups[1]));
    assert_ok(cgm_remove(hooked));
}

static void a_stricter_policy_or_overdraft_holds_at_once(void **state)
{
    (void)state;
    cgm_group counting = full_group(CGM_AT_MAX_COUNT, MIB);
    cgm_group overdrawing = full_group(CGM_AT_MAX_OVERDRAW, MIB);

    updates_for_pairs(counting, 64, 100);
    updates_for_pairs(overdrawing, 64, 100);
    test_set(counting, CGM_AT_MAX, CGM_AT_MAX_REFUSE);
    test_set(overdrawing, CGM_OVERDRAFT, 63);
    assert_null(try_one(&counting));
    assert_null(try_one(&overdrawing));
}

static void strict_scopes_and_the_overdraft_count_see_past_the_stock(void **state)
{
    (void)state;
    cgm_group group = full_group(CGM_AT_MAX_OVERDRAW, MIB);

    updates_for_pairs(group, 64, 100);

    cgm_scope scope = cgm_enter_strict();
    void *object = try_one(&group);

    cgm_leave(scope);
    assert_null(object);
    updates_for_pairs(group, 64, 100);

    uint64_t before = cgm_overdraft_count();

    updates_for_pairs(group, 64, 3);
    assert_int_equal(cgm_overdraft_count(), before + 3);
}

static int count_hook(cgm_group group, size_t bytes, void *count)
{
    count_call(group, bytes, count);
    return 0;
}

static void a_hook_comes_before_every_use_of_the_overdraft(void **state)
{
    (void)state;
    cgm_group group = full_group(CGM_AT_MAX_OVERDRAW, MIB);
    atomic_uint call_count = 0;

    assert_ok(cgm_add_max_hook(group, count_hook, &call_count, 0));
    updates_for_pairs(group, 64, 100);
    assert_int_equal(call_count, 100);
    assert_ok(cgm_remove(group));
}

static struct {
    cgm_group group;
    sem_t has_worked, may_end;
} idlers;

static void *work_then_idle(void *arg)
{
    for (int round = 0; round < 3; round++) {
        struct test_pile pile = {0};

        while (pile.count < 64)
            test_require(test_pile_add(&pile, idlers.group, 4 * KIB));
        test_pile_free(&pile);
    }
    sem_post(&idlers.has_worked);
    sem_wait(&idlers.may_end);
    return arg;
}

static void idle_threads_stocks_go_to_a_thread_that_needs_the_room(void **state)
{
    (void)state;
    pthread_t threads[40];

    skip_without_membarrier();
    idlers.group = test_group(cgm_home(), 4 * MIB);
    sem_init(&idlers.has_worked, 0, 0);
    sem_init(&idlers.may_end, 0, 0);
    for (size_t i = 0; i < ARRAY_COUNT(threads); i++) {
        threads[i] = test_thread_start(work_then_idle, NULL);
        sem_wait(&idlers.has_worked);
    }

    uint64_t stocked = test_get(idlers.group, CGM_CURRENT);
    uint64_t updates = updates_for_pairs(idlers.group, 64 * KIB, PAIR_COUNT);

    for (size_t i = 0; i < ARRAY_COUNT(threads); i++)
        sem_post(&idlers.may_end);
    for (size_t i = 0; i < ARRAY_COUNT(threads); i++)
        test_thread_join(threads[i]);
    assert_in_range(stocked, 3 * MIB, 4 * MIB);
    assert_in_range(updates, 1, PAIR_COUNT / 2); /* Otherwise two for each pair. */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pairs_that_cross_max_do_not_reach_the_counters),
        cmocka_unit_test(threads_that_grow_past_max_charge_in_batches_and_keep_a_true_peak),
        cmocka_unit_test(only_the_nofail_scope_can_spend_its_stocks),
        cmocka_unit_test(a_stricter_policy_or_overdraft_holds_at_once),
        cmocka_unit_test(strict_scopes_and_the_overdraft_count_see_past_the_stock),
        cmocka_unit_test(a_hook_comes_before_every_use_of_the_overdraft),
        cmocka_unit_test(idle_threads_stocks_go_to_a_thread_that_needs_the_room),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
