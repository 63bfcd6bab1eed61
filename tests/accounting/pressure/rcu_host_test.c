/* A program that uses liburcu itself. A fault here shows as a hang, or as liburcu's own abort. */
#include "tests/accounting/pressure/cache.h"

#include <unistd.h>
#include <urcu/urcu-bp.h>
#include <urcu/urcu-mb.h>

/* Enough to show a wait that only a batch of removals would make. */
#define MANY_REMOVALS 600

static void use_shrinkers(void *arg)
{
    (void)arg;
    for (unsigned i = 0; i < MANY_REMOVALS; i++) {
        struct cache cache;

        cache_open(&cache, test_group(cgm_home(), 2 * KIB), KIB, CGM_SHRINK_DIRECT);
        cache_fill(&cache, 3 * KIB);
        test_require(cgm_reclaim(cache.group, 2 * KIB) == 0 && test_live(cache.group) == 0);
        test_require(cgm_remove(cache.group) == 0);
    }
}

struct reader {
    atomic_uint entered, released;
};

static void *sit_in_a_section(void *arg)
{
    struct reader *reader = arg;

    urcu_mb_register_thread();
    urcu_mb_read_lock();
    reader->entered++;
    await_count(&reader->released, 1);
    urcu_mb_read_unlock();
    urcu_mb_unregister_thread();
    return NULL;
}

static pthread_t start_reader(struct reader *reader)
{
    pthread_t thread = test_thread_start(sit_in_a_section, reader);

    await_count(&reader->entered, 1);
    return thread;
}

static void the_host_may_register_before_or_after_us(void **state)
{
    (void)state;
    use_shrinkers(NULL);
    urcu_mb_register_thread();
    use_shrinkers(NULL);
    assert_false(urcu_mb_read_ongoing());
    urcu_mb_synchronize_rcu();
    urcu_mb_unregister_thread();
}

static void calls_inside_the_hosts_read_sections_never_wait(void **state)
{
    (void)state;
    struct reader reader = {0};
    pthread_t thread = start_reader(&reader);

    urcu_mb_register_thread();
    urcu_mb_read_lock();
    urcu_bp_read_lock();
    use_shrinkers(NULL);
    assert_true(urcu_mb_read_ongoing());
    urcu_bp_read_unlock();
    urcu_mb_read_unlock();
    urcu_mb_unregister_thread();
    reader.released++;
    test_thread_join(thread);
    urcu_bp_synchronize_rcu();
}

static void a_stalled_reader_of_the_host_holds_up_neither_us_nor_a_child(void **state)
{
    (void)state;
    struct reader reader = {0};
    pthread_t thread = start_reader(&reader);
    struct test_child child;

    use_shrinkers(NULL);
    urcu_bp_before_fork();
    test_run_child(&child, use_shrinkers, NULL, 30);
    urcu_bp_after_fork_parent();
    reader.released++;
    test_thread_join(thread);
    assert_child_exited(&child, 0);
}

static void synchronize(void *arg)
{
    (void)arg;
    urcu_mb_synchronize_rcu();
}

static void sit_in_a_shrinker(cgm_group group, size_t bytes, void *arg)
{
    struct reader *reader = arg;

    (void)group;
    (void)bytes;
    reader->entered++;
    await_count(&reader->released, 1);
}

static void *reclaim_slowly(void *reader)
{
    cgm_group group = test_group(cgm_home(), CGM_UNLIMITED);

    test_require(cgm_charge(group, KIB) == 0);
    test_require(cgm_add_shrinker(group, sit_in_a_shrinker, reader, 0) == 0);
    cgm_reclaim(group, 1);
    test_require(cgm_uncharge(group, KIB) == 0 && cgm_remove(group) == 0);
    return NULL;
}

static void fork_leaves_no_reader_of_ours_in_the_childs_liburcu(void **state)
{
    (void)state;
    struct reader reader = {0};
    pthread_t thread = test_thread_start(reclaim_slowly, &reader);
    struct test_child child;

    await_count(&reader.entered, 1);
    test_run_child(&child, synchronize, NULL, 30);
    reader.released++;
    test_thread_join(thread);
    assert_child_exited(&child, 0);
}

static void *flush_streams_in_a_section(void *arg)
{
    struct reader *reader = arg;

    urcu_mb_register_thread();
    urcu_mb_read_lock();
    reader->entered++;
    usleep(200000); /* Time for the grace period, and then the fork, to begin. */
    fflush(NULL);
    urcu_mb_read_unlock();
    urcu_mb_unregister_thread();
    await_count(&reader->released, 1);
    return NULL;
}

static void *wait_for_a_grace_period(void *arg)
{
    struct reader *reader = arg;

    urcu_mb_synchronize_rcu();
    await_count(&reader->released, 1);
    return NULL;
}

static void do_nothing(void *arg)
{
    (void)arg;
}

static void a_fork_during_a_grace_period_lets_readers_use_stdio(void **state)
{
    (void)state;
    struct reader reader = {0};
    struct test_child child;

    assert_int_not_equal(cgm_home(), 0);

    pthread_t flusher = test_thread_start(flush_streams_in_a_section, &reader);

    await_count(&reader.entered, 1);

    pthread_t waiter = test_thread_start(wait_for_a_grace_period, &reader);

    usleep(50000);
    test_run_child(&child, do_nothing, NULL, 30);
    reader.released++; /* To ThreadSanitizer, one that ended before the fork is a leak. */
    test_thread_join(waiter);
    test_thread_join(flusher);
    assert_child_exited(&child, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_host_may_register_before_or_after_us),
        cmocka_unit_test(calls_inside_the_hosts_read_sections_never_wait),
        cmocka_unit_test(a_stalled_reader_of_the_host_holds_up_neither_us_nor_a_child),
        cmocka_unit_test(fork_leaves_no_reader_of_ours_in_the_childs_liburcu),
        cmocka_unit_test(a_fork_during_a_grace_period_lets_readers_use_stdio),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
