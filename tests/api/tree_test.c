/* Creating, naming, finding and walking groups. */
#include "tests/api/checks.h"

#define assert_text(call, group, expected)                                                         \
    do {                                                                                           \
        char text[4096];                                                                           \
        assert_int_equal(call(group, text, sizeof(text)), strlen(expected));                       \
        assert_string_equal(text, expected);                                                       \
    } while (0)

static cgm_group named(cgm_group parent, const char *name)
{
    cgm_group group = cgm_create(parent, name, 0);

    assert_int_not_equal(group, 0);
    return group;
}

static void a_private_ledger_starts_at_the_root(void **state)
{
    (void)state;
    assert_int_not_equal(cgm_root(), 0);
    assert_int_equal(cgm_home(), cgm_root());
    assert_int_equal(cgm_self(), cgm_root());
    assert_null(cgm_ledger_path());
    assert_fails(cgm_parent(cgm_root()), 0, ESRCH);
    assert_text(cgm_name, cgm_root(), "");
    assert_text(cgm_path, cgm_root(), "/");
}

static void a_group_knows_its_parent_name_and_path(void **state)
{
    (void)state;
    cgm_group shop = named(cgm_root(), "shop");
    cgm_group cart = named(shop, "cart");

    assert_int_equal(cgm_parent(cart), shop);
    assert_text(cgm_name, cart, "cart");
    assert_text(cgm_path, cart, "/shop/cart");
}

static void names_and_paths_are_cut_short_as_by_snprintf(void **state)
{
    (void)state;
    cgm_group group = named(named(cgm_root(), "cut"), "short");
    char text[] = "##########";

    assert_int_equal(cgm_name(group, NULL, 0), 5);
    assert_int_equal(cgm_path(group, NULL, 0), 10);
    assert_fails(cgm_path(group, NULL, 8), -1, EINVAL);
    assert_int_equal(cgm_name(group, text, 1), 5);
    assert_memory_equal(text, "\0#", 2);
    assert_int_equal(cgm_name(group, text, 5), 5);
    assert_memory_equal(text, "shor\0#", 6);
    assert_int_equal(cgm_path(group, text, 7), 10);
    assert_memory_equal(text, "/cut/s\0#", 8);
}

static void paths_are_followed_as_in_a_file_system(void **state)
{
    (void)state;
    cgm_group top = named(cgm_root(), "top");
    cgm_group a = named(top, "a");
    cgm_group b = named(a, "b");
    cgm_group ab = named(top, "ab");

    assert_int_equal(cgm_find(top, "a/b"), b);
    assert_int_equal(cgm_find(top, "a//./b/"), b);
    assert_int_equal(cgm_find(a, "../ab"), ab);
    assert_int_equal(cgm_find(b, "/top/a"), a);
    assert_int_equal(cgm_find(b, "."), b);
    assert_int_equal(cgm_find(b, "/"), cgm_root());
    assert_fails(cgm_find(top, "b"), 0, ENOENT);
    assert_fails(cgm_find(top, "A"), 0, ENOENT);
    assert_fails(cgm_find(top, "a/b/c"), 0, ENOENT);
    assert_fails(cgm_find(top, "missing/../a"), 0, ENOENT);
    assert_fails(cgm_find(top, NULL), 0, EINVAL);
}

static void any_printable_utf8_is_a_name(void **state)
{
    (void)state;
    static const char *const names[] = {
        "a b",          " ",          "...",    ".a",         "caf\u00e9",
        "\u79df\u6237", "\U0001f600", "\"\\%s", "memory.max", "7"};
    cgm_group parent = new_tenant(CGM_UNLIMITED);

    for (size_t i = 0; i < ARRAY_COUNT(names); i++) {
        cgm_group group = named(parent, names[i]);

        assert_text(cgm_name, group, names[i]);
        assert_int_equal(cgm_find(parent, names[i]), group);
    }
}

static void a_malformed_name_or_unknown_flag_creates_nothing(void **state)
{
    (void)state;
    static const char *const names[] = {
        "",
        ".",
        "..",
        "/",
        "a/b",
        "a/",
        "a\n",
        "\t",
        "\x1b[0m",
        "\x7f",
        "\xc2\x9b",         /* A control character outside ASCII. */
        "\x80",             /* A lone continuation. */
        "caf\xe9",          /* Latin-1. */
        "\xe7\xa7",         /* Cut short. */
        "\xc0\xaf",         /* An overlong slash. */
        "\xe0\x80\xaf",     /* A longer one. */
        "\xed\xa0\x80",     /* A surrogate. */
        "\xf4\x90\x80\x80", /* Past the last code point. */
    };
    cgm_group parent = new_tenant(CGM_UNLIMITED);

    for (size_t i = 0; i < ARRAY_COUNT(names); i++)
        assert_fails(cgm_create(parent, names[i], 0), 0, EINVAL);
    assert_fails(cgm_create(parent, "fine", 0x8000), 0, EINVAL);
    assert_fails(cgm_next_child(parent, 0), 0, ECHILD);
}

static void a_name_may_be_as_long_as_stated_and_no_longer(void **state)
{
    (void)state;
    cgm_group parent = new_tenant(CGM_UNLIMITED);
    char name[CGM_NAME_MAX + 2] = "";

    memset(name, 'n', CGM_NAME_MAX);
    cgm_group group = named(parent, name);
    assert_text(cgm_name, group, name);

    name[CGM_NAME_MAX] = 'n';
    assert_fails(cgm_create(parent, name, 0), 0, ENAMETOOLONG);
    assert_int_equal(cgm_find(parent, name), 0);
    assert_fails(cgm_next_child(parent, group), 0, ECHILD);
}

static void a_name_is_unique_among_living_siblings(void **state)
{
    (void)state;
    cgm_group parent = new_tenant(CGM_UNLIMITED);
    cgm_group first = named(parent, "twin");

    assert_fails(cgm_create(parent, "twin", 0), 0, EEXIST);
    assert_int_equal(cgm_find(parent, "twin"), first);
    assert_ok(cgm_remove(named(first, "twin")));

    void *survivor = cgm_malloc(first, 16);
    assert_ok(cgm_remove(first));
    assert_fails(cgm_find(parent, "twin"), 0, ENOENT);
    cgm_group second = named(parent, "twin");
    assert_int_not_equal(second, first);
    assert_int_equal(test_live(second), 0);
    free(survivor);
}

static void a_generated_name_finds_its_group_and_avoids_taken_ones(void **state)
{
    (void)state;
    cgm_group parent = new_tenant(CGM_UNLIMITED);
    char name[CGM_NAME_MAX + 1];

    for (int round = 0; round < 50; round++) {
        cgm_group group = named(parent, NULL);
        ssize_t length = cgm_name(group, name, sizeof(name));

        assert_in_range(length, 1, CGM_NAME_MAX);
        assert_int_equal(cgm_find(parent, name), group);

        /* Take the name that a counter would give next, or soon. */
        name[length - 1] = (char)(name[length - 1] + 1 + round % 3);
        assert_true(cgm_create(parent, name, 0) != 0 || errno == EEXIST);
    }
}

static void the_tree_may_be_as_deep_as_stated_and_no_deeper(void **state)
{
    (void)state;
    char name[CGM_NAME_MAX + 1] = "";
    char path[CGM_DEPTH_MAX * (CGM_NAME_MAX + 1) + 1];
    memset(name, 'd', CGM_NAME_MAX);
    cgm_group top = named(cgm_root(), name);
    cgm_group deepest = top;
    for (int depth = 2; depth <= CGM_DEPTH_MAX; depth++)
        deepest = named(deepest, name);

    assert_fails(cgm_create(deepest, "more", 0), 0, EMLINK);

    assert_fails(cgm_next_child(deepest, 0), 0, ECHILD);
    assert_int_equal(cgm_path(deepest, path, sizeof(path)), sizeof(path) - 1);
    assert_int_equal(cgm_find(top, path), deepest);
    test_set(top, CGM_MAX, 100);
    assert_ok(cgm_charge(deepest, 100));
    assert_fails(cgm_charge(deepest, 1), -1, ENOMEM);
}

static void children_are_walked_oldest_first(void **state)
{
    (void)state;
    cgm_group parent = new_tenant(CGM_UNLIMITED);
    cgm_group recycled = named(parent, "r");
    cgm_group first = named(parent, "z");
    assert_ok(cgm_remove(recycled));
    cgm_group second = named(parent, "a");
    named(first, "grandchild");

    assert_int_equal(cgm_next_child(parent, 0), first);
    assert_int_equal(cgm_next_child(parent, first), second);
    assert_fails(cgm_next_child(parent, second), 0, ECHILD);
}

static void a_walk_goes_on_from_a_child_that_was_removed(void **state)
{
    (void)state;
    cgm_group parent = new_tenant(CGM_UNLIMITED);
    cgm_group children[5];
    for (size_t i = 0; i < ARRAY_COUNT(children); i++)
        children[i] = named(parent, NULL);

    assert_ok(cgm_remove(children[1]));
    assert_ok(cgm_remove(children[2]));
    cgm_group youngest = named(parent, NULL);

    assert_int_equal(cgm_next_child(parent, children[1]), children[3]);
    assert_int_equal(cgm_next_child(parent, children[2]), children[3]);
    assert_int_equal(cgm_next_child(parent, children[4]), youngest);

    int removed = 0;
    for (cgm_group child = 0; (child = cgm_next_child(parent, child)) != 0; removed++)
        assert_ok(cgm_remove(child));
    assert_int_equal(removed, 4);
}

static void assert_no_call_accepts(cgm_group group, void *object)
{
    char text[16];
    uint64_t value = 7;

    assert_fails(cgm_create(group, "child", 0), 0, ENOENT);
    assert_fails(cgm_find(group, "."), 0, ENOENT);
    assert_fails(cgm_remove(group), -1, ENOENT);
    assert_fails(cgm_parent(group), 0, ENOENT);
    assert_fails(cgm_next_child(group, 0), 0, ENOENT);
    assert_fails(cgm_name(group, text, sizeof(text)), -1, ENOENT);
    assert_fails(cgm_path(group, text, sizeof(text)), -1, ENOENT);
    assert_fails(cgm_enter(group), 0, ENOENT);
    assert_fails(cgm_switch(group), -1, ENOENT);
    assert_fails(cgm_set(group, CGM_MAX, 0), -1, ENOENT);
    assert_fails(cgm_get(group, CGM_CURRENT, &value), -1, ENOENT);
    assert_fails(cgm_get(group, CGM_LIVE, &value), -1, ENOENT);
    assert_fails(cgm_write(group, "memory.max", "0"), -1, ENOENT);
    assert_fails(cgm_read(group, "memory.max", text, sizeof(text)), -1, ENOENT);
    assert_fails(cgm_malloc(group, 16), NULL, ENOENT);
    assert_fails(cgm_malloc(group, 1 * MIB), NULL, ENOENT);
    assert_fails(cgm_calloc(group, 1, 16), NULL, ENOENT);
    assert_fails(cgm_aligned_alloc(group, 64, 64), NULL, ENOENT);
    assert_fails(cgm_transfer(object, group), -1, ENOENT);
    assert_fails(cgm_charge(group, 1), -1, ENOENT);
    assert_fails(cgm_uncharge(group, 1), -1, ENOENT);
    assert_int_equal(value, 7);
    assert_int_equal(cgm_self(), cgm_home());
}

static void a_stale_handle_never_reaches_the_group_that_took_its_slot(void **state)
{
    (void)state;
    cgm_group parent = new_tenant(CGM_UNLIMITED);
    cgm_group stale = named(parent, "old");
    void *object = cgm_malloc(parent, 16);

    /* Whatever remembers recent groups now knows this one. */
    cgm_leave(cgm_enter(stale));
    free(cgm_malloc(stale, 16));
    assert_ok(cgm_remove(stale));
    assert_no_call_accepts(stale, object);

    cgm_group successor = named(parent, "old");
    free(cgm_malloc(successor, 16));
    assert_no_call_accepts(stale, object);

    assert_int_equal(test_get(successor, CGM_MAX), CGM_UNLIMITED);
    assert_int_equal(test_live(parent), 16);
    assert_int_equal(cgm_owner(object), parent);
    free(object);
}

static void a_handle_is_stale_even_while_its_objects_live(void **state)
{
    (void)state;
    cgm_group stale = new_tenant(CGM_UNLIMITED);
    void *object = cgm_malloc(stale, 16);

    assert_ok(cgm_remove(stale));

    assert_no_call_accepts(stale, object);
    free(object);
}

static void an_invented_handle_is_no_group(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    void *object = malloc(16);

    assert_no_call_accepts(0, object);
    assert_no_call_accepts(UINT64_MAX, object);
    assert_no_call_accepts(cgm_root() ^ (uint64_t)1 << 63, object);
    for (int round = 0; round < 1000; round++)
        assert_no_call_accepts(test_random(&random), object);
    free(object);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_private_ledger_starts_at_the_root),
        cmocka_unit_test(a_group_knows_its_parent_name_and_path),
        cmocka_unit_test(names_and_paths_are_cut_short_as_by_snprintf),
        cmocka_unit_test(paths_are_followed_as_in_a_file_system),
        cmocka_unit_test(any_printable_utf8_is_a_name),
        cmocka_unit_test(a_malformed_name_or_unknown_flag_creates_nothing),
        cmocka_unit_test(a_name_may_be_as_long_as_stated_and_no_longer),
        cmocka_unit_test(a_name_is_unique_among_living_siblings),
        cmocka_unit_test(a_generated_name_finds_its_group_and_avoids_taken_ones),
        cmocka_unit_test(the_tree_may_be_as_deep_as_stated_and_no_deeper),
        cmocka_unit_test(children_are_walked_oldest_first),
        cmocka_unit_test(a_walk_goes_on_from_a_child_that_was_removed),
        cmocka_unit_test(a_stale_handle_never_reaches_the_group_that_took_its_slot),
        cmocka_unit_test(a_handle_is_stale_even_while_its_objects_live),
        cmocka_unit_test(an_invented_handle_is_no_group),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
