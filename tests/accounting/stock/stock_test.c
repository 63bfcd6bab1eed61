/* Byte stocks, page stocks and grants: what they spare the counters, and how they come back. */
#include "accounting/stock/page_stock.h"
#include "tests/accounting/stock/fixture.h"

#include <sched.h>

#define OBJECT_BYTES 64

/* A thread that moved would find another CPU's page stock. */
/* Returns the owner that paid, or OWNER_NONE. */
static owner_id charge_now(struct thread_stock *stocks, owner_id owner, size_t bytes)
{
    struct charge charge = {.stocks = stocks, .owner = owner, .counter.bytes = bytes};

    return charge_begin(&charge) && charge_commit(&charge) ? charge.owner : OWNER_NONE;
}

static int stay_on_one_cpu_and_start(void **state)
{
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    CPU_SET(os_cpu(), &cpus);
    return sched_setaffinity(0, sizeof(cpus), &cpus) != 0 || start_accounting(state) != 0;
}

static void charge_objects(struct thread_stock *stocks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        assert_int_not_equal(charge_now(stocks, OWNER_NONE, OBJECT_BYTES), OWNER_NONE);
}

static uint64_t page_stocked_for(const struct obj_cgroup *tenant)
{
    return page_stocks_visit(obj_cgroup_slot(tenant), false).bytes;
}

static uint32_t grants_in(const struct obj_cgroup *tenant)
{
    return grants_open(grant_history(obj_cgroup_slot(tenant)));
}

/* Comes first, while this process has charged nothing. */
static void a_small_process_holds_a_small_stock(void **state)
{
    (void)state;
    struct obj_cgroup *tenant = new_tenant(root, CGM_UNLIMITED);
    struct thread_stock *stocks = new_stocks(tenant);

    while (live_of(tenant) < 4 * CHARGE_BATCH_BYTES) {
        charge_objects(stocks, 1);
        assert_in_range(usage_of(tenant), live_of(tenant), 3 * live_of(tenant) + PAGE_BYTES);
    }
}

static void small_charges_reach_the_counters_once_for_each_batch(void **state)
{
    (void)state;
    struct obj_cgroup *tenant = new_tenant(root, CGM_UNLIMITED);
    struct thread_stock *stocks = new_stocks(tenant);
    uint64_t updates = load_relaxed(&counter_update_count);

    charge_objects(stocks, 16 * CHARGE_BATCH_BYTES / OBJECT_BYTES);

    assert_in_range(load_relaxed(&counter_update_count) - updates, 1, 17);
    assert_int_equal(live_of(tenant), 16 * CHARGE_BATCH_BYTES);
}

static void serve_in_turn(struct thread_stock *stocks, struct obj_cgroup **tenants, size_t count)
{
    for (size_t turn = 0; turn < 20 * count; turn++) {
        thread_stock_switch(stocks, tenants[turn % count]);
        uncharge(stocks, charge_now(stocks, OWNER_NONE, OBJECT_BYTES), OBJECT_BYTES);
    }
}

static void tenants_served_in_turn_do_not_reach_the_counters(void **state)
{
    (void)state;
    static struct obj_cgroup *tenants[1000];
    static const size_t counts[] = {2, ARRAY_COUNT(tenants)};
    struct thread_stock *stocks = new_stocks(root);

    for (size_t i = 0; i < ARRAY_COUNT(tenants); i++)
        tenants[i] = new_tenant(root, 1 * MIB);
    for (size_t i = 0; i < ARRAY_COUNT(counts); i++) {
        serve_in_turn(stocks, tenants, counts[i]);
        uint64_t updates = load_relaxed(&counter_update_count);

        serve_in_turn(stocks, tenants, counts[i]);
        assert_int_equal(load_relaxed(&counter_update_count), updates);
    }
}

static void freeing_another_tenants_bytes_does_not_reach_the_counters(void **state)
{
    (void)state;
    struct obj_cgroup *sender = new_tenant(root, CGM_UNLIMITED);
    struct obj_cgroup *receiver = new_tenant(root, CGM_UNLIMITED);
    struct thread_stock *stocks = new_stocks(receiver);
    charge_objects(new_stocks(sender), 1000);
    drain_all_stock(obj_cgroup_slot(sender));
    charge_objects(stocks, 1);
    uint64_t updates = load_relaxed(&counter_update_count);

    for (int i = 0; i < 1000; i++) {
        uncharge(stocks, sender->id, OBJECT_BYTES);
        uncharge(stocks, charge_now(stocks, OWNER_NONE, OBJECT_BYTES), OBJECT_BYTES);
    }

    assert_int_equal(load_relaxed(&counter_update_count), updates);
    assert_int_equal(live_of(sender), 0);
    assert_int_equal(live_of(receiver), OBJECT_BYTES);
}

static void full_stocks_trim_to_half_and_the_byte_stock_spills_into_the_page_stock(void **state)
{
    (void)state;
    struct obj_cgroup *tenant = new_tenant(root, CGM_UNLIMITED);
    struct thread_stock *stocks = new_stocks(tenant);
    const struct byte_stock *stock = *stocks->current;
    unsigned spill_count = 0;
    unsigned page_trim_count = 0;
    assert_true(charge_now(NULL, tenant->id, 2 * MIB));

    for (size_t freed = 0; freed < 2 * MIB; freed += OBJECT_BYTES) {
        uint64_t balance = byte_stock_balance(stock);
        uint64_t usage = usage_of(tenant);

        uncharge(stocks, tenant->id, OBJECT_BYTES);
        if (byte_stock_balance(stock) < balance) {
            assert_int_equal(byte_stock_balance(stock), stock->window_bytes / 2);
            spill_count++;
        }
        if (usage_of(tenant) != usage) {
            assert_int_equal(page_stocked_for(tenant), CHARGE_BATCH_BYTES / 2);
            page_trim_count++;
        }
    }

    assert_in_range(page_trim_count, 1, spill_count - 1);
    assert_int_equal(live_of(tenant), 0);
}

static void grants_shrink_near_an_ancestors_limit_and_end_at_the_exact_byte(void **state)
{
    (void)state;
    const uint64_t max_bytes = 4 * MIB + 1;
    struct obj_cgroup *parent = new_tenant(root, max_bytes);
    struct obj_cgroup *tenant = new_tenant(parent, CGM_UNLIMITED);
    struct thread_stock *stocks = new_stocks(tenant);

    for (uint64_t room = max_bytes; room > OBJECT_BYTES; room -= OBJECT_BYTES) {
        /* Two grants, sized before they were spent from, and what the last one left behind. */
        uint64_t most_stocked = 2 * room / (GRANT_PRIVATE_SHARE - 2) + GRANT_MIN_BYTES;

        assert_in_range(usage_of(parent) - (max_bytes - room), 0, most_stocked);
        charge_objects(stocks, 1);
    }

    assert_int_equal(grant_terms(tenant, false).limit, 0);
    assert_int_equal(charge_now(stocks, OWNER_NONE, 2), OWNER_NONE);
    assert_int_equal(charge_now(stocks, OWNER_NONE, 1), tenant->id);
    assert_int_equal(usage_of(parent), max_bytes);
}

static void refusals_at_a_limit_disturb_nobody(void **state)
{
    (void)state;
    struct obj_cgroup *tenant = new_tenant(root, 1024 * OBJECT_BYTES);
    struct thread_stock *stocks = new_stocks(tenant);
    charge_objects(new_stocks(new_tenant(root, CGM_UNLIMITED)), 1);
    charge_objects(stocks, 1024);
    assert_int_equal(charge_now(stocks, OWNER_NONE, OBJECT_BYTES), OWNER_NONE);
    uint64_t history = grant_history(ROOT_GROUP);
    uint64_t updates = load_relaxed(&counter_update_count);

    for (int i = 0; i < 100; i++)
        assert_fails(charge_now(stocks, OWNER_NONE, OBJECT_BYTES), OWNER_NONE, ENOMEM);

    assert_int_equal(grants_in(tenant), 0);
    assert_int_equal(grant_history(ROOT_GROUP), history);
    assert_int_equal(load_relaxed(&counter_update_count), updates);
}

static void a_drain_takes_back_a_subtrees_stocks_and_no_others(void **state)
{
    (void)state;
    if (!os_barrier_works())
        skip();
    struct obj_cgroup *parent = new_tenant(root, CGM_UNLIMITED);
    struct obj_cgroup *outsider = new_tenant(root, CGM_UNLIMITED);
    charge_objects(new_stocks(parent), 1);
    charge_objects(new_stocks(new_tenant(parent, CGM_UNLIMITED)), 2);
    charge_objects(new_stocks(outsider), 1);
    assert_true(usage_of(parent) > 3 * OBJECT_BYTES);

    drain_all_stock(obj_cgroup_slot(parent));

    assert_int_equal(usage_of(parent), 3 * OBJECT_BYTES);
    assert_int_equal(grants_in(parent), 0);
    assert_int_equal(usage_of(outsider), CHARGE_BATCH_BYTES);
}

static void an_evicted_stock_gives_its_balance_back(void **state)
{
    (void)state;
    struct obj_cgroup *tenant = new_tenant(root, CGM_UNLIMITED);
    struct thread_stock *stocks = new_stocks(tenant);
    charge_objects(stocks, 3);

    while (thread_stock_place(stocks, tenant->id)->owner == tenant->id)
        thread_stock_switch(stocks, new_tenant(root, CGM_UNLIMITED));

    assert_int_equal(usage_of(tenant) - page_stocked_for(tenant), 3 * OBJECT_BYTES);
}

/* Two rounds make the table as large as it may be. */
static struct thread_stock *busy_stocks(void)
{
    static struct obj_cgroup *tenants[THREAD_STOCK_MAX_COUNT];
    struct thread_stock *stocks = new_stocks(root);

    for (size_t i = 0; i < 2 * ARRAY_COUNT(tenants); i++) {
        struct obj_cgroup **tenant = &tenants[i % ARRAY_COUNT(tenants)];

        if (*tenant == NULL)
            *tenant = new_tenant(root, CGM_UNLIMITED);
        thread_stock_switch(stocks, *tenant);
    }
    charge_objects(stocks, 1);
    return stocks;
}

/* A drain looks for each of these owners in every thread's table. */
static uint64_t looks_to_drain(const struct obj_cgroup *parent, struct thread_stock *stocks)
{
    static owner_id owners[1024];

    charge_objects(stocks, 1);

    uint32_t count = grant_holders_below(obj_cgroup_slot(parent), owners, ARRAY_COUNT(owners));

    drain_all_stock(obj_cgroup_slot(parent));
    assert_int_equal(grants_in(parent), 0);
    return count;
}

static void draining_a_parent_looks_at_no_other_tenants_stock(void **state)
{
    (void)state;
    if (!os_barrier_works())
        skip();
    struct thread_stock *busy = busy_stocks();
    struct obj_cgroup *leaf = new_tenant(root, CGM_UNLIMITED);
    struct obj_cgroup *parent = new_tenant(root, CGM_UNLIMITED);
    struct obj_cgroup *child = new_tenant(new_tenant(parent, CGM_UNLIMITED), CGM_UNLIMITED);
    struct obj_cgroup *removed = new_tenant(parent, CGM_UNLIMITED);
    struct thread_stock *stocks[] = {new_stocks(leaf), new_stocks(child), new_stocks(removed)};

    /* As if by another process, which cannot take our stock back. */
    charge_objects(stocks[2], 1);
    assert_int_equal(group_remove(removed->group, UINT32_MAX), 0);

    uint64_t leaf_looks = looks_to_drain(leaf, stocks[0]);

    assert_in_range(leaf_looks, 1, busy->mask / 16);
    assert_in_range(looks_to_drain(parent, stocks[1]), 1, 4 * leaf_looks);
    assert_int_equal(usage_of(parent), 2 * OBJECT_BYTES);
    thread_stock_empty(busy);
}

static void tenants_whose_stocks_have_closed_cost_a_drain_nothing(void **state)
{
    (void)state;
    if (!os_barrier_works())
        skip();
    struct obj_cgroup *parent = new_tenant(root, CGM_UNLIMITED);
    struct thread_stock *stocks = new_stocks(parent);
    uint64_t first_looks = looks_to_drain(parent, stocks);
    struct obj_cgroup *tenants[500];

    for (size_t i = 0; i < ARRAY_COUNT(tenants); i++) {
        tenants[i] = new_tenant(parent, CGM_UNLIMITED);
        thread_stock_switch(stocks, tenants[i]);
        charge_objects(stocks, 1);
    }
    drain_all_stock(obj_cgroup_slot(parent));
    assert_in_range(looks_to_drain(parent, stocks), 1, 4 * first_looks);

    /* One that a drain has passed over is found again once it has a stock. */
    thread_stock_switch(stocks, tenants[0]);
    looks_to_drain(parent, stocks);
}

static void tables_share_an_allowance_that_ended_threads_give_back(void **state)
{
    (void)state;
    struct thread_stock *all[THREAD_STOCK_LARGE_TOTAL / THREAD_STOCK_MAX_COUNT + 2];
    uint64_t place_count = 0;

    for (size_t i = 0; i < ARRAY_COUNT(all); i++) {
        all[i] = busy_stocks();
        place_count += all[i]->mask + 1;
    }
    assert_in_range(place_count, 1, THREAD_STOCK_LARGE_TOTAL + 2 * THREAD_STOCK_SMALL_COUNT);
    assert_true(all[ARRAY_COUNT(all) - 1]->mask + 1 >= THREAD_STOCK_SMALL_COUNT);
    thread_stock_empty(all[0]);
    assert_int_equal(busy_stocks()->mask + 1, THREAD_STOCK_MAX_COUNT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        checked_test(a_small_process_holds_a_small_stock),
        checked_test(small_charges_reach_the_counters_once_for_each_batch),
        checked_test(tenants_served_in_turn_do_not_reach_the_counters),
        checked_test(freeing_another_tenants_bytes_does_not_reach_the_counters),
        checked_test(full_stocks_trim_to_half_and_the_byte_stock_spills_into_the_page_stock),
        checked_test(grants_shrink_near_an_ancestors_limit_and_end_at_the_exact_byte),
        checked_test(refusals_at_a_limit_disturb_nobody),
        checked_test(a_drain_takes_back_a_subtrees_stocks_and_no_others),
        checked_test(an_evicted_stock_gives_its_balance_back),
        checked_test(draining_a_parent_looks_at_no_other_tenants_stock),
        checked_test(tenants_whose_stocks_have_closed_cost_a_drain_nothing),
        checked_test(tables_share_an_allowance_that_ended_threads_give_back),
    };
    return cmocka_run_group_tests(tests, stay_on_one_cpu_and_start, NULL);
}
