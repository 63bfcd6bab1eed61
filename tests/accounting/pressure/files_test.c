/* cgm_read and cgm_write. */
#include "tests/support/test.h"

static const char *content(cgm_group group, const char *file)
{
    static char text[512];
    ssize_t length = cgm_read(group, file, text, sizeof(text));

    assert_int_equal(length, strlen(text));
    return text;
}

static const struct setting {
    const char *file;
    cgm_key key;
    const char *initial, *written, *read_back;
    uint64_t value;
} settings[] = {
    {"memory.min", CGM_MIN, "0\n", "4097", "4097\n", 4097},
    {"memory.low", CGM_LOW, "0\n", "max\n", "max\n", CGM_UNLIMITED},
    {"memory.high", CGM_HIGH, "max\n", " 1.5K\n", "1536\n", 1536},
    {"memory.max", CGM_MAX, "max\n", "64M", "67108864\n", 64 * MIB},
    {"memory.reserve", CGM_RESERVE, "0\n", "1k", "1024\n", 1024},
    {"memory.oom.group", CGM_OOM_GROUP, "0\n", "1\n", "1\n", 1},
    {"memory.throttle", CGM_THROTTLE, "0\n", "\t1 ", "1\n", 1},
    {"memory.recursive_protection", CGM_RECURSIVE_PROTECTION, "0\n", "1", "1\n", 1},
    {"memory.at_max", CGM_AT_MAX, "refuse\n", " count\n", "count\n", CGM_AT_MAX_COUNT},
};

static void settings_read_back_and_survive_malformed_values(void **state)
{
    (void)state;
    static const char *const malformed[] = {"", "\n", "-1", "1 1", "12Q", "counts", "1\n0"};

    for (const struct setting *at = settings; at < settings + ARRAY_COUNT(settings); at++) {
        cgm_group group = cgm_create(cgm_home(), NULL, 0);

        assert_string_equal(content(group, at->file), at->initial);
        assert_ok(cgm_write(group, at->file, at->written));
        for (size_t i = 0; i < ARRAY_COUNT(malformed); i++)
            assert_fails(cgm_write(group, at->file, malformed[i]), -1, EINVAL);
        assert_string_equal(content(group, at->file), at->read_back);
        assert_int_equal(test_get(group, at->key), at->value);
    }
}

static void each_misuse_has_its_own_error(void **state)
{
    (void)state;
    static const char *const read_only[] = {"memory.current", "memory.events",
                                            "memory.events.local", "memory.stat"};
    cgm_group group = test_group(cgm_home(), MIB);
    char text[8];

    assert_fails(cgm_read(group, "memory.swap.max", text, sizeof(text)), -1, ENOTSUP);
    assert_fails(cgm_write(group, "max", "1"), -1, ENOTSUP);
    assert_fails(cgm_read(group, "memory.reclaim", text, sizeof(text)), -1, EPERM);
    assert_fails(cgm_read(group, NULL, text, sizeof(text)), -1, EINVAL);
    assert_fails(cgm_read(group, "memory.max", NULL, 1), -1, EINVAL);
    assert_fails(cgm_write(group, "memory.max", NULL), -1, EINVAL);
    assert_fails(cgm_write(group, "memory.max", "16E"), -1, ERANGE);
    assert_fails(cgm_write(group, "memory.oom.group", "2"), -1, EINVAL);
    assert_int_equal(test_get(group, CGM_MAX), MIB);
    for (size_t i = 0; i < ARRAY_COUNT(read_only); i++)
        assert_fails(cgm_write(group, read_only[i], "0"), -1, EPERM);
    assert_ok(cgm_remove(group));
    for (size_t i = 0; i < ARRAY_COUNT(read_only); i++)
        assert_fails(cgm_read(group, read_only[i], text, sizeof(text)), -1, ENOENT);
    assert_fails(cgm_write(group, "memory.max", "1"), -1, ENOENT);
}

static void reclaim_accepts_only_a_size_and_a_swappiness(void **state)
{
    (void)state;
    static const char *const malformed[] = {"max",
                                            "",
                                            "swappiness=1",
                                            "0swappiness=1",
                                            "0 swappiness=",
                                            "0 x",
                                            "0 swappiness=201",
                                            "0 swappiness=1 x",
                                            "0 swappiness=4294967296",
                                            "max swappiness=0"};

    assert_ok(cgm_write(cgm_home(), "memory.reclaim", " 0 KiB  swappiness=200\n"));
    for (size_t i = 0; i < ARRAY_COUNT(malformed); i++)
        assert_fails(cgm_write(cgm_home(), "memory.reclaim", malformed[i]), -1, EINVAL);
}

static void a_short_buffer_gets_a_prefix_and_the_full_length(void **state)
{
    (void)state;
    cgm_group group = test_group(cgm_home(), 123456);
    char text[4];

    assert_int_equal(cgm_read(group, "memory.max", NULL, 0), 7);
    assert_int_equal(cgm_read(group, "memory.max", text, sizeof(text)), 7);
    assert_string_equal(text, "123");
}

static void any_text_resets_the_peak(void **state)
{
    (void)state;
    cgm_group group = test_group(cgm_home(), MIB);

    assert_ok(cgm_charge(group, 1000));
    assert_ok(cgm_uncharge(group, 700));
    assert_fails(cgm_write(group, "memory.peak", ""), -1, EINVAL);
    assert_string_equal(content(group, "memory.peak"), "1000\n");
    assert_ok(cgm_write(group, "memory.peak", "\n"));
    assert_string_equal(content(group, "memory.peak"), "300\n");
    assert_string_equal(content(group, "memory.current"), "300\n");
}

static void events_are_hierarchical_and_local_ones_are_not(void **state)
{
    (void)state;
    cgm_group parent = test_group(cgm_home(), KIB);
    cgm_group child = test_group(parent, CGM_UNLIMITED);

    assert_fails(cgm_charge(child, MIB), -1, ENOMEM);
    assert_ok(cgm_record_event(child, CGM_EVENTS_OOM_KILL));
    assert_fails(cgm_record_event(child, CGM_LOCAL_EVENTS_OOM), -1, EINVAL);
    assert_fails(cgm_record_event(child, CGM_MAX), -1, EINVAL);
    assert_fails(cgm_record_event(0, CGM_EVENTS_OOM), -1, ENOENT);
    assert_string_equal(content(parent, "memory.events"),
                        "low 0\nhigh 0\nmax 1\noom 1\noom_kill 1\noom_group_kill 0\n");
    assert_string_equal(content(parent, "memory.events.local"),
                        "low 0\nhigh 0\nmax 1\noom 1\noom_kill 0\noom_group_kill 0\n");
    assert_string_equal(content(child, "memory.events"),
                        "low 0\nhigh 0\nmax 0\noom 0\noom_kill 1\noom_group_kill 0\n");
}

static void stat_splits_usage_and_shows_resident_beside_live(void **state)
{
    (void)state;
    cgm_group group = test_group(cgm_home(), CGM_UNLIMITED);
    void *object = cgm_malloc(group, 64);

    assert_ok(cgm_charge(group, 1000));
    test_set(group, CGM_UNMANAGED, 5);
    assert_contains(content(group, "memory.stat"), "\nslab 64\nlive 1064\n");
    assert_contains(content(group, "memory.stat"), "\nexplicit 1000\nunmanaged 5\n");
    assert_int_equal(test_stat(group, "kernel"), test_get(group, CGM_CURRENT));
    assert_int_equal(test_stat(group, "stock"), test_get(group, CGM_CURRENT) - 1064);
    assert_int_equal(test_stat(group, "resident"), test_process_get(CGM_RESIDENT));
    free(object);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(settings_read_back_and_survive_malformed_values),
        cmocka_unit_test(each_misuse_has_its_own_error),
        cmocka_unit_test(reclaim_accepts_only_a_size_and_a_swappiness),
        cmocka_unit_test(a_short_buffer_gets_a_prefix_and_the_full_length),
        cmocka_unit_test(any_text_resets_the_peak),
        cmocka_unit_test(events_are_hierarchical_and_local_ones_are_not),
        cmocka_unit_test(stat_splits_usage_and_shows_resident_beside_live),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
