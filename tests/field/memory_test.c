/* Memory that is free must go back to the system, or at least be used again. */
#include "tests/field/field.h"

#include <sys/mman.h>

#define CACHES_MAX_BYTES (16 * MIB)

/* Metadata, the unused part of huge pages, and code that the test's child faults in. */
#define OVERHEAD_MAX_BYTES (8 * MIB)

/* Without malloc_trim: 32 MiB of free pages, and an eighth of what is taken, caches included. */
#define KEPT_MAX_BYTES (32 * MIB + CACHES_MAX_BYTES * 9 / 8 + OVERHEAD_MAX_BYTES)

#define BURST_BYTES (32 * MIB)

static const size_t mixed_sizes[] = {48, 1000, 8000, 40 * KIB, 3 * MIB};

static cgm_group tenant;
static size_t first_rss_bytes;

static void begin(void)
{
    tenant = test_group(cgm_home(), CGM_UNLIMITED);
    first_rss_bytes = test_rss_bytes();
}

static size_t rss_growth_bytes(void)
{
    return sub_or_zero(test_rss_bytes(), first_rss_bytes);
}

static void pile_up_mixed(struct test_pile *pile, size_t total_bytes)
{
    for (size_t i = 0; i < ARRAY_COUNT(mixed_sizes); i++)
        pile_up(pile, tenant, mixed_sizes[i], total_bytes / ARRAY_COUNT(mixed_sizes));
}

/* ---- Giving back ---- */

static void an_idle_process_keeps_little_of_500_mib_that_it_freed(void)
{
    struct test_pile pile = {0};

    begin();
    pile_up_mixed(&pile, 500 * MIB);
    assert_true(rss_growth_bytes() >= 500 * MIB);

    test_pile_free(&pile);

    assert_at_most(rss_growth_bytes(), KEPT_MAX_BYTES);
}

static void trimming_lowers_rss_at_once_and_says_so(void)
{
    struct test_pile pile = {0};

    begin();
    pile_up_mixed(&pile, BURST_BYTES);
    test_pile_free(&pile);

    assert_int_equal(malloc_trim(0), 1);

    assert_at_most(rss_growth_bytes(), OVERHEAD_MAX_BYTES);
    assert_int_equal(malloc_trim(0), 0);
}

static void burst(void *unused)
{
    struct test_pile pile = {0};

    (void)unused;
    pile_up_mixed(&pile, BURST_BYTES);
    test_pile_free(&pile);
}

static void twenty_workers_that_burst_in_turn_and_sleep_hold_about_one_burst(void)
{
    const size_t current_slabs_bytes = 20 * 3 * 64 * KIB;

    begin();
    for (size_t i = 0; i < 20; i++)
        run_then_sleep(burst, NULL);
    assert_at_most(rss_growth_bytes(), KEPT_MAX_BYTES + current_slabs_bytes);

    malloc_trim(0);
    assert_at_most(rss_growth_bytes(), OVERHEAD_MAX_BYTES + current_slabs_bytes);
}

static void *leave_a_pile(void *pile)
{
    pile_up_mixed(pile, 16 * MIB);
    return NULL;
}

static void what_ended_threads_allocated_goes_back_at_the_last_free(void)
{
    struct test_pile piles[12] = {0};
    pthread_t threads[ARRAY_COUNT(piles)];

    begin();
    for (size_t i = 0; i < ARRAY_COUNT(piles); i++)
        threads[i] = test_thread_start(leave_a_pile, &piles[i]);
    for (size_t i = 0; i < ARRAY_COUNT(piles); i++)
        test_thread_join(threads[i]);

    for (size_t i = 0; i < ARRAY_COUNT(piles); i++)
        test_pile_free(&piles[i]);

    assert_int_equal(test_live(tenant), 0);
    assert_at_most(rss_growth_bytes(), KEPT_MAX_BYTES);
    malloc_trim(0);
    assert_at_most(rss_growth_bytes(), OVERHEAD_MAX_BYTES);
}

/* ---- One thread allocates and another frees ---- */

#define QUEUE_LENGTH 4
#define MESSAGE_COUNT 1000

static struct {
    struct test_pile piles[QUEUE_LENGTH];
    sem_t full;
    sem_t empty;
} queue;

static void *consume(void *unused)
{
    for (size_t i = 0; i < MESSAGE_COUNT; i++) {
        wait_for(&queue.full);
        test_pile_free(&queue.piles[i % QUEUE_LENGTH]);
        sem_post(&queue.empty);
    }
    return unused;
}

static void rss_stays_flat_behind_a_consumer_that_only_frees(void)
{
    begin();
    sem_init(&queue.full, 0, 0);
    sem_init(&queue.empty, 0, QUEUE_LENGTH);

    pthread_t consumer = test_thread_start(consume, NULL);

    for (size_t i = 0; i < MESSAGE_COUNT; i++) {
        wait_for(&queue.empty);
        pile_up(&queue.piles[i % QUEUE_LENGTH], tenant, 64 << i % 11, 256 * KIB);
        sem_post(&queue.full);
        if (i % 50 == 0)
            assert_at_most(rss_growth_bytes(), CACHES_MAX_BYTES + OVERHEAD_MAX_BYTES);
    }
    test_thread_join(consumer);
    assert_int_equal(test_live(tenant), 0);
}

static void produce(void *pile)
{
    pile_up(pile, tenant, 256, 64 * MIB);
}

static void free_pile(void *pile)
{
    test_pile_free(pile);
}

static void memory_and_budget_are_reusable_while_producer_and_consumer_sleep(void)
{
    struct test_pile pile = {0};

    begin();
    test_set(tenant, CGM_MAX, 64 * MIB);
    for (size_t round = 0; round < 3; round++) {
        run_then_sleep(produce, &pile);
        assert_null(cgm_malloc(tenant, 1));
        assert_at_most(rss_growth_bytes(), 64 * MIB + CACHES_MAX_BYTES + OVERHEAD_MAX_BYTES);
        run_then_sleep(free_pile, &pile);
    }
    assert_at_most(rss_growth_bytes(), KEPT_MAX_BYTES);
}

/* ---- Locked pages, which the kernel will not take back ---- */

static bool is_zero(const char *bytes, size_t count)
{
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, count - 1) == 0;
}

static void calloc_clears_memory_that_was_locked_when_it_was_trimmed(void)
{
    /* Until one release has been seen to work, none is trusted. */
    free(malloc(2 * MIB));
    assert_int_equal(malloc_trim(0), 1);

    for (size_t size_bytes = 4 * KIB; size_bytes <= 4 * MIB; size_bytes *= 4) {
        char *dirty = memset(malloc(size_bytes), 0xA5, size_bytes);
        char *locked = dirty + size_bytes / 2;
        bool is_reused = false;

        /* Part of it: the kernel then releases some pages before it fails. */
        skip_unless(mlock(locked, 1) == 0, "RLIMIT_MEMLOCK allows no locked page");
        free(dirty);
        malloc_trim(0);

        for (size_t i = 0; i < 64 && !is_reused; i++) {
            char *clean = calloc(1, size_bytes);

            assert_true(is_zero(clean, size_bytes));
            is_reused = (uintptr_t)locked - (uintptr_t)clean < size_bytes;
        }
        assert_true(is_reused);
    }
}

/* ---- realloc ---- */

/* Counts every move as a copy, although large buffers are moved by the kernel without one. */
static size_t bytes_moved_per_byte(size_t step_bytes, size_t final_bytes)
{
    char *buffers[2] = {0};
    size_t moved_bytes = 0;

    for (size_t bytes = step_bytes; bytes <= final_bytes; bytes += step_bytes) {
        for (size_t i = 0; i < ARRAY_COUNT(buffers); i++) {
            uintptr_t before = (uintptr_t)buffers[i];

            buffers[i] = realloc(buffers[i], bytes);
            test_require(buffers[i] != NULL);
            moved_bytes += (uintptr_t)buffers[i] != before ? bytes - step_bytes : 0;
        }
    }
    free(buffers[0]);
    free(buffers[1]);
    return moved_bytes / (ARRAY_COUNT(buffers) * final_bytes);
}

static void two_buffers_grown_in_small_steps_are_copied_a_few_times_over(void)
{
    assert_at_most(bytes_moved_per_byte(8, 64 * MIB), 6);
    assert_at_most(bytes_moved_per_byte(4 * KIB, 64 * MIB), 6);

    assert_ok(cgm_process_set(CGM_RESIDENT_MAX, 256 * MIB));
    assert_at_most(bytes_moved_per_byte(4 * KIB, 64 * MIB), 18);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        isolated_test(an_idle_process_keeps_little_of_500_mib_that_it_freed),
        isolated_test(trimming_lowers_rss_at_once_and_says_so),
        isolated_test(twenty_workers_that_burst_in_turn_and_sleep_hold_about_one_burst),
        isolated_test(what_ended_threads_allocated_goes_back_at_the_last_free),
        isolated_test(rss_stays_flat_behind_a_consumer_that_only_frees),
        isolated_test(memory_and_budget_are_reusable_while_producer_and_consumer_sleep),
        isolated_test(calloc_clears_memory_that_was_locked_when_it_was_trimmed),
        isolated_test(two_buffers_grown_in_small_steps_are_copied_a_few_times_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
