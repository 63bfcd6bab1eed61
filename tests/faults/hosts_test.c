/* Hosts with large pages, odd address spaces, or a madvise that does not work. */
#include "tests/faults/workload.h"

#define GIB (1024 * MIB)

static void assert_nothing_is_refused(struct kernel_manner manner)
{
    for (enum ledger_kind kind = LEDGER_PRIVATE; kind <= LEDGER_SHARED; kind++) {
        struct workload_result result = workload_run(memory_tour, manner, kind);

        assert_child_exited(&result.child, 0);
        assert_int_equal(result.refusal_count, 0);
    }
}

static void everything_works_on_pages_of_16_and_64_kib(void **state)
{
    (void)state;
    assert_nothing_is_refused((struct kernel_manner){.page_bytes = 16 * KIB});
    assert_nothing_is_refused((struct kernel_manner){.page_bytes = 64 * KIB});
}

static void calloc_is_zero_when_madvise_fails_or_does_nothing(void **state)
{
    (void)state;
    for (size_t page_bytes = 4 * KIB; page_bytes <= 64 * KIB; page_bytes *= 4) {
        for (enum purge_manner purge = PURGE_FAILS; purge <= PURGE_IGNORED; purge++) {
            assert_nothing_is_refused(
                (struct kernel_manner){.page_bytes = page_bytes, .purge = purge});
            assert_int_not_equal(kernel_record->fault_count, 0);
        }
    }
}

/* Across a boundary of the page map's leaves, and low, where the kernel would put nothing. */
static struct kernel_manner range_of(size_t bytes)
{
    return (struct kernel_manner){.range_start = GIB - 8 * MIB, .range_end = GIB - 8 * MIB + bytes};
}

static void a_narrow_address_range_refuses_only_what_cannot_fit(void **state)
{
    (void)state;
    struct workload_result result = workload_run(memory_tour, range_of(200 * MIB), LEDGER_PRIVATE);

    assert_child_exited(&result.child, 0);
    assert_int_equal(result.refusal_count, 1); /* The block of 256 MiB. */
}

static uint64_t fill_address_space(size_t size_bytes)
{
    struct test_pile pile = {0};

    test_pile_fill(&pile, cgm_home(), size_bytes);
    test_require(cgm_last_refusal(NULL) == CGM_REFUSED_BY_OS);

    uint64_t filled_bytes = pile.usable_bytes;

    test_require(test_live(cgm_home()) == filled_bytes);
    test_pile_free(&pile);
    return filled_bytes;
}

static void fill_with_one_size_after_another(void *arg)
{
    (void)arg;
    test_require(fill_address_space(8 * KIB) >= 48 * MIB);
    test_require(fill_address_space(16 * MIB) >= 32 * MIB);
    test_require(fill_address_space(1 * MIB) >= 48 * MIB);
}

static void a_full_address_space_is_reused_for_other_sizes(void **state)
{
    (void)state;
    struct test_child child;

    kernel_run(&child, range_of(64 * MIB), fill_with_one_size_after_another, NULL);
    assert_child_exited(&child, 0);
}

static void addresses_above_48_bits_stop_start_up_with_a_message(void **state)
{
    (void)state;
    struct workload_result result =
        workload_run(memory_tour, (struct kernel_manner){.maps_high = true}, LEDGER_PRIVATE);

    assert_true(ended_with_one_line(&result.child));
    assert_int_equal(kernel_record->high_mapping_count, 0);
}

static void get_high_addresses_after_start_up(void *arg)
{
    (void)arg;
    free(malloc(1));
    kernel_manner.maps_high = true;
    fill_address_space(1024);
    test_require(fill_address_space(16 * MIB) == 0);
    kernel_heal();
    test_require(malloc(16 * MIB) != NULL);
}

static void addresses_above_48_bits_are_given_back_untouched(void **state)
{
    (void)state;
    struct test_child child;

    kernel_run(&child, (struct kernel_manner){0}, get_high_addresses_after_start_up, NULL);
    assert_child_exited(&child, 0);
    assert_int_not_equal(kernel_record->fault_count, 0);
    assert_int_equal(kernel_record->high_mapping_count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(everything_works_on_pages_of_16_and_64_kib),
        cmocka_unit_test(calloc_is_zero_when_madvise_fails_or_does_nothing),
        cmocka_unit_test(a_narrow_address_range_refuses_only_what_cannot_fit),
        cmocka_unit_test(a_full_address_space_is_reused_for_other_sizes),
        cmocka_unit_test(addresses_above_48_bits_stop_start_up_with_a_message),
        cmocka_unit_test(addresses_above_48_bits_are_given_back_untouched),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
