/* The kernel's two formulas, against values worked out by hand. */
#include "accounting/pressure/high.h"
#include "accounting/pressure/protection.h"
#include "tests/support/test.h"

#define BATCH_BYTES (256 * KIB)

struct vector {
    uint64_t parent_mib;
    struct child {
        uint64_t setting_mib, usage_mib, plain_pages, recursive_pages;
    } children[3];
};

static const struct vector vectors[] = {
    {50, {{75, 50, 8533, 8533}, {25, 50, 4266, 4266}, {0, 50, 0, 0}}},
    {100, {{20, 60, 5120, 10240}, {0, 120, 0, 15360}}},
    {100, {{80, 30, 7680, 7680}, {60, 90, 15360, 17920}}},
    {0, {{50, 50, 0, 0}}},
};

static cgm_group protected_group(cgm_group parent, cgm_key key, uint64_t setting, uint64_t usage)
{
    cgm_group group = test_group(parent, CGM_UNLIMITED);

    test_set(group, key, setting);
    assert_ok(cgm_charge(group, usage));
    return group;
}

static uint64_t effective(cgm_group group, cgm_group top, cgm_key key)
{
    struct protection min = {handle_slot(top), .setting = SETTING_MIN};
    struct protection low = {handle_slot(top), .setting = SETTING_LOW};

    assert_int_equal(protection_of(key == CGM_MIN ? &low : &min, handle_slot(group)), 0);
    return protection_of(key == CGM_MIN ? &min : &low, handle_slot(group));
}

static void check_vector(const struct vector *vector, cgm_key key, uint64_t mib_bytes)
{
    cgm_group top = test_group(cgm_home(), CGM_UNLIMITED);
    cgm_group parent = protected_group(top, key, vector->parent_mib * mib_bytes, 0);
    const struct child *children = vector->children;
    uint64_t page_bytes = mib_bytes / 256;
    cgm_group groups[3];

    for (size_t i = 0; i < 3; i++)
        groups[i] = protected_group(parent, key, children[i].setting_mib * mib_bytes,
                                    children[i].usage_mib * mib_bytes);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(effective(groups[i], top, key) / page_bytes, children[i].plain_pages);
    test_set(top, CGM_RECURSIVE_PROTECTION, 1);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(effective(groups[i], top, key) / page_bytes, children[i].recursive_pages);
}

static void worked_vectors_match_exactly(void **state)
{
    (void)state;
    for (size_t i = 0; i < ARRAY_COUNT(vectors); i++) {
        check_vector(&vectors[i], CGM_MIN, MIB);
        check_vector(&vectors[i], CGM_LOW, MIB);
    }
}

static void vectors_hold_where_products_pass_64_bits(void **state)
{
    (void)state;
    for (size_t i = 0; i < ARRAY_COUNT(vectors); i++)
        check_vector(&vectors[i], CGM_LOW, MIB * MIB);
}

static void the_reclaimed_group_has_none_and_its_children_keep_their_settings(void **state)
{
    (void)state;
    cgm_group top = protected_group(cgm_home(), CGM_LOW, MIB, 0);
    cgm_group child = protected_group(top, CGM_LOW, 75 * MIB, 50 * MIB);

    assert_int_equal(effective(top, top, CGM_LOW), 0);
    assert_int_equal(effective(child, top, CGM_LOW), 75 * MIB);
    assert_int_equal(effective(child, cgm_home(), CGM_LOW), MIB);
}

static void recursion_reaches_all_of_the_flagged_subtree_and_no_further(void **state)
{
    (void)state;
    cgm_group top = test_group(cgm_home(), CGM_UNLIMITED);
    cgm_group flagged = protected_group(top, CGM_MIN, 8 * MIB, 0);
    cgm_group plain = protected_group(top, CGM_MIN, 8 * MIB, 0);
    cgm_group deep = protected_group(protected_group(flagged, CGM_MIN, 0, 0), CGM_MIN, 0, 9 * MIB);

    test_set(flagged, CGM_RECURSIVE_PROTECTION, 1);
    assert_int_equal(effective(deep, top, CGM_MIN), 8 * MIB);
    assert_int_equal(effective(protected_group(plain, CGM_MIN, 0, 9 * MIB), top, CGM_MIN), 0);
}

static void the_delay_follows_the_kernels_table(void **state)
{
    (void)state;
    static const uint32_t table[][2] = {{99, 0},    {100, 0},   {101, 0},    {102, 25},
                                        {105, 159}, {110, 639}, {117, 1849}, {118, 2000}};

    for (size_t i = 0; i < ARRAY_COUNT(table); i++)
        assert_int_equal(high_delay_ms(table[i][0] * MIB, 100 * MIB, BATCH_BYTES), table[i][1]);
    assert_int_equal(high_delay_ms(101 * MIB, 100 * MIB, 2 * BATCH_BYTES), 12);
    assert_int_equal(high_delay_ms(110 * MIB, 100 * MIB, BATCH_BYTES / 4), 159);
}

static void the_delay_never_wraps(void **state)
{
    (void)state;
    for (uint64_t usage = 2 * MIB; usage < UINT64_MAX / 2; usage += usage / 7) {
        assert_int_equal(high_delay_ms(usage, MIB, BATCH_BYTES), 2000);
        assert_int_equal(high_delay_ms(usage, 0, 1), 2000);
        assert_int_equal(high_delay_ms(UINT64_MAX, usage, UINT64_MAX), 2000);
    }
    for (unsigned shift = 0; shift < 64; shift++)
        assert_int_equal(high_delay_ms((uint64_t)1 << shift, 0, BATCH_BYTES), 2000);
    assert_int_equal(high_delay_ms(UINT64_MAX, 0, UINT64_MAX), 2000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(worked_vectors_match_exactly),
        cmocka_unit_test(vectors_hold_where_products_pass_64_bits),
        cmocka_unit_test(the_reclaimed_group_has_none_and_its_children_keep_their_settings),
        cmocka_unit_test(recursion_reaches_all_of_the_flagged_subtree_and_no_further),
        cmocka_unit_test(the_delay_follows_the_kernels_table),
        cmocka_unit_test(the_delay_never_wraps),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
