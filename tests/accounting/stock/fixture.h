/* fixture.h: a private ledger, tenants and stocks, with no allocator above them. */
#ifndef TESTS_ACCOUNTING_STOCK_FIXTURE_H
#define TESTS_ACCOUNTING_STOCK_FIXTURE_H

#include "accounting/charge.h"
#include "accounting/stock/drain.h"
#include "tests/support/test.h"

extern struct obj_cgroup *root;

/* For cmocka_run_group_tests. */
int start_accounting(void **state);

/* A test after which accounting's and the ledger's invariants must hold. */
#define checked_test(test) cmocka_unit_test_teardown(test, check_invariants)

int check_invariants(void **state);

struct obj_cgroup *new_tenant(const struct obj_cgroup *parent, uint64_t max_bytes);

/* As another thread's would be, which sleeps whenever the test is not using them. */
struct thread_stock *new_stocks(struct obj_cgroup *current);

static inline struct ledger_group *record_of(const struct obj_cgroup *tenant)
{
    return ledger_group(obj_cgroup_slot(tenant));
}

static inline uint64_t usage_of(const struct obj_cgroup *tenant)
{
    return txn_read_wide(&record_of(tenant)->usage);
}

static inline uint64_t live_of(const struct obj_cgroup *tenant)
{
    return live_bytes(obj_cgroup_slot(tenant));
}

#endif
