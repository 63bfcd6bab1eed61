/* Batched statistics: a cheap read that is close, and a sum that is exact. */
#include "base/stat.h"
#include "tests/support/test.h"

#define STEP_BYTES 4099 /* Divides no batch. */
#define STEP_COUNT 2500000
#define TOTAL_BYTES ((uint64_t)STEP_BYTES * STEP_COUNT)

_Static_assert(TOTAL_BYTES > (uint64_t)2 << 32, "a 32-bit delta would wrap twice");

static struct stat_deltas producer;
static struct stat_deltas consumer;

static int register_deltas(void **state)
{
    (void)state;
    stat_register(&producer);
    stat_register(&consumer);
    return 0;
}

static void more_than_2_to_the_32_bytes_one_way_through_one_thread_sum_exactly(void **state)
{
    (void)state;
    for (int i = 0; i < STEP_COUNT; i++)
        stat_add(&producer, STAT_LARGE_BYTES, STEP_BYTES);

    assert_int_equal(stat_sum(STAT_LARGE_BYTES), TOTAL_BYTES);
    assert_in_range(stat_read(STAT_LARGE_BYTES), TOTAL_BYTES - STAT_BATCH_BYTES + 1, TOTAL_BYTES);

    for (int i = 1; i < STEP_COUNT; i++)
        stat_add(&consumer, STAT_LARGE_BYTES, -STEP_BYTES);

    assert_int_equal(stat_sum(STAT_LARGE_BYTES), STEP_BYTES);
}

static void one_step_of_more_than_32_bits_is_kept_whole(void **state)
{
    (void)state;
    uint64_t before = stat_sum(STAT_LARGE_BYTES);

    stat_add(&producer, STAT_LARGE_BYTES, (int64_t)TOTAL_BYTES);

    assert_int_equal(stat_sum(STAT_LARGE_BYTES), before + TOTAL_BYTES);
}

static void the_shared_total_is_written_once_for_each_batch(void **state)
{
    (void)state;
    uint64_t folds = stat_fold_count();

    for (int i = 0; i < 10 * CGM_STAT_BATCH_PAGES; i++)
        stat_add(&producer, STAT_SLAB_BYTES, PAGE_BYTES);

    assert_int_equal(stat_fold_count() - folds, 10);
}

static _Atomic bool has_produced;

static void *produce(void *arg)
{
    for (int i = 0; i < STEP_COUNT / 10; i++)
        stat_add(&producer, STAT_SLAB_BYTES, 128 * KIB);
    has_produced = true;
    return arg;
}

static void a_sum_never_sees_a_fold_half_done(void **state)
{
    (void)state;
    unsigned fall_count = 0;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, produce, NULL), 0);

    for (uint64_t last = 0; !has_produced;) {
        uint64_t sum = stat_sum(STAT_SLAB_BYTES);

        fall_count += sum < last;
        last = sum;
    }
    test_thread_join(thread);

    assert_int_equal(fall_count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(more_than_2_to_the_32_bytes_one_way_through_one_thread_sum_exactly),
        cmocka_unit_test(one_step_of_more_than_32_bits_is_kept_whole),
        cmocka_unit_test(the_shared_total_is_written_once_for_each_batch),
        cmocka_unit_test(a_sum_never_sees_a_fold_half_done),
    };
    return cmocka_run_group_tests(tests, register_deltas, NULL);
}
