/* Large blocks are used again without page faults, and strand no memory for it. */
#include "tests/field/field.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#define FRAME_BYTES (24 * MIB)
#define SLOT_COUNT 8

static size_t first_rss_bytes;
static void *slots[300];

static size_t faulted_bytes(void)
{
    struct rusage usage;

    assert_ok(getrusage(RUSAGE_SELF, &usage));
    return (size_t)usage.ru_minflt * (size_t)getpagesize();
}

static size_t rss_growth_bytes(void)
{
    return sub_or_zero(test_rss_bytes(), first_rss_bytes);
}

/* With huge pages, faults would say little. */
static void begin(void)
{
    skip_unless(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0, "huge pages cannot be turned off");
    first_rss_bytes = test_rss_bytes();
}

static void *written(size_t bytes)
{
    void *block = malloc(bytes);

    assert_non_null(block);
    return memset(block, 1, bytes);
}

static void free_slots(void)
{
    cgm_free_bulk(ARRAY_COUNT(slots), slots);
    memset((void *)slots, 0, sizeof(slots));
}

static void a_block_that_is_used_once_goes_back(void)
{
    begin();
    for (size_t bytes = 6 * MIB; bytes <= 400 * MIB; bytes *= 4) {
        free(written(bytes));
        assert_at_most(rss_growth_bytes(), 8 * MIB);
        malloc_trim(0);
    }
}

static void a_block_that_is_used_again_and_again_is_faulted_about_twice(void)
{
    begin();

    size_t before_bytes = faulted_bytes();

    for (size_t i = 0; i < 30; i++)
        free(written(FRAME_BYTES));
    assert_at_most(faulted_bytes() - before_bytes, 4 * FRAME_BYTES);
    malloc_trim(0);
    assert_at_most(rss_growth_bytes(), 4 * MIB);
}

static void blocks_that_are_replaced_at_random_reuse_their_pages(void)
{
    uint64_t random = 1;
    size_t written_bytes = 0;

    begin();

    size_t before_bytes = faulted_bytes();

    for (size_t i = 0; i < 300; i++) {
        size_t bytes = 5 * MIB + test_random_below(&random, 20 * MIB);
        void **slot = &slots[test_random_below(&random, SLOT_COUNT)];

        free(*slot);
        *slot = written(bytes);
        written_bytes += bytes;
    }
    assert_at_most(faulted_bytes() - before_bytes, written_bytes / 3);
    free_slots();
    assert_at_most(rss_growth_bytes(), 64 * MIB);
}

static void free_pages_that_cannot_serve_a_large_block_do_not_add_to_its_peak(void)
{
    begin();
    assert_null(malloc((size_t)1 << 60)); /* Nor does that count as the peak. */
    for (size_t i = 0; i < 48; i++)
        slots[i] = written(2 * MIB);
    for (size_t i = 0; i < 48; i += 8)
        free(slots[i]);
    slots[0] = written(20 * MIB);
    assert_at_most(rss_growth_bytes(), 42 * (2 * MIB) + 20 * MIB + 6 * MIB);
}

static void calloc_zeroes_a_reused_block_and_leaves_a_sparse_one_sparse(void)
{
    begin();
    for (size_t i = 0; i < 8; i++) {
        size_t bytes = FRAME_BYTES - i * 12345;
        bool is_dense = i >= 4;
        char *table = calloc(1, bytes);

        assert_non_null(table);
        if (!is_dense)
            assert_at_most(rss_growth_bytes(), 4 * MIB);
        assert_int_equal(table[0], 0);
        assert_memory_equal(table, table + 1, bytes - 1);
        memset(table, 1, is_dense ? bytes : 100);
        table[bytes - 1] = 1;
        free(table);
    }
}

static void a_reused_block_grows_with_its_contents(void)
{
    begin();
    for (size_t round = 0; round < 6; round++) {
        unsigned char *buffer = NULL;
        size_t count = 10 + 9 * round;

        for (size_t i = 0; i < count; i++) {
            assert_non_null(buffer = realloc(buffer, (i + 1) * MIB));
            memset(buffer + i * MIB, (int)i, MIB);
        }
        for (size_t at = 0; at < count * MIB; at += 4000)
            assert_int_equal(buffer[at], at / MIB);
        free(buffer);
    }
}

static void show_reuse(size_t bytes)
{
    for (size_t i = 0; i < 4; i++)
        free(written(bytes));
}

static void a_reused_block_grows_without_a_second_copy(void)
{
    struct rlimit limit = {150 * MIB + status_number("VmSize:") * KIB, RLIM_INFINITY};

    assert_ok(setrlimit(RLIMIT_AS, &limit));
    show_reuse(45 * MIB);
    assert_non_null(slots[0] = realloc(written(45 * MIB), 130 * MIB));
}

static void what_was_kept_beside_a_block_goes_back_with_it(void)
{
    begin();

    void *lasting = malloc(1024 * MIB);

    for (size_t round = 0; round < 3; round++) {
        for (size_t i = 0; i < 4; i++)
            slots[i] = written(40 * MIB);
        free_slots();
    }
    free(lasting);
    assert_at_most(rss_growth_bytes(), 64 * MIB);
}

static void sparse_tables_do_not_take_over_the_pages_of_dense_blocks(void)
{
    begin();
    for (size_t i = 0; i < 6; i++) {
        free(written(40 * MIB));
        assert_non_null(slots[i] = calloc(1, 40 * MIB));
    }
    assert_at_most(rss_growth_bytes(), 64 * MIB);
}

static void locked_blocks_go_back_too(void)
{
    begin();
    for (size_t i = 0; i < 5; i++)
        skip_unless(mlock(slots[i] = written(20 * MIB), 20 * MIB) == 0, "too little may be locked");
    free_slots();
    assert_at_most(rss_growth_bytes(), 16 * MIB);
}

static void a_large_reservation_can_be_freed_while_it_is_protected(void)
{
    void *block = valloc(100 * MIB);
    uint64_t mapped_bytes = test_process_get(CGM_MAPPED);

    assert_ok(mprotect(block, 100 * MIB, PROT_NONE));
    free(block);
    assert_at_most(test_process_get(CGM_MAPPED), mapped_bytes - 90 * MIB);
}

static void free_with_protection(size_t offset, int protection)
{
    for (size_t i = 0; i < 6; i++) {
        char *block = memset(valloc(20 * MIB), 1, 20 * MIB);

        assert_ok(mprotect(block + offset, (size_t)getpagesize(), protection));
        free(block);
    }
}

static void a_block_can_be_freed_with_a_guard_page_anywhere(void)
{
    free_with_protection(0, PROT_NONE);
    free_with_protection(7 * MIB, PROT_NONE);
    free_with_protection(0, PROT_READ);
}

static void a_confined_program_can_free_one_with_a_guard_page_at_an_end(void)
{
    assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    free_with_protection(0, PROT_NONE);
    free_with_protection(20 * MIB - (size_t)getpagesize(), PROT_NONE);
}

static _Atomic bool is_done;

static void *set_and_lift_the_ceiling(void *unused)
{
    for (uint64_t turn = 0; !is_done; turn++)
        test_require(cgm_process_set(CGM_RESIDENT_MAX, CGM_UNLIMITED >> turn % 2 * 16) == 0);
    return unused;
}

static void a_block_shrinks_while_a_limit_comes_and_goes(void)
{
    pthread_t thread = test_thread_start(set_and_lift_the_ceiling, NULL);

    for (size_t i = 0; i < 300000; i++) {
        char *block = malloc(148 * KIB);

        block[0] = 1;
        assert_non_null(block = realloc(block, 132 * KIB));
        assert_int_equal(block[0], 1);
        free(block);
    }
    is_done = true;
    test_thread_join(thread);
}

static size_t mapping_count(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    size_t count = 0;

    for (int letter; (letter = fgetc(maps)) != EOF;)
        count += letter == '\n';
    assert_ok(fclose(maps));
    return count;
}

static void blocks_that_come_and_go_leave_no_mappings_behind(void)
{
    uint64_t random = 1;
    size_t before_count = mapping_count();

    for (size_t i = 0; i < 8000; i++) {
        size_t bytes = test_random_below(&random, 64 * MIB >> test_random_below(&random, 4) * 3);
        void **slot = &slots[test_random_below(&random, SLOT_COUNT)];

        if (i % 50 == 0)
            free_slots();
        assert_non_null(*slot = realloc(*slot, bytes + 1));
    }
    free_slots();
    assert_at_most(mapping_count(), before_count + 100);
    assert_at_most(test_process_get(CGM_MAPPED), 200 * MIB);
}

static void buffers_of_which_only_the_start_is_used_stay_sparse(void)
{
    uint64_t random = 1;

    begin();
    for (size_t i = 0; i < 300000; i++) {
        void **slot = &slots[test_random_below(&random, ARRAY_COUNT(slots))];
        size_t bytes = (size_t)9000 << test_random_below(&random, 4);

        free(*slot);
        *slot = memset(malloc(bytes + test_random_below(&random, bytes)), 1, 64);
    }
    assert_at_most(rss_growth_bytes(), 10 * ARRAY_COUNT(slots) * (size_t)getpagesize());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        isolated_test(a_block_that_is_used_once_goes_back),
        isolated_test(a_block_that_is_used_again_and_again_is_faulted_about_twice),
        isolated_test(blocks_that_are_replaced_at_random_reuse_their_pages),
        isolated_test(free_pages_that_cannot_serve_a_large_block_do_not_add_to_its_peak),
        isolated_test(calloc_zeroes_a_reused_block_and_leaves_a_sparse_one_sparse),
        isolated_test(a_reused_block_grows_with_its_contents),
        isolated_test(a_reused_block_grows_without_a_second_copy),
        isolated_test(what_was_kept_beside_a_block_goes_back_with_it),
        isolated_test(sparse_tables_do_not_take_over_the_pages_of_dense_blocks),
        isolated_test(locked_blocks_go_back_too),
        isolated_test(a_large_reservation_can_be_freed_while_it_is_protected),
        isolated_test(a_block_can_be_freed_with_a_guard_page_anywhere),
        isolated_test(a_confined_program_can_free_one_with_a_guard_page_at_an_end),
        isolated_test(a_block_shrinks_while_a_limit_comes_and_goes),
        isolated_test(blocks_that_come_and_go_leave_no_mappings_behind),
        isolated_test(buffers_of_which_only_the_start_is_used_stay_sparse),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
