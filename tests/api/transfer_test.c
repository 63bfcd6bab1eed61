/* Who owns an object, and handing it to another group. */
#include "tests/api/checks.h"

static const size_t sizes[] = EACH_KIND_OF_SIZE;

static void neighbours_in_a_slab_keep_their_own_owners(void **state)
{
    (void)state;
    static void *objects[6000];
    cgm_group groups[] = {new_tenant(1 * MIB), new_tenant(1 * MIB), new_tenant(1 * MIB)};

    /* The first third has one owner, so the others arrive in a slab that is already in use. */
    for (size_t i = 0; i < ARRAY_COUNT(objects); i++)
        objects[i] = cgm_malloc(groups[i < 2000 ? 0 : 1 + i % 2], 48);

    for (size_t i = 0; i < ARRAY_COUNT(objects); i++)
        assert_int_equal(cgm_owner(objects[i]), groups[i < 2000 ? 0 : 1 + i % 2]);
    for (size_t i = 0; i < ARRAY_COUNT(groups); i++)
        assert_int_equal(test_live(groups[i]), 2000 * 48);
    cgm_free_bulk(ARRAY_COUNT(objects), objects);
    for (size_t i = 0; i < ARRAY_COUNT(groups); i++)
        assert_int_equal(test_live(groups[i]), 0);
}

static void *free_pile(void *pile)
{
    test_pile_free(pile);
    return NULL;
}

static void the_owner_is_credited_whichever_thread_frees(void **state)
{
    (void)state;
    cgm_group owner = new_tenant(CGM_UNLIMITED);
    struct test_pile pile = {0};
    for (size_t i = 0; i < ARRAY_COUNT(sizes); i++)
        assert_true(test_pile_add(&pile, owner, sizes[i]));
    assert_int_equal(test_live(owner), pile.usable_bytes);

    test_thread_join(test_thread_start(free_pile, &pile));

    assert_int_equal(test_live(owner), 0);
}

static void memory_that_is_not_ours_has_no_owner(void **state)
{
    (void)state;
    static char in_data[16];
    char on_stack[16] = "";
    void *foreign[] = {NULL, in_data, on_stack, (void *)4096, (void *)-4096L};
    cgm_group group = new_tenant(CGM_UNLIMITED);

    for (size_t i = 0; i < ARRAY_COUNT(foreign); i++) {
        assert_fails(cgm_owner(foreign[i]), 0, EINVAL);
        assert_fails(cgm_transfer(foreign[i], group), -1, EINVAL);
    }
    assert_int_equal(test_live(group), 0);
}

static void a_transfer_moves_one_object_and_its_charge(void **state)
{
    (void)state;
    for (size_t i = 0; i < ARRAY_COUNT(sizes); i++) {
        cgm_group from = new_tenant(CGM_UNLIMITED);
        cgm_group to = new_tenant(sizes[i]);
        void *moved = cgm_malloc(from, sizes[i]);
        void *neighbour = cgm_malloc(from, sizes[i]);

        assert_ok(cgm_transfer(moved, to));

        assert_int_equal(cgm_owner(moved), to);
        assert_int_equal(cgm_owner(neighbour), from);
        assert_int_equal(test_live(to), sizes[i]);
        free(moved);
        assert_int_equal(test_live(to), 0);
        assert_int_equal(test_live(from), sizes[i]);
        free(neighbour);
    }
}

static void a_refused_transfer_changes_nothing(void **state)
{
    (void)state;
    for (size_t i = 0; i < ARRAY_COUNT(sizes); i++) {
        cgm_group from = new_tenant(CGM_UNLIMITED);
        cgm_group limited = new_tenant(sizes[i] - 1);
        cgm_group to = new_child(limited);
        void *object = cgm_malloc(from, sizes[i]);

        assert_fails(cgm_transfer(object, to), -1, ENOMEM);

        assert_refused_by(CGM_REFUSED_BY_MAX, limited);
        assert_int_equal(cgm_owner(object), from);
        assert_int_equal(test_live(from), sizes[i]);
        assert_int_equal(test_live(to), 0);
        assert_int_equal(test_live(limited), 0);
        free(object);
    }
}

static void the_common_ancestor_is_not_asked(void **state)
{
    (void)state;
    cgm_group top = new_tenant(1024);
    cgm_group left = new_child(top);
    cgm_group right = new_child(top);
    cgm_group leaf = new_child(right);
    cgm_group route[] = {leaf, leaf, right, top, left};
    void *object = cgm_malloc(left, 1024);
    test_set(top, CGM_MAX, 0);

    for (size_t i = 0; i < ARRAY_COUNT(route); i++) {
        assert_ok(cgm_transfer(object, route[i]));
        assert_int_equal(cgm_owner(object), route[i]);
        assert_int_equal(test_live(route[i]), 1024);
        assert_int_equal(test_live(top), 1024);
    }
    assert_int_equal(test_live(right), 0);
    assert_int_equal(test_get(top, CGM_PEAK), 1024);
    free(object);
}

static void a_transfer_takes_back_stocks_before_it_is_refused(void **state)
{
    (void)state;
    cgm_group to = new_tenant(1 * MIB);
    void *object = malloc(1 * MIB);
    free(cgm_malloc(to, 16));

    assert_ok(cgm_transfer(object, to));

    assert_int_equal(test_live(to), 1 * MIB);
    free(object);
}

static void an_object_of_a_removed_group_can_be_transferred(void **state)
{
    (void)state;
    cgm_group parent = new_tenant(64);
    cgm_group removed = new_child(parent);
    cgm_group sibling = new_child(parent);
    void *object = cgm_malloc(removed, 64);
    assert_ok(cgm_remove(removed));

    assert_ok(cgm_transfer(object, sibling));

    assert_int_equal(test_live(sibling), 64);
    assert_int_equal(test_live(parent), 64);
    assert_int_equal(test_stat(parent, "nr_dying_descendants"), 0);
    free(object);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(neighbours_in_a_slab_keep_their_own_owners),
        cmocka_unit_test(the_owner_is_credited_whichever_thread_frees),
        cmocka_unit_test(memory_that_is_not_ours_has_no_owner),
        cmocka_unit_test(a_transfer_moves_one_object_and_its_charge),
        cmocka_unit_test(a_refused_transfer_changes_nothing),
        cmocka_unit_test(the_common_ancestor_is_not_asked),
        cmocka_unit_test(a_transfer_takes_back_stocks_before_it_is_refused),
        cmocka_unit_test(an_object_of_a_removed_group_can_be_transferred),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
