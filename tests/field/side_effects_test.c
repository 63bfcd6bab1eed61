/*
 * A process is the same with the library as without it. This program never starts the library
 * itself, or both of its children would inherit what that changed.
 */
#include "tests/field/field.h"

static void assert_describes_itself_as(const char *expected, const char *setting)
{
    struct test_child host;

    test_run_program(&host, (const char *const[]){PLAIN_HOST, "describe", "preloaded", NULL},
                     (const char *const[]){"LD_PRELOAD=" LIBRARY, setting, NULL});
    assert_child_exited(&host, 0);
    assert_string_equal(host.errors, expected);
}

static void threads_signals_limits_and_descriptors_are_as_without_the_library(void)
{
    struct test_child plain;

    test_run_program(&plain, (const char *const[]){PLAIN_HOST, "describe", "plain", NULL}, NULL);
    assert_child_exited(&plain, 0);
    assert_contains(plain.errors, "Threads:\t1\n");

    assert_describes_itself_as(plain.errors, "CGMALLOC_MAX=8M");
    assert_describes_itself_as(plain.errors, "CGMALLOC_HUGE_PAGES=0");
    assert_describes_itself_as(plain.errors, temporary_ledger_setting());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        isolated_test(threads_signals_limits_and_descriptors_are_as_without_the_library),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
