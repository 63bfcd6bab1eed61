/* The hierarchical counters, below every stock. */
#include "tests/accounting/stock/fixture.h"

static uint32_t try_charge(const struct obj_cgroup *tenant, uint64_t bytes)
{
    return page_counter_try_charge(&(struct counter_charge){.row = tenant->row, .bytes = bytes});
}

static void a_charge_refused_at_any_level_leaves_every_level_unchanged(void **state)
{
    (void)state;
    for (size_t tight = 0; tight < 3; tight++) {
        struct obj_cgroup *levels[3];

        for (size_t i = 0; i < 3; i++)
            levels[i] = new_tenant(i == 0 ? root : levels[i - 1], i == tight ? 1000 : 5000);
        assert_int_equal(try_charge(levels[2], 600), 0);
        uint64_t root_bytes = usage_of(root);

        assert_int_equal(try_charge(levels[2], 401), obj_cgroup_slot(levels[tight]));

        for (size_t i = 0; i < 3; i++) {
            assert_int_equal(usage_of(levels[i]), 600);
            assert_int_equal(load_relaxed(&record_of(levels[i])->peak), 600);
        }
        assert_int_equal(usage_of(root), root_bytes);
        assert_int_equal(row_bytes(levels[2]->row), 600);
        assert_int_equal(try_charge(levels[2], 400), 0);
    }
}

static void the_lowest_group_without_room_is_the_one_that_refuses(void **state)
{
    (void)state;
    struct obj_cgroup *parent = new_tenant(root, 10);
    struct obj_cgroup *child = new_tenant(parent, 20);

    assert_int_equal(try_charge(child, 21), obj_cgroup_slot(child));
    assert_int_equal(try_charge(child, 20), obj_cgroup_slot(parent));
}

static void usage_carries_across_32_bits_in_both_directions(void **state)
{
    (void)state;
    struct obj_cgroup *tenant = new_tenant(root, CGM_UNLIMITED);

    assert_int_equal(try_charge(tenant, UINT32_MAX), 0);
    assert_int_equal(try_charge(tenant, 2), 0);
    assert_int_equal(usage_of(tenant), (uint64_t)UINT32_MAX + 2);
    assert_true(page_counter_try_uncharge(tenant->row, 3));
    assert_int_equal(usage_of(tenant), UINT32_MAX - 1);
}

static void a_charge_that_would_overflow_is_refused_without_a_limit(void **state)
{
    (void)state;
    struct obj_cgroup *tenant = new_tenant(root, CGM_UNLIMITED);

    assert_int_equal(try_charge(tenant, 1), 0);
    assert_int_not_equal(try_charge(tenant, USAGE_MAX_BYTES), 0);
    assert_int_not_equal(try_charge(tenant, UINT64_MAX), 0);
    assert_int_equal(usage_of(tenant), 1);
}

static void uncharging_more_than_a_row_holds_changes_nothing(void **state)
{
    (void)state;
    struct obj_cgroup *parent = new_tenant(root, CGM_UNLIMITED);

    assert_int_equal(try_charge(new_tenant(parent, CGM_UNLIMITED), 100), 0);
    assert_int_equal(try_charge(parent, 10), 0);

    assert_false(page_counter_try_uncharge(parent->row, 11));
    assert_int_equal(usage_of(parent), 110);
}

static void a_move_that_grows_raises_the_common_levels_by_the_difference(void **state)
{
    (void)state;
    struct obj_cgroup *parent = new_tenant(root, 100);
    struct obj_cgroup *from = new_tenant(parent, CGM_UNLIMITED);
    struct obj_cgroup *to = new_tenant(parent, CGM_UNLIMITED);
    struct counter_charge move = {to->row, 51, from->row, .from_bytes = 40};
    assert_int_equal(try_charge(from, 90), 0);

    assert_int_equal(page_counter_try_charge(&move), obj_cgroup_slot(parent));
    assert_int_equal(move.refused_bytes, 11);
    move.bytes = 50;
    assert_int_equal(page_counter_try_charge(&move), 0);

    assert_int_equal(usage_of(from), 50);
    assert_int_equal(usage_of(to), 50);
    assert_int_equal(usage_of(parent), 100);
}

static void a_trial_changes_no_counter(void **state)
{
    (void)state;
    struct obj_cgroup *tenant = new_tenant(root, 100);
    struct counter_charge trial = {tenant->row, 100, .is_trial = true};

    assert_int_equal(page_counter_try_charge(&trial), 0);

    assert_int_equal(usage_of(tenant), 0);
    assert_int_equal(load_relaxed(&record_of(tenant)->peak), 0);
}

static void a_move_between_siblings_needs_no_room_in_their_parent(void **state)
{
    (void)state;
    struct obj_cgroup *parent = new_tenant(root, 100);
    struct obj_cgroup *from = new_tenant(parent, CGM_UNLIMITED);
    struct obj_cgroup *to = new_tenant(parent, 70);
    struct counter_charge move = {
        .row = to->row, .from_row = from->row, .bytes = 40, .from_bytes = 40};
    assert_int_equal(try_charge(from, 100), 0);

    assert_int_equal(page_counter_try_charge(&move), 0);
    assert_int_equal(page_counter_try_charge(&move), obj_cgroup_slot(to));

    assert_int_equal(usage_of(from), 60);
    assert_int_equal(usage_of(to), 40);
    assert_int_equal(usage_of(parent), 100);
}

static uint32_t open_row(const struct obj_cgroup *tenant, enum row_kind kind)
{
    uint32_t row;

    assert_int_equal(row_open(tenant->group, kind, &row), 0);
    return row;
}

static void each_kind_of_row_counts_in_its_own_figures(void **state)
{
    (void)state;
    struct obj_cgroup *parent = new_tenant(root, CGM_UNLIMITED);
    struct obj_cgroup *tenant = new_tenant(parent, CGM_UNLIMITED);
    const enum row_kind kinds[] = {ROW_OBJECTS, ROW_OWN_OBJECTS, ROW_PAGES, ROW_EXPLICIT};

    for (uint64_t i = 0, bytes = 1; i < ARRAY_COUNT(kinds); i++, bytes *= 10) {
        struct counter_charge charge = {.row = open_row(tenant, kinds[i]), .bytes = bytes};

        assert_int_equal(page_counter_try_charge(&charge), 0);
    }

    assert_int_equal(usage_of(parent), 1011);
    assert_int_equal(page_counter_footprint(obj_cgroup_slot(parent)), 101);
}

static void footprint_max_refuses_pages_and_shared_objects_but_not_own_objects(void **state)
{
    (void)state;
    struct obj_cgroup *parent = new_tenant(root, CGM_UNLIMITED);
    struct obj_cgroup *tenant = new_tenant(parent, CGM_UNLIMITED);
    struct counter_charge pages = {.row = open_row(tenant, ROW_PAGES), .bytes = 4096};
    struct counter_charge own = {.row = open_row(tenant, ROW_OWN_OBJECTS), .bytes = 5000};
    group_set_limit(obj_cgroup_slot(parent), SETTING_COUNT + BOUND_FOOTPRINT, 4096);

    assert_int_equal(page_counter_try_charge(&pages), 0);
    assert_int_equal(page_counter_try_charge(&pages), obj_cgroup_slot(parent));
    assert_true(pages.is_footprint);
    assert_int_equal(try_charge(tenant, 1), obj_cgroup_slot(parent));
    assert_int_equal(page_counter_try_charge(&own), 0);

    page_counter_uncharge(pages.row, 4096);
    assert_int_equal(page_counter_footprint(obj_cgroup_slot(parent)), 0);
}

static struct obj_cgroup *new_deepest_tenant(void)
{
    struct obj_cgroup *tenant = root;

    for (int depth = 0; depth < CGM_DEPTH_MAX; depth++)
        tenant = new_tenant(tenant, CGM_UNLIMITED);
    return tenant;
}

/* Both halves of two wide cells change at every level, which takes the log's second part. */
static void the_longest_transaction_fits_in_a_log(void **state)
{
    (void)state;
    struct obj_cgroup *from = new_deepest_tenant();
    struct obj_cgroup *to = new_deepest_tenant();
    const uint64_t bytes = (uint64_t)5 << 30;
    struct counter_charge charge = {.row = open_row(from, ROW_OWN_OBJECTS), .bytes = bytes};
    struct counter_charge move = {open_row(to, ROW_OWN_OBJECTS), bytes, charge.row,
                                  .from_bytes = bytes};

    assert_int_equal(page_counter_try_charge(&charge), 0);
    assert_int_equal(page_counter_try_charge(&move), 0);

    assert_int_equal(usage_of(from), 0);
    assert_int_equal(usage_of(to), bytes);
}

static _Atomic bool small_charges_are_done;

static void *ask_for_too_much(void *tenant)
{
    while (!small_charges_are_done)
        test_require(try_charge(tenant, 1001) != 0);
    return NULL;
}

static void a_doomed_request_never_crowds_out_one_that_fits(void **state)
{
    (void)state;
    struct obj_cgroup *tenant = new_tenant(new_tenant(root, 1000), 2000);
    unsigned refused_count = 0;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, ask_for_too_much, tenant), 0);

    for (int i = 0; i < 100000; i++) {
        refused_count += try_charge(tenant, 1000) != 0;
        page_counter_uncharge(tenant->row, 1000);
    }
    small_charges_are_done = true;
    test_thread_join(thread);

    assert_int_equal(refused_count, 0);
    assert_int_equal(load_relaxed(&record_of(tenant)->peak), 1000);
}

static void refused_pages_may_use_the_overdraft_that_their_request_was_given(void **state)
{
    (void)state;
    struct obj_cgroup *tenant = new_tenant(root, CGM_UNLIMITED);
    uint32_t slot = obj_cgroup_slot(tenant);
    uint32_t row = open_row(tenant, ROW_PAGES);
    struct charge request = {.owner = tenant->id};
    struct shortage shortage = {.charge = &request};
    group_set_limit(slot, SETTING_COUNT + BOUND_FOOTPRINT, 4096);
    group_set_limit(slot, SETTING_COUNT + BOUND_OVERDRAFT, 4096);
    store_relaxed(&record_of(tenant)->options[OPTION_AT_MAX], CGM_AT_MAX_OVERDRAW);

    assert_false(charge_pages(row, 0, 8192, &shortage));
    assert_int_equal(shortage.slot, slot);
    assert_true(charge_relieve(&request, shortage));
    assert_true(charge_pages(row, 0, 8192, &shortage));
    assert_false(charge_pages(row, 0, 8192, &shortage));
    assert_false(charge_relieve(&request, shortage));

    assert_int_equal(load_relaxed(&record_of(tenant)->events[EVENT_MAX]), 1);
    assert_int_equal(load_relaxed(&record_of(tenant)->events[EVENT_OOM]), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        checked_test(a_charge_refused_at_any_level_leaves_every_level_unchanged),
        checked_test(the_lowest_group_without_room_is_the_one_that_refuses),
        checked_test(usage_carries_across_32_bits_in_both_directions),
        checked_test(a_charge_that_would_overflow_is_refused_without_a_limit),
        checked_test(uncharging_more_than_a_row_holds_changes_nothing),
        checked_test(a_move_between_siblings_needs_no_room_in_their_parent),
        checked_test(a_move_that_grows_raises_the_common_levels_by_the_difference),
        checked_test(a_trial_changes_no_counter),
        checked_test(each_kind_of_row_counts_in_its_own_figures),
        checked_test(footprint_max_refuses_pages_and_shared_objects_but_not_own_objects),
        checked_test(the_longest_transaction_fits_in_a_log),
        checked_test(a_doomed_request_never_crowds_out_one_that_fits),
        checked_test(refused_pages_may_use_the_overdraft_that_their_request_was_given),
    };
    return cmocka_run_group_tests(tests, start_accounting, NULL);
}
