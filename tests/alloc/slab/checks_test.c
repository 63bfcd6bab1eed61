/* What CGMALLOC_CHECKS and the debug build catch, and that they name the group to blame. */
#include "base/lock.h"
#include "tests/alloc/slab/aborts.h"

#define OWNER "/shop/cart"

static const size_t slab_sizes[] = {16, 48, 1024, 8 * KIB};
static const size_t span_sizes[] = {12 * KIB, 128 * KIB, CGM_DEBUG ? 5 * MIB : MIB};

static cgm_group owner;
static cgm_group bystander;
static cgm_cache cache; /* If not 0, objects come from it. */

static int create_groups(void **state)
{
    (void)state;
    owner = cgm_create(cgm_create(cgm_root(), "shop", 0), "cart", 0);
    bystander = cgm_create(cgm_root(), "bystander", 0);
    return owner == 0 || bystander == 0;
}

static char *new_object(cgm_group group, const void *size_bytes)
{
    cgm_scope scope = cgm_enter(group);
    char *object = cache != 0 ? cgm_cache_alloc(cache) : malloc(*(const size_t *)size_bytes);

    cgm_leave(scope);
    test_require(object != NULL);
    return disguised(object);
}

/* Between another tenant's objects, so that the slab's first owner is the wrong answer. */
static char *new_victim(const void *size_bytes)
{
    new_object(bystander, size_bytes);

    char *victim = new_object(owner, size_bytes);

    new_object(bystander, size_bytes);
    return victim;
}

static void assert_blamed_in_slabs(void (*mistake)(void *), const char *fault)
{
    for (size_t i = 0; i < ARRAY_COUNT(slab_sizes); i++)
        assert_aborts(mistake, slab_sizes[i], fault, OWNER);
}

static void assert_blamed_in_spans(void (*mistake)(void *), const char *fault)
{
    for (size_t i = 0; i < ARRAY_COUNT(span_sizes); i++)
        assert_aborts(mistake, span_sizes[i], fault, OWNER);
}

static int use_a_cache(void **state)
{
    (void)state;
    cache = cgm_cache_create("victims", 200, 0, NULL, NULL, 0);
    return cache == 0;
}

static void construct(void *object, void *arg)
{
    (void)arg;
    memset(object, 'C', 200);
}

static int use_a_constructed_cache(void **state)
{
    (void)state;
    cache = cgm_cache_create("victims", 200, 0, construct, NULL, 0);
    return cache == 0;
}

static int destroy_the_cache(void **state)
{
    (void)state;
    int status = cgm_cache_destroy(cache);

    cache = 0;
    return status;
}

/* ---- Interior pointers ---- */

static void free_the_middle(void *size_bytes)
{
    cgm_free(new_victim(size_bytes) + *(size_t *)size_bytes / 2);
}

static void free_the_second_byte(void *size_bytes)
{
    cgm_free(new_victim(size_bytes) + 1);
}

static void an_interior_pointer_is_blamed_on_its_owner(void **state)
{
    (void)state;
    assert_blamed_in_slabs(free_the_middle, "interior pointer");
    assert_blamed_in_spans(free_the_middle, "interior pointer");
    assert_aborts(free_the_middle, 20 * MIB, "interior pointer", OWNER);
}

static void a_misaligned_interior_pointer_is_blamed_on_its_owner(void **state)
{
    (void)state;
    assert_blamed_in_slabs(free_the_second_byte, "interior pointer");
    assert_blamed_in_spans(free_the_second_byte, "interior pointer");
}

/* ---- Double frees ---- */

static void free_twice_with_another_between(void *size_bytes)
{
    char *victim = new_victim(size_bytes);
    char *other = new_object(bystander, size_bytes);

    cgm_free_bulk(3, (void *[]){victim, other, victim});
}

static void free_there_then_here(void *size_bytes)
{
    char *victim = new_victim(size_bytes);

    free_on_another_thread(victim);
    cgm_free(victim);
}

/* As a destructor does that runs twice. */
static void clear_a_field_and_free_again(void *size_bytes)
{
    char *victim = new_victim(size_bytes);

    cgm_free_bulk(2, (void *[]){victim, new_object(bystander, size_bytes)});
    memset(victim, 0, sizeof(void *));
    cgm_free(victim);
}

static void any_double_free_in_a_slab_is_blamed_on_its_owner(void **state)
{
    (void)state;
    assert_blamed_in_slabs(free_twice_with_another_between, "double free");
    assert_blamed_in_slabs(free_there_then_here, "double free");
    assert_blamed_in_slabs(clear_a_field_and_free_again, "double free");
}

/* A span that has gone back to the common pool, or to the kernel, has no owner to name. */
static void any_double_free_of_a_larger_object_aborts(void **state)
{
    (void)state;
    assert_blamed_in_spans(free_twice_with_another_between, "double free");
    for (size_t size_bytes = 20 * KIB; size_bytes <= 20 * MIB; size_bytes *= 4) {
        assert_aborts(free_twice_with_another_between, size_bytes, "double free", NULL);
        assert_aborts(free_there_then_here, size_bytes, "double free", NULL);
    }
}

static void realloc_after_free(void *size_bytes)
{
    char *victim = new_victim(size_bytes);

    cgm_free(victim);
    cgm_realloc(victim, *(size_t *)size_bytes);
}

static void realloc_of_a_freed_object_is_blamed_on_its_owner(void **state)
{
    (void)state;
    assert_blamed_in_slabs(realloc_after_free, "free");
}

/* ---- Writes after free ---- */

static void write_after_free(const void *size_bytes, size_t offset)
{
    char *victim = new_victim(size_bytes);

    cgm_free(victim);
    victim[offset] ^= 0x44;
    new_object(bystander, size_bytes);
    /* A large tenant's spans are its own, so the bystander does not come upon this one. */
    if (*(const size_t *)size_bytes >= MIB)
        malloc_trim(0);
}

static void write_the_first_byte_after_free(void *size_bytes)
{
    write_after_free(size_bytes, 0);
}

static void write_the_second_word_after_free(void *size_bytes)
{
    write_after_free(size_bytes, sizeof(void *));
}

static void write_a_pointer_after_free(const void *size_bytes, void *pointer)
{
    char *victim = new_victim(size_bytes);

    cgm_free(victim);
    memcpy(victim, &pointer, sizeof(pointer));
    new_object(bystander, size_bytes);
}

static void write_null_after_free(void *size_bytes)
{
    write_a_pointer_after_free(size_bytes, NULL);
}

static void write_a_neighbours_address_after_free(void *size_bytes)
{
    write_a_pointer_after_free(size_bytes, new_object(bystander, size_bytes));
}

static void write_the_last_byte_after_free(void *size_bytes)
{
    write_after_free(size_bytes, *(size_t *)size_bytes - 1);
}

static void a_write_after_free_in_a_slab_is_blamed_on_its_owner(void **state)
{
    (void)state;
    assert_blamed_in_slabs(write_the_first_byte_after_free, "write after free");
    assert_blamed_in_slabs(write_null_after_free, "write after free");
    assert_blamed_in_slabs(write_a_neighbours_address_after_free, "write after free");
    assert_aborts(write_the_second_word_after_free, 2 * KIB, "write after free", OWNER);
}

static void a_write_after_free_in_a_span_is_blamed_on_its_owner(void **state)
{
    (void)state;
    assert_blamed_in_spans(write_the_first_byte_after_free, "write after free");
}

static void overflow_into_the_next_free_object(void *size_bytes)
{
    memset(new_object(owner, size_bytes), 'A', *(size_t *)size_bytes + sizeof(void *));
    new_object(owner, size_bytes);
}

static void an_overflow_into_free_memory_aborts(void **state)
{
    (void)state;
    assert_aborts(overflow_into_the_next_free_object, 224, "write after free", NULL);
}

static void a_write_that_glibc_lets_pass_does_not_abort(void **state)
{
    (void)state;
    assert_passes_in_a_child(write_the_second_word_after_free, &(size_t){48});
}

static void a_write_anywhere_in_a_freed_object_is_blamed_on_its_owner(void **state)
{
    (void)state;
    assert_blamed_in_slabs(write_the_last_byte_after_free, "write after free");
    assert_blamed_in_spans(write_the_last_byte_after_free, "write after free");
}

static void mistakes_with_a_caches_objects_are_blamed_on_their_owner(void **state)
{
    (void)state;
    assert_aborts(free_the_middle, 192, "interior pointer", OWNER);
    assert_aborts(free_twice_with_another_between, 200, "double free", OWNER);
    assert_aborts(free_there_then_here, 200, "double free", OWNER);
    assert_aborts(write_the_first_byte_after_free, 200, "write after free", OWNER);
    if (CGM_DEBUG)
        assert_aborts(write_the_last_byte_after_free, 200, "write after free", OWNER);
}

/* In one scope, so that all but the first few objects are at hand. */
static void reuse_constructed_objects(void *spoiled_offset)
{
    char expected[200];
    cgm_scope scope = cgm_enter(owner);

    construct(expected, NULL);
    for (int round = 0; round < 1000; round++) {
        char *object = disguised(cgm_cache_alloc(cache));

        test_require(object != NULL && memcmp(object, expected, sizeof(expected)) == 0);
        cgm_free(object);
        if (round == 900 && spoiled_offset != NULL)
            object[*(size_t *)spoiled_offset] ^= 0x44;
    }
    cgm_leave(scope);
}

static void constructed_objects_stay_whole_and_are_checked(void **state)
{
    (void)state;
    assert_passes_in_a_child(reuse_constructed_objects, NULL);
    assert_aborts(reuse_constructed_objects, 200, "write after free", OWNER);
    assert_aborts(free_twice_with_another_between, 200, "double free", OWNER);
}

/* ---- Locks ---- */

static void take_two_locks(enum lock_rank first_rank, enum lock_rank second_rank)
{
    struct lock first = {0};
    struct lock second = {0};

    lock_take(&first, first_rank);
    lock_take(&second, second_rank);
    lock_release(&second, second_rank);
    lock_release(&first, first_rank);
}

static void take_locks_inside_out(void *arg)
{
    (void)arg;
    take_two_locks(RANK_PAGE_STOCK, RANK_THREAD_STOCK);
}

static void allocate_under_the_innermost_lock(void *size_bytes)
{
    struct lock lock = {0};

    lock_take(&lock, RANK_META);
    new_object(owner, size_bytes);
}

static void release_a_lock_that_is_not_held(void *arg)
{
    (void)arg;
    lock_release(&(struct lock){0}, RANK_SPANS);
}

static void locks_out_of_order_abort(void **state)
{
    (void)state;
    take_two_locks(RANK_THREAD_STOCK, RANK_PAGE_STOCK);

    assert_aborts(take_locks_inside_out, 0, "lock order", NULL);
    assert_aborts(allocate_under_the_innermost_lock, 5 * MIB, "lock order", NULL);
    assert_aborts(release_a_lock_that_is_not_held, 0, "lock order", NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_interior_pointer_is_blamed_on_its_owner),
        cmocka_unit_test(a_misaligned_interior_pointer_is_blamed_on_its_owner),
        cmocka_unit_test(any_double_free_in_a_slab_is_blamed_on_its_owner),
        cmocka_unit_test(any_double_free_of_a_larger_object_aborts),
        cmocka_unit_test(realloc_of_a_freed_object_is_blamed_on_its_owner),
        cmocka_unit_test(a_write_after_free_in_a_slab_is_blamed_on_its_owner),
        cmocka_unit_test(a_write_after_free_in_a_span_is_blamed_on_its_owner),
        cmocka_unit_test_setup_teardown(mistakes_with_a_caches_objects_are_blamed_on_their_owner,
                                        use_a_cache, destroy_the_cache),
        cmocka_unit_test_setup_teardown(constructed_objects_stay_whole_and_are_checked,
                                        use_a_constructed_cache, destroy_the_cache),
        cmocka_unit_test(an_overflow_into_free_memory_aborts),
    };
    const struct CMUnitTest release_tests[] = {
        cmocka_unit_test(a_write_that_glibc_lets_pass_does_not_abort),
    };
    const struct CMUnitTest debug_tests[] = {
        cmocka_unit_test(a_write_anywhere_in_a_freed_object_is_blamed_on_its_owner),
        cmocka_unit_test(locks_out_of_order_abort),
    };
    int failed = cmocka_run_group_tests(tests, create_groups, NULL);

    return failed + (CGM_DEBUG ? cmocka_run_group_tests(debug_tests, NULL, NULL)
                               : cmocka_run_group_tests(release_tests, NULL, NULL));
}
