/* A drain that meets a charge in flight leaves it paid. Whatever comes next must settle it. */
#include "tests/api/checks.h"

#include "accounting/stock/drain.h"
#include "accounting/stock/task.h"

#define BLOCK_BYTES (512 * KIB)

/* The fast path's store, then the drain, then the fast path's undo. */
static cgm_group enter_and_meet_a_drain(void)
{
    cgm_group group = new_tenant(256 * MIB);

    cgm_enter(group);
    for (int i = 0; i < 50; i++)
        free(opaque_pointer(malloc(BLOCK_BYTES)));

    struct byte_stock *stock = *this_task.stocks->current;

    test_require(byte_stock_try_charge(stock, BLOCK_BYTES));
    drain_all_stock(handle_slot(group));
    store_relaxed(&stock->used, load_relaxed(&stock->used) - (int64_t)BLOCK_BYTES);
    test_require(test_live(group) == BLOCK_BYTES);
    return group;
}

static void be_refused_by_the_ceiling(void *arg)
{
    cgm_group group = enter_and_meet_a_drain();

    (void)arg;
    test_require(cgm_process_set(CGM_RESIDENT_MAX, 4096) == 0);
    test_require(malloc(BLOCK_BYTES) == NULL && cgm_last_refusal(NULL) == CGM_REFUSED_BY_RESIDENT);
    test_require(test_live(group) == 0 && cgm_charge(group, 256 * MIB) == 0);
}

static void a_refusal_at_the_ceiling_strands_nothing(void **state)
{
    (void)state;
    assert_passes_in_a_child(be_refused_by_the_ceiling, NULL);
}

static void be_killed(void *arg)
{
    uint64_t live_before = test_live(cgm_home());

    (void)arg;
    test_require(cgm_kill(enter_and_meet_a_drain()) == 0);
    test_require(malloc(BLOCK_BYTES) == NULL && test_live(cgm_home()) == live_before);
}

static void a_kill_strands_nothing(void **state)
{
    (void)state;
    assert_passes_in_a_child(be_killed, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_refusal_at_the_ceiling_strands_nothing),
        cmocka_unit_test(a_kill_strands_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
