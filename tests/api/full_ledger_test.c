/* The most groups that a private ledger holds. This takes several hundred MiB. */
#include "tests/api/checks.h"

#define SLOT_COUNT 1048576

static void a_full_ledger_refuses_a_group_and_goes_on_working(void **state)
{
    (void)state;
    cgm_group last = 0;
    size_t count = 1; /* The root. */

    for (cgm_group group; count <= SLOT_COUNT && (group = cgm_create(cgm_root(), NULL, 0)) != 0;) {
        last = group;
        count++;
    }
    assert_in_range(count, SLOT_COUNT - 1, SLOT_COUNT);
    assert_fails(cgm_create(cgm_root(), "extra", 0), 0, ENOSPC);
    assert_fails(cgm_find(cgm_root(), "extra"), 0, ENOENT);

    void *object = cgm_malloc(last, 16);
    assert_int_equal(cgm_owner(object), last);
    assert_ok(cgm_remove(last));
    free(object);
    assert_int_not_equal(cgm_create(cgm_root(), "extra", 0), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_ledger_refuses_a_group_and_goes_on_working),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
