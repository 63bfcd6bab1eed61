#include "tests/support/test.h"

static char text[64 * KIB];

static void it_gives_both_formats_to_a_depth_from_inside_a_full_tenant(void **state)
{
    cgm_group top = cgm_create(cgm_root(), "top", 0);
    cgm_group tenant = cgm_create(top, "a\"b\\c", 0);

    (void)state;
    assert_ok(cgm_charge(cgm_create(tenant, "query", 0), 4096));
    test_set(tenant, CGM_MAX, 4096);

    cgm_scope scope = cgm_enter(tenant);
    ssize_t length = cgm_export(top, CGM_EXPORT_PROMETHEUS, 1, text, sizeof(text));

    cgm_leave(scope);
    assert_int_equal(length, strlen(text));
    assert_contains(text, "\ncgmalloc_memory_current_bytes{group=\"/top/a\\\"b\\\\c\"} 4096\n");
    assert_contains(text, "\ncgmalloc_memory_max_bytes{group=\"/top\"} +Inf\n");
    assert_null(strstr(text, "query"));
    assert_int_equal(test_get(top, CGM_EVENTS_MAX), 0);

    assert_true(cgm_export(top, CGM_EXPORT_JSON, -1, text, sizeof(text)) > 0);
    assert_contains(text, "{\"name\": \"query\", ");
    assert_true(cgm_export(top, CGM_EXPORT_JSON, 0, text, sizeof(text)) > 0);
    assert_contains(text, "\"path\": \"/top\", \"current\": 4096, ");
    assert_contains(text, "\"children\": []}\n");
}

static void it_cuts_its_text_as_snprintf_does(void **state)
{
    cgm_group group = test_group(cgm_root(), MIB);
    ssize_t length = cgm_export(group, CGM_EXPORT_JSON, -1, text, sizeof(text));

    (void)state;
    assert_int_equal(cgm_export(group, CGM_EXPORT_JSON, -1, NULL, 0), length);
    for (size_t size = 1; size <= (size_t)length + 1; size++) {
        char part[KIB];

        memset(part, '#', sizeof(part));
        assert_int_equal(cgm_export(group, CGM_EXPORT_JSON, -1, part, size), length);
        assert_int_equal(strlen(part), size - 1);
        assert_memory_equal(part, text, size - 1);
        assert_int_equal(part[size], '#');
    }
    assert_fails(cgm_export(group, 0, -1, text, sizeof(text)), -1, EINVAL);
    assert_fails(cgm_export(group, CGM_EXPORT_JSON, -1, NULL, 1), -1, EINVAL);
    assert_ok(cgm_remove(group));
    assert_fails(cgm_export(group, CGM_EXPORT_JSON, -1, text, sizeof(text)), -1, ENOENT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_gives_both_formats_to_a_depth_from_inside_a_full_tenant),
        cmocka_unit_test(it_cuts_its_text_as_snprintf_does),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
