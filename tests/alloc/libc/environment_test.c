/* The environment variables. Each case starts this program again in one of the modes below. */
#include "tests/api/checks.h"

#include <dirent.h>
#include <inttypes.h>
#include <signal.h>

#define RUN(child, mode, ...) test_run_self(child, mode, (const char *const[]){__VA_ARGS__, NULL})

static void print_settings(void)
{
    fprintf(stderr, "max %" PRId64 " high %" PRId64 " reserve %" PRId64 " resident %" PRId64 "\n",
            (int64_t)test_get(cgm_home(), CGM_MAX), (int64_t)test_get(cgm_home(), CGM_HIGH),
            (int64_t)test_get(cgm_home(), CGM_RESERVE),
            (int64_t)test_process_get(CGM_RESIDENT_MAX));
}

static void fill_twice(void)
{
    struct test_pile pile = {0};

    for (int round = 0; round < 2; round++) {
        test_pile_fill(&pile, cgm_home(), 4096);
        fprintf(stderr, "%" PRIu64 " pages\n", (test_live(cgm_home()) + 4095) / 4096);
    }
}

static void overspend(void)
{
    test_require(cgm_charge(cgm_home(), 3 * MIB - test_live(cgm_home())) == 0);
    test_require(cgm_charge(cgm_home(), 3 * MIB) == -1);
}

static size_t count_entries(const char *path)
{
    DIR *directory = opendir(path);
    size_t count = 0;

    test_require(directory != NULL);
    while (readdir(directory) != NULL)
        count++;
    closedir(directory);
    return count;
}

static void be_a_busy_host(void)
{
    size_t descriptor_count = count_entries("/proc/self/fd");
    cgm_group group = new_tenant(8 * MIB);
    struct test_pile pile = {0};

    test_pile_fill(&pile, group, 100);
    test_require(cgm_remove(group) == 0);
    test_pile_free(&pile);

    test_require(count_entries("/proc/self/fd") == descriptor_count);
    if (!test_rss_is_ours())
        return; /* Sanitizers and emulators bring threads and handlers of their own. */
    test_require(count_entries("/proc/self/task") == 3); /* ".", ".." and this thread. */
    test_require(test_process_get(CGM_MAPPED) <= 128 * MIB);
    for (int number = 1; number <= SIGSYS; number++) {
        struct sigaction action;

        test_require(sigaction(number, NULL, &action) == 0);
        test_require(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
    }
}

static int run_mode(const char *mode)
{
    if (strcmp(mode, "settings") == 0)
        print_settings();
    else if (strcmp(mode, "fill") == 0)
        fill_twice();
    else if (strcmp(mode, "busy") == 0)
        be_a_busy_host();
    else if (strcmp(mode, "membarrier") == 0)
        return (int)test_process_get(CGM_MEMBARRIER);
    else if (strcmp(mode, "overspend") == 0)
        overspend();
    else
        return 2;
    return 0;
}

#define assert_printed(child, text)                                                                \
    do {                                                                                           \
        assert_child_exited(child, 0);                                                             \
        assert_string_equal((child)->errors, text);                                                \
    } while (0)

static void empty_values_set_no_limit(void **state)
{
    (void)state;
    struct test_child child;

    RUN(&child, "settings", "CGMALLOC_MAX=", "CGMALLOC_HIGH=", "CGMALLOC_RESERVE=",
        "CGMALLOC_RESIDENT_MAX=", "CGMALLOC_STATS=");

    assert_printed(&child, "max -1 high -1 reserve 0 resident -1\n");
}

static void each_size_is_read_as_people_type_it(void **state)
{
    (void)state;
    struct test_child child;

    RUN(&child, "settings", "CGMALLOC_MAX=1.5 GiB", "CGMALLOC_HIGH=512m\r", "CGMALLOC_RESERVE=4097",
        "CGMALLOC_RESIDENT_MAX=2Gi");

    assert_printed(&child, "max 1610612736 high 536870912 reserve 4097 resident 2147483648\n");
}

static void a_percentage_is_resolved_at_start_up(void **state)
{
    (void)state;
    struct test_child child;
    char expected[128];
    uint64_t bytes = 0;
    assert_ok(cgm_parse_size("80%", &bytes));
    snprintf(expected, sizeof(expected), "max %" PRIu64 " high -1 reserve 0 resident -1\n", bytes);

    RUN(&child, "settings", "CGMALLOC_MAX=80%", "CGMALLOC_HIGH=max");

    assert_printed(&child, expected);
}

static void the_process_is_held_to_max_and_gets_the_reserve_after_a_refusal(void **state)
{
    (void)state;
    struct test_child child;

    RUN(&child, "fill", "CGMALLOC_MAX=4M", "CGMALLOC_RESERVE=1M");

    assert_printed(&child, "768 pages\n1024 pages\n");
}

static void membarrier_can_be_switched_off(void **state)
{
    (void)state;
    struct test_child child;

    RUN(&child, "membarrier", "CGMALLOC_MEMBARRIER=0");

    assert_printed(&child, "");
}

static void assert_stops_with_one_line(const char *variable, const char *value, const char *quoted)
{
    static char entry[8 * KIB];
    struct test_child child;

    snprintf(entry, sizeof(entry), "%s=%s", variable, value);
    RUN(&child, "settings", entry);

    assert_child_exited(&child, 125);
    assert_memory_equal(child.errors, "cgmalloc: ", 10);
    assert_contains(child.errors, variable);
    assert_contains(child.errors, quoted);
    assert_string_equal(child.errors + strcspn(child.errors, "\n\r\x1b"), "\n");
}

static void a_bad_size_stops_the_process_with_one_line_that_quotes_it(void **state)
{
    (void)state;
    static const char *const variables[] = {"CGMALLOC_MAX", "CGMALLOC_HIGH", "CGMALLOC_RESERVE",
                                            "CGMALLOC_RESIDENT_MAX"};
    static const char *const values[] = {"lots", "1,5G", "-1", "16E", "150%"};

    for (size_t i = 0; i < ARRAY_COUNT(variables); i++) {
        for (size_t j = 0; j < ARRAY_COUNT(values); j++)
            assert_stops_with_one_line(variables[i], values[j], values[j]);
    }
}

static void a_bad_switch_stops_the_process_too(void **state)
{
    (void)state;
    assert_stops_with_one_line("CGMALLOC_STATS", "perhaps", "perhaps");
    assert_stops_with_one_line("CGMALLOC_MEMBARRIER", "perhaps", "perhaps");
    assert_stops_with_one_line("CGMALLOC_HUGE_PAGES", "perhaps", "perhaps");
}

static void the_message_is_one_line_whatever_the_value_holds(void **state)
{
    (void)state;
    char long_value[6000] = "";
    memset(long_value, 'x', sizeof(long_value) - 1);

    assert_stops_with_one_line("CGMALLOC_MAX", "1G\n2G\x1b[2J", "1G");
    assert_stops_with_one_line("CGMALLOC_MAX", long_value, "xxxxxxxx");
}

static void statistics_are_printed_at_exit_only_on_request(void **state)
{
    (void)state;
    if (cgm_is_malloc() == 0)
        skip(); /* The core has no exit hook. */
    struct test_child child;

    RUN(&child, "overspend", "CGMALLOC_STATS=0", "CGMALLOC_MAX=4M");
    assert_printed(&child, "");

    RUN(&child, "overspend", "CGMALLOC_STATS=1", "CGMALLOC_MAX=4M");
    assert_child_exited(&child, 0);
    assert_contains(child.errors, "cgmalloc: live 3145728 peak ");
    assert_contains(child.errors, " max 4194304 refused 1 ");
}

static void unasked_we_bring_no_output_thread_handler_descriptor_or_vast_mapping(void **state)
{
    (void)state;
    struct test_child child;

    RUN(&child, "busy", "CGMALLOC_MAX=64M");

    assert_printed(&child, "");
}

int main(int argc, char **argv)
{
    if (argc == 2)
        return run_mode(argv[1]);

    const struct CMUnitTest tests[] = {
        cmocka_unit_test(empty_values_set_no_limit),
        cmocka_unit_test(each_size_is_read_as_people_type_it),
        cmocka_unit_test(a_percentage_is_resolved_at_start_up),
        cmocka_unit_test(the_process_is_held_to_max_and_gets_the_reserve_after_a_refusal),
        cmocka_unit_test(membarrier_can_be_switched_off),
        cmocka_unit_test(a_bad_size_stops_the_process_with_one_line_that_quotes_it),
        cmocka_unit_test(a_bad_switch_stops_the_process_too),
        cmocka_unit_test(the_message_is_one_line_whatever_the_value_holds),
        cmocka_unit_test(statistics_are_printed_at_exit_only_on_request),
        cmocka_unit_test(unasked_we_bring_no_output_thread_handler_descriptor_or_vast_mapping),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
