#include "tests/accounting/stock/fixture.h"

#include "accounting/stock/check.h"
#include "accounting/stock/home.h"
#include "base/hooks.h"
#include "base/meta.h"

struct obj_cgroup *root;

int start_accounting(void **state)
{
    (void)state;
    os_barrier_enable();
    home_start(&(struct home_request){0});
    return obj_cgroup_open(this_home.group, &root);
}

int check_invariants(void **state)
{
    (void)state;
    const char *fault = accounting_check();

    if (fault == NULL)
        fault = ledger_check(true);
    if (fault != NULL)
        print_error("Broken invariant: %s\n", fault);
    return fault != NULL;
}

struct obj_cgroup *new_tenant(const struct obj_cgroup *parent, uint64_t max_bytes)
{
    struct obj_cgroup *tenant = NULL;
    uint32_t row = 0;

    test_require(row_create_group(parent->group, NULL, false, &row) == 0);
    test_require(obj_cgroup_open(group_handle(cell_read(&ledger_row(row)->group)), &tenant) == 0);
    row_close(row);
    store_release(&record_of(tenant)->settings[SETTING_MAX], max_bytes);
    return tenant;
}

struct thread_stock *new_stocks(struct obj_cgroup *current)
{
    struct thread_stock *stocks = meta_alloc(sizeof(*stocks));

    test_require(stocks != NULL && thread_stock_init(stocks, NULL));
    drain_register(stocks);
    thread_stock_switch(stocks, current);
    return stocks;
}
